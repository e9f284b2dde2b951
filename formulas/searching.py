"""Distinct elements, membership, and positions in a sorted sequence."""

import math
from functools import partial
from typing import Any

import numpy as np

from gradoracle.formulas.catalogue import operator
from gradoracle.oracle import dtypes, tensor
from gradoracle.oracle.deferred.lazy import (
    Lazy,
    Tiled,
    as_data,
    at,
    at_positions,
    common_layout,
    generated,
    layout_of,
    per_element,
    tiled,
)
from gradoracle.oracle.deferred.periods import Factor, Factors, class_number, classes, irregular, merged
from gradoracle.oracle.domains import REAL, Domain, Drawn, Given
from gradoracle.oracle.errors import require
from gradoracle.oracle.operator import Output, convention
from gradoracle.oracle.resources.limits import is_long_row
from gradoracle.oracle.tensor import Tensor, constant
from gradoracle.oracle.tensor_ops import cumsum, padded, positions_along
from gradoracle.oracle.tiers.interface import Shape
from gradoracle.oracle.tiling import is_beyond_reach


def _repeating(x: Any, axis: int | None) -> Domain:
    """Elements, or slices along the axis, of which some come again at once and some later."""

    def draw(rng: np.random.Generator, shape: Shape, dtype: str) -> np.ndarray:
        data = REAL.draw(rng, shape, dtype)
        along = axis if axis is not None and -len(shape) <= axis < len(shape) else None
        length = data.size if along is None else shape[along]
        picks = np.repeat(rng.integers(0, max(length, 1), length), rng.integers(1, 3, length))[:length]
        return np.take(data, picks, along).reshape(shape) if data.size else data

    return Drawn(draw, whole_axes=() if _has_huge_slices(x) else None)


def _has_huge_slices(x: Any) -> bool:
    """Tiled data keep all axes but the first whole where they can."""
    return is_beyond_reach(math.prod(x.shape[x.ndim > 1 :]))


def _along(x: Tensor, axis: int | None, dtype: str) -> tuple[Tensor, int]:
    """The tensor and the axis to pick along."""
    require(dtype in ("int32", "int64"), f"indices are int32 or int64, not {dtype}")
    return (x.flat(), 0) if axis is None or not x.axes(axis) else (x, x.axis(axis))


def _slices(x: Tensor, axis: int) -> tuple[np.ndarray, Factors | None]:
    """Each slice's values as a row. Of data that repeat, one slice of each class, and how they repeat."""
    data, factors = tensor.values(x), None
    if isinstance(data, Tiled):
        data, factors = data.table, data.factors[axis]
    data = np.moveaxis(data, axis, 0)
    return data.reshape(len(data), math.prod(data.shape[1:])), factors


def _runs(slices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where each run of equal rows starts, each row's run, and the runs' lengths. No NaN equals another."""
    begins = np.ones(len(slices), bool)
    begins[1:] = (slices[1:] != slices[:-1]).any(axis=1)
    run = np.cumsum(begins) - 1
    return np.flatnonzero(begins), run, np.bincount(run)


def _all_slices(x: Tensor, axis: int) -> np.ndarray:
    slices, factors = _slices(x, axis)
    return slices[class_number(np.arange(x.shape[axis]), factors)] if factors else slices


def _long_runs(x: Tensor) -> tuple[Any, Any, Any]:
    """`_runs` along the first axis, with no whole array if the data repeat."""
    differs = (tensor.values(x[1:]) != tensor.values(x[:-1])).any(tuple(range(1, x.ndim)))
    begins = padded(constant(differs, "int64"), 0, 1, 0, 1)
    starts = np.flatnonzero(tensor.values(begins))

    def length(run: np.ndarray) -> np.ndarray:
        following = at_positions(starts, np.minimum(run + 1, len(starts) - 1))
        return np.where(run + 1 < len(starts), following, x.shape[0]) - at_positions(starts, run)

    return starts, cumsum(begins, 0) - 1, generated(length, irregular(starts.shape))


def _results(distinct: Tensor, dtype: str, *extras: tuple[bool, Any]) -> list[Any]:
    return [distinct, *(x.typed(dtype) if isinstance(x, Tensor) else x.astype(dtype) for wanted, x in extras if wanted)]


@operator(x=_repeating)
def unique(
    x: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: str = "int64",
) -> list[Any]:
    source, at = _along(x, axis, dtype)
    if not x.size and convention("an empty tensor is returned as it is", of="paddle"):
        nothing = np.zeros(0)
        return _results(x, dtype, (return_index, nothing), (return_inverse, nothing), (return_counts, nothing))
    slices, factors = _slices(source, at)
    ranks = np.lexsort(slices.T[::-1]) if slices.size else np.arange(len(slices))
    starts, run, counts = _runs(slices[ranks])
    first, inverse = ranks[starts], run[np.argsort(ranks)]
    if factors:
        places, sizes = classes(factors)
        first, inverse, counts = places[first], tiled(inverse, (factors,)), np.add.reduceat(sizes[ranks], starts)
    extras = (return_index, first), (return_inverse, inverse), (return_counts, counts)
    return _results(source.take(first, at), dtype, *extras)


@operator(x=_repeating)
def unique_consecutive(
    x: Tensor, return_inverse: bool = False, return_counts: bool = False, axis: int | None = None, dtype: str = "int64"
) -> list[Any]:
    source, at = _along(x, axis, dtype)
    if not x.size and convention("an empty tensor is returned as it is", of="paddle"):
        return _results(source, dtype, (return_inverse, np.zeros(0)), (return_counts, np.zeros(0)))
    is_long = is_long_row(source.shape[at])
    starts, run, counts = _long_runs(source.moveaxis(at, 0)) if is_long else _runs(_all_slices(source, at))
    return _results(source.take(starts, at), dtype, (return_inverse, run), (return_counts, counts))


def _sequences(sorter: Any) -> Domain:
    def ascending(rng: np.random.Generator, shape: Shape, dtype: str) -> np.ndarray:
        data = REAL.draw(rng, shape, dtype)
        return np.sort(data.astype(np.float64)) if shape else data

    return Drawn(ascending, whole_axes=[-1], in_steps=True) if sorter is None else REAL


def _sorter(sorted_sequence: Any) -> Domain:
    return Given(np.argsort(np.atleast_1d(sorted_sequence.data).astype(np.float64)))


def _partly_from(source: Any) -> Domain:
    """About a third of the elements are the source's, so that equality comes up."""

    def draw(rng: np.random.Generator, shape: Shape, dtype: str) -> np.ndarray:
        data, pool = REAL.draw(rng, shape, dtype), source.data
        if not pool.size:
            return data
        is_theirs, places = np.asarray(rng.random(shape) < 1 / 3), rng.integers(0, pool.size, shape)
        if pool.ndim and is_beyond_reach(pool.shape[-1]):  # one search must go on to the end
            is_theirs.flat[-1], places.flat[-1] = True, pool.size - 1
        return np.where(is_theirs, dtypes.rounded(at_positions(pool, places), dtype), data)

    return Drawn(draw, whole_axes=())


@operator(sorted_sequence=_sequences, sorter=_sorter, values=lambda sorted_sequence: _partly_from(sorted_sequence))
def searchsorted(
    sorted_sequence: Tensor, values: Tensor, out_int32: bool = False, right: bool = False, sorter: Tensor | None = None
) -> Output:
    """Each row of values is looked up in its own sequence, or all in the only one. A NaN has no documented place."""
    sequences, needles = tensor.values(sorted_sequence), tensor.values(values)
    fits = sequences.ndim == 1 or (sequences.ndim == needles.ndim > 1 and sequences.shape[:-1] == needles.shape[:-1])
    require(fits, f"values of shape {list(needles.shape)} do not fit sequences of shape {list(sequences.shape)}")
    if sorter is not None:
        sequences = sequences.reshape(-1)[positions_along(sequences.shape, sorter, sequences.ndim - 1)]
    require(_ascends(sequences), "the sequence must be in ascending order")
    require(not out_int32 or sequences.shape[-1] < 2**31, "the sequence is too long for positions in int32")
    look_up = partial(np.searchsorted, side="right" if right else "left")
    if sequences.ndim == 1 and not isinstance(sequences, Lazy):
        found = per_element(partial(look_up, sequences), needles)
    elif needles.size and (isinstance(sequences, Lazy) or isinstance(needles, Lazy)):
        rows = (*layout_of(sequences)[:-1], (Factor(1, 1),))
        found = generated(
            partial(_bisected, sequences, needles, right), common_layout([rows, layout_of(needles)], needles.shape)
        )
    else:
        found = np.zeros(needles.shape, np.intp)
        for row in np.ndindex(sequences.shape[:-1]) if needles.size else ():
            found[row] = look_up(sequences[row], needles[row])
    return Output(
        constant(found.astype(np.int32 if out_int32 else np.int64)),
        accepts=lambda _: needles != needles,
        free=lambda: needles != needles,
    )


def _ascends(sequences: Any) -> bool:
    if isinstance(sequences, Tiled):
        factor = merged(sequences.factors[-1])
        sequences = sequences.table if factor.period == 1 or factor.count == factor.length else sequences
    return not np.any(sequences[..., 1:] < sequences[..., :-1])


def _bisected(sequences: Any, needles: Any, right: bool, *coordinates: np.ndarray) -> np.ndarray:
    """The positions of the needles at these coordinates. It reads only the elements that it passes."""
    length, row = sequences.shape[-1], coordinates[: sequences.ndim - 1]
    sought = at(needles, coordinates)
    passed = np.zeros(np.broadcast_shapes(*map(np.shape, coordinates)), np.intp)
    for power in reversed(range(length.bit_length())):
        further = np.minimum(passed + 2**power, length)
        last = at(sequences, (*row, further - 1))
        passed = np.where(last <= sought if right else last < sought, further, passed)
    return passed


def _members(x: Any, test_x: Any, assume_unique: bool) -> Domain:
    """Small integers, which every dtype holds, from a range that makes some of x members and some not."""
    in_parts = not assume_unique and (_has_huge_slices(x) or _has_huge_slices(test_x))
    span = min(x.size, test_x.size, 2**16) * 3 + 1 if in_parts else x.size + test_x.size + 1

    def draw(rng: np.random.Generator, shape: Shape, dtype: str) -> np.ndarray:
        return rng.choice(span, shape, replace=not assume_unique) - span // 2

    return Drawn(draw, whole_axes=() if in_parts else None)


@operator(x=_members, test_x=_members)
def isin(x: Tensor, test_x: Tensor, assume_unique: bool = False, invert: bool = False) -> np.ndarray:
    elements, members = tensor.values(x), tensor.values(test_x)
    if assume_unique:
        distinct = all(np.unique(data, equal_nan=False).size == data.size for data in (elements, members))
        require(distinct, "assume_unique is set, but an element repeats")
    members = np.unique(members)
    return as_data(per_element(lambda some: np.isin(some, members, invert=invert), elements))
