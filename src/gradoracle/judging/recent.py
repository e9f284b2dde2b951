"""The other readings of one case that are kept. A faulty subject is tried under dozens, each as large as the case."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from gradoracle.oracle.resources.limits import allowed_memory

T = TypeVar("T")

SHARE_OF_MEMORY = 0.25
_ALWAYS_WORTH_KEEPING, _FEW = 2**28, 4
"""In bytes, and in readings."""


@dataclass(eq=False)
class Recent:
    _kept: dict[Hashable, tuple[Any, int]] = field(default_factory=dict)
    _is_owner: bool = True

    def shared(self) -> "Recent":
        """For a reading that is kept here. The two keep each other alive, until the owner empties the store."""
        return Recent(self._kept, False)

    def __del__(self) -> None:
        if self._is_owner:
            self._kept.clear()

    def get(self, key: Hashable, size: int, make: Callable[[], T]) -> T:
        """Those that were used longest ago make room before `make` runs. `size` is in bytes."""
        room = min(SHARE_OF_MEMORY * allowed_memory(), max(_ALWAYS_WORTH_KEEPING, _FEW * size))
        entry = self._kept.pop(key, None)
        while self._kept and size + sum(own for _, own in self._kept.values()) > room:
            del self._kept[next(iter(self._kept))]
        self._kept[key] = entry = entry or (make(), size)
        return entry[0]
