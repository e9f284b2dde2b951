"""A case worker: the process that computes references, with subjects of its own."""

import collections
import gc
import importlib
import inspect
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from gradoracle.adapters.subjects import wire
from gradoracle.adapters.subjects.child import Serve
from gradoracle.adapters.subjects.process import DEFAULT_TIMEOUT, ProcessSubject
from gradoracle.adapters.subjects.spec import SubjectSpec
from gradoracle.records import Resources

CARD_MEMORY = 4 << 30
"""What a subject is expected to take on a card: its context, its libraries' kernels and a case."""


@dataclass(frozen=True)
class Setup:
    """What every case worker of a run is given."""

    subjects: tuple[SubjectSpec, ...] = ()
    device: str = "auto"
    timeout: float | None = None
    max_memory: int | None = None
    plugins: tuple[str, ...] = ()
    verbose: bool = False
    modules: tuple[str, ...] = ("gradoracle.judging.run",)
    """Imported while the subjects load, and before any case's clock starts."""


class Worker:
    """What a task has to work with."""

    def __init__(self, setup: Setup, tick: Callable[..., None] = lambda *_: None, turn: int | None = None) -> None:
        """`turn` numbers the workers that share this machine's cards."""
        self.setup = setup
        self.tick = tick
        """Restarts the clock of `timeout`. Subjects call it, and so should a task that computes many references."""
        timeout = setup.timeout or DEFAULT_TIMEOUT
        self.subjects = [
            ProcessSubject(
                spec, timeout, max_memory=setup.max_memory, verbose=setup.verbose, plugins=setup.plugins, turn=turn
            )
            for spec in setup.subjects
        ]
        for subject in self.subjects:
            subject.on_wait = tick

    @property
    def resources(self) -> Resources:
        return Resources(device=self.setup.device, max_memory=self.setup.max_memory)

    def note(self, text: str) -> None:
        """Tells the pool how far a long task has come, and restarts the clock. At most two a second get through."""
        self.tick(text)

    def load(self) -> dict[str, str]:
        """Gets ready for the first task. Returns the subjects' versions."""
        for module in self.setup.modules:
            importlib.import_module(module)
        for path in self.setup.plugins:
            importlib.import_module("gradoracle.plugins").load(path)
        if self.setup.device == "gpu":
            devices = importlib.import_module("gradoracle.oracle.tiers.backends.devices")
            devices.candidates("gpu")  # raises if there is none
        return {subject.name: subject.version for subject in self.subjects}

    def room_on_cards(self) -> int | None:
        """For how many such workers the cards that this one sees have memory; None if no subject tells."""
        on_cards = [subject.cards for subject in self.subjects if subject.cards]
        needed = len(on_cards) * max(CARD_MEMORY, self.setup.max_memory or 0)
        return min((sum(max(1, free // needed) for free in cards) for cards in on_cards), default=None)

    def close(self) -> None:
        for subject in self.subjects:
            subject.close()


Task = Callable[[Any, Worker], Any]
"""A module-level function of an item and the worker. The item and the result must pickle.

It may be a generator that pauses between its stages and returns the result. Quick items come in batches, and each stage
then runs for the whole batch, while its code is in the processor's caches.
"""


def load(setup: Setup, turn: int) -> Serve:
    return partial(_serve, setup, turn)


def _serve(setup: Setup, turn: int, channel: socket.socket) -> None:
    """The main function of a case worker. It sends (kind, content) pairs to the pool."""
    last_sent = {True: 0.0, False: 0.0}  # kept apart, so that the subjects' ticks do not crowd out a task's notes

    def tick(note: str | None = None) -> None:
        if threading.current_thread() is threading.main_thread() and time.monotonic() > last_sent[not note] + 0.5:
            last_sent[not note] = time.monotonic()
            wire.send(channel, wire.encode(("tick", note)))

    worker = Worker(setup, tick, turn)
    try:
        wire.send(channel, wire.encode(("ready", (worker.load(), worker.room_on_cards()))))
    except Exception as error:
        return wire.send(channel, wire.encode(("unable", str(error) or repr(error))))
    # A case's graph is alive until its end, so it is collected then, and what was imported is never searched.
    gc.freeze()
    gc.set_threshold(50_000)
    answered = 0
    while True:
        orders = [wire.receive(channel) for _ in range(wire.receive(channel))]
        waiting = collections.deque((_answering(worker, *order), True) for order in orders)
        orders.clear()
        while waiting:
            stages, is_new = waiting.popleft()
            if (answer := next(stages)) is None:
                waiting.append((stages, False))
                tick()
                continue
            wire.send(channel, answer)  # if the pool is gone, this ends the worker
            del stages, answer
            answered += 1
            if answered % 1000 == 0:
                gc.collect()
            elif is_new or not waiting:  # one that made no pause may be large
                gc.collect(1)


def _answering(worker: Worker, ticket: int, task: Task, item: Any) -> Iterator[wire.Packet | None]:
    """None for each of the task's pauses, and then the message to the pool."""
    try:
        result = task(item, worker)
        if inspect.isgenerator(result):
            result = yield from result
        answer = wire.encode(("done", (ticket, result)))
    except Exception as error:
        if worker.setup.verbose:
            sys.excepthook(type(error), error, error.__traceback__)
        verdict = "too_large" if isinstance(error, MemoryError) else "internal_error"
        answer = wire.encode(("failed", (ticket, (verdict, f"{type(error).__name__}: {error}"))))
    yield answer
