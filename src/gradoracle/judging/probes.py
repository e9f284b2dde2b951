"""Tries a dear algorithm on one element, before its budget is worked out for all."""

from collections.abc import Sequence

import numpy as np

from gradoracle.judging.expected import GENERIC, precision_under
from gradoracle.judging.face_value import FaceValue
from gradoracle.oracle import dtypes, graph
from gradoracle.oracle.comparison.compare import allowed_in
from gradoracle.oracle.comparison.subgradients import shares_in
from gradoracle.oracle.cutting.restrict_blocks import Cut
from gradoracle.oracle.operator import Algorithm
from gradoracle.oracle.quantity import Quantity
from gradoracle.problem import Problem

LEAST_PROBED = 2**14
"""Elements in a case's results."""
DEAR = 4
"""Times the definition's elements, in all its steps."""
_SAFETY = 8
"""A graph that is cut down shares its roundings a little otherwise."""


def is_dear(face: FaceValue, algorithms: Sequence[Algorithm]) -> bool:
    problem = face.expected.problem
    if sum(node.size for node in problem.nodes.values()) < LEAST_PROBED or not GENERIC.isdisjoint(algorithms):
        return False
    other = face.expected.graphs_under(algorithms)
    return other is not None and _steps(other) >= DEAR * _steps(problem)


def may_explain(face: FaceValue, algorithms: Sequence[Algorithm], quantities: Sequence[Quantity]) -> bool:
    """False if each quantity's worst error is far beyond all that these algorithms would add to its budget."""
    other = face.expected.graphs_under(algorithms)
    return other is not None and any(_may_explain(face, other, algorithms, quantity) for quantity in quantities)


def _steps(problem: Problem) -> int:
    return sum(node.size for node in graph.walk(problem.nodes.values()))


def _may_explain(face: FaceValue, other: Problem, algorithms: Sequence[Algorithm], quantity: Quantity) -> bool:
    truth, comparison = face.expected.floating[quantity], face.comparisons[quantity]
    node, output = other.nodes.get(quantity), other.output(quantity)
    if node is None or node.shape != truth.value.shape or shares_in([node]) or (output and output.accepts):
        return True
    worst = np.unravel_index(np.argmax(comparison.used), node.shape)
    box = [np.array([index]) for index in worst[: len(node.shape) - (truth.dtype in dtypes.COMPLEXES)]]
    (element,) = Cut([(node, (*box, *[None] * (len(node.shape) - len(box))))]).nodes()
    precision = precision_under(other, algorithms, face.expected.problem.request.allow)
    (room,) = allowed_in([element], [truth.dtype], precision)
    excess = comparison.error[worst] - (comparison.worst > 1) * truth.budget[worst]
    return not (np.isfinite(excess) and excess > _SAFETY * np.max(room.estimate))
