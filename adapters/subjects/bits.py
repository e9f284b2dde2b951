"""Arrays as a subject's process holds them. It may have another NumPy, and no ml_dtypes.

There bfloat16 is its bits in a uint16, as it is in Paddle, and a float8 is a byte in a record named after the dtype.
"""

import pickle
from typing import Any

import numpy as np

HOLDERS: dict[str, np.dtype] = {
    "bfloat16": np.dtype(np.uint16),
    **{name: np.dtype([(name, np.uint8)]) for name in ("float8_e4m3fn", "float8_e5m2")},
}
_LEAST_SPARED = 1 << 20
"""Elements, of a tensor that is not worth sending in full if all are one number."""


class Mapped(np.memmap):
    """A whole file that does not change. A subject maps it too, and so is sent only its path."""


def dtype_name(array: np.ndarray) -> str:
    """The true dtype, whether the array has it or holds its bits."""
    return _held(array.dtype) or array.dtype.name


def as_bits(array: np.ndarray) -> np.ndarray:
    name = _held(array.dtype)
    return array.view(HOLDERS[name]) if name else array


def as_values(array: np.ndarray) -> np.ndarray:
    if name := _held(array.dtype):
        import ml_dtypes

        return array.view(getattr(ml_dtypes, name))
    return array


def is_zero(array: np.ndarray) -> bool:
    if _held(array.dtype):
        return not np.any(array.view(f"u{array.itemsize}") << 1)  # the shift drops the sign
    return not np.any(array)


def _held(dtype: np.dtype) -> str | None:
    name = dtype.names[0] if dtype.names else "bfloat16" if dtype.char == "H" else dtype.type.__name__
    return name if name in HOLDERS else None


def _bits(code: str, shape: tuple[int, ...], raw: Any) -> np.ndarray:
    # A read-only array arrives as a read-only view, of a buffer that is ours to write to.
    array = np.frombuffer(getattr(raw, "obj", raw), HOLDERS.get(code, code)).reshape(shape)
    return array if array.flags.writeable else array.copy()


def _values(code: str, shape: tuple[int, ...], raw: Any) -> np.ndarray:
    return as_values(_bits(code, shape, raw))


def _mapped(code: str, shape: tuple[int, ...], path: str) -> np.ndarray:
    return np.asarray(np.memmap(path, HOLDERS.get(code, code), "c", shape=shape))


def _repeated(element: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.lib.stride_tricks.as_strided(element, shape, [0] * len(shape))


def _file_of(array: np.ndarray) -> str | None:
    """If the array is all of a `Mapped`, in order."""
    base: Any = array
    while isinstance(base, np.ndarray) and not isinstance(base, Mapped):
        base = base.base
    is_all = isinstance(base, Mapped) and array.flags.c_contiguous and array.nbytes == len(base._mmap)  # type: ignore[attr-defined]
    return base.filename if is_all else None


def _code(dtype: np.dtype) -> str:
    return _held(dtype) or dtype.str


class _Plain(pickle.Pickler):
    rebuild = staticmethod(_bits)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            raw = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
            return self.rebuild, (_code(value.dtype), value.shape, pickle.PickleBuffer(raw.data))
        if isinstance(value, np.generic):
            item = value.item()
            return type(item), (item,)
        if isinstance(value, np.dtype):
            holder = HOLDERS.get(_held(value) or "", value)
            return np.dtype, (holder.descr if holder.names else holder.str,)
        return NotImplemented


class ToSubject(_Plain):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and (path := _file_of(value)):
            return _mapped, (_code(value.dtype), value.shape, path)
        if isinstance(value, np.ndarray) and value.size >= _LEAST_SPARED and not any(value.strides):
            return _repeated, (np.array(value.flat[:1]), value.shape)
        return super().reducer_override(value)


class FromSubject(_Plain):
    rebuild = staticmethod(_values)
