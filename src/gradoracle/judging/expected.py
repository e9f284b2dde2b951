"""What a case's subjects are held to: the reference and the budget of every quantity."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gradoracle.judging.exemptions import AT_KINKS, off_kinks, with_choices_made, with_exemptions
from gradoracle.judging.recent import Recent
from gradoracle.oracle import dtypes, graph
from gradoracle.oracle.budget.precision import Precision
from gradoracle.oracle.certify import is_estimating
from gradoracle.oracle.comparison.compare import Allowed, Comparison, Truth, allowed_in, truths
from gradoracle.oracle.footprint import BYTES_PER_READING
from gradoracle.oracle.operator import Algorithm, Choices, as_set
from gradoracle.oracle.quantity import Quantity
from gradoracle.oracle.tensor import Tensor, estimate, values
from gradoracle.problem import Problem
from gradoracle.records import Finding

UNPROMOTED = Algorithm("unpromoted", "the backward pass computes with a narrower operand before it promotes it")
"""For every elementwise operator of mixed dtypes. It changes the precision and not the graph, so no formula asks."""
STAGED_SUMS = Algorithm("staged_sums", "a sum is a tree of short sums, whose partial sums are stored in 16 bits")
"""For running sums and the sums of the backward pass, in any call in 16 bits. XLA's autodiff adds up so."""
SUBNORMAL_STEPS = Algorithm("subnormal_steps", "a cotangent is subnormal at one step, and a later step enlarges it")
"""For gradients in float16. Autodiff takes the cotangent through each step; the formula multiplies by it last."""
_ENLARGED = 32 * 2.0**-24
"""What that may cost an element: 32 spacings of float16's subnormals. The tests on the whole tensor stay."""
GENERIC = frozenset([UNPROMOTED, STAGED_SUMS, SUBNORMAL_STEPS])


@dataclass(frozen=True, eq=False)
class Expected:
    problem: Problem
    floating: dict[Quantity, Truth]
    exact: dict[Quantity, np.ndarray]
    """Integer and boolean results, and floating ones that must match bit for bit."""
    backend: str
    device: str
    estimated: bool = False
    """The references are plain float64, and not certified."""
    recent: Recent = field(default_factory=Recent)
    """Shared by all the readings of a case."""
    path: tuple[Hashable, ...] = ()
    """How this reading came from the definition."""
    judged: dict[Hashable, tuple[Finding, Comparison]] = field(default_factory=dict, init=False)
    """Small results that have been compared, by their quantity and bits."""

    def _derived(self, how: Hashable, make: Callable[[], "Expected | None"]) -> "Expected | None":
        def placed() -> "Expected | None":
            other = make()
            return other and replace(other, recent=self.recent.shared(), path=path)

        path, size = (*self.path, how), sum(truth.value.size for truth in self.floating.values())
        return self.recent.get(path, size * BYTES_PER_READING, placed)

    def read_as(self, conventions: Choices) -> "Expected | None":
        """None if the call is illegal under those definitions."""

        def make() -> "Expected | None":
            other = self.problem.read_as(conventions)
            return expected_of(other, self.device) if other else None

        return self._derived(as_set(conventions), make)

    @property
    def algorithms(self) -> list[Algorithm]:
        """The named algorithms that apply to this call."""
        mixed = any(truth.precision.dtype != truth.precision.finest for truth in self.floating.values())
        unpromoted = mixed and self.problem.call.operator.formula is not None
        nodes = graph.walk(in_stages(self.problem).values()) if self.problem.precision in dtypes.HALVES else []
        staged = any(isinstance(node, graph.Cumsum) for node in nodes)
        generic = {UNPROMOTED: unpromoted, STAGED_SUMS: staged, SUBNORMAL_STEPS: bool(self._float16_gradients)}
        return self.problem.algorithms + [algorithm for algorithm, applies in generic.items() if applies]

    @property
    def _float16_gradients(self) -> list[Quantity]:
        return [quantity for quantity, truth in self.floating.items() if quantity.order and truth.dtype == "float16"]

    def graphs_under(self, algorithms: Sequence[Algorithm]) -> Problem | None:
        """Declared precisions do not change the graphs, so the result may have the request of another reading."""
        if not (chosen := as_set(algorithms) - GENERIC):
            return self.problem
        size = BYTES_PER_READING // 4 * sum(truth.value.size for truth in self.floating.values())
        return self.recent.get((Problem, self.problem.chosen, chosen), size, lambda: self.problem.read_as(chosen))

    def computed_by(self, algorithms: Sequence[Algorithm]) -> "Expected | None":
        """The same references, with room for these algorithms' rounding. None if they do not apply."""
        chosen = as_set(algorithms)

        def make() -> "Expected | None":
            if SUBNORMAL_STEPS in chosen:
                rest = [algorithm for algorithm in algorithms if algorithm != SUBNORMAL_STEPS]
                without = self.computed_by(rest) if rest else self
                return without and without._with_subnormal_steps()
            other = self.graphs_under(algorithms)
            return self._with_room_for(other, algorithms) if other else None

        return self._derived(chosen, make)

    def _with_subnormal_steps(self) -> "Expected":
        truths = {q: self.floating[q] for q in self._float16_gradients}
        return replace(
            self, floating=self.floating | {q: replace(t, budget=t.budget + _ENLARGED) for q, t in truths.items()}
        )

    def _with_room_for(self, other: Problem, algorithms: Sequence[Algorithm]) -> "Expected":
        shared = [q for q, t in self.floating.items() if q in other.nodes and other.nodes[q].shape == t.value.shape]
        precision, wider = (
            precision_under(other, algorithms, self.problem.request.allow),
            _runs_wider(other, algorithms),
        )
        if UNPROMOTED in algorithms and not wider:
            shared = [q for q in shared if q.order]
        rooms = self._rooms(other, shared, precision)
        return replace(self, floating=self.floating | {q: self.floating[q].widened(rooms[q], wider) for q in shared})

    def allowing(self, name: str) -> "Expected":
        """The same references, with the budgets that declaring this precision would give."""

        def make() -> "Expected":
            request = replace(self.problem.request, allow=tuple(sorted({*self.problem.request.allow, name})))
            problem = replace(self.problem, request=request)
            rooms = self._rooms(self.problem, list(self.floating), precision_of(problem))
            floating = {quantity: truth.within(rooms[quantity]) for quantity, truth in self.floating.items()}
            return replace(self, problem=problem, floating=floating)

        return self._derived(name, make) or self

    def _rooms(self, problem: Problem, quantities: list[Quantity], precision: Precision) -> dict[Quantity, Allowed]:
        graphs = in_stages(problem) if precision.staged else problem.nodes
        nodes, result_dtypes = [graphs[q] for q in quantities], [self.floating[q].dtype for q in quantities]
        return dict(zip(quantities, allowed_in(nodes, result_dtypes, precision) if nodes else (), strict=True))

    def given(self, results: Mapping[Quantity, np.ndarray | None]) -> "Expected":
        """With no doubt about the pivots, if these results show the reference's own."""
        shown = [q for q in self.problem.quantities if (output := self.problem.output(q)) and output.settles]
        for quantity in shown:
            ours = self.exact[quantity] if quantity in self.exact else self.floating[quantity].value
            if (theirs := results.get(quantity)) is None or not np.array_equal(ours, theirs):
                return self
        sure = with_choices_made(self.floating) if shown else {}
        return replace(self, floating=self.floating | sure, path=(*self.path, "same choices")) if sure else self

    @cached_property
    def off_kinks(self) -> "Expected | None":
        """Judges no second derivative in an element whose first one is a matter of choice: none exists there."""
        freed = off_kinks(self.problem, self.floating)
        return replace(self, floating=self.floating | freed, path=(*self.path, AT_KINKS)) if freed else None


def expected_of(problem: Problem, device: str = "auto") -> Expected:
    tensors = problem.quantities
    exact = {
        quantity: _bits(tensor)
        for quantity, tensor in tensors.items()
        if not dtypes.is_floating(tensor.dtype) or ((output := problem.output(quantity)) and output.exact)
    }
    rest = [quantity for quantity in tensors if quantity not in exact]
    nodes, result_dtypes = [problem.nodes[q] for q in rest], [tensors[q].dtype for q in rest]
    found, backend = truths(nodes, result_dtypes, precision_of(problem), problem.request.strict, device)
    floating = with_exemptions(problem, dict(zip(rest, found, strict=True)), exact)
    return Expected(problem, floating, exact, backend, device, is_estimating())


def in_stages(problem: Problem) -> dict[Quantity, graph.Node]:
    """Each sum of the backward pass as the end of a running sum, which is what a staged precision acts on."""
    new = {node: node for node in graph.walk(node for q, node in problem.nodes.items() if not q.order)}
    for node in [node for node in graph.walk(problem.nodes.values()) if node not in new]:
        inputs = tuple(new[source] for source in node.inputs)
        if isinstance(node, graph.Sum):
            last = np.array([inputs[0].shape[node.axis] - 1])
            new[node] = graph.take(graph.cumsum(inputs[0], node.axis), last, node.axis)
        else:
            new[node] = node if inputs == node.inputs else replace(node, inputs=inputs)
    return {quantity: new[node] for quantity, node in problem.nodes.items()}


def precision_of(problem: Problem, allow: Sequence[str] | None = None) -> Precision:
    """From the case's tensors, and from any narrower dtype that it casts to on the way."""
    outputs = [output.tensor for output in problem.outputs if output]
    names = [problem.precision, *(slot.dtype for slot in problem.slots), *(x.dtype for x in outputs)]
    casts = {x.dtype for x in graph.walk(part for x in outputs for part in x.parts) if isinstance(x, graph.Cast)}
    names.append(dtypes.coarsest([*names, *casts]))
    return Precision.of(names, problem.request.allow if allow is None else allow)


def _runs_wider(problem: Problem, algorithms: Sequence[Algorithm]) -> bool:
    return any(algorithm.widens for algorithm in algorithms) and problem.precision in dtypes.HALVES


def precision_under(problem: Problem, algorithms: Sequence[Algorithm], allow: Sequence[str]) -> Precision:
    if _runs_wider(problem, algorithms):
        return Precision.of(["float32"])
    precision = replace(precision_of(problem, allow), staged=STAGED_SUMS in algorithms)
    return replace(precision, finest=precision.dtype) if UNPROMOTED in algorithms else precision


def _bits(tensor: Tensor) -> np.ndarray:
    """The tiers do not keep the sign of a zero, and plain float64 gives it the one of IEEE 754."""
    exact = values(tensor)
    if tensor.dtype in dtypes.FLOATS and not tensor.re.only_moves and (exact == 0).any():
        plain = estimate(tensor)
        exact = np.where((exact == 0) & (plain == 0), plain, exact)
    return dtypes.rounded(exact, tensor.dtype)
