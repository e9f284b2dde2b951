"""Shares work among the cores."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import TypeVar

import numpy as np

from gradoracle.oracle.resources.machine import cores

T = TypeVar("T")
_MOST_THREADS = 8
_sharing = threading.local()


def thread_count() -> int:
    """OMP_NUM_THREADS lets several workers share a machine."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores(), _MOST_THREADS, int(asked) if asked.isdecimal() else _MOST_THREADS))


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(_MOST_THREADS, "gradoracle")


def in_parallel(function: Callable[..., T], jobs: Sequence[object]) -> list[T]:
    """Each core takes the next job when it is free. Parallel work that a job starts itself stays on its core."""
    if len(jobs) <= 1 or getattr(_sharing, "busy", False):
        with np.errstate(all="ignore"):
            return [function(job) for job in jobs]
    waiting = iter(range(len(jobs)))

    @np.errstate(all="ignore")
    def work() -> dict[int, T]:
        _sharing.busy = True
        try:
            return {number: function(jobs[number]) for number in waiting}
        finally:
            _sharing.busy = False

    helpers = [_pool(os.getpid()).submit(copy_context().run, work) for _ in range(1, min(thread_count(), len(jobs)))]
    done = work()
    for helper in helpers:
        done |= {} if helper.cancel() else helper.result()
    return [done[number] for number in range(len(jobs))]
