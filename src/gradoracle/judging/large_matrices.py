"""Judges narrow dtypes on large matrices by LAPACK's float64 results, whose residuals are checked.

Those are 2²⁹ times finer than a budget, and take a third of the time of an enclosure. Nobody is blamed by them alone.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gradoracle.judging.expected import Expected, expected_of, precision_of
from gradoracle.judging.submission import Submission
from gradoracle.judging.verdict import record_of
from gradoracle.oracle import graph
from gradoracle.oracle.certify import any_bound, certify, estimating, is_estimating
from gradoracle.oracle.matrix.function import MatrixFunction, remembering
from gradoracle.oracle.quantity import Quantity
from gradoracle.problem import Problem
from gradoracle.records import Record

_AGREEING = 2.0**-8
"""Of a budget."""
_SHARP = 2.0**-20
"""Of a result's largest element. With a wider radius, elements that are not known would be taken for zeros."""


def has_large_matrices(problem: Problem) -> bool:
    primitives = [node for node in graph.walk(problem.nodes.values()) if isinstance(node, graph.Custom)]
    checked = all(isinstance(x.primitive, MatrixFunction) and x.primitive.is_checked(x) for x in primitives)
    if not (primitives and checked) or problem.request.strict or is_estimating():
        return False
    return precision_of(problem).finest != "float64"


def by_residuals(problem: Problem, submissions: Mapping[str, Submission], device: str, diagnose: bool) -> Record | None:
    """None if float64 keeps too few digits, or the certified reference does not bear out a fault."""
    with estimating(), remembering():
        expected = expected_of(problem, device)
        if not all(
            np.max(t.radius) <= _SHARP * np.abs(t.value).max() for t in expected.floating.values() if t.value.size
        ):
            return None
        record = record_of(expected, submissions, diagnose)
    faulty = {check.name for check in record.checks if any(f.blamed for f in check.subjects.values())}
    references = _references(expected, faulty)
    del expected
    nodes = [problem.nodes[quantity] for quantity in references]
    found, backend = certify(nodes, any_bound, device) if nodes else ([], record.backend)
    for certified, (value, budget) in zip(found, references.values(), strict=True):
        radius = 0.0 if certified.radius is None else certified.radius
        if not np.all(np.abs(certified.value - value) + radius <= _AGREEING * budget):
            return None
    return replace(record, backend=backend)


def _references(expected: Expected, names: set[str]) -> dict[Quantity, tuple[np.ndarray, np.ndarray]]:
    return {q: (t.value, t.budget) for q, t in expected.floating.items() if expected.problem.name(q) in names}
