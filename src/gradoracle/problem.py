"""A case with its data, and the graph of every quantity."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gradoracle.adapters.case import Case, substitute
from gradoracle.adapters.front_ends import restated
from gradoracle.adapters.slot import Slot, domains_in
from gradoracle.adapters.subjects.differentiate import flatten
from gradoracle.adapters.subjects.job import Job
from gradoracle.oracle import dtypes, graph
from gradoracle.oracle.cutting.restrict import reach
from gradoracle.oracle.domains import Domain
from gradoracle.oracle.errors import CaseError
from gradoracle.oracle.evaluate import evaluate
from gradoracle.oracle.graph import Node
from gradoracle.oracle.operator import Algorithm, Call, Choice, Choices, Convention, Output, Reading, as_set, reading_as
from gradoracle.oracle.pullback import pull_back
from gradoracle.oracle.quantity import Quantity
from gradoracle.oracle.tensor import Tensor, constant
from gradoracle.oracle.tiers.plain import Plain
from gradoracle.records import Request


@dataclass(frozen=True, eq=False)
class Problem:
    request: Request
    case: Case
    call: Call
    slots: list[Slot]
    inputs: list[Tensor]
    outputs: list[Output | None]
    cotangents: dict[int, np.ndarray]
    directions: dict[int, np.ndarray]
    conventions: list[Convention]
    """The other documented readings that the formula knows of."""
    chosen: frozenset[Choice] = frozenset()
    """The conventions and algorithms that `outputs` follow. Empty for the definition."""

    @cached_property
    def algorithms(self) -> list[Algorithm]:
        """The named algorithms that apply to this call. Asking runs the formula again."""
        return _traced(self.call, self.inputs, self.chosen)[1].algorithms

    @cached_property
    def precision(self) -> str:
        """The dtype that a kernel may work in: the coarsest in the case."""
        return dtypes.coarsest([*(slot.dtype for slot in self.slots), *(o.tensor.dtype for o in self.outputs if o)])

    @cached_property
    def quantities(self) -> dict[Quantity, Tensor]:
        found = {Quantity("out", k): output.tensor for k, output in enumerate(self.outputs) if output}
        if self.request.order == 0 or not (self.cotangents and self.directions):
            return found
        varied = {Quantity("grad", k): self.inputs[k] for k in self.directions}
        cotangents = {k: constant(data) for k, data in self.cotangents.items()}
        gradients = _gradients([(found[Quantity("out", k)], g) for k, g in cotangents.items()], varied)
        found |= gradients
        if self.request.order >= 2:
            seeds = [(gradients[Quantity("grad", k)], constant(v)) for k, v in self.directions.items()]
            varied = {Quantity("grad2", k): self.inputs[k] for k in self.directions}
            found |= _gradients(seeds, varied | {Quantity("grad2.cotangent", k): g for k, g in cotangents.items()})
        return found

    @cached_property
    def nodes(self) -> dict[Quantity, Node]:
        """Each quantity as one real node: a complex one has a last axis [re, im]."""
        return {quantity: _joined(tensor) for quantity, tensor in self.quantities.items()}

    @cached_property
    def nan_binds(self) -> bool:
        """IEEE 754 asks for NaN outside a function's domain. It is silent on an empty mean or on infinite logits."""
        return self.call.operator.formula is not None and all(np.isfinite(slot.data).all() for slot in self.slots)

    @property
    def data(self) -> dict[str, np.ndarray]:
        """All that a subject is given, by the names in a golden file."""
        found = {f"in.{slot.name}": slot.data for slot in self.slots}
        found |= {f"cotangent.{k}": g for k, g in self.cotangents.items()}
        if self.request.order == 2 and self.cotangents:
            found |= {f"direction.{self.slots[k].name}": v for k, v in self.directions.items()}
        return found

    def domain(self, slot: Slot) -> Domain:
        return self._domains.get(slot, Slot.domain)()

    @cached_property
    def _domains(self) -> dict[Slot, Callable[[], Domain]]:
        return domains_in(self.call)

    def name(self, quantity: Quantity) -> str:
        return f"{quantity.kind}.{self.slots[quantity.position].name if quantity.of_input else quantity.position}"

    def output(self, quantity: Quantity) -> Output | None:
        return self.outputs[quantity.position] if quantity.kind == "out" else None

    def gradient_beside(self, second: Quantity) -> Node:
        """The first derivative in the same elements."""
        return self.nodes[Quantity("grad", second.position)]

    def undefined(self, nan_outputs: Mapping[int, np.ndarray]) -> dict[Quantity, np.ndarray]:
        """Where the derivatives do not exist because an output that depends on the element is NaN."""
        broken = {k: np.flatnonzero(mask) for k, mask in nan_outputs.items() if k in self.cotangents and mask.any()}
        if not broken:
            return {}
        reached = reach([(self.nodes[Quantity("out", k)], positions) for k, positions in broken.items()])
        masks = {}
        for quantity, node in self.nodes.items():
            mask = np.zeros(node.shape, bool)
            if quantity.of_input:
                parts = self.inputs[quantity.position].parts
                for part in parts:
                    mask.reshape(-1, len(parts))[reached.get(part, [])] = True
            elif quantity.order:
                mask.reshape(-1)[broken.get(quantity.position, [])] = True
            masks[quantity] = mask
        return masks

    def job(self) -> Job:
        return Job(
            self.case,
            self.call.operator.name,
            substitute(self.call.arguments, Slot, lambda slot: slot.spec),
            [slot.data for slot in self.slots],
            self.request.order if self.cotangents and self.directions else 0,
            [output.tensor.shape if output else None for output in self.outputs],
            self.cotangents,
            self.directions,
            restated(self.case, self.call),
        )

    def read_as(self, choices: Choices) -> "Problem | None":
        """The same data under further conventions and algorithms; None if that reading rejects the call.

        The result lists the choices that the formula asks about on that path, which may include new ones.
        """
        chosen = self.chosen | as_set(choices)
        try:
            outputs, conventions = trace(self.call, self.inputs, chosen)
        except CaseError:
            return None
        fitting = {
            k: g
            for k, g in self.cotangents.items()
            if k < len(outputs) and (output := outputs[k]) and output.tensor.shape == g.shape
        }
        cotangents = fitting if len(fitting) == len(self.cotangents) else {}
        return replace(self, outputs=outputs, cotangents=cotangents, conventions=conventions, chosen=chosen)

    def estimates(self) -> dict[Quantity, np.ndarray]:
        """Every quantity in plain float64, with no bound."""
        return dict(zip(self.nodes, evaluate(list(self.nodes.values()), Plain()), strict=True))


def _joined(tensor: Tensor) -> Node:
    if not tensor.is_complex:
        return tensor.re
    if not tensor.size:  # its other axes may be too long to work on
        return graph.leaf(np.empty((*tensor.shape, 2)))
    return graph.concat([graph.reshape(part, (*part.shape, 1)) for part in tensor.parts], tensor.ndim)


def _gradients(seeds: Sequence[tuple[Tensor, Tensor]], varied: Mapping[Quantity, Tensor]) -> dict[Quantity, Tensor]:
    """Part by part, which for complex tensors is the frameworks' conjugate convention."""
    pairs = [pair for result, weight in seeds for pair in zip(result.parts, weight.parts, strict=True)]
    found = iter(pull_back(pairs, [part for x in varied.values() for part in x.parts]))
    return {quantity: Tensor(x.dtype, *(next(found) for _ in x.parts)) for quantity, x in varied.items()}


def trace(call: Call, inputs: Sequence[Tensor], chosen: Choices) -> tuple[list[Output | None], list[Convention]]:
    """The outputs under a reading, and the conventions that the formula asked about."""
    outputs, reading = _traced(call, inputs, chosen)
    return outputs, reading.conventions


def _traced(call: Call, inputs: Sequence[Tensor], chosen: Choices) -> tuple[list[Output | None], Reading]:
    arguments = substitute(call.arguments, Slot, lambda slot: inputs[slot.spec.position])
    with reading_as(chosen) as reading, np.errstate(all="ignore"):
        results = flatten(call.operator(**arguments))
    return [x if x is None or isinstance(x, Output) else Output(constant(x)) for x in results], reading
