"""A case's problem, cut down to a sample of each quantity. It is judged like any other problem."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from gradoracle.adapters.case import Case
from gradoracle.adapters.caseline import parse
from gradoracle.cases.build import prepare
from gradoracle.cases.data import generators
from gradoracle.oracle import graph
from gradoracle.oracle.cutting.lazy_moves import deferred_in
from gradoracle.oracle.cutting.pieces import in_pieces
from gradoracle.oracle.cutting.repeats import layouts
from gradoracle.oracle.cutting.restrict_blocks import Cut, Unaffordable
from gradoracle.oracle.deferred.lazy import Lazy, at, box_shape
from gradoracle.oracle.errors import TooLarge
from gradoracle.oracle.evaluate import evaluate
from gradoracle.oracle.footprint import bytes_to_explain, peak_bytes
from gradoracle.oracle.kinks import on_kinks
from gradoracle.oracle.operator import Choice, Choices, Output, as_set
from gradoracle.oracle.quantity import Quantity
from gradoracle.oracle.resources.limits import allowed_memory, charging, deferring
from gradoracle.oracle.tensor import Tensor
from gradoracle.oracle.tiers.plain import Plain
from gradoracle.oracle.tiling import TABLE, tiling
from gradoracle.problem import Problem
from gradoracle.records import Request
from gradoracle.sampling.choice import BYTES_PER_BLOCK_ELEMENT, MOST_WORK, Sample, choose, largest_block

WORK = 3e7
"""Pointwise steps on single elements, for all the quantities of a case: a few seconds."""
_BYTES_PER_SAMPLED = 500
"""Judging a complex element, in a block that may be a little larger than was asked for."""
_SEARCHED_FOR_KINKS = 2**22
"""The largest forward graph, in steps, that is evaluated whole to find the elements that lie on a kink."""


@dataclass(frozen=True, eq=False)
class SampledProblem(Problem):
    """Its quantities are flat samples. Its inputs, outputs and job are those of the whole case."""

    samples: dict[Quantity, Sample] = field(default_factory=dict)
    out_of_reach: set[Choice] = field(default_factory=set)
    """The conventions and algorithms that were asked for, and under which the case is too large."""

    @cached_property
    def outruns_kinks(self) -> bool:
        """Whether it is too large to search for kinks. The sample then avoids the elements that rest on one."""
        forward = self._forward
        return self.is_tiled or graph.work(forward) > _SEARCHED_FOR_KINKS or any(map(deferred_in, forward))

    @property
    def _forward(self) -> list[graph.Node]:
        return graph.walk(part for output in self.outputs if output for part in output.tensor.parts)

    @cached_property
    def whole(self) -> dict[Quantity, Tensor]:
        for node in self._forward if self.outruns_kinks else ():
            if isinstance(node, graph.Map):
                node.kinks_settled = True
        with deferring():
            tensors = Problem(**_fields(self)).quantities
            parts = iter(in_pieces([part for x in tensors.values() for part in x.parts]))
        return {quantity: Tensor(x.dtype, *(next(parts) for _ in x.parts)) for quantity, x in tensors.items()}

    @property
    def _fitting(self) -> dict[Quantity, Sample]:
        """Under another reading, a quantity that has another shape is left out."""
        return {q: s for q, s in self.samples.items() if q in self.whole and self.whole[q].shape == s.shape}

    @cached_property
    def quantities(self) -> dict[Quantity, Tensor]:
        samples = self._fitting
        kept = {q: x for q, x in self.whole.items() if q in samples or not x.size}
        kept |= {q: x.linear(lambda node: graph.leaf(np.empty(node.shape))) for q, x in kept.items() if not x.size}
        wanted = [(part, box) for q, sample in samples.items() for part in kept[q].parts for box in sample.boxes]
        with deferring():
            blocks = iter(Cut(wanted).nodes())

        def joined(sample: Sample) -> graph.Node:
            pieces = [graph.reshape(block := next(blocks), (block.size,)) for _ in sample.boxes]
            flat = graph.concat(pieces or [graph.zeros((0,))], 0)
            picked = flat if len(sample.picks) == flat.size else graph.take(flat, sample.picks)
            return graph.reshape(picked, sample.shape) if _is_all(sample) else picked

        return kept | {q: Tensor(kept[q].dtype, *(joined(s) for _ in kept[q].parts)) for q, s in samples.items()}

    @cached_property
    def positions(self) -> dict[Quantity, np.ndarray]:
        """The flat positions of the quantities that are cut down. The others keep their shapes."""
        return {quantity: sample.positions for quantity, sample in self.samples.items() if not _is_all(sample)}

    @property
    def is_tiled(self) -> bool:
        return any(isinstance(data, Lazy) for data in self.data.values())

    def with_samples(self, samples: dict[Quantity, Sample]) -> "SampledProblem":
        other = replace(self, samples=samples)
        vars(other)["whole"] = self.whole
        return other

    def without(self, quantities: Sequence[Quantity]) -> "SampledProblem":
        """Those keep their place, with an empty sample."""
        nothing = {q: Sample(self.samples[q].shape, [], np.zeros(0, np.intp)) for q in quantities}
        return self.with_samples(self.samples | nothing) if nothing else self

    def output(self, quantity: Quantity) -> Output | None:
        """What the formula says of a whole result, said of its sample. Where that cannot be tested, it is doubtful."""
        output = super().output(quantity)
        if output is None or quantity not in self.samples:
            return output
        sample = self.samples[quantity]
        positions = self.positions.get(quantity)

        def cut(mask: Any) -> Any:
            def at_sample() -> np.ndarray:
                with deferring():
                    own = mask()
                    if np.ndim(own) < len(sample.shape):
                        own = own.reshape(own.shape + (1,) * (len(sample.shape) - own.ndim))
                    if positions is None or not len(positions):
                        return np.asarray(own) if positions is None else np.zeros(0, bool)
                    return np.broadcast_to(at(own, np.unravel_index(positions, sample.shape or (1,))), positions.shape)

            return mask and at_sample

        free, accepts = cut(output.free), output.accepts
        if positions is not None and (test := output.on_sample) and self.can_test_choices(quantity):
            accepts = partial(test.accepts, positions)
        elif positions is not None:
            accepts = free and (lambda _: free())
        settles = output.settles and positions is None
        return replace(output, accepts=accepts, free=free, doubtful=cut(output.doubtful), settles=settles)

    def can_test_choices(self, quantity: Quantity) -> bool:
        """If not, a free element of the sample is let through with any value."""
        output, sample = super().output(quantity), self.samples[quantity]
        if output is None or output.accepts is None or _is_all(sample):
            return True
        test = output.on_sample
        if test is None or not test.whole_axes:
            return test is not None
        shapes = [box_shape(sample.shape, box) for box in sample.boxes]
        whole_rows = all(shape[axis] == sample.shape[axis] for shape in shapes for axis in test.whole_axes)
        return whole_rows and len(sample.picks) == sum(map(math.prod, shapes))

    def gradient_beside(self, second: Quantity) -> graph.Node:
        if second not in self.samples:
            return self.nodes[second]
        first = Quantity("grad", second.position)
        return self.with_samples({first: self.samples[second]}).nodes[first]

    def undefined(self, nan_outputs: Mapping[int, np.ndarray]) -> dict[Quantity, np.ndarray]:
        """The samples of different quantities do not line up, so one NaN among the outputs covers all derivatives."""
        if not any(mask.any() for k, mask in nan_outputs.items() if k in self.cotangents):
            return {}
        return {quantity: np.full(node.shape, quantity.order > 0) for quantity, node in self.nodes.items()}

    @cached_property
    def algorithms(self) -> list[Any]:
        with deferring():
            return Problem(**_fields(self)).algorithms

    def read_as(self, choices: Choices) -> "Problem | None":
        try:
            with deferring():
                other = super().read_as(choices)
            return other._if_affordable() if isinstance(other, SampledProblem) else None
        except (TooLarge, Unaffordable):
            self.out_of_reach.update(as_set(choices))
            return None

    def _if_affordable(self) -> "SampledProblem":
        wanted = [(part, box) for q, s in self._fitting.items() for part in self.whole[q].parts for box in s.boxes]
        Cut(wanted, None, len(self.samples) * MOST_WORK, largest_block())
        return self


def _fields(problem: Problem) -> dict[str, Any]:
    return {own.name: getattr(problem, own.name) for own in fields(Problem)}


def _is_all(sample: Sample) -> bool:
    return len(sample.boxes) == 1 and len(sample.picks) == np.prod(sample.shape, dtype=object)


def deferred(
    request: Request, case: Case | None = None, given: Mapping[Any, np.ndarray] | None = None
) -> SampledProblem:
    """`prepare` at any size. The result has no samples yet, and must not be evaluated whole."""
    case = case or parse(request.case)
    with deferring(), tiling([] if given else [spec.shape for spec in case.tensors]):
        return SampledProblem(**_fields(prepare(request, case, given)))


def as_deferred(problem: Problem) -> SampledProblem:
    """`deferred`, for a case that has its data."""
    with deferring():
        return SampledProblem(**_fields(problem.read_as(None) or problem))


def sampled(problem: SampledProblem) -> SampledProblem:
    """With as many elements of each quantity as the request asks for, or as a few seconds allow."""
    asked = problem.request.sample
    tensors = {quantity: tensor for quantity, tensor in problem.whole.items() if tensor.size}
    known = layouts(graph.walk(part for tensor in tensors.values() for part in tensor.parts))
    count, work = (asked, 10 * WORK) if isinstance(asked, int) else (TABLE, WORK)
    count = min(count, max(allowed_memory() // (_BYTES_PER_SAMPLED * max(len(tensors), 1)), 1))
    rng = generators(problem.case, problem.request.seed)

    def with_work(work: float) -> SampledProblem:
        samples = {}
        with deferring():
            for quantity, tensor in tensors.items():
                test = (output := problem.output(quantity)) and output.on_sample
                stream = rng(quantity.kind, quantity.position)
                samples[quantity] = choose(
                    tensor, known, count, work / len(tensors), stream, test.whole_axes if test else ()
                )
        return problem.with_samples(samples)

    cut = with_work(work)
    nodes, memory = list(cut.nodes.values()), allowed_memory()
    if (needed := bytes_to_explain(nodes, memory, problem.precision == "float64")) > memory:
        # Only as much of the allowance as the first sample used counts.
        used = sum(node.size for node in graph.walk(nodes) if not node.only_moves)
        cut = with_work(min(work, used) * memory / needed / 2)
    return off_kinks(_within_memory(cut))


def _within_memory(problem: SampledProblem) -> SampledProblem:
    """Gives up quantities, from the highest order down."""
    for quantity in reversed(list(problem.samples)):
        if (
            peak_bytes(list(problem.nodes.values()), allowed_memory(), problem.precision == "float64")
            <= allowed_memory()
        ):
            break
        problem = problem.without([quantity])
    return problem


@charging(BYTES_PER_BLOCK_ELEMENT)
def off_kinks(problem: SampledProblem) -> SampledProblem:
    """Leaves out the elements that depend on a slope at a kink or tie, which are found by making those slopes NaN."""
    if not problem.outruns_kinks:
        return problem
    nodes = list(problem.nodes.values())
    slopes = [node for node in graph.walk(nodes) if isinstance(node, graph.Map) and node.wrt and node.formula.kinks]
    hits = {node: mask for node in slopes if (mask := on_kinks(node)).any()}
    if not hits and not any(np.isnan(node.data).any() for node in graph.walk(nodes) if isinstance(node, graph.Leaf)):
        return problem
    marked: dict[graph.Node, graph.Node] = {
        node: graph.select(mask, graph.leaf(np.nan), node) for node, mask in hits.items()
    }
    samples = dict(problem.samples)
    for quantity, value in zip(problem.nodes, evaluate(graph.substituted(nodes, marked), Plain()), strict=True):
        if quantity in samples and quantity.order and value.size:
            clean = ~np.isnan(value).reshape(len(samples[quantity].picks), -1).any(1)
            samples[quantity] = replace(samples[quantity], picks=samples[quantity].picks[clean])
    return problem.with_samples(samples)
