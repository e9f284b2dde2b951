"""A few bad elements of a result whose data do not repeat are found outside the sample."""

import numpy as np
import pytest

from gradoracle.adapters.subjects.in_process import FunctionSubject
from gradoracle.adapters.subjects.job import Outcome
from gradoracle.cases.build import prepare
from gradoracle.judging.run import arbitrate_case
from gradoracle.oracle import dtypes
from gradoracle.records import Request, Resources
from gradoracle.sampling import screening
from walk import in_dtype, line_of

LINES = [
    "matmul(f[300,64], f[64,700])",
    "F.scaled_dot_product_attention(f[1,128,12,32], f[1,128,12,32], f[1,128,12,32], is_causal=True)",
    "F.softmax(f[400,500])",
]
TIGHT = Resources(max_memory=24 << 20)


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch):
    monkeypatch.setattr(screening, "_IN_CACHE", 2**14)
    monkeypatch.setattr(screening, "_WORK_PER_SLAB", 1e4)


def kernels(request):
    """A sound one, and one that has a bad element in each result."""
    problem = prepare(request)
    sound = {q: dtypes.rounded(x, problem.quantities[q].dtype) for q, x in problem.estimates().items()}
    spoilt, places = {q: np.array(x) for q, x in sound.items()}, []
    for x in spoilt.values():
        start = x.size * 3 // 7
        x.flat[place := start + np.argmax(np.abs(x.flat[start : start + 20]))] *= -1
        places.append([int(k) for k in np.unravel_index(place, x.shape)])
    pairs = ("sound", sound), ("spoilt", spoilt)
    return [FunctionSubject(name, lambda job, own=own: Outcome(dict(own))) for name, own in pairs], places


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("line", LINES)
def test_one_bad_element_is_found(line, dtype):
    request = Request(in_dtype(line_of(line), dtype), 1)
    subjects, places = kernels(request)
    record = arbitrate_case(request, subjects, TIGHT)
    assert record.blame == ["spoilt"]
    assert record.checks[0].extra["screened"]
    assert [check.worst["element"] for check in record.checks] == places
    assert {check.subjects["sound"].status for check in record.checks} == {"correct"}


def test_a_check_says_so_only_if_it_was_screened(monkeypatch):
    monkeypatch.setattr(screening, "WORK", 0)
    request = Request(in_dtype(line_of(LINES[0]), "float32"), 0)
    (check,) = arbitrate_case(request, kernels(request)[0][:1], TIGHT).checks
    assert check.sampled
    assert "screened" not in check.extra


def test_the_worst_of_many_are_not_tested_together(monkeypatch):
    """Each of these is within its budget, and they would share a scale error."""
    request = Request('paddle.exp(Tensor([400,500],"bfloat16"))', 0)
    (truth,) = prepare(request).estimates().values()
    truth[5::40, 123] *= 1.02
    subject = FunctionSubject(
        "kernel", lambda job: Outcome({next(iter(quantities)): dtypes.rounded(truth, "bfloat16")})
    )
    quantities = prepare(request).quantities
    monkeypatch.setattr(screening, "_STANDING_OUT", 1)
    assert arbitrate_case(request, [subject], TIGHT).verdict == "pass"
