"""Element types: their precision, and how they combine."""

import functools
from collections.abc import Iterable
from typing import cast

import ml_dtypes
import numpy as np

from gradoracle.oracle.deferred.lazy import Elementwise, per_element
from gradoracle.oracle.errors import IllegalCall

WORKING_FLOATS = ("bfloat16", "float16", "float32", "float64")
"""The real dtypes that kernels compute in."""
HALVES = WORKING_FLOATS[:2]
FLOAT8S = ("float8_e4m3fn", "float8_e5m2")
"""For storage only: a kernel widens them, computes, and rounds once."""
FLOATS = (*WORKING_FLOATS, *FLOAT8S)
COMPLEXES = ("complex64", "complex128")
INTEGERS = ("uint8", "int8", "int16", "int32", "int64")
NAMES = (*FLOATS, *COMPLEXES, *INTEGERS, "bool")
DEFAULT_FLOAT = "float32"
_NOT_IN_NUMPY = ("bfloat16", *FLOAT8S)


@functools.cache
def numpy_dtype(name: str) -> np.dtype:
    if name not in NAMES:
        raise IllegalCall(f"unknown dtype {name!r}")
    return np.dtype(getattr(ml_dtypes, name) if name in _NOT_IN_NUMPY else name)


@functools.cache
def name_of(dtype: np.dtype) -> str:
    """`dtype.name`, which NumPy spells anew each time."""
    return dtype.name


def is_floating(name: str) -> bool:
    """Real or complex."""
    return name in FLOATS or name in COMPLEXES


def real_dtype(name: str) -> str:
    return {"complex64": "float32", "complex128": "float64"}.get(name, name)


def complex_dtype(name: str) -> str:
    return "complex128" if real_dtype(name) == "float64" else "complex64"


def floating_dtype(name: str) -> str:
    """What a function such as `exp` returns for this input."""
    return name if is_floating(name) else DEFAULT_FLOAT


@functools.cache
def _info(name: str) -> np.finfo:
    return ml_dtypes.finfo(numpy_dtype(real_dtype(name)))


@functools.cache
def unit_roundoff(name: str) -> float:
    return float(_info(name).eps) / 2


@functools.cache
def smallest_normal(name: str) -> float:
    return float(_info(name).smallest_normal)


@functools.cache
def largest(name: str) -> float:
    return float(_info(name).max)


def saturates(name: str) -> bool:
    """Whether the dtype has no infinity, so that a number beyond its range becomes the largest one."""
    return name == "float8_e4m3fn"


def ulp(value: np.ndarray, name: str) -> np.ndarray:
    """The spacing of the dtype's numbers at each value."""
    exponent = np.frexp(np.maximum(np.abs(value), smallest_normal(name)))[1]
    return np.ldexp(unit_roundoff(name), exponent)


def coarsest(names: Iterable[str]) -> str:
    """The real dtype with the fewest digits that a kernel computes in, given operands of these dtypes."""
    working = ("float32" if name in FLOAT8S else real_dtype(name) for name in names if is_floating(name))
    return max(working, key=unit_roundoff, default="float64")


@functools.cache
def promote(first: str, second: str) -> str:
    """The dtype of a result with these two operands: the higher kind, and within a kind the wider type."""
    if first == second:
        return first
    floating = [name for name in (first, second) if is_floating(name)]
    if len(floating) == 1:
        return floating[0]
    if not floating:
        return np.promote_types(first, second).name
    if len(wider := [name for name in floating if name not in FLOAT8S]) == 1:
        return wider[0]
    real = "float64" if "float64" in map(real_dtype, floating) else "float32"
    return complex_dtype(real) if first in COMPLEXES or second in COMPLEXES else real


def promote_scalar(name: str, scalar: complex) -> str:
    """A Python number changes the dtype only when it is of a higher kind."""
    if isinstance(scalar, complex):
        return complex_dtype(name)
    if isinstance(scalar, float):
        return floating_dtype(name)
    return "int64" if name == "bool" and not isinstance(scalar, bool) else name


def rounded(data: object, name: str) -> np.ndarray:
    if isinstance(data, Elementwise):
        return cast(np.ndarray, per_element(lambda elements: rounded(elements, name), data))
    array = np.asarray(data)
    if name_of(array.dtype) == name and array.dtype.isnative:
        return array
    if name in FLOAT8S:
        array = array.real.astype(np.float64)
        array = np.asarray(np.clip(array, -largest(name), largest(name))) if saturates(name) else array
    if name in _NOT_IN_NUMPY and array.dtype == np.float64:
        array = _to_odd_float32(array)
    with np.errstate(all="ignore"):
        return array.astype(numpy_dtype(name), copy=False)


def from_bits(array: np.ndarray, name: str) -> np.ndarray:
    """Unsigned integers that stand for a float of their own width hold its bits. Otherwise they hold numbers."""
    if array.dtype.kind == "u" and name in FLOATS and array.itemsize == numpy_dtype(name).itemsize <= 2:
        return array.view(numpy_dtype(name))
    return array.astype(np.int32) if array.dtype.name == "uint16" else array


def _to_odd_float32(array: np.ndarray) -> np.ndarray:
    """ml_dtypes narrows through float32; rounding that step to odd keeps the whole a single rounding."""
    with np.errstate(all="ignore"):
        narrow = array.astype(np.float32)
        inexact_even = (narrow != array) & (narrow.view(np.uint32) & 1 == 0) & np.isfinite(narrow)
        toward = np.where(array > narrow, np.float32(np.inf), np.float32(-np.inf))
        return np.where(inexact_even, np.nextafter(narrow, toward), narrow)
