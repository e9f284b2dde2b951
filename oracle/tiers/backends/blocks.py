"""Runs a kernel over arrays on the host, a block at a time, so that working memory stays small and in the cache."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradoracle.oracle.tiers.backends.buffers import aligned
from gradoracle.oracle.tiers.backends.kernel import Kernel
from gradoracle.oracle.tiers.backends.threads import in_parallel, thread_count
from gradoracle.oracle.tiers.balls.error_free import NUMPY
from gradoracle.oracle.tiers.interface import Array, Ball, OrdinaryBall, Shape

Launch = Callable[[Kernel, Sequence[Ball]], tuple[list[Ball], Array]]
"""Runs a kernel on one block, and gives NumPy arrays."""

NUMPY_BLOCK = 2**13
_MANY_DOUBTS = 1 / 32
"""The share of a block from which it is cheaper to run all of it through the wide kernel."""


def each_part(function: Callable[[Array], Array], ball: Ball) -> Ball:
    hi, lo, radius = ball
    return Ball(function(hi), None if lo is None else function(lo), None if radius is None else function(radius))


def as_float64(ball: Ball) -> Ball:
    """Loaded data keep their narrow dtype until they are used."""
    return ball if ball.hi.dtype == np.float64 else Ball(ball.hi.astype(np.float64), ball.lo, ball.radius)


def in_numpy(kernel: Kernel, inputs: Sequence[Ball]) -> tuple[list[Ball], Array]:
    return kernel(NUMPY, inputs)


def run_whole(kernel: Kernel, inputs: Sequence[Ball], shape: Shape) -> list[Ball]:
    """For few elements, where every NumPy call counts."""
    inputs = [as_float64(ball) for ball in inputs]
    outputs, doubts = kernel(NUMPY, inputs)
    if doubts.any():
        outputs, _ = kernel.widened(NUMPY, inputs)

    def filled(part: Array) -> np.ndarray:
        array = np.asarray(part)
        return array if array.shape == shape else np.broadcast_to(array, shape)

    return [each_part(filled, ball) for ball in outputs]


def run_in_blocks(kernel: Kernel, inputs: Sequence[Ball], shape: Shape, launch: Launch, block: int) -> list[Ball]:
    size = math.prod(shape)
    inputs = [each_part(lambda part: _spread(part, shape), ball) for ball in inputs]
    if size <= block and launch is not in_numpy and (found := _in_one_block(kernel, inputs, shape, launch, block)):
        return found
    outputs = _Outputs(len(kernel.program.outputs), size)
    doubted: list[np.ndarray] = []

    def work_through(starts: range) -> None:
        buffers = [each_part(lambda part: aligned(block) if part.ndim else part, ball) for ball in inputs]
        current = kernel
        for start in starts:
            count = min(block, size - start)
            length = count if launch is in_numpy else block  # a compiled kernel has one length
            operands = [
                Ball(*(_staged(part, buffer, start, count, length) for part, buffer in zip(*pair, strict=True)))
                for pair in zip(inputs, buffers, strict=True)
            ]
            results, doubts = launch(current, operands)
            if doubts.any():
                positions = np.flatnonzero(np.broadcast_to(_first(count)(doubts), (count,)))
                if len(positions) > count * _MANY_DOUBTS:
                    current = kernel.widened
                    results, _ = launch(current, operands)
                else:
                    doubted.append(positions + start)
            outputs.store(
                slice(start, start + count), [each_part(_first(count), ball) for ball in results], current.wide
            )

    threads = 1 if launch is in_numpy else min(thread_count(), -(-size // block))
    in_parallel(work_through, [range(k * block, size, threads * block) for k in range(threads)])
    positions = np.concatenate(doubted) if doubted else np.zeros(0, np.intp)
    if len(positions):
        index = np.unravel_index(positions, shape)
        gathered = [each_part(lambda part: _gathered(part, positions, index), ball) for ball in inputs]
        way = (launch, block) if len(positions) > 4 * NUMPY_BLOCK else (in_numpy, NUMPY_BLOCK)
        outputs.store(positions, run_in_blocks(kernel.widened, gathered, positions.shape, *way), True)
    return outputs.balls(shape)


def _in_one_block(
    kernel: Kernel, inputs: Sequence[Ball], shape: Shape, launch: Launch, block: int
) -> list[Ball] | None:
    """The results stay in the kernel's buffers, and the next kernel reads them there. None if any is in doubt."""
    size = math.prod(shape)

    def padded(part: np.ndarray) -> Any:
        base = part.base
        is_padded = isinstance(base, np.ndarray) and base.shape == (block,) and base.dtype == part.dtype == np.float64
        if is_padded and part.shape == (size,) and part.ctypes.data == np.asarray(base).ctypes.data:
            return base
        return _staged(part, aligned(block), 0, size, block)

    results, doubts = launch(kernel, [each_part(padded, ball) for ball in inputs])
    return (
        None if doubts[:size].any() else [each_part(lambda part: part[:size].reshape(shape), ball) for ball in results]
    )


class _Outputs:
    """A part is allocated when a kernel first yields it. The narrow kernel may omit one that the wide kernel has."""

    def __init__(self, count: int, size: int) -> None:
        self.parts: list[list[np.ndarray | None]] = [[None] * 3 for _ in range(count)]
        self.size, self.special = size, set[int]()
        self.lock = threading.Lock()

    def store(self, where: slice | np.ndarray, balls: Sequence[Ball], wide: bool) -> None:
        for number, (parts, ball) in enumerate(zip(self.parts, balls, strict=True)):
            if number not in self.special and not _is_ordinary(ball):
                self.special.add(number)
            for k, values in enumerate(ball):
                if parts[k] is None and values is not None:
                    with self.lock:
                        if parts[k] is None:
                            parts[k] = (np.zeros if wide else aligned)(self.size, np.asarray(values).dtype)
                if (array := parts[k]) is not None:
                    array[where] = 0 if values is None else values

    def balls(self, shape: Shape) -> list[Ball]:
        shaped = [each_part(lambda part: part.reshape(shape), Ball(*parts)) for parts in self.parts]
        return [ball if number in self.special else OrdinaryBall(*ball) for number, ball in enumerate(shaped)]


def _is_ordinary(ball: Ball) -> bool:
    """One with a low part is no final result, so it is not worth a look."""
    return ball.lo is None and np.abs(ball.hi).min() > 0 and (ball.radius is None or np.max(ball.radius) < np.inf)


def _staged(part: np.ndarray | None, buffer: Any, start: int, count: int, length: int) -> np.ndarray | None:
    if part is None or part.ndim == 0:
        return part
    if part.ndim == 1 and count == length and part.dtype == np.float64 and part.flags.c_contiguous:
        return part[start : start + count]
    _copy_flat(buffer[:count], part, start)
    buffer[count:length] = 0
    return buffer[:length]


def _spread(part: np.ndarray, shape: Shape) -> np.ndarray:
    """One number stays one number, and contiguous data become flat."""
    if not any(length > 1 and stride for length, stride in zip(part.shape, part.strides, strict=True)):
        return np.asarray(part.flat[0], np.float64)
    return part.reshape(-1) if part.shape == shape and part.flags.c_contiguous else np.broadcast_to(part, shape)


def _gathered(part: np.ndarray, positions: np.ndarray, index: tuple[np.ndarray, ...]) -> np.ndarray:
    return part if part.ndim == 0 else part[positions if part.ndim == 1 else index]


def _first(count: int) -> Callable[[Array], Array]:
    return lambda part: part[:count] if np.ndim(part) else part


def _copy_flat(target: np.ndarray, source: np.ndarray, start: int) -> None:
    """target[:] = source.flat[start : start + len(target)], at the speed of slices."""
    if source.ndim == 1:
        target[:] = source[start : start + len(target)]
        return
    row_size = source[0].size
    row, offset = divmod(start, row_size)
    if offset:
        _copy_flat(target[: row_size - offset], source[row], offset)
        target, row = target[row_size - offset :], row + 1
    rows = len(target) // row_size
    target[: rows * row_size].reshape(rows, *source.shape[1:])[...] = source[row : row + rows]
    if len(target) > rows * row_size:
        _copy_flat(target[rows * row_size :], source[row + rows], 0)
