"""Other readings of a case: the conventions that define it otherwise, and the algorithms that round it otherwise."""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from gradoracle.judging.expected import Expected
from gradoracle.judging.face_value import CLEARED, OUTSIDE, FaceValue
from gradoracle.judging.probes import is_dear, may_explain
from gradoracle.judging.saved import is_refuted, shown_by_forward
from gradoracle.oracle import dtypes
from gradoracle.oracle.operator import Algorithm, Convention
from gradoracle.oracle.quantity import Quantity
from gradoracle.records import Finding

MOST_READINGS = 32
_SAME = 1000
"""Values that differ by a budget over this are the same."""
_OPEN = (OUTSIDE, "wrong", "missing")


def by_algorithms(face: FaceValue, dear: bool = True) -> dict[Quantity, Finding]:
    """The findings, with those that a named algorithm accounts for replaced. Mere advice skips the `dear` ones."""
    found, problem = dict(face.findings), face.expected.problem
    doubted = [q for q, finding in found.items() if finding.status == "undecided" and "test" in finding.extra]
    open_ = [q for q, finding in found.items() if finding.status == OUTSIDE] + doubted
    if not open_ or problem.request.strict:
        return found
    possible = [a for a in face.expected.algorithms if not (a.shows_in_forms and _has_correct_forms(face))]
    for algorithms in _tries(possible, problem.precision):
        if open_ and is_dear(face, algorithms) and not (dear and may_explain(face, algorithms, open_)):
            continue
        if open_ and (other := face.expected.computed_by(algorithms)):
            under = FaceValue(other, face.submission)
            again = dict(under.findings)
            for quantity in [q for q in open_ if again[q].status != "correct"]:
                again[quantity] = shown_by_forward(under, algorithms, quantity) or again[quantity]
            cleared = [q for q in open_ if again[q].status in (("correct",) if q in doubted else CLEARED)]
            for quantity in [q for q in cleared if not is_refuted(face, algorithms, q)]:
                comparison = face.comparisons[quantity]
                objection = comparison.whole.objection or comparison.whole.doubt
                excess = objection.strain if objection else comparison.worst
                cost = {
                    "algorithm": "+".join(algorithm.name for algorithm in algorithms),
                    "digits_lost": round(math.log10(max(excess, 1.0)), 1),
                }
                found[quantity] = replace(again[quantity], extra=again[quantity].extra | cost)
                if again[quantity].status == "undecided" and "test" in again[quantity].extra:
                    doubted.append(quantity)
                else:
                    open_.remove(quantity)
    return found


def _has_correct_forms(face: FaceValue) -> bool:
    """Whether the subject returned all the canonical results, and every element of them was found correct."""
    problem = face.expected.problem
    sizes = {q: output.tensor.size for q in problem.quantities if (output := problem.output(q)) and output.canonical}
    return bool(sizes) and all(
        q in face.findings and face.findings[q].status == "correct" and problem.quantities[q].size == size
        for q, size in sizes.items()
    )


def _tries(algorithms: Sequence[Algorithm], precision: str) -> list[tuple[Algorithm, ...]]:
    """Each alone, then all together. In 16 bits, those that run in float32 do not join the others."""
    together = tuple(a for a in algorithms if not (a.widens and precision in dtypes.HALVES))
    return [(algorithm,) for algorithm in algorithms] + [together] * (len(together) > 1)


def by_conventions(face: FaceValue, found: Mapping[Quantity, Finding]) -> dict[Quantity, Finding]:
    """Those of the open findings that other definitions account for, alone or combined."""
    open_ = [q for q, finding in found.items() if finding.status in _OPEN]
    settled: dict[Quantity, Finding] = {}
    doubted: dict[Quantity, Finding] = {}
    for conventions, other in _readings(face.expected, face.submission.framework) if open_ else ():
        reading = FaceValue(other, face.submission)
        again = by_algorithms(reading)
        # A gradient must belong to the function that the subject's own forward computes.
        broken = [
            q.order for q, f in found.items() if f.status == "correct" and q in again and again[q].status in _OPEN
        ]
        cleared = [q for q in open_ if q in again and again[q].status in CLEARED and q.order <= min(broken, default=2)]
        cleared = [q for q in cleared if again[q].status != "correct" or not _only_widens(face, reading, q)]
        matched = [q for q in cleared if again[q].status != "undecided"]
        description = "; ".join(convention.description for convention in conventions)
        for quantity in cleared:
            if quantity in matched:
                settled.setdefault(quantity, replace(again[quantity], status="convention", detail=description))
            elif any(not q.order for q in matched) or _explains_some(face, reading, quantity):
                detail = f"if {description}, then {again[quantity].detail}"
                doubted.setdefault(quantity, replace(again[quantity], detail=detail))
        if len(settled) == len(open_):
            break
    return doubted | settled


def nearest_reading(face: FaceValue, quantity: Quantity, factor: float) -> tuple[str, Expected] | None:
    """A definition that leaves this many times less of a fault: the subject follows it, and errs besides."""
    worst = face.comparisons[quantity].worst
    for conventions, other in _readings(face.expected, face.submission.framework) if worst > factor else ():
        reading = FaceValue(other, face.submission)
        is_outside = quantity in reading.findings and reading.findings[quantity].status == OUTSIDE
        if is_outside and reading.comparisons[quantity].worst * factor < worst:
            return "; ".join(convention.description for convention in conventions), other
    return None


def _only_widens(face: FaceValue, reading: FaceValue, quantity: Quantity) -> bool:
    """A definition that gives the same numbers here, by a formula that underflows in float16, explains nothing."""
    ours, theirs = face.expected.floating.get(quantity), reading.expected.floating.get(quantity)
    if not (ours and theirs and quantity in face.comparisons) or ours.value.shape != theirs.value.shape:
        return False
    is_same = np.abs(ours.value - theirs.value) <= ours.radius + theirs.radius + ours.budget / _SAME
    return ours.dtype == theirs.dtype == "float16" and not face.comparisons[quantity].passes and bool(is_same.all())


def _explains_some(face: FaceValue, reading: FaceValue, quantity: Quantity) -> bool:
    """A reading that merely leaves the faulty elements undefined explains nothing."""
    before, after = face.comparisons.get(quantity), reading.comparisons.get(quantity)
    if before is None or after is None or before.used.shape != after.used.shape:
        return True
    faulty = before.used > (1 if before.worst > 1 else 0)
    return bool((faulty & np.logical_not(after.exempt)).any())


def _readings(expected: Expected, framework: str | None) -> Iterator[tuple[tuple[Convention, ...], Expected]]:
    """The fewest conventions first. Following one may bring the formula to ask about another."""
    waiting: deque[tuple[tuple[Convention, ...], list[Convention]]] = deque([((), expected.problem.conventions)])
    seen: set[frozenset[Convention]] = {frozenset()}
    while waiting:
        chosen, asked = waiting.popleft()
        for convention in asked:
            more = frozenset([*chosen, convention])
            theirs = framework is None or convention.framework in (None, framework)
            if theirs and more not in seen and len(seen) <= MOST_READINGS:
                seen.add(more)
                if other := expected.read_as(more):
                    yield (*chosen, convention), other
                    waiting.append(((*chosen, convention), other.problem.conventions))
