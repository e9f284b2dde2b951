"""Products of vectors, matrices and tensors."""

import math
import operator as builtin
import string
from collections.abc import Sequence
from functools import reduce

import numpy as np

from gradoracle.formulas.catalogue import operator
from gradoracle.oracle import dtypes, tensor_ops
from gradoracle.oracle.domains import NONZERO
from gradoracle.oracle.errors import NotCovered, require
from gradoracle.oracle.operator import convention
from gradoracle.oracle.resources.limits import is_vast, require_room
from gradoracle.oracle.tensor import Tensor, operands
from gradoracle.oracle.tensor_ops import concat, full, rows, total, where, without


@operator()
def matmul(x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    """A vector is a row on the left and a column on the right, and is never transposed."""
    require(x.ndim and y.ndim, "a 0-d tensor is no operand of a matrix product")
    left = x[None] if x.ndim == 1 else x.mT if transpose_x else x
    right = y[:, None] if y.ndim == 1 else y.mT if transpose_y else y
    product = left @ right
    return without(product, [product.ndim - back for back, given in ((2, x), (1, y)) if given.ndim == 1])


@operator()
def dot(x: Tensor, y: Tensor) -> Tensor:
    """Row by row, with no conjugate."""
    require(x.ndim in (1, 2) and x.shape == y.shape, "dot takes two vectors, or two batches of them, of one shape")
    return total(x * y, -1)


@operator()
def vecdot(x: Tensor, y: Tensor, axis: int = -1) -> Tensor:
    terms = x.conj() * y
    return total(terms, axis).typed("int64" if terms.dtype in ("bool", "int32") else terms.dtype)


@operator()
def inner(x: Tensor, y: Tensor) -> Tensor:
    """Over the last axes. Paddle takes any tensor of one element for a scalar."""
    if x.size == 1 or y.size == 1:
        return x * y
    require(x.shape[-1] == y.shape[-1], f"the last axes have lengths {x.shape[-1]} and {y.shape[-1]}")
    return tensordot(x, y, [-1], [-1])


@operator()
def outer(x: Tensor, y: Tensor) -> Tensor:
    return x.flat()[:, None] * y.flat()[None]


@operator()
def addmm(input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0) -> Tensor:
    """For matrices, or batches of them. As in BLAS, beta = 0 leaves the input unread."""
    product = x @ y
    whole = dtypes.is_floating(product.dtype) or beta % 1 == alpha % 1 == 0
    require(whole, "fractions of integer matrices are not modelled", NotCovered)
    addend = input.broadcast_to(product.shape)
    if beta == 0 and not convention("beta = 0 multiplies the input, so that its NaNs and infinities spread"):
        addend = where(np.array(False), addend, 0)
    return (beta * addend + alpha * product).typed(product.dtype)


@operator()
def kron(x: Tensor, y: Tensor) -> Tensor:
    ndim = max(x.ndim, y.ndim)
    first, second = ((1,) * (ndim - t.ndim) + t.shape for t in (x, y))
    blocks = x.reshape([n for length in first for n in (length, 1)])
    within = y.reshape([n for length in second for n in (1, length)])
    return (blocks * within).reshape([m * n for m, n in zip(first, second, strict=True)])


@operator()
def cross(x: Tensor, y: Tensor, axis: int) -> Tensor:
    require(x.ndim and x.shape == y.shape, "cross takes two tensors of one shape")
    require(x.shape[x.axis(axis)] == 3, f"axis {axis} does not have length 3")
    after, before = [1, 2, 0], [2, 0, 1]
    return x.take(after, axis) * y.take(before, axis) - x.take(before, axis) * y.take(after, axis)


@operator()
def trace(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    require(x.ndim >= 2, "a trace needs two axes")
    first, second = x.axes((axis1, axis2))
    if first > second:
        first, second, offset = second, first, -offset
    height, width = x.shape[first], x.shape[second]
    offset = min(max(offset, -height), width)
    row = np.arange(max(-offset, 0), min(height, width - offset))
    return total(rows(x, (first, second)).take(row * width + row + offset, -1), -1)


@operator(x=NONZERO)
def vander(x: Tensor, n: int, increasing: bool = False) -> Tensor:
    require(x.ndim == 1 and n >= 0, "vander takes a vector and a number of columns that is not negative")
    require_room((x.size, 2 * n))
    powers = full((x.size, 1), 1, x.dtype)
    while powers.shape[1] < n:
        powers = concat([powers, powers * (powers[:, -1:] * x[:, None])], 1)
    return powers[:, :n] if increasing else powers[:, :n][:, ::-1]


@operator()
def einsum(equation: str, tensors: Sequence[Tensor]) -> Tensor:
    return tensor_ops.einsum(equation, *tensors)


@operator()
def tensordot(x: Tensor, y: Tensor, x_axes: Sequence[int], y_axes: Sequence[int]) -> Tensor:
    """A contracted axis of length 1 broadcasts."""
    require(len(x_axes) <= min(x.ndim, y.ndim), f"the tensors do not both have {len(x_axes)} axes to contract")
    require(x.ndim + y.ndim <= len(string.ascii_letters), "the tensors have too many axes")
    left, right = string.ascii_letters[: x.ndim], list(string.ascii_letters[x.ndim : x.ndim + y.ndim])
    pairs = list(zip(x.axes(list(x_axes)), y.axes(list(y_axes)), strict=True))
    # Paddle and Torch sum an axis that meets one of length 1, and so need no room for the broadcast.
    is_too_long = is_vast(math.prod(max(x.shape[first], y.shape[second]) for first, second in pairs))
    for first, second in pairs:
        right[second] = left[first]
        if is_too_long and y.shape[second] == 1:
            x = total(x, first, keepdim=True)
        elif is_too_long and x.shape[first] == 1:
            y = total(y, second, keepdim=True)
    kept = [label for label in (*left, *right) if (label in left) != (label in right)]
    return tensor_ops.einsum(f"{left},{''.join(right)}->{''.join(kept)}", x, y)


@operator()
def multi_dot(x: Sequence[Tensor]) -> Tensor:
    legal = len(x) >= 2 and {x[0].ndim, x[-1].ndim} <= {1, 2} and all(factor.ndim == 2 for factor in x[1:-1])
    require(legal, "multi_dot takes two or more matrices, of which the first and the last may be vectors")
    first, *middle, last = operands(*x)
    chain = [first[None] if first.ndim == 1 else first, *middle, last[:, None] if last.ndim == 1 else last]
    return reduce(builtin.matmul, chain).reshape(first.shape[:-1] + last.shape[1:])
