"""Records a kernel as a program of single float operations, and cuts that into loops that XLA compiles well."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from gradoracle.oracle.scalar.program import Builder, Program
from gradoracle.oracle.tiers.backends.kernel import Kernel
from gradoracle.oracle.tiers.balls.error_free import MAGNITUDE_BITS, NUMPY, Floats
from gradoracle.oracle.tiers.functions.expand import pruned
from gradoracle.oracle.tiers.interface import Array, Ball, Shape

Layout = tuple[tuple[Shape | None, ...], ...]
"""The shapes of the three parts of each input."""
LONGEST_LOOP = 900
"""XLA turns a loop of more than 2000 instructions into calls that repeat each other's work."""
_KINDS = {"div": "divides", "sqrt": "divides", "lookup": "looks up"}
_COMPARISONS = ("lt", "le", "eq", "ne")


def _operator(op: str, reflected: bool = False) -> Callable[..., Any]:
    return lambda *args: args[0].tape.record(op, *(args[::-1] if reflected else args))


@dataclass(frozen=True, eq=False)
class Traced:
    tape: "Tape"
    position: int
    dtype: type

    __array_ufunc__ = None  # NumPy's scalars then leave the operators to us
    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __and__ = __rand__ = _operator("bitwise_and")
    __or__ = __ror__ = _operator("bitwise_or")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", reflected=True)
    __le__, __ge__ = _operator("le"), _operator("le", reflected=True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right_logical")
    __neg__, __abs__, __invert__ = _operator("neg"), _operator("abs"), _operator("bitwise_not")


class Tape(Floats):
    """Steps are named after `jax.lax` functions. What involves no input is computed at once, by NumPy."""

    def __init__(self) -> None:
        self.xp = self
        self.builder = Builder()
        self.tables: list[np.ndarray] = []

    def input(self, which: int, part: int) -> Traced:
        return self._step("input", (), np.float64, (which, part))

    def traced(self, x: Array, dtype: type | None = None) -> Traced:
        if isinstance(x, Traced):
            return x
        value = np.asarray(x, dtype)
        return self._step("const", (), value.dtype.type, (value.dtype.name, value.tobytes()))

    def _step(self, op: str, args: Sequence[Traced], dtype: type, attribute: Hashable = None) -> Traced:
        return Traced(self, self.builder.add(op, *(arg.position for arg in args), attribute=attribute), dtype)

    def record(self, op: str, *args: Array) -> Traced:
        traced = next(arg for arg in args if isinstance(arg, Traced))
        if op == "mul" and any(arg is not traced and not isinstance(arg, Traced) and arg == 0 for arg in args):
            return self.where(abs(traced) < np.inf, 0.0, np.nan)  # a compiler may forget that NaN·0 is NaN
        dtype = traced.dtype
        return self._step(op, [self.traced(arg, dtype) for arg in args], np.bool_ if op in _COMPARISONS else dtype)

    def _function(self, op: str, at_once: Callable[..., Array], *args: Array) -> Array:
        return self.record(op, *args) if any(isinstance(arg, Traced) for arg in args) else at_once(*args)

    def sqrt(self, x: Array) -> Array:
        return self._function("sqrt", np.sqrt, x)

    def floor(self, x: Array) -> Array:
        return self._function("floor", np.floor, x)

    def rint(self, x: Array) -> Array:
        return self._function("rint", np.rint, x)

    def minimum(self, a: Array, b: Array) -> Array:
        return self.where(a < b, a, b)

    def maximum(self, a: Array, b: Array) -> Array:
        return self.where(a > b, a, b)

    def where(self, condition: Array, a: Array, b: Array) -> Array:
        if not isinstance(condition, Traced):
            chosen = a if condition else b
            return chosen if isinstance(chosen, Traced) else np.asarray(chosen)[()]
        dtype = next((x.dtype for x in (a, b) if isinstance(x, Traced)), None)
        chosen, other = self.traced(a, dtype), self.traced(b, dtype)
        return self._step("select", (condition, chosen, other), chosen.dtype)

    def bits(self, x: Array) -> Array:
        return self._step("bits", (x,), np.int64) if isinstance(x, Traced) else NUMPY.bits(x)

    def from_bits(self, bits: Array) -> Array:
        return self._step("from_bits", (bits,), np.float64) if isinstance(bits, Traced) else NUMPY.from_bits(bits)

    def any_outside(self, sizes: list[Array], exponent: int) -> Array:
        """By a running maximum and minimum, which cost far less than a comparison for each size."""
        largest = reduce(lambda most, size: self.maximum(size, most), self._in_order(sizes), np.float64(0))
        return (largest > 2.0**exponent) | self._any_below(sizes, self.bits, 2.0**-exponent)

    def any_faint(self, numbers: list[Array], limit: float) -> Array:
        return self._any_below(numbers, lambda x: self.bits(x) & MAGNITUDE_BITS, limit)

    def _any_below(self, numbers: list[Array], size_bits: Callable[[Array], Array], limit: float) -> Array:
        """One less in the bits makes a zero NaN, which the minimum skips. A subnormal is faint even if read as 0."""
        below = (self.from_bits(size_bits(x) - 1) for x in self._in_order(numbers))
        return reduce(lambda least, size: self.minimum(size, least), below, np.float64(1)) < limit

    @staticmethod
    def _in_order(numbers: list[Array]) -> list[Array]:
        """As they were computed, so that none is kept for a later loop."""
        return sorted(numbers, key=lambda x: x.position if isinstance(x, Traced) else -1)

    def lookup(self, columns: np.ndarray, row: Array) -> Array:
        if not isinstance(row, Traced):
            return NUMPY.lookup(columns, row)
        rows = 1 << (columns.shape[1] - 1).bit_length()
        index = self.bits(row + 2.0**52)
        self.tables += list(np.pad(columns, ((0, 0), (0, rows - columns.shape[1]))))
        first = len(self.tables) - len(columns)
        return [self._step("lookup", (index,), np.float64, first + k) for k in range(len(columns))]


class Loop(NamedTuple):
    steps: list[int]
    kept: list[int]
    """The steps whose values a later loop or the caller needs."""
    divides: bool


class Recording(NamedTuple):
    program: Program
    loops: list[Loop]
    tables: list[np.ndarray]
    results: tuple[list[tuple[int | None, ...]], int]
    """Where among the program's outputs the kernel's balls are, and its doubts."""


def layout_of(balls: Sequence[Ball]) -> Layout:
    return tuple(tuple(None if part is None else part.shape for part in ball) for ball in balls)


def record(kernel: Kernel, layout: Layout) -> Recording:
    tape = Tape()
    inputs = [
        Ball(*(None if shape is None else tape.input(which, part) for part, shape in enumerate(shapes)))
        for which, shapes in enumerate(layout)
    ]
    with np.errstate(all="ignore"):
        balls, doubts = kernel(tape, inputs)
    outputs: list[int] = []

    def output(x: Array) -> int:
        outputs.append(tape.traced(x).position)
        return len(outputs) - 1

    results = [tuple(None if part is None else output(part) for part in ball) for ball in balls], output(doubts)
    program = pruned(tape.builder.finish(outputs))
    return Recording(program, _loops(program), tape.tables, results)


def _loops(program: Program) -> list[Loop]:
    """A loop either divides or looks up tables, at indices that an earlier loop has stored."""
    home: dict[int, int] = {}
    members: list[list[int]] = [[]]
    kinds: dict[int, str] = {}
    last_result = max(program.outputs[:-1])
    for position, (op, args, _) in enumerate(program.steps):
        if op in ("input", "const"):
            continue
        earliest, current = max(home.get(arg, 0) for arg in args), len(members) - 1
        kind = _KINDS.get(op)
        # A doubt is raised in the loop that gives cause for it, and a result is finished where it was made.
        if (position > last_result or position in program.outputs) and not kind:
            current = earliest
        elif (
            len(members[current]) >= LONGEST_LOOP
            or (kind and kinds.get(current, kind) != kind)
            or (op == "lookup" and earliest == current)
        ):
            members.append([])
            current += 1
        if kind:
            kinds[current] = kind
        home[position] = current
        members[current].append(position)
    crossing = {arg for position, loop in home.items() for arg in program.steps[position].args if home.get(arg) != loop}
    crossing.update(program.outputs)
    return [
        Loop(steps, [position for position in steps if position in crossing], kinds.get(number) == "divides")
        for number, steps in enumerate(members)
        if steps
    ]
