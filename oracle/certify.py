"""Values with bounds: the cheapest tier first, and a dearer one only for the elements that it leaves open."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from flint import ctx

from gradoracle.oracle import dtypes, graph
from gradoracle.oracle.budget.elementwise import budgets_of
from gradoracle.oracle.budget.precision import Precision
from gradoracle.oracle.by_rows import by_rows
from gradoracle.oracle.context import setting
from gradoracle.oracle.cutting.restrict import restrict
from gradoracle.oracle.evaluate import Plan, evaluate, nearest_floats
from gradoracle.oracle.graph import Node
from gradoracle.oracle.tiers import arb
from gradoracle.oracle.tiers.backends.host import HostArithmetic
from gradoracle.oracle.tiers.backends.threads import in_parallel
from gradoracle.oracle.tiers.fast import fast_arithmetic
from gradoracle.oracle.tiers.interface import Ball, OrdinaryBall, Shape
from gradoracle.oracle.tiers.plain import Plain

MOST_ARB_WORK = 30_000_000
"""Scalar operations at one precision. Past it, elements stay open and are marked so."""
FEW = 200
"""With less work than this, Arb is quicker than NumPy's overhead on double-doubles."""
_DEAR_MATRIX = 2**16
"""A factorisation of so many entries is verified in double-double in any case, and a second pass would repeat that."""
_COPIED = 2**15
"""Smaller results are copied without asking who else can see them."""
_estimates: ContextVar[WeakKeyDictionary[Node, np.ndarray] | None] = ContextVar("estimates", default=None)

Goal = Callable[[int, Any, np.ndarray, np.ndarray], np.ndarray]
"""(which node, an index into its flat elements, their values, their radii) -> which are good enough."""


@dataclass(frozen=True)
class Certified:
    value: np.ndarray
    """float64."""
    radius: np.ndarray | None
    """Bounds the distance from the exact value. None when all are correctly rounded: half an ulp at most."""
    open: np.ndarray
    """The flat positions where the goal was not reached."""
    is_ordinary: bool = False
    """Known to hold no zero and no NaN."""


def any_bound(which: int, index: Any, value: np.ndarray, radius: np.ndarray) -> np.ndarray:
    return radius < np.inf


def sign_known(which: int, index: Any, value: np.ndarray, radius: np.ndarray) -> np.ndarray:
    return (radius == 0) | (radius < np.abs(value))


@contextmanager
def estimating() -> Iterator[None]:
    """Within it, values are plain float64 with their own running error as the radius: estimated, not certified.

    For whole programs, whose worst-case radius explodes with depth. It is ample for judging float32 and narrower.
    """
    with setting(_estimates, WeakKeyDictionary()):
        yield


def is_estimating() -> bool:
    return _estimates.get() is not None


def plain_values(nodes: Sequence[Node]) -> list[np.ndarray]:
    """In float64, with no bound. While estimating, the dear ones are remembered, so a deep graph is run only once."""
    if (known := _estimates.get()) is None:
        return evaluate(nodes, Plain())
    order = graph.walk(nodes, lambda node: () if node in known else node.inputs)
    roots = [node for node in order if node in nodes or isinstance(node, graph.MatMul | graph.Sum | graph.Custom)]
    given = {node: known[node] for node in order if node in known}
    found = dict(zip(roots, Plan(roots, known=given).run(Plain(), given), strict=True))
    known.update((node, value) for node, value in found.items() if not node.only_moves)
    return [found[node] for node in nodes]


def certify(
    nodes: Sequence[Node], goal: Goal | None = None, device: str = "auto", doubled: bool = False
) -> tuple[list[Certified], str]:
    """The nodes' values, and the backend that computed the bulk. With no goal they are correctly rounded.

    `doubled` skips the float64 tier, for a goal that it could not reach.
    """
    if is_estimating() and goal in (None, sign_known):  # these callers read masks and orders, and no radius
        return [Certified(value, None, np.zeros(0, np.intp)) for value in plain_values(nodes)], "numpy"
    if is_estimating():
        found = ((x.value, x.radius) for x in budgets_of(nodes, Precision.of(["float64"])))
        return [Certified(value, radius, np.flatnonzero(radius == np.inf)) for value, radius in found], "numpy"
    copies = [node for node in nodes if node.only_moves and _fits_float64(node)]
    done = {
        node: Certified(value, None, np.zeros(0, np.intp))
        for node, value in zip(copies, evaluate(copies, Plain()), strict=True)
    }
    which = [k for k, node in enumerate(nodes) if node not in done]
    doubled = doubled or any(isinstance(x, graph.Custom) and x.size >= _DEAR_MATRIX for x in graph.walk(nodes))
    with np.errstate(all="ignore"):
        escalated, backend = _escalate([nodes[k] for k in which], which, goal, device, doubled or goal is None)
    computed = dict(zip(which, escalated, strict=True))
    return [computed[k] if k in computed else done[node] for k, node in enumerate(nodes)], backend


def _fits_float64(node: Node) -> bool:
    wide = (n.data for n in graph.walk([node]) if isinstance(n, graph.Leaf) and n.data.dtype == np.int64 and n.size)
    return all(max(int(data.max()), -int(data.min())) <= 2**53 for data in wide)


@dataclass
class _Progress:
    """Of one node. The arrays are flat and its own."""

    which: int
    value: np.ndarray
    radius: np.ndarray | None
    """None while every settled element is correctly rounded and no bound has been asked for."""
    open: np.ndarray
    is_ordinary: bool = False

    def __post_init__(self) -> None:
        self.is_ordinary &= not len(self.open)
        self.open_radius = np.full(len(self.open), np.inf) if self.radius is None else self.radius[self.open]

    def improve(self, value: np.ndarray, radius: np.ndarray, settled: np.ndarray, goal: Goal | None) -> None:
        better = settled | (radius <= self.open_radius)
        self.value[self.open[better]], self.open_radius[better] = value[better], radius[better]
        if self.radius is not None:
            self.radius[self.open] = self.open_radius
        remaining = ~(settled | goal(self.which, self.open, value, radius) if goal else settled)
        self.open, self.open_radius = self.open[remaining], self.open_radius[remaining]

    def certified(self, shape: Shape) -> Certified:
        radius = self.radius
        if radius is None and len(self.open):
            radius = half_ulp(self.value)
            radius[self.open] = self.open_radius
        radius = None if radius is None else radius.reshape(shape)
        return Certified(self.value.reshape(shape), radius, self.open, self.is_ordinary)


def _escalate(
    nodes: Sequence[Node], which: Sequence[int], goal: Goal | None, device: str, doubled: bool
) -> tuple[list[Certified], str]:
    if not nodes:
        return [], "numpy"
    progress, backend = _first_pass(nodes, which, goal, device, doubled)
    cut: list[Node] = []
    for bits in (0, *arb.PRECISIONS):
        pending = [(node, state) for node, state in zip(nodes, progress, strict=True) if len(state.open)]
        if not pending:
            break
        cut = cut or restrict([(node, state.open) for node, state in pending])
        order = graph.walk(cut)
        work = graph.work(order)
        # To a rounding that failed, a second try in double-double adds a bound, and products taken term by term.
        repeats = not goal and work <= MOST_ARB_WORK and not any(isinstance(node, graph.MatMul) for node in order)
        if bits == 0 and (work < FEW or repeats):
            continue
        too_large = any(isinstance(node, graph.Custom) and not node.primitive.fits_arb(node) for node in order)
        if bits and (work > MOST_ARB_WORK or too_large):
            break
        found = _in_arb(cut, bits) if bits else _in_double_double(cut, device)
        for (_, state), result in zip(pending, found, strict=True):
            state.improve(*result, goal)
        cut = []
    return [state.certified(node.shape) for node, state in zip(nodes, progress, strict=True)], backend


def _first_pass(
    nodes: Sequence[Node], which: Sequence[int], goal: Goal | None, device: str, doubled: bool
) -> tuple[list[_Progress], str]:
    balls, backend = _fast(nodes if goal else nearest_floats(nodes), doubled, device)
    held = [node.data for node in graph.walk(nodes) if isinstance(node, graph.Leaf) and node.size >= _COPIED]

    def own(array: np.ndarray) -> np.ndarray:
        """A large array is copied only if someone else can see it."""
        usable = array.size >= _COPIED and array.flags.writeable and array.flags.c_contiguous
        if usable and not any(np.may_share_memory(array, other) for other in held):
            held.append(array)
            return array.reshape(-1)
        return np.array(array, order="C").reshape(-1)

    def begun(number: int) -> _Progress:
        ball, value, radius = balls[number], values[number], radii[number]
        is_ordinary = isinstance(ball, OrdinaryBall)
        if goal is None or radius is None or ball.radius is None:
            doubts = ball.radius if ball.radius is not None and ball.radius.any() else ()
            return _Progress(which[number], value, radius, np.flatnonzero(doubts), is_ordinary)
        if goal is any_bound and (is_ordinary or radius.max(initial=0.0) < np.inf):
            return _Progress(which[number], value, radius, np.zeros(0, np.intp), is_ordinary)
        good = goal(which[number], ..., value, radius)
        missed = np.flatnonzero(() if good.all() else ~good)
        return _Progress(which[number], value, radius, missed[ball.radius.flat[missed] != 0])

    values, radii = [own(ball.hi) for ball in balls], [own(_reach(ball)) if goal else None for ball in balls]
    numbers = range(len(balls))
    return list(map(begun, numbers)) if backend == "numpy" else in_parallel(begun, numbers), backend


Rounded = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Flat: values, radii, and whether each value is certainly the nearest float64."""


def _in_arb(nodes: Sequence[Node], bits: int) -> list[Rounded]:
    with ctx.workprec(bits):
        return [arb.rounded(values.reshape(-1)) for values in evaluate(nodes, arb.Arb())]


def _in_double_double(nodes: Sequence[Node], device: str) -> list[Rounded]:
    """The nodes are flat. Few elements are left as a rule, and they are not worth a GPU's compiler."""
    balls, _ = _fast([*nodes, *nearest_floats(nodes)], True, "auto" if device == "gpu" else device)
    found = []
    for ball, nearest in zip(balls, balls[len(nodes) :], strict=False):
        settled, reach = ~np.asarray(nearest.radius, bool), _reach(ball)
        rounding = np.fmin(half_ulp(nearest.hi), np.where(nearest.hi == ball.hi, reach, np.inf))
        found.append((np.where(settled, nearest.hi, ball.hi), np.where(settled, rounding, reach), settled))
    return found


def _fast(nodes: Sequence[Node], doubled: bool, device: str) -> tuple[list[Ball], str]:
    order = graph.walk(nodes)
    work = max(max(node.size, graph.work([node]) // 100) for node in order)

    def run(streamed: bool) -> tuple[list[Ball], str]:
        arithmetic = fast_arithmetic(doubled, work, device, streamed)
        balls = None
        if isinstance(arithmetic, HostArithmetic) and arithmetic.backend == "jax:cpu":
            balls = by_rows(nodes, arithmetic)
        return [arithmetic.host(ball) for ball in balls or evaluate(nodes, arithmetic)], arithmetic.backend

    try:
        return run(streamed=False)
    except RuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):  # a subject may hold most of the card
            raise
    return run(streamed=True)


def _reach(ball: Ball) -> np.ndarray:
    """How far the exact value may be from `hi`."""
    if ball.lo is None:
        return np.zeros(ball.hi.shape) if ball.radius is None else ball.radius
    reach = np.asarray(np.abs(ball.lo))
    if ball.radius is not None:
        reach += ball.radius
        reach *= np.where(ball.radius == 0, 1.0, 1 + 2.0**-51)
    return reach


def half_ulp(value: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(value), np.maximum(dtypes.ulp(value, "float64") / 2, 5e-324), 0.0)
