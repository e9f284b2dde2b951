"""Diagonals and triangles."""

import numpy as np

from gradoracle.formulas.catalogue import operator
from gradoracle.formulas.shared.writes import fitted, overwritten, positions, stored
from gradoracle.formulas.subscripts import picked
from gradoracle.oracle.batching import batched
from gradoracle.oracle.deferred.lazy import generated
from gradoracle.oracle.deferred.periods import Factor
from gradoracle.oracle.errors import require
from gradoracle.oracle.operator import Output
from gradoracle.oracle.resources.limits import is_vast
from gradoracle.oracle.tensor import Operand, Tensor
from gradoracle.oracle.tensor_ops import full, triangle, where


def _up_to(x: Tensor, offset: int) -> np.ndarray:
    """Marks the diagonal at `offset` and all below it."""
    require(x.ndim >= 2, "a triangle needs two axes")
    rows, columns = x.shape[-2:]
    return triangle(rows, columns, min(max(offset, -rows), columns))


@operator()
def tril(x: Tensor, offset: int = 0) -> Tensor:
    return where(_up_to(x, offset), x, stored(0, x.dtype))


@operator()
def triu(x: Tensor, offset: int = 0) -> Tensor:
    return where(_up_to(x, offset - 1), stored(0, x.dtype), x)


@operator()
def diagonal(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The diagonal becomes the last axis."""
    require(x.ndim >= 2, "a diagonal needs two axes")
    axes = x.axes([axis1, axis2])
    matrices = x.transpose([*(axis for axis in range(x.ndim) if axis not in axes), *axes])
    corner = matrices[..., max(-offset, 0) :, max(offset, 0) :]
    steps = np.arange(min(corner.shape[-2:]))
    return picked(corner, {x.ndim - 2: steps, x.ndim - 1: steps})


@operator()
def diagonal_scatter(x: Tensor, y: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor | Output:
    places = positions(x, lambda own: diagonal(own, offset, axis1, axis2))
    require(y.shape == places.shape, f"the diagonal has shape {list(places.shape)}, not {list(y.shape)}")
    return overwritten(x, places, y)


@operator()
def diag_embed(x: Tensor, offset: int = 0, axis1: int = -2, axis2: int = -1, padding: Operand = 0) -> Tensor | Output:
    require(x.ndim, "a 0-d tensor is no diagonal")
    axes = sorted({x.axis(axis1, extra=1), x.axis(axis2, extra=1)})
    require(len(axes) == 2, "the two axes must differ")
    shape = list(x.shape[:-1])
    for axis in axes:
        shape.insert(axis, x.shape[-1] + abs(offset))
    batch = [axis for axis in range(len(shape)) if axis not in axes]

    def embedded(rows: Tensor) -> Tensor | Output:
        lengths = dict(zip(batch, rows.shape, strict=False))
        matrices = full([lengths.get(axis, n) for axis, n in enumerate(shape)], stored(padding, x.dtype), x.dtype)
        return diagonal_scatter(matrices, rows, offset, axis1, axis2)

    if isinstance(padding, Tensor):
        return embedded(x)
    return batched(embedded, [x], range(x.ndim - 1), lambda _: batch, steps=1)


@operator()
def diagflat(x: Tensor, offset: int = 0, padding: Operand = 0) -> Tensor | Output:
    return diag_embed(x.flat(), offset, padding=padding)


@operator()
def fill_diagonal(x: Tensor, value: Operand, offset: int = 0, wrap: bool = False) -> Tensor | Output:
    """`offset` shifts the main diagonal along the last axis. With `wrap`, a tall matrix starts it again after a row."""
    require(x.ndim == 2 or (x.ndim > 2 and len(set(x.shape)) == 1), "the tensor must be a matrix, or a cube")
    width = x.shape[-1]
    end = x.size if wrap or x.ndim > 2 else min(x.size, width * width)
    shift = min(max(offset, -width), width)
    if x.ndim == 2 and end > width * width and is_vast(end):
        layout = (Factor(x.shape[0], width + 1),), (Factor(width, width),)
        marked = generated(lambda row, column: (row % (width + 1) == column - shift) & (column - shift < width), layout)
        return where(marked, fitted(value, x, ()), x)
    main = np.arange(0, end, sum(width**power for power in range(x.ndim)))
    columns = main % max(width, 1) + shift
    return overwritten(x, main[(columns >= 0) & (columns < width)] + shift, value)
