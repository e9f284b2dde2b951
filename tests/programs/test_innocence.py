"""Sound programs, after those of public models, whose reference needs more than each call's own definition."""

import pytest

from gradoracle.programs import whole

TORCH_NAMES = "from torch.autograd import forward_ad as dual\nfrom torch.utils.checkpoint import checkpoint\n"
IN_TORCH = {
    "windows by strides over a transpose": "program = lambda x: x.T.as_strided((3, 2, 4), (1, 1, 6)).sin()",
    "a dropout in a custom function": """
        class Fused(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                y = F.dropout(x, 0.5)
                context.kept = y != 0
                return y + x

            backward = staticmethod(lambda context, g: g * context.kept * 2 + g)

        program = Fused.apply
        """,
    "a dropout in a checkpoint": "program = lambda x: checkpoint(lambda h: F.dropout(h.sin()), x, use_reentrant=True)",
    "no_grad in a checkpoint": """
        def scaled(h):
            with torch.no_grad():
                scale = h.exp()
            return checkpoint(torch.sin, h, use_reentrant=True) * scale

        program = lambda x: checkpoint(scaled, x, use_reentrant=True)
        """,
    "a custom function that detaches, in a checkpoint": """
        class Square(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                context.save_for_backward(x)
                with torch.no_grad():
                    return x.detach() * x

            backward = staticmethod(lambda context, g: 2 * g * context.saved_tensors[0])

        program = lambda x: checkpoint(lambda h: Square.apply(h) * h.detach(), x, use_reentrant=True)
        """,
    "the other ways to stop a gradient, in a checkpoint": """
        def scaled(h):
            y = h + 1
            with torch.set_grad_enabled(False):
                y.clamp_(0, 1)
            with torch.inference_mode():
                scale = h.exp()
            return y + h * scale.clone() * h.sin().detach_() * torch.tensor(h.cos())

        program = lambda x: checkpoint(scaled, x, use_reentrant=True)
        """,
    "a custom function that writes into a view": """
        class Twice(torch.autograd.Function):
            forward = staticmethod(lambda context, x: context.mark_dirty(x) or x.mul_(2))
            backward = staticmethod(lambda context, g: 2 * g)

        def program(x):
            y = x.sin()
            Twice.apply(y[1:])
            return y
        """,
    "a custom function that takes its gradient in its forward": """
        class Loss(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                with torch.enable_grad():
                    own = x.detach().requires_grad_()
                    (slope,) = torch.autograd.grad(own.sin().sum(), own)
                context.slope = -x.sin()
                return slope

            backward = staticmethod(lambda context, g: g * context.slope)

        program = Loss.apply
        """,
    "weights that are frozen for one call": """
        class Model(nn.Linear):
            def forward(self, x):
                x = nn.Linear.forward(self.requires_grad_(False), x).tanh()
                return nn.Linear.forward(self.requires_grad_(True), x)

        get_init_inputs = lambda: [6, 6]
        """,
}
IN_PADDLE = {
    "no_grad and stop_gradient in a recompute": """
        from paddle.distributed.fleet.utils import recompute

        def scaled(h):
            with paddle.no_grad():
                scale = h.exp()
            shift = h.cos()
            shift.stop_gradient = True
            return h.sin() * scale + shift

        program = lambda x: recompute(scaled, x, preserve_rng_state=False)
        """,
    "weights within a recompute and outside it": """
        from paddle.distributed.fleet.utils import recompute

        class Model(nn.Linear):
            def forward(self, x):
                return recompute(super().forward, x.tanh(), preserve_rng_state=False) * self.bias

        get_init_inputs = lambda: [6, 3]
        """,
}
NOT_MODELLED = [
    ("torch", "x[1:].as_strided((2, 2), (6, 1), 7).sin()", "not_covered"),
    ("paddle", "paddle.as_strided(x[1:], [2, 2], [6, 1]).sin()", "not_covered"),
    ("torch", "x[:, ::2].as_strided((2, 2), (6, 1)).exp()", "partial"),
    ("torch", "x.to_mkldnn().to_dense() * x", "not_covered"),
    ("torch", "torch.where(x.bfloat16().float() > x, 2 * x, x.sin())", "partial"),
    ("torch", "(dual.enter_dual_level(), dual.unpack_dual(dual.make_dual(x, x.cos()).sin()).tangent)", "partial"),
]


@pytest.fixture(params=["one graph", "stages"])
def judged(request, judge, write, monkeypatch):
    if request.param == "stages":
        monkeypatch.setattr(whole, "MOST_STEPS_AS_ONE", 0)

    def record(framework, text):
        header = TORCH_NAMES * (framework == "torch")
        path = write(framework, text)
        with open(path, "a") as file:
            file.write(f"\n{header}get_inputs = lambda: [{framework}.randn([4, 6])]\n")
        return judge(path)

    return record


@pytest.mark.parametrize("name", [*IN_TORCH, *IN_PADDLE])
def test_it_passes(judged, name):
    record = judged("torch" if name in IN_TORCH else "paddle", (IN_TORCH | IN_PADDLE)[name])
    assert record["verdict"] == "pass", record["reason"]


@pytest.mark.parametrize(("framework", "expression", "verdict"), NOT_MODELLED)
def test_what_the_reference_cannot_follow_is_not_blamed(judged, framework, expression, verdict):
    record = judged(framework, f"program = lambda x: {expression}")
    assert (record["blame"], record["verdict"]) == ([], verdict), record["reason"]


@pytest.mark.parametrize(
    "use", ["w.requires_grad = False", "w = torch.from_numpy(w.numpy())", "x = F.nll_loss(x, x.argmax(1), w[0])"]
)
def test_an_input_that_cannot_take_a_gradient_gets_none(judge, write, use):
    inputs = "get_inputs = lambda: [torch.randn(4, 6), torch.rand(4, 6)]"
    record = judge(write("torch", f"def program(x, w):\n    w = w * 2\n    {use}\n    return x * w\n{inputs}"))
    assert (record["verdict"], [check["name"] for check in record["checks"]]) == ("pass", ["out.0", "grad.input.0"])
    assert record["constant_inputs"] == ["input.1"] and "input.1" in record["reason"]


def test_an_input_that_asks_for_a_gradient_is_not_frozen(judge, write):
    record = judge(
        write("torch", "program = lambda x: x.numpy()\nget_inputs = lambda: [torch.ones(2).requires_grad_()]")
    )
    assert record["verdict"] == "invalid" and "requires grad" in record["reason"]


@pytest.mark.parametrize(
    "forward",
    [
        "(x.view(torch.int32) + 0).view(torch.float32)",
        "x.new_tensor(x)",
        "torch.normal(x, 0.1)",
        "x.clone().apply_(float)",
    ],
)
def test_a_forward_that_hides_its_dependence_is_not_covered(judge, write, forward):
    text = f"""
        class Same(torch.autograd.Function):
            forward = staticmethod(lambda context, x: {forward})
            backward = staticmethod(lambda context, g: g)

        program, get_inputs = Same.apply, lambda: [torch.randn(5)]
        """
    record = judge(write("torch", text))
    assert (record["blame"], record["verdict"]) == ([], "not_covered"), record["reason"]


@pytest.mark.parametrize(("padded", "factor", "blame"), [(True, 1, []), (False, 1.01, ["new"])])
def test_a_candidate_may_take_the_fast_path_that_tracing_turns_off(judge, write, padded, factor, blame):
    text = f"""
        class Model(nn.TransformerEncoder):
            @torch.no_grad()
            def forward(self, x):
                padding = torch.tensor([[False, False, {padded}]])
                return nn.TransformerEncoder.forward(self.eval(), x, src_key_padding_mask=padding) * FACTOR

        get_init_inputs = lambda: [nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1]
        get_inputs = lambda: [torch.randn(1, 3, 4)]
        """
    base, new = write("torch", text.replace("FACTOR", "1")), write("torch", text.replace("FACTOR", str(factor)), "new")
    record = judge(base, candidate=new, only="whole")
    assert record["blame"] == blame and ("not traced" in record["reason"]) == padded, record["reason"]


def test_a_backward_that_forgets_its_dropout_is_blamed(judged):
    record = judged("torch", IN_TORCH["a dropout in a custom function"].replace("g * context.kept * 2 + g", "g"))
    assert [culprit["case"].partition("(")[0] for culprit in record["culprits"]] == ["Fused"]
