"""Finds the elements of a whole result that are furthest from plain float64, a slab at a time.

That takes no budget and no bound, so it is far cheaper than a verdict. It blames nobody: what it finds is judged as a
sample is.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gradoracle.adapters.subjects.scanning import Elements
from gradoracle.oracle import dtypes, graph
from gradoracle.oracle.comparison.subgradients import shares_in
from gradoracle.oracle.cutting.lazy_moves import along
from gradoracle.oracle.cutting.repeats import layouts
from gradoracle.oracle.cutting.restrict_blocks import Cut, Unaffordable
from gradoracle.oracle.deferred.lazy import Box
from gradoracle.oracle.deferred.periods import Layout
from gradoracle.oracle.evaluate import evaluate
from gradoracle.oracle.graph import Node
from gradoracle.oracle.quantity import Quantity
from gradoracle.oracle.resources.limits import allowed_memory, deferring
from gradoracle.oracle.tiers.plain import Plain
from gradoracle.sampling.choice import largest_block
from gradoracle.sampling.problem import SampledProblem

WORK = 4.2e9
"""Steps in plain float64, for all the quantities of a case: some seconds."""
_MOST_HELD, _LARGEST = 600 << 20, 2**25
"""The bytes of all the subjects' results, and the elements of a tensor that one slab needs."""
_IN_CACHE, _WORK_PER_SLAB, _WORK_PER_COMPARISON = 2**19, 1e6, 2
_SUSPECTS, _STANDING_OUT = 6, 2
_OF_THE_SLAB = 1 / 16
"""A row that cancels to zero keeps the rounding errors of its terms."""


class Slabs(NamedTuple):
    node: Node
    axis: int
    length: int
    """Of each."""
    work: float
    known: Mapping[Node, Layout]

    def box(self, start: int) -> Box:
        index = np.arange(start, min(start + self.length, self.node.shape[self.axis]))
        return tuple(along((None,) * len(self.node.shape), self.axis, index))


def planned(problem: SampledProblem, subjects: int) -> dict[Quantity, Slabs]:
    """For as many quantities as time and memory allow, the lowest orders first. Data that repeat need none."""
    found, work, room = {}, WORK, min(_MOST_HELD, allowed_memory() // 3)
    for quantity in () if problem.is_tiled else problem.positions:
        tensor, output = problem.whole[quantity], problem.output(quantity)
        held = subjects * tensor.size * dtypes.numpy_dtype(tensor.dtype).itemsize
        is_plain = tensor.dtype in dtypes.WORKING_FLOATS and not (output and output.accepts)
        is_plain = is_plain and not shares_in([tensor.re])  # another choice at a tie would stand out most
        if not (is_plain and len(problem.positions[quantity]) and held <= room):
            continue
        with deferring():
            slabs = min(_ways(tensor.re, work), key=lambda way: way.work, default=None)
        if slabs:
            found[quantity], work, room = slabs, work - slabs.work, room - held
    return found


def _ways(node: Node, most_work: float) -> Iterator[Slabs]:
    known, largest = layouts(graph.walk([node])), min(_LARGEST, largest_block())
    for axis, whole in enumerate(node.shape):
        length, least = max(whole * _IN_CACHE // (4 * node.size), 1), math.inf
        while length < whole:
            count, slabs = -(-whole // length), Slabs(node, axis, length, 0.0, known)
            try:
                cut = Cut([(node, slabs.box(whole - length))], known, 4 * most_work / count, largest)
            except Unaffordable:
                length *= 8
                continue
            work = count * (cut.work + _WORK_PER_SLAB) + _WORK_PER_COMPARISON * node.size
            if work > 0.8 * least:  # larger slabs only leave the cache
                break
            if (least := work) <= most_work:
                yield slabs._replace(work=work)
            length *= 4


@np.errstate(all="ignore")
def furthest(slabs: Slabs, results: Sequence[np.ndarray], dtype: str, sampled: np.ndarray) -> list[Elements]:
    """For each result, the worst element of each slab that is far worse than any `sampled` one, the worst first.

    An error is relative to the element and its row.
    """
    shape, axis = slabs.node.shape, slabs.axis
    coordinates, usual = np.unravel_index(sampled, shape), [dtypes.unit_roundoff(dtype)] * len(results)
    found: list[list[tuple[float, int]]] = [[] for _ in results]
    for start in range(0, shape[axis], slabs.length):
        with deferring():
            (estimate,) = evaluate(Cut([(slabs.node, slabs.box(start))], slabs.known).nodes(), Plain())
        size = np.abs(estimate)
        rows = size.mean(-1, keepdims=True)
        size += rows + (_OF_THE_SLAB * np.nan_to_num(rows, posinf=0.0).mean() + dtypes.smallest_normal(dtype))
        here = np.flatnonzero(coordinates[axis] // slabs.length == start // slabs.length)
        own = tuple(index[here] - start * (k == axis) for k, index in enumerate(coordinates))
        for k, result in enumerate(results):
            errors = result[(*[slice(None)] * axis, slice(start, start + slabs.length))].astype(np.float64)
            errors -= estimate
            np.divide(np.abs(errors, out=errors), size, out=errors)
            if not np.isfinite(errors.sum()):  # there is no estimate, or the subject's own scan finds the element
                np.nan_to_num(errors, copy=False, posinf=0.0)
            usual[k] = errors[own].max(initial=usual[k])
            index = np.unravel_index(np.argmax(errors), errors.shape)
            found[k].append((errors[index], int(np.ravel_multi_index(along(index, axis, index[axis] + start), shape))))
    suspects = []
    for result, worst, level in zip(results, found, usual, strict=True):
        places = [place for error, place in sorted(worst, reverse=True) if error > _STANDING_OUT * level]
        positions = np.array(places[:_SUSPECTS], np.intp)
        suspects.append(Elements(positions, result[np.unravel_index(positions, shape)]))
    return suspects
