import numpy as np
import pytest

from gradoracle import NotCovered
from gradoracle.testing import check_gradients

DATA = np.array([-0.7, 0.2, 0.9])


def torch_sine(slope):
    torch = pytest.importorskip("torch")

    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sin()

        @staticmethod
        def backward(ctx, g):
            return slope(*ctx.saved_tensors, g)

    return torch, Sine


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
def test_a_right_function_passes(dtype):
    torch, sine = torch_sine(lambda x, g: g * x.cos())
    x = torch.tensor(DATA, dtype=getattr(torch, dtype), requires_grad=True)
    assert [check.name for check in check_gradients(sine, "paddle.sin", x).checks][-1] == "grad2.cotangent.0"
    assert x.grad is None


@pytest.mark.parametrize(
    ("slope", "quantity"),
    [
        (lambda x, g: g * x.cos() * 1.0001, "grad.x"),
        (lambda x, g: g * x.detach().cos(), "grad2.x"),
        (lambda x, g: None, "grad.x"),
    ],
)
def test_a_wrong_function_fails(slope, quantity):
    _, sine = torch_sine(slope)
    with pytest.raises(AssertionError, match=quantity):
        check_gradients(sine, "paddle.sin", DATA)


def test_a_function_that_raises_fails():
    torch = pytest.importorskip("torch")
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        check_gradients(lambda x: 1 / 0, "paddle.sin", torch.tensor(DATA))


def test_attributes_and_frozen_inputs():
    torch = pytest.importorskip("torch")
    x, y = torch.tensor(DATA, requires_grad=True), torch.tensor(DATA + 2)
    record = check_gradients(lambda x, y: x * y.detach(), "paddle.multiply", x, y, order=1)
    assert [check.name for check in record.checks] == ["out.0", "grad.x"]
    assert check_gradients(torch.nn.functional.elu, "paddle.nn.functional.elu", x, alpha=0.5).verdict == "pass"


def test_a_missing_second_order_warns_unless_it_is_asked_for():
    paddle = pytest.importorskip("paddle")

    class Sine(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            ctx.slope = paddle.cos(x)
            return paddle.sin(x)

        @staticmethod
        def backward(ctx, g):
            return (g * ctx.slope).detach()

    with pytest.warns(UserWarning, match="second order"):
        check_gradients(Sine, "paddle.sin", paddle.to_tensor(DATA))
    with pytest.raises(AssertionError):
        check_gradients(Sine, "paddle.sin", paddle.to_tensor(DATA), order=2)


def plain_rms_norm(x, residual, weight, eps=1e-6):
    h = x + residual
    return h * (h.pow(2).mean(-1, keepdim=True) + eps).rsqrt() * weight


def fused_rms_norm(torch, slip):
    class FusedRMSNorm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, residual, weight):
            h = x + residual
            scale = torch.rsqrt((h * h).mean(-1, keepdim=True) + 1e-6)
            ctx.save_for_backward(h, scale, weight)
            return h * scale * weight

        @staticmethod
        def backward(ctx, g):
            h, scale, weight = ctx.saved_tensors
            dh = scale * (g * weight - h * scale**2 * (g * weight * h).sum(-1, keepdim=True) / (h.shape[-1] - slip))
            return dh, dh, (g * h * scale).sum(0)

    return FusedRMSNorm


def test_a_plain_function_is_the_definition():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    inputs = torch.randn(64, 256), torch.randn(64, 256), torch.randn(256)
    assert check_gradients(fused_rms_norm(torch, 0), plain_rms_norm, *inputs, order=1).verdict == "pass"
    with pytest.raises(AssertionError) as failure:
        check_gradients(fused_rms_norm(torch, 1), plain_rms_norm, *inputs)
    message = str(failure.value)
    assert message.startswith("fault: FusedRMSNorm is wrong on grad.input.0") and len(message) < 3000
    assert "order=1" not in message


def test_a_failure_of_the_second_order_alone_says_how_to_ask_for_the_first():
    torch, sine = torch_sine(lambda x, g: g * x.detach().cos())
    with pytest.raises(AssertionError, match="pass order=1"):
        check_gradients(sine, lambda x: torch.cos(x - np.pi / 2), torch.tensor(DATA))


def test_modules_share_their_weights_and_stay_as_they_are():
    torch, paddle = pytest.importorskip("torch"), pytest.importorskip("paddle")
    kernel, plain, x = torch.nn.Linear(3, 3), torch.nn.Linear(3, 3), torch.randn(4, 3)
    before = kernel.weight.clone()
    assert "grad.weight" in [check.name for check in check_gradients(kernel, plain, x).checks]
    assert torch.equal(kernel.weight, before) and kernel.weight.grad is None and plain.weight.grad is None
    assert check_gradients(paddle.nn.Linear(3, 3), plain, paddle.randn([4, 3]), order=1).verdict == "pass"


def test_torchs_names_and_functions_name_the_api():
    torch = pytest.importorskip("torch")
    for api in ("torch.sin", torch.sin):
        assert check_gradients(lambda x: x.sin(), api, torch.tensor(DATA)).checks[1].name == "grad.input"


def test_a_jax_function_is_a_subject():
    torch, jnp = pytest.importorskip("torch"), pytest.importorskip("jax.numpy")
    x = jnp.asarray(DATA, "float32")
    assert check_gradients(jnp.tanh, "paddle.tanh", x).verdict == "pass"
    assert check_gradients(lambda x: jnp.tanh(x) * x, lambda x: torch.tanh(x) * x, x).verdict == "pass"
    with pytest.raises(AssertionError, match=r"grad\.x"):
        check_gradients(lambda x: jnp.tanh(x) * 1.001, "paddle.tanh", x)


def test_a_plain_function_that_cannot_be_traced_is_refused():
    torch = pytest.importorskip("torch")
    scripted = torch.jit.trace(lambda x: x * x, torch.ones(3))
    with pytest.raises(NotCovered, match="cannot be the reference"):
        check_gradients(torch.square, lambda x: scripted(x), torch.tensor(DATA))


def test_a_long_sum_may_drop_small_terms_beside_a_large_one():
    """A language model's loss: one likely token, and thousands whose share is below the accumulator's last digit."""
    torch = pytest.importorskip("torch")
    logits = 2 * torch.randn(4, 50257, generator=torch.Generator().manual_seed(0))
    logits[:, 0], labels, loss = 19, torch.arange(4), torch.nn.functional.cross_entropy
    assert check_gradients(loss, loss, logits, labels, order=1).verdict == "pass"
    with pytest.raises(AssertionError):
        check_gradients(lambda x, y: loss(x, y) * 1.01, loss, logits, labels, order=1)


def test_a_plain_function_without_a_gradient_blames_no_kernel():
    torch = pytest.importorskip("torch")
    with pytest.raises(NotCovered, match="no gradient flows through it"):
        check_gradients(lambda x: x * 2, lambda x: torch.from_numpy(x.detach().numpy() * 2), torch.ones(3))
