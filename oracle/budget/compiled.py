"""Summaries on JAX: the same rules, compiled for one block. The CPU and the GPU run the same code."""

import hashlib
import math
import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gradoracle.oracle.budget.batches import as_one, lengthened, looped
from gradoracle.oracle.budget.rounding import Job, RunningError
from gradoracle.oracle.budget.streaming import Block
from gradoracle.oracle.budget.summaries import OnNumPy, Results, Stored, Summarised, ahead_of, compared, joined
from gradoracle.oracle.budget.traced import ARITHMETIC, STEPS, Traced, has_subnormals
from gradoracle.oracle.tiers.backends import xla
from gradoracle.oracle.tiers.interface import Array, Shape

BLOCKS = {"cpu": 2**17, "gpu": 2**24}
"""Elements."""
_FEW = 2**14
"""Arrays of fewer elements are handled on the host."""
_REORDERING = {
    "xla_cpu_enable_fast_math": True,
    **{f"xla_cpu_fast_math_honor_{kept}": True for kept in ("nans", "infs", "division", "functions")},
}
"""A sum runs in vector registers only if it may be reordered. The values here are estimates, which that cannot harm."""
_COMPILING = threading.Lock()


@dataclass(frozen=True)
class OnJax:
    device: xla.Device
    block_size: int
    compiles_all: bool
    """Otherwise a block of a shape that comes only once, such as a shorter last one, is left to NumPy."""

    @classmethod
    def of(cls, device: xla.Device) -> "OnJax":
        return cls(device, BLOCKS[device.platform], device.platform != "cpu")

    @property
    def backend(self) -> str:
        return f"jax:{self.device.platform}"

    @property
    def batches(self) -> bool:
        return not self.compiles_all

    def scope(self) -> AbstractContextManager[None]:
        return xla.settings()

    def summarise(self, block: Block, stored: tuple[Stored, ...], results: Results) -> Summarised:
        leaves, tree = jax.tree.flatten((block.data, results, block.sums))
        is_worth_compiling = block.is_usual or (self.compiles_all and max(map(np.size, leaves)) >= _FEW)
        if is_worth_compiling and (found := self._in_compiled_code(block, stored, leaves, tree)):
            return found
        data, results, sums = tree.unflatten([x if isinstance(x, float) else np.asarray(x) for x in leaves])
        return OnNumPy().summarise(as_one(block)._replace(data=data, sums=sums), stored, results)

    def _in_compiled_code(
        self, block: Block, stored: tuple[Stored, ...], leaves: list[Array], tree: Any
    ) -> Summarised | None:
        """None if XLA would misread a number."""
        job, (count, most, cut) = block.job, block.batch or (1, 1, {})
        axes = _axes(block, tree)
        if count < most:
            leaves = [
                x if axis is None else lengthened(x, axis, x.shape[axis] // count * most)
                for x, axis in zip(leaves, axes, strict=True)
            ]
        layout = tuple((np.shape(x), getattr(x, "dtype", np.dtype(float))) for x in leaves)
        with _COMPILING:
            compiled = _compiled(self.device, job, stored, tree, layout, axes, most)
        placed = [jax.device_put(x, self.device.handle) if self._is_away(x) else x for x in leaves]
        (found, misread), moments = compiled((placed, np.int32(count))).unpacked()
        if misread.any():
            return None
        if not block.batch:
            found = jax.tree.map(np.asarray, found)
        else:
            stacked = zip(job.outputs, jax.tree.map(lambda stack: np.asarray(stack)[:count], found), strict=True)
            found = [[joined(x, ahead_of(job.instructions[k].shape, cut[k])) for x in each] for k, each in stacked]
        return found, moments if self.compiles_all else jax.tree.map(np.asarray, moments)

    def _is_away(self, x: Array) -> bool:
        return isinstance(x, jax.Array) and x.devices() != {self.device.handle}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Packed:
    """A tree of arrays whose small ones come to the host as one. Dozens of transfers would cost as much as a block."""

    small: Array
    large: list[Array]
    shapes: tuple[Shape, ...] = field(metadata={"static": True})
    tree: Any = field(metadata={"static": True})

    @classmethod
    def of(cls, arrays: Any) -> "_Packed":
        leaves, tree = jax.tree.flatten(arrays)
        small = jnp.concatenate([jnp.ravel(x) for x in map(jnp.asarray, leaves) if x.size < _FEW], dtype=np.float64)
        return cls(small, [x for x in leaves if np.size(x) >= _FEW], tuple(map(np.shape, leaves)), tree)

    def unpacked(self) -> Any:
        small, large, leaves = np.asarray(self.small), iter(self.large), []
        for shape in self.shapes:
            if (size := math.prod(shape)) < _FEW:
                leaves.append(small[:size].reshape(shape))
                small = small[size:]
            else:
                leaves.append(next(large))
        return self.tree.unflatten(leaves)


def _axes(block: Block, tree: Any) -> tuple[int | None, ...]:
    """For each leaf of the data and the results, along which axis the blocks of a batch lie."""
    if not block.batch:
        return ()
    cut, results = block.batch.axes, tree.children()[1].children()
    of_results = (cut[k] for k, each in zip(block.job.outputs, results, strict=True) for _ in range(each.num_leaves))
    return *map(cut.get, sorted(block.data)), *of_results


@lru_cache(maxsize=256)
def _compiled(
    device: xla.Device,
    job: Job,
    stored: tuple[Stored, ...],
    tree: Any,
    layout: Any,
    axes: tuple[int | None, ...],
    most: int,
) -> Callable[..., Any]:
    def one_block(leaves: list[Array]) -> Any:
        running, (data, results, sums) = RunningError(job, Traced()), tree.unflatten(leaves)
        outputs, moments = running.run(data, sums)
        found = [compared(running, *each) for each in zip(outputs, job.outputs, stored, results, strict=True)]
        return (found, has_subnormals(leaves)), moments

    def function(arguments: tuple[list[Array], Array]) -> _Packed:
        return _Packed.of(looped(one_block, job, axes, most)(*arguments) if axes else one_block(arguments[0]))

    def source() -> tuple[Callable[..., Any], Any]:
        return function, ([device.argument(*each) for each in layout], device.argument((), np.int32))

    key = ("summaries", _source(), job, stored, str(tree), layout, axes, most)
    return device.compiled(key, source, _options(instruction.op for instruction in job.instructions))


def _options(ops: Iterable[str]) -> dict[str, Any]:
    is_arithmetic = all(op in ARITHMETIC or op not in STEPS for op in ops)
    return {**(xla.ARITHMETIC_OPTIONS if is_arithmetic else xla.OPTIONS), **_REORDERING}


@cache
def _source() -> bytes:
    """What the compiled code depends on, beside the tiers."""
    paths = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()
