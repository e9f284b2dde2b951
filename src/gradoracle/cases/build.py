"""From a case line to a problem: the translated call, its data, and its forward graph."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from gradoracle.adapters.case import Case, TensorSpec, substitute
from gradoracle.adapters.caseline import parse
from gradoracle.adapters.front_ends import binding_of
from gradoracle.adapters.slot import Slot, domains_in
from gradoracle.cases.data import fit, generators, give_by_name, is_weight, own_values, weights_for
from gradoracle.oracle import dtypes, graph
from gradoracle.oracle.errors import BadData, require
from gradoracle.oracle.graph import Node
from gradoracle.oracle.operator import Output
from gradoracle.oracle.resources.limits import require_room
from gradoracle.oracle.tensor import constant
from gradoracle.problem import Problem, trace
from gradoracle.records import Request


def prepare(request: Request, case: Case | None = None, given: Mapping[Any, np.ndarray] | None = None) -> Problem:
    """Raises a CaseError. `given` holds the user's own tensors, by position or by their names in `Problem.data`."""
    require(request.order in (0, 1, 2), f"the order is 0, 1 or 2, not {request.order!r}")
    require(isinstance(request.seed, int), f"the seed is an integer, not {request.seed!r}")
    case = case or parse(request.case)
    binding = binding_of(case.api)
    specs = case.tensors
    for spec in specs:
        require_room(spec.shape)
    require_room([sum(spec.size for spec in specs) // 2])
    rng = generators(case, request.seed)
    given = given or {}
    for position in (key for key in given if isinstance(key, int)):
        require(position < len(specs), f"the case has no tensor {position}; it has {len(specs)}", BadData)
    slots = [Slot(spec, partial(rng, "in", spec.position), own_values(spec, given)) for spec in specs]
    args, kwargs = substitute((case.args, case.kwargs), TensorSpec, lambda spec: slots[spec.position])
    with binding.translated(args, kwargs, on_named=lambda: give_by_name(slots, given)) as call:
        for slot, domain in domains_in(call).items():
            slot.domain = domain
        inputs = [constant(slot.data) for slot in slots]
        for slot in slots:  # or the call and its slots would keep each other, and the data, until a garbage collection
            slot.domain = Slot.domain
        outputs, conventions = trace(call, inputs, None)

    # A binding may have frozen a tensor that its API takes as a constant.
    case = Case(case.api, *substitute((args, kwargs), Slot, lambda slot: slot.spec))
    varied = {slot.spec.position: inputs[slot.spec.position] for slot in slots if slot.spec.needs_gradient}
    integers = [x.re for x in varied.values() if not dtypes.is_floating(x.dtype)]
    differentiable = {k: o.tensor for k, o in enumerate(outputs) if o and _takes_cotangent(o, integers)}
    own = [k for k in differentiable if f"cotangent.{k}" in given]
    cotangents = weights_for("cotangent", request.cotangent, differentiable, rng, own) if request.order else {}
    directions = weights_for("direction", request.direction if request.order == 2 else "ones", varied, rng)
    weights = {f"cotangent.{k}": (cotangents, k) for k in cotangents}
    weights |= {f"direction.{slots[k].name}": (directions, k) for k in directions}
    for name in filter(is_weight, given):
        if request.order < (1 if name.startswith("cotangent") else 2):
            continue  # one file serves every order
        require(name in weights, f"the case has no {name}; it has {', '.join(weights) or 'none'}", BadData)
        table, k = weights[name]
        table[k] = fit(given[name], table[k].shape, table[k].dtype.name, name)
    return Problem(request, case, call, slots, inputs, outputs, cotangents, directions, conventions)


def _takes_cotangent(output: Output, varied_integers: Sequence[Node]) -> bool:
    if dtypes.is_floating(output.tensor.dtype):
        return output.differentiable
    return bool(varied_integers) and not set(varied_integers).isdisjoint(graph.walk([output.tensor.re]))
