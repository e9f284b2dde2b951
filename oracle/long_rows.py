"""Rows that are too long to read, known by one element of each class of repeats."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gradoracle.oracle import graph
from gradoracle.oracle.cutting.repeats import layouts
from gradoracle.oracle.cutting.restrict_blocks import Cut
from gradoracle.oracle.deferred import periods
from gradoracle.oracle.deferred.lazy import LARGEST_TABLE, tiled
from gradoracle.oracle.deferred.periods import Factor, Layout
from gradoracle.oracle.resources.limits import is_long_row
from gradoracle.oracle.tensor import Tensor, values


@dataclass(frozen=True)
class LongRows:
    """Along the last axis of a real tensor. The classes are in the order of their first elements."""

    x: Tensor
    batch: Layout
    factor: Factor

    @cached_property
    def first(self) -> np.ndarray:
        return periods.classes((self.factor,))[0]

    @cached_property
    def sizes(self) -> np.ndarray:
        return periods.classes((self.factor,))[1]

    @property
    def last(self) -> np.ndarray:
        return self.first + (self.sizes - 1) * self.factor.period

    @cached_property
    def table(self) -> np.ndarray:
        """The values, for each class of rows and each class within a row."""
        (node,) = Cut([(self.x.re, (*periods.firsts(self.batch), self.first))]).nodes()
        return np.asarray(values(Tensor(self.x.dtype, node)))

    def expanded(self, table: np.ndarray) -> Any:
        """From a value for each class to one for each element. A last axis of length 1 stays so."""
        return tiled(table, (*self.batch, (self.factor if table.shape[-1] > 1 else Factor(1, 1),)))

    def with_first_periods_apart(self) -> "LongRows":
        """After one period of a stretch, a scan has met all that the stretch holds."""
        length, period, edges = self.factor.length, self.factor.period, self.factor.edges
        return LongRows(self.x, self.batch, Factor.of(length, period, [edges, edges + period]))

    def with_double_period(self) -> "LongRows":
        return LongRows(self.x, self.batch, Factor.of(self.factor.length, 2 * self.factor.period, self.factor.cuts))

    def counts_up_to(self, marks: np.ndarray) -> np.ndarray:
        """For the first element of each class, how many of those up to it are marked."""
        repeats = marks * (self.sizes - 1)
        stretch_starts = self.first.searchsorted(self.factor.edges[self.factor.stretch(self.first)])
        before = np.take(np.cumsum(repeats, -1) - repeats, np.broadcast_to(stretch_starts, self.first.shape), -1)
        return np.asarray(np.cumsum(marks, -1) + before)


def long_rows(x: Tensor) -> LongRows | None:
    """None for rows that are short, or repeat too little."""
    if not (x.ndim and x.size and is_long_row(x.shape[-1])) or x.is_complex:
        return None
    *batch, factors = layouts(graph.walk([x.re]))[x.re]
    factor = periods.merged(factors)
    fits = math.prod(periods.table_shape(tuple(batch))) * factor.count <= LARGEST_TABLE // 2
    return LongRows(x, tuple(batch), factor) if fits and 4 * factor.count <= factor.length else None
