"""Float64 arrays of NumPy or JAX, and the transformations of them that make no rounding error.

Only + - × ÷, the square root and bit operations are trusted. Nothing here changes its value if a compiler contracts
a product and a sum into one instruction, because every product that feeds a sum is exact.
"""

import operator
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np

from gradoracle.oracle.tiers.interface import Array

UNIT = 2.0**-53
"""The unit roundoff of float64."""
SMALLEST_NORMAL = 2.0**-1022
MAGNITUDE_BITS = 2**63 - 1
_TAIL_BITS = 2**27 - 1
_INTEGER_OFFSET = 2.0**52
"""Added to a small natural number, it leaves that number in the lowest bits."""


@cache
def bits_of(number: float) -> int:
    return int(np.float64(number).view(np.int64))


_OFFSET_BITS = bits_of(_INTEGER_OFFSET)


class Floats:
    """The array namespace, with the few operations that NumPy and JAX spell differently. This one is NumPy's."""

    xp: Any = np

    def bits(self, x: Array) -> Array:
        return np.asarray(x).view(np.int64)

    def from_bits(self, bits: Array) -> Array:
        return np.asarray(bits).view(np.float64)

    def lookup(self, columns: np.ndarray, row: Array) -> Array:
        """Each column's entry in `row`, which holds whole numbers as floats."""
        return columns.take(np.asarray(row).astype(np.intp), axis=1)

    def surely(self, condition: Array) -> bool:
        """Whether it is known to hold everywhere, which saves work. Code that is being compiled never knows."""
        return bool(condition.all() if isinstance(condition, np.ndarray) else np.all(condition))

    def as_usual(self, condition: Array) -> bool:
        """The same for what holds on all ordinary data. Compiled code may assume it, and raise a doubt if it fails."""
        return self.surely(condition)

    def adder(self, index: Array, length: int) -> Callable[[Array], Array]:
        """A function that adds row i of a matrix into row `index[i]` of `length` rows of zeros."""

        @cache
        def targets(width: int) -> Array:
            return index if width == 1 else (index[:, None] * width + np.arange(width)).reshape(-1)

        return lambda x: np.bincount(targets(x.shape[1]), x.reshape(-1), length * x.shape[1]).reshape(length, -1)

    def each_outside(self, sizes: list[Array], exponent: int) -> Array:
        """The elements at which some size is beyond 2**±exponent, and neither zero nor NaN."""
        flags = ((size > 2.0**exponent) | ((size < 2.0**-exponent) & (size > 0)) for size in sizes)
        return reduce(operator.or_, flags, np.False_)

    def any_outside(self, sizes: list[Array], exponent: int) -> Array:
        """The same for finite sizes, after one look at them all."""
        if not sizes or abs(np.frexp(np.concatenate(sizes, axis=None))[1]).max() < exponent:
            return np.False_
        return self.each_outside(sizes, exponent)

    def any_faint(self, numbers: list[Array], limit: float) -> Array:
        """The elements at which some number is smaller in size than the limit, and not zero."""
        sizes = (self.bits(x) & MAGNITUDE_BITS for x in numbers)
        return reduce(operator.or_, ((bits < bits_of(limit)) & (bits != 0) for bits in sizes), np.False_)

    def halves(self, x: Array) -> tuple[Array, Array]:
        """Two numbers of 26 bits that add up to x."""
        head = self.from_bits((self.bits(x) + 2**26) & ~_TAIL_BITS)
        return head, x - head

    def is_short(self, x: Array) -> Array:
        """Whether x has at most 26 bits, so that the product of two such numbers is exact."""
        return (self.bits(x) & _TAIL_BITS) == 0

    def exponent(self, size: Array) -> Array:
        """floor(log2(size)) as a float: -1023 for zero and subnormals, and 1024 for infinity and NaN."""
        return self.from_bits(((self.bits(size) >> 52) & 2047) | _OFFSET_BITS) - (_INTEGER_OFFSET + 1023)

    def power_of_two(self, exponent: Array) -> Array:
        """For whole exponents from -1022 to 1023."""
        return self.from_bits(self.bits(exponent + (_INTEGER_OFFSET + 1023)) << 52)

    def subnormal_units(self, x: Array) -> Array:
        """|x| / 2**-1074 for a subnormal x, also where the processor reads subnormals as zero."""
        return self.from_bits((self.bits(x) & (2**52 - 1)) | _OFFSET_BITS) - _INTEGER_OFFSET

    def from_subnormal_units(self, units: Array, negative: Array) -> Array:
        bits = self.bits(units + _INTEGER_OFFSET) - _OFFSET_BITS
        return self.from_bits(self.xp.where(negative & (units != 0), bits | ~MAGNITUDE_BITS, bits))


NUMPY = Floats()


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum and its error (Knuth)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def fast_two_sum(large: Array, small: Array) -> tuple[Array, Array]:
    total = large + small
    return total, small - (total - large)


def two_product(a: tuple[Array, Array | None], b: tuple[Array, Array | None]) -> tuple[Array, Array]:
    """The product of two numbers given by their halves, as a sum of two floats (Dekker). One tail may be absent."""
    (a_head, a_tail), (b_head, b_tail) = (a, b) if a[1] is not None else (b, a)
    if b_tail is None:
        return fast_two_sum(a_head * b_head, a_tail * b_head)
    product, error = fast_two_sum(a_head * b_head, a_head * b_tail + a_tail * b_head)
    return product, error + a_tail * b_tail


def plus(a: Array | None, b: Array | None) -> Array:
    """A sum in which None stands for zeros."""
    return b if a is None else a if b is None else a + b


def times(a: Array | None, b: Array | None) -> Array:
    """A product in which None stands for zeros."""
    return None if a is None or b is None else a * b
