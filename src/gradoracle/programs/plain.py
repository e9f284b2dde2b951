"""Judges a kernel against a plain function or module of Torch or Paddle, in the caller's own process."""

import copy
import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gradoracle.adapters.arrays import as_array, is_tensor
from gradoracle.adapters.attached import as_function
from gradoracle.adapters.case import Case
from gradoracle.adapters.subjects import bits, differentiate
from gradoracle.adapters.subjects.in_process import InProcessSubject
from gradoracle.adapters.subjects.job import Job, Outcome
from gradoracle.adapters.tracing import weights
from gradoracle.adapters.tracing.arguments import leaves, with_leaves
from gradoracle.adapters.tracing.attempt import ProgramAttempt
from gradoracle.adapters.tracing.job import by_givers, draw_weights, given_to, hand_weights
from gradoracle.adapters.tracing.program import Program, ProgramError
from gradoracle.adapters.tracing.recorder import Recorder
from gradoracle.adapters.tracing.spool import Spool
from gradoracle.adapters.tracing.trace import Trace
from gradoracle.adapters.tracing.tracer import Tracer, tracer_for
from gradoracle.judging.submission import Submission
from gradoracle.oracle import dtypes
from gradoracle.oracle.errors import CaseError, IllegalCall, NotCovered, TooLarge, require
from gradoracle.programs.running import MOST_OPENINGS, apis_of, refused_in
from gradoracle.programs.whole import judge_whole
from gradoracle.records import Record, Request, Resources

_ERRORS: dict[str, type[CaseError]] = {"invalid": IllegalCall, "not_covered": NotCovered, "too_large": TooLarge}
_NO_GRADIENT = (
    "the plain function cannot be the reference: no gradient flows through it, as after detach, no_grad or NumPy"
)

Arguments = tuple[Sequence[Any], Mapping[str, Any]]


def judge_against(
    kernel: Any, name: str, plain: Any, frameworks: tuple[str, str], arguments: Arguments, request: Request
) -> Record:
    """`frameworks` are the kernel's and the plain function's. The caller's tensors and modules stay as they are.

    Raises a CaseError if the plain function cannot be made a reference.
    """
    tracer = _tracer(frameworks[1], arguments)
    state = tracer.random_state()
    with tracer.with_grad(True), tracer.drawing_from(state):
        trace = _trace(tracer, plain, arguments, request)
    if request.order and not (trace.cotangents and any(source.value.tracked for source in trace.sources)):
        raise ValueError("there is no gradient to check: the call has no floating input or no differentiable result")
    run = functools.partial(_jax_outcome if frameworks[0] == "jax" else _outcome, kernel, frameworks[0], arguments)

    def in_float64(order: int, moved: Mapping[int, np.ndarray]) -> Outcome:
        sources = [
            replace(x, value=replace(x.value, data=Spool().keep(moved[k]))) if k in moved else x
            for k, x in enumerate(trace.sources)
        ]
        return run(replace(trace, sources=sources), order, "float64")

    framework = None if frameworks[0] == "jax" else frameworks[0]
    submission = Submission(run(trace, request.order, None), framework, None if trace.draws else in_float64)
    record = judge_whole(trace, {name: submission}, request, Resources())
    if record.verdict in (*_ERRORS, "internal_error"):
        raise _ERRORS.get(record.verdict, CaseError)(f"the plain function cannot be the reference: {record.reason}")
    if request.order and record.blame and not any(value.tracked for value in trace.outputs):
        outputs = [finding for check in record.checks if not check.order for finding in check.subjects.values()]
        require(any(finding.blamed for finding in outputs), _NO_GRADIENT, NotCovered)
    return record


def _tracer(framework: str, arguments: Arguments) -> Tracer:
    """On the device of the arguments."""
    tracer = tracer_for(InProcessSubject(framework, framework).runner, apis_of(framework))
    tracer.runner = tracer.runner_on(tracer.device_of([x for _, x in leaves(arguments) if tracer.is_tensor(x)]))
    return tracer


def _program(tracer: Tracer, function: Any, arguments: Arguments, cast: str | None = None) -> Program:
    def own(item: Any) -> Any:
        if tracer.is_tensor(item):
            return item
        tracked = getattr(item, "requires_grad", False) is True
        return tracer.runner.leaf(np.array(bits.as_bits(as_array(item)), order="C"), tracked)

    if isinstance(function, tracer.module_type):
        function = copy.deepcopy(function)
        if cast:
            tracer.move(function, cast)
    tensors = [own(item) for _, item in leaves(arguments) if is_tensor(item)]
    return Program(tracer, as_function(function), *with_leaves(arguments, is_tensor, tensors))


def _trace(tracer: Tracer, plain: Any, arguments: Arguments, request: Request) -> Trace:
    spool, state = Spool(), tracer.random_state()
    program = _program(tracer, plain, arguments)
    sources = program.sources(spool)
    for _ in range(MOST_OPENINGS + 1):
        recording = functools.partial(Recorder, tracer, spool, program.roots)
        attempt = ProgramAttempt(program, sources, 0, functools.partial(tracer.set_random_state, state), recording)
        try:
            attempt.call(attempt.wanted)
        except ProgramError as error:
            raise IllegalCall(f"the plain function cannot be the reference: {error}") from None
        assert attempt.trace is not None
        if not (refused := refused_in(attempt.trace.all_steps())):
            break
        tracer = program.tracer = tracer_for(tracer.runner, frozenset(tracer.apis) - refused)
    assert attempt.trace is not None
    draw_weights(attempt.trace, request.order, request.seed, (request.cotangent, request.direction), spool)
    return attempt.trace


def _outcome(kernel: Any, framework: str, arguments: Arguments, trace: Trace, order: int, cast: str | None) -> Outcome:
    tracer, spool, parts = _tracer(framework, arguments), Spool(), []
    state = tracer.random_state()
    with tracer.with_grad(True), tracer.drawing_from(state):
        program = _program(tracer, kernel, arguments, cast)
        own = program.sources(spool, cast)
        try:
            links = weights.linked(trace.sources, own, {})
        except ProgramError as error:
            raise IllegalCall(str(error).partition(";")[0]) from None
        sources = given_to(tracer, own, links, spool)
        attempt = ProgramAttempt(program, sources, order, functools.partial(tracer.set_random_state, state))
        attempt.is_in_users_process = True
        hand_weights(attempt, trace, links)
        for part in attempt.outcomes(functools.partial(differentiate.classify, tracer.runner)):
            results = {q: x if x is None else bits.as_values(np.array(x)) for q, x in part.results.items()}
            parts.append(replace(part, results=by_givers(results, links)))
    return Outcome.joined(parts, order)


def _jax_outcome(
    kernel: Any, framework: str, arguments: Arguments, trace: Trace, order: int, cast: str | None
) -> Outcome:
    if any(source.role != "input" for source in trace.sources):
        raise IllegalCall("a JAX function cannot take a module's weights; pass them as inputs of a plain function")

    def held(array: np.ndarray, dtype: str) -> np.ndarray:
        return dtypes.rounded(array, cast if cast and dtype in dtypes.FLOATS else dtype)

    def call(tensors: list[Any]) -> Any:
        args, kwargs = with_leaves(arguments, is_tensor, tensors)
        return [item for _, item in leaves(kernel(*args, **kwargs)) if is_tensor(item)]

    values = [source.value for source in trace.sources]
    case = Case("program", tuple(value.spec(k, value.tracked) for k, value in enumerate(values)), {})
    tensors = [held(value.data.values(), value.dtype) for value in values]
    cotangents = {k: held(g.values(), trace.outputs[k].dtype) for k, g in trace.cotangents.items()}
    directions = {k: np.ones_like(tensors[k]) for k, value in enumerate(values) if value.tracked}
    directions |= {k: held(v.values(), values[k].dtype) for k, v in trace.directions.items()}
    subject = InProcessSubject(framework, framework, call)
    subject.submit(Job(case, "program", {}, tensors, order, [x.shape for x in trace.outputs], cotangents, directions))
    return subject.collect()
