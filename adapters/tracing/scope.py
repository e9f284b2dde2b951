"""What derivatives follow at the place of a call. Within a block's forward, the framework's own flags do not tell."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence

from gradoracle.adapters.subjects.differentiate import Tensor
from gradoracle.adapters.tracing.live import LiveTensors
from gradoracle.adapters.tracing.trace import Block, Step, Value, is_floating
from gradoracle.adapters.tracing.tracer import Tracer

CHECKPOINTS = ("CheckpointFunction", "RecomputeFunction")
"""These differentiate their forward as it is written. Any other forward may detach as it likes."""
_FILLS = re.compile(r"\.(new_full|new_tensor|full_like)$")
_DRAWS_AROUND = re.compile(r"\.(log_)?normal$")


class Scope:
    def __init__(self, tracer: Tracer, live: LiveTensors) -> None:
        self._tracer, self._live = tracer, live
        self.block: Block | None = None
        self._varying: set[Value] = set()
        self._no_grads = 0
        """Those that are open in a checkpoint, beside its own."""
        self._is_counting = False

    def varies(self, value: Value) -> bool:
        """Whether it is tracked, or in the open block depends on a value that is."""
        return value.tracked or value in self._varying

    def is_frozen(self) -> bool:
        if self.block is None:
            return not self._tracer.is_grad_enabled()
        return self._live.honours_detach and self._no_grads > 0

    def note(self, step: Step) -> None:
        if self.block and any(map(self.varies, step.inputs)):
            self._varying.update(filter(None, step.outputs))

    def note_call(self, api: str, inputs: Sequence[Value], outputs: Sequence[Value | None]) -> None:
        """A result that follows a varying value smoothly, and yet is data or comes from bits, has no derivative."""
        if self.block is None or self._live.honours_detach:
            return
        if api.endswith((".view", ".view.dtype")):
            pairs = [(x, y) for x in filter(self.varies, inputs) for y in filter(None, outputs)]
            hides = any(is_floating(y.dtype) and y.dtype != x.dtype for x, y in pairs)
        else:
            sources = inputs[1:] if _FILLS.search(api) else inputs if _DRAWS_AROUND.search(api) else ()
            hides = any(is_floating(x.dtype) and self.varies(x) for x in sources)
        if hides:
            self.block.lacking = f"its forward passes numbers through {api}, which has no derivative"

    @contextlib.contextmanager
    def inside(self, block: Block, honours_detach: bool, trusts_strangers: bool) -> Iterator[None]:
        live = self._live
        outer = self.block, live.honours_detach, live.trusts_strangers, self._varying
        self.block, live.honours_detach, live.trusts_strangers = block, honours_detach, trusts_strangers
        self._varying = set()
        try:
            yield
        finally:
            self.block, live.honours_detach, live.trusts_strangers, self._varying = outer

    @contextlib.contextmanager
    def in_forward(
        self, is_checkpoint: bool, is_heard: Callable[[], bool], freeze: Callable[[Tensor], None]
    ) -> Iterator[None]:
        """Of a custom function, which may lie within another. Only what `is_heard` is the program's own doing."""

        def count(change: int) -> None:
            self._no_grads += change * is_heard()

        def stop(tensor: Tensor) -> None:
            if is_heard():
                freeze(tensor)

        outer = self._live.honours_detach, self._no_grads, self._is_counting
        switches = contextlib.nullcontext() if self._is_counting else self._tracer.noticing_switches(count, stop)
        if is_checkpoint:
            self._no_grads -= 1
        elif not self.is_frozen():
            self._live.honours_detach = False
        self._is_counting = True
        try:
            with switches:
                yield
        finally:
            self._live.honours_detach, self._no_grads, self._is_counting = outer
