"""Runs a listing a block of rows at a time, on all cores, so that working memory stays small and in the cache."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, TypeVar

from gradoracle.oracle.budget.accumulation import Moments
from gradoracle.oracle.budget.listing import Listing, needed
from gradoracle.oracle.budget.rounding import Job
from gradoracle.oracle.budget.splitting import Split, Window, best_split
from gradoracle.oracle.tiers.backends.blas import one_blas_thread
from gradoracle.oracle.tiers.backends.threads import in_parallel, thread_count
from gradoracle.oracle.tiers.interface import Array

T = TypeVar("T")
_MOST_SHARES = 16
"""For each core."""


class Block(NamedTuple):
    job: Job
    data: dict[int, Array]
    numbers: Sequence[int]
    """Which of the listing's outputs the job gives."""
    windows: Sequence[Window]
    sums: dict[int, Moments]
    is_usual: bool
    """False for a shorter last block, and for what is computed after all blocks."""


def streamed(
    listing: Listing,
    run: Callable[[Block], tuple[Sequence[T], Sequence[Moments]]],
    size: int,
    caution: float = 1.0,
    scope: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> list[list[tuple[Window, T]]]:
    """For each output, what `run` made of its blocks. The largest tensor of a block has about `size` elements."""
    whole, everything = Job.of(listing, caution), range(len(listing.outputs))
    found: list[list[tuple[Window, T]]] = [[] for _ in everything]
    split, sums = best_split(listing.instructions, listing.outputs, size), dict[int, Moments]()
    if split:
        numbers = [k for k in everything if listing.outputs[k] in split.cuts]
        rows = split.block_rows(size)
        starts = range(0, split.rows, rows)
        jobs = {n: _narrowed(whole, split, n, numbers) for n in {rows, split.rows - starts[-1]}}

        def gather(earlier: Sequence[Moments], later: Sequence[Moments]) -> Sequence[Moments]:
            ordered = (listing.instructions[position].op == "sum" for position in split.sums)
            return (
                [a.then(b, in_order) for a, b, in_order in zip(earlier, later, ordered, strict=True)]
                if earlier
                else later
            )

        def work_through(share: range) -> tuple[list[tuple[list[Window], Sequence[T]]], Sequence[Moments]]:
            done, gathered = [], ()
            for start in share:
                stop = min(start + rows, split.rows)
                data = {k: x[split.window(k, start, stop)] if k in split.cuts else x for k, x in listing.arrays.items()}
                windows = [split.window(listing.outputs[k], start, stop) for k in numbers]
                results, moments = run(Block(jobs[stop - start], data, numbers, windows, {}, stop - start == rows))
                done.append((windows, results))
                gathered = gather(gathered, moments)  # type: ignore[assignment]
            return done, gathered

        def in_scope(share: range) -> tuple[list[tuple[list[Window], Sequence[T]]], Sequence[Moments]]:
            with scope():
                return work_through(share)

        # Many shares keep all cores busy to the end, but each holds its own sums until then.
        held = sum(listing.instructions[position].size for position in split.sums)
        each = -(-len(starts) // (thread_count() * (_MOST_SHARES if _MOST_SHARES * held < size else 1)))
        total: Sequence[Moments] = ()
        shares = [starts[k : k + each] for k in range(0, len(starts), each)]
        multiplies = len(shares) > 1 and any(x.op == "matmul" for x in listing.instructions)
        with one_blas_thread() if multiplies else nullcontext():
            gathered_shares = in_parallel(in_scope, shares)
        for done, moments in gathered_shares:
            total = gather(total, moments)
            for windows, results in done:
                for number, window, result in zip(numbers, windows, results, strict=True):
                    found[number].append((window, result))
        sums = dict(zip(split.sums, total, strict=True))
    if rest := [k for k in everything if not found[k]]:
        job = whole._replace(outputs=tuple(listing.outputs[k] for k in rest))
        reads = needed(job.instructions, job.outputs, list(sums))
        data = {k: listing.arrays[k] for k in reads if k in listing.arrays}
        for number, result in zip(rest, run(Block(job, data, rest, [()] * len(rest), sums, not split))[0], strict=True):
            found[number].append(((), result))
    return found


def _narrowed(job: Job, split: Split, rows: int, numbers: Sequence[int]) -> Job:
    instructions = tuple(x._replace(shape=split.shape(k, x.shape, rows)) for k, x in enumerate(job.instructions))
    return job._replace(
        instructions=instructions, outputs=tuple(job.outputs[k] for k in numbers), unfinished=split.sums
    )
