"""The rule for one call, from the oracle's own pull-back graph. It needs no definition, so it serves any operator."""

import contextlib
import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sympy import Expr, Symbol

from gradoracle.adapters.case import Case, TensorSpec, respecified, substitute
from gradoracle.adapters.caseline import spell
from gradoracle.adapters.slot import Slot
from gradoracle.cases.build import prepare
from gradoracle.oracle import dtypes, graph
from gradoracle.oracle.domains import Reals
from gradoracle.oracle.errors import CaseError, NotCovered, TooLarge
from gradoracle.oracle.pullback import pull_back
from gradoracle.problem import Problem
from gradoracle.records import Request
from gradoracle.rules.roles import COTANGENT, Role, spelling
from gradoracle.rules.targets.kernel import specs_in
from gradoracle.rules.targets.one_call import MOST_ELEMENTS, lengths_in, resized
from gradoracle.rules.targets.target import find_target
from gradoracle.rules.write.derivation import Derivation, Result
from gradoracle.rules.write.host import Host
from gradoracle.rules.write.lengths import Changes, generalised
from gradoracle.rules.write.moves import RESULT, Leaf, move
from gradoracle.rules.write.steps import Steps, steps_of
from gradoracle.rules.write.translation import Translation

_SEEDS = (1, 2, 3)
_SCALES = (-1.0, 64.0, 1 / 64)
"""They carry the data across the thresholds that drawn data never reach."""
_FAR = 131
_LETTERS = "mnpqrsuvw"


@dataclass(frozen=True)
class _Graph:
    """Builds the graph of a rule. Its tensors are named by their role, and their position among inputs or results."""

    order: int
    varied: list[int]
    groups: list[list[int]]
    """The directions that are present or absent together."""

    def steps(self, problem: Problem) -> Steps:
        rng = np.random.default_rng(0)
        outs = {k: problem.outputs[k].tensor.re for k in _smooth_outputs(problem)}  # type: ignore[union-attr]
        leaves: dict[Hashable, graph.Node] = {("input", k): x.re for k, x in enumerate(problem.inputs)}
        leaves |= {("cotangent", k): graph.leaf(rng.uniform(1, 2, out.shape)) for k, out in outs.items()}
        leaves |= {("direction", k): graph.leaf(rng.uniform(1, 2, problem.inputs[k].shape)) for k in self.varied}
        inputs = [leaves["input", k] for k in self.varied]
        results = pull_back([(out, leaves["cotangent", k]) for k, out in outs.items()], inputs)
        if self.order == 2:
            first, wanted = dict(zip(self.varied, results, strict=True)), [leaves["cotangent", k] for k in outs]
            seeds = ([(first[k], leaves["direction", k]) for k in group] for group in self.groups)
            results = [node for each in seeds for node in pull_back(each, [*inputs, *wanted])]
        return steps_of(results, {leaf: name for name, leaf in leaves.items()}, set(graph.walk(outs.values())))


def _smooth_outputs(problem: Problem) -> list[int]:
    outputs = enumerate(problem.outputs)
    return [k for k, out in outputs if out and out.differentiable and dtypes.is_floating(out.tensor.dtype)]


def _problem(case: Case, seed: int = 0, given: Mapping[int, np.ndarray] | None = None) -> Problem:
    return prepare(Request(case.api, order=0, seed=seed), case, given)


def _with_tensors(case: Case, specs: Sequence[TensorSpec]) -> Case:
    return respecified(case, lambda spec: specs[spec.position])


def untied(case: Case) -> Case:
    """With a length of its own for each axis that merely happens to equal another, so that it can change alone."""
    for position, axis in ((spec.position, axis) for spec in case.tensors for axis in range(len(spec.shape))):
        lengths, own = [n for spec in case.tensors for n in spec.shape], case.tensors[position]
        if own.shape[axis] > 1 and lengths.count(own.shape[axis]) > 1 and own.values is None:
            new = replace(own, shape=graph.with_length(own.shape, axis, max(lengths) + 1))
            specs = [new if spec == own else spec for spec in case.tensors]
            with contextlib.suppress(CaseError):
                case = _problem(_with_tensors(case, specs)).case
    return case


class OneCall:
    """Raises a CaseError for a call that has no such rule."""

    def __init__(self, case: Case, order: int) -> None:
        if not case.tensors or any("complex" in spec.dtype or not spec.size for spec in case.tensors):
            raise NotCovered("a rule is derived for real tensors that are not empty")
        self.target = find_target(spell(case))
        self.arguments = self.target.numbered(self.target.examples[0])
        self.problem = _problem(self.target.case(self.arguments))
        stopped = {spec.position for spec in (*case.tensors, *self.problem.case.tensors) if spec.stop_gradient}
        floats = {spec.position for spec in case.tensors if dtypes.is_floating(spec.dtype)}
        self.outputs = _smooth_outputs(self.problem)
        if not self.outputs or not floats - stopped or any(o and o.tensor.is_complex for o in self.problem.outputs):
            raise NotCovered("it has no real result with a gradient")
        owners = {name: [spec.position for spec in specs_in(value)] for name, value in self.arguments.items()}
        self.varied = {name: members for name, members in owners.items() if {*members} & floats - stopped}
        has_lists = self.outputs[1:] or any(isinstance(self.arguments[name], list) for name in self.varied)
        self.is_optional = len(self.varied) > 1 and not has_lists
        positions = [k for members in self.varied.values() for k in members]
        self.graph = _Graph(order, positions, list(self.varied.values()) if self.is_optional else [positions])
        self.steps = self.graph.steps(self.problem)
        self.pinned = self._pinned(floats)
        """The tensors whose values have gone into the graph as plain numbers."""
        self.case = respecified(self.problem.case, self._with_values_if_pinned)
        self.arguments = self.target.numbered(find_target(spell(self.case)).examples[0])

    def _with_values_if_pinned(self, spec: TensorSpec) -> TensorSpec:
        data = self.problem.slots[spec.position].data
        values = tuple(data.reshape(-1).tolist()) if spec.position in self.pinned else None
        return TensorSpec(spec.position, spec.shape, spec.dtype, values)

    def _pinned(self, floats: set[int]) -> set[int]:
        """An index that a formula has read may be legal in one way alone, so other draws need not show it."""
        taken = {step.form[1] for step in self.steps.steps if step.op == "parameter" and step.form[0] == "input"}
        others = set(range(len(self.problem.inputs))) - floats
        passed: set[int] = set()
        substitute(self.problem.call.arguments, Slot, lambda slot: passed.add(slot.spec.position))
        pinned = {k for k in others if k in passed - taken or self._follows_data_of({k})}
        if self._follows_data_of(floats):
            pinned |= {k for k in floats if self._follows_data_of({k})} or floats
        reached = set(graph.walk(self.problem.outputs[k].tensor.re for k in self.outputs))  # type: ignore[union-attr]
        for k in sorted(pinned & floats):
            if k in self.graph.varied and self.problem.inputs[k].re in reached:
                name = self.problem.slots[k].name
                raise NotCovered(f"its graph changes with the values of {name}, as that of a sort or a maximum does")
        return pinned

    def _follows_data_of(self, positions: set[int]) -> bool:
        data = {k: slot.data for k, slot in enumerate(self.problem.slots)}
        kept = {k: values for k, values in data.items() if k not in positions}
        case = respecified(self.problem.case, lambda spec: replace(spec, values=None))
        variants = [(seed, kept) for seed in _SEEDS]
        for scale in _SCALES:
            variants.append((0, data | {k: data[k] * scale for k in positions if self._may_be(k, data[k] * scale)}))
        legal = 0
        for number, (seed, given) in enumerate(variants):
            with contextlib.suppress(CaseError):
                if self.graph.steps(_problem(case, seed, given)) != self.steps:
                    return True
                legal += number < len(_SEEDS)
        return not legal

    def _may_be(self, position: int, data: np.ndarray) -> bool:
        slot = self.problem.slots[position]
        domain = self.problem.domain(slot)
        is_real = isinstance(domain, Reals) and dtypes.is_floating(slot.dtype)
        return is_real and bool(((domain.low < data) & (data < domain.high)).all())  # type: ignore[attr-defined]

    def _built(self, changes: Changes) -> Steps:
        case = Case(self.case.api, *resized((self.case.args, self.case.kwargs), changes))
        if sum(spec.size for spec in case.tensors) > 100 * MOST_ELEMENTS:
            raise TooLarge("too large to try")
        return self.graph.steps(_problem(case))

    @cached_property
    def _far(self) -> int:
        """Past every integer in the call, unless that stands for no bound at all."""
        numbers = [0]
        substitute((self.case.args, self.case.kwargs), int, lambda n: numbers.append(abs(n) * (abs(n) < 2**31 - 1)))
        return _FAR + max(numbers)

    @cached_property
    def _places(self) -> list[tuple[str, TensorSpec]]:
        """Each input as the rule spells it."""
        return [
            (f"{name}[{k}]" if isinstance(value, list) else name, spec)
            for name, value in self.arguments.items()
            for k, spec in enumerate(specs_in(value))
        ]

    def derivations(self) -> Iterator[Derivation]:
        """For any lengths, for lengths from the case's on, and for the case's alone."""
        symbols = {}
        letters = itertools.cycle([letter for letter in _LETTERS if letter not in self.arguments] or ["length"])
        for length, letter in zip(lengths_in(self.arguments), letters, strict=False):
            place, spec = next((place, spec) for place, spec in self._places if length in spec.shape)
            symbols[length] = Host(letter, f"{place}.shape[{spec.shape.index(length)}]")
        steps, free = generalised(self.steps, symbols, self._built, self._far)
        yield self._derivation(steps, free, {})
        if free:
            yield self._derivation(steps, free, free)
            yield self._derivation(*generalised(self.steps, {}, self._built, self._far), {})

    def _derivation(self, steps: Steps, free: Mapping[int, Any], bounded: Mapping[int, Any]) -> Derivation:
        order = self.graph.order
        parameters: dict[Hashable, Expr] = {}

        def declared(name: str, role: str, positions: Sequence[int], is_list: bool, kind: Any = "tensor") -> Leaf:
            are_real = [role != "input" or dtypes.is_floating(self.problem.inputs[k].dtype) for k in positions]
            leaf = Leaf(
                name, ("list" if any(are_real) else "indices") if is_list else kind if all(are_real) else "index"
            )
            for number, (k, is_real) in enumerate(zip(positions, are_real, strict=True)):
                member = move("member", RESULT, Symbol(name), number) if is_list else leaf
                parameters[role, k] = member if is_real else move("cast", RESULT, member)
            return leaf

        is_list = {name: isinstance(value, list) for name, value in self.arguments.items()}
        inputs = {
            name: declared(name, "input", [spec.position for spec in specs_in(value)], is_list[name])
            for name, value in self.arguments.items()
        }
        g = declared(spelling(COTANGENT, order), "cotangent", self.outputs, len(self.outputs) > 1)
        kind = "optional" if self.is_optional else "tensor"
        directions = [
            declared(spelling(Role("direction", name), order), "direction", members, is_list[name], kind)
            for name, members in (self.varied.items() if order == 2 else ())
        ]
        counts = {inputs[name]: len(members) for name, members in self.varied.items()}
        counts |= {g: len(self.outputs)} if order == 2 else {}

        translation, found = Translation(steps.steps, parameters), iter(steps.results)
        terms: dict[Leaf, dict[Leaf | None, Expr]] = {x: {} for x in counts}
        for condition in directions if self.is_optional and order == 2 else [None]:
            for x, count in counts.items():
                places = list(itertools.islice(found, count))
                if not all(map(translation.is_zero, places)) or (condition is None and (order == 1 or x == g)):
                    members = list(map(translation.whole, places))
                    terms[x][condition] = move("listed", RESULT, *members) if x.kind == "list" else members[0]
        results = [Result(f"{x}_grad", x, terms[x]) for x in counts if terms[x] or x == g]
        return Derivation(
            find_target(spell(self.case)),
            order,
            None,
            list(inputs.values()),
            g,
            directions,
            [],
            {},
            results,
            self._requirements(free, bounded),
            translation.needed_by([e for result in results for e in result.terms.values()]),
            tuple(place for place, spec in self._places if spec.position in self.pinned),
        )

    def _requirements(self, free: Mapping[int, Any], bounded: Mapping[int, Any]) -> dict[Host, str]:
        found = {}
        for name, value in self.arguments.items():
            if isinstance(value, list):
                found[Host(f"{name}_is_complete", f"len({name}) == {len(value)}")] = (
                    f"{name} must have {len(value)} tensors"
                )
        for place, spec in self._places:
            tests = [f"len({place}.shape) == {len(spec.shape)}"]
            for axis, length in enumerate(spec.shape):
                own, wanted = f"{place}.shape[{axis}]", free[length].formula if length in free else length
                tests += [f"{own} == {wanted}"] if own != wanted else [f"{own} >= {length}"] * (length in bounded)
            lengths = ", ".join(str(free.get(length, length)) for length in spec.shape)
            least = "".join(f", with {bounded[n]} at least {n}" for n in dict.fromkeys(spec.shape) if n in bounded)
            condition = Host(f"{place.replace('[', '').rstrip(']')}_fits", " and ".join(tests))
            found[condition] = f"{place} must have the shape [{lengths}]{least}"
        return found
