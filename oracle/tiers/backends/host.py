"""The fast tiers with their arrays in the host's memory. Large pointwise work may be sent to a JAX device in blocks."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from gradoracle.oracle.scalar.program import Program, single
from gradoracle.oracle.tiers.backends.blocks import (
    NUMPY_BLOCK,
    as_float64,
    each_part,
    in_numpy,
    run_in_blocks,
    run_whole,
)
from gradoracle.oracle.tiers.backends.buffers import aligned
from gradoracle.oracle.tiers.backends.kernel import kernel_for
from gradoracle.oracle.tiers.backends.threads import in_parallel
from gradoracle.oracle.tiers.balls import matrix_products, sums
from gradoracle.oracle.tiers.balls.error_free import NUMPY
from gradoracle.oracle.tiers.interface import Arithmetic, Array, Ball, Shape

FEW = 2000
"""Below this many elements, a special function is quicker through Arb than through a table that must first be built."""
CPU_TILE = 2056
"""XLA works through a block in tiles, so that what its loops pass on stays in the cache.

At a power of two, those arrays would all fall into the same sets of the cache.
"""
DEVICE_BLOCK = {"cpu": 32 * CPU_TILE, "gpu": 2**20}
_SUM_TILE = sums.MOST_TERMS
_PRODUCT_TILE, _PRODUCT_SIDE = 2**18, 1024
_MUL = single("mul", 2)


@dataclass(frozen=True)
class HostArithmetic:
    doubled: bool
    device: Any = None
    """An `xla.Device`, or None for NumPy alone."""
    least_for_device: int = 2**15

    @property
    def backend(self) -> str:
        return f"jax:{self.device.platform}" if self.device else "numpy"

    def load(self, data: np.ndarray) -> Ball:
        """Narrow data stay narrow, and are widened a block at a time."""
        if data.dtype.kind not in "iu" or data.dtype.itemsize < 8:
            return Ball(data, None, None)
        high, low = (data >> 32).astype(np.float64) * 2.0**32, (data & 0xFFFFFFFF).astype(np.float64)
        hi = np.asarray(high + low)
        lo = np.asarray(low - (hi - high))
        return Ball(hi, lo if lo.any() else None, None)

    def host(self, ball: Ball) -> Ball:
        return as_float64(ball)

    def run(self, program: Program, inputs: Sequence[Ball], shape: Shape) -> list[Ball]:
        size = math.prod(shape)
        if size == 0:
            return [Ball(np.zeros(shape), None, None) for _ in program.outputs]
        kernel = kernel_for(program, self.doubled, False, size < FEW)
        with np.errstate(all="ignore"):
            if self.device and size >= self.least_for_device and not kernel.needs_host:
                return run_in_blocks(kernel, inputs, shape, self.device.launch, DEVICE_BLOCK[self.device.platform])
            if size <= NUMPY_BLOCK:
                return run_whole(kernel, inputs, shape)
            return run_in_blocks(kernel, inputs, shape, in_numpy, NUMPY_BLOCK)

    def move(self, rearrange: Callable[..., Array], inputs: Sequence[Ball]) -> Ball:
        if len(inputs) == 1:
            return each_part(lambda part: np.asarray(rearrange(np, part)), inputs[0])
        return moved_together(np, rearrange, [as_float64(ball) for ball in inputs])

    def total(self, value: Ball, axis: int) -> Ball:
        shape = value.hi.shape
        with np.errstate(all="ignore"):
            if value.hi.size <= _SUM_TILE:
                return sums.total(NUMPY, self.doubled, as_float64(value), axis)
            grouped = (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))
            result = self._total_in_tiles(each_part(lambda part: part.reshape(grouped), value))
        return each_part(lambda part: part.reshape(*shape[:axis], 1, *shape[axis + 1 :]), result)

    def _total_in_tiles(self, value: Ball) -> Ball:
        outer, terms, inner = value.hi.shape
        width = min(inner, _SUM_TILE // min(terms, 128))
        depth = min(terms, _SUM_TILE // width)
        height = _SUM_TILE // (width * depth)
        result = _empty((outer, -(-terms // depth), inner), self.doubled)

        def add_tile(corner: tuple[int, int, int]) -> None:
            i, j, k = corner
            tile = each_part(lambda part: part[i : i + height, j : j + depth, k : k + width], value)
            where = (slice(i, i + height), slice(j // depth, j // depth + 1), slice(k, k + width))
            _store(result, where, sums.total(NUMPY, self.doubled, as_float64(tile), 1))

        in_parallel(add_tile, _corners((outer, terms, inner), (height, depth, width)))
        return result if depth == terms else self.total(result, 1)

    def scatter_add(self, value: Ball, index: np.ndarray, axis: int, length: int) -> Ball:
        shape, count = value.hi.shape, len(index)
        if value.hi.size == 0:
            return Ball(np.zeros((*shape[:axis], length, *shape[axis + 1 :])), None, None)
        outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
        value = each_part(lambda part: part.reshape(outer, count, inner), value)
        # Many terms for few sums are added in runs, whose sums are then added.
        depth = min(count, max(_SUM_TILE, 32 * length))
        width = min(inner, max(_SUM_TILE // depth, 8))
        height = max(_SUM_TILE // (depth * width), 1)
        result = _empty((-(-count // depth), outer, length, inner), self.doubled)

        def add_tile(corner: tuple[int, int, int]) -> None:
            i, j, k = corner
            tile = each_part(lambda part: part[i : i + height, j : j + depth, k : k + width].transpose(1, 0, 2), value)
            rows, *others = tile.hi.shape
            flat = as_float64(each_part(lambda part: np.ascontiguousarray(part).reshape(rows, -1), tile))
            added = sums.scattered(NUMPY, self.doubled, flat, index[j : j + depth], length)
            where = (j // depth, slice(i, i + height), slice(None), slice(k, k + width))
            _store(result, where, each_part(lambda part: part.reshape(length, *others).transpose(1, 0, 2), added))

        # bincount holds the interpreter's lock, so with small tiles threads would only queue for it.
        corners = _corners((outer, count, inner), (height, depth, width))
        shares = [corners] if depth * width <= _SUM_TILE else [[corner] for corner in corners]
        in_parallel(lambda share: list(map(add_tile, share)), shares)
        result = result if depth == count else self.total(result, 0)
        return each_part(lambda part: part.reshape(*shape[:axis], length, *shape[axis + 1 :]), result)

    def matmul(self, left: Ball, right: Ball) -> Ball:
        (batch, rows, terms), columns = left.hi.shape, right.hi.shape[2]
        if left.hi.size == 0 or right.hi.size == 0:
            return Ball(np.zeros((batch, rows, columns)), None, None)
        if terms <= 2 or rows == columns == 1 or left.hi.size * columns <= NUMPY_BLOCK:
            return term_by_term(self, left, right)
        sides = tuple(-(-side // -(-side // _PRODUCT_SIDE)) for side in (rows, terms, columns))
        height, depth, width = sides
        group = max(1, _PRODUCT_TILE // max(height * depth, depth * width, height * width))
        result = _empty((-(-terms // depth), batch, rows, columns), self.doubled)
        with np.errstate(all="ignore"):
            for corner in _corners((batch, rows, terms, columns), (group, *sides)):
                matrices, down, along, across = (slice(s, s + n) for s, n in zip(corner, (group, *sides), strict=True))
                factors = self._factor(left, (matrices, down, along)), self._factor(right, (matrices, along, across))
                tile = each_part(itemgetter((along.start // depth, matrices, down, across)), result)
                self._sum_into(tile, matrix_products.product(NUMPY, self.doubled, *factors))
        return each_part(itemgetter(0), result if depth == terms else self.total(result, 0))

    def _sum_into(self, target: Ball, product: matrix_products.Unsummed) -> None:
        batch, rows, columns = target.hi.shape
        height = min(rows, _SUM_TILE // columns)
        group = _SUM_TILE // (height * columns)

        def sum_tile(corner: tuple[int, int]) -> None:
            where = slice(corner[0], corner[0] + group), slice(corner[1], corner[1] + height)
            pieces, radius = (
                [x[where] for x in product.pieces],
                None if product.radius is None else product.radius[where],
            )
            _store(target, where, sums.combined(NUMPY, self.doubled, pieces, radius, product.known[where]))

        in_parallel(sum_tile, _corners((batch, rows), (group, height)))

    def _factor(self, ball: Ball, where: Any) -> Ball:
        hi, lo, radius = as_float64(each_part(lambda part: part[where], ball))
        if 0 in hi.strides:  # BLAS cannot read a broadcast
            hi = np.ascontiguousarray(hi)
        return Ball(hi, lo, radius if radius is not None and radius.any() else None)


def term_by_term(arithmetic: Arithmetic[Ball], left: Ball, right: Ball) -> Ball:
    """A matrix product that is slower than one by slices, but keeps infinities and every exact result."""
    shape = (*left.hi.shape, right.hi.shape[2])
    factors = [each_part(lambda part: part[..., None], left), each_part(lambda part: part[:, None], right)]
    (terms,) = arithmetic.run(_MUL, factors, shape)
    return each_part(lambda part: part[:, :, 0], terms if shape[2] == 1 else arithmetic.total(terms, 2))


def moved_together(xp: Any, rearrange: Callable[..., Array], inputs: Sequence[Ball]) -> Ball:
    def moved(parts: Sequence[Array | None]) -> Array | None:
        if all(part is None for part in parts):
            return None
        pairs = zip(parts, inputs, strict=True)
        return rearrange(xp, *(xp.broadcast_to(0.0, ball.hi.shape) if part is None else part for part, ball in pairs))

    return Ball(*(moved(parts) for parts in zip(*inputs, strict=True)))


def _corners(shape: Shape, tile: Shape) -> list[Any]:
    return list(itertools.product(*(range(0, length, step) for length, step in zip(shape, tile, strict=True))))


def _empty(shape: Shape, doubled: bool) -> Ball:
    def part() -> np.ndarray:
        return aligned(math.prod(shape)).reshape(shape)

    return Ball(part(), part() if doubled else None, part())


def _store(target: Ball, where: Any, ball: Ball) -> None:
    for array, part in zip(target, ball, strict=True):
        if array is not None:
            array[where] = 0 if part is None else part
