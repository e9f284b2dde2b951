"""The same call on special data: points for a pointwise operator, and patterns for any other."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from gradoracle.adapters.case import substitute
from gradoracle.adapters.slot import Slot
from gradoracle.hunt.points import LIKELY_THEMES, THEMES, events, is_pointwise, landmarks, theme_of
from gradoracle.hunt.probe import Probe
from gradoracle.oracle import dtypes
from gradoracle.oracle.domains import Domain, Integers, Reals
from gradoracle.problem import Problem

MOST_POINTS = 400
VECTOR_LENGTH = 64
"""A shorter tensor may never reach a kernel's vector loop, which can have another algorithm than its scalar tail."""
Pattern = Callable[[np.ndarray, str], np.ndarray | None]


def data_variants(probe: Probe, extreme: bool = False) -> Iterator[Probe]:
    """The data that real use meets or, if `extreme`, rarer ones up to the ends of the dtype's range."""
    problem = probe.problem()
    probe = Probe.of(problem)
    operands: list[Slot] = []  # a tensor that the binding read as an attribute stays as it is
    substitute(problem.call.arguments, Slot, operands.append)
    floating = [slot for slot in operands if dtypes.is_floating(slot.dtype) and slot.size]
    real = all(slot.dtype in dtypes.FLOATS and isinstance(problem.domain(slot), Reals) for slot in problem.slots)
    if real and is_pointwise(problem):
        yield from _at_points(replace(probe, is_table=True), problem, extreme)
        return
    for pattern in _EXTREME if extreme else _LIKELY:
        patterned = ((slot.spec.position, _legal(slot, problem.domain(slot), pattern)) for slot in floating)
        changed = {position: data for position, data in patterned if data is not None}
        yield from (probe.holding({k: data}) for k, data in itertools.islice(changed.items(), 3))
        if len(changed) > 1:
            yield probe.holding(changed)
    for slot in () if extreme else operands:
        if slot.size > 1 and isinstance(domain := problem.domain(slot), Integers) and not domain.distinct:
            yield probe.holding({slot.spec.position: np.full(slot.shape, slot.data.reshape(-1)[0])})


def _at_points(probe: Probe, problem: Problem, extreme: bool) -> Iterator[Probe]:
    dtype, columns = problem.precision, []
    for slot in problem.slots:
        points, domain = landmarks(problem, dtype), problem.domain(slot)
        assert isinstance(domain, Reals)
        if len(problem.slots) == 1:
            points = np.concatenate([points, np.setdiff1d(events(probe, slot.spec.position, dtype), points)])
        inside = points[(domain.low <= points) & (points <= domain.high)]
        columns.append([(point, THEMES.index(theme_of(point, dtype))) for point in inside.tolist()])
    rng = np.random.default_rng(probe.request.seed)
    if math.prod(map(len, columns)) > 20 * MOST_POINTS:
        picks = zip(*(rng.integers(len(column), size=10 * MOST_POINTS) for column in columns), strict=True)
        rows = [tuple(column[k] for column, k in zip(columns, pick, strict=True)) for pick in picks]
    else:
        rows = list(itertools.product(*columns))
    for theme in range(LIKELY_THEMES, len(THEMES)) if extreme else range(LIKELY_THEMES):
        table = np.array([[point for point, _ in row] for row in rows if max(rank for _, rank in row) == theme])
        if THEMES[theme] not in ("ordinary", "zero"):  # a small weight would bring an overflow just back into range
            probe = probe.asking(cotangent="ones", direction="ones")
        for start in range(0, min(len(table), 3 * MOST_POINTS), MOST_POINTS):
            yield probe.holding(dict(enumerate(table[start : start + MOST_POINTS].T)))
        if 0 < len(table) < VECTOR_LENGTH:
            yield probe.holding(dict(enumerate(np.resize(table, (VECTOR_LENGTH, table.shape[1])).T)))


def _legal(slot: Slot, domain: Domain, pattern: Pattern) -> np.ndarray | None:
    """A pattern may not leave the domain. Data with a structure of their own take only those that keep it."""
    if not isinstance(domain, Reals) and (pattern not in _FOR_MATRICES or not _is_square(slot.shape)):
        return None
    if not isinstance(domain, Reals) and pattern is _singular and not slot.data.all():
        return None  # a triangular factor
    with np.errstate(all="ignore"):
        data = pattern(slot.data.astype(np.complex128 if slot.dtype in dtypes.COMPLEXES else np.float64), slot.dtype)
    if data is not None and data.dtype.kind == "c" and not np.isfinite(data).all():
        return None  # no two libraries agree on complex infinities
    if data is not None and isinstance(domain, Reals) and ((data.real < domain.low) | (data.real > domain.high)).any():
        return None
    return data


def _is_square(shape: tuple[int, ...]) -> bool:
    return len(shape) >= 2 and shape[-1] == shape[-2] > 1


def _setting(*values: float) -> Pattern:
    """The first elements, which share a row."""

    def pattern(x: np.ndarray, dtype: str) -> np.ndarray:
        np.put(x, range(min(len(values), x.size)), values)
        return x

    return pattern


def _singular(x: np.ndarray, dtype: str) -> np.ndarray | None:
    """Symmetric, semidefinite, and one short of full rank. The last row is twice the one before, so that
    elimination meets an exact zero in every dtype."""
    if not _is_square(x.shape):
        return None
    factor = np.tri(x.shape[-1], x.shape[-1] - 1) * np.arange(1, x.shape[-1] + 1)[:, None]
    factor[-1] = 2 * factor[-2]
    return np.broadcast_to(factor @ factor.T / 2 ** (x.shape[-1] - 1), x.shape)


def _repeated_singular_values(x: np.ndarray, dtype: str) -> np.ndarray | None:
    return np.broadcast_to(2 * np.eye(*x.shape[-2:]), x.shape) if x.ndim >= 2 else None


def _small(x: np.ndarray, dtype: str) -> np.ndarray:
    return x * max(2.0**-22, math.sqrt(dtypes.smallest_normal(dtype)))


_FOR_MATRICES = (_singular, _repeated_singular_values, _small)
_LIKELY: tuple[Pattern, ...] = (
    _setting(0.0),
    lambda x, _: np.full_like(x, 2.0),  # everything ties
    _setting(-90.0),  # a large gap between logits
    *_FOR_MATRICES,
)
_EXTREME: tuple[Pattern, ...] = (
    _setting(0.0, 0.0),
    lambda x, _: np.zeros_like(x),
    lambda x, _: np.round(x),  # kinks at small integers, and some ties
    lambda x, _: np.ones_like(x),
    lambda x, _: x * 512,
    _setting(-math.inf),
    lambda x, dtype: x + 4 / math.sqrt(dtypes.unit_roundoff(dtype)),  # a mean that cancels
    lambda x, dtype: x * 4 * math.sqrt(dtypes.largest(dtype)),  # squares overflow
    lambda x, dtype: x * math.sqrt(dtypes.smallest_normal(dtype)) * dtypes.unit_roundoff(dtype),  # and underflow
    _setting(math.inf),
    lambda x, _: np.full_like(x, -math.inf),
)
