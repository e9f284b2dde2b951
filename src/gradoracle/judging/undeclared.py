"""A fault that a precision would account for, had the user declared it."""

from dataclasses import dataclass

import numpy as np

from gradoracle.judging.face_value import CLEARED, FaceValue
from gradoracle.judging.probes import LEAST_PROBED
from gradoracle.judging.readings import by_algorithms
from gradoracle.judging.status import Assessment
from gradoracle.oracle import dtypes
from gradoracle.oracle.budget.elementwise import allowances_that_matter
from gradoracle.oracle.evaluate import evaluate
from gradoracle.oracle.quantity import Quantity
from gradoracle.oracle.tiers.plain import Plain

_NAMES = {
    "tf32": "TF32",
    "bf16x3": "products of split bfloat16 factors (bf16x3)",
    "ftz": "subnormals flushed to zero",
    "accumulate16": "sums accumulated in 16 bits",
}
_TF32_DROPS = 13
"""Bits of a float32."""
_HELPS = 0.5
"""In a large tensor, a precision that leaves more of the error is not tried with each algorithm besides."""
_LEAST_USED = 0.005
"""Of the wider budget, by the worst element. A kernel that really has a precision uses a share of its budget."""


def undeclared_allowance(assessment: Assessment, quantity: Quantity) -> str | None:
    """The mildest under which the result passes."""
    expected, comparison = assessment.expected, assessment.comparisons[quantity]
    if expected.problem.request.strict or np.isinf(comparison.worst):
        return None
    truth = expected.floating[quantity]
    for name in allowances_that_matter([expected.problem.nodes[quantity]], truth.precision):
        face = FaceValue(expected.allowing(name), assessment.submission)
        finding = face.findings[quantity]
        if truth.value.size < LEAST_PROBED or face.comparisons[quantity].worst < _HELPS * comparison.worst:
            finding = by_algorithms(face, dear=False)[quantity]
        # Where the wider budget is so wide that the check is undecided, any bug would pass too.
        fits = finding.status in CLEARED and (finding.status != "undecided" or _is_shown(assessment, quantity, name))
        if fits and face.comparisons[quantity].worst >= _LEAST_USED:
            return name
    return None


def advice(assessment: Assessment, quantity: Quantity, name: str) -> str:
    if _is_shown(assessment, quantity, name):
        return f"matches {_NAMES[name]}; pass --allow {name}"
    return f"is within the budget of {_NAMES[name]}; if the kernel works so, pass --allow {name}"


def _is_shown(assessment: Assessment, quantity: Quantity, name: str) -> bool:
    """Whether the errors bear that precision's own mark. The order of a sum and the split of a factor leave none."""
    truth, result = assessment.expected.floating[quantity], assessment.result(quantity)
    comparison = assessment.comparisons[quantity]
    if name == "ftz":
        tiny = dtypes.smallest_normal(truth.dtype)
        flushed, kept = (result == 0) & (np.abs(truth.value) <= tiny), (result != 0) & (np.abs(result) < tiny)
        return bool((flushed & (comparison.used > 1)).any() and not kept.any())
    if name != "tf32":
        return False
    node = assessment.expected.problem.nodes[quantity]
    left = (np.nan_to_num(evaluate([node], _Tf32(rounds))[0] - result) for rounds in (True, False))
    return any(np.linalg.norm(x) < 0.8 * np.linalg.norm(comparison.error) for x in left)


@dataclass
class _Tf32(Plain):
    rounds: bool
    """Otherwise the bits are cut off."""

    def _shortened(self, x: np.ndarray) -> np.ndarray:
        bits = x.astype(np.float32).view(np.uint32) + np.uint32(self.rounds << (_TF32_DROPS - 1))
        return np.asarray((bits >> _TF32_DROPS << _TF32_DROPS).view(np.float32).astype(np.float64))

    def matmul(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return super().matmul(self._shortened(left), self._shortened(right))
