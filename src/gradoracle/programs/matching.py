"""Runs two programs in our own arithmetic on the same data, and finds which of their tensors are equal.

Tensors are compared as sets of numbers, so layouts do not matter, and neither do the steps that lead to them. When one
of the second program's tensors is equal to one of the first's but for rounding, it takes the first's numbers. So the
rounding of a constant never grows into a difference.
"""

import collections
import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gradoracle.adapters.tracing.trace import Step, Trace, Value
from gradoracle.oracle import dtypes
from gradoracle.oracle.matrix.algebra import with_slopes_of
from gradoracle.oracle.tensor import Tensor, constant, estimate
from gradoracle.programs.graph import ProgramGraph

EXACT = 1e-11
"""Two spellings of one formula agree this well in float64."""
_LEAST_SLIP, _MOST_SLIP = 1e-5, 0.1
"""Distances. Cancellation may make a constant's rounding as large as the first."""
_MOST_AXES = 5
CONSTANT_ROUNDINGS = 256
"""A table that each framework computes for itself, such as one of sines, may be off by this many."""


@dataclass(eq=False)
class Numbers:
    array: np.ndarray

    @cached_property
    def flat(self) -> np.ndarray:
        """Real and finite."""
        real = np.stack([self.array.real, self.array.imag], -1) if self.array.dtype.kind == "c" else self.array
        return np.nan_to_num(real.astype(np.float64).reshape(-1), nan=1e299, posinf=1e300, neginf=-1e300)

    @cached_property
    def sorted(self) -> np.ndarray:
        return np.sort(self.flat)

    @cached_property
    def floor(self) -> float:
        """The size of an ordinary element, which a mask's huge numbers must not raise."""
        sizes = np.abs(self.flat[self.flat != 0])
        return 16 * float(np.quantile(sizes, 0.05, method="lower")) if sizes.size else 1.0

    @property
    def is_uniform(self) -> bool:
        """Such a tensor, as a fresh norm's weight is, is equal to too many others to be matched."""
        return self.array.size > 1 and bool(self.sorted[0] == self.sorted[-1])

    def distance(self, other: "Numbers", in_order: bool = False) -> float:
        """Relative, as a root mean square. Both have one size."""
        own, theirs = (self.flat, other.flat) if in_order else (self.sorted, other.sorted)
        if own.size != theirs.size:
            return np.inf
        gaps = (own - theirs) / (np.maximum(np.abs(own), np.abs(theirs)) + min(self.floor, other.floor))
        return float(np.sqrt(np.mean(gaps**2))) if gaps.size else 0.0

    def arranged_as(self, other: "Numbers") -> np.ndarray:
        """These numbers, in the order and the shape of the other's."""
        if other.array.dtype.kind == "c":
            return other.array
        found = np.empty(self.sorted.size)
        found[np.argsort(other.flat)] = self.sorted
        return np.where(np.isfinite(other.array), found.reshape(other.array.shape), other.array)


@dataclass(eq=False)
class Side:
    """One program, as far as it has been evaluated."""

    trace: Trace
    graph: ProgramGraph = field(init=False)
    numbers: dict[Value, Numbers] = field(default_factory=dict)
    matches: dict[Value, list[Value]] = field(default_factory=lambda: collections.defaultdict(list))
    """The other program's values that are equal to each."""

    def constants(self) -> list[Value]:
        own = {source.value for source in self.trace.sources}
        used = dict.fromkeys(value for step in self.trace.all_steps() for value in step.inputs)
        return [value for value in used if value.origin == "data" and value not in own]


class Matching:
    def __init__(
        self, first: Trace, second: Trace, carried: Mapping[int, np.ndarray], loose: Collection[Value] = ()
    ) -> None:
        """`carried` holds the first program's numbers, by the second's sources. Call it within `estimating()`.

        A `loose` tensor of the second program takes the numbers of a loose one of the first that is only near it.
        """
        self.a, self.b = Side(first), Side(second)
        names = [value.dtype for trace in (first, second) for step in trace.all_steps() for value in step.inputs]
        is_double = dtypes.coarsest(names) == "float64"
        self.tolerance = EXACT if is_double else 4 * dtypes.unit_roundoff("float32")
        self.rounded: list[tuple[Value, Value]] = []
        """The pairs that are equal but for rounding."""
        self.bridged: list[tuple[Value, Value]] = []
        """The loose pairs."""
        self._loose = loose
        self._by_size: dict[int, list[Value]] = collections.defaultdict(list)
        draws = first.draws, second.draws
        self.shares_draws = [x.shape for x in draws[0]] == [x.shape for x in draws[1]]
        self._run(self.a, {}, {})
        constants = dict(zip(draws[1], (x.data.values() for x in draws[0]), strict=True)) if self.shares_draws else {}
        self._run(self.b, carried, constants | self._common_constants())

    def _run(self, side: Side, given: Mapping[int, np.ndarray], constants: Mapping[Value, np.ndarray]) -> None:
        known = {}
        for position, source in enumerate(side.trace.sources):
            array = given[position] if position in given else source.value.data.values()
            known[source.value] = constant(array, source.value.dtype)
            self._note(side, source.value, array)

        def adjust(step: Step, value: Value, tensor: Tensor) -> Tensor:
            if not dtypes.is_floating(value.dtype):
                return tensor
            return with_slopes_of(constant(self._note(side, value, np.asarray(estimate(tensor))), value.dtype), tensor)

        side.graph = ProgramGraph(known, adjust)
        side.graph.tensors |= {value: constant(array, value.dtype) for value, array in constants.items()}
        side.graph.run(side.trace.steps, side.trace.outputs)

    def _note(self, side: Side, value: Value, array: np.ndarray) -> np.ndarray:
        """Returns the numbers that later steps get."""
        own = side.numbers[value] = Numbers(array)
        if not (dtypes.is_floating(value.dtype) and array.size) or own.is_uniform:
            return array
        if side is self.a:
            self._by_size[own.flat.size].append(value)
            return array
        rivals = [x for x in self._by_size[own.flat.size] if _may_be_equal(self.a.numbers[x], own)]
        near = {x: gap for x in rivals if (gap := self.a.numbers[x].distance(own)) <= self.tolerance}
        for other in near:
            self.a.matches[other].append(value)
            self.b.matches[value].append(other)
        if not near and value in self._loose:
            return self._bridge(value, [x for x in rivals if x in self._loose])
        if not near or min(near.values()) <= EXACT / 100:
            return array
        nearest = min(near, key=near.__getitem__)
        self.rounded += [(nearest, value)] * (near[nearest] > EXACT)
        side.numbers[value] = Numbers(self.a.numbers[nearest].arranged_as(own))
        return side.numbers[value].array

    def _bridge(self, value: Value, rivals: Collection[Value]) -> np.ndarray:
        """Sorting would swap elements that differ by less than the slip, so the orders of the axes are tried."""
        own = self.b.numbers[value]
        for rival in rivals:
            theirs = self.a.numbers[rival].array.squeeze()
            if _LEAST_SLIP < self.a.numbers[rival].distance(own) <= _MOST_SLIP and theirs.ndim <= _MOST_AXES:
                for axes in itertools.permutations(range(theirs.ndim)):
                    if (moved := Numbers(theirs.transpose(axes))).distance(own, in_order=True) <= _MOST_SLIP:
                        self.bridged.append((rival, value))
                        self.b.numbers[value] = Numbers(moved.array.reshape(own.array.shape))
                        return self.b.numbers[value].array
        return own.array

    def _common_constants(self) -> dict[Value, np.ndarray]:
        theirs = [Numbers(x.data.values()) for x in self.a.constants() if x.dtype in dtypes.FLOATS]
        found = {}
        for value in (x for x in self.b.constants() if x.dtype in dtypes.FLOATS):
            own, roundoff = Numbers(value.data.values()), dtypes.unit_roundoff(value.dtype)
            nearest = min(theirs, key=own.distance, default=None)
            allowed = max(min(CONSTANT_ROUNDINGS * roundoff, 1e-4), 2 * roundoff, self.tolerance)
            if nearest and 0 < own.distance(nearest) <= allowed:
                found[value] = nearest.arranged_as(own)
        return found


def _may_be_equal(first: Numbers, second: Numbers) -> bool:
    """A quick look at three quantiles."""
    places = [0, first.sorted.size // 3, -1]
    own, theirs = first.sorted[places], second.sorted[places]
    return bool((np.abs(own - theirs) <= 0.01 * (np.abs(own) + first.floor)).all())
