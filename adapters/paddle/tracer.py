"""Intercepts Paddle by wrapping its functions: those of the catalogue, a tensor's methods, and `_C_ops` below them."""

import contextlib
import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import paddle

from gradoracle.adapters.case import Case, DtypeSpec, PlaceSpec
from gradoracle.adapters.paddle.runner import Runner
from gradoracle.adapters.subjects.differentiate import Tensor, flatten
from gradoracle.adapters.tracing import tracer
from gradoracle.adapters.tracing.recorder import Recorder
from gradoracle.adapters.tracing.trace import Layout
from gradoracle.adapters.tracing.tracer import Context, Observer, Unspellable, replaced

Handler = Callable[[Recorder, str, Callable[..., Any], Sequence[Any], Mapping[str, Any]], Any]

_ESCAPES = ("item", "tolist", "numpy", "data_ptr", "__array__", "__dlpack__", "__float__")
_TRUTHS = ("__bool__", "__int__", "__index__")
_NATIVE_METHODS = ("clone", "contiguous", "copy_", "_copy_to", "__getitem__", "__setitem__")
"""They compute without `_C_ops`, as the arithmetic operators do."""
_DROPOUTS = ("dropout", "dropout2d", "dropout3d")
_RECURRENT = {
    "LSTM": "paddle.nn.LSTM",
    "GRU": "paddle.nn.GRU",
    "RNN_TANH": "paddle.nn.SimpleRNN",
    "RNN_RELU": "paddle.nn.SimpleRNN.relu",
}
_PARTS_OF_TENSORS = ("paddle._C_ops.tensor_", "paddle._C_ops.get_", "paddle._C_ops.set_master", "paddle._C_ops._")


class Tracer(tracer.Tracer):
    tensor_type, module_type = paddle.Tensor, paddle.nn.Layer
    switch_types = paddle.no_grad, paddle.set_grad_enabled
    _recorder: Recorder | None = None
    _is_installed = False

    @contextlib.contextmanager
    def intercepting(self, recorder: Recorder) -> Iterator[None]:
        with self.installed():
            self._recorder = recorder
            try:
                yield
            finally:
                self._recorder = None

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        if self._is_installed:
            yield
            return
        with contextlib.ExitStack() as stack:
            self._is_installed = True
            stack.callback(setattr, self, "_is_installed", False)
            self._install(stack)
            yield

    def _install(self, stack: contextlib.ExitStack) -> None:
        functions: dict[int, Callable[..., Any]] = {}
        for api, handler in self._handlers().items():
            path, _, name = api.rpartition(".")
            owner = functools.reduce(lambda owner, part: getattr(owner, part, None), path.split(".")[1:], paddle)
            member = inspect.getattr_static(owner, name, None) if owner is paddle.Tensor else getattr(owner, name, None)
            if isinstance(member, property):
                stack.enter_context(replaced(owner, name, property(self._wrapped(api, member.fget, handler))))
            elif owner is paddle.Tensor and callable(member):
                stack.enter_context(replaced(owner, name, self._wrapped(api, member, handler)))
            elif inspect.isroutine(member):
                functions.setdefault(id(member), self._wrapped(api, member, handler))
        native = inspect.getattr_static(paddle.autograd.PyLayer, "apply")

        def apply(kind: type, /, *args: Any, **kwargs: Any) -> Any:
            bound = native.__get__(None, kind)
            if self._recorder and self._recorder.is_listening:
                return self._recorder.custom(kind, bound, args, kwargs)
            return bound(*args, **kwargs)

        stack.enter_context(replaced(paddle.autograd.PyLayer, "apply", classmethod(apply)))
        # Modules hold these functions under names of their own, from `from paddle import ...`.
        for module in [module for module in list(sys.modules.values()) if inspect.ismodule(module)]:
            for name, member in list(vars(module).items()):
                if id(member) in functions:
                    stack.enter_context(replaced(module, name, functions[id(member)]))
                elif type(member) is types.BuiltinFunctionType and isinstance(
                    member.__self__, type(paddle.autograd.PyLayer)
                ):
                    stack.enter_context(replaced(module, name, getattr(member.__self__, member.__name__)))

    def _handlers(self) -> dict[str, Handler]:
        """Where a function has several names, the first is used."""
        methods = vars(paddle.Tensor)
        operators = [name for name in methods if name.startswith("__") and inspect.ismethoddescriptor(methods[name])]
        steps = [
            *sorted(self.apis, key=lambda api: ("_C_ops" in api, ".functional." not in api, len(api), api)),
            *(f"paddle.Tensor.{name}" for name in (*_NATIVE_METHODS, *operators)),
            *(f"paddle.nn.functional.{name}" for name in _DROPOUTS),
            *(api for name in dir(paddle._C_ops) if not (api := f"paddle._C_ops.{name}").startswith(_PARTS_OF_TENSORS)),
            *self._natives_in_python(),
        ]
        found: dict[str, Handler] = dict.fromkeys(steps, _step)
        found |= {f"paddle.Tensor.{name}": _escape for name in (*_ESCAPES, *_TRUTHS)}
        found |= {"paddle.Tensor.detach": _freeze, "paddle.to_tensor": _to_tensor, "paddle.grad": _grad}
        found |= {"paddle.Tensor._new_shared_tensor": _alias}
        found |= {"paddle.Tensor.backward": _backward, "paddle.autograd.backward": _backward}
        found |= {"paddle.nn.functional.conv._conv_nd": _convolution, "paddle._C_ops.rnn": _recurrent}
        return found | {"paddle.Tensor.register_hook": _register_hook}

    @staticmethod
    def _natives_in_python() -> Iterator[str]:
        """Functions and methods that go to C++ directly, without a look at `_C_ops`."""
        for path, owner in (
            ("paddle", paddle),
            ("paddle.Tensor", paddle.Tensor),
            ("paddle.nn.functional", paddle.nn.functional),
        ):
            for name, member in vars(owner).items():
                if inspect.isfunction(member) and "generated_tensor_methods" in member.__code__.co_filename:
                    yield f"{path}.{name}"

    def _wrapped(self, api: str, function: Any, handler: Handler) -> Callable[..., Any]:
        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if self._recorder and self._recorder.is_listening and paddle.base.framework.in_dygraph_mode():
                return handler(self._recorder, api, function, args, kwargs)
            return function(*args, **kwargs)

        return wrapper

    def restated(self, case: Case) -> Case | None:
        """The catalogue has recurrent layers under Torch's names, and the weights have the same layout."""
        if case.api not in _RECURRENT.values() or case.args[3] is not None:
            return None
        x, states, weights, _, bidirectional, layers = case.args
        half = len(weights) // 2  # all the biases follow all the matrices
        ordered = [weights[start + k] for first in range(0, half, 2) for start in (first, half + first) for k in (0, 1)]
        cell = next(mode for mode, api in _RECURRENT.items() if api == case.api).lower()
        state = states if cell == "lstm" else states[0]
        return Case(f"torch.{cell}", (x, state, ordered, True, layers, 0.0, False, bidirectional, False), {})

    def is_readable(self, tensor: Tensor) -> bool:
        return tensor.is_dense() and (tensor._is_initialized() or (0 in tensor.shape and len(tensor.shape) > 0))

    def layout(self, tensor: Tensor) -> Layout:
        shape = tuple(tensor.shape)
        if 0 in shape:
            return Layout(0, shape, (1,) * len(shape), 1)
        return Layout(tensor.data_ptr(), shape, tuple(tensor.strides), tensor.element_size())

    def counts_from_elsewhere(self, tensor: Tensor, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        return bool(tensor.offset)

    def device_of(self, tensors: Sequence[Tensor]) -> str:
        return next((self.spec(tensor.place).name for tensor in tensors if not tensor.place.is_cpu_place()), "cpu")

    def runner_on(self, device: str) -> Runner:
        return Runner(paddle.device._convert_to_place(device))

    def spec(self, argument: Any) -> Any:
        if isinstance(argument, paddle.dtype | paddle.base.core.VarDesc.VarType):
            return DtypeSpec(str(argument).removeprefix("paddle."))
        if isinstance(argument, np.dtype) or (isinstance(argument, type) and issubclass(argument, np.generic)):
            return DtypeSpec(np.dtype(argument).name.replace("uint16", "bfloat16"), "type")
        if isinstance(argument, paddle.base.core.Place | paddle.CPUPlace | paddle.CUDAPlace):
            return PlaceSpec(str(argument).removeprefix("Place(").removesuffix(")"))
        raise Unspellable(type(argument).__name__)

    def cast(self, tensor: Tensor, dtype: str) -> Tensor:
        return tensor.astype(dtype)

    def is_grad_enabled(self) -> bool:
        return paddle.is_grad_enabled()

    def with_grad(self, enabled: bool) -> Context:
        return paddle.set_grad_enabled(enabled)

    def autocast_dtype(self) -> str | None:
        state = paddle.base.framework._dygraph_tracer()
        return None if state._amp_level == paddle.base.core.AmpLevel.O0 else state._amp_dtype

    def with_autocast(self, dtype: str | None) -> Context:
        if dtype == self.autocast_dtype():
            return contextlib.nullcontext()
        return paddle.amp.auto_cast(dtype is not None, dtype=dtype or "float16")

    def random_state(self) -> Any:
        return paddle.get_rng_state()

    def set_random_state(self, state: Any) -> None:
        paddle.set_rng_state(state)

    def has_drawn(self, since: Any) -> bool:
        return [own.__getstate__() for own in self.random_state()] != [own.__getstate__() for own in since]

    def seed(self, seed: int) -> None:
        paddle.seed(seed)

    def dropout_divisor(self, api: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> float | None:
        if api.rpartition(".")[2] not in _DROPOUTS or "_C_ops" in api:
            return None
        downscales = "downscale_in_infer" in [item for item in (*args, *kwargs.values()) if isinstance(item, str)]
        return 1.0 if downscales else 1 - float(args[1] if len(args) > 1 else kwargs.get("p", 0.5))

    @contextlib.contextmanager
    def noticing_switches(self, count: Callable[[int], None], stop: Callable[[Tensor], None]) -> Iterator[None]:
        flag = inspect.getattr_static(paddle.Tensor, "stop_gradient")

        def set_flag(tensor: Tensor, stops: bool) -> None:
            if stops:
                stop(tensor)
            flag.__set__(tensor, stops)

        noticed = property(flag.__get__, set_flag)
        with super().noticing_switches(count, stop), replaced(paddle.Tensor, "stop_gradient", noticed):
            yield

    def observe_backward(self, context: Any, output: Tensor, observer: Observer) -> None:
        layer = context._forward_cls

        class Observed:
            @staticmethod
            def backward(context: Any, *cotangents: Any) -> Any:
                given = [None if g is None else g.clone() for g in flatten(cotangents)]  # it may work in place
                gradients = layer.backward(context, *cotangents)
                observer(given, flatten(gradients))
                return gradients

        context._forward_cls = Observed

    def submodules(self, module: Any) -> Iterator[tuple[str, Any]]:
        return module.named_sublayers(include_self=True)

    def own_weights(self, module: Any) -> Iterator[tuple[str, Tensor, bool]]:
        yield from ((name, tensor, True) for name, tensor in module.named_parameters(include_sublayers=False))
        for name, tensor in module.named_buffers(include_sublayers=False):
            if name not in module._non_persistable_buffer_names_set:
                yield name, tensor, False

    def weight_layout(self, module: Any, name: str) -> Literal["out_in", "in_out", None]:
        return "in_out" if isinstance(module, paddle.nn.Linear) and name == "weight" else None

    def move(self, module: Any, dtype: str | None) -> None:
        if dtype:
            module._to_impl(dtype=dtype, floating_only=True)

    def assign(self, weight: Tensor, array: np.ndarray, tracked: bool) -> None:
        with paddle.no_grad():
            paddle.assign(self.runner.leaf(array, False, like=weight), weight)
        weight.stop_gradient = not tracked

    def gradients(
        self, outputs: list[Tensor], cotangents: list[Tensor], leaves: list[Tensor]
    ) -> Sequence[Tensor | None]:
        """`paddle.grad` refuses an output that comes twice, and loses one that is also an input.

        A recomputed block gives the gradients of its weights only by adding them to their `.grad`.
        """
        for leaf in leaves:
            leaf.clear_gradient(False)
        seen = set(map(id, leaves))
        ends = []
        for output in outputs:
            ends.append(output.clone() if id(output) in seen else output)
            seen.add(id(output))
        pairs = zip(self.runner.grad(ends, cotangents, leaves, False), (leaf.grad for leaf in leaves), strict=True)
        return [own if added is None else added if own is None else own + added for own, added in pairs]


def _step(recorder: Recorder, api: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return recorder.call(api, function, args, kwargs)


def _convolution(recorder: Recorder, api: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Conv2D and Conv3D skip the public function, and call what it calls. The step is named as the public one."""
    given = dict(inspect.signature(function).bind(*args, **kwargs).arguments)
    public = f"paddle.nn.functional.conv{given['x'].ndim - 2}d"
    if public not in recorder.tracer.apis:
        return function(*args, **kwargs)
    named: dict[str, Any] = {
        key: given[key] for key in ("bias", "stride", "padding", "dilation", "groups", "data_format") if key in given
    }
    named |= {"padding": given["padding_algorithm"]} if given.get("padding_algorithm") in ("SAME", "VALID") else {}
    rest = {key: item for key, item in given.items() if key not in ("x", "weight", "bias")}
    return recorder.call(
        public, lambda x, w, bias=None, **_: function(x, w, bias, **rest), (given["x"], given["weight"]), named
    )


def _recurrent(recorder: Recorder, api: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    x, states, weights, lengths, scratch, rate, bidirectional, *sizes, layers, mode, seed, is_test = args

    def run(x: Tensor, states: Any, weights: Any, lengths: Any, *_: Any) -> Any:
        rest = scratch, rate, bidirectional, *sizes, layers, mode, seed, is_test
        out, _, last = function(x, states, weights, lengths, *rest)
        return out, last

    out, last = recorder.call(_RECURRENT[mode], run, (x, list(states), weights, lengths, bidirectional, layers), {})
    return out, scratch, last


def _escape(recorder: Recorder, api: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if api.endswith(_ESCAPES):
        recorder.escape(api, args[0])
    with recorder.busy():
        return function(*args, **kwargs)


def _freeze(recorder: Recorder, api: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return recorder.freeze(function, args, kwargs)


def _alias(recorder: Recorder, api: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Another Python object for the same tensor, as `recompute` makes of its inputs."""
    with recorder.busy():
        result = function(*args, **kwargs)
        if recorder.tracer.is_plain(result):
            recorder.live.bind(result, recorder.live.value_of(args[0]), args[:1])
        return result


def _to_tensor(recorder: Recorder, api: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Of a tensor it is a detached copy, and of anything else data."""
    with recorder.busy():
        result = function(*args, **kwargs)
        if args and isinstance(args[0], paddle.Tensor) and args[0].dtype == result.dtype:
            return recorder.freeze(lambda _: result, args[:1], {})
        recorder.live.bind(result, recorder.live.snapshot(result, "data"))
        return result


def _grad(recorder: Recorder, api: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    given = inspect.signature(function).bind(*args, **kwargs).arguments
    if given.get("no_grad_vars"):
        return recorder.backward(function, args, kwargs)
    run, keeps_graph = functools.partial(function, *args, **kwargs), bool(given.get("create_graph"))
    return recorder.pull_back(run, given["outputs"], given["inputs"], given.get("grad_outputs"), keeps_graph)


def _backward(recorder: Recorder, api: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return recorder.backward(function, args, kwargs)


def _register_hook(recorder: Recorder, api: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    tensor, hook = *args, *kwargs.values()
    return function(tensor, recorder.user_hook(api, tensor, hook))
