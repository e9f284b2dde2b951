"""Large matrices are judged by LAPACK's results and their residuals, and blamed only by a certified reference."""

import numpy as np
import pytest

from gradoracle.adapters.subjects.in_process import FunctionSubject
from gradoracle.adapters.subjects.job import Outcome
from gradoracle.cases.build import prepare
from gradoracle.formulas import spectra
from gradoracle.judging.run import arbitrate_case
from gradoracle.oracle import dtypes
from gradoracle.oracle.matrix import function
from gradoracle.oracle.matrix.systems import Solve
from gradoracle.oracle.matrix.triangular import Cholesky
from gradoracle.oracle.quantity import Quantity
from gradoracle.records import Request

GRAD = Quantity("grad", 0)


@pytest.fixture(autouse=True)
def all_are_large(monkeypatch):
    monkeypatch.setattr(function, "LEAST_CHECKED", 100)


def line(name, dtype="float32", side=110):
    matrix = f'Tensor([{side},{side}],"{dtype}")'
    return f"paddle.linalg.{name}({matrix}{f', {matrix}' * (name == 'solve')})"


def kernel(problem, factor=1.0):
    results = problem.estimates()
    results[GRAD] = results[GRAD] * factor
    joined = {q: x[..., 0] + 1j * x[..., 1] if problem.quantities[q].is_complex else x for q, x in results.items()}
    rounded = {q: dtypes.rounded(x, problem.quantities[q].dtype) for q, x in joined.items()}
    return FunctionSubject("kernel", lambda job: Outcome(rounded))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [*((name, "float32") for name in ("solve", "cholesky", "lu", "qr", "eigh", "svd")), ("qr", "complex64")],
)
@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "pass"), (1.05, "fault")])
def test_verdicts_by_residuals(name, dtype, factor, verdict):
    request = Request(line(name, dtype), 1)
    record = arbitrate_case(request, [kernel(prepare(request), factor)])
    assert (record.verdict, record.extra) == (verdict, {"reference": "estimated"}), record.reason


def test_float64_is_certified():
    request = Request(line("solve", "float64"), 1)
    assert arbitrate_case(request, [kernel(prepare(request))]).extra == {}


@pytest.mark.parametrize(("name", "primitive"), [("solve", Solve), ("cholesky", Cholesky)])
@pytest.mark.parametrize("agrees", [True, False])
def test_a_faulty_lapack_neither_clears_nor_blames(monkeypatch, name, primitive, agrees):
    request, floats = Request(line(name), 1), primitive.floats
    sound = kernel(prepare(request))
    monkeypatch.setattr(primitive, "floats", lambda *operands: [floats(*operands)[0] * 1.001])
    record = arbitrate_case(request, [kernel(prepare(request)) if agrees else sound])
    assert record.verdict == "undecided"


@pytest.mark.parametrize(("factor", "blamed"), [(1.0, False), (1.5, True)])
def test_a_sign_that_rounding_decides_spoils_no_other_vector(monkeypatch, factor, blamed):
    monkeypatch.setattr(spectra, "MANY_VECTORS", 100)
    request, probe = Request(line("eigh"), 1), np.cos(np.arange(110))
    columns = np.random.default_rng(0).normal(size=(110, 110))
    columns[:, 0] -= probe * (probe @ columns[:, 0]) / (probe @ probe)
    vectors = np.linalg.qr(columns)[0]
    x = vectors * np.linspace(1, 3, 110) @ vectors.T
    given = {0: (x + x.T).astype(np.float32)}
    flip = np.where(np.arange(110), 1, -1).astype(np.float32)
    cotangent = prepare(request, given=given).cotangents[1]
    flipped = prepare(request, given=given | {"cotangent.1": cotangent * flip}).estimates()
    flipped[Quantity("out", 1)] *= flip
    flipped[Quantity("out", 1)][:, 50] *= factor
    subject = FunctionSubject("kernel", lambda job: Outcome({q: y.astype(np.float32) for q, y in flipped.items()}))
    record = arbitrate_case(request, [subject], given=given)
    findings = [check.subjects["kernel"] for check in record.checks]
    assert [finding.blamed for finding in findings] == [False, blamed, False], record.reason
    assert findings[2].extra["algorithm"] == "flipped_vectors"
    flipped[Quantity("out", 1)] = prepare(request, given=given).estimates()[Quantity("out", 1)]
    unflipped = arbitrate_case(request, [subject], given=given)
    assert [check.subjects["kernel"].blamed for check in unflipped.checks] == [False, False, True]
