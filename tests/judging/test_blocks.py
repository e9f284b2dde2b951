"""Batches give the summaries of their blocks, and strips those of the whole row."""

import numpy as np
import pytest

from gradoracle.cases.build import prepare
from gradoracle.cases.calls import case_of
from gradoracle.judging import fused
from gradoracle.oracle import dtypes
from gradoracle.oracle.budget import compiled, strips
from gradoracle.oracle.budget.summaries import OnNumPy
from gradoracle.oracle.tiers.backends import xla
from gradoracle.records import Request


def rounded_truth(problem):
    return {q: dtypes.rounded(x, problem.quantities[q].dtype) for q, x in problem.estimates().items()}


def summarised(problem, results, engine, monkeypatch):
    monkeypatch.setattr(fused, "_engines", lambda *_: [engine])
    found = fused._summarised(problem, {q: {"kernel": x} for q, x in results.items()}, "cpu", 0)
    return found and [summary for (summary,) in found.summaries]


def assert_as_on_numpy(problem, engine, monkeypatch, block=2**30):
    results = rounded_truth(problem)
    cut, whole = (summarised(problem, results, each, monkeypatch) for each in (engine, OnNumPy(block)))
    for ours, theirs in zip(cut, whole, strict=True):
        assert ours.worst == pytest.approx(theirs.worst, rel=0.1)
        assert ours[2:] == pytest.approx(theirs[2:], rel=1e-3)
        for part in ("rows", "columns"):
            mine, other = getattr(ours.tally, part), getattr(theirs.tally, part)
            assert np.array_equal(mine[0], other[0])
            # The allowance for a sum's order depends a little on how its parts are grouped.
            ratios = np.sqrt((mine[4] + 1) / (other[4] + 1))
            assert np.median(ratios) == pytest.approx(1, abs=0.02)
            np.testing.assert_allclose(ratios, 1, rtol=0.3)
    return cut, whole


def posed(line):
    return prepare(Request(line.replace("F.", "paddle.nn.functional."), 1))


def in_batches(size):
    return compiled.OnJax(xla.find("cpu"), size, False)


@pytest.mark.parametrize(
    "line",
    [
        'F.silu(Tensor([21001],"float16"))',
        'F.softmax(Tensor([20,700],"bfloat16"), 0)',
        'F.softmax(Tensor([3,701,8],"float32"))',
        'F.layer_norm(Tensor([629,32],"float32"), [32], Tensor([32],"float32"), Tensor([32],"float32"))',
    ],
)
def test_whole_batches_a_short_one_and_the_rows_left_over(line, monkeypatch):
    batches, lengthened = [], compiled.lengthened
    monkeypatch.setattr(compiled, "lengthened", lambda *args: batches.append(args) or lengthened(*args))
    cut, whole = assert_as_on_numpy(posed(line), in_batches(2048), monkeypatch, block=512)
    assert batches
    for ours, theirs in zip(cut, whole, strict=True):
        assert np.array_equal(ours.tally.tiles[0], theirs.tally.tiles[0])


def test_a_fault_is_seen_in_each_block_of_a_batch(monkeypatch):
    problem = posed('paddle.tanh(Tensor([629,32],"float32"))')
    results = rounded_truth(problem)
    out = next(iter(results))
    for row in range(0, 629, 13):
        spoilt = results[out].copy()
        spoilt[row, 5] += 1e-3
        ours = summarised(problem, results | {out: spoilt}, in_batches(2048), monkeypatch)[0]
        assert ours.worst > 1
        assert np.argmax(ours.tally.rows[2]) == row


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_batch_with_a_subnormal_number_goes_to_numpy(dtype, monkeypatch):
    x = np.ones((629, 32))
    x[100, 3] = 2.0**-130
    problem = prepare(Request("", 0), *case_of("paddle.scale", [dtypes.rounded(x, dtype), 2.0**100], {}))
    (out,) = problem.quantities
    for flushed in (False, True):
        result = dtypes.rounded(np.where((x < 1) & flushed, 0, x * 2.0**100), dtype)
        (ours,) = summarised(problem, {out: result}, in_batches(2048), monkeypatch)
        assert (ours.worst > 1) == flushed


def test_batches_know_the_order_of_a_sums_terms(monkeypatch):
    x = np.sort(np.random.default_rng(0).normal(size=(2000, 32)).astype(np.float32), 0)
    problem = prepare(Request("", 0), *case_of("paddle.sum", [x, 0], {}))
    assert_as_on_numpy(problem, in_batches(2048), monkeypatch)


@pytest.mark.parametrize(
    "line",
    [
        'F.conv2d(Tensor([3,11,12,12],"float32"), Tensor([4,11,3,3],"float32"), Tensor([4],"float32"), padding=1)',
        'F.conv2d(Tensor([3,11,20,20],"bfloat16"), Tensor([6,11,3,3],"bfloat16"), stride=2)',
        'F.conv2d_transpose(Tensor([3,4,12,12],"float32"), Tensor([4,11,3,3],"float32"), Tensor([11],"float32"))',
    ],
)
def test_a_large_row_in_strips(line, monkeypatch):
    cuts, narrowed = [], strips.narrowed
    monkeypatch.setattr(strips, "narrowed", lambda *args: cuts.append(args) or narrowed(*args))
    assert_as_on_numpy(posed(line), OnNumPy(1000), monkeypatch)
    assert cuts


def test_a_product_that_is_one_block_is_compared_in_bands(monkeypatch):
    problem = posed('paddle.matmul(Tensor([100,90],"float32"), Tensor([90,95],"float32"))')
    cut, whole = assert_as_on_numpy(problem, OnNumPy(1000), monkeypatch)
    for ours, theirs in zip(cut, whole, strict=True):
        for mine, other in zip(ours.tally, theirs.tally, strict=True):
            np.testing.assert_allclose(mine, other, rtol=1e-3, atol=1e-3 * np.abs(other).max())


def test_bands_of_a_block_that_is_one_column(monkeypatch):
    assert_as_on_numpy(posed('F.softmax(Tensor([5000,3],"float32"), 0)'), OnNumPy(1000), monkeypatch)
