"""A call with the user's own tensors, as a case and its data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gradoracle.adapters.arrays import as_array, dtype_of, is_tensor
from gradoracle.adapters.case import (
    LAYOUTS,
    MEMORY_FORMATS,
    Case,
    DtypeSpec,
    NamedSpec,
    PlaceSpec,
    TensorSpec,
    respecified,
    substitute,
)
from gradoracle.adapters.caseline import parse
from gradoracle.adapters.front_ends import api_of
from gradoracle.oracle import dtypes
from gradoracle.oracle.errors import NotCovered, require
from gradoracle.oracle.tiers.backends.buffers import copied
from gradoracle.records import Weights

MOST_COPIED_BYTES = 1 << 26
"""A reference keeps its own copy of a tensor up to this size, since the caller's kernel may work in place."""


def case_of(
    api: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    cotangent: Weights = None,
    hold: Callable[[Any], Any] | None = None,
) -> tuple[Case, dict[Any, np.ndarray]]:
    """The case, and the caller's tensors by position. If all are integers, cotangents ask for the first's gradient."""
    api = name_of(api)
    if "(" in api:
        require(not args and not kwargs, "a case line holds its own arguments")
        return parse(api), {}
    given: dict[Any, np.ndarray] = {}

    def held(tensor: Any) -> TensorSpec:
        array = given[len(given)] = (hold or kept)(tensor)
        return TensorSpec(len(given) - 1, array.shape, array.dtype.name)

    def asking(spec: TensorSpec) -> TensorSpec:
        return spec if spec.position else replace(spec, stop_gradient=False)

    if args and isinstance(args[0], np.inexact) and not any(map(is_tensor, args)):
        args = [np.asarray(x) if isinstance(x, type(args[0])) else x for x in args]  # x[0] is meant as a 0-d tensor
    arguments = _described(tuple(args), held), {key: _described(value, held) for key, value in kwargs.items()}
    if isinstance(cotangent, list) and cotangent and all(x.dtype.kind in "biu" for x in given.values()):
        arguments = substitute(arguments, TensorSpec, asking)
    return Case(api, *arguments), given


def _described(value: Any, spec_of: Callable[[Any], TensorSpec]) -> Any:
    if is_tensor(value):
        return spec_of(value)
    if isinstance(value, list | tuple | range):
        return (tuple if isinstance(value, tuple) else list)(_described(item, spec_of) for item in value)
    if isinstance(value, slice):
        return slice(*_described((value.start, value.stop, value.step), spec_of))
    return plain(value)


def name_of(api: Any) -> str:
    """An API comes as its name, or as the framework's function itself."""
    if isinstance(api, str):
        return api
    require(callable(api), f'give the API as a function or by its name, such as "paddle.acos", not {api!r}')
    name = api_of(api)
    if name is None:
        raise NotCovered(f"{getattr(api, '__name__', api)} is not in the catalogue (see `gradoracle ops`)")
    return name


def plain(value: Any) -> Any:
    """An argument that is no tensor and no container, as a case line holds it."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or value is ... or isinstance(value, int | float | complex | str):
        return value
    if type(value).__module__ != "torch":
        return DtypeSpec(dtype_of(value))
    if type(value).__name__ == "device":
        return PlaceSpec(str(value))
    name = str(value).removeprefix("torch.")
    return NamedSpec(name) if name in (*MEMORY_FORMATS, *LAYOUTS) else DtypeSpec(dtype_of(value), "torch")


def kept(tensor: Any) -> np.ndarray:
    array = as_array(tensor)
    return copied(array) if array.nbytes <= MOST_COPIED_BYTES else array


def with_values(case: Case, given: Mapping[int, np.ndarray]) -> Case:
    def filled(spec: TensorSpec) -> TensorSpec:
        if spec.position not in given:
            return spec
        array = given[spec.position]
        wide = array.astype(np.float64) if spec.dtype in dtypes.FLOATS else array
        return replace(spec, values=tuple(wide.reshape(-1).tolist()))

    return respecified(case, filled)
