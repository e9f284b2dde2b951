"""Factorisations and solutions in the forms that Torch returns them in."""

from dataclasses import replace
from typing import Any

import numpy as np

from gradoracle.formulas.catalogue import operator
from gradoracle.formulas.determinants import slogdet
from gradoracle.formulas.elementary import log
from gradoracle.formulas.factorisations import cholesky, free_where, lu, lu_unpack, qr
from gradoracle.formulas.shared.matrices import DEFINITE, REGULAR, TRIANGLES
from gradoracle.formulas.spectra import svd, svdvals
from gradoracle.formulas.systems import inverse, solve, triangular_solve
from gradoracle.oracle.matrix.algebra import adjoint, zeros
from gradoracle.oracle.operator import Output
from gradoracle.oracle.tensor import Tensor, constant, values
from gradoracle.oracle.tensor_ops import full, where


def _with_info(result: Output, x: Tensor) -> list[Output]:
    """LAPACK's code: 0, unless a pivot may vanish."""
    doubt = result.doubtful().any() if result.doubtful else False
    return [result, free_where(np.full(x.shape[:-2], doubt), np.zeros(x.shape[:-2], np.int32))]


@operator(x=REGULAR)
def inverse_and_info(x: Tensor) -> list[Output]:
    return _with_info(inverse(x), x)


@operator(x=REGULAR)
def solve_and_info(x: Tensor, y: Tensor, left: bool = True) -> list[Output]:
    return _with_info(solve(x, y, left), x)


@operator(x=DEFINITE)
def cholesky_and_info(x: Tensor, upper: bool = False) -> list[Output]:
    return _with_info(cholesky(x, upper), x)


@operator(x=TRIANGLES)
def triangular_solve_and_matrix(
    y: Tensor, x: Tensor, upper: bool, transpose: bool, unitriangular: bool
) -> list[Tensor]:
    """The second result is a copy of the matrix, for each system."""
    solution = triangular_solve(x, y, upper, transpose, unitriangular)
    return [solution, x.broadcast_to(solution.shape[:-2] + x.shape[-2:])]


@operator(x=REGULAR)
def lu_factors(x: Tensor, pivot: bool = True) -> list[Output]:
    """P, L and U. Without pivoting P is empty."""
    packed, pivots = lu(x, pivot)
    p, *triangles = lu_unpack(packed.tensor, pivots.tensor)
    first = replace(p, doubtful=packed.doubtful, settles=pivots.settles)
    first = first if pivot else Output(full([0], 0, x.dtype), differentiable=False)
    return [first, *(Output(triangle, doubtful=packed.doubtful) for triangle in triangles)]


@operator(x=REGULAR)
def triangular_factor(x: Tensor) -> list[Any]:
    """An empty Q, and R."""
    return [Output(full([0], 0, x.dtype), differentiable=False), *qr(x, "r")]


@operator(x=REGULAR)
def svd_with_v(x: Tensor, some: bool = True, compute_uv: bool = True) -> list[Any]:
    """U, S and V. Vectors that are not computed are square matrices of zeros."""
    if not compute_uv:
        u, v = (Output(zeros(x, length, length), differentiable=False) for length in x.shape[-2:])
        return [u, svdvals(x), v]
    u, s, vh = svd(x, not some)
    accepts, free = vh.accepts, vh.free
    moved = {"accepts": lambda theirs: accepts(theirs.conj().mT).mT, "free": lambda: free().mT} if accepts else {}
    return [u, s, replace(vh, tensor=adjoint(vh.tensor), **moved)]


@operator(x=DEFINITE)
def logdet(x: Tensor) -> Output:
    """NaN for a negative determinant."""
    sign, logarithm = slogdet(x, False)
    if x.is_complex:
        return replace(logarithm, tensor=logarithm.tensor + log(sign.tensor))
    negative = values(sign.tensor) < 0
    return replace(logarithm, tensor=where(negative, logarithm.tensor * constant(np.nan, x.dtype), logarithm.tensor))
