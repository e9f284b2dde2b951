"""Every named algorithm equals the definition, in its values and in its derivatives of both orders."""

import importlib.util

import numpy as np
import pytest
from flint import arb, ctx
from numpy.lib.stride_tricks import sliding_window_view

import gradoracle
from gradoracle.cases.build import prepare
from gradoracle.formulas import spectra
from gradoracle.formulas.shared.algorithms import ALL
from gradoracle.oracle import dtypes
from gradoracle.oracle.evaluate import evaluate
from gradoracle.oracle.tiers.arb import Arb
from gradoracle.records import Request
from planted import kernel
from walk import EXAMPLES, line_of

EDGES = [
    line_of(text)
    for text in (
        'prod(Tensor([2,3],"float64",values=[2,0,-3,0,0,5]), 1)',
        'cumprod(Tensor([5],"float64",values=[2,-3,0,5,0]), 0)',
        "prod(c[3])",
        'copysign(Tensor([3],"float64",values=[0,2,-3]), f[2,3])',
        'polar(Tensor([3],"float64",values=[0,2,3]), f[3])',
        "tan(c[2])",
        "tanh(c[2])",
        "expm1(c[2])",
        'logcumsumexp(Tensor([4],"float64",values=[-90,1,70,2]), 0)',
        "F.conv2d(f[1,2,3,5], f[2,1,1,3], f[2], padding=[0,1,1,2], groups=2)",
        "F.conv1d(f[2,1,7], f[2,1,5])",
        "F.conv1d_transpose(f[1,4,3], f[4,2,3], padding=1, groups=2)",
        "F.conv1d_transpose(f[1,1,3], f[1,2,2], stride=3, padding=3, output_padding=2, dilation=2)",
        'F.ctc_loss(f[5,2,3], Tensor([2,2],"int32",values=[1,1,2,0]), i[2]=[4,2], i[2]=[2,0], reduction="sum")',
        'F.rnnt_loss(f[2,4,3,3], Tensor([2,2],"int32",values=[1,2,2,0]), i[2]=[3,2], i[2]=[1,0])',
        "linalg.qr(f[2,3])",
        "linalg.matrix_power(c[2,2], -5)",
        "linalg.householder_product(c[4,3], c[2])",
    )
]
LINES = [example.values[0] for example in EXAMPLES] + EDGES
MOST_ELEMENTS = 40
"""Larger examples take the same steps, and Arb is slow."""


@pytest.fixture(scope="module", autouse=True)
def few_vectors_are_many():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spectra, "MANY_VECTORS", 1)
        yield


@pytest.fixture(scope="module")
def users():
    """For each algorithm, the problems that ask about it."""
    found = {}
    for line in LINES:
        problem = prepare(Request(line))
        for algorithm in problem.algorithms:
            found.setdefault(algorithm, []).append(problem)
    return found


def exactly(problem):
    floating = [q for q, tensor in problem.quantities.items() if dtypes.is_floating(tensor.dtype)]
    return dict(zip(floating, evaluate([problem.nodes[q] for q in floating], Arb()), strict=True))


def worth_proving(problems):
    """The small ones, and each operator's smallest."""
    seen = set()
    for problem in sorted(problems, key=size):
        name = problem.call.operator.name
        if name not in seen or problem.request.case in EDGES or size(problem) <= MOST_ELEMENTS:
            yield problem
        seen.add(name)


def size(problem):
    return sum(slot.size for slot in problem.slots)


def test_the_table_lists_the_algorithms_that_formulas_ask_about(users):
    assert set(users) == set(ALL)
    assert len({algorithm.name for algorithm in ALL}) == len(ALL)


@pytest.mark.parametrize("algorithm", ALL, ids=lambda algorithm: algorithm.name)
def test_an_algorithm_equals_the_definition(algorithm, users):
    """To 200 bits at random points: analytic functions that agree there are the same."""
    for problem in worth_proving(users[algorithm]):
        with ctx.workprec(320):
            defined, computed = exactly(problem), exactly(problem.read_as(algorithm))
            assert defined.keys() == computed.keys()
            for quantity, truth in defined.items():
                assert truth.shape == computed[quantity].shape
                for a, b in zip(np.ravel(truth), np.ravel(computed[quantity]), strict=True):
                    close = abs(arb(a) - arb(b)) < arb(2) ** -200 * (1 + abs(arb(a)))
                    assert close or not arb(a).is_finite(), (problem.request.case, problem.name(quantity), a, b)


# Lavin and Gray's F(4, 3), from "Fast Algorithms for Convolutional Neural Networks".
OF_INPUT = np.float32(
    [[4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0], [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0],
     [0, 4, 0, -5, 0, 1]]
)  # fmt: skip
OF_FILTER = np.float32([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
OF_PRODUCTS = np.float32([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])


def by_winograd(x, w):
    tiles = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (6, 6), (2, 3))[:, :, ::4, ::4]
    mixed = np.einsum("ncijab,fcab->nfijab", OF_INPUT @ tiles @ OF_INPUT.T, OF_FILTER @ w @ OF_FILTER.T)
    return (OF_PRODUCTS @ mixed @ OF_PRODUCTS.T).swapaxes(3, 4).reshape(x.shape)


def by_fft(x, w):
    size = [n + 2 for n in x.shape[2:]]
    spectrum = np.einsum("nchw,fchw->nfhw", np.fft.rfft2(x, size), np.fft.rfft2(w[:, :, ::-1, ::-1], size))
    return np.fft.irfft2(spectrum, size)[:, :, 1:-1, 1:-1].astype(np.float32)


@pytest.mark.parametrize("convolve", [by_winograd, by_fft])
@pytest.mark.parametrize("leak", [0, 0.01])
def test_a_transform_may_round_in_a_window_of_zeros_and_no_more(convolve, leak):
    """As kernels do, the gradient is another convolution by the same transform."""
    rng = np.random.default_rng(0)
    x, g = (np.float32(rng.standard_normal((2, 4, 16, 16)) * (rng.random((16, 16)) < 0.15)) for _ in range(2))
    w = np.float32(rng.standard_normal((4, 4, 3, 3)))
    subject = kernel(
        lambda x, w: convolve(x, w) + np.float32(leak),
        lambda g, x, w: [convolve(g, w.swapaxes(0, 1)[:, :, ::-1, ::-1]) + np.float32(leak), None],
    )
    record = gradoracle.arbitrate(
        "paddle.nn.functional.conv2d", x, w, padding=1, order=1, cotangent=g, subjects=[subject]
    )
    for finding in (check.subjects["planted"] for check in record.checks[:2]):
        assert finding.blamed if leak else (finding.status == "correct" and finding.extra["algorithm"]), finding


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="Torch is not installed")
def test_six_squarings_and_their_two_pull_backs_are_not_blamed():
    record = gradoracle.arbitrate(line_of("linalg.matrix_power(x=f[3,2,10,10], n=64)"), seed=7, subjects=["torch"])
    assert record.verdict == "pass", record.reason
