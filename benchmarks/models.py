"""Real models: no false blame, a planted bug found at its layer, and the cost of the steps.

    python -m benchmarks.models [MODEL...] [--runs steps,bfloat16,planted,whole]

The cost is CPU time, warm, of the oracle and its subject together, against the model's own forward and backward on one
thread. distilgpt2 needs `transformers`, and downloads its trained weights.
"""

import argparse
import contextlib
import importlib
import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from gradoracle.adapters.subjects.spec import parse_subjects
from gradoracle.adapters.tracing.job import ProgramJob
from gradoracle.campaign.worker import Setup, Worker
from gradoracle.programs.task import Task, perform
from gradoracle.records import Request

TEXT = (
    "An arbiter must be more exact than those whom it judges, and it must not accuse the innocent. So every reference "
    "value carries an error bound, and every tolerance is derived from the formula. A program is judged twice: as a "
    "whole, and step by step on the tensors that each call really had."
)
PLANTS = {
    "torch": """
class Slip(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, g: g * 1.02)
""",
    "paddle": """
class Slip(paddle.autograd.PyLayer):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, g: g * 1.02)
""",
}
PLANTING = """
sound = Model
def Model():
    model = sound()
    layer = dict(getattr(model, "named_modules", None) and model.named_modules() or model.named_sublayers())[{layer!r}]
    forward = layer.forward
    layer.forward = lambda *inputs: Slip.apply(forward(*inputs))
    return model
"""


@dataclass(frozen=True)
class Model:
    framework: str
    source: str
    layer: str
    """Where a bug is planted."""


MODELS = {
    "resnet18": Model(
        "paddle",
        "Model = paddle.vision.models.resnet18\nget_inputs = lambda: [paddle.randn([2, 3, 128, 128])]",
        "layer2.1.bn1",
    ),
    "paddle-encoder": Model(
        "paddle",
        "Model = lambda: paddle.nn.TransformerEncoder(paddle.nn.TransformerEncoderLayer(512, 8, 2048), 2)\n"
        "get_inputs = lambda: [paddle.randn([4, 128, 512])]",
        "layers.1.norm1",
    ),
    "torch-encoder": Model(
        "torch",
        "Model = lambda: torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(512, 8, 2048), 2)\n"
        "get_inputs = lambda: [torch.randn(128, 4, 512)]",
        "layers.1.norm1",
    ),
    "distilgpt2": Model(
        "torch",
        f"""
from transformers import AutoModelForCausalLM, AutoTokenizer
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gpt = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    def forward(self, tokens):
        return self.gpt(tokens, labels=tokens, use_cache=False).loss
get_inputs = lambda: [AutoTokenizer.from_pretrained("distilbert/distilgpt2")({TEXT!r}, return_tensors="pt").input_ids]
""",
        "gpt.transformer.h.3.ln_2",
    ),
}


@dataclass(frozen=True)
class OwnTime:
    """A job: the CPU seconds of loading a program, and of its own forward and backward when warm."""

    job: ProgramJob

    def run(self, runner: Any) -> Iterator[tuple[float, float]]:
        from gradoracle.adapters.tracing.arguments import tensors_in
        from gradoracle.adapters.tracing.program import load
        from gradoracle.adapters.tracing.tracer import tracer_for

        start, tracer, times = time.process_time(), tracer_for(runner), []
        program = load(tracer, self.job.path, 0, self.job.cast)
        loading = time.process_time() - start
        cast = self.job.cast
        inputs = [tracer.cast(x, cast) if cast and "float" in str(x.dtype) else x for x in program.args]
        for _ in range(2):
            start = time.process_time()
            sum(output.sum() for output in tensors_in(tracer, program.function(*inputs))).backward()
            times.append(time.process_time() - start)
        yield loading, min(times)


@contextlib.contextmanager
def measured() -> Iterator[dict[str, float]]:
    """CPU seconds and the peak of resident memory, of this process and all its children."""
    found, done, me = {"peak": 0.0}, threading.Event(), psutil.Process()

    def usage() -> tuple[float, int]:
        seconds = resident = 0
        for process in (me, *me.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                seconds, resident = seconds + sum(process.cpu_times()[:4]), resident + process.memory_info().rss
        return seconds, resident

    def poll() -> None:
        while not done.wait(0.5):
            found["peak"] = max(found["peak"], usage()[1])

    start = usage()[0]
    threading.Thread(target=poll, daemon=True).start()
    yield found
    done.set()
    found["seconds"] = usage()[0] - start


def run(name: str, kind: str, worker: Worker, folder: str) -> str:
    model, path = MODELS[name], Path(folder, "model.py")
    planting = PLANTS[model.framework] + PLANTING.format(layer=model.layer) if "planted" in kind else ""
    path.write_text(f"import {model.framework}\n{model.source}\n{planting}")
    cast, only = "bfloat16" if "bfloat16" in kind else None, "whole" if kind == "whole" else "steps"
    with measured() as cost:
        record = perform(Task(Request(name, 1), (str(path),), cast, only), worker)
    line = f"{name:15} {kind:16} {record['verdict']:11} {cost['seconds']:6.1f} s {cost['peak'] / 2**30:4.1f} GiB"
    if only == "steps" and not record["steps"]["unsupported"]:
        job = OwnTime(ProgramJob(str(path), folder, cast=cast))
        ((loading, own),) = worker.subjects[0].stream(job, fresh=True)
        line += f"  {(cost['seconds'] - loading) / own:.0f} times its own {own:.2f} s, after {loading:.1f} s of loading"
    steps = ", ".join(f"{count} {key}" for key, count in record["steps"].items() if count)
    culprits = [f"{culprit['where']}: {culprit['reason']}" for culprit in record["culprits"]]
    return "\n    ".join(filter(None, [line, steps, *(culprits or [record["reason"][:400]])]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(MODELS), metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--runs", default="planted,steps,bfloat16,planted-bfloat16,whole", help="the first warms up")
    options = parser.parse_args()
    for name in options.models:
        worker = Worker(Setup(tuple(parse_subjects([MODELS[name].framework])), modules=("gradoracle.programs.check",)))
        with contextlib.closing(worker), tempfile.TemporaryDirectory() as folder:
            worker.load()
            for kind in options.runs.split(","):
                print(run(name, kind, worker, folder), flush=True)


if __name__ == "__main__":
    # A subject's process must be able to import `OwnTime`, by this module's own name.
    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path[1:]])
    importlib.import_module("benchmarks.models").main()
