"""Runs a program file in the subjects' processes: once with a trace, and again in each other subject."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gradoracle.adapters.case import TensorSpec, substitute
from gradoracle.adapters.front_ends import FRONT_ENDS, binding_of
from gradoracle.adapters.slot import Slot
from gradoracle.adapters.subjects.job import Failure, JobFailed, Outcome
from gradoracle.adapters.subjects.process import ProcessSubject
from gradoracle.adapters.subjects.spec import SubjectSpec
from gradoracle.adapters.tracing.job import RUNNING, ProgramJob, Traced, received
from gradoracle.adapters.tracing.trace import Call, Place, Trace
from gradoracle.adapters.tracing.weights import Link
from gradoracle.campaign.worker import Worker
from gradoracle.oracle.errors import CaseError
from gradoracle.programs.task import framework_in

MOST_OPENINGS = 3
"""How often a program is traced again, with the calls opened whose arguments the catalogue does not model."""
PROGRAM_TIMEOUT = 600.0
"""Without `--timeout`. A pass through a large model on one thread takes longer than any one case."""
HANGS_AFTER = 20
"""Times the traced forward pass. A run that is stopped sooner may only be slow."""
_COMPILED = {"compile", "static", "cinn"}


class Unrunnable(Exception):
    def __init__(self, failure: Failure, subject: str, crashed_in: tuple[str, Place] | None = None) -> None:
        super().__init__(failure.detail)
        self.failure, self.subject, self.crashed_in = failure, subject, crashed_in


@dataclass(frozen=True)
class Run:
    job: ProgramJob
    subject: ProcessSubject
    trace: Trace
    links: list[Link]
    outcome: Outcome
    seconds: float
    """Of the traced forward pass, by the clock."""
    constants: list[str]

    def repeat(self, subject: ProcessSubject, **changes: Any) -> Outcome:
        """The same inputs, weights and cotangents, in the subject's own mode."""
        job = replace(self.job, apis=None, given=replace(self.trace, steps=[], outputs=[]), mapping={}, **changes)
        parts: list[Outcome] = []
        try:
            for part in subject.stream(job):
                parts.append(part)
        except JobFailed as failed:
            parts.append(
                Outcome(failures={min(len(parts), job.order): _unless_slow(failed.failure, subject, self.seconds)})
            )
        return received(parts, job.order)


def _unless_slow(failure: Failure, subject: ProcessSubject, seconds: float) -> Failure:
    if failure.status != "timeout" or subject.timeout >= HANGS_AFTER * seconds:
        return failure
    return Failure("error", f"{failure.detail}, but the traced forward pass took {seconds:.2g} s itself (--timeout)")


def is_compiled(subject: ProcessSubject) -> bool:
    return not _COMPILED.isdisjoint(subject.spec.modes)


@dataclass
class Subjects:
    """A worker's subjects, and any more that a program turns out to need."""

    worker: Worker
    started: list[ProcessSubject] = field(default_factory=list)

    def of(self, framework: str) -> list[ProcessSubject]:
        """The eager ones first."""
        setup = self.worker.setup
        found = [x for x in (*self.worker.subjects, *self.started) if x.spec.framework == framework]
        if not found:
            limits = {"max_memory": setup.max_memory, "verbose": setup.verbose, "plugins": setup.plugins}
            found = [ProcessSubject(SubjectSpec(framework, framework), setup.timeout or PROGRAM_TIMEOUT, **limits)]  # type: ignore[arg-type]
            found[0].on_wait = self.worker.tick
            self.started += found
        return sorted(found, key=is_compiled)


@contextlib.contextmanager
def subjects_of(worker: Worker) -> Iterator[Subjects]:
    """Afterwards nothing of the user's code is left in any of them."""
    subjects = Subjects(worker)
    for subject in worker.subjects:
        subject.timeout = worker.setup.timeout or PROGRAM_TIMEOUT
    try:
        yield subjects
    finally:
        for subject in subjects.started:
            subject.close()
        for subject in worker.subjects:
            subject.reset()


def trace_file(job: ProgramJob, subjects: Subjects) -> Run:
    """Raises Unrunnable."""
    named = subjects.worker.subjects
    framework = framework_in(job.path, named[0].spec.framework if named else "torch")
    run = _traced(replace(job, apis=apis_of(framework)), subjects.of(framework)[0])
    if isinstance(run, str):
        run = _traced(replace(job, apis=apis_of(run)), subjects.of(run)[0])
    for _ in range(MOST_OPENINGS):
        if isinstance(run, str) or not (refused := refused_in(run.trace.all_steps())):
            break
        run.subject.reset()
        run = _traced(replace(run.job, apis=(run.job.apis or frozenset()) - refused), run.subject)
    if isinstance(run, str):
        raise Unrunnable(Failure("error", "the program mixes Torch's tensors with Paddle's"), framework)
    return run


@functools.cache
def apis_of(framework: str) -> frozenset[str]:
    return frozenset(FRONT_ENDS[framework].bindings())


def refused_in(steps: Sequence[Any]) -> set[str]:
    """The APIs that the catalogue has, but not with the arguments of some step. Their insides may be covered."""
    refused: set[str] = set()
    for step in steps:
        if type(step) is not Call or step.creates or step.case.api in refused or not _can_open(step.case.api):
            continue
        if step.lacking or not _translates(step):
            refused.add(step.case.api)
    return refused


def _can_open(api: str) -> bool:
    return api in apis_of(api.partition(".")[0]) and ".ops." not in api and "._C_ops." not in api


def _translates(step: Call) -> bool:
    def slot(spec: TensorSpec) -> Slot:
        return Slot(spec, source=step.inputs[spec.position].data.values)

    try:
        binding_of(step.case.api).bind(*substitute((step.case.args, step.case.kwargs), TensorSpec, slot))
    except CaseError:
        return False
    return True


def _traced(job: ProgramJob, subject: ProcessSubject) -> Run | str:
    """Or the name of the framework that the program is really written for."""
    traced: Traced | None = None
    parts: list[Outcome] = []
    other, seconds = None, 0.0
    try:
        for message in subject.stream(job):
            if isinstance(message, Traced):
                traced, seconds = message, seconds or message.seconds
            elif isinstance(message, Outcome):
                parts.append(message)
            else:
                other = message
    except JobFailed as failed:
        if traced is None:
            raise Unrunnable(failed.failure, subject.name, _call_under_way(job, failed.failure)) from None
        parts.append(Outcome(failures={min(len(parts), job.order): _unless_slow(failed.failure, subject, seconds)}))
    if traced is None:
        return str(other)
    return Run(job, subject, traced.trace, traced.links, received(parts, job.order), seconds, traced.constants)


def _call_under_way(job: ProgramJob, failure: Failure) -> tuple[str, Place] | None:
    path = Path(job.folder, RUNNING)
    lines = (
        path.read_text(errors="replace").rstrip(" ").split("\n")
        if failure.status == "crashed" and path.exists()
        else []
    )
    return (lines[0], Place(*lines[1:])) if len(lines) == 3 else None
