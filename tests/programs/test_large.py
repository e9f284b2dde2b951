"""The ways that large programs go, on small ones: the limits between the ways are lowered."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from gradoracle.adapters.caseline import parse
from gradoracle.adapters.subjects.in_process import FunctionSubject, InProcessSubject
from gradoracle.adapters.subjects.job import Failure
from gradoracle.adapters.tracing import spool
from gradoracle.adapters.tracing.spool import Spool
from gradoracle.adapters.tracing.trace import Call, Value
from gradoracle.oracle.errors import TooLarge
from gradoracle.oracle.quantity import Quantity
from gradoracle.programs import check, running, staged_whole, steps, whole
from gradoracle.records import Request, Resources
from gradoracle.sampling import choice
from gradoracle.sampling import problem as sampled_problem
from gradoracle.sampling.problem import SampledProblem

NET = """
    def Model():
        block = lambda: [nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(True)]
        pool = nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten()
        return nn.Sequential(*block(), *block(), *pool, nn.Linear(4, 16))

    def get_inputs():
        return [torch.randn(3, 4, 8, 8)]
    """
CANDIDATE = """
    class Slip(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * FORWARD)
        backward = staticmethod(lambda ctx, g: g * BACKWARD)

    def ModelNew():
        model = Model()
        model.register_forward_hook(lambda module, inputs, y: Slip.apply(y))
        return model
    """


def statuses(record, subject):
    return {own["name"]: own["subjects"][subject]["status"] for own in record["checks"]}


def candidate(write, text, forward=1, backward=1):
    return write("torch", text + CANDIDATE.replace("FORWARD", str(forward)).replace("BACKWARD", str(backward)), "new")


@pytest.fixture
def staged(monkeypatch):
    monkeypatch.setattr(whole, "MOST_STEPS_AS_ONE", 0)


@pytest.mark.parametrize(
    ("forward", "backward", "output", "gradient"),
    [(1, 1, "correct", "correct"), (1.001, 1, "wrong", "undecided"), (1, 1.001, "correct", "wrong")],
)
def test_stages_tell_a_sound_candidate_from_one_that_is_off(judge, write, staged, forward, backward, output, gradient):
    record = judge(write("torch", NET), candidate=candidate(write, NET, forward, backward), only="whole")
    assert set(statuses(record, "torch").values()) == {"correct"}
    assert [statuses(record, "new")[name] for name in ("out.0", "grad.0.weight")] == [output, gradient]
    assert record["blame"] == ["new"] * (forward != backward)


def test_stages_follow_views_masks_and_tied_weights(judge, write, staged):
    text = """
        class Model(nn.Embedding):
            def forward(self, tokens, x):
                h = super().forward(tokens) + x
                h[:, 0] *= 2
                scores = (h @ h.T).masked_fill(torch.ones(5, 5).triu(1).bool(), -torch.inf).softmax(-1)
                return F.dropout(scores @ h) @ self.weight.T * h.detach().sum(), (h > 0).sum(), x

        get_init_inputs = lambda: [7, 4]
        get_inputs = lambda: [torch.randint(7, (5,)), torch.randn(5, 4)]
        """
    assert judge(write("torch", text), only="whole")["verdict"] == "pass"


def test_past_the_limit_of_work_only_the_outputs_are_judged_as_a_whole(judge, write, staged, monkeypatch):
    monkeypatch.setattr(staged_whole, "MOST_WORK", 0)
    record = judge(write("torch", NET), only="whole")
    assert [statuses(record, "torch")[name] for name in ("out.0", "grad.input.0")] == ["correct", "undecided"]


def test_huge_tensors_are_judged_on_samples(judge, write, monkeypatch):
    monkeypatch.setattr(whole, "LARGEST_STAGED", 0)
    monkeypatch.setattr(steps, "MOST_STREAMED", 0)
    text = "\n    Model = lambda: nn.Linear(8, 600)\n    get_inputs = lambda: [torch.randn(600, 8)]\n"
    record = judge(write("torch", text), candidate=candidate(write, text, 1.001))
    assert record["blame"] == ["new"] and record["checks"][0]["sampled"] and record["steps"]["sampled"] == 1


@pytest.mark.parametrize(
    "layer", ["LSTM(3, 4, bidirectional=True, proj_size=2)", "GRU(3, 4, 2)", "RNN(3, 4, nonlinearity='relu')"]
)
def test_a_long_recurrence_is_judged_as_a_scan(judge, write, layer):
    record = judge(write("torch", f"Model = lambda: nn.{layer}\nget_inputs = lambda: [torch.randn(26, 2, 3)]\n"))
    assert record["verdict"] == "pass", record["reason"]
    assert max(own["subjects"]["torch"]["resolution"] for own in record["checks"]) < 1e-4


def test_a_whole_that_runs_out_of_time_leaves_the_steps_judged(judge, write, monkeypatch):
    def endless(*_):
        while True:
            pass

    deadline, limits = check.deadline, iter([0.05])
    monkeypatch.setattr(check, "judge_whole", endless)
    monkeypatch.setattr(check, "deadline", lambda seconds: deadline(next(limits, seconds)))
    record = judge(write("torch", "program = torch.exp\nget_inputs = lambda: [torch.randn(5)]\n"))
    assert (record["verdict"], record["whole"]["verdict"], record["steps"]["judged"]) == ("partial", "too_large", 1)
    assert "--timeout" in record["reason"]


@pytest.mark.parametrize(("forward", "blame"), [(1, []), (1.001, ["new"])])
def test_a_common_factor_is_found_within_wide_budgets(judge, write, staged, forward, blame):
    text = """
    class Model(nn.Module):
        def forward(self, x):
            return x.sin() + (x * 3000 - x * 3000)

    get_inputs = lambda: [torch.rand(500) + 1]
    """
    record = judge(write("torch", text), candidate=candidate(write, text, forward), only="whole", order=0)
    assert record["blame"] == blame and record["checks"][0]["subjects"]["new"]["budget_used"] < 1


@pytest.mark.parametrize(
    ("api", "always", "with_real", "verdict"),
    [
        ("add", 0.02, 0, "fault"),
        ("add", 1e-3, 0, "fault"),
        ("add", 0, 0.02, "fault"),
        ("add", 0, 1e-3, "undecided"),
        ("sin", 0, 1e-5, "fault"),
    ],
)
def test_another_cotangent_excuses_only_what_a_long_sum_could_lose(api, always, with_real, verdict):
    """A gradient is too large by a share: always, or with the real cotangent alone. That of `add` is a long sum."""
    pytest.importorskip("torch")
    honest = InProcessSubject("torch", "torch")
    x, y = np.random.default_rng(0).random((2, 200_000), np.float32)
    inputs = [x, y[:1]] if api == "add" else [x]
    line = f"torch.{api}(" + ", ".join(f'Tensor([{own.size}],"float32")' for own in inputs) + ")"
    output = Value(Spool().keep(getattr(np, api)(*inputs)), True)
    output.cotangent = Spool().keep(y)

    def planted(job):
        honest.submit(job)
        outcome, last = honest.collect(), Quantity("grad", len(inputs) - 1)
        if last in outcome.results:
            outcome.results[last] *= np.float32(1 + always + with_real * np.array_equal(job.cotangents[0], y))
        return outcome

    step = Call([Value(Spool().keep(x), True) for x in inputs], [output], case=parse(line))
    judge = steps.StepJudge(Request("", 1), Resources(), "torch", None)
    record = judge.judge(step, [FunctionSubject("planted", planted)]).record
    assert record.verdict == verdict, record.reason


def test_a_long_sum_is_not_blamed_for_a_cotangent_in_runs_that_cancel(judge, write):
    """As before a batch norm and a mean. Torch adds up this bias's gradient in order."""
    text = """
        class Model(nn.ConvTranspose3d):
            def forward(self, x):
                runs = torch.randn(16, 1, 1, 1, 1)
                return (super().forward(x) * (runs - runs.mean() + 1e-4 * x.detach())).sum()

        get_init_inputs = lambda: [1, 1, 1]
        get_inputs = lambda: [torch.randn(16, 1, 8, 50, 50)]
        """
    record = judge(write("torch", text), only="steps")
    assert (record["blame"], record["trace"][0]["verdict"]) == ([], "undecided"), record["reason"]


def test_a_blunt_sample_is_followed_by_stages(judge, write, monkeypatch):
    monkeypatch.setattr(whole, "LARGEST_STAGED", 0)
    text = "\n    Model = lambda: type('M', (nn.Module,), {'forward': lambda _, x: x + (x * 9000 - x * 9000)})()\n"
    text += "    get_inputs = lambda: [torch.rand(5000) + 1]\n"
    record = judge(write("torch", text), candidate=candidate(write, text, 1.0005), only="whole", order=0)
    assert record["blame"] == ["new"]


@pytest.mark.parametrize(
    ("rows", "norms", "blame"),
    [
        ("torch.randn(8, N)", "x.square().sum(1).sqrt() / 1.00003", ["new"]),
        ("torch.randn(8, N)", "IN_ORDER", []),
        ("torch.randn(1, N).repeat(8, 1)", "IN_ORDER", []),
        ("torch.full((8, N), 0.3)", "IN_ORDER", []),
        ("(torch.rand(8, N) < 0.5) * 0.3", "IN_ORDER", []),
    ],
)
def test_a_clean_factor_is_told_from_the_drift_of_long_sums(judge, write, staged, rows, norms, blame):
    """Sums of equal rows, or of few values, all err alike."""
    text = f"program = lambda x: x / x.norm(dim=1)[:, None]\nN = 200_000\nget_inputs = lambda: [{rows}]\n"
    norms = norms.replace("IN_ORDER", "torch.tensor(x.detach().square().numpy().cumsum(1)[:, -1]).sqrt()")
    new = write("torch", f"program = lambda x: x / ({norms})[:, None]\n", "new")
    record = judge(write("torch", text), candidate=new, only="whole", order=0)
    assert record["blame"] == blame and record["checks"][0]["subjects"]["new"]["budget_used"] < 1


@pytest.mark.parametrize(("forward", "status"), [(1, "correct"), (1.0002, "wrong")])
def test_an_algorithm_that_is_too_large_to_try_excuses_no_factor(judge, write, monkeypatch, forward, status):
    def refuse(problem):
        raise TooLarge

    monkeypatch.setattr(whole, "LARGEST_STAGED", 0)
    monkeypatch.setattr(SampledProblem, "_if_affordable", refuse)
    text = "\n    Model = lambda: nn.Conv2d(2, 4, 3)\n    get_inputs = lambda: [torch.randn(2, 2, 20, 20)]\n"
    record = judge(write("torch", text), candidate=candidate(write, text, forward), only="whole", order=0)
    assert statuses(record, "new") == {"out.0": status}


@pytest.mark.parametrize(("framework", "call"), [("torch", "torch.ones(10**13)"), ("paddle", "paddle.ones([10**13])")])
def test_a_program_that_does_not_fit_in_memory_is_too_large(judge, write, framework, call):
    record = judge(write(framework, f"program = abs\nget_inputs = lambda: [{call}]\n", "huge"))
    assert (record["verdict"], record["blame"]) == ("too_large", []) and "huge.py:5" in record["reason"]


def test_a_program_that_does_not_fit_on_the_disk_is_too_large(judge, write):
    text = """
        import shutil, types
        shutil.disk_usage = lambda path: types.SimpleNamespace(free=50_000)
        program, get_inputs = abs, lambda: [torch.randn(10_000)]
        """
    record = judge(write("torch", text))
    assert record["verdict"] == "too_large" and "TMPDIR" in record["reason"]


def test_only_equal_tensors_share_a_file(tmp_path):
    files, x = Spool(str(tmp_path)), np.arange(10**5, dtype=np.float32)
    other = np.where(x == 1, 7, x)
    kept = [files.keep(array) for array in (x, x.reshape(100, -1), other)]
    assert len(list(tmp_path.iterdir())) == 2
    assert all(np.array_equal(a.values().ravel(), b) for a, b in zip(kept, (x, x, other), strict=True))


@pytest.mark.parametrize(("seconds", "status"), [(0.1, "timeout"), (40.0, "error")])
def test_a_run_hangs_only_if_the_traced_one_was_far_quicker(seconds, status):
    failure = running._unless_slow(Failure("timeout", "no answer"), SimpleNamespace(timeout=120), seconds)
    assert failure.status == status


def test_mapped_tensors_reach_the_subject_of_a_sampled_step(judge, write, monkeypatch):
    monkeypatch.setattr(spool, "LEAST_MAPPED", 0)
    monkeypatch.setattr(steps, "MOST_STREAMED", 0)
    text = "program = lambda x: x.T.sin()\nget_inputs = lambda: [torch.randn(600, 500)]\n"
    record = judge(write("torch", text), only="steps")
    assert (record["verdict"], record["steps"]["sampled"]) == ("pass", 2)


@pytest.mark.parametrize(("form", "blame"), [("none", []), ("tanh", ["new"])])
def test_the_left_tail_of_torchs_gelu_is_not_blamed(judge, write, staged, form, blame):
    """With AVX-512, oneDNN's erf is a little beyond the definition's budget near -3."""
    base = write("torch", "program = F.gelu\nget_inputs = lambda: [torch.linspace(-4, 4, 60_000)]\n")
    record = judge(base, candidate=write("torch", f"program = lambda x: F.gelu(x, approximate={form!r})\n", "new"))
    assert record["blame"] == blame and set(statuses(record, "torch").values()) == {"correct"}


@pytest.mark.parametrize(("backward", "status"), [(1, "correct"), (1.001, "undecided"), (0, "undecided")])
def test_wide_budgets_acquit_only_a_result_that_is_close(judge, write, staged, backward, status):
    """The noise that the budgets allow for cancels exactly in a real kernel."""
    text = """
    class Model(nn.Module):
        def forward(self, x):
            return x.sin() * (1 + (x * 3e6 - x * 3e6).detach())

    get_inputs = lambda: [torch.rand(500) / 2 + 0.5]
    """
    record = judge(write("torch", text), candidate=candidate(write, text, 1, backward), only="whole")
    assert statuses(record, "new")["grad.input.0"] == status
    assert record["checks"][1]["subjects"]["new"]["resolution"] > 1


@pytest.mark.parametrize(("forward", "status"), [(1, "correct"), (1.001, "wrong")])
def test_a_running_error_that_overflows_spoils_no_value(judge, write, staged, forward, status):
    """As in a deep net with batch norms. Its NaN once reached a ReLU, whose slope then blamed Torch."""
    text = """
    class Noisy(nn.Linear):
        def forward(self, x):
            noise = (x * 1e8 - x * 1e8).detach()
            for _ in range(6):
                noise = noise * noise
            h = F.batch_norm(x + noise, None, None, training=True)
            return super().forward(h.view(32, 32)).relu()

    Model = lambda: Noisy(32, 32)
    get_inputs = lambda: [torch.randn(32, 32)]
    """
    record = judge(write("torch", text), candidate=candidate(write, text, forward), only="whole")
    assert set(statuses(record, "torch").values()) == {"correct"} and statuses(record, "new")["out.0"] == status
    assert "resolution" not in record["checks"][0]["subjects"]["torch"]


@pytest.mark.parametrize("factor", [1, 1.02])
def test_a_step_that_no_sample_reaches_is_judged_as_a_stage(monkeypatch, factor):
    pytest.importorskip("torch")
    monkeypatch.setattr(steps, "MOST_STREAMED", 0)
    monkeypatch.setattr(choice, "MOST_WORK", 1e5)
    monkeypatch.setattr(sampled_problem, "WORK", 1e5)
    honest, x = InProcessSubject("torch", "torch"), np.random.default_rng(0).random(300_000, np.float32)

    def planted(job):
        honest.submit(job)
        outcome = honest.collect()
        return replace(outcome, results={quantity: y * np.float32(factor) for quantity, y in outcome.results.items()})

    case = parse(f'torch.norm(Tensor([{x.size}],"float32"))')
    step = Call([Value(Spool().keep(x), True)], [Value(Spool().keep(x[0]), True)], case=case)
    judge = steps.StepJudge(Request("", 1), Resources(), "torch", None)
    record = judge.judge(step, [FunctionSubject("planted", planted)]).record
    assert [check.name for check in record.checks] == ["out.0", "grad.input"] and not record.checks[0].sampled
    assert record.checks[0].subjects["planted"].status == ("correct" if factor == 1 else "wrong")
    assert record.verdict == ("pass" if factor == 1 else "fault"), record.reason
