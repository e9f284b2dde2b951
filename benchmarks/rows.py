"""The rows of the table. Every figure is a ratio to a baseline of the same run."""

import importlib.util
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

import gradoracle
from benchmarks import large, measuring, workloads
from benchmarks.baselines import flint_loop, mpmath_loop
from benchmarks.measuring import largest_process, run, seconds, time_and_memory, timed
from benchmarks.workloads import MILLION, POINTWISE, VERDICTS, Workload
from gradoracle.judging.in_place import judge_tensors

GIB = 2**30
LOOP_SAMPLE = 20_000
"""The loops are timed on this many values, and scaled to a million."""
_COMMAND = [sys.executable, "-m", "gradoracle"]


class Row(NamedTuple):
    work: str
    ours: str
    cold: str
    baseline: str
    result: str
    target: str
    met: bool


def _time(value: float) -> str:
    return f"{value:.1f} s" if value >= 1 else f"{value * 1000:.3g} ms"


def _ratio(work: str, warm: float, cold: float | None, name: str, baseline: float, most: float) -> Row:
    first, ratio = "" if cold is None else _time(cold), warm / baseline
    return Row(work, _time(warm), first, f"{name}, {_time(baseline)}", f"{ratio:.1f}×", f"≤ {most}×", ratio <= most)


def _require_agreement(workload: Workload, **options: str) -> None:
    """A quick wrong answer must not pass for speed."""
    reference = workload.reference(**options)
    if any(len(found.open) for found in reference.certified.values()):
        raise RuntimeError("the reference left elements uncertified")
    for expected in workload.baseline():
        if not any(x.shape == expected.shape and np.allclose(x, expected, 1e-7, 1e-9) for x in reference.values()):
            raise RuntimeError("the baseline computed something that the reference did not")


def pointwise(device: str) -> Iterator[Row]:
    figures: dict[str, list[float]] = {}
    for name in POINTWISE:
        ordinary = workloads.pointwise(name, device)
        exact = timed(ordinary.reference)
        tails = timed(workloads.pointwise(name, device, tails=True).reference)
        sample = [array[:LOOP_SAMPLE] for array in ordinary.data]
        measured = {
            "torch": timed(ordinary.baseline).warm,
            "flint": seconds(partial(flint_loop, name, sample)) * MILLION / LOOP_SAMPLE,
            "mpmath": seconds(partial(mpmath_loop, name, sample)) * MILLION / LOOP_SAMPLE,
        }
        for label, timing in (("exact", exact), ("tails", tails)):
            measured |= {label: timing.warm, f"cold {label}": timing.cold}
        for label, value in measured.items():
            figures.setdefault(label, []).append(value)
        _require_agreement(ordinary)
    mean = {label: statistics.geometric_mean(values) for label, values in figures.items()}
    work = "Correctly rounded acos, tanh, softplus and silu, 1e6 values"
    yield _ratio(work, mean["exact"], mean["cold exact"], "Torch", mean["torch"], 6)
    for label, name, least in (("flint", "python-flint", 25), ("mpmath", "mpmath", 150)):
        gain, baseline = mean[label] / mean["exact"], f"{name} loop, {_time(mean[label])}"
        yield Row("The same", _time(mean["exact"]), "", baseline, f"{gain:.0f}× as fast", f"≥ {least}×", gain >= least)
    yield _ratio("The same over [-700, 700]", mean["tails"], mean["cold tails"], "ordinary inputs", mean["exact"], 5)
    yield _ratio("acos alone", figures["exact"][0], figures["cold exact"][0], "Torch", figures["torch"][0], 10)


_COMPOSITE: dict[str, tuple[Callable[..., Workload], str, str, float]] = {
    "softmax": (workloads.softmax, "Correctly rounded softmax, 1024×1024", "Torch", 10),
    "layer_norm": (workloads.layer_norm, "Correctly rounded layer_norm, 1024×1024", "Torch", 8),
    "matmul": (workloads.matmul, "Correctly rounded matmul, 1024³", "Torch", 10),
    "conv2d": (workloads.conv2d, "Correctly rounded conv2d, 8×64×56×56 by 3×3", "Torch", 20),
    "gather": (workloads.gather, "Gather and its gradient, 1e6 indices into 1,000 rows", "`numpy.bincount`", 15),
}


def composite(name: str, device: str) -> Iterator[Row]:
    make, work, baseline, most = _COMPOSITE[name]
    workload = make(device)
    # A graph of maps and sums is compiled whole when it comes a second time.
    cold = max(seconds(workload.reference), seconds(workload.reference))
    _require_agreement(workload)
    yield _ratio(work, timed(workload.reference).warm, cold, baseline, timed(workload.baseline).warm, most)


def bounded(device: str) -> Iterator[Row]:
    each = [workloads.pointwise(name, device) for name in POINTWISE]
    cold, warm = map(
        statistics.geometric_mean, zip(*(timed(partial(x.reference, precision="bounded")) for x in each), strict=True)
    )
    torch = statistics.geometric_mean(timed(x.baseline).warm for x in each)
    yield _ratio('acos, tanh, softplus and silu, 1e6 values, `precision="bounded"`', warm, cold, "Torch", torch, 2)


def verdicts(names: Sequence[str], device: str) -> Iterator[Row]:
    figures = []
    for name in names:
        workload = workloads.verdict(name, device)
        ours, torch = timed(workload.arbitrate), timed(workload.baseline).warm
        if (record := workload.arbitrate()).verdict != "pass":
            raise RuntimeError(f"the verdict on {name} is not a pass: {record.reason}")
        figures.append((ours.warm, ours.cold, torch))
        yield _ratio(f"A float32 verdict on {name}, {VERDICTS[name][0]}", ours.warm, ours.cold, "Torch", torch, 15)
    if len(names) > 1:
        warm, cold, torch = map(statistics.geometric_mean, zip(*figures, strict=True))
        yield _ratio("These verdicts together", warm, cold, "Torch", torch, 15)


def in_place(device: str) -> Iterator[Row]:
    import torch

    size = 100 * MILLION if device == "gpu" else 10 * MILLION
    x, g = torch.randn(2, size // 1000, 1000, device="cuda" if device == "gpu" else "cpu")
    y = torch.nn.functional.silu(x.requires_grad_())
    tensors = {"in.x": x, "cotangent.0": g, "out.0": y, "grad.x": torch.autograd.grad(y, x, g)[0]}
    call = partial(
        judge_tensors, f'paddle.nn.functional.silu(Tensor({list(x.shape)},"float32"))', tensors, device=device
    )
    ours = timed(call)
    if (record := call()).verdict != "pass":
        raise RuntimeError(f"the verdict in place is not a pass: {record.reason}")
    rate, work = size / ours.warm, f"A float32 verdict on silu, {size:.0e} elements that are already on the device"
    target, met = ("≥ 1e9", rate >= 1e9) if device == "gpu" else ("none", True)
    yield Row(work, _time(ours.warm), _time(ours.cold), "", f"{rate:.1e} a second", target, met)


def commands(device: str) -> Iterator[Row]:
    def cold(*command: str) -> float:
        return timed(partial(run, command)).warm

    numpy = cold(sys.executable, "-c", "import numpy")
    yield _ratio("`gradoracle --help`", cold(*_COMMAND, "--help"), None, "importing NumPy", numpy, 2)
    if importlib.util.find_spec("paddle") is None:
        return
    imports = cold(sys.executable, "-c", "import paddle, torch")
    small = cold(*_COMMAND, "arbitrate", 'paddle.acos(Tensor([4, 12],"float32"), )')
    yield _ratio("One small `arbitrate`, in a new process", small, None, "importing Paddle and Torch", imports, 2)


def memory(device: str) -> Iterator[Row]:
    subjects = [] if importlib.util.find_spec("paddle") else ["--subject", "torch"]
    line = 'paddle.acos(Tensor([100, 10000],"float32"), )'
    peak = largest_process([*_COMMAND, "arbitrate", line, "--device", device, *subjects]) / GIB
    yield Row(
        "`arbitrate` of acos, 1e6 float32: its largest process", "", "", "", f"{peak:.2f} GiB", "< 2 GiB", peak < 2
    )

    size = 50 * MILLION
    x, g, v = (np.random.default_rng(k).random(size, np.float32) for k in range(3))
    took, held = time_and_memory(
        lambda: gradoracle.reference("paddle.acos", x, cotangent=g, direction=v, device=device)
    )
    extra = (held - 4 * 8 * size) / GIB
    work = "Correctly rounded acos, 5e7 values: memory beyond the tensors"
    yield Row(work, _time(took), "", "", f"{extra:.2f} GiB", "< 1 GiB", extra < 1)


def sampled(device: str) -> Iterator[Row]:
    works = {
        "output matmul": "matmul 2048×768×32000 in 4 GiB",
        "attention": "attention at length 2048 in 4 GiB",
        "cross entropy": "cross entropy 2048×32000 in 4 GiB",
        "huge neg, wrong past 2³¹": "2³¹ + 16,000 float16 elements, wrong past 2³¹",
    }
    for name, what in works.items():
        record, beyond, processor, peak = large.measured(work := large.ROWS[name], device)
        if record.verdict == "too_large" and "the subject itself" in record.reason:
            continue
        if record.verdict != work.verdict:
            raise RuntimeError(f"the verdict on {name} is {record.verdict}: {record.reason}")
        took = processor if measuring.clock is time.process_time else beyond
        baseline, result = f"Torch, {_time(record.subject_seconds)}", f"{_time(took)} beyond it, {peak:.1f} GiB"
        met = took <= 20 and peak <= 2
        yield Row(f"A sampled verdict on {what}", "", _time(took), baseline, result, "≤ 20 s, 2 GiB", met)


def scaling(device: str) -> Iterator[Row]:
    makers = {"tanh": partial(workloads.pointwise, "tanh")} | {name: entry[0] for name, entry in _COMPOSITE.items()}
    for name, make in makers.items():
        one = make(device).reference
        try:
            ten = make(device, 10).reference
            if device == "gpu" or name in ("softmax", "layer_norm"):  # these are compiled for their shape
                ten()
            longer = timed(ten).warm if name in ("tanh", "gather") else seconds(ten)
        except gradoracle.TooLarge:
            continue
        small = timed(one).warm
        # Tracing every allocation slows a call down, so memory has runs of its own.
        growth = time_and_memory(ten)[1] / time_and_memory(one)[1]
        result, linear = f"{longer / small:.1f}× the time, {growth:.1f}× the memory", max(longer / small, growth) <= 15
        yield Row(
            f"{name} at ten times the size", _time(longer), "", f"itself, {_time(small)}", result, "≤ 15×", linear
        )


GROUPS: dict[str, Callable[[str], Iterator[Row]]] = {
    "verdicts": partial(verdicts, list(VERDICTS)),
    "in-place": in_place,
    "pointwise": pointwise,
    "bounded": bounded,
    **{name: partial(composite, name) for name in _COMPOSITE},
    "commands": commands,
    "memory": memory,
    "sampled": sampled,
    "scaling": scaling,
}
PARTS = {f"verdict-{name}": partial(verdicts, [name]) for name in VERDICTS}
"""Single rows of a group, for tuning."""
