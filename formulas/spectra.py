"""Eigenvalues, singular values, and what is defined by them: ranks, pseudo-inverses, norms and condition numbers."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import sympy

from gradoracle.formulas.catalogue import operator
from gradoracle.formulas.factorisations import completed, free_where
from gradoracle.formulas.norms import vector_norm
from gradoracle.formulas.shared.algorithms import FLIPPED_VECTORS
from gradoracle.formulas.shared.matrices import HERMITIAN, REGULAR, as_hermitian, canonical, fragile, lost
from gradoracle.oracle import dtypes, graph
from gradoracle.oracle.batching import by_matrices
from gradoracle.oracle.budget.elementwise import slack
from gradoracle.oracle.budget.inexact import inexact
from gradoracle.oracle.cutting.restrict_blocks import resolved
from gradoracle.oracle.domains import Domain, Reals
from gradoracle.oracle.errors import require
from gradoracle.oracle.matrix.algebra import adjoint, by_group, require_matrices, zeros
from gradoracle.oracle.matrix.spectral import Eigen, Singular
from gradoracle.oracle.matrix.systems import PseudoInverse, inverse
from gradoracle.oracle.operator import Output, convention, follows
from gradoracle.oracle.ordering import extreme
from gradoracle.oracle.scalar.formula import Formula
from gradoracle.oracle.tensor import Tensor, apply, constant, estimate, values
from gradoracle.oracle.tensor_ops import full, reduced_shape, total

MANY_VECTORS = 128
_FLIP = 4.0
"""Twice the jump: a whole vector flips at once, and a running error takes its entries to be independent."""
_COS = Formula(lambda x: sympy.cos(x))
_SIGN = Formula(lambda x: sympy.sign(x))


def _phases(vectors: Tensor) -> Tensor:
    """The factor for each column v that makes Σ vₖ·cos k positive. For algebraic numbers that sum is never zero."""
    probe = apply(_COS, np.arange(vectors.shape[-2])[None]).typed(vectors.real.dtype)
    z = probe @ vectors
    if z.is_complex:
        return z.conj() / (z.real**2 + z.imag**2) ** 0.5
    signs = apply(_SIGN, z)
    if vectors.shape[-1] < MANY_VECTORS:
        return signs
    # A few flips are always possible, and seldom happen. Allowing for them at once would blur every gradient.
    close = np.abs(estimate(z)) <= slack(resolved([z.re])[0], z.dtype) if follows(FLIPPED_VECTORS) else np.False_
    return Tensor(signs.dtype, inexact(signs.re, _FLIP * close, signs.dtype))


def _in_phase(vectors: Tensor, phases: Tensor) -> Output:
    """Among many vectors some phase is always in doubt, which leaves the others as certain as they were."""
    return canonical(vectors * phases, vectors if vectors.shape[-1] >= MANY_VECTORS else None)


def _triangle(uplo: str) -> bool:
    require(uplo in ("L", "U"), f'UPLO is "L" or "U", not {uplo!r}')
    return uplo == "U"


@operator(x=HERMITIAN)
@by_matrices
def eigh(x: Tensor, uplo: str = "L") -> list[Any]:
    spectrum, vectors = Eigen(hermitian=True)(as_hermitian(x, _triangle(uplo)))
    return [spectrum.real[..., 0, :], _in_phase(vectors, _phases(vectors))]


@operator(x=HERMITIAN)
@by_matrices
def eigvalsh(x: Tensor, uplo: str = "L") -> Tensor:
    return Eigen(hermitian=True, vectors=False)(as_hermitian(x, _triangle(uplo)))[0].real[..., 0, :]


def _in_the_plane(x: Tensor) -> Tensor:
    require_matrices(x, square=True)
    return x.typed(dtypes.complex_dtype(x.dtype))


@operator()
@by_matrices
def eig(x: Tensor) -> list[Any]:
    spectrum, vectors = Eigen(hermitian=False)(_in_the_plane(x))
    return [Output(spectrum[..., 0, :], canonical=True), _in_phase(vectors, _phases(vectors))]


@operator()
@by_matrices
def eigvals(x: Tensor) -> Output:
    return Output(Eigen(hermitian=False, vectors=False)(_in_the_plane(x))[0][..., 0, :], canonical=True)


def _is_wide(x: Tensor) -> bool:
    require_matrices(x)
    return x.shape[-2] < x.shape[-1]


def _triplets(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """U, a row of values, and V."""
    s, u, v = Singular()(adjoint(x) if _is_wide(x) else x)
    return (v, s.real, u) if _is_wide(x) else (u, s.real, v)


@operator(x=REGULAR)
@by_matrices
def svd(x: Tensor, full_matrices: bool = False) -> list[Any]:
    """U, S and Vᴴ. V's columns set the phases."""
    u, s, v = _triplets(x)
    phases = _phases(v)
    left, right = _in_phase(u, phases), _in_phase(v, phases)
    u, v = left.tensor, right.tensor
    if full_matrices and _is_wide(x):
        whole = completed(v)
        assert whole.accepts and whole.free
        accepts, free = whole.accepts, whole.free
        rows = replace(
            whole, tensor=adjoint(whole.tensor), accepts=lambda theirs: accepts(theirs.mT).mT, free=lambda: free().mT
        )
        return [left, s[..., 0, :], rows]
    return [completed(u) if full_matrices and _is_wide(x.mT) else left, s[..., 0, :], replace(right, tensor=adjoint(v))]


@operator(x=REGULAR)
@by_matrices
def svdvals(x: Tensor) -> Tensor:
    return Singular(vectors=False)(adjoint(x) if _is_wide(x) else x)[0].real[..., 0, :]


def _count_above(x: Tensor, s: np.ndarray, atol: Any, rtol: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How many singular values exceed the tolerance, and the fewest and most that rounding could make it."""
    top = s.max(-1, keepdims=True, initial=0.0)
    cutoff = np.maximum(np.asarray(atol)[..., None], np.asarray(rtol)[..., None] * top)
    stored = dtypes.unit_roundoff(dtypes.coarsest([x.dtype]))
    working = min(stored, dtypes.unit_roundoff("float32"))  # nobody factorises in 16 bits
    noise = np.maximum(2 * working * top * max(x.shape[-2:]), stored * s)
    # A value that is not zero carries the roundings of a whole budget; LAPACK keeps a zero nearer.
    noise = np.where(s > 0, 8 * noise, noise)
    unknown = np.isnan(s)
    return (s > cutoff).sum(-1), (s - noise > cutoff).sum(-1), (unknown | (s + noise > cutoff)).sum(-1)


def _full_rank(hermitian: bool) -> Domain:
    return HERMITIAN if hermitian else REGULAR


@operator(x=_full_rank, atol=Reals(0.0, usual=(0.3, 2.2)), rtol=Reals(0.0, usual=(0.1, 0.9)))
@by_matrices
def matrix_rank(x: Tensor, hermitian: bool, atol: Any, rtol: Any) -> Output:
    """Singular values above max(atol, rtol·σ₁). Without rtol it is max(m, n)·eps, unless atol is positive."""
    s = values(svdvals(as_hermitian(x) if hermitian else x))
    absolute, relative = (values(constant(given or 0.0)) for given in (atol, rtol))
    graph.common_shape(s.shape[:-1], absolute.shape, relative.shape)
    if rtol is None:
        relative = np.where(absolute > 0, 0.0, 2 * max(x.shape[-2:]) * dtypes.unit_roundoff(dtypes.coarsest([x.dtype])))
    rank, least, most = _count_above(x, s, absolute, relative)
    return Output(constant(rank, "int64"), accepts=lambda r: (least <= r) & (r <= most), free=lambda: least < most)


def _cut(x: Tensor, s: np.ndarray, rcond: Any) -> tuple[Tensor, np.ndarray, np.ndarray]:
    """The pseudo-inverse without the singular values up to rcond·σ₁, its rank, and where rounding decides that."""
    graph.broadcast(graph.leaf(rcond), x.shape[:-2])
    rank, least, most = _count_above(x, s, 0.0, rcond)
    if not x.size:
        return x.mT, rank, least < most

    def invert(a: Tensor, key: int) -> Tensor:
        kept, drops_some = divmod(key, 2)
        if not kept:
            return zeros(a, a.shape[-1], a.shape[-2])
        if not drops_some:
            return PseudoInverse(kept)(a)[0]
        u, row, v = (factor[..., :kept] for factor in _triplets(a))
        return (v / row) @ adjoint(u)

    rank = np.where(np.isnan(s).any(-1), s.shape[-1], rank)
    inverted = by_group(x.floating(), 2 * rank + (np.count_nonzero(s, axis=-1) > rank), invert)
    # At the zero matrix, the smallest change has a rank.
    return inverted, rank, (least < most) | ~s.any(-1)


@operator(x=_full_rank, rcond=Reals(0.0, usual=(1e-3, 1e-2)))
@by_matrices
def pinv(x: Tensor, rcond: Any = 1e-15, hermitian: bool = False) -> Output:
    a = as_hermitian(x) if hermitian else x
    inverted, _, doubtful = _cut(a, values(svdvals(a)), values(constant(rcond)))
    return Output(inverted, doubtful=lambda: doubtful | lost(inverted))


@operator(x=REGULAR)
def lstsq(x: Tensor, y: Tensor, rcond: float, driver: str) -> list[Any]:
    """The shortest best solution, its squared residuals, the rank and the singular values.

    A result that the driver does not compute is empty.
    """
    require_matrices(x)
    require(driver in ("gels", "gelsy", "gelsd", "gelss"), f"unknown driver {driver!r}")
    (m, n), s = x.shape[-2:], svdvals(x)
    inverted, rank, doubtful = _cut(x, values(s), np.asarray(0.0 if driver == "gels" else rcond))
    if driver in ("gels", "gelsy"):  # these see no singular value: one assumes full rank, the other estimates it
        doubtful = doubtful | (rank < (min(m, n) if driver == "gels" else np.count_nonzero(values(s), axis=-1)))
    solution = inverted @ y
    nothing = Output(full([0], 0, s.dtype), differentiable=False)
    regular = bool(np.all(rank == n))
    if doubtful.any() and convention("the rank, which rounding or the driver decides, is judged otherwise"):
        regular = not regular
    has_residuals, has_values = m > n and driver != "gelsy" and regular, driver in ("gelsd", "gelss")
    if not (x.size and y.size) and convention("an empty system has no residuals and no singular values"):
        has_residuals = has_values = False
    residual = x @ solution - y
    squares = total((residual.conj() * residual).real, -2)

    def in_doubt() -> np.ndarray:
        return np.broadcast_to(doubtful | lost(inverted) | (not x.size), solution.shape[:-2])

    return [
        Output(solution, doubtful=in_doubt),
        Output(squares, doubtful=in_doubt) if has_residuals else nothing,
        np.zeros(0, np.int64) if driver == "gels" else free_where(doubtful, rank.astype(np.int32)),
        Output(s, differentiable=False) if has_values else nothing,
    ]


def _of_last_axes(x: Tensor, p: Any) -> Tensor:
    if p == "fro":
        return vector_norm(x, 2, (-2, -1))
    if p == "nuc":
        return total(svdvals(x), -1)
    require(p in (1, -1, 2, -2, math.inf, -math.inf), f"no matrix norm has the order {p!r}")
    sizes = svdvals(x) if abs(p) == 2 else vector_norm(x, 1, -2 if abs(p) == 1 else -1)
    return extreme(sizes, -1, largest=p > 0) if sizes.shape[-1] or p < 0 else total(sizes, -1)


@operator()
def matrix_norm(x: Tensor, p: Any, axis: Sequence[int], keepdim: bool = False, dtype: str | None = None) -> Tensor:
    axes = x.axes(list(axis))
    require(len(axes) == 2, "a matrix norm takes two axes")
    matrices = x.typed(dtype or x.dtype).transpose([*(a for a in range(x.ndim) if a not in axes), *axes])
    return _of_last_axes(matrices, p).reshape(reduced_shape(x, axes, keepdim))


@operator(x=REGULAR)
@by_matrices
def cond(x: Tensor, p: Any = 2) -> Tensor | Output:
    require_matrices(x, square=p not in (2, -2))
    if not x.size:
        require(p in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf), f"no matrix norm has the order {p!r}")
        return zeros(x.real)
    if p in (2, -2):
        s = svdvals(x)
        ratio = extreme(s, -1, largest=p > 0) / extreme(s, -1, largest=p < 0)
    else:
        ratio = _of_last_axes(x, p) * _of_last_axes(inverse(x), p)
    return fragile(ratio, ratio[..., None, None])
