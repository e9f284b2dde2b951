"""Runs a graph in one number type. Neighbouring maps, of all orders, run as one program and share their work."""

from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from gradoracle.oracle import graph
from gradoracle.oracle.graph import Map, Node
from gradoracle.oracle.scalar.formula import Formula, Wrt
from gradoracle.oracle.scalar.program import Builder, Program, single
from gradoracle.oracle.tiers.arb import through_arb
from gradoracle.oracle.tiers.backends.kernel import above_underflow
from gradoracle.oracle.tiers.interface import Arithmetic, Ball

T = TypeVar("T")
_ADD = single("add", 2)


def evaluate(roots: Sequence[Node], arithmetic: Arithmetic[T], textbook: bool = False) -> list[T]:
    """An arithmetic may also offer `cumsum(value, axis)` and `custom(primitive, operands)`."""
    return Plan(roots, textbook).run(arithmetic)


class Plan:
    """The stages of a graph, for running it any number of times. It does not look behind the `known` nodes."""

    def __init__(self, roots: Sequence[Node], textbook: bool = False, known: Container[Node] = ()) -> None:
        stages = _stages(roots, known)
        sources = [_sources(stage) for stage in stages]
        self.roots, self.uses = roots, Counter([*roots, *(source for needed in sources for source in needed)])
        self.stages = []
        for stage, needed in zip(stages, sources, strict=True):
            kept = [node for node in stage if self.uses[node]]
            self.stages.append(
                (kept, needed, _fuse(stage, needed, kept, textbook) if isinstance(stage[0], Map) else None)
            )

    def form(self, known: Sequence[Node]) -> Hashable:
        """Equal for plans of maps, sums, reshapes and transposes that do the same to their known nodes."""
        number = {node: k for k, node in enumerate([*known, *(node for kept, _, _ in self.stages for node in kept)])}

        def work(node: Node) -> Hashable:
            return type(node).__name__, getattr(node, "axis", None), getattr(node, "axes", None)

        stages = tuple(
            (program or work(kept[0]), kept[0].shape, tuple(map(number.__getitem__, needed)))
            for kept, needed, program in self.stages
        )
        return stages, tuple(map(number.__getitem__, self.roots))

    def run(self, arithmetic: Arithmetic[T], known: Mapping[Node, T] | None = None) -> list[T]:
        uses, values = self.uses.copy(), dict(known or {})
        with np.errstate(all="ignore"):
            for kept, needed, program in self.stages:
                operands = [values[source] for source in needed]
                if program:
                    values.update(zip(kept, arithmetic.run(program, operands, kept[0].shape), strict=True))
                else:
                    values[kept[0]] = _apply(kept[0], operands, arithmetic)
                for source in needed:
                    uses[source] -= 1
                    if not uses[source]:
                        del values[source]
        return [values[root] for root in self.roots]


class _Rounding:
    """Takes a formula's place in the map that ends a fast tier's work."""

    def program(self, wrt: Wrt, textbook: bool) -> Program:
        return single("round", 1)


_ROUNDING: Any = _Rounding()


def nearest_floats(roots: Sequence[Node]) -> list[Node]:
    """For the double-double tier: nodes that give each root's nearest float64 values, and where those are in doubt.

    The rounding goes ahead of moves, so that it joins the program that still holds the value's full exponent.
    """
    done: dict[tuple[Node, int], Node] = {}
    return [_rounded(root, 8, done) for root in roots]


def _rounded(node: Node, moves: int, done: dict[tuple[Node, int], Node]) -> Node:
    if (node, moves) not in done:
        if moves and isinstance(node, graph.Move) and all(source.size <= 2 * node.size for source in node.inputs):
            done[node, moves] = replace(node, inputs=tuple(_rounded(source, moves - 1, done) for source in node.inputs))
        else:
            done[node, moves] = Map(node.shape, (node,), _ROUNDING)
    return done[node, moves]


def _stages(roots: Sequence[Node], known: Container[Node]) -> list[list[Node]]:
    """Maps of one shape with the same number of other stages behind them cannot wait on each other's stage."""
    level: dict[Node, int] = {}
    stages: dict[tuple[int, int, Any], list[Node]] = defaultdict(list)
    order, turn = graph.walk(roots, lambda node: () if node in known else node.inputs), 0
    pieces = {piece for node in order if isinstance(node, graph.Pieces) for piece in node.inputs}
    for node in order:
        if node in known:
            level[node] = 0
            continue
        is_map = isinstance(node, Map)
        depth = 0
        for source in node.inputs:
            depth = max(
                depth, level[source] + (not (is_map and isinstance(source, Map) and source.shape == node.shape))
            )
        level[node] = depth
        stages[turn, depth, node.shape if is_map else node].append(node)
        turn += node in pieces
    return [stages[key] for key in sorted(stages, key=lambda key: key[:2])]


def _sources(stage: Sequence[Node]) -> Sequence[Node]:
    if not isinstance(stage[0], Map):
        return stage[0].inputs
    inside = set(stage)
    return list(dict.fromkeys(source for node in stage for source in node.inputs if source not in inside))


def _fuse(stage: Sequence[Any], sources: Sequence[Node], kept: Sequence[Node], textbook: bool) -> Program:
    slot = {node: position for position, node in enumerate([*sources, *stage])}
    maps = tuple((node.formula, node.wrt, tuple(slot[source] for source in node.inputs)) for node in stage)
    return _program(len(sources), maps, tuple(slot[node] for node in kept), textbook)


@lru_cache(maxsize=8192)
def _program(
    arity: int, maps: tuple[tuple[Formula, Wrt, tuple[int, ...]], ...], outputs: tuple[int, ...], textbook: bool
) -> Program:
    builder = Builder()
    slots = [builder.add("input", attribute=position) for position in range(arity)]
    for formula, wrt, inputs in maps:
        slots += builder.inline(formula.program(wrt, textbook), [slots[position] for position in inputs])
    return builder.finish([slots[position] for position in outputs])


def _apply(node: Node, operands: list[Any], arithmetic: Any) -> Any:
    if isinstance(node, graph.Leaf):
        return arithmetic.load(np.asarray(node.data))
    if isinstance(node, graph.Move):
        return arithmetic.move(node.rearrange, operands)
    if isinstance(node, graph.Sum):
        return arithmetic.total(operands[0], node.axis)
    if isinstance(node, graph.MatMul):
        return arithmetic.matmul(*operands)
    if isinstance(node, graph.ScatterAdd):
        return arithmetic.scatter_add(operands[0], node.index, node.axis, node.shape[node.axis])
    if isinstance(node, graph.Cumsum):
        if hasattr(arithmetic, "cumsum"):
            return arithmetic.cumsum(operands[0], node.axis)
        return _cumsum_by_doubling(node, operands[0], arithmetic)
    assert isinstance(node, graph.Custom)
    if hasattr(arithmetic, "custom"):
        return arithmetic.custom(node.primitive, operands)
    enclosed = node.primitive.enclose(arithmetic, *operands)
    if enclosed is not None:
        return enclosed
    hi, lo, radius = through_arb(node.primitive.exact, [arithmetic.host(operand) for operand in operands], node.shape)
    return Ball(hi, lo, above_underflow(radius))


def _cumsum_by_doubling(node: graph.Cumsum, value: T, arithmetic: Arithmetic[T]) -> T:
    length = node.shape[node.axis]
    zero = arithmetic.load(np.zeros(graph.with_length(node.shape, node.axis, 1)))
    for power in range((length - 1).bit_length()):
        index = np.maximum(np.arange(length) + 1 - 2**power, 0)

        def shift(xp: Any, *arrays: Any, index: np.ndarray = index) -> Any:
            return xp.take(xp.concatenate(arrays, axis=node.axis), index, axis=node.axis)

        (value,) = arithmetic.run(_ADD, [value, arithmetic.move(shift, [zero, value])], node.shape)
    return value
