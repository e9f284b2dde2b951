"""`x[key]` and `x[key] = value`.

Paddle and Torch agree with NumPy except in one point: integers are applied first, with the slices, so they never
separate two arrays of indices. `x[0, :, [1, 2]]` is `x[0][:, [1, 2]]`.
"""

import math
from typing import Any

import numpy as np

from gradoracle.formulas.catalogue import operator
from gradoracle.formulas.shared.writes import fitted, merged, overwritten, positions
from gradoracle.oracle import graph
from gradoracle.oracle.errors import IllegalCall, require
from gradoracle.oracle.operator import Output
from gradoracle.oracle.resources.limits import is_long
from gradoracle.oracle.tensor import Operand, Tensor, values, wrapped
from gradoracle.oracle.tensor_ops import concat

Key = tuple[Any, ...]
"""Integers, slices, None, Ellipsis, booleans, and lists or tensors of integers or booleans."""


def as_array(item: Any) -> np.ndarray:
    """A list, a boolean or a tensor in a key."""
    try:
        array = values(item) if isinstance(item, Tensor) else np.asarray(item)
    except ValueError:
        raise IllegalCall(f"the index {item!r} is ragged") from None
    require(array.dtype.kind in "biu" or not array.size, f"an index must hold integers or booleans, not {array.dtype}")
    return array if array.dtype.kind == "b" else array.astype(np.intp)


def span(item: Any) -> int:
    """How many of the tensor's axes an item of a key uses up."""
    if item is None or item is ...:
        return 0
    if isinstance(item, slice):
        return 1
    array = item if hasattr(item, "dtype") else as_array(item)
    return array.ndim if array.dtype == "bool" else 1


def spelled_out(key: Key, ndim: int) -> Key:
    """The same key with a slice for each axis that an Ellipsis, or the key's end, stands for."""
    ellipses = [at for at, item in enumerate(key) if item is ...]
    spare = ndim - sum(map(span, key))
    require(len(ellipses) <= 1, "an index can have only one Ellipsis")
    require(spare >= 0, f"too many indices for a tensor with {ndim} axes")
    at = ellipses[0] if ellipses else len(key)
    return (*key[:at], *[slice(None)] * spare, *key[at + 1 :])


@operator()
def getitem(x: Tensor, key: Key) -> Tensor:
    basic: list[Any] = []
    arrays: dict[int, np.ndarray] = {}
    used = 0
    for item in spelled_out(key, x.ndim):
        axis = sum(type(earlier) is not int for earlier in basic)
        if item is None or isinstance(item, slice):
            basic.append(item)
        elif (array := as_array(item)).dtype.kind == "b":
            covered = x.shape[used : used + array.ndim]
            require(array.shape == covered, f"a mask of shape {list(array.shape)} does not fit {list(covered)}")
            basic += [slice(None)] * array.ndim or [None]
            arrays.update(enumerate(np.nonzero(np.atleast_1d(array)), axis))
        elif array.ndim:
            basic.append(slice(None))
            arrays[axis] = array
        else:
            basic.append(int(array))
        used += span(item)
    return picked(x[tuple(basic)], arrays)


def picked(x: Tensor, arrays: dict[int, np.ndarray]) -> Tensor:
    """Indexes some axes by arrays that broadcast. Their shape takes the place of neighbouring axes, or comes first."""
    if not arrays:
        return x
    axes = list(arrays)
    flat = np.broadcast_to(np.intp(0), graph.common_shape(*(array.shape for array in arrays.values())))
    for axis, array in arrays.items():
        flat = flat * x.shape[axis] + wrapped(array, x.shape[axis])
    at = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    rest = [axis for axis in range(x.ndim) if axis not in arrays]
    shape = [x.shape[axis] for axis in rest]
    shape.insert(at, math.prod(x.shape[axis] for axis in axes))
    return x.transpose(rest[:at] + axes + rest[at:]).reshape(shape).take(flat, at)


@operator()
def setitem(x: Tensor, key: Key, value: Operand) -> Tensor | Output:
    items = spelled_out(key, x.ndim)
    if not all(item is None or type(item) in (int, slice) for item in items):
        return overwritten(x, positions(x, lambda own: getitem(own, key)), value)
    update = fitted(value, x, getitem(x, items).shape)
    spans = zip((item for item in items if item is not None), x.shape, strict=True)
    lines = [range(n)[item] if isinstance(item, slice) else range(item % n, item % n + 1) for item, n in spans]
    return _with_block(x, lines, update.reshape(list(map(len, lines))))


def _with_block(x: Tensor, lines: list[range], block: Tensor, axis: int = 0) -> Tensor:
    """Slices never repeat an element, so they are written axis by axis, with no index for each element."""
    if axis == x.ndim:
        return block
    line, length = lines[axis], x.shape[axis]
    if line == range(length):
        return _with_block(x, lines, block, axis + 1)
    if is_long(length) and line:
        return _with_line(x, line, _with_block(x.sliced(line, axis), lines, block, axis + 1), axis)
    index, source = np.arange(line.start, line.stop, line.step), np.arange(length)
    source[index] = length + np.arange(len(index))
    return concat([x, _with_block(x.take(index, axis), lines, block, axis + 1)], axis).take(source, axis)


def _with_line(x: Tensor, line: range, new: Tensor, axis: int) -> Tensor:
    """Along an axis that is too long for an index: each new slice is followed by the old ones up to the next."""
    count, step = len(line), abs(line.step)
    if line.step < 0:
        line, new = line[::-1], new.sliced(range(count)[::-1], axis)
    parts = [new]
    if step > 1 and count > 1:
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        old = x.sliced(range(line[0], line[-1]), axis).reshape((*before, count - 1, step, *after))
        leading = new.sliced(range(count - 1), axis).unsqueeze(axis + 1)
        groups = concat([leading, old.sliced(range(1, step), axis + 1)], axis + 1)
        parts = [groups.reshape((*before, (count - 1) * step, *after)), new.sliced(range(count - 1, count), axis)]
    return concat([x.sliced(range(line[0]), axis), *parts, x.sliced(range(line[-1] + 1, x.shape[axis]), axis)], axis)


@operator()
def index_put(x: Tensor, key: Key, value: Operand, accumulate: bool = False) -> Tensor | Output:
    places = positions(x, lambda own: getitem(own, key))
    return merged(x, places, value, "sum") if accumulate else overwritten(x, places, value)
