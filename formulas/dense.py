"""Dense layers, and dropout where it draws nothing."""

import math

import numpy as np

from gradoracle.formulas.activations import gelu, gelu_tanh, relu
from gradoracle.formulas.catalogue import operator
from gradoracle.oracle import dtypes
from gradoracle.oracle.domains import Domain, Drawn
from gradoracle.oracle.errors import NotCovered, require
from gradoracle.oracle.operator import convention
from gradoracle.oracle.resources.limits import require_room
from gradoracle.oracle.tensor import Tensor, constant, values
from gradoracle.oracle.tensor_ops import einsum, taken_or


@operator()
def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    transpose_x: bool = False,
    transpose_weight: bool = False,
    activation: str = "none",
) -> Tensor:
    """activation(x·weight + bias). A vector is a row as x, and a column as the weight."""
    require(x.ndim and weight.ndim, "x and the weight need at least one axis")
    require(activation in ("none", "relu", "gelu"), f"unknown activation {activation!r}")
    rows = x[None] if x.ndim == 1 else x.mT if transpose_x else x
    columns = weight[:, None] if weight.ndim == 1 else weight.mT if transpose_weight else weight
    y = rows @ columns
    y = y[..., 0, :] if x.ndim == 1 else y
    y = y[..., 0] if weight.ndim == 1 else y
    y = y if bias is None else y + bias
    if activation == "gelu":
        return gelu(y) if convention("gelu is the exact one, not its tanh approximation") else gelu_tanh(y)
    return relu(y) if activation == "relu" else y


@operator()
def bilinear(x1: Tensor, x2: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    legal = x1.ndim == x2.ndim == 2 and x1.shape[0] == x2.shape[0] and weight.shape[1:] == (x1.shape[1], x2.shape[1])
    require(legal, "x1, x2 and the weight must have shapes [n, i], [n, j] and [k, i, j]")
    y = einsum("ni,kij,nj->nk", x1, weight, x2)
    return y if bias is None else y + bias.reshape(weight.shape[:1])


def _grouped_length(x: Tensor, y: Tensor) -> int:
    require({x.ndim, y.ndim} <= {2, 3}, "the factors must have 2 or 3 axes")
    return y.shape[-1] if x.ndim == 3 else x.shape[0 if y.ndim == 3 else 1]


def _group_ends(x: Tensor, y: Tensor) -> Domain:
    def draw(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        length, count = _grouped_length(x, y), math.prod(shape)
        return rng.multinomial(length, np.full(count, 1 / count)).cumsum().reshape(shape) if count else np.zeros(shape)

    return Drawn(draw)


@operator(ends=_group_ends)
def grouped_matmul(x: Tensor, y: Tensor, ends: Tensor | None) -> Tensor:
    """A product for each expert. `ends` cuts x's rows or y's columns or, of two matrices, the inner axis."""
    length = _grouped_length(x, y)
    require(x.shape[-1] == y.shape[-2], "the inner axes of the factors must have one length")
    require((ends is None) == (x.ndim == y.ndim == 3), "the groups' ends are needed just if a factor has 2 axes")
    stacks = {each.shape[:1] for each in (x, y) if each.ndim == 3} | ({ends.shape} if ends else set())
    require(len(stacks) == 1 and len(stacks.pop()) == 1, "the factors and the ends must count the same groups")
    if ends is None:
        return x @ y
    if x.ndim == 3:
        return grouped_matmul(y.mT, x.mT, ends).mT
    edges = np.append(0, values(ends))
    sizes = np.diff(edges)
    require(
        edges.dtype.kind == "i" and (sizes >= 0).all() and edges[-1] <= length, "the ends must ascend within the axis"
    )
    if edges[-1] < length:
        raise NotCovered("a kernel writes neither results nor gradients beyond the last group")
    # Filled up to one size, the groups make a single product, whose gradient is no sum over all of them.
    require_room([len(sizes), sizes.max(initial=0)])
    is_member = np.arange(sizes.max(initial=0)) < sizes[:, None]
    members = np.where(is_member, edges[:-1, None] + np.arange(is_member.shape[1]), -1)
    if y.ndim == 2:
        return taken_or(x, members, 1).moveaxis(1, 0) @ taken_or(y, members, 0)
    return (taken_or(x, members, 0) @ y).reshape((members.size, y.shape[2])).take(np.flatnonzero(is_member))


@operator()
def fixed_dropout(x: Tensor, loss: float, addend: Tensor | None = None) -> Tensor:
    """Every element loses the same share: none, all, or at inference the share that training drops."""
    require(dtypes.is_floating(x.dtype) or loss in (0, 1), f"a share of {x.dtype} data is not defined")
    kept = x * (1 - constant(loss, x.dtype)) if loss else x
    return kept if addend is None else kept + addend
