"""How many huge case lines get a sampled reference. `python -m benchmarks.large_lines FILE [--lines N]`

No subject runs, so lines of any size can be tried on any machine. FILE holds one case a line, as the big-tensor lists
of PFCCLab/PaddleAPITest do.
"""

import argparse
import random
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from benchmarks.large import GIB, peak_memory
from gradoracle.judging.expected import expected_of
from gradoracle.judging.run import refusal
from gradoracle.oracle.resources.limits import deferring, memory_limit
from gradoracle.records import Request
from gradoracle.sampling.problem import deferred, sampled

REACHED = ("every quantity", "some quantities")
OUT_OF_SCOPE = ("invalid", "not_covered")


class Reach(NamedTuple):
    outcome: str
    """One of `REACHED`, or the verdict of a refusal."""
    detail: str = ""


def reach(line: str, order: int, memory: int) -> Reach:
    try:
        with memory_limit(memory):
            problem = sampled(deferred(Request(line, order)))
            with deferring():
                expected_of(problem)
    except Exception as error:
        return Reach(*refusal(error))
    missing = [problem.name(quantity) for quantity, sample in problem.samples.items() if not len(sample.picks)]
    if missing and len(missing) == len(problem.samples):
        return Reach("too_large", "no sample is within reach")
    return Reach(REACHED[bool(missing)], "not " + ", ".join(missing) if missing else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--lines", type=int, help="try this many, picked at random")
    parser.add_argument("--one-per-api", action="store_true", help="so that rare operators count as much as any")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--order", type=int, default=1)
    parser.add_argument("--gibibytes", type=float, default=2.0, help="the memory limit")
    options = parser.parse_args()
    lines = sorted({line.strip() for line in options.file.read_text(encoding="utf-8-sig").splitlines()} - {""})
    random.Random(options.seed).shuffle(lines)
    if options.one_per_api:
        lines = list({line.partition("(")[0]: line for line in lines}.values())
    outcomes: Counter[str] = Counter()
    seconds, peaks = [0.0], [0]
    for line in lines[: options.lines]:
        start = time.process_time()
        with peak_memory() as peak:
            found = reach(line, options.order, int(options.gibibytes * GIB))
        outcomes[found.outcome] += 1
        seconds.append(time.process_time() - start)
        peaks.append(peak())
        print(f"{found.outcome}\t{seconds[-1]:.1f} s\t{peaks[-1] / GIB:.1f} GiB\t{line}\t{found.detail}", flush=True)
    legal = sum(count for outcome, count in outcomes.items() if outcome not in OUT_OF_SCOPE)
    print(f"{sum(outcomes[outcome] for outcome in REACHED)} of {legal} legal, covered lines: {dict(outcomes)}")
    print(f"The most for one line: {max(seconds):.1f} s of processor time, and {max(peaks) / GIB:.1f} GiB")


if __name__ == "__main__":
    main()
