"""A subject in a process of its own."""

import itertools
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Self

from gradoracle.adapters.subjects import devices, faults, wire
from gradoracle.adapters.subjects.child import Child, heard_from
from gradoracle.adapters.subjects.job import Failure, Job, JobFailed, Outcome
from gradoracle.adapters.subjects.spec import SubjectError, SubjectSpec
from gradoracle.oracle.resources.machine import free_memory, total_memory

DEFAULT_TIMEOUT = 120.0
START_TIMEOUT = 600.0
COMPILE_TIMEOUT = 1800.0
_BEAT = 0.1
_LARGE_SHARE, _LAST_SHARE = 0.25, 0.04
"""Of the machine's memory. A worker that has taken the first is stopped when only the second is left."""


class _WorkerLost(JobFailed):
    """The job cost its worker, which has been replaced."""


class ProcessSubject:
    """A framework in a reused process of its own, which starts to load at once.

    A job is a `Job`, or any picklable object whose `run(runner)` yields messages there. `timeout` is for each
    message, which for a `Job` is each order. `max_memory` is for what a job adds to the worker's resident memory.
    `turn` is for one of several workers, which take the machine's cards in turn.
    """

    takes_any_job = True

    def __init__(
        self,
        spec: SubjectSpec,
        timeout: float = DEFAULT_TIMEOUT,
        *,
        max_memory: int | None = None,
        verbose: bool = False,
        plugins: Sequence[str | Path] = (),
        turn: int | None = None,
    ) -> None:
        from gradoracle.adapters.subjects import worker

        self.spec, self.name, self.timeout, self.max_memory = spec, spec.name, timeout, max_memory
        self.on_wait: Callable[[], None] = lambda: None
        """Called now and then while the worker has a job, so that a watchdog can tell whose time is passing."""
        self._log = _scratch_file()
        self._jobs = 0
        self._last_beat = 0.0
        self._hello: dict[str, Any] = {}
        self._has_run = False
        self._collect: Callable[[], Outcome] | None = None
        environment = devices.environment(spec, verbose)
        self._child = Child(
            partial(
                worker.load,
                spec,
                [os.path.abspath(path) for path in plugins],
                None if devices.names_card(spec) else turn,
            ),
            environment,
            python=spec.python,
            output=2 if verbose else self._log,
            # Neither a device's context nor a pool of threads survives a fork.
            preload=spec.device == "cpu" and environment["OMP_NUM_THREADS"] == "1" and sys.platform == "linux",
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def version(self) -> str:
        """Waits for the framework to load. Raises SubjectError if it, or its device, is missing."""
        if not self._hello:
            try:
                self._hello = self._receive(START_TIMEOUT)
                self._child.mark_memory()
            except (EOFError, TimeoutError):
                last_words = self._read_log().strip().rpartition("\n")[2][:300]
                self._hello = {"problem": f"its process did not start: {last_words or 'it gave no reason'}"}
        if "problem" in self._hello:
            raise SubjectError(f"subject {self.name}: {self._hello['problem']}")
        return self._hello["version"]

    @property
    def cards(self) -> list[int]:
        """The free bytes of each card that it might have taken, supposing them alike. Empty where that is not known."""
        return self._hello.get("cards", [])

    def submit(self, job: Job) -> None:
        packet = self._packet(job)
        if wire.is_small(packet):
            self._child.send(packet)
            self._collect = partial(self._outcome, packet, job.order, is_sent=True)
            return
        answer: Future[Outcome] = Future()

        def converse() -> None:
            try:
                answer.set_result(self._outcome(packet, job.order, is_sent=False))
            except Exception as error:
                answer.set_exception(error)

        def collect() -> Outcome:
            while thread.is_alive():
                thread.join(1)
                self.on_wait()
            return answer.result()

        thread, self._collect = threading.Thread(target=converse, daemon=True), collect
        thread.start()

    def collect(self) -> Outcome:
        assert self._collect is not None, "collect() follows submit()"
        outcome, self._collect = self._collect(), None
        return outcome

    def stream(self, job: Any, fresh: bool = False) -> Iterator[Any]:
        """The job's messages. Raises JobFailed if it does not reach its end. `fresh` replaces the worker afterwards.

        A job that costs its worker runs once more, and the messages that were already given are skipped.
        """
        packet, given, is_at_rest = self._packet(job), 0, False
        try:
            try:
                for message in self._messages(packet):
                    given += 1
                    yield message
            except _WorkerLost:
                yield from itertools.islice(self._messages(packet), given, None)
            is_at_rest = True
        except JobFailed:
            is_at_rest = True
            raise
        finally:
            if fresh or not is_at_rest:
                self.reset()

    def reset(self) -> None:
        """Replaces the worker unless it is new, so that nothing that a job left in it reaches the next."""
        if "version" in self._hello:
            self._replace_worker()

    def close(self) -> None:
        self._hello, self._has_run = {"problem": "it is closed"}, False
        self._child.close()
        self._log.close()

    def _packet(self, job: Any) -> wire.Packet:
        from gradoracle.adapters.subjects.bits import ToSubject

        if self._collect is not None:
            self.collect()  # the caller gave up on a job, whose answer must not be taken for this one's
        self._jobs += 1
        if self._jobs > self._hello.get("most_jobs", self._jobs):
            self.reset()
        elif self._jobs % 256 == 0:
            self._clear_log()
        return wire.encode(job, ToSubject)

    def _outcome(self, packet: wire.Packet, order: int, is_sent: bool) -> Outcome:
        """An earlier job may have corrupted the worker, so only the loss of a fresh worker counts."""
        for may_be_corrupted in (True, False):
            parts: list[Outcome] = []
            try:
                for part in self._messages(packet, is_sent and may_be_corrupted):
                    parts.append(part)
            except JobFailed as failed:
                if may_be_corrupted and isinstance(failed, _WorkerLost):
                    continue
                parts.append(Outcome(failures={min(len(parts), order): failed.failure}))
            break
        return Outcome.joined(parts, order)

    def _messages(self, packet: wire.Packet, is_sent: bool = False) -> Iterator[Any]:
        try:
            _ = self.version
        except SubjectError as error:
            if self._has_run:  # a device that was there may come back for the next job
                self._child.restart()
                self._hello = {}
            raise JobFailed(Failure("error" if self._has_run else "unsupported", str(error))) from None
        self._has_run = True
        if not is_sent:
            self._child.send(packet)
        compilations = 0
        while True:
            kind, content = self._next(is_compiling=compilations > 0)
            if kind == "message":
                yield content
            elif kind == "compiling":
                compilations += 1 if content else -1
            elif kind == "spent":
                self._replace_worker()
                raise _WorkerLost(content)
            elif content is not None:
                raise JobFailed(content)
            else:
                return

    def _next(self, is_compiling: bool) -> tuple[str, Any]:
        try:
            return self._receive(COMPILE_TIMEOUT if is_compiling else self.timeout, self.max_memory)
        except EOFError:
            log = self._read_log()
            raise _WorkerLost(faults.death(self._replace_worker(), log)) from None
        except MemoryError as error:
            failure = Failure("error", f"stopped for using {error}")
        except TimeoutError:
            failure = Failure("timeout", f"no answer within {self.timeout:g} s")
            if is_compiling:
                self._replace_worker()
                raise JobFailed(Failure("error", f"not compiled within {COMPILE_TIMEOUT:g} s")) from None
        is_final = self._jobs <= 1 and failure.status == "error"  # no earlier job has left any memory in use
        self._replace_worker()
        raise (JobFailed if is_final else _WorkerLost)(failure)

    def _receive(self, timeout: float, max_memory: int | None = None) -> Any:
        waited = 0.0  # counted in beats, so that time spent suspended is nobody's hang
        while True:
            if time.monotonic() > self._last_beat + _BEAT / 2:  # also between messages that come quickly
                self._last_beat = time.monotonic()
                self.on_wait()
                if max_memory and self._child.memory_since_mark() > max_memory:
                    raise MemoryError("more than --max-memory")
                if waited and self._exhausts_machine():
                    raise MemoryError("nearly all of this machine's memory")
            if heard_from([self._child], _BEAT):
                return self._child.receive()
            waited += _BEAT
            if waited >= timeout:
                raise TimeoutError

    def _exhausts_machine(self) -> bool:
        total = total_memory()
        return free_memory() < _LAST_SHARE * total and self._child.memory_since_mark() > _LARGE_SHARE * total

    def _replace_worker(self) -> int:
        self._clear_log()
        self._hello, self._jobs = {}, 0
        return self._child.replace()

    def _read_log(self) -> str:
        size = os.fstat(self._log.fileno()).st_size
        return os.pread(self._log.fileno(), 1 << 14, max(size - (1 << 14), 0)).decode(errors="replace")

    def _clear_log(self) -> None:
        self._log.truncate(0)
        self._log.seek(0)


def _scratch_file() -> BinaryIO:
    """In memory where possible, so that a full disk cannot stop a subject."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("subject-log"), "r+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0)
