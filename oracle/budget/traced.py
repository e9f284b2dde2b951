"""The running error's array operations, as JAX traces them. They are written for the loops that XLA makes of them."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import lax

from gradoracle.oracle.budget.listing import GIVEN, MOVES, SUMS, Listing
from gradoracle.oracle.budget.numbers import Arrays, Terms
from gradoracle.oracle.scalar.program import Step
from gradoracle.oracle.tiers import plain
from gradoracle.oracle.tiers.backends import xla
from gradoracle.oracle.tiers.interface import Array

_LEAST_FOLDED = 2**12
_FOLDS = (4, 3, 5, 2, 7, 11, 13)
"""Slices that one loop joins. Many that lie a power of two apart would push each other out of the cache."""
_LONGEST_RUN = 2**17
"""Of terms that one loop adds up. The tallies are in float32, which a longer sum would make drift."""


def _exp(x: Array) -> Array:
    """To 1e-13, in a third of the time that XLA takes for the last digits."""
    x = jnp.where(x < -709.0, -709.0, jnp.where(x > 710.0, 710.0, x))
    whole = jnp.rint(x * (1 / math.log(2)))
    rest = x - whole * math.log(2)
    square = rest * rest
    pairs = [1 / math.factorial(power) + rest * (1 / math.factorial(power + 1)) for power in range(10, -1, -2)]
    power_of_two = ((whole + (2.0**52 + 1023)).view(np.int64) << 52).view(np.float64)
    return reduce(lambda higher, pair: higher * square + pair, pairs) * power_of_two


STEPS: dict[str, Callable[..., Array]] = {
    **{op: getattr(lax, op) for op in ("neg", "abs", "sign", "floor", "sqrt", "expm1", "log", "log1p")},
    **{op: getattr(lax, op) for op in ("sin", "cos", "tan", "asin", "acos", "atan", "tanh", "erf", "erfc")},
    **{op: getattr(lax, op) for op in ("sinh", "cosh", "asinh", "acosh", "atanh")},
    "exp": _exp,
    "add": jnp.add,
    "sub": jnp.subtract,
    "mul": jnp.multiply,
    "div": jnp.divide,
    "pow": jnp.power,
    "atan2": jnp.arctan2,
    "lt": jnp.less,
    "le": jnp.less_equal,
    "eq": jnp.equal,
    "isnan": jnp.isnan,
    "select": jnp.where,
    "logistic": lambda x: 1 / (1 + _exp(-x)),
    "sech2": lambda x: lax.cosh(x) ** -2,
    "powi": lambda exponent, x: lax.integer_pow(x, exponent),
}
"""Those that XLA computes far better than a float32 budget could notice. Its gamma functions are not among them."""
ARITHMETIC = frozenset(
    ["add", "sub", "mul", "div", "neg", "abs", "sqrt", "powi", "exp", "logistic", "lt", "le", "eq", "isnan", "select"]
)
"""Those that need no function of XLA's, for their values or their slopes."""


def can_compile(listing: Listing) -> bool:
    return all(x.op in STEPS or x.op in (*GIVEN, *MOVES, *SUMS, "cast", "weight") for x in listing.instructions)


class Traced(Arrays):
    """No rule can look at the data. What is rare is left out: that gives a smaller budget or a NaN, never a pass."""

    xp, inspects = jnp, False

    def load(self, data: Array) -> Array:
        return data.astype(np.float64)

    def apply(self, step: Step, args: Sequence[Array]) -> Array:
        if step.op == "const":
            return plain.constant(step.attribute)
        result = STEPS[step.op](*args) if step.attribute is None else STEPS[step.op](step.attribute, *args)
        return result.astype(np.float64)

    def rarely(self, mask: Array) -> bool:
        return False

    def possibly(self, mask: Array) -> bool:
        return True

    def possibly_below(self, x: Array, least: Array) -> bool:
        return True

    def possibly_zero(self, square: Array) -> bool:
        return True

    def has_specials(self, x: Array) -> bool:
        return False

    def take(self, x: Array, index: Array, axis: int) -> Array:
        return x.at[(slice(None),) * axis + (index,)].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def count(self, mask: Array, axis: int) -> Array:
        return mask.astype(np.float32).sum(axis, keepdims=True).astype(self.variances)

    def add_at(self, x: Array, index: Array, axis: int, length: int) -> Array:
        return jnp.zeros((*x.shape[:axis], length, *x.shape[axis + 1 :])).at[(slice(None),) * axis + (index,)].add(x)

    def stored(self, arrays: Sequence[Array]) -> Sequence[Array]:
        """XLA fuses a loop with one result into its readers, so that gets a second."""
        return xla.in_one_loop([*arrays, *[jnp.zeros(arrays[0].shape, bool)] * (len(arrays) == 1)])[: len(arrays)]

    def reduced(self, how: str, terms: Terms, operands: Sequence[Array], axis: int) -> list[Array]:
        """One loop makes all the terms and joins them. Left to itself, XLA would store each whole."""
        shape, join = operands[0].shape, lax.add if how == "sum" else lax.max
        if math.prod(shape[axis + 1 :]) == 1 and (how == "max" or shape[axis] <= _LONGEST_RUN):
            each = list(terms(*operands))
            starts = [np.zeros((), x.dtype) for x in each]  # maxima are of sizes
            found = lax.reduce(each, starts, lambda a, b: list(map(join, a, b)), (axis,))
            return [jnp.expand_dims(x, axis) for x in found]
        # Along any other axis such a loop would stride through memory. Whole slices are joined instead.
        folds = next((n for n in _FOLDS if shape[axis] % n == 0), 1)
        length = shape[axis] // folds
        if folds == 1 or math.prod(shape) < _LEAST_FOLDED or length * math.prod(shape[axis + 1 :]) < 16:
            return super().reduced(how, terms, operands, axis)
        slices = ([lax.slice_in_dim(x, k * length, (k + 1) * length, 1, axis) for x in operands] for k in range(folds))
        each_term = zip(*(terms(*parts) for parts in slices), strict=True)
        folded = self.stored([reduce(join, parts) for parts in each_term])
        return self.reduced(how, lambda *parts: parts, folded, axis) if length > 1 else list(folded)


def has_subnormals(arrays: Sequence[Array]) -> Array:
    """XLA may read one as zero, so `Traced` cannot be trusted with it."""

    def negated(x: Array) -> Array:
        """The bits without the sign, as the top of 32. The least number above zero gives the most."""
        width = 8 * x.dtype.itemsize
        return -(x.reshape(-1).view(f"uint{width}").astype(np.uint32) << 33 - width)

    by_size = defaultdict(list)
    for x in arrays:
        if x.dtype in (jnp.float32, jnp.bfloat16):
            by_size[x.size].append(negated(x))
    most = [x[0] for each in by_size.values() for x in Traced().reduced("max", lambda *bits: bits, each, 0)]
    return reduce(jnp.maximum, most, np.uint32(0)) > np.uint32(2**32 - 2**24)
