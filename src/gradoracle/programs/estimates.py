"""A subject's results against the estimates of `stages`, element by element.

How the errors of different elements go together is not known after many stages, so the one test on a whole tensor is
for a common factor.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gradoracle.adapters.subjects.job import Outcome
from gradoracle.judging.resolution import gross, with_resolution
from gradoracle.judging.severity import severity
from gradoracle.oracle import dtypes
from gradoracle.oracle.budget.elementwise import estimate_radius
from gradoracle.oracle.budget.estimates import MARGIN
from gradoracle.oracle.budget.precision import Precision
from gradoracle.oracle.quantity import Quantity
from gradoracle.programs.drift import Drift
from gradoracle.programs.stages import Estimate, Stages
from gradoracle.records import Check, Finding

ALGORITHMS = 32
"""So many budgets, of an element or of a typical one, are more than a named algorithm such as Winograd's needs."""
FEW = 0.01
"""A share of the elements that flipped masks or indices could account for."""
_LEAST_FOR_FACTOR = 16
"""Elements of about the largest size."""
_EXPLAINED = 0.98
"""Of the squared error, by a common factor."""
_BLOCK = 1 << 16


@dataclass
class _Errors:
    """Of one result, gathered over blocks of its elements."""

    count: int = 0
    outside: int = 0
    unjudged: int = 0
    """Elements that differ from a truth that is not finite."""
    stray: float = 0.0
    """The largest error of an element that has no budget."""
    worst: float = 0.0
    position: int = 0
    worst_beside_typical: float = 0.0
    max_ulp: float = 0.0
    resolution: float = math.inf
    sums: np.ndarray = field(default_factory=lambda: np.zeros(5))
    """Of truth², truth·error, error², truth⁴ and truth."""

    @property
    def extent(self) -> str:
        return f"{self.outside} of {self.count} elements are outside the budget, up to {self.worst:.3g} times"

    @property
    def typical(self) -> float:
        """The truth's root mean square."""
        return math.sqrt(self.sums[0] / max(self.count, 1))

    @property
    def relative(self) -> float:
        truth, _, error = self.sums[:3]
        return math.sqrt(error / truth) if truth and math.isfinite(self.worst + self.stray) else math.inf

    @property
    def factor(self) -> float | None:
        """By which the whole result is too large, less one, if that is nearly all its error. No rounding is like it."""
        truth, product, error, fourth, _ = self.sums.tolist()
        is_spread = truth * truth >= _LEAST_FOR_FACTOR * fourth > 0
        return product / truth if is_spread and product * product > _EXPLAINED * truth * error > 0 else None

    def is_scaled(self, drift: Drift) -> bool:
        """By more than rounding could do."""
        if not (factor := self.factor):
            return False
        truth, product, error, _, total = self.sums.tolist()
        spread = truth - total * total / self.count  # an average hides the scatter of its terms, and their spread too
        scatter = math.sqrt(max(error - factor * product, 0.0) / spread) if spread > 0 else math.inf
        return abs(factor) > drift.most(scatter)


def check_of(name: str, quantity: Quantity, truth: Estimate, outcomes: Mapping[str, Outcome], stages: Stages) -> Check:
    """The findings of each subject."""
    found = {subject: _finding(quantity, truth, outcome, stages) for subject, outcome in outcomes.items()}
    blamed = [errors for finding, errors in found.values() if finding.blamed and errors]
    worst = None
    if blamed:
        arrays = {subject: outcomes[subject].results.get(quantity) for subject, (_, errors) in found.items() if errors}
        worst = _worst(truth, max(blamed, key=lambda errors: errors.worst).position, arrays)
    findings = {subject: finding for subject, (finding, _) in found.items()}
    return Check(name, quantity.order, quantity.number, truth.dtype, findings, worst)


def failure_in(outcome: Outcome, quantity: Quantity) -> Finding | None:
    if not (failure := outcome.failure_of(quantity)):
        return None
    finding = Finding(failure.status, detail=failure.detail)
    return _blamed(finding, math.inf, "float64") if failure.status in ("crashed", "timeout") else finding


def _finding(quantity: Quantity, truth: Estimate, outcome: Outcome, stages: Stages) -> tuple[Finding, _Errors | None]:
    array, shape = outcome.results.get(quantity), truth.value.shape
    if failure := failure_in(outcome, quantity):
        return failure, None
    if array is None and not quantity.order:
        return _blamed(Finding("wrong", detail="no tensor came back for this output"), math.inf, truth.dtype), None
    is_one_dtype = {value.dtype for value in stages.definition.sources.values()} == {truth.dtype}
    if array is not None and (array.shape != shape or (is_one_dtype and array.dtype.name != truth.dtype)):
        detail = f"it is {array.dtype.name} {list(array.shape)}, not {truth.dtype} {list(shape)}"
        return _blamed(Finding("wrong", detail=detail), math.inf, truth.dtype), None
    errors = _errors(truth, np.zeros(shape, np.float32) if array is None else array)
    if errors.outside and quantity.order and (array is None or outcome.detached):
        return Finding("missing", detail="no gradient came back, or none flows through an output"), None
    finding = Finding("correct", errors.max_ulp, budget_used=errors.worst)
    if array is not None and array.dtype.name != truth.dtype and not errors.outside:  # operands promote in many ways
        finding = replace(finding, status="convention", detail=f"the dtype is {array.dtype.name}, not {truth.dtype}")
    if errors.outside or (not quantity.order and errors.is_scaled(stages.drift)):
        return _outside(finding, errors, truth.dtype, stages), errors
    if errors.unjudged:
        detail = f"{errors.unjudged} of {errors.count} elements are not judged: they have no finite value"
        return replace(finding, status="undecided", detail=detail), errors
    if dtypes.is_floating(truth.dtype):
        finding = _if_telling(finding, errors, dtypes.unit_roundoff(truth.dtype))
    return with_resolution(finding, errors.resolution), errors


def _if_telling(finding: Finding, errors: _Errors, roundoff: float) -> Finding:
    """Budgets outgrow real errors with depth. They then blame nothing, but a close result is still right."""
    is_wide, close = gross(roundoff) < errors.resolution < math.inf, math.sqrt(roundoff)
    if not (is_wide or errors.stray):
        return finding
    fits_narrowed = not is_wide or errors.worst * errors.resolution <= gross(roundoff)
    if fits_narrowed and errors.relative <= close and errors.stray <= MARGIN * close * errors.typical:
        return replace(finding, detail=f"the budgets are wide here, but it is only {errors.relative:.1g} off")
    if errors.stray:
        detail = f"it is {errors.relative:.1g} off, and rounding may grow without bound on the way here"
        return replace(finding, status="undecided", detail=detail)
    passing = "zeros" if errors.resolution >= 1 else f"an error of {errors.resolution:.0%}"
    return replace(finding, status="undecided", detail=f"{passing} would pass too: few digits are left here")


def _outside(finding: Finding, errors: _Errors, dtype: str, stages: Stages) -> Finding:
    if errors.factor:
        return _as_scaled(finding, errors, dtype)
    detail, doubt = errors.extent, None
    if (stages.decides or not dtypes.is_floating(dtype)) and errors.outside <= max(FEW * errors.count, 1):
        doubt = "rounding may decide a mask or an index on the way"
    elif stages.reading.algorithms and errors.worst_beside_typical <= ALGORITHMS:
        names = ", ".join(dict.fromkeys(algorithm.name for algorithm in stages.reading.algorithms))
        doubt = f"a named algorithm may round so ({names}), and the program is too large to try them"
    if doubt:
        return replace(finding, status="undecided", detail=f"{detail}, but {doubt}")
    is_small = dtypes.is_floating(dtype) and errors.relative <= dtypes.unit_roundoff(dtype) ** 0.5
    return _blamed(
        replace(finding, status="inaccurate" if is_small else "wrong", detail=detail), errors.relative, dtype
    )


def scaled_beyond_budgets(truth: Estimate, array: np.ndarray) -> Finding | None:
    """The fault of a result that is off by a common factor, which no algorithm's rounding explains."""
    errors = _errors(truth, array)
    finding = Finding("wrong", errors.max_ulp, budget_used=errors.worst)
    return _as_scaled(finding, errors, truth.dtype) if errors.outside and errors.factor else None


def _as_scaled(finding: Finding, errors: _Errors, dtype: str) -> Finding:
    factor = errors.factor or 0.0
    scaled = f"the whole result is {100 * abs(factor):.2g}% too {'large' if factor > 0 else 'small'}"
    detail = f"{errors.extent}; {scaled}" if errors.outside else f"each element is within its budget, but {scaled}"
    return _blamed(replace(finding, status="wrong", detail=detail), errors.relative, dtype)


def _blamed(finding: Finding, relative_error: float, dtype: str) -> Finding:
    return replace(finding, blamed=True, extra={"severity": severity(relative_error, dtype)})


def _blocks(truth: Estimate) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray]]:
    """Each with its values, their budgets, and how far float64 itself may be off."""
    value, scale = truth.value.values().reshape(-1), truth.scale.values().reshape(-1) if truth.scale else None
    precision = Precision.of([truth.dtype])
    for start in range(0, value.size, _BLOCK):
        block = slice(start, start + _BLOCK)
        own = np.zeros(len(value[block])) if scale is None else scale[block].astype(np.float64)
        radius = own * estimate_radius(precision)
        floor = 0.0 if scale is None else precision.contract(precision.dtype).floor
        yield block, value[block].astype(np.float64), MARGIN * own + radius + floor, radius


@np.errstate(all="ignore")
def _errors(truth: Estimate, array: np.ndarray) -> _Errors:
    found, flat = _Errors(array.size), array.reshape(-1)
    is_floating = dtypes.is_floating(truth.dtype)
    typical = math.sqrt(sum(np.nansum(budget**2) for _, _, budget, _ in _blocks(truth)) / max(array.size, 1))
    for block, value, budget, radius in _blocks(truth):
        result = flat[block].astype(np.float64)
        is_known = np.abs(value) <= (dtypes.largest(truth.dtype) if is_floating else np.inf)
        differs = (result != value) & ~(np.isnan(result) & np.isnan(value))
        error = np.nan_to_num(np.where(is_known & differs, result - value, 0.0), nan=np.inf, posinf=np.inf)
        value, budget = np.where(is_known, value, 0.0), np.where(is_known, budget, 0.0)
        size = np.abs(error)
        has_budget = np.isfinite(budget)
        used = np.where((size > 0) & has_budget, size / budget, 0.0)
        found.stray = max(found.stray, float(np.max(size, where=~has_budget, initial=0.0)))
        if used.max() > found.worst:
            found.worst, found.position = float(used.max()), block.start + int(used.argmax())
        found.outside += int(np.count_nonzero(used > 1))
        found.unjudged += int(np.count_nonzero(differs & ~is_known))
        beside_typical = np.max(size / np.maximum(budget, typical), where=(size > 0) & has_budget, initial=0.0)
        found.worst_beside_typical = max(found.worst_beside_typical, float(beside_typical))
        ulps = size / dtypes.ulp(np.abs(value), truth.dtype) if is_floating else size
        found.max_ulp = max(found.max_ulp, float(ulps.max()))
        least = np.min(budget / np.abs(value), where=np.abs(value) > radius, initial=np.inf)
        found.resolution = min(found.resolution, float(least))
        found.sums += value @ value, value @ error, error @ error, np.square(value) @ np.square(value), value.sum()
    return found


def _worst(truth: Estimate, position: int, arrays: Mapping[str, np.ndarray | None]) -> dict[str, Any]:
    element = np.unravel_index(position, truth.value.shape)
    return {
        "element": [int(i) for i in element],
        "inputs": {},
        "truth": float(truth.value.values()[element]),
        "budget": MARGIN * float(truth.scale.values()[element]) if truth.scale else 0.0,
        "values": {name: float(array[element]) for name, array in arrays.items() if array is not None},
    }
