"""The true value of every quantity of a case."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gradoracle.adapters.arrays import dtype_of
from gradoracle.adapters.case import Case
from gradoracle.cases.build import prepare
from gradoracle.oracle import dtypes, graph
from gradoracle.oracle.certify import Certified, any_bound, certify, half_ulp, sign_known
from gradoracle.oracle.comparison.compare import as_parts
from gradoracle.oracle.comparison.subgradients import resting_on_ties
from gradoracle.oracle.cutting.restrict import restrict
from gradoracle.oracle.errors import require
from gradoracle.oracle.evaluate import evaluate
from gradoracle.oracle.graph import Node
from gradoracle.oracle.quantity import Quantity
from gradoracle.oracle.resources.limits import POINTWISE_BYTES_PER_ELEMENT, charging, require_room
from gradoracle.oracle.scalar.formula import SUBTRACT
from gradoracle.oracle.tensor import values
from gradoracle.oracle.tiers.backends.threads import in_parallel
from gradoracle.oracle.tiers.plain import Plain
from gradoracle.problem import Problem
from gradoracle.records import Request
from gradoracle.references.slices import sliced, slices_of

MARKS = ("uncertified", "convention", "undefined")
_BLOCK = 1 << 16


@dataclass(frozen=True, eq=False, repr=False)
class Reference(Mapping[str, np.ndarray]):
    """By quantity name: float64 or complex128 arrays, and integers and booleans as they are."""

    problem: Problem
    certified: dict[Quantity, Certified]
    backend: str

    @cached_property
    def quantities(self) -> dict[str, Quantity]:
        return {self.problem.name(quantity): quantity for quantity in self.certified}

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.quantities:
            raise KeyError(f"{name!r} is not among this reference's quantities: {', '.join(self.quantities)}")
        value = self.certified[self.quantities[name]].value
        return np.ascontiguousarray(value).view(np.complex128)[..., 0] if self._is_complex(name) else value

    def __iter__(self) -> Iterator[str]:
        return iter(self.quantities)

    def __len__(self) -> int:
        return len(self.quantities)

    def __repr__(self) -> str:
        return f"<Reference of {self.problem.request.case}: {', '.join(self)}>"

    def dtype(self, name: str) -> str:
        """The one that a subject should return."""
        return self.problem.quantities[self.quantities[name]].dtype

    def _is_complex(self, name: str) -> bool:
        return self.dtype(name) in dtypes.COMPLEXES

    def bound(self, name: str) -> np.ndarray:
        """Per element, how far the exact value may be from the one given."""
        found = self.certified[self.quantities[name]]
        if not dtypes.is_floating(self.dtype(name)):
            return np.zeros(found.value.shape)
        radius = half_ulp(found.value) if found.radius is None else found.radius
        return np.asarray(radius.sum(axis=-1)) if self._is_complex(name) else radius

    def marks(self, name: str) -> dict[str, np.ndarray]:
        """Masks of the elements that are not plain truth, for those of `MARKS` that apply.

        `uncertified`: not known to be the nearest float64. `convention`: one legitimate choice among several.
        `undefined`: a derivative where the function has no value or no derivative, or a NaN that no standard asks for.
        """
        quantity = self.quantities[name]
        found, output = self.certified[quantity], self.problem.output(quantity)
        masks: dict[str, np.ndarray | None] = {"convention": self._conventional.get(quantity)}
        if output and output.free:
            masks["convention"] = output.free() | (False if masks["convention"] is None else masks["convention"])
        if len(found.open):
            masks["uncertified"] = np.zeros(found.value.shape, bool)
            np.put(masks["uncertified"], found.open, True)  # type: ignore[arg-type]
        if quantity.order or not (self.problem.nan_binds or self.problem.nodes[quantity].only_moves):
            masks["undefined"] = np.isnan(found.value) | self._undefined.get(quantity, False)
        shape = self.problem.quantities[quantity].shape
        return {
            mark: np.asarray(mask.any(axis=tuple(range(len(shape), mask.ndim))))
            for mark, mask in masks.items()
            if mask is not None and mask.any()
        }

    @cached_property
    def _undefined(self) -> dict[Quantity, np.ndarray]:
        return self.problem.undefined({q.position: np.isnan(c.value) for q, c in self.certified.items() if not q.order})

    @cached_property
    def _conventional(self) -> dict[Quantity, np.ndarray]:
        nodes = self.problem.nodes
        tied = zip(nodes, resting_on_ties(list(nodes.values())), strict=True)
        masks = {quantity: mask for quantity, mask in tied if mask is not None}
        ours = self.problem.estimates() if self.problem.conventions else {}
        for convention in self.problem.conventions:
            theirs = other.estimates() if (other := self.problem.read_as(convention)) else ours
            for quantity, value in ours.items():
                comparable = quantity in theirs and theirs[quantity].shape == value.shape
                same = comparable and np.isclose(value, theirs[quantity], rtol=1e-12, atol=0, equal_nan=True)
                masks[quantity] = np.broadcast_to(np.logical_not(same), value.shape) | masks.get(quantity, False)
        return masks

    def rounded(self, name: str, dtype: Any) -> np.ndarray:
        """The exact value rounded once to `dtype`, also where its float64 lies midway between two of that dtype's."""
        if not dtypes.is_floating(self.dtype(name)):
            return self[name]
        dtype = dtype_of(dtype)
        require(dtypes.is_floating(dtype), f"a floating result cannot be rounded to {dtype}")
        real, quantity = dtypes.real_dtype(dtype), self.quantities[name]
        value = np.array(self.certified[quantity].value)
        with np.errstate(all="ignore"):
            steps = np.abs(value) / dtypes.ulp(value, real)
        midway = np.flatnonzero(steps - np.floor(steps) == 0.5) if real != "float64" else np.zeros(0, np.intp)
        if len(midway):
            flat = value.reshape(-1)
            side = _side_of(self.problem.nodes[quantity], midway, flat[midway])
            flat[midway] = np.where(side == 0, flat[midway], np.nextafter(flat[midway], np.copysign(np.inf, side)))
        parts = dtypes.rounded(value, real)
        if not self._is_complex(name):
            return parts
        return as_parts(parts, False).view(np.complex128)[..., 0].astype(dtypes.complex_dtype(real))


@dataclass(frozen=True, eq=False, repr=False)
class _Assembled(Reference):
    """From the slices of a large case, whose whole gradient graph is never built."""

    result_dtypes: dict[str, str]
    masks: dict[str, dict[str, np.ndarray]]

    def dtype(self, name: str) -> str:
        return self.result_dtypes[name]

    def marks(self, name: str) -> dict[str, np.ndarray]:
        return self.masks[name]


def _side_of(node: Node, positions: np.ndarray, approximation: np.ndarray) -> np.ndarray:
    (cut,) = restrict([(node, positions)])
    return certify([graph.mapped(SUBTRACT, cut, graph.leaf(approximation))], sign_known)[0][0].value


def prepare_alone(request: Request, case: Case, given: Mapping[Any, np.ndarray]) -> Problem:
    """`prepare` for a reference that no subject is compared with, which lets a pointwise case be larger."""
    with charging(POINTWISE_BYTES_PER_ELEMENT):
        problem = prepare(request, case, given)
    if problem.call.operator.formula is None:
        for tensor in (*problem.inputs, *(output.tensor for output in problem.outputs if output)):
            require_room(tensor.shape)
    return problem


def reference_of(problem: Problem, precision: str = "exact", device: str = "auto") -> Reference:
    require(precision in ("exact", "bounded"), f'precision is "exact" or "bounded", not {precision!r}')
    parts = slices_of(problem)
    return _assembled(problem, parts, precision, device) if parts else _whole(problem, precision, device)


def _assembled(problem: Problem, parts: list[slice], precision: str, device: str) -> Reference:
    shape = next(output.tensor.shape for output in problem.outputs if output)
    arrays: dict[tuple[str, str], np.ndarray] = {}

    def put(name: str, what: str, part: slice, flat: np.ndarray) -> None:
        if (name, what) not in arrays:
            arrays[name, what] = np.zeros(shape + flat.shape[1:], flat.dtype)
        arrays[name, what].reshape(-1, *flat.shape[1:])[part] = flat

    still_open: dict[str, list[np.ndarray]] = defaultdict(list)
    for part in reversed(parts):  # so that a full slice comes last, and names the backend
        piece = _whole(sliced(problem, part), precision, device)
        for name, quantity in piece.quantities.items():
            found = piece.certified[quantity]
            value = found.value.reshape(-1, *(2,) * (piece.dtype(name) in dtypes.COMPLEXES))
            put(name, "value", part, value)
            if found.radius is not None:
                put(name, "radius", part, found.radius.reshape(value.shape))
                put(name, "bounded", part, np.ones(value.shape, bool))
            still_open[name].insert(0, found.open + part.start * (value.size // len(value)))
            for mark, mask in piece.marks(name).items():
                put(name, mark, part, mask.reshape(-1))
    certified = {}
    for name, quantity in piece.quantities.items():
        value, radius = arrays[name, "value"], arrays.get((name, "radius"))
        if radius is not None and (rest := ~arrays[name, "bounded"]).any():
            radius[rest] = half_ulp(value[rest])
        certified[quantity] = Certified(value, radius, np.concatenate(still_open[name]))
    masks = {name: {mark: arrays[name, mark] for mark in MARKS if (name, mark) in arrays} for name in piece}
    return _Assembled(problem, certified, piece.backend, {name: piece.dtype(name) for name in piece}, masks)


def _whole(problem: Problem, precision: str, device: str) -> Reference:
    floating = [quantity for quantity, tensor in problem.quantities.items() if dtypes.is_floating(tensor.dtype)]
    found, backend = certify(
        [problem.nodes[q] for q in floating], any_bound if precision == "bounded" else None, device
    )
    certified = dict(zip(floating, found, strict=True))
    for quantity, tensor in problem.quantities.items():
        if quantity in certified:
            certified[quantity] = _canonical(certified.pop(quantity), problem.nodes[quantity], quantity.order == 0)
        else:
            certified[quantity] = Certified(np.asarray(values(tensor)), None, np.zeros(0, np.intp))
    return Reference(problem, certified, backend)


def _canonical(found: Certified, node: Node, keeps_sign: bool) -> Certified:
    """The same bytes from every tier: one NaN, and +0 except where IEEE 754 gives a forward result the other sign."""
    if found.is_ordinary:
        return found
    own = found.value.flags.writeable and found.value.flags.c_contiguous and not node.only_moves
    value = found.value if own else np.array(found.value, order="C")
    flat = value.reshape(-1)

    def zeros_to_sign(start: int) -> np.ndarray:
        block = flat[start : start + _BLOCK]
        if not (np.abs(block).min() > 0):
            block[np.isnan(block)] = np.nan
            if keeps_sign and not node.only_moves:
                return start + np.flatnonzero(block == 0)
            if not keeps_sign:
                block += 0.0
        return np.zeros(0, np.intp)

    zeros = [np.zeros(0, np.intp), *in_parallel(zeros_to_sign, range(0, len(flat), _BLOCK))]
    for positions in _batches(zeros, node):
        if any(isinstance(n, graph.Custom) for n in graph.walk([node])):
            flat[positions] = 0.0  # LAPACK's zeros have the sign of its pivoting, which IEEE 754 does not fix
            continue
        (plain,) = evaluate(restrict([(node, positions)]), Plain())
        flat[positions] = np.where(plain == 0, plain, 0.0)
    return Certified(value, found.radius, found.open)


def _batches(blocks: list[np.ndarray], node: Node) -> Iterator[np.ndarray]:
    """A pointwise graph goes block by block, to bound memory; any other would repeat its work for each."""
    pointwise = len(blocks) > 8 and all(isinstance(n, graph.Map | graph.Leaf) for n in graph.walk([node]))
    return (positions for positions in (blocks if pointwise else [np.concatenate(blocks)]) if len(positions))
