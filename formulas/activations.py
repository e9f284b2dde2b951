"""Activation functions, as Paddle documents them.

A definition is what a plain kernel computes, and sets the budget. A stable form is the same function, without the
cancellation or overflow that would send its tails to Arb.
"""

import sympy
from sympy import Abs, Eq, Expr, Max, Min, Piecewise, Rational, exp, log, oo, pi, sqrt

from gradoracle.formulas import arithmetic, elementary
from gradoracle.formulas.catalogue import converted, operator, pointwise
from gradoracle.formulas.shared.algorithms import SAVED_RESULT, TWO_HALVES
from gradoracle.oracle.backward import with_backward
from gradoracle.oracle.domains import WIDE, Reals
from gradoracle.oracle.errors import require
from gradoracle.oracle.operator import Operator, convention
from gradoracle.oracle.ordering import extreme
from gradoracle.oracle.scalar.formula import Definition, Formula
from gradoracle.oracle.scalar.functions import expm1, log1p, logistic, sech2, sign, tanh
from gradoracle.oracle.tensor import Operand, Tensor, apply, values
from gradoracle.oracle.tensor_ops import where

_MODERATE = Reals(usual=(-3.7, 4.1))
_GELU_IN_HALVES = Formula(lambda x: x / 2 + x * sympy.erf(x / sqrt(2)) / 2)


def _gated(gate: Definition) -> dict[int | str, Definition]:
    """Stable forms of x·gate(x), for a gate that rises from 0 to 1 so fast that the ends are those of relu."""

    def form(x: Expr) -> Expr:
        return Piecewise((x, Eq(x, oo)), (0, Eq(x, -oo)), (x * gate(x), True))

    return {0: form, 1: lambda x: form(x).diff(x)}


def _log_one_plus_exp(x: Expr) -> Expr:
    return Max(x, 0) + log1p(exp(-Abs(x)))


def _gelu_cubic(x: Expr) -> Expr:
    return sqrt(2 / pi) * (x + Rational("0.044715") * x**3)


def _complex_sigmoid(z: Tensor) -> Tensor:
    """In this form the slope is y - y², and rounds as that of a kernel that saves its output."""
    e = elementary.exp(z)
    return e / (1 + e)


def _curvature_from_sigmoid(value: Tensor, x: Tensor) -> Tensor:
    """The second derivative of log σ as σ·(σ - 1), which keeps absolute accuracy only."""
    slope = with_backward(sigmoid(-x), [x], lambda g, _: [g * sigmoid(x) * (sigmoid(x) - 1)])
    return with_backward(value, [x], lambda g, _: [g * slope])


sigmoid: Operator = pointwise(
    "sigmoid",
    lambda x: logistic(x),
    _MODERATE,
    stable={2: lambda x: -logistic(x) * logistic(-x) * tanh(x / 2)},
    on_complex=_complex_sigmoid,
)
silu = pointwise("silu", lambda x: x * logistic(x), _MODERATE, on_complex=lambda z: z * sigmoid(z))
log_sigmoid = pointwise(
    "log_sigmoid",
    lambda x: -log(1 + exp(-x)),
    _MODERATE,
    stable={0: lambda x: -_log_one_plus_exp(-x), 1: lambda x: logistic(-x)},
    algorithms={SAVED_RESULT: _curvature_from_sigmoid},
    on_complex=lambda z: -elementary.log1p(elementary.exp(-z)),
)
softplus = pointwise(
    "softplus",
    lambda x, beta=1, threshold=20: Piecewise((x, beta * x > threshold), (log(1 + exp(beta * x)) / beta, True)),
    _MODERATE,
    stable={
        0: lambda x, beta, threshold: Piecewise((x, beta * x > threshold), (_log_one_plus_exp(beta * x) / beta, True)),
        1: lambda x, beta, threshold: Piecewise((1, beta * x > threshold), (logistic(beta * x), True)),
    },
    attributes=2,
    on_complex=lambda z, beta, threshold: where(
        values(beta * z.real) > threshold, z, elementary.log1p(elementary.exp(beta * z)) / beta
    ),
)
mish = pointwise(
    "mish",
    lambda x: x * tanh(log(1 + exp(x))),
    _MODERATE,
    stable={
        0: lambda x: x * tanh(_log_one_plus_exp(x)),
        1: lambda x: tanh(_log_one_plus_exp(x)) + x * sech2(_log_one_plus_exp(x)) * logistic(x),
    },
)
gelu = pointwise(
    "gelu",
    lambda x: x * (1 + sympy.erf(x / sqrt(2))) / 2,
    _MODERATE,
    # Sympy would turn erfc(-x) back into 2 - erfc(x).
    stable=_gated(lambda x: sympy.erfc(-x / sqrt(2), evaluate=False) / 2),
    algorithms={TWO_HALVES: lambda _, x: apply(_GELU_IN_HALVES, x)},
)
gelu_tanh = pointwise(
    "gelu_tanh",
    lambda x: x * (1 + tanh(_gelu_cubic(x))) / 2,
    _MODERATE,
    stable=_gated(lambda x: logistic(2 * _gelu_cubic(x))),
)
stanh = pointwise(
    "stanh",
    lambda x, scale_a=0.67, scale_b=1.7159: scale_b * tanh(scale_a * x),
    attributes=2,
    on_complex=lambda z, scale_a, scale_b: scale_b * elementary.tanh(scale_a * z),
)
softsign = pointwise(
    "softsign",
    lambda x: x / (1 + Abs(x)),
    stable={1: lambda x: 1 / (1 + Abs(x)) ** 2},
    on_complex=lambda z: z / (1 + elementary.modulus(z)),
)

relu = pointwise("relu", lambda x: Max(x, 0), keeps_integers=True)
relu6 = pointwise("relu6", lambda x: Min(Max(x, 0), 6), WIDE, keeps_integers=True)
hardtanh = pointwise("hardtanh", lambda x, min=-1, max=1: Min(Max(x, min), max), _MODERATE, attributes=2)
hardswish = pointwise("hardswish", lambda x: Piecewise((0, x <= -3), (x, x >= 3), (x * (x + 3) / 6, True)), _MODERATE)
leaky_relu = pointwise(
    "leaky_relu", lambda x, negative_slope=0.01: Piecewise((negative_slope * x, x < 0), (x, True)), attributes=1
)
thresholded_relu = pointwise(
    "thresholded_relu", lambda x, threshold=1, value=0: Piecewise((value, x <= threshold), (x, True)), attributes=2
)
hardshrink = pointwise(
    "hardshrink", lambda x, threshold=0.5: Piecewise((0, (-threshold <= x) & (x <= threshold)), (x, True)), attributes=1
)
softshrink = pointwise(
    "softshrink",
    lambda x, threshold=0.5: Piecewise((0, (-threshold <= x) & (x <= threshold)), (x - threshold * sign(x), True)),
    attributes=1,
)

elu = pointwise(
    "elu",
    lambda x, alpha=1: Piecewise((x, x > 0), (alpha * (exp(x) - 1), True)),
    _MODERATE,
    stable={0: lambda x, alpha: Piecewise((x, x > 0), (alpha * expm1(x), True))},
    attributes=1,
)
celu = pointwise(
    "celu",
    lambda x, alpha=1: Piecewise((x, x > 0), (alpha * (exp(x / alpha) - 1), True)),
    _MODERATE,
    stable={0: lambda x, alpha: Piecewise((x, x > 0), (alpha * expm1(x / alpha), True))},
    attributes=1,
)
SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
selu = pointwise(
    "selu",
    lambda x, scale=SELU_SCALE, alpha=SELU_ALPHA: scale * Piecewise((x, x > 0), (alpha * (exp(x) - 1), True)),
    _MODERATE,
    stable={0: lambda x, scale, alpha: scale * Piecewise((x, x > 0), (alpha * expm1(x), True))},
    attributes=2,
)


_PADDLE_SIXTH = 0.1666667
_HARDSIGMOID = Formula(lambda x, slope=_PADDLE_SIXTH, offset=0.5: Min(Max(slope * x + offset, 0), 1), attributes=2)


@operator(_HARDSIGMOID, x=_MODERATE)
def hardsigmoid(x: Tensor, slope: Operand = _PADDLE_SIXTH, offset: Operand = 0.5) -> Tensor:
    is_default = (slope, offset) == (_PADDLE_SIXTH, 0.5)
    exact = is_default and convention(f"the slope is 1/6, not {_PADDLE_SIXTH}", of="torch")
    return apply(_HARDSIGMOID, converted(x), Rational(1, 6) if exact else slope, offset)


@operator(Formula(lambda x: x - tanh(x), {1: lambda x: tanh(x) ** 2}))
def tanhshrink(x: Tensor) -> Tensor:
    """In two steps, as kernels have it: sympy would cancel the ones in 1 - (1 - tanh²), and so their rounding."""
    return x - elementary.tanh(x)


AFTER_SCALE = {"relu": relu, "sigmoid": sigmoid, "tanh": elementary.tanh, "gelu": gelu, "silu": silu}


@operator()
def activated_scale(x: Tensor, scale: Operand, bias: float, bias_after_scale: bool, act: str) -> Tensor:
    return AFTER_SCALE[act](arithmetic.scale(x, scale, bias, bias_after_scale))


_PRELU = Formula(lambda x, weight: Piecewise((x, x > 0), (weight * x, True)))


@operator(weight=Reals(usual=(-0.3, 0.8)))
def prelu(x: Tensor, weight: Tensor, axis: int = 1) -> Tensor:
    """One slope for all, or one for each channel along `axis`."""
    require(weight.ndim <= 1, f"the weight must have at most one axis, not {weight.ndim}")
    if weight.size == 1:
        return apply(_PRELU, x, weight.reshape(()))
    require(x.ndim > 1 and x.shape[axis] == weight.size, f"{weight.size} slopes do not fit the shape {list(x.shape)}")
    return apply(_PRELU, x, weight.reshape((weight.size,) + (1,) * (x.ndim - 1 - x.axis(axis))))


def _grouped(x: Tensor, axis: int, lengths: tuple[int, int]) -> Tensor:
    at = x.axis(axis)
    return x.reshape((*x.shape[:at], *lengths, *x.shape[at + 1 :]))


@operator()
def glu(x: Tensor, axis: int = -1) -> Tensor:
    require(x.ndim and x.shape[x.axis(axis)] % 2 == 0, f"axis {axis} of the shape {list(x.shape)} cannot be halved")
    halves = _grouped(x, axis, (2, x.shape[axis] // 2))
    return halves.take(0, x.axis(axis)) * sigmoid(halves.take(1, x.axis(axis)))


@operator()
def maxout(x: Tensor, groups: int, axis: int = 1) -> Tensor:
    """The largest of each run of `groups` channels."""
    divides = x.ndim and isinstance(groups, int) and groups > 0 and x.shape[x.axis(axis)] % groups == 0
    require(divides, f"axis {axis} of the shape {list(x.shape)} does not split into groups of {groups}")
    return extreme(_grouped(x, axis, (x.shape[axis] // groups, groups)), x.axis(axis) + 1)
