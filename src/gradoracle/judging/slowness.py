"""Tells a subject that hangs from one that may only be slow on a large case."""

from collections.abc import Mapping
from dataclasses import replace

from gradoracle.adapters.subjects.job import Failure, Outcome, Subject
from gradoracle.oracle import graph
from gradoracle.oracle.cutting.lazy_moves import deferred_in
from gradoracle.oracle.quantity import Quantity
from gradoracle.oracle.tensor import Tensor

SLOWEST_RATE = 5e7
"""Scalar operations a second, of a sound kernel: a plain loop that converts 16-bit numbers and misses the cache."""
_PER_MATRIX = 10_000
"""For a call of LAPACK, however small the matrix."""


def unless_slow(outcome: Outcome, subject: Subject, quantities: Mapping[Quantity, Tensor]) -> Outcome:
    """A timeout that the size of the case explains is an error, for which nobody is blamed."""
    late = [order for order, failure in sorted(outcome.failures.items()) if failure.status == "timeout"]
    if not late or not (timeout := getattr(subject, "timeout", None)):
        return outcome
    nodes = graph.walk(part for q, tensor in quantities.items() if q.order <= late[0] for part in tensor.parts)
    if (work := sum(map(_operations, nodes))) <= timeout * SLOWEST_RATE:
        return outcome
    detail = f"no answer within {timeout:g} s, but {work:.1g} operations may take longer; --timeout raises the limit"
    return replace(outcome, failures=outcome.failures | dict.fromkeys(late, Failure("error", detail)))


def _operations(node: graph.Node) -> float:
    if step := deferred_in(node):
        return max(node.size, step.steps * max((x.size for x in node.inputs), default=0))
    if isinstance(node, graph.Custom) and (batch := getattr(node.primitive, "batch_axis", None)) is not None:
        return node.shape[batch] * _PER_MATRIX + node.inputs[0].size * max(x.shape[-1] for x in node.inputs)
    return 0 if isinstance(node, graph.Leaf | graph.Reshape | graph.Broadcast) else graph.work([node])
