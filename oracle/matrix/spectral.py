"""Eigenvalues and singular values, with or without their vectors.

The vectors come in no particular phase, and the rules hold for any function of them that does not depend on it.
Without vectors a rule divides by no gap, so it also holds where other values repeat.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from flint import arb

from gradoracle.oracle import graph
from gradoracle.oracle.matrix import balls, eigenpairs, residuals
from gradoracle.oracle.matrix.algebra import adjoint, diagonal, on_diagonal, times_i, with_slopes_of
from gradoracle.oracle.matrix.enclosure import Enclosure
from gradoracle.oracle.matrix.function import Identity, Matrices, MatrixFunction, spread
from gradoracle.oracle.matrix.systems import SVD_ROUNDINGS, normwise_error, solve
from gradoracle.oracle.tensor import Tensor, estimate
from gradoracle.oracle.tiers.arb import each
from gradoracle.oracle.tiers.interface import Shape


def _mixing(values: np.ndarray, change: np.ndarray | float) -> np.ndarray:
    """How much of vector i a change of the matrix mixes into vector j."""
    gaps = abs(values - values.T)
    return np.where(np.eye(len(gaps), dtype=bool), 0.0, np.fmin(change / gaps, 1e30))


def _over_gaps(x: Tensor, values: Tensor) -> Tensor:
    """x_ij / (λ_j − λ_i), and nothing of use on the diagonal."""
    return x / on_diagonal(1, values - values.mT)


@dataclass(frozen=True)
class Eigen(MatrixFunction):
    """A row of eigenvalues, and the unit eigenvectors as columns. A matrix that is not Hermitian must be complex."""

    hermitian: bool
    vectors: bool = True

    def shapes(self, *operands: Shape) -> Sequence[Shape]:
        ((n, _),) = operands
        return [(1, n), (n, n)][: 1 + self.vectors]

    def balls(self, *operands: np.ndarray) -> Matrices:
        return eigenpairs.enclose(operands[0], self.hermitian)[: 1 + self.vectors]

    def verified(self, *operands: Enclosure) -> Sequence[Enclosure]:
        return residuals.eigen(operands[0], self.hermitian, self.vectors)

    def floats(self, *operands: np.ndarray) -> Matrices:
        return eigenpairs.approximate(operands[0], self.hermitian)[: 1 + self.vectors]

    def identities(self, results: Matrices, operands: Matrices) -> Sequence[Identity]:
        if not self.has_identities:
            return ()
        values, v = results
        return [([v, values[0], v.conj().T], operands), ([v.conj().T, v], [])]

    @property
    def has_identities(self) -> bool:
        return self.vectors and self.hermitian

    def rounding(self, results: Matrices, operands: Matrices, errors: Matrices) -> Matrices:
        """A value's condition number is the length of its left eigenvector."""
        (a,), n = operands, len(operands[0])
        # The QR iteration on a full Hessenberg matrix rounds each entry many more times than on a tridiagonal one.
        size = normwise_error(a, errors[0], 4 if self.hermitian else 6)
        change = np.full((n, 1), size)
        if not self.hermitian:
            vectors = results[1] if self.vectors else eigenpairs.approximate(a, False)[1]
            change = size * spread(np.linalg.inv(vectors), np.ones((n, 1)))
        if not self.vectors:
            return [change]
        return [change, np.hypot(2 * n**0.25, spread(results[1], _mixing(results[0], change)))]

    def rule(self, operands: Sequence[Tensor], results: Sequence[Tensor], weights: Sequence[Tensor]) -> list[Tensor]:
        values, v = results if self.vectors else replace(self, vectors=True)(*operands)
        vh, of_values = adjoint(v), weights[0].real if self.hermitian else weights[0]
        if self.vectors:
            turn = vh @ weights[1]
            if not self.hermitian:
                turn = turn - (vh @ v) * diagonal(turn).real  # the vectors keep their length
            right = on_diagonal(of_values, _over_gaps(turn, values.real if self.hermitian else values.conj())) @ vh
        else:
            right = of_values.mT * vh
        if not self.hermitian:
            return [solve(vh, right)]
        return [v @ right if self.vectors else _across_repeats(v @ right, operands[0], values, of_values, False)]


@dataclass(frozen=True)
class Singular(MatrixFunction):
    """A row of singular values, descending, then U and V. The matrix has no more columns than rows."""

    vectors: bool = True

    def shapes(self, *operands: Shape) -> Sequence[Shape]:
        ((m, n),) = operands
        return [(1, n), (m, n), (n, n)][: 1 + 2 * self.vectors]

    def balls(self, *operands: np.ndarray) -> Matrices:
        """From AᴴA. The squared condition number costs only working precision."""
        (a,) = operands
        squares, v = (x[..., ::-1] for x in eigenpairs.enclose(balls.product(balls.adjoint(a), a), hermitian=True))
        s = each(balls.root, squares)
        if not self.vectors:
            return [s]
        any_entry = balls.within(arb(1), balls.is_complex(a))
        return [s, each(lambda x: x if x.is_finite() else any_entry, balls.product(a, v) / s), v]

    def verified(self, *operands: Enclosure) -> Sequence[Enclosure]:
        return residuals.singular(operands[0], self.vectors)

    def floats(self, *operands: np.ndarray) -> Matrices:
        u, s, vh = np.linalg.svd(operands[0], full_matrices=False)
        return [s, u, vh.conj().T][: 1 + 2 * self.vectors]

    def identities(self, results: Matrices, operands: Matrices) -> Sequence[Identity]:
        if not self.has_identities:
            return ()
        s, u, v = results
        return [([u, s[0], v.conj().T], operands), *(([x.conj().T, x], []) for x in (u, v))]

    @property
    def has_identities(self) -> bool:
        return self.vectors

    def rounding(self, results: Matrices, operands: Matrices, errors: Matrices) -> Matrices:
        (m, n), s = operands[0].shape, results[0].real
        change = normwise_error(operands[0], errors[0], SVD_ROUNDINGS)
        if not self.vectors:
            return [np.full(n, change)]
        of_u, of_v = (np.hypot(2 * n**0.25, spread(x, _mixing(s, change))) for x in results[1:])
        # U also leaves its span, or turns in phase against V. At σ = 0 even its sign is free.
        free = m > n or np.iscomplexobj(operands[0])
        drift = np.fmin(change / s, 1e30) / m**0.5
        return [np.full(n, change), np.hypot(of_u, drift if free else drift * (drift > 1e3)), of_v]

    def rule(self, operands: Sequence[Tensor], results: Sequence[Tensor], weights: Sequence[Tensor]) -> list[Tensor]:
        s, u, v = results if self.vectors else replace(self, vectors=True)(*operands)
        s, of_s = s.real, weights[0].real
        if not self.vectors:
            return [_across_repeats((u * of_s) @ adjoint(v), operands[0], s, of_s, True)]
        left, right = adjoint(u) @ weights[1], adjoint(v) @ weights[2]
        turn = ((left - adjoint(left)) * s + s.mT * (right - adjoint(right))) / on_diagonal(1, s + s.mT)
        along = of_s + times_i(diagonal(left).imag / s) if u.is_complex else of_s
        found = u @ on_diagonal(along, _over_gaps(turn, s))
        if u.shape[-2] > u.shape[-1]:
            found = found + (weights[1] - u @ left) / s
        return [found @ adjoint(v)]


def _across_repeats(gradient: Tensor, a: Tensor, values: Tensor, weights: Tensor, singular: bool) -> Tensor:
    """Repeated values have no single vectors, yet Σ gₖ·uₖvₖᴴ exists where their cotangents agree, as in a trace."""
    if any(isinstance(node, graph.Share) for node in graph.walk([weights.re])):
        return gradient  # a tie between values leaves more freedom than shares of these vectors have
    spectrum, equal = estimate(values).real, np.diff(estimate(weights)) == 0
    close = abs(np.diff(spectrum)) <= 1e-3 * abs(spectrum).max(-1, keepdims=True)
    return with_slopes_of(_SpectralSum(singular)(a, weights)[0], gradient) if (close & equal).any() else gradient


@dataclass(frozen=True)
class _SpectralSum(MatrixFunction):
    """Σ gₖ·uₖvₖᴴ, over the singular vectors of a matrix or the eigenvectors of a Hermitian one."""

    singular: bool

    def shapes(self, *operands: Shape) -> Sequence[Shape]:
        return operands[:1]

    def balls(self, *operands: np.ndarray) -> Matrices:
        a, g = operands[0], [x.real for x in operands[1][0]]
        if not self.singular:
            return [eigenpairs.weighted_projectors(a, lambda k, _: g[k])]

        def over_sigma(k: int, square: arb) -> arb:
            return g[-1 - k] if g[-1 - k].is_zero() else g[-1 - k] / square.sqrt()

        return [balls.product(a, eigenpairs.weighted_projectors(balls.product(balls.adjoint(a), a), over_sigma))]

    def verified(self, *operands: Enclosure) -> Sequence[Enclosure]:
        """Only where no value repeats."""
        a, g = operands
        _, *vectors = residuals.singular(a) if self.singular else residuals.eigen(a, hermitian=True)
        return [(vectors[0] * g.real) @ vectors[-1].adjoint]

    def _factors(self, a: np.ndarray) -> Matrices:
        if self.singular:
            return np.linalg.svd(a, full_matrices=False)
        values, v = np.linalg.eigh(a)
        return v, values, v.conj().T

    def floats(self, *operands: np.ndarray) -> Matrices:
        u, _, vh = self._factors(operands[0])
        return [u * operands[1] @ vh]

    def rounding(self, results: Matrices, operands: Matrices, errors: Matrices) -> Matrices:
        """Vectors that mix change the sum only by the difference of their weights."""
        (a, g), (u, values, vh) = operands, self._factors(operands[0])
        change = normwise_error(a, errors[0], SVD_ROUNDINGS)
        mixed = np.hypot(_mixing(values[None], change) * abs(g - g.T), np.diag(errors[1][0]))
        turned = change * np.max(abs(g) / values, where=g != 0, initial=0) if self.singular else 0
        return [np.hypot(spread(u, mixed, vh), np.hypot(turned, 4 * len(a) ** 0.25 * abs(g).max()))]

    def rule(self, operands: Sequence[Tensor], results: Sequence[Tensor], weights: Sequence[Tensor]) -> list[Tensor]:
        raise NotImplementedError("it only gives a value to a graph that has the derivatives")
