"""The quick way to acquit on a large case: one streamed pass, from which only summaries come back.

It gives a record only if every result is plainly correct. Anything else is for `expected_of` and `record_of`.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gradoracle.adapters.subjects.job import Outcome
from gradoracle.judging.expected import precision_of
from gradoracle.judging.resolution import plainly_correct, with_resolution
from gradoracle.judging.submission import Submission
from gradoracle.judging.verdict import conclusion
from gradoracle.oracle import dtypes, graph
from gradoracle.oracle.budget.elementwise import roundoffs
from gradoracle.oracle.budget.estimates import MARGIN
from gradoracle.oracle.budget.listing import Listing, listed
from gradoracle.oracle.budget.splitting import best_split
from gradoracle.oracle.budget.statistics import Limits
from gradoracle.oracle.budget.summaries import Engine, OnNumPy, Summary, summaries
from gradoracle.oracle.comparison.compare import rounds_plainly
from gradoracle.oracle.evaluate import evaluate
from gradoracle.oracle.quantity import Quantity
from gradoracle.oracle.resources.limits import require_room
from gradoracle.oracle.tensor import values
from gradoracle.oracle.tiers.backends.devices import LARGE_WORK
from gradoracle.oracle.tiers.backends.resident import Resident
from gradoracle.oracle.tiers.fast import trusted_device
from gradoracle.oracle.tiers.plain import Plain
from gradoracle.problem import Problem
from gradoracle.records import Check, Finding, Record

LEAST_COMPILED = 1_000_000
"""Elements in the largest input or result. Compiling takes a second or two, once for each formula and row length."""
_NARROW = ("float32", "float16", "bfloat16")
_EXCUSED = ("unsupported", "error")
_Results = Mapping[Quantity, Mapping[str, np.ndarray]]


def is_worth_fusing(problem: Problem) -> bool:
    """A smaller case is judged against the certified reference at once, while its subjects run."""
    tensors = [*problem.inputs, *(output.tensor for output in problem.outputs if output)]
    return max((x.size for x in tensors), default=0) >= LARGE_WORK and _can_fuse(problem)


def _can_fuse(problem: Problem) -> bool:
    """float64 cannot be judged by float64, and complex and float8 results have rules of their own."""
    tensors = [*problem.inputs, *(output.tensor for output in problem.outputs if output)]
    floating = {x.dtype for x in tensors if dtypes.is_floating(x.dtype)}
    return not problem.request.strict and bool(floating) and floating <= set(_NARROW)


@np.errstate(all="ignore")
def passing_record(
    problem: Problem,
    submissions: Mapping[str, Submission],
    device: str = "auto",
    least_compiled: float = LEAST_COMPILED,
) -> Record | None:
    """None unless each subject is plainly correct on every quantity that it has a kernel for."""
    outcomes = {name: submission.outcome for name, submission in submissions.items()}
    if not (_can_fuse(problem) and all(_is_well_formed(problem, s) for s in submissions.values())):
        return None
    found: dict[Quantity, dict[str, Finding]] = {}
    results = _results(problem, outcomes)
    for quantity in problem.quantities:
        for name, outcome in outcomes.items():
            if failure := outcome.failure_of(quantity):
                found.setdefault(quantity, {})[name] = Finding(failure.status, detail=failure.detail)
    for quantity in [q for q in results if _is_exact(problem, q)]:
        truth = dtypes.rounded(values(problem.quantities[quantity]), problem.quantities[quantity].dtype).tobytes()
        if any(np.asarray(result).tobytes() != truth for result in results[quantity].values()):
            return None
        found.setdefault(quantity, {}).update({name: Finding("correct", 0.0) for name in results.pop(quantity)})
    for quantity in [q for q, theirs in results.items() if _are_copies(problem.nodes[q], theirs.values())]:
        resolution = MARGIN * dtypes.unit_roundoff(problem.quantities[quantity].dtype)
        for name in results.pop(quantity):
            found.setdefault(quantity, {})[name] = with_resolution(Finding("correct", 0.0, budget_used=0.0), resolution)
    judged = _findings(problem, results, device, least_compiled) if results else ({}, "numpy")
    if not (judged and (found or results)):
        return None
    for quantity, findings in judged[0].items():
        found.setdefault(quantity, {}).update(findings)
    return _record(problem, found, outcomes, judged[1])


def _is_well_formed(problem: Problem, submission: Submission) -> bool:
    outcome = submission.outcome
    for quantity, tensor in problem.quantities.items():
        result = outcome.results.get(quantity)
        if failure := outcome.failure_of(quantity):
            fits = failure.status in _EXCUSED
        elif result is None:
            fits = submission.partial and quantity not in outcome.results
        else:
            fits = result.shape == tensor.shape and result.dtype.name == tensor.dtype and tensor.size > 0
        if not fits:
            return False
    return all(result is None or quantity in problem.quantities for quantity, result in outcome.results.items())


def _is_exact(problem: Problem, quantity: Quantity) -> bool:
    output = problem.output(quantity)
    return not dtypes.is_floating(problem.quantities[quantity].dtype) or bool(output and output.exact)


class _Copying(Plain):
    def load(self, data: np.ndarray) -> np.ndarray:
        """Half the bytes of float64, where that loses nothing."""
        fits = data.dtype.name in (*_NARROW, "bool") or (not data.ndim and not data)
        return data.astype(np.float32 if fits else np.float64, copy=False)


def _are_copies(node: graph.Node, results: Collection[np.ndarray]) -> bool:
    """Whether the node only moves its inputs' elements, and the results hold just those."""
    if not node.only_moves or any(isinstance(result, Resident) for result in results):
        return False
    (truth,) = evaluate([node], _Copying())
    return all(np.array_equal(truth, result.astype(np.float32, copy=False)) for result in results)


@np.errstate(all="ignore")
def within_budgets(
    problem: Problem,
    submissions: Mapping[str, Submission],
    device: str = "auto",
    least_compiled: float = LEAST_COMPILED,
) -> bool:
    """Whether every element of every result is within its budget. The tests on the whole tensor are not asked."""
    if not (_can_fuse(problem) and all(_is_well_formed(problem, s) for s in submissions.values())):
        return False
    results = _results(problem, {name: submission.outcome for name, submission in submissions.items()})
    if not results or any(_is_exact(problem, quantity) for quantity in results):
        return False
    found = _summarised(problem, results, device, least_compiled)
    return found is not None and all(summary.worst <= 1 for each in found.summaries for summary in each)


def _results(problem: Problem, outcomes: Mapping[str, Outcome]) -> dict[Quantity, dict[str, np.ndarray]]:
    results: dict[Quantity, dict[str, np.ndarray]] = {}
    for quantity in problem.quantities:
        for name, outcome in outcomes.items():
            if not outcome.failure_of(quantity) and (result := outcome.results.get(quantity)) is not None:
                results.setdefault(quantity, {})[name] = result
    return results


class _Summarised(NamedTuple):
    summaries: list[list[Summary]]
    """For each quantity and subject."""
    roundoffs: list[float]
    backend: str


def _summarised(problem: Problem, results: _Results, device: str, least_compiled: float) -> _Summarised | None:
    """None if any number is not finite."""
    nodes = [problem.nodes[quantity] for quantity in results]
    if any(isinstance(node, graph.Custom) for node in graph.walk(nodes)):  # LAPACK's results come with no error
        return None
    listing, stored = listed(nodes, precision_of(problem)), [problem.quantities[q].dtype for q in results]
    arrays = [[x.array if isinstance(x, Resident) else x for x in theirs.values()] for theirs in results.values()]
    borrowed = any(isinstance(x, Resident) for theirs in results.values() for x in theirs.values())
    for engine in _engines(listing, device, least_compiled):
        # Borrowed tensors are admitted on the hope that they can be streamed.
        if borrowed and not best_split(listing.instructions, listing.outputs, engine.block_size):
            require_room(max(listing.instructions, key=lambda x: x.size).shape)
        found = summaries(listing, stored, arrays, engine)
        if all(math.isfinite(sum(summary[1:])) for each in found for summary in each):
            return _Summarised(found, roundoffs(listing, stored), engine.backend)
    return None


def _findings(
    problem: Problem, results: _Results, device: str, least_compiled: float
) -> tuple[dict[Quantity, dict[str, Finding]], str] | None:
    if (summarised := _summarised(problem, results, device, least_compiled)) is None:
        return None
    precision, found = precision_of(problem), dict[Quantity, dict[str, Finding]]()
    for quantity, each, roundoff in zip(results, summarised.summaries, summarised.roundoffs, strict=True):
        limits, shape = Limits.of(roundoff, rounds_plainly(roundoff, precision)), problem.nodes[quantity].shape
        for name, summary in zip(results[quantity], each, strict=True):
            maxima = summary._asdict()
            if (finding := plainly_correct(maxima.pop("tally"), shape, limits, roundoff, **maxima)) is None:
                return None
            found.setdefault(quantity, {})[name] = finding
    return found, summarised.backend


def _engines(listing: Listing, device: str, least_compiled: float) -> Iterator[Engine]:
    """NumPy comes last: it also knows what to do with a mask of infinities, or a subnormal input."""
    size = max(listing.instructions[k].size for k in (*listing.arrays, *listing.outputs))
    if (size >= least_compiled or device == "gpu") and (chosen := trusted_device(device, False)):
        from gradoracle.oracle.budget.compiled import OnJax
        from gradoracle.oracle.budget.traced import can_compile

        # On the CPU, BLAS multiplies faster than XLA, and reads a transpose without copying it.
        multiplies = any(x.op == "matmul" for x in listing.instructions)
        if can_compile(listing) and not (multiplies and chosen.platform == "cpu"):
            yield OnJax.of(chosen)
    yield OnNumPy()


def _record(
    problem: Problem, found: Mapping[Quantity, Mapping[str, Finding]], outcomes: Mapping[str, Outcome], backend: str
) -> Record:
    checks = [
        Check(
            problem.name(q),
            q.order,
            q.number,
            tensor.dtype,
            {name: found[q][name] for name in outcomes if name in found[q]},
        )
        for q, tensor in sorted(problem.quantities.items(), key=lambda item: item[0].order)
        if q in found
    ]
    verdict, reason = conclusion(checks, [], list(outcomes))
    record = Record(problem.request, verdict, reason, [], checks, backend, problem.call.operator.name)
    seconds = sum(outcome.seconds for outcome in outcomes.values())
    return replace(record, subject_seconds=seconds, extra={"reference": "estimated"})
