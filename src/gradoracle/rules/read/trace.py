"""What the runs of one rule did: the kernels that it called, and what its path may depend on."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gradoracle.oracle.context import setting
from gradoracle.oracle.graph import Node


class Launch(NamedTuple):
    """One kernel call. Equal calls have the same node."""

    node: Node
    text: str
    line: int | None


@dataclass
class Trace:
    """What the runs of one rule did."""

    where: Callable[[], int | None] = lambda: None
    dialect: str | None = "paddle"
    """Whose tensors the rule's author has in mind, if that is known."""
    dynamic: bool = False
    """Whether this run is as in a static graph whose shapes are known only at run time."""
    decompositions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    """The file's own, by ATen's name, for the operators that the catalogue lacks."""
    results: dict[Any, Any] = field(default_factory=dict)
    launches: list[Launch] = field(default_factory=list)
    precisions: dict[Node, str] = field(default_factory=dict)
    """The dtype to which a kernel would round each node."""
    read: set[str] = field(default_factory=set)
    """What the path through the rule may depend on: "data", "attribute", "shape", "dtype", "dynamic", "complex"."""
    landmarks: set[float] = field(default_factory=set)
    """Numbers that an attribute was compared with."""
    reached: set[int] = field(default_factory=set)
    narrowed: dict[str, int | None] = field(default_factory=dict)
    """What was rounded to a float, and on which line."""


_trace: ContextVar[Trace] = ContextVar("trace")


def current() -> Trace:
    return _trace.get(None) or Trace()


@contextmanager
def tracing(trace: Trace) -> Iterator[None]:
    with setting(_trace, trace):
        yield


class DType(str):
    """Equal to its name. A rule that compares dtypes is run under each floating one."""

    def __eq__(self, other: object) -> bool:
        current().read.add("dtype")
        if isinstance(other, type | np.dtype):
            other = np.dtype(other).name
        if isinstance(other, str) and other.startswith("complex"):
            current().read.add("complex")
        return str.__eq__(self, other) is True

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    @property
    def is_floating_point(self) -> bool:
        return "float" in self

    @property
    def is_complex(self) -> bool:
        return self in ("complex64", "complex128")

    @property
    def dtype(self) -> np.dtype:
        """NumPy reads this."""
        return np.dtype(str.__str__(self))
