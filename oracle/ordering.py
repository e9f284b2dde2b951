"""Picking elements by their order. The order is frozen, and its ties are recorded as shares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gradoracle.oracle import dtypes, graph
from gradoracle.oracle.batching import by_rows
from gradoracle.oracle.budget.elementwise import slack
from gradoracle.oracle.cutting.repeats import layouts
from gradoracle.oracle.cutting.restrict_blocks import Cut, resolved, tabulated
from gradoracle.oracle.deferred import periods
from gradoracle.oracle.deferred.lazy import Box, Generated, Lazy, at, generated, tiled
from gradoracle.oracle.deferred.periods import Factor, Layout, classes, ranges
from gradoracle.oracle.errors import NotCovered, TooLarge, require
from gradoracle.oracle.graph import Node
from gradoracle.oracle.mixing import SomeShares, mixed
from gradoracle.oracle.operator import Output, SampleTest
from gradoracle.oracle.resources.limits import allowed_memory, is_deferring, is_long_row, is_vast, refuse, require_room
from gradoracle.oracle.tensor import Tensor, constant, estimate, values, values_at
from gradoracle.oracle.tensor_ops import Axes, reduced_shape, rows, scatter_add, total, where

Pairs = tuple[np.ndarray, np.ndarray]
"""Flat positions in a result, and for each a flat position in the source."""
_BYTES_TO_SORT = 64
MOST_RIVALS = 2**20
"""A run of n ties has n² weights. Past this many, a run is `mixed` as a whole."""


def with_slope(value: Tensor, slope: Callable[[], Tensor]) -> Tensor:
    """A real `value` whose derivatives are those of `slope()`, which is built only if they are asked for."""
    return Tensor(value.dtype, graph.Surrogate(value.shape, (value.re,), lambda: slope().re))


def shares(weights: np.ndarray, group: np.ndarray, taken: np.ndarray, dtype: str, some: bool = False) -> Tensor:
    """Flat weights that a subject may redistribute within each group. See `graph.Share` and `SomeShares`."""
    return Tensor(
        dtype, (SomeShares if some else graph.Share)(weights.shape, (), weights.astype(np.float64), group, taken)
    )


@dataclass(frozen=True)
class Ranking:
    """A real tensor's values, read once, for operators that pick from it."""

    x: Tensor

    def __post_init__(self) -> None:
        if self.x.is_complex:
            raise NotCovered("complex numbers have no order")

    @cached_property
    def values(self) -> np.ndarray:
        return values(self.x)

    @cached_property
    def slack(self) -> np.ndarray:
        return slack(resolved([self.x.re])[0], self.x.dtype).reshape(-1)

    @cached_property
    def ascending(self) -> np.ndarray:
        return np.argsort(self.values, axis=-1, kind="stable")

    def order(self, descending: bool = False) -> np.ndarray:
        """Along the last axis. Equal elements stay in their order, either way."""
        if is_vast(self.x.size) and (needed := self.x.size * _BYTES_TO_SORT) > allowed_memory():
            refuse(f"sorting rows of {self.x.shape[-1]}", needed)
        if not descending:
            return self.ascending
        return self.x.shape[-1] - 1 - np.argsort(self.values[..., ::-1], axis=-1, kind="stable")[..., ::-1]

    def at(self, ranks: range | np.ndarray, descending: bool = False) -> np.ndarray:
        """The indices of the elements that have these places in that order."""
        order = self.order(descending)
        return (
            order[..., ranks.start : ranks.stop] if isinstance(ranks, range) else np.take_along_axis(order, ranks, -1)
        )

    def best(self, largest: bool) -> np.ndarray:
        """The index of each row's first maximum or minimum. NaN wins."""
        return np.asarray((np.argmax if largest else np.argmin)(self.values, axis=-1, keepdims=True))

    def most_frequent(self, sizes: np.ndarray | None = None) -> np.ndarray:
        """The last index of each row's smallest most frequent value. Each element may stand for `sizes` of them."""
        ranks = self.order()
        ascending = np.take_along_axis(self.values, ranks, -1)
        weights = np.ones(ranks.shape[-1], np.intp) if sizes is None else sizes[ranks]
        counted = np.cumsum(weights, -1)
        earlier = np.maximum.accumulate((counted - weights) * (ascending != np.roll(ascending, 1, -1)), axis=-1)
        return np.take_along_axis(ranks, np.argmax(counted - earlier, axis=-1, keepdims=True), -1)

    def equal(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        a, b = self.values.reshape(-1)[first], self.values.reshape(-1)[second]
        return (a == b) | ((a != a) & (b != b))

    def tied(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Whether the elements at these flat positions are equal, or so close that a kernel may swap them."""
        if not self.slack.any():
            return self.equal(first, second)
        flat = self.values.reshape(-1)
        with np.errstate(invalid="ignore"):
            return self.equal(first, second) | (
                np.abs(flat[first] - flat[second]) <= self.slack[first] + self.slack[second]
            )

    def choose(
        self, winners: np.ndarray, rivals: Callable[[], Pairs], to_all: bool = False, some: bool = False
    ) -> Tensor:
        """The elements at the flat positions `winners`. Each shares its gradient with the rivals that tie with it.

        `rivals()` lists who competes for each result, the winner included; it may leave out clear losers.
        `to_all` gives each tied element the whole gradient, which is no subgradient but is some frameworks' definition.
        `some` says that a subject has still other right choices.
        """
        picked = self.x.flat().take(winners)
        return with_slope(picked, lambda: self._shared(picked, winners.reshape(-1), rivals(), to_all, some))

    def _shared(self, picked: Tensor, winners: np.ndarray, rivals: Pairs, to_all: bool, some: bool = False) -> Tensor:
        slots, positions = (array[self.tied(rivals[1], winners[rivals[0]])] for array in rivals)
        contested = np.bincount(slots, minlength=picked.size) > 1
        if not contested.any():
            return picked
        order = np.lexsort((positions, slots))
        slots, positions = (array[order[contested[slots[order]]]] for array in (slots, positions))
        exact = self.equal(positions, winners[slots])
        group = np.unique(slots, return_inverse=True)[1]
        taken = positions == winners[slots]
        weights = shares(exact, group, taken, self.x.dtype, some) / np.bincount(group, exact)[group]
        blend = scatter_add(
            (constant(exact) if to_all else weights) * self.x.flat().take(positions), slots, picked.size
        )
        return where(contested, blend, picked.flat()).reshape(picked.shape)

    def along(self, index: np.ndarray, to_all: bool = False) -> Tensor:
        """x[..., index], where each result was picked from its whole row, as in sort, top-k and median."""
        winners = self._flat(index)
        if index.shape[-1] == 1:
            return self.choose(winners, lambda: self._in_row(winners.reshape(-1)), to_all)
        picked = self.x.flat().take(winners)
        return with_slope(picked, lambda: self._in_runs(picked, winners.reshape(-1), to_all))

    def indices(self, index: np.ndarray, shaped: Callable[[Tensor], Tensor], dtype: str = "int64") -> Output:
        """`index` of `along` as an output, after the move `shaped`. Another choice among ties is as right."""
        layout = values(shaped(constant(np.arange(index.size).reshape(index.shape))))

        def accepts(result: np.ndarray) -> np.ndarray:
            theirs = np.empty(index.shape, np.int64)
            theirs.reshape(-1)[layout] = result
            inside = (theirs >= 0) & (theirs < self.x.shape[-1])
            distinct = (np.diff(np.sort(theirs, axis=-1), axis=-1) != 0).all(axis=-1, keepdims=True)
            return (inside & distinct & self.tied(self._flat(theirs * inside), self._flat(index))).reshape(-1)[layout]

        def accepts_some(positions: np.ndarray, theirs: np.ndarray) -> np.ndarray:
            places, inside = layout.reshape(-1)[positions], (theirs >= 0) & (theirs < self.x.shape[-1])
            picked = places // index.shape[-1] * self.x.shape[-1] + theirs * inside
            _, which, times = np.unique(picked, return_inverse=True, return_counts=True)
            return np.asarray(inside & (times[which] == 1) & self.tied(picked, self._flat(index).reshape(-1)[places]))

        def free() -> np.ndarray:
            return (self._runs(self._flat(index).reshape(-1))[2] > 1)[layout]

        return Output(
            shaped(constant(index, dtype)), accepts=accepts, free=free, on_sample=SampleTest((), accepts_some)
        )

    def _flat(self, index: np.ndarray) -> np.ndarray:
        starts = np.arange(int(np.prod(self.x.shape[:-1]))) * self.x.shape[-1]
        return starts.reshape((*self.x.shape[:-1], 1)) + index

    def _in_row(self, winners: np.ndarray) -> Pairs:
        everyone = np.arange(self.x.size).reshape(len(winners), self.x.shape[-1])
        positions = np.flatnonzero(self.tied(everyone, winners[:, None]))
        return positions // max(self.x.shape[-1], 1), positions

    @cached_property
    def _sorted_runs(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted flat positions, and the number of the run of ties that each element is in."""
        order = self._flat(self.ascending)
        begins = np.ones(order.shape, bool)
        begins[..., 1:] = ~self.tied(order[..., 1:], order[..., :-1])
        run = np.empty(self.x.size, np.intp)
        run[order.reshape(-1)] = np.cumsum(begins) - 1
        return order.reshape(-1), run

    def _runs(self, winners: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The sorted positions, and the start and length of the run of ties that each winner is in."""
        order, run = self._sorted_runs
        lengths = np.bincount(run)
        return order, (np.cumsum(lengths) - lengths)[run[winners]], lengths[run[winners]]

    def _in_runs(self, picked: Tensor, winners: np.ndarray, to_all: bool) -> Tensor:
        order, starts, counts = self._runs(winners)
        if counts.sum() > MOST_RIVALS + 2 * len(winners) and not (to_all or self.slack.any()):
            return mixed(self.x.flat(), self._sorted_runs[1], evenly=True).take(winners).reshape(picked.shape)
        require_room([int(counts.sum())])
        slots, members = ranges(starts, counts)
        return self._shared(picked, winners, (slots, order[members]), to_all)


@dataclass(frozen=True)
class _RepeatingRanking(Ranking):
    """Of rows that are too long to read, from one element of each class and the size of that class.

    An element that repeats ties with a great many. A row in which one is picked has NaN slopes, which no sample takes.
    """

    table: Ranking
    layout: Layout

    def _rows_of_table(self, coordinates: Sequence[np.ndarray]) -> Any:
        numbers = tuple(map(periods.class_number, coordinates, self.layout[:-1]))
        return np.ravel_multi_index(numbers, self.table.x.shape[:-1]) if numbers else 0

    def best(self, largest: bool) -> np.ndarray:
        return self._in_each_row(self.table.best(largest))

    def most_frequent(self, sizes: np.ndarray | None = None) -> np.ndarray:
        """Any of its indices."""
        return self._in_each_row(self.table.most_frequent(classes(self.layout[-1])[1]))

    def _in_each_row(self, picks: np.ndarray) -> np.ndarray:
        index = classes(self.layout[-1], picks)[0]
        return np.asarray(tiled(index, (*self.layout[:-1], (Factor(1, 1),))))

    def at(self, ranks: range | np.ndarray, descending: bool = False) -> Any:
        """Of a row that merges axes, any of the tied elements is given."""
        (factor, *inner), order = self.layout[-1], self.table.order(descending)
        places = self.table._flat(order)
        first, sizes = classes(self.layout[-1], order)
        begins = np.ones(order.shape, bool)
        if not inner:
            stretches = np.broadcast_to(factor.stretch(first), order.shape)
            begins[..., 1:] = ~self.table.equal(places[..., 1:], places[..., :-1]) | (np.diff(stretches) != 0)
        overall = periods.in_turns(first.ravel(), sizes.ravel(), begins.ravel(), 0 if inner else factor.period)

        def index(*coordinates: np.ndarray) -> np.ndarray:
            rank = ranks.start + coordinates[-1] if isinstance(ranks, range) else at(ranks, coordinates)
            return overall(self._rows_of_table(coordinates[:-1]) * self.x.shape[-1] + rank)

        count = len(ranks) if isinstance(ranks, range) else ranks.shape[-1]
        found = Generated(index, periods.irregular((*self.x.shape[:-1], count)))
        return found if is_vast(found.size) else np.asarray(found)

    def _is_alone(self, index: np.ndarray) -> np.ndarray:
        numbers = periods.class_number(index, self.layout[-1])
        places = self._rows_of_table(np.indices(index.shape, sparse=True)[:-1]) * self.table.x.shape[-1] + numbers
        return np.asarray((classes(self.layout[-1], numbers)[1] == 1) & (self.table._runs(places)[2] == 1))

    def along(self, index: Any, to_all: bool = False) -> Tensor:
        if isinstance(index, Lazy):
            require(not self.table.slack.any(), "so many computed elements cannot be ranked", TooLarge)
            data = dtypes.rounded(self.values, self.x.dtype)
            picked = constant(generated(lambda *own: at(data, (*own[:-1], index.at(own))), index.factors))
        else:
            picked = self.x.flat().take(self._flat(index))

        def slope() -> Tensor:
            clear = np.asarray(False) if isinstance(index, Lazy) else self._is_alone(index).all(-1, keepdims=True)
            return picked if clear.all() else picked + _undefined(self.x, ~clear, -1)

        return with_slope(picked, slope)

    def indices(self, index: Any, shaped: Callable[[Tensor], Tensor], dtype: str = "int64") -> Output:
        length, ours = self.x.shape[-1], shaped(constant(index, dtype))
        starts = shaped(constant(self._flat(np.zeros(1, np.intp))).broadcast_to(index.shape))

        def accepts(positions: np.ndarray, theirs: np.ndarray) -> np.ndarray:
            start, inside = values_at(starts, positions), (theirs >= 0) & (theirs < length)
            places = start + theirs * inside, start + values_at(ours, positions)
            _, which, times = np.unique(places[0], return_inverse=True, return_counts=True)
            in_table = (self._in_table(flat) for flat in places)
            return np.asarray(inside & (times[which] == 1) & self.table.tied(*in_table))

        def free() -> np.ndarray:
            if isinstance(index, Lazy):
                return np.broadcast_to(True, ours.shape)
            return values(shaped(constant(~self._is_alone(index))))

        return Output(ours, free=free).testing(SampleTest((), accepts))

    def _in_table(self, positions: np.ndarray) -> np.ndarray:
        return periods.class_number(positions, sum(self.layout, ()))


def ranking_of(x: Tensor) -> Ranking:
    """For operators that pick from whole rows, along the last axis."""
    if is_long_row(x.shape[-1]) and not x.is_complex:
        (table,), layout = tabulated(x.parts)
        if layout and table.shape[-1] < x.shape[-1]:
            return _RepeatingRanking(x, Ranking(Tensor(x.dtype, table)), layout)
    return Ranking(x)


def _undefined(x: Tensor, where_so: np.ndarray | np.bool_, axis: Axes) -> Tensor:
    """A term that makes the slopes NaN in some rows, and changes none in the others."""
    return total(x * np.where(where_so, np.nan, 0.0), axis, keepdim=True)


@by_rows
def extreme(x: Tensor, axis: Axes = None, keepdim: bool = False, largest: bool = True, to_all: bool = False) -> Tensor:
    """The maximum or minimum. NaN wins."""
    ranking = ranking_of(rows(x, axis))
    require(ranking.x.shape[-1], "an empty axis has no maximum or minimum")
    return ranking.along(ranking.best(largest), to_all).reshape(reduced_shape(x, axis, keepdim))


def frozen_max(x: Tensor, axis: Axes) -> Tensor:
    """A shift that keeps exponentials in range and cancels exactly. It is 0 where the maximum is not finite."""
    axes = x.axes(axis)
    shift = _Shifts(x, axes) if is_deferring() and x.size else _finite_max(x, axes)
    return constant(shift, dtypes.floating_dtype(x.dtype))


def _finite_max(x: Tensor, axes: tuple[int, ...]) -> np.ndarray:
    held = x.re.data if isinstance(x.re, graph.Leaf) else None
    data = held if held is not None and held.dtype in (np.float32, np.float64) else estimate(x)
    largest = np.asarray(data.max(axes, keepdims=True, initial=-np.inf), np.float64)
    return np.where(np.isfinite(largest), largest, 0.0)


class _Shifts(Lazy):
    """The maxima of those rows alone that a sample needs."""

    dtype = np.dtype(np.float64)

    def __init__(self, x: Tensor, axes: tuple[int, ...]) -> None:
        self._x, self._axes, self._known = x, axes, layouts(graph.walk([x.re]))
        self.shape = tuple(reduced_shape(x, axes, keepdim=True))

    @property
    def factors(self) -> Layout:
        return tuple((Factor(1, 1),) if axis in self._axes else own for axis, own in enumerate(self._known[self._x.re]))

    def block(self, box: Box) -> np.ndarray:
        layout = self._known[self._x.re]
        whole_rows = tuple(classes(layout[axis])[0] if axis in self._axes else index for axis, index in enumerate(box))
        (part,) = Cut([(self._x.re, whole_rows)], self._known).nodes()
        return _finite_max(Tensor(self._x.real.dtype, part), self._axes)


def cone(norm: Callable[[Tensor], Tensor], x: Tensor, axis: Axes) -> Tensor:
    """`norm(x)`, which keeps the reduced axes. At a zero vector its gradient is 0, or any vector within [-1, 1].

    It has no second derivative there, so none is asked for.
    """
    value = norm(x)

    def slope() -> Tensor:
        at_tip = np.all(values(x) == 0, axis=x.axes(axis), keepdims=True)
        if not at_tip.any() or not x.size:
            return value
        if is_vast(x.size):
            return value + _undefined(x.real, at_tip, axis)
        inside = np.flatnonzero(np.broadcast_to(at_tip, x.shape))
        linear = sum(_free_slope(part, inside, x.real.dtype) for part in x.parts)
        return where(at_tip, total(constant(linear), axis, keepdim=True), value)

    return with_slope(value, slope)


def _free_slope(part: Node, inside: np.ndarray, dtype: str) -> Tensor:
    members = np.arange(2 * len(inside))
    weights = shares(np.full(len(members), 0.5), members // 2, members % 2 == 0, dtype)
    zeros = with_slope(constant(np.zeros(len(inside)), dtype), lambda: Tensor(dtype, part).flat().take(inside))
    terms = (weights[::2] - weights[1::2]) * zeros + zeros**1.5  # the last has no slope, and an infinite curvature
    return scatter_add(terms, inside, part.size).reshape(part.shape)
