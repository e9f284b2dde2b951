"""In a large LU factorisation some pivot is always a close call. That excuses only a subject that chose another."""

import numpy as np
import pytest
import scipy.linalg

import gradoracle
from gradoracle.adapters.subjects.in_process import FunctionSubject
from gradoracle.adapters.subjects.job import Outcome
from gradoracle.oracle.quantity import Quantity

CLOSE = np.float32([[4, 1, 2], [1, 2.25, 1], [2, 2.5 - 2**-22, 3]])
"""After the first column, the second has 2 and one ulp less."""


def verdict(api, matrix, *results):
    outcome = Outcome({Quantity("out", k): x for k, x in enumerate(results)})
    subject = FunctionSubject("kernel", lambda job: outcome)
    return gradoracle.arbitrate(api, matrix, order=0, subjects=[subject]).verdict


@pytest.mark.parametrize(("factor", "expected"), [(1.0, "pass"), (1.01, "fault")])
def test_the_same_pivots_leave_no_doubt(factor, expected):
    packed, pivots = scipy.linalg.lu_factor(CLOSE)
    assert verdict("paddle.linalg.lu", CLOSE, packed * np.float32(factor), pivots + 1) == expected
    p, lower, upper = scipy.linalg.lu(CLOSE)
    assert verdict("torch.linalg.lu", CLOSE, p, lower, upper * np.float32(factor)) == expected


def test_the_other_pivot_is_not_blamed():
    nudged = CLOSE.copy()
    nudged[2, 1] = 2.5 + 2**-22
    packed, pivots = scipy.linalg.lu_factor(nudged)
    assert list(pivots) != list(scipy.linalg.lu_factor(CLOSE)[1])
    assert verdict("paddle.linalg.lu", CLOSE, packed, pivots + 1) == "undecided"
    assert verdict("torch.linalg.lu", CLOSE, *scipy.linalg.lu(nudged)) == "undecided"


def test_a_pivot_that_may_vanish_stays_in_doubt():
    singular = np.float32([[3, 1, 1], [1, 1 / 3, 2], [1, 1 / 3, 3]])
    packed, pivots = scipy.linalg.lu_factor(singular.astype(np.float64))
    packed[2, 1:] = np.nan
    assert verdict("paddle.linalg.lu", singular, packed.astype(np.float32), pivots + 1) == "undecided"
