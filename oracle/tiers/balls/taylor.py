"""Tables of Taylor polynomials. Arb computes the coefficients, and the error bound follows from them."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gradoracle.oracle.tiers.balls.error_free import UNIT

COMPENSATED = 2.0**-96
"""Bounds the error of up to `LONGEST_HEAD` compensated Horner steps, relative to the sum of the terms' magnitudes."""
LONGEST_HEAD = 8
_TARGET = {False: 2.0**-53, True: 2.0**-84}
"""How small truncation, and the rounding of the uncompensated terms, are made."""
_BITS = 384
_FLINT_CONTEXT = threading.Lock()


class Rows(NamedTuple):
    columns: np.ndarray
    """[column, row]: a bound on the slope, the coefficients from the constant up, and the low parts of the head."""
    head: int
    """How many of the lowest terms are summed in double-double."""
    error: float
    """At a distance d from the centre, the polynomial errs by at most error·(|constant| + slope·d)."""


class Series(NamedTuple):
    """A function as x + x²·q(x)."""

    coefficients: tuple[float, ...]
    """Of q, from the constant up."""
    error: float
    """Before the last addition is rounded, Horner's rule errs by at most error·x²."""
    slope: tuple[float, float, float]
    """A quadratic in x that bounds the function's slope within the table's margin of x."""


@dataclass(frozen=True)
class Table:
    """A function on [start, stop], as one polynomial around each multiple of 1/density."""

    series: Callable[..., Any]
    """Takes the python-flint power series x + t, and then the parameters."""
    start: float
    stop: float
    density: int
    """A power of two, so that the distance from a centre is exact."""
    terms: int
    """At least as many as the double-double tier needs."""
    parameters: tuple[int, ...] = ()
    monotone: bool = False
    """The high derivatives are monotone in magnitude, so an interval's ends bound them better than a ball does."""
    series_terms: int = 0
    """If so many terms around zero do for float64. Looking up a row would cost more than they do."""

    @property
    def first(self) -> float:
        return float(np.floor(self.start * self.density))

    @property
    def last(self) -> float:
        return float(np.ceil(self.stop * self.density))

    @property
    def margin(self) -> float:
        """The largest radius of an argument."""
        return 2.0**-8 / self.density

    @property
    def vanishes_at_zero(self) -> bool:
        return self.first <= 0 <= self.last and _coefficients(self).highs[0, -int(self.first)] == 0

    def rows(self, doubled: bool) -> Rows:
        return _rows(self, doubled)

    @property
    def around_zero(self) -> Series:
        return _around_zero(self)


class _Coefficients(NamedTuple):
    """Each is [power, row]."""

    highs: np.ndarray
    lows: np.ndarray
    radii: np.ndarray
    remainder: np.ndarray
    """[row]: bounds the next coefficient anywhere in the row's interval."""


@contextmanager
def _series_of_length(length: int) -> Iterator[None]:
    from flint import ctx

    with _FLINT_CONTEXT:
        saved = ctx.prec, ctx.cap
        ctx.prec, ctx.cap = _BITS, length
        try:
            yield
        finally:
            ctx.prec, ctx.cap = saved


def _reach(table: Table) -> float:
    return 0.5 / table.density + 2 * table.margin


@cache
def _coefficients(table: Table) -> _Coefficients:
    from flint import arb, arb_series

    def expand(point: Any) -> list[Any]:
        series = table.series(arb_series([point, 1]), *table.parameters)
        assert series.prec > table.terms, "the series is too short"
        return [series[power] for power in range(table.terms + 1)]

    centres = np.arange(table.first - 1, table.last + 2) / table.density
    with _series_of_length(table.terms + 2 + sum(table.parameters)):
        balls = [expand(arb(centre)) for centre in centres.tolist()]
        highs = [[float(ball) for ball in row] for row in balls]
        lows = [[float(b - h) for b, h in zip(*pair, strict=True)] for pair in zip(balls, highs, strict=True)]
        radii = np.array([[float(ball.rad()) for ball in row] for row in balls]).T
        if table.monotone:
            at_centres = np.array([float(row[-1].abs_upper()) for row in balls])
            remainder = np.maximum.reduce([at_centres[:-2], at_centres[1:-1], at_centres[2:]])
        else:
            spans = [arb(centre, _reach(table)) for centre in centres[1:-1].tolist()]
            remainder = np.array([float(expand(span)[-1].abs_upper()) for span in spans])
    return _Coefficients(np.array(highs).T[:-1, 1:-1], np.array(lows).T[:-1, 1:-1], radii[:-1, 1:-1], remainder)


@cache
def _rows(table: Table, doubled: bool) -> Rows:
    highs, lows, radii, remainder = _coefficients(table)
    assert (radii[0] <= abs(highs[0]) * 2.0**-120).all(), "a constant term is neither zero nor accurate"
    reach, powers = _reach(table), np.arange(table.terms + 1)[:, None]
    terms = np.vstack([abs(highs) + radii, remainder]) * reach**powers
    slope = (powers * terms).sum(0) / reach * (1 + 2.0**-20)
    # Every error but the constant's grows at least linearly with the distance, so its share is largest at full reach.
    scale = abs(highs[0]) + slope * reach

    def truncation(length: int) -> float:
        return float((terms[length:].sum(0) / scale).max())

    def rounding(head: int) -> float:
        """A term meets a rounded product, a rounded sum and a rounded offset at each plain step."""
        counts = 3 * (powers - head) + 3
        return float(((counts * terms)[max(head, 1) :].sum(0) / scale).max()) * UNIT

    target = _TARGET[doubled]
    head = next((n for n in range(1, LONGEST_HEAD) if rounding(n) <= target), LONGEST_HEAD) if doubled else 0
    length = next((n for n in range(head + 2, table.terms) if truncation(n) <= target), table.terms)
    uncertainty = float(((radii * reach ** powers[:-1])[1:].sum(0) / scale).max())
    error = truncation(length) + rounding(head) + uncertainty + (COMPENSATED if doubled else 2 * UNIT)
    assert np.isfinite(error), "the function is singular in the table's range"
    return Rows(np.ascontiguousarray(np.vstack([slope, highs[:length], lows[:head]])), head, error * (1 + 2.0**-10))


@cache
def _around_zero(table: Table) -> Series:
    from flint import arb, arb_series

    count, reach = table.series_terms, table.stop + table.margin
    with _series_of_length(count + 1):
        exact, anywhere = (table.series(arb_series([point, 1])) for point in (arb(0), arb(0, reach)))
        assert (exact[0], exact[1], table.start) == (0, 1, -table.stop), "the function is not x + x²·q(x) on ±stop"
        highs = [float(exact[power]) for power in range(2, count)]
        inexact = [exact[power] != high for power, high in enumerate(highs, 2)]
        remainder, curvature = float(anywhere[count].abs_upper()), 2 * float(anywhere[2].abs_upper())
    powers = np.arange(count - 1)
    terms = np.abs([*highs, remainder]) * reach**powers
    # The term of power k in q meets k products and k + 1 sums, and then the rounding of x² and of the product with it.
    rounding = ((2 * powers[:-1] + 3 + inexact) * terms[:-1]).sum() * UNIT
    bend = ((powers + 2) * terms)[1:].sum() / reach
    slope = 1 + 2 * curvature * table.margin, 2 * highs[0], float(bend) * (1 + 2.0**-10)
    assert abs(slope[1]) * reach + bend * reach**2 < 1, "the slope may change its sign"
    return Series(tuple(highs), float(rounding + terms[-1]) * (1 + 2.0**-10), slope)
