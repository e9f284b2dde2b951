"""Sorting, and picking by rank. NaN is larger than every number, and among equal elements any choice is right."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gradoracle.formulas.catalogue import operator
from gradoracle.formulas.cumulative import last_axis
from gradoracle.oracle.batching import by_rows
from gradoracle.oracle.domains import REAL, Domain, Drawn, Ranked, ranked, ranked_along
from gradoracle.oracle.errors import require
from gradoracle.oracle.mixing import mixed
from gradoracle.oracle.operator import Output
from gradoracle.oracle.ordering import MOST_RIVALS, Ranking, ranking_of, shares, with_slope
from gradoracle.oracle.tensor import Tensor, constant, values
from gradoracle.oracle.tensor_ops import reduced_shape, rows, take_along, total
from gradoracle.oracle.tiers.interface import Shape


def picking(x: Tensor, axis: int | list[int] | None, keepdim: bool) -> tuple[Ranking, Callable[[Tensor], Tensor]]:
    """The rows to pick one element from, and the move that gives the picks their shape."""
    return ranking_of(rows(x, axis)), lambda picks: picks.reshape(reduced_shape(x, axis, keepdim))


def unsettled(indices: Output, where: np.ndarray) -> Output:
    """The same output, of which any value is accepted at these elements: nobody documents where a NaN ranks."""
    tied, free, mask = indices.accepts, indices.free, where.reshape(indices.tensor.shape)
    assert tied and free
    on_sample = None if mask.any() else indices.on_sample
    return replace(indices, accepts=lambda theirs: tied(theirs) | mask, free=lambda: free() | mask, on_sample=on_sample)


def _distinct(rng: np.random.Generator, shape: Shape, dtype: str) -> np.ndarray:
    """No ties, where the dtype has enough numbers, so that one order alone is right."""
    data, size = REAL.draw(rng, shape, dtype), math.prod(shape)
    if dtype in ("int32", "int64"):
        return rng.permutation(size).reshape(shape) - size // 3
    if dtype == "float32" and len(np.unique(data)) < size:
        return ((rng.permutation(size) + rng.uniform(0.25, 0.75, size)) * 4 / size - 1.7).reshape(shape)
    return data


def _position_of_extreme(x: Tensor, axis: int | None, keepdim: bool, dtype: str, largest: bool) -> Output:
    ranking, shaped = picking(x, axis, keepdim)
    require(ranking.x.shape[-1], "an empty axis has no maximum or minimum")
    require(dtype in ("int32", "int64"), f"indices are int32 or int64, not {dtype}")
    return unsettled(
        ranking.indices(ranking.best(largest), shaped, dtype), (ranking.values != ranking.values).any(axis=-1)
    )


@operator(x=ranked)
@by_rows
def argmax(x: Tensor, axis: int | None = None, keepdim: bool = False, dtype: str = "int64") -> Output:
    return _position_of_extreme(x, axis, keepdim, dtype, largest=True)


@operator(x=ranked)
@by_rows
def argmin(x: Tensor, axis: int | None = None, keepdim: bool = False, dtype: str = "int64") -> Output:
    return _position_of_extreme(x, axis, keepdim, dtype, largest=False)


@operator(x=ranked)
@by_rows
def sort(x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    row, back = last_axis(x, axis)
    ranking = ranking_of(row)
    return back(ranking.along(ranking.at(range(row.shape[-1]), descending)))


def _sortable(axis: int, stable: bool) -> Domain:
    return ranked(axis) if stable else Drawn(_distinct, (), Ranked.along(axis))


@operator(x=_sortable)
@by_rows
def argsort(x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False) -> Output:
    row, back = last_axis(x, axis)
    ranking = ranking_of(row)
    index = ranking.at(range(row.shape[-1]), descending)
    return Output(back(constant(index, "int64"))) if stable else ranking.indices(index, back)


@operator(x=ranked_along)
@by_rows
def topk(
    x: Tensor, k: int, axis: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor | Output, Output]:
    row, back = last_axis(x, axis)
    fits = isinstance(k, int) and (x.ndim == 0) <= k <= row.shape[-1]
    require(fits, f"cannot take {k!r} of {row.shape[-1]} elements")
    ranking = ranking_of(row)
    index = ranking.at(range(k), largest)
    picked, indices = ranking.along(index), ranking.indices(index, back)
    if sorted or k < 2 or not row.size:
        return back(picked), indices
    best, at = values(back(picked)), x.axis(axis)

    def same_elements(result: np.ndarray) -> np.ndarray:
        theirs, ours = np.sort(np.asarray(result, best.dtype), at), np.sort(best, at)
        return np.broadcast_to(
            ((theirs == ours) | (np.isnan(theirs) & np.isnan(ours))).all(at, keepdims=True), best.shape
        )

    def same_indices(result: np.ndarray) -> np.ndarray:
        inside = (result >= 0) & (result < row.shape[-1])
        distinct = np.diff(np.sort(result, at), axis=at).all(at, keepdims=True)
        return inside & distinct & same_elements(np.take_along_axis(values(x), result * inside, at))

    def everywhere() -> np.ndarray:
        return np.ones(best.shape, bool)

    if picked.size * k > MOST_RIVALS and not _ends_in_a_tie(ranking, k, largest):
        picked = take_along(row, index, -1)  # any order is right, so ties among these add no choice
    unordered = Output(back(_in_any_order(picked)), accepts=same_elements, free=everywhere)
    return unordered, replace(indices, accepts=same_indices, free=everywhere, on_sample=None)


def _ends_in_a_tie(ranking: Ranking, k: int, largest: bool) -> bool:
    if k == ranking.x.shape[-1]:
        return False
    last, next_ = np.split(np.take_along_axis(ranking.values, ranking.at(range(k - 1, k + 1), largest), -1), 2, -1)
    return not (last != next_).all() or not ranking.x.re.only_moves


def _in_any_order(picked: Tensor) -> Tensor:
    """A subject may put any of a row's elements in any place, and that element then gets the place's cotangent."""

    def slope() -> Tensor:
        shape = (*picked.shape, picked.shape[-1])
        if math.prod(shape) > MOST_RIVALS:
            return mixed(picked.flat(), np.arange(picked.size) // shape[-1], evenly=False).reshape(picked.shape)
        own = np.broadcast_to(np.eye(shape[-1], dtype=bool), shape).reshape(-1)
        weights = shares(own, np.arange(own.size) // shape[-1], own, picked.dtype)
        return total(weights.reshape(shape) * picked.unsqueeze(-2), -1)

    return with_slope(picked, slope)


@operator(x=ranked_along)
@by_rows
def kthvalue(x: Tensor, k: int, axis: int = -1, keepdim: bool = False) -> tuple[Tensor, Output]:
    ranking, shaped = picking(x, axis, keepdim)
    length = ranking.x.shape[-1]
    require(isinstance(k, int) and 1 <= k <= length, f"there is no element number {k!r} among {length}")
    index = ranking.at(range(k - 1, k))
    return shaped(ranking.along(index)), ranking.indices(index, shaped)


@operator(x=ranked)
@by_rows
def mode(x: Tensor, axis: int = -1, keepdim: bool = False) -> tuple[Tensor, Output]:
    """The smallest of the most frequent values, and its last position."""
    ranking, shaped = picking(x, axis, keepdim)
    require(ranking.x.shape[-1], "an empty axis has no mode")
    index = ranking.most_frequent()
    return shaped(ranking.along(index)), ranking.indices(index, shaped)
