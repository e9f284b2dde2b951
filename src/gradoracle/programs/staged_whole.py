"""Judges a large program as a whole, against a reference that is computed in stages."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from gradoracle.adapters.subjects.job import Outcome
from gradoracle.adapters.tracing.spool import Spool
from gradoracle.oracle import dtypes
from gradoracle.oracle.quantity import Kind, Quantity
from gradoracle.programs.estimates import check_of, failure_in
from gradoracle.programs.excuses import FREE_FORM, blamed_in, concluded, excused
from gradoracle.programs.problems import Definition
from gradoracle.programs.stages import Estimate, Stages, staged
from gradoracle.records import Check, Finding, Record, Request

MOST_WORK = 6e8
"""Of a forward pass whose backward pass is still computed."""
FOR_OTHERS = 5
"""So many times more for a candidate or a compiler, of whose gradients the steps say nothing."""
_TOO_LARGE = "the program is too large to judge this gradient as a whole"
_AFTER_OUTPUT = "not judged, since an output is at fault already"
_FLIPPED = "rounding decided a mask or an index in the traced run, and the reference took the other branch"
MAY_BE_CONVENTION = "a step may follow a convention of its framework, and the program is too large to try them"


def judge_in_stages(
    definition: Definition, outcomes: Mapping[str, Outcome], request: Request, recorded: str | None
) -> Record:
    """`recorded` names the subject whose own run the steps are. Raises a CaseError."""
    most_work = MOST_WORK * (FOR_OTHERS if set(outcomes) - {recorded} else 1)
    with staged(definition, request.allow) as stages:
        checks = [
            check_of(f"out.{k}", Quantity("out", k), truth, outcomes, stages)
            for k, truth in enumerate(stages.forward(most_work if request.order else 0))
        ]
        flowing = {k for k, value in enumerate(definition.results) if value in stages.flowing}
        outcomes = {name: replace(x, detached=x.detached & flowing) for name, x in outcomes.items()}
        at_fault = {name for check in checks for name in blamed_in(check.subjects)}
        gradients = unjudged_gradients(definition, outcomes, request, at_fault)
        sound = {name: x for name, x in outcomes.items() if name not in at_fault}
        for own, as_traced in _passes(stages, sound, recorded) if gradients else ():
            for quantity, check in _gradient_checks(stages, own, as_traced).items():
                earlier = gradients[quantity]
                worst = earlier.worst or check.worst
                gradients[quantity] = replace(check, subjects=earlier.subjects | check.subjects, worst=worst)
    record = Record(request, "", "", backend="numpy", operator=definition.name, extra={"reference": "estimated"})

    def excuse(check: Check, subject: str, finding: Finding) -> str | None:
        if finding.max_ulp is None:
            return None
        is_like_traced = recorded not in check.subjects or check.subjects[str(recorded)].blamed
        if stages.has_flipped and recorded in check.subjects and is_like_traced:
            return _FLIPPED
        may_be_convention = stages.reading.conventions and is_like_traced
        return FREE_FORM if stages.has_free_form else MAY_BE_CONVENTION if may_be_convention else None

    return excused(concluded(record, [*checks, *gradients.values()]), excuse)


def _passes(
    stages: Stages, outcomes: Mapping[str, Outcome], recorded: str | None
) -> list[tuple[Mapping[str, Outcome], bool]]:
    """The backward passes that are worth their time: for which subjects, and whether on the traced run's branches."""
    traced = {name: x for name, x in outcomes.items() if name == recorded}
    others = {name: x for name, x in outcomes.items() if name != recorded}
    if others and not stages.branches:
        traced, others = {}, dict(outcomes)
    passes = [(traced, True, MOST_WORK), (others, False, MOST_WORK * FOR_OTHERS)]
    return [(own, as_traced) for own, as_traced, most in passes if own and stages.work <= most]


def unjudged_gradients(
    definition: Definition, outcomes: Mapping[str, Outcome], request: Request, at_fault: Collection[str]
) -> dict[Quantity, Check]:
    """A check for each, undecided for any subject that has not failed. `at_fault` have a wrong output."""
    found, reasons = {}, {name: _AFTER_OUTPUT if name in at_fault else _TOO_LARGE for name in outcomes}
    kinds: tuple[Kind, ...] = ("grad", "grad2")
    for kind in kinds[: request.order if definition.cotangents else 0]:
        for k, (name, value) in enumerate(definition.sources.items()):
            if value.tracked:
                quantity = Quantity(kind, k)
                findings = {
                    subject: failure_in(outcome, quantity) or Finding("undecided", detail=reasons[subject])
                    for subject, outcome in outcomes.items()
                }
                found[quantity] = Check(f"{kind}.{name}", quantity.order, k, value.dtype, findings)
    return found


def _gradient_checks(stages: Stages, outcomes: Mapping[str, Outcome], as_traced: bool) -> dict[Quantity, Check]:
    if all(1 in outcome.failures for outcome in outcomes.values()):
        return {}
    sources = stages.definition.sources
    waiting = {value: (k, name) for k, (name, value) in enumerate(sources.items()) if value.tracked}

    def checked(position: int, name: str, truth: Estimate) -> tuple[Quantity, Check]:
        quantity = Quantity("grad", position)
        return quantity, check_of(f"grad.{name}", quantity, truth, outcomes, stages)

    found = dict(checked(*waiting.pop(value), truth) for value, truth in stages.backward(as_traced))
    for value, place in waiting.items():
        zeros = Spool().keep(np.zeros(value.shape, dtypes.numpy_dtype(value.dtype)))
        found.update([checked(*place, Estimate(value.dtype, zeros))])
    return found
