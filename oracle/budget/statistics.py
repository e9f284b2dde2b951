"""Tests on a whole tensor: its scale, offset and spread, and the same in each row, column and tile.

With an element's error scale s = u·e + floor, they work on z = error/s and y = truth/s. Every statistic is made of
sums, so `tally` can run block by block in any array namespace, and only its sums need reach the host.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from gradoracle.oracle.tiers.interface import Array, Shape

TESTS = ("scale", "offset", "spread")
TILE = 16
LEAST_GROUP = 4
"""Fewer elements than this are left to their own budgets."""
STANDARD_ERRORS = 6.0
"""For one group, which independent errors pass once in 5e8. Many groups share that rate."""
_FEW = 4096
DIM = 16
"""An element with |y| below this has a budget of half its size, or more."""


class Limits(NamedTuple):
    """What a sound kernel may show, beside chance."""

    bias: float
    """A relative error that all elements share, such as that of a rounded constant."""
    shared: float
    """The z that all elements may share along the truth."""
    shared_locally: float
    """The z that a row, column or tile may share, such as the rounding of a row's mean."""
    spread: float
    """The root mean square of z."""
    deviation: float
    """The standard deviation of z that is assumed where the elements are too few to show it."""
    rounding: float
    """The size of a simulated kernel's errors, in unit roundoffs."""
    least: int
    """The fewest elements in a whole tensor that is tested."""

    @staticmethod
    def of(roundoff: float, rounds_plainly: bool) -> "Limits":
        """In 16 bits each step is computed wider and rounded once. Elsewhere functions and sums have errors of their
        own, which are larger and may have one sign."""
        if rounds_plainly:
            return Limits(1.25 * roundoff, 0.0, 0.75, 1.5, 0.5, 1.0, 1)
        return Limits(8 * roundoff, 0.75, 2.0, 4.0, 4 / 3, 2.5, LEAST_GROUP)


class Tally(NamedTuple):
    """The first axis of each array holds the count and the sums of z, z², z·y and y²."""

    rows: Array
    columns: Array
    tiles: Array
    dim: Array
    """How many elements have 0 < |y| < DIM."""


def _totals(terms: Callable[..., list[Array]], operands: Sequence[Array], axis: int) -> list[Array]:
    return [term.sum(axis, keepdims=True) for term in terms(*operands)]


def _terms(z: Array, y: Array) -> list[Array]:
    return [((z != 0) | (y != 0)).astype(z.dtype), z, z * z, z * y, y * y]


def _terms_and_dim(z: Array, y: Array) -> list[Array]:
    return [*_terms(z, y), ((y != 0) & (abs(y) < DIM)).astype(z.dtype)]


def tally(xp: Any, z: Array, y: Array, totals: Callable[..., list[Array]] = _totals) -> Tally:
    """Of one block [rows, last axis]. z and y are zero where an element is left out.

    `totals(terms, operands, axis)` sums each of `terms(*operands)` along an axis, which stays.
    """
    height, width = z.shape
    tall, wide = min(TILE, height), min(TILE, width)
    padding = ((0, -height % tall), (0, -width % wide))
    if xp is np and z.size <= _FEW:
        return _tally_of_few(z, y)
    rows = xp.stack(totals(_terms, (z, y), 1))[:, :, 0]
    if padding[0][1] or padding[1][1]:
        z, y = xp.pad(z, padding), xp.pad(y, padding)
    *bands, dim = totals(_terms_and_dim, [x.reshape(-1, tall, z.shape[1]) for x in (z, y)], 1)
    banded = xp.stack(bands)[:, :, 0]
    tiles = banded.reshape(*banded.shape[:2], -1, wide).sum(3)
    return Tally(rows, banded.sum(1)[:, :width], tiles, dim.sum())


def _tally_of_few(z: np.ndarray, y: np.ndarray) -> Tally:
    """In a third of the calls, which are all that a small tensor costs."""
    *terms, dim = _terms_and_dim(z, y)
    stacked = np.array(terms)
    banded = np.add.reduceat(stacked, range(0, z.shape[0], TILE), 1)
    return Tally(stacked.sum(2), banded.sum(1), np.add.reduceat(banded, range(0, z.shape[1], TILE), 2), dim.sum())


def as_rows(shape: Shape) -> tuple[int, int]:
    """The matrix that a tensor is tallied as. Axes of length 1 do not count."""
    width = next((length for length in reversed(shape) if length != 1), 1)
    return math.prod(shape) // width, width


class Grouping(NamedTuple):
    sums: np.ndarray
    """[5, groups]"""
    describe: Callable[[int], str]


def _groupings(found: Tally, shape: Shape) -> Iterator[Grouping]:
    """The whole tensor first."""
    rows, columns, tiles = (np.asarray(sums, np.float64) for sums in found[:3])
    yield Grouping(rows.sum(1, keepdims=True), lambda k: "the whole tensor")
    *leading, last = [axis for axis, length in enumerate(shape) if length != 1] or [0]
    if leading:
        lengths = [shape[axis] for axis in leading]
        if columns.shape[1] >= LEAST_GROUP:
            yield Grouping(rows, lambda k: f"row {[int(i) for i in np.unravel_index(k, shape[:last])]}")
        if rows.shape[1] >= LEAST_GROUP:
            yield Grouping(columns, lambda k: f"index {k} of axis {last}")
        for k, axis in enumerate(leading if len(leading) > 1 else ()):
            others = tuple(1 + i for i in range(len(leading)) if i != k)
            yield _along(axis, rows.reshape(5, *lengths).sum(others))
    side = TILE
    while tiles[0].size > 1:
        yield _tiled(tiles, side)
        for axis in (1, 2):
            tiles = np.add.reduceat(tiles, np.arange(0, tiles.shape[axis], 4), axis)
        side *= 4


def _along(axis: int, sums: np.ndarray) -> Grouping:
    return Grouping(sums, lambda k: f"index {k} of axis {axis}")


def _tiled(tiles: np.ndarray, side: int) -> Grouping:
    def describe(k: int) -> str:
        row, column = divmod(k, tiles.shape[2])
        return f"the tile of side {side} at row {row * side}, column {column * side}"

    return Grouping(tiles.reshape(5, -1), describe)


def _statistics(sums: np.ndarray, least: int) -> np.ndarray:
    """[test, group]: the part of z along the truth, its mean, and its root mean square."""
    n, z, zz, zy, yy = sums
    with np.errstate(all="ignore"):
        found = np.array([zy / np.sqrt(n * yy), z / n, np.sqrt(zz / n)])
    return np.where((n >= least) & np.isfinite(found), found, 0.0)


def _is_quiet(found: Tally, limit: float) -> bool:
    """No statistic exceeds the root mean square of z, and every other group is a union of rows or of tiles."""
    parts = [found.rows, found.tiles, *[found.columns] * (found.rows.shape[1] >= LEAST_GROUP)]
    return all((sums[2] <= limit**2 * sums[0]).all() for sums in parts)


class Examination:
    """A subject's statistics, each against its limit for independent errors."""

    def __init__(self, found: Tally, shape: Shape, limits: Limits, screened: bool = False) -> None:
        """`screened` leaves the groups out where none of them can fail."""
        spared = screened and _is_quiet(found, limits.shared_locally)
        self.groupings = list(islice(_groupings(found, shape), 1 if spared else None))
        self.count, _, zz, zy, yy = self.groupings[0].sums[:, 0]
        self.typical = math.sqrt(yy / self.count) if yy else 0.0
        """The root mean square of y."""
        left = max(0.0, zz - (zy * zy / yy if yy else 0.0)) / max(self.count, 1)
        self.noise = math.sqrt(left) / self.typical if yy else math.inf
        """The relative error that is left when the scale is taken off."""
        self.limits = [
            _limits(grouping.sums, limits, max(limits.deviation, math.sqrt(left))) for grouping in self.groupings
        ]
        self.least = limits.least
        self.scatter = [_scatter(np.asarray(sums, np.float64)) for sums in (found.rows, found.columns)]
        """Between rows, and between columns. Errors that they share show in it, whatever the algorithm."""
        if yy:
            self.limits[0][0] = _limit_of_scale(limits, self.count, self.typical, left, max(self.scatter))
        self.statistics = [
            _statistics(grouping.sums, LEAST_GROUP if k else self.least) for k, grouping in enumerate(self.groupings)
        ]
        self.strain = self.strain_of(self.statistics)

    def strain_of(self, found: Sequence[np.ndarray]) -> np.ndarray:
        """[grouping, test]: the largest statistic as a multiple of this subject's limit."""
        return np.array([(np.abs(x) / limit).max(1) for x, limit in zip(found, self.limits, strict=True)])

    @property
    def passes(self) -> bool:
        return bool((self.strain <= 1).all())

    @property
    def resolution(self) -> float:
        """The smallest relative error of the whole tensor that the test of scale objects to."""
        return float(self.limits[0][0, 0] / self.typical) if self.typical and self.count >= self.least else math.inf

    def sentence(self, grouping: int, test: int) -> str:
        found = self.statistics[grouping][test]
        k = int(np.argmax(np.abs(found) / self.limits[grouping][test]))
        place, (*_, zy, yy) = self.groupings[grouping].describe(k), self.groupings[grouping].sums[:, k]
        if TESTS[test] == "scale":
            return f"{place} is too {'large' if zy > 0 else 'small'} by {abs(zy / yy):.2g} of its size"
        if TESTS[test] == "offset":
            return f"{place} is shifted {'up' if found[k] > 0 else 'down'} by {abs(found[k]):.2g} error scales"
        return f"the errors in {place} are {found[k]:.2g} error scales in root mean square"


def resolution_without_error(y: np.ndarray, limits: Limits) -> float:
    """`Examination.resolution` where z is zero throughout, as it is for a kernel that only moves data."""
    count = int(np.count_nonzero(y))
    typical = math.sqrt((y * y).sum() / count) if count else 0.0
    return _limit_of_scale(limits, count, typical) / typical if typical and count >= limits.least else math.inf


def _limit_of_scale(limits: Limits, count: float, typical: float, variance: float = 0, scatter: float = 0) -> float:
    # Many elements show their own deviation. Of a few, the limit's is assumed.
    deviation = math.sqrt(variance + limits.deviation**2 * min(1.0, 2 * LEAST_GROUP / count))
    return limits.shared + limits.bias * typical + STANDARD_ERRORS * (max(deviation, scatter) / math.sqrt(count))


def _limits(sums: np.ndarray, limits: Limits, deviation: float) -> np.ndarray:
    n = np.maximum(sums[0], 1)
    chance = math.sqrt(STANDARD_ERRORS**2 + 2 * math.log(len(n))) / np.sqrt(n)
    in_line = limits.shared_locally + limits.bias * np.sqrt(sums[4] / n) + deviation * chance
    return np.array([in_line, in_line, limits.spread + limits.deviation * chance])


def _scatter(sums: np.ndarray) -> float:
    """The deviation of z that would make independent errors scatter as these groups do."""
    zy, yy = sums[3], sums[4]
    groups = np.count_nonzero(yy)
    if groups < 2:
        return 0.0
    total = yy.sum()
    return math.sqrt(((zy - zy.sum() / total * yy) ** 2).sum() / total * groups / (groups - 1))
