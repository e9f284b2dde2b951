"""What a number type must offer to evaluate a graph, and the value that the two fast tiers share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from gradoracle.oracle.scalar.program import Program

Array = Any
"""A NumPy or JAX array."""
Shape = tuple[int, ...]
T = TypeVar("T")


class Ball(NamedTuple):
    """Per element, the exact value lies within `radius` of `hi + lo`. The arrays have one shape.

    A radius of 0 means exact, also for an infinite or NaN `hi`. An infinite radius means that nothing is known, and
    is always a sound answer: the element goes to the next tier. The radius is never NaN, nor subnormal, and `hi` is the
    float64 nearest to `hi + lo`.
    """

    hi: Array
    lo: Array | None
    """None stands for zeros."""
    radius: Array | None
    """None stands for zeros."""


class OrdinaryBall(Ball):
    """No `hi` is zero or NaN, and no radius is infinite. That was seen while each block was in the cache."""


class Arithmetic(Protocol[T]):
    def load(self, data: np.ndarray) -> T:
        """Exact data of any real, integer or boolean dtype."""

    def run(self, program: Program, inputs: Sequence[T], shape: Shape) -> list[T]:
        """The program's outputs, each of `shape`, to which the inputs broadcast."""

    def move(self, rearrange: Callable[..., Array], inputs: Sequence[T]) -> T:
        """`rearrange(xp, *arrays)` only moves elements; `xp` is numpy or jax.numpy."""

    def total(self, value: T, axis: int) -> T:
        """The sum along one axis, which stays with length 1."""

    def matmul(self, left: T, right: T) -> T:
        """[batch, m, k] times [batch, k, n]."""

    def scatter_add(self, value: T, index: np.ndarray, axis: int, length: int) -> T:
        """Slice i along `axis` is added into slice `index[i]` of zeros with `length` slices."""
