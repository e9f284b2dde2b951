"""Products of vectors, matrices and tensors, and dense layers."""

import math
import string
from collections.abc import Sequence
from typing import Any

from gradoracle.adapters.arranged import cast, giving, reshape, taking, transpose
from gradoracle.adapters.binding import numbers, tensor
from gradoracle.adapters.slot import Slot
from gradoracle.adapters.torch.front.arguments import (
    accumulated,
    as_dtype,
    at_least_1d,
    broadcasting,
    integers,
    modelled,
    promoting,
)
from gradoracle.adapters.torch.front.calls.joins import listed
from gradoracle.adapters.torch.front.table import binds, in_order, translates
from gradoracle.formulas import covariance, dense, products
from gradoracle.oracle import dtypes
from gradoracle.oracle.domains import Given
from gradoracle.oracle.errors import require
from gradoracle.oracle.operator import Call


def _require_ranks(ranks: Sequence[int], *tensors: Slot) -> None:
    for rank, x in zip(ranks, tensors, strict=True):
        require(x.ndim == rank, f"{x.name} must have {rank} dimensions, not {x.ndim}")
    require(ranks[0] < 3 or tensors[0].shape[0] == tensors[1].shape[0], "the batches must have one length")


@translates("matmul linalg_matmul T.__matmul__", "f[2,3], f[3,4]", "f[2,1,2,3], f[2,3,2]", "c[3], c[2,3,2]")
def matmul(input: Slot, other: Slot) -> Call:
    require(tensor(input).dtype == tensor(other).dtype, "the factors must have one dtype")
    return products.matmul.call(input, other)


binds("T.__rmatmul__", lambda input, other: matmul(other, input), "f[3,2], f[2,3]")


def _ranked_product(name: str, ranks: Sequence[int], example: str) -> None:
    @translates(name, example)
    def translate(input: Slot, mat2: Any = None, vec: Any = None, out_dtype: str | None = None) -> Call:
        _require_ranks(ranks, input, mat2 or vec)
        return as_dtype(matmul(input, mat2 or vec), out_dtype or input.dtype, input, mat2)


_ranked_product("mm", (2, 2), "f[2,3], f[3,2]")
_ranked_product("bmm", (3, 3), "f[2,2,3], f[2,3,2]")
_ranked_product("mv", (2, 1), "f[2,3], f[3]")


@translates("dot", "f[3], f[3]")
def dot(input: Slot, tensor: Slot) -> Call:
    _require_ranks((1, 1), input, tensor)
    return products.dot.call(input, tensor)


@translates("vdot", "c[3], c[3]")
def vdot(input: Slot, other: Slot) -> Call:
    require(input.ndim == 1 and input.shape == other.shape, "vdot takes two vectors of one length")
    return giving(products.vecdot.call(input, other), cast(input.dtype))


@translates("outer ger", "f[2], f[3]")
def outer(input: Slot, vec2: Slot) -> Call:
    _require_ranks((1, 1), input, vec2)
    return products.outer.call(input, vec2)


@translates("inner", "f[2,3], f[2,2,3]", "f[], f[3]")
def inner(input: Slot, other: Slot) -> Call:
    if input.ndim and other.ndim and 1 in (input.size, other.size):  # only a 0-d tensor is a scalar to Torch
        require(input.shape[-1] == other.shape[-1], "the last dimensions must have one length")
        return products.tensordot.call(input, other, [-1], [-1])
    return products.inner.call(input, other)


in_order("linalg_vecdot", products.vecdot, "f[2,3], f[3]", "c[2,3], c[2,3], dim=0")
in_order("kron", products.kron, "f[2,2], f[2,1,3]")
binds("linalg_multi_dot", lambda tensors: products.multi_dot.call(listed(tensors)), "[f[3], f[3,2], f[2,4]]")
binds("torch.chain_matmul", lambda matrices: products.multi_dot.call(listed(matrices)), "f[2,3], f[3,2], f[2,2]")


@translates("addmm", "f[2], f[2,3], f[3,2]", "f[2,2], f[2,3], f[3,2], beta=0.5, alpha=-3.0")
def addmm(input: Slot, mat1: Slot, mat2: Slot, beta: Any, alpha: Any) -> Call:
    _require_ranks((2, 2), mat1, mat2)
    return products.addmm.call(input, mat1, mat2, beta, alpha)


@translates("baddbmm", "f[2,2,2], f[2,2,3], f[2,3,2], beta=0.5, alpha=2.0")
def baddbmm(input: Slot, batch1: Slot, batch2: Slot, beta: Any, alpha: Any) -> Call:
    _require_ranks((3, 3), batch1, batch2)
    return products.addmm.call(input, batch1, batch2, beta, alpha)


@translates("addbmm", "f[2], f[2,2,3], f[2,3,2], beta=0.5")
def addbmm(input: Slot, batch1: Slot, batch2: Slot, beta: Any, alpha: Any) -> Call:
    """The batches side by side make one product."""
    _require_ranks((3, 3), batch1, batch2)
    (count, rows, inner), columns = batch1.shape, batch2.shape[2]
    require(batch2.shape[1] == inner, f"cannot multiply {list(batch1.shape)} and {list(batch2.shape)}")
    call = products.addmm.call(input, batch1, batch2, beta, alpha)
    call = taking(call, batch1, transpose(1, 0, 2), reshape([rows, count * inner]))
    return taking(call, batch2, reshape([count * inner, columns]))


@translates("addmv", "f[2], f[2,3], f[3], alpha=2")
def addmv(input: Slot, mat: Slot, vec: Slot, beta: Any, alpha: Any) -> Call:
    _require_ranks((2, 1), mat, vec)
    call = taking(products.addmm.call(input, mat, vec, beta, alpha), input, reshape([input.size, 1]))
    return giving(taking(call, vec, reshape([vec.size, 1])), reshape(mat.shape[:1]))


@translates("addr", "f[2,3], f[2], f[3], beta=0.5")
def addr(input: Slot, vec1: Slot, vec2: Slot, beta: Any, alpha: Any) -> Call:
    _require_ranks((1, 1), vec1, vec2)
    call = taking(products.addmm.call(input, vec1, vec2, beta, alpha), vec1, reshape([vec1.size, 1]))
    return promoting(taking(call, vec2, reshape([1, vec2.size])), input, vec1, vec2)


@translates("cross linalg_cross", "f[2,3], f[1,3], dim=1", "f[3,2], f[3,2]")
def cross(input: Slot, other: Slot, dim: int | None) -> Call:
    require(dim is not None or 3 in input.shape, "no dimension has length 3")
    return broadcasting(products.cross.call(input, other, input.shape.index(3) if dim is None else dim), input, other)


@translates("trace", "f[3,3]")
def trace(input: Slot) -> Call:
    _require_ranks((2,), input)
    return as_dtype(products.trace.call(input), accumulated(input, None) or input.dtype, input)


@translates("vander", "f[3]", "f[2], 4, True")
def vander(x: Slot, N: int | None, increasing: bool) -> Call:
    call = products.vander.call(x, x.size if N is None else N, increasing)
    return as_dtype(call, accumulated(x, None) or x.dtype, x)


@translates("linalg_vander", "f[2,3]", "f[3], N=4")
def linalg_vander(x: Slot, N: int | None) -> Call:
    columns = (x.shape[-1] if x.ndim else 1) if N is None else N
    require(columns > 1, "N must be greater than 1")
    return giving(taking(vander(x, columns, True), x, reshape([x.size])), reshape([*(x.shape or [1]), columns]))


@translates("torch.einsum", '"ij,jk->ki", f[2,3], f[3,2]', '"...ii,...j", [f[2,2,2], f[3]]', "f[2,3], [0,1], f[3], [1]")
def einsum(args: Sequence[Any]) -> Call:
    require(len(args) >= 2, "einsum takes an equation and at least one tensor")
    if isinstance(args[0], str):
        equation, operands = args[0], listed(args[1:])
    else:
        terms, output = map(_subscripts, args[1::2]), [_subscripts(last) for last in args[-1:] if len(args) % 2]
        equation, operands = "->".join([",".join(terms), *output]), listed(args[: len(args) // 2 * 2 : 2])
    for position, operand in enumerate(operands):
        operand.name = f"operands.{position}"
    return products.einsum.call(equation, operands)


def _subscripts(sublist: Any) -> str:
    letters = dict(enumerate(string.ascii_uppercase + string.ascii_lowercase)) | {...: "..."}
    legal = isinstance(sublist, list | tuple) and all(item is ... or item in range(52) for item in sublist)
    require(legal, f"a list of subscripts holds integers from 0 to 51, not {sublist!r}")
    return "".join(letters[item] for item in sublist)


binds(
    "einsum", lambda equation, tensors, path: products.einsum.call(equation, listed(tensors)), '"ij,j", [f[2,3], f[3]]'
)


@translates("torch.tensordot", "f[2,3,2], f[3,2,2]", "f[2,3], f[3,2,2], ([0,1],[1,0])")
def tensordot(a: Slot, b: Slot, dims: Any) -> Call:
    axes = numbers(dims, Given(1))
    if isinstance(axes, int):
        require(0 <= axes <= min(a.ndim, b.ndim), f"cannot contract {axes} dimensions")
        axes = [list(range(a.ndim - axes, a.ndim)), list(range(axes))]
    require(isinstance(axes, list | tuple) and len(axes) == 2, "dims is an integer, or two lists of them")
    first, second = (integers(each, "dims") for each in axes)
    require(len(first) == len(second), "the two lists of dimensions must have one length")
    return products.tensordot.call(a, b, first, second)


@translates("linear", "f[2,2,3], f[2,3], f[2]", "f[3], f[2,3]")
def linear(input: Slot, weight: Slot, bias: Slot | None) -> Call:
    require(weight.ndim <= 2, f"the weight must have 1 or 2 dimensions, not {weight.ndim}")
    return dense.linear.call(input, weight, bias, transpose_weight=True)


@translates("bilinear", "f[2,2], f[2,3], f[2,2,3], f[2]", "f[2], f[3], f[2,2,3]")
def bilinear(input1: Slot, input2: Slot, weight: Slot, bias: Slot | None) -> Call:
    batch = input1.shape[:-1]
    require(input1.ndim and input2.ndim and input2.shape[:-1] == batch, "the inputs must have one batch shape")
    call = dense.bilinear.call(input1, input2, weight, bias)
    for x in (input1, input2):
        call = taking(call, x, reshape([math.prod(batch), x.shape[-1]]))
    call = taking(call, bias, reshape([1, bias.size])) if bias else call
    return giving(call, reshape([*batch, *weight.shape[:1]]))


@translates(
    "_grouped_mm",
    'Tensor([7,4],"float32"), Tensor([3,4,8],"float32"), Tensor([3],"int32")',
    'Tensor([2,4,4],"float32"), Tensor([4,8],"float32"), Tensor([2],"int32",values=[4,8])',
    'Tensor([4,8],"float32"), Tensor([8,4],"float32"), Tensor([3],"int32",values=[4,4,8])',
    'Tensor([2,4,4],"float32"), Tensor([2,4,4],"float32")',
)
def grouped_mm(input: Slot, mat2: Slot, offs: Slot | None, out_dtype: str | None) -> Call:
    require(input.dtype == mat2.dtype == (out_dtype or input.dtype), "the factors and the result must have one dtype")
    return dense.grouped_matmul.call(input, mat2, offs)


binds(
    "F.grouped_mm",
    lambda mat_a, mat_b, offs, out_dtype: grouped_mm(mat_a, mat_b, offs, out_dtype),
    'Tensor([7,4],"float32"), Tensor([3,4,8],"float32"), offs=Tensor([3],"int32")',
)


@translates("cov", "f[2,4]", "f[2,4], correction=0, fweights=i[4], aweights=f[4]")
def cov(input: Slot, correction: int, fweights: Slot | None, aweights: Slot | None) -> Call:
    modelled(not aweights or aweights.dtype == dtypes.real_dtype(input.dtype), "a mix of dtypes in cov")
    return at_least_1d(covariance.cov.call(input, True, correction, fweights, aweights), input, fweights, aweights)


binds("corrcoef", lambda input: at_least_1d(covariance.corrcoef.call(input), input), "f[3,4]")


binds(
    "tensordot",
    lambda input, other, dims_self, dims_other: tensordot(input, other, [dims_self, dims_other]),
    "f[2,3], f[3,2], [1], [0]",
)
