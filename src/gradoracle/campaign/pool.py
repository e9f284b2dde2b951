"""Runs a task on a stream of items in case workers. One that crashes, hangs or runs out of memory costs one item.

with LocalPool(Setup(subjects), workers=2) as pool:
    for item, result in pool.map(task, items): ...  # in input order; a result may be Lost
"""

import abc
import collections
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeVar

from gradoracle.adapters.subjects import devices, wire
from gradoracle.adapters.subjects.child import Child, heard_from
from gradoracle.campaign.worker import Setup, Task, load
from gradoracle.oracle.resources import machine

REFERENCE_TIMEOUT = 600.0
GRACE_SECONDS = 10.0  # for what a worker does once: importing JAX, compiling
GRACE_BYTES = 1 << 30  # for the same
_WINDOW = 2048  # items in hand at once, which bounds the coordinator's memory
_BEAT = 0.25
_MOST_IN_BATCH = 24

Item = TypeVar("Item")


class PoolError(Exception):
    """No case can run: a subject, a device, a plugin or the cluster is missing."""


@dataclass(frozen=True)
class Lost:
    """Stands for the result of an item whose task did not finish."""

    verdict: str
    reason: str


class Pool(abc.ABC):
    on_note: Callable[[str], None] = staticmethod(lambda _: None)
    """Gets the text of `Worker.note`, from workers on this machine."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abc.abstractmethod
    def versions(self) -> dict[str, str]:
        """Of the subjects, by name. Waits for a worker to load, and raises PoolError if it cannot."""

    @abc.abstractmethod
    def submit(self, ticket: int, task: Task, item: Any) -> None: ...

    @abc.abstractmethod
    def finished(self) -> list[tuple[int, Any]]:
        """Waits a moment for results, and returns them with their tickets."""

    @abc.abstractmethod
    def close(self) -> None: ...

    def map(
        self,
        task: Task,
        items: Iterable[Item],
        known: Callable[[Item], Any] = lambda _: None,
        keep: Callable[[Item, Any], Any] = lambda _, result: result,
    ) -> Iterator[tuple[Item, Any]]:
        """Each item with its result, in input order.

        An item for which `known` has a result is not run. `keep` sees each new result as soon as it exists, even
        while an earlier item still runs, and returns what is to be yielded for it.
        """
        source = enumerate(items)
        pending: dict[int, Item] = {}
        results: dict[int, Any] = {}
        head = 0
        while True:
            while len(pending) < _WINDOW and head not in results and (numbered := next(source, None)):
                ticket, pending[ticket] = numbered
                if (result := known(pending[ticket])) is None:
                    self.submit(ticket, task, pending[ticket])
                else:
                    results[ticket] = result
            if not pending:
                return
            if head not in results:
                results |= {ticket: keep(pending[ticket], result) for ticket, result in self.finished()}
            while head in results:
                yield pending.pop(head), results.pop(head)
                head += 1


@dataclass
class _Order:
    ticket: int
    packet: wire.Packet
    suspect: bool = False
    """A worker has died on it once."""
    alone: bool = False
    """A worker has died on its batch."""


class _Worker(Child):
    def __init__(self, setup: Setup, turn: int, environment: dict[str, str]) -> None:
        super().__init__(partial(load, setup, turn), environment, path=[path for path in sys.path if path])
        self.batches: collections.deque[dict[int, _Order]] = collections.deque()
        """The unanswered orders, by ticket. It works on the first batch."""
        self.retries: list[_Order] = []
        """What it died on. Its new process runs that first, since another worker may have been harmed too."""
        self.ready = False
        self.silence = 0.0
        self.pace = 2 * _BEAT
        """The recent seconds for an order."""
        self.last_answer = time.monotonic()

    def answered(self, ticket: int) -> None:
        del self.batches[0][ticket]
        if not self.batches[0]:
            self.batches.popleft()
        before, self.last_answer = self.last_answer, time.monotonic()
        self.pace += (min(self.last_answer - before, 4 * _BEAT) - self.pace) / (2 * _MOST_IN_BATCH)


class LocalPool(Pool):
    """With `workers` left out, workers are added while there is work enough to repay their start."""

    def __init__(self, setup: Setup, workers: int | None = None, first_slot: int | None = None) -> None:
        """`first_slot` is for one of several pools on a machine: it says which card is its turn."""
        self.setup, self.is_elastic = setup, workers is None
        self.size = workers or default_workers()
        self._first_slot = first_slot
        self._queue: collections.deque[_Order] = collections.deque()
        self._results: list[tuple[int, Any]] = []
        self._versions: dict[str, str] | None = None
        self._failed_starts = 0
        self._seconds_at_size = 0.0
        self._last_beat = time.monotonic()
        self._cards = devices.cards_to_share(setup.subjects) if self.size > 1 or first_slot is not None else {}
        self._workers: list[_Worker] = []
        self._add_worker()

    def versions(self) -> dict[str, str]:
        while self._versions is None:
            self._listen()
        return self._versions

    def submit(self, ticket: int, task: Task, item: Any) -> None:
        self._queue.append(_Order(ticket, wire.encode((ticket, task, item))))

    def finished(self) -> list[tuple[int, Any]]:
        self._grow()
        self._dispatch()
        self._listen()
        self._dispatch()
        results, self._results = self._results, []
        return results

    def close(self) -> None:
        while self._workers:
            self._workers.pop().close()  # its subjects end with it

    def _add_worker(self) -> None:
        environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **os.environ}  # subjects share JAX's GPU
        environment.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")  # idle threads spin 2**18 cycles on the subjects' core
        if self.size > 1 or self._first_slot is not None:
            environment.setdefault("OPENBLAS_NUM_THREADS", "1")
        turn = (self._first_slot or 0) + len(self._workers)
        environment |= {name: cards[turn % len(cards)] for name, cards in self._cards.items()}
        self._workers.append(_Worker(self.setup, turn, environment))
        self._seconds_at_size = 0.0

    def _grow(self) -> None:
        if self.is_elastic and self._versions is None and any(spec.device != "cpu" for spec in self.setup.subjects):
            return  # the first worker tells how many fit on the cards
        while len(self._workers) < self.size:
            in_hand = len(self._queue) + sum(len(batch) for worker in self._workers for batch in worker.batches)
            repays = not self.is_elastic or self._seconds_at_size > 8 or len(self._queue) > 200 * len(self._workers)
            if not (self._queue and in_hand > len(self._workers) and repays):
                return
            self._add_worker()

    def _dispatch(self) -> None:
        """A worker gets its next batch ahead of time, unless others might fall idle for want of it."""
        for depth in (0, 1):
            for worker in self._workers:
                if not ((self._queue or worker.retries) and worker.ready and len(worker.batches) == depth):
                    continue
                if depth and (len(self._queue) < 4 * self.size or not wire.is_small(self._queue[0].packet)):
                    continue
                batch = [worker.retries.pop()] if worker.retries else self._next_batch(worker)
                worker.batches.append({order.ticket: order for order in batch})
                worker.send(wire.encode(len(batch)) + [part for order in batch for part in order.packet])

    def _next_batch(self, worker: _Worker) -> list[_Order]:
        """Work for a beat or two, and a small share of what is left. Sending more than one never waits."""
        size = min(_MOST_IN_BATCH, int(2 * _BEAT / worker.pace), len(self._queue) // (4 * self.size))
        batch = [self._queue.popleft()]
        packet = list(batch[0].packet)
        while len(batch) < size and not (batch[0].alone or self._queue[0].alone):
            packet += self._queue[0].packet
            if not wire.is_small(packet):
                break
            batch.append(self._queue.popleft())
        return batch

    def _listen(self) -> None:
        for worker in heard_from(self._workers, _BEAT):
            try:
                kind, content = worker.receive()
            except EOFError:
                self._bury(worker)
            else:
                self._hear(worker, kind, content)
        if (elapsed := time.monotonic() - self._last_beat) >= _BEAT:
            self._last_beat += elapsed
            self._watch(min(elapsed, 4 * _BEAT))  # time spent suspended, or blocked on stdout, is nobody's hang

    def _hear(self, worker: _Worker, kind: str, content: Any) -> None:
        worker.silence = 0.0
        if kind == "unable":
            raise PoolError(content)
        if kind == "ready":
            versions, room = content
            if self._versions is None and self.is_elastic and room:
                self.size = min(self.size, room * max(map(len, self._cards.values()), default=1))
            if self._versions not in (None, versions):
                raise PoolError(f"the subjects changed during the run, from {self._versions} to {versions}")
            self._versions, worker.ready, self._failed_starts = versions, True, 0
            if self.setup.max_memory:
                worker.mark_memory()
        elif kind != "tick":
            ticket, result = content
            worker.answered(ticket)
            self._results.append((ticket, result if kind == "done" else Lost(*result)))
        elif content:
            self.on_note(content)

    def _watch(self, elapsed: float) -> None:
        timeout, memory = self.setup.timeout or REFERENCE_TIMEOUT, self.setup.max_memory
        self._seconds_at_size += elapsed * all(worker.ready for worker in self._workers)
        for worker in [worker for worker in self._workers if worker.batches]:
            worker.silence += elapsed
            if worker.silence > timeout + GRACE_SECONDS:
                self._bury(worker, f"the reference took longer than {timeout:g} s; --timeout raises the limit")
            elif memory and worker.memory_since_mark() > memory + GRACE_BYTES:
                self._bury(worker, "the reference took more memory than --max-memory allows", retry=True)

    def _bury(self, worker: _Worker, over_limit: str = "", retry: bool = False) -> None:
        """Replaces a worker. Its order is tried once more, since an earlier one may have done the harm.

        Of a batch, nobody knows which order was running, so each is tried alone.
        """
        status = worker.replace()
        how = (signal.strsignal(-status) or f"signal {-status}") if status < 0 else f"exit status {status}"
        self._failed_starts += not worker.ready
        if self._failed_starts > 2:
            raise PoolError(f"a case worker cannot start ({how})")
        begun = list(worker.batches[0].values()) if worker.batches else []
        if len(begun) > 1:
            for order in begun:
                order.alone = True
        elif begun and not begun[0].suspect and (retry or not over_limit):
            begun[0].suspect = True
            worker.retries.append(begun[0])
            worker.batches.popleft()
        elif begun:
            if over_limit or status == -signal.SIGKILL:
                lost = Lost("too_large", over_limit or "the reference's process was killed, most likely for memory")
            else:
                lost = Lost("internal_error", f"the reference's process died ({how})")
            self._results.append((begun[0].ticket, lost))
            worker.batches.popleft()
        self._queue.extendleft(reversed([order for batch in worker.batches for order in batch.values()]))
        worker.batches.clear()
        worker.ready, worker.silence = False, 0.0


def default_workers() -> int:
    """One for each core, as far as there are 3 GiB for each."""
    return max(1, min(machine.cores(), machine.total_memory() // (3 << 30)))
