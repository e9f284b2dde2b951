"""The small graph over real tensors that every operator is written in.

Nodes are compared by identity. Build them with the functions at the end, which work out shapes.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np

from gradoracle.oracle.deferred.lazy import as_data
from gradoracle.oracle.errors import IllegalCall
from gradoracle.oracle.resources.limits import is_vast, require_room, require_time
from gradoracle.oracle.scalar.formula import SELECT, Formula, Wrt
from gradoracle.oracle.tiers.interface import Array, Shape

_IDENTITY = Formula(lambda x: x)


@dataclass(eq=False, repr=False)
class Node:
    shape: Shape
    inputs: tuple["Node", ...]

    def __post_init__(self) -> None:
        self.size: int = math.prod(self.shape)
        self.only_moves: bool = self._moves() and all(source.only_moves for source in self.inputs)
        """Its elements are copies of leaves' elements, so plain float64 computes it exactly."""

    def _moves(self) -> bool:
        return False


@dataclass(eq=False, repr=False)
class Leaf(Node):
    data: np.ndarray

    def _moves(self) -> bool:
        return True


@dataclass(eq=False, repr=False)
class Share(Leaf):
    """The freedom at kinks and ties: any non-negative weights with the same sum per group are as right as `data`."""

    group: np.ndarray
    """Ascending from 0."""
    taken: np.ndarray
    """Marks, in each group, the member that the forward pass took."""


@dataclass(eq=False, repr=False)
class Map(Node):
    """A formula, or one of its derivatives, per element. The inputs broadcast."""

    formula: Formula
    wrt: Wrt = ()
    kinks_settled: bool = False

    def _moves(self) -> bool:
        return self.formula is SELECT and not self.wrt


@dataclass(eq=False, repr=False, kw_only=True)
class Cast(Map):
    """The same exact value, which a kernel holds in another real floating dtype from here on. Only budgets see it."""

    source_dtype: str
    dtype: str

    def _moves(self) -> bool:
        return True


class Move(Node):
    """Rearranges elements and computes nothing."""

    def _moves(self) -> bool:
        return True

    def rearrange(self, xp: Any, *arrays: Array) -> Array:
        raise NotImplementedError


class Reshape(Move):
    def rearrange(self, xp: Any, *arrays: Array) -> Array:
        return xp.reshape(arrays[0], self.shape)


class Broadcast(Move):
    def rearrange(self, xp: Any, *arrays: Array) -> Array:
        return xp.broadcast_to(arrays[0], self.shape)


@dataclass(eq=False, repr=False)
class Transpose(Move):
    axes: tuple[int, ...]

    def rearrange(self, xp: Any, *arrays: Array) -> Array:
        return xp.transpose(arrays[0], self.axes)


@dataclass(eq=False, repr=False)
class Take(Move):
    """Whole slices along one axis, so that windows and rows cost no index per element."""

    index: np.ndarray
    axis: int

    def rearrange(self, xp: Any, *arrays: Array) -> Array:
        return xp.take(arrays[0], self.index, axis=self.axis)


@dataclass(eq=False, repr=False)
class Concat(Move):
    axis: int

    def rearrange(self, xp: Any, *arrays: Array) -> Array:
        return xp.concatenate(arrays, axis=self.axis)


class Pieces(Concat):
    """Each part is finished before the next is begun, so that what they need is not held at once."""


@dataclass(eq=False, repr=False)
class Surrogate(Move):
    """Has its input's value and the derivatives of another graph, or none: a frozen value."""

    make_slope: Callable[[], Node] | None

    @cached_property
    def slope(self) -> Node | None:
        return self.make_slope() if self.make_slope else None

    def rearrange(self, xp: Any, *arrays: Array) -> Array:
        return arrays[0]


@dataclass(eq=False, repr=False)
class Sum(Node):
    axis: int
    repeats: float = 1.0
    """Each term stands for this many equal terms of the kernel's sum, and is already multiplied by their number."""


@dataclass(eq=False, repr=False)
class Cumsum(Node):
    axis: int


@dataclass(eq=False, repr=False)
class ScatterAdd(Node):
    index: np.ndarray
    axis: int


@dataclass(eq=False, repr=False)
class MatMul(Node):
    """[batch, m, k] times [batch, k, n]."""

    repeats: float = 1.0
    """As in a `Sum`."""


class Primitive(ABC):
    """A matrix function that the other nodes cannot express. Several results are packed into one tensor."""

    @abstractmethod
    def exact(self, *operands: np.ndarray) -> np.ndarray:
        """On object arrays of finite Arb balls, at the current precision. `arb("nan")` where nothing is known."""

    @abstractmethod
    def estimate(self, *operands: np.ndarray) -> np.ndarray:
        """In plain float64, for budgets."""

    @abstractmethod
    def error(self, result: np.ndarray, operands: Sequence[np.ndarray], errors: Sequence[np.ndarray]) -> np.ndarray:
        """The running error, in unit roundoffs, of a backward-stable algorithm whose operands carry `errors`."""

    @abstractmethod
    def pull_back(self, result: Node, cotangent: Node) -> Sequence[Node | None]:
        """The cotangent of each of `result.inputs`, as a graph."""

    def enclose(self, arithmetic: Any, *operands: Any) -> Any:
        """The result in a fast tier; None sends the operands through `exact`."""
        return None

    def fits_arb(self, node: Node) -> bool:
        """Whether `exact` would finish in reasonable time. If not, elements stay open."""
        return True


@dataclass(eq=False, repr=False)
class Custom(Node):
    primitive: Primitive


def walk(roots: Iterable[Node], sources: Callable[[Node], Sequence[Node]] = attrgetter("inputs")) -> list[Node]:
    """Every node that the roots depend on, each after its sources."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[Any] = list(roots)  # None says that the sources of the node below it are finished
    while stack:
        if (current := stack.pop()) is None:
            order.append(stack.pop())
        elif current not in seen:
            seen.add(current)
            stack += (current, None, *sources(current))
    return order


def substituted(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """The same graph with some nodes replaced. It is for evaluating, not for differentiating."""
    new = dict(replacements)
    for current in walk(roots):
        if current not in new and any(source in new for source in current.inputs):
            new[current] = replace(current, inputs=tuple(new.get(source, source) for source in current.inputs))
    return [new.get(root, root) for root in roots]


def work(nodes: Iterable[Node]) -> int:
    """Roughly the scalar operations that these nodes take."""
    return sum(n.size * (n.inputs[0].shape[2] if isinstance(n, MatMul) else 1) for n in nodes)


def leaf(data: object) -> Leaf:
    array = as_data(data)
    return Leaf(array.shape, (), array)


def zeros(shape: Shape) -> Node:
    return broadcast(leaf(0), shape)


def common_shape(*shapes: Shape) -> Shape:
    distinct = {shape for shape in shapes if shape}
    if len(distinct) <= 1:
        return distinct.pop() if distinct else ()
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise IllegalCall(f"shapes {' and '.join(str(list(s)) for s in shapes)} do not broadcast") from None
    require_room(shape)
    return shape


def mapped(formula: Formula, *inputs: Node, wrt: Wrt = ()) -> Node:
    return Map(common_shape(*(source.shape for source in inputs)), inputs, formula, wrt)


def cast(x: Node, source_dtype: str, dtype: str) -> Node:
    return x if source_dtype == dtype else Cast(x.shape, (x,), _IDENTITY, source_dtype=source_dtype, dtype=dtype)


def select(mask: np.ndarray, chosen: Node, otherwise: Node) -> Node:
    return mapped(SELECT, chosen, otherwise, leaf(as_data(mask).astype(bool, copy=False)))


def reshape(x: Node, shape: Shape) -> Node:
    if math.prod(shape) != x.size:
        raise IllegalCall(f"cannot reshape {list(x.shape)} to {list(shape)}")
    source = x.inputs[0] if isinstance(x, Reshape) else x
    return source if source.shape == shape else Reshape(shape, (source,))


def broadcast(x: Node, shape: Shape) -> Node:
    if x.shape == shape:
        return x
    if min(shape, default=0) < 0 or common_shape(x.shape, shape) != shape:
        raise IllegalCall(f"cannot broadcast {list(x.shape)} to {list(shape)}")
    require_room(shape)
    return Broadcast(shape, (x,))


def transpose(x: Node, axes: Sequence[int]) -> Node:
    shape = tuple(x.shape[axis] for axis in axes)
    long_axes = [axis for axis in axes if x.shape[axis] != 1]
    return reshape(x, shape) if long_axes == sorted(long_axes) else Transpose(shape, (x,), tuple(axes))


def with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def take(x: Node, index: np.ndarray, axis: int = 0) -> Node:
    """`index` is flat and within [0, length)."""
    shape = with_length(x.shape, axis, len(index))
    require_room(shape)
    return Take(shape, (x,), index, axis)


def concat(parts: Sequence[Node], axis: int) -> Node:
    if len({with_length(part.shape, axis, 0) for part in parts}) > 1:
        raise IllegalCall(f"cannot join shapes {[list(part.shape) for part in parts]} along axis {axis}")
    shape = with_length(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    require_room(shape)
    return parts[0] if len(parts) == 1 else Concat(shape, tuple(parts), axis)


def scatter_add(x: Node, index: np.ndarray, axis: int, length: int) -> Node:
    shape = with_length(x.shape, axis, length)
    require_room(shape)
    if x.size == 0:
        return zeros(shape)
    if len(index) > length or is_vast(length) or np.bincount(index).max() > 1:
        return ScatterAdd(shape, (x,), index, axis)
    # Without repeats nothing is added, and a move is exact and cheap.
    source = np.full(length, len(index))
    source[index] = np.arange(len(index))
    return take(x if len(index) == length else concat([x, zeros(with_length(shape, axis, 1))], axis), source, axis)


def total(x: Node, axes: Iterable[int]) -> Node:
    """The summed axes stay, with length 1. One node sums them all, so that budgets see one accumulation."""
    summed = sorted(axis for axis in axes if x.shape[axis] != 1)
    shape = tuple(1 if axis in summed else length for axis, length in enumerate(x.shape))
    if not summed:
        return x
    if x.size == 0:
        return zeros(shape)
    before = [axis for axis in range(summed[-1]) if axis not in summed]
    arranged = transpose(x, [*before, *summed, *range(summed[-1] + 1, len(shape))])
    outer, inner = math.prod(shape[: summed[-1]]), math.prod(shape[summed[-1] :])
    terms = reshape(arranged, (outer, x.size // (outer * inner), inner))
    return reshape(Sum((outer, 1, inner), (terms,), 1), shape)


def cumsum(x: Node, axis: int) -> Node:
    return x if x.size == 0 or x.shape[axis] == 1 else Cumsum(x.shape, (x,), axis)


def matmul(left: Node, right: Node) -> Node:
    shape = (*left.shape[:2], right.shape[2])
    require_room(shape)
    require_time(left.size * right.shape[2])
    return MatMul(shape, (left, right)) if left.size and right.size else zeros(shape)
