"""Records the ATen calls that Torch makes inside an operator that the catalogue lacks."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from gradoracle.adapters.subjects.differentiate import Tensor
from gradoracle.adapters.tracing.recorder import Recorder

aten = torch.ops.aten


@contextlib.contextmanager
def aten_calls(recorder: Recorder) -> Iterator[None]:
    """oneDNN is off meanwhile, since its LSTM is a single opaque call."""
    onednn: Any = torch.backends.mkldnn
    with onednn.flags(enabled=False, deterministic=None, allow_tf32=None, fp32_precision=None), _AtenCalls(recorder):
        yield


class _AtenCalls(TorchDispatchMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder
        self.results: list[Any] = []
        """Kept alive, since a tensor that only C++ holds may come back as another Python object."""

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        with torch._C.DisableTorchFunction():
            if function is aten.detach.default:
                self.results.append(self.recorder.freeze(function, args, kwargs or {}))
            elif spelling := _SPELLINGS.get(function):
                self.results.append(spelling(self, *args, **kwargs or {}))
            else:
                self.call(function, *args, **kwargs or {})
        return self.results[-1]

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        self.results.append(self.recorder.call(f"torch.ops.{function}", function, args, kwargs))
        return self.results[-1]


def _rrelu(calls: _AtenCalls, x: Tensor, noise: Tensor, *rest: Any, **options: Any) -> Tensor:
    """The slopes are a random draw."""

    def slopes() -> Tensor:
        aten.rrelu_with_noise.default(x, noise, *rest, **options)
        return noise

    leaked = calls.call(aten.mul.Tensor, x, calls.recorder.call("torch.uniform", slopes, (), {}))
    return calls.call(aten.where.self, calls.call(aten.gt.Scalar, x, 0), x, leaked)


def _rrelu_in_place(calls: _AtenCalls, x: Tensor, *rest: Any, **options: Any) -> Tensor:
    return calls.call(aten.copy_.default, x, _rrelu(calls, x, *rest, **options))


def _packed(calls: _AtenCalls, x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    """Time by time, the sequences that have not ended."""
    by_time = calls.call(aten.transpose.int, x, 0, 1) if batch_first else x
    is_running = torch.arange(len(by_time))[:, None] < lengths
    counts = is_running.sum(1)[: int(lengths.max())]
    return calls.call(aten.index.Tensor, by_time, list(is_running.to(x.device).nonzero().unbind(1))), counts


_SPELLINGS: dict[Any, Callable[..., Any]] = {
    aten.rrelu_with_noise.default: _rrelu,
    aten.rrelu_with_noise_.default: _rrelu_in_place,
    aten._pack_padded_sequence.default: _packed,
    aten._is_all_true.default: lambda calls, x: calls.call(aten.all.default, x),
    aten._is_any_true.default: lambda calls, x: calls.call(aten.any.default, x),
}
"""Operators that Torch does not take apart, in other ATen calls."""
