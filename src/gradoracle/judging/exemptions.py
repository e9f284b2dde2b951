"""Where a NaN, an infinity or a zero is not held against a subject: one table, with a reason for each row.

An exempt element that differs from the reference makes its check `undecided`, never `correct`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gradoracle.oracle import dtypes, graph
from gradoracle.oracle.comparison.compare import Exemption, Mask, Truth
from gradoracle.oracle.comparison.subgradients import resting_on_ties
from gradoracle.oracle.quantity import Quantity
from gradoracle.problem import Problem


@dataclass(frozen=True, eq=False)
class _Facts:
    """What the rows ask about a case. Each is worked out once, and only if a row asks."""

    problem: Problem
    floating: Mapping[Quantity, Truth]
    exact: Mapping[Quantity, np.ndarray]

    @cached_property
    def is_pointwise(self) -> bool:
        return self.problem.call.operator.formula is not None

    @cached_property
    def nan(self) -> dict[Quantity, np.ndarray]:
        real = {q: bits for q, bits in self.exact.items() if bits.dtype.name in dtypes.FLOATS}
        return {q: np.isnan(value) for q, value in ({q: t.value for q, t in self.floating.items()} | real).items()}

    @cached_property
    def behind_nan(self) -> dict[Quantity, np.ndarray]:
        return self.problem.undefined({q.position: mask for q, mask in self.nan.items() if not q.order})

    @cached_property
    def infinite_inputs(self) -> set[graph.Node]:
        """Those whose infinities follow IEEE 754. A pointwise operator has its limit instead."""
        if self.is_pointwise:
            return set()
        pairs = zip(self.problem.slots, self.problem.inputs, strict=True)
        return {x.re for slot, x in pairs if dtypes.is_floating(slot.dtype) and np.isinf(slot.data).any()}

    @cached_property
    def behind_infinity(self) -> dict[Quantity, np.ndarray]:
        if not self.infinite_inputs:
            return {}
        return self.problem.undefined({q.position: np.isinf(t.value) for q, t in self.floating.items() if not q.order})

    @cached_property
    def is_indeterminate(self) -> bool:
        """Whether an infinite input may spread NaN: an output is undefined, or it is a factor, perhaps of a zero."""
        if not self.infinite_inputs:
            return False
        if any(mask.any() for q, mask in self.nan.items() if not q.order):
            return True
        forward = graph.walk(node for quantity, node in self.problem.nodes.items() if not quantity.order)
        factors = [x for node in forward if _is_product(node) for x in node.inputs]
        return not self.infinite_inputs.isdisjoint(graph.walk(x for x in factors if x.only_moves))

    @cached_property
    def doubts(self) -> dict[Quantity, np.ndarray]:
        outputs = {q: self.problem.output(q) for q in self.floating}
        masks = {q: output.doubtful() for q, output in outputs.items() if output and output.doubtful}
        return masks if any(mask.any() for mask in masks.values()) else {}


def _is_product(node: graph.Node) -> bool:
    if isinstance(node, graph.Map):
        return {step.op for step in node.formula.program(node.wrt, True).steps} == {"input", "mul"}
    return isinstance(node, graph.MatMul)


def _beyond_range(truth: Truth) -> np.ndarray:
    return np.asarray(np.abs(truth.value) > dtypes.largest(truth.dtype))


def _complex_special(case: _Facts, quantity: Quantity, truth: Truth) -> Mask:
    if truth.dtype not in dtypes.COMPLEXES:
        return False
    return ~(np.abs(truth.value) <= dtypes.largest(truth.dtype)).all(axis=-1, keepdims=True)


def _doubtful(case: _Facts, quantity: Quantity, truth: Truth) -> Mask:
    if not case.doubts:
        return False
    mask = case.doubts.get(quantity, np.asarray(quantity.order > 0))
    return mask.reshape(mask.shape + (1,) * (truth.value.ndim - mask.ndim))


def _overflowing_sum(case: _Facts, quantity: Quantity, truth: Truth) -> Mask:
    if case.is_pointwise or truth.dtype in dtypes.COMPLEXES or not (beyond := _beyond_range(truth)).any():
        return False
    return beyond if all(np.isfinite(slot.data).all() for slot in case.problem.slots) else False


def _unfit(truth: Truth, result: np.ndarray) -> np.ndarray:
    return np.asarray(np.isinf(truth.value) | (~np.isfinite(result) & _beyond_range(truth)))


def _spoilt(truth: Truth, result: np.ndarray) -> np.ndarray:
    """NaN, or for a sum that does not fit, the infinity of whichever term overflowed first."""
    return np.asarray(np.isnan(result) | (np.isinf(result) & _beyond_range(truth) & np.isfinite(truth.value)))


class Row(NamedTuple):
    reason: str
    where: Callable[[_Facts, Quantity, Truth], Mask]
    results: Callable[[Truth, np.ndarray], Mask] | None = None
    """Which of a subject's numbers are exempt there. None for all."""


_ON_A_CHOICE = "the value rests on a rank, a pivot, a gap or a sign that the kernel may choose"
TABLE = (
    Row(
        "the reference could not be certified",
        lambda case, q, truth: truth.unjudged,
    ),
    Row(
        "no derivative exists: it is NaN, or an output that depends on the element is",
        lambda case, q, truth: q.order > 0 and case.nan[q] | case.behind_nan.get(q, False),
    ),
    Row(
        "the result is undefined, and no standard asks for NaN",
        lambda case, q, truth: q.order == 0 and bool(case.nan[q].any()) and not case.problem.nan_binds and case.nan[q],
    ),
    Row(
        "no standard binds complex poles, infinities and NaN",
        _complex_special,
    ),
    Row(
        _ON_A_CHOICE,
        _doubtful,
    ),
    Row(
        "the derivative is at a pole or does not fit the dtype, so it may come out as inf - inf",
        lambda case, q, truth: q.order > 0,
        _unfit,
    ),
    Row(
        "an infinite input may meet inf - inf or 0 * inf in a sound kernel",
        lambda case, q, truth: case.is_indeterminate,
        _spoilt,
    ),
    Row(
        "a sum that overflows may do so in terms of both signs",
        _overflowing_sum,
        _spoilt,
    ),
    Row(
        "an infinite input holds the output at infinity, where it can be called constant",
        lambda case, q, truth: q.order > 0 and case.behind_infinity.get(q, False),
        lambda truth, result: result == 0,
    ),
    Row(
        "the true zero may come from cancellation, and the formula gives it no budget",
        lambda case, q, truth: True,
        lambda truth, result: truth.unbudgeted & np.isfinite(result),
    ),
)
AT_KINKS = "no second derivative exists at a kink or tie"
"""The last row. It takes a search, so it is applied only to a subject that needs it: see `off_kinks`."""


def with_exemptions(
    problem: Problem, floating: Mapping[Quantity, Truth], exact: Mapping[Quantity, np.ndarray]
) -> dict[Quantity, Truth]:
    case, found = _Facts(problem, floating, exact), {}
    for quantity, truth in floating.items():
        masks = [(row, row.where(case, quantity, truth)) for row in TABLE]
        rows = [Exemption(row.reason, mask, row.results) for row, mask in masks if _holds_somewhere(mask)]
        found[quantity] = _exempted(truth, rows)
    return found


def _holds_somewhere(mask: Mask) -> bool:
    """`np.any` of a plain bool would take longer than the rest of a row."""
    return mask if isinstance(mask, bool) else bool(np.count_nonzero(mask))


def off_kinks(problem: Problem, floating: Mapping[Quantity, Truth]) -> dict[Quantity, Truth]:
    """The second derivatives that have elements whose first one is a matter of choice, with those exempt."""
    second = [quantity for quantity in floating if quantity.kind == "grad2"]
    masks = resting_on_ties([problem.gradient_beside(quantity) for quantity in second])
    pairs = zip(second, masks, strict=True)
    return {q: _exempted(floating[q], [Exemption(AT_KINKS, mask)]) for q, mask in pairs if mask is not None}


def with_choices_made(floating: Mapping[Quantity, Truth]) -> dict[Quantity, Truth]:
    """The truths that were exempt for a choice, as they are for a subject that chose as the reference did."""
    return {
        quantity: _exempted(replace(truth, unjudged=np.zeros(truth.value.shape, bool), exemptions=()), others)
        for quantity, truth in floating.items()
        if len(others := [row for row in truth.exemptions if row.reason != _ON_A_CHOICE]) < len(truth.exemptions)
    }


def _exempted(truth: Truth, exemptions: list[Exemption]) -> Truth:
    unjudged = truth.unjudged
    for exemption in exemptions:
        unjudged = unjudged if exemption.results else unjudged | exemption.where
    return replace(truth, unjudged=unjudged, exemptions=(*truth.exemptions, *exemptions))
