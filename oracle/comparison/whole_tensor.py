"""Judges a tensor's errors together. The statistics raise an objection, and simulated sound kernels test it."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gradoracle.oracle import dtypes
from gradoracle.oracle.budget.estimates import MARGIN
from gradoracle.oracle.budget.statistics import (
    TESTS,
    Examination,
    Limits,
    Tally,
    as_rows,
    resolution_without_error,
    tally,
)
from gradoracle.oracle.comparison.simulation import Simulation
from gradoracle.oracle.context import setting
from gradoracle.oracle.tiers.interface import Shape

KERNELS = 24
LEADS = {6: 3.0, KERNELS: 1.0}
"""After this many simulated kernels, a subject is blamed if it is this many times beyond their reach."""
DEVIATIONS = 2.0
"""Of the simulated kernels. It is 4.6 of a kernel that rounds to nearest, and 3.3 of one that rounds stochastically."""
RARE = 0.5
"""Of the reach. One in 50 of the kernels that round every step to nearest goes beyond it."""
_USUAL = 0.3
"""Of the reach so far. Within it, no more kernels are simulated."""
_QUIETER = 50
STORED = 2
"""How many roundings a fused kernel may share between its elements, such as those of a sum and of its reciprocal."""
_SLACK, _MORE_THAN_ONCE = 0.2, 1.25
"""In unit roundoffs."""
_OF_FLOAT32 = 2.0**-7
"""Of an error scale in 16 bits: far more than the steps in float32 add."""
_LEAST_DISTINCT = 64
"""Fewer results may all look rounded once by chance."""


_is_selected: ContextVar[bool] = ContextVar("is_selected", default=False)


def selected_elements() -> AbstractContextManager[bool]:
    """Within it, elements were picked for their errors. Only the bound per element may blame the worst of many."""
    return setting(_is_selected, True)


class Objection(NamedTuple):
    test: str
    sentence: str
    strain: float
    """The statistic as a multiple of its limit."""


class Ruling(NamedTuple):
    objection: Objection | None = None
    resolution: float = math.inf
    """The smallest relative error of the whole tensor that would have been blamed."""
    doubt: Objection | None = None
    """An objection that shared roundings can account for, but seldom do."""


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """How the errors of a sound kernel are spread over one quantity."""

    scale: np.ndarray
    """u·e and the floor, for each element. NaN where there is no estimate."""
    shape: Shape
    """By which elements form rows, columns and tiles."""
    limits: Limits
    simulation: Simulation
    one_sided: Callable[[], np.ndarray]
    """The part of each budget that a sound kernel may use up in all elements at once: underflow and worst cases."""
    is_of_algorithm: bool = False
    """It is tried only on a subject that has failed under the definition."""
    _simulated: list[Examination] = field(default_factory=list)

    @cached_property
    def _one_sided(self) -> np.ndarray:
        return np.nan_to_num(self.one_sided())

    def tally(self, error: np.ndarray, value: np.ndarray) -> Tally:
        z, y = (np.asarray(x / self.scale).reshape(as_rows(self.shape)) for x in (error, value))
        if not math.isfinite(z.sum() + y.sum()):
            known = np.isfinite(z) & np.isfinite(y)
            z, y = np.where(known, z, 0.0), np.where(known, y, 0.0)
        return tally(np, np.clip(z, -MARGIN, MARGIN), y)

    def examine(self, error: np.ndarray, value: np.ndarray, radius: np.ndarray | float) -> Ruling:
        """`error` is signed, and NaN where an element is left out."""
        if _is_selected.get() or value.size < self.limits.least or not self.simulation.is_possible:
            return Ruling()
        if not np.count_nonzero(error) and math.isfinite((y := value / self.scale).sum()):
            return Ruling(None, resolution_without_error(y, self.limits))
        found = Examination(self.tally(error, value), self.shape, self.limits, screened=True)
        if found.passes:
            return Ruling(None, found.resolution)
        left = np.copysign(np.maximum(np.abs(error) - self._one_sided - radius, 0.0), error)
        found = Examination(self.tally(left, value), self.shape, self.limits)
        ruling = Ruling(None, found.resolution) if found.passes else self._against_simulation(found, error, value)
        *_, zy, yy = self.tally(np.copysign(error - left, value), value).rows.sum(1)
        return ruling._replace(resolution=ruling.resolution + (zy / yy if yy else 0.0))  # what was taken off

    def _against_simulation(self, found: Examination, error: np.ndarray, value: np.ndarray) -> Ruling:
        strains, objects = [], found.strain > 1
        if objects[0, 0] and self._is_beyond_a_fused_kernel(found, error, value):
            return Ruling(Objection(TESTS[0], found.sentence(0, 0), float(found.strain[0, 0])), found.resolution)
        for count in range(1, KERNELS + 1):
            strains.append(self._excused(found, self._kernel(count - 1, value)))
            reach = _reach(np.array(strains))
            resolution = found.resolution * max(1.0, float(reach[0, 0]))
            beyond = np.where(objects, found.strain / reach, 0.0)
            if beyond[0].max() <= _USUAL and beyond.max() <= 1:
                return Ruling(None, resolution)
            if count in LEADS and (blamed := beyond > LEADS[count]).any():
                return Ruling(_objection(found, blamed), found.resolution)
        doubted = np.zeros_like(objects)
        doubted[0] = beyond[0] > RARE
        return Ruling(None, resolution, _objection(found, doubted) if doubted.any() else None)

    def _is_beyond_a_fused_kernel(self, found: Examination, error: np.ndarray, value: np.ndarray) -> bool:
        """A result that is exactly the truth times a factor, rounded once, comes from a kernel that keeps its steps in
        float32. Such a kernel rounds only the few statistics that it stores, and the factor is more than those."""
        u, factor = self.simulation.roundoff, found.strain[0, 0] * found.resolution
        if self.simulation.dtype not in dtypes.HALVES or factor <= (STORED + _SLACK) * u:
            return False
        # If the formula itself rounds each element only once, a kernel that rounds every step looks the same.
        if not self._is_a_rounded_multiple(error, value) or self._kernel(0, value).noise < _MORE_THAN_ONCE * u:
            return False
        sums = (self.tally(single, value).rows.sum(1) for single in self.simulation.single_errors())
        factors = sorted(abs(zy / yy) for *_, zy, yy in sums)
        return bool(factor > sum(factors[-STORED:]) + _SLACK * u)

    def _is_a_rounded_multiple(self, error: np.ndarray, value: np.ndarray) -> bool:
        telling = np.isfinite(error) & np.isfinite(self.scale) & (value != 0)
        truth, result = value[telling], (value + error)[telling]
        room = (dtypes.ulp(result, self.simulation.dtype) / 2 + self.scale[telling] * _OF_FLOAT32) / np.abs(truth)
        ratio = result / truth
        fits = (ratio - room).max(initial=-np.inf) <= (ratio + room).min(initial=np.inf)
        return bool(fits) and len(np.unique(result)) >= _LEAST_DISTINCT

    def _excused(self, found: Examination, kernel: Examination) -> np.ndarray:
        """The simulated kernel's statistics, as multiples of the subject's limits."""
        strain, across = found.strain_of(kernel.statistics), int(np.argmax(kernel.scatter))
        if self.is_of_algorithm and found.scatter[across] * _QUIETER < kernel.scatter[across]:
            strain[0, 0] = 0.0  # this algorithm errs differently in each row, and the subject does not
        return strain

    def _kernel(self, number: int, value: np.ndarray) -> Examination:
        if number == len(self._simulated):
            found = self.tally(self.simulation.error(number, self.limits.rounding), value)
            self._simulated.append(Examination(found, self.shape, self.limits))
        return self._simulated[number]


def _reach(strains: np.ndarray) -> np.ndarray:
    """[grouping, test]: how far a sound kernel may go, from [kernel, grouping, test].

    Among many groups, the worst of the worst is a steady figure. The whole tensor's scale and offset are one number a
    kernel, so their root mean square is steadier. Its spread is an excuse as far as it varies between kernels: what
    they all have comes from independent errors, which the simulation overstates.
    """
    reach, least = strains.max(0), strains[:, 0, 2].min()
    reach[0, :2] = DEVIATIONS * np.sqrt((strains[:, 0, :2] ** 2).mean(0))
    reach[0, 2] = min(reach[0, 2], least / 2 + 2 * (reach[0, 2] - least))
    return np.asarray(reach)


def _objection(found: Examination, among: np.ndarray) -> Objection:
    """An error of the whole tensor shows in its rows too, and one in a tile shows less in its columns."""
    candidates = np.where(among, found.strain, 0.0)[: 1 if among[0].any() else None]
    grouping = int(np.argmax(candidates.max(1)))
    test = int(np.argmax(among[grouping]))  # a scale or an offset makes a spread too
    return Objection(TESTS[test], found.sentence(grouping, test), float(found.strain[grouping, test]))
