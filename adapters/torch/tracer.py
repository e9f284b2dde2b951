"""Intercepts Torch at its public functions, and at ATen inside those that the catalogue lacks."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from gradoracle.adapters.case import LAYOUTS, MEMORY_FORMATS, DtypeSpec, NamedSpec, PlaceSpec
from gradoracle.adapters.subjects.differentiate import Tensor
from gradoracle.adapters.torch.aten_calls import aten_calls
from gradoracle.adapters.torch.runner import Runner
from gradoracle.adapters.tracing import tracer
from gradoracle.adapters.tracing.recorder import Recorder
from gradoracle.adapters.tracing.trace import Layout
from gradoracle.adapters.tracing.tracer import Context, Observer, Unspellable, replaced

_VIEWING_PROPERTIES = {"T", "mT", "H", "mH", "real", "imag"}
_FREEZES = {"detach", "detach_", "data"}
_ESCAPES = {
    *("item", "tolist", "numpy", "data_ptr", "untyped_storage", "__array__", "__dlpack__", "__float__"),
    *("apply_", "map_", "map2_"),
}
_BOOKKEEPING = {
    *("__get__", "__set__", "__delete__", "__deepcopy__", "__reduce_ex__", "__setstate__", "__repr__", "__format__"),
    *("__len__", "__hash__", "size", "dim", "numel", "stride", "requires_grad_", "retain_grad"),
    *("share_memory_", "pin_memory", "register_post_accumulate_grad_hook", "_set_grad_enabled"),
    *("__bool__", "__int__", "__index__", "__contains__", "equal", "allclose", "is_nonzero"),
}
_LAYERS = {"multi_head_attention_forward"}
"""Opened although the catalogue has them, so that a culprit is a single kernel."""
_DROPOUTS = {"dropout", "dropout_", "dropout1d", "dropout2d", "dropout3d", "feature_dropout", "native_dropout"}


class Tracer(tracer.Tracer):
    tensor_type, module_type = torch.Tensor, torch.nn.Module
    switch_types = torch.no_grad, torch.set_grad_enabled, torch.inference_mode

    @contextlib.contextmanager
    def intercepting(self, recorder: Recorder) -> Iterator[None]:
        # `Function.apply` passes through this base class, so even an `apply` that was bound earlier is seen.
        base = torch.autograd.function._SingleLevelFunction

        def apply(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
            native = super(base, kind).apply  # type: ignore[misc]
            if recorder.is_listening:
                return recorder.custom(kind, native, args, kwargs)
            return native(*args, **kwargs)

        with replaced(base, "apply", classmethod(apply)), _PublicCalls(self, recorder):
            yield

    def decomposing(self, recorder: Recorder) -> Context:
        return aten_calls(recorder)

    def api_of(self, function: Any) -> str:
        """Of the names that a function has, one that the catalogue knows."""
        if isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            return f"torch.ops.{function}"
        own = (torch.overrides.resolve_name(function) or "").removesuffix(".__get__")
        if own in self.apis:
            return own
        return self._aliases.get(id(function)) or own or f"torch.{getattr(function, '__name__', function)}"

    @functools.cached_property
    def _aliases(self) -> dict[int, str]:
        def member(api: str) -> Any:
            return functools.reduce(lambda owner, name: getattr(owner, name, None), api.split(".")[1:], torch)

        names = sorted((api for api in self.apis if not api.startswith("torch.ops.")), reverse=True)
        return {id(found): api for api in names if (found := member(api)) is not None}

    def is_readable(self, tensor: Tensor) -> bool:
        is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_meta or tensor.is_quantized)
        is_wrapper = torch._C._functorch.is_functorch_wrapped_tensor(tensor) or torch.nn.parameter.is_lazy(tensor)
        return is_dense and not is_wrapper and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__

    def array(self, tensor: Tensor) -> np.ndarray:
        """By way of another storage: NumPy would forbid this one to grow, as `resize_` and `out=` make it."""
        plain = tensor.detach().resolve_conj().resolve_neg()
        if not plain.is_cpu or plain._is_zerotensor():
            return self.runner.array(plain)
        return self.runner.array(plain.clone() if "float8" in str(plain.dtype) else torch.from_dlpack(plain))

    def layout(self, tensor: Tensor) -> Layout:
        return Layout(tensor.data_ptr(), tuple(tensor.shape), tensor.stride(), tensor.element_size())

    def counts_from_elsewhere(self, tensor: Tensor, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        is_given = kwargs.get("storage_offset") is not None or isinstance(args[-1] if args else None, int)
        return is_given and tensor.storage_offset() > 0

    def device_of(self, tensors: Sequence[Tensor]) -> str:
        return next((str(tensor.device) for tensor in tensors if not tensor.is_cpu), "cpu")

    def runner_on(self, device: str) -> Runner:
        return Runner(device)

    def spec(self, argument: Any) -> Any:
        name = str(argument).removeprefix("torch.")
        if isinstance(argument, torch.dtype):
            return DtypeSpec(name, "torch")
        if isinstance(argument, torch.device):
            return PlaceSpec(name)
        if isinstance(argument, torch.memory_format | torch.layout) and name in (*MEMORY_FORMATS, *LAYOUTS):
            return NamedSpec(name)
        if argument in (int, float, bool):
            return DtypeSpec(np.dtype(argument).name, "torch")
        raise Unspellable(type(argument).__name__)

    def cast(self, tensor: Tensor, dtype: str) -> Tensor:
        return tensor.to(getattr(torch, dtype))

    def is_grad_enabled(self) -> bool:
        return torch.is_grad_enabled()

    @contextlib.contextmanager
    def with_grad(self, enabled: bool) -> Iterator[None]:
        with torch.inference_mode(False), torch.set_grad_enabled(enabled):
            yield

    def turns_off(self, switch: Any) -> bool:
        return switch.mode if isinstance(switch, torch.inference_mode) else super().turns_off(switch)

    @functools.cached_property
    def _device_types(self) -> list[str]:
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        return ["cpu", *([accelerator.type] if accelerator else [])]

    def autocast_dtype(self) -> str | None:
        kinds = [kind for kind in self._device_types if torch.is_autocast_enabled(kind)]
        return str(torch.get_autocast_dtype(kinds[-1])).removeprefix("torch.") if kinds else None

    @contextlib.contextmanager
    def with_autocast(self, dtype: str | None) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for kind in self._device_types if dtype != self.autocast_dtype() else ():
                stack.enter_context(torch.autocast(kind, dtype and getattr(torch, dtype), enabled=dtype is not None))
            yield

    def _generators(self) -> list[Any]:
        """Asking a device for its state would start it."""
        devices = [torch.get_device_module(kind) for kind in self._device_types[1:]]
        return [torch, *(device for device in devices if getattr(device, "is_initialized", lambda: True)())]

    def random_state(self) -> Any:
        return [owner.get_rng_state() for owner in self._generators()]

    def set_random_state(self, state: Any) -> None:
        for owner, own in zip(self._generators(), state, strict=False):
            owner.set_rng_state(own)

    def has_drawn(self, since: Any) -> bool:
        return not all(map(torch.equal, self.random_state(), since))

    def seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    def dropout_divisor(self, api: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> float | None:
        if _DROPOUTS.isdisjoint(api.split(".")):
            return None
        return 1 - (args[1] if len(args) > 1 else kwargs.get("p", 0.5))

    def observe_backward(self, context: Any, output: Tensor, observer: Observer) -> None:
        node = context if isinstance(context, torch.autograd.function.BackwardCFunction) else output.grad_fn
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            node.register_hook(lambda gradients, cotangents: observer(cotangents, gradients))

    def submodules(self, module: Any) -> Iterator[tuple[str, Any]]:
        return module.named_modules()

    def own_weights(self, module: Any) -> Iterator[tuple[str, Tensor, bool]]:
        yield from ((name, tensor, True) for name, tensor in module.named_parameters(recurse=False))
        for name, tensor in module.named_buffers(recurse=False):
            if name not in module._non_persistent_buffers_set:
                yield name, tensor, False

    def weight_layout(self, module: Any, name: str) -> Literal["out_in", "in_out", None]:
        is_dense = isinstance(module, torch.nn.Linear | torch.nn.MultiheadAttention)
        return "out_in" if is_dense and name.endswith("weight") else None

    def move(self, module: Any, dtype: str | None) -> None:
        module.to(self.runner.device, dtype and getattr(torch, dtype))  # type: ignore[attr-defined]

    def assign(self, weight: Tensor, array: np.ndarray, tracked: bool) -> None:
        with torch.no_grad():
            weight.copy_(self.runner.leaf(array, False))
        weight.requires_grad_(tracked)

    def gradients(
        self, outputs: list[Tensor], cotangents: list[Tensor], leaves: list[Tensor]
    ) -> Sequence[Tensor | None]:
        """By `backward`, since a checkpoint may refuse `grad`."""
        for leaf in leaves:
            leaf.grad = None
        torch.autograd.backward(outputs, cotangents)
        return [leaf.grad for leaf in leaves]


class _PublicCalls(TorchFunctionMode):
    def __init__(self, owner: Tracer, recorder: Recorder) -> None:
        super().__init__()
        self.owner, self.recorder = owner, recorder

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs, recorder, name = kwargs or {}, self.recorder, getattr(function, "__name__", "")
        if name == "__get__":
            attribute = getattr(function.__self__, "__name__", "")
            name = attribute if attribute in _VIEWING_PROPERTIES | _FREEZES else name
        if not recorder.is_listening or name in _BOOKKEEPING or torch.compiler.is_compiling():
            return function(*args, **kwargs)
        if name in _ESCAPES and args:
            recorder.escape(name, args[0])
            return function(*args, **kwargs)
        if name in _FREEZES and args:
            return recorder.freeze(function, args, kwargs)
        if name == "backward" or (function is torch.autograd.grad and kwargs.get("is_grads_batched")):
            return recorder.backward(function, args, kwargs)
        if function is torch.autograd.grad:
            run = functools.partial(function, *args, **kwargs)
            return recorder.pull_back(
                run, args[0], args[1], kwargs.get("grad_outputs"), bool(kwargs.get("create_graph"))
            )
        if name == "register_hook":
            return function(args[0], recorder.user_hook("torch.Tensor.register_hook", *args))
        api = self.owner.api_of(function)
        takes_function = any(map(callable, kwargs.values()))
        if (api not in self.owner.apis or name in _LAYERS or takes_function) and _can_open(function, name):
            with self:
                return torch.overrides.redispatch_function(function, types, args, kwargs)
        return recorder.call(api, function, args, kwargs)


def _can_open(function: Callable[..., Any], name: str) -> bool:
    """A function written in Python is made of further public calls."""
    return inspect.isfunction(function) and name not in _DROPOUTS and hasattr(torch.overrides, "redispatch_function")
