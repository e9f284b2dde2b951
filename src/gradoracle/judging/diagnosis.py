"""Why a result is wrong: each hypothesis is computed, and named only if it reproduces the subject's numbers."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from gradoracle.judging.status import Assessment
from gradoracle.judging.undeclared import advice, undeclared_allowance
from gradoracle.oracle import dtypes, graph
from gradoracle.oracle.comparison.compare import as_parts, compare
from gradoracle.oracle.comparison.subgradients import shares_in
from gradoracle.oracle.evaluate import evaluate
from gradoracle.oracle.quantity import Quantity
from gradoracle.oracle.scalar.program import Step
from gradoracle.oracle.tiers.plain import Plain
from gradoracle.problem import Problem

MOST_WORK = 2 * 10**7
CLOSE = 1e-3
"""A hypothesis may leave this share of the error unexplained, or else one budget."""
_ACCUMULATED = "the sum is accumulated in"
_OF_PRECISION = (_ACCUMULATED, "an intermediate result underflows")
_TERMS_AT_ONCE = 2**19
_STEP = 1e-6
_LEAST_SCALED = 16
_ROUNDED_TWICE = 0.3
"""Of a budget."""
_SHRINKING = ("mul", "div", "pow", "powi", "exp", "erfc", "sech2", "logistic")
_GROWING = (*_SHRINKING, "add", "sub", "expm1", "sinh", "cosh", "besseli")

Compute = Callable[[], np.ndarray]


class Hypothesis(NamedTuple):
    sentence: str
    compute: Compute
    control: Compute | None = None
    """The same computation without the hypothesis. If that fits too, the hypothesis explains nothing."""


@np.errstate(all="ignore")
def diagnose(assessment: Assessment, quantity: Quantity) -> str | None:
    """None if no hypothesis fits."""
    comparison = assessment.comparisons.get(quantity)
    if comparison is None or comparison.passes:
        return None
    reproduced = _reproduced(assessment, quantity) if comparison.worst > 1 else None
    reproduced = reproduced or _scaled_in_16_bits(assessment, quantity)
    by_precision = reproduced is None or reproduced.startswith(_OF_PRECISION)
    if by_precision and (name := undeclared_allowance(assessment, quantity)):
        return "; ".join(filter(None, [reproduced, advice(assessment, quantity, name)]))
    return reproduced or (_against_own_forward(assessment, quantity) if comparison.worst > 1 else None)


def _scaled_in_16_bits(assessment: Assessment, quantity: Quantity) -> str | None:
    """No one element shows a factor there, but all together do. One that vanishes in float64 comes from rounding."""
    truth, result = assessment.expected.floating[quantity], assessment.result(quantity)
    wide = assessment.in_float64.results.get(quantity)
    if truth.dtype not in dtypes.HALVES or (wide is not None and assessment.findings[quantity].status != "wrong"):
        return None
    y, z = truth.value / truth.errors.scale, result / truth.errors.scale
    zy, yy = np.sum(z * y), np.sum(y * y)
    if not abs(zy) > CLOSE * yy or len(np.unique(truth.value)) < _LEAST_SCALED:
        return None
    left = compare(truth, result / (zy / yy))
    return f"it is the truth times {zy / yy:.3g}" if left.worst <= _ROUNDED_TWICE and left.passes else None


def _reproduced(assessment: Assessment, quantity: Quantity) -> str | None:
    truth, result = assessment.expected.floating[quantity], assessment.result(quantity)
    node = assessment.expected.problem.nodes[quantity]
    if graph.work(graph.walk([node])) > MOST_WORK:
        return None
    with np.errstate(all="ignore"):
        error = np.nan_to_num(np.abs(result - truth.value), posinf=0.0)
        error = error.max(axis=-1, keepdims=True) if truth.dtype in dtypes.COMPLEXES else error
        # Where the error is only a few budgets, almost any guess would come within one.
        allowed = np.where(error > truth.budget, np.fmin(truth.budget, error / 8), truth.budget)
        allowed = np.fmax(allowed, CLOSE * error)

        def fits(guess: np.ndarray) -> bool:
            same = (guess == result) | (np.isnan(guess) & np.isnan(result))
            return bool((same | (np.abs(guess - result) <= allowed) | truth.unjudged).all())

        if sentence := _out_of_range(node, assessment.expected.problem, fits):
            return sentence
        for sentence, compute, control in _hypotheses(assessment, quantity):
            if fits(compute()) and not (control and fits(control())):
                return sentence
    return None


def _out_of_range(node: graph.Node, problem: Problem, fits: Callable[[np.ndarray], bool]) -> str | None:
    """Runs the textbook formula within the dtype's range, and names the one accident that the result comes from."""
    # At a kink our own formula has a branch that no kernel need have.
    has_branches = problem.call.operator.formula is not None and not shares_in([node])
    for leaks in (False, True)[: 1 + has_branches]:
        arithmetic = _Ranged(problem.precision, leaks)
        if not fits(guess := evaluate([node], arithmetic, textbook=True)[0]):
            continue
        if leaks and not np.isfinite(guess).all():
            return "the branch not taken overflows or is undefined, and is multiplied by zero"
        if not all(np.isfinite(slot.data).all() for slot in problem.slots):
            return (
                "the formula is applied to an infinite input, instead of its limit" if np.isnan(guess).any() else None
            )
        if len(arithmetic.accidents) > 1:  # what overflows makes its reciprocal underflow, and the other way round
            return "an intermediate result overflows or underflows"
        if arithmetic.accidents:
            return f"an intermediate result {min(arithmetic.accidents)}"
        return (
            None if np.isfinite(guess).all() else "the formula is undefined at this point, and its limit is not taken"
        )
    return None


def _hypotheses(assessment: Assessment, quantity: Quantity) -> Iterator[Hypothesis]:
    problem = assessment.expected.problem
    if np.isinf(assessment.comparisons[quantity].worst):
        return
    plain = cache(partial(_computed, problem.nodes[quantity]))
    yield from _in_the_arithmetic(assessment, quantity, plain)
    # One element can match by chance, or because anything times zero is zero.
    if np.count_nonzero(assessment.result(quantity)) >= 2 and len(problem.slots) > 1:
        for (slot, x), neutral in itertools.product(zip(problem.slots, problem.inputs, strict=True), (1.0, 0.0)):
            if slot.dtype in dtypes.FLOATS:
                ignored = partial(_computed, problem.nodes[quantity], {x.re: graph.leaf(np.full(x.shape, neutral))})
                yield Hypothesis(f"{slot.name} is ignored, as if it were {neutral:g}", ignored, plain)
    truth = assessment.expected.floating[quantity]
    telling = np.abs(truth.value) > 100 * truth.budget
    factor = float(np.median((assessment.result(quantity) / truth.value)[telling])) if telling.any() else 0.0
    if factor in (2, 0.5) or (
        abs(factor) > CLOSE and len(np.unique(truth.value[telling])) > 2
    ):  # any one number is a multiple
        shown = f"{factor:.6g}" if abs(factor - 1) > 1e-4 else f"1 {factor - 1:+.3g}"
        yield Hypothesis(f"it is the truth times {shown}", lambda: factor * truth.value, plain)


def _computed(node: graph.Node, replaced: Any = None, arithmetic: Plain | None = None) -> np.ndarray:
    return evaluate(graph.substituted([node], replaced or {}), arithmetic or Plain())[0]


def _in_the_arithmetic(assessment: Assessment, quantity: Quantity, plain: Compute) -> Iterator[Hypothesis]:
    problem, truth = assessment.expected.problem, assessment.expected.floating[quantity]
    node = problem.nodes[quantity]
    nodes = graph.walk([node])

    def supposing(sentence: str, replaced: Any = None, arithmetic: Plain | None = None) -> Hypothesis:
        return Hypothesis(sentence, partial(_computed, node, replaced, arithmetic), plain)

    yield Hypothesis("the sign is flipped", lambda: -truth.value)
    if truth.dtype in dtypes.COMPLEXES:
        yield Hypothesis("a conjugate is missing", lambda: truth.value * [1, -1])
        complexes = [x for x in problem.inputs if x.im]
        for flipped in (complexes, *([x] for x in complexes)):
            yield supposing("a conjugate is missing", {x.im: x.conj().im for x in flipped})
    if any(isinstance(n, graph.ScatterAdd) for n in nodes):
        for step in (1, -1):
            yield supposing("repeated indices overwrite each other instead of adding up", None, _Overwriting(step))
    if problem.precision in dtypes.HALVES:
        yield supposing(f"{_ACCUMULATED} {problem.precision}", None, _Accumulating(problem.precision))
    if problem.precision == "float64":
        own = {part for x in problem.inputs for part in x.parts}
        numbers = [n for n in nodes if isinstance(n, graph.Leaf) and not n.shape and n not in own]
        narrowed = {n: graph.leaf(n.data.astype(np.float32)) for n in numbers if n.data.dtype == np.float64}
        for number in [n.data.item() for n, narrow in narrowed.items() if narrow.data != n.data][:6]:
            alone = {n: narrow for n, narrow in narrowed.items() if n.data == number}
            yield supposing(f"the attribute {number} is rounded to float32", alone)
        yield supposing("attributes or constants are rounded to float32", narrowed, _NarrowConstants())
    largest = max(x.size for x in (*problem.inputs, *problem.quantities.values()))
    if quantity.of_input and problem.inputs[quantity.position].size < largest and len(problem.slots) > 1:
        forward = set(graph.walk(n for q, n in problem.nodes.items() if q.order < quantity.order))
        sums = [n for n in nodes if isinstance(n, graph.Sum) and n not in forward and n.inputs[0].size]
        for index in (0, -1) if sums else ():
            one = {n: graph.take(n.inputs[0], np.array([index % n.inputs[0].shape[n.axis]]), n.axis) for n in sums}
            yield supposing("the gradient of a broadcast input is not summed", one)


@dataclass
class _Ranged(Plain):
    """Has float64's digits and the dtype's range, and notes what leaves that range."""

    dtype: str
    leaks: bool
    """A choice between branches is made by multiplying them with masks."""
    accidents: set[str] = field(default_factory=set)

    def step(self, step: Step, args: Sequence[Any]) -> Any:
        if step.op == "select" and self.leaks:
            return args[0] * args[1] + (1 - args[0]) * args[2]
        value = super().step(step, args)
        small = np.abs(value) < dtypes.smallest_normal(self.dtype)
        value = np.where(np.abs(value) > dtypes.largest(self.dtype), value * np.inf, value)
        value = np.where(small, dtypes.rounded(value, self.dtype).astype(np.float64), value)
        # An infinity or a zero that comes from one, or from a pole, is no accident of the range.
        regular = reduce(np.logical_and, (np.isfinite(arg) & (arg != 0) for arg in args), np.bool_(bool(args)))
        if step.op in _GROWING and (regular & np.isinf(value)).any():
            self.accidents.add("overflows")
        if step.op in _SHRINKING and (regular & small).any():
            self.accidents.add("underflows")
        return value

    def _summed(self, value: np.ndarray, *operands: np.ndarray) -> np.ndarray:
        value = np.where(np.abs(value) > dtypes.largest(self.dtype), value * np.inf, value)
        if not np.isfinite(value).all() and all(np.isfinite(x).all() for x in operands):
            self.accidents.add("overflows")
        return value

    def total(self, value: np.ndarray, axis: int) -> np.ndarray:
        return self._summed(super().total(value, axis), value)

    def cumsum(self, value: np.ndarray, axis: int) -> np.ndarray:
        return self._summed(super().cumsum(value, axis), value)

    def matmul(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return self._summed(super().matmul(left, right), left, right)

    def scatter_add(self, value: np.ndarray, index: np.ndarray, axis: int, length: int) -> np.ndarray:
        return self._summed(super().scatter_add(value, index, axis, length), value)


@dataclass
class _Overwriting(Plain):
    order: int

    def scatter_add(self, value: np.ndarray, index: np.ndarray, axis: int, length: int) -> np.ndarray:
        result = np.zeros(graph.with_length(value.shape, axis, length))
        np.moveaxis(result, axis, 0)[index[:: self.order]] = np.moveaxis(value, axis, 0)[:: self.order]
        return result


@dataclass
class _Accumulating(Plain):
    """Term by term, rounding each partial sum."""

    dtype: str

    def cumsum(self, value: np.ndarray, axis: int) -> np.ndarray:
        return np.add.accumulate(dtypes.rounded(value, self.dtype), axis).astype(np.float64)

    def total(self, value: np.ndarray, axis: int) -> np.ndarray:
        return self.cumsum(value, axis).take([-1], axis)

    def matmul(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        parts = np.array_split(left, 1 + left.size * right.shape[2] // _TERMS_AT_ONCE, 1)
        return np.concatenate([self.total(rows[..., None] * right[:, None], 2)[:, :, 0] for rows in parts], 1)

    def scatter_add(self, value: np.ndarray, index: np.ndarray, axis: int, length: int) -> np.ndarray:
        result = np.zeros(graph.with_length(value.shape, axis, length), dtypes.numpy_dtype(self.dtype))
        np.add.at(np.moveaxis(result, axis, 0), index, np.moveaxis(dtypes.rounded(value, self.dtype), axis, 0))
        return result.astype(np.float64)


class _NarrowConstants(Plain):
    def step(self, step: Step, args: Sequence[Any]) -> Any:
        value = super().step(step, args)
        return np.float64(np.float32(value)) if step.op == "const" else value


def _against_own_forward(assessment: Assessment, quantity: Quantity) -> str | None:
    """Central differences of the subject's forward in float64, at two step sizes that must agree."""
    problem, rerun = assessment.expected.problem, assessment.submission.rerun
    if quantity.order != 1 or rerun is None or shares_in([problem.nodes[quantity]]):
        return None
    data = problem.slots[quantity.position].data
    if data.dtype.name not in dtypes.FLOATS or np.isinf(assessment.comparisons[quantity].worst):
        return None
    x, gradient = data.astype(np.float64), assessment.result(quantity)
    if problem.precision != "float64":
        # The differences are those of the float64 forward, so they speak only of the float64 backward.
        wide = assessment.in_float64.results.get(quantity)
        if wide is None or wide.shape != x.shape:
            return None
        gradient = as_parts(wide, False)
        if compare(assessment.expected.floating[quantity], gradient).worst <= 1:
            return None
    along = np.abs(x) * np.sign(gradient - assessment.expected.floating[quantity].value)

    def loss(step: float) -> float:
        results = rerun(0, {quantity.position: np.asarray(x + step * along)}).results
        pairs = [(results.get(Quantity("out", k)), g) for k, g in problem.cotangents.items()]
        if any(out is None or out.shape != g.shape for out, g in pairs):
            return np.nan
        return float(sum(np.sum(np.prod([as_parts(a, g.dtype.kind == "c") for a in (out, g)], 0)) for out, g in pairs))  # type: ignore[arg-type]

    fine, coarse = ((loss(step) - loss(-step)) / (2 * step) for step in (_STEP, 7 * _STEP))
    gap, true_gap = (
        fine - np.sum(gradient * along),
        np.sum((assessment.expected.floating[quantity].value - gradient) * along),
    )
    if abs(gap) > 100 * abs(fine - coarse) and abs(gap) > max(abs(true_gap) / 2, 1e-5 * abs(fine)):
        return "the backward is not the derivative of the subject's own forward"
    return None
