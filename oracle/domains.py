"""Where an operator's inputs may lie, and how valid ones are drawn."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol

import numpy as np

from gradoracle.oracle import dtypes
from gradoracle.oracle.context import setting
from gradoracle.oracle.errors import require
from gradoracle.oracle.tiers.interface import Shape

_CHUNK = 1 << 20

Draw = Callable[[np.random.Generator, Shape, str], np.ndarray]

_reaching: ContextVar[bool] = ContextVar("reaching", default=False)


@contextmanager
def reaching_the_end(wanted: bool) -> Iterator[None]:
    """Drawn integers include the largest. In a huge case, only the last indices may lead past 2³¹."""
    with setting(_reaching, wanted):
        yield


class Domain(Protocol):
    def draw(self, rng: np.random.Generator, shape: Shape, dtype: str) -> np.ndarray:
        """The caller rounds the result to the dtype."""


def _spikes(rng: np.random.Generator, shape: Shape, dtype: str) -> np.ndarray:
    """Rows of distinct numbers, of which half are above the usual data and half below."""
    places = rng.permuted(np.broadcast_to(np.arange(shape[1]), shape), axis=1)
    sizes = 3 + places / 8 if dtypes.is_floating(dtype) else 12 + places
    return np.where(places % 2, -sizes, sizes)


@dataclass(frozen=True)
class Ranked:
    """The operator looks for the elements that stand out along these axes, or along all for None.

    In tiled data every repeat would tie. So a short row does not repeat, and a long one ends in a tail of outliers.
    """

    axes: Sequence[int] | None
    tail: int = 8
    outliers: Draw = _spikes

    @classmethod
    def along(cls, axis: Any, picks: Any = 1, outliers: Draw = _spikes) -> "Ranked":
        """From arguments that have not been checked."""
        listed = axis if isinstance(axis, list | tuple) else [axis]
        axes = None if axis is None else tuple(a for a in listed if isinstance(a, int))
        return cls(axes, 8 + 2 * picks * (picks <= 2**14) if isinstance(picks, int) and picks > 0 else 8, outliers)


@dataclass(frozen=True)
class Reals:
    """The operator is defined on [low, high]. Data are uniform on `usual`, which is asymmetric on purpose."""

    low: float = -math.inf
    high: float = math.inf
    usual: tuple[float, float] = (-1.7, 2.3)
    gap: float = 0.0
    """Drawn values keep this far from zero, for divisors."""
    ranked: Ranked | None = None
    whole_axes: ClassVar[Sequence[int]] = ()

    def draw(self, rng: np.random.Generator, shape: Shape, dtype: str) -> np.ndarray:
        if dtype == "bool":
            return rng.random(shape) < (1.0 if self.gap or self.usual[0] > 0 else 0.5)
        if not dtypes.is_floating(dtype):
            low = max(-9 if self.usual[0] < 0 and dtype != "uint8" else int(self.usual[0] > 0), self.low)
            drawn = rng.integers(math.ceil(low), math.floor(min(11, self.high)) + 1, shape)
            return np.where(drawn == 0, 1, drawn) if self.gap else drawn
        data = np.empty(shape, dtypes.numpy_dtype(dtype))
        parts = data.reshape(-1).view(dtypes.numpy_dtype(dtypes.real_dtype(dtype)))
        for start in range(0, len(parts), _CHUNK):
            reals = rng.uniform(*self.usual, min(_CHUNK, len(parts) - start))
            parts[start : start + _CHUNK] = reals + np.copysign(self.gap, reals) if self.gap else reals
        return data


@dataclass(frozen=True)
class Integers:
    """From `low` up to but excluding `high`. Indices repeat unless they must be `distinct` (along the last axis)."""

    low: int
    high: int
    distinct: bool = False

    @property
    def whole_axes(self) -> Sequence[int]:
        return [-1] * self.distinct

    def draw(self, rng: np.random.Generator, shape: Shape, dtype: str) -> np.ndarray:
        if not _reaching.get():
            return self._anywhere(rng, shape)
        high = min(self.high, 2**31) if dtype == "int32" else self.high
        drawn = replace(self, high=high)._anywhere(rng, shape)
        if drawn.size and not (drawn == high - 1).any():
            drawn.flat[drawn.size // 2] = high - 1
        return drawn

    def _anywhere(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        size, span = math.prod(shape), self.high - self.low
        require(span > 0 or not size, f"no integer lies in [{self.low}, {self.high}), so no valid input exists")
        if not size:
            return np.zeros(shape, np.int64)
        if self.distinct and shape and shape[-1] <= span:
            picks = [rng.choice(span, shape[-1], replace=False) for _ in range(size // shape[-1])]
            return self.low + np.reshape(picks, shape)
        drawn = rng.integers(self.low, self.high, size)
        if size > 2:
            drawn[-1] = drawn[0]
        return drawn.reshape(shape)


@dataclass(frozen=True)
class Given:
    """These very values, for a tensor that stands for an attribute such as a shape."""

    values: Any

    def draw(self, rng: np.random.Generator, shape: Shape, dtype: str) -> np.ndarray:
        return np.resize(np.asarray(self.values), shape)


@dataclass(frozen=True)
class Drawn:
    """Anything else: definite matrices, probabilities, sorted boundaries."""

    function: Draw
    whole_axes: Sequence[int] | None = None
    """Along these the elements depend on each other, so tiled data do not repeat. None is all but the first."""
    ranked: Ranked | None = None
    in_steps: bool = False
    """Whether each element may come many times in a row, where the last axis is too long to draw."""

    def draw(self, rng: np.random.Generator, shape: Shape, dtype: str) -> np.ndarray:
        return self.function(rng, shape, dtype)


def ranked_along(axis: Any, k: Any = 1) -> Domain:
    """Any reals, for an operator that picks k of them by their order."""
    return Reals(ranked=Ranked.along(axis, k))


def ranked(axis: Any) -> Domain:
    return ranked_along(axis)


REAL = Reals()
WIDE = Reals(usual=(-7.3, 8.1))
"""Reaches every branch of the usual activations."""
NONZERO = Reals(gap=0.3)
POSITIVE = Reals(0.0, usual=(0.2, 3.1))
PROBABILITY = Reals(0.0, 1.0, usual=(0.05, 0.93))
UNIT = Reals(-1.0, 1.0, usual=(-0.95, 0.95))
WEIGHTS = Reals(usual=(-1.0, 1.5))
"""Cotangents and directions."""
