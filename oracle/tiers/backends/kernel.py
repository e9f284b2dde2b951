"""One program in one fast number type, as a function of arrays that NumPy can call and JAX can compile."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from gradoracle.oracle.scalar.program import Program
from gradoracle.oracle.tiers.arb import bridge
from gradoracle.oracle.tiers.balls.base import BallSteps
from gradoracle.oracle.tiers.balls.double_double import DoubleDouble
from gradoracle.oracle.tiers.balls.error_free import NUMPY, Floats
from gradoracle.oracle.tiers.balls.extended_range import UNDERFLOWED, ExtendedRange
from gradoracle.oracle.tiers.balls.float64 import Float64
from gradoracle.oracle.tiers.functions.expand import expand
from gradoracle.oracle.tiers.interface import Array, Ball

_MOST_COMPILED_INPUTS = 100
"""XLA takes minutes to compile a sum of some hundred tensors."""


@dataclass(frozen=True, eq=False)
class Kernel:
    """A `round` step's output is the nearest float64, with a boolean radius: whether that is in doubt."""

    source: Program
    doubled: bool
    wide: bool
    few: bool

    @cached_property
    def program(self) -> Program:
        return expand(self.source, self.doubled, self.wide, self.few)

    @cached_property
    def widened(self) -> "Kernel":
        return kernel_for(self.source, self.doubled, True, self.few)

    @cached_property
    def needs_host(self) -> bool:
        ops = [step.op for step in self.program.steps]
        return "bridge" in ops or ops.count("input") > _MOST_COMPILED_INPUTS

    @cached_property
    def _constants(self) -> dict[int, Any]:
        numbers = self._numbers(NUMPY)
        return {
            position: numbers.const(Ball(np.float64(c.hi), *(np.float64(x) if x else None for x in (c.lo, c.radius))))
            for position, (op, _, c) in enumerate(self.program.steps)
            if op == "const"
        }

    def _numbers(self, floats: Floats) -> BallSteps | ExtendedRange:
        narrow = DoubleDouble(floats) if self.doubled else Float64(floats)
        return ExtendedRange(narrow) if self.wide else narrow

    def __call__(self, floats: Floats, inputs: Sequence[Ball]) -> tuple[list[Ball], Array]:
        """The outputs, and the elements where they mean nothing until the wide kernel has run."""
        numbers: Any = self._numbers(floats)
        program = self.program
        values: list[Any] = []
        for position, ((op, args, attribute), finished) in enumerate(
            zip(program.steps, program.last_uses, strict=True)
        ):
            operands = [values[arg] for arg in args]
            if op == "const":
                value = self._constants[position]
            elif op == "input":
                value = numbers.enter(inputs[attribute])
            elif op == "round":
                value = operands[0]
            elif op == "bridge":
                value = numbers.enter(_bridged([numbers.export(x) for x in operands], *attribute))
            else:
                value = (
                    getattr(numbers, op)(*operands) if attribute is None else getattr(numbers, op)(*operands, attribute)
                )
            values.append(value)
            for arg in finished:
                values[arg] = None
        results = [values[output] for output in program.outputs]
        balls = []
        for output, result in zip(program.outputs, results, strict=True):
            if program.steps[output].op == "round":
                value, settled = numbers.rounded(result)
                balls.append(Ball(value, None, ~settled))
            else:
                balls.append(numbers.export(result))
        return balls, numbers.doubts(results)


@lru_cache(maxsize=8192)
def kernel_for(program: Program, doubled: bool, wide: bool, few: bool) -> Kernel:
    return Kernel(program, doubled, wide, few)


def _bridged(balls: list[Ball], op: str, attribute: int | None) -> Ball:
    hi, lo, radius = bridge(op, attribute, balls)
    radius = above_underflow(radius)
    for ball in balls:  # the fast tiers' zeros have no sign, and the value at a pole may rest on one
        radius = np.where((ball.hi == 0) & np.isinf(hi), np.inf, radius)
    return Ball(hi, lo, radius)


def above_underflow(radius: Array) -> Array:
    """For a radius from elsewhere: XLA would read a subnormal one as zero."""
    return np.where(radius > 0, np.maximum(radius, UNDERFLOWED), radius)
