"""Storage for large results. Mapping and zeroing fresh pages costs as much as a kernel's arithmetic."""

import itertools
import threading
import weakref
from collections import deque
from functools import cache
from typing import Any

import numpy as np

from gradoracle.oracle.resources.limits import allowed_memory
from gradoracle.oracle.tiers.backends.threads import in_parallel

_CACHE_LINE, _HUGE_PAGE = 64, 2**21
_MOST_KEPT, _SHARE_KEPT = 2**28, 1 / 8
"""Of released storage that waits for the next result: in bytes, and of --max-memory."""
_BLOCK_MEMORY = 2**25
"""Bytes that a core may need for the blocks that it has in hand."""
_STAGGERS = itertools.cycle([_CACHE_LINE * (23 * k % 64) for k in range(64)])
"""Arrays that are read side by side start in different sets of the cache."""

_released: deque[np.ndarray] = deque()
_lock = threading.Lock()


def aligned(size: int, dtype: Any = np.float64) -> np.ndarray:
    """Not initialised. XLA reads an aligned array in place, and a large one lies in whole huge pages."""
    length, stagger = size * np.dtype(dtype).itemsize, next(_STAGGERS)
    if length < 2 * _HUGE_PAGE:
        alignment, raw = _CACHE_LINE, np.empty(length + stagger + _CACHE_LINE, np.uint8)
    else:
        alignment, raw = _HUGE_PAGE, _lent(((length + 64 * _CACHE_LINE) // _HUGE_PAGE + 2) * _HUGE_PAGE)
    skip = -raw.ctypes.data % alignment + stagger
    return raw[skip : skip + length].view(dtype)


def copied(array: np.ndarray) -> np.ndarray:
    """In row-major order, and aligned if that is worth it."""
    if array.nbytes < _HUGE_PAGE:
        return array.copy()
    copy = aligned(array.size, array.dtype).reshape(array.shape)
    pieces = min(len(array), array.nbytes // _HUGE_PAGE)
    pairs = zip(np.array_split(copy, pieces), np.array_split(array, pieces), strict=True)
    in_parallel(lambda pair: np.copyto(*pair), list(pairs))
    return copy


@cache
def keep_freed_blocks() -> None:
    """XLA allocates anew for each block, and glibc would return those pages to the system after each.

    It keeps twice the largest mapping that it has seen freed (see mallopt(3)), so it is shown one. No page is touched.
    """
    np.empty(_BLOCK_MEMORY // 2, np.uint8)


def forget() -> None:
    """Gives the released storage back to the system."""
    with _lock:
        _released.clear()


def _lent(length: int) -> np.ndarray:
    with _lock:
        found = next((k for k, kept in enumerate(_released) if len(kept) == length), None)
        storage = np.empty(length, np.uint8) if found is None else _released[found]
        if found is not None:
            del _released[found]
    # Every view keeps this array alive, so it dies only when nobody can see the storage any more.
    lease = np.frombuffer(storage.data, np.uint8)
    weakref.finalize(lease, _release, storage, min(_MOST_KEPT, _SHARE_KEPT * allowed_memory())).atexit = False
    return lease


def _release(storage: np.ndarray, most: float) -> None:
    """The garbage collector may call this anywhere, so it never waits for the lock."""
    if _lock.acquire(blocking=False):
        try:
            if len(storage) <= most / 4:
                _released.append(storage)
            while sum(map(len, _released)) > most:
                _released.popleft()
        finally:
            _lock.release()
