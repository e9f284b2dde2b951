"""Runs a large graph of maps and sums in a fast tier, a block of rows at a time, so that no intermediate is whole."""

import itertools
import threading
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from gradoracle.oracle import graph
from gradoracle.oracle.budget.listing import Instruction
from gradoracle.oracle.budget.splitting import Split, best_split
from gradoracle.oracle.evaluate import Plan
from gradoracle.oracle.graph import Node
from gradoracle.oracle.tiers.backends.blocks import each_part
from gradoracle.oracle.tiers.backends.buffers import aligned
from gradoracle.oracle.tiers.backends.host import DEVICE_BLOCK, HostArithmetic
from gradoracle.oracle.tiers.backends.kernel import kernel_for
from gradoracle.oracle.tiers.backends.threads import in_parallel
from gradoracle.oracle.tiers.interface import Ball

LEAST_FUSED, FUSED_AT_ONCE = 10**6, 10**7
"""Elements from which the whole graph is compiled: when it comes a second time, and the first time.

That takes some seconds for each formula and row length, and saves a third of a second on a million elements.
"""
_TILE, _FUSED_BLOCK = 2**11, 2**17
"""Elements."""
_STAGES = range(8, 120)
"""Fewer have little to gain from sharing the cache, and more take too long to compile."""
_MOST_DOUBTED = 2
"""Blocks. After so many, the others are taken to need the wide kernel too."""
_OPS = {graph.Leaf: "data", graph.Reshape: "reshape", graph.Transpose: "transpose", graph.Sum: "sum"} | dict.fromkeys(
    (graph.Map, graph.Cast, graph.Broadcast, graph.Surrogate), "map"
)


def by_rows(roots: Sequence[Node], arithmetic: HostArithmetic) -> list[Ball] | None:
    """None for a graph with other nodes, with no sum, or whose rows do not fill a compiled kernel's block."""
    order, block = graph.walk(roots), DEVICE_BLOCK["cpu"]
    if any(type(node) not in _OPS for node in order) or not any(isinstance(node, graph.Sum) for node in order):
        return None
    position = {node: k for k, node in enumerate(order)}
    described = tuple(_described(node, position) for node in order)
    split = best_split(described, tuple(map(position.__getitem__, roots)), block)
    if split is None or not 0.75 * block < block // split.row_size * split.row_size or 8 * split.whole_size > block:
        return None
    return _Rows(roots, position, split, arithmetic).run()


@dataclass(eq=False)
class _Rows:
    roots: Sequence[Node]
    position: dict[Node, int]
    split: Split
    arithmetic: HostArithmetic
    plans: dict[tuple[int, bool], tuple[Plan, list[Node]]] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)
    doubted: int = 0

    def __post_init__(self) -> None:
        split, position = self.split, self.position
        self.leaves = {x: self.arithmetic.load(np.asarray(x.data)) for x in position if isinstance(x, graph.Leaf)}
        self.whole: dict[Node, list[Any]] = {root: [None] * 3 for root in self.roots if position[root] in split.cuts}
        self.sums = [node for node, k in position.items() if k in split.sums and isinstance(node, graph.Sum)]
        self.tile = max(1, _TILE // split.row_size)

    def run(self) -> list[Ball]:
        total = self.split.rows
        tiled = total - total % self.tile if self.kernel else 0
        step = self.tile * self.kernel.tiling.tiles if self.kernel else 1
        blocks = in_parallel(self._fused, [range(start, min(start + step, tiled)) for start in range(0, tiled, step)])
        partial_sums = [each for block in blocks for each in block] + self._in_stages(range(tiled, total))
        known = {root: Ball(*parts) for root, parts in self.whole.items()}
        for node, parts in zip(self.sums, zip(*partial_sums, strict=True), strict=True):
            joined = self.arithmetic.move(lambda xp, *x, axis=node.axis: xp.concatenate(x, axis), parts)
            known[node] = self.arithmetic.total(joined, node.axis)
        return Plan(self.roots, known=known).run(self.arithmetic, known)

    def _plan(self, rows: int, adds_up: bool) -> tuple[Plan, list[Node]]:
        """For so many rows, with its leaves. It ends with the sums across rows, or with their terms."""
        if (rows, adds_up) not in self.plans:
            cut: dict[Node, Node] = {}
            for node, k in self.position.items():
                inputs = tuple(cut[source] for source in node.inputs)
                cut[node] = replace(node, shape=self.split.shape(k, node.shape, rows), inputs=inputs)
            ends = [*self.whole, *(node if adds_up else node.inputs[0] for node in self.sums)]
            leaves = [cut[leaf] for leaf in self.leaves]
            self.plans[rows, adds_up] = Plan([cut[node] for node in ends], known=set(leaves)), leaves
        return self.plans[rows, adds_up]

    def _data(self, rows: range) -> list[Ball]:
        def of(leaf: Node, ball: Ball) -> Ball:
            if (k := self.position[leaf]) not in self.split.cuts:
                return ball
            return each_part(lambda part: part[self.split.window(k, rows.start, rows.stop)], ball)

        return [of(*each) for each in self.leaves.items()]

    def _keep(self, found: Sequence[Ball], rows: range) -> list[Ball]:
        """Stores a block's results, and gives what follows them."""
        for (root, parts), ball in zip(self.whole.items(), found, strict=False):
            k = self.position[root]
            for number, part in enumerate(self.arithmetic.host(ball)):
                with self.lock:
                    if part is not None and parts[number] is None:
                        parts[number] = _storage(root, part.dtype, number)
                if part is not None:
                    parts[number][self.split.window(k, rows.start, rows.stop)] = part[
                        self.split.window(k, 0, len(rows))
                    ]
        return list(found[len(self.whole) :])

    def _in_stages(self, rows: range) -> list[list[Ball]]:
        def run(block: range) -> list[Ball]:
            plan, leaves = self._plan(len(block), True)
            return self._keep(plan.run(self.arithmetic, dict(zip(leaves, self._data(block), strict=True))), block)

        step = DEVICE_BLOCK["cpu"] // self.split.row_size
        return in_parallel(run, [rows[start : start + step] for start in range(0, len(rows), step)])

    @cached_property
    def kernel(self) -> Any:
        """A `RowKernel`, or None where it would not repay its compilation."""
        split = self.split
        if not self.arithmetic.doubled or (size := split.rows * split.row_size) < LEAST_FUSED:
            return None
        plan, leaves = self._plan(self.tile, False)
        programs = [program for _, _, program in plan.stages if program]
        if len(plan.stages) not in _STAGES or any(kernel_for(x, True, False, False).needs_host for x in programs):
            return None
        if not all(np.isfinite(ball.hi).all() for ball in self._data(range(self.tile))):  # such as a mask
            return None
        if not next(_sightings(form := plan.form(leaves))) and size < FUSED_AT_ONCE:
            return None
        from gradoracle.oracle.tiers.backends.row_kernel import Cut, RowKernel, Tiling

        def cut(node: Node) -> Any:
            found = split.cuts.get(self.position[node])
            return found and Cut(found.axis, found.after * self.tile)

        def body(arithmetic: Any, inputs: Sequence[Ball]) -> list[Ball]:
            return plan.run(arithmetic, dict(zip(leaves, inputs, strict=True)))

        tiles = max(1, _FUSED_BLOCK // (self.tile * split.row_size))
        tiling = Tiling(form, tuple(map(cut, self.leaves)), tuple(map(cut, self.whole)), tiles)
        return RowKernel(tiling, body, self.arithmetic.device)

    def _fused(self, rows: range) -> list[list[Ball]]:
        if self.doubted < _MOST_DOUBTED:
            if (found := self.kernel(self._data(rows), len(rows) // self.tile)) is not None:
                return [self._keep(found, rows)]
            self.doubted += 1
        return self._in_stages(rows)


@lru_cache(maxsize=256)
def _sightings(form: Hashable) -> Iterator[int]:
    return itertools.count()


def _storage(node: Node, dtype: np.dtype, part: int) -> np.ndarray:
    """A block may lack a low part or a radius, which then is zero."""
    return np.zeros(node.shape, dtype) if part else aligned(node.size).reshape(node.shape)


def _described(node: Node, position: dict[Node, int]) -> Instruction:
    attribute = (
        node.axes if isinstance(node, graph.Transpose) else (node.axis,) if isinstance(node, graph.Sum) else None
    )
    return Instruction(_OPS[type(node)], tuple(position[source] for source in node.inputs), attribute, node.shape, "")
