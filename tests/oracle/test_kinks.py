"""A large tensor is screened by its range before its elements are searched for kinks."""

import numpy as np
import pytest

import gradoracle
from gradoracle.oracle import kinks


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
@pytest.mark.parametrize(
    ("odd", "on_kink", "searched"),
    [(9.0, False, False), (10.0, True, True), (11.0, False, True), (np.nan, False, True)],
)
def test_one_element_at_a_threshold_is_found(monkeypatch, dtype, odd, on_kink, searched):
    searches, certify = [], kinks.certify
    monkeypatch.setattr(kinks, "certify", lambda *args: searches.append(args) or certify(*args))
    x = np.random.default_rng(0).uniform(-4, 4, 5000).astype(dtype)
    x[1234] = odd
    truth = gradoracle.reference("paddle.nn.functional.softplus", x, beta=2, threshold=20, order=1)
    assert np.flatnonzero(truth.marks("grad.x").get("convention", [])).tolist() == [1234] * on_kink
    assert bool(searches) == searched
