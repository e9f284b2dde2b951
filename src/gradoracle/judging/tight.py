"""A case that fits in memory whole, but not beside the other readings that a doubtful result is tried under.

Every element is compared with the definition. Only the search for an explanation runs on a sample, which holds the
worst elements.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gradoracle.adapters.subjects.scanning import Elements
from gradoracle.judging.expected import Expected, expected_of
from gradoracle.judging.face_value import CLEARED, OUTSIDE, FaceValue, matching
from gradoracle.judging.sampled import record_of_sample, scan_job
from gradoracle.judging.submission import Submission
from gradoracle.judging.verdict import conclusion, record_of
from gradoracle.oracle.certify import is_estimating
from gradoracle.oracle.errors import TooLarge
from gradoracle.oracle.footprint import bytes_to_explain
from gradoracle.oracle.quantity import Quantity
from gradoracle.oracle.resources.limits import default_memory, given_memory
from gradoracle.problem import Problem
from gradoracle.records import Finding, Record
from gradoracle.sampling.problem import SampledProblem, as_deferred, sampled

_WORST = 8
_SAVING = 0.7
"""Of the memory. One element of a factorisation needs nearly all of it."""
_DEFAULT_SLACK = 1.5
"""Without --max-memory no limit is enforced, and only the machine's counts."""


class _FirstLook(NamedTuple):
    findings: dict[Quantity, Finding]
    doubtful: list[Quantity]
    worst: dict[Quantity, Elements]
    """Those outside their budgets."""


def is_tight(problem: Problem) -> bool:
    limit = given_memory() or int(_DEFAULT_SLACK * default_memory())
    if problem.request.sample == "all" or is_estimating():
        return False
    return bytes_to_explain(list(problem.nodes.values()), limit, problem.precision == "float64") > limit


def tight_record(problem: Problem, submissions: Mapping[str, Submission], device: str, diagnose: bool) -> Record:
    expected = expected_of(problem, device)
    looks = {name: _first_look(expected, submission) for name, submission in submissions.items()}
    doubtful = {quantity for look in looks.values() for quantity in look.doubtful}
    if not doubtful or (cut := _sample_of(problem, doubtful)) is None:
        return record_of(expected, submissions, diagnose)
    del expected
    job = scan_job(problem.job(), cut)
    scanned = {
        name: replace(s, outcome=job.scanned(replace(s.outcome, results=dict(s.outcome.results), extra={})), rerun=None)
        for name, s in submissions.items()
    }
    record = record_of_sample(cut, scanned, device, diagnose, {name: look.worst for name, look in looks.items()}, True)
    quantities, checks = {problem.name(q): q for q in problem.quantities}, []
    for check in record.checks:
        joined = {name: _joined(looks[name], quantities.get(check.name), f) for name, f in check.subjects.items()}
        checks.append(replace(check, subjects=joined))
    faults = [(name, finding) for check in checks for name, finding in check.subjects.items() if finding.blamed]
    blame = [name for name in submissions if name in dict(faults)]
    verdict, reason = conclusion(checks, blame, list(submissions))
    severity = record.severity if blame else None
    return replace(record, verdict=verdict, reason=reason, blame=blame, checks=checks, severity=severity)


def _sample_of(problem: Problem, needed: set[Quantity]) -> SampledProblem | None:
    try:
        cut = sampled(as_deferred(problem))
    except TooLarge:
        return None
    reaches = all(len(cut.samples[q].picks) for q in needed if q in cut.samples)
    doubled = problem.precision == "float64"
    whole, part = (bytes_to_explain(list(each.nodes.values()), 0, doubled) for each in (problem, cut))
    return cut if reaches and part < _SAVING * whole else None


@np.errstate(all="ignore")
def _first_look(expected: Expected, submission: Submission) -> _FirstLook:
    face, worst = FaceValue(expected.given(submission.outcome.results), submission), {}
    doubtful = [q for q, f in face.findings.items() if f.status in (OUTSIDE, "wrong", "missing") or "test" in f.extra]
    for quantity in doubtful:
        result, tensor = submission.outcome.results.get(quantity), expected.problem.quantities.get(quantity)
        if result is None or tensor is None or result.shape != tensor.shape:
            continue
        if quantity in face.comparisons:
            used = face.comparisons[quantity].used.reshape(result.size, -1).max(1)
        else:
            used = 2 * ~matching(expected.exact[quantity], result).reshape(-1)
        positions = np.argpartition(-used, min(_WORST, used.size - 1))[:_WORST]
        positions = positions[np.argsort(-used[positions])]
        if len(positions := positions[used[positions] > 1]):
            worst[quantity] = Elements(positions, result.flat[positions])
    return _FirstLook(face.findings, doubtful, worst)


def _joined(look: _FirstLook, quantity: Quantity | None, finding: Finding) -> Finding:
    """A sample neither clears what it has not explained, nor doubts what has passed whole."""
    if quantity in look.doubtful and finding.status == "correct" and "algorithm" not in finding.extra:
        detail = "the whole tensor is off, the sample is not, and --max-memory leaves no room to find out why"
        return Finding("undecided", detail=detail)
    first = look.findings.get(quantity) if quantity else None
    passed = first and quantity not in look.doubtful and first.status in CLEARED
    return first if first and passed and finding.status != "missing" else finding
