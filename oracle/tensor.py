"""The tensor that formulas are written with: a dtype, and one real node for each of its real and imaginary parts."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import Any

import numpy as np
import sympy

from gradoracle.oracle import dtypes, graph
from gradoracle.oracle.certify import certify, plain_values
from gradoracle.oracle.cutting import lazy_moves
from gradoracle.oracle.cutting.restrict_blocks import Cut, tabulated
from gradoracle.oracle.deferred.lazy import Generated, as_data, tiled
from gradoracle.oracle.errors import IllegalCall, NotCovered, TooLarge, require
from gradoracle.oracle.evaluate import evaluate
from gradoracle.oracle.graph import Node
from gradoracle.oracle.scalar.formula import ADD, DIVIDE, MULTIPLY, NEGATE, SUBTRACT, Formula
from gradoracle.oracle.tiers.integer import Integer, NotIntegral
from gradoracle.oracle.tiers.interface import Shape

Operand = Any
"""A Tensor, a NumPy array, a Python number, or an exact sympy number such as `sympy.pi`."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """Arithmetic is exact. The dtype only says what a subject should return."""

    dtype: str
    re: Node
    im: Node | None = None

    __array_ufunc__ = None  # so that `array * tensor` comes here

    @property
    def shape(self) -> Shape:
        return self.re.shape

    @property
    def ndim(self) -> int:
        return len(self.re.shape)

    @property
    def size(self) -> int:
        return self.re.size

    @property
    def is_complex(self) -> bool:
        return self.dtype in dtypes.COMPLEXES

    @property
    def parts(self) -> tuple[Node, ...]:
        """One node, or two for a complex dtype."""
        return (self.re, self.im or graph.zeros(self.shape)) if self.is_complex else (self.re,)

    @property
    def real(self) -> "Tensor":
        return Tensor(dtypes.real_dtype(self.dtype), self.re)

    @property
    def imag(self) -> "Tensor":
        return Tensor(dtypes.real_dtype(self.dtype), self.im or graph.zeros(self.shape))

    def conj(self) -> "Tensor":
        return replace(self, im=self.im and graph.mapped(NEGATE, self.im))

    def typed(self, dtype: str) -> "Tensor":
        """The same exact value under another dtype. A real dtype drops the imaginary part."""
        retyped = Tensor(dtype, self.re, self.im if dtype in dtypes.COMPLEXES else None)
        if not (dtypes.is_floating(self.dtype) and dtypes.is_floating(dtype)):
            return retyped
        return retyped.linear(lambda node: graph.cast(node, dtypes.real_dtype(self.dtype), dtypes.real_dtype(dtype)))

    def floating(self) -> "Tensor":
        return self.typed(dtypes.floating_dtype(self.dtype))

    def linear(self, function: Callable[[Node], Node]) -> "Tensor":
        """Applies a real-linear function of nodes to both parts."""
        return Tensor(self.dtype, function(self.re), self.im and function(self.im))

    def axis(self, axis: int, extra: int = 0) -> int:
        """Counts from the front. A 0-d tensor accepts 0 and -1."""
        count = max(self.ndim + extra, 1)
        require(isinstance(axis, int | np.integer), f"axis {axis!r} is not an integer")
        require(-count <= axis < count, f"axis {axis} is out of range for a tensor with {self.ndim} axes")
        return int(axis) % count

    def axes(self, axis: int | Sequence[int] | None) -> tuple[int, ...]:
        """None means all of them, and an empty list none."""
        if axis is None:
            return tuple(range(self.ndim))
        listed: Any = axis if isinstance(axis, list | tuple) else [axis]
        found = tuple(self.axis(a) for a in listed)
        require(len(set(found)) == len(found), f"axes {axis} repeat an axis")
        return found if self.ndim else ()

    def reshape(self, shape: Sequence[int]) -> "Tensor":
        known = math.prod(int(n) for n in shape if n != -1)
        legal = list(shape).count(-1) <= (known > 0) and min(shape, default=0) >= -1
        require(legal, f"cannot reshape {list(self.shape)} to {list(shape)}")
        full = tuple(self.size // known if n == -1 else int(n) for n in shape)
        return self.linear(lambda node: graph.reshape(node, full))

    def flat(self) -> "Tensor":
        return self.reshape((self.size,))

    def transpose(self, axes: Sequence[int]) -> "Tensor":
        order = self.axes(list(axes))
        require(len(order) == self.ndim, f"{list(axes)} is not a permutation of {self.ndim} axes")
        return self.linear(lambda node: graph.transpose(node, order))

    def moveaxis(self, source: int, destination: int) -> "Tensor":
        order = [axis for axis in range(self.ndim) if axis != self.axis(source)]
        order.insert(self.axis(destination), self.axis(source))
        return self.transpose(order)

    @property
    def mT(self) -> "Tensor":
        return self.moveaxis(-2, -1)

    def unsqueeze(self, axis: int) -> "Tensor":
        at = self.axis(axis, extra=1)
        return self.reshape((*self.shape[:at], 1, *self.shape[at:]))

    def broadcast_to(self, shape: Sequence[int]) -> "Tensor":
        return self.linear(lambda node: graph.broadcast(node, tuple(map(int, shape))))

    def take(self, index: Any, axis: int = 0) -> "Tensor":
        """Like numpy.take: the index's axes replace `axis`, and negative indices count from the end."""
        require(self.ndim, "cannot index a 0-d tensor")
        at = self.axis(axis)
        array = wrapped(index, self.shape[at])
        taken = self.linear(lambda node: lazy_moves.take(node, array, at))
        return taken.reshape((*self.shape[:at], *array.shape, *self.shape[at + 1 :]))

    def sliced(self, places: range, axis: int) -> "Tensor":
        return self.linear(lambda node: lazy_moves.sliced(node, places, axis))

    def __getitem__(self, key: Any) -> "Tensor":
        """NumPy's indexing, with NumPy arrays as indices."""
        items = key if isinstance(key, tuple) else (key,)
        if any(not (item is None or item is ... or type(item) in (int, slice)) for item in items):
            return moved(self, lambda positions: positions[key])
        spare = self.ndim - sum(item is not None and item is not ... for item in items)
        require(spare >= 0 and items.count(...) <= 1, f"too many indices for a tensor with {self.ndim} axes")
        result, axis = self, 0
        for item in items:
            if item is None:
                result = result.unsqueeze(axis)
            elif isinstance(item, slice) and item != slice(None):
                require(item.step != 0, "a slice's step is zero")
                result = result.sliced(range(*item.indices(result.shape[axis])), axis)
            elif isinstance(item, int):
                result = result.take(item, axis)
            axis += spare if item is ... else not isinstance(item, int)
        return result

    def __neg__(self) -> "Tensor":
        return self.linear(lambda node: graph.mapped(NEGATE, node))

    def __add__(self, other: Operand) -> "Tensor":
        return _partwise(ADD, self, other)

    __radd__ = __add__

    def __sub__(self, other: Operand) -> "Tensor":
        return _partwise(SUBTRACT, self, other)

    def __rsub__(self, other: Operand) -> "Tensor":
        return _partwise(SUBTRACT, other, self)

    def __mul__(self, other: Operand) -> "Tensor":
        return bilinear(lambda a, b: graph.mapped(MULTIPLY, a, b), self, other)

    __rmul__ = __mul__

    def __truediv__(self, other: Operand) -> "Tensor":
        a, b = operands(self, other)
        if b.im:
            return a * b.conj() / (b.real**2 + b.imag**2)
        return a.linear(lambda node: graph.mapped(DIVIDE, node, b.re)).floating()

    def __rtruediv__(self, other: Operand) -> "Tensor":
        return operator.truediv(*operands(other, self))

    def __pow__(self, exponent: Any) -> "Tensor":
        """For a fixed rational exponent: an int, a float or a sympy.Rational."""
        fixed = sympy.Rational(exponent)
        if self.im is None:
            powered = Tensor(self.dtype, graph.mapped(_power(fixed), self.re))
            return powered if fixed.is_Integer and fixed >= 0 else powered.floating()
        if not fixed.is_Integer or not 0 < abs(fixed) <= 64:
            raise NotCovered(f"a complex tensor to the power {exponent}")
        product = reduce(operator.mul, [self] * abs(int(fixed)))
        return product if fixed > 0 else 1 / product

    def __matmul__(self, other: Operand) -> "Tensor":
        """Matrices, with leading axes that broadcast."""
        return bilinear(_matmul, self, other)

    def __rmatmul__(self, other: Operand) -> "Tensor":
        return bilinear(_matmul, other, self)


@cache
def _power(exponent: sympy.Rational) -> Formula:
    return Formula(lambda x: x**exponent)


@cache
def _number(value: sympy.Expr) -> Formula:
    return Formula(lambda: value)


def _matmul(a: Node, b: Node) -> Node:
    legal = len(a.shape) >= 2 and len(b.shape) >= 2 and a.shape[-1] == b.shape[-2]
    require(legal, f"cannot multiply matrices of shapes {list(a.shape)} and {list(b.shape)}")
    batch = graph.common_shape(a.shape[:-2], b.shape[:-2])
    if math.prod(b.shape[:-2]) == 1:
        # One matrix for the whole batch: its gradient is then a single accumulation, and it is not copied.
        left, right = (
            graph.reshape(a, (1, math.prod(a.shape[:-1]), a.shape[-1])),
            graph.reshape(b, (1, *b.shape[-2:])),
        )
    else:
        left, right = (
            graph.reshape(graph.broadcast(x, batch + x.shape[-2:]), (math.prod(batch), *x.shape[-2:])) for x in (a, b)
        )
    return graph.reshape(graph.matmul(left, right), (*batch, a.shape[-2], b.shape[-1]))


def constant(data: Operand, dtype: str | None = None) -> Tensor:
    """Exact data that no gradient flows to."""
    if isinstance(data, Tensor):
        return data.typed(dtype or data.dtype)
    if isinstance(data, sympy.Expr):
        return Tensor(dtype or dtypes.DEFAULT_FLOAT, graph.mapped(_number(data)))
    try:
        array = as_data(float(data) if type(data) is int and abs(data) >= 2**63 else data)
    except ValueError:
        raise IllegalCall(f"expected numbers in lists of one length, not {data!r:.80}") from None
    if array.dtype.kind in "OUS":
        raise IllegalCall(f"expected a number or a tensor, not {data!r}")
    if array.dtype.kind == "c":
        return Tensor(dtype or array.dtype.name, graph.leaf(array.real), graph.leaf(array.imag))
    return Tensor(dtype or dtypes.name_of(array.dtype), graph.leaf(array))


def operands(*items: Operand) -> list[Tensor]:
    """As tensors of one promoted dtype. Numbers and NumPy arrays change it only when they are of a higher kind."""
    typed = [item.dtype for item in items if isinstance(item, Tensor)]
    tensors = [item if isinstance(item, Tensor) else constant(item) for item in items]
    dtype = reduce(dtypes.promote, typed or [tensor.dtype for tensor in tensors])
    for item, tensor in zip(items, tensors, strict=True):
        if item is not tensor:
            kind = 0j if tensor.is_complex else 0.0 if dtypes.is_floating(tensor.dtype) else 0
            dtype = dtypes.promote_scalar(dtype, False if tensor.dtype == "bool" else kind)
    # A number has no dtype of its own to be cast from.
    return [
        x if x.dtype == dtype else x.typed(dtype) if x is item else replace(x, dtype=dtype)
        for item, x in zip(items, tensors, strict=True)
    ]


def _partwise(formula: Formula, first: Operand, second: Operand) -> Tensor:
    a, b = operands(first, second)
    return Tensor(a.dtype, *(graph.mapped(formula, p, q) for p, q in zip(a.parts, b.parts, strict=True)))


def bilinear(product: Callable[[Node, Node], Node], first: Operand, second: Operand) -> Tensor:
    """Extends a product of real nodes to complex tensors."""
    a, b = operands(first, second)
    if a.im and b.im:
        re = graph.mapped(SUBTRACT, product(a.re, b.re), product(a.im, b.im))
        return Tensor(a.dtype, re, graph.mapped(ADD, product(a.re, b.im), product(a.im, b.re)))
    return b.linear(lambda node: product(a.re, node)) if b.im else a.linear(lambda node: product(node, b.re))


def from_parts(real: Operand, imag: Operand) -> Tensor:
    a, b = operands(real, imag)
    shape = graph.common_shape(a.shape, b.shape)
    return Tensor(dtypes.complex_dtype(a.dtype), graph.broadcast(a.re, shape), graph.broadcast(b.re, shape))


def apply(formula: Formula, *items: Operand) -> Tensor:
    """A real formula per element. The result has the promoted dtype of the variables, so mind `.floating()`."""
    tensors = operands(*items[: formula.variables]) + [constant(item) for item in items[formula.variables :]]
    if any(tensor.is_complex for tensor in tensors):
        raise NotCovered("this operator is modelled for real tensors only")
    return Tensor(tensors[0].dtype, graph.mapped(formula, *(tensor.re for tensor in tensors)))


def wrapped(index: Any, length: int) -> np.ndarray:
    """Checks indices against a length, and counts negative ones from the end."""
    array = values(index) if isinstance(index, Tensor) else as_data(index)
    require(array.dtype.kind in "iu" or array.size == 0, f"indices must be integers, not {array.dtype}")
    array = array.astype(np.intp, copy=False)
    if isinstance(array, Generated):  # only a formula makes one, and it is too large to search
        return array  # type: ignore[return-value]
    low, high = (int(array.min()), int(array.max())) if array.size else (0, -1)
    require(-length <= low and high < length, f"index {high if high >= length else low} is out of range for {length}")
    return np.where(array < 0, array + length, array) if low < 0 else array


def moved(x: Tensor, move: Callable[[np.ndarray], Any]) -> Tensor:
    """Applies a NumPy move to an array of x's positions, and takes by the result."""
    try:
        positions = np.asarray(move(np.arange(x.size).reshape(x.shape)))
    except TooLarge:
        raise
    except (IndexError, ValueError) as error:
        raise IllegalCall(str(error)) from None
    return x.flat().take(positions)


def frozen(x: Tensor) -> Tensor:
    """The same value, with no gradient."""
    return x.linear(lambda node: graph.Surrogate(node.shape, (node,), None))


def values(x: Tensor) -> np.ndarray:
    """The data now, for masks, orders and indices: exact integers and booleans, or correctly rounded float64."""
    return _by_classes(_exact_values, x)


def values_at(x: Tensor, positions: np.ndarray) -> np.ndarray:
    """Of some flat positions alone, from the smallest block that holds them."""
    coordinates = np.unravel_index(positions, x.shape) if x.ndim else ()
    box = tuple(map(np.unique, coordinates))
    block = _exact_values(Tensor(x.dtype, *Cut([(part, box) for part in x.parts]).nodes()))
    return np.broadcast_to(block[tuple(map(np.searchsorted, box, coordinates))], positions.shape)


def _exact_values(x: Tensor) -> np.ndarray:
    if not dtypes.is_floating(x.dtype):
        try:
            exact = evaluate([x.re], Integer())[0]
        except NotIntegral:
            exact = _exact_values(x.typed("float64"))
        return dtypes.rounded(exact, x.dtype)
    return _joined([part.value for part in certify(x.parts)[0]])


def estimate(x: Tensor) -> np.ndarray:
    """The data in plain float64, where any nearby number would do, as for the shift in softmax."""
    return _by_classes(lambda table: _joined(plain_values(table.parts)), x)


def _by_classes(read: Callable[[Tensor], np.ndarray], x: Tensor) -> Any:
    tables, layout = tabulated(x.parts)
    found = read(Tensor(x.dtype, *tables))
    return tiled(found, layout) if layout else found


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.stack(parts, axis=-1).view(np.complex128)[..., 0]
