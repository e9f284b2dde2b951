"""Compiles kernels with JAX. Only large work imports this module, and it changes no global setting."""

import os
import pickle
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import serialize_executable

from gradoracle.oracle.scalar.program import Step
from gradoracle.oracle.tiers.backends import disk_cache
from gradoracle.oracle.tiers.backends.buffers import keep_freed_blocks
from gradoracle.oracle.tiers.backends.host import CPU_TILE
from gradoracle.oracle.tiers.backends.kernel import Kernel
from gradoracle.oracle.tiers.backends.loops import Layout, Loop, Recording, layout_of, record
from gradoracle.oracle.tiers.interface import Array, Ball, Shape

OPTIONS = {"xla_disable_hlo_passes": "algsimp,cpu-parallel-task-assigner", "xla_cpu_experimental_ynn_fusion_type": ""}
"""The algebraic simplifier rewrites (x + c) - c to x and x / c to x * (1 / c), and would remove our reductions.

The cores take whole blocks, so XLA need not share out each loop.
In jaxlib 0.10.2 the YNN library, which would take over sums, crashes now and then, and drops terms of some.
"""
ARITHMETIC_OPTIONS = {**OPTIONS, "xla_cpu_prefer_vector_width": 512}
"""By default XLA uses only half of an AVX-512 register. Only for code that calls none of its mathematical functions:
in jaxlib 0.10.2 its atan returns wrong numbers at this width."""
_RENAMED: dict[str, Callable[..., Array]] = {
    "bits": lambda x: lax.bitcast_convert_type(x, np.int64),
    "from_bits": lambda x: lax.bitcast_convert_type(x, np.float64),
    "rint": lambda x: lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN),
}
_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
_COMPILING = threading.Lock()


@contextmanager
def settings() -> Iterator[None]:
    """What our arithmetic needs of JAX, whatever the user's process has chosen. It holds for this thread alone."""
    with (
        jax.enable_x64(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.disable_jit(False),
        jax.transfer_guard("allow"),
    ):
        yield


@dataclass(frozen=True)
class Device:
    handle: Any
    platform: str
    """cpu or gpu."""

    @property
    def name(self) -> str:
        return str(self.handle.device_kind)

    @property
    def identity(self) -> tuple[str, ...]:
        """Whatever compiled code and its behaviour depend on."""
        flags = os.environ.get("XLA_FLAGS", "")
        return jax.__version__, jax.lib.__version__, self.name, self.handle.client.platform_version, flags

    @property
    def memory(self) -> int:
        return int((self.handle.memory_stats() or {}).get("bytes_limit", 0))

    def argument(self, shape: Shape, dtype: Any = np.float64) -> Any:
        return jax.ShapeDtypeStruct(shape, dtype, sharding=jax.sharding.SingleDeviceSharding(self.handle))

    def compiled(
        self, key: object, source: Callable[[], tuple[Callable[..., Any], Any]], options: Mapping[str, Any] = OPTIONS
    ) -> Callable[..., Any]:
        """`source` gives a function and its one argument's shapes, and is called only if the key is new.

        The code is kept on disk whole, which saves tracing too and needs none of the settings of JAX's own cache.
        """
        keep_freed_blocks()
        if (stored := disk_cache.read((self.identity, key))) is not None:
            with suppress(Exception):  # whatever is wrong with the file, compiling mends it
                return serialize_executable.deserialize_and_load(
                    *pickle.loads(stored), self.handle.client, [self.handle]
                )
        function, argument = source()
        with jax.default_device(self.handle):
            compiled = jax.jit(function, keep_unused=True).lower(argument).compile(dict(options))
        disk_cache.write((self.identity, key), pickle.dumps(serialize_executable.serialize(compiled)))
        return compiled

    def launch(self, kernel: Kernel, inputs: Sequence[Ball]) -> tuple[list[Ball], Array]:
        """From the host and back."""
        outputs, doubts = self.call(kernel, inputs)
        return [Ball(*(None if part is None else np.asarray(part) for part in ball)) for ball in outputs], np.asarray(
            doubts
        )

    def call(self, kernel: Kernel, inputs: Sequence[Ball]) -> tuple[list[Ball], Array]:
        """The inputs are float64, each 0-d or flat and of one length."""
        with settings():
            with _COMPILING:
                compiled = _compiled(self, kernel, layout_of(inputs))
            outputs, doubts = compiled([tuple(ball) for ball in inputs])
        return [Ball(*parts) for parts in outputs], doubts


@cache
def find(platform: str) -> Device | None:
    # A subject may need the same card. JAX reads this once, as it starts.
    ours = _PREALLOCATE not in os.environ
    os.environ.setdefault(_PREALLOCATE, "false")
    try:
        return Device(jax.local_devices(backend=platform)[0], platform)
    except (RuntimeError, AssertionError):
        return None
    finally:
        if ours:
            del os.environ[_PREALLOCATE]


@lru_cache(maxsize=1024)
def _compiled(device: Device, kernel: Kernel, layout: Layout) -> Callable[..., Any]:
    def source() -> tuple[Callable[..., Any], Any]:
        length = max((shape[0] for ball in layout for shape in ball if shape), default=1)
        recording = record(kernel, layout)
        # Tiles keep what the loops pass on in the cache, and cost two more copies of each result.
        tiles = sum(len(loop.kept) for loop in recording.loops[:-1]) > len(recording.program.outputs)
        tile = CPU_TILE if tiles and device.platform == "cpu" and length % CPU_TILE == 0 else length
        function = replay(recording, (tile,), device.platform)
        arguments = [tuple(None if shape is None else device.argument(shape) for shape in ball) for ball in layout]
        return function if tile == length else _tiled(function, tile), arguments

    key = ("kernel", kernel.source, kernel.doubled, kernel.wide, kernel.few, layout)
    return device.compiled(key, source, ARITHMETIC_OPTIONS)


def _tiled(function: Callable[..., Any], tile: int) -> Callable[..., Any]:
    def tiled(inputs: Any) -> Any:
        parts, tree = jax.tree.flatten(inputs)

        def one_tile(rows: list[Array]) -> Any:
            return function(
                tree.unflatten([part if row is None else row for part, row in zip(parts, rows, strict=True)])
            )

        results = lax.map(one_tile, [part.reshape(-1, tile) if part.ndim else None for part in parts])
        return jax.tree.map(jnp.ravel, results)

    return tiled


def replay(recording: Recording, shape: Shape, platform: str) -> Callable[..., Any]:
    """The kernel as a function of JAX arrays that broadcast to the shape."""
    column = (*shape, 1)
    steps = recording.program.steps

    def function(inputs: list[tuple[Array, ...]]) -> Any:
        stored = {
            position: jnp.broadcast_to(inputs[attribute[0]][attribute[1]][..., None], column)
            for position, (op, _, attribute) in enumerate(steps)
            if op == "input"
        }
        for loop in recording.loops:
            read = list(dict.fromkeys(arg for step in loop.steps for arg in steps[step].args if arg in stored))
            body, columns = partial(_replayed, recording, loop, read), [stored[position] for position in read]
            if platform == "gpu":  # its compiler joins the results of a loop by itself
                kept = lax.optimization_barrier(body(columns))
            else:
                kept = _inside_reduction(body, columns) if loop.divides else _through_reduction(body(columns))
            stored.update(zip(loop.kept, kept, strict=True))

        def output(number: int) -> Array:
            position = recording.program.outputs[number]
            return stored[position].reshape(shape) if position in stored else _constant(steps[position], shape)

        return jax.tree.map(output, recording.results)

    return function


def _replayed(recording: Recording, loop: Loop, read: list[int], operands: Sequence[Array]) -> list[Array]:
    steps, values = recording.program.steps, dict(zip(read, operands, strict=True))
    for position in loop.steps:
        op, args, attribute = steps[position]
        for arg in args:
            if arg not in values:
                values[arg] = _constant(steps[arg], operands[0].shape)
        if op == "lookup":
            values[position] = _looked_up(recording.tables[attribute], values[args[0]])
        else:
            values[position] = (_RENAMED.get(op) or getattr(lax, op))(*(values[arg] for arg in args))
    return [values[position] for position in loop.kept]


def _constant(step: Step, shape: Shape) -> Array:
    dtype, content = step.attribute
    return lax.broadcast(np.frombuffer(content, dtype)[0], shape)


def _looked_up(table: np.ndarray, index: Array) -> Array:
    """The mask shows the compiler that no index needs checking."""
    return jnp.asarray(table).at[index & (len(table) - 1)].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _reduction(columns: Sequence[Array], reducer: Callable[..., Any]) -> list[Array]:
    starts = tuple(np.zeros((), column.dtype) for column in columns)
    return list(lax.reduce(tuple(columns), starts, reducer, (columns[0].ndim - 1,)))


def in_one_loop(arrays: Sequence[Array]) -> list[Array]:
    """The same arrays, of one shape, through one reduction over a new axis of length 1.

    Otherwise XLA gives each result a loop of its own, and repeats in each the work that they share.
    """
    return _reduction([x[..., None] for x in arrays], lambda _, only: only)


def _through_reduction(columns: list[Array]) -> list[Array]:
    return [flat[..., None] for flat in _reduction(columns, lambda _, only: only)]


def _inside_reduction(body: Callable[..., list[Array]], columns: list[Array]) -> list[Array]:
    """The body on each row, as the reducer itself. XLA breaks any other loop apart at each division and root.

    A reduction's results have its operands' types, so both are filled up. The barrier keeps all results in use:
    for one that is not, the compiler walks the body for an exponential time.
    """
    operands, slots = list(columns), []
    for result in jax.eval_shape(body, [jax.ShapeDtypeStruct((), column.dtype) for column in columns]):
        slot = next((k for k, x in enumerate(operands) if x.dtype == result.dtype and k not in slots), len(operands))
        if slot == len(operands):
            operands.append(jnp.zeros(columns[0].shape, result.dtype))
        slots.append(slot)

    def reducer(_: Any, row: Sequence[Array]) -> tuple[Array, ...]:
        results = dict(zip(slots, body(row[: len(columns)]), strict=True))
        return tuple(results.get(slot, x) for slot, x in enumerate(row))

    flats = lax.optimization_barrier(_reduction(operands, reducer))
    return [flats[slot][..., None] for slot in slots]
