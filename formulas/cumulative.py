"""Scans along an axis, and their inverse, the difference. An axis of None scans the flattened tensor."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradoracle.formulas.catalogue import operator
from gradoracle.formulas.elementary import exp, log
from gradoracle.formulas.reductions import converted, factors
from gradoracle.formulas.shared.algorithms import LOG_SCAN
from gradoracle.formulas.shared.factors import multiplied, of_mostly_signs
from gradoracle.formulas.special import logaddexp
from gradoracle.oracle import dtypes, tensor_ops
from gradoracle.oracle.backward import with_backward
from gradoracle.oracle.batching import by_rows
from gradoracle.oracle.deferred import periods
from gradoracle.oracle.deferred.lazy import Generated, Lazy, at, at_positions
from gradoracle.oracle.deferred.periods import ranges
from gradoracle.oracle.domains import REAL, ranked
from gradoracle.oracle.errors import NotCovered, require
from gradoracle.oracle.long_rows import LongRows, long_rows
from gradoracle.oracle.operator import Output, SampleTest, follows
from gradoracle.oracle.ordering import MOST_RIVALS, Pairs, Ranking, with_slope
from gradoracle.oracle.resources.limits import is_long_row, require_room
from gradoracle.oracle.tensor import Operand, Tensor, constant, estimate, values, values_at
from gradoracle.oracle.tensor_ops import concat, padded, total, where

_WIDEST_RISE = 30.0
"""How far the running maximum of a row may rise before exponentials under one shift would leave float32's range."""


def last_axis(x: Tensor, axis: int | None) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """The tensor with this axis last, and the move that puts it back."""
    if axis is None:
        return x.flat(), lambda result: result
    if not x.axes(axis):
        return x.flat(), lambda result: result.reshape(())
    return x.moveaxis(axis, -1), lambda result: result.moveaxis(-1, axis)


def _doubling(length: int) -> list[int]:
    """A scan takes these steps: after each, an element has taken in twice as many of those before it."""
    return [1 << k for k in range(max(length - 1, 0).bit_length())]


@operator()
def cumsum(x: Tensor, axis: int | None = None, dtype: str | None = None) -> Tensor:
    x = converted(x, dtype or (None if dtypes.is_floating(x.dtype) else "int64"))
    if axis is not None:
        return tensor_ops.cumsum(x, axis)
    if dtypes.is_floating(x.dtype) or x.ndim < 2 or x.size <= x.shape[-1] or not is_long_row(x.shape[-1]):
        return tensor_ops.cumsum(x.flat(), 0)
    # Long rows repeat within themselves, not end to end. For floats this form would have too small a budget.
    rows = x.reshape((-1, x.shape[-1]))
    earlier = tensor_ops.cumsum(tensor_ops.total(rows[:-1], 1, keepdim=True), 0)
    return (tensor_ops.cumsum(rows, 1) + tensor_ops.padded(earlier, 0, 1, 0)).flat()


def _running_product(row: Tensor) -> Tensor:
    for step in _doubling(row.shape[-1]):
        row = concat([row[..., :step], row[..., step:] * row[..., :-step]], -1)
    return row


@operator(x=lambda x, axis: factors(x, axis, running=True))
@by_rows
def cumprod(x: Tensor, axis: int | None = None, dtype: str | None = None) -> Tensor:
    row, back = last_axis(converted(x, dtype), axis)
    if long := of_mostly_signs(row, _running_product):
        return back(long)
    return back(multiplied(row, _running_product, lambda terms: tensor_ops.cumsum(terms[..., ::-1], -1)[..., ::-1]))


@operator()
@by_rows
def logcumsumexp(x: Tensor, axis: int | None = None, dtype: str | None = None) -> Tensor:
    row, back = last_axis(converted(x, dtype).floating(), axis)
    if row.is_complex:
        raise NotCovered("logcumsumexp is modelled for real tensors only")
    if not row.size:
        return back(row)
    return back(_log_scan(row) if follows(LOG_SCAN) else _log_of_running_sum(row))


def _log_scan(row: Tensor) -> Tensor:
    """Each step adds log(1 + exp(x - y)) to the running logarithm y. The gradient is a scan from the other end."""
    sums = _log_of_running_sum(row)
    finite = np.isfinite(estimate(sums))
    begun = finite & np.roll(finite, 1, -1) & (np.arange(row.shape[-1]) > 0)
    steps = where(begun, logaddexp(row - padded(sums, -1, 1, -1), 0), where(finite, sums, 0))

    def backward(g: Tensor, y: Tensor) -> list[Tensor]:
        def of_positive(weights: Tensor) -> Tensor:
            counted = finite & (estimate(weights) > 0)
            terms = where(counted, log(where(counted, weights, 1)) - y, -np.inf)
            # Past the last such weight the logarithm is -inf, which has no running error.
            reached = np.logical_or.accumulate(counted[..., ::-1], -1)[..., ::-1]
            return where(reached, exp(row + _log_scan(terms[..., ::-1])[..., ::-1]), 0)

        return [of_positive(g) - of_positive(-g)]

    return with_backward(where(finite, tensor_ops.cumsum(steps, -1), sums), [row], backward)


def _under_one_shift(row: Tensor, largest: np.ndarray) -> Tensor:
    shift = constant(largest, row.dtype)
    return log(tensor_ops.cumsum(exp(row - shift), -1)) + shift


def _log_of_running_sum(row: Tensor) -> Tensor:
    data = estimate(row)
    if isinstance(data, Lazy) and data.max() - data.min() <= _WIDEST_RISE:
        return _under_one_shift(row, data.max(-1, keepdims=True))
    finite = np.where(np.isfinite(data), data, np.nan)
    running = np.fmax(np.fmax.accumulate(finite, axis=-1), np.fmin.reduce(finite, axis=-1, keepdims=True))
    running = np.nan_to_num(running)
    if np.all(running[..., -1] - running[..., 0] <= _WIDEST_RISE):
        return _under_one_shift(row, running[..., -1:])
    shift = constant(running, row.dtype)
    sums = exp(row - shift)
    for step in _doubling(row.shape[-1]):
        sums = sums + padded(sums[..., :-step] * exp(shift[..., :-step] - shift[..., step:]), -1, step, 0)
    return log(sums) + shift


@operator(x=lambda x, kind, axis: factors(x, axis, running=True) if kind == "cumprod" else REAL)
def directed_scan(x: Tensor, kind: str, axis: int | None, exclusive: bool, reverse: bool) -> Tensor:
    """A scan that may start at the far end, and may leave each element out of its own result."""
    scan, empty = {"cumsum": (cumsum, 0), "cumprod": (cumprod, 1), "logcumsumexp": (logcumsumexp, -np.inf)}[kind]
    row, back = last_axis(x, axis)
    order = slice(None, None, -1 if reverse else None)
    scanned = scan(row[..., order], -1, x.dtype)
    return back((padded(scanned, -1, 1, -1, empty) if exclusive and row.size else scanned)[..., order])


def _running_extreme(x: Tensor, axis: int | None, dtype: str, largest: bool) -> tuple[Tensor, Output]:
    require(dtype in ("int32", "int64"), f"indices are int32 or int64, not {dtype}")
    row, back = last_axis(x, axis)
    if row.re.only_moves and (long := long_rows(row)):
        return _running_extreme_of_repeats(long, back, dtype, largest)
    ranking = Ranking(row)
    running = (np.maximum if largest else np.minimum).accumulate(ranking.values, axis=-1)
    records = np.flatnonzero((ranking.values == running) | (ranking.values != ranking.values))
    latest = np.searchsorted(records, np.arange(row.size), side="right") - 1
    winners, starts = records[latest], np.arange(row.size) // max(row.shape[-1], 1) * row.shape[-1]
    fresh = np.ones(len(records), bool)
    fresh[1:] = ~ranking.equal(records[1:], records[:-1]) | (records[1:] == starts[records[1:]])
    first_tied = np.maximum.accumulate(np.arange(len(records)) * fresh)
    earliest = first_tied[latest]
    layout = values(back(constant(np.arange(row.size).reshape(row.shape))))

    def rivals(last: np.ndarray) -> Pairs:
        require_room([int((counts := last - first_tied[last] + 1).sum())])
        slots, members = ranges(first_tied[last], counts)
        return slots, records[members]

    def accepts(result: np.ndarray) -> np.ndarray:
        seen = (result >= 0) & (result <= layout - starts[layout])
        return seen & ranking.equal(starts[layout] + result * seen, winners[layout])

    indices = Output(
        constant((winners - starts)[layout], dtype), accepts=accepts, free=lambda: (latest > earliest)[layout]
    )
    if (latest - earliest).sum() <= MOST_RIVALS:
        return back(ranking.choose(winners.reshape(row.shape), lambda: rivals(latest))), indices
    # Too many to list, so the results that follow one record make the same choice.
    at_records = ranking.choose(records, lambda: rivals(np.arange(len(records))), some=True)
    return back(at_records.take(latest.reshape(row.shape))), indices


def _running_extreme_of_repeats(
    long: LongRows, back: Callable[[Tensor], Tensor], dtype: str, largest: bool
) -> tuple[Tensor, Output]:
    """Nearly every result ties with all the repeats of its winner, so no gradient is judged."""
    row, stretches, long = long.x, long.factor, long.with_first_periods_apart()
    running = (np.maximum if largest else np.minimum).accumulate(long.table, axis=-1)
    data, best, layout = long.expanded(long.table), long.expanded(running), periods.irregular(row.shape)
    # A winner within the same stretch comes again in each period. One before it has had its last repeat.
    is_record = (long.table == running) | (long.table != long.table)
    near, far = (np.maximum.accumulate(places * is_record, axis=-1) for places in (long.first, long.last))
    within = near >= stretches.edges[stretches.stretch(long.first)]
    moves, offsets = long.expanded(within), long.expanded(np.where(within, near - long.first, far))
    winners = Generated(lambda *index: at(moves, index) * index[-1] + at(offsets, index), layout)
    strides = np.cumprod([1, *row.shape[:0:-1]])[::-1]
    places = back(constant(Generated(lambda *index: sum(map(np.multiply, index, strides)), layout)))

    def accepts(positions: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        own = values_at(places, positions)
        steps_back = own % row.shape[-1] - theirs
        seen = (theirs >= 0) & (steps_back >= 0)
        picked, right = at_positions(data, own - steps_back * seen), at_positions(best, own)
        return np.asarray(seen & ((picked == right) | ((picked != picked) & (right != right))))

    indices = back(constant(winners, dtype))
    output = Output(indices, free=lambda: np.broadcast_to(True, indices.shape)).testing(SampleTest((), accepts))
    extremes = constant(long.expanded(dtypes.rounded(running, row.dtype)))
    return back(with_slope(extremes, lambda: row * np.nan)), output


@operator(x=ranked)
@by_rows
def cummax(x: Tensor, axis: int | None = None, dtype: str = "int64") -> tuple[Tensor, Output]:
    return _running_extreme(x, axis, dtype, largest=True)


@operator(x=ranked)
@by_rows
def cummin(x: Tensor, axis: int | None = None, dtype: str = "int64") -> tuple[Tensor, Output]:
    return _running_extreme(x, axis, dtype, largest=False)


@operator()
def diff(x: Tensor, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    require(isinstance(n, int) and n >= 1, f"n must be a positive integer, not {n!r}")
    row, back = last_axis(concat([part for part in (prepend, x, append) if part is not None], axis), axis)
    for _ in range(min(n, row.shape[-1])):
        later, earlier = row[..., 1:], row[..., :-1]
        row = constant(values(later) != values(earlier)) if row.dtype == "bool" else later - earlier
    return back(row)


def _trapezia(y: Tensor, x: Tensor | None, dx: Operand, axis: int) -> Tensor:
    require(x is None or dx is None, "x and dx exclude each other")
    require(y.ndim, "cannot integrate a 0-d tensor")
    row, back = last_axis(y.floating(), axis)
    if x is None:
        width = 1 if dx is None else dx.typed(row.dtype) if isinstance(dx, Tensor) else dx
    else:
        width = diff(x).reshape((-1,) + (1,) * (y.ndim - 1 - y.axis(axis))) if x.ndim == 1 else diff(x, 1, axis)
    return back(row[..., 1:] + row[..., :-1]) * width / 2


@operator()
def trapezoid(y: Tensor, x: Tensor | None = None, dx: Operand = None, axis: int = -1) -> Tensor:
    return total(_trapezia(y, x, dx, axis), axis)


@operator()
def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, dx: Operand = None, axis: int = -1) -> Tensor:
    return tensor_ops.cumsum(_trapezia(y, x, dx, axis), axis)
