"""A subject's results against one reading of the case, before any other reading or cause is considered."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gradoracle.judging.expected import Expected
from gradoracle.judging.resolution import blindness, resolution_of, with_resolution
from gradoracle.judging.submission import Submission
from gradoracle.oracle import dtypes
from gradoracle.oracle.comparison.compare import Comparison, Truth, as_parts, compare, max_ulp
from gradoracle.oracle.comparison.subgradients import membership, shares_in
from gradoracle.oracle.quantity import Quantity
from gradoracle.records import Finding

OUTSIDE = "outside"
"""Not a status: out of budget, for a reason still to be found."""
CLEARED = ("correct", "convention", "undecided")
_MOST_REMEMBERED = 1 << 14
_FLOAT8_OVERFLOW = "beyond the range of float8, some kernels saturate and others give NaN or infinity"


@dataclass(eq=False)
class FaceValue:
    expected: Expected
    submission: Submission
    comparisons: dict[Quantity, Comparison] = field(default_factory=dict)
    """Filled in by `findings`."""

    @cached_property
    def findings(self) -> dict[Quantity, Finding]:
        problem, outcome = self.expected.problem, self.submission.outcome
        heard = [q for q in problem.quantities if q in outcome.results or not self.submission.partial]
        found = {quantity: self._first_look(quantity) for quantity in heard}
        for quantity, array in outcome.results.items():
            if quantity.kind == "out" and quantity not in found and array is not None:
                found[quantity] = Finding("wrong", detail="a tensor came back where there should be none")
        for order in (1, 2):
            found |= self._at_ties({q: f for q, f in found.items() if q.order == order and q in self.comparisons})
        for quantity, finding in found.items():
            if finding.status == OUTSIDE and quantity.order:
                if outcome.results.get(quantity) is None:
                    found[quantity] = Finding("missing", detail="no gradient came back, and the true one is not zero")
                elif outcome.detached:
                    detail = f"no gradient flows through output {min(outcome.detached)}"
                    found[quantity] = replace(finding, status="missing", detail=detail)
        return found

    def result(self, quantity: Quantity) -> np.ndarray:
        """As real float64 parts; zeros for a gradient that did not come back."""
        array, truth = self.submission.outcome.results.get(quantity), self.expected.floating[quantity]
        return np.zeros(truth.value.shape) if array is None else as_parts(array, truth.dtype in dtypes.COMPLEXES)

    def _first_look(self, quantity: Quantity) -> Finding:
        outcome, tensor = self.submission.outcome, self.expected.problem.quantities[quantity]
        if failure := outcome.failure_of(quantity):
            return Finding(failure.status, detail=failure.detail)
        array = outcome.results.get(quantity)
        if array is None and not quantity.order:
            return Finding("wrong", detail="no tensor came back for this output")
        if array is not None and array.shape != tensor.shape:
            return Finding("wrong", detail=f"the shape is {list(array.shape)}, not {list(tensor.shape)}")
        finding = self._exactly(quantity, array) if quantity in self.expected.exact else self._within_budget(quantity)
        theirs = tensor.dtype if array is None else dtypes.name_of(array.dtype)
        if array is None or theirs == tensor.dtype or self.submission.partial or finding.status == "wrong":
            return finding
        if finding.status == OUTSIDE and array.dtype.kind in "iu" and self._is_rounded_whole(quantity):
            return replace(finding, status="convention", detail="integer operands give an integer result")
        return self._in_another_dtype(finding, theirs, tensor.dtype)

    def _is_rounded_whole(self, quantity: Quantity) -> bool:
        integers = not any(dtypes.is_floating(slot.dtype) for slot in self.expected.problem.slots)
        return integers and bool((self.comparisons[quantity].error < 1).all())

    def _in_another_dtype(self, finding: Finding, theirs: str, ours: str) -> Finding:
        """Frameworks promote integers and mixed operands by their own rules, but one floating dtype stays itself."""
        operands = {slot.dtype for slot in self.expected.problem.slots}
        detail = f"the dtype is {theirs}, not {ours}"
        if operands == {ours} and dtypes.is_floating(ours):
            return replace(finding, status="wrong", detail=detail)
        return finding if finding.status == OUTSIDE else replace(finding, status="convention", detail=detail)

    def _exactly(self, quantity: Quantity, array: np.ndarray | None) -> Finding:
        truth, output = self.expected.exact[quantity], self.expected.problem.output(quantity)
        if array is None:
            return Finding("missing", detail="no gradient came back") if truth.any() else Finding("correct", 0.0)
        same = matching(truth, array)
        if same.all():
            return Finding("correct", 0.0)
        if output and output.accepts and (same | output.accepts(array)).all():
            return Finding("convention", detail="another legitimate choice at a tie")
        wrong = f"{np.count_nonzero(~same)} of {same.size} elements differ from the exact result"
        if not dtypes.is_floating(truth.dtype.name) and array.dtype != truth.dtype:
            # In another dtype an integer result rounds or wraps around elsewhere.
            narrowed = dtypes.rounded(array, truth.dtype.name), dtypes.rounded(truth, array.dtype.name)
            if (array.dtype.kind in "iu" and matching(truth, narrowed[0]).all()) or matching(narrowed[1], array).all():
                return Finding("correct")
        with np.errstate(all="ignore"):
            wide = truth.astype(np.complex128)
            unit = dtypes.ulp(np.abs(wide), truth.dtype.name) if dtypes.is_floating(truth.dtype.name) else 1.0
            ulps = np.nan_to_num(np.abs(array.astype(np.complex128) - wide) / unit, nan=np.inf, posinf=np.inf)
        return Finding("wrong", float(ulps[~same].max()), wrong)

    def _within_budget(self, quantity: Quantity) -> Finding:
        """Subjects often return the same bits, which are then compared once."""
        array, judged = self.submission.outcome.results.get(quantity), self.expected.judged
        is_small = isinstance(array, np.ndarray) and array.size <= _MOST_REMEMBERED
        key = (quantity, array.dtype, array.tobytes()) if is_small and array is not None else None
        if key in judged:
            finding, self.comparisons[quantity] = judged[key]
            return finding
        self.comparisons[quantity] = compare(self.expected.floating[quantity], self.result(quantity))
        finding = self._from_comparison(quantity, array)
        if key:
            judged[key] = finding, self.comparisons[quantity]
        return finding

    def _from_comparison(self, quantity: Quantity, array: np.ndarray | None) -> Finding:
        truth, comparison = self.expected.floating[quantity], self.comparisons[quantity]
        finding = Finding("correct", max_ulp(truth, comparison), budget_used=comparison.worst)
        if not comparison.passes:
            output = self.expected.problem.output(quantity)
            if output and output.accepts and array is not None:
                accepted = output.accepts(array).reshape(array.shape + (1,) * (truth.value.ndim - array.ndim))
                if (accepted | (comparison.used <= 1)).all() and (accepted & (comparison.error > 0)).any():
                    return replace(finding, status="convention", detail="another legitimate choice")
            if truth.dtype in dtypes.FLOAT8S and _only_overflows(truth, comparison, self.result(quantity)):
                return replace(finding, status="convention", detail=_FLOAT8_OVERFLOW)
            return replace(finding, status=OUTSIDE)
        if comparison.unjudged:
            count = f"{comparison.unjudged} of {truth.value.size} elements"
            detail = f"{count} are not judged: {_exemption(truth, comparison, self.result(quantity))}"
            return replace(finding, status="undecided", detail=detail)
        if truth.unjudged.size and truth.unjudged.all():  # no error is blamed here, so ask which would be noticed
            truth = replace(truth, unjudged=~np.isfinite(truth.value + truth.radius))
        resolution = resolution_of(truth, comparison)
        if doubt := comparison.whole.doubt:
            detail = f"{doubt.sentence}; roundings that its elements share can add up to that, but seldom do"
            finding = replace(finding, status="undecided", detail=detail, extra={"test": doubt.test})
        elif reason := blindness(truth, comparison, resolution):
            finding = replace(finding, status="undecided", detail=reason)
        return with_resolution(finding, resolution)

    def _at_ties(self, found: dict[Quantity, Finding]) -> dict[Quantity, Finding]:
        """One choice of shares must explain all the gradients of an order together."""
        nodes, results = self.expected.problem.nodes, self.submission.outcome.results
        if all(finding.status != OUTSIDE for finding in found.values()):
            return {}
        tied = [quantity for quantity in found if shares_in([nodes[quantity]])]
        outside = [quantity for quantity in tied if found[quantity].status == OUTSIDE]

        def test(quantities: Sequence[Quantity]) -> str:
            known = [self.expected.floating[q] for q in quantities]
            strict = self.expected.problem.request.strict
            return membership([nodes[q] for q in quantities], known, [self.result(q) for q in quantities], strict)

        if not outside:
            return {}
        answer = test(tied)
        if answer == "outside" and len(tied) > 1:
            alone = [q for q in outside if results.get(q) is None or test([q]) == "outside"]
            outside = [quantity for quantity in outside if quantity not in alone]
            if alone and outside:
                answer = test([quantity for quantity in tied if quantity not in alone])
        status, detail = {
            "member": ("convention", "another legitimate choice at a kink or tie"),
            "unknown": ("undecided", "it differs at kinks or ties, and the search for shares that explain it ran out"),
            "outside": (OUTSIDE, "no choice at the kinks and ties explains it"),
        }[answer]
        return {quantity: replace(found[quantity], status=status, detail=detail) for quantity in outside}


def _only_overflows(truth: Truth, comparison: Comparison, result: np.ndarray) -> bool:
    largest = dtypes.largest(truth.dtype)
    other_way = np.isnan(result) if dtypes.saturates(truth.dtype) else result == np.sign(truth.value) * largest
    return bool(((comparison.used <= 1) | (other_way & (np.abs(truth.value) + truth.budget > largest))).all())


def _exemption(truth: Truth, comparison: Comparison, result: np.ndarray) -> str:
    for reason, where, results in truth.exemptions:
        if np.any(comparison.exempt & where & (results(truth, result) if results else True)):
            return reason
    return "the reference could not be certified"


def matching(truth: np.ndarray, array: np.ndarray) -> np.ndarray:
    """Equal numbers, with the same sign of zero; NaN matches NaN."""
    same = truth == array
    if truth.dtype.kind in "biuc" or array.dtype.kind in "biuc":
        return np.asarray(same | ((truth != truth) & (array != array)))
    return np.asarray((same & (np.signbit(truth) == np.signbit(array))) | (np.isnan(truth) & np.isnan(array)))
