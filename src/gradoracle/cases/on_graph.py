"""A call of an API on tensors of an existing graph, as in a traced program."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from gradoracle.adapters.case import TensorSpec, substitute
from gradoracle.adapters.front_ends import binding_of
from gradoracle.adapters.slot import Slot
from gradoracle.adapters.subjects.differentiate import flatten
from gradoracle.oracle.operator import Call, Output
from gradoracle.oracle.tensor import Tensor, constant, values
from gradoracle.oracle.tiers.interface import Shape


def applied(
    api: str, args: Sequence[Any], kwargs: Mapping[str, Any], strides: Mapping[int, Shape | None] | None = None
) -> tuple[Call, list[Output | None]]:
    """The translated call, whose slots are numbered from the left, and its results. Raises a CaseError.

    An in-place form gives the new value of the tensor that it writes. `strides` go by the slots' numbers.
    """
    tensors: list[Tensor] = []

    def slot(x: Tensor) -> Slot:
        spec = TensorSpec(len(tensors), x.shape, x.dtype, strides=(strides or {}).get(len(tensors)))
        tensors.append(x)
        return Slot(spec, source=partial(values, x))

    args, kwargs = substitute((tuple(args), dict(kwargs)), Tensor, slot)
    with binding_of(api).translated(args, kwargs, lambda: None) as call, np.errstate(all="ignore"):
        results = flatten(call.operator(**substitute(call.arguments, Slot, lambda own: tensors[own.spec.position])))
    return call, [x if x is None or isinstance(x, Output) else Output(constant(x)) for x in results]
