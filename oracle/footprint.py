"""The memory that judging a graph takes at its peak, from the graph alone."""

from collections import Counter
from collections.abc import Sequence

from gradoracle.oracle import graph
from gradoracle.oracle.graph import Node

_PER_LIVE_ELEMENT = 24
"""A value with its bound or its running error, and the copies that sums and products make of those."""
_PER_DOUBLED_ELEMENT = 44
"""The same where float64 is judged, in double-double."""
_PER_RESULT_ELEMENT = 176
"""The data, a reference with its radius and budget, and two subjects' results and comparisons."""
BYTES_PER_READING = 64
"""For each element of the results: the reference and the budgets under one more convention or algorithm."""
_PER_UNFUSED_ELEMENT = 128
"""Where a budget cannot be streamed, each step within a chain of maps holds its value and its running error."""
_PER_MATRIX_ELEMENT = 200
"""The factors, inverses and residuals with which a matrix primitive is verified."""


def peak_bytes(roots: Sequence[Node], enough: int = 0, doubled: bool = False) -> int:
    """An intermediate is counted from when it is made to its last use. Views, and maps within a chain, are free.

    A graph that is plainly within `enough` gets a quicker and higher answer.
    """
    order = graph.walk(roots)
    if (at_most := _at_most(order, roots)) <= enough:
        return at_most
    return max(_working_bytes(order, doubled), sum(root.size for root in roots) * _PER_RESULT_ELEMENT)


def bytes_to_explain(roots: Sequence[Node], enough: int = 0, doubled: bool = False) -> int:
    """The peak for a result that is outside its budget: other readings are worked out while the first is held."""
    order = graph.walk(roots)
    if (at_most := 2 * _at_most(order, roots)) <= enough:
        return at_most
    per_result = _PER_RESULT_ELEMENT + 2 * BYTES_PER_READING
    scratch = _PER_UNFUSED_ELEMENT * max((node.size for node in order if isinstance(node, graph.Map)), default=0)
    return _working_bytes(order, doubled) + scratch + sum(root.size for root in roots) * per_result


def _at_most(order: Sequence[Node], roots: Sequence[Node]) -> int:
    return sum(node.size for node in [*order, *roots]) * _PER_MATRIX_ELEMENT


def _working_bytes(order: Sequence[Node], doubled: bool) -> int:
    readers: dict[Node, list[Node]] = {node: [] for node in order}
    for node in order:
        for source in node.inputs:
            readers[source].append(node)
    stored: dict[Node, set[Node]] = {}
    for node in order:
        is_view = isinstance(node, graph.Reshape | graph.Broadcast | graph.Surrogate)
        is_fused = all(isinstance(x, graph.Map) and x.shape == node.shape for x in (node, *readers[node]))
        held = set().union(*(stored[source] for source in node.inputs))
        stored[node] = held if readers[node] and (is_view or is_fused) else {node}
    uses = Counter(owner for node in order for source in node.inputs for owner in stored[source])
    live = peak = 0
    rate = _PER_DOUBLED_ELEMENT if doubled else _PER_LIVE_ELEMENT
    for node in order:
        live += node.size * rate * (node in stored[node])
        scratch = _PER_MATRIX_ELEMENT * max(x.size for x in node.inputs) if isinstance(node, graph.Custom) else 0
        peak = max(peak, live + scratch)
        for owner in (owner for source in node.inputs for owner in stored[source]):
            uses[owner] -= 1
            live -= owner.size * rate * (not uses[owner])
    return peak
