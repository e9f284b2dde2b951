import numpy as np
import pytest

from gradoracle.programs.watching import watch


def torch_training(factor):
    torch = pytest.importorskip("torch")

    class Doubled(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, g: factor * g)

    class Layer(torch.nn.Module):
        def forward(self, x):
            return Doubled.apply(x)

    torch.manual_seed(0)
    layers = torch.nn.Linear(4, 6), torch.nn.BatchNorm1d(6), Layer(), torch.nn.Dropout(0.3), torch.nn.AlphaDropout(0.2)
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.Adam(model.parameters())

    def train():
        for _ in range(2):
            optimizer.zero_grad()
            model(torch.randn(5, 4)).square().mean().backward()
            optimizer.step()
        return [*(x.numpy().copy() for x in model.state_dict().values()), torch.rand(3).numpy()]

    return train


def paddle_training(factor):
    paddle = pytest.importorskip("paddle")

    class Doubled(paddle.autograd.PyLayer):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, g: factor * g)

    class Layer(paddle.nn.Layer):
        def forward(self, x):
            return Doubled.apply(x)

    paddle.seed(0)
    model = paddle.nn.Sequential(paddle.nn.Linear(4, 6), paddle.nn.BatchNorm1D(6), Layer(), paddle.nn.Dropout(0.3))
    optimizer = paddle.optimizer.Adam(parameters=model.parameters())

    def train():
        for _ in range(2):
            optimizer.clear_grad()
            model(paddle.randn([5, 4])).square().mean().backward()
            optimizer.step()
        return [*(x.numpy() for x in model.state_dict().values()), paddle.rand([3]).numpy()]

    return train


@pytest.mark.parametrize("training", [torch_training, paddle_training])
def test_watching_changes_no_result_and_finds_the_layer(training):
    plain, train = training(2.01)(), training(2.01)
    with watch() as run:
        watched = train()
    assert all(np.array_equal(a, b) for a, b in zip(plain, watched, strict=True))
    assert [culprit["where"] for culprit in run.culprits] == ["2", "2"]
    assert {record["where"] for record in run.records} >= {"", "0", "1", "2", "3"}
    assert run.to_json()["steps"]["not_covered"] == 0 and "test_watch.py" in str(run)


@pytest.mark.parametrize("training", [torch_training, paddle_training])
def test_a_filter_keeps_to_its_modules(training):
    train = training(2.01)
    with watch(["0", "[3]"]) as run:
        train()
    assert [(record["where"], record["verdict"]) for record in run.records] == [("0", "pass"), ("3", "pass")] * 2


def test_the_frameworks_are_left_as_they_were():
    torch, paddle = pytest.importorskip("torch"), pytest.importorskip("paddle")

    def functions():
        owners = paddle, paddle.Tensor, paddle.nn.functional, paddle._C_ops, paddle.autograd.PyLayer
        return [dict(vars(owner)) for owner in (*owners, torch.autograd.function._SingleLevelFunction)]

    before = functions()
    with pytest.raises(ZeroDivisionError), watch() as run:
        torch.ones(2).exp().sum().item() / 0
    assert functions() == before and "torch.Tensor.exp" in [record["case"].partition("(")[0] for record in run.records]


def test_a_watched_tensor_can_still_grow():
    torch = pytest.importorskip("torch")
    with watch() as run:
        buffer = torch.ones(1)
        torch.add(torch.ones(100), 1, out=buffer.resize_(0))
    assert buffer.tolist() == [2] * 100 and not run.culprits


def test_a_filter_that_matches_nothing_says_so():
    train = torch_training(2.0)
    with watch("blocks.7") as run:
        train()
    assert "No step ran in blocks.7" in str(run)
