"""Operators about how a number is stored: casts, exponents, neighbours, and the values that are not finite."""

from typing import Any

import numpy as np
from sympy import Abs, Eq, Max, Min, Piecewise, S, oo

from gradoracle.formulas.catalogue import operator
from gradoracle.formulas.comparison import WITH_SPECIAL_VALUES, WITH_ZEROS
from gradoracle.oracle import dtypes, graph
from gradoracle.oracle.deferred.lazy import as_data, per_element
from gradoracle.oracle.domains import WIDE, Domain, Reals
from gradoracle.oracle.errors import require
from gradoracle.oracle.operator import Output
from gradoracle.oracle.ordering import with_slope
from gradoracle.oracle.scalar.formula import Formula
from gradoracle.oracle.tensor import Operand, Tensor, apply, constant, operands, values
from gradoracle.oracle.tensor_ops import where

_CLAMP = Formula(lambda x, most: Min(Max(x, -most), most), attributes=1)


def _castable(dtype: str) -> Domain:
    return WITH_ZEROS if dtype == "bool" else Reals(0.0, usual=(0.0, 9.7)) if dtype == "uint8" else WIDE


@operator(x=_castable)
def cast(x: Tensor, dtype: str) -> Tensor | Output | np.ndarray:
    if dtype == "bool":
        return x if x.dtype == dtype else as_data(values(x) != 0)
    if dtypes.is_floating(dtype):
        return nearest(x.typed(dtype))
    return _to_integer(values(x.real), dtype) if dtypes.is_floating(x.dtype) else x.typed(dtype)


def saturated(x: Tensor) -> Tensor:
    """Within the range of a dtype that has no infinity. The gradient passes, as it does through any cast."""
    if not dtypes.saturates(x.dtype):
        return x
    largest = dtypes.largest(x.dtype)
    return with_slope(apply(_CLAMP, x, largest), lambda: x)


def nearest(x: Tensor) -> Output:
    """The nearest number, bit for bit. No cast documents its rounding, so the other neighbour is a convention.

    So is the other way to leave the range of a float8: to saturate, or to give NaN where there is no infinity.
    """

    def is_a_neighbour(theirs: np.ndarray) -> np.ndarray:
        exact = values(x)
        given = theirs.astype(exact.dtype)
        held = dtypes.rounded(exact, x.dtype).astype(exact.dtype) == exact
        near = ~held & (np.abs(given - exact) < dtypes.ulp(np.abs(exact), x.dtype) * len(x.parts))
        if x.dtype not in dtypes.FLOAT8S:
            return near
        largest = dtypes.largest(x.dtype)
        spent = np.isnan(given) if dtypes.saturates(x.dtype) else given == np.copysign(largest, exact)
        return near | (spent & (np.abs(exact) > largest))

    return Output(saturated(x), exact=True, accepts=is_a_neighbour)


def _to_integer(data: np.ndarray, dtype: str) -> Output:
    """Toward zero. C leaves the result undefined for NaN and for what does not fit."""
    limits, whole = np.iinfo(dtype), np.trunc(data)
    undefined = as_data(~((whole >= limits.min) & (whole < limits.max + 1.0)))
    result = np.where(undefined, 0, whole).astype(dtype)
    return Output(constant(result), accepts=lambda theirs: undefined, free=lambda: undefined)


_LDEXP = Formula(lambda x, y: x * 2**y)


@operator(_LDEXP)
def ldexp(x: Tensor, y: Tensor) -> Tensor:
    return apply(_LDEXP, x, y).typed("float64" if "float64" in (x.dtype, y.dtype) else dtypes.DEFAULT_FLOAT)


def _require_floats(x: Tensor) -> None:
    require(x.dtype in dtypes.FLOATS, f"expected real floating numbers, not {x.dtype}")


# The mantissa jumps at 0, and so has no slope there. Nor has it one at infinity.
_MANTISSA = Formula(
    lambda x, e: x * 2**-e, {1: lambda x, e: Piecewise((S.NaN, Eq(x, 0) | Eq(Abs(x), oo)), (2**-e, True))}, attributes=1
)


@operator(x=WIDE)
def frexp(x: Tensor) -> list[Tensor | Output]:
    """x = mantissa · 2^exponent, with the mantissa's size in [1/2, 1). Paddle gives the exponent x's dtype."""
    _require_floats(x)
    data = values(x)
    exponent, unspecified = per_element(lambda number: np.frexp(number)[1], data), as_data(~np.isfinite(data))
    return [
        apply(_MANTISSA, x, exponent),
        Output(
            constant(exponent, x.dtype),
            differentiable=False,
            accepts=lambda theirs: unspecified,
            free=lambda: unspecified,
        ),
    ]


@operator()
def nextafter(x: Tensor, y: Operand) -> Output:
    """A function of the dtype's grid, not of real numbers, so it has no derivative."""
    start, toward = operands(x, y)
    _require_floats(start)
    graph.common_shape(start.shape, toward.shape)
    here, there = (dtypes.rounded(values(t), t.dtype) for t in (start, toward))
    following = np.where(here == there, there, np.nextafter(here, there))  # NumPy's float16 gives the other zero
    return Output(constant(following), differentiable=False, exact=True)


@operator(x=WITH_SPECIAL_VALUES)
def nan_to_num(x: Tensor, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    """An infinity becomes the dtype's largest number unless a replacement is given."""
    if not dtypes.is_floating(x.dtype):
        return x
    _require_floats(x)
    data, largest = values(x), dtypes.largest(x.dtype)
    result = where(data == np.inf, largest if posinf is None else posinf, x)
    result = where(data == -np.inf, -largest if neginf is None else neginf, result)
    return where(np.isnan(data), nan, result)
