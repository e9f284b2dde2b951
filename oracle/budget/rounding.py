"""The running error of a listing: what the roundings of a sound kernel add up to.

It is a root-sum-square. Inputs carry |x|, each operation adds |result|, and shared errors add up in line.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import sub
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gradoracle.oracle.budget.accumulation import Moments, SumRules
from gradoracle.oracle.budget.estimates import EXACT, ROUNDED_ONCE
from gradoracle.oracle.budget.listing import MOVES, ROUNDED, SUMS, WHOLE, Instruction, Listing, needed
from gradoracle.oracle.budget.numbers import Arrays, Rounded, is_zero
from gradoracle.oracle.budget.precision import Precision
from gradoracle.oracle.budget.sharing import Flow, Sharing, sharing
from gradoracle.oracle.budget.steps import StepRules
from gradoracle.oracle.scalar.program import Step
from gradoracle.oracle.tiers.interface import Array

T = TypeVar("T")
_FAINT = 1e-34
"""Below this, a variance in float32 may have lost a part of itself."""


class Job(NamedTuple):
    """All that a run depends on, but for the data."""

    instructions: tuple[Instruction, ...]
    sharing: tuple[Sharing, ...]
    precision: Precision
    outputs: tuple[int, ...]
    unfinished: tuple[int, ...] = ()
    """Sums of which only some terms are at hand. They give their moments."""
    caution: float = 1.0
    is_small_part: bool = False
    """Of the unfinished sums: so small that the order of its own terms cannot matter."""

    @classmethod
    def of(cls, listing: Listing, caution: float = 1.0) -> "Job":
        plan = sharing(listing.instructions, listing.outputs)
        return cls(listing.instructions, plan, listing.precision, listing.outputs, (), caution)


def on_numpy(job: Job, function: Callable[["RunningError"], T]) -> T:
    """Runs again with long doubles if a variance leaves float64's range. Only float64 kernels go as low as that."""
    try:
        with np.errstate(all="ignore", over="raise", under="raise" if job.precision.finest == "float64" else "ignore"):
            return function(RunningError(job, Arrays()))
    except FloatingPointError:
        with np.errstate(all="ignore"):
            return function(RunningError(job, Arrays(np.longdouble)))


class RunningError(StepRules, SumRules):
    def __init__(self, job: Job, arrays: Arrays) -> None:
        super().__init__(arrays, job.precision, job.caution)
        self.job = job

    def run(
        self, data: Mapping[int, Array], sums: Mapping[int, Moments] | None = None
    ) -> tuple[list[Rounded], list[Moments]]:
        """The job's outputs and its unfinished sums. `sums` are those whose terms have been gone through already."""
        job, sums = self.job, sums or {}
        order = needed(job.instructions, [*job.outputs, *job.unfinished], list(sums))
        last_use = {arg: k for k in order if k not in sums for arg in job.instructions[k].args}
        values: dict[int, Any] = {}
        for position in order:
            instruction, (flows, own, reused) = job.instructions[position], job.sharing[position]
            reads = () if position in sums else instruction.args
            args = [values[arg] for arg in reads]
            if position in job.unfinished:
                values[position] = self.moments(instruction, args, flows, ordered=not job.is_small_part)
            else:
                if instruction.op in SUMS:
                    moments = sums[position] if position in sums else self.moments(instruction, args, flows)
                    result = self.finished(instruction, moments, flows)
                else:
                    result = self._computed(instruction, args, flows, data.get(position))
                if own is not None:
                    result.shared[own] = self._unshared(result, instruction)
                if reused:  # it must be stored, so its accumulator is done
                    result.terms = None
                values[position] = result
            for arg in reads:
                if last_use[arg] == position and arg not in job.outputs:
                    values.pop(arg, None)
        return [values[k] for k in job.outputs], [values[k] for k in job.unfinished]

    def scale(self, x: Rounded, position: int, stored_as: str) -> Array:
        """u·e of an output, which is at least its own rounding. NaN where no estimate holds."""
        xp, contract = self.xp, self.precision.contract(stored_as)
        own = self.finite(self.square(x)) * self.weight(contract.storage)
        variance = self.variance(x, self.precision.contract(self.job.instructions[position].dtype))
        variance = own if is_zero(variance) else xp.maximum(variance, own)
        if self.arrays.variances is np.float32 and self._has_underflowed(x.value, variance):
            raise FloatingPointError
        scale = xp.sqrt(variance) * self.unit
        if self.arrays.has_specials(scale) or self.arrays.variances is np.longdouble:
            scale = xp.where(xp.isinf(scale), np.nan, xp.minimum(scale, 2.0**1016)).astype(np.float64)
        return scale

    def _has_underflowed(self, value: Array, variance: Array) -> bool:
        return self.arrays.possibly_below(variance, _FAINT) and bool(((variance < _FAINT) & (value != 0)).any())

    def _unshared(self, x: Rounded, instruction: Instruction) -> Array:
        """The part of the error that no other source accounts for."""
        variance = self.variance(x, self.precision.contract(instruction.dtype))
        rest = self.xp.fmax(reduce(sub, [c * c for c in x.shared.values()], variance), 0.0)
        if not instruction.squares_matrix:
            return self.xp.sqrt(rest)
        relative = rest.sum((1, 2), keepdims=True) / self.square(x).sum((1, 2), keepdims=True)
        return x.value * self.xp.sqrt(self.finite(relative))

    def _computed(self, instruction: Instruction, args: list[Rounded], flows: Sequence[Flow], data: Array) -> Rounded:
        op, _, attribute, _, dtype = instruction
        contract = self.precision.contract(dtype)
        if op == "index":
            return Rounded(data)
        if op in ("data", "const"):
            value, kind = (
                (self.arrays.load(data), attribute) if op == "data" else (np.float64(attribute[0]), attribute[1])
            )
            return Rounded(value, 0.0 if kind == WHOLE else None, ROUNDED_ONCE if kind == ROUNDED else EXACT)
        if op in MOVES:
            return self._moved(instruction, args, flows)
        if op == "cast":
            source = self.precision.contract(self.job.instructions[instruction.args[0]].dtype)
            return self.cast(args[0], source, self.precision.contract(attribute), flows)
        if op == "inexact":
            return Rounded(args[0].value, self.xp.square(self.arrays.for_variance(args[1].value / self.unit)))
        if op == "weight":
            return self.weight_of_sum(args[0], args[1], contract, flows)
        if op == "custom":
            return self._custom(attribute.primitive, args, instruction)
        return self.step(Step(op, (), attribute), args, contract, flows)

    def _moved(self, instruction: Instruction, args: list[Rounded], flows: Sequence[Flow]) -> Rounded:
        xp, (op, _, attribute, shape, dtype) = self.xp, instruction
        sources = args[:1] if op == "take" else args

        def move(parts: Sequence[Array]) -> Array:
            if op != "concat" and np.ndim(parts[0]) == 0 and parts[0] is not sources[0].value:
                return parts[0]
            if op == "broadcast":
                return self.filled(parts[0], shape) if parts[0] is sources[0].value else parts[0]
            first, *others = (self.filled(part, x.value.shape) for part, x in zip(parts, sources, strict=True))
            if op == "concat":
                return xp.concatenate([first, *others], attribute)
            if op == "take":
                return self.arrays.take(first, args[1].value, attribute)
            return first.reshape(shape) if op == "reshape" else first.transpose(attribute)

        result = Rounded(move([x.value for x in sources]), None, max(x.depth for x in sources))
        if op == "transpose":
            result.view = args[0], lambda square: square.transpose(attribute)
        elif op == "reshape" and self.arrays.inspects and np.may_share_memory(result.value, args[0].value):
            result.view = args[0], lambda square: square.reshape(shape)
        if all(is_zero(x.variance) for x in sources):
            result.variance = 0.0
        elif any(x.variance is not None for x in sources):
            result.variance = move([self.variance(x, self.precision.contract(dtype)) for x in sources])
        for flow in flows:
            result.shared[flow.output] = move([args[0].shared[flow.inputs[0]]])  # type: ignore[index]
        if op != "broadcast" and (terms := [x.terms for x in sources if x.terms is not None]):
            each = [0.0 if x.terms is None else x.terms for x in sources]
            result.terms = move(each) if any(map(np.ndim, terms)) else reduce(xp.maximum, terms)
        return result

    def _custom(self, primitive: Any, args: list[Rounded], instruction: Instruction) -> Rounded:
        contract = self.precision.contract(instruction.dtype)
        values, weight = [np.asarray(x.value) for x in args], self.weight(contract.storage)
        with np.errstate(all="ignore"):
            errors = [np.sqrt(self.variance(x, contract) / weight) for x in args]
            errors = [np.broadcast_to(np.asarray(e, np.float64), x.shape) for e, x in zip(errors, values, strict=True)]
            result = primitive.estimate(*values)
            error = self.arrays.for_variance(primitive.error(result, values, errors))
        return Rounded(result, error * error * weight)
