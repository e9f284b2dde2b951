"""The streamed verdict gives what the full one does, on NumPy and compiled, and never acquits a fault."""

import dataclasses

import jax
import numpy as np
import pytest
import threadpoolctl

import gradoracle
from gradoracle.adapters.subjects.job import Failure, Outcome
from gradoracle.cases.build import prepare
from gradoracle.cases.calls import case_of
from gradoracle.judging import fused
from gradoracle.judging.expected import expected_of
from gradoracle.judging.in_place import judge_tensors
from gradoracle.judging.submission import Submission
from gradoracle.judging.verdict import record_of
from gradoracle.oracle import dtypes
from gradoracle.oracle.budget import compiled, traced
from gradoracle.oracle.budget.summaries import OnNumPy
from gradoracle.oracle.scalar.program import single
from gradoracle.oracle.tiers.backends import xla
from gradoracle.oracle.tiers.backends.blas import one_blas_thread
from gradoracle.oracle.tiers.backends.kernel import Kernel
from gradoracle.oracle.tiers.backends.resident import Resident
from gradoracle.oracle.tiers.interface import Ball
from gradoracle.records import Request

LINES = [
    'F.silu(Tensor([100,70],"float32"))',
    'F.gelu(Tensor([7000],"float16"))',
    'F.softmax(Tensor([3,40,64],"bfloat16"))',
    'F.softmax(Tensor([50,200],"float32"), 0)',
    'F.layer_norm(Tensor([2,50,64],"float32"), [64], Tensor([64],"float32"), Tensor([64],"float32"))',
    'paddle.matmul(Tensor([4,16],"float32"), Tensor([16,500],"float32"))',
    'F.conv2d(Tensor([5,3,8,8],"float32"), Tensor([4,3,3,3],"float32"), Tensor([4],"float32"), padding=1)',
    'F.cross_entropy(Tensor([40,100],"float32"), Tensor([40],"int64"))',
    'F.softmax(Tensor([3,400,5],"float32"), 1)',
    'F.softmax(Tensor([60,49,1],"float32"), 0)',
    'paddle.cumsum(Tensor([1,900,3],"float32"), 1)',
    'paddle.concat([Tensor([40,100],"bfloat16"), Tensor([3,100],"bfloat16")])',
]


def posed(line, order=1):
    problem = prepare(Request(line.replace("F.", "paddle.nn.functional."), order))
    return problem, {q: dtypes.rounded(x, problem.quantities[q].dtype) for q, x in problem.estimates().items()}


def quick(problem, results):
    return fused.passing_record(problem, {"kernel": Submission(Outcome(results))})


def assert_agrees(problem, results):
    record, full = quick(problem, results), record_of(expected_of(problem), {"kernel": Submission(Outcome(results))})
    assert (record.verdict, record.reason) == (full.verdict, full.reason) == ("pass", "kernel is right.")
    for ours, theirs in zip(record.checks, full.checks, strict=True):
        assert (ours.name, ours.index, ours.dtype) == (theirs.name, theirs.index, theirs.dtype)
        assert ours.subjects["kernel"].budget_used == pytest.approx(theirs.subjects["kernel"].budget_used, rel=0.3)
        assert ours.subjects["kernel"].max_ulp == pytest.approx(theirs.subjects["kernel"].max_ulp, rel=1e-3)


def assert_sees_faults(problem, results):
    for quantity, result in results.items():
        for fault in (lambda x: x * 1.5 + 0.1, lambda x: np.nan):
            spoilt = result.copy()
            spoilt.flat[-1] = fault(float(spoilt.flat[-1]))
            assert quick(problem, results | {quantity: spoilt}) is None
        assert quick(problem, results | {quantity: dtypes.rounded(result * 1.03, result.dtype.name)}) is None


@pytest.mark.parametrize("line", LINES)
def test_in_small_blocks_on_numpy(line, monkeypatch):
    monkeypatch.setattr(fused, "_engines", lambda *_: [OnNumPy(1000)])
    problem, results = posed(line)
    assert_agrees(problem, results)
    assert_sees_faults(problem, results)


@pytest.mark.parametrize("line", [LINES[1], LINES[2], LINES[4], LINES[6]])
def test_compiled_as_for_a_gpu(line, monkeypatch):
    """Every block is compiled, and the sums between them stay on the device."""
    monkeypatch.setattr(compiled, "_FEW", 64)
    monkeypatch.setattr(fused, "_engines", lambda *_: [compiled.OnJax(xla.find("cpu"), 2000, True)])
    problem, results = posed(line)
    assert_agrees(problem, results)
    assert_sees_faults(problem, results)


@pytest.mark.parametrize(("shape", "axis"), [((12, 2048), 1), ((384, 64), 0), ((2, 208, 96), 1)])
def test_compiled_sums_know_the_order_of_their_terms(shape, axis, monkeypatch):
    """Sorted terms that cancel have a budget several times that of shuffled ones."""
    monkeypatch.setattr(fused, "_engines", lambda *_: [compiled.OnJax(xla.find("cpu"), 2**20, True)])
    x = np.sort(np.random.default_rng(0).normal(size=shape).astype(np.float32), axis)
    problem = prepare(Request("", 0), *case_of("paddle.sum", [x, axis], {}))
    results = {q: x.cumsum(axis).take(-1, axis) for q in problem.quantities}
    summarised = [fused._summarised(problem, {q: {"kernel": y} for q, y in results.items()}, "cpu", 0)]
    monkeypatch.setattr(fused, "_engines", lambda *_: [OnNumPy()])
    summarised += [fused._summarised(problem, {q: {"kernel": y} for q, y in results.items()}, "cpu", 0)]
    ours, theirs = (found.summaries[0][0].worst for found in summarised)
    assert 0 < ours == pytest.approx(theirs, rel=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_subnormals_are_told_from_zero_and_the_least_normal_number(dtype):
    least = dtypes.smallest_normal(dtype)
    for value in (0.0, -0.0, least, -least, np.inf, np.nan, least / 128, least * -127 / 128):
        x = dtypes.rounded(np.array([1.0, value, -2.0]), dtype)
        assert jax.jit(traced.has_subnormals)([x[:1], x]) == (0 < abs(value) < least)


def test_the_compiled_exponential_holds_at_its_ends():
    x = np.array([-np.inf, -1e300, -800, -700, 0, 700, 800, 1e300, np.inf, np.nan])
    with xla.settings(), np.errstate(over="ignore"):
        ours = jax.jit(traced.STEPS["exp"]).lower(x).compile(compiled._options(["exp"]))(x)
        np.testing.assert_allclose(ours, np.exp(x), rtol=1e-12)


def test_every_compiled_step_is_far_better_than_float32():
    x = np.concatenate([sign * np.geomspace(1e-30, 80, 400) for sign in (1, -1)] + [1 + np.geomspace(1e-7, 1, 50)])
    for op, function in traced.STEPS.items():
        if op in ("add", "sub", "mul", "div", "lt", "le", "eq", "select", "powi"):
            continue
        args = (np.abs(x), x[::-1] / 20) if op in ("pow", "atan2") else (x,)
        with xla.settings(), np.errstate(all="ignore"):
            ours = jax.jit(function).lower(*args).compile(compiled._options([op]))(*args)
            np.testing.assert_allclose(ours, traced.plain.STEPS[op](*args), rtol=1e-11, atol=1e-300, err_msg=op)


def test_reordering_the_sums_of_estimates_leaves_certified_kernels_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("GRADORACLE_CACHE", str(tmp_path))
    monkeypatch.setattr(fused, "_engines", lambda *_: [compiled.OnJax(xla.find("cpu"), 2000, True)])
    assert quick(*posed('paddle.sum(Tensor([9,40],"float32"), 1)', 0))
    add = single("add", 2)
    with np.errstate(all="ignore"):
        (ball,), _ = xla.find("cpu").launch(
            Kernel(add, True, False, False), [Ball(np.full(64, x), None, None) for x in (1.0, 2.0**-70)]
        )
    assert (ball.lo == 2.0**-70).all()


@pytest.mark.parametrize(
    ("api", "low", "high"),
    [("exp", -70, -50), ("exp", 50, 70), ("sum", 1000, 1000.5), ("sum", 1e-30, 2e-30), ("matmul", 1e-13, 2e-13)],
)
def test_variances_that_float32_cannot_hold_or_tell_apart_give_the_same_budgets(api, low, high):
    x = np.random.default_rng(0).uniform(low, high, (400, 400)).astype(np.float32)
    case, given = case_of(f"paddle.{api}", {"exp": [x], "sum": [x, 1], "matmul": [x, x.T]}[api], {})
    problem = prepare(Request("", 0), case, given)
    assert_agrees(problem, {q: x.astype(np.float32) for q, x in problem.estimates().items()})


def test_blas_gets_its_threads_back():
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = threadpoolctl.threadpool_info()
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert threadpoolctl.threadpool_info() != before
        second.__exit__(None, None, None)
        assert threadpoolctl.threadpool_info() == before


def test_a_subject_without_the_kernel_is_no_obstacle_and_a_crash_is():
    problem, results = posed(LINES[0])
    for status, verdict in (("unsupported", "partial"), ("crashed", None)):
        failed = Outcome(failures=dict.fromkeys((0, 1), Failure(status, "no")))
        record = fused.passing_record(problem, {"a": Submission(failed), "b": Submission(Outcome(results))})
        assert (record and record.verdict) == verdict


def test_a_small_error_of_scale_is_within_the_budgets_and_still_no_pass():
    problem, results = posed(LINES[2])
    for factor, within in ((1.02, True), (1.5, False)):
        scaled = {q: dtypes.rounded(x.astype(float) * factor, "bfloat16") for q, x in results.items()}
        assert fused.within_budgets(problem, {"kernel": Submission(Outcome(scaled))}) == within
        assert quick(problem, scaled) is None


def test_what_is_not_plain_is_left_to_the_full_verdict():
    problem, results = posed(LINES[0])
    out, grad = results
    assert quick(problem, results | {grad: None}) is None
    assert quick(problem, results | {out: results[out].astype(np.float64)}) is None
    assert quick(problem, results | {out: results[out].T}) is None
    assert (
        quick(dataclasses.replace(problem, request=dataclasses.replace(problem.request, strict=True)), results) is None
    )
    assert quick(*posed(LINES[0].replace("float32", "float64"))) is None


@pytest.fixture(scope="module")
def torch_tensors():
    torch = pytest.importorskip("torch")
    x, g = (torch.randn(1000, 1000, generator=torch.Generator().manual_seed(seed)) for seed in (0, 1))
    y = x.requires_grad_().tanh()
    return {"in.x": x, "cotangent.0": g, "out.0": y, "grad.x": torch.autograd.grad(y, x, g)[0]}


TANH = 'paddle.tanh(Tensor([1000,1000],"float32"))'


def test_a_frameworks_tensors_are_judged_where_they_are(torch_tensors, monkeypatch):
    monkeypatch.setattr(Resident, "block", lambda *_: pytest.fail("a tensor was copied to the host"))
    record = judge_tensors(TANH, torch_tensors, device="cpu")
    assert (record.verdict, record.backend, record.extra) == ("pass", "jax:cpu", {"reference": "estimated"})
    assert Resident.of(torch_tensors["in.x"]).array.unsafe_buffer_pointer() == torch_tensors["in.x"].data_ptr()


def test_one_wrong_element_in_a_million_is_blamed_against_the_certified_reference(torch_tensors):
    spoilt = torch_tensors["out.0"].detach().clone()
    spoilt[977, 3] += 1e-4
    record = judge_tensors(TANH, {"in.x": torch_tensors["in.x"], "out.0": spoilt}, device="cpu")
    assert (record.blame, record.checks[0].worst["element"], record.extra) == (["kernel"], [977, 3], {})


def test_a_subnormal_input_is_not_read_as_zero():
    x = np.ones(10**6, np.float32)
    x[5] = 1e-39
    line, flushed = 'paddle.scale(Tensor([1000000],"float32"), 1e30)', np.where(x < 1, 0, x * np.float32(1e30))
    assert judge_tensors(line, {"in.x": x, "out.0": x * np.float32(1e30)}).verdict == "pass"
    assert judge_tensors(line, {"in.x": x, "out.0": flushed}).verdict == "fault"


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["out.0"], "without in.x"),
        (["in.x", "grad.x"], "without cotangent.0"),
        (["in.x"], "no result to judge"),
        (["in.x", "y"], "the case has no y"),
    ],
)
def test_tensors_that_do_not_fit_the_case_are_refused(names, message):
    with pytest.raises(gradoracle.CaseError, match=message):
        judge_tensors('paddle.tanh(Tensor([3],"float32"))', dict.fromkeys(names, np.ones(3, np.float32)))
