"""A trace: the steps that a program took, and the tensors that went between them."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from gradoracle.adapters.case import Case, TensorSpec
from gradoracle.adapters.tracing.spool import Stored


def is_floating(dtype: str) -> bool:
    return "float" in dtype or "complex" in dtype


class Layout(NamedTuple):
    """Where a tensor's elements lie. Tensors whose layouts overlap are views of each other."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int

    def overlaps(self, other: "Layout") -> bool:
        (start, stop), (other_start, other_stop) = self._span(), other._span()
        return max(start, other_start) < min(stop, other_stop)

    def _span(self) -> tuple[int, int]:
        if 0 in self.shape:
            return 0, 0
        ends = [(length - 1) * stride * self.itemsize for length, stride in zip(self.shape, self.strides, strict=True)]
        back, forth = sum(end for end in ends if end < 0), sum(end for end in ends if end > 0)
        return self.address + back, self.address + forth + self.itemsize

    def addresses(self) -> np.ndarray:
        """Of each element, flat."""
        found = np.array(self.address)
        for length, stride in zip(self.shape, self.strides, strict=True):
            found = found[..., None] + np.arange(length) * (stride * self.itemsize)
        return found.reshape(-1)

    @property
    def spelled_strides(self) -> tuple[int, ...] | None:
        """As a case line has them: only for a tensor that is not contiguous, and never negative."""
        pairs = [(stride, math.prod(self.shape[k + 1 :])) for k, stride in enumerate(self.strides) if self.shape[k] > 1]
        is_plain = all(stride == dense for stride, dense in pairs)
        return None if is_plain or 0 in self.shape or min(self.strides) < 0 else self.strides


@dataclass(eq=False, repr=False)
class Value:
    """One state of one tensor. A write in place makes a new value."""

    data: Stored
    tracked: bool
    """The framework computes a gradient for it."""
    origin: Literal["step", "data", "draw", "unseen"] = "step"
    """An unseen value was computed where the tracer cannot look, such as in a C++ extension."""
    strides: tuple[int, ...] | None = None
    cotangent: Stored | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def dtype(self) -> str:
        return self.data.dtype

    def spec(self, position: int, tracked: bool) -> TensorSpec:
        frozen = True if is_floating(self.dtype) and not tracked else None
        return TensorSpec(position, self.shape, self.dtype, stop_gradient=frozen, strides=self.strides)


class Place(NamedTuple):
    where: str = ""
    """The module's path."""
    source: str = ""
    """The file's name and the line."""


@dataclass(eq=False, repr=False)
class Step:
    inputs: list[Value]
    outputs: list[Value | None]
    place: Place = Place()  # noqa: RUF009 (a tuple)


@dataclass(eq=False, repr=False)
class Freeze(Step):
    """The same numbers, with no gradient: `detach` and its kin."""


@dataclass(eq=False, repr=False)
class Cast(Step):
    """What autocast does to an argument."""


@dataclass(eq=False, repr=False, kw_only=True)
class Overwrite(Step):
    """The first input, after the others were written to memory that it shares."""

    layouts: list[Layout]
    """Of each input."""
    linked: list[bool]
    """For each write, whether the gradient follows it. One under `no_grad` changes the numbers alone."""


@dataclass(eq=False, repr=False, kw_only=True)
class PullBack(Step):
    """The program takes a gradient itself. The inputs are `of`, `wrt` and the cotangents."""

    of: list[Value]
    wrt: list[Value]
    cotangents: list[Value | None]
    frozen: bool


@dataclass(eq=False, repr=False, kw_only=True)
class Call(Step):
    """A call of the framework, which can be put to a subject again as a case."""

    case: Case
    """Its tensors are the inputs, by position."""
    frozen: bool = False
    """It ran under `no_grad`."""
    creates: bool = False
    """It makes a constant, such as `arange`. If the catalogue lacks it, its result is data."""
    lacking: str | None = None
    """Why it cannot be judged, if the tracer knows already."""
    device: str = "cpu"


@dataclass(eq=False, repr=False, kw_only=True)
class Block(Call):
    """A call that is judged against the steps of its own forward, such as a custom autograd function."""

    body: list[Step] = field(default_factory=list)
    results: list[Value | None] = field(default_factory=list)
    """The outputs, as the body knows them."""
    decomposed: bool = False
    """The body is the framework's own decomposition."""
    is_inner: bool = False
    """It lies in another block's forward, where the framework tracks no result."""
    gradients: list[Stored | None] | None = None
    """What its backward gave for each input, from the outputs' cotangents. None if it never ran."""


@dataclass(eq=False, repr=False, kw_only=True)
class Dropout(Step):
    """The first input where the second, a mask, is true, divided by `kept`. Found only in a block's body."""

    kept: float


@dataclass(frozen=True)
class Source:
    """An input or a weight of a program."""

    name: str
    value: Value
    role: Literal["input", "parameter", "statistic", "buffer"] = "input"
    layout: Literal["out_in", "in_out", None] = None
    """Of a dense layer's weight."""


@dataclass(eq=False, repr=False)
class Trace:
    framework: str
    sources: list[Source]
    steps: list[Step] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    cotangents: dict[int, Stored] = field(default_factory=dict)
    """By position among the outputs."""
    directions: dict[int, Stored] = field(default_factory=dict)
    """By position among the sources. Only for the second order."""

    def all_steps(self) -> list[Step]:
        """Those in blocks too."""
        return [inner for step in self.steps for inner in (*getattr(step, "body", ()), step)]

    @property
    def draws(self) -> list[Value]:
        """The random numbers that it uses, in order."""
        used = [*(value for step in self.all_steps() for value in step.inputs), *self.outputs]
        return [value for value in dict.fromkeys(used) if value.origin == "draw"]
