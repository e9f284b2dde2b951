"""Copies of a program's tensors. Large ones wait in files, so that memory does not grow with a program's depth."""

import contextlib
import math
import os
import shutil
import tempfile
import weakref
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from gradoracle.adapters.subjects import bits
from gradoracle.oracle.errors import TooLarge

MOST_HELD_BYTES = 1 << 14
LEAST_MAPPED = 1 << 22
"""In elements. Each mapping holds a file open."""
SPARED_DISK = 1 << 30
_PROBED, _BLOCK = 1024, 1 << 20
"""In bytes."""


@dataclass(frozen=True, eq=False)
class Stored:
    shape: tuple[int, ...]
    dtype: str
    place: np.ndarray | str
    """The array, or its file."""

    def bits(self) -> np.ndarray:
        """As a runner takes it."""
        return self._read("c")

    def values(self) -> np.ndarray:
        """Not to be written to."""
        return bits.as_values(self._read("r"))

    def _read(self, mode: Literal["r", "c"]) -> np.ndarray:
        """A huge file is mapped, so that it takes no memory that the system could not take back."""
        if not isinstance(self.place, str):
            return bits.as_bits(self.place)
        holder = bits.HOLDERS.get(self.dtype, self.dtype)
        if math.prod(self.shape) < LEAST_MAPPED:
            return np.fromfile(self.place, holder).reshape(self.shape)
        return np.asarray((bits.Mapped if mode == "r" else np.memmap)(self.place, holder, mode, shape=self.shape))


@dataclass(frozen=True, eq=False)
class Spool:
    folder: str | None = None
    """With none, everything stays in memory."""
    is_private: bool = False
    """No other process reads the files, so each is removed as soon as nothing refers to it."""
    most_held: int = 0
    """So many bytes stay in memory, where they are not copied: nothing may write to them afterwards."""
    _held: "weakref.WeakKeyDictionary[Stored, int]" = field(default_factory=weakref.WeakKeyDictionary, init=False)
    _files: dict[tuple[int, bytes], str] = field(default_factory=dict, init=False)
    """By their sizes and some of their bytes. A view, or a cotangent that is passed on, needs no file of its own."""

    def keep(self, array: np.ndarray) -> Stored:
        """Raises TooLarge before the disk is full."""
        dtype = bits.dtype_name(array)
        if self.folder is None or array.nbytes <= MOST_HELD_BYTES:
            return Stored(array.shape, dtype, np.array(array, order="C"))
        if sum(self._held.values()) + array.nbytes <= self.most_held:
            stored = Stored(array.shape, dtype, np.ascontiguousarray(array))
            self._held[stored] = array.nbytes
            return stored
        data = np.asarray(raw(array))
        if self.is_private:
            stored = Stored(array.shape, dtype, _written(data, self.folder))
            weakref.finalize(stored, _remove, stored.place)
            return stored
        key = data.size, data[:: data.size // _PROBED | 1].tobytes()
        if key not in self._files or not _holds(self._files[key], data):
            self._files[key] = _written(data, self.folder)
        return Stored(array.shape, dtype, self._files[key])


def raw(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _written(data: np.ndarray, folder: str) -> str:
    if (free := shutil.disk_usage(folder).free) < data.size + min(SPARED_DISK, 16 * data.size):
        raise TooLarge(f"its tensors do not fit on the disk: {free / 2**30:.2g} GiB are left in {folder} (TMPDIR)")
    descriptor, path = tempfile.mkstemp(dir=folder)
    with open(descriptor, "wb") as file:
        file.write(data.data)
    return path


def _holds(path: str, data: np.ndarray) -> bool:
    with open(path, "rb") as file:
        return all(file.read(_BLOCK) == data[k : k + _BLOCK].tobytes() for k in range(0, data.size, _BLOCK))


def _remove(path: Any) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
