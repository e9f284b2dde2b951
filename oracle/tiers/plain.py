"""Plain float64 with no bound. It gives estimates, exact moves and IEEE's special values, and never a reference."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradoracle.oracle.scalar.functions import SPECIAL
from gradoracle.oracle.scalar.program import Program, Step
from gradoracle.oracle.tiers.interface import Shape


def _scipy(name: str) -> Callable[..., Any]:
    """Imported on first use, since most cases need no special function."""
    return lambda *args: getattr(importlib.import_module("scipy.special"), name)(*args)


def _sinpi(x: Any) -> Any:
    nearest = np.rint(x)
    return np.sin(np.pi * (x - nearest)) * (1 - 2 * np.mod(nearest, 2))


def _logistic(x: Any) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1.0) / (1 + small)


def _polygamma(order: int, x: Any) -> Any:
    if not order:
        return _scipy("psi")(x)
    # SciPy takes one step for each unit left of zero. By reflection, psi(x) - (-1)^order psi(1 - x) has period 1.
    psi, far = functools.partial(_scipy("polygamma"), order), x < -50
    near = np.where(far, x - np.floor(x), x)
    if not np.any(far):
        return psi(near)
    return psi(near) + (-1) ** order * (psi(np.where(far, 1 - x, 1)) - psi(np.where(far, 1 - near, 1)))


STEPS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "pow": np.float_power,  # np.power takes a square root for 0.5, which differs at -inf
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "select": np.where,
    "sinpi": _sinpi,
    "cospi": lambda x: _sinpi(0.5 - np.abs(np.fmod(x, 2))),
    "sech2": lambda x: np.cosh(x) ** -2.0,
    "logistic": _logistic,
    "lgamma": lambda x: np.where(np.isinf(x), np.inf, _scipy("gammaln")(x)),
    "powi": lambda exponent, x: x**exponent,
    "polygamma": _polygamma,
    "besseli": lambda order, x: np.where(np.isinf(x), x if order % 2 else np.inf, _scipy("iv")(order, x)),
    **{name: _scipy(name) for name in ("erf", "erfc", "erfinv", "gamma")},
    **{name: getattr(np, name) for name in ("abs", "sign", "floor", "sqrt", "exp", "expm1", "log", "log1p", "isnan")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "atan2")},
    **{name: getattr(np, name) for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
}
CONDITIONS = ("lt", "le", "eq", "isnan")


@functools.cache
def constant(number: Any) -> np.float64:
    return np.float64(float(number))


def apply(step: Step, args: Sequence[Any]) -> Any:
    if step.op == "const":
        return constant(step.attribute)
    function = STEPS.get(step.op) or SPECIAL[step.op].estimate
    result = function(*args) if step.attribute is None else function(step.attribute, *args)
    return result.astype(np.float64) if step.op in CONDITIONS else result


def interpret(program: Program, inputs: Sequence[Any], apply: Callable[[Step, list[Any]], Any]) -> list[Any]:
    """Runs the steps in order, and lets go of each value after its last use."""
    values: list[Any] = []
    for step, finished in zip(program.steps, program.last_uses, strict=True):
        values.append(inputs[step.attribute] if step.op == "input" else apply(step, [values[a] for a in step.args]))
        for position in finished:
            values[position] = None
    return [values[output] for output in program.outputs]


def filled(array: Any, shape: Shape) -> np.ndarray:
    array = np.asarray(array)
    return array if array.shape == shape else np.broadcast_to(array, shape)


_LONG_INDEX = 512
"""From this length, a row at a time is quicker than sorting the index."""


def add_at(value: np.ndarray, index: np.ndarray, axis: int, length: int) -> np.ndarray:
    if value.ndim == 1 or (len(index) >= _LONG_INDEX and axis % value.ndim == value.ndim - 1):
        result = np.zeros((*value.shape[:-1], length), value.dtype)
        for row in np.ndindex(value.shape[:-1]):
            np.add.at(result[row], index, value[row])
        return result
    slices, order = np.moveaxis(value, axis, 0), np.argsort(index, kind="stable")
    result = np.zeros((length, *slices.shape[1:]), value.dtype)
    targets, starts = np.unique(index[order], return_index=True)
    result[targets] = np.add.reduceat(slices[order], starts, axis=0)
    return np.moveaxis(result, 0, axis)


class Plain:
    def load(self, data: np.ndarray) -> np.ndarray:
        return data.astype(np.float64, copy=False)

    def step(self, step: Step, args: Sequence[Any]) -> Any:
        return apply(step, args)

    def run(self, program: Program, inputs: Sequence[np.ndarray], shape: Shape) -> list[np.ndarray]:
        return [filled(value, shape) for value in interpret(program, inputs, self.step)]

    def move(self, rearrange: Callable[..., Any], inputs: Sequence[np.ndarray]) -> np.ndarray:
        return rearrange(np, *inputs)

    def total(self, value: np.ndarray, axis: int) -> np.ndarray:
        return value.sum(axis, keepdims=True)

    def cumsum(self, value: np.ndarray, axis: int) -> np.ndarray:
        return value.cumsum(axis)

    def matmul(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return left @ right

    def scatter_add(self, value: np.ndarray, index: np.ndarray, axis: int, length: int) -> np.ndarray:
        return add_at(value, index, axis, length)

    def custom(self, primitive: Any, operands: Sequence[np.ndarray]) -> np.ndarray:
        return primitive.estimate(*operands)
