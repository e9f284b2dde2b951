"""The running error of sums and matrix products, for a kernel that adds the terms in any order."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from gradoracle.oracle.budget.estimates import MARGIN
from gradoracle.oracle.budget.listing import Instruction
from gradoracle.oracle.budget.numbers import Rounded, Rules, Terms, is_zero, scaled
from gradoracle.oracle.budget.precision import STAGE, Contract
from gradoracle.oracle.budget.sharing import Flow
from gradoracle.oracle.tiers.interface import Array

_STRETCHES = 8
"""Partial sums in stored order are looked at this many times. With under twice as many terms they cannot matter."""
_LONG_STRETCH = 32
"""From this many elements, a compiled loop finds the stretches' sums on its way to the whole one at no cost."""
LEAST_ABSORBING = 4096
"""In a sum of no more terms, what `absorbed` finds is seldom beyond the other errors, and costs a pass to find."""
_NARROW_DOUBT = 1e-3
"""Squares that were added up in float32 do not show terms to be closer together than this."""
_MOST_SEARCHED = 2**18
"""Terms among which equal ones are looked for."""
_LEAST_SEARCHED, _PROBED = 64, 32
_STAGES = 6
_HELD_TERMS, _MANY = 2048, 1 / 16
"""How many typical terms a product's accumulator is taken to hold, and the share of a row that counts as many."""


class Moments(NamedTuple):
    """Of the terms of each sum. Those of its parts add up to those of the whole, so a sum can be streamed."""

    value: Array
    total: Array | None
    """Of the finite terms, if there are others."""
    squares: Array
    count: Array
    """Of the terms that are not zero."""
    carried: Array
    relative: Array
    """Beside `carried`, each term has this variance for each unit of its square."""
    in_order: Array
    """The sum of the squared partial sums, in stored order."""
    in_groups: Array
    """The variance of errors that some of the terms share."""
    equal: Array
    """The sum of the squares of how often each value is a term."""
    shared: tuple[Array, ...]
    """For each flow that all the terms share."""
    inner: Array | None
    """If the terms are sums themselves, the count of all their terms."""

    def then(self, later: "Moments", in_order: bool) -> "Moments":
        """With the terms that follow."""
        first, second = (part.value if part.total is None else part.total for part in (self, later))
        crossed = later.count * abs(first * (first + second)) if in_order else 0.0
        return Moments(
            self.value + later.value,
            None if self.total is None and later.total is None else first + second,
            self.squares + later.squares,
            self.count + later.count,
            self.carried + later.carried,
            later.relative,
            self.in_order + later.in_order + crossed,
            self.in_groups + later.in_groups,
            self.equal + later.equal,
            tuple(map(add, self.shared, later.shared)),
            None if self.inner is None else self.inner + later.inner,
        )


class SumRules(Rules):
    def moments(
        self, instruction: Instruction, args: Sequence[Rounded], flows: Sequence[Flow], ordered: bool = True
    ) -> Moments:
        contract = self.precision.contract(instruction.dtype)
        if instruction.op == "matmul":
            return self._of_products(args[0], args[1], contract, flows)
        xp, x, op = self.xp, args[0], instruction.op
        axis = instruction.attribute[0] if op == "sum" else instruction.attribute

        def add_up(terms: Sequence[Array]) -> list[Array]:
            if op == "scatter":
                return [self.arrays.add_at(part, args[1].value, axis, instruction.shape[axis]) for part in terms]
            return [self.arrays.total(part, axis) if op == "sum" else xp.cumsum(part, axis) for part in terms]

        value = None
        if self.arrays.has_specials(x.value):
            value, x = add_up([x.value])[0], Rounded(self.finite(x.value), x.variance, x.depth, x.shared, x.terms)
        given = x.variance is None and not contract.flushes_inputs
        dense = op == "sum" and not self.arrays.possibly(x.value == 0)
        inner: Array = None if x.terms is None else xp.maximum(x.terms, 1.0)
        coefficients = [(flow.group, x.shared[flow.inputs[0]]) for flow in flows]  # type: ignore[index]
        beside = [coefficient for group, coefficient in coefficients if not group]
        beside += [] if given or is_zero(x.variance) else [self.variance(x, contract)]
        beside += [(x.value != 0) * inner] if np.ndim(inner) else []
        parts = [self.filled(part, x.value.shape) for part in (x.value, *beside)]

        def terms(value: Array, *others: Array) -> list[Array]:
            return [
                value,
                self.arrays.for_variance(value) ** 2,
                *others,
                *([] if dense else [(value != 0).astype(self.arrays.variances)]),
            ]

        stretches, (total, squares, *sums) = (
            self._sums(terms, parts, axis, ordered) if op == "sum" else (None, add_up(terms(*parts)))
        )
        count = float(x.value.shape[axis]) if dense else sums.pop()
        if inner is not None:
            inner = sums.pop() if np.ndim(inner) else count * inner
        carried = 0.0 if given or is_zero(x.variance) else sums.pop()
        if op == "sum" and x.value.shape[axis] > LEAST_ABSORBING:
            lost = self.arrays.for_variance(absorbed(xp, parts[0], total, axis, contract.accumulator))
            carried = carried + (2 * lost) ** 2 * self.whole
        in_groups = [self._in_groups(self.filled(c, x.value.shape), axis, n) for n, c in coefficients if n]
        equal: Array = 0.0
        if self.arrays.inspects and x.value.size <= _MOST_SEARCHED and x.value.shape[axis] > _LEAST_SEARCHED:
            if op == "scatter":
                equal = _equal_terms(x.value, args[1].value, axis, instruction.shape[axis])
            elif op == "sum" and contract.accumulator == contract.storage and _has_few_values(x.value, axis):
                equal = _equal_terms(x.value, np.zeros(x.value.shape[axis], np.intp), axis, 1)
        in_order = 0.0 if stretches is None else self._in_order(stretches, axis, count)
        if op == "cumsum" and contract.staged:
            in_order = xp.cumsum(self.arrays.for_variance(total) ** 2 * (parts[0] != 0), axis)
        return Moments(
            total if value is None else value,
            None if value is None else total,
            squares,
            count,
            carried,
            self.weight(contract.storage) * given,
            in_order,
            reduce(add, in_groups, 0.0),
            equal,
            tuple(sums),
            inner,
        )

    def _sums(self, terms: Terms, parts: Sequence[Array], axis: int, ordered: bool) -> tuple[Array | None, list[Array]]:
        """The first part's sum over each stretch of the axis, and each term's sum over all of it."""
        arrays, shape = self.arrays, parts[0].shape
        before, (length, left_over), after = shape[:axis], divmod(shape[axis], _STRETCHES), shape[axis + 1 :]
        if math.prod(after) > 1:  # compiled code joins slices, and would compute the parts again for each
            parts = arrays.stored(parts)
        if length < 2 or not ordered:
            return None, arrays.reduced("sum", terms, parts, axis)
        cut, summed = (*before, _STRETCHES, length, *after), (*before, _STRETCHES, *after)
        if arrays.inspects or left_over or length * math.prod(after) < _LONG_STRETCH:
            even = parts[0][(slice(None),) * axis + (slice(length * _STRETCHES),)].reshape(cut)
            return arrays.total(even, axis + 1).reshape(summed), arrays.reduced("sum", terms, parts, axis)
        each = [x.reshape(summed) for x in arrays.reduced("sum", terms, [x.reshape(cut) for x in parts], axis + 1)]
        return each[0], arrays.reduced("sum", lambda *sums: sums, each, axis)

    def _in_order(self, stretches: Array, axis: int, count: Array) -> Array:
        """Sorted terms that cancel have far larger partial sums than shuffled ones."""
        stretches = self.arrays.for_variance(stretches)
        ends = self.xp.cumsum(stretches, axis)
        squared = ends * (ends - stretches) + stretches**2 / 3
        return self.arrays.total(squared, axis) * (count / _STRETCHES)

    def _in_groups(self, coefficient: Array, axis: int, group: int) -> Array:
        before, length, after = coefficient.shape[:axis], coefficient.shape[axis], coefficient.shape[axis + 1 :]
        if length % group:  # a block of a streamed sum may cut the groups
            return 0.0
        grouped = coefficient.reshape(*before, length // abs(group), abs(group), *after)
        sums = self.arrays.total(grouped, axis + (group > 0)).reshape(*before, -1, *after)
        return self.arrays.total(sums**2, axis)

    def _of_products(self, left: Rounded, right: Rounded, contract: Contract, flows: Sequence[Flow]) -> Moments:
        xp, value, total = self.xp, left.value @ right.value, None
        same = left.value is right.value
        if self.arrays.has_specials(value):
            left, right = (Rounded(self.finite(x.value), x.variance, x.depth, x.shared) for x in (left, right))
            total = left.value @ right.value
        squares = self.square(left) @ self.square(right)
        given = [x.variance is None and not contract.flushes_inputs for x in (left, right)]
        carried: Array = 0.0
        first, second = (
            None if is_given or is_zero(x.variance) else self.filled(self.variance(x, contract), x.value.shape)
            for x, is_given in zip((left, right), given, strict=True)
        )
        if first is not None:
            # Where both factors cancel to zero, a kernel multiplies its two rounding errors.
            carried = first @ (self.square(right) if second is None else self.square(right) + second * self.reach**2)
        if second is not None:
            carried = self.square(left) @ second + carried
        if same and first is not None:
            # The part of a matrix's error that only scales it doubles in its square, and no averaging shrinks it.
            relative = first.sum((1, 2), keepdims=True) / self.square(left).sum((1, 2), keepdims=True)
            carried = xp.fmax(carried, 4 * self.finite(relative) * self.finite(self.arrays.for_variance(value) ** 2))
        if self.arrays.inspects and left.value.shape[2] > LEAST_ABSORBING:
            lost = _absorbed_products(left.value, right.value, contract.accumulator)
            # Twice the room of a sum's, since the blocks of a streamed product add up as if they were independent.
            carried = carried if is_zero(lost) else carried + (4 * self.arrays.for_variance(lost)) ** 2 * self.whole
        counts = []
        for x, axis in ((left, 2), (right, 1)):
            sparse = self.arrays.possibly_zero(self.square(x))
            counts.append(self.arrays.count(x.value != 0, axis) if sparse else float(x.value.shape[axis]))
        shared = []
        for flow in flows:
            a, b = (
                None if source is None else self.filled(x.shared[source], x.value.shape)
                for x, source in zip((left, right), flow.inputs, strict=True)
            )
            shared.append((0.0 if a is None else a @ right.value) + (0.0 if b is None else left.value @ b))
        relative = sum(given) * self.weight(contract.storage) + 2 * self.weight(contract.operands)
        count = self.arrays.for_variance(xp.minimum(*counts))
        return Moments(value, total, squares, count, carried, relative, 0.0, 0.0, 0.0, tuple(shared), None)

    def finished(self, instruction: Instruction, moments: Moments, flows: Sequence[Flow]) -> Rounded:
        xp, contract, is_product = self.xp, self.precision.contract(instruction.dtype), instruction.op == "matmul"
        repeats = instruction.attribute if is_product else instruction.attribute[1] if instruction.op == "sum" else 1.0
        total = self.arrays.for_variance(moments.value if moments.total is None else moments.total)
        square, squares = total * total, moments.squares
        # A kernel may run one accumulator through sums of sums.
        count = scaled(moments.count if moments.inner is None else moments.inner, repeats)
        adding = count * self.weight(contract.accumulator)
        # Factors that are cut off are all too small, so their product's sum is too.
        own = self.weight(contract.storage) + is_product * self.weight(contract.operands)
        variance = square * (adding / 9 + own)
        variance += squares * (adding / (6 * repeats) + moments.relative)
        if contract.staged and instruction.op == "cumsum":
            variance += self._staged(square, moments) * self.weight(contract.storage)
        if not is_zero(moments.in_order):
            shuffled = moments.count * (square / 9 + squares / 6)
            variance += xp.maximum(moments.in_order / 3 - shuffled, 0.0) * (adding / xp.maximum(moments.count, 1.0))
        if moments.shared or not is_zero(moments.in_groups):
            in_step = reduce(add, [c * c for c in moments.shared], moments.in_groups)
            variance += xp.fmax(in_step - moments.carried, 0.0)
        rest = (
            moments.carried,
            self._in_line(moments, square, count, repeats, contract),
            self._lost(square, moments, contract, is_product),
        )
        for part in rest:
            if not is_zero(part):
                variance += part
        kept = zip((flow for flow in flows if not flow.group), moments.shared, strict=True)
        shared = {flow.output: coefficient for flow, coefficient in kept if flow.output is not None}
        terms = self.arrays.for_variance(xp.max(xp.asarray(count), initial=0.0)) if is_product else count
        return Rounded(moments.value, variance, shared=shared, terms=terms)

    def _staged(self, square: Array, moments: Moments) -> Array:
        """Each stage adds the same again, so it grows with log n. It is near the real error, and leaves less room than
        the other terms: any more would let one long sum in 16 bits pass."""
        xp, count, squares = self.xp, moments.count, moments.squares
        lengths = [xp.clip(count / STAGE**k - 1, 0, STAGE) for k in range(_STAGES)]
        # The last stage holds the large partial sums, also those of long runs that cancel later.
        held = xp.maximum(square / 3, moments.in_order / xp.maximum(count, 1.0) - squares / 2)
        return squares * (reduce(add, lengths) / 24) + held * (lengths[0] / 12)

    def _in_line(self, moments: Moments, square: Array, count: Array, repeats: float, contract: Contract) -> Array:
        """Terms that the accumulator cannot tell apart all round the same way, so their errors add up in line."""
        xp, n, squares = self.xp, moments.count, moments.squares
        apart = (1 / xp.maximum(n, 1.0) + n * (4 * contract.accumulator) ** 2) / (1 - 1e-15 * n)
        doubted = _NARROW_DOUBT if np.float32 in (squares.dtype, square.dtype) else 0.0
        alike = squares < square * xp.asarray(apart * (n > 1) * (1 - doubted), square.dtype)
        equal = 4 * moments.equal  # after one large term they meet all of the sum, and not half of it on average
        found = xp.where(alike, count**2, equal) if self.arrays.possibly(alike) else equal
        found = found if is_zero(found) else found * square
        if repeats > 1:
            found = found + 9 * repeats**2 * n * (square + squares)
        weight = self.weight(contract.accumulator) * (self.caution / (2 * MARGIN)) ** 2
        return found if is_zero(found) else found * weight

    def _lost(self, square: Array, moments: Moments, contract: Contract, is_product: bool) -> Array:
        """To underflow, in the sum and in each product."""
        least, lost = self.arrays.for_variance(contract.tiny) * contract.tiny, 0.0
        if self.may_underflow(square, least, contract):
            lost = self.xp.where(square < least, self.underflow(square, least, contract), 0.0)
        if is_product and self.may_underflow(moments.squares, moments.count * least, contract):
            each = self.underflow(moments.squares * moments.count, moments.count * least, contract)
            lost = lost + self.xp.where(moments.squares < moments.count * least, each, 0.0)
        return lost


def absorbed(xp: Any, terms: Array, total: Array, axis: int, roundoff: float) -> Array:
    """The error, beyond chance, of adding each term to an accumulator that already holds about the total.

    One large term, as in the softmax over a vocabulary, makes it drop thousands of small ones, all in one direction.
    """
    spacing = xp.where(total == 0, 1.0, 2 * roundoff * abs(total))
    steps = terms / spacing
    error = (xp.round(steps) - steps).sum(axis, keepdims=True)
    beyond = xp.maximum(abs(error) - terms.shape[axis] ** 0.5, 0.0) * spacing
    return xp.where(xp.isfinite(beyond) & (total != 0), beyond, 0.0)


def _absorbed_products(left: np.ndarray, right: np.ndarray, roundoff: float) -> Array:
    """As `absorbed`, where many entries of one factor are so small that an accumulator drops their products."""
    lost: Array = 0.0
    for factor, other, back in ((left, right, np.asarray), (right.mT, left.mT, np.matrix_transpose)):
        probe = np.abs(factor[:, :, :: factor.shape[2] // _PROBED**2])
        least = _HELD_TERMS * roundoff * probe.mean(2, keepdims=True)
        if (((probe > 0) & (probe < least)).mean(2) > _MANY).any():
            lost = lost + back(np.abs(np.where(np.abs(factor) < least, factor, 0.0) @ other))
    return lost


def _has_few_values(terms: np.ndarray, axis: int) -> bool:
    """Such as the weights of the labels' classes. Some terms of the first sum speak for all."""
    first = terms[(0,) * axis + (slice(None),) + (0,) * (terms.ndim - axis - 1)]
    probe = [term for term in first[:: len(first) // _PROBED].tolist() if term]
    return len(set(probe)) < len(probe) - 2


def _equal_terms(terms: np.ndarray, index: np.ndarray, axis: int, length: int) -> np.ndarray:
    """Gathered rows come again and again, and each time they round the same way."""
    rows = np.moveaxis(terms, axis, 0)
    width = rows.size // len(index)
    places = index[:, None] * width + np.arange(width)
    pairs, counts = np.unique(places + 1j * rows.reshape(places.shape), return_counts=True)
    squares = np.bincount(pairs.real.astype(np.int64), counts**2.0 * (counts > 1) * (pairs.imag != 0), length * width)
    return np.moveaxis(squares.reshape(length, *rows.shape[1:]), 0, axis)
