"""From a trace's steps to our graph. It takes the program's structure and data, and none of its results."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from gradoracle.adapters.case import TensorSpec, substitute
from gradoracle.adapters.tracing.trace import Block, Call, Cast, Dropout, Freeze, Overwrite, PullBack, Step, Value
from gradoracle.cases.on_graph import applied
from gradoracle.oracle import dtypes
from gradoracle.oracle.errors import CaseError, IllegalCall, NotCovered, require
from gradoracle.oracle.matrix.algebra import with_slopes_of
from gradoracle.oracle.operator import Call as Translated
from gradoracle.oracle.operator import Output
from gradoracle.oracle.pullback import pull_back
from gradoracle.oracle.tensor import Tensor, constant, estimate, frozen
from gradoracle.oracle.tensor_ops import concat, full, where

Adjust = Callable[[Step, Value, Tensor], Tensor]
"""Sees each tensor that a step gives, and returns the one that later steps get."""

UNSEEN = "a tensor was computed where the tracer cannot look, as in TorchScript, torch.func or a C++ extension"


class Lacking(NotCovered):
    def __init__(self, step: Step, reason: str) -> None:
        super().__init__(reason)
        self.step = step


class ProgramGraph:
    def __init__(
        self, known: Mapping[Value, Tensor], adjust: Adjust | None = None, probed: Iterable[Value] = ()
    ) -> None:
        """Any other value that no step gives is data. `gradients` can be asked of the known and the probed values."""
        self.tensors, self.adjust = dict(known), adjust
        self.outputs: dict[Value, Output] = {}
        self.calls: dict[Step, Translated] = {}
        self.flowing = {value for value in known if value.tracked}
        """The values through which a gradient reaches the known ones."""
        self.has_free_form = False
        """Some step has several right results, such as an eigenvector's sign, and later steps may depend on which."""
        self.computed = set(known)
        """The values that depend on the known ones. The others are the program's constants."""
        self._unmodelled: dict[Value, Lacking] = {}
        self._probed, self._variables = set(probed), dict(known)
        self._read: set[Value] = set()

    def run(self, steps: Sequence[Step], wanted: Sequence[Value]) -> list[Output]:
        """Raises a CaseError."""
        needed = needed_for(steps, wanted)
        inner = [step for outer in needed for step in (outer, *getattr(outer, "body", ()))]
        self._probed |= {value for step in inner if isinstance(step, PullBack) for value in step.wrt}
        self._read |= {*wanted, *(value for step in needed for value in reads_of(step))}
        for step in needed:
            self._take(step)
        tensors = list(map(self.tensor, wanted))
        return [
            replace(own, tensor=x, exact=own.exact and x.re.only_moves, settles=False)
            if (own := self.outputs.get(value))
            else Output(x)
            for value, x in zip(wanted, tensors, strict=True)
        ]

    def tensor(self, value: Value) -> Tensor:
        if value in self._unmodelled:
            raise self._unmodelled[value]
        if value not in self.tensors:
            require(value.origin != "unseen", UNSEEN, NotCovered)
            self._keep(value, constant(value.data.values()))
        return self.tensors[value]

    def gradients(self, seeds: Sequence[tuple[Tensor, Tensor]], values: Sequence[Value]) -> list[Tensor]:
        return gradients_in([self._variables[value] for value in values], seeds)

    def _keep(self, value: Value, tensor: Tensor) -> None:
        if value in self._probed and dtypes.is_floating(value.dtype):
            # A gradient is taken in a leaf, so a zero leaf is added to the value in question.
            self._variables[value] = constant(np.zeros(value.shape, dtypes.numpy_dtype(value.dtype)))
            tensor = tensor + self._variables[value]
        self.tensors[value] = tensor

    def _take(self, step: Step) -> None:
        is_computed = any(value in self.computed or value.origin == "unseen" for value in reads_of(step))
        if isinstance(step, Call) and step.lacking:  # it may read a tensor that is not dense, which is no value
            is_computed |= any(value and value.tracked for value in step.outputs)
        try:
            results = self._results(step)
        except (NotCovered, IllegalCall) as error:
            if not is_computed:
                return  # a constant of the program, such as a mask
            raise error if isinstance(error, Lacking) else Lacking(step, str(error)) from None
        is_frozen = isinstance(step, Freeze) or getattr(step, "frozen", False)
        for value, tensor in zip(step.outputs, results, strict=False):
            self.computed.update([value] if value and is_computed else [])
            if value and tensor is None and isinstance(step, Block):
                self._unmodelled[value] = Lacking(step, "its inner steps do not give one of its results")
            if value is None or tensor is None:
                continue
            if tensor.shape != value.shape:
                raise Lacking(step, f"it gives the shape {list(value.shape)}, and its definition {list(tensor.shape)}")
            tensor = tensor if tensor.dtype == value.dtype else tensor.typed(value.dtype)
            if is_frozen or (isinstance(step, Block) and not (value.tracked or step.is_inner)):
                tensor = frozen(tensor) if dtypes.is_floating(value.dtype) else tensor
            elif dtypes.is_floating(value.dtype) and not self.flowing.isdisjoint(reads_of(step)):
                self.flowing.add(value)
            self._keep(value, self.adjust(step, value, tensor) if self.adjust else tensor)

    def _results(self, step: Step) -> Sequence[Tensor | None]:
        if isinstance(step, Call) and step.lacking:
            raise NotCovered(step.lacking)
        if isinstance(step, Block):
            self._run_body(step)
            return [self.tensor(value) if value else None for value in step.results]
        inputs = list(map(self.tensor, step.inputs))
        if isinstance(step, Call):
            return self._call(step, inputs)
        if isinstance(step, Overwrite):
            return [_overwritten(step, inputs)]
        if isinstance(step, Dropout):
            return [where(inputs[1], inputs[0] / step.kept, 0)]
        if isinstance(step, PullBack):
            weights = [self.tensor(g) if g else None for g in step.cotangents]
            ends = list(map(self.tensor, step.of))
            return self.gradients(
                [(x, g or full(x.shape, 1, x.dtype)) for x, g in zip(ends, weights, strict=True)], step.wrt
            )
        assert isinstance(step, Freeze | Cast)
        return inputs

    def _run_body(self, block: Block) -> None:
        try:
            for step in needed_for(block.body, list(filter(None, block.results))):
                self._take(step)
        except Lacking as error:
            raise Lacking(block, f"inside it, {name_of(error.step)}: {error}") from None
        pairs = zip(block.outputs, block.results, strict=False)
        self.outputs |= {value: self.outputs[result] for value, result in pairs if value and result in self.outputs}

    def _call(self, step: Call, inputs: list[Tensor]) -> list[Tensor | None]:
        args, kwargs = substitute((step.case.args, step.case.kwargs), TensorSpec, lambda spec: inputs[spec.position])
        strides = {spec.position: spec.strides for spec in step.case.tensors}
        self.calls[step], outputs = applied(step.case.api, args, kwargs, strides)
        found: list[Tensor | None] = []
        for position, value in enumerate(step.outputs):
            output = outputs[position] if position < len(outputs) else None
            if value and output is None:  # a by-product, such as saved statistics
                self._unmodelled[value] = Lacking(step, f"its result {position} is not modelled")
            found.append(self._chosen(value, output) if value and output else None)
        return found

    def _chosen(self, value: Value, output: Output) -> Tensor:
        self.outputs[value] = output
        self.has_free_form |= output.canonical or _took_another_choice(value, output)
        is_index = not dtypes.is_floating(value.dtype) and output.tensor.shape == value.shape
        if output.accepts and is_index and value in self._read:  # the test reads the whole of the step's input
            taken = value.data.values()
            if output.accepts(taken).all():  # among tied indices, the program's choice is data
                return constant(taken)
        return output.tensor if output.differentiable or not dtypes.is_floating(value.dtype) else frozen(output.tensor)


def _took_another_choice(value: Value, output: Output) -> bool:
    """In a floating result, as where two writes meet in one element, or a view takes in the gaps of its tensor."""
    if not (output.free and value.dtype in dtypes.FLOATS and output.tensor.shape == value.shape):
        return False
    if not np.any(free := output.free()):
        return False
    ours, theirs = estimate(output.tensor), value.data.values().astype(np.float64)
    near = dtypes.unit_roundoff(value.dtype) ** 0.5 * np.abs(ours).max(where=np.isfinite(ours), initial=0.0)
    return bool(np.any(free & ~np.isclose(ours, theirs, 0, near, equal_nan=True)))


def gradients_in(leaves: Sequence[Tensor], seeds: Sequence[tuple[Tensor, Tensor]]) -> list[Tensor]:
    """Each seed is a result with its cotangent."""
    pairs = [pair for result, weight in seeds for pair in zip(result.parts, weight.parts, strict=True)]
    found = iter(pull_back(pairs, [part for x in leaves for part in x.parts]))
    return [Tensor(x.dtype, *(next(found) for _ in x.parts)) for x in leaves]


def reads_of(step: Step) -> list[Value]:
    """Its inputs, and for a block also the weights that its body takes from elsewhere."""
    if not isinstance(step, Block):
        return step.inputs
    return [*step.inputs, *(value for inner in step.body for value in inner.inputs), *filter(None, step.results)]


def needed_for(steps: Sequence[Step], wanted: Iterable[Value]) -> list[Step]:
    """The steps that these values depend on. What a program creates, such as an `arange`, is data."""
    live, needed = set(wanted), []
    for step in reversed(steps):
        if not live.isdisjoint(step.outputs) and not getattr(step, "creates", False):
            needed.append(step)
            live.update(reads_of(step))
    return needed[::-1]


def name_of(step: Step) -> str:
    names = {Freeze: "detach", Cast: "autocast", Overwrite: "a write in place", PullBack: "grad", Dropout: "dropout"}
    return step.case.api if isinstance(step, Call) else names[type(step)]


def located(error: CaseError) -> str:
    if not isinstance(error, Lacking):
        return str(error)
    return f"{name_of(error.step)} at {error.step.place.source or 'an unknown line'}: {error}"


def _overwritten(step: Overwrite, inputs: list[Tensor]) -> Tensor:
    current, own = inputs[0], step.layouts[0]
    for written, layout, linked in zip(inputs[1:], step.layouts[1:], step.linked, strict=True):
        require(written.dtype == current.dtype, "it is a view in another dtype", NotCovered)
        if layout == own:
            new = written
        else:
            theirs, ours = layout.addresses(), own.addresses()
            order = np.argsort(theirs)
            nearest = order[np.minimum(np.searchsorted(theirs, ours, sorter=order), len(order) - 1)]
            index = np.where(theirs[nearest] == ours, current.size + nearest, np.arange(current.size))
            new = concat([current.flat(), written.flat()]).take(index).reshape(current.shape)
        current = new if linked or not dtypes.is_floating(new.dtype) else with_slopes_of(new, current)
    return current
