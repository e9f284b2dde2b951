"""Verdicts on samples: sound kernels pass, and a fault is found where it is, whether or not the sample holds it."""

import numpy as np
import pytest

import gradoracle
from gradoracle.adapters.subjects.in_process import FunctionSubject
from gradoracle.adapters.subjects.job import Outcome
from gradoracle.cases.build import prepare
from gradoracle.judging.run import arbitrate_case
from gradoracle.oracle.errors import TooLarge
from gradoracle.oracle.quantity import Quantity
from gradoracle.oracle.resources.limits import memory_limit
from gradoracle.records import Request, Resources
from gradoracle.sampling.problem import SampledProblem, deferred, sampled

OUT, GRAD = Quantity("out", 0), Quantity("grad", 0)
EXP = 'paddle.exp(Tensor([300, 1000],"float32"), )'


def exp(spoil=lambda out: None):
    def run(job):
        out = np.exp(job.tensors[0])
        gradient = out * job.cotangents[0]
        spoil(out)
        return Outcome({OUT: out, GRAD: gradient})

    return FunctionSubject("kernel", run)


def test_a_sample_says_how_much_it_saw():
    record = gradoracle.arbitrate(EXP, order=1, sample=1000, subjects=[exp()]).to_json()
    assert record["verdict"] == "pass"
    assert record["seconds"] > 0
    for check in record["checks"]:
        assert (check["sampled"], check["compared"], check["elements"]) == (1000, 1000, 300_000)
        assert check["seen_share"] == 0.003


def test_a_sample_as_large_as_the_tensor_is_the_whole():
    record = gradoracle.arbitrate('paddle.exp(Tensor([3, 5],"float32"))', order=1, sample=99, subjects=[exp()])
    assert record.verdict == "pass"
    assert [check.sampled for check in record.checks] == [None, None]


def test_sampling_keeps_the_data():
    whole = prepare(Request(EXP, 1)).data
    for name, data in deferred(Request(EXP, 1, sample=10)).data.items():
        np.testing.assert_array_equal(data, whole[name])


@pytest.mark.parametrize(
    ("place", "value"), [((0, 0), 7.5), ((299, 999), 7.5), ((123, 457), np.nan), ((124, 3), -np.inf), ((7, 77), 1e6)]
)
def test_the_ends_are_sampled_and_the_rest_is_scanned(place, value):
    record = gradoracle.arbitrate(EXP, order=1, sample=50, subjects=[exp(lambda out: out.__setitem__(place, value))])
    assert record.blame == ["kernel"]
    assert record.checks[0].worst["element"] == list(place)
    assert record.checks[1].subjects["kernel"].status == "correct"


def test_a_wrong_shape_is_told_as_it_is():
    subject = FunctionSubject("kernel", lambda job: Outcome({OUT: np.exp(job.tensors[0]).T}))
    (check,) = gradoracle.arbitrate(EXP, order=0, sample=50, subjects=[subject]).checks
    assert check.subjects["kernel"].detail == "the shape is [1000, 300], not [300, 1000]"


@pytest.mark.parametrize("place", [(211, 533), (299, 998), (3, 4)])
def test_on_data_that_repeat_one_element_that_is_slightly_off_is_found(tiled, place):
    def spoil(out):
        out[place] *= 1.001

    record = gradoracle.arbitrate(EXP, order=1, sample=10**4, subjects=[exp(spoil)])
    assert record.blame == ["kernel"]
    assert record.checks[0].worst["element"] == list(place)
    assert record.checks[0].extra["compared"] == 300_000


def test_repeats_may_differ_by_rounding(tiled):
    def jitter(out):
        out[...] = np.where(np.random.default_rng(0).random(out.shape) < 0.01, np.nextafter(out, np.inf), out)

    assert gradoracle.arbitrate(EXP, order=1, sample=10**4, subjects=[exp(jitter)]).verdict == "pass"


@pytest.mark.parametrize("repeating", [False, True])
@pytest.mark.parametrize(
    "line",
    [
        'paddle.nn.functional.layer_norm(Tensor([700,300],"float32"), 300, Tensor([300],"float32"))',
        'paddle.nn.functional.softmax(Tensor([9,200,70],"bfloat16"), 1)',
        'paddle.matmul(Tensor([300,500],"float32"), Tensor([200,500],"float32"), False, True)',
        'paddle.maximum(Tensor([1100,2000],"bfloat16"), Tensor([1100,2000],"bfloat16"))',
        'paddle.mean(Tensor([90,100,110],"float32"))',
        'paddle.multiply(Tensor([300,300],"complex64"), Tensor([300],"complex64"))',
    ],
)
def test_torch_is_sound_on_samples(request, line, repeating):
    pytest.importorskip("torch")
    if repeating:
        request.getfixturevalue("tiled")
    record = gradoracle.arbitrate(line, order=1, sample=500, subjects="torch")
    assert record.verdict == "pass", record.reason
    assert record.extra.get("data") == ("tiled" if repeating else None)


def test_both_sides_of_32_bit_limits_are_in_the_sample():
    line = 'paddle.cumsum(Tensor([70000, 70000],"float16"), 0)'
    with memory_limit(2**32):
        problem = sampled(deferred(Request(line, order=0, sample=64)))
    sample = problem.samples[OUT]
    edges = np.array([limit - side for limit in (2**30, 2**31, 2**32) for side in (0, 1)])
    assert np.isin(sample.classes_of(edges)[0], problem.positions[OUT]).all()


def test_what_is_too_large_is_sampled_unless_all_is_asked_for():
    line, resources = 'paddle.exp(Tensor([2000, 2000],"float32"), )', Resources(max_memory=2**28)
    record = arbitrate_case(Request(line, 1), [exp()], resources)
    assert record.verdict == "pass"
    assert record.checks[0].sampled
    assert arbitrate_case(Request(line, 1, sample="all"), [exp()], resources).verdict == "too_large"


def test_a_lower_memory_limit_changes_no_data():
    seen = []

    def run(job):
        seen.append(np.asarray(job.tensors[0]))
        total = seen[-1].sum(dtype=np.float64).astype(np.float32)
        return Outcome({OUT: total, Quantity("grad", 0): np.full_like(seen[-1], job.cotangents[0])})

    request, subjects = Request('paddle.sum(Tensor([2000, 2000],"float32"), )', 1), [FunctionSubject("kernel", run)]
    verdicts = [arbitrate_case(request, subjects, Resources(max_memory=limit)).verdict for limit in (None, 2**27)]
    assert verdicts == ["pass", "undecided"]
    assert np.array_equal(*seen)


def test_a_subject_is_not_blamed_if_a_convention_is_out_of_reach(miniature, monkeypatch):
    pytest.importorskip("torch")
    line = 'paddle.nn.functional.embedding(Tensor([3, 100],"int64"), Tensor([5, 4],"float32"), 2)'
    assert gradoracle.arbitrate(line, order=0, sample=999, subjects="torch").verdict == "convention"

    def too_large(problem):
        raise TooLarge

    monkeypatch.setattr(SampledProblem, "_if_affordable", too_large)
    assert gradoracle.arbitrate(line, order=0, sample=999, subjects="torch").verdict == "undecided"


def test_what_the_subject_cannot_hold_is_not_run():
    record = arbitrate_case(Request('paddle.exp(Tensor([1000000, 1000000],"float32"), )'), [exp()])
    assert record.verdict == "too_large"
    assert "the subject itself needs" in record.reason

    line = 'paddle.exp(Tensor([4000, 4000],"float32"), )'
    record = arbitrate_case(Request(line), [exp()], Resources(max_memory=2**29))
    assert [check.subjects["kernel"].status for check in record.checks] == ["correct", "correct", "error", "error"]
    assert record.checks[2].subjects["kernel"].detail.startswith("not run: it needs about")


def test_large_elements_on_a_kink_are_not_said_to_look_wrong(monkeypatch):
    monkeypatch.setattr("gradoracle.sampling.problem._SEARCHED_FOR_KINKS", 0)
    x = np.minimum(np.random.default_rng(0).normal(size=(300, 1000)), 0).astype(np.float32)
    record = gradoracle.arbitrate("torch.clamp", x, 0.0, 1.0, order=1, subjects=["torch"], sample=1000)
    assert record.verdict == "undecided" and "rest on a kink" in record.reason


@pytest.mark.parametrize("dtype", ["int64", "float32", "complex64"])
def test_an_empty_result_with_long_axes_needs_no_memory(dtype):
    line = f'paddle.hsplit(Tensor([4, 6, 95070891],"{dtype}"), [-1, 1, 3])'
    with memory_limit(2**30):
        problem = sampled(deferred(Request(line, 1)))
        assert problem.nodes[Quantity("out", 1)].shape[:3] == (4, 0, 95070891)
        assert problem.nodes[OUT].size
