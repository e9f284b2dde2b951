"""Reference, running error and comparison in one pass over each block, of which only sums and maxima are kept.

The reference here is plain float64, whose own error is 2**-29 of a float32 budget. It serves to acquit: whatever is
not plainly right is judged again against the certified one.
"""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from gradoracle.oracle import dtypes
from gradoracle.oracle.budget.accumulation import Moments
from gradoracle.oracle.budget.elementwise import NUMPY_BLOCK
from gradoracle.oracle.budget.estimates import MARGIN
from gradoracle.oracle.budget.listing import Listing
from gradoracle.oracle.budget.numbers import Arrays, Rounded
from gradoracle.oracle.budget.rounding import RunningError, on_numpy
from gradoracle.oracle.budget.statistics import TILE, Tally, tally
from gradoracle.oracle.budget.streaming import Block, streamed
from gradoracle.oracle.budget.strips import run_in_strips
from gradoracle.oracle.tiers.backends.threads import in_parallel
from gradoracle.oracle.tiers.interface import Array, Shape

_EXPONENT, _MAGNITUDE = 0xFF << 23, 2**31 - 1


class Summary(NamedTuple):
    """Of one subject's result. A NaN or an infinity anywhere makes `worst` one too."""

    tally: Tally
    worst: Array
    """The largest error, as a multiple of its budget."""
    max_ulp: Array
    largest_error: Array
    largest_truth: Array


class Stored(NamedTuple):
    """Of an output."""

    dtype: str
    columns: int
    """The whole tensor's last axis that is longer than 1. A block may have just one element along it."""


Results = Sequence[Sequence[Array]]
"""For each output, what each subject returned."""
Summarised = tuple[list[list[Summary]], list[Moments]]


class Engine(Protocol):
    @property
    def backend(self) -> str: ...

    @property
    def block_size(self) -> int: ...

    @property
    def batches(self) -> bool: ...

    def scope(self) -> AbstractContextManager[None]:
        """Within which its arrays can be sliced and added."""

    def summarise(self, block: Block, stored: tuple[Stored, ...], results: Results) -> Summarised: ...


@dataclass(frozen=True)
class OnNumPy:
    block_size: int = NUMPY_BLOCK
    backend, batches = "numpy", False

    def scope(self) -> AbstractContextManager[None]:
        return nullcontext()

    def summarise(self, block: Block, stored: tuple[Stored, ...], results: Results) -> Summarised:
        def attempt(running: RunningError) -> Summarised:
            outputs, moments = run_in_strips(running, block.data, block.sums, self.block_size)
            each = zip(outputs, block.job.outputs, stored, results, strict=True)
            return [self._compared_in_bands(running, *output) for output in each], moments

        with suppress(FloatingPointError), np.errstate(all="ignore", over="raise"):
            found, moments = attempt(RunningError(block.job, Arrays(np.float32)))
            if all(summary.worst <= 1 for each in found for summary in each):
                return found, moments
        return on_numpy(block.job, attempt)

    def _compared_in_bands(
        self, running: RunningError, x: Rounded, position: int, stored: Stored, theirs: Sequence[Array]
    ) -> list[Summary]:
        """A block of a matrix product is far larger than the cache."""
        shape, width = x.value.shape, math.prod(x.value.shape[stored.columns :])
        height, rows = x.value.size // width, TILE * max(1, 2 * self.block_size // (TILE * width))
        if height <= rows:
            return compared(running, x, position, stored, theirs)
        variance = running.variance(x, running.precision.contract(running.job.instructions[position].dtype))
        matrices = [np.broadcast_to(part, shape).reshape(height, width) for part in (x.value, variance, *theirs)]

        def band(start: int) -> list[Summary]:
            value, variance, *results = (matrix[start : start + rows] for matrix in matrices)
            return compared(running, Rounded(value, variance), position, stored._replace(columns=1), results)

        bands = in_parallel(band, range(0, height, rows))
        return [merged(each, 1) for each in zip(*bands, strict=True)]


def summaries(listing: Listing, stored: Sequence[str], results: Results, engine: Engine) -> list[list[Summary]]:
    """For each output, which has the dtype `stored`, and each subject."""

    shapes = [listing.instructions[position].shape for position in listing.outputs]
    last_axes = [max((axis for axis, length in enumerate(shape) if length > 1), default=0) for shape in shapes]

    def run(block: Block) -> Summarised:
        windows = zip(block.numbers, block.windows, strict=True)
        parts = [[x[window] if window else x for x in results[k]] for k, window in windows]
        return engine.summarise(block, tuple(Stored(stored[k], last_axes[k]) for k in block.numbers), parts)

    found = []
    with engine.scope():
        done = streamed(listing, run, engine.block_size, scope=engine.scope, batches=engine.batches)
    for shape, blocks in zip(shapes, done, strict=True):
        before = ahead_of(shape, len(blocks[0][0]) - 1)
        found.append([merged(each, before) for each in zip(*(parts for _, parts in blocks), strict=True)])
    return found


def compared(
    running: RunningError, x: Rounded, position: int, stored: Stored, theirs: Sequence[Array]
) -> list[Summary]:
    """Of one block of an output. Once the errors are known, float32 is ample for comparing them."""
    arrays, (dtype, columns) = running.arrays, stored
    scale = running.filled(running.scale(x, position, dtype), x.value.shape)
    parts = (x.value, scale, *(arrays.load(result) - x.value for result in theirs))
    narrow = arrays.stored([running.xp.asarray(part, np.float32) for part in parts])
    value, scale, *errors = (part.reshape(-1, math.prod(x.value.shape[columns:])) for part in narrow)
    floor = running.precision.contract(dtype).floor
    return [_summary(arrays, error, value, scale, floor, dtype) for error in errors]


def _summary(arrays: Arrays, error: Array, value: Array, scale: Array, floor: float, dtype: str) -> Summary:
    least_exponent = np.float32(dtypes.smallest_normal(dtype)).view(np.int32)

    def sizes(error: Array, value: Array, scale: Array) -> list[Array]:
        """As bits, whose order is that of the magnitudes, with NaN last. Their maximum is quicker to find."""
        binade = arrays.xp.maximum(value.view(np.int32) & _EXPONENT, least_exponent).view(np.float32)
        used = arrays.xp.where(scale < np.inf, error / (MARGIN * scale + floor), np.nan)
        return [x.view(np.int32) & _MAGNITUDE for x in (used, error / binade, error, value)]

    largest = arrays.reduced("max", sizes, [x.reshape(-1) for x in (error, value, scale)], 0)
    used, relative, largest_error, largest_truth = (x.view(np.float32)[0] for x in largest)
    z, y = arrays.stored([error / (scale + floor), value / (scale + floor)])
    sums = tally(arrays.xp, z, y, partial(arrays.reduced, "sum"))
    return Summary(sums, used, relative / (2 * dtypes.unit_roundoff(dtype)), largest_error, largest_truth)


def ahead_of(shape: Shape, axis: int) -> int | None:
    """The elements in the axes before one that is cut. None if the cut parts the tally's columns, and not its rows."""
    return math.prod(shape[:axis]) if math.prod(shape[axis + 1 :]) > 1 else None


def merged(blocks: Sequence[Summary], before: int | None) -> Summary:
    """On the host."""
    tallies, *maxima = zip(*blocks, strict=True)
    return joined(Summary(Tally(*zip(*tallies, strict=True)), *maxima), before)


def joined(stacked: Summary, before: int | None) -> Summary:
    """Each field holds those of all the blocks."""

    def total(parts: Array) -> Array:
        return np.sum(parts, 0, np.float64)

    side_by_side = partial(np.concatenate, dtype=np.float64)
    (rows, columns, tiles, dim), maxima = stacked.tally, np.max(np.array(stacked[1:], np.float64), 1).tolist()
    if len(dim) == 1:
        return Summary(Tally(*map(total, stacked.tally)), *maxima)
    if before is None:
        return Summary(Tally(total(rows), side_by_side(columns, 1), side_by_side(tiles, 2), total(dim)), *maxima)
    in_place = side_by_side([part.reshape(len(part), before, -1) for part in rows], 2).reshape(len(rows[0]), -1)
    return Summary(Tally(in_place, total(columns), side_by_side(tiles, 1), total(dim)), *maxima)
