"""Terms of a sum that each need far more than they hold, such as the rows of a mean loss, are computed in turn.

The sum itself stays one node, so that its budget is that of the whole case.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gradoracle.oracle import graph
from gradoracle.oracle.cutting.lazy_moves import Admit, Deferred, Plan, along
from gradoracle.oracle.cutting.repeats import layouts
from gradoracle.oracle.cutting.restrict_blocks import Cut, Unaffordable
from gradoracle.oracle.deferred.lazy import Box, box_shape
from gradoracle.oracle.deferred.periods import Layout
from gradoracle.oracle.graph import Node
from gradoracle.oracle.resources.limits import BYTES_PER_ELEMENT, allowed_memory

LARGEST_WHOLE, PIECE = 2**22, 2**18
"""Elements of the largest tensor that one sum needs: without pieces, and in one piece."""
_LARGEST_PLANNED = 2**30
"""More would take minutes."""


def _within_memory(elements: int, share: float) -> int:
    return min(elements, int(share * allowed_memory()) // BYTES_PER_ELEMENT)


def in_pieces(roots: Sequence[Node]) -> list[Node]:
    """The same graph, for sampling. It is not for differentiating."""
    order, most = graph.walk(roots), _within_memory(LARGEST_WHOLE, 1 / 4)
    if all(node.size <= most for node in order):
        return list(roots)
    known, new = layouts(order), dict[Node, Node]()
    for node in order:
        inputs = tuple(new[source] for source in node.inputs)
        if isinstance(node, graph.Sum) and node.size:
            inputs = (_pieced(inputs[0], node.axis, known, most),)
            known[inputs[0]] = known[node.inputs[0]]
        new[node] = node if inputs == node.inputs else replace(node, inputs=inputs)
        known[new[node]] = known[node]
    return [new[root] for root in roots]


def _pieced(terms: Node, axis: int, known: Mapping[Node, Layout], most: int) -> Node:
    length, first = terms.shape[axis], tuple(np.zeros(1, np.intp) for _ in terms.shape)
    if terms.only_moves or length > LARGEST_WHOLE:
        return terms
    try:
        largest = Cut([(terms, along(first, axis, None))], known, most_elements=_LARGEST_PLANNED).largest
    except Unaffordable:
        return terms
    if largest <= max(most, 2 * length):
        return terms
    one, other = (Cut([(terms, along(first, axis, np.array([k])))], known) for k in (0, 1))
    if 2 * one.largest > largest or _share_a_rounding(one, other):
        return terms
    return graph.Custom(terms.shape, (), _InPieces(terms, axis, known))


def _share_a_rounding(one: Cut, other: Cut) -> bool:
    """Its error would add up in line over the terms, which a budget does not see across pieces."""

    def overlap(first: Box, second: Box) -> bool:
        return all(a is None or b is None or np.isin(a, b).any() for a, b in zip(first, second, strict=True))

    rounded = (node for node in one.boxes if not node.only_moves and any(x.size > 1 for x in graph.walk([node])))
    return any(overlap(a, b) for node in rounded for a in one.boxes[node] for b in other.boxes.get(node, ()))


@dataclass(frozen=True, eq=False)
class _InPieces(Deferred):
    terms: Node
    axis: int
    known: Mapping[Node, Layout]

    def _cut(self, box: Box, index: np.ndarray) -> Cut:
        return Cut([(self.terms, along(box, self.axis, index))], self.known)

    def _pieces(self, box: Box) -> list[np.ndarray]:
        index = box[self.axis]
        index = np.arange(self.terms.shape[self.axis]) if index is None else index
        each = max(_within_memory(PIECE, 1 / 8) // self._cut(box, index[:1]).largest, 1)
        return np.split(index, range(each, len(index), each))

    def layout(self, node: Node, inputs: Sequence[Layout]) -> Layout:
        return self.known[self.terms]

    def work(self, node: Node, box: Box, reads: Sequence[Box | None]) -> float:
        first = self._pieces(box)[0]
        return self._cut(box, first).work * box_shape(node.shape, box)[self.axis] / len(first)

    def plan(self, node: Node, box: Box, inputs: Sequence[Layout], admit: Admit) -> Plan:
        pieces = self._pieces(box)
        admit(self._cut(box, pieces[0]).largest)

        def build() -> Node:
            parts = tuple(self._cut(box, index).nodes()[0] for index in pieces)
            return graph.Pieces(box_shape(node.shape, box), parts, self.axis)

        return [], build

    def pull_back(self, result: Node, cotangent: Node) -> Sequence[Node]:
        raise NotImplementedError("terms are cut into pieces after they are differentiated")
