"""Judges each step by itself, on the tensors and cotangents that it really had. Errors do not add up that way."""

import collections
import contextlib
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gradoracle.adapters.caseline import spell
from gradoracle.adapters.subjects.job import Outcome, Subject
from gradoracle.adapters.subjects.scanning import ScanJob
from gradoracle.adapters.subjects.spec import SubjectError
from gradoracle.adapters.tracing.trace import Block, Call, PullBack, Step, Value
from gradoracle.cases.build import prepare
from gradoracle.judging import fused
from gradoracle.judging.run import arbitrate_problem, prepare_any_size, refusal
from gradoracle.judging.slowness import unless_slow
from gradoracle.judging.submission import Submission
from gradoracle.oracle import certify, dtypes, graph
from gradoracle.oracle.comparison.subgradients import shares_in
from gradoracle.oracle.errors import CaseError, TooLarge
from gradoracle.oracle.quantity import Quantity
from gradoracle.oracle.resources.limits import memory_limit, reference_limit
from gradoracle.oracle.scans import is_scan, scanning
from gradoracle.problem import Problem
from gradoracle.programs.drift import most_terms
from gradoracle.programs.excuses import concluded, excused
from gradoracle.programs.graph import needed_for
from gradoracle.programs.problems import Definition, step_alone
from gradoracle.programs.staged_whole import judge_in_stages
from gradoracle.programs.stages import can_be_staged
from gradoracle.programs.whole import judge_definition
from gradoracle.programs.work import largest_in, work_of
from gradoracle.records import Record, Request, Resources
from gradoracle.sampling.problem import deferred

STEP_MEMORY = 2 << 30
"""Without `--max-memory`, a step that needs more is judged on a sample."""
LEAST_STREAMED = 10_000
LEAST_SAMPLED = 2**18
MOST_STREAMED = 10_000_000
LEAST_COMPILED = 3e7
"""In elements. A program has many shapes, and compiling for each takes seconds."""
MOST_STREAMED_WORK = 1e9
SLIGHT_EXCESS = 4
"""In budgets."""
IN_LINE = 0.5
"""The worst error of a sum of n terms is about this many times √n budgets."""
_SLIGHT = "it is beyond the budget with the real cotangent, as long sums can be, and not with a random one"
_RECURRENT = re.compile(r"lstm|gru|rnn", re.IGNORECASE)


@dataclass(frozen=True)
class Judged:
    step: Call
    record: Record
    data: dict[str, np.ndarray]
    """Of a fault: its tensors, by their names in a golden file."""


@dataclass(frozen=True)
class StepJudge:
    request: Request
    resources: Resources
    framework: str
    recorded: str | None
    """The name of the subject whose results the trace holds. None if it ran in another mode than it is judged in."""
    diagnoses: bool = True

    def judge(self, step: Call, subjects: Sequence[Subject], is_differentiated_twice: bool = False) -> Judged:
        order = 2 if is_differentiated_twice and self.request.order else self.request.order
        request = replace(self.request, case=spell(step.case), order=order)
        if step.lacking:
            return Judged(step, Record(request, "not_covered", step.lacking), {})
        if isinstance(step, Block):
            return self._block(step, request)
        cotangents = {f"cotangent.{k}": x.cotangent.values() for k, x in enumerate(step.outputs) if x and x.cotangent}
        judged = self._case(step, subjects, request, cotangents)
        if cotangents and _wants_other_cotangents(judged.record):
            again = self._case(step, subjects, request, {})
            return judged if again.record.verdict == "undecided" else again
        if cotangents and _is_slight(judged.record, step):
            confirmed = replace(self, diagnoses=False)._case(step, subjects, request, {}).record.blame
            record = excused(judged.record, lambda check, name, finding: None if name in confirmed else _SLIGHT)
            return replace(judged, record=record)
        return judged

    def _case(self, step: Call, subjects: Sequence[Subject], request: Request, cotangents: dict[str, Any]) -> Judged:
        given = {k: value.data.values() for k, value in enumerate(step.inputs)} | cotangents
        request = request if any(spec.needs_gradient for spec in step.case.tensors) else replace(request, order=0)
        size = largest_in(step)
        may_sample = request.sample == "auto"
        is_sampled = size > (MOST_STREAMED if may_sample else request.sample if request.sample != "all" else math.inf)  # type: ignore[operator]
        try:
            with memory_limit(self.resources.max_memory):
                if judged := self._scanned(step, subjects, request, given):
                    return judged
                streamed = None if size < LEAST_STREAMED or is_sampled else self._run(step, subjects, request, given)
                if streamed and (record := fused.passing_record(*streamed, self.resources.device, LEAST_COMPILED)):
                    return Judged(step, record, {})
            if may_sample and size >= LEAST_SAMPLED:
                # The finer tests take minutes on so many elements. A sample will do if none is outside its budget.
                with contextlib.suppress(TooLarge) if streamed else contextlib.nullcontext():
                    judged = self._on_sample(step, subjects, request, given)
                    if judged.record.blame or not streamed or self._is_within_budgets(*streamed):
                        return judged
            del streamed
            return self._closely(step, subjects, request, given)
        except SubjectError:
            raise
        except Exception as error:
            return Judged(step, Record(request, *refusal(error)), {})

    def _scanned(self, step: Call, subjects: Sequence[Subject], request: Request, given: Any) -> Judged | None:
        """A recurrent layer on a long sequence is a program in itself, and like one has an estimated reference."""
        if not _RECURRENT.search(step.case.api) or request.order > 1:
            return None
        with scanning(request.allow), certify.estimating():
            problem = prepare(request, step.case, given)
            if not any(map(is_scan, graph.walk(output.tensor.re for output in problem.outputs if output))):
                return None
            return self._arbitrated(step, subjects, problem)

    def _is_within_budgets(self, problem: Problem, submissions: Mapping[str, Submission]) -> bool:
        """Where the gradient rests on ties, only the closer look at the sample can tell."""
        has_ties = bool(shares_in(list(problem.nodes.values())))
        return has_ties or fused.within_budgets(problem, submissions, self.resources.device, LEAST_COMPILED)

    def _run(
        self, step: Call, subjects: Sequence[Subject], request: Request, given: Any
    ) -> tuple[Problem, dict[str, Submission]] | None:
        """For the streamed pass, which shows at any size that a step is plainly right, as most are."""
        try:
            problem = prepare(request, step.case, given)
            if request.sample == "auto" and work_of(graph.walk(problem.nodes.values())) > MOST_STREAMED_WORK:
                return None
            job, heard = problem.job(), self._heard(subjects, step, problem)
        except TooLarge:
            return None
        for subject in heard:
            subject.submit(job)
        return problem, {subject.name: Submission(subject.collect()) for subject in heard}

    def _on_sample(self, step: Call, subjects: Sequence[Subject], request: Request, given: Any) -> Judged:
        """No sample reaches a result that depends on every element, such as a norm. A stage does."""
        try:
            judged = self._closely(step, subjects, request, given, on_sample=True)
        except TooLarge:
            if staged := self._as_stage(step, subjects, request, given):
                return staged
            raise
        unreached = {check.name for check in judged.record.checks if check.sampled == 0 and not check.order}
        if not (unreached and (staged := self._as_stage(step, subjects, replace(request, order=0), given))):
            return judged
        found = {check.name: check for check in staged.record.checks if check.name in unreached}
        checks = [found.get(check.name, check) for check in judged.record.checks]
        return Judged(step, concluded(judged.record, checks), judged.data or staged.data)

    def _as_stage(self, step: Call, subjects: Sequence[Subject], request: Request, given: Any) -> Judged | None:
        with memory_limit(self.resources.max_memory), contextlib.suppress(CaseError):
            problem = deferred(request, step.case, given)
            definition = step_alone(step, problem)
            if request.strict or not (definition and can_be_staged(definition)):
                return None
            job, outcomes = problem.job(), {}
            for subject in self._heard(subjects, step, problem):
                subject.submit(job)
                outcomes[subject.name] = unless_slow(subject.collect(), subject, problem.whole)
            record = judge_in_stages(definition, outcomes, request, None)
            return Judged(step, record, problem.data if record.blame else {})
        return None

    def _closely(
        self, step: Call, subjects: Sequence[Subject], request: Request, given: Any, on_sample: bool = False
    ) -> Judged:
        with memory_limit(self.resources.max_memory), reference_limit(self.resources.max_memory or STEP_MEMORY):
            if on_sample:
                problem: Problem = deferred(request, step.case, given)
            else:
                problem = prepare_any_size(request, subjects, step.case, given)
            return self._arbitrated(step, subjects, problem)

    def _arbitrated(self, step: Call, subjects: Sequence[Subject], problem: Problem) -> Judged:
        record = arbitrate_problem(problem, self._heard(subjects, step, problem), self.resources.device, self.diagnoses)
        return Judged(step, record, problem.data if record.blame else {})

    def _heard(self, subjects: Sequence[Subject], step: Call, problem: Problem) -> list[Subject]:
        return [_AsRun(subject, step, problem) if subject.name == self.recorded else subject for subject in subjects]

    def _block(self, block: Block, request: Request) -> Judged:
        inputs = list(dict.fromkeys(block.inputs))
        pairs = [(x, result) for x, result in zip(block.outputs, block.results, strict=False) if x and result]
        outputs, results = [output for output, _ in pairs], [result for _, result in pairs]
        outcome = Outcome({Quantity("out", k): value.data.values() for k, value in enumerate(outputs)})
        cotangents = {k: x.cotangent for k, x in enumerate(outputs) if x.cotangent and block.gradients is not None}
        for value, gradient in zip(block.inputs, block.gradients or (), strict=False):
            if value.tracked and gradient is not None:
                quantity, own = Quantity("grad", inputs.index(value)), _in_dtype_of(value, gradient.values())
                earlier = outcome.results.get(quantity)
                outcome.results[quantity] = own if earlier is None else earlier + own
        sources = {f"input.{block.inputs.index(value)}": value for value in inputs}
        definition = Definition(block.case.api, sources, block.body, results, cotangents, {})
        submissions = {self.recorded or self.framework: Submission(outcome, self.framework)}
        record = judge_definition(
            definition, submissions, replace(request, order=min(request.order, 1)), self.resources
        )
        data = {f"in.{name}": value.data.values() for name, value in sources.items() if record.blame}
        return Judged(block, record, data | {f"cotangent.{k}": g.values() for k, g in cotangents.items() if data})


class _AsRun:
    """A subject whose forward results are those of the program's own run. Only its backward is run again."""

    def __init__(self, subject: Subject, step: Call, problem: Problem) -> None:
        self.name, self.spec, self._subject = subject.name, getattr(subject, "spec", None), subject
        is_canonical = any(output and output.canonical for output in problem.outputs)
        self._outputs = [] if is_canonical else step.outputs
        self.takes_any_job = getattr(subject, "takes_any_job", False)

    def submit(self, job: Any) -> None:
        self._scanned = job.scanned if isinstance(job, ScanJob) else lambda outcome: outcome
        self._subject.submit(job)

    def collect(self) -> Outcome:
        outcome, outputs, self._outputs = self._subject.collect(), self._outputs, []  # later jobs have other inputs
        for position, value in enumerate(outputs):
            quantity = Quantity("out", position)
            again = outcome.results.get(quantity)
            if not value or again is None:
                continue
            if (outcome.extra.get(quantity, again).shape, again.dtype.name) == (value.shape, value.dtype):
                own = self._scanned(Outcome({quantity: value.data.values()}))
                outcome.results |= own.results
                outcome.extra |= own.extra
        return outcome


def _wants_other_cotangents(record: Record) -> bool:
    """Real cotangents can cancel, as those before a batch norm do. And an output may take none by our definition."""
    judged = [check for check in record.checks if check.order and check.sampled != 0]
    findings = [finding for check in judged for finding in check.subjects.values()]
    is_open = record.verdict == "undecided" and any(finding.status == "undecided" for finding in findings)
    return is_open or (record.verdict == "invalid" and "cotangent" in record.reason)


def _is_slight(record: Record, step: Call) -> bool:
    """Real cotangents come in long runs of nearly one value, as after a mean, or tiny beside their neighbours.

    The errors of a sum of n terms then add up in line: up to √n times as much as by chance, even where the runs cancel.
    """
    faults = [(check, finding) for check in record.checks for finding in check.subjects.values() if finding.blamed]
    if not (faults and all(check.order and finding.budget_used for check, finding in faults)):
        return False
    terms = _terms_in(step, record.request)
    return all(
        (finding.status == "inaccurate" and used <= SLIGHT_EXCESS) or used <= math.sqrt(terms[check.name]) * IN_LINE
        for check, finding in faults
        if (used := finding.budget_used)
    )


def _terms_in(step: Call, request: Request) -> Mapping[str, int]:
    """For each quantity, the most terms that a kernel could add up in a row."""
    found = collections.defaultdict[str, int](int)
    with contextlib.suppress(CaseError):
        problem = deferred(request, step.case, {k: value.data.values() for k, value in enumerate(step.inputs)})
        for quantity, tensor in problem.whole.items():
            found[problem.name(quantity)] = min(most_terms(tensor.re), largest_in(step))
    return found


def _in_dtype_of(value: Value, gradient: np.ndarray) -> np.ndarray:
    """As autograd does to what a custom backward returns."""
    real = gradient.real if gradient.dtype.kind == "c" and value.dtype not in dtypes.COMPLEXES else gradient
    return dtypes.rounded(real, value.dtype)


def differentiated_twice(steps: Sequence[Step]) -> set[Step]:
    """Those between the ends of a gradient that the program takes and keeps. Their second order is in use."""
    found: set[Step] = set()
    for position, inner in enumerate(steps):
        if isinstance(inner, PullBack) and not inner.frozen:
            reached = set(inner.wrt)
            for step in needed_for(steps[:position], inner.of):
                if not reached.isdisjoint(step.inputs):
                    reached.update(filter(None, step.outputs))
                    found.add(step)
    return found
