"""Whether two programs are the same mathematics, and if not, the first steps at which they part."""

import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradoracle.adapters.case import substitute
from gradoracle.adapters.slot import Slot
from gradoracle.adapters.subjects.differentiate import flatten
from gradoracle.adapters.tracing.trace import Block, Call, Dropout, Freeze, Overwrite, Step, Trace, Value
from gradoracle.adapters.tracing.weights import Link, carried
from gradoracle.oracle import certify, dtypes
from gradoracle.oracle.errors import CaseError, NotCovered, require
from gradoracle.oracle.evaluate import evaluate
from gradoracle.oracle.operator import Output
from gradoracle.oracle.tensor import constant, estimate
from gradoracle.oracle.tiers.plain import Plain
from gradoracle.programs.graph import name_of, needed_for, reads_of
from gradoracle.programs.matching import Matching, Numbers, Side

NEAR = 1e-3
"""Two calls whose results are further apart may be steps of different spellings."""
GRADIENT_GAP = 1e-4
"""A gradient that one program cuts off differs by far more, and one from rounded constants by far less."""


@dataclass(frozen=True)
class Difference:
    a: Step | None
    b: Step | None
    what: str


def difference_of(first: Trace, second: Trace, links: Sequence[Link], order: int) -> Difference | None:
    """None if they are the same on this data. Raises a CaseError if that cannot be told."""
    with certify.estimating(), np.errstate(all="ignore"):
        given = carried(links, {k: source.value.data.values() for k, source in enumerate(first.sources)})
        matching = Matching(first, second, given)
        found = _below_rounding(matching)
        if mismatch := _outputs_differ(matching):
            found = found or _parting(matching, mismatch)
        found = found or _diluted(matching, given)
        found = found or (_cut_gradient(matching, links) if order else None)
    require(not found or matching.shares_draws, "the programs draw random numbers in different ways", NotCovered)
    is_free = found and (matching.a.graph.has_free_form or matching.b.graph.has_free_form)
    require(not is_free, "a step has several right results, such as an eigenvector's sign", NotCovered)
    return found


def _outputs_differ(matching: Matching) -> str | None:
    a, b = matching.a, matching.b
    if len(a.trace.outputs) != len(b.trace.outputs):
        return f"there are {len(a.trace.outputs)} outputs against {len(b.trace.outputs)}"
    for position, pair in enumerate(zip(a.trace.outputs, b.trace.outputs, strict=True)):
        own, theirs = (
            Numbers(np.asarray(estimate(side.graph.tensor(x)))) for side, x in zip((a, b), pair, strict=True)
        )
        if own.array.shape != theirs.array.shape and not own.array.size == theirs.array.size == 1:
            return f"output {position} has the shape {list(own.array.shape)} against {list(theirs.array.shape)}"
        if (gap := own.distance(theirs, in_order=True)) > 2 * matching.tolerance:
            is_shuffled = own.distance(theirs) <= matching.tolerance
            return f"output {position} " + (
                "has its numbers in another order" if is_shuffled else f"differs by {gap:.2g}"
            )
    return None


def _flat_steps(side: Side) -> list[Step]:
    """Those that the outputs need. A custom function counts by its insides, and any other block as one."""
    found: list[Step] = []
    for step in needed_for(side.trace.steps, side.trace.outputs):
        is_open = isinstance(step, Block) and not step.decomposed and any(isinstance(x, Call) for x in step.body)
        found += [*needed_for(step.body, filter(None, step.results)), step] if is_open else [step]  # type: ignore[attr-defined]
    return found


def _frontier(side: Side, other: Side) -> list[Step]:
    """The first steps after which this program never again holds a tensor that the other one holds."""
    steps, rejoins = _flat_steps(side), {value for value, others in side.matches.items() if others}
    lost: set[Value] = set()
    for step in reversed(steps):
        if not rejoins.isdisjoint(step.outputs):
            rejoins.update([*step.inputs, *filter(None, step.outputs), *getattr(step, "results", ())])
    found, computed = [], {source.value for source in side.trace.sources}
    for step in steps:
        made = [value for value in step.outputs if value]
        is_computed = not computed.isdisjoint([*step.inputs, *getattr(step, "results", ())])
        computed.update(made if is_computed else ())
        if is_computed and rejoins.isdisjoint(made):
            is_first = lost.isdisjoint([*step.inputs, *getattr(step, "results", ())])
            if is_first and (not isinstance(step, Call) or _makes_shared_integers(made, other)):
                continue  # a cast, a detach or a view's update is not where a formula differs
            found += [step] * is_first
            lost.update(made)
    return found


def _makes_shared_integers(made: Sequence[Value], other: Side) -> bool:
    """Labels and masks are not matched, since a slip may leave them equal. So their steps never seem to rejoin."""
    if any(dtypes.is_floating(value.dtype) for value in made):
        return False
    theirs = [x for x in other.graph.tensors if not dtypes.is_floating(x.dtype)]
    return all(any(np.array_equal(own.data.values().ravel(), x.data.values().ravel()) for x in theirs) for own in made)


def _parting(matching: Matching, mismatch: str) -> Difference:
    firsts, seconds = _frontier(matching.a, matching.b), _frontier(matching.b, matching.a)
    if not (firsts and seconds):
        ends = _first(firsts or _flat_steps(matching.a)[-1:]), _first(seconds or _flat_steps(matching.b)[-1:])
        surplus = _first(firsts or seconds)
        owner = "first" if firsts else "second"
        return Difference(
            *ends, f"only the {owner} program calls {name_of(surplus)}; {mismatch}" if surplus else mismatch
        )
    pairs = sorted(itertools.product(firsts[:16], seconds[:16]), key=lambda pair: -_likeness(matching, *pair))
    a, b = pairs[0]
    if _operator(matching.a, a) != _operator(matching.b, b):
        return Difference(
            a, b, f"the first computes {_formula(matching.a, a)}, and the second {_formula(matching.b, b)}"
        )
    what = _tensors_differ(matching, a, b) or _arguments_differ(matching, a, b)
    advice = "a weight may need to be transposed (--map)"
    return Difference(a, b, what or f"both compute {_operator(matching.a, a)}, but their results differ; {advice}")


def _first(steps: Sequence[Step]) -> Step | None:
    return steps[0] if steps else None


def _likeness(matching: Matching, a: Step, b: Step) -> float:
    """Above all, steps that stand for each other take the same tensors."""
    uniform = {value for value in a.inputs if value in matching.a.numbers and matching.a.numbers[value].is_uniform}
    floats = [value for value in a.inputs if dtypes.is_floating(value.dtype) and value not in uniform]
    shared = sum(not set(matching.a.matches[value]).isdisjoint(b.inputs) for value in floats)
    return 2 * shared / max(len(floats), 1) + (_operator(matching.a, a) == _operator(matching.b, b))


def _operator(side: Side, step: Step) -> str:
    return side.graph.calls[step].operator.name if step in side.graph.calls else name_of(step).rpartition(".")[2]


def _formula(side: Side, step: Step) -> str:
    """The operator, with the arguments that are written out as words or real numbers."""
    written = step.case.kwargs if isinstance(step, Call) else {}
    shown = [f"{name}={item!r}" for name, item in written.items() if isinstance(item, float | str)]
    return _operator(side, step) + (f" ({', '.join(shown)})" if shown else "")


def _below_rounding(matching: Matching) -> Difference | None:
    """An epsilon can differ and, on this data, change the outputs by less than a rounding does."""
    for a, b in _nearly_equal(matching):
        if _likeness(matching, a, b) == 3 and (what := _arguments_differ(matching, a, b, numbers_only=True)):
            return Difference(a, b, what)
    return None


def _diluted(matching: Matching, given: Mapping[int, np.ndarray]) -> Difference | None:
    """A mean or a small factor can shrink a slip to less than a rounding, as a fresh model's loss does.

    It shows if two tensors that were equal but for rounding become exactly so, once the second program takes the
    first's numbers for an earlier tensor in which they plainly differ.
    """
    ends = zip(matching.a.trace.outputs, matching.b.trace.outputs, strict=True)
    inexact = [*matching.rounded, *((a, b) for a, b in ends if a not in matching.b.matches[b])]
    if not inexact:
        return None
    sides = matching.a, matching.b
    loose = {value for side in sides for value in side.numbers if not side.matches[value]}
    again = Matching(matching.a.trace, matching.b.trace, given, loose)
    mended = [(a, b) for a, b in inexact if a in again.b.matches[b] and (a, b) not in again.rounded]
    for pair in again.bridged:
        later = [_dependents(side, value) for side, value in zip(sides, pair, strict=True)]
        if any(a in later[0] and b in later[1] for a, b in mended):
            for side, values in zip(sides, later, strict=True):
                side.matches.update({value: [] for value in values})
            return _parting(matching, "later steps shrink the difference to less than a rounding")
    return None


def _dependents(side: Side, value: Value) -> set[Value]:
    found = {value}
    for step in _flat_steps(side):
        found.update(() if found.isdisjoint(reads_of(step)) else filter(None, step.outputs))
    return found


def _nearly_equal(matching: Matching) -> Iterator[tuple[Step, Step]]:
    """Calls that share an input, and whose results are close, though neither is exactly one of the other program's."""
    first, second = matching.a, matching.b
    users = collections.defaultdict(list)
    for step in first.graph.calls:
        for value in step.inputs:
            users[value].append(step)
    for b in second.graph.calls:
        twins = (twin for value in b.inputs for twin in second.matches[value])
        for a in dict.fromkeys(step for twin in twins for step in users[twin]):
            own, theirs = a.outputs[0], b.outputs[0]
            if (own, theirs) in matching.rounded:
                yield a, b
            elif own in first.numbers and theirs in second.numbers and own and theirs:
                is_unmatched = not (first.matches[own] or second.matches[theirs])
                if is_unmatched and first.numbers[own].distance(second.numbers[theirs]) <= NEAR:
                    yield a, b


def _arguments_differ(matching: Matching, a: Step, b: Step, numbers_only: bool = False) -> str | None:
    if a not in matching.a.graph.calls or b not in matching.b.graph.calls:
        kept = [x.kept for step in (a, b) for x in getattr(step, "body", ()) if isinstance(x, Dropout)]
        return f"the kept elements are divided by {kept[0]:g} against {kept[1]:g}" if len(set(kept)) == 2 else None
    own, theirs = matching.a.graph.calls[a].arguments, matching.b.graph.calls[b].arguments
    names = [name for name in own if not _is_alike(own[name], theirs[name])]
    names = [name for name in names if isinstance(own[name], float) or not numbers_only]
    # Some differ only in spelling, as the axes 2 and -1 do. Each is tried by itself in the first program's step.
    results = {name: _result_with(matching.a, a, name, theirs[name]) for name in names}
    before, after = matching.a.numbers.get(a.outputs[0]), matching.b.numbers.get(b.outputs[0])  # type: ignore[arg-type]
    changing = [name for name, x in results.items() if x and before and x.distance(before) > 1e-13]
    decisive = [name for name in changing if after and results[name].distance(after) <= matching.tolerance]  # type: ignore[union-attr]
    chosen = decisive[:1] or changing or [name for name in names if results[name] is None and not numbers_only]
    return ", and ".join(f"{name} is {_shown(own[name])} against {_shown(theirs[name])}" for name in chosen) or None


def _is_alike(first: Any, second: Any) -> bool:
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_is_alike, first, second))
    if isinstance(first, Slot) or isinstance(second, Slot):
        return first is not None and second is not None
    if isinstance(first, int | float) and isinstance(second, int | float):
        return first == second or abs(first - second) <= 4 * dtypes.unit_roundoff("float32") * abs(first)
    return bool(np.array_equal(first, second)) if isinstance(first, np.ndarray) else _shown(first) == _shown(second)


def _result_with(side: Side, step: Step, name: str, argument: Any) -> Numbers | None:
    call = side.graph.calls[step]
    if any(isinstance(item, Slot) for item in flatten(argument)):
        return None
    try:
        arguments = substitute(call.arguments, Slot, lambda slot: side.graph.tensor(step.inputs[slot.spec.position]))
        result = flatten(call.operator(**arguments | {name: argument}))[0]
    except CaseError:
        return None
    return Numbers(np.asarray(estimate(constant(result.tensor if isinstance(result, Output) else result))))


def _shown(argument: Any) -> str:
    plain = substitute(argument, Slot, lambda slot: "a tensor")
    return "absent" if argument is None else str(list(plain) if isinstance(plain, tuple) else plain)


def _tensors_differ(matching: Matching, a: Step, b: Step) -> str | None:
    lead = f"both compute {_operator(matching.a, a)}, but"
    names = {source.value: source.name for source in matching.a.trace.sources}
    for name, own, theirs in _corresponding(matching, a, b):
        first, second = (
            Numbers(np.asarray(estimate(side.graph.tensor(x)))) for side, x in ((matching.a, own), (matching.b, theirs))
        )
        label = f"{name} ({names[own]})" if own in names else name
        if first.distance(second) > matching.tolerance:
            numbers = (
                f"{first.array.item():g} against {second.array.item():g}"
                if first.flat.size == second.flat.size == 1
                else ""
            )
            return f"{lead} {label} is {numbers}" if numbers else f"{lead} {label} holds other numbers"
        if own not in names and first.distance(second, in_order=True) > matching.tolerance:
            return f"{lead} {label} holds its numbers in another order"
    return None


def _corresponding(matching: Matching, a: Step, b: Step) -> Iterator[tuple[str, Value, Value]]:
    if a in matching.a.graph.calls and b in matching.b.graph.calls:
        theirs = matching.b.graph.calls[b].arguments
        for name, argument in matching.a.graph.calls[a].arguments.items():
            for own, other in zip(flatten(argument), flatten(theirs[name]), strict=False):
                if isinstance(own, Slot) and isinstance(other, Slot):
                    yield name, a.inputs[own.spec.position], b.inputs[other.spec.position]


def _cuts(side: Side) -> list[Step]:
    """The steps at which a gradient stops."""

    def cuts(step: Step) -> bool:
        is_unlinked = isinstance(step, Overwrite) and not all(step.linked)
        is_padded = step in side.graph.calls and side.graph.calls[step].arguments.get("padding_idx") is not None
        return isinstance(step, Freeze) or getattr(step, "frozen", False) or is_unlinked or is_padded

    return [step for step in _flat_steps(side) if cuts(step) and not side.graph.flowing.isdisjoint(step.inputs)]


def _cut_gradient(matching: Matching, links: Sequence[Link]) -> Difference | None:
    """Equal functions have equal gradients, unless a program stops one."""
    a, b = matching.a, matching.b
    if not (_cuts(a) or _cuts(b)):
        return None
    own, theirs = _gradients(a, a.trace), carried([link.reversed() for link in links], _gradients(b, a.trace))
    largest = max((np.linalg.norm(gradient) for gradient in own.values()), default=0.0)
    for position in own.keys() & theirs.keys():
        size = max(np.linalg.norm(own[position]), np.linalg.norm(theirs[position]), GRADIENT_GAP * largest)
        if np.linalg.norm(own[position] - theirs[position]) > GRADIENT_GAP * size:
            return _lone_cut(matching, a.trace.sources[position].name)
    return None


def _gradients(side: Side, weighting: Trace) -> dict[int, np.ndarray]:
    varied = {
        k: x.value for k, x in enumerate(side.trace.sources) if x.value.tracked and x.value.dtype in dtypes.FLOATS
    }
    outputs = {k: side.graph.tensor(side.trace.outputs[k]) for k in weighting.cotangents}
    seeds = [(x, constant(weighting.cotangents[k].values().reshape(x.shape), x.dtype)) for k, x in outputs.items()]
    gradients = side.graph.gradients(seeds, list(varied.values()))
    return dict(zip(varied, evaluate([gradient.re for gradient in gradients], Plain()), strict=True))


def _lone_cut(matching: Matching, name: str) -> Difference:
    what = f"the outputs are equal, but the gradient of {name} differs"
    for side, other, owner in ((matching.a, matching.b, "first"), (matching.b, matching.a, "second")):
        stopped = {value for step in _cuts(other) for value in step.outputs}
        for cut in _cuts(side):
            twins = [twin for value in cut.outputs if value for twin in side.matches[value]]
            if stopped.isdisjoint(twins):
                steps = _flat_steps(other)
                users = (step for step in steps if set(twins) & {*step.inputs, *step.outputs})
                twin = next(users, steps[-1] if steps else None)
                a, b = (cut, twin) if side is matching.a else (twin, cut)
                return Difference(a, b, f"{what}: only the {owner} program stops the gradient here")
    return Difference(_first(_cuts(matching.a)), _first(_cuts(matching.b)), what)
