import json
import subprocess
import sys
from pathlib import Path

import pytest

from gradoracle.adapters.tensor_files import read_tensors
from gradoracle.judging.run import arbitrate_case
from gradoracle.records import Request
from versions import needs_paddle_faults

FILES = Path(__file__).parent / "files"

LAYERS = {
    "torch": """
        class Scaled(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return torch.tanh(x)

            @staticmethod
            def backward(ctx, g):
                return g * (1 - torch.tanh(ctx.saved_tensors[0].float()) ** 2) * ctx.factor

        class Block(nn.Module):
            def __init__(self, factor):
                super().__init__()
                self.dense, self.factor = nn.Linear(32, 32), factor

            def forward(self, x):
                y = Scaled.apply(self.dense(x))
                if y.grad_fn:
                    y.grad_fn.factor = self.factor
                return x + y

        def Model():
            return nn.Sequential(Block(1.0), Block(FACTOR), Block(1.0))

        def get_inputs():
            return [torch.randn(16, 32)]
        """,
    "paddle": """
        class Scaled(paddle.autograd.PyLayer):
            @staticmethod
            def forward(ctx, x, factor):
                ctx.save_for_backward(x)
                ctx.factor = factor
                return paddle.tanh(x)

            @staticmethod
            def backward(ctx, g):
                return g * (1 - paddle.tanh(ctx.saved_tensor()[0]) ** 2) * ctx.factor

        scaled = Scaled.apply

        class Block(nn.Layer):
            def __init__(self, factor):
                super().__init__()
                self.dense, self.factor = nn.Linear(32, 32), factor

            def forward(self, x):
                return x + scaled(self.dense(x), self.factor)

        def Model():
            return nn.Sequential(Block(1.0), Block(FACTOR), Block(1.0))

        def get_inputs():
            return [paddle.randn([16, 32])]
        """,
}


def statuses(record):
    return {check["name"]: {name: f["status"] for name, f in check["subjects"].items()} for check in record["checks"]}


@needs_paddle_faults
def test_the_culprit_is_named_by_module_and_line_and_replays(judge, worker, tmp_path):
    record = judge(str(FILES / "frozen_norm.py"), out=tmp_path)
    (culprit,) = record["culprits"]
    assert (record["verdict"], record["blame"], record["steps"]["judged"]) == ("fault", ["paddle"], 4)
    assert (culprit["where"], culprit["source"]) == ("norm", "frozen_norm.py:16")
    given, _ = read_tensors(Path(culprit["inputs"]))
    again = arbitrate_case(Request(culprit["case"], 1), worker.subjects, given=given).to_json()
    assert again["blame"] == ["paddle"] and statuses(again)["grad.x"].get("torch", "correct") == "correct"
    assert again["checks"][1]["worst"]["truth"] == culprit["checks"][1]["worst"]["truth"]


@pytest.mark.parametrize(("name", "framework"), [("pinn_residual", "paddle"), ("repeated_squares", "torch")])
def test_sound_programs_pass(judge, name, framework):
    pytest.importorskip(framework)
    record = judge(str(FILES / f"{name}.py"))
    assert (record["verdict"], record["steps"]["not_covered"]) == ("pass", 0)


@needs_paddle_faults
def test_a_lost_write_through_a_view_shows_only_in_the_whole(judge):
    record = judge(str(FILES / "write_through_view.py"))
    assert statuses(record) == {"out.0": {"paddle": "correct"}, "grad.input.0": {"paddle": "wrong"}}
    assert not record["culprits"] and record["suspect"]["source"] == "write_through_view.py:12"


@needs_paddle_faults
def test_a_compiler_is_judged_on_the_whole(judge):
    path = str(FILES / "static_inplace_add.py")
    assert judge(path)["verdict"] == "pass"
    assert statuses(judge(path, subjects=["paddle+static"], only="whole"))["out.0"] == {"paddle+static": "wrong"}


@pytest.mark.parametrize(
    ("framework", "factor", "options"),
    [("torch", 1.001, {}), ("paddle", 1.001, {}), ("torch", 1.05, {"cast": "bfloat16", "only": "steps"})],
)
def test_a_wrong_custom_backward_is_found_at_its_layer(judge, write, framework, factor, options):
    assert judge(write(framework, LAYERS[framework].replace("FACTOR", "1.0")), **options)["verdict"] == "pass"
    record = judge(write(framework, LAYERS[framework].replace("FACTOR", str(factor))), **options)
    assert [(culprit["where"], culprit["blame"]) for culprit in record["culprits"]] == [("1", [framework])]
    assert record["trace"][record["culprits"][0]["step"]]["api"] == "Scaled"


SOUND = {
    "views": """
        def program(x, y):
            z = x * 2
            row, column = z[0], z[:, 1]
            row.mul_(y)
            z[1, 1:] = y[:2].sin()
            z.t()[2].add_(1)
            with torch.no_grad():
                z[2, 0] = 5
            buffer = torch.zeros(2, 3)
            buffer[1].copy_(column)
            return {"z": z, "rest": (row * column, [buffer, z.detach() * x])}

        def get_inputs():
            return [torch.randn(3, 3), torch.randn(3)]
        """,
    "control flow, tied weights and a write to the input": """
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.embed, self.head = nn.Embedding(7, 4), nn.Linear(4, 7, bias=False)
                self.head.weight = self.embed.weight

            def forward(self, tokens, x, times):
                h = self.embed(tokens) + x.relu_()
                while h.abs().max() < times:
                    h = h * 2
                return self.head(h / h.sum().item()), h.argmax(-1)

        def get_inputs():
            return [torch.randint(7, (5,)), torch.randn(5, 4), 9]
        """,
    "dropout and batch norm in training": """
        def Model():
            layers = nn.Conv2d(2, 3, 3, bias=False), nn.BatchNorm2d(3), nn.ReLU(True), nn.Dropout2d(0.3)
            return nn.Sequential(*layers, nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.2), nn.Linear(12, 2))

        def get_inputs():
            return [torch.randn(4, 2, 6, 6)]
        """,
    "attention with dropout": """
        def Model():
            return nn.TransformerEncoderLayer(8, 2, 16, dropout=0.2, batch_first=True)

        def get_inputs():
            return [torch.randn(2, 3, 8)]
        """,
    "recurrent": """
        def Model():
            return nn.LSTM(3, 4, num_layers=2, bidirectional=True)

        def get_inputs():
            return [torch.randn(3, 2, 3)]
        """,
    "a gradient penalty": """
        class Model(nn.Sequential):
            def __init__(self):
                super().__init__(nn.Linear(3, 5), nn.Softplus(), nn.Linear(5, 1, bias=False))

            def forward(self, real, fake):
                share = torch.rand(4, 1)
                mixed = share * real + (1 - share) * fake
                (slope,) = torch.autograd.grad(super().forward(mixed).sum(), mixed, create_graph=True)
                return (slope.norm(dim=1) - 1).square().mean()

        def get_inputs():
            return [torch.randn(4, 3), torch.randn(4, 3)]
        """,
    "autocast": """
        class Model(nn.Sequential):
            def __init__(self):
                super().__init__(nn.Linear(16, 16), nn.GELU(), nn.LayerNorm(16), nn.Linear(16, 4))

            def forward(self, x):
                with torch.autocast("cpu", torch.bfloat16):
                    return F.mse_loss(super().forward(x), x[:, :4], reduction="none")

        def get_inputs():
            return [torch.randn(8, 16)]
        """,
    "checkpoints": """
        from torch.utils.checkpoint import checkpoint

        class Model(nn.Linear):
            def forward(self, x):
                inner = lambda h: nn.Linear.forward(self, h).tanh() * h.detach()
                return checkpoint(inner, checkpoint(inner, x, use_reentrant=True), use_reentrant=False)

        def get_init_inputs():
            return [3, 3]

        def get_inputs():
            return [torch.randn(2, 3)]
        """,
    "layers that Torch does not take apart": """
        class Model(nn.LSTM):
            def forward(self, x):
                packed = nn.utils.rnn.pack_padded_sequence(F.rrelu(x, training=True), [3, 1], batch_first=True)
                return super().forward(x)[0], F.rrelu_(packed.data * 2, training=True)

        get_init_inputs = lambda: dict(input_size=2, hidden_size=2, num_layers=2, dropout=0.3)
        get_inputs = lambda: [torch.randn(2, 3, 2)]
        """,
}
SOUND_IN_PADDLE = {
    "paddle's dropout, batch norm and frozen values": """
        class Model(nn.Sequential):
            def __init__(self):
                layers = nn.Conv2D(2, 3, 3, bias_attr=False), nn.BatchNorm2D(3), nn.Tanh(), nn.Dropout(0.3)
                super().__init__(*layers, nn.Flatten(), nn.Linear(12, 2))

            def forward(self, x):
                y = super().forward(x)
                scale = y.exp()
                scale.stop_gradient = True
                with paddle.no_grad():
                    shift = y.mean()
                y[0] = y[1] * 2
                return y * scale - shift + y.detach() ** 2 + paddle.arange(2).astype("float32")

        def get_inputs():
            return [paddle.randn([4, 2, 4, 4])]
        """,
    "paddle's recurrent layers": """
        class Model(nn.Layer):
            def __init__(self):
                super().__init__()
                self.lstm, self.gru = nn.LSTM(3, 2, 2, "bidirect"), nn.GRU(4, 3)

            def forward(self, x):
                y, states = self.lstm(x)
                return self.gru(y), states

        def get_inputs():
            return [paddle.randn([2, 3, 3])]
        """,
    "paddle's transformer": """
        def Model():
            return nn.TransformerEncoderLayer(8, 2, 16, dropout=0.2)

        def get_inputs():
            return [paddle.randn([2, 3, 8])]
        """,
}


@pytest.mark.parametrize("name", [*SOUND, *SOUND_IN_PADDLE])
def test_ordinary_code_is_covered_and_not_blamed(judge, write, name):
    record = judge(write("torch", SOUND[name]) if name in SOUND else write("paddle", SOUND_IN_PADDLE[name]))
    assert not record["blame"] and not record["not_covered"], record["reason"]
    assert statuses(record)["out.0"] in ({"torch": "correct"}, {"paddle": "correct"})
    open_checks = [
        name for name, found in statuses(record).items() if not {"correct", "convention"} >= {*found.values()}
    ]
    # A key's bias has no effect on attention, so nothing can be told from its gradient.
    assert all("bias" in check for check in open_checks) or name == "autocast", record["reason"]


def test_quantities_go_by_the_names_of_inputs_and_parameters(judge, write):
    text = """
        class Model(nn.Linear):
            def forward(self, x, y):
                return super().forward(x * y).sin()

        def get_init_inputs():
            return [3, 2]

        def get_inputs():
            return [torch.randn(3), torch.randn(3, requires_grad=True)]
        """
    record = judge(write("torch", text), order=2)
    second = ["grad2.input.1", "grad2.weight", "grad2.bias", "grad2.cotangent.0"]
    assert list(statuses(record)) == ["out.0", "grad.input.1", "grad.weight", "grad.bias", *second]
    assert record["verdict"] == "pass"


def test_a_hook_that_changes_a_gradient_is_a_culprit(judge, write):
    text = """
        def program(x):
            y = x.exp()
            y.register_hook(lambda g: None)
            y.register_hook(lambda g: g * 1.01)
            return y.sin()

        def get_inputs():
            return [torch.randn(5)]
        """
    assert [culprit["source"] for culprit in judge(write("torch", text, "hooked"))["culprits"]] == ["hooked.py:7"]


def test_what_cannot_be_seen_is_named_and_never_blamed(judge, write):
    text = """
        import numpy as np

        class Outside(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: torch.from_numpy(np.double(2) * x.detach().numpy()).float() + 1)
            backward = staticmethod(lambda ctx, g: 2 * g)

        @torch.library.custom_op("mine::twice", mutates_args=())
        def twice(x: torch.Tensor) -> torch.Tensor:
            return 2 * x

        twice.register_autograd(lambda ctx, g: 2 * g)

        def program(x):
            return twice(Outside.apply(x.exp())).sin()

        def get_inputs():
            return [torch.randn(5)]
        """
    record = judge(write("torch", text))
    assert (record["verdict"], record["steps"]["judged"], record["blame"]) == ("not_covered", 2, [])
    assert [entry["api"] for entry in record["not_covered"]] == ["Outside", "torch.ops.mine.twice.default"]


def test_a_scripted_function_leaves_the_whole_unjudged(judge, write):
    text = """
        inner = torch.jit.trace(lambda x: x * x, torch.ones(5))

        def program(x):
            return inner(x.exp()).sin()

        def get_inputs():
            return [torch.randn(5)]
        """
    record = judge(write("torch", text))
    assert (record["verdict"], record["whole"]["verdict"], record["blame"]) == ("partial", "not_covered", [])


def test_a_maximum_that_rounding_decides_blames_nobody(judge, write):
    text = """
        def program(x):
            rivals = torch.stack([(x + 1000) * 0.1, x * 0.1 + 100]) - 100
            return (rivals * torch.tensor([[1.0], [1.0]])).max(0).values + (rivals[0] > rivals[1]) * x

        def get_inputs():
            return [torch.randn(200)]
        """
    assert not judge(write("torch", text))["blame"]


BASE = """
    class Model(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.dense = nn.Linear(width, width)

        def forward(self, x):
            return F.gelu(self.dense(x))

    def get_init_inputs():
        return [16]

    def get_inputs():
        return [torch.randn(8, 16)]
    """
CANDIDATE = """
    class ModelNew(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.w, self.b = nn.Parameter(torch.ones(width, width)), nn.Parameter(torch.ones(WIDTH))

        def forward(self, x):
            h = torch.addmm(self.b, x, self.w.t())
            return h * (1 + torch.erf(h * 0.5**0.5)) * HALF
    """


@pytest.mark.parametrize(("half", "blame"), [("0.5", []), ("0.5005", ["fused"])])
def test_a_candidate_gets_the_same_weights(judge, write, half, blame):
    candidate = write("torch", CANDIDATE.replace("HALF", half).replace("WIDTH", "width"), "fused")
    record = judge(write("torch", BASE), candidate=candidate)
    assert record["blame"] == blame
    assert statuses(record)["grad.dense.weight"] == {"torch": "correct", "fused": "wrong" if blame else "correct"}


@pytest.mark.parametrize(
    ("result", "status"),
    [
        ("F.dropout(x)", "correct"),
        ("F.dropout(x) * 1.001", "inaccurate"),
        ("F.dropout(x.flip(0)).flip(0)", "undecided"),
    ],
)
def test_a_random_candidate_is_blamed_only_if_it_drew_the_same_numbers(judge, write, result, status):
    base = write("torch", "program = F.dropout\nget_inputs = lambda: [torch.randn(64)]\n")
    record = judge(base, candidate=write("torch", f"program = lambda x: {result}\n", "new"), only="whole")
    assert statuses(record)["out.0"] == {"torch": "correct", "new": status}


def test_a_fault_in_a_large_program_is_found_the_quick_way(judge, write):
    base = write("torch", "program = lambda a, b: a @ b\nget_inputs = lambda: list(torch.randn(2, 160, 160))\n")
    record = judge(base, candidate=write("torch", "program = lambda a, b: a @ b * 1.001\n", "new"), only="whole")
    assert record["blame"] == ["new"] and statuses(record)["grad.input.1"] == {"torch": "correct", "new": "wrong"}


def test_weights_that_do_not_match_are_named(judge, write):
    candidate = write("torch", CANDIDATE.replace("HALF", "0.5").replace("WIDTH", "3"))
    record = judge(write("torch", BASE), candidate=candidate)
    assert record["verdict"] == "invalid" and "dense.bias [16] does not fit b [3]" in record["reason"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def program(x:\n", "bad.py:4: SyntaxError"),
        ("program = abs\n", "bad.py defines no get_inputs()"),
        ("get_inputs = list\n", "bad.py defines neither program nor Model"),
        ("get_inputs = list\nprogram = lambda: 1 / 0\n", "bad.py:5: ZeroDivisionError"),
        ("get_inputs = list\nprogram = lambda: 3\n", "returns no dense tensor"),
        ("get_inputs = list\nprogram = lambda: torch.ones(2) @ torch.ones(3)\n", "bad.py:5: RuntimeError"),
        ("get_inputs, Model = list, nn.Linear\n", "bad.py: Model does not take the arguments that get_init_inputs()"),
        ("import sys\nsys.exit(4)\n", "bad.py:5: SystemExit"),
        ("import os\nos.abort()\n", "the program crashed"),
    ],
)
def test_a_bad_file_gets_its_line_and_blames_nobody(judge, write, text, message):
    record = judge(write("torch", text, "bad"))
    assert (record["verdict"], record["blame"]) == ("invalid", []) and message in record["reason"]


def test_the_command_goes_on_after_a_program_that_hangs(write, tmp_path):
    hangs, sound = write("torch", "while True: pass\n"), write("torch", BASE)
    command = [sys.executable, "-m", "gradoracle", "check", hangs, sound, "--timeout", "3", "--out", tmp_path / "run"]
    done = subprocess.run([*command, "--json"], capture_output=True, text=True)
    records = list(map(json.loads, done.stdout.splitlines()))
    assert [(record["case"], record["verdict"]) for record in records] == [(hangs, "too_large"), (sound, "pass")]
    assert done.returncode == 3 and "no answer within 3 s" in records[0]["reason"]


@needs_paddle_faults
def test_without_a_kernel_in_the_dtype_each_step_is_cast_alone(judge, write):
    record = judge(write("paddle", LAYERS["paddle"].replace("FACTOR", "1.02")), cast="bfloat16")
    assert [culprit["where"] for culprit in record["culprits"]] == ["1"]
    assert "cannot run it in bfloat16" in record["whole"]["reason"]
    assert [row.get("unsupported") for row in record["trace"] if "linear" in row["api"]] == [True] * 3


def test_a_custom_function_may_read_its_modules_tables(judge, write):
    text = """
        class Masked(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, module):
                ctx.module = module
                return x * module.mask

            backward = staticmethod(lambda ctx, g: (g * ctx.module.mask, None))

        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("mask", torch.rand(5), persistent=False)

            def forward(self, x):
                return Masked.apply(x, self)

        get_inputs = lambda: [torch.randn(5)]
        """
    assert judge(write("torch", text))["verdict"] == "pass"


def test_a_tie_is_not_plotted_as_an_error(judge, write):
    text = "program = lambda x: F.max_pool1d(x, 2)\nget_inputs = lambda: [torch.ones(1, 4)]\n"
    (row,) = judge(write("torch", text), only="steps")["trace"]
    assert row["verdict"] == "convention" and row["used"]["torch"] <= 1
