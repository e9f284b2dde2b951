"""The value that each living tensor holds, kept true through views, writes in place and changes of `requires_grad`."""

import weakref
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gradoracle.adapters.subjects.differentiate import Tensor
from gradoracle.adapters.tracing.spool import Spool, raw
from gradoracle.adapters.tracing.trace import Cast, Freeze, Layout, Overwrite, Step, Value, is_floating
from gradoracle.adapters.tracing.tracer import Tracer


class _Write(NamedTuple):
    value: Value
    layout: Layout
    linked: bool


@dataclass(eq=False)
class _Entry:
    reference: weakref.ref[Any]
    value: Value
    layout: Layout
    checksum: int
    """Shows a write that the tracer did not see."""
    tracked: bool
    family: object
    """Shared by the views between which gradients flow. `detach` starts a new one."""
    writes: list[_Write] = field(default_factory=list)
    """Made through other views since `value`."""
    before_freezing: Value | None = None
    """What a leaf is again if its flag is set back."""


class LiveTensors:
    def __init__(self, tracer: Tracer, spool: Spool, emit: Callable[[Step], None]) -> None:
        self._tracer, self._spool, self._emit = tracer, spool, emit
        self._entries: dict[int, _Entry] = {}
        self.honours_detach = True
        """Not so inside a custom function, whose backward must be the derivative of all that its forward computes."""
        self.trusts_strangers = True
        """Inside a custom function, numbers from nowhere may be a foreign kernel's result, and so are not data."""
        self.is_held: Callable[[Tensor], bool] = lambda tensor: False
        """By a running module, as a mask or a table is. Such numbers are data even there."""

    def value_of(self, tensor: Tensor) -> Value:
        """Emits the steps that lead from the value last known to the present one."""
        entry = self._entries.get(id(tensor))
        if entry is None:
            return self._bind_stranger(tensor)
        old, layout, tracked = entry.value, self._tracer.layout(tensor), self._tracer.runner.tracks(tensor)
        if entry.writes and layout == entry.layout:
            self._overwrite(tensor, entry, entry.writes)
        elif layout.shape != old.shape or (tracked and not entry.tracked and not tensor.is_leaf):
            return self._bind_stranger(tensor)
        elif _checksum(self._tracer.array(tensor)) != entry.checksum:
            entry.layout = layout
            self._overwrite(tensor, entry, [_Write(self._bind_stranger(tensor), layout, linked=False)])
        if tracked != entry.tracked and (tensor.is_leaf or not tracked):
            self._follow_flag(tensor, self._entries[id(tensor)])
        return self._entries[id(tensor)].value

    def snapshot(self, tensor: Tensor, origin: Any = "step") -> Value:
        runner, strides = self._tracer.runner, self._tracer.layout(tensor).spelled_strides
        return Value(self._spool.keep(self._tracer.array(tensor)), runner.tracks(tensor), origin, strides)

    def bind(self, tensor: Tensor, value: Value, parents: Sequence[Tensor] = ()) -> Value:
        """If the tensor is a view of one of `parents`, or one of them, it joins that one's family."""
        layout, key, entries = self._tracer.layout(tensor), id(tensor), self._entries
        known = [entries[id(parent)] for parent in parents if id(parent) in entries]
        family = next((entry.family for entry in known if entry.layout.overlaps(layout)), object())
        reference = weakref.ref(tensor, lambda _: entries.pop(key, None))
        checksum, tracked = _checksum(self._tracer.array(tensor)), self._tracer.runner.tracks(tensor)
        entries[key] = _Entry(reference, value, layout, checksum, tracked, family)
        return value

    def write(self, tensor: Tensor, value: Value, linked: bool, varies: Callable[[Value], bool] | None = None) -> None:
        """The tensor was written in place. Its views learn of it when they are next used.

        `varies` tells a value that has derivatives although the framework does not track it.
        """
        own, layout = self._entries[id(tensor)], self._tracer.layout(tensor)
        for entry in list(self._entries.values()):
            if entry is not own and entry.layout.overlaps(layout):
                write = _Write(value, layout, linked and entry.family is own.family)
                earlier = [other for other in entry.writes if (other.layout, other.linked) != write[1:]]
                entry.writes = [*earlier, write]
        if linked or not (own.tracked or (varies and varies(own.value))):
            self.bind(tensor, value, [tensor])
        else:
            own.layout = layout
            own.writes.append(_Write(value, layout, linked=False))

    def has_changed(self, tensor: Tensor) -> bool:
        return _checksum(self._tracer.array(tensor)) != self._entries[id(tensor)].checksum

    def forget(self) -> None:
        self._entries.clear()

    def _follow_flag(self, tensor: Tensor, entry: _Entry) -> None:
        if entry.before_freezing:
            self.bind(tensor, entry.before_freezing)
            return
        kind = Freeze if self.honours_detach else Cast  # a cast to its own dtype passes the derivatives on
        self._emit(kind([entry.value], [self.bind(tensor, self.snapshot(tensor))]))
        if entry.tracked and entry.value.origin == "data":
            self._entries[id(tensor)].before_freezing = entry.value

    def _bind_stranger(self, tensor: Tensor) -> Value:
        value = self.snapshot(tensor, "data")
        is_suspect = is_floating(value.dtype) and not (self.trusts_strangers or self.is_held(tensor))
        if not tensor.is_leaf if value.tracked else is_suspect:
            value.origin = "unseen"
        return self.bind(tensor, value, [tensor])

    def _overwrite(self, tensor: Tensor, entry: _Entry, writes: list[_Write]) -> None:
        values, layouts, linked = map(list, zip(*writes, strict=True))
        new = self.bind(tensor, self.snapshot(tensor), [tensor])
        self._emit(Overwrite([entry.value, *values], [new], layouts=[entry.layout, *layouts], linked=linked))


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(raw(array.ravel("K")))  # in the order of memory, so that a transpose is not copied
