"""A faulty subject is tried under many readings of a case, and they must fit in memory too."""

import tracemalloc

import numpy as np
import pytest

from gradoracle.adapters.subjects.in_process import FunctionSubject
from gradoracle.adapters.subjects.job import Outcome
from gradoracle.cases.build import prepare
from gradoracle.judging import expected, probes
from gradoracle.judging.recent import Recent
from gradoracle.judging.run import arbitrate_case
from gradoracle.oracle import dtypes
from gradoracle.oracle.footprint import peak_bytes
from gradoracle.oracle.quantity import Quantity
from gradoracle.oracle.resources.limits import memory_limit
from gradoracle.oracle.tiers.backends import buffers
from gradoracle.oracle.tiers.backends.threads import in_parallel
from gradoracle.records import Request, Resources

OUT, GRAD = Quantity("out", 0), Quantity("grad", 0)


def kernel(request, spoil=lambda results: None):
    """The rounded reference, which `spoil` may change."""
    problem = prepare(request)
    results = {q: dtypes.rounded(x, problem.quantities[q].dtype) for q, x in problem.estimates().items()}
    spoil(results)
    return FunctionSubject("kernel", lambda job: Outcome(dict(results)))


def just_admitted(request):
    return Resources("cpu", int(1.05 * peak_bytes(list(prepare(request).nodes.values()))))


def scaled(results):
    results[GRAD] = (results[GRAD] * 1.1).astype(results[GRAD].dtype)


@pytest.mark.parametrize(
    "line",
    [
        'paddle.nn.functional.cross_entropy(Tensor([30,3000],"float16"), Tensor([30],"int64"))',
        'paddle.std(Tensor([300,300],"float32"), 1)',
        'paddle.nn.functional.log_softmax(Tensor([30,3000],"bfloat16"))',
    ],
)
def test_a_fault_is_found_within_the_limit(line):
    request = Request(line, 1)
    subject, resources = kernel(request, scaled), just_admitted(request)
    arbitrate_case(request, [subject], resources)  # for what is imported and compiled once
    tracemalloc.start()
    try:
        record = arbitrate_case(request, [subject], resources)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert record.blame == ["kernel"]
    assert peak < resources.max_memory


EXP = Request('paddle.exp(Tensor([300,300],"float32"))', 1)


def test_without_room_for_other_readings_every_element_is_still_compared():
    def spoil(results):
        results[OUT][123, 211] *= 1.0001

    record = arbitrate_case(EXP, [kernel(EXP, spoil)], just_admitted(EXP))
    assert record.checks[0].sampled < 300 * 300 // 2
    assert record.checks[0].worst["element"] == [123, 211]
    assert [check.subjects["kernel"].blamed for check in record.checks] == [True, False]


def test_a_sound_result_needs_no_such_room():
    record = arbitrate_case(EXP, [kernel(EXP)], just_admitted(EXP))
    assert (record.verdict, record.checks[0].sampled) == ("pass", None)


def test_the_readings_used_longest_ago_make_room():
    recent, made = Recent(), []
    with memory_limit(1000):
        for key in "abacab":
            assert recent.get(key, 100, lambda key=key: made.append(key) or key) == key
    assert made == list("abcb")


CONV = Request('paddle.nn.functional.conv2d(Tensor([1,4,30,30],"float32"), Tensor([4,4,7,7],"float32"))', 0)


@pytest.fixture
def tried(monkeypatch):
    """The algorithms whose budgets are worked out for the whole tensor."""
    names, with_room = [], expected.Expected._with_room_for

    def noting(self, other, algorithms):
        names.extend(algorithm.name for algorithm in algorithms)
        return with_room(self, other, algorithms)

    monkeypatch.setattr(probes, "LEAST_PROBED", 0)
    monkeypatch.setattr(probes, "DEAR", 1)
    monkeypatch.setattr(expected.Expected, "_with_room_for", noting)
    return names


def test_a_dear_algorithm_is_not_tried_on_a_gross_error(tried):
    record = arbitrate_case(CONV, [kernel(CONV, lambda results: results[OUT].__imul__(1.05))])
    assert (record.blame, tried) == (["kernel"], [])


def test_it_still_clears_a_kernel_that_follows_it(tried):
    def by_fft(job):
        x, weight = (np.fft.rfft2(each, (32, 32)) for each in job.tensors)
        planes = np.fft.irfft2(np.einsum("ncij,fcij->nfij", x, weight.conj()))
        return Outcome({OUT: planes[..., :24, :24].astype(np.float32)})

    x = np.array(prepare(CONV).data["in.x"])
    x[..., :12, :12] = 0
    record = arbitrate_case(CONV, [FunctionSubject("fft", by_fft)], given={0: x})
    assert record.checks[0].subjects["fft"].extra["algorithm"] == "fft_convolution"
    assert not record.blame


def test_a_block_that_a_sample_admits_is_not_refused_later():
    request = Request('paddle.minimum(Tensor([1,1],"float32"), Tensor([2200,2000],"float32"))', 1)
    record = arbitrate_case(request, [kernel(request)], Resources(max_memory=2200 * 2000 * 150))
    assert record.verdict == "pass", record.reason


def test_released_storage_takes_only_a_share_of_the_limit():
    buffers.forget()
    tracemalloc.start()
    try:
        with memory_limit(2**29):
            in_parallel(lambda _: buffers.aligned(2**20), range(20))
        kept = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert 2**23 < kept < 2**26 + 2**20
