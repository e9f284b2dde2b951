"""Tensors on a card stay there. JAX's CPU device stands in for the card."""

import itertools

import numpy as np
import pytest

import gradoracle
from gradoracle.judging import fused, in_place
from gradoracle.oracle.budget import compiled
from gradoracle.oracle.resources.limits import memory_limit
from gradoracle.oracle.tiers.backends import xla
from gradoracle.oracle.tiers.backends.resident import Resident
from gradoracle.testing import check_gradients

DATA = np.random.default_rng(0).normal(size=(512, 512)).astype(np.float32)


@pytest.fixture
def card(monkeypatch):
    monkeypatch.setattr(in_place, "platform_of", lambda tensor: "gpu")
    monkeypatch.setattr(fused, "_engines", lambda *_: [compiled.OnJax(xla.find("cpu"), 2**17, True)])


def tensor_and_sine(framework):
    module = pytest.importorskip("jax.numpy" if framework == "jax" else framework)
    return getattr(module, {"torch": "tensor", "paddle": "to_tensor", "jax": "array"}[framework])(DATA), module.sin


@pytest.mark.parametrize("framework", ["torch", "paddle", "jax"])
def test_check_gradients_copies_nothing_from_the_card(framework, card, monkeypatch):
    x, sine = tensor_and_sine(framework)
    monkeypatch.setattr(Resident, "block", lambda *_: pytest.fail("a tensor was copied to the host"))
    record = check_gradients(sine, "paddle.sin", x)
    assert (record.verdict, record.backend, len(record.checks)) == ("pass", "jax:cpu", 4)


@pytest.mark.parametrize("memory", [None, 150 * DATA.size], ids=["whole", "sampled"])
def test_a_fault_that_shows_in_one_run_alone_is_blamed(card, memory):
    x, sine = tensor_and_sine("torch")
    runs = itertools.count()
    with memory_limit(memory), pytest.raises(AssertionError, match=r"^fault: .* out\.0"):
        check_gradients(lambda x: sine(x) * (1 if next(runs) else 1.001), "paddle.sin", x, order=1)


def test_a_kernel_that_works_in_place_leaves_the_callers_tensor_alone(card):
    x, _ = tensor_and_sine("torch")

    def kernel(x):
        x.data.sin_()
        return x * 1

    assert check_gradients(kernel, "paddle.sin", x, order=0).verdict == "pass"
    assert np.array_equal(x.numpy(), DATA)


def test_a_card_that_jax_cannot_use_is_read_through_the_host(monkeypatch):
    x, sine = tensor_and_sine("torch")
    monkeypatch.setattr(type(x), "__dlpack_device__", lambda _: (2, 0))
    monkeypatch.setattr(xla, "find", lambda platform: None)
    line = 'paddle.sin(Tensor([512,512],"float32"))'
    assert gradoracle.judge_tensors(line, {"in.x": x, "out.0": sine(x)}).verdict == "pass"
    assert check_gradients(sine, "paddle.sin", x, order=1).verdict == "pass"


def test_a_streamed_verdict_needs_no_room_for_a_whole_reference():
    x, sine = tensor_and_sine("torch")
    with memory_limit(40 * DATA.size):
        line = 'paddle.sin(Tensor([512,512],"float32"))'
        assert gradoracle.judge_tensors(line, {"in.x": x, "out.0": sine(x)}).verdict == "pass"
