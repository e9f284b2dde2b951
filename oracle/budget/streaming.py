"""Runs a listing a block of rows at a time, on all cores, so that working memory stays small and in the cache."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise, starmap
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


class Batch(NamedTuple):
    """Several blocks of the job's shape, side by side in the data."""

    blocks: int
    most: int
    """In any batch of this stream."""
    axes: Mapping[int, int]
    """Along which they lie, by position."""


class Block(NamedTuple):
    job: Job
    data: dict[int, Array]
    numbers: Sequence[int]
    """Which of the listing's outputs the job gives."""
    windows: Sequence[Window]
    sums: dict[int, Moments]
    is_usual: bool
    """False for a shorter last block, and for what is computed after all blocks."""
    batch: Batch | None = None


def streamed(
    listing: Listing,
    run: Callable[[Block], tuple[Sequence[T], Sequence[Moments]]],
    size: int,
    caution: float = 1.0,
    scope: Callable[[], AbstractContextManager[None]] = nullcontext,
    batches: bool = False,
) -> list[list[tuple[Window, T]]]:
    """For each output, what `run` made of its blocks. The largest tensor of a block has about `size` elements."""
    whole, everything = Job.of(listing, caution), range(len(listing.outputs))
    found: list[list[tuple[Window, T]]] = [[] for _ in everything]
    split, sums = best_split(listing.instructions, listing.outputs, size), dict[int, Moments]()
    if split:
        numbers = [k for k in everything if listing.outputs[k] in split.cuts]
        outputs, axes = tuple(listing.outputs[k] for k in numbers), {k: cut.axis for k, cut in split.cuts.items()}
        rows, step = split.batch_rows(size) if batches else (split.block_rows(size),) * 2
        spans = list(pairwise(sorted({*range(0, split.rows, step), split.rows - split.rows % rows, split.rows})))
        each_block = whole._replace(is_small_part=batches)
        jobs = {n: narrowed(each_block, split, n, outputs, split.sums) for n in {rows, split.rows % rows} - {0}}

        def block(start: int, stop: int) -> Block:
            data, is_usual = split.sliced(listing.arrays, start, stop), stop - start >= rows
            windows = [split.window(k, start, stop) for k in outputs]
            batch = Batch((stop - start) // rows, step // rows, axes) if batches and is_usual else None
            return Block(jobs[min(stop - start, rows)], data, numbers, windows, {}, is_usual, batch)

        def work_through(
            share: Sequence[tuple[int, int]],
        ) -> tuple[list[tuple[Sequence[Window], Sequence[T]]], Sequence[Moments]]:
            done, total = [], list[Moments]()
            with scope():
                for part in starmap(block, share):
                    results, moments = run(part)
                    done.append((part.windows, results))
                    total = gathered(whole, split.sums, total, moments)
            return done, total

        # Many shares keep all cores busy to the end, but each holds its own sums until then.
        held = sum(listing.instructions[position].size for position in split.sums)
        each = -(-len(spans) // (thread_count() * (_MOST_SHARES if _MOST_SHARES * held < size else 1)))
        total: Sequence[Moments] = ()
        shares = [spans[k : k + each] for k in range(0, len(spans), each)]
        multiplies = len(shares) > 1 and any(x.op == "matmul" for x in listing.instructions)
        with one_blas_thread() if multiplies else nullcontext():
            gathered_shares = in_parallel(work_through, shares)
        for done, moments in gathered_shares:
            total = gathered(whole, split.sums, total, moments)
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


def narrowed(job: Job, split: Split, rows: int, outputs: tuple[int, ...], unfinished: tuple[int, ...]) -> Job:
    instructions = tuple(x._replace(shape=split.shape(k, x.shape, rows)) for k, x in enumerate(job.instructions))
    return job._replace(instructions=instructions, outputs=outputs, unfinished=unfinished)


def gathered(job: Job, sums: Sequence[int], earlier: Sequence[Moments], later: Sequence[Moments]) -> list[Moments]:
    """The moments of these sums, over the blocks so far and one more."""
    if not earlier:
        return list(later)
    return [a.then(b, job.instructions[k].op == "sum") for k, a, b in zip(sums, earlier, later, strict=True)]
