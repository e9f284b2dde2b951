"""The reference of a large program, one step at a time: float64 values, each with its running error.

One graph of a whole model would not fit in memory. Here each step is a graph of its own, whose inputs bring the error
of the steps before it. The backward pass goes the same way.
"""

import contextlib
import math
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gradoracle.adapters.tracing.spool import Spool, Stored
from gradoracle.adapters.tracing.trace import PullBack, Step, Value
from gradoracle.formulas.shared.algorithms import ALL
from gradoracle.oracle import certify, dtypes, graph
from gradoracle.oracle.budget.elementwise import budgets_of
from gradoracle.oracle.budget.estimates import MARGIN
from gradoracle.oracle.budget.inexact import inexact
from gradoracle.oracle.budget.precision import Precision
from gradoracle.oracle.errors import NotCovered, require
from gradoracle.oracle.operator import Reading, reading_as
from gradoracle.oracle.resources.limits import allowed_memory, charging, deferring, not_deferring
from gradoracle.oracle.scalar.formula import ADD, MULTIPLY
from gradoracle.oracle.scans import scanning
from gradoracle.oracle.tensor import Tensor, constant, values
from gradoracle.programs.drift import Drift
from gradoracle.programs.graph import UNSEEN, ProgramGraph, gradients_in, needed_for, reads_of
from gradoracle.programs.problems import Definition
from gradoracle.programs.work import work_of

SHARED = 0.5
"""Of an element's error, the part that all the elements of its tensor may have in common, as copies do.

It counts where a step adds elements up into fewer, since no averaging shrinks it.
"""
_BYTES_PER_ELEMENT = 4
"""A step is evaluated in blocks, so its largest tensor, such as a convolution's windows, is never whole."""
_HELD_SHARE = 8
"""One part in so many of the memory holds tensors between steps. The others wait in files."""
_ANY_SHARE = 0.5
"""The error of a weight at a kink or tie, which may be anything from 0 to 1."""
_MOST_LOST = 0.01
"""If a larger share of a tensor's elements has no budget, none is kept for anything that follows from it."""
_MILD = [algorithm for algorithm in ALL if algorithm.is_mild]


@dataclass(frozen=True)
class Estimate:
    dtype: str
    value: Stored
    scale: Stored | None = None
    """u·e for each element, as in a `Budget`. None for exact data."""
    is_lost: bool = False
    """The running error has overflowed on the way, as it does in a hundred batch norms. The value still holds."""

    def tensor(self, shares: bool) -> tuple[Tensor, Tensor]:
        """For a graph, and the leaf in which its gradient is taken. With `shares`, part of its error is in common."""
        leaf = constant(self.value.values(), self.dtype)
        if self.scale is None or self.is_lost:
            return leaf, leaf
        scale = self.scale.values()
        if not shares:
            return Tensor(self.dtype, inexact(leaf.re, scale, self.dtype)), leaf
        own = inexact(leaf.re, scale * math.sqrt(1 - SHARED**2), self.dtype)
        finite = scale if math.isfinite(np.max(scale, initial=0.0)) else np.nan_to_num(scale, posinf=0.0)  # ∞·0 is NaN
        shared = graph.mapped(MULTIPLY, graph.leaf(finite), inexact(graph.leaf(0.0), SHARED, self.dtype))
        return Tensor(self.dtype, graph.mapped(ADD, own, shared)), leaf

    @np.errstate(invalid="ignore")
    def holds(self, array: np.ndarray) -> bool:
        """Whether those numbers are within its budget."""
        value, room = self.value.values(), 0.0 if self.scale is None else MARGIN * self.scale.values()
        return bool(((np.abs(array - value) <= room + dtypes.smallest_normal(self.dtype)) | (array == value)).all())


def can_be_staged(definition: Definition) -> bool:
    steps = needed_for(definition.steps, definition.results)
    inner = [step for outer in steps for step in (outer, *getattr(outer, "body", ()))]
    found = {value.dtype for step in inner for value in (*step.inputs, *step.outputs) if value}
    is_real = found.isdisjoint((*dtypes.COMPLEXES, *dtypes.FLOAT8S))
    return is_real and not any(isinstance(step, PullBack) for step in inner)


@contextlib.contextmanager
def staged(definition: Definition, allow: Sequence[str] = ()) -> Iterator["Stages"]:
    with (
        tempfile.TemporaryDirectory(prefix="gradoracle-") as folder,
        deferring(),  # for its ceiling on memory alone
        not_deferring(),
        charging(_BYTES_PER_ELEMENT),
        scanning(allow),
    ):
        yield Stages(definition, allow, Spool(folder, is_private=True, most_held=allowed_memory() // _HELD_SHARE))


class Stages:
    """Call `forward` first. Raises CaseErrors."""

    def __init__(self, definition: Definition, allow: Sequence[str], spool: Spool) -> None:
        self.definition, self._allow, self._spool = definition, allow, spool
        self._steps = needed_for(definition.steps, definition.results)
        self._known = {value: Estimate(value.dtype, spool.keep(array)) for value, array in definition.data.items()}
        self._known |= {value: Estimate(value.dtype, value.data) for value in definition.sources.values()}
        self._computed = set(self._known)
        self._branching: set[Step] = set()
        self.flowing = {value for value in definition.sources.values() if value.tracked}
        """The values through which a gradient reaches the sources."""
        self.reading = Reading(frozenset())
        """The conventions and algorithms that any step asked about, but for the mild ones, which are followed."""
        self.has_free_form = False
        self.decides = False
        """Some mask or index comes from computed numbers, so that rounding may change it."""
        self.has_flipped = False
        """Rounding did change one in the traced run, as when a token goes to another expert."""
        self.drift = Drift(Precision.of(["float64"], allow))
        self.work = 0.0
        """Of the forward pass."""

    @property
    def branches(self) -> bool:
        return bool(self._branching)

    def forward(self, most_work: float) -> list[Estimate]:
        """The results. Within `most_work`, all that the backward pass needs is kept."""
        uses = Counter([*self.definition.results, *(value for step in self._steps for value in self._reads(step))])
        for step in self._steps:
            with certify.estimating(), reading_as(_MILD) as reading:
                self._advance(step, [value for value in step.outputs if value and uses[value]])
            self.reading.conventions += reading.conventions
            self.reading.algorithms += [x for x in reading.algorithms if not x.is_mild]
            uses.subtract(self._reads(step))
            if self.work > most_work:
                self._known = {value: known for value, known in self._known.items() if uses[value]}
        return list(map(self._estimate, self.definition.results))

    def backward(self, as_traced: bool) -> Iterator[tuple[Value, Estimate]]:
        """The gradient of each source that gets one, as soon as it is complete.

        Among millions of ReLUs, rounding decides the side of a few, and the budgets must allow for all that it might.
        With `as_traced` they need not: a step that branches has the traced run's inputs, if those are within budget.
        """
        results, sources = self.definition.results, set(self.definition.sources.values())
        uses = Counter(value for step in self._steps for value in self._reads(step))
        cotangents: dict[Value, Estimate] = {}
        for k, stored in self.definition.cotangents.items():
            rounded = self._spool.keep(dtypes.rounded(stored.values(), results[k].dtype))
            self._add(cotangents, results[k], Estimate(results[k].dtype, rounded))
        for step in reversed(self._steps):
            seeds = {value: cotangents.pop(value) for value in step.outputs if value in cotangents}
            if seeds := {value: seed for value, seed in seeds.items() if value in self.flowing}:
                with certify.estimating(), reading_as(_MILD):
                    for value, gradient in self._pulled_back(step, seeds, as_traced and step in self._branching):
                        self._add(cotangents, value, gradient)
            uses.subtract(self._reads(step))
            for value in self._reads(step):
                if value in sources and value in cotangents and not uses[value]:
                    yield value, cotangents.pop(value)
        yield from ((value, gradient) for value, gradient in cotangents.items() if value in sources)

    def _reads(self, step: Step) -> list[Value]:
        own = {value for inner in getattr(step, "body", ()) for value in inner.outputs}
        return [value for value in dict.fromkeys(reads_of(step)) if value not in own]

    def _estimate(self, value: Value) -> Estimate:
        require(value in self._known or value.origin != "unseen", UNSEEN, NotCovered)
        return self._known.get(value) or Estimate(value.dtype, value.data)

    def _graph_of(self, inputs: Mapping[Value, Estimate], shares: bool) -> tuple[ProgramGraph, dict[Value, Tensor]]:
        pairs = {value: known.tensor(shares) for value, known in inputs.items()}
        built = ProgramGraph({value: tensor for value, (tensor, _) in pairs.items()})
        built.flowing, built.computed = self.flowing.intersection(inputs), self._computed.intersection(inputs)
        return built, {value: leaf for value, (_, leaf) in pairs.items()}

    def _inputs(self, step: Step) -> dict[Value, Estimate]:
        return {value: self._known[value] for value in self._reads(step) if value in self._known}

    def _advance(self, step: Step, wanted: list[Value]) -> None:
        inputs = self._inputs(step)
        built, _ = self._graph_of(inputs, any(_is_fewer(value, inputs.values()) for value in wanted))
        outputs = dict(zip(wanted, built.run([step], wanted), strict=True))
        self.flowing |= built.flowing
        self._computed |= built.computed
        self.has_free_form |= built.has_free_form
        nodes = graph.walk(output.tensor.re for output in outputs.values())
        self.work += work_of(nodes)
        self._branching |= {step} if any(map(_branches, nodes)) else set()
        is_inexact = any(known.scale for known in inputs.values())
        computed, is_lost = {}, any(known.is_lost for known in inputs.values())
        for value, output in outputs.items():
            if not dtypes.is_floating(value.dtype):
                self.decides |= is_inexact
                self._known[value] = Estimate(value.dtype, self._spool.keep(values(output.tensor)))
                if is_inexact and not np.array_equal(self._known[value].value.values(), value.data.values()):
                    self.has_flipped |= all(known.holds(x.data.values()) for x, known in inputs.items())
            elif output.tensor.re.only_moves and not (is_lost or any(isinstance(x, graph.Cast) for x in nodes)):
                exact = dtypes.rounded(values(output.tensor), value.dtype)
                self._known[value] = Estimate(value.dtype, self._spool.keep(exact))
            else:
                computed[value] = output.tensor
        self._known |= zip(computed, self._estimated(step, list(computed.values()), is_lost), strict=True)
        terms = (self._estimate(x).value.values() for x in self._reads(step) if dtypes.is_floating(x.dtype))
        results = (self._known[value].value.values() for value in computed)
        self.drift = self.drift.after(nodes, self._precision(step, nodes), terms, results)

    def _pulled_back(
        self, step: Step, seeds: Mapping[Value, Estimate], as_traced: bool
    ) -> Iterator[tuple[Value, Estimate]]:
        inputs = self._inputs(step)
        if as_traced:
            own = [value for value, known in inputs.items() if known.scale and known.holds(value.data.values())]
            inputs |= {value: Estimate(value.dtype, value.data) for value in own}
        terms, varied = [*inputs.values(), *seeds.values()], [value for value in inputs if value in self.flowing]
        for shares in (False, True):
            if own := [value for value in varied if _is_fewer(value, terms) == shares]:
                yield from zip(own, self._gradients(step, inputs, seeds, own, shares), strict=True)

    def _gradients(
        self,
        step: Step,
        inputs: Mapping[Value, Estimate],
        seeds: Mapping[Value, Estimate],
        varied: Sequence[Value],
        shares: bool,
    ) -> list[Estimate]:
        built, leaves = self._graph_of(inputs, shares)
        pairs = zip(built.run([step], list(seeds)), seeds.values(), strict=True)
        gradients = gradients_in([leaves[x] for x in varied], [(y.tensor, g.tensor(shares)[0]) for y, g in pairs])
        nodes = [gradient.re for gradient in gradients]
        ties = [node for node in graph.walk(nodes) if isinstance(node, graph.Share)]
        free: dict[graph.Node, graph.Node] = {
            x: inexact(graph.leaf(x.data), _ANY_SHARE, gradients[0].dtype) for x in ties
        }
        tensors = [replace(x, re=node) for x, node in zip(gradients, graph.substituted(nodes, free), strict=True)]
        return self._estimated(step, tensors, any(x.is_lost for x in (*inputs.values(), *seeds.values())))

    def _estimated(self, step: Step, tensors: Sequence[Tensor], is_lost: bool) -> list[Estimate]:
        nodes = [x.re for x in tensors]
        precision = self._precision(step, graph.walk(nodes))
        budgets = budgets_of(nodes, precision, [x.dtype for x in tensors]) if nodes else []
        return [self._kept(x.dtype, own.value, own.scale, is_lost) for x, own in zip(tensors, budgets, strict=True)]

    def _precision(self, step: Step, nodes: Iterable[graph.Node]) -> Precision:
        casts = [node.dtype for node in nodes if isinstance(node, graph.Cast)]
        return Precision.of([*casts, *(x.dtype for x in (*step.inputs, *step.outputs) if x)], self._allow)

    def _add(self, sums: dict[Value, Estimate], key: Value, term: Estimate) -> None:
        if key in sums:
            parts = sums[key], term
            value = np.add(*(part.value.values() for part in parts), dtype=np.float64)
            squares = sum(np.square(part.scale.values(), dtype=np.float64) for part in parts if part.scale)
            scale = np.sqrt(squares + np.square(dtypes.unit_roundoff(key.dtype) * value))
            term = self._kept(key.dtype, value, scale, any(part.is_lost for part in parts))
        sums[key] = term

    def _kept(self, dtype: str, value: np.ndarray, scale: np.ndarray, is_lost: bool) -> Estimate:
        if not math.isfinite(np.sum(value)):  # an infinity, as in a mask, is exact
            scale = np.where(np.isinf(value), 0.0, scale)
        with np.errstate(over="ignore"):
            narrow = np.asarray(scale, np.float64 if dtype == "float64" else np.float32)
        if not (is_lost or math.isfinite(np.max(narrow, initial=0.0))):
            is_lost = bool(np.mean(np.isfinite(value) & ~np.isfinite(narrow)) > _MOST_LOST)
        narrow = np.full_like(narrow, np.inf) if is_lost else narrow
        return Estimate(dtype, self._spool.keep(np.asarray(value)), self._spool.keep(narrow), is_lost)


def _is_fewer(result: Value, terms: Iterable[Estimate]) -> bool:
    return any(x.scale and math.prod(result.shape) < math.prod(x.value.shape) for x in terms)


def _branches(node: graph.Node) -> bool:
    """At a kink, or by picking elements in their order."""
    if isinstance(node, graph.Surrogate):
        return node.make_slope is not None
    return isinstance(node, graph.Map) and bool(node.formula.kinks)
