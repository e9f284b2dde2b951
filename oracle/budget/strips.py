"""Runs one block in strips along a second axis, where a single row is too large for the cache.

One sample of a convolution is such a row. Its windows are made, used and dropped a few channels at a time.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from gradoracle.oracle.budget.accumulation import Moments
from gradoracle.oracle.budget.listing import needed
from gradoracle.oracle.budget.numbers import Rounded
from gradoracle.oracle.budget.rounding import RunningError
from gradoracle.oracle.budget.splitting import best_split
from gradoracle.oracle.budget.streaming import gathered, narrowed
from gradoracle.oracle.tiers.interface import Array


def run_in_strips(
    running: RunningError, data: Mapping[int, Array], sums: Mapping[int, Moments], size: int
) -> tuple[list[Rounded], list[Moments]]:
    """As `running.run`, on NumPy. The outputs have their values and variances only."""
    job, wanted = running.job, (*running.job.outputs, *running.job.unfinished)
    split = None if sums else best_split(job.instructions, wanted, size)
    reads = set(needed(job.instructions, wanted)) if split else set()
    if split is None or reads.isdisjoint(split.cuts):
        return running.run(data, sums)
    split = replace(split, sums=tuple(k for k in split.sums if k in reads))
    outputs, unfinished = (tuple(k for k in each if k in split.cuts) for each in (job.outputs, job.unfinished))
    rows, strips, totals = split.block_rows(size), [], list[Moments]()
    jobs = {n: narrowed(job, split, n, outputs, (*unfinished, *split.sums)) for n in {rows, split.rows % rows} - {0}}
    for start in range(0, split.rows, rows):
        stop = min(start + rows, split.rows)
        found, moments = RunningError(jobs[stop - start], running.arrays).run(split.sliced(data, start, stop))
        strips.append((found, moments[: len(unfinished)]))
        totals = gathered(job, split.sums, totals, moments[len(unfinished) :])

    values, terms = dict[int, Rounded](), dict(zip(split.sums, totals, strict=True))
    for k, parts in zip(outputs, zip(*(found for found, _ in strips), strict=True), strict=True):
        contract, wholes = job.precision.contract(job.instructions[k].dtype), [x.value for x in parts]
        variance = _joined([running.variance(x, contract) for x in parts], wholes, split.cuts[k].axis)
        values[k] = Rounded(np.concatenate(wholes, split.cuts[k].axis), variance)
    rest = job._replace(
        outputs=tuple(k for k in job.outputs if k not in split.cuts),
        unfinished=tuple(k for k in job.unfinished if k not in split.cuts and k not in terms),
    )
    found, moments = RunningError(rest, running.arrays).run(data, terms)
    values.update(zip(rest.outputs, found, strict=True))
    terms.update(zip(rest.unfinished, moments, strict=True))
    for k, each in zip(unfinished, zip(*(moments for _, moments in strips), strict=True), strict=True):
        terms[k] = _side_by_side(each, split.cuts[k].axis)
    return [values[k] for k in job.outputs], [terms[k] for k in job.unfinished]


def _joined(parts: Sequence[Array], wholes: Sequence[Array], axis: int) -> Array:
    """Each part broadcasts to its whole. One number that all of them are stays a number."""
    if all(np.ndim(part) == 0 and part == parts[0] for part in parts):
        return parts[0]
    return np.concatenate([np.broadcast_to(part, whole.shape) for part, whole in zip(parts, wholes, strict=True)], axis)


def _side_by_side(parts: Sequence[Moments], axis: int) -> Moments:
    """Of different sums."""
    wholes = [part.value for part in parts]
    if any(part.total is not None for part in parts):
        parts = [part._replace(total=part.value) if part.total is None else part for part in parts]
    fields = dict(zip(Moments._fields, zip(*parts, strict=True), strict=True))
    shared = tuple(_joined(each, wholes, axis) for each in zip(*fields.pop("shared"), strict=True))
    return Moments(shared=shared, **{name: _joined(each, wholes, axis) for name, each in fields.items()})
