"""Cuts a graph down to what some blocks of its elements need.

`restrict` follows single elements. This keeps whole rows and columns together, so that a product stays a product and
no index is held per element, and it sums an axis that repeats over one period.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np

from gradoracle.oracle import graph
from gradoracle.oracle.cutting.lazy_moves import Indivisible, Plan, along, deferred_in
from gradoracle.oracle.cutting.repeats import layouts
from gradoracle.oracle.deferred import periods
from gradoracle.oracle.deferred.lazy import LARGEST_TABLE, Box, Lazy, block_of, box_shape
from gradoracle.oracle.deferred.periods import Factor, Factors, Layout, Shape, class_count, classes, common
from gradoracle.oracle.graph import Node
from gradoracle.oracle.resources.limits import is_deferring, is_long, is_vast
from gradoracle.oracle.scalar.formula import ADD, DIVIDE, MULTIPLY

_MULTIPLY_ADDS_PER_STEP = 50
_MOVES_PER_STEP = 4
_MOST_APART = 16
"""More blocks of one node are joined, or the halves in a tree of products would double at each level. A few are not,
since under another shape the block that holds their union may be far larger."""


class Unaffordable(Exception):
    """The blocks need more work, or a larger tensor, than was allowed."""


class Cut:
    """Planning reads no data, so `work` is known before `nodes` makes any."""

    def __init__(
        self,
        wanted: Sequence[tuple[Node, Box]],
        known: Mapping[Node, Layout] | None = None,
        most_work: float = math.inf,
        most_elements: float = math.inf,
    ) -> None:
        order = graph.walk(node for node, _ in wanted)
        self._wanted, self._layouts, self._most_elements = wanted, known or layouts(order), most_elements
        self._plans: dict[Node, list[tuple[Box, Plan]]] = {}
        self.work = 0.0
        """Roughly the pointwise steps, on single elements, that take as long."""
        self.largest = 0
        """The elements of the largest block."""
        asked: dict[Node, list[Box]] = defaultdict(list)
        for node, box in wanted:
            asked[node].append(box)
        for node in reversed(order):
            for box in _covering(node, asked.pop(node, [])):
                size = self._admitted(math.prod(box_shape(node.shape, box)))
                reads, _ = plan = self._plan(node, box)
                self._plans.setdefault(node, []).append((box, plan))
                self.work += step.work(node, box, reads) if (step := deferred_in(node)) else _steps(node, size, reads)
                if self.work > most_work:
                    raise Unaffordable
                for source, read in zip(node.inputs, reads, strict=True):
                    asked[source] += [] if read is None else [read]

    @cached_property
    def boxes(self) -> dict[Node, list[Box]]:
        """The blocks that are computed."""
        return {node: [box for box, _ in plans] for node, plans in self._plans.items()}

    def nodes(self) -> list[Node]:
        """For each wanted block, a node of its shape."""
        made: dict[Node, list[tuple[Box, Node]]] = defaultdict(list)

        def fetch(node: Node, box: Box) -> Node:
            held, block = next(pair for pair in made[node] if _contains(node.shape, pair[0], box))
            for axis, (outer, inner) in enumerate(zip(held, box, strict=True)):
                if inner is not None and len(inner) < block.shape[axis]:
                    block = graph.take(block, inner if outer is None else outer.searchsorted(inner), axis)
            return block

        for node in reversed(self._plans):
            for box, (reads, build) in self._plans[node]:
                blocks = [fetch(x, read) for x, read in zip(node.inputs, reads, strict=True) if read is not None]
                made[node].append((box, build(*blocks)))
        return [fetch(node, box) for node, box in self._wanted]

    def _admitted(self, elements: int) -> int:
        if elements > self._most_elements:
            raise Unaffordable
        self.largest = max(self.largest, elements)
        return elements

    def _plan(self, node: Node, box: Box) -> Plan:
        shape = box_shape(node.shape, box)

        def same(*inputs: Node) -> Node:
            return replace(node, shape=shape, inputs=inputs)

        if not node.size:
            return [None] * len(node.inputs), lambda: graph.zeros(shape)
        if isinstance(node, graph.Leaf):
            return [], lambda: _leaf_block(node, box)
        if isinstance(node, graph.Map | graph.Broadcast | graph.Surrogate):
            return [_broadcast_from(source.shape, box) for source in node.inputs], same
        if isinstance(node, graph.Reshape):
            return _plan_reshape(node, box)
        if isinstance(node, graph.Transpose):
            return [tuple(box[axis] for axis in np.argsort(node.axes))], same
        if isinstance(node, graph.Sum):
            terms, weigh = self._terms(self._layouts[node.inputs[0]][node.axis])
            return [along(box, node.axis, terms)], lambda x: weigh(same(x), node.axis)
        if isinstance(node, graph.MatMul):
            terms, weigh = self._terms(common(self._layouts[node.inputs[0]][2], self._layouts[node.inputs[1]][1]))
            return [along(box, 2, terms), along(box, 1, terms)], lambda left, right: weigh(same(left, right), 2)
        if step := deferred_in(node):
            return step.plan(node, box, [self._layouts[source] for source in node.inputs], self._admitted)
        if isinstance(node, graph.Custom) and (batch := getattr(node.primitive, "batch_axis", None)) is not None:
            return [along(_whole(source), batch, box[batch]) for source in node.inputs], same
        if not isinstance(node, graph.Take | graph.Concat | graph.Cumsum | graph.ScatterAdd):
            return [_whole(source) for source in node.inputs], same
        index = box[node.axis]
        if index is None and isinstance(node, graph.Take) and len(node.index) < node.inputs[0].shape[node.axis]:
            index = np.arange(len(node.index))
        if index is None:
            return [box] * len(node.inputs), same
        if isinstance(node, graph.Cumsum) and is_vast(int(index[-1])):
            factor = periods.merged(self._layouts[node.inputs[0]][node.axis])
            self._admitted(min(factor.length - int(np.diff(factor.edges).max()) + factor.period, int(index[-1])))
            if plan := _plan_repeating_cumsum(node, box, index, factor):
                return plan
        return _plan_along_axis(node, box, index)

    def _terms(self, factors: Factors) -> tuple[np.ndarray | None, Callable[[Node, int], Node]]:
        """The terms to add, and what makes a sum of them stand for the whole one."""
        length, count = periods.length_of(factors), self._admitted(class_count(factors))
        if 2 * count > length:
            return None, lambda node, axis: node
        first, counts = classes(factors)

        def weigh(node: Node, axis: int) -> Node:
            terms, *others = node.inputs
            weights = graph.leaf(counts.reshape(graph.with_length((1,) * len(terms.shape), axis, count)))
            inputs = (graph.mapped(MULTIPLY, terms, weights), *others)
            return replace(node, inputs=inputs, repeats=length / count)  # type: ignore[call-arg]

        return first, weigh


def resolved(nodes: Sequence[Node]) -> Sequence[Node]:
    """The same nodes, in a graph that can be evaluated."""
    return Cut([(node, _whole(node)) for node in nodes]).nodes() if _is_partial(graph.walk(nodes), nodes) else nodes


def tabulated(nodes: Sequence[Node]) -> tuple[Sequence[Node], Layout | None]:
    """Nodes of one shape, ready to be evaluated. Those that repeat are cut to their tables, and have a layout."""
    if not is_deferring() or not nodes[0].size:
        return nodes, None
    known = layouts(graph.walk(nodes))
    layout = tuple(reduce(common, axis) for axis in zip(*(known[node] for node in nodes), strict=True))
    if is_long(nodes[0].size) and math.prod(periods.table_shape(layout)) <= min(LARGEST_TABLE, nodes[0].size // 2):
        return Cut([(node, periods.firsts(layout)) for node in nodes], known).nodes(), layout
    return resolved(nodes), None


def _is_partial(order: Sequence[Node], roots: Sequence[Node]) -> bool:
    """Whether the graph holds more than can, or need, be computed for its roots."""
    largest = max(root.size for root in roots)
    return any(deferred_in(node) or (is_vast(node.size) and node.size > largest) for node in order)


def steps_of_matrix(entries: int, side: int) -> float:
    """To solve or factorise it. Even the smallest takes long in Arb, and a large one goes to BLAS."""
    return 10_000 + entries * (min(side, 40) + side / 40)


def _steps(node: Node, size: int, reads: Sequence[Box | None]) -> float:
    if isinstance(node, graph.MatMul) and reads[0]:
        return size * (1 + box_shape(node.inputs[0].shape, reads[0])[2] / _MULTIPLY_ADDS_PER_STEP)
    if isinstance(node, graph.Cumsum) and reads[0]:  # its bound is found by doubling
        terms = box_shape(node.shape, reads[0])
        return max(size, math.prod(terms)) * 2 * terms[node.axis].bit_length()
    if isinstance(node, graph.Custom):
        batch = getattr(node.primitive, "batch_axis", None)
        matrices = 1 if batch is None or not reads[0] else box_shape(node.inputs[0].shape, reads[0])[batch]
        return matrices * steps_of_matrix(size // matrices, max(node.inputs[0].shape[-1:], default=1))
    return 0 if isinstance(node, graph.Reshape) else size / _MOVES_PER_STEP if node.only_moves else size


def _whole(node: Node) -> Box:
    return (None,) * len(node.shape)


def _broadcast_from(shape: Shape, box: Box) -> Box:
    return tuple(
        None if length == 1 else index for length, index in zip(shape, box[len(box) - len(shape) :], strict=True)
    )


def _contains(shape: Shape, outer: Box, inner: Box) -> bool:
    def holds(length: int, a: np.ndarray | None, b: np.ndarray | None) -> bool:
        if a is None or a is b or len(a) == length:
            return True
        return b is not None and len(b) <= len(a) and b[-1] <= a[-1] and np.array_equal(a[a.searchsorted(b)], b)

    return all(map(holds, shape, outer, inner))


def _covering(node: Node, boxes: list[Box]) -> list[Box]:
    """The blocks to compute: those that lie within no other."""
    if step := deferred_in(node):
        boxes = [step.computed(node, box) for box in boxes]
    elif (
        isinstance(node, graph.Share | Indivisible | graph.Custom) and boxes
    ):  # shares are one group; a matrix is solved whole
        batch = getattr(getattr(node, "primitive", None), "batch_axis", None)
        boxes = [_whole(node)] if batch is None else [along(_whole(node), batch, box[batch]) for box in boxes]
    kept: list[Box] = []
    for box in sorted(boxes, key=lambda box: -math.prod(box_shape(node.shape, box))):
        if any(_contains(node.shape, other, box) for other in kept):
            continue
        for k, other in enumerate(kept if len(boxes) > _MOST_APART else ()):
            if (union := _union(node.shape, other, box)) is not None:
                kept[k] = union
                break
        else:
            kept.append(_simplified(node.shape, box))
    return kept


def _simplified(shape: Shape, box: Box) -> Box:
    return tuple(None if index is None or len(index) == n else index for index, n in zip(box, shape, strict=True))


def _union(shape: Shape, first: Box, second: Box) -> Box | None:
    """Of blocks that differ along one axis only, since that is a block too."""
    second = _simplified(shape, second)
    differing = [axis for axis, (a, b) in enumerate(zip(first, second, strict=True)) if not np.array_equal(a, b)]  # type: ignore[arg-type]
    if len(differing) != 1:
        return None
    a, b = first[axis := differing[0]], second[axis]
    return _simplified(shape, along(first, axis, None if a is None or b is None else np.union1d(a, b)))


def _leaf_block(node: graph.Leaf, box: Box) -> Node:
    if not isinstance(node.data, Lazy) and all(index is None for index in box):
        return node
    if isinstance(node.data, Lazy):
        data = node.data.block(box)
    else:  # a run of indices needs no copy
        runs = [slice(i[0], i[-1] + 1) if i is not None and 0 < len(i) > i[-1] - i[0] else None for i in box]
        rest = tuple(None if run else index for run, index in zip(runs, box, strict=True))
        data = block_of(node.data[tuple(run or slice(None) for run in runs)], rest)
    return replace(node, shape=data.shape, data=data)


def _plan_along_axis(
    node: graph.Take | graph.Concat | graph.Cumsum | graph.ScatterAdd, box: Box, index: np.ndarray
) -> Plan:
    axis, shape = node.axis, box_shape(node.shape, box)
    if isinstance(node, graph.Take):
        read, back = np.unique(node.index[index], return_inverse=True)
        return [along(box, axis, read)], lambda x: replace(node, shape=shape, inputs=(x,), index=back)
    if isinstance(node, graph.Cumsum):
        prefix = None if 2 * index[-1] >= node.shape[axis] else np.arange(index[-1] + 1)
        return [along(box, axis, prefix)], lambda x: graph.take(replace(node, shape=x.shape, inputs=(x,)), index, axis)
    if isinstance(node, graph.ScatterAdd):
        if node.shape[axis] <= 16 * len(node.index):  # a table is far quicker than a search for each of many
            members = np.flatnonzero(np.isin(node.index, index, kind="table"))
        else:
            members = np.flatnonzero(index[index.searchsorted(node.index).clip(max=len(index) - 1)] == node.index)
        if not len(members):
            return [None], lambda: graph.zeros(shape)
        targets = index.searchsorted(node.index[members])
        return [along(box, axis, members)], lambda x: graph.scatter_add(x, targets, axis, len(index))
    starts = np.cumsum([0, *(part.shape[axis] for part in node.inputs)])
    pieces = zip(np.split(index, index.searchsorted(starts[1:-1])), starts, strict=False)
    reads = [along(box, axis, piece - start) if len(piece) else None for piece, start in pieces]
    return reads, lambda *parts: graph.concat(parts, axis)


def _plan_repeating_cumsum(node: graph.Cumsum, box: Box, index: np.ndarray, terms: Factor) -> Plan | None:
    """Some whole periods, and the start of one more. The sum of the most periods is scaled down for the others.

    A few terms that do not repeat may come before and after them.
    """
    longest, period = int(np.diff(terms.edges).argmax()), terms.period
    start, stop = terms.edges[longest : longest + 2].tolist()
    axis, (repeats, rest) = node.axis, np.divmod(index.clip(start, stop - 1) - start, period)
    if (most := int(repeats[-1])) < 4 or 8 * (terms.length - stop + start) > most * period:
        return None
    head, tail = np.arange(start + period), np.arange(stop, index[-1] + 1)

    def build(x: Node) -> Node:
        first = graph.take(x, head, axis) if len(tail) else x
        repeated = graph.mapped(MULTIPLY, graph.take(x, head[start:], axis) if terms.cuts else x, graph.leaf(most))
        many = graph.Sum(along(x.shape, axis, 1), (repeated,), axis, most)
        times = graph.leaf(repeats.reshape(along((1,) * len(x.shape), axis, len(index))))
        before = graph.mapped(DIVIDE, graph.mapped(MULTIPLY, many, times), graph.leaf(most))
        sums = graph.mapped(ADD, before, graph.take(graph.cumsum(first, axis), np.minimum(index, start + rest), axis))
        if not len(tail):
            return sums
        last = graph.concat([graph.zeros(many.shape), graph.take(x, len(head) + tail - stop, axis)], axis)
        return graph.mapped(ADD, sums, graph.take(graph.cumsum(last, axis), (index + 1 - stop).clip(0), axis))

    return [along(box, axis, np.concatenate([head, tail]))], build


def _groups(first: Shape, second: Shape) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of axes of the two shapes that hold the same elements. Trailing axes of length 1 have none."""
    i = j = 0
    while math.prod(first[i:]) > 1:
        a, b = i + 1, j + 1
        while (left := math.prod(first[i:a])) != (right := math.prod(second[j:b])):
            a, b = a + (left < right), b + (left > right)
        yield slice(i, a), slice(j, b)
        i, j = a, b


def _plan_reshape(node: Node, box: Box) -> Plan:
    """Reads the smallest block that holds the elements, and picks them out of each run of axes."""
    source = node.inputs[0].shape
    read: list[np.ndarray | None] = [None] * len(source)
    lengths, picks = [], []
    for own, theirs in _groups(node.shape, source):
        pick = None
        if any(index is not None for index in box[own]):
            axes = [
                np.arange(n) if index is None else index for n, index in zip(node.shape[own], box[own], strict=True)
            ]
            strides = np.cumprod([1, *node.shape[own][:0:-1]])[::-1]
            flat = reduce(np.add.outer, map(np.multiply, axes, strides)).reshape(-1)
            digits = (flat,) if len(source[theirs]) == 1 else np.unravel_index(flat, source[theirs])
            read[theirs] = indices = [flat] if len(digits) == 1 else list(map(periods.distinct, digits, source[theirs]))
            if math.prod(map(len, indices)) > len(flat):
                pick = np.ravel_multi_index(list(map(np.searchsorted, indices, digits)), list(map(len, indices)))
        lengths.append(math.prod(box_shape(source[theirs], tuple(read[theirs]))))
        picks.append(pick)

    def build(x: Node) -> Node:
        x = graph.reshape(x, tuple(lengths))
        for axis, pick in enumerate(picks):
            x = x if pick is None else graph.take(x, pick, axis)
        return graph.reshape(x, box_shape(node.shape, box))

    return [tuple(read)], build
