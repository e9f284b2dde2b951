"""A value with its running error, and the array operations that the rules for it need."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gradoracle.oracle.budget.estimates import COMPUTED, MARGIN
from gradoracle.oracle.budget.precision import Contract, Precision
from gradoracle.oracle.scalar.program import Step
from gradoracle.oracle.tiers import plain
from gradoracle.oracle.tiers.interface import Array, Shape

Terms = Callable[..., Sequence[Array]]


@dataclass(slots=True, eq=False)
class Rounded:
    """What a sound kernel has in place of `value`."""

    value: Array
    variance: Array | None = None
    """The squared running error, in the case's unit roundoffs; NaN where the estimate broke down. It broadcasts to
    the value's shape. None for given data: they carry one rounding of whichever instruction uses them."""
    depth: int = COMPUTED
    shared: dict[int, Array] = field(default_factory=dict)
    """Signed parts of the error, by the numbers that `sharing` gives their sources."""
    terms: Array | None = None
    """If it is a sum that a kernel may go on adding to, how many terms it has."""
    square: Array | None = None
    view: "tuple[Rounded, Callable[[Array], Array]] | None" = None
    """What it is a view of, and by which move. The two share their square."""


class Arrays:
    """On NumPy. Variances are held in long doubles for values whose squares leave float64's range.

    In float32 they take half the time, and may come out too small, so that serves only to acquit.
    """

    xp: Any = np
    inspects = True
    """Whether a rule may look at the data, to skip or to repair what is rare."""

    def __init__(self, variances: type = np.float64) -> None:
        self.variances = variances

    def load(self, data: Array) -> Array:
        return np.asarray(data).astype(np.float64, copy=False)

    def apply(self, step: Step, args: Sequence[Array]) -> Array:
        return plain.apply(step, args)

    def for_variance(self, x: Array) -> Array:
        return x if self.variances is np.float64 else np.asarray(x, self.variances)

    def rarely(self, mask: Array) -> bool:
        """For a rule that only widens a budget or repairs an estimate. Compiled code does without."""
        return bool(mask.any())

    def possibly(self, mask: Array) -> bool:
        """For a rule that ordinary data need."""
        return bool(mask.any())

    def possibly_below(self, x: Array, least: Array) -> bool:
        return not x.min(initial=np.inf) >= (least if isinstance(least, float) else least.max(initial=0.0))

    def possibly_zero(self, square: Array) -> bool:
        return not square.min(initial=np.inf) > 0

    def has_specials(self, x: Array) -> bool:
        return not np.isfinite(x).all()

    def take(self, x: Array, index: Array, axis: int) -> Array:
        return np.take(x, index, axis)

    def total(self, x: Array, axis: int) -> Array:
        return x.sum(axis, keepdims=True)

    def count(self, mask: Array, axis: int) -> Array:
        fitting = np.min_scalar_type(mask.shape[axis])
        return mask.view(np.uint8).sum(axis, fitting, keepdims=True).astype(self.variances)

    def reduced(self, how: str, terms: Terms, operands: Sequence[Array], axis: int) -> list[Array]:
        """The "sum" or the "max" along an axis, which stays, of each of the terms made from operands of one shape."""
        return [getattr(term, how)(axis, keepdims=True) for term in terms(*operands)]

    def stored(self, arrays: Sequence[Array]) -> Sequence[Array]:
        """The same arrays, of one shape and dtype. A compiler is to compute them together, once."""
        return arrays

    def add_at(self, x: Array, index: Array, axis: int, length: int) -> Array:
        return plain.add_at(x, index, axis, length)


class Rules:
    """What the rules for steps and for sums share. `caution` scales the terms that are worst cases, not spreads."""

    def __init__(self, arrays: Arrays, precision: Precision, caution: float) -> None:
        self.arrays, self.xp, self.precision, self.caution = arrays, arrays.xp, precision, caution
        self.unit = precision.roundoff
        self.reach = MARGIN * self.unit
        """The budget for a running error of 1."""
        self.whole = (caution / self.reach) ** 2
        """Times a square, the variance whose budget is that number."""

    def weight(self, roundoff: float) -> float:
        return (roundoff / self.unit) ** 2

    def square(self, x: Rounded) -> Array:
        if x.square is None and x.view:
            x.square = x.view[1](self.square(x.view[0]))
        elif x.square is None:
            value = self.arrays.for_variance(x.value)
            x.square = value * value
        return x.square

    def filled(self, x: Array, shape: Shape) -> Array:
        return x if getattr(x, "shape", None) == shape else self.xp.broadcast_to(x, shape)

    def finite(self, x: Array) -> Array:
        """Infinities and NaN in the data are exact."""
        return self.xp.where(self.xp.isfinite(x), x, 0.0) if self.arrays.has_specials(x) else x

    def variance(self, x: Rounded, contract: Contract) -> Array:
        if x.variance is not None:
            return x.variance
        square = self.finite(self.square(x))
        return (
            self.rounding(square, contract)
            if contract.flushes_inputs
            else scaled(square, self.weight(contract.storage))
        )

    def rounding(self, square: Array, contract: Contract) -> Array:
        """The variance of storing a value with this square."""
        normal = scaled(square, self.weight(contract.storage))
        least = self.arrays.for_variance(contract.tiny) * contract.tiny
        if not self.may_underflow(square, least, contract):
            return normal
        return self.xp.where(square < least, self.underflow(square, least, contract), normal)

    def may_underflow(self, square: Array, least: Array, contract: Contract) -> bool:
        """Ordinary data underflow in float16 alone."""
        return (self.arrays.inspects or contract.tiny > 1e-30) and self.arrays.possibly_below(square, least)

    def underflow(self, square: Array, least: Array, contract: Contract) -> Array:
        """The variance of a subnormal value, where `least` is the square of the smallest normal one."""
        if contract.flushes:
            return square * (1.21 * self.whole)
        return self.xp.where(square > 0, least * self.weight(contract.storage), 0.0)


def scaled(x: Array, factor: Array) -> Array:
    """Spares a pass over the array for a factor of 1."""
    if isinstance(factor, float) and factor == 1:
        return x
    return factor if isinstance(x, float) and x == 1 else x * factor


def is_zero(variance: Array | None) -> bool:
    """Known to be so without a look at any array."""
    return isinstance(variance, float) and variance == 0
