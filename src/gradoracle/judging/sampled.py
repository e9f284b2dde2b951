"""The verdict on a case from a sample of each quantity, and from what the subjects find when they scan the rest."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from gradoracle.adapters.case import substitute
from gradoracle.adapters.subjects.job import Failure, Job, Outcome, Subject
from gradoracle.adapters.subjects.scanning import Elements, Scan, ScanJob, Wanted
from gradoracle.judging.expected import Expected, expected_of
from gradoracle.judging.severity import highest
from gradoracle.judging.slowness import unless_slow
from gradoracle.judging.submission import Submission
from gradoracle.judging.verdict import conclusion, record_of
from gradoracle.oracle.comparison.subgradients import resting_on_ties
from gradoracle.oracle.comparison.whole_tensor import selected_elements
from gradoracle.oracle.deferred.lazy import Lazy
from gradoracle.oracle.errors import TooLarge, require
from gradoracle.oracle.operator import Convention
from gradoracle.oracle.quantity import Quantity
from gradoracle.oracle.resources.limits import charging, deferring
from gradoracle.records import Check, Finding, Record
from gradoracle.sampling import room, screening
from gradoracle.sampling.choice import BYTES_PER_BLOCK_ELEMENT, MOST_WORK, cost, single_elements
from gradoracle.sampling.problem import WORK, SampledProblem, off_kinks, sampled

CONFIDENCE = 0.95
_TOWERING = 16
"""An element is looked at if it is this many times as large as any in the sample."""
_RETRIED = 8
_OPEN_TO_SUSPECTS = ("correct", "convention", "undecided")
_NO_SAMPLE = "no sample is within reach: each element depends on too many others, or on a kink"
_OUT_OF_REACH = "an element outside the sample looks wrong, and is out of reach"
_ON_KINK = "the elements that stand out from the sample rest on a kink, which is not judged in a case of this size"

Positions = Mapping[Quantity, np.ndarray]


def runs_on_host(subject: Subject) -> bool:
    return getattr(getattr(subject, "spec", None), "device", "cpu") == "cpu"


def framework_of(subject: Subject) -> str | None:
    return getattr(getattr(subject, "spec", None), "framework", None)


def arbitrate_sample(
    whole: SampledProblem,
    subjects: Sequence[Subject],
    device: str = "auto",
    diagnose: bool = True,
    outcomes: Sequence[Outcome] = (),
    screens: bool = False,
) -> Record:
    """The subjects run one after the other, since each may need all the memory. With their `outcomes`, none runs.

    `screens` also searches whole results for elements that stand out, as far as time and memory allow.
    """
    needs = [room.bytes_by_order(whole, runs_on_host(subject)) for subject in subjects]
    if needs and not outcomes and (least := min(need[0] for need in needs)) > room.room():
        raise TooLarge(f"the subject itself {room.shortage(least)}")
    problem = sampled(whole)
    advice = f"{_NO_SAMPLE}. With a lower --order or a higher --max-memory it may be judged whole"
    require(not problem.samples or any(len(s.picks) for s in problem.samples.values()), advice, TooLarge)
    plans = screening.planned(problem, len(subjects)) if screens and whole.request.sample == "auto" else {}
    job = scan_job(whole.job(), problem)
    early = replace(job, wanted={q: own for q, own in job.wanted.items() if q not in plans})
    scanned = [early.scanned(outcome) for outcome in outcomes]
    scanned = scanned or [_run(subject, early, need) for subject, need in zip(subjects, needs, strict=True)]
    suspects = _screened(problem, plans, {s.name: outcome for s, outcome in zip(subjects, scanned, strict=True)})
    late = replace(job, wanted={quantity: job.wanted[quantity] for quantity in plans})
    scanned = list(map(late.scanned, scanned))
    submissions = {
        subject.name: Submission(unless_slow(outcome, subject, problem.whole), framework_of(subject))
        for subject, outcome in zip(subjects, scanned, strict=True)
    }
    unanswered = [q for q in problem.samples if all(s.outcome.failure_of(q) for s in submissions.values())]
    problem = problem.without(unanswered)
    with deferring() if problem.is_tiled else contextlib.nullcontext():
        record = record_of_sample(problem, submissions, device, diagnose, suspects)
    seen = {problem.name(quantity) for quantity in plans if quantity not in unanswered}
    checks = [replace(c, extra=c.extra | {"screened": True}) if c.name in seen else c for c in record.checks]
    return replace(record, checks=checks)


def _screened(
    problem: SampledProblem, plans: Mapping[Quantity, screening.Slabs], outcomes: Mapping[str, Outcome]
) -> dict[str, dict[Quantity, Elements]]:
    suspects: dict[str, dict[Quantity, Elements]] = {name: {} for name in outcomes}
    for quantity, slabs in plans.items():
        results = {name: outcome.results.get(quantity) for name, outcome in outcomes.items()}
        if fitting := {name: x for name, x in results.items() if x is not None and x.shape == slabs.node.shape}:
            dtype, positions = problem.whole[quantity].dtype, problem.positions[quantity]
            found = screening.furthest(slabs, list(fitting.values()), dtype, positions)
            for name, elements in zip(fitting, found, strict=True):
                suspects[name] |= {quantity: elements} if len(elements.positions) else {}
    return suspects


def scan_job(job: Job, problem: SampledProblem) -> ScanJob:
    wanted = {}
    for quantity, positions in problem.positions.items():
        sample = problem.samples[quantity]
        wanted[quantity] = Wanted(sample.shape, positions, sum(sample.layout, ()) if sample.layout else None)
    return ScanJob(job, wanted)


def _run(subject: Subject, whole: ScanJob, needs: Sequence[int]) -> Outcome:
    job = whole.job
    fitting = sum(need <= room.room() for need in needs[: job.order + 1])
    refused = [Outcome(failures={k: Failure("error", f"not run: it {room.shortage(needs[k])}")}) for k in range(3)]
    if not fitting:
        return Outcome.joined(refused[:1], job.order)
    scanning: Any = replace(whole, job=replace(job, order=fitting - 1))
    if getattr(subject, "takes_any_job", False):
        subject.submit(scanning)
        outcome = subject.collect()
    else:
        arrays = {name: getattr(job, name) for name in ("tensors", "cotangents", "directions")}
        subject.submit(replace(scanning.job, **substitute(arrays, Lazy, np.asarray)))
        outcome = scanning.scanned(subject.collect())
    return Outcome.joined([outcome, *refused[fitting : job.order + 1][:1]], job.order)


@charging(BYTES_PER_BLOCK_ELEMENT)
def record_of_sample(
    problem: SampledProblem,
    submissions: Mapping[str, Submission],
    device: str = "auto",
    diagnose: bool = True,
    suspects: Mapping[str, Mapping[Quantity, Elements]] | None = None,
    are_outside: bool = False,
) -> Record:
    """Each outcome is one that `ScanJob.scanned` has cut down.

    Each subject's `suspects` are judged besides, the worst first. `are_outside` says that the definition's budget is
    known not to hold them, so that the record must tell which reading does.
    """
    expected = expected_of(problem, device)
    record = record_of(expected, submissions, diagnose and not problem.is_tiled)
    checks = _located(record, problem, problem.positions)
    severities = [record.severity]
    for name, submission in submissions.items():
        own = (suspects or {}).get(name, {})
        own = {q: x for q, x in own.items() if checks[problem.name(q)].subjects[name].status in _OPEN_TO_SUSPECTS}
        looks = [
            _among_repeats(problem, expected, name, submission),
            _at_peaks(problem, name, submission, device),
            _at_elements(problem, name, submission, own, device, "all" if are_outside else "faults"),
        ]
        for look in looks:
            for key, check in look.items():
                finding, first = check.subjects[name], checks[key].subjects[name]
                if finding.blamed > first.blamed or (first.status == "correct" and _says_more(finding, first)):
                    subjects = checks[key].subjects | {name: finding}
                    checks[key] = replace(checks[key], subjects=subjects, worst=checks[key].worst or check.worst)
                    severities.append(finding.extra.get("severity"))
    for quantity in problem.positions:
        answered = not all(submission.outcome.failure_of(quantity) for submission in submissions.values())
        if answered and (key := problem.name(quantity)) in checks:
            checks[key] = _described(checks[key], problem, quantity, submissions)
    for quantity in problem.samples:
        if (key := problem.name(quantity)) in checks:
            findings = {name: _as_far_as_known(f, problem, quantity) for name, f in checks[key].subjects.items()}
            checks[key] = replace(checks[key], subjects=findings)
    blame = [
        name for name in submissions if any(c.subjects[name].blamed for c in checks.values() if name in c.subjects)
    ]
    verdict, reason = conclusion(list(checks.values()), blame, list(submissions))
    extra = record.extra | ({"data": "tiled"} if problem.is_tiled else {})
    changes: dict[str, Any] = {"verdict": verdict, "reason": reason, "blame": blame, "checks": list(checks.values())}
    return replace(
        record, severity=None if problem.out_of_reach and not blame else highest(severities), extra=extra, **changes
    )


def _says_more(finding: Finding, correct: Finding) -> bool:
    names_algorithm = "algorithm" in finding.extra and "algorithm" not in correct.extra
    return finding.status in ("undecided", "convention") or (finding.status == "correct" and names_algorithm)


def _as_far_as_known(finding: Finding, problem: SampledProblem, quantity: Quantity) -> Finding:
    """Neither blames a subject that another reading might clear, nor clears one by a choice that was not tested."""
    for choice in problem.out_of_reach if finding.blamed else ():
        if finding.status == "inaccurate" or (finding.status == "wrong" and isinstance(choice, Convention)):
            return Finding(
                "undecided", detail=f"it differs, and is too large to try the reading in which {choice.description}"
            )
    is_choice = finding.status == "convention" and "legitimate choice" in (finding.detail or "")
    if is_choice and not problem.can_test_choices(quantity):
        return Finding(
            "undecided", detail="it differs only where several results are right, which a sample cannot test"
        )
    return finding


def _scans(submission: Submission) -> dict[Quantity, Scan]:
    return {quantity: scan for quantity, scan in submission.outcome.extra.items() if isinstance(scan, Scan)}


def _resting_on_choices(problem: SampledProblem, quantity: Quantity) -> np.ndarray:
    """A subject may break a tie in another way in each repeat, and then no one choice explains a mixture of them."""
    count, output = len(problem.positions[quantity]), problem.output(quantity)
    (tied,) = [output.free()] if output and output.free else resting_on_ties([problem.nodes[quantity]])
    return np.zeros(count, bool) if tied is None else np.asarray(tied.reshape(count, -1).any(1))


def _among_repeats(problem: SampledProblem, expected: Expected, name: str, submission: Submission) -> dict[str, Check]:
    """Puts each class's furthest repeat in the place of its first element.

    Those are the worst of many, so only the bound per element may blame them, and no test of the whole tensor.
    """
    results, positions = dict(submission.outcome.results), dict(problem.positions)
    for quantity, scan in _scans(submission).items():
        own = problem.positions[quantity]
        if scan.strays and len(scan.strays.positions) and len(own):
            first = problem.samples[quantity].classes_of(scan.strays.positions)[0]
            places = own.searchsorted(first).clip(max=len(own) - 1)
            sampled_too = (own[places] == first) & ~_resting_on_choices(problem, quantity)[places]
            results[quantity] = values = np.array(results[quantity])
            positions[quantity] = own.copy()
            values[places[sampled_too]] = scan.strays.values[sampled_too]
            positions[quantity][places[sampled_too]] = scan.strays.positions[sampled_too]
    if all(positions[quantity] is own for quantity, own in problem.positions.items()):
        return {}
    again = replace(submission, outcome=replace(submission.outcome, results=results))
    checks = _located(record_of(expected, {name: again}, False), problem, positions)
    checks = {key: check for key, check in checks.items() if "test" not in check.subjects[name].extra}
    if not problem.conventions:
        return checks
    # Under another convention other elements may repeat, so a fault must also show where it really is.
    accused = {}
    for quantity, flat in positions.items():
        if (check := checks.get(problem.name(quantity))) and check.subjects[name].blamed:
            moved = np.flatnonzero(flat != problem.positions[quantity])
            worst = np.ravel_multi_index(check.worst["element"], problem.samples[quantity].shape) if check.worst else -1
            some = np.union1d(moved[:: len(moved) // _RETRIED + 1], moved[flat[moved] == worst])
            accused[quantity] = Elements(flat[some], np.asarray(results[quantity])[some])
            del checks[check.name]
    return checks | _at_elements(problem, name, submission, accused, expected.device)


def _at_peaks(problem: SampledProblem, name: str, submission: Submission, device: str) -> dict[str, Check]:
    """Judges the elements outside the sample that are NaN, infinite, or far larger than any within it."""
    suspects = {}
    for quantity, scan in _scans(submission).items():
        if scan.peaks is None:
            continue
        sizes, usual = (
            np.abs(np.asarray(x, complex)) for x in (scan.peaks.values, submission.outcome.results[quantity])
        )
        suspect = ~np.isfinite(sizes) | (sizes > _TOWERING * usual.max(initial=0.0, where=np.isfinite(usual)))
        if suspect.any() and len(usual):
            suspects[quantity] = Elements(scan.peaks.positions[suspect], scan.peaks.values[suspect])
    return _at_elements(problem, name, submission, suspects, device)


def _at_elements(
    problem: SampledProblem,
    name: str,
    submission: Submission,
    elements: Mapping[Quantity, Elements],
    device: str,
    reports: Literal["faults", "unreached", "all"] = "unreached",
) -> dict[str, Check]:
    """Gives each its own reference. A few elements can show a fault, and are too few to clear a check.

    Besides faults, it `reports` elements that are out of reach, or even the checks that pass.
    """
    samples = {}
    for quantity, (positions, _) in elements.items():
        shape, tensor, count = problem.samples[quantity].shape, problem.whole[quantity], len(positions)
        most = MOST_WORK if reports == "unreached" or count == 1 else WORK
        while count and cost(tensor, single_elements(shape, positions[:count]).boxes, None, most) > most:
            count = count // 2 * (reports != "unreached")
            most = MOST_WORK if count == 1 else most
        samples[quantity] = single_elements(shape, positions[:count])
    if not samples:
        return {}
    few = off_kinks(problem.with_samples(samples))
    results = {quantity: own.values[few.samples[quantity].picks] for quantity, own in elements.items()}
    again = replace(submission, outcome=replace(submission.outcome, results=results, failures={}), partial=True)
    with selected_elements():
        checks = _located(record_of(expected_of(few, device), {name: again}, False), few, few.positions)
    for quantity, values in results.items():
        key = problem.name(quantity)
        if not len(values) and reports != "faults":
            unknown = Finding("undecided", detail=_ON_KINK if len(samples[quantity].picks) else _OUT_OF_REACH)
            checks[key] = replace(checks[key], subjects={name: unknown})
        elif not (reports == "all" or checks[key].subjects[name].blamed):
            del checks[key]
    return checks


def _located(record: Record, problem: SampledProblem, positions: Positions) -> dict[str, Check]:
    """The checks by name, with each worst element given by its place in the whole tensor."""
    checks = {check.name: check for check in record.checks}
    for quantity, flat in positions.items():
        check, shape = checks.get(problem.name(quantity)), problem.samples[quantity].shape
        if check and check.worst:
            element = [int(i) for i in np.unravel_index(flat[check.worst["element"][0]], shape)]
            worst = check.worst | {"element": element, "inputs": _inputs_at(problem, quantity, element)}
            checks[check.name] = replace(check, worst=worst)
    return checks


def _inputs_at(problem: SampledProblem, quantity: Quantity, element: Sequence[int]) -> dict[str, Any]:
    roles, box = ("in", "cotangent", "direction")[: quantity.order + 1], tuple(np.array([i]) for i in element)
    return {
        name.removeprefix("in."): (data.block(box) if isinstance(data, Lazy) else data[box]).item()
        for name, data in problem.data.items()
        if name.startswith(roles) and data.shape == problem.samples[quantity].shape and box
    }


def _described(
    check: Check, problem: SampledProblem, quantity: Quantity, submissions: Mapping[str, Submission]
) -> Check:
    """Says how much was seen, and speaks of the whole tensor where a finding speaks of the sample."""
    sample, subjects = problem.samples[quantity], dict(check.subjects)
    count, size = len(sample.picks), problem.whole[quantity].size
    for name, finding in subjects.items():
        scan = _scans(submissions[name]).get(quantity)
        if scan and scan.shape != sample.shape:
            subjects[name] = replace(finding, detail=f"the shape is {list(scan.shape)}, not {list(sample.shape)}")
        elif not count and finding.status == "correct":
            subjects[name] = Finding("undecided", detail=_NO_SAMPLE)
    share = 1 / size if sample.compared == size else 1 - (1 - CONFIDENCE) ** (1 / count) if count else None
    extra = {"elements": size, "compared": sample.compared, "seen_share": share and float(f"{share:.2g}")}
    return replace(check, subjects=subjects, sampled=count, extra=check.extra | extra)
