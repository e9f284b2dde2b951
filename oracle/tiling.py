"""Draws a tensor's data: whole, or for a huge case as a small table that repeats along every axis.

The period is a prime. Two elements are equal only if their flat positions differ by a multiple of it, so an index that
wraps around at a power of two reads another value.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy

from gradoracle.oracle import dtypes
from gradoracle.oracle.context import setting
from gradoracle.oracle.deferred import periods
from gradoracle.oracle.deferred.lazy import LARGEST_TABLE, tiled
from gradoracle.oracle.deferred.periods import Factor, Shape
from gradoracle.oracle.domains import Domain, Drawn, Ranked, reaching_the_end
from gradoracle.oracle.errors import TooLarge, require
from gradoracle.oracle.resources.limits import (
    BYTES_PER_ELEMENT,
    allowed_memory,
    default_memory,
    is_deferring,
    is_long_row,
)

TABLE = 2**18
"""The elements of the largest input's table."""
_TABLE_OF_WHOLE_ROWS = 2**22
_ALWAYS_WHOLE = 2**26
_SHORTEST_PERIOD = 7
_STEPS = 256
_LIMITS = (2**15 - 1, 2**16 - 1, 2**31 - 1, 2**32 - 1)
"""The largest numbers of narrow types, which are also the limits of a GPU's grid."""


def _ones(rng: np.random.Generator, shape: Shape, dtype: str) -> np.ndarray:
    """Many of them take no memory. Below order 2 every direction is ones, and is never read."""
    one = np.ones((), dtypes.numpy_dtype(dtype))
    return np.broadcast_to(one, shape) if math.prod(shape) > TABLE else np.full(shape, one)


ONES = Drawn(_ones, whole_axes=())


@dataclass
class _Tiling:
    shapes: Sequence[Shape]
    period: int = 0

    def period_for(self, table_size: Callable[[int], int], most: int) -> int:
        """The longest that fits. If it can be helped, it divides no distance by which a faulty index is likely off."""
        low, high = 3, TABLE
        while low < high:
            middle = (low + high + 1) // 2
            low, high = (middle, high) if table_size(middle) <= most else (low, middle - 1)
        sizes = [math.prod(shape) for shape in self.shapes]
        distances = [*_LIMITS, *(size - 2**k for size in sizes for k in (31, 32))]
        distances += [length for shape in self.shapes for length in shape if length > low]
        period = longest = int(sympy.prevprime(low + 1))
        while period >= _SHORTEST_PERIOD and any(distance and distance % period == 0 for distance in distances):
            period = int(sympy.prevprime(period))
        return period if period >= _SHORTEST_PERIOD else longest


_tiling: ContextVar[_Tiling | None] = ContextVar("tiling", default=None)


def _is_huge(shape: Shape) -> bool:
    """Whatever could be judged whole, with this limit or with none given, keeps the data that it has then."""
    return math.prod(shape) > max(_ALWAYS_WHOLE, max(allowed_memory(), default_memory()) // BYTES_PER_ELEMENT)


def is_beyond_reach(elements: int) -> bool:
    """Whether the data are being tiled, and a part of so many elements is already too large to judge whole."""
    return _tiling.get() is not None and _is_huge((elements,))


def _table_size(shape: Shape, period: int, whole: Sequence[int] = ()) -> int:
    return math.prod(length if axis in whole else min(length, period) for axis, length in enumerate(shape))


def _tiling_of(shapes: Sequence[Shape]) -> _Tiling | None:
    if not any(map(_is_huge, shapes)):
        return None
    state = _Tiling(shapes)
    state.period = state.period_for(lambda period: max(_table_size(shape, period) for shape in shapes), TABLE)
    return state


@contextmanager
def tiling(shapes: Sequence[Shape]) -> Iterator[None]:
    """For a case with inputs of these shapes. One period serves all its tensors, so that its results have it too."""
    with setting(_tiling, _tiling_of(shapes)) as state, reaching_the_end(state is not None):
        yield


def drawn(domain: Domain, rng: np.random.Generator, shape: Shape, dtype: str) -> Any:
    """An array in the dtype, or a `Tiled`."""
    state = _tiling.get()
    if state is None or _table_size(shape, state.period) > LARGEST_TABLE:
        state = _tiling_of([shape])
    if not (is_deferring() and state and math.prod(shape)):
        return dtypes.rounded(domain.draw(rng, shape, dtype), dtype).reshape(shape)
    # A domain that does not say otherwise may tie the elements of a row or a matrix to each other.
    given: Sequence[int] | None = getattr(domain, "whole_axes", None)
    whole = list(range(len(shape) > 1, len(shape))) if given is None else _axes(given, shape)
    ranked: Ranked | None = getattr(domain, "ranked", None)
    along = _axes(range(len(shape)) if ranked.axes is None else ranked.axes, shape) if ranked else []
    if not is_long_row(math.prod(shape[axis] for axis in along)):
        whole, along = whole + along, []
    if in_steps := getattr(domain, "in_steps", False) and _is_huge(shape[-1:]):
        whole = []
    if _table_size(shape, state.period, whole) > _TABLE_OF_WHOLE_ROWS:  # the tensors that follow get this period too
        state.period = state.period_for(lambda period: _table_size(shape, period, whole), _TABLE_OF_WHOLE_ROWS)
    factors = [Factor.of(length, length if axis in whole else state.period) for axis, length in enumerate(shape)]
    if in_steps:
        factors[-1] = _staircase(shape[-1], rng)
    if ranked and (repeating := [axis for axis in along if factors[axis].count < shape[axis]]):
        for axis in repeating:
            tail = min(ranked.tail, shape[axis] // 2)
            factors[axis] = Factor.of(shape[axis], state.period, shape[axis] - np.arange(tail, 0, -state.period))
    layout = tuple((factor,) for factor in factors)
    table_shape = periods.table_shape(layout)
    require(
        math.prod(table_shape) <= _ALWAYS_WHOLE, f"valid data of shape {list(shape)} cannot be made in parts", TooLarge
    )
    table = dtypes.rounded(domain.draw(rng, table_shape, dtype), dtype).reshape(table_shape)
    if ranked and any(factor.cuts for factor in factors):
        table = np.array(table)
        ends = tuple(slice(f.cuts[0] - f.length if f.cuts else None, None) for f in factors)
        _set_rows(table[ends], along, lambda count, length: ranked.outliers(rng, (count, length), dtype))
    return tiled(table, layout)


def _staircase(length: int, rng: np.random.Generator) -> Factor:
    """Level between random places. The elements at the ends, and beside each power of two, are steps of their own."""
    landmarks = np.add.outer([0, *(2 ** np.arange(4, length.bit_length())), length], [-1, 0, 1])
    return Factor.of(length, 1, [*landmarks.flat, *rng.integers(0, length, min(_STEPS, length // 16))])


def _axes(axes: Sequence[int], shape: Shape) -> list[int]:
    """The formula rejects those that are out of range."""
    return [axis % len(shape) for axis in axes if -len(shape) <= axis < len(shape)]


def _set_rows(block: np.ndarray, along: Sequence[int], draw: Callable[[int, int], np.ndarray]) -> None:
    rows = np.moveaxis(block, along, range(-len(along), 0))
    length = math.prod(rows.shape[-len(along) :])
    rows[...] = dtypes.rounded(draw(rows.size // length, length), block.dtype.name).reshape(rows.shape)
