"""Operators that treat each row, plane or matrix of a batch alone. In a large case they run on the sampled ones only.

Whatever such an operator reads or indexes, ties and pivots included, is then no larger than the sample needs.
"""

import contextvars
import functools
import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gradoracle.oracle import dtypes, graph
from gradoracle.oracle.cutting.lazy_moves import Admit, Deferred, Plan
from gradoracle.oracle.cutting.restrict_blocks import Cut, steps_of_matrix
from gradoracle.oracle.deferred import periods
from gradoracle.oracle.deferred.lazy import Box, Coordinates, Generated
from gradoracle.oracle.deferred.periods import Layout, Shape
from gradoracle.oracle.graph import Node
from gradoracle.oracle.operator import Output, SampleTest
from gradoracle.oracle.pullback import pull_back
from gradoracle.oracle.resources.limits import is_long_row, is_vast, not_deferring
from gradoracle.oracle.tensor import Tensor, constant

Axes = tuple[int, ...]

_STEPS_OF_RANKING = 20


@dataclass(frozen=True, eq=False)
class _PerMember(Deferred):
    function: Callable[..., Node]
    """From blocks of the inputs, each with some whole members of the batch."""
    axes: Axes
    """Those of the batch, in the result."""
    input_axes: tuple[Axes, ...]
    steps: float

    def layout(self, node: Node, inputs: Sequence[Layout]) -> Layout:
        batches = ([layout[axis] for axis in axes] for layout, axes in zip(inputs, self.input_axes, strict=True))
        shared = [functools.reduce(periods.common, factors) for factors in zip(*batches, strict=True)]
        return _placed(periods.irregular(node.shape), self.axes, shared)

    def computed(self, node: Node, box: Box) -> Box:
        return _placed((None,) * len(box), self.axes, [box[axis] for axis in self.axes])

    def plan(self, node: Node, box: Box, inputs: Sequence[Layout], admit: Admit) -> Plan:
        members = [box[axis] for axis in self.axes]
        reads = [_placed((None,) * len(x), axes, members) for x, axes in zip(inputs, self.input_axes, strict=True)]
        # A gradient with respect to a block must end there.
        return reads, lambda *blocks: self.function(*(graph.Surrogate(x.shape, (x,), None) for x in blocks))

    def pull_back(self, result: Node, cotangent: Node) -> Sequence[Node]:
        context = contextvars.copy_context()

        def gradient(position: int, *blocks: Node) -> Node:
            seeds = [(self.function(*blocks[:-1]), blocks[-1])]
            return _whole_in(context, lambda: pull_back(seeds, [blocks[position]])[0])

        inputs, input_axes = (*result.inputs, cotangent), (*self.input_axes, self.axes)
        return [
            graph.Custom(x.shape, inputs, _PerMember(functools.partial(gradient, k), axes, input_axes, self.steps))
            for k, (x, axes) in enumerate(zip(result.inputs, self.input_axes, strict=True))
        ]


def _placed(items: Sequence[Any], axes: Axes, values: Sequence[Any]) -> tuple[Any, ...]:
    chosen = dict(zip(axes, values, strict=True))
    return tuple(chosen.get(axis, item) for axis, item in enumerate(items))


def _whole_in(context: contextvars.Context, function: Callable[[], Any]) -> Any:
    """Under the conventions that held when the graph was built. Blocks are small, so nothing more is deferred."""
    return context.copy().run(not_deferring()(function))


def _listed(results: Any) -> list[Output]:
    items = results if isinstance(results, list | tuple) else [results]
    return [x if isinstance(x, Output) else Output(constant(x)) for x in items]


@dataclass(frozen=True)
class _Batch:
    function: Callable[..., Any]
    tensors: Sequence[Tensor]
    axes: Axes
    context: contextvars.Context

    def run(self, *blocks: Node) -> Any:
        parts = iter(blocks)
        tensors = [Tensor(x.dtype, *(next(parts) for _ in x.parts)) for x in self.tensors]
        return _whole_in(self.context, np.errstate(all="ignore")(lambda: self.function(*tensors)))

    def run_on(self, members: Sequence[np.ndarray]) -> Any:
        boxes = [(part, _placed((None,) * x.ndim, self.axes, members)) for x in self.tensors for part in x.parts]
        return self.run(*Cut(boxes).nodes())

    def output(self, number: int, first: Output, axes: Axes, steps: float) -> Output:
        """From the output of the first member."""
        shape = _placed(first.tensor.shape, axes, [self.tensors[0].shape[axis] for axis in self.axes])
        inputs = tuple(part for x in self.tensors for part in x.parts)

        def part(which: int) -> Node:
            def function(*blocks: Node) -> Node:
                return _listed(self.run(*blocks))[number].tensor.parts[which]

            return graph.Custom(shape, inputs, _PerMember(function, axes, (self.axes,) * len(inputs), steps))

        def holding(coordinates: Coordinates) -> tuple[Output, Coordinates]:
            """The output of the members that these elements are in, and their places in it."""
            members = [np.unique(coordinates[axis]) for axis in axes]
            local = [np.searchsorted(own, coordinates[axis]) for own, axis in zip(members, axes, strict=True)]
            return _listed(self.run_on(members))[number], _placed(coordinates, axes, local)

        def mask(name: str) -> Any:
            def at(*coordinates: np.ndarray) -> np.ndarray:
                own, places = holding(coordinates)
                return _spread(_whole_in(self.context, getattr(own, name)), own.tensor.shape)[places]

            return getattr(first, name) and (lambda: Generated(at, periods.irregular(shape)))

        def test(positions: np.ndarray, theirs: np.ndarray) -> np.ndarray:
            own, places = holding(np.unravel_index(positions, shape))
            block = np.zeros(own.tensor.shape, theirs.dtype)
            block[places] = theirs
            return _spread(_whole_in(self.context, lambda: own.accepts(block)), block.shape)[places]  # type: ignore[misc]

        rest = tuple(axis for axis in range(len(shape)) if axis not in axes)
        whole = replace(first, tensor=Tensor(first.tensor.dtype, *map(part, range(len(first.tensor.parts)))))
        return replace(whole, free=mask("free"), doubtful=mask("doubtful"), settles=False).testing(
            first.accepts and SampleTest(rest, test)
        )


def _spread(mask: np.ndarray, shape: Shape) -> np.ndarray:
    """A mask may have only the leading axes."""
    return np.broadcast_to(np.reshape(mask, np.shape(mask) + (1,) * (len(shape) - np.ndim(mask))), shape)


def batched(
    function: Callable[..., Any],
    tensors: Sequence[Tensor],
    axes: Sequence[int],
    result_axes: Callable[[int], Sequence[int]] | None = None,
    steps: float = _STEPS_OF_RANKING,
) -> Any:
    """`function(*tensors)`, where `axes` are those of the batch in every tensor.

    They are the same in each result, unless `result_axes` gives them from the result's number of axes. `steps` is the
    work for each element that is read.
    """
    lengths = [tuple(x.shape[axis] for axis in axes if axis < x.ndim) for x in tensors]
    if not any(is_vast(x.size) for x in tensors) or len(set(lengths)) > 1 or math.prod(lengths[0]) < 2:
        return function(*tensors)
    batch = _Batch(function, tensors, tuple(axes), contextvars.copy_context())
    first = batch.run_on([np.zeros(1, np.intp)] * len(axes))
    several = isinstance(first, list | tuple)
    results = []
    for number, (own, given) in enumerate(zip(_listed(first), first if several else [first], strict=True)):
        output = batch.output(number, own, tuple(result_axes(own.tensor.ndim) if result_axes else axes), steps)
        results.append(output if isinstance(given, Output) else output.tensor)
    return type(first)(results) if several else results[0]


def by_rows(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that works along the `axis` of a tensor, and drops it unless `keepdim`. A new axis is first."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        x = args[0] if args else kwargs[next(iter(signature.parameters))]
        if not (isinstance(x, Tensor) and is_vast(x.size)):
            return function(*args, **kwargs)
        (bound := signature.bind(*args, **kwargs)).apply_defaults()
        _, *rest = bound.args
        along = x.axes(bound.arguments["axis"])
        # Another tensor would be shared by all the rows, and get no gradient.
        if is_long_row(math.prod(x.shape[axis] for axis in along)) or any(isinstance(y, Tensor) for y in rest):
            return function(x, *rest)
        batch = [axis for axis in range(x.ndim) if axis not in along]

        def result_axes(ndim: int) -> Sequence[int]:
            kept = bound.arguments.get("keepdim", True)
            return [axis + ndim - x.ndim for axis in batch] if kept else range(ndim - len(batch), ndim)

        return batched(lambda rows: function(rows, *rest), [x], batch, result_axes)

    return wrapper


def by_matrices(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function of stacks of matrices, whose results all begin with the axes of the stack."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        arguments = signature.bind(*args, **kwargs).arguments
        stacks = {name: x for name, x in arguments.items() if isinstance(x, Tensor)}
        first = next(iter(stacks.values()), None)
        if first is None or first.ndim < 3 or not first.size or not dtypes.is_floating(first.dtype):
            return function(*args, **kwargs)

        def of_some(*blocks: Tensor) -> Any:
            return function(**(arguments | dict(zip(stacks, blocks, strict=True))))

        entries = math.prod(first.shape[-2:])
        steps = 2 * steps_of_matrix(entries, min(first.shape[-2:])) / entries
        alike = all(x.ndim == first.ndim for x in stacks.values())
        return batched(of_some, list(stacks.values()), range((first.ndim - 2) * alike), steps=steps)

    return wrapper
