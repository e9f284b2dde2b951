import itertools
import os

import pytest

import misbehaving
from gradoracle.adapters.subjects.spec import parse_subject
from gradoracle.campaign import pool as pools
from gradoracle.campaign.pool import LocalPool, Lost, PoolError
from gradoracle.campaign.run import arbitrate_all, arbitrate_entry
from gradoracle.campaign.sources import read_entries
from gradoracle.campaign.worker import Setup
from gradoracle.records import Request

BARE = Setup(modules=())
STAND_IN = """
from unittest.mock import MagicMock

__version__, _rest, device = "0", MagicMock(), MagicMock()
__getattr__ = lambda name: getattr(_rest, name)
set_device, _rest.version.commit = lambda name: name, "0"
device.cuda.device_count = device.xpu.device_count = lambda: 2
device.get_available_custom_device = lambda: ["npu:0", "npu:1"]
device.xpu.memory_total, device.xpu.memory_used = lambda: 32 << 30, lambda: 23 << 30
device.get_device_properties().total_memory = device.cuda.get_device_properties().total_memory = 9 << 30
"""


def outcomes(pool, items):
    return [result.verdict if isinstance(result, Lost) else result for _, result in pool.map(misbehaving.task, items)]


def test_results_come_in_order_and_each_mishap_costs_one_item():
    items = [1, "crashes", 2, "is killed", "raises", "corrupts", *range(3, 100)]
    expected = [2, "internal_error", 4, "too_large", "internal_error", "corrupts" * 2, *range(6, 200, 2)]
    with LocalPool(BARE, workers=2) as pool:
        assert outcomes(pool, items) == expected


def test_an_item_is_tried_again_in_a_new_process_and_not_in_another_harmed_one():
    with LocalPool(BARE, workers=2) as pool:
        outcomes(pool, range(4))
        while not all(worker.ready for worker in pool._workers):
            pool.finished()
        assert outcomes(pool, ["corrupts", "corrupts"]) == ["corrupts" * 2] * 2
        assert outcomes(pool, [1]) == [2]


@pytest.mark.parametrize(
    ("mishap", "verdict"), [("crashes", "internal_error"), ("raises", "internal_error"), ("hangs", "too_large")]
)
def test_a_mishap_in_a_batch_costs_one_item(monkeypatch, mishap, verdict):
    monkeypatch.setattr(pools, "GRACE_SECONDS", 0)
    with LocalPool(Setup(modules=(), timeout=1), workers=1) as pool:
        results = [result for _, result in pool.map(misbehaving.in_stages, [*range(300), mishap, *range(300, 600)])]
    assert results.pop(300).verdict == verdict
    doubled, company = zip(*results, strict=True)
    assert doubled == tuple(range(0, 1200, 2))
    assert max(company[250:300]) > 4


def test_cases_that_take_turns_get_the_records_that_they_get_alone():
    lines = [f'paddle.{api}(Tensor([{n}, 3],"float32"))' for n in range(1, 41) for api in ("sum", "prod", "absent")]
    lines[90] = 'paddle.prod(Tensor([3],"float32",values=[1.5,0.0,-4.0]))'
    lines[93] = 'paddle.tanh(Tensor([300, 100],"float32"))'
    entries, setup = list(read_entries(lines, Request("", order=1))), Setup((parse_subject("paddle"),))
    with LocalPool(setup, workers=1) as pool:
        alone = [next(pool.map(arbitrate_entry, [entry]))[1] for entry in entries]
        together = list(arbitrate_all(entries * 3, pool, setup))[: len(entries)]
    untimed = dict.fromkeys(["seconds", "subject_seconds"])
    assert [record | untimed for record in together] == [record | untimed for record in alone]
    assert [record["verdict"] for record in together[89:94]] == ["not_covered", "fault", "pass", "not_covered", "pass"]


def test_a_hang_costs_one_item(monkeypatch):
    monkeypatch.setattr(pools, "GRACE_SECONDS", 0)
    with LocalPool(Setup(modules=(), timeout=1), workers=1) as pool:
        assert outcomes(pool, [1, "hangs", *range(9)]) == [2, "too_large", *range(0, 18, 2)]


def test_too_much_memory_costs_one_item(monkeypatch):
    monkeypatch.setattr(pools, "GRACE_BYTES", 0)
    with LocalPool(Setup(modules=(), max_memory=50 << 20), workers=1) as pool:
        assert outcomes(pool, [1, "swells", 2]) == [2, "too_large", 4]


def test_input_is_streamed():
    endless = itertools.count()
    with LocalPool(BARE, workers=1) as pool:
        assert [result for _, result in itertools.islice(pool.map(misbehaving.task, endless), 3)] == [0, 2, 4]
    assert next(endless) < 5000


def test_a_task_tells_its_progress():
    notes = []
    with LocalPool(BARE, workers=1) as pool:
        pool.on_note = notes.append
        assert outcomes(pool, [1, "notes"]) == [2, "notes" * 2]
    assert notes == ["half way"]


def test_known_items_are_not_run():
    with LocalPool(BARE, workers=1) as pool:
        pairs = pool.map(misbehaving.task, [1, "crashes", 2], known={"crashes": "known"}.get, keep=lambda _, r: -r)
        assert [result for _, result in pairs] == [-2, "known", -4]


def seen_until(pool, task, item, count, key=lambda result: result):
    seen = set()
    for _, result in pool.map(task, [item] * 5000):
        seen.add(key(result))
        if len(seen) == count:
            break
    return seen


@pytest.mark.parametrize("cards", ["CUDA_VISIBLE_DEVICES", "XPU_VISIBLE_DEVICES", "ASCEND_RT_VISIBLE_DEVICES"])
def test_listed_cards_are_shared_out(monkeypatch, cards):
    monkeypatch.setenv(cards, "3, 5")
    with LocalPool(BARE, workers=2) as pool:
        assert seen_until(pool, misbehaving.whereabouts, cards, 2) == {"3", "5"}


@pytest.fixture
def stand_in(monkeypatch, tmp_path):
    """A Paddle with two cards of each kind, each with 9 GiB."""
    (tmp_path / "paddle.py").write_text(STAND_IN)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), os.path.dirname(misbehaving.__file__)]))
    for name in ("CUDA_VISIBLE_DEVICES", "XPU_VISIBLE_DEVICES", "ASCEND_RT_VISIBLE_DEVICES"):
        monkeypatch.setenv(name, "")
    return lambda subject, **options: Setup((parse_subject(subject),), modules=(), **options)


@pytest.mark.parametrize("kind", ["xpu", "npu"])
def test_the_cards_that_a_framework_counts_are_shared_out(stand_in, kind):
    with LocalPool(stand_in(f"paddle:{kind}"), workers=2) as pool:
        assert seen_until(pool, misbehaving.card, None, 2, key=lambda result: result[0]) == {kind, f"{kind}:1"}


def test_a_named_card_is_kept_and_reduced_precision_is_off(stand_in, monkeypatch):
    monkeypatch.setenv("XPU_VISIBLE_DEVICES", "3,5")
    monkeypatch.setenv("XPU_PADDLE_CONV_TF32", "1")
    with LocalPool(stand_in("paddle:xpu:0"), workers=1, first_slot=1) as pool:
        ((_, (device, environment)),) = pool.map(misbehaving.card, [None])
    assert (device, environment["XPU_VISIBLE_DEVICES"]) == ("xpu:0", "3,5")
    assert {"XPU_PADDLE_FC_FLOAT", "XPU_PADDLE_CONV_FLOAT"} <= set(environment)
    assert "XPU_PADDLE_CONV_TF32" not in environment


@pytest.mark.parametrize(
    ("subject", "max_memory", "size"),
    [("paddle:xpu", None, 4), ("paddle:npu", 8 << 30, 2), ("paddle:gpu:1", None, 2), ("paddle", None, 16)],
)
def test_the_pool_is_sized_by_the_cards_memory(stand_in, monkeypatch, subject, max_memory, size):
    monkeypatch.setattr(pools, "default_workers", lambda: 16)
    with LocalPool(stand_in(subject, max_memory=max_memory)) as pool:
        pool.versions()
        assert pool.size == size


def test_a_worker_that_cannot_load_says_why():
    with LocalPool(Setup(modules=("no_such_module",))) as pool, pytest.raises(PoolError, match="no_such_module"):
        pool.versions()
