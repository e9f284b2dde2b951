"""A case's tensors are freed with its result. A garbage collection may be long in coming, and they may be huge."""

import gc
import weakref

import numpy as np
import pytest

import gradoracle
from gradoracle.adapters.subjects.in_process import FunctionSubject
from gradoracle.adapters.subjects.job import Outcome
from gradoracle.cases import calls
from gradoracle.oracle.quantity import Quantity


@pytest.mark.parametrize("api", ["paddle.tanh", "torch.tanh"])
@pytest.mark.parametrize("what", ["reference", "arbitrate"])
def test_nothing_waits_for_the_garbage_collector(api, what, monkeypatch):
    subject = FunctionSubject("numpy", lambda job: Outcome({Quantity("out", 0): np.tanh(job.tensors[0])}))
    options = {"subjects": [subject], "order": 0} if what == "arbitrate" else {}
    monkeypatch.setattr(calls, "MOST_COPIED_BYTES", 0)
    getattr(gradoracle, what)(api, np.ones(3, np.float32), **options)
    x = np.linspace(-1, 1, 3000, dtype=np.float32)
    alive = weakref.ref(x)
    gc.disable()
    try:
        getattr(gradoracle, what)(api, x, **options)
        del x, subject, options
        assert alive() is None
    finally:
        gc.enable()
