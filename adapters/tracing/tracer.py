"""What a recorder needs from a framework."""

import abc
import contextlib
import importlib
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from gradoracle.adapters.case import Case
from gradoracle.adapters.subjects.differentiate import Runner, Tensor
from gradoracle.adapters.tracing.trace import Layout

Context = contextlib.AbstractContextManager[Any]
Observer = Callable[[Sequence[Tensor | None], Sequence[Tensor | None]], None]
"""Gets the cotangents that a custom backward was given, and the gradients that it returned."""


class Unspellable(Exception):
    """An argument that no case line can hold."""


class Tracer(abc.ABC):
    tensor_type: type
    module_type: type
    switch_types: Sequence[type]
    """The context managers that can turn gradients off."""

    def __init__(self, runner: Runner, apis: Collection[str] = ()) -> None:
        """`apis` are recorded as steps. Any other function is opened, where that is possible."""
        self.runner, self.apis = runner, apis

    @abc.abstractmethod
    def intercepting(self, recorder: Any) -> Context:
        """Sends the framework's calls in this thread to a `Recorder`."""

    def installed(self) -> Context:
        """Wraps what a program may bind to its own names while it loads."""
        return contextlib.nullcontext()

    def decomposing(self, recorder: Any) -> Context | None:
        """Sends the calls that the framework makes inside its own operators to a recorder, if it can."""
        return None

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, self.tensor_type)

    def is_plain(self, value: Any) -> bool:
        return self.is_tensor(value) and self.is_readable(value)

    def restated(self, case: Case) -> Case | None:
        """A call of the catalogue that defines one that it lacks."""
        return None

    @abc.abstractmethod
    def is_readable(self, tensor: Tensor) -> bool:
        """Dense, with numbers of its own."""

    def array(self, tensor: Tensor) -> np.ndarray:
        """Of one of the program's tensors, on which reading leaves no mark."""
        return self.runner.array(tensor)

    @abc.abstractmethod
    def layout(self, tensor: Tensor) -> Layout: ...

    @abc.abstractmethod
    def counts_from_elsewhere(self, tensor: Tensor, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        """Whether the offset of this call of `as_strided` counts from before the tensor's first element."""

    @abc.abstractmethod
    def device_of(self, tensors: Sequence[Tensor]) -> str:
        """The name of the first device among them that is not the CPU."""

    @abc.abstractmethod
    def runner_on(self, device: str) -> Runner:
        """An eager one, which changes no setting."""

    @abc.abstractmethod
    def spec(self, argument: Any) -> Any:
        """A dtype, a device or the like, as a case holds it. Raises Unspellable."""

    @abc.abstractmethod
    def cast(self, tensor: Tensor, dtype: str) -> Tensor: ...

    @abc.abstractmethod
    def is_grad_enabled(self) -> bool: ...

    @abc.abstractmethod
    def with_grad(self, enabled: bool) -> Context: ...

    @contextlib.contextmanager
    def noticing_switches(self, count: Callable[[int], None], stop: Callable[[Tensor], None]) -> Iterator[None]:
        """For where gradients are off already, so that the framework's own flags show nothing.

        `count` gets 1 as a block without gradients opens, and -1 as it closes. `stop` gets a tensor that is cut off.
        """

        def counted(kind: type, name: str, change: int) -> Context:
            method = getattr(kind, name)

            def counting(switch: Any, *args: Any) -> Any:
                count(change * self.turns_off(switch))
                return method(switch, *args)

            return replaced(kind, name, counting)

        with contextlib.ExitStack() as stack:
            for kind in self.switch_types:
                stack.enter_context(counted(kind, "__enter__", 1))
                stack.enter_context(counted(kind, "__exit__", -1))
            yield

    def turns_off(self, switch: Any) -> bool:
        return not getattr(switch, "mode", False)

    @abc.abstractmethod
    def autocast_dtype(self) -> str | None: ...

    @abc.abstractmethod
    def with_autocast(self, dtype: str | None) -> Context: ...

    @abc.abstractmethod
    def random_state(self) -> Any: ...

    @abc.abstractmethod
    def set_random_state(self, state: Any) -> None: ...

    @abc.abstractmethod
    def has_drawn(self, since: Any) -> bool: ...

    @abc.abstractmethod
    def seed(self, seed: int) -> None: ...

    @abc.abstractmethod
    def dropout_divisor(self, api: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> float | None:
        """What a plain dropout divides the kept elements by. None for any other call."""

    @abc.abstractmethod
    def observe_backward(self, context: Any, output: Tensor, observer: Observer) -> None:
        """Of the custom function whose forward got `context` as its first argument, and gave `output`."""

    @abc.abstractmethod
    def submodules(self, module: Any) -> Iterator[tuple[str, Any]]:
        """With their paths, the module itself first."""

    @abc.abstractmethod
    def own_weights(self, module: Any) -> Iterator[tuple[str, Tensor, bool]]:
        """Its parameters and saved buffers, without those of its submodules. The flag marks a parameter."""

    @abc.abstractmethod
    def weight_layout(self, module: Any, name: str) -> Literal["out_in", "in_out", None]: ...

    @abc.abstractmethod
    def move(self, module: Any, dtype: str | None) -> None:
        """To the runner's device, and its floating weights to the dtype."""

    @abc.abstractmethod
    def assign(self, weight: Tensor, array: np.ndarray, tracked: bool) -> None: ...

    @abc.abstractmethod
    def gradients(
        self, outputs: list[Tensor], cotangents: list[Tensor], leaves: list[Tensor]
    ) -> Sequence[Tensor | None]:
        """The backward pass of a whole program."""

    @contextlib.contextmanager
    def drawing_from(self, state: Any) -> Iterator[None]:
        """Repeats earlier random draws, and leaves the later ones as they would have been."""
        current = self.random_state()
        self.set_random_state(state)
        try:
            yield
        finally:
            self.set_random_state(current)


def tracer_for(runner: Runner, apis: Collection[str] = ()) -> Tracer:
    return importlib.import_module(f"gradoracle.adapters.{runner.framework}.tracer").Tracer(runner, apis)


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """An attribute of a module or a class, for a while. If somebody else replaces it meanwhile, theirs stays."""
    is_own, before = name in vars(owner), vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if inspect.getattr_static(owner, name, None) is value:
            setattr(owner, name, before) if is_own else delattr(owner, name)
