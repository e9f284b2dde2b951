"""Several blocks in one call of compiled code. On the CPU, a call for each would keep the cores waiting."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gradoracle.oracle.budget.accumulation import Moments
from gradoracle.oracle.budget.rounding import Job
from gradoracle.oracle.budget.streaming import Block, gathered
from gradoracle.oracle.graph import with_length
from gradoracle.oracle.tiers.backends.buffers import aligned
from gradoracle.oracle.tiers.interface import Array


def looped(
    one_block: Callable[[list[Array]], Any], job: Job, axes: Sequence[int | None], most: int
) -> Callable[[list[Array], Array], Any]:
    """`one_block` gives anything, and the moments of the job's unfinished sums.

    The loop stacks the first and gathers the second. Its arguments hold `most` blocks, of which it reads so many.
    """
    one_block = jax.jit(one_block, inline=True)  # so that it is traced once

    def part(x: Array, axis: int | None, k: Array) -> Array:
        if axis is None:
            return x
        length = x.shape[axis] // most
        return lax.dynamic_slice_in_dim(x, k * length, length, axis, allow_negative_indices=False)

    def loop(leaves: list[Array], count: Array) -> Any:
        def step(k: Array, moments: list[Moments]) -> Any:
            found, more = one_block([part(x, axis, k) for x, axis in zip(leaves, axes, strict=True)])
            return found, gathered(job, job.unfinished, moments or more, more)

        def body(k: Array, carried: Any) -> Any:
            found, moments = step(k, carried[1])
            put = partial(lax.dynamic_update_index_in_dim, index=k, axis=0, allow_negative_indices=False)
            return jax.tree.map(put, carried[0], found), moments

        found, moments = jax.eval_shape(step, count, [])
        stacks = jax.tree.map(lambda x: jnp.zeros((most, *x.shape), x.dtype), found)
        return lax.fori_loop(0, count, body, (stacks, jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), moments)))

    return loop


def lengthened(x: Array, axis: int, length: int) -> np.ndarray:
    """The rest is never read. It gives a shorter batch the shape that the code is compiled for."""
    shape = with_length(x.shape, axis, length)
    whole = aligned(math.prod(shape), x.dtype).reshape(shape)
    whole[(slice(None),) * axis + (slice(x.shape[axis]),)] = x
    return whole


def as_one(block: Block) -> Block:
    """A batch as one long block."""
    if block.batch is None:
        return block
    blocks, _, axes = block.batch
    instructions = tuple(
        x._replace(shape=with_length(x.shape, axes[k], blocks * x.shape[axes[k]])) if k in axes else x
        for k, x in enumerate(block.job.instructions)
    )
    return block._replace(job=block.job._replace(instructions=instructions, is_small_part=False), batch=None)
