"""Finds an axis that runs through a whole computation, so that it can be done a block of rows at a time.

Rows of a softmax, samples of a convolution and columns of a wide matrix are such axes. A sum along the axis, such as
a weight's gradient, is gathered over the blocks, and what depends on it is computed last.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from gradoracle.oracle.budget.listing import Instruction
from gradoracle.oracle.graph import with_length
from gradoracle.oracle.tiers.interface import Array, Shape

Window = tuple[slice, ...]
"""A block of a tensor. It is empty for the whole, and otherwise ends with the axis that is cut."""
_EVEN_ROWS = 16
"""Blocks are cut at multiples of this, so that tiles stay whole."""
_BATCH = 4
"""A batch is this many usual blocks, and its own blocks are up to this many times smaller."""


class _Cut(NamedTuple):
    """The axis is the row-major merge of `before`, the rows and `after`."""

    axis: int
    before: int
    after: int


@dataclass(frozen=True)
class Split:
    rows: int
    cuts: Mapping[int, _Cut]
    sums: tuple[int, ...]
    row_size: int
    whole_size: int
    """Of the largest tensor that every block needs whole."""

    def block_rows(self, size: int) -> int:
        rows = max(1, max(size, 2 * self.whole_size) // self.row_size)
        return rows - rows % _EVEN_ROWS if rows > _EVEN_ROWS else rows

    def batch_rows(self, size: int) -> tuple[int, int]:
        """Of a smaller block that still has whole tiles, and of as many of those as are worth one call."""
        usual = self.block_rows(size)
        rows = min(usual, max(_EVEN_ROWS, self.block_rows(size // _BATCH)))
        return rows, _BATCH * usual // rows * rows

    def shape(self, position: int, whole: Shape, rows: int) -> Shape:
        if position not in self.cuts:
            return whole
        axis, before, after = self.cuts[position]
        return with_length(whole, axis, before * rows * after)

    def window(self, position: int, start: int, stop: int) -> Window:
        axis, _, after = self.cuts[position]
        return (*[slice(None)] * axis, slice(start * after, stop * after))

    def sliced(self, arrays: Mapping[int, Array], start: int, stop: int) -> dict[int, Array]:
        return {k: x[self.window(k, start, stop)] if k in self.cuts else x for k, x in arrays.items()}


@lru_cache(maxsize=256)
def best_split(instructions: tuple[Instruction, ...], outputs: tuple[int, ...], size: int) -> Split | None:
    """For blocks whose largest tensor has about `size` elements. None if there is no such axis, or no need."""
    if max((x.size for x in instructions), default=0) < 2 * size:
        return None
    ends = [*(k for k, x in enumerate(instructions) if x.op == "data"), *outputs]
    seeds = sorted(dict.fromkeys(ends), key=lambda k: -instructions[k].size)[:3]
    best = None
    for axis, seed in sorted((axis, k) for k in seeds for axis, n in enumerate(instructions[k].shape) if n > 1):
        split = _split(instructions, ends, seed, axis)
        if split and split.block_rows(size) < split.rows:
            cost = split.block_rows(size) * split.row_size
            if best is None or 2 * cost < best[0]:  # an earlier axis gives blocks that are contiguous
                best = cost, split
            if cost <= 2 * size:
                break
    return best[1] if best else None


def _split(instructions: Sequence[Instruction], ends: Sequence[int], seed: int, axis: int) -> Split | None:
    """Follows the axis to every instruction that it reaches. None if any of them mixes its rows."""
    rows = instructions[seed].shape[axis]
    users = defaultdict(list)
    for position, instruction in enumerate(instructions):
        for arg in instruction.args:
            users[arg].append(position)
    cuts, sums, pending = {seed: _Cut(axis, 1, 1)}, set(), [seed]
    while pending:
        known = pending.pop()
        for position in (known, *users[known]):
            for other, cut in _implied(instructions, position, known, cuts[known], rows):
                if cut is None and other == position and instructions[position].op in ("sum", "matmul"):
                    sums.add(position)
                    continue
                if cut is None or cuts.get(other, cut) != cut:
                    return None
                if other not in cuts:
                    cuts[other] = cut
                    pending.append(other)
    late: set[int] = set()
    for position, instruction in enumerate(instructions):
        if not late.isdisjoint(instruction.args) and (position in cuts or position in sums):
            return None
        if position in sums or not late.isdisjoint(instruction.args):
            late.add(position)
    if not sums.isdisjoint(cuts) or any(cuts[k].before > 1 for k in ends if k in cuts):
        return None
    whole = max((x.size for k, x in enumerate(instructions) if k not in cuts), default=1)
    return Split(rows, cuts, tuple(sorted(sums)), max(max(instructions[k].size for k in cuts) // rows, 1), whole)


def _implied(
    instructions: Sequence[Instruction], position: int, known: int, cut: _Cut, rows: int
) -> Iterator[tuple[int, _Cut | None]]:
    """The cuts of an instruction's result and arguments, given that of one. None where the rows do not come through."""
    instruction = instructions[position]
    members = (position, *instruction.args)
    if instruction.op == "reshape":
        other = members[known == position]
        yield other, _reshaped(cut, instructions[known].shape, instructions[other].shape, rows)
        return
    names = _axis_names(instruction, [instructions[arg].shape for arg in instruction.args])
    for name in {axes[cut.axis] for member, axes in zip(members, names, strict=True) if member == known}:
        if name is None:
            yield known, None
            return
        for member, axes in zip(members, names, strict=True):
            if name in axes:
                yield member, cut._replace(axis=axes.index(name))
            elif member == position:
                yield member, None


def _axis_names(instruction: Instruction, shapes: Sequence[Shape]) -> list[list[Hashable]]:
    """As in an einsum, for the result and then each argument. None marks an axis that cannot be cut."""
    op, _, attribute, shape, _ = instruction
    result: list[Hashable] = list(range(len(shape)))
    if op == "matmul":
        return [list("bmn"), list("bmk"), list("bkn")]
    if op == "transpose":
        return [list(attribute), result]
    if op == "custom":
        return [[None] * len(each) for each in (shape, *shapes)]
    if op == "sum":
        return [[None if k == attribute[0] else k for k in result], result]
    if op in ("take", "scatter", "concat", "cumsum"):
        result[attribute] = None
        return [result, result, [None]] if op in ("take", "scatter") else [result] * (1 + len(shapes))
    names = [result]
    for each in shapes:  # an axis that is broadcast has no name
        names.append([k if n > 1 else None for k, n in enumerate(each, len(shape) - len(each))])
    return names


def _reshaped(cut: _Cut, old: Shape, new: Shape, rows: int) -> _Cut | None:
    outer, inner = math.prod(old[: cut.axis]) * cut.before, cut.after * math.prod(old[cut.axis + 1 :])
    for axis in range(len(new)):
        ahead, behind = math.prod(new[:axis]), math.prod(new[axis + 1 :])
        if ahead and behind and new[axis] % rows == outer % ahead == inner % behind == 0:
            return _Cut(axis, outer // ahead, inner // behind)
    return None
