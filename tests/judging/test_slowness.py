import pytest

import gradoracle
from gradoracle.adapters.subjects.in_process import FunctionSubject
from gradoracle.adapters.subjects.job import Failure, Outcome
from gradoracle.oracle.resources import limits

LINE = 'paddle.matmul(Tensor([200,300],"float32"), Tensor([300,200],"float32"))'


@pytest.mark.parametrize("sample", ["all", 50])
@pytest.mark.parametrize(("timeout", "status"), [(120, "timeout"), (0.1, "error")])
def test_a_timeout_is_blamed_only_if_a_slow_kernel_would_have_finished(sample, timeout, status):
    subject = FunctionSubject("kernel", lambda job: Outcome(failures={0: Failure("timeout", "no answer")}))
    subject.timeout = timeout
    record = gradoracle.arbitrate(LINE, order=0, sample=sample, subjects=[subject])
    assert record.checks[0].subjects["kernel"].status == status
    assert record.blame == ["kernel"] * (status == "timeout")


@pytest.mark.parametrize("sample", ["all", 50])
def test_each_small_matrix_takes_a_call_of_its_own(monkeypatch, sample):
    monkeypatch.setattr(limits, "VAST", 40)
    subject = FunctionSubject("kernel", lambda job: Outcome(failures={0: Failure("timeout", "no answer")}))
    subject.timeout = 0.002
    line = 'paddle.linalg.inv(Tensor([30,2,2],"float32"))'
    assert not gradoracle.arbitrate(line, order=0, sample=sample, subjects=[subject]).blame
