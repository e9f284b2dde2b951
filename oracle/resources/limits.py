"""Refuses a case that would not fit, before anything is allocated for it."""

import math
import resource
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import psutil

from gradoracle.oracle.context import setting
from gradoracle.oracle.errors import TooLarge
from gradoracle.oracle.resources.machine import total_memory

BYTES_PER_ELEMENT = 160
"""A case's peak, per element of its largest tensor: inputs, references with bounds, budgets and subjects' results."""
POINTWISE_BYTES_PER_ELEMENT = 80
"""The same for a pointwise reference alone, which is computed in blocks and holds little but its tensors."""
MOST_MULTIPLY_ADDS = 2 * 10**11
MOST_AXES = 32
MOST_ELEMENTS = 2**40
"""In a graph that is only sampled. No subject holds or streams a larger tensor."""
LONG = 2**14
"""In such a graph, an index with more entries is a formula and not an array."""
VAST = 2**20
"""And a tensor with more elements is read only where the sample needs it."""
LONGEST_ROW = 2**19
"""Tiled data do not repeat within a row of up to this many elements that are ranked."""
_ADDRESS_SLACK = 1 << 29
"""For the stacks and buffers that libraries reserve and hardly touch."""

_memory: ContextVar[int | None] = ContextVar("memory", default=None)
_for_reference: ContextVar[int] = ContextVar("for_reference", default=2**62)
_rate: ContextVar[int] = ContextVar("rate", default=BYTES_PER_ELEMENT)
_deferring: ContextVar[bool] = ContextVar("deferring", default=False)


@cache
def default_memory() -> int:
    return total_memory() // 2


def given_memory() -> int | None:
    """What `--max-memory` says, if anything."""
    return _memory.get()


def allowed_memory() -> int:
    return min(_memory.get() or default_memory(), _for_reference.get())


@contextmanager
def reference_limit(size: int) -> Iterator[None]:
    """Lowers the memory that a reference may take, and leaves the subjects' as it is."""
    with setting(_for_reference, size):
        yield


@contextmanager
def memory_limit(size: int | None) -> Iterator[None]:
    with setting(_memory, size):
        yield


@contextmanager
def charging(bytes_per_element: int) -> Iterator[None]:
    with setting(_rate, bytes_per_element):
        yield


def is_deferring() -> bool:
    return _deferring.get()


def is_long(entries: int) -> bool:
    return entries > LONG and is_deferring()


def is_long_row(length: int) -> bool:
    return length > LONGEST_ROW and is_deferring()


def is_vast(elements: int) -> bool:
    return elements > VAST and is_deferring()


@contextmanager
def not_deferring() -> Iterator[None]:
    with setting(_deferring, False):
        yield


@contextmanager
def deferring() -> Iterator[None]:
    """For building a graph that will be evaluated only in part: its shapes cost nothing, so none is refused.

    A formula may still read whole tensors, or make an index per element. The operating system refuses those that do
    not fit, at once.
    """
    before = resource.getrlimit(resource.RLIMIT_DATA)
    ceiling = getattr(psutil.Process().memory_info(), "data", 0) + allowed_memory() + _ADDRESS_SLACK
    if before[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (min(ceiling, 2**62), before[1]))
    try:
        with setting(_deferring, True):
            yield
    except MemoryError:
        raise TooLarge(
            "the operator reads or indexes whole tensors, so not even a sample of it fits in "
            f"{gibibytes(allowed_memory())} (--max-memory)"
        ) from None
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def gibibytes(size: float) -> str:
    return f"{min(size, 10**30) / 2**30:.3g} GiB"


def require_room(shape: Sequence[int]) -> None:
    """Call this before making an array whose size comes from the case's numbers."""
    # An empty tensor counts by its other axes, since sums and indices along them are not empty.
    size = math.prod(int(length) or 1 for length in shape)
    if size * _rate.get() > allowed_memory() and (size > MOST_ELEMENTS or not is_deferring()):
        refuse(f"a tensor of shape {[int(n) for n in shape]}", size * _rate.get())
    if len(shape) > MOST_AXES:
        raise TooLarge(f"a tensor has {len(shape)} axes, and the limit is {MOST_AXES}")


def refuse(what: str, needed: float) -> None:
    limit = gibibytes(allowed_memory())
    raise TooLarge(f"{what} needs about {gibibytes(needed)}, and the limit is {limit} (--max-memory)")


def require_time(multiply_adds: int) -> None:
    if multiply_adds > MOST_MULTIPLY_ADDS and not is_deferring():
        raise TooLarge(f"a product needs {multiply_adds:.2g} multiply-adds, and the limit is {MOST_MULTIPLY_ADDS:.0e}")
