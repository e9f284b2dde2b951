"""The job that loads a program file in a subject's process, and runs it."""

import errno
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from gradoracle.adapters.subjects import bits, differentiate
from gradoracle.adapters.subjects.differentiate import Refusal, Runner
from gradoracle.adapters.subjects.faults import DeviceFault
from gradoracle.adapters.subjects.job import Failure, Outcome
from gradoracle.adapters.tracing import weights
from gradoracle.adapters.tracing.arguments import drawn_weights
from gradoracle.adapters.tracing.attempt import ProgramAttempt
from gradoracle.adapters.tracing.program import OtherFramework, Program, ProgramError, line_of, load, reseed
from gradoracle.adapters.tracing.recorder import Recorder
from gradoracle.adapters.tracing.spool import LEAST_MAPPED, Spool, Stored
from gradoracle.adapters.tracing.trace import Place, Source, Trace, Value, is_floating
from gradoracle.adapters.tracing.tracer import Tracer, tracer_for
from gradoracle.oracle.errors import TooLarge
from gradoracle.oracle.quantity import Quantity

RUNNING = "running"
"""A file in the job's folder that names the call under way, for when the process dies in it."""
_RUNNING_BYTES = 1024
NO_ROOM = "there is no room for it"
_REFUSES_GRADIENT = re.compile(r"requires?[_ ]grad|graph leaves|stop_gradient")
_ALLOCATOR_REFUSES = re.compile(r"DefaultCPUAllocator|Fail to alloc memory|Out of memory error on CPU|bad_alloc")


@dataclass(frozen=True)
class Traced:
    """Sent after the forward pass, and again with the cotangents after the backward one."""

    trace: Trace
    links: list[weights.Link]
    seconds: float
    """Since the job began, by the clock."""
    constants: list[str]
    """The floating inputs that got no gradient, since the program raises an error if they require one."""


@dataclass(frozen=True)
class ProgramJob:
    """Its messages are an Outcome for each order and, if it traces, `Traced`. Or just the name of another framework."""

    path: str
    folder: str
    order: int = 1
    seed: int = 0
    cotangent: str = "random"
    direction: str = "random"
    cast: str | None = None
    apis: frozenset[str] | None = None
    """The names to trace by. Without them the job repeats `given`, and its results go by that trace's positions."""
    given: Trace | None = None
    """Whose inputs and weights to use. Its steps are not needed."""
    mapping: Mapping[str, Any] = field(default_factory=dict)
    candidate: str | None = None
    sends_results: bool = True

    def run(self, runner: Runner) -> Iterator[Any]:
        tracer = tracer_for(runner, self.apis or ())
        try:
            if self.apis is None:
                yield from self._run(tracer)
            else:
                with tracer.installed():
                    yield from self._run(tracer)
        except OtherFramework as other:
            if self.apis is None:
                name = os.path.basename(self.candidate or self.path)
                raise Refusal(Failure("error", f"{name} is written for {other}; use `compare` for a port")) from None
            yield str(other)
        except DeviceFault:
            raise
        except (Exception, SystemExit) as error:
            raise Refusal(self._failure(runner, error)) from None

    def _run(self, tracer: Tracer, constants: Sequence[str] = ()) -> Iterator[Any]:
        """`constants` name the inputs that the program lets take no gradient."""
        spool, start = Spool(self.folder), time.monotonic()
        program = load(tracer, self.path, self.seed, self.cast, self.candidate)
        sources, links = self._sources(program, spool)
        sources = _without_gradients(sources, constants)
        recording = partial(self._recorder, program, spool) if self.apis is not None else None
        attempt = ProgramAttempt(program, sources, self.order, partial(reseed, tracer, self.seed + 2), recording)
        if self.given and self.apis is None:
            hand_weights(attempt, self.given, links)
        for order, outcome in enumerate(attempt.outcomes(partial(self._failure, tracer.runner))):
            if order == 0 and outcome.failures:
                may_probe = _REFUSES_GRADIENT.search(outcome.failures[0].detail) and not (constants or self.given)
                if may_probe and not program.chooses_inputs and (found := self._constants(program, sources)):
                    return (yield from self._run(tracer, found))
                raise Refusal(outcome.failures[0])
            if attempt.trace and order == 0:
                draw_weights(attempt.trace, self.order, self.seed, (self.cotangent, self.direction), spool)
                hand_weights(attempt, attempt.trace, None)
            if attempt.trace and attempt.recorder and order <= 1:
                attempt.recorder.settle(attempt.trace.steps if order else ())
                yield Traced(attempt.trace, links, time.monotonic() - start, list(constants))
            results = outcome.results if attempt.trace else by_givers(outcome.results, links)
            outputs = attempt.trace.outputs if attempt.trace else None
            yield replace(outcome, results=_spooled(results, outputs, spool) if self.sends_results else {})

    def _constants(self, program: Program, sources: list[Source]) -> list[str]:
        """The inputs whose requiring a gradient alone makes the program fail."""
        names = [source.name for source in sources if source.role == "input" and source.value.tracked]

        def fails(tracked: str | None) -> bool:
            own = _without_gradients(sources, [name for name in names if name != tracked])
            outcomes = ProgramAttempt(program, own, 1).outcomes(partial(self._failure, program.tracer.runner))
            return bool(next(outcomes).failures)

        return [] if fails(None) else list(filter(fails, names))

    def _sources(self, program: Program, spool: Spool) -> tuple[list[Source], list[weights.Link]]:
        own = program.sources(spool, self.cast)
        if self.given is None:
            return own, []
        links = weights.linked(self.given.sources, own, self.mapping)
        return given_to(program.tracer, own, links, spool), links

    def _recorder(self, program: Program, spool: Spool) -> Recorder:
        recorder = Recorder(program.tracer, spool, program.roots)
        descriptor = os.open(os.path.join(self.folder, RUNNING), os.O_WRONLY | os.O_CREAT)

        def note(api: str, place: Place | None) -> None:
            text = "\n".join((api, *place)) if place else ""
            os.pwrite(descriptor, text.encode(errors="replace")[:_RUNNING_BYTES].ljust(_RUNNING_BYTES), 0)

        recorder.on_call = note
        return recorder

    def _failure(self, runner: Runner, error: BaseException) -> Failure:
        if isinstance(error, ProgramError):
            return Failure("error", str(error))
        if isinstance(error, Refusal):
            return error.failure
        failure = differentiate.classify(runner, error)
        line = line_of(error, [self.path, self.candidate or self.path])
        if _lacks_room(error):
            failure = Failure("error", f"{NO_ROOM}: {error if isinstance(error, TooLarge) else failure.detail}")
        if isinstance(error, SyntaxError):
            failure = Failure("error", f"{type(error).__name__}: {error.msg}")
        return replace(failure, detail=f"{line}: {failure.detail}") if line else failure


def _without_gradients(sources: list[Source], names: Sequence[str]) -> list[Source]:
    return [replace(x, value=replace(x.value, tracked=False)) if x.name in names else x for x in sources]


def _lacks_room(error: BaseException) -> bool:
    is_disk_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return is_disk_full or isinstance(error, MemoryError | TooLarge) or bool(_ALLOCATOR_REFUSES.search(str(error)))


def _spooled(results: Mapping[Quantity, Any], outputs: list[Value] | None, spool: Spool) -> dict[Quantity, Any]:
    """The large ones go by way of files. A trace has those of its outputs already."""

    def sent(quantity: Quantity, array: np.ndarray | None) -> np.ndarray | Stored | None:
        if array is None or array.size < LEAST_MAPPED:
            return array
        return outputs[quantity.position].data if outputs and quantity.kind == "out" else spool.keep(array)

    return {quantity: sent(quantity, array) for quantity, array in results.items()}


def received(parts: Iterable[Outcome], order: int) -> Outcome:
    """A job's outcomes as one, with an array for each result."""
    whole = Outcome.joined(parts, order)
    results: dict[Quantity, Any] = whole.results
    return replace(whole, results={q: x.values() if isinstance(x, Stored) else x for q, x in results.items()})


def draw_weights(trace: Trace, order: int, seed: int, kinds: tuple[str, str], spool: Spool) -> None:
    """Gives a trace its cotangents and its directions. Each kind is "random" or "ones"."""

    def drawn(role: int, values: Mapping[int, Value]) -> dict[int, Stored]:
        def array(k: int, x: Value) -> np.ndarray:
            return (
                np.ones(x.shape, np.float32)
                if kinds[role] == "ones"
                else drawn_weights([seed, role, k], x.shape, x.dtype)
            )

        return {k: spool.keep(array(k, x)) for k, x in values.items() if order > role}

    trace.cotangents = drawn(0, {k: value for k, value in enumerate(trace.outputs) if is_floating(value.dtype)})
    trace.directions = drawn(1, {k: source.value for k, source in enumerate(trace.sources) if source.value.tracked})


def hand_weights(attempt: ProgramAttempt, trace: Trace, links: list[weights.Link] | None) -> None:
    """A trace's cotangents and directions. With links, the trace is another program's."""
    directions = {k: stored.bits() for k, stored in trace.directions.items()}
    attempt.job.cotangents.update({k: stored.bits() for k, stored in trace.cotangents.items()})
    attempt.job.directions.update(directions if links is None else weights.carried(links, directions))


def given_to(tracer: Tracer, own: list[Source], links: list[weights.Link], spool: Spool) -> list[Source]:
    """A program's sources with the givers' numbers, rounded to its own dtypes."""
    found = weights.tracked_alike(own, links)
    for position in dict.fromkeys(link.taker.position for link in links):
        its = [link for link in links if link.taker.position == position]
        arrays = weights.carried(its, {link.giver.position: link.giver.source.value.data.bits() for link in its})
        value, array = found[position].value, arrays[position]
        if bits.dtype_name(array) != value.dtype:
            array = tracer.runner.array(tracer.cast(tracer.runner.leaf(array, False), value.dtype))
        value.data = spool.keep(array)
    return found


def by_givers(results: Mapping[Any, Any], links: list[weights.Link]) -> dict[Any, Any]:
    """The results, with each gradient at the position and in the layout of the source that gave the numbers."""
    back = [link.reversed() for link in links]
    found = {quantity: array for quantity, array in results.items() if not quantity.of_input}
    for kind in {quantity.kind for quantity in results if quantity.of_input}:
        own = {quantity.position: array for quantity, array in results.items() if quantity.kind == kind}
        arrays = weights.carried(back, own)
        positions = [link.taker.position for link in back if link.giver.position in own]
        found |= {Quantity(kind, position): arrays.get(position) for position in positions}
    return found
