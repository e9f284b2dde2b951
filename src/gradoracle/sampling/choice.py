"""Which elements of a quantity are judged: those where kernels tend to go wrong, and random ones."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from gradoracle.oracle import dtypes
from gradoracle.oracle.cutting.restrict_blocks import Cut, Unaffordable
from gradoracle.oracle.deferred import periods
from gradoracle.oracle.deferred.lazy import Box
from gradoracle.oracle.deferred.periods import Factors, Layout, Shape
from gradoracle.oracle.graph import Node
from gradoracle.oracle.resources.limits import allowed_memory
from gradoracle.oracle.tensor import Tensor

MOST_WORK = 5e8
"""For the smallest sample of one quantity. Past it, the quantity is not judged."""
MOST_CLASSES = 2**24
"""A subject holds this many elements to compare their repeats with."""
MOST_STRETCHES = 2048
"""A subject compares the repeats in each by themselves."""
BYTES_PER_BLOCK_ELEMENT = 100
"""Less than in a whole case, since few of a block's elements are results."""
_LEAST_BLOCK = 4096
"""So that even a small sample is picked from a block that has all the landmarks."""


@dataclass(frozen=True, eq=False)
class Sample:
    shape: Shape
    """Of the whole quantity."""
    boxes: list[Box]
    picks: np.ndarray
    """Among the elements of the boxes, end to end."""
    layout: Layout | None = None
    """How the quantity repeats, if it does. Each element is then the first of its class."""

    @property
    def positions(self) -> np.ndarray:
        """Flat, in the whole quantity."""
        return np.concatenate([np.zeros(0, np.intp), *(_positions(self.shape, box) for box in self.boxes)])[self.picks]

    @property
    def compared(self) -> int:
        """The elements that the sample stands for."""
        return len(self.picks) if self.layout is None else int(self.classes_of(self.positions)[1].sum())

    def classes_of(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first position and the size of each one's class."""
        return periods.class_of(positions, sum(self.layout or periods.irregular(self.shape), ()))


def _positions(shape: Shape, box: Box) -> np.ndarray:
    flat = np.zeros((), np.intp)
    for length, index in zip(shape, box, strict=True):
        flat = np.add.outer(flat * length, np.arange(length) if index is None else index)
    return flat.reshape(-1)


def single_elements(shape: Shape, positions: np.ndarray) -> Sample:
    boxes: list[Box] = [tuple(np.array([i]) for i in np.unravel_index(position, shape)) for position in positions]
    return Sample(shape, boxes, np.arange(len(boxes)))


def largest_block() -> int:
    """In elements. One block at a time may take a good part of the memory."""
    return allowed_memory() // BYTES_PER_BLOCK_ELEMENT


def cost(tensor: Tensor, boxes: Sequence[Box], known: Mapping[Node, Layout] | None, most: float) -> float:
    """Infinite above `most`, and where a tensor on the way would not fit in memory."""
    wanted = [(part, box) for part in tensor.parts for box in boxes]
    try:
        return Cut(wanted, known, most, largest_block()).work
    except Unaffordable:
        return math.inf


def choose(
    tensor: Tensor,
    known: Mapping[Node, Layout],
    count: int,
    work: float,
    rng: np.random.Generator,
    whole_axes: Sequence[int] = (),
) -> Sample:
    """At most `count` elements, from one block that takes about `work` to compute, or the least that any can.

    It has all the indices of `whole_axes`, if `count` allows.
    """
    shape = tensor.shape
    # A complex tensor with no imaginary part has fresh zeros there, which repeat in any case.
    parts = [known[part] for part in tensor.parts if part in known]
    layout = tuple(reduce(periods.common, axis) for axis in zip(*parts, strict=True))
    seams = [np.array(periods.merged(factors).cuts, np.intp) for factors in layout]
    row = math.prod(shape[axis] for axis in whole_axes)
    whole_axes = whole_axes if row <= count else ()
    layout = _to_scan(layout, whole_axes)
    landmarks, classes = _landmarks(tensor), periods.table_shape(layout)
    if whole_axes:
        lengths = _spread([1 if axis in whole_axes else n for axis, n in enumerate(classes)], count // row)
        lengths = [shape[axis] if axis in whole_axes else n for axis, n in enumerate(lengths)]
    else:
        lengths = _spread(classes, max(count, _LEAST_BLOCK))
    coordinates = np.unravel_index(landmarks, shape) if shape else ()

    def ranked_up_to(counts: Sequence[int]) -> list[np.ndarray]:
        return [_ranked(*axis, rng) for axis in zip(shape, layout, coordinates, seams, counts, strict=True)]

    def box_of(counts: Sequence[int]) -> Box:
        return tuple(np.sort(indices[:n]) for indices, n in zip(ranked, counts, strict=True))

    def price(counts: Sequence[int], most: float) -> float:
        return cost(tensor, [box_of(counts)], None if len(parts) < len(tensor.parts) else known, most)

    ranked, counts = ranked_up_to(lengths), list(lengths)
    if price(counts, work) > work:
        ranked = ranked_up_to([min(n, math.prod(lengths)) for n in classes])
        counts = [length if axis in whole_axes else 1 for axis, length in enumerate(lengths)]
        if (least := price(counts, MOST_WORK)) > MOST_WORK:
            return Sample(shape, [], np.zeros(0, np.intp))
        # One element may already need a whole head or matrix, and then its neighbours are nearly free.
        affordable = max(work, 1.5 * least, min(4.5 * least, MOST_WORK / 10))

        def grown_within(most: float) -> list[int]:
            return _grown(counts, classes, math.prod(lengths), lambda more: price(more, most) <= most)

        counts = grown_within(affordable)
        if math.prod(counts) == 1:  # it may be the only cheap one, as at the start of a running sum
            counts = grown_within(min(MOST_WORK / 5, 8 * work))
    box, repeating = box_of(counts), layout != periods.irregular(shape)
    sample = Sample(shape, [box], np.arange(math.prod(counts)), layout if repeating else None)
    if len(sample.picks) <= count or whole_axes:
        return sample
    urgency = rng.random(len(sample.picks)) - np.isin(sample.positions, sample.classes_of(landmarks)[0])
    return Sample(shape, [box], np.sort(np.argsort(urgency)[:count]), sample.layout)


def _grown(counts: list[int], most: Sequence[int], total: int, affordable: Callable[[list[int]], bool]) -> list[int]:
    """The axes take turns, each for as long as it can be afforded."""
    growing = list(range(len(counts)))
    while growing:
        axis = growing.pop()
        wider = min(4 * counts[axis], most[axis], total * counts[axis] // math.prod(counts))
        if wider > counts[axis] and affordable(more := [*counts[:axis], wider, *counts[axis + 1 :]]):
            counts, growing = more, [axis, *growing]
    return counts


def _to_scan(layout: Layout, whole_axes: Sequence[int]) -> Layout:
    """The repeats that a subject can compare. None at all, if that would cost too much or save too little."""
    shape = tuple(map(periods.length_of, layout))
    none = periods.irregular(shape)
    kept = tuple(
        none[axis] if axis in whole_axes or periods.class_count(factors) == shape[axis] else factors
        for axis, factors in enumerate(layout)
    )
    stretches = math.prod(len(factor.cuts) + 1 for factor in sum(kept, ()) if factor.count < factor.length)
    worthwhile = math.prod(periods.table_shape(kept)) <= min(MOST_CLASSES, math.prod(shape) // 2)
    return kept if worthwhile and stretches <= MOST_STRETCHES else none


def _landmarks(tensor: Tensor) -> np.ndarray:
    """Flat positions: the ends, and both sides of 2³¹ and 2³² in elements and in bytes."""
    width = dtypes.numpy_dtype(tensor.dtype).itemsize
    limits = [limit // unit for unit in (1, width) for limit in (2**31, 2**32) if limit // unit < tensor.size]
    return np.array([tensor.size - 1, *(limit - side for limit in limits for side in (0, 1)), 0])


def _spread(lengths: Sequence[int], count: int) -> list[int]:
    """How many indices each axis gets: alike, as far as the axes are long enough."""
    taken, left = [1] * len(lengths), float(count)
    for done, axis in enumerate(np.argsort(lengths)):
        taken[axis] = min(lengths[axis], max(math.ceil(left ** (1 / (len(lengths) - done))), 2))
        left /= taken[axis]
    return taken


def _ranked(
    length: int, factors: Factors, landmarks: np.ndarray, seams: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """`count` indices of distinct classes, the most telling first.

    Random ones alternate with both sides of seams, such as the places that a gather reads, and of the edges of tiles.
    """
    tiles = [2**power for power in range(4, (length - 1).bit_length())]
    starts = [
        *rng.permutation(seams)[: count // 4],
        *(n for tile in tiles for n in (tile, (length - 1) // tile * tile)),
    ]
    edges = np.array([start - side for start in starts for side in (0, 1)], np.intp)
    random = periods.classes(factors, rng.choice(periods.class_count(factors), count, replace=False))[0]
    mixed = np.insert(random, np.minimum(np.arange(len(edges)) // 2 * 2 + 2, count), edges)
    first = periods.class_of(np.concatenate([landmarks, mixed]), factors)[0]
    return first[np.sort(np.unique(first, return_index=True)[1])][:count]
