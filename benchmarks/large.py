"""Verdicts on large cases: the time beyond the subject's own, and the memory. `python -m benchmarks.large [WORD...]`

The last rows need a machine with 24 GiB that runs nothing else.
"""

import multiprocessing
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from gradoracle.adapters.subjects.process import ProcessSubject
from gradoracle.adapters.subjects.spec import parse_subject
from gradoracle.judging.run import arbitrate_case
from gradoracle.oracle.resources.machine import resident_memory
from gradoracle.records import Check, Record, Request, Resources

GIB = 2**30
HEADS = 'Tensor([1,2048,8,64],"float32")'
HUGE = 2**31 + 16_000
_F = "paddle.nn.functional"


class Work(NamedTuple):
    order: int
    line: str
    limit: int | None = None
    verdict: str = "pass"
    """With Torch 2.13, or the faulty kernel that `FAULTY` attaches."""


def _square(name: str, side: int) -> str:
    return f'paddle.linalg.{name}(Tensor([{side},{side}],"float32"))'


def _output_layer(api: str, dtype: str) -> str:
    return f'paddle.{api}(Tensor([2048,768],"{dtype}"), Tensor([768,32000],"{dtype}"))'


ROWS = {
    "output matmul": Work(1, _output_layer("matmul", "float32"), 4 * GIB),
    "output matmul, wrong in one tile": Work(0, _output_layer("mm", "float32"), 4 * GIB, "fault"),
    "attention": Work(1, f"{_F}.scaled_dot_product_attention({HEADS}, {HEADS}, {HEADS}, is_causal=True)", 4 * GIB),
    "cross entropy": Work(1, f'{_F}.cross_entropy(Tensor([2048,32000],"float32"), Tensor([2048],"int64"))', 4 * GIB),
    "layer_norm in 1 GiB": Work(2, f'{_F}.layer_norm(Tensor([1500,4096],"float32"), 4096)', GIB),
    "topk": Work(2, 'paddle.topk(Tensor([784000],"float32"), 392001)', None, "convention"),
    "sort": Work(2, 'paddle.sort(Tensor([20,50304],"float32"))', None, "convention"),
    "bfloat16 sort": Work(2, 'paddle.sort(Tensor([20,50304],"bfloat16"))', None, "convention"),
    "prime FFT": Work(2, 'paddle.fft.fft(Tensor([100003],"complex64"))'),
    "bilinear": Work(2, f'{_F}.interpolate(Tensor([1,3,405,405],"float32"), [1000,1000], mode="bilinear")'),
    "long cumprod": Work(1, 'paddle.cumprod(Tensor([90000001],"float32"), 0)'),
    "solve 512": Work(2, 'paddle.linalg.solve(Tensor([512,512],"float32"), Tensor([512,8],"float32"))', 4 * GIB),
    "matrix_exp 512": Work(1, _square("matrix_exp", 512)),
    "eigh 2048": Work(1, _square("eigh", 2048)),
    "svd 2048": Work(1, _square("svd", 2048), None, "undecided"),
    "solve 4096": Work(1, 'paddle.linalg.solve(Tensor([4096,4096],"float32"), Tensor([4096,8],"float32"))'),
    "cholesky 4096": Work(1, _square("cholesky", 4096)),
    "qr 4096": Work(1, _square("qr", 4096)),
    "eigh 4096": Work(1, _square("eigh", 4096)),
    "svd 4096": Work(1, _square("svd", 4096), None, "undecided"),
    "huge mean": Work(0, f'paddle.mean(Tensor([{HUGE}],"bfloat16"))'),
    "huge prod": Work(0, f'paddle.prod(Tensor([{HUGE}],"float16"))'),
    "huge argmax": Work(0, f'paddle.argmax(Tensor([{HUGE}],"float16"))'),
    "huge argmin, blind past 2³¹": Work(0, f'paddle.argmin(Tensor([{HUGE}],"float16"))', None, "fault"),
    "huge softmax": Work(0, f'{_F}.softmax(Tensor([524292,4096],"float16"))'),
    "huge relu": Work(1, f'{_F}.relu(Tensor([{HUGE}],"float16"))'),
    "huge neg, wrong past 2³¹": Work(0, f'paddle.neg(Tensor([{HUGE}],"float16"))', None, "fault"),
}
FAULTY = """
import gradoracle

def neg(x):
    out = -x
    out.data[2**31 :] = out.data[: len(out) - 2**31]
    return out

def mm(x, y):
    out = x @ y
    out.data[880:896, 17008:17024] *= 1.01
    return out

gradoracle.attach("paddle.neg", torch=neg)
gradoracle.attach("paddle.mm", torch=mm)
gradoracle.attach("paddle.argmin", torch=lambda x: x[: 2**31].argmin())
"""


class Measured(NamedTuple):
    record: Record
    beyond: float
    """Seconds by the clock, less the subject's own."""
    processor: float
    peak: float
    """In GiB, of the whole process that judges."""


@contextmanager
def peak_memory() -> Iterator[Callable[[], int]]:
    """Gives the most that this process has held within the block."""
    peak, done = resident_memory(), threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.02):
            peak = max(peak, resident_memory())

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield lambda: peak
    finally:
        done.set()


def _measure(work: Work, device: str) -> Measured:
    with tempfile.TemporaryDirectory() as folder:
        (plugin := Path(folder, "faulty.py")).write_text(FAULTY)
        with ProcessSubject(parse_subject("torch"), 600, plugins=[plugin]) as subject, peak_memory() as peak:
            subject.version  # noqa: B018 (waits for Torch's import)
            start = time.process_time()
            record = arbitrate_case(Request(work.line, work.order), [subject], Resources(device, work.limit))
            beyond = (record.seconds or 0) - record.subject_seconds
            return Measured(record, beyond, time.process_time() - start, peak() / GIB)


def measured(work: Work, device: str = "auto") -> Measured:
    """In a new process, so that its imports count and no other row's memory does."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, work, device).result()


def _seen(check: Check) -> str:
    if check.extra.get("compared") == check.extra.get("elements"):
        return "all"
    return f"{check.extra['compared']:,}" + ", screened" * check.extra.get("screened", False)


def main(words: list[str]) -> None:
    print(
        "| Case | Order | Verdict | Compared in each quantity | Torch, s | Beyond Torch, s | Processor, s | Peak, GiB |"
    )
    print("|---|---|---|---|--:|--:|--:|--:|")
    for name, work in ROWS.items():
        if words and not any(word in name for word in words):
            continue
        record, *figures = measured(work)
        verdict = record.verdict if record.verdict == work.verdict else f"**{record.verdict}**: {record.reason}"
        cells = name, str(work.order), verdict, "; ".join(dict.fromkeys(map(_seen, record.checks)))
        print(f"| {' | '.join([*cells, *(f'{x:.1f}' for x in (record.subject_seconds, *figures))])} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
