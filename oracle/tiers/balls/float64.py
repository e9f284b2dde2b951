"""Float64 with a running bound. An operation that is seen to be exact adds nothing to the radius."""

from math import nan

from gradoracle.oracle.tiers.balls.base import BallSteps, Number
from gradoracle.oracle.tiers.balls.error_free import UNIT, plus
from gradoracle.oracle.tiers.balls.taylor import Table
from gradoracle.oracle.tiers.interface import Array

ROUNDING = UNIT * (1 + 2.0**-10)
"""Slightly more than one rounding, which covers any underflow in the radius itself."""


class Float64(BallSteps):
    doubled = False

    def add(self, a: Number, b: Number) -> Number:
        result, spread = Number(a.hi + b.hi, rough=a.rough or b.rough), plus(a.radius, b.radius)
        exact = None
        if not result.rough:
            exact = (result.hi - a.hi == b.hi) & (result.hi - b.hi == a.hi)
            if spread is not None:  # an inexact operand may be a product that the compiler has fused into the sum
                exact = exact & (spread == 0)
        result.radius = plus(spread, self._rounding(result, exact))
        return result

    def mul(self, a: Number, b: Number) -> Number:
        result, spread = Number(a.hi * b.hi, rough=a.rough or b.rough), self.product_radius(a, b)
        if not (a.short and b.short):
            exact = None if result.rough else self._is_short(a) & self._is_short(b)
            result.radius = plus(spread, self._rounding(result, exact))
        return result

    def div(self, a: Number, b: Number) -> Number:
        result, exact = Number(a.hi / b.hi, rough=True), None
        if not (a.rough or b.rough):
            exact = self.floats.is_short(result.hi) & self._is_short(b) & self.is_plain(a) & (result.hi * b.hi == a.hi)
        result.radius = self.quotient_radius(a, b, result.hi, self._rounding(result, exact))
        return result

    def sqrt(self, x: Number) -> Number:
        root = self.xp.sqrt(self.magnitude(x))
        result = Number(root, magnitude=root, rough=True)
        exact = None if x.rough else self.floats.is_short(root) & self.is_plain(x) & (root * root == x.hi)
        slope = 0.5 / self.xp.where(root == 0, 1.0, root)
        result.radius = self.root_radius(x, slope, self._rounding(result, exact))
        return result

    def polynomial(self, columns: Array, head: int, offset: Array, lo: Array | None) -> tuple[Number, Array]:
        return Number(_horner(columns, offset)), abs(offset)

    def table(self, x: Number, table: Table) -> Number:
        if not table.series_terms:
            return super().table(x, table)
        series, square = table.around_zero, x.hi * x.hi
        self.size(x)
        result = Number(x.hi + square * _horner(series.coefficients, x.hi), rough=True)
        radius, usable = self._rounding(result, None) + square * series.error, self.magnitude(x) <= table.stop
        if x.radius is not None:
            radius, usable = radius + x.radius * _horner(series.slope, x.hi), usable & (x.radius <= table.margin)
        result.radius = self.xp.where(usable, radius, nan)
        return result

    def _is_short(self, x: Number) -> Array:
        if x.short:
            return True
        short = self.floats.is_short(x.hi)
        return short if x.radius is None else short & self.is_plain(x)

    def _rounding(self, result: Number, exact: Array | None) -> Array:
        rounding = self.magnitude(result) * ROUNDING
        return rounding if exact is None else self.xp.where(exact, 0.0, rounding)


def _horner(coefficients: Array, x: Array) -> Array:
    """From the constant up."""
    value = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        value = value * x + coefficient
    return value
