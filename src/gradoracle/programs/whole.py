"""Judges a program as one graph. That sees what no step shows: autograd's wiring, views and compilers."""

import contextlib
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import fields, replace
from functools import partial

import numpy as np

from gradoracle.adapters.subjects.job import Outcome
from gradoracle.adapters.tracing.spool import Spool
from gradoracle.adapters.tracing.trace import Trace
from gradoracle.judging import fused
from gradoracle.judging.expected import expected_of, precision_of
from gradoracle.judging.run import refusal
from gradoracle.judging.sampled import record_of_sample, scan_job
from gradoracle.judging.submission import Submission
from gradoracle.judging.verdict import record_of
from gradoracle.oracle import certify, dtypes, graph
from gradoracle.oracle.budget.elementwise import budgets_of
from gradoracle.oracle.errors import CaseError, TooLarge, require
from gradoracle.oracle.footprint import peak_bytes
from gradoracle.oracle.operator import Convention
from gradoracle.oracle.resources.limits import allowed_memory, deferring, memory_limit, refuse
from gradoracle.oracle.scans import scanning
from gradoracle.problem import Problem
from gradoracle.programs.branches import has_choices, within_flips
from gradoracle.programs.draws import may_be_other_draws
from gradoracle.programs.estimates import scaled_beyond_budgets
from gradoracle.programs.excuses import FREE_FORM, blamed_in, concluded, excused
from gradoracle.programs.graph import located, needed_for
from gradoracle.programs.problems import Definition, problem_of
from gradoracle.programs.staged_whole import MAY_BE_CONVENTION, judge_in_stages, unjudged_gradients
from gradoracle.programs.stages import Estimate, can_be_staged
from gradoracle.programs.work import largest_in
from gradoracle.records import Check, Finding, Record, Request, Resources
from gradoracle.sampling.choice import cost
from gradoracle.sampling.problem import SampledProblem, sampled

MOST_STEPS_AS_ONE = 48
MOST_STEPS_SAMPLED = 32
MOST_AS_ONE = 4e5
"""These sizes count the largest tensor of each step."""
MOST_STAGED = 6e8
LARGEST_STAGED = 5e7
SAMPLE = 1024
LOCAL_WORK = 3e6
"""In pointwise steps."""
LARGE_WORK = 5e6
"""In scalar operations. Past it, explaining a fault on every element takes many seconds."""
MOST_ELEMENTS = 3e9
"""Of all the nodes together: a few minutes."""
MOST_DIAGNOSED_TENSORS = 8
"""A diagnosis runs the graph again for each tensor."""
_FLIPS = "rounding decides a branch here, such as a ReLU's side or a maximum, and the difference is no more than that"
_MAY_FLIP = "rounding may decide a maximum here, and the program is too large to try how much that could change"
_OTHER_DRAWS = "the program is random, and this subject may have drawn other numbers"


def judge_definition(
    definition: Definition,
    submissions: Mapping[str, Submission],
    request: Request,
    resources: Resources,
    recorded: str | None = None,
) -> Record:
    """Whatever goes wrong is the verdict. `recorded` names the subject whose own run the steps are."""
    try:
        with memory_limit(resources.max_memory), scanning(request.allow):
            *first, last = _ways(definition, submissions, request, resources.device, recorded)
            for way in first:
                with contextlib.suppress(TooLarge):
                    return way()
            return last()
    except CaseError as error:
        return Record(request, error.verdict, located(error), operator=definition.name)
    except Exception as error:
        return Record(request, *refusal(error), operator=definition.name)


def judge_whole(
    trace: Trace,
    submissions: Mapping[str, Submission],
    request: Request,
    resources: Resources,
    recorded: str | None = None,
) -> Record:
    record = judge_definition(Definition.of(trace), submissions, request, resources, recorded)
    outputs = [check for check in record.checks if not check.order]
    if not trace.draws:
        return record
    is_other, others = may_be_other_draws(trace, request), set()
    for name in {name for check in outputs for name in blamed_in(check.subjects)} - {recorded}:
        is_well_formed = all(check.subjects[name].max_ulp is not None for check in outputs)
        others |= {name} if is_well_formed and is_other(submissions[name].outcome) else set()
    return excused(record, lambda check, name, finding: _OTHER_DRAWS if name in others else None)


def _ways(
    definition: Definition, submissions: Mapping[str, Submission], request: Request, device: str, recorded: str | None
) -> list[Callable[[], Record]]:
    """To try in this order. One graph has the finest tests, and stages cost the least for each element."""
    steps = needed_for(definition.steps, definition.results)
    outcomes = {name: submission.outcome for name, submission in submissions.items()}
    as_one = partial(_judged, definition, submissions, request, device)
    in_stages = partial(judge_in_stages, definition, outcomes, request, recorded)
    elements, is_shallow = sum(map(largest_in, steps)), len(steps) <= MOST_STEPS_AS_ONE

    def stages_first() -> Record:
        record = in_stages()
        details = {finding.detail for check in record.checks for finding in check.subjects.values()}
        with contextlib.suppress(TooLarge):
            return as_one() if is_shallow and MAY_BE_CONVENTION in details else record
        return record

    if isinstance(request.sample, int) or request.strict or not can_be_staged(definition):
        return [as_one]
    if elements > MOST_STAGED or max(map(largest_in, steps), default=0) > LARGEST_STAGED:
        require(request.sample != "all", "it is too large to judge as a whole without a sample", TooLarge)
        others, sample = set(submissions) - {recorded}, partial(_by_samples, definition, submissions, request, device)

        def sample_first() -> Record:
            require(_is_local(definition, request), "each element depends on too many others", TooLarge)
            record = sample()
            if _is_blunt(record, others):
                with contextlib.suppress(TooLarge):
                    return _merged(record, judge_in_stages(definition, outcomes, replace(request, order=0), recorded))
            return record

        staging: list[Callable[[], Record]] = [in_stages] * bool(others or elements <= MOST_STAGED)
        if len(steps) <= MOST_STEPS_SAMPLED:
            return [sample_first, *staging, sample]
        require(staging, "it is too large to judge as a whole, and too deep for a sample", TooLarge)
        return staging
    is_narrow = any(value.dtype in ("float16", "bfloat16") for value in definition.results)
    needs_one = is_narrow or request.order > 1
    return [as_one, in_stages] if is_shallow and (elements <= MOST_AS_ONE or needs_one) else [stages_first]


@certify.estimating()
def _is_local(definition: Definition, request: Request) -> bool:
    """Whether an element of each output is cheap. After a batch norm, one needs a good part of the whole program."""
    with deferring():
        outputs = [output.tensor for output in problem_of(definition, replace(request, order=0))[0].outputs if output]
        return all(cost(x, [(np.zeros(1, np.intp),) * x.ndim], None, LOCAL_WORK) < math.inf for x in outputs if x.size)


def _is_blunt(record: Record, subjects: Collection[str]) -> bool:
    """Whether one of them could have an output that is too large by a factor which stages would find."""
    findings = [
        (check.subjects[name], check.dtype)
        for check in record.checks
        for name in subjects
        if not check.order and check.sampled and check.dtype in dtypes.FLOATS and name not in record.blame
    ]
    return any(f.extra.get("resolution", 0.0) > dtypes.unit_roundoff(dtype) ** 0.5 for f, dtype in findings)


def _by_samples(definition: Definition, submissions: Mapping[str, Submission], request: Request, device: str) -> Record:
    """The outputs come first. Explaining a fault takes long in the gradients, and a wrong output needs no more."""

    def judged(names: Iterable[str], order: int) -> Record:
        own = {}
        for name in names:
            outcome = submissions[name].outcome
            results = {quantity: x for quantity, x in outcome.results.items() if quantity.order <= order}
            own[name] = Submission(replace(outcome, results=results), submissions[name].framework)
        return _judged(definition, own, replace(request, order=order, sample=SAMPLE), device)

    record = judged(submissions, 0)
    outcomes = {name: submission.outcome for name, submission in submissions.items()}
    gradients = unjudged_gradients(definition, outcomes, request, record.blame)
    record = concluded(replace(record, request=request), [*record.checks, *gradients.values()])
    if gradients and (rest := [name for name in submissions if name not in record.blame]):
        with contextlib.suppress(TooLarge):
            return _merged(record, judged(rest, request.order))
    return record


@certify.estimating()
def _judged(definition: Definition, submissions: Mapping[str, Submission], request: Request, device: str) -> Record:
    is_within_reach = not isinstance(request.sample, int)
    try:
        with contextlib.nullcontext() if is_within_reach else deferring():
            problem, built = problem_of(definition, request)
    except TooLarge:
        if request.sample != "auto":
            raise
        with deferring():
            (problem, built), is_within_reach = problem_of(definition, request), False
    flowing = {k for k, value in enumerate(definition.results) if value in built.flowing}
    for submission in submissions.values():
        submission.outcome.detached &= flowing  # an output that the program itself detaches hides no gradient
    record = _in_full(problem, submissions, device) if is_within_reach else _on_sample(problem, submissions, device)
    if not record.blame:
        return record
    record = replace(record, checks=[_with_own_data_only(check) for check in record.checks])
    is_flip = within_flips(definition, problem)
    quantities = {problem.name(quantity): quantity for quantity in problem.quantities} if is_within_reach else {}

    def excuse(check: Check, subject: str, finding: Finding) -> str | None:
        if finding.max_ulp is None:  # a crash, or a wrong shape
            return None
        if built.has_free_form:
            return FREE_FORM
        if not is_within_reach:
            return _MAY_FLIP if check.order and has_choices(problem) else None
        result = submissions[subject].outcome.results.get(quantities.get(check.name))  # type: ignore[arg-type]
        return _FLIPS if result is not None and is_flip(quantities[check.name], result) else None

    # The outputs are quicker to try, and a subject that has one of them wrong needs no excuse for its gradients.
    record = excused(record, lambda check, *rest: None if check.order else excuse(check, *rest))
    wrong = {name for check in record.checks if not check.order for name in blamed_in(check.subjects)}
    return excused(record, lambda check, name, finding: None if name in wrong else excuse(check, name, finding))


def _in_full(problem: Problem, submissions: Mapping[str, Submission], device: str) -> Record:
    """A large graph is first tried the two quick ways: one streamed pass acquits, and a sample convicts."""
    nodes = list(problem.nodes.values())
    order, may_sample = graph.walk(nodes), problem.request.sample != "all"
    fits = peak_bytes(nodes, allowed_memory()) <= allowed_memory()
    is_large, is_slow = graph.work(order) > LARGE_WORK, sum(node.size for node in order) > MOST_ELEMENTS
    fits &= not (is_slow and may_sample)
    if fits and is_large and (record := fused.passing_record(problem, submissions, device, math.inf)):
        return record
    if may_sample and not fits:
        return _on_sample(problem, submissions, device)
    if may_sample and is_large and len(problem.slots) <= MOST_DIAGNOSED_TENSORS:
        with contextlib.suppress(TooLarge):
            record = _on_sample(problem, submissions, device)
            rest = {name: submission for name, submission in submissions.items() if name not in record.blame}
            if record.blame:
                return _merged(record, _in_full(problem, rest, device)) if rest else record
    if not fits:
        refuse("judging it as a whole", peak_bytes(nodes))
    return record_of(expected_of(problem, device), submissions, _is_diagnosed(problem))


def _on_sample(problem: Problem, submissions: Mapping[str, Submission], device: str) -> Record:
    """Raises TooLarge where every element depends on too many others, as in any deep model."""
    cut = sampled(SampledProblem(**{own.name: getattr(problem, own.name) for own in fields(Problem)}))
    reason = "it is too large to judge as a whole, and each element depends on too many others for a sample"
    require(any(len(sample.picks) for sample in cut.samples.values()), reason, TooLarge)
    scan = scan_job(cut.job(), cut)

    def scanned(outcome: Outcome) -> Outcome:
        return scan.scanned(replace(outcome, results=dict(outcome.results), extra={}))

    def of(submission: Submission) -> Submission:
        rerun = submission.rerun
        return replace(
            submission, outcome=scanned(submission.outcome), rerun=rerun and (lambda *asked: scanned(rerun(*asked)))
        )

    own = {name: of(x) for name, x in submissions.items()}
    record = record_of_sample(cut, own, device, _is_diagnosed(problem))
    is_only_algorithms = cut.out_of_reach and not any(isinstance(x, Convention) for x in cut.out_of_reach)
    return _with_factors(record, cut, own) if is_only_algorithms else record


def _with_factors(record: Record, cut: SampledProblem, submissions: Mapping[str, Submission]) -> Record:
    """An algorithm that is too large to try may explain an error, but not one that is a common factor."""
    checks = {check.name: check for check in record.checks}
    for quantity, node in cut.nodes.items():
        check = checks[cut.name(quantity)]
        open_ = [name for name, finding in check.subjects.items() if finding.status == "undecided"]
        if open_ and node.size and check.dtype in dtypes.FLOATS:
            (budget,) = budgets_of([node], precision_of(cut), [check.dtype])
            truth = Estimate(check.dtype, Spool().keep(budget.value), Spool().keep(budget.scale))
            results = {name: submissions[name].outcome.results.get(quantity) for name in open_}
            found = {name: scaled_beyond_budgets(truth, x) for name, x in results.items() if x is not None}
            checks[check.name] = replace(check, subjects=check.subjects | {k: x for k, x in found.items() if x})
    return concluded(record, list(checks.values()))


def _is_diagnosed(problem: Problem) -> bool:
    return len(problem.slots) <= MOST_DIAGNOSED_TENSORS


def _merged(first: Record, second: Record) -> Record:
    """The second's findings take the place of the first's, for the subjects that it has."""
    later = {check.name: check for check in second.checks}
    checks = [
        replace(other, subjects=check.subjects | other.subjects, worst=check.worst or other.worst)
        if (other := later.get(check.name))
        else check
        for check in first.checks
    ]
    return concluded(first, checks)


def _with_own_data_only(check: Check) -> Check:
    """Other tensors that happen to have an element at the same index tell nothing about a program's worst one."""
    own = check.name.partition(".")[2] if check.order else None
    inputs = {name: number for name, number in (check.worst or {}).get("inputs", {}).items() if name == own}
    return replace(check, worst=check.worst and check.worst | {"inputs": inputs})
