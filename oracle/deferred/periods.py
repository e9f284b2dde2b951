"""How the elements along an axis repeat. Subjects' processes use this too, so it needs only NumPy.

Elements that are equal because they repeat form a class, and the first of them stands for it.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

Shape = tuple[int, ...]

MOST_CUTS = 2**16
_KEPT_CUTS = 512


def distinct(indices: np.ndarray, length: int) -> np.ndarray:
    """Ascending, of indices below `length`. `np.unique` hashes, which is many times slower than either way."""
    if length <= 16 * indices.size:
        seen = np.zeros(length, bool)
        seen[indices] = True
        return np.flatnonzero(seen)
    ordered = np.sort(indices, axis=None)
    return ordered[np.diff(ordered, prepend=-1) != 0]


@dataclass(frozen=True)
class Factor:
    """The cuts part an axis into stretches. Within a stretch, elements that are `period` apart are equal."""

    length: int
    period: int
    cuts: tuple[int, ...] = ()
    """Ascending. Each is the first index of a stretch, such as the seam of a join."""

    @classmethod
    def of(cls, length: int, period: int, cuts: Any = ()) -> "Factor":
        """From cuts in any order and range. With too many, nothing repeats, and some stay as places worth a look."""
        inner = (
            distinct(np.asarray(cuts, np.int64).clip(0, length), length + 1) if np.size(cuts) else np.zeros(0, np.int64)
        )
        inner = inner[(inner > 0) & (inner < length)]
        if len(inner) > MOST_CUTS:
            period, inner = length, inner[:: len(inner) // _KEPT_CUTS]
        return cls(length, min(period, length), tuple(inner.tolist()))

    @cached_property
    def edges(self) -> np.ndarray:
        return np.array([0, *self.cuts, self.length], np.int64)

    @cached_property
    def _offsets(self) -> np.ndarray:
        """The number of each stretch's first class."""
        return np.concatenate([[0], np.cumsum(np.minimum(np.diff(self.edges), self.period))])

    @property
    def count(self) -> int:
        """Of the classes."""
        return int(self._offsets[-1]) if self.cuts else self.period

    def stretch(self, index: np.ndarray) -> Any:
        return self.edges.searchsorted(index, "right") - 1 if self.cuts else 0

    def number(self, index: np.ndarray) -> np.ndarray:
        """Of each index's class."""
        stretch = self.stretch(index)
        return np.asarray(self._offsets[stretch] + (index - self.edges[stretch]) % self.period)

    def members(self, number: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first index and the size of each class."""
        stretch = self._offsets.searchsorted(number, "right") - 1 if self.cuts else 0
        first = self.edges[stretch] + number - self._offsets[stretch]
        return first, -((first - self.edges[stretch + 1]) // self.period)


Factors = tuple[Factor, ...]
"""One axis, as the row-major merge of these; it may well be just one."""
Layout = tuple[Factors, ...]
"""One entry for each axis."""


def irregular(shape: Shape) -> Layout:
    return tuple((Factor(length, length),) for length in shape)


def length_of(factors: Factors) -> int:
    return math.prod(factor.length for factor in factors)


def class_count(factors: Factors) -> int:
    return math.prod(factor.count for factor in factors)


def table_shape(layout: Layout) -> Shape:
    return tuple(map(class_count, layout))


def class_number(index: np.ndarray, factors: Factors) -> np.ndarray:
    number, stride = np.zeros(np.shape(index), np.intp), 1
    for factor in reversed(factors):
        index, digit = np.divmod(index, factor.length)
        number, stride = number + stride * factor.number(digit), stride * factor.count
    return number


def classes(factors: Factors, numbers: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The first index and the size of these classes. By default of all, which ascend."""
    rest = np.arange(class_count(factors)) if numbers is None else numbers
    first, size, stride = np.zeros(np.shape(rest), np.intp), np.ones(np.shape(rest), np.intp), 1
    for factor in reversed(factors):
        rest, digit = np.divmod(rest, factor.count)
        own, times = factor.members(digit)
        first, size, stride = first + stride * own, size * times, stride * factor.length
    return first, size


def class_of(index: np.ndarray, factors: Factors) -> tuple[np.ndarray, np.ndarray]:
    """For each index, the first of its class and the size of that class."""
    return classes(factors, class_number(index, factors))


def firsts(layout: Layout) -> tuple[np.ndarray, ...]:
    """The block that holds the first element of every class."""
    return tuple(classes(factors)[0] for factors in layout)


def common(first: Factors, second: Factors) -> Factors:
    """Repeats that both have."""
    if first == second or class_count(first) == 1 or class_count(second) == 1:
        return second if class_count(first) == 1 else first
    if len(first) < len(second):
        first, second = second, first
    lengths = [factor.length for factor in first]
    return tuple(map(_common, first, map(merged, regrouped(second, lengths))))


def _common(first: Factor, second: Factor) -> Factor:
    return Factor.of(first.length, math.lcm(first.period, second.period), first.cuts + second.cuts)


def merged(factors: Factors) -> Factor:
    return reduce(_merged, factors)


def _merged(outer: Factor, inner: Factor) -> Factor:
    """Either the rows repeat, or each row is a stretch that repeats within itself: whichever has fewer classes."""
    length = outer.length * inner.length
    period = 1 if outer.period == inner.count == 1 else outer.period * inner.length
    by_rows = Factor.of(length, period, outer.edges * inner.length)
    if outer.length * len(inner.edges) > MOST_CUTS or by_rows.count <= outer.length * inner.count:
        return by_rows
    return Factor.of(length, inner.period, np.add.outer(np.arange(outer.length) * inner.length, inner.edges))


def _split(factor: Factor, width: int) -> tuple[Factor, Factor]:
    """Into rows of this width. A row that holds a cut is a stretch of its own."""
    rows, columns = np.divmod(factor.edges, width)
    period = factor.period // math.gcd(factor.period, width)
    outer = Factor.of(factor.length // width, period, np.concatenate([rows, rows + (columns > 0)]))
    return outer, Factor.of(width, factor.period, columns)


def regrouped(factors: Iterable[Factor], shape: Sequence[int]) -> Layout:
    """The same row-major elements under another shape."""
    left = [factor for factor in factors if factor.length != 1][::-1]
    axes = []
    for wanted in shape:
        axis = []
        while wanted > 1:
            factor = left.pop()
            if factor.length > wanted and factor.length % wanted == 0:
                factor, inner = _split(factor, factor.length // wanted)
                left.append(inner)
            if wanted % factor.length:
                left.append(_merged(factor, left.pop()))
            else:
                axis.append(factor)
                wanted //= factor.length
        axes.append(tuple(axis) or (Factor(1, 1),))
    return tuple(axes)


def joined(parts: Sequence[Factors]) -> Factors:
    """End to end. A part that does not repeat is cut into stretches of one period."""
    factors = [merged(part) for part in parts if length_of(part)]
    starts = np.cumsum([0, *(factor.length for factor in factors)])
    length = int(starts[-1])
    period = math.lcm(*(factor.period for factor in factors if 2 * factor.count <= factor.length))
    cuts = [start + factor.edges for start, factor in zip(starts, factors, strict=False)]
    loose = [(start, factor) for start, factor in zip(starts, factors, strict=False) if period % factor.period]
    if len(loose) == len(factors) or sum(factor.length for _, factor in loose) // period > MOST_CUTS:
        return (Factor.of(length, length, np.concatenate(cuts)),)
    cuts += [np.arange(start, start + factor.length, min(period, length)) for start, factor in loose]
    return (Factor.of(length, period, np.concatenate(cuts)),)


def sparse(places: np.ndarray, length: int) -> Factors:
    """Of an axis that is constant but for these places."""
    return (Factor.of(length, 1, np.concatenate([places, places + 1])),)


def in_turns(first: np.ndarray, sizes: np.ndarray, begins: np.ndarray, period: int) -> Callable[[Any], np.ndarray]:
    """From a rank to an index, where classes are listed in groups and each group's elements are in order of index.

    The classes of a group ascend and lie in one stretch, so they take turns.
    """
    groups = np.flatnonzero(begins)
    members, before = np.diff(groups, append=len(first)), (np.cumsum(sizes) - sizes)[groups]

    def index(rank: Any) -> np.ndarray:
        group = before.searchsorted(rank, "right") - 1
        turn, member = np.divmod(rank - before[group], members[group])
        return np.asarray(first[groups[group] + member] + turn * period)

    return index


def ranges(starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All of range(start, start + count), end to end, with the number of the range that each came from."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, starts[owner] + np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
