"""Counting elements into bins. A bin holds its lower edge, and the last one its upper edge too."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gradoracle.formulas.catalogue import operator
from gradoracle.oracle import dtypes
from gradoracle.oracle.budget.estimates import MARGIN
from gradoracle.oracle.deferred.lazy import per_element
from gradoracle.oracle.domains import POSITIVE, REAL, Domain, Drawn, Integers, Reals
from gradoracle.oracle.errors import require
from gradoracle.oracle.operator import Output
from gradoracle.oracle.ordering import extreme
from gradoracle.oracle.resources.limits import require_room
from gradoracle.oracle.tensor import Tensor, constant, estimate, values
from gradoracle.oracle.tensor_ops import full, scatter_add, total


@operator(x=Integers(0, 9))
def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    require(x.ndim == 1 and x.dtype in dtypes.INTEGERS, "x must be a vector of integers")
    require(weights is None or weights.shape == x.shape, "the weights must have x's shape")
    index = values(x)
    require(minlength >= 0 and index.min(initial=0) >= 0, "neither x nor minlength may be negative")
    length = max(int(index.max()) + 1 if index.size else 0, minlength)
    require_room([length])
    if weights is None:
        return scatter_add(full(x.shape, 1, "int64"), index, length)
    return scatter_add(weights.typed("float32" if weights.dtype == "float32" else "float64"), index, length)


def _edges(x: Tensor, bins: int, span: Sequence[float] | None, dtype: str, widening: float = 0.5) -> Tensor:
    """Equal steps over the span, or else over the data. A span of one point is widened on both sides."""
    require(isinstance(bins, int) and bins > 0, f"bins must be a positive integer, not {bins!r}")
    require_room([bins])
    if span is None and x.size:
        low, high = extreme(x, largest=False).typed(dtype), extreme(x).typed(dtype)
    else:
        low, high = (constant(end, dtype) for end in span or (0, 0))
    require(-math.inf < values(low) <= values(high) < math.inf, "the range of a histogram must be finite and ascend")
    if values(low) == values(high):
        low, high = low - widening, high + widening
    return low + (high - low) * np.arange(bins + 1) / bins


def _bins_of(data: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """-1 outside the edges."""
    index = np.minimum(np.searchsorted(edges, data, "right"), len(edges) - 1) - 1
    return np.where(data <= edges[-1], index, -1)


def _counted(
    columns: Sequence[Tensor], edges: Sequence[Tensor], weights: Tensor, density: bool, dtype: str, rounded: bool = True
) -> Output:
    """With edges that a kernel computes, and so has `rounded`, an element next to one may fall on its other side."""
    require(not any(x.is_complex for x in (*columns, *edges)), "complex numbers fall into no bin")
    shape = [edge.size - 1 for edge in edges]
    require_room(shape)
    size = math.prod(shape)
    points, bounds = [values(x).astype(np.float64) for x in columns], [values(edge) for edge in edges]
    roundoff = dtypes.unit_roundoff(dtypes.floating_dtype(columns[0].dtype))

    def cells(direction: int, *coordinates: np.ndarray) -> np.ndarray:
        """Past the last one for a point outside."""
        found = []
        for data, edge in zip(coordinates, bounds, strict=True):
            is_exact = not rounded or not np.any(edge * 256 % 1)
            doubt = np.where(np.isin(data, edge) & is_exact, 0, rounded * MARGIN * roundoff * np.abs(edge).max())
            own = _bins_of(data, edge)
            found.append(np.where(own < 0, -1, _bins_of(np.clip(data + direction * doubt, edge[0], edge[-1]), edge)))
        return np.where(np.min(found, axis=0) < 0, size, np.ravel_multi_index(tuple(np.maximum(found, 0)), shape))

    def summed(terms: Tensor, cell: np.ndarray) -> Tensor:
        return scatter_add(terms, cell, size + 1)[:size].reshape(shape)

    own, lower, upper = (per_element(partial(cells, direction), *points) for direction in (0, -1, 1))
    counts = summed(weights, own)
    unit = constant(1)
    if density:
        unit = total(counts)
        for axis, edge in enumerate(edges):
            unit = unit * (edge[1:] - edge[:-1]).reshape((-1,) + (1,) * (len(edges) - 1 - axis))
    result = (counts / unit if density else counts).typed(dtype)
    if not (lower != upper).any():
        return Output(result)
    movable = constant(np.where(lower != upper, np.abs(values(weights)), 0.0))
    leeway = np.asarray(estimate(summed(movable, lower) + summed(movable, upper))) / np.abs(values(unit))

    def accepts(theirs: np.ndarray) -> np.ndarray:
        truth = values(result)
        return (leeway > 0) & (np.abs(theirs - truth) <= leeway + math.sqrt(roundoff) * density * np.abs(truth))

    return Output(result, accepts=accepts, free=lambda: leeway > 0)


def _around(low: float, high: float) -> Reals:
    """Mostly within the span."""
    return Reals(usual=(low - (high - low) / 8, high + (high - low) / 7)) if -1e30 < low < high < 1e30 else REAL


@operator(x=lambda min, max: _around(min, max), weight=POSITIVE)
def histogram(
    x: Tensor, bins: int = 100, min: float = 0, max: float = 0, weight: Tensor | None = None, density: bool = False
) -> Output:
    """Where min and max are equal, the range is the data's."""
    require(weight is None or weight.shape == x.shape, "the weights must have the input's shape")
    edges = _edges(x, bins, None if min == max else (min, max), "float64", widening=1)
    weights = full([x.size], 1, "int64") if weight is None else weight.flat()
    return _counted([x.flat()], [edges], weights, density, "int64" if weight is None and not density else "float32")


@operator()
def histogram_bin_edges(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    return _edges(x, bins, None if min == max == 0 else (min, max), "float32")


def _points(ranges: Sequence[float] | None) -> Domain:
    spans = [_around(*ranges[k : k + 2]) for k in range(0, len(ranges) - 1, 2)] if ranges else []

    def draw(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        if not spans or shape[-1:] != (len(spans),):
            return REAL.draw(rng, shape, dtype)
        return np.stack([span.draw(rng, shape[:-1], dtype) for span in spans], axis=-1)

    return Drawn(draw)


_ASCENDING = Drawn(lambda rng, shape, _: np.cumsum(rng.uniform(0.5, 1.5, shape)) * 4 / max(math.prod(shape), 1) - 2.5)


@operator(x=_points, bins=_ASCENDING, weights=POSITIVE)
def histogramdd(
    x: Tensor, bins: Sequence[Any], ranges: Sequence[float] | None, density: bool = False, weights: Tensor | None = None
) -> tuple[Output, list[Tensor]]:
    """Each coordinate has a number of bins, or a tensor of edges."""
    require(x.ndim >= 2 and len(bins) == x.shape[-1] > 0, "x must hold points with one coordinate for each of the bins")
    require(ranges is None or len(ranges) == 2 * len(bins), "ranges must have two numbers for each coordinate")
    require(weights is None or weights.shape == x.shape[:-1], "there must be one weight for each point")
    columns = [x[..., k].flat() for k in range(len(bins))]
    edges = [
        own if isinstance(own, Tensor) else _edges(column, own, ranges and ranges[2 * k : 2 * k + 2], x.dtype)
        for k, (own, column) in enumerate(zip(bins, columns, strict=True))
    ]
    require(all(e.ndim == 1 and e.size > 1 and np.all(np.diff(values(e)) > 0) for e in edges), "edges must ascend")
    weights = full([columns[0].size], 1, "int64") if weights is None else weights.flat()
    return _counted(columns, edges, weights, density, x.dtype, not isinstance(bins[0], Tensor)), edges
