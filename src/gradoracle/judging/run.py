"""Runs the subjects on one case and rules on what they return."""

import gc
import logging
import time
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from gradoracle.adapters.case import Case
from gradoracle.adapters.caseline import parse
from gradoracle.adapters.subjects.job import Outcome, Subject
from gradoracle.adapters.subjects.spec import SubjectError
from gradoracle.cases.build import prepare
from gradoracle.judging.expected import Expected, expected_of
from gradoracle.judging.fused import is_worth_fusing, passing_record
from gradoracle.judging.large_matrices import by_residuals, has_large_matrices
from gradoracle.judging.sampled import arbitrate_sample, framework_of, runs_on_host
from gradoracle.judging.slowness import unless_slow
from gradoracle.judging.status import Submission
from gradoracle.judging.tight import is_tight, tight_record
from gradoracle.judging.verdict import record_of
from gradoracle.oracle import dtypes
from gradoracle.oracle.errors import CaseError, TooLarge
from gradoracle.oracle.footprint import peak_bytes
from gradoracle.oracle.resources.limits import allowed_memory, memory_limit, refuse
from gradoracle.problem import Problem
from gradoracle.records import Record, Request, Resources
from gradoracle.sampling.problem import SampledProblem, deferred
from gradoracle.sampling.room import require_room_for_inputs

MOST_HELD = 20_000
"""Elements, in the tensors of a case that may wait between its stages, beside others."""

_SLOW = 2.0
"""Seconds."""

T = TypeVar("T")
Staged = Generator[None, None, T]


def arbitrate_case(
    request: Request,
    subjects: Sequence[Subject],
    resources: Resources = Resources(),  # noqa: B008 (frozen)
    case: Case | None = None,
    given: Mapping[Any, np.ndarray] | None = None,
    diagnose: bool = True,
) -> Record:
    """Whatever goes wrong with the case is its verdict. Only a subject that cannot start raises."""
    return completed(arbitrate_in_stages(request, subjects, resources, case, given, diagnose))


def arbitrate_in_stages(
    request: Request,
    subjects: Sequence[Subject],
    resources: Resources,
    case: Case | None = None,
    given: Mapping[Any, np.ndarray] | None = None,
    diagnose: bool = True,
) -> Staged[Record]:
    """`arbitrate_case`, with pauses in which other cases may use the subjects. A large case makes none."""

    def stages() -> Staged[Record]:
        problem = prepare_any_size(request, subjects, case, given)
        if isinstance(problem, SampledProblem):
            return arbitrate_sample(problem, subjects, resources.device, diagnose, screens=True)
        if _elements(problem) > MOST_HELD:
            return arbitrate_problem(problem, subjects, resources.device, diagnose)
        yield
        outcomes, expected = _run_beside_reference(problem, subjects, resources.device)
        yield
        return arbitrate_outcomes(problem, subjects, outcomes, expected, resources.device, diagnose)

    running, seconds = stages(), 0.0
    while True:
        start, record = time.perf_counter(), None
        try:
            with memory_limit(resources.max_memory):
                next(running)
        except StopIteration as end:
            record = end.value
        except SubjectError:
            raise
        except Exception as error:
            record = Record(request, *refusal(error))
        seconds += time.perf_counter() - start
        if record:
            if seconds > _SLOW:  # its arrays lie in cycles, and would count against the next case's memory
                gc.collect()
            return replace(record, seconds=seconds)
        yield


def completed(stages: Staged[T]) -> T:
    try:
        while True:
            next(stages)
    except StopIteration as end:
        return end.value


def prepare_any_size(
    request: Request,
    subjects: Sequence[Subject],
    case: Case | None = None,
    given: Mapping[Any, np.ndarray] | None = None,
) -> Problem:
    """`prepare`, for `arbitrate_problem`. What is too large to judge whole is a `SampledProblem`, if it may be."""
    case = case or parse(request.case)
    if not isinstance(request.sample, int):
        try:
            return _within_memory(prepare(request, case, given))
        except TooLarge:
            if request.sample == "all":
                raise
    require_room_for_inputs(case.tensors, all(map(runs_on_host, subjects)))
    return deferred(request, case, given)


def _within_memory(problem: Problem) -> Problem:
    nodes = list(problem.nodes.values())
    if (needed := peak_bytes(nodes, allowed_memory(), problem.precision == "float64")) > allowed_memory():
        refuse("judging the whole case", needed)
    return problem


def _elements(problem: Problem) -> int:
    return sum(x.size for x in (*problem.inputs, *problem.quantities.values()))


def _has_own_route(problem: Problem) -> bool:
    return _elements(problem) > MOST_HELD and (is_tight(problem) or has_large_matrices(problem))


def refusal(error: Exception) -> tuple[str, str]:
    """The verdict and the reason for a case that raised."""
    if isinstance(error, CaseError):
        return error.verdict, str(error)
    if isinstance(error, MemoryError):
        return "too_large", "the case ran out of memory"
    logging.getLogger("gradoracle").debug("internal error", exc_info=error)
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    place = f" (in {trace.tb_frame.f_globals.get('__name__')}, line {trace.tb_lineno})" if trace else ""
    return "internal_error", f"{type(error).__name__}: {error}{place}"


def arbitrate_problem(
    problem: Problem, subjects: Sequence[Subject], device: str = "auto", diagnose: bool = True
) -> Record:
    if isinstance(problem, SampledProblem):
        return arbitrate_sample(problem, subjects, device, diagnose)
    outcomes, expected = _run_beside_reference(problem, subjects, device)
    return arbitrate_outcomes(problem, subjects, outcomes, expected, device, diagnose)


def _run_beside_reference(
    problem: Problem, subjects: Sequence[Subject], device: str
) -> tuple[list[Outcome], Expected | None]:
    job = problem.job()
    for subject in subjects:
        subject.submit(job)
    try:
        expected = None if is_worth_fusing(problem) or _has_own_route(problem) else expected_of(problem, device)
    finally:
        outcomes = [subject.collect() for subject in subjects]
    return outcomes, expected


def arbitrate_outcomes(
    problem: Problem,
    subjects: Sequence[Subject],
    outcomes: Sequence[Outcome],
    expected: Expected | None = None,
    device: str = "auto",
    diagnose: bool = True,
) -> Record:
    """Rules on what the subjects have returned."""
    submissions = {
        subject.name: Submission(
            unless_slow(outcome, subject, problem.quantities),
            framework_of(subject),
            partial(_in_float64, subject, problem),
        )
        for subject, outcome in zip(subjects, outcomes, strict=True)
    }
    if expected is None and (record := passing_record(problem, submissions, device)):
        return record
    if expected is None and _has_own_route(problem):
        if has_large_matrices(problem) and (record := by_residuals(problem, submissions, device, diagnose)):
            return record
        if is_tight(problem):
            return tight_record(problem, submissions, device, diagnose)
    return record_of(expected or expected_of(problem, device), submissions, diagnose)


def _in_float64(subject: Subject, problem: Problem, order: int, moved: Mapping[int, np.ndarray]) -> Outcome:
    def widened(array: np.ndarray) -> np.ndarray:
        if not dtypes.is_floating(array.dtype.name):
            return array
        return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)

    job = problem.job()
    subject.submit(
        replace(
            job,
            order=order,
            tensors=[widened(moved.get(k, array)) for k, array in enumerate(job.tensors)],
            cotangents={k: widened(g) for k, g in job.cotangents.items()},
            directions={k: widened(v) for k, v in job.directions.items()},
        )
    )
    return subject.collect()
