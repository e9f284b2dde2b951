"""Kernels and tasks that go wrong on purpose. Worker processes import them from here."""

import os
import signal
import sys
import time

from gradoracle.adapters.attached import ATTACHED

_corrupted = _poisoned = False


def _die(number):
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)


def kernel(x, trouble):
    """x², as a Paddle API."""
    global _corrupted, _poisoned
    import paddle

    if _poisoned:
        raise OSError("(External) CUDA error(719), unspecified launch failure.")
    _poisoned = trouble == "poisons the device"
    if _corrupted:
        _die(signal.SIGSEGV)
    _corrupted = trouble == "corrupts"
    if trouble.startswith("raises "):
        raise OSError(trouble.removeprefix("raises "))
    if trouble == "hangs":
        time.sleep(1000)
    if trouble == "is killed":
        _die(signal.SIGKILL)
    if trouble == "swells":
        ballast = b"x" * (300 << 20)
        time.sleep(len(ballast))

    class Square(paddle.autograd.PyLayer):
        @staticmethod
        def forward(context, x):
            return x * x

        @staticmethod
        def backward(context, g):
            if trouble == "crashes at order 2" and paddle.is_grad_enabled():
                _die(signal.SIGSEGV)
            return (2 * x * g).detach() if trouble == "drops the graph" else 2 * x * g

    return Square.apply(x) if "order 2" in trouble or "graph" in trouble else x * x


ATTACHED["paddle", "misbehaving.kernel"] = kernel


class Steps:
    """A job that sends back each of its steps, but for those that name a mishap."""

    def __init__(self, steps):
        self.steps = steps

    def run(self, runner):
        from gradoracle.adapters.subjects import outbox

        for step in self.steps:
            match step if isinstance(step, str) else None:
                case "crashes":
                    _die(signal.SIGSEGV)
                case "forks and crashes":
                    _die(signal.SIGSEGV) if os.fork() else time.sleep(1000)
                case "raises":
                    raise KeyError("planted")
                case "exits":
                    sys.exit(3)
                case "hangs":
                    time.sleep(1000)
                case "compiles slowly":
                    with outbox.untimed():
                        time.sleep(0.8)
                case "grows":
                    ballast = []
                    for _ in range(60):
                        ballast.append(b"x" * (5 << 20))
                        time.sleep(0.01)
                        yield "grown"
                case "pid":
                    yield os.getpid()
                case _:
                    yield step


class Unloadable:
    def __reduce__(self):
        return __import__, ("no_such_module",)


def task(item, worker):
    """Doubles a number."""
    global _corrupted
    if _corrupted or item == "crashes":
        _die(signal.SIGSEGV)
    _corrupted = item == "corrupts"
    if item == "is killed":
        _die(signal.SIGKILL)
    if item == "notes":
        worker.tick()
        worker.note("half way")
    if item == "raises":
        raise KeyError("planted")
    if item in ("hangs", "swells"):
        ballast = b"x" * (200 << 20 if item == "swells" else 1000)
        time.sleep(len(ballast))
    return 2 * item


_pausing = set()


def in_stages(item, worker):
    """`task` between two pauses. It also tells how many items were pausing beside it."""
    _pausing.add(item)
    yield
    result, company = task(item, worker), len(_pausing) - 1
    yield
    _pausing.remove(item)
    return result, company


def whereabouts(item, worker):
    time.sleep(0.02)
    return os.environ.get(item)


def card(item, worker):
    """The device that a stand-in Paddle was set to, and the environment of its process."""
    time.sleep(0.02)
    (answer,) = worker.subjects[0].stream(Surroundings())
    return answer


class Surroundings:
    def run(self, runner):
        yield runner.place, dict(os.environ)


class WrappedLayer:
    """Tells what kind of tensor a wrapped Paddle layer saw, and its weight's gradient."""

    def run(self, runner):
        import paddle

        class Scale(paddle.nn.Layer):
            def forward(self, x):
                self.saw = type(x).__name__
                return x * self.weight

        layer = Scale()
        layer.weight = layer.create_parameter([2])
        layer.register_forward_pre_hook(lambda _, inputs: 2 * inputs[0])
        runner.wrap(layer)(paddle.ones([2])).sum().backward()
        yield layer.saw, layer.weight.grad.tolist()

        def branching(*tensors, scale):
            x = tensors[0] * scale
            x[0] = 5.0
            return x if x.sum() > 0 else -x

        yield runner.wrap(branching)(paddle.ones([2]), scale=-7).tolist()
        yield runner.wrap(lambda x: x + 1)(paddle.ones([1])).tolist()


class NeverCompiled:
    def run(self, runner):
        import torch

        yield runner.wrap(lambda x: torch.compiler.disable(torch.sin)(x))(torch.ones(2))


class SquareWithJvp:
    """Order 2 of x² at [1, 3] along [3, 3], by a Torch function whose backward has no forward mode."""

    def __init__(self, jvp):
        self.factor = 2 if jvp == "right" else 1

    def run(self, runner):
        import numpy as np
        import torch

        from gradoracle.adapters.case import Case, TensorSpec
        from gradoracle.adapters.subjects import differentiate
        from gradoracle.adapters.subjects.job import Job

        class Twice(torch.autograd.Function):
            forward = staticmethod(lambda _, x: 2 * x)

        class Square(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                context.save_for_backward(x)
                context.save_for_forward(x)
                return x * x

            backward = staticmethod(lambda context, g: Twice.apply(context.saved_tensors[0]) * g)
            jvp = staticmethod(lambda context, v: self.factor * context.saved_tensors[0] * v)

        ATTACHED["torch", "square"] = Square.apply
        case, x = Case("square", (TensorSpec(0, (2,), "float64"),), {}), np.array([1.0, 3.0])
        *_, last = differentiate.run(runner, Job(case, "", {}, [x], 2, [(2,)], {0: x}, {0: np.full(2, 3.0)}))
        yield last
