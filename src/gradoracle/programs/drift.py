"""How far rounding alone may scale all the elements of a program's result by one factor."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from gradoracle.oracle import graph
from gradoracle.oracle.budget.estimates import MARGIN
from gradoracle.oracle.budget.precision import Precision

_SUMS = graph.Sum, graph.MatMul, graph.Cumsum, graph.ScatterAdd
_FEW_NUMBERS = 8
_LEAST_SCATTER = 0.04
"""Sums of n varied terms differ in their errors by at least this many times √n unit roundoffs. A tenth is usual."""
_LEAST_IN_LINE = 256
"""Terms. Fewer stay within the allowance for varied ones, even if they all round the same way."""
_PROBED_TERMS, _PROBED_RESULTS, _COPIES = 256, 16, 4


@dataclass(frozen=True)
class Drift:
    """Its parts are shares of the result."""

    precision: Precision
    """The coarsest of any step."""
    scattered: float = 0.0
    """From sums of varied terms, each of which errs by another amount."""
    in_line: float = 0.0
    """From sums that may all err alike."""

    def after(
        self,
        nodes: Sequence[graph.Node],
        precision: Precision,
        inputs: Iterable[np.ndarray],
        outputs: Iterable[np.ndarray],
    ) -> "Drift":
        """With one more step. A few numbers, such as a norm, may err by any amount and scale the rest."""
        sums = [x for x in nodes if isinstance(x, _SUMS)]
        is_narrow = any(node.size < _FEW_NUMBERS for node in (*sums, *nodes[-1:]) if not node.only_moves)
        terms = max(map(_length, sums), default=1)
        in_line = 0.0
        if is_narrow or any(isinstance(node, graph.Custom) for node in nodes):
            in_line = math.inf
        elif terms >= _LEAST_IN_LINE:
            summed = [x for x in inputs if x.size >= terms]
            if all(map(_has_few_values, summed)) or any(map(_has_copies, outputs)):
                in_line = terms * precision.contract(precision.dtype).accumulator
        coarsest = max(self.precision, precision, key=lambda own: own.roundoff)
        return Drift(coarsest, math.hypot(self.scattered, _of_sums(terms, precision)), self.in_line + in_line)

    def most(self, scatter: float) -> float:
        """For a result that is a multiple of the truth but for this share. Sums that drift far also scatter."""
        roundoff = self.precision.contract(self.precision.dtype).accumulator
        terms = max(scatter / (_LEAST_SCATTER * roundoff), math.sqrt(_LEAST_IN_LINE)) ** 2
        return self.in_line + min(self.scattered, _of_sums(terms, self.precision))


def most_terms(result: graph.Node) -> int:
    """Of one sum on the way to it, if a kernel makes one sum out of sums of sums."""
    terms: dict[graph.Node, int] = {}
    for node in graph.walk([result]):
        terms[node] = _length(node) * max((terms.get(x, 1) for x in node.inputs), default=1)
    return terms[result]


def _length(node: graph.Node) -> int:
    if not isinstance(node, _SUMS):
        return 1
    return node.inputs[0].shape[2 if isinstance(node, graph.MatMul) else node.axis]


def _of_sums(terms: float, precision: Precision) -> float:
    contract = precision.contract(precision.dtype)
    dropped = (terms * contract.accumulator) ** 1.5 / 10  # small squares, beside a large partial sum
    return MARGIN * (max(contract.storage, contract.operands) + contract.accumulator * math.sqrt(terms)) + dropped


def _probe(array: np.ndarray, count: int) -> np.ndarray:
    """Some of its elements, but for zeros, which round nothing."""
    picked = array.flat[np.random.default_rng(0).choice(array.size, min(count, array.size), replace=False)]
    return picked[picked != 0]


def _has_few_values(array: np.ndarray) -> bool:
    probe = np.abs(_probe(array, _PROBED_TERMS))
    return len(np.unique(probe)) <= 0.75 * len(probe)


def _has_copies(array: np.ndarray) -> bool:
    """Rows that are copies of each other have the very same error."""
    probe = _probe(array, _PROBED_RESULTS)
    return sum(int(np.count_nonzero(array == value) >= _COPIES) for value in probe) > len(probe) / 4
