"""Linear systems, determinants and pseudo-inverses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg

from gradoracle.oracle.matrix import balls, residuals
from gradoracle.oracle.matrix.algebra import adjoint, identity, times_i
from gradoracle.oracle.matrix.enclosure import Enclosure, Inverse, arb_precision, exact, from_arb, inverted
from gradoracle.oracle.matrix.function import Identity, Matrices, MatrixFunction, roundings_of_sum, spread
from gradoracle.oracle.tensor import Tensor
from gradoracle.oracle.tiers.interface import Shape

SVD_ROUNDINGS = 10
"""Besides rounding, LAPACK's iteration sets an entry to zero once it is below about 100 roundings of its neighbours."""


def elimination_error(a: np.ndarray, carried: np.ndarray) -> np.ndarray:
    """The change of A that explains Gaussian elimination's roundings, whether it pivots in A or in its transpose."""
    by_rows, by_columns = (spread(*scipy.linalg.lu(m, permute_l=True)) for m in (a, a.T))
    return np.hypot(carried, roundings_of_sum(len(a)) * np.hypot(by_rows, by_columns.T))


@dataclass(frozen=True)
class Solve(MatrixFunction):
    """X with AX = B."""

    triangular: bool = False
    """A is upper or lower triangular, and substitution keeps its zeros."""

    def shapes(self, *operands: Shape) -> Sequence[Shape]:
        return [operands[1]]

    def balls(self, *operands: np.ndarray) -> Matrices:
        a, b = operands
        if not self.triangular:
            return [balls.solve(a, b)]
        order = slice(None, None, 1 if all(x.is_zero() for x in a[np.tril_indices(len(a), -1)]) else -1)
        return [balls.solve(a[order, order], b[order], "lu")[order]]

    def verified(self, *operands: Enclosure) -> Sequence[Enclosure]:
        return [Inverse(operands[0]).solve(operands[1])]

    def floats(self, *operands: np.ndarray) -> Matrices:
        return [self._solve(*operands)]

    def _solve(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if self.triangular:
            return scipy.linalg.solve_triangular(a, b, lower=bool(np.tril(a, -1).any()))
        return np.linalg.solve(a, b)

    def identities(self, results: Matrices, operands: Matrices) -> Sequence[Identity]:
        return [([operands[0], results[0]], operands[1:])]

    def rounding(self, results: Matrices, operands: Matrices, errors: Matrices) -> Matrices:
        """dX = A⁻¹(dB − dA·X)."""
        (x,), (a, _) = results, operands
        change = (
            np.hypot(errors[0], roundings_of_sum(len(a)) * abs(a))
            if self.triangular
            else elimination_error(a, errors[0])
        )
        return [np.hypot(abs(x), spread(inverted(a), np.hypot(errors[1], spread(change, x))))]

    def rule(self, operands: Sequence[Tensor], results: Sequence[Tensor], weights: Sequence[Tensor]) -> list[Tensor]:
        (of_b,) = self(adjoint(operands[0]), weights[0])
        return [-(of_b @ adjoint(results[0])), of_b]


def solve(a: Tensor, b: Tensor, triangular: bool = False) -> Tensor:
    return Solve(triangular)(a, b)[0]


def solve_right(b: Tensor, a: Tensor, triangular: bool = False) -> Tensor:
    """X with XA = B."""
    return solve(a.mT, b.mT, triangular).mT


def inverse(a: Tensor) -> Tensor:
    return solve(a, identity(a))


def _relative_error_of_determinant(a: np.ndarray, carried: np.ndarray) -> float:
    """d log det A = tr(A⁻¹dA), and the product of the pivots."""
    return float(np.hypot.reduce(abs(np.linalg.inv(a).T) * elimination_error(a, carried), None, initial=len(a) ** 0.5))


class Determinant(MatrixFunction):
    """Its rule needs a regular matrix; `formulas.determinants` splits a singular one first."""

    def shapes(self, *operands: Shape) -> Sequence[Shape]:
        return [(1, 1)]

    def balls(self, *operands: np.ndarray) -> Matrices:
        return [np.array(balls.to_flint(*operands)[0].det(), dtype=object)]

    def verified(self, *operands: Enclosure) -> Sequence[Enclosure]:
        with arb_precision():
            return [from_arb(np.array([residuals.determinant(*operands)], object))]

    def floats(self, *operands: np.ndarray) -> Matrices:
        return [np.linalg.det(*operands)]

    def rounding(self, results: Matrices, operands: Matrices, errors: Matrices) -> Matrices:
        return [abs(results[0]) * _relative_error_of_determinant(operands[0], errors[0])]

    def rule(self, operands: Sequence[Tensor], results: Sequence[Tensor], weights: Sequence[Tensor]) -> list[Tensor]:
        return [weights[0] * results[0].conj() * adjoint(inverse(operands[0]))]


def _polar(det: Any) -> Matrices:
    if not abs(det) > 0:
        raise ZeroDivisionError
    return [np.array(x, dtype=object) for x in (det.sgn(), abs(det).log())]


class LogDeterminant(MatrixFunction):
    """det/|det| and log|det|, which stay in range where the determinant does not."""

    def shapes(self, *operands: Shape) -> Sequence[Shape]:
        return [(1, 1), (1, 1)]

    def balls(self, *operands: np.ndarray) -> Matrices:
        return _polar(balls.to_flint(*operands)[0].det())

    def verified(self, *operands: Enclosure) -> Sequence[Enclosure]:
        with arb_precision():
            return [from_arb(x.reshape(1)) for x in _polar(residuals.determinant(*operands))]

    def floats(self, *operands: np.ndarray) -> Matrices:
        return np.linalg.slogdet(*operands)

    def rounding(self, results: Matrices, operands: Matrices, errors: Matrices) -> Matrices:
        relative = _relative_error_of_determinant(operands[0], errors[0])
        logarithms = np.log(abs(np.diag(scipy.linalg.lu(operands[0])[2])))
        return [np.array(relative), np.hypot(relative, len(logarithms) ** 0.25 * abs(logarithms).sum())]

    def rule(self, operands: Sequence[Tensor], results: Sequence[Tensor], weights: Sequence[Tensor]) -> list[Tensor]:
        weight = weights[1].real
        if operands[0].is_complex:
            weight = weight + times_i((results[0].conj() * weights[0]).imag)
        return [weight * adjoint(inverse(operands[0]))]


@dataclass(frozen=True)
class PseudoInverse(MatrixFunction):
    """Of matrices that have exactly this rank. Its derivatives are those of Golub and Pereyra, at constant rank."""

    rank: int

    def shapes(self, *operands: Shape) -> Sequence[Shape]:
        return [operands[0][::-1]]

    def balls(self, *operands: np.ndarray) -> Matrices:
        """C(BᴴAC)⁻¹Bᴴ, for any bases B and C of the column and row spaces."""
        (a,) = operands
        u, _, vh = np.linalg.svd(balls.direction(a), full_matrices=False)
        bh = balls.adjoint(balls.product(a, balls.exactly(vh[: self.rank].conj().T)))
        c = balls.product(balls.adjoint(a), balls.exactly(u[:, : self.rank]))
        return [balls.product(c, balls.solve(balls.product(balls.product(bh, a), c), bh))]

    def verified(self, *operands: Enclosure) -> Sequence[Enclosure]:
        (a,), (m, n) = operands, operands[0].hi.shape
        if self.rank < min(m, n):
            u, _, vh = np.linalg.svd(a.hi, full_matrices=False)
            bh, c = (a @ exact(vh[: self.rank].conj().T)).adjoint, a.adjoint @ exact(u[:, : self.rank])
            return [c @ Inverse(bh @ a @ c).solve(bh)]
        return [Inverse(a.adjoint @ a).solve(a.adjoint) if m >= n else Inverse(a @ a.adjoint).solve(a).adjoint]

    def floats(self, *operands: np.ndarray) -> Matrices:
        u, s, vh = np.linalg.svd(operands[0], full_matrices=False)
        return [(u[:, : self.rank] / s[: self.rank] @ vh[: self.rank]).conj().T]

    def rounding(self, results: Matrices, operands: Matrices, errors: Matrices) -> Matrices:
        """Wedin's bound: the condition number enters twice where the matrix has a null space on either side."""
        (x,), (a,) = results, operands
        size = _spectral_norm(x)
        relative = normwise_error(a, errors[0], SVD_ROUNDINGS) * size
        return [np.full(x.shape, relative * size / math.sqrt(min(a.shape)))]

    def rule(self, operands: Sequence[Tensor], results: Sequence[Tensor], weights: Sequence[Tensor]) -> list[Tensor]:
        (a,), (x,), (g,) = operands, results, weights
        xh, gh = adjoint(x), adjoint(g)
        return [(gh - a @ (x @ gh)) @ (x @ xh) + (xh @ x) @ (gh - (gh @ x) @ a) - xh @ g @ xh]


def _spectral_norm(a: np.ndarray) -> float:
    """For a large matrix, by a power iteration that comes within a few percent."""
    if min(a.shape) <= 400 or not (scale := np.abs(a).max()):
        return float(np.linalg.norm(a, 2))
    a, vector = a / scale, np.random.default_rng(0).normal(size=a.shape[1])
    for _ in range(30):
        vector = ((a @ (vector / np.linalg.norm(vector))).conj() @ a).conj()
    return math.sqrt(np.linalg.norm(vector)) * scale


def normwise_error(a: np.ndarray, carried: np.ndarray, roundings: float) -> float:
    """An entry of the change of A that explains the roundings of a method of reflections and rotations."""
    return math.hypot(roundings * max(a.shape) ** 0.25 * _spectral_norm(a), carried.max())
