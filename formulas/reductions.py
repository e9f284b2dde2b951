"""Sums, products, extremes and moments over axes."""

import math
from typing import Any

import numpy as np
import sympy

from gradoracle.formulas.catalogue import operator
from gradoracle.formulas.norms import vector_norm
from gradoracle.formulas.shared.algorithms import SAVED_MEAN
from gradoracle.formulas.shared.factors import product_of
from gradoracle.oracle import dtypes, tensor_ops
from gradoracle.oracle.backward import with_backward
from gradoracle.oracle.deferred.lazy import as_data
from gradoracle.oracle.domains import Domain, Drawn, Ranked, Reals, ranked
from gradoracle.oracle.errors import NotCovered, require
from gradoracle.oracle.operator import convention, follows
from gradoracle.oracle.ordering import extreme, with_slope
from gradoracle.oracle.scalar.formula import Formula
from gradoracle.oracle.scalar.functions import floor, sign
from gradoracle.oracle.tensor import Tensor, apply, constant, values
from gradoracle.oracle.tensor_ops import Axes, count, total, where, without
from gradoracle.oracle.tiling import is_beyond_reach

_TRUNCATE = Formula(lambda x: sign(x) * floor(sympy.Abs(x)), smooth=True)
_LONGEST_SCAN = 2**24
"""Factors. Not even one running product of more is within reach, unless nearly all are signs."""


def converted(x: Tensor, dtype: str | None) -> Tensor:
    """The `dtype` argument of a reduction: the input is cast first."""
    if dtype is None or dtypes.is_floating(dtype):
        return x.typed(dtype or x.dtype)
    if dtype == "bool":
        return constant(values(x) != 0)
    return constant(dtypes.rounded(values(apply(_TRUNCATE, x.real).typed("int64")), dtype))


def _how_many(x: Any, axis: Axes) -> int:
    """The elements in one reduction, before the axes have been checked."""
    axes = range(x.ndim) if axis is None else np.ravel(axis)
    return max(math.prod(x.shape[int(a)] for a in axes if -x.ndim <= a < x.ndim), 1)


def _signs(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """A factor that rounds would do so alike in each of its repeats, and leave a long product no digit."""
    return np.asarray(rng.choice([1] if dtype == "uint8" else [-1, 1], shape))


def _last_factors(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """All above 1, so that a kernel that leaves out any of them is far off."""
    sizes = rng.uniform(1.2, 1.9, shape) if dtypes.is_floating(dtype) else 2
    return _signs(rng, shape, dtype) * np.where(np.arange(shape[1]) < shape[1] - 6, 1, sizes)


def factors(x: Any, axis: Axes, running: bool = False) -> Domain:
    """Magnitudes so near to 1 that their product stays in range, however many they are."""
    many = _how_many(x, axis)
    too_many = is_beyond_reach(many) or (running and many > _LONGEST_SCAN and is_beyond_reach(x.size))
    if too_many and x.dtype not in ("bool", *dtypes.COMPLEXES):
        return Drawn(_signs, whole_axes=(), ranked=Ranked.along(axis, outliers=_last_factors))
    if not dtypes.is_floating(x.dtype):
        return Drawn(
            lambda rng, shape, _: (
                rng.choice([-1, 1], shape) * np.where(rng.random(shape) < 4 / many, rng.integers(2, 5, shape), 1)
            ),
            whole_axes=(),
        )
    scale = math.sqrt(0.5) if x.dtype in dtypes.COMPLEXES else 1.0
    width = scale * min(1.2, 4 / math.sqrt(many))
    return Reals(usual=(-width, width), gap=scale - width / 2)


def _mostly(common: bool) -> Any:
    """Booleans that are seldom other than `common`, so that a long reduction can still go either way."""

    def at_the_end(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        rows, places = np.indices(shape, sparse=True)
        return np.asarray((((shape[0] - rows) % 2 == 1) & (places == shape[1] - 1)) != common)

    def domain(x: Any, axis: Axes) -> Domain:
        many = _how_many(x, axis)
        return Drawn(
            lambda rng, shape, _: rng.integers(1, 4, shape) * ((rng.random(shape) < 0.6 / many) != common),
            whole_axes=(),
            ranked=Ranked.along(axis, outliers=at_the_end),
        )

    return domain


_WITH_ZEROS = Drawn(
    lambda rng, shape, dtype: Reals().draw(rng, shape, dtype) * (rng.random(shape) < 0.7), whole_axes=()
)


@operator()
def sum_(x: Tensor, axis: Axes = None, keepdim: bool = False, dtype: str | None = None) -> Tensor:
    if dtype == "bool":
        return constant(any_(x, axis, keepdim))
    return total(converted(x, dtype or ("int64" if x.dtype in ("bool", "int32") else None)), axis, keepdim)


@operator()
def mean(x: Tensor, axis: Axes = None, keepdim: bool = False, dtype: str | None = None) -> Tensor:
    """The mean of integers keeps their dtype, and is truncated."""
    x = converted(x, dtype)
    require(dtypes.is_floating(x.dtype) or tensor_ops.count(x, axis), "no integer is the mean of nothing", NotCovered)
    return converted(tensor_ops.mean(x, axis, keepdim), x.dtype)


@operator(x=lambda x, axis: factors(x, axis))
def prod(x: Tensor, axis: Axes = None, keepdim: bool = False, dtype: str | None = None) -> Tensor:
    return product_of(converted(x, dtype), axis, keepdim)


@operator(x=ranked)
def amax(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    return extreme(x, axis, keepdim)


@operator(x=ranked)
def amin(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    return extreme(x, axis, keepdim, largest=False)


def _whole_gradient_to_ties() -> bool:
    return convention("every tied element gets the whole gradient", of="paddle")


@operator(x=ranked)
def max_(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    return extreme(x, axis, keepdim, to_all=_whole_gradient_to_ties())


@operator(x=ranked)
def min_(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    return extreme(x, axis, keepdim, largest=False, to_all=_whole_gradient_to_ties())


@operator(x=_mostly(True))
def all_(x: Tensor, axis: Axes = None, keepdim: bool = False) -> np.ndarray:
    return as_data(np.all(values(x) != 0, axis=x.axes(axis), keepdims=keepdim))


@operator(x=_mostly(False))
def any_(x: Tensor, axis: Axes = None, keepdim: bool = False) -> np.ndarray:
    return as_data(np.any(values(x) != 0, axis=x.axes(axis), keepdims=keepdim))


@operator(x=_WITH_ZEROS)
def count_nonzero(x: Tensor, axis: Axes = None, keepdim: bool = False) -> np.ndarray:
    return as_data(np.sum(values(x) != 0, axis=x.axes(axis), keepdims=keepdim)).astype(np.int64)


@operator()
def nansum(x: Tensor, axis: Axes = None, keepdim: bool = False, dtype: str | None = None) -> Tensor:
    return sum_(where(np.isnan(values(x)), 0, x), axis, keepdim, dtype)


@operator()
def nanmean(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    present = ~np.isnan(values(x))
    return total(where(present, x, 0), axis, keepdim) / as_data(present.sum(x.axes(axis), keepdims=keepdim))


def _freedom(x: Tensor, axis: Axes, correction: float) -> Tensor:
    """The degrees of freedom, which are never negative."""
    return constant(count(x, axis), x.real.dtype) - min(correction, count(x, axis))


def _variance(centred: Tensor, axis: Axes, correction: float) -> Tensor:
    return total(centred**2, axis, keepdim=True) / _freedom(centred, axis, correction)


@operator()
def var(x: Tensor, axis: Axes = None, keepdim: bool = False, correction: float = 1) -> Tensor:
    x = x.floating()
    centred = x - tensor_ops.mean(x, axis, keepdim=True)
    variance = _variance(centred, axis, correction)
    if follows(SAVED_MEAN):
        variance = with_backward(variance, [x], lambda g, _: [2 * g / _freedom(x, axis, correction) * centred])
    return without(variance, x.axes(axis), keepdim)


@operator()
def std(x: Tensor, axis: Axes = None, keepdim: bool = False, correction: float = 1) -> Tensor:
    """A norm, so it has a kink where all the elements are equal. A rounded mean may tip the gradient any way there."""
    data, axes = values(x), x.axes(axis)
    first = values(x[tuple(slice(1 if a in axes else None) for a in range(x.ndim))])
    level = np.all((data == first) & np.isfinite(first), axis=axes, keepdims=True)
    centre, freedom = tensor_ops.mean(x, axis, keepdim=True), _freedom(x, axis, correction)
    exactly_centred = x - (where(level, constant(first, x.dtype), centre) if x.size and level.any() else centre)
    spread = vector_norm(exactly_centred, 2, axis, keepdim=True) / freedom**0.5
    if not follows(SAVED_MEAN):
        return without(spread, axes, keepdim)
    root = _variance(x - centre, axis, correction) ** 0.5
    quick = with_backward(root, [x], lambda g, y: [where(level, 0, g / (freedom * y)) * (x - centre)])
    return without(with_slope(root, lambda: where(level, spread, quick)), axes, keepdim)


@operator()
def reduce_as(x: Tensor, target: Tensor) -> Tensor:
    """Sums over the axes along which the target would be broadcast to x."""
    shape = (1,) * (x.ndim - target.ndim) + target.shape
    fits = len(shape) == x.ndim and all(n in (1, length) for n, length in zip(shape, x.shape, strict=True))
    require(fits, f"the target's shape {list(target.shape)} does not broadcast to {list(x.shape)}")
    return sum_(x, [axis for axis, n in enumerate(shape) if n == 1]).reshape(target.shape)
