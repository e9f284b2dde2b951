"""Each route by which a huge case is cut down gives the reference of the whole case, on the same data."""

import numpy as np
import pytest

import gradoracle
from gradoracle.adapters.subjects.in_process import FunctionSubject
from gradoracle.adapters.subjects.job import Outcome
from gradoracle.cases.build import prepare
from gradoracle.oracle import dtypes, tiling
from gradoracle.oracle.deferred import lazy
from gradoracle.oracle.quantity import Quantity
from gradoracle.oracle.resources import limits
from gradoracle.oracle.resources.limits import deferring
from gradoracle.oracle.tensor import estimate, values
from gradoracle.records import Request
from gradoracle.sampling.problem import deferred, sampled
from walk import in_dtype, line_of

LINES = [
    "concat([f[3,90], f[3,4], f[3,70]], 1)",
    "hsplit(f[300], [2,1,3])",
    "roll(f[5,101], 33)",
    "flip(f[3,100,2], [0,1])",
    "Tensor.__getitem__(f[4,200], (slice(1,3), slice(170,9,-3)))",
    "Tensor.__setitem__(f[4,200], (slice(1,3), slice(20,150)), f[2,130])",
    "diff(f[3,100], 2)",
    "repeat_interleave(f[3,100], 3, 1)",
    "unfold(f[3,100], 1, 5, 2)",
    "F.pad(f[1,3,100], [3,20], 'reflect')",
    "F.pad(f[1,3,100], [-3,20], 'constant', 1.5)",
    "tril(f[100,5], -20)",
    "triu(f[2,6,90], 3)",
    "diagonal(f[6,100], 11)",
    "diag_embed(f[100,3], 1)",
    "cumsum(f[3,200], 1)",
    "logcumsumexp(f[300])",
    "cumprod(f[100,4], 1)",
    "prod(f[100,4], 1)",
    "std(f[3,100,4], [0,1])",
    "nanmean(f[100,3], 0)",
    "linalg.norm(f[3,100], float('inf'), 1)",
    "any(b[2,150], 1)",
    "all(b[3,100,2])",
    "bitwise_right_shift(i[3,100], i[100])",
    "isclose(f[3,100], f[3,100])",
    "remainder(i[3,100], i[100])",
    "amax(f[100,9], 1)",
    "max(f[3,100], 1)",
    "min(f[40,3,50])",
    "argmax(f[9,100], 0)",
    "argmin(f[40,3,50])",
    "sort(f[100,9], 1, True)",
    "argsort(f[9,100], 0)",
    "topk(f[100,9], 3)",
    "topk(f[2,300], 4, 1, False)",
    "kthvalue(f[2,900], 123)",
    "mode(i[100,9], 1)",
    "median(f[100,8], 1)",
    "quantile(f[100,8], [0.3,0.6], 1)",
    "cummax(f[100,8], 1)",
    "F.max_pool2d(f[1,2,70,6], 3, 2, 1, return_mask=True)",
    "F.max_pool1d(f[60,2,6], 2)",
    "F.avg_pool2d(f[1,2,5,71], 3, 2, 1, ceil_mode=True, exclusive=False)",
    "F.adaptive_avg_pool2d(f[1,2,100,5], [3,2])",
    "F.adaptive_avg_pool1d(f[1,2,150], 100)",
    "F.lp_pool1d(f[1,2,150], 2, 3)",
    "F.conv2d(f[1,2,80,5], f[3,2,3,2], f[3], 2, 1)",
    "F.conv1d(f[1,2,120], f[1,2,110], padding=2)",
    "F.conv2d_transpose(f[1,2,3,60], f[2,1,2,3], stride=2, padding=1, dilation=2)",
    "F.interpolate(f[1,2,3,100], [4,9], mode='bilinear')",
    "F.grid_sample(f[30,2,3,3], f[30,2,2,2])",
    "F.grid_sample(f[2,2,3,3], f[2,70,2,2], padding_mode='reflection')",
    "bucketize(f[3,100], f[4])",
    "bincount(i[300], f[300])",
    "F.embedding(i[3,100], f[5,4], 2)",
    "F.embedding(i[2,3], f[100,4], scale_grad_by_freq=True)",
    "nonzero(f[3,100,2])",
    "gather(f[300], i[5])",
    "take_along_axis(f[100,20], i[100,2], 1)",
    "take_along_axis(f[3,4], i[3,100], 1)",
    "F.cross_entropy(f[100,40], i[100], f[40], 3)",
    "F.nll_loss(f[5,100], i[5])",
    "scatter(f[100,3], i[4], f[4,3])",
    "index_add(f[100,5], i[3], 1, f[100,3])",
    "index_fill(f[100,5], i[2], 1, -1)",
    "put_along_axis(f[100,5], i[100,2], f[100,2], 1)",
    "index_add(f[100,3], i[4], 0, f[4,3])",
    "F.scaled_dot_product_attention(f[1,60,2,2], f[1,60,2,2], f[1,60,2,2], is_causal=True)",
    "F.scaled_dot_product_attention(f[1,3,60,2], f[1,3,2,2], f[1,3,2,2])",
    "linalg.det(f[2,30,2,2])",
    "linalg.lu(f[30,3,3])",
    "prod(f[300])",
    "prod(f[2,300,3], 1, True)",
    "prod(f[60,5])",
    "prod(i[3,300], 1)",
    "cumprod(f[400], 0)",
    "cumprod(f[400,9], 0)",
    "cumprod(i[2,400], 1)",
    "histogram(f[100,4], 5)",
    "histogram(f[300], 4, -1, 1, f[300], True)",
    "histogram(i[310], 21, -9, 12)",
    "histogramdd(f[150,2], [2,3], [-1,1,0,2], weights=f[150])",
    "unique(f[300], True, True, True)",
    "unique(i[150,2], True, True, True, 0)",
    "unique(f[3,300], True, True, True, 1)",
    "isin(i[300], i[4])",
    "cast(f[3,100], 'bool')",
    "frexp(f[3,100])",
    "F.hinge_embedding_loss(f[3,100], f[3,100], reduction='none')",
    "Tensor.__setitem__(f[4,200], (slice(1,3), slice(20,150,3)), f[2,44])",
    "Tensor.__setitem__(f[200,4], (slice(170,9,-2), slice(1,3)), f[81,2])",
    "Tensor.__setitem__(f[3,200], (slice(2), slice(None,None,-1)), f[2,200])",
    "slice_scatter(f[3,200], f[3,2], [1], [2], [6], [2])",
    "Tensor.fill_diagonal_(f[101,3], 4, 0, True)",
    "Tensor.fill_diagonal_(f[102,3], 4, 2, True)",
    "Tensor.fill_diagonal_(f[103,3], 4, -1, True)",
    "cumsum(i[2,2,200])",
    "searchsorted(f[2,5], f[2,300])",
    "tensordot(f[1,100,3,2], f[101,1,3], [[0,1,2],[0,1,2]])",
]
TIED = [
    "sort(f[2,300], 1, True)",
    "argsort(i[2,300], 1, stable=True)",
    "argsort(i[300,2], 0, True, True)",
    "median(f[40,50])",
    "F.adaptive_max_pool1d(f[1,2,200], 2)",
    "cummax(f[2,300], 1)",
    "cummin(f[300,2], 0)",
    "cummax(i[300,3])",
    "unique_consecutive(i[300], True, True)",
    "unique_consecutive(i[150,2], True, True, 0)",
]
"""Elements that repeat are picked, so there is no sample of the gradient."""
SORTED = [
    "searchsorted(f[100,5], f[100,3])",
    "searchsorted(i[2,60,5], i[2,60,3], right=True)",
    "searchsorted(f[500], f[2,9])",
    "searchsorted(f[500], f[400], right=True)",
    "searchsorted(i[2,500], i[2,300])",
    "bucketize(f[], f[500])",
]
"""The largest input must stay in order."""


def compared_with_whole(line, order=2, count=10**4):
    """The number of elements in each sample."""
    request = Request(line, order, sample=count)
    problem = sampled(deferred(request))
    with deferring():
        found = problem.estimates()
    whole = prepare(request, given={name: np.asarray(data) for name, data in problem.data.items()}).estimates()
    for quantity, sample in problem.samples.items():
        rows = whole[quantity].reshape(problem.whole[quantity].size, -1)
        close = {"rtol": 1e-9, "atol": 1e-9 * np.abs(rows).max(initial=0, where=np.isfinite(rows)) + 1e-12}
        name = problem.name(quantity)
        own = found[quantity].reshape(-1, rows.shape[1])
        np.testing.assert_allclose(own, rows[sample.positions], err_msg=name, **close)
        first = sample.classes_of(np.arange(len(rows)))[0]
        covered = np.isin(first, sample.positions)
        np.testing.assert_allclose(rows[first[covered]], rows[covered], err_msg=name, **close)
    return {problem.name(quantity): len(sample.picks) for quantity, sample in problem.samples.items()}


@pytest.fixture
def never_filled(monkeypatch):
    """An operator that made a whole input would run out of memory at the real size."""
    fill = lazy.Lazy.__array__

    def guarded(self, *arguments, **options):
        assert self.size <= 200 or not limits.is_deferring()
        return fill(self, *arguments, **options)

    monkeypatch.setattr(lazy.Lazy, "__array__", guarded)


@pytest.mark.parametrize("line", LINES + SORTED)
def test_a_sample_has_the_values_of_the_whole(miniature, never_filled, line):
    assert all(compared_with_whole(line_of(line)).values())


def kernel(line, wraps):
    """The rounded reference of the whole. With `wraps`, the end of the largest input is read from its start."""

    def run(job):
        tensors = [np.array(x) for x in job.tensors]
        if wraps:
            flat = max(tensors, key=np.size).reshape(-1)
            flat[-len(flat) // 3 :] = flat[: -(-len(flat) // 3)].copy()
        given = dict(enumerate(tensors)) | {f"cotangent.{k}": np.asarray(g) for k, g in job.cotangents.items()}
        with limits.not_deferring():
            whole = prepare(Request(line, 1), given=given)
        exact = {q: (estimate if dtypes.is_floating(x.dtype) else values)(x) for q, x in whole.quantities.items()}
        return Outcome({q: dtypes.rounded(value, whole.quantities[q].dtype) for q, value in exact.items()})

    return FunctionSubject("wraps" if wraps else "sound", run)


@pytest.mark.parametrize("line", LINES + TIED)
def test_an_index_that_wraps_around_is_caught(miniature, line):
    line = in_dtype(line_of(line), "float32")
    record = gradoracle.arbitrate(line, order=1, sample=10**4, subjects=[kernel(line, False), kernel(line, True)])
    assert record.blame == ["wraps"], record.reason
    assert record.checks[0].subjects["sound"].status == "correct"


@pytest.mark.parametrize("line", [line for line in LINES if "max" in line or "topk" in line or "conv2d(" in line])
def test_the_same_routes_serve_data_that_do_not_repeat(miniature, monkeypatch, line):
    monkeypatch.setattr(tiling, "_is_huge", lambda shape: False)
    line = in_dtype(line_of(line), "float32")
    record = gradoracle.arbitrate(line, order=1, sample=250, subjects=[kernel(line, False), kernel(line, True)])
    assert "data" not in record.extra
    assert record.blame == ["wraps"], record.reason


@pytest.mark.parametrize("line", TIED)
def test_ranks_within_a_row_that_repeats(miniature, never_filled, line):
    counts = compared_with_whole(line_of(line), order=1)
    assert counts["out.0"]
    assert not counts.get("grad.x")


@pytest.mark.parametrize("text", ["mode(i[2,300], 1)", "mode(f[400,2], 0)", "cummin(f[2,300], 1)", "prod(f[2,300], 1)"])
def test_torch_agrees_along_a_row_that_repeats(miniature, never_filled, text):
    pytest.importorskip("torch")
    record = gradoracle.arbitrate(line_of(text), order=0, sample=10**4, subjects="torch")
    assert record.extra["data"] == "tiled"
    assert record.checks[0].subjects["torch"].status == "correct"
    assert record.verdict in ("pass", "convention"), record.reason


def test_a_search_whose_midpoint_overflows_is_caught(miniature):
    def search(width):
        def run(job):
            sequence, needles = job.tensors[0], np.asarray(job.tensors[1])
            low, high = np.zeros(needles.shape, np.int64), np.full(needles.shape, len(sequence))
            for _ in range(11):
                middle = ((low + high) % 2**width // 2).clip(max=len(sequence) - 1)
                is_after = (sequence[middle] < needles) & (low < high)
                low, high = np.where(is_after, middle + 1, low), np.where(is_after | (low >= high), high, middle)
            return Outcome({Quantity("out", 0): low})

        return FunctionSubject(f"{width} bits", run)

    line = 'paddle.searchsorted(Tensor([513],"float16"), Tensor([2],"float16"))'
    record = gradoracle.arbitrate(line, order=0, sample=100, subjects=[search(32), search(9)])
    assert record.blame == ["9 bits"], record.reason
