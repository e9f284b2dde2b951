"""The status of one subject on each quantity of a case."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gradoracle.adapters.subjects.job import Outcome
from gradoracle.judging.causes import ROUNDING_SHRINKS, of_our_composition, with_cause
from gradoracle.judging.exemptions import AT_KINKS
from gradoracle.judging.expected import Expected, expected_of
from gradoracle.judging.face_value import CLEARED, OUTSIDE, FaceValue
from gradoracle.judging.readings import by_algorithms, by_conventions, nearest_reading
from gradoracle.judging.submission import Submission
from gradoracle.judging.vanished_nan import with_vanished_nan
from gradoracle.oracle import dtypes
from gradoracle.oracle.comparison.compare import Comparison
from gradoracle.oracle.quantity import Quantity
from gradoracle.records import Finding

__all__ = ["BLAMED", "Assessment", "Submission"]

BLAMED = ("inaccurate", "wrong", "crashed", "timeout")


@dataclass(eq=False)
class Assessment:
    expected: Expected
    submission: Submission
    _nearest: dict[Quantity, "Assessment"] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.expected = self.expected.given(self.submission.outcome.results)

    @cached_property
    def face(self) -> FaceValue:
        return FaceValue(self.expected, self.submission)

    @property
    def comparisons(self) -> dict[Quantity, Comparison]:
        """With the definition. Filled in by `findings`."""
        return self.face.comparisons

    def result(self, quantity: Quantity) -> np.ndarray:
        return self.face.result(quantity)

    @cached_property
    def explained(self) -> dict[Quantity, Finding]:
        """After every legitimate explanation. What is still `OUTSIDE` is a fault whose cause is not yet known."""
        found = by_algorithms(self.face)
        found |= self._without_missing_gradients(found)
        found |= with_vanished_nan(self.face, found)
        found |= by_conventions(self.face, found)
        return found | self._off_kinks(found) | self._never_differentiated(found) | self._reshaped(found)

    @cached_property
    def in_float64(self) -> Outcome:
        """The subject's results for the same numbers, up to the highest order at fault."""
        orders = [quantity.order for quantity, finding in self.explained.items() if finding.status == OUTSIDE]
        narrow = dtypes.coarsest(slot.dtype for slot in self.expected.problem.slots) != "float64"
        wide = self.submission.rerun(max(orders), {}) if self.submission.rerun and narrow and orders else Outcome()
        # A call that names its own dtype runs in that dtype again, which shows nothing.
        names = [x.dtype.name for q, x in wide.results.items() if not q.order and x is not None]
        return wide if dtypes.coarsest(names) == "float64" else Outcome()

    @cached_property
    def findings(self) -> dict[Quantity, Finding]:
        found, problem = dict(self.explained), self.expected.problem
        outside = [quantity for quantity, finding in found.items() if finding.status == OUTSIDE]
        found |= {quantity: self._with_cause(quantity, found[quantity]) for quantity in outside}
        if self.submission.outcome.composed:
            found |= of_our_composition(problem, found, outside)
        blamed = (*BLAMED, "missing") if problem.request.strict else BLAMED
        return {q: replace(f, blamed=True) if f.status in blamed else f for q, f in found.items()}

    def _with_cause(self, quantity: Quantity, finding: Finding) -> Finding:
        if not (nearest := nearest_reading(self.face, quantity, ROUNDING_SHRINKS)):
            return with_cause(self.face, quantity, finding, self.in_float64)
        other = self._nearest[quantity] = Assessment(nearest[1], self.submission)
        finding = with_cause(other.face, quantity, other.face.findings[quantity], self.in_float64)
        return replace(finding, detail=f"{finding.detail}; measured from the definition in which {nearest[0]}")

    def measuring(self, quantity: Quantity) -> "Assessment":
        """The assessment under the definition that a fault is measured from."""
        return self._nearest.get(quantity, self)

    def _off_kinks(self, found: dict[Quantity, Finding]) -> dict[Quantity, Finding]:
        outside = [q for q, finding in found.items() if q.order == 2 and finding.status == OUTSIDE]
        if not outside or self.expected.off_kinks is None:
            return {}
        again = by_algorithms(FaceValue(self.expected.off_kinks, self.submission))
        detail = f"it differs only where {AT_KINKS}"
        return {q: replace(again[q], status="undecided", detail=detail) for q in outside if again[q].status in CLEARED}

    def _reshaped(self, found: dict[Quantity, Finding]) -> dict[Quantity, Finding]:
        """Where another definition gives an output another shape, the cotangent does not fit it."""
        problem, results = self.expected.problem, self.submission.outcome.results
        for position, cotangent in problem.cotangents.items():
            output = Quantity("out", position)
            array = results.get(output)
            if array is not None and output in found and found[output].status == "convention":
                unfit = [q for q, f in found.items() if q.order and f.status == "error"]
                if unfit and array.shape != cotangent.shape:
                    detail = f"not checked, since the output has another shape: {found[output].detail}"
                    return dict.fromkeys(unfit, Finding("convention", detail=detail))
        return {}

    def _never_differentiated(self, found: dict[Quantity, Finding]) -> dict[Quantity, Finding]:
        """Without a first derivative, an absent second one is no true zero."""
        first = {q.position: finding.status == "missing" for q, finding in found.items() if q.order == 1}
        given = {q for q, array in self.submission.outcome.results.items() if q.order == 2 and np.any(array)}
        absent = Finding("missing", detail="no first-order gradient came back, so there was nothing to differentiate")
        return {
            q: absent
            for q, finding in found.items()
            if q.order == 2
            and finding.status == "correct"
            and q not in given
            and (first.get(q.position) if q.of_input else first and all(first.values()))
        }

    def _without_missing_gradients(self, found: dict[Quantity, Finding]) -> dict[Quantity, Finding]:
        """A gradient that did not come back is no part of the subject's M, so its second order is held to the rest."""
        problem, results = self.expected.problem, self.submission.outcome.results
        # One that happens to be zero or undefined at this point may still have a derivative.
        missing = {q.position for q in found if q.order == 1 and 1 not in self.submission.outcome.failures}
        absent = {k for k in missing if results.get(Quantity("grad", k)) is None and problem.directions[k].any()}
        open_ = [q for q, f in found.items() if q.order == 2 and f.status == OUTSIDE]
        if not absent or not open_:
            return {}
        directions = {k: np.zeros_like(v) if k in absent else v for k, v in problem.directions.items()}
        rest = Assessment(expected_of(replace(problem, directions=directions), self.expected.device), self.submission)
        lacking = Finding("missing", detail="it lacks the term of a gradient that did not come back")
        return {q: lacking for q in open_ if not rest.findings[q].blamed or self._is_mostly_explained(q, rest)}

    def _is_mostly_explained(self, quantity: Quantity, rest: "Assessment") -> bool:
        return rest.findings[quantity].status == "inaccurate" and (
            rest.comparisons[quantity].worst * ROUNDING_SHRINKS < self.comparisons[quantity].worst
        )
