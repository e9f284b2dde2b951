"""Whether an error of a whole program is no more than a branch that rounding could have taken the other way.

Among a million windows of a max pool, two rivals are often equal to the last digit. A sound kernel may then send the
gradient to either. So the graph is run with each computed value moved by a few roundings, once up and once down. The
smooth effects of the two cancel, and what is left comes from the branches that flipped.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from gradoracle.adapters.tracing.trace import Step, Value
from gradoracle.oracle import dtypes, graph
from gradoracle.oracle.comparison.compare import as_parts
from gradoracle.oracle.errors import CaseError
from gradoracle.oracle.evaluate import evaluate
from gradoracle.oracle.quantity import Quantity
from gradoracle.oracle.tensor import Tensor, estimate
from gradoracle.oracle.tiers.plain import Plain
from gradoracle.problem import Problem
from gradoracle.programs.problems import Definition, problem_of

TRIALS = 2
MARGIN = 2.0


def within_flips(definition: Definition, problem: Problem) -> Callable[[Quantity, np.ndarray], bool]:
    """A test of a subject's result. Nothing is computed before it is first asked."""

    @cache
    def tried(order: int) -> tuple[dict[Quantity, np.ndarray], dict[Quantity, float]]:
        """The quantities of that order, and how far flips move each."""
        truth = _estimates(problem, order)
        reach = dict.fromkeys(truth, 0.0)
        for trial in range(TRIALS):
            try:
                up, down = (_estimates(_moved(definition, problem, trial, sign), order) for sign in (1, -1))
            except CaseError:  # a shape depends on such a branch
                return truth, dict.fromkeys(truth, np.inf)
            reach = {q: max(size, _norm(up[q] + down[q] - 2 * truth[q])) for q, size in reach.items()}
        return truth, reach

    def test(quantity: Quantity, result: np.ndarray) -> bool:
        truth, reaches = tried(quantity.order)
        true, reach = truth[quantity], reaches[quantity]
        theirs = as_parts(result, problem.quantities[quantity].is_complex)
        is_comparable = theirs.shape == true.shape and np.array_equal(np.isfinite(theirs), np.isfinite(true))
        return bool(is_comparable and 0 < _norm(theirs - true) <= MARGIN * reach)

    return np.errstate(all="ignore")(test)


def has_choices(problem: Problem) -> bool:
    """Whether it picks elements by their order. The budgets know of the other branches, such as a ReLU's."""
    forward = graph.walk(part for output in problem.outputs if output for part in output.tensor.parts)
    return any(isinstance(node, graph.Surrogate) and node.make_slope for node in forward)


def _estimates(problem: Problem, order: int) -> dict[Quantity, np.ndarray]:
    nodes = {quantity: node for quantity, node in problem.nodes.items() if quantity.order == order}
    return dict(zip(nodes, evaluate(list(nodes.values()), Plain()), strict=True))


def _moved(definition: Definition, problem: Problem, trial: int, sign: int) -> Problem:
    adjust = partial(_jittered, np.random.default_rng(trial), sign, set())
    return problem_of(definition, problem.request, adjust)[0]


def _jittered(
    rng: np.random.Generator, sign: int, known: set[graph.Node], step: Step, value: Value, tensor: Tensor
) -> Tensor:
    """Copies of one number stay equal, and so do exact zeros."""
    own = graph.walk([tensor.re], lambda node: () if node in known else node.inputs)
    computes = any(node not in known and not (node.only_moves or isinstance(node, graph.Move)) for node in own)
    if computes and value.dtype in dtypes.FLOATS and tensor.size:
        size = np.abs(np.nan_to_num(value.data.values().astype(np.float64), posinf=0.0, neginf=0.0))
        size += np.median(size) * (size > 0)
        # A result is stored with one rounding, after sums that round some tens of times in float32 or better.
        roundoff = dtypes.unit_roundoff(value.dtype)
        share = max(2 * roundoff, 32 * min(roundoff, dtypes.unit_roundoff("float32")))
        tensor = tensor + sign * share * size * rng.uniform(-1, 1, size.shape)
    elif value.dtype in dtypes.FLOATS and any(isinstance(node, graph.Cast) and node not in known for node in own):
        exact = estimate(tensor)
        tensor = tensor + sign * np.nan_to_num(dtypes.rounded(exact, value.dtype) - exact, posinf=0.0, neginf=0.0)
    known.update([*own, tensor.re])
    return tensor


def _norm(difference: np.ndarray) -> float:
    return float(np.linalg.norm(np.nan_to_num(difference, posinf=0.0, neginf=0.0)))
