"""Compares a subject's numbers with a reference. A complex tensor is a real one with a last axis [re, im]."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from gradoracle.oracle import dtypes
from gradoracle.oracle.budget.elementwise import Budget, budgets_of, worst_case
from gradoracle.oracle.budget.precision import Precision
from gradoracle.oracle.budget.statistics import Limits
from gradoracle.oracle.certify import Certified, certify, is_estimating
from gradoracle.oracle.comparison.simulation import Simulation
from gradoracle.oracle.comparison.whole_tensor import ErrorModel, Ruling
from gradoracle.oracle.graph import Node

_ENOUGH = 2.0**-16
"""A test of scale sees far less than an ulp in 16 bits, so the reference must be better than that."""

Mask = np.ndarray | bool


class Exemption(NamedTuple):
    reason: str
    where: Mask
    results: Callable[["Truth", np.ndarray], Mask] | None = None
    """Which of a subject's numbers are exempt there. None for all."""


@dataclass(frozen=True, eq=False)
class Allowed:
    """What one way of computing a quantity may err by."""

    node: Node
    dtype: str
    budget: Budget

    @cached_property
    def _joined(self) -> Budget:
        conditioning = None if self.budget.conditioning is None else _in_modulus(self.budget.conditioning, self.dtype)
        return replace(self.budget, scale=_in_modulus(self.budget.scale, self.dtype), conditioning=conditioning)

    @property
    def estimate(self) -> np.ndarray:
        """A budget that needs no true values. NaN where the formula gives none."""
        return self._joined.limit

    def bound(self, value: np.ndarray) -> np.ndarray:
        return self._joined.bound(value)

    @cached_property
    def errors(self) -> ErrorModel:
        budget = self._joined
        return ErrorModel(
            budget.scale + budget.floor,
            (self.node.size,) if self.dtype in dtypes.COMPLEXES else self.node.shape,
            Limits.of(budget.roundoff, rounds_plainly(budget.roundoff, budget.precision)),
            Simulation(self.node, budget.roundoff, budget.precision.contract(budget.dtype).staged),
            partial(_one_sided, self.node, self.dtype, budget.value, budget.floor, budget.dtype, budget.precision),
        )


def _in_modulus(x: np.ndarray, dtype: str) -> np.ndarray:
    """Complex kernels are accurate in modulus, not part by part."""
    if dtype not in dtypes.COMPLEXES:
        return x
    return np.repeat(np.hypot(x[..., :1], x[..., 1:]), 2, axis=-1)


def _one_sided(
    node: Node, dtype: str, value: np.ndarray, floor: float, working: str, precision: Precision
) -> np.ndarray:
    """A result that may underflow to zero loses the floor with one sign. One that is subnormal may lose half of
    it, in the steps that a backward pass takes with a subnormal cotangent."""
    size = np.abs(value)
    lost = np.where(size > 2 * floor, floor / 2 * (size < dtypes.smallest_normal(working)), floor)
    return np.asarray(_in_modulus(worst_case([node], precision)[0], dtype) + lost)


def rounds_plainly(roundoff: float, precision: Precision) -> bool:
    """Whether a kernel's errors are those of storing in 16 bits, beside which its arithmetic is exact."""
    return roundoff in map(dtypes.unit_roundoff, dtypes.HALVES) and "accumulate16" not in precision.allow


@dataclass(frozen=True)
class Truth:
    value: np.ndarray
    radius: np.ndarray | float
    budget: np.ndarray
    dtype: str
    """Of the result."""
    precision: Precision
    roundoff: float
    """The coarsest unit roundoff that a kernel may use on the way."""
    errors: ErrorModel
    unjudged: np.ndarray
    """Where no true value exists, or none could be certified."""
    unbudgeted: Mask = False
    """Zeros for which the formula gives no budget."""
    exemptions: tuple[Exemption, ...] = ()

    def within(self, other: Allowed) -> "Truth":
        """With other budgets in place of its own."""
        budget, errors = other.bound(self.value), other.errors
        return replace(
            self, budget=budget, errors=errors, precision=other.budget.precision, roundoff=other.budget.roundoff
        )

    def widened(self, other: Allowed, adds: bool = False) -> "Truth":
        """With the room that another algorithm needs, wherever that has a budget."""
        ours, theirs, known = self.errors, other.errors, np.isfinite(other.estimate)
        join = np.add if adds else np.fmax
        budget = join(self.budget, np.where(known, other.bound(self.value), 0.0))
        scale = join(ours.scale, np.where(known, theirs.scale, 0.0))
        errors = ErrorModel(
            scale,
            ours.shape,
            ours.limits,
            (ours if adds else theirs).simulation,
            lambda: join(ours.one_sided(), np.where(known, theirs.one_sided(), 0.0)),
            is_of_algorithm=not adds,
        )
        return replace(self, budget=budget, errors=errors)


@dataclass(frozen=True)
class Comparison:
    error: np.ndarray
    used: np.ndarray
    """Each element's error as a multiple of its budget; infinite for a NaN or an infinity out of place."""
    exempt: Mask
    """The elements that differ where there is nothing to judge them by."""
    examine: Callable[[], Ruling]

    @cached_property
    def worst(self) -> float:
        return float(self.used.max(initial=0.0))

    @cached_property
    def whole(self) -> Ruling:
        """Of the tests on the whole tensor, which run only if every element is within its budget."""
        with np.errstate(all="ignore"):
            return self.examine() if self.worst <= 1 else Ruling()

    @property
    def unjudged(self) -> int:
        return int(np.count_nonzero(self.exempt))

    @property
    def passes(self) -> bool:
        return self.worst <= 1 and not self.whole.objection


def as_parts(array: np.ndarray, is_complex: bool) -> np.ndarray:
    if is_complex:
        wide = array.astype(np.complex128)
        return np.stack([wide.real, wide.imag], axis=-1)
    return (array.real if array.dtype.kind == "c" else array).astype(np.float64)


def allowed_in(
    nodes: Sequence[Node], result_dtypes: Sequence[str], precision: Precision, strict: bool = False
) -> list[Allowed]:
    budgets = budgets_of(nodes, precision, result_dtypes, strict)
    return [Allowed(*each) for each in zip(nodes, result_dtypes, budgets, strict=True)]


def truths(
    nodes: Sequence[Node],
    result_dtypes: Sequence[str],
    precision: Precision,
    strict: bool,
    device: str = "auto",
    budget_nodes: Sequence[Node] | None = None,
) -> tuple[list[Truth], str]:
    """References just exact enough to judge by, with their budgets, and the backend that computed them."""
    allowed = allowed_in(budget_nodes or nodes, result_dtypes, precision, strict)

    def sharp(which: int, index: Any, value: np.ndarray, radius: np.ndarray) -> np.ndarray:
        # Known to an ulp of the subject's, or, for a zero by cancellation, far below anything that it could resolve.
        room = allowed[which]
        near = radius <= min(room.budget.roundoff, _ENOUGH) * np.abs(value)
        near |= radius <= room.estimate.reshape(-1)[index] * 2.0**-12
        return (near & (radius < np.inf)) | (radius == 0)  # an intermediate's overflow is no infinite result

    if is_estimating() and budget_nodes is None:  # the budgets have already computed it
        pairs = [(room.budget.value, room.budget.radius) for room in allowed]
        found, backend = [Certified(value, r, np.flatnonzero(r == np.inf)) for value, r in pairs], "numpy"
    else:
        doubled = any(room.budget.roundoff == dtypes.unit_roundoff("float64") for room in allowed)
        found, backend = certify(nodes, sharp, device, doubled)
    return [_truth(certified, room) for certified, room in zip(found, allowed, strict=True)], backend


def _truth(certified: Certified, room: Allowed) -> Truth:
    value, radius = certified.value, 0.0 if certified.radius is None else certified.radius
    budget, unbudgeted, unjudged = room.bound(value), np.isnan(room.estimate), np.zeros(value.shape, bool)
    if len(certified.open):
        unjudged.reshape(-1)[certified.open] = ~(radius <= budget).reshape(-1)[certified.open]
    zeros = unbudgeted & (value == 0) if unbudgeted.any() else False
    precision, roundoff = room.budget.precision, room.budget.roundoff
    return Truth(value, radius, budget, room.dtype, precision, roundoff, room.errors, unjudged, zeros)


@np.errstate(all="ignore")
def compare(truth: Truth, result: np.ndarray) -> Comparison:
    signed = np.asarray(result - truth.value)
    error = np.asarray(np.abs(signed))
    stored = truth.dtype in dtypes.FLOAT8S
    used = np.asarray((_beyond_rounding(truth, result) if stored else error) / (truth.budget + truth.radius))
    exempt: Mask = False
    if truth.unjudged.any() or not used.max(initial=0.0) <= 1:
        same = (result == truth.value) | (np.isnan(result) & np.isnan(truth.value))
        overflows = np.isinf(result) & (np.sign(result) * truth.value + truth.budget >= dtypes.largest(truth.dtype))
        free = truth.unjudged
        for exemption in truth.exemptions:
            if exemption.results:
                free = free | (exemption.where & exemption.results(truth, result))
        used = np.where(np.isfinite(error), np.minimum(used, dtypes.largest("float64")), used)  # a finite error
        exempt = free & ~same & ~overflows & ~(np.isfinite(truth.radius) & (used <= 1))
        signed = np.where(free, np.nan, signed)
        error, used = (np.where(same | overflows | free, 0.0, np.where(np.isnan(x), np.inf, x)) for x in (error, used))

    def examine() -> Ruling:
        return Ruling() if stored else truth.errors.examine(signed, truth.value, truth.radius)

    return Comparison(error, used, exempt, examine)


def _beyond_rounding(truth: Truth, result: np.ndarray) -> np.ndarray:
    """How far the truth lies outside the interval of numbers that round to the result."""
    largest = dtypes.largest(truth.dtype)
    value = np.clip(truth.value, -largest, largest) if dtypes.saturates(truth.dtype) else truth.value
    # Just below a power of two the spacing is half of that above it.
    spacing = dtypes.ulp(np.nextafter(result, value), truth.dtype)
    return np.asarray(np.maximum(np.abs(result - value) - spacing / 2, 0.0))


def max_ulp(truth: Truth, comparison: Comparison) -> float:
    if not np.count_nonzero(comparison.error):
        return 0.0
    with np.errstate(all="ignore"):
        # Within its radius the reference itself is not known, which matters only where it is a zero by cancellation.
        error = np.where(np.abs(truth.value) <= truth.radius, comparison.error - truth.radius, comparison.error)
        return float(np.fmax.reduce(error / dtypes.ulp(truth.value, truth.dtype), axis=None, initial=0.0))
