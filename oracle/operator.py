"""What an operator is: a function over tensors, and the domains of its inputs."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gradoracle.oracle.context import setting
from gradoracle.oracle.domains import REAL, Domain
from gradoracle.oracle.scalar.formula import Formula
from gradoracle.oracle.tensor import Tensor

DomainRule = Domain | Callable[..., Domain]
"""A callable gets the arguments that it names. Tensors among them have `shape`, `ndim`, `size`, `dtype` and `data`."""


class SampleTest(NamedTuple):
    """`Output.accepts` for a result that is too large to hold."""

    whole_axes: tuple[int, ...]
    """It needs all the elements along these."""
    accepts: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """From flat positions, and a subject's elements there."""


@dataclass(frozen=True)
class Output:
    """A result with more to say than its value. A bare Tensor, a NumPy array or None will do otherwise."""

    tensor: Tensor
    differentiable: bool = True
    """False for a floating by-product, such as saved statistics, that takes no cotangent."""
    exact: bool = False
    """A subject must give these very bits, the sign of zero included."""
    accepts: Callable[[np.ndarray], np.ndarray] | None = None
    """Given a subject's result, which of its elements are another legitimate choice."""
    free: Callable[[], np.ndarray] | None = None
    """Which elements rest on such a choice."""
    doubtful: Callable[[], np.ndarray] | None = None
    """Which elements rest on a rank, a pivot or a gap that rounding decides. A mismatch there is undecided, and so is
    one in any gradient of the case."""
    canonical: bool = False
    """One of several right forms. Adapters bring a subject's result to it; a result from elsewhere may have another."""
    on_sample: SampleTest | None = None
    settles: bool = False
    """It shows all the choices that make the case doubtful. No doubt helps a subject that returns the same ones."""

    def testing(self, test: SampleTest | None) -> "Output":
        """With a test of samples that also serves as `accepts`."""
        if test is None:
            return self

        def accepts(theirs: np.ndarray) -> np.ndarray:
            return test.accepts(np.arange(theirs.size), theirs.reshape(-1)).reshape(theirs.shape)

        return replace(self, accepts=accepts, on_sample=test)


@dataclass(frozen=True, eq=False)
class Operator:
    name: str
    function: Callable[..., Any]
    domains: Mapping[str, DomainRule] = field(default_factory=dict)
    formula: Formula | None = None
    """For a pointwise operator, whose parameters are the formula's."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def call(self, *args: Any, **kwargs: Any) -> "Call":
        """What a Paddle binding returns."""
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return Call(self, dict(bound.arguments))

    def domain(self, parameter: str, arguments: Mapping[str, Any]) -> Domain:
        rule = self.domains.get(parameter, REAL)
        if callable(rule):
            return rule(**{name: arguments[name] for name in inspect.signature(rule).parameters})
        return rule


class Call(NamedTuple):
    operator: Operator
    arguments: dict[str, Any]


class Convention(NamedTuple):
    description: str
    framework: str | None


@dataclass(frozen=True)
class Algorithm:
    """Another way to compute the same function. It rounds otherwise, so it has its own budget."""

    name: str
    description: str
    widens: bool = False
    """Kernels run it in float32 at least: in 16 bits it would keep no digit."""
    is_mild: bool = False
    """It costs no more than the definition, and its budget is about as tight. A large program is held to it at once."""
    shows_in_forms: bool = False
    """It changes the canonical results, so a subject whose own are correct has not followed it."""


Choice = Convention | Algorithm
Choices = Choice | Iterable[Choice] | None


@dataclass
class Reading:
    """The choices that formulas follow, and those that they have asked about, in the order of asking."""

    chosen: frozenset[Choice]
    conventions: list[Convention] = field(default_factory=list)
    algorithms: list[Algorithm] = field(default_factory=list)


_reading: ContextVar[Reading | None] = ContextVar("reading", default=None)
_home: ContextVar[str | None] = ContextVar("home", default=None)


def convention(description: str, of: str | None = None, documented_by: str | None = None, habit: bool = False) -> bool:
    """Whether to follow another definition, which the framework `of` has. Without `of`, anyone may follow it.

    It is False for the reference. When a subject disagrees, the formula runs again with True here, and a subject that
    matches that reading gets the status `convention`, with the description.

    Under the names of the framework `of`, or of `documented_by`, it is the other way round: see `defined_by`. That
    never holds for a `habit` of kernels, such as a gradient that is not the derivative of the value.
    """
    home = _home.get()
    at_home = home is not None and home in (of, documented_by) and not habit
    this = Convention(description, of)
    if at_home:
        this = Convention(f"the definition is Paddle's; in {str(home).title()}'s, {description}", "paddle")
    reading = _reading.get()
    if reading and this not in reading.conventions:
        reading.conventions.append(this)
    return (reading is not None and this in reading.chosen) != at_home


@contextmanager
def defined_by(framework: str) -> Iterator[None]:
    """Makes this framework's conventions the reference, and Paddle's definitions the other readings."""
    with setting(_home, None if framework == "paddle" else framework):
        yield


def follows(algorithm: Algorithm) -> bool:
    """Whether to compute by this algorithm. Ask only where it applies to the call.

    It is False for the reference. When a subject is outside the definition's budget, the formula runs again with True
    here, and the subject may use the budget of that graph. Its values and derivatives must equal the definition's.
    """
    reading = _reading.get()
    if reading and algorithm not in reading.algorithms:
        reading.algorithms.append(algorithm)
    return reading is not None and algorithm in reading.chosen


def as_set(chosen: Choices) -> frozenset[Choice]:
    return frozenset([chosen] if isinstance(chosen, Convention | Algorithm) else chosen or ())


@contextmanager
def reading_as(chosen: Choices) -> Iterator[Reading]:
    """Follows any number of conventions and algorithms, and collects those that the formula asks about."""
    reading = Reading(as_set(chosen))
    with setting(_reading, reading):
        yield reading
