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

from gradoracle.oracle.budget.rounding import Job, RunningError
from gradoracle.oracle.budget.streaming import Block
from gradoracle.oracle.budget.summaries import OnNumPy, Results, Stored, Summarised, summarise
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

    def scope(self) -> AbstractContextManager[None]:
        return xla.settings()

    def summarise(self, block: Block, stored: tuple[Stored, ...], results: Results) -> Summarised:
        leaves, tree = jax.tree.flatten((block.data, results, block.sums))

        def on_numpy() -> Summarised:
            data, results, sums = tree.unflatten([x if isinstance(x, float) else np.asarray(x) for x in leaves])
            return OnNumPy().summarise(block._replace(data=data, sums=sums), stored, results)

        if not block.is_usual and (not self.compiles_all or max(map(np.size, leaves)) < _FEW):
            return on_numpy()
        layout = tuple((np.shape(x), getattr(x, "dtype", np.dtype(float))) for x in leaves)
        with _COMPILING:
            compiled = _compiled(self.device, block.job, stored, tree, layout)
        placed = [jax.device_put(x, self.device.handle) if self._is_away(x) else x for x in leaves]
        (found, moments), misread = compiled(placed).unpacked()
        if misread:
            return on_numpy()
        return jax.tree.map(np.asarray, found), moments if self.compiles_all else jax.tree.map(np.asarray, moments)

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


@lru_cache(maxsize=256)
def _compiled(device: xla.Device, job: Job, stored: tuple[Stored, ...], tree: Any, layout: Any) -> Callable[..., Any]:
    def function(leaves: list[Array]) -> _Packed:
        found = summarise(RunningError(job, Traced()), stored, *tree.unflatten(leaves))
        return _Packed.of((found, has_subnormals(leaves)))

    options = _options(instruction.op for instruction in job.instructions)
    key = ("summaries", _source(), job, stored, str(tree), layout)
    return device.compiled(key, lambda: (function, [device.argument(*each) for each in layout]), options)


def _options(ops: Iterable[str]) -> dict[str, Any]:
    is_arithmetic = all(op in ARITHMETIC or op not in STEPS for op in ops)
    return {**(xla.ARITHMETIC_OPTIONS if is_arithmetic else xla.OPTIONS), **_REORDERING}


@cache
def _source() -> bytes:
    """What the compiled code depends on, beside the tiers."""
    paths = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()
