"""A case's data: drawn from the seed, or the user's own, fitted to each tensor."""

import hashlib
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, TypeGuard

import numpy as np

from gradoracle.adapters.case import Case, TensorSpec, substitute
from gradoracle.adapters.caseline import spell
from gradoracle.adapters.slot import Slot
from gradoracle.oracle import dtypes
from gradoracle.oracle.deferred.lazy import Lazy
from gradoracle.oracle.domains import WEIGHTS, Integers
from gradoracle.oracle.errors import BadData, require
from gradoracle.oracle.tensor import Tensor
from gradoracle.oracle.tiling import ONES, drawn
from gradoracle.records import Weights

_UNREAD = np.random.default_rng(0)
"""Ones draw nothing, and seeding a generator takes longer than making them."""


def generators(case: Case, seed: int) -> Callable[[str, int], np.random.Generator]:
    """A stream for each tensor, which depends on the seed and the case alone."""

    @cache
    def line() -> str:
        bare = substitute((case.args, case.kwargs), TensorSpec, lambda spec: replace(spec, values=None))
        return spell(Case(case.api, *bare))

    def generator(role: str, position: int) -> np.random.Generator:
        digest = hashlib.blake2b(f"{seed}/{role}/{position}/{line()}".encode(errors="replace"), digest_size=16)
        return np.random.Generator(np.random.PCG64(int.from_bytes(digest.digest(), "little")))

    return generator


def own_values(spec: TensorSpec, given: Mapping[int | str, np.ndarray]) -> np.ndarray | None:
    data = given.get(spec.position, spec.values)
    return None if data is None else fit(data, spec.shape, spec.dtype, f"tensor {spec.position}")


def is_weight(name: int | str) -> TypeGuard[str]:
    return isinstance(name, str) and name.startswith(("cotangent.", "direction."))


def give_by_name(slots: Sequence[Slot], given: Mapping[int | str, np.ndarray]) -> None:
    named = {slot.name: slot for slot in slots}
    for name, data in given.items():
        if isinstance(name, str) and not is_weight(name):
            slot = named.get(name.removeprefix("in."))
            if slot is None:
                raise BadData(f"the case has no input named {name!r}; it has {', '.join(named) or 'none'}")
            require(name == slot.name or slot.name not in given, f"{slot.name} is given twice", BadData)
            slot.held = fit(data, slot.shape, slot.dtype, name)


def fit(data: Any, shape: tuple[int, ...], dtype: str, what: str) -> np.ndarray:
    """The user's numbers, flat or in shape, rounded to the dtype."""
    if isinstance(data, Lazy) and (data.shape, data.dtype.name) == (shape, dtype):
        return data  # type: ignore[return-value]
    try:
        array = dtypes.from_bits(np.asarray(data), dtype)
        if array.dtype.kind in "USO":
            array = array.astype(np.float64)  # "nan" and "inf", as JSON has them
    except (TypeError, ValueError, OverflowError):
        raise BadData(f"{what} is not a flat list of numbers") from None
    flat = (math.prod(shape),)
    if dtype in dtypes.COMPLEXES and array.dtype.kind != "c" and array.shape in ((*shape, 2), (*flat, 2)):
        array = np.ascontiguousarray(array, np.float64).view(np.complex128)[..., 0]
    fits = array.shape in (shape, flat) or array.size == flat[0] == 1
    require(fits, f"{what} has shape {list(array.shape)}, and must have {list(shape)}", BadData)
    require(array.dtype.kind != "c" or dtype in dtypes.COMPLEXES, f"{what} is complex, and must be {dtype}", BadData)
    fitted = dtypes.rounded(array, dtype)
    kept = dtypes.is_floating(dtype) or fitted is array or np.array_equal(fitted, array)
    require(kept, f"{what} has values that {dtype} cannot hold", BadData)
    return fitted.reshape(shape)


def weights_for(
    role: str,
    weights: Weights,
    tensors: Mapping[int, Tensor],
    rng: Callable[[str, int], np.random.Generator],
    unread: Collection[int] = (),
) -> dict[int, np.ndarray]:
    """The `unread` are ones, which cost nothing."""
    if not isinstance(weights, str):
        each = "differentiable output" if role == "cotangent" else "input that needs a gradient"
        fits = isinstance(weights, list | tuple) and len(weights) == len(tensors)
        require(fits, f"{role} needs one list for each {each}: {len(tensors)} here", BadData)
        pairs = zip(tensors.items(), weights, strict=True)
        return {k: fit(data, x.shape, x.dtype, f"{role} {k}") for (k, x), data in pairs}
    require(weights in ("ones", "random"), f'{role} is "ones", "random" or a list of lists, not {weights!r}', BadData)
    return {
        k: drawn(ONES, _UNREAD, x.shape, x.dtype)
        if weights == "ones" or k in unread
        else drawn(WEIGHTS if dtypes.is_floating(x.dtype) else Integers(1, 8), rng(role, k), x.shape, x.dtype)
        for k, x in tensors.items()
    }
