"""A whole program, or one block of it, as a problem that is judged like any case."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gradoracle.adapters.case import Case
from gradoracle.adapters.slot import Slot
from gradoracle.adapters.tracing.spool import Stored
from gradoracle.adapters.tracing.trace import Call, Step, Trace, Value
from gradoracle.oracle import dtypes
from gradoracle.oracle.operator import Operator, Output
from gradoracle.oracle.resources.limits import require_room
from gradoracle.oracle.tensor import Tensor, constant
from gradoracle.problem import Problem, trace
from gradoracle.programs.graph import Adjust, ProgramGraph
from gradoracle.records import Request


@dataclass(frozen=True)
class Definition:
    """Steps, from named values to results."""

    name: str
    sources: Mapping[str, Value]
    steps: Sequence[Step]
    results: Sequence[Value]
    cotangents: Mapping[int, Stored]
    directions: Mapping[int, Stored]
    data: Mapping[Value, np.ndarray] = field(default_factory=dict)
    """Numbers in the place of some of its constants."""

    @staticmethod
    def of(whole: Trace) -> "Definition":
        sources = {source.name: source.value for source in whole.sources}
        return Definition("program", sources, whole.steps, whole.outputs, whole.cotangents, whole.directions)


def step_alone(step: Call, problem: Problem) -> Definition | None:
    """A call as a program, with the names and cotangents of its case. None if it has a result that is not modelled."""
    results = [value for value, output in zip(step.outputs, problem.outputs, strict=False) if value and output]
    if not len(results) == len(step.outputs) == len(problem.outputs):
        return None
    inputs = [replace(value, tracked=k in problem.directions, origin="data") for k, value in enumerate(step.inputs)]
    sources = {slot.name: value for slot, value in zip(problem.slots, inputs, strict=True)}
    cotangents = {k: Stored(g.shape, g.dtype.name, g) for k, g in problem.cotangents.items()}
    alone = replace(step, inputs=inputs, creates=False)
    return Definition(problem.call.operator.name, sources, [alone], results, cotangents, {})


def problem_of(
    definition: Definition, request: Request, adjust: Adjust | None = None, probed: Sequence[Value] = ()
) -> tuple[Problem, ProgramGraph]:
    """Call it, and judge the problem, within `certify.estimating()`. Raises a CaseError."""
    values = list(definition.sources.values())
    graphs: list[ProgramGraph] = []

    def function(inputs: list[Tensor]) -> list[Output]:
        built = ProgramGraph(dict(zip(values, inputs, strict=True)), adjust, probed)
        built.tensors |= {value: constant(array) for value, array in definition.data.items()}
        graphs[:] = graphs or [built]
        return built.run(definition.steps, definition.results)

    for value in values:
        require_room(value.shape)
    slots = [
        Slot(value.spec(k, value.tracked), held=value.data.values(), name=name)
        for k, (name, value) in enumerate(definition.sources.items())
    ]
    call, inputs = Operator(definition.name, function).call(slots), [constant(slot.data) for slot in slots]
    outputs, conventions = trace(call, inputs, None)
    cotangents = {k: _held(g, definition.results[k]) for k, g in definition.cotangents.items() if request.order}
    directions = {
        k: _held(definition.directions[k], value) if k in definition.directions else _ones(value)
        for k, value in enumerate(values)
        if value.tracked
    }
    case = Case(definition.name, tuple(slot.spec for slot in slots), {})
    request = request if request.order < 2 or definition.directions else replace(request, order=1)
    return Problem(request, case, call, slots, inputs, outputs, cotangents, directions, conventions), graphs[0]


def _held(stored: Stored, like: Value) -> np.ndarray:
    return dtypes.rounded(stored.values(), like.dtype)


def _ones(like: Value) -> np.ndarray:
    """At the first order a direction only marks a tensor that needs a gradient."""
    return np.broadcast_to(np.ones((), dtypes.numpy_dtype(like.dtype)), like.shape)
