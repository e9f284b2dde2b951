"""The grouped product of a mixture of experts."""

import numpy as np
import pytest

import gradoracle


def test_each_group_meets_its_own_expert_alone():
    x, ends = np.arange(5.0).reshape(5, 1), np.array([2, 2, 5], np.int32)
    experts = np.array([10.0, np.inf, 100.0]).reshape(3, 1, 1)
    truth = gradoracle.reference("torch._grouped_mm", x, experts, ends, order=1, cotangent="ones")
    assert truth["out.0"].ravel().tolist() == [0, 10, 200, 300, 400]
    assert truth["grad.input"].ravel().tolist() == [10, 10, 100, 100, 100]
    assert truth["grad.mat2"].ravel().tolist() == [1, 0, 9]


@pytest.mark.parametrize(("ends", "verdict"), [([2, 3], "not_covered"), ([3, 2], "invalid"), ([2, 5], "invalid")])
def test_ends_that_do_not_cover_the_rows_are_not_judged(ends, verdict):
    line = f'torch._grouped_mm(Tensor([4,4],"float32"), Tensor([2,4,4],"float32"), Tensor([2],"int32",values={ends}))'
    assert gradoracle.arbitrate(line, subjects=[]).verdict == verdict
