"""Errors that no single element's budget shows, and shared errors that are no fault."""

import numpy as np
import pytest

import gradoracle
from gradoracle.oracle import dtypes
from gradoracle.oracle.budget import statistics
from gradoracle.oracle.budget.statistics import TILE, Examination, Limits, as_rows, tally
from planted import findings, kernel, truthful

U = 2.0**-8


def spoiling(change):
    return truthful(lambda name, value: change(value.copy()) if name in ("grad.x", "grad.input") else value)


def scaled(factor, place=...):
    def change(value):
        value[place] *= factor
        return value

    return spoiling(change)


def noisy(value):
    return value + 0.05 * value * np.random.default_rng(0).choice([-1, 1], value.shape)


@pytest.mark.parametrize(
    ("subject", "test", "place"),
    [
        (scaled(1.01), "scale", "the whole tensor is too large by 0.01"),
        (scaled(0.95, 7), "scale", "row [7] is too small"),
        (scaled(1.05, np.s_[:, 5]), "scale", "index 5 of axis 1"),
        (scaled(1.05, np.s_[16:32, 32:48]), "scale", "the tile of side 16 at row 16, column 32"),
        (spoiling(noisy), "spread", "the whole tensor"),
    ],
)
def test_errors_within_every_budget_are_found_together(subject, test, place):
    found = findings('paddle.sinh(Tensor([48,256],"bfloat16"))', subject, order=1)["grad.x"]
    assert (found.blamed, found.extra["test"]) == (True, test)
    assert found.budget_used <= 1
    assert place in found.detail


@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (5, 7), (70, 90)])
@pytest.mark.parametrize("limits", [Limits.of(U, True), Limits.of(2.0**-24, False)])
def test_an_exact_result_has_the_resolution_of_the_full_tests(shape, limits):
    y = np.random.default_rng(1).choice([0, 90.0, -300.0, 1e4], shape)
    full = Examination(tally(np, np.zeros(shape), y), shape, limits)
    assert full.passes
    assert statistics.resolution_without_error(y, limits) == pytest.approx(full.resolution)


def test_a_shift_is_found():
    line = 'paddle.nn.functional.layer_norm(Tensor([16,512],"float16"), [512])'
    shifted = truthful(lambda name, value: value + 1.5e-3 * np.abs(value) + 3e-4)
    assert findings(line, shifted, order=0)["out.0"].extra["test"] == "offset"


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64"])
@pytest.mark.parametrize("call", ["exp(X)", "nn.functional.softmax(X)", "matmul(X, X)"])
def test_the_resolution_is_what_the_check_catches(call, dtype):
    line = "paddle." + call.replace("X", f'Tensor([40,40],"{dtype}")')
    resolution = findings(line, truthful(), order=1)["grad.x"].extra["resolution"]
    assert findings(line, scaled(1 + 1.5 * resolution), order=1)["grad.x"].blamed
    assert not findings(line, scaled(1 + resolution / 4), order=1)["grad.x"].blamed


def test_the_roundings_of_one_norm_are_shared_by_all_elements():
    """Under some seeds they add up to more than a constant's rounding could."""

    def normalised(x):
        norm = np.sqrt((x.astype(np.float32) ** 2).sum(keepdims=True).astype(x.dtype))
        return x * (x.dtype.type(1) / norm)

    line, worst = 'paddle.nn.functional.normalize(Tensor([1,1090],"bfloat16"))', 0.0
    statuses = []
    for seed in range(40):
        reference = gradoracle.reference(line, order=0, seed=seed, precision="bounded")
        result, truth = normalised(reference.problem.slots[0].data).astype(np.float64), reference["out.0"]
        worst = max(worst, abs(np.sum(result * truth) / np.sum(truth**2) - 1))
        statuses.append(findings(line, kernel(normalised), order=0, seed=seed)["out.0"].status)
    assert worst > 1.25 * U
    assert set(statuses) <= {"correct", "undecided"}
    assert statuses.count("undecided") <= 2


def in_float32(factor, stored=lambda x: x):
    """RMS norm's gradient from a fused kernel, which may store the reciprocal of the norm."""

    def scale(x):
        return stored(1 / np.sqrt((x.astype(np.float32) ** 2).mean(1, keepdims=True) + np.float32(1e-5)))

    def backward(g, x, w):
        unit, h = x.astype(np.float32) * scale(x), g.astype(np.float32) * w.astype(np.float32)
        return [(factor * scale(x) * (h - unit * (h * unit).mean(1, keepdims=True))).astype(x.dtype)]

    return kernel(lambda x, w: (x.astype(np.float32) * scale(x) * w.astype(np.float32)).astype(x.dtype), backward)


@pytest.mark.parametrize("seed", range(3))
def test_a_fused_kernel_has_too_few_roundings_to_be_1_percent_off_in_a_single_row(seed):
    line = 'torch.rms_norm(Tensor([1,2000],"bfloat16"), [2000], Tensor([2000],"bfloat16",stop_gradient=True), 1e-5)'
    assert findings(line, in_float32(1.01), order=1, seed=seed)["grad.input"].blamed
    sound = in_float32(1.0, lambda x: dtypes.rounded(x, "bfloat16").astype(np.float32))
    assert findings(line, sound, order=1, seed=seed)["grad.input"].status == "correct"


def test_an_error_that_shared_roundings_seldom_reach_is_undecided():
    """Each element has noise of its own, as from a kernel that rounds every step."""
    noise = 1 + U * np.random.default_rng(0).uniform(-1, 1, 2000)
    line = 'torch.rms_norm(Tensor([1,2000],"bfloat16"), [2000], None, 1e-5)'
    found = [findings(line, scaled(k * noise), order=1)["grad.input"] for k in (1.003, 1.009, 1.02)]
    assert [(x.status == "undecided", x.blamed) for x in found] == [(False, False), (True, False), (False, True)]


def test_one_number_is_held_closer_than_its_budget_in_16_bits():
    line = 'paddle.sum(Tensor([3],"bfloat16",values=[50,30,20]))'
    found = findings(line, truthful(lambda name, value: value + 3), order=0)["out.0"]
    assert (found.blamed, found.budget_used < 1) == (True, True)


def test_a_solve_in_16_bits_is_tested_as_a_whole():
    line = 'paddle.linalg.solve(Tensor([16,4,4],"bfloat16"), Tensor([16,4,4],"bfloat16"))'
    assert findings(line, truthful(), order=1)["grad.x"].status == "correct"
    assert findings(line, scaled(1.02), order=1)["grad.x"].extra["test"] == "scale"


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("number", [3.0, 11.5, 23.0, 40.0])
def test_equal_elements_round_alike(number, dtype):
    by_exp2 = kernel(lambda x: np.exp2((x * np.float32(np.log2(np.e))).astype(x.dtype)))
    line = f'paddle.exp(Tensor([400],"{dtype}",values={[number] * 400}))'
    assert not findings(line, by_exp2, order=0)["out.0"].blamed


def test_long_sums_of_equal_terms_may_all_err_one_way():
    sequential = kernel(lambda x: np.cumsum(x, 1)[:, -1])
    terms = np.full((64, 20_000), 0.1, np.float32)
    assert gradoracle.arbitrate("paddle.sum", terms, 1, subjects=[sequential], order=0).verdict == "pass"


def test_independent_errors_raise_no_alarm():
    rng, limits = np.random.default_rng(0), Limits.of(U, True)
    for _ in range(200):
        shape = tuple(rng.integers(1, 40, 2))
        z, y = 0.6 * rng.standard_normal(shape), rng.standard_normal(shape) / (3 * U)
        assert Examination(tally(np, z, y), shape, limits).passes


def test_the_sums_can_be_made_on_jax():
    import jax

    z, y = np.random.default_rng(0).standard_normal((2, 2 * TILE + 5, 37)).astype(np.float32)
    for on_jax, on_numpy in zip(jax.jit(lambda z, y: tally(jax.numpy, z, y))(z, y), tally(np, z, y), strict=True):
        np.testing.assert_allclose(on_jax, on_numpy, atol=1e-3)


def test_strict_is_never_the_more_lenient():
    x = 'Tensor([1,48,1,16],"bfloat16")'
    line = f"paddle.nn.functional.scaled_dot_product_attention({x}, {x}, {x})"
    for factor in (1.03, 1.3):
        subject = truthful(lambda name, value, factor=factor: value * factor if name == "grad.query" else value)
        assert all(findings(line, subject, order=1, strict=strict)["grad.query"].blamed for strict in (False, True))


@pytest.mark.parametrize("shape", [(70,), (3, 5), (40, 33), (5, 7, 20)])
def test_the_short_ways_give_the_same_tally_and_the_same_ruling(shape, monkeypatch):
    rng, limits = np.random.default_rng(3), Limits.of(2.0**-8, True)
    for size in (0.2, 0.5, 0.7, 1.0, 2.0):
        z, y = rng.normal(size=as_rows(shape)) * 0.3, rng.normal(size=as_rows(shape)) * 30
        z[-1, -16:] += size
        quick = tally(np, z, y)
        with monkeypatch.context() as patch:
            patch.setattr(statistics, "_FEW", 0)
            for ours, theirs in zip(quick, tally(np, z, y), strict=True):
                np.testing.assert_allclose(ours, theirs, rtol=1e-10)
        screened, full = (Examination(quick, shape, limits, screened) for screened in (True, False))
        assert (screened.passes, screened.resolution) == (full.passes, full.resolution)
