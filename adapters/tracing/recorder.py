"""Turns the calls that a tracer intercepts into steps."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from gradoracle.adapters.case import Case, writes_in_place
from gradoracle.adapters.subjects.differentiate import Refusal, Tensor, flatten
from gradoracle.adapters.subjects.job import Failure
from gradoracle.adapters.tracing import blocks
from gradoracle.adapters.tracing.arguments import as_case, drawn_weights, tensors_in
from gradoracle.adapters.tracing.live import LiveTensors
from gradoracle.adapters.tracing.places import Places
from gradoracle.adapters.tracing.rerun import Rerun, is_castable
from gradoracle.adapters.tracing.scope import CHECKPOINTS, Scope
from gradoracle.adapters.tracing.spool import Spool
from gradoracle.adapters.tracing.trace import Block, Call, Cast, Freeze, Place, PullBack, Step, Value
from gradoracle.adapters.tracing.tracer import Tracer, Unspellable, replaced

MOST_STEPS = 200_000

_DRAWS = re.compile(
    r"\.(rand(n|int|perm|om)?|(standard_|log_)?normal|gaussian|uniform|bernoulli|multinomial|poisson|binomial"
    r"|exponential|geometric|cauchy|truncated_gaussian_random)(_like|_inplace)?_?(\.\w+)?$"
)
_UNINITIALISED = re.compile(r"\.(new_)?empty(_like|_strided)?(\.\w+)?$")
_CREATES = re.compile(
    r"(\.(new_(zeros|ones|full|tensor)|(zeros|ones|full)_like|numel|shape(64)?)|paddle\S*\.(arange|linspace|eye))(\.\w+)?$"
)
"""Their tensors give only sizes."""


class Recorder:
    """A tracer calls the public methods in place of the framework's function, while `is_listening`."""

    def __init__(self, tracer: Tracer, spool: Spool, roots: Mapping[str, Any] | None = None) -> None:
        self.tracer, self.spool = tracer, spool
        self.places, self.live = Places(tracer, roots), LiveTensors(tracer, spool, self._emit)
        self.live.is_held = self._is_held
        self.steps: list[Step] = []
        self.wants: Callable[[Place, list[Any]], bool] = lambda place, modules: True
        self.before_step: Callable[[], None] = lambda: None
        self.on_call: Callable[[str, Place | None], None] = lambda api, place: None
        """Told before each call, and with no place after it."""
        self.after_backward: Callable[[], None] = lambda: None
        self._thread, self._is_busy = threading.get_ident(), False
        self._place = Place()
        self._scope = Scope(tracer, self.live)
        self._reruns: dict[Block, Rerun] = {}
        self._inert: set[str] = set()

    @property
    def is_listening(self) -> bool:
        return not self._is_busy and threading.get_ident() == self._thread

    @property
    def _block(self) -> Block | None:
        return self._scope.block

    @contextlib.contextmanager
    def busy(self, is_busy: bool = True) -> Iterator[None]:
        before, self._is_busy = self._is_busy, is_busy
        try:
            yield
        finally:
            self._is_busy = before

    def call(self, api: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        with self.busy():
            if api in self._inert or not self._arrive():
                return function(*args, **kwargs)
            tracer, written = self.tracer, tensors_in(self.tracer, kwargs.get("out"))
            arguments = args, {key: item for key, item in kwargs.items() if key != "out"}
            tensors = tensors_in(tracer, arguments)
            readable = list(filter(tracer.is_readable, tensors))
            inputs = self._values(readable + written)[: len(readable)]
            writes = writes_in_place(api) or kwargs.get("inplace") is True
            written += tensors_in(tracer, args[:1]) if writes else []
            state, device = tracer.random_state(), tracer.device_of([*readable, *written])
            rerun = Rerun(tracer, function, arguments, inputs, device, state, tracer.autocast_dtype(), writes)
            self.on_call(api, self._place)
            result = function(*args, **kwargs)
            self.on_call(api, None)
            items = list(written) if result is None else flatten(result)
            if any(map(tracer.is_tensor, items)):
                written += [
                    x for x in readable if _among(x, items) and not _among(x, written) and self.live.has_changed(x)
                ]
                self._record(api, rerun, readable, items, written, is_whole=len(readable) == len(tensors))
            elif api not in tracer.apis:
                self._inert.add(api)
            return result

    def freeze(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        with self.busy():
            if not (self._arrive() and self.tracer.is_readable(args[0])):
                return function(*args, **kwargs)
            value, result = self.live.value_of(args[0]), function(*args, **kwargs)
            if self.live.honours_detach:
                frozen = replace(value, tracked=False, origin="step", cotangent=None)
                self._emit(Freeze([value], [self.live.bind(result, frozen)]))
            else:
                self.live.bind(result, value, args[:1])
            return result

    def escape(self, api: str, tensor: Tensor) -> None:
        """Python reads a tensor's numbers. They are data from then on, which inside a block hides a dependence."""
        if self._block and self.tracer.is_readable(tensor):
            with self.busy():
                value = self.live.value_of(tensor)
            if "float" in value.dtype and self._scope.varies(value):
                self._block.lacking = f"its forward leaves the framework, through {api.rpartition('.')[2]}"

    def backward(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        with self.busy():
            result = function(*args, **kwargs)
            if self._block is None:
                self.after_backward()
            return result

    def pull_back(self, run: Callable[[], Any], of: Any, wrt: Any, cotangents: Any, keeps_graph: bool) -> Any:
        """The program takes a gradient itself."""
        with self.busy():
            of, wrt = tensors_in(self.tracer, of), tensors_in(self.tracer, wrt)
            given = [None] * len(of) if cotangents is None else flatten(cotangents)
            is_seen = self._arrive() and of and all(map(self.tracer.is_readable, tensors_in(self.tracer, [of, wrt])))
            if not is_seen:
                return self.backward(run, (), {})
            ends, variables = self._values(of), self._values(wrt)
            weights = [None if g is None else self.live.value_of(g) for g in given]
            result = run()
            outputs = [None if g is None else self._made(g, ()) for g in flatten(result)]
            inputs = [*ends, *variables, *filter(None, weights)]
            frozen = self.live.honours_detach and not keeps_graph
            self._emit(PullBack(inputs, outputs, of=ends, wrt=variables, cotangents=weights, frozen=frozen))
            if not keeps_graph and self._block is None:
                self.after_backward()
            return result

    def custom(self, kind: type, apply: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """An autograd.Function or a PyLayer. Inside another one it is just its forward."""
        tracer, seen = self.tracer, {}
        forward: Any = getattr(kind.forward, "unspied", kind.forward)  # type: ignore[attr-defined]
        with self.busy():
            tensors = tensors_in(tracer, (args, kwargs))
            if not (self._arrive() and all(map(tracer.is_readable, tensors))):
                return apply(*args, **kwargs)
            place, inputs, is_nested = self._place, self._values(tensors), self._block is not None
            block = Block(inputs, [], place, case=Case(kind.__qualname__, (), {}), frozen=self._scope.is_frozen())
            block.case = self._case(block, (tensors, {}))

            def spy(*own_args: Any, **own_kwargs: Any) -> Any:
                is_checkpoint = kind.__name__ in CHECKPOINTS
                with contextlib.nullcontext() if is_nested else self._scope.inside(block, is_checkpoint, is_checkpoint):
                    with self._scope.in_forward(is_checkpoint, lambda: self.is_listening, self._stop), self.busy(False):
                        result = forward(*own_args, **own_kwargs)
                    block.results = [
                        self.live.value_of(x) if self.tracer.is_plain(x) else None for x in flatten(result)
                    ]
                seen["context"] = own_args[0] if own_args else None
                return result

            spy.unspied = forward  # type: ignore[attr-defined]
            with replaced(kind, "forward", staticmethod(spy)):
                result = apply(*args, **kwargs)
            self._place, items = place, flatten(result)
            if is_nested:
                for item, value in zip(items, block.results, strict=True):
                    if value:
                        self.live.bind(item, value, [item, *tensors])
                return result
            block.outputs = [
                self._made(x, [x, *tensors], hooked=False) if self.tracer.is_plain(x) else None for x in items
            ]
            for item, value in zip(items, block.outputs, strict=True):
                if value and _among(item, tensors):  # it worked in place, and views must not refer to its insides
                    self.live.write(item, value, linked=not block.frozen)
            self._emit(block)
            if not block.frozen and (tracked := [x for x in items if tracer.runner.tracks(x)]):
                tracer.observe_backward(seen.pop("context"), tracked[0], partial(self._observed, block))
            return result

    def user_hook(self, api: str, tensor: Tensor, hook: Callable[[Tensor], Any]) -> Callable[[Tensor], Any]:
        """A hook on a gradient is a step whose forward does nothing. Returns the hook to register."""
        with self.busy():
            if self._block or not (self._arrive() and self.tracer.is_readable(tensor)):
                return hook
            value = self.live.value_of(tensor)
            case = Case(api, (value.spec(0, True),), {})
            block = Block([value], [replace(value, origin="step", cotangent=None)], case=case, results=[value])
            self._emit(block)

        def observed(cotangent: Tensor) -> Any:
            given = None if cotangent is None else cotangent.clone()  # the hook may work in place
            result = hook(cotangent)
            self._observed(block, [given], [cotangent if result is None else result])
            return result

        return observed

    def settle(self, steps: Sequence[Step]) -> None:
        """Gets the gradients of the blocks that must run again for them. Call it after the backward pass."""
        for block in steps:
            if isinstance(block, Block) and (rerun := self._reruns.pop(block, None)):
                for k, value in enumerate(block.outputs):
                    if value and value.tracked and value.cotangent is None:
                        value.cotangent = self.spool.keep(drawn_weights([k], value.shape, value.dtype))
                with self.busy(), contextlib.suppress(Exception):  # no backward: the forward is still judged
                    found = rerun.gradients(block.outputs)
                    block.gradients = [None if g is None else self.spool.keep(g) for g in found]

    def _arrive(self) -> bool:
        """Notes the place of a call, and says whether it is to be recorded."""
        if self._block is not None and self._block.decomposed:
            return True
        if self._block is None:
            self.before_step()
        found = self.places.here()
        self._place = found[0] if found else self._place
        return found is not None and (self._block is not None or self.wants(*found))

    def _is_held(self, tensor: Tensor) -> bool:
        """Both frameworks keep a module's tensors in its attributes, or in dicts there."""
        modules = found[1] if (found := self.places.here()) else []
        members = [member for module in modules for member in vars(module).values()]
        return _among(tensor, [x for item in members for x in (item.values() if isinstance(item, dict) else [item])])

    def _emit(self, step: Step) -> None:
        step.place = self._place
        steps = self._block.body if self._block else self.steps
        steps.append(step)
        self._scope.note(step)
        if len(steps) > MOST_STEPS:
            raise Refusal(Failure("error", f"the program takes more than the limit of {MOST_STEPS:,} steps"))

    def _values(self, tensors: Sequence[Tensor]) -> list[Value]:
        return [self.live.value_of(tensor) for tensor in tensors]

    def _stop(self, tensor: Tensor) -> None:
        self.freeze(lambda same: same, [tensor], {})

    def _made(self, tensor: Tensor, parents: Sequence[Tensor], hooked: bool = True) -> Value:
        value = self.live.bind(tensor, self.live.snapshot(tensor), parents)
        if hooked:
            self._catch_cotangent(tensor, value)
        return value

    def _catch_cotangent(self, tensor: Tensor, value: Value) -> None:
        def keep(cotangent: Tensor) -> None:
            with self.busy():
                if cotangent is not None and self.tracer.is_readable(cotangent):
                    value.cotangent = self.spool.keep(self.tracer.array(cotangent))

        if value.tracked and self._block is None and self.tracer.is_grad_enabled() and not tensor.is_leaf:
            tensor.register_hook(keep)

    def _observed(self, block: Block, cotangents: Sequence[Tensor | None], gradients: Sequence[Tensor | None]) -> None:
        def kept(tensor: Tensor | None) -> Any:
            return self.spool.keep(self.tracer.array(tensor)) if self.tracer.is_plain(tensor) else None

        outputs = block.outputs if len(cotangents) == len(block.outputs) else list(filter(None, block.outputs))
        if len(cotangents) == len(outputs) and len(gradients) == len(block.inputs):
            with self.busy():
                for value, cotangent in zip(outputs, cotangents, strict=True):
                    if value and value.tracked:
                        value.cotangent = kept(cotangent)
                block.gradients = list(map(kept, gradients))

    def _case(self, step: Call, arguments: tuple[Any, Any]) -> Case:
        try:
            return as_case(self.tracer, step.case.api, arguments, step.inputs, lambda x: x.tracked and not step.frozen)
        except Unspellable as error:
            step.lacking = f"a case cannot hold its argument of type {error}"
            return step.case

    def _record(
        self, api: str, rerun: Rerun, tensors: list[Tensor], items: list[Any], written: list[Tensor], is_whole: bool
    ) -> None:
        is_draw = bool(_DRAWS.search(api))
        frozen = self._scope.is_frozen() or (self.live.honours_detach and api == "torch.tensor")
        is_data = is_draw or bool(_UNINITIALISED.search(api))
        creates = is_whole and (not tensors or bool(_CREATES.search(api)))
        outputs = [self._output(item, tensors, written, frozen, is_data) for item in items]
        self._scope.note_call(api, rerun.inputs, outputs)
        if is_data or creates:
            for value in filter(None, outputs):
                value.origin = "draw" if is_draw or self.tracer.has_drawn(rerun.random_state) else "data"
            if is_data or api not in self.tracer.apis or self._block:
                return
        step = Call(rerun.inputs, outputs, case=Case(api, (), {}), frozen=frozen, creates=creates, device=rerun.device)
        if not is_whole:
            step.lacking = "it takes a tensor that is not dense"
        elif "as_strided" in api and self.tracer.counts_from_elsewhere(tensors[0], *rerun.arguments):
            step.lacking = "its offset counts from the start of a storage, and its tensor starts later"
        elif (is_random := self.tracer.has_drawn(rerun.random_state)) or api not in self.tracer.apis:
            step.case = self._case(step, rerun.arguments)
            step = self._opened(step, rerun, is_random)
        else:
            step.inputs = self._as_autocast(rerun, outputs)
            step.case = self._case(step, rerun.arguments)
        self._emit(step)

    def _output(
        self, item: Any, tensors: list[Tensor], written: list[Tensor], frozen: bool, is_data: bool
    ) -> Value | None:
        if not self.tracer.is_plain(item):
            return None
        if _among(item, written):
            value = self.live.snapshot(item)
            self.live.write(item, value, not frozen, self._scope.varies)
            if not is_data:
                self._catch_cotangent(item, value)
            return value
        if _among(item, tensors):  # handed back as it came, as by `contiguous`: it stays the value that it was
            return replace(self.live.value_of(item), origin="step", cotangent=None)
        return self._made(item, () if frozen else tensors)

    def _as_autocast(self, rerun: Rerun, outputs: list[Value | None]) -> list[Value]:
        dtype, inputs = rerun.autocast_target(outputs), list(rerun.inputs)
        for k, (value, copy) in enumerate(zip(rerun.inputs, rerun.copies() if dtype else (), strict=False)):
            if dtype and is_castable(value) and value.dtype != dtype:
                inputs[k] = replace(self.live.snapshot(self.tracer.cast(copy, dtype)), tracked=value.tracked)
                self._emit(Cast([value], [inputs[k]]))
        return inputs

    def _opened(self, call: Call, rerun: Rerun, is_random: bool) -> Call:
        block = Block(call.inputs, call.outputs, self._place, case=call.case, frozen=call.frozen)
        block.is_inner = self._block is not None
        if not (blocks.as_dropout(block, rerun, self.spool) if is_random else blocks.as_restated(block, rerun)):
            watching = None if self._block and self._block.decomposed else self.tracer.decomposing(self)
            if watching:
                block.decomposed = True
                with self._scope.inside(block, honours_detach=False, trusts_strangers=True):
                    blocks.decompose(block, rerun, self.live, watching, is_random)
            if block.lacking or not watching:
                call.lacking = call.lacking or block.lacking or ("it is random" if is_random else None)
                return call
        if not call.frozen and self._block is None and any(value.tracked for value in call.inputs):
            self._reruns[block] = rerun.light()
        return block


def _among(tensor: Any, tensors: Sequence[Any]) -> bool:
    return any(tensor is other for other in tensors)
