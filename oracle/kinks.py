"""Where a map sits exactly on a kink, its slope is any mixture of the slopes of the branches that meet there."""

import itertools
from collections.abc import Container
from dataclasses import replace
from functools import cache, reduce
from weakref import WeakKeyDictionary

import numpy as np
import sympy
from flint import arb

from gradoracle.oracle import graph
from gradoracle.oracle.certify import certify, plain_values, sign_known
from gradoracle.oracle.graph import Node
from gradoracle.oracle.scalar.formula import ADD, MULTIPLY, Formula
from gradoracle.oracle.tiers.arb import Arb

_MANY = 2**12
_slopes: WeakKeyDictionary[Node, Node | None] = WeakKeyDictionary()


def slope_at_kinks(node: graph.Map, varied: Container[Node]) -> Node | None:
    """A graph with the derivatives that the node should have; None if no element is on a kink."""
    if node.wrt or node.kinks_settled or node.size == 0 or not node.formula.kinks:
        return None
    if node not in _slopes:
        _slopes[node] = _mixture(node, [i for i in range(node.formula.variables) if node.inputs[i] in varied])
    return _slopes[node]


@cache
def _gap(formula: Formula, kink: sympy.Rel) -> Formula:
    return formula.like(kink.lhs - kink.rhs)


@cache
def _equality(formula: Formula, kink: sympy.Rel) -> Formula:
    return formula.like(sympy.Piecewise((1, sympy.Eq(kink.lhs, kink.rhs)), (0, True)))


@cache
def _branch(formula: Formula, forced: tuple[tuple[sympy.Rel, bool], ...]) -> Formula:
    decided = {kink: sympy.true if holds else sympy.false for kink, holds in forced}
    return formula.like(formula.branched.xreplace(decided))


def on_kinks(node: graph.Map) -> np.ndarray:
    """Which elements lie on any kink of the node's formula."""
    return reduce(np.logical_or, (_on_kink(node, kink) for kink in node.formula.kinks), np.zeros(node.shape, bool))


def _on_kink(node: graph.Map, kink: sympy.Rel) -> np.ndarray:
    gap = graph.mapped(_gap(node.formula, kink), *node.inputs)
    simple = all(side.is_Symbol or side.is_Integer for side in kink.args)
    if simple and all(source.only_moves for source in node.inputs):
        difference = plain_values([gap])[0]  # a float64 difference is zero only if it is exactly so
    elif _stays_off_zero(gap):
        return np.zeros(node.shape, bool)
    else:
        difference = certify([gap], sign_known)[0][0].value
    if not np.isnan(difference).any():
        return difference == 0
    # Equal infinities tie too.
    (equal,) = plain_values([graph.mapped(_equality(node.formula, kink), *node.inputs)])
    return np.where(np.isnan(difference), equal == 1, difference == 0)


def _stays_off_zero(gap: Node) -> bool:
    """Whether one ball around each input's range shows it, as for a threshold that no element comes near."""
    data = [source.data if isinstance(source, graph.Leaf) else None for source in gap.inputs]
    arrays = [x for x in data if isinstance(x, np.ndarray)]
    if gap.size < _MANY or len(arrays) < len(data):
        return False
    with np.errstate(all="ignore"):
        hulls = [arb(x.min().item()).union(arb(x.max().item())) for x in arrays]
    if not all(hull.is_finite() for hull in hulls):
        return False
    assert isinstance(gap, graph.Map)
    (found,) = Arb().run(gap.formula.program((), False), [np.array(hull, object) for hull in hulls], ())
    return bool(found.item() > 0 or found.item() < 0)


def _mixture(node: graph.Map, varied: list[int]) -> Node | None:
    kinks = node.formula.kinks
    hits = [_on_kink(node, kink).reshape(-1) for kink in kinks]
    if not any(hit.any() for hit in hits):
        return None
    pattern = sum(hit.astype(np.int16) << bit for bit, hit in enumerate(hits))
    flat = [graph.reshape(graph.broadcast(source, node.shape), (node.size,)) for source in node.inputs]
    slope: Node = graph.reshape(replace(node, kinks_settled=True), (node.size,))
    for code in np.unique(np.extract(pattern, pattern)):
        hit = [kink for bit, kink in enumerate(kinks) if code >> bit & 1]
        positions = np.flatnonzero(pattern == code)
        mixed = _mix(node.formula, hit, [graph.take(source, positions) for source in flat], varied)
        slope = graph.select(pattern == code, graph.scatter_add(mixed, positions, 0, node.size), slope)
    return graph.reshape(slope, node.shape)


def _mix(formula: Formula, hit: list[sympy.Rel], inputs: list[Node], varied: list[int]) -> Node:
    outcomes = list(itertools.product((False, True), repeat=len(hit)))
    branches = [_branch(formula, tuple(zip(hit, outcome, strict=True))) for outcome in outcomes]
    own = outcomes.index(tuple("=" in kink.rel_op for kink in hit))
    slopes = np.array(
        [plain_values([graph.mapped(branch, *inputs, wrt=(i,)) for i in varied or [0]]) for branch in branches]
    )
    weights = _least_norm(slopes, own)
    count, size = weights.shape
    share = graph.Share(
        (size * count,),
        (),
        weights.T.reshape(-1),
        group=np.repeat(np.arange(size), count),
        taken=np.tile(np.arange(count) == own, size),
    )
    total = None
    for k, branch in enumerate(branches):
        weight = graph.take(share, np.arange(size) * count + k)
        term = graph.mapped(MULTIPLY, weight, graph.mapped(branch, *inputs))
        total = term if total is None else graph.mapped(ADD, total, term)
    assert total is not None
    return total


def _least_norm(slopes: np.ndarray, own: int) -> np.ndarray:
    """Weights [branch, element] of the shortest mixture of two of the slopes [branch, variable, element]."""
    weights = np.zeros((len(slopes), slopes.shape[2]))
    weights[own] = 1
    best = np.sum(slopes[own] ** 2, axis=0)
    with np.errstate(all="ignore"):
        for first, second in itertools.combinations(range(len(slopes)), 2):
            step = slopes[first] - slopes[second]
            mix = np.clip(-np.sum(slopes[second] * step, axis=0) / np.sum(step**2, axis=0), 0, 1)
            norm = np.sum((slopes[second] + mix * step) ** 2, axis=0)
            shorter = norm < best * (1 - 1e-12)
            best = np.where(shorter, norm, best)
            weights[:, shorter] = 0
            weights[first, shorter], weights[second, shorter] = mix[shorter], 1 - mix[shorter]
    return weights
