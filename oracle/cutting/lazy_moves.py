"""Moves along an axis that is too long to hold an index for each place. Only blocks of them are ever computed."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from gradoracle.oracle import graph
from gradoracle.oracle.deferred import periods
from gradoracle.oracle.deferred.lazy import Box, Lazy, Tiled, at_positions, box_shape
from gradoracle.oracle.deferred.periods import Factors, Layout
from gradoracle.oracle.deferred.window_tables import Slide, Windows
from gradoracle.oracle.errors import TooLarge
from gradoracle.oracle.graph import Node
from gradoracle.oracle.resources.limits import is_long, require_room
from gradoracle.oracle.scalar.formula import MULTIPLY

Plan = tuple[Sequence[Box | None], Callable[..., Node]]
"""The block of each input that a node's block reads, or None, and how to compute it from the blocks that are read."""
Admit = Callable[[int], object]
"""Raises if a tensor of so many elements is too large."""


class Deferred(graph.Primitive):
    """A step of a graph that is only sampled. A cut replaces each block of it by ordinary nodes."""

    steps: float = 0.25
    """The work for each element that is read."""

    @abstractmethod
    def layout(self, node: Node, inputs: Sequence[Layout]) -> Layout: ...

    @abstractmethod
    def plan(self, node: Node, box: Box, inputs: Sequence[Layout], admit: Admit) -> Plan: ...

    def work(self, node: Node, box: Box, reads: Sequence[Box | None]) -> float:
        read = sum(math.prod(box_shape(x.shape, own)) for x, own in zip(node.inputs, reads, strict=True) if own)
        return self.steps * max(math.prod(box_shape(node.shape, box)), read)

    def computed(self, node: Node, box: Box) -> Box:
        """The least block that can be computed and holds this one."""
        return box

    def _whole(self, *arguments: object) -> NoReturn:
        raise TooLarge("the operator reads whole tensors, so not even a sample of it is within reach")

    exact = estimate = error = enclose = _whole  # type: ignore[assignment]


class Indivisible:
    """Marks a node whose elements are tested together, so that a cut keeps all of them."""


def deferred_in(node: Node) -> Deferred | None:
    return node.primitive if isinstance(node, graph.Custom) and isinstance(node.primitive, Deferred) else None


def along(box: Any, axis: int, index: Any) -> Any:
    return (*box[:axis], index, *box[axis + 1 :])


def take(x: Node, index: Any, axis: int) -> Node:
    """`graph.take`, for an index of any shape that may be lazy. The padding of windows reads zeros."""
    if not isinstance(index, Lazy):
        return graph.take(x, index.reshape(-1), axis)
    require_room(shape := graph.with_length(x.shape, axis, index.size))
    return graph.Custom(shape, (x,), _Take(index, axis)) if x.size else graph.zeros(shape)


def scatter_add(x: Node, index: Any, axis: int, length: int) -> Node:
    """The adjoint of `take`."""
    if not isinstance(index, Lazy):
        return graph.scatter_add(x, index.reshape(-1), axis, length)
    require_room(shape := graph.with_length(x.shape, axis, length))
    return graph.Custom(shape, (x,), _ScatterAdd(index, axis)) if x.size else graph.zeros(shape)


def sliced(x: Node, places: range, axis: int) -> Node:
    """A long slice may reach past the ends, and reads zeros there."""
    if is_long(len(places)):
        return take(x, Windows((Slide.of_slice(x.shape[axis], places),)), axis)
    return graph.take(x, np.arange(places.start, places.stop, places.step), axis)


def _listed(index: np.ndarray | None, length: int) -> np.ndarray:
    return np.arange(length) if index is None else index


def _flat_factors(index: Lazy) -> Factors:
    return periods.regrouped(sum(index.factors, ()), [index.size])[0]


@dataclass(frozen=True, eq=False)
class _Take(Deferred):
    index: Lazy
    axis: int

    def layout(self, node: Node, inputs: Sequence[Layout]) -> Layout:
        index, (source,) = self.index, inputs
        own = index.read(source[self.axis]) if isinstance(index, Windows) else _flat_factors(index)
        return along(source, self.axis, own)

    def plan(self, node: Node, box: Box, inputs: Sequence[Layout], admit: Admit) -> Plan:
        places = at_positions(self.index, _listed(box[self.axis], self.index.size))
        read, back = np.unique(places, return_inverse=True)
        if read[-1] < 0:
            return [None], lambda: graph.zeros(box_shape(node.shape, box))

        def build(x: Node) -> Node:
            padding = [graph.zeros(graph.with_length(x.shape, self.axis, 1))] * bool(read[0] < 0)
            return graph.take(graph.concat([*padding, x], self.axis), back, self.axis)

        return [along(box, self.axis, read[read >= 0])], build

    def pull_back(self, result: Node, cotangent: Node) -> Sequence[Node]:
        return [scatter_add(cotangent, self.index, self.axis, result.inputs[0].shape[self.axis])]


@dataclass(frozen=True, eq=False)
class _ScatterAdd(Deferred):
    index: Lazy
    axis: int

    def layout(self, node: Node, inputs: Sequence[Layout]) -> Layout:
        index, (terms,), length = self.index, inputs, node.shape[self.axis]
        if isinstance(index, Windows):
            own = index.added(terms[self.axis])
        else:
            own = (
                periods.sparse(np.unique(index.table), length)
                if isinstance(index, Tiled)
                else periods.irregular((length,))[0]
            )
        return along(terms, self.axis, own)

    def plan(self, node: Node, box: Box, inputs: Sequence[Layout], admit: Admit) -> Plan:
        targets, index = _listed(box[self.axis], node.shape[self.axis]), self.index
        if not isinstance(index, Windows):
            return self._by_classes(node, box, targets, inputs[0][self.axis], admit)
        admit(index.overlap * len(targets))
        members, owner = index.readers(targets)
        if not len(members):
            return [None], lambda: graph.zeros(box_shape(node.shape, box))
        return [along(box, self.axis, members)], lambda x: graph.scatter_add(x, owner, self.axis, len(targets))

    def _by_classes(self, node: Node, box: Box, targets: np.ndarray, terms: Factors, admit: Admit) -> Plan:
        """The terms of each target become a row, so that budgets see one sum and how often its terms repeat."""
        axis, shape, factors = self.axis, box_shape(node.shape, box), periods.common(terms, _flat_factors(self.index))
        admit(periods.class_count(factors))
        first, counts = periods.classes(factors)
        places = at_positions(self.index, first)
        if not (kept := np.isin(places, targets)).any():
            return [None], lambda: graph.zeros(shape)
        first, counts, owner = first[kept], counts[kept], targets.searchsorted(places[kept])
        hit, sizes = np.unique(owner, return_counts=True)
        width = int(sizes.max())
        admit(len(hit) * width * int(np.prod(shape)) // len(targets))

        def build(x: Node) -> Node:
            table = np.full((len(hit), width), len(first))
            table[np.arange(width) < sizes[:, None]] = np.argsort(owner, kind="stable")
            weights = graph.leaf(counts.reshape(graph.with_length((1,) * len(shape), axis, len(counts))))
            extended = graph.concat([graph.mapped(MULTIPLY, x, weights), graph.zeros(along(shape, axis, 1))], axis)
            rows = graph.reshape(
                graph.take(extended, table.reshape(-1), axis), (*shape[:axis], *table.shape, *shape[axis + 1 :])
            )
            sums = graph.Sum(graph.with_length(rows.shape, axis + 1, 1), (rows,), axis + 1, float(counts.max()))
            return graph.scatter_add(graph.reshape(sums, along(shape, axis, len(hit))), hit, axis, len(targets))

        return [along(box, axis, first)], build

    def pull_back(self, result: Node, cotangent: Node) -> Sequence[Node]:
        return [take(cotangent, self.index, self.axis)]
