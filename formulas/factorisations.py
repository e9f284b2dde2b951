"""Cholesky, LU and QR, and the operators that use their packed forms."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg

from gradoracle.formulas.catalogue import operator
from gradoracle.formulas.shared.algorithms import BLOCK_REFLECTIONS, UNDONE_REFLECTIONS, WHOLE_MATRIX
from gradoracle.formulas.shared.matrices import (
    DEFINITE,
    REGULAR,
    TRIANGLES,
    as_hermitian,
    canonical,
    fragile,
    pivots_of,
)
from gradoracle.formulas.systems import require_system
from gradoracle.oracle import dtypes, graph
from gradoracle.oracle.backward import with_backward
from gradoracle.oracle.batching import by_matrices
from gradoracle.oracle.budget.elementwise import slack
from gradoracle.oracle.cutting.restrict_blocks import resolved
from gradoracle.oracle.domains import REAL, UNIT, Domain, Drawn
from gradoracle.oracle.errors import require
from gradoracle.oracle.matrix import algebra
from gradoracle.oracle.matrix.algebra import adjoint, identity, on_diagonal, require_matrices, with_slopes_of
from gradoracle.oracle.matrix.systems import solve, solve_right
from gradoracle.oracle.matrix.triangular import LU, QR, Cholesky
from gradoracle.oracle.operator import Output, convention, follows
from gradoracle.oracle.resources.limits import require_room
from gradoracle.oracle.tensor import Tensor, constant, estimate, frozen, values
from gradoracle.oracle.tensor_ops import concat, padded, take_along, where


def _has_factor(a: np.ndarray) -> bool:
    """Far quicker than the eigenvalues, which only tell a singular matrix from an indefinite one."""
    try:
        np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        return False
    return True


@operator(x=DEFINITE)
@by_matrices
def cholesky(x: Tensor, upper: bool = False) -> Output:
    a = as_hermitian(x, upper)
    if a.size and np.isfinite(data := estimate(a)).all() and not _has_factor(data):
        spectrum = np.linalg.eigvalsh(data)
        require(np.all(spectrum[..., 0] >= -1e-12 * spectrum[..., -1]), "the matrix is not positive definite")
    factor = algebra.lower(Cholesky()(a)[0])
    return fragile(adjoint(factor) if upper else factor)


def _row_order(pivots: np.ndarray, rows: int) -> np.ndarray:
    """The rows after LAPACK's swaps."""
    legal = pivots.dtype.kind in "iu" and pivots.shape[-1] <= rows and np.all((pivots >= 1) & (pivots <= rows))
    require(legal, f"pivots are at most {rows} integers from 1 to {rows}")
    order = np.broadcast_to(np.arange(rows), (*pivots.shape[:-1], rows)).copy()
    for step in range(pivots.shape[-1]):
        pair = np.stack([np.full(pivots.shape[:-1], step), pivots[..., step] - 1], -1)
        np.put_along_axis(order, pair, np.take_along_axis(order, pair[..., ::-1], -1), -1)
    return order


def _rows_in(order: np.ndarray, x: Tensor) -> Tensor:
    batch = graph.common_shape(order.shape[:-1], x.shape[:-2])
    return take_along(
        x.broadcast_to(batch + x.shape[-2:]), np.broadcast_to(order, batch + order.shape[-1:])[..., None], -2
    )


def _unpacked(packed: Tensor) -> tuple[Tensor, Tensor]:
    k = min(packed.shape[-2:])
    return on_diagonal(1, algebra.lower(packed[..., :k])), algebra.upper(packed[..., :k, :])


def _partial_pivots(a: np.ndarray) -> np.ndarray:
    pivots = np.zeros((*a.shape[:-2], min(a.shape[-2:])), np.int32)
    for index in np.ndindex(a.shape[:-2] if a.size else (0,)):
        pivots[index] = 1 + scipy.linalg.get_lapack_funcs("getrf", [a])(a[index])[1]
    return pivots


def _close_calls(packed: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The matrices in which rounding decides a pivot after the first, and those in which a pivot may be zero."""
    data, doubt = estimate(packed), 2 * np.sum([slack(part, packed.dtype) for part in resolved(packed.parts)], 0)
    k = min(data.shape[-2:])
    pivots, pivot_doubt = (np.diagonal(array, 0, -2, -1)[..., None, :] for array in (data, doubt))
    rivals = data[..., :k] * pivots
    margin = abs(pivots.real) + abs(pivots.imag) - abs(rivals.real) - abs(rivals.imag)
    contested = np.tril(~(margin > doubt[..., :k] * abs(pivots)), -1)[..., 0 if packed.is_complex else 1 :]
    return np.asarray(contested.any((-2, -1))), np.asarray(~(abs(pivots) > pivot_doubt).all((-2, -1)))


@operator(x=REGULAR)
@by_matrices
def lu(x: Tensor, pivot: bool = True, get_infos: bool = False) -> list[Any]:
    """The packed factors, LAPACK's pivots, and perhaps the place of the first zero pivot."""
    require_matrices(x)
    (*batch, m, n), k = x.shape, min(x.shape[-2:])
    pivots = _partial_pivots(estimate(x)) if pivot else np.tile(np.arange(1, k + 1, dtype=np.int32), (*batch, 1))
    a = _rows_in(_row_order(pivots, m), x.floating())
    (packed,) = LU()(a[..., :k, :k])
    left, right = _unpacked(packed)
    if m > n:
        packed = concat([packed, solve_right(a[..., k:, :], right, triangular=True)], -2)
    elif m < n:
        packed = concat([packed, solve(left, a[..., k:], triangular=True)], -1)
    contested, vanishing = _close_calls(packed) if pivot and x.size else (np.zeros(batch, bool),) * 2
    doubtful = np.asarray(contested | vanishing)
    zero = estimate(algebra.diagonal(packed))[..., 0, :] == 0
    info = (zero.any(-1) * (1 + (~zero).cumprod(-1).sum(-1))).astype(np.int32)
    chosen = free_where(np.broadcast_to(doubtful[..., None], pivots.shape), pivots)
    integers = [replace(chosen, settles=not vanishing.any()), free_where(doubtful, info)]
    return [Output(packed, doubtful=lambda: doubtful), *integers[: 1 + get_infos]]


def free_where(mask: np.ndarray, result: np.ndarray) -> Output:
    return Output(constant(result), accepts=lambda theirs: mask | (theirs == result), free=lambda: mask)


@operator(y=lambda x: pivots_of(x.shape[-2] if x.ndim > 1 else 1))
def lu_unpack(x: Tensor, y: Tensor, unpack_ludata: bool = True, unpack_pivots: bool = True) -> list[Any]:
    """P, L and U with A = PLU."""
    require_matrices(x)
    require(y.shape == (*x.shape[:-2], min(x.shape[-2:])), "there is one pivot for each entry of the diagonal")
    require_room((*x.shape[:-1], x.shape[-2]))
    order = _row_order(values(y), x.shape[-2])
    permutation = Output(constant(np.arange(x.shape[-2])[:, None] == order[..., None, :], x.dtype), False)
    return [permutation if unpack_pivots else None, *(_unpacked(x) if unpack_ludata else (None, None))]


@operator(lu=TRIANGLES, pivots=lambda lu: pivots_of(lu.shape[-1] if lu.ndim else 1))
def lu_solve(b: Tensor, lu: Tensor, pivots: Tensor, trans: str = "N") -> Tensor:
    require_system(lu, b)
    require(pivots.shape[-1:] == lu.shape[-1:], "there is one pivot for each row")
    require(trans in ("N", "T", "C"), f'trans is "N", "T" or "C", not {trans!r}')
    order, (left, right) = _row_order(values(pivots), lu.shape[-1]), _unpacked(lu)
    if trans != "N":
        left, right = (factor.mT if trans == "T" else adjoint(factor) for factor in (right, left))
    sides = _rows_in(order, b) if trans == "N" else b
    if follows(WHOLE_MATRIX):
        solution = solve(left @ right, sides)
    else:
        solution = solve(right, solve(left, sides, triangular=True), triangular=True)
    return solution if trans == "N" else _rows_in(np.argsort(order), solution)


def completed(columns: Tensor) -> Output:
    """A unitary matrix that starts with these columns. Any other is as right, and the rest takes no gradient."""
    *batch, m, k = columns.shape
    require_room((*batch, m, m))
    filler = constant(np.random.default_rng(0).integers(-64, 65, (m, m - k)), columns.dtype) if k else identity(columns)
    rest = frozen(QR()(concat([columns, filler.broadcast_to((*batch, m, m - k))], -1))[0][..., k:])
    free = np.broadcast_to(np.arange(m) >= k, (*batch, m, m))

    def accepts(theirs: np.ndarray) -> np.ndarray:
        q = theirs.astype(complex)
        defect = np.abs(q.conj().mT @ q - np.eye(m)).max(-2, keepdims=True, initial=0)
        return free & (defect <= 16 * m**0.5 * dtypes.unit_roundoff(columns.dtype))

    return replace(canonical(concat([columns, rest], -1), columns), accepts=accepts, free=lambda: free)


@operator(x=REGULAR)
@by_matrices
def qr(x: Tensor, mode: str = "reduced") -> list[Any]:
    """With R's diagonal positive."""
    require_matrices(x)
    require(mode in ("reduced", "complete", "r"), f"unknown mode {mode!r}")
    m, n = x.shape[-2:]
    q, r = QR()(x[..., :m])
    r = algebra.upper(r)
    if m < n:
        whole = adjoint(q) @ x
        if follows(WHOLE_MATRIX):  # R is QᴴA, and the slopes of its zeros vanish by cancellation
            r = with_slopes_of(r, where(np.tri(m, k=-1, dtype=bool), whole[..., :m], r))
        r = concat([r, whole[..., m:]], -1)
    if mode == "complete" and m > n:
        return [completed(q), canonical(padded(r, -2, 0, m - n), q)]
    return [canonical(r, q)] if mode == "r" else [canonical(q), canonical(r, q)]


def _reflecting(x: Any) -> Domain:
    """The τ that make I − τvvᴴ unitary, as they are after a QR factorisation."""

    def draw(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        if x.ndim < 2 or shape[:-1] != x.shape[:-2] or not shape or shape[-1] > x.shape[-1]:
            return REAL.draw(rng, shape, dtype)
        squares = 1 + (np.abs(np.tril(x.data.astype(complex), -1)) ** 2).sum(-2)[..., : shape[-1]]
        return (1 + np.exp(1j * rng.uniform(-1, 1.5, shape)) if dtype in dtypes.COMPLEXES else 2) / squares

    return Drawn(draw)


@operator(x=UNIT, tau=_reflecting)
def householder_product(x: Tensor, tau: Tensor) -> Tensor:
    """The first columns of Π(I − τᵢvᵢvᵢᴴ), where vᵢ is x's column i below the diagonal, under a 1."""
    require_matrices(x)
    m, n = x.shape[-2:]
    require(tau.ndim and tau.shape[:-1] == x.shape[:-2], "x and tau must have one batch shape")
    require(m >= n >= tau.shape[-1], "x needs no more columns than rows, and tau no more entries than x has columns")
    vectors = on_diagonal(1, algebra.lower(x))
    q = where(np.eye(m, n, dtype=bool), 1, algebra.zeros(x, m, n))
    if tau.size and follows(BLOCK_REFLECTIONS):
        v, scales = vectors[..., : tau.shape[-1]], tau[..., None]
        coupling = on_diagonal(1, scales * algebra.upper(adjoint(v) @ v, 1))
        return q - v @ solve(coupling, scales * adjoint(v[..., :n, :]), triangular=True)
    for i in reversed(range(tau.shape[-1])):
        v = vectors[..., i : i + 1]
        q = q - (tau[..., i, None, None] * v) * (adjoint(v) @ q)
    if tau.size and follows(UNDONE_REFLECTIONS):
        return with_backward(q, [vectors, tau], partial(_by_undoing, vectors, tau))
    return q


def _by_undoing(vectors: Tensor, tau: Tensor, g: Tensor, q: Tensor) -> list[Tensor]:
    """Reflection i needs K = (those after it)·Gᴴ·(those before it). Each K comes from the last, starting at Q·Gᴴ."""
    k, of_vectors, of_tau = q @ adjoint(g), [], []
    for i in range(tau.shape[-1]):
        v, t = vectors[..., i : i + 1], tau[..., i, None, None]
        k = k - (t / (t * (adjoint(v) @ v) - 1) * v) @ (adjoint(v) @ k)
        kv = k @ v
        of_vectors.append(-(t.conj() * (adjoint(k) @ v) + t * kv))
        of_tau.append(-(adjoint(v) @ kv).conj()[..., 0])
        k = k - (t * kv) @ adjoint(v)
    return [padded(concat(of_vectors, -1), -1, 0, vectors.shape[-1] - tau.shape[-1]), concat(of_tau, -1)]


@operator(x=UNIT, tau=_reflecting)
def ormqr(x: Tensor, tau: Tensor, y: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    """Paddle's Q has as many columns as x."""
    require_matrices(x)
    m, n = x.shape[-2:]
    square = m > n and convention("Q is square, with as many columns as x has rows", of="torch")
    q = householder_product(padded(x, -1, 0, m - n) if square else x, tau)
    q = adjoint(q) if transpose else q
    return q @ y if left else y @ q
