"""The cores and the memory that this process may use."""

import contextlib
import os
from pathlib import Path


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def total_memory() -> int:
    """In bytes: the machine's, or a container's limit where that is less."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with contextlib.suppress(OSError, ValueError):  # no such file, or it says "max"
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return memory


def free_memory() -> int:
    """In bytes, with what the system would take back from its caches."""
    import psutil

    return psutil.virtual_memory().available


def resident_memory(pid: int | None = None) -> int:
    """In bytes, of this process by default; 0 for one that has ended."""
    import psutil

    try:
        return psutil.Process(pid).memory_info().rss
    except psutil.Error:
        return 0
