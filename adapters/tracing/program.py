"""A program: a callable with its arguments and its weights, from a file or from the caller."""

import inspect
import os
import random
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gradoracle.adapters.subjects.differentiate import Tensor
from gradoracle.adapters.tracing.arguments import leaves, with_leaves
from gradoracle.adapters.tracing.places import dotted
from gradoracle.adapters.tracing.spool import Spool
from gradoracle.adapters.tracing.trace import Source, Value, is_floating
from gradoracle.adapters.tracing.tracer import Tracer

STATISTICS = {
    "_mean": "running_mean",
    "_variance": "running_var",
    "running_mean": "running_mean",
    "running_var": "running_var",
}
"""Batch norm's, by Paddle's names and by Torch's."""


class ProgramError(Exception):
    """The user's file, or its weights, cannot be used. The message says why."""


class OtherFramework(Exception):
    """The program's tensors belong to the framework that this names."""


@dataclass
class Program:
    tracer: Tracer
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    roots: Mapping[str, Any] = field(default_factory=dict)
    """The modules that hold its weights, by their paths."""

    def __post_init__(self) -> None:
        if isinstance(self.function, self.tracer.module_type):
            self.roots = {"": self.function}
        named = [*leaves(self.args, "input"), *leaves(self.kwargs, "input")]
        self.inputs: dict[str, Tensor] = {name: item for name, item in named if self.tracer.is_tensor(item)}
        self.weights: dict[str, tuple[Tensor, Any, Any]] = {}
        """Each with its role and its layout. A tied weight comes once, under its first name."""
        seen: set[int] = set()
        for prefix, root in self.roots.items():
            for path, module in self.tracer.submodules(root):
                for name, tensor, is_parameter in self.tracer.own_weights(module):
                    if id(tensor) not in seen and self.tracer.is_readable(tensor):
                        seen.add(id(tensor))
                        role = "statistic" if name in STATISTICS else "parameter" if is_parameter else "buffer"
                        self.weights[dotted(prefix, path, name)] = tensor, role, self.tracer.weight_layout(module, name)

    @property
    def chooses_inputs(self) -> bool:
        return any(map(self.tracer.runner.tracks, self.inputs.values()))

    def sources(self, spool: Spool, cast: str | None = None) -> list[Source]:
        """The inputs, then the weights. If any input requires a gradient, those get one; else every floating one."""
        tracer, runner = self.tracer, self.tracer.runner
        found = []
        for name, tensor in self.inputs.items():
            if not tracer.is_readable(tensor):
                raise ProgramError(f"{name} is not a dense tensor")
            converted = tracer.cast(tensor, cast) if cast and "float" in str(tensor.dtype) else tensor
            data = spool.keep(tracer.array(converted))
            tracked = runner.tracks(tensor) if self.chooses_inputs else is_floating(data.dtype)
            found.append(Source(name, Value(data, tracked, "data", tracer.layout(tensor).spelled_strides)))
        for name, (tensor, role, layout) in self.weights.items():
            data = spool.keep(tracer.array(tensor))
            tracked = role == "parameter" and runner.tracks(tensor) and is_floating(data.dtype)
            found.append(Source(name, Value(data, tracked, "data"), role, layout))
        return found

    def leaves(self, sources: Sequence[Source], tracks: bool) -> list[Tensor]:
        """Fresh inputs, and the weights set back to their values."""
        found = []
        for position, source in enumerate(sources):
            value, tracked = source.value, tracks and source.value.tracked
            if source.role == "input":
                found.append(self.tracer.runner.leaf(value.data.bits(), tracked, value.spec(position, tracked)))
            else:
                found.append(self.weights[source.name][0])
                self.tracer.assign(found[-1], value.data.bits(), tracked)
        return found

    def arguments(self, inputs: Sequence[Tensor]) -> tuple[Any, Any]:
        return with_leaves((self.args, self.kwargs), self.tracer.is_tensor, inputs)


def reseed(tracer: Tracer, seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    tracer.seed(seed % 2**63)


def load(tracer: Tracer, path: str, seed: int, cast: str | None, candidate: str | None = None) -> Program:
    """Runs the file. A candidate takes the place of its model, and is built from the same arguments."""
    names = own = _executed(tracer, path, seed)
    if not callable(names.get("get_inputs")):
        raise ProgramError(f"{os.path.basename(path)} defines no get_inputs()")
    choices: tuple[str, ...] = ("program", "Model")
    if candidate:
        own, choices = _executed(tracer, candidate, seed), ("ModelNew", "program", "Model")
    name = next((name for name in choices if callable(own.get(name))), None)
    if name is None:
        raise ProgramError(f"{os.path.basename(candidate or path)} defines neither {choices[0]} nor {choices[1]}")
    function = own[name]
    if name != "program" and not isinstance(function, tracer.module_type):
        reseed(tracer, seed)
        args, kwargs = _as_arguments(names.get("get_init_inputs", list)())
        reseed(tracer, seed)
        _require_fit(function, args, kwargs, f"{os.path.basename(candidate or path)}: {name}")
        function = function(*args, **kwargs)
        if not callable(function):
            raise ProgramError(f"{name}() gives a {type(function).__name__}, and must build a module")
    reseed(tracer, seed + 1)  # under one seed, an input and the first weight would be the same numbers
    args, kwargs = _as_arguments(names["get_inputs"]())
    for other in {"torch", "paddle"} - {tracer.runner.framework}:
        kinds = [kind for _, item in leaves([function, args, kwargs]) for kind in type(item).__mro__]
        if any(kind.__module__.partition(".")[0] == other and kind.__name__ in _CORE_CLASSES for kind in kinds):
            raise OtherFramework(other)
    roots = {key: item for key, item in own.items() if isinstance(item, tracer.module_type)}
    for root in Program(tracer, function, args, kwargs, roots).roots.values():
        tracer.move(root, cast)
    return Program(tracer, function, args, kwargs, roots)


_CORE_CLASSES = ("Tensor", "Module", "Layer")


def _require_fit(build: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], name: str) -> None:
    """The error of the call itself would come through no line of the user's."""
    try:
        inspect.signature(build).bind(*args, **kwargs)
    except TypeError as error:
        raise ProgramError(f"{name} does not take the arguments that get_init_inputs() gives: {error}") from None
    except ValueError:  # it has no signature
        return


def _as_arguments(found: Any) -> tuple[Sequence[Any], Mapping[str, Any]]:
    if isinstance(found, Mapping):
        return (), dict(found)
    return (list(found) if isinstance(found, list | tuple | Iterator) else [] if found is None else [found]), {}


def _executed(tracer: Tracer, path: str, seed: int) -> dict[str, Any]:
    """As Python runs a script, but for its name."""
    module = types.ModuleType(f"program_{len(sys.modules)}")
    module.__file__ = path
    sys.modules[module.__name__], sys.argv, sys.dont_write_bytecode = module, [path], True
    sys.path.insert(0, os.path.dirname(path))
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec")
    reseed(tracer, seed)
    exec(code, vars(module))
    return vars(module)


def line_of(error: BaseException, paths: Sequence[str]) -> str | None:
    """The last line of the user's own files that the error came through."""
    folders = {os.path.dirname(path) for path in paths}
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    places += [(error.filename, error.lineno)] if isinstance(error, SyntaxError) and error.filename else []
    own = [f"{os.path.basename(name)}:{line}" for name, line in places if os.path.dirname(name) in folders]
    return own[-1] if own else None
