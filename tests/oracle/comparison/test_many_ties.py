"""Thousands of ties are decided: any order within a run is right, and anything else is wrong."""

import numpy as np
import pytest

import gradoracle
from gradoracle.adapters.subjects.in_process import FunctionSubject
from gradoracle.adapters.subjects.job import Outcome
from gradoracle.formulas import cumulative
from gradoracle.oracle import ordering
from gradoracle.oracle.quantity import Quantity

X = np.random.default_rng(0).integers(0, 1500, (3, 2000)).astype(np.float32)


def statuses(orders, spoil=lambda gradient: None, x=X):
    """Of a sort whose gradients are the mean of those of several orders."""

    def run(job):
        (g,), (v,) = job.cotangents.values(), job.directions.values()
        gradient = np.mean([np.take_along_axis(g, np.argsort(order), -1) for order in orders], 0)
        spoil(gradient)
        tangent = np.mean([np.take_along_axis(v, order, -1) for order in orders], 0)
        values = {"out": np.sort(x), "grad": gradient, "grad2": None, "grad2.cotangent": tangent}
        return Outcome({Quantity(kind, 0): value for kind, value in values.items()})

    record = gradoracle.arbitrate("paddle.sort", x, subjects=[FunctionSubject("sort", run)])
    return [check.subjects["sort"].status for check in record.checks[1::2]]


@pytest.fixture(params=[ordering.MOST_RIVALS, 0], ids=["by weights", "by runs"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(ordering, "MOST_RIVALS", request.param)


def shuffled(seed):
    return np.argsort(X + np.random.default_rng(seed).random(X.shape) / 2)


def test_any_order_within_the_runs_is_a_convention(either_way):
    assert statuses([shuffled(1)]) == ["convention", "convention"]


def test_so_is_a_mixture_of_orders(either_way):
    assert statuses([shuffled(1), shuffled(2), shuffled(3)]) == ["convention", "convention"]


@pytest.mark.parametrize("tied", [False, True])
def test_one_element_that_no_order_explains_is_wrong(either_way, tied):
    place = np.flatnonzero((np.bincount(X[1].astype(int))[X[1].astype(int)] > 1) == tied)[0]

    def spoil(gradient):
        gradient[1, place] += 0.01

    assert statuses([shuffled(1)], spoil) == ["wrong", "convention"]


def test_a_result_that_keeps_the_sum_of_a_long_run_and_is_no_mixture_is_wrong(monkeypatch):
    monkeypatch.setattr(ordering, "MOST_RIVALS", 0)
    run = np.flatnonzero(X[0] == np.bincount(X[0].astype(int)).argmax())

    def spoil(gradient):
        gradient[0, run[np.argsort(gradient[0, run])[[0, -1]]]] += -0.01, 0.01

    assert statuses([shuffled(1)], spoil) == ["wrong", "convention"]


@pytest.mark.parametrize(
    "line",
    [
        'paddle.sort(Tensor([2,8000],"bfloat16"))',
        'paddle.topk(Tensor([8000,2],"bfloat16"), 5001, 0)',
        'paddle.topk(Tensor([3000],"float64"), 1100, sorted=False)',
    ],
)
def test_torchs_own_order_is_decided(line):
    pytest.importorskip("torch")
    assert gradoracle.arbitrate(line, subjects="torch").verdict in ("pass", "convention")


@pytest.mark.parametrize(
    ("rule", "statuses"),
    [("first", {"convention"}), ("last", {"convention"}), ("loser", {"wrong", "undecided"})],
)
def test_a_running_maximum_with_too_many_ties_to_list(monkeypatch, rule, statuses):
    monkeypatch.setattr(cumulative, "MOST_RIVALS", 0)
    x = np.minimum(X[0, :300], 1000)
    running = np.maximum.accumulate(x)
    winners = [np.flatnonzero(x[: k + 1] == top)[-(rule == "last")] for k, top in enumerate(running)]
    winners[-1] = x.argmin() if rule == "loser" else winners[-1]

    def run(job):
        gradient = np.bincount(winners, job.cotangents[0], len(x)).astype(np.float32)
        return Outcome(
            {Quantity("out", 0): running, Quantity("out", 1): np.array(winners), Quantity("grad", 0): gradient}
        )

    record = gradoracle.arbitrate("paddle.cummax", x, order=1, subjects=[FunctionSubject("cummax", run)])
    assert record.checks[-1].subjects["cummax"].status in statuses


@pytest.mark.parametrize(
    "line", ['paddle.sort(Tensor([4,50304],"bfloat16"))', 'paddle.topk(Tensor([40000],"bfloat16"), 20001)']
)
def test_a_sample_of_long_runs_is_decided_too(line):
    pytest.importorskip("torch")
    record = gradoracle.arbitrate(line, order=1, sample=15_000, subjects="torch")
    assert record.verdict == "convention", record.reason
    assert record.checks[-1].sampled
