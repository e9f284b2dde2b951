"""Correct rounding where it is hard, and the Python API."""

import math
import subprocess
import sys
from fractions import Fraction

import ml_dtypes
import mpmath
import numpy as np
import pytest

import gradoracle
from gradoracle.formulas import elementary
from gradoracle.oracle import certify, dtypes
from gradoracle.oracle.pullback import pull_back
from gradoracle.oracle.tensor import Tensor, constant, values


def ones(api, *args, **kwargs):
    arrays = [np.array(arg) if isinstance(arg, list) else arg for arg in args]
    return gradoracle.reference(f"paddle.{api}", *arrays, cotangent="ones", direction="ones", **kwargs)


def test_huge_arguments():
    with mpmath.workprec(1500):
        expected = [float(mpmath.sin(x)) for x in (1e18, 1e300)]
    assert ones("sin", [1e18, 1e300])["out.0"].tolist() == expected


def test_subnormal_results_and_inputs():
    with mpmath.workprec(200):
        expected = float(int(mpmath.nint(mpmath.exp(-740) * 2**1074)) * Fraction(1, 2**1074))
    assert ones("exp", [-740.0])["out.0"].tolist() == [expected]
    assert ones("sin", [5e-324])["grad2.x"].tolist() == [-5e-324]


def test_midpoints_round_to_even():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(1, 2, 5000), rng.uniform(1, 2, 5000)
    reference = ones("add", x, y)
    assert np.array_equal(reference["out.0"], x + y)
    assert not reference.marks("out.0")


def test_sums_are_exact_under_cancellation():
    terms = [1e300, 1.0, -1e300, 2.0**-60, 1e-300]
    assert ones("sum", terms)["out.0"] == math.fsum(terms)


def test_a_zero_by_cancellation_is_plus_zero():
    reference = ones("nn.functional.softmax", [0.3, -0.7, 1.7])
    assert reference["grad.x"].tobytes() == bytes(24)
    assert not reference.marks("grad.x")


def test_only_forward_zeros_keep_their_sign():
    reference = ones("multiply", [-0.0, 0.0], [2.0, -3.0])
    assert np.signbit(reference["out.0"]).all()
    assert not np.signbit(reference["grad.y"]).any()


def test_a_structural_zero_stays_zero_under_an_infinite_slope():
    x = constant(np.array([0.0, 4.0]))
    (gradient,) = pull_back([(elementary.sqrt(x)[1].re, constant(1.0).re)], [x.re])
    assert values(Tensor("float64", gradient)).tolist() == [0, 0.25]


def test_infinite_inputs_give_limits():
    reference = ones("nn.functional.silu", [-math.inf, math.inf])
    assert reference["out.0"].tolist() == [0, math.inf]
    assert reference["grad.x"].tolist() == [0, 1]
    assert ones("nn.functional.softmax", [-math.inf, 1.0])["out.0"].tolist() == [0, 1]


def test_derivatives_outside_the_domain_are_marked():
    reference = ones("log", [-1.0, 2.0])
    assert np.isnan(reference["out.0"][0])
    assert reference.marks("grad.x")["undefined"].tolist() == [True, False]


def test_what_no_tier_settles_is_marked(monkeypatch):
    monkeypatch.setattr(certify, "MOST_ARB_WORK", 0)
    reference = ones("nn.functional.softmax", [0.3, -0.7, 1.7])
    assert reference.marks("grad.x")["uncertified"].all()
    assert (np.abs(reference["grad.x"]) <= reference.bound("grad.x")).all()


def test_the_log_determinant_of_a_singular_matrix():
    matrices = [[[1.0, 2.0], [2.0, 4.0]], [[1e-200, 0.0], [0.0, -1e-200]]]
    sign, logarithm = ones("linalg.slogdet", matrices, order=0)["out.0"]
    assert sign.tolist() == [0, -1]
    assert logarithm.tolist() == [-math.inf, pytest.approx(2 * math.log(1e-200))]


def test_integers_are_exact_beyond_float64():
    assert ones("add", [2**62 + 1], [2])["out.0"].tolist() == [2**62 + 3]


def test_complex_gradients_follow_the_conjugate_convention():
    reference = gradoracle.reference(
        "paddle.multiply", np.array([1 + 2j]), np.array([3 - 1j]), order=1, cotangent=np.array([1j])
    )
    assert (reference["out.0"][0], reference["grad.x"][0]) == (5 + 5j, 1j * (3 + 1j))


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_zero_dimensional_and_empty_tensors(shape):
    reference = ones("acos", np.zeros(shape))
    assert [value.shape for value in reference.values()] == [shape] * 4


def test_the_bounded_tier_contains_the_truth():
    x = np.random.default_rng(0).uniform(-1, 1, 1000)
    exact, bounded = ones("acos", x), ones("acos", x, precision="bounded")
    for name in exact:
        assert (np.abs(exact[name] - bounded[name]) <= bounded.bound(name) + exact.bound(name)).all()
        assert np.median(bounded.bound(name) / np.abs(exact[name])) < 1e-13


def test_narrowing_rounds_once():
    """The exact sum is just above a float32 midpoint, and its float64 is the midpoint itself."""
    reference = ones("add", [1 + 2.0**-24], [2.0**-80])
    assert reference["out.0"].astype(np.float32) == 1
    assert reference.rounded("out.0", "float32") == np.float32(1 + 2.0**-23)
    assert dtypes.rounded(1 + 2.0**-8 + 2.0**-40, "bfloat16") == 1 + 2.0**-7


def test_data_depend_on_the_seed_and_the_case_alone():
    def drawn(line, seed=0):
        return gradoracle.reference(line, seed=seed)["grad2.x"].tobytes()

    line = 'paddle.acos(Tensor([5],"float32"), )'
    assert drawn(line) == drawn("paddle.acos( Tensor([5], 'float32'))") != drawn(line, seed=1)


def test_tensors_of_any_library():
    x = np.array([0.25, -0.5], ml_dtypes.bfloat16)
    expected = ones("acos", x)["grad2.x"].tolist()
    assert ones("acos", x.view(np.uint16))["grad2.x"].tolist() == expected
    assert ones("acos", pytest.importorskip("jax.numpy").asarray(x))["grad2.x"].tolist() == expected
    torch = pytest.importorskip("torch")
    tensor = torch.tensor([0.25, -0.5], dtype=torch.bfloat16, requires_grad=True)
    assert ones("acos", tensor)["grad2.x"].tolist() == expected


def test_a_reference_imports_no_framework_and_changes_no_setting():
    script = """
import sys, gradoracle
gradoracle.reference('paddle.acos(Tensor([5],"float64"))')
assert not {"torch", "paddle", "jax"} & set(sys.modules)
assert gradoracle.reference('paddle.acos(Tensor([1000000],"float64"))', order=0).backend.startswith("jax")
import jax
assert not {"torch", "paddle"} & set(sys.modules) and not jax.config.jax_enable_x64
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_nan_that_only_our_formula_gives_is_marked():
    line = 'paddle.nn.functional.interpolate(Tensor([1,1,2],"float64",values=[inf,1]), [3], mode="linear")'
    reference = gradoracle.reference(line, order=0)
    assert np.isnan(reference["out.0"]).any()
    np.testing.assert_array_equal(reference.marks("out.0")["undefined"], np.isnan(reference["out.0"]))
    assert gradoracle.reference("paddle.log", np.array([-1.0]), order=0).marks("out.0") == {}


@pytest.mark.parametrize("precision", ["exact", "bounded"])
@pytest.mark.parametrize("size", [30_000, 250_000])
@pytest.mark.parametrize("special", [-0.0, -np.nan, 2.0, 1.0])
def test_one_special_element_among_many_blocks_is_as_it_is_alone(special, size, precision):
    x = np.linspace(0.1, 0.9, size)
    x[size * 2 // 3] = special
    many, alone = (
        gradoracle.reference("paddle.asin", data, cotangent="ones", direction="ones", precision=precision)
        for data in (x, np.array([special]))
    )
    for name in alone:
        ours, theirs = many[name][size * 2 // 3], alone[name][0]
        assert ours.tobytes() == theirs.tobytes() or (theirs != 0 and abs(ours / theirs - 1) < 1e-15)
        assert np.isfinite(many.bound(name)).all()
