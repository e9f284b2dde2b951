"""Checks one program file: as a whole in each subject, and step by step."""

import functools
import hashlib
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from gradoracle.adapters.subjects.job import Failure, Outcome
from gradoracle.adapters.subjects.process import ProcessSubject
from gradoracle.adapters.subjects.spec import SubjectError
from gradoracle.adapters.tracing.job import NO_ROOM, ProgramJob
from gradoracle.adapters.tracing.trace import Block, Call
from gradoracle.campaign.pool import GRACE_SECONDS, REFERENCE_TIMEOUT
from gradoracle.campaign.worker import Worker
from gradoracle.judging.submission import Submission
from gradoracle.oracle.errors import CaseError
from gradoracle.oracle.resources.deadline import OutOfTime, deadline
from gradoracle.programs.casting import cast_step
from gradoracle.programs.excuses import excused
from gradoracle.programs.fast_paths import unless_untraced_differs
from gradoracle.programs.running import Run, Subjects, Unrunnable, is_compiled, subjects_of, trace_file
from gradoracle.programs.steps import Judged, StepJudge, differentiated_twice
from gradoracle.programs.tally import Json, Tally, described, place_of, record_for
from gradoracle.programs.task import Task
from gradoracle.programs.whole import judge_whole
from gradoracle.programs.wiring import suspect_in
from gradoracle.records import Check, Finding, Record, Request

T = TypeVar("T")

_ONLY_ROUNDING = "it is rounding, and every step rounds within its budget: the program magnifies their errors"
_EAGER_ONLY = "it is no single case, so only the eager subject that runs the program can judge it by itself"


def check_task(task: Task, worker: Worker) -> Json:
    with subjects_of(worker) as subjects, tempfile.TemporaryDirectory(dir=task.folder) as folder:
        try:
            checking = _checking(task, subjects, folder)
        except Unrunnable as error:
            return unrunnable(task.request, error).to_json()
        except SubjectError as error:
            return refused(task.request, "invalid", str(error)).to_json()
        return checking.record().to_json()


def _checking(task: Task, subjects: Subjects, folder: str) -> "Checking":
    """If a kernel is missing in the dtype of `--cast`, the program runs as written, and each step is cast alone."""
    try:
        return Checking(task, subjects, trace_file(job_for(task, task.paths[0], folder), subjects))
    except Unrunnable as error:
        if not task.cast or error.failure.status != "unsupported" or task.only == "whole" or task.candidate:
            raise
        reason = f"{error.subject} cannot run it in {task.cast}, so each step was cast alone: {error.failure.detail}"
    for subject in (*subjects.worker.subjects, *subjects.started):
        subject.reset()
    job = replace(job_for(task, task.paths[0], folder), cast=None, sends_results=False)
    return Checking(task, subjects, trace_file(job, subjects), uncast=reason)


def job_for(task: Task, path: str, folder: str) -> ProgramJob:
    request, sends = task.request, task.only != "steps"
    weights = {"cotangent": request.cotangent, "direction": request.direction}
    return ProgramJob(
        os.path.abspath(path), folder, request.order, request.seed, cast=task.cast, sends_results=sends, **weights
    )


def refused(request: Request, verdict: str, reason: str) -> Record:
    return record_for(request, Record(request, verdict, reason), None)


def unrunnable(request: Request, error: Unrunnable) -> Record:
    """A crash is the framework's only if it came inside one of its calls. Else the user's code may be the cause."""
    status, detail = error.failure.status, error.failure.detail
    if error.crashed_in:
        api, place = error.crashed_in
        culprit = {**place._asdict(), "case": api, "blame": [error.subject], "severity": "high", "checks": []}
        culprit |= {"verdict": "fault", "reason": f"{error.subject} crashed: {detail}."}
        record = refused(request, "fault", f"{place_of(culprit)} fails: {culprit['reason']}")
        return replace(record, blame=[error.subject], severity="high", extra=record.extra | {"culprits": [culprit]})
    if status == "unsupported":
        return refused(request, "partial", f"{error.subject} cannot run the program: {detail}")
    is_over_limit = status == "timeout" or NO_ROOM in detail or "memory" in detail.partition(":")[0]
    lead = "the program was stopped: " if is_over_limit else "the program crashed: " if status == "crashed" else ""
    return refused(request, "too_large" if is_over_limit else "invalid", lead + detail)


@dataclass(frozen=True)
class Checking:
    task: Task
    subjects: Subjects
    run: Run
    own_framework_only: bool = False
    uncast: str | None = None
    """Why the run is not in the dtype that the task asks for, if it is not."""

    @functools.cached_property
    def _named(self) -> list[ProcessSubject]:
        """By default, the program's own framework alone."""
        if not self.task.names_subjects:
            return [self.run.subject]
        return self.subjects.of(self.run.trace.framework) if self.own_framework_only else self.subjects.worker.subjects

    @property
    def _recorded(self) -> str | None:
        """The subject whose own results the trace holds. A trace is always eager."""
        is_own = self.run.subject in self._named and not is_compiled(self.run.subject)
        return self.run.subject.name if is_own else None

    def record(self) -> Record:
        record = self._record()
        if not (names := self.run.constants):
            return record
        reason = f"{record.reason} The program refuses a gradient for {', '.join(names)}, so none is judged."
        return replace(record, reason=reason, extra=record.extra | {"constant_inputs": names})

    def _record(self) -> Record:
        task, whole, tally, suspect = self.task, None, None, None
        if self.uncast:
            return record_for(task.request, Record(task.request, "partial", self.uncast), self._steps(None))
        if task.only != "steps":
            self.subjects.worker.note(f"{task.name}: the whole")
            try:
                whole = self._whole()
            except Unrunnable as error:
                return unrunnable(task.request, error)
            self.run.outcome.results.clear()
        if task.only != "whole":
            tally = self._steps(whole)
        if whole and tally and self._recorded in whole.blame and not tally.culprits:
            if not (tally.verdicts["not_covered"] or tally.verdicts["undecided"]):
                whole = excused(whole, self._only_rounding)
            suspect = self._suspect(whole)
        return record_for(task.request, whole, tally, suspect)

    def _whole(self) -> Record:
        run, framework, submissions = self.run, self.run.trace.framework, {}
        for subject in self._named:
            if subject.spec.framework != framework:
                failure = Failure("unsupported", f"the program is written for {framework}")
                outcome = Outcome.joined([Outcome(failures={0: failure})], self.task.request.order)
            else:
                outcome = run.outcome if subject.name == self._recorded else run.repeat(subject)
            submissions[subject.name] = Submission(outcome, subject.spec.framework, self._in_float64(subject))
        if self.task.candidate:
            name = Path(self.task.candidate).stem
            submissions[f"{name}.py" if name in submissions else name] = self._candidate(self.task.candidate)
        request, resources = self.task.request, self.subjects.worker.resources
        whole = self._in_time(
            lambda: judge_whole(run.trace, submissions, request, resources, self._recorded), lambda x: x
        )
        return unless_untraced_differs(whole, run, self._recorded)

    def _in_time(self, judge: Callable[[], T], given_up: Callable[[Record], T]) -> T:
        """Gives up on one part before the campaign's clock would end the worker, and lose the other parts with it."""
        worker = self.subjects.worker
        seconds = ((worker.setup.timeout or REFERENCE_TIMEOUT) + GRACE_SECONDS) / 2
        worker.tick()
        try:
            with deadline(seconds):
                return judge()
        except OutOfTime:
            reason = f"the reference takes more than {seconds:g} s of processor time (--timeout)"
            return given_up(Record(self.task.request, "too_large", reason))

    def _candidate(self, path: str) -> Submission:
        subject, candidate = self.run.subject, os.path.abspath(path)
        outcome = self.run.repeat(subject, candidate=candidate)
        if (failure := outcome.failures.get(0)) and failure.status == "error":
            raise Unrunnable(replace(failure, detail=f"the candidate does not run: {failure.detail}"), subject.name)
        return Submission(outcome, subject.spec.framework, self._in_float64(subject, candidate=candidate))

    def _in_float64(self, subject: ProcessSubject, **changes: Any) -> Any:
        """Tells rounding from a wrong formula. Random draws differ between dtypes, so such a program has none."""

        @functools.cache
        def wide(order: int) -> Outcome:
            return self.run.repeat(subject, order=order, cast="float64", **changes)

        def rerun(order: int, moved: Mapping[int, np.ndarray]) -> Outcome:
            return Outcome() if moved else wide(order)

        return None if self.run.trace.draws else rerun

    def _steps(self, whole: Record | None) -> Tally:
        task, worker, trace = self.task, self.subjects.worker, self.run.trace
        judge = StepJudge(task.request, worker.resources, trace.framework, self._recorded)
        digest = hashlib.sha256(repr((self.run.job.path, task.cast, task.request)).encode()).hexdigest()[:6]
        tally = Tally(task.out, f"{Path(self.run.job.path).stem}-{digest}")
        subjects, twice = self._for_steps(whole), differentiated_twice(trace.steps)
        calls = [step for step in trace.steps if isinstance(step, Call)]
        for position, step in enumerate(calls):
            worker.note(f"{task.name}: step {position + 1} of {len(calls)}, {step.place.where or step.case.api}")
            if self._recorded or not isinstance(step, Block):
                judging = functools.partial(judge.judge, step, subjects, step in twice)
                if self.uncast and not isinstance(step, Block):
                    cast = cast_step(step, str(task.cast))
                    judging = functools.partial(replace(judge, recorded=None).judge, cast, subjects, step in twice)
                tally.add(self._in_time(judging, functools.partial(Judged, step, data={})))
            elif whole is None:
                tally.add(judge.judge(replace(step, lacking=_EAGER_ONLY), subjects))
        return tally

    def _for_steps(self, whole: Record | None) -> Sequence[ProcessSubject]:
        """Compiling each step takes long, and says nothing new of a subject that has the whole right."""

        def is_settled(subject: ProcessSubject) -> bool:
            statuses = {check.subjects[subject.name].status for check in whole.checks} if whole else set()
            return is_compiled(subject) and bool(statuses) and statuses <= {"correct", "convention"}

        return [subject for subject in self._named if not is_settled(subject)] or self._named

    def _only_rounding(self, check: Check, subject: str, finding: Finding) -> str | None:
        return _ONLY_ROUNDING if subject == self._recorded and finding.status == "inaccurate" else None

    def _suspect(self, whole: Record) -> Json | None:
        orders = [c.order for c in whole.checks if c.subjects[str(self._recorded)].status == "wrong"]
        try:
            found = suspect_in(self.run.trace, whole.request) if orders and min(orders) == 1 else None
        except CaseError:
            return None
        return found and described(found[0]) | {"what": found[1]}
