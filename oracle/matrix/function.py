"""What the matrix primitives share: batches, complex numbers and several results, packed into one real node."""

import contextlib
import hashlib
import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from functools import partial, reduce
from operator import itemgetter
from typing import Any, ClassVar, TypeVar

import numpy as np
from flint import acb, arb

from gradoracle.oracle import graph
from gradoracle.oracle.context import setting
from gradoracle.oracle.errors import TooLarge
from gradoracle.oracle.graph import Custom, Node, Primitive
from gradoracle.oracle.matrix.enclosure import UP, Enclosure, from_parts
from gradoracle.oracle.resources.limits import is_deferring
from gradoracle.oracle.tensor import Tensor, operands
from gradoracle.oracle.tensor_ops import full, stack
from gradoracle.oracle.tiers.arb import each
from gradoracle.oracle.tiers.arb_steps import UNKNOWN
from gradoracle.oracle.tiers.backends.blocks import each_part
from gradoracle.oracle.tiers.backends.kernel import above_underflow
from gradoracle.oracle.tiers.interface import Ball, Shape

Matrices = Sequence[np.ndarray]
Packed = TypeVar("Packed", Tensor, np.ndarray)

UNBOUNDED = 1e25
"""A relative running error that leaves no digit in any dtype, and whose fourth power still fits float64."""
MOST_BALL_WORK = 40_000_000
"""Multiply-adds in Arb for one primitive, each matrix counted as at least 8 by 8."""
MOST_VERIFIED_WORK = 2 * 4096**3
"""The same where results are verified by their residuals, each matrix counted as at least 256 by 256."""
_ARB_IS_QUICKER = 80
"""Up to this side."""
_LONG_DOUBLE_SIDE = 64
LEAST_CHECKED = 2**19
"""Entries. From here on, LAPACK's results for a matrix are checked by their residuals before a budget rests on them."""
_RESIDUAL = 2.0**-40
"""Relative. A stable algorithm leaves a thousandth of it, and float32 cannot see 60,000 times as much."""
_REMEMBERED = 2

Identity = tuple[Matrices, Matrices]
"""Two products that are equal. One of no factors is the identity matrix."""

_remembered: ContextVar[dict[Hashable, np.ndarray] | None] = ContextVar("remembered", default=None)


def remembering() -> contextlib.AbstractContextManager[Any]:
    """Within it, LAPACK's last few results are kept. A verdict asks for the first factorisation many times."""
    return setting(_remembered, {})


class MatrixFunction(Primitive):
    """Subclasses work on one matrix per operand, real or complex.

    An operand's node is [parts, batch, rows, columns]. The result's is [parts, batch, entries of all the results].
    """

    batch_axis: ClassVar[int] = 1

    @abstractmethod
    def shapes(self, *operands: Shape) -> Sequence[Shape]:
        """The rows and columns of each result."""

    @abstractmethod
    def balls(self, *operands: np.ndarray) -> Matrices:
        """Encloses the results. ZeroDivisionError says that nothing is known at this precision."""

    def verified(self, *operands: Enclosure) -> Sequence[Enclosure]:
        """`balls` for large matrices, as a rule from LAPACK's results and their residuals. Arb tries what is left."""
        raise ZeroDivisionError

    @abstractmethod
    def floats(self, *operands: np.ndarray) -> Matrices:
        """The results by LAPACK."""

    def identities(self, results: Matrices, operands: Matrices) -> Sequence[Identity]:
        """What defines the results, where a product can show it."""
        return ()

    @property
    def has_identities(self) -> bool:
        return type(self).identities is not MatrixFunction.identities

    def is_checked(self, node: Node) -> bool:
        return self.has_identities and math.prod(node.inputs[0].shape[2:]) >= LEAST_CHECKED

    @abstractmethod
    def rounding(self, results: Matrices, operands: Matrices, errors: Matrices) -> Matrices:
        """The running error of each result, in modulus."""

    @abstractmethod
    def rule(self, operands: Sequence[Tensor], results: Sequence[Tensor], weights: Sequence[Tensor]) -> list[Tensor]:
        """From the cotangents of the results to those of the operands, on stacks of matrices."""

    def __call__(self, *matrices: Tensor) -> list[Tensor]:
        """Leading axes broadcast."""
        tensors = [x.floating() for x in operands(*matrices)]
        batch, dtype = graph.common_shape(*(x.shape[:-2] for x in tensors)), tensors[0].dtype
        count, shapes = math.prod(batch), self.shapes(*(x.shape[-2:] for x in tensors))
        if not count or not all(x.size for x in tensors):
            return [full(batch + shape, 0, dtype) for shape in shapes]
        self._require_time(1 if is_deferring() else count, [x.shape[-2:] for x in tensors])
        inputs = tuple(_packed(x.broadcast_to(batch + x.shape[-2:]).reshape((count, *x.shape[-2:]))) for x in tensors)
        node = Custom((len(tensors[0].parts), count, sum(map(math.prod, shapes))), inputs, self)
        return [x.reshape(batch + x.shape[1:]).typed(dtype) for x in _split(_unpacked(node), shapes)]

    def exact(self, *operands: np.ndarray) -> np.ndarray:
        stacks = [x[0] if len(x) == 1 else each(acb, *x) for x in operands]
        found = self._each(self.balls, stacks, operands, acb(UNKNOWN, UNKNOWN), object)
        return np.stack([each(partial(_part, which), found) for which in ("real", "imag")[: len(operands[0])]])

    def fits_arb(self, node: Node) -> bool:
        return _work(node.shape[1], [x.shape[2:] for x in node.inputs], 8) <= MOST_BALL_WORK

    def _require_time(self, count: int, shapes: Sequence[Shape]) -> None:
        if _work(count, shapes, 8) > MOST_BALL_WORK and (work := _work(count, shapes, 256)) > MOST_VERIFIED_WORK:
            m, n = shapes[0]
            raise TooLarge(
                f"certifying {count} matrices of {m} by {n} takes {work:.2g} steps, over {MOST_VERIFIED_WORK:.2g}"
            )

    def enclose(self, arithmetic: Any, *operands: Any) -> Any:
        (parts, count), shapes = operands[0].hi.shape[:2], [x.hi.shape[2:] for x in operands]
        if min(shapes[0]) <= _ARB_IS_QUICKER and _work(count, shapes, 8) <= MOST_BALL_WORK:
            return None
        stacks, shape = list(map(arithmetic.host, operands)), (parts, count, sum(map(math.prod, self.shapes(*shapes))))
        hi, lo, radius = np.zeros(shape), np.zeros(shape), np.full(shape, np.inf)
        for k in range(count):
            matrices = [from_parts([each_part(itemgetter((p, k)), x) for p in range(parts)]) for x in stacks]
            with contextlib.suppress(ZeroDivisionError, np.linalg.LinAlgError):
                _require_finite(*(x.hi for x in matrices))
                found = self.verified(*matrices)
                for whole, name in ((hi, "hi"), (lo, "lo")):
                    entries = np.concatenate([getattr(x, name).reshape(-1) for x in found])
                    whole[:, k] = [entries.real, entries.imag] if parts == 2 else entries
                radius[:, k] = np.concatenate([x.radius.reshape(-1) for x in found])
        unknown = ~np.isfinite(hi + lo + radius)
        hi[unknown], lo[unknown], radius[unknown] = 0.0, 0.0, np.inf
        if arithmetic.doubled:
            return Ball(hi, lo, above_underflow(radius))
        return Ball(hi, None, above_underflow((radius + np.abs(lo)) * UP))

    def estimate(self, *operands: np.ndarray) -> np.ndarray:
        if (kept := _remembered.get()) is None:
            return self._estimate(operands)
        key = (self, *((x.shape, hashlib.sha1(np.ascontiguousarray(x).data).digest()) for x in operands))
        if key not in kept and len(kept) == _REMEMBERED:
            kept.popitem()  # the first is the forward's
        if key not in kept:
            kept[key] = self._estimate(operands)
        return kept[key]

    def _estimate(self, operands: Matrices) -> np.ndarray:
        stacks = list(map(_joined, operands))
        if len(operands[0]) == 1:
            return self._each(self._finite_floats, stacks, operands, math.nan, float)[None]
        found = self._each(self._finite_floats, stacks, operands, complex("nan+nanj"), complex)
        return np.stack([found.real, found.imag])

    def error(self, result: np.ndarray, operands: Sequence[np.ndarray], errors: Sequence[np.ndarray]) -> np.ndarray:
        shapes, count = self.shapes(*(x.shape[2:] for x in operands)), len(operands)

        def rounding(results: np.ndarray, *matrices: np.ndarray) -> Matrices:
            _require_finite(results, *matrices)
            found = _split(results, shapes)
            identities = self.identities(found, matrices[:count]) if matrices[0].size >= LEAST_CHECKED else ()
            if not all(map(_holds, identities)):
                raise np.linalg.LinAlgError
            return self.rounding(found, matrices[:count], matrices[count:])

        stacks = [_joined(result), *map(_joined, operands), *(np.abs(_joined(error)) for error in errors)]
        found = self._each(rounding, stacks, operands, math.inf, float)
        # Where LAPACK meets a singular matrix no digit is safe, so the error must be large rather than unknown.
        most = UNBOUNDED * np.fmax(np.abs(stacks[0]).max(-1, keepdims=True), 1)
        return np.fmin(found, most)[None]

    def pull_back(self, result: Node, cotangent: Node) -> Sequence[Node]:
        shapes = self.shapes(*(x.shape[2:] for x in result.inputs))
        results, weights = (_split(_unpacked(node), shapes) for node in (result, cotangent))
        matrices = list(map(_unpacked, result.inputs))
        return [_packed(g.typed(matrices[0].dtype)) for g in self.rule(matrices, results, weights)]

    def _finite_floats(self, *operands: np.ndarray) -> Matrices:
        _require_finite(*operands)
        return self.floats(*operands)

    def _each(
        self, function: Callable[..., Matrices], stacks: Matrices, operands: Matrices, failed: object, dtype: type
    ) -> np.ndarray:
        entries = sum(map(math.prod, self.shapes(*(x.shape[2:] for x in operands))))
        found: np.ndarray = np.full((len(stacks[0]), entries), failed, dtype)
        for k, matrices in enumerate(zip(*stacks, strict=True)):
            try:
                found[k] = np.concatenate([np.ravel(x) for x in function(*matrices)])
            except (ZeroDivisionError, np.linalg.LinAlgError):
                continue
        return found


def _work(count: int, shapes: Sequence[Shape], least_side: int) -> int:
    return count * max(min(shapes[0]) ** 2 * max(map(max, shapes)), least_side**3)


def _holds(identity: Identity) -> bool:
    """On random vectors, as Freivalds tests a product. A factor of one axis is a diagonal."""
    vectors = np.random.default_rng(0).normal(size=(identity[0][-1].shape[-1], 4))

    def applied(factors: Matrices) -> tuple[np.ndarray, float]:
        """The product, and the size of the terms that were added for it."""
        product, size = vectors, float(np.linalg.norm(vectors))
        for factor in reversed(factors):
            product = factor[:, None] * product if factor.ndim == 1 else factor @ product
            size *= float(np.linalg.norm(factor)) / math.sqrt(factor.shape[-1])
        return product, size

    (left, of_left), (right, of_right) = map(applied, identity)
    return bool(np.linalg.norm(left - right) <= _RESIDUAL * (of_left + of_right))


def _require_finite(*arrays: np.ndarray) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise np.linalg.LinAlgError


def _part(which: str, ball: acb | arb) -> arb:
    part = getattr(ball, which)
    return part if part.is_finite() else UNKNOWN


def _joined(parts: np.ndarray) -> np.ndarray:
    return parts[0] if len(parts) == 1 else parts[0] + 1j * parts[1]


def _packed(x: Tensor) -> Node:
    return stack([x.real, x.imag] if x.is_complex else [x]).re


def _unpacked(node: Node) -> Tensor:
    parts = [Tensor("float64", node)[k].re for k in range(node.shape[0])]
    return Tensor("float64" if len(parts) == 1 else "complex128", *parts)


def _split(entries: Packed, shapes: Sequence[Shape]) -> list[Packed]:
    ends = np.cumsum([math.prod(shape) for shape in shapes]).tolist()
    return [
        entries[..., end - math.prod(shape) : end].reshape(entries.shape[:-1] + shape)
        for end, shape in zip(ends, shapes, strict=True)
    ]


def spread(*factors: np.ndarray) -> np.ndarray:
    """The root-sum-square of the terms in each entry of a matrix product: how independent errors travel through it."""
    sizes = [np.abs(factor).astype(np.float64, copy=False) for factor in factors]
    if max(min(np.shape(size)[-2:]) for size in sizes) <= _LONG_DOUBLE_SIDE:
        return np.sqrt(reduce(np.matmul, (size.astype(np.longdouble) ** 2 for size in sizes))).astype(np.float64)
    # BLAS has no long double. So that no square underflows, an entry counts as at least 1e-50 of the largest.
    scales = [_largest_finite(size) or 1.0 for size in sizes]
    for size, scale in zip(sizes, scales, strict=True):
        occupied = size > 0
        size /= scale
        np.square(np.maximum(size, 1e-50, out=size, where=occupied), out=size)
    return np.sqrt(reduce(np.matmul, sizes)) * math.prod(scales)


def _largest_finite(sizes: np.ndarray) -> float:
    largest = sizes.max(initial=0.0)
    return float(largest if np.isfinite(largest) else sizes.max(initial=0.0, where=np.isfinite(sizes)))


def roundings_of_sum(terms: int) -> float:
    """The running error of an entry that elimination updates so many times, over the root-sum-square of the updates.

    It grows as the square root of their number. In a short sum the products' own roundings matter as much.
    """
    return max(terms**0.25, terms**0.5 / 2)
