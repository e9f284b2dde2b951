"""The factorisations with a triangular factor: Cholesky, LU and QR."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import scipy.linalg

from gradoracle.oracle.matrix import balls, residuals
from gradoracle.oracle.matrix.algebra import adjoint, lower, mirrored, on_diagonal, upper
from gradoracle.oracle.matrix.enclosure import Enclosure, Inverse, inverted
from gradoracle.oracle.matrix.function import Identity, Matrices, MatrixFunction, roundings_of_sum, spread
from gradoracle.oracle.matrix.systems import solve, solve_right
from gradoracle.oracle.tensor import Tensor
from gradoracle.oracle.tiers.interface import Shape


def _inverted(triangle: np.ndarray, is_lower: bool) -> np.ndarray:
    return inverted(np.tril(triangle) if is_lower else np.triu(triangle))


class Cholesky(MatrixFunction):
    """The lower factor of a Hermitian positive definite matrix."""

    def shapes(self, *operands: Shape) -> Sequence[Shape]:
        return operands

    def balls(self, *operands: np.ndarray) -> Matrices:
        return [balls.cholesky(*operands)]

    def verified(self, *operands: Enclosure) -> Sequence[Enclosure]:
        return [residuals.cholesky(operands[0], np.linalg.cholesky(operands[0].hi))]

    def floats(self, *operands: np.ndarray) -> Matrices:
        return [np.linalg.cholesky(*operands)]

    def identities(self, results: Matrices, operands: Matrices) -> Sequence[Identity]:
        return [([results[0], results[0].conj().T], operands)]

    def rounding(self, results: Matrices, operands: Matrices, errors: Matrices) -> Matrices:
        """dL = L·tril(L⁻¹dA·L⁻ᴴ), at most."""
        (factor,) = results
        inverse = _inverted(factor, True)
        change = np.hypot(errors[0], roundings_of_sum(len(factor)) * spread(factor, factor.T))
        return [np.hypot(abs(factor), spread(factor, np.tril(spread(inverse, change, inverse.T))))]

    def rule(self, operands: Sequence[Tensor], results: Sequence[Tensor], weights: Sequence[Tensor]) -> list[Tensor]:
        (factor,) = results
        middle = mirrored(adjoint(factor) @ weights[0]) / 2
        return [solve_right(solve(adjoint(factor), middle, triangular=True), factor, triangular=True)]


def _eliminated(a: np.ndarray) -> np.ndarray:
    packed, half = a.copy(), len(a) // 2
    if half > 32 and a.dtype != object:  # in blocks, for BLAS
        corner = packed[:half, :half] = _eliminated(a[:half, :half])
        solved = partial(scipy.linalg.solve_triangular, corner, check_finite=False)
        packed[:half, half:] = solved(a[:half, half:], lower=True, unit_diagonal=True)
        packed[half:, :half] = solved(a[half:, :half].T, trans="T").T
        packed[half:, half:] = _eliminated(a[half:, half:] - packed[half:, :half] @ packed[:half, half:])
        return packed
    for j in range(len(a) - 1):
        packed[j + 1 :, j] /= packed[j, j]
        packed[j + 1 :, j + 1 :] -= packed[j + 1 :, j : j + 1] * packed[j, j + 1 :]
    return packed


class LU(MatrixFunction):
    """Of a square matrix whose rows are in pivot order. U is returned with L, less its unit diagonal, below it."""

    def shapes(self, *operands: Shape) -> Sequence[Shape]:
        return operands

    def balls(self, *operands: np.ndarray) -> Matrices:
        return [_eliminated(*operands)]

    def verified(self, *operands: Enclosure) -> Sequence[Enclosure]:
        return [residuals.lu(operands[0], _eliminated(operands[0].hi))]

    def floats(self, *operands: np.ndarray) -> Matrices:
        return [_eliminated(*operands)]

    def identities(self, results: Matrices, operands: Matrices) -> Sequence[Identity]:
        (packed,) = results
        return [([np.tril(packed, -1) + np.eye(len(packed)), np.triu(packed)], operands)]

    def rounding(self, results: Matrices, operands: Matrices, errors: Matrices) -> Matrices:
        """With M = L⁻¹dA·U⁻¹, dL = L·tril(M, −1) and dU = triu(M)·U."""
        (packed,) = results
        left, right = np.tril(packed, -1) + np.eye(len(packed)), np.triu(packed)
        change = np.hypot(errors[0], roundings_of_sum(len(packed)) * spread(left, right))
        # The last pivot cancels from both, and may be zero.
        right[-1, -1] = right[-1, -1] or 1
        middle = spread(_inverted(left, True), change, _inverted(right, False))
        return [np.hypot(abs(packed), spread(left, np.tril(middle, -1)) + spread(np.triu(middle), right))]

    def rule(self, operands: Sequence[Tensor], results: Sequence[Tensor], weights: Sequence[Tensor]) -> list[Tensor]:
        (packed,), (g,) = results, weights
        lh, uh = adjoint(on_diagonal(1, lower(packed))), adjoint(upper(packed))
        middle = lower(lh @ lower(g, -1), -1) + upper(upper(g) @ uh)
        return [solve_right(solve(lh, middle, triangular=True), uh, triangular=True)]


class QR(MatrixFunction):
    """Of a matrix with independent columns. R's diagonal is positive, which makes both factors unique."""

    def shapes(self, *operands: Shape) -> Sequence[Shape]:
        ((m, n),) = operands
        return [(m, n), (n, n)]

    def balls(self, *operands: np.ndarray) -> Matrices:
        """Rᴴ is the Cholesky factor of AᴴA. The squared condition number costs only working precision."""
        ah = balls.adjoint(*operands)
        rh = balls.cholesky(balls.product(ah, *operands))
        return [balls.adjoint(balls.solve(rh, ah)), balls.adjoint(rh)]

    def verified(self, *operands: Enclosure) -> Sequence[Enclosure]:
        (a,) = operands
        rh = residuals.cholesky(a.adjoint @ a, self.floats(a.hi)[1].conj().T)
        return [Inverse(rh).solve(a.adjoint).adjoint, rh.adjoint]

    def floats(self, *operands: np.ndarray) -> Matrices:
        q, r = np.linalg.qr(operands[0])
        signs = np.where(np.diag(r).real < 0, -1, 1)
        return [q * signs, signs[:, None] * r]

    def identities(self, results: Matrices, operands: Matrices) -> Sequence[Identity]:
        return [(results, operands), ([results[0].conj().T, results[0]], [])]

    def rounding(self, results: Matrices, operands: Matrices, errors: Matrices) -> Matrices:
        """Householder's method changes each column by a few roundings of its length."""
        (q, r), m = results, len(operands[0])
        columns = np.hypot(errors[0].max(0), 3 * spread(np.ones((1, m)), operands[0]))
        turn = np.hypot(3, spread(columns, _inverted(r, False)))
        below = np.tril(np.broadcast_to(turn, r.shape))
        skew = np.maximum(below, below.T)
        of_q = np.hypot(turn, spread(q, skew))
        return [of_q, np.triu(np.hypot(math.sqrt(2) * spread(np.triu(skew), r), columns))]

    def rule(self, operands: Sequence[Tensor], results: Sequence[Tensor], weights: Sequence[Tensor]) -> list[Tensor]:
        (q, r), (of_q, of_r) = results, weights
        middle = mirrored(r @ adjoint(of_r) - adjoint(of_q) @ q)
        return [solve_right(of_q + q @ middle, adjoint(r), triangular=True)]
