"""Products of many factors. The definition only multiplies, so that its gradients hold at zeros."""

from collections.abc import Callable

import numpy as np
import sympy

from gradoracle.formulas.shared.algorithms import QUOTIENT
from gradoracle.oracle import dtypes
from gradoracle.oracle.backward import with_backward
from gradoracle.oracle.deferred.lazy import tiled
from gradoracle.oracle.long_rows import long_rows
from gradoracle.oracle.operator import follows
from gradoracle.oracle.ordering import with_slope
from gradoracle.oracle.resources.limits import is_long_row
from gradoracle.oracle.scalar.formula import Formula
from gradoracle.oracle.tensor import Tensor, apply, constant, estimate, frozen
from gradoracle.oracle.tensor_ops import (
    Axes,
    count,
    cumsum,
    full,
    padded,
    product,
    reduced_shape,
    rows,
    total,
    where,
    without,
)

Map = Callable[[Tensor], Tensor]

_FEW = 64
_EXP, _LOG_OF_SQUARE = Formula(lambda x: sympy.exp(x)), Formula(lambda x: sympy.log(x**2))


def multiplied(x: Tensor, multiply: Map, over_users: Map = lambda terms: terms) -> Tensor:
    """`multiply(x)`. For each factor, `over_users` adds up the terms of the results that it is in.

    A quotient's own derivative subtracts two equal terms, and leaves their rounding where the truth is zero.
    """
    value = multiply(x)
    if not (dtypes.is_floating(x.dtype) and follows(QUOTIENT)):
        return value
    data = estimate(x)
    divides = np.isfinite(data) & (data != 0)
    factors = where(divides, x, 1)
    plain = multiply(factors)
    quick = with_backward(plain, [factors], lambda g, y: [over_users(g * y.conj()) / factors.conj()])
    # No quotient brings back a product that has underflowed, so there the algorithm is not sound.
    in_range = np.abs(estimate(plain)) >= dtypes.smallest_normal(x.dtype)
    return where(in_range, quick if divides.all() else quick * multiply(where(divides, 1, x)), value)


def of_mostly_signs(row: Tensor, running: Map | None = None) -> Tensor | None:
    """The products of long rows in which all but a few factors are ±1, or with `running` their running products.

    None for any other rows. Signs multiply exactly, so only the few factors count in the budget.
    """
    if (long := long_rows(row)) is None:
        return None
    long = long.with_double_period()  # in which the signs multiply to 1
    few = (np.abs(long.table) != 1).reshape(-1, len(long.first)).any(0)
    if (
        not 0 < few.sum() <= _FEW
        or (long.sizes[few] > 1).any()
        or not (np.isfinite(long.table) & (long.table != 0)).all()
    ):
        return None
    negative, factors = (long.table < 0) & ~few, frozen(row).take(long.first[few], -1)
    if running:
        so_far = padded(running(factors), -1, 1, 0, 1).take(tiled(np.cumsum(few), ((long.factor,),)), -1)
        flips = long.counts_up_to(negative)
    else:
        so_far, flips = product(factors, -1, keepdim=True), (negative * long.sizes).sum(-1, keepdims=True)
    value = so_far * constant(long.expanded(1 - 2 * (flips % 2)), row.dtype)
    if not dtypes.is_floating(row.dtype):
        return value

    def logarithm() -> Tensor:
        terms = apply(_LOG_OF_SQUARE, row) / 2
        return cumsum(terms, -1) if running else total(terms, -1, keepdim=True)

    # Without zeros, a product varies as the exponential of its logarithm does.
    return value * apply(_EXP, with_slope(full(value.shape, 0, row.dtype), logarithm))


def product_of(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    if is_long_row(count(x, axis)) and (long := of_mostly_signs(rows(x, axis))):
        return long.reshape(reduced_shape(x, axis, keepdim))
    return without(multiplied(x, lambda factors: product(factors, axis, keepdim=True)), x.axes(axis), keepdim)
