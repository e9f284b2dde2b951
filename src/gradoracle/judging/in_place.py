"""A verdict on tensors that have been computed already, on the device where they are."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from gradoracle.adapters.arrays import as_array, is_tensor
from gradoracle.adapters.case import Case
from gradoracle.adapters.subjects.job import Outcome, Subject
from gradoracle.cases.build import prepare
from gradoracle.cases.calls import kept
from gradoracle.judging.expected import expected_of
from gradoracle.judging.fused import is_worth_fusing, passing_record
from gradoracle.judging.run import arbitrate_outcomes, arbitrate_problem, prepare_any_size
from gradoracle.judging.sampled import arbitrate_sample
from gradoracle.judging.submission import Submission
from gradoracle.judging.verdict import record_of
from gradoracle.oracle.errors import BadData, TooLarge, require
from gradoracle.oracle.resources.limits import charging
from gradoracle.oracle.tiers.backends.resident import Resident, is_borrowed, platform_of
from gradoracle.problem import Problem
from gradoracle.records import Record, Request, allowances
from gradoracle.sampling.problem import SampledProblem

_STREAMED_BYTES_PER_ELEMENT = 24
"""On the host, for a fused verdict: what a formula may read while it is built."""
_DATA = ("in.", "cotangent.", "direction.")


def judge_tensors(
    case: str,
    tensors: Mapping[str, Any],
    *,
    subject: str = "kernel",
    allow: str | Sequence[str] = (),
    device: str = "auto",
) -> Record:
    """Judges results against their own inputs. `tensors` has them by a golden file's names: `in.x`, `out.0`, ...

    Large tensors of Torch, Paddle and JAX are read where they are, by DLPack. They are copied to the host only if the
    verdict takes a closer look. Raises a CaseError for a call that is illegal, or tensors that do not fit it.
    """
    for name, tensor in tensors.items():
        require(is_tensor(tensor), f"{name} is {type(tensor).__name__}, not a tensor", BadData)
    held = {name: _held(tensor) for name, tensor in tensors.items()}
    order = max((2 if name.startswith("grad2.") else name.startswith("grad.") for name in held), default=0)
    request = Request(case, int(order), allow=allowances(allow))
    with charging(_STREAMED_BYTES_PER_ELEMENT):
        problem, results = _posed(request, held)
    record = passing_record(problem, {subject: Submission(Outcome(results), partial=True)}, device)
    if record is None:
        problem, results = _posed(request, _on_host(held))
        record = record_of(expected_of(problem, device), {subject: Submission(Outcome(results), partial=True)})
    return replace(record, request=request)


def _held(tensor: Any) -> Any:
    return Resident.of(tensor) if is_borrowed(tensor) else as_array(tensor)


def held_on_card(tensor: Any) -> Any:
    """A large tensor on a GPU stays there. Of any other, the host keeps a copy."""
    return Resident.of(tensor) if platform_of(tensor) == "gpu" and is_borrowed(tensor) else kept(tensor)


def arbitrate_in_place(request: Request, case: Case, given: Mapping[Any, Any], subject: Subject) -> Record:
    """Runs a subject of this process on the caller's tensors. Those on a card leave it only for a closer look."""
    outcome = None
    if any(isinstance(array, Resident) for array in given.values()):
        with suppress(TooLarge):
            with charging(_STREAMED_BYTES_PER_ELEMENT):
                problem = _differentiable(prepare(request, case, given))
                fuses = is_worth_fusing(problem) and bool(problem.nodes)
            if fuses:
                subject.submit(problem.job())
                outcome = subject.collect()
                if record := passing_record(problem, {subject.name: Submission(outcome)}):
                    return record
    problem = _differentiable(prepare_any_size(request, [subject], case, _on_host(given)))
    # A second run might not show the fault of the first.
    outcomes = [] if outcome is None else [replace(outcome, results=_on_host(outcome.results))]
    if isinstance(problem, SampledProblem):
        return arbitrate_sample(problem, [subject], outcomes=outcomes, screens=True)
    return arbitrate_outcomes(problem, [subject], outcomes) if outcomes else arbitrate_problem(problem, [subject])


def _differentiable(problem: Problem) -> Problem:
    if problem.request.order and not (problem.cotangents and problem.directions):
        raise ValueError("there is no gradient to check: the call has no floating input or no differentiable result")
    return problem


def _on_host(arrays: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: np.asarray(x) if isinstance(x, Resident) else x for key, x in arrays.items()}


def _posed(request: Request, held: Mapping[str, Any]) -> tuple[Problem, dict[Any, Any]]:
    given = {name: array for name, array in held.items() if name.startswith(_DATA)}
    cotangents = sorted((name for name in given if name.startswith("cotangent.")), key=lambda name: (len(name), name))
    # Listing them spares drawing others first.
    weights = [given[name] for name in cotangents] or "ones"
    problem = prepare(replace(request, cotangent=weights, direction="ones"), None, given)
    absent = [name for name in problem.data if name not in given]
    require(not absent, f"the results cannot be judged without {', '.join(absent)}", BadData)
    quantities = {problem.name(quantity): quantity for quantity in problem.quantities}
    results = [name for name in held if name not in given]
    require(results, f"there is no result to judge; the case has {', '.join(quantities)}", BadData)
    for name in results:
        require(name in quantities, f"the case has no {name}; it has {', '.join(quantities)}", BadData)
    return problem, {quantities[name]: held[name] for name in results}
