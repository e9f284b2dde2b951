"""Attention. A position that is masked out has no effect at all, rather than a very negative score."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import sympy

from gradoracle.formulas.catalogue import operator
from gradoracle.formulas.elementary import exp, log
from gradoracle.formulas.shared.algorithms import FLASH
from gradoracle.oracle import dtypes, graph
from gradoracle.oracle.backward import with_backward
from gradoracle.oracle.domains import REAL, Domain, Drawn, Given, Integers
from gradoracle.oracle.errors import NotCovered, require
from gradoracle.oracle.operator import Output, convention, follows
from gradoracle.oracle.ordering import frozen_max
from gradoracle.oracle.resources.limits import is_vast, require_room
from gradoracle.oracle.tensor import Tensor, constant, values
from gradoracle.oracle.tensor_ops import concat, total, triangle, where

_EVERYWHERE: np.ndarray = np.ones((), bool)


@dataclass(frozen=True)
class _Softmax:
    """Over the last axis of the scores that are visible."""

    scores: Tensor
    visible: np.ndarray

    @classmethod
    def masked(cls, scores: Tensor, visible: np.ndarray, mask: Tensor | None = None) -> "_Softmax":
        """A boolean mask says what is visible, and any other is added to the scores."""
        if mask is None:
            return cls(scores, visible)
        fits = graph.common_shape(mask.shape, scores.shape) == scores.shape
        require(fits, f"a mask of shape {list(mask.shape)} does not fit scores of shape {list(scores.shape)}")
        if mask.dtype == "bool":
            return cls(scores, visible & values(mask))
        finite = values(mask) != -math.inf
        return cls((scores + where(finite, mask, 0)).typed(scores.dtype), visible & finite)

    def _hidden_as(self, x: Tensor, value: float) -> Tensor:
        return x if self.visible.all() else where(self.visible, x, value)

    def _exponentials(self, shift: Tensor) -> Tensor:
        return self._hidden_as(exp(self._hidden_as(self.scores - shift, 0)), 0)

    def _terms(self) -> tuple[Tensor, Tensor, Tensor]:
        """The shift, the exponentials, and their sums."""
        shift = frozen_max(self._hidden_as(self.scores, -math.inf), -1)
        e = self._exponentials(shift)
        sums, blind = total(e, -1, keepdim=True), ~np.atleast_1d(self.visible).any(-1, keepdims=True)
        if blind.any() and convention("a query that sees no key gives zeros", documented_by="torch"):
            sums = where(np.asarray(blind), 1, sums)
        return shift, e, sums

    def weights(self) -> Tensor:
        _, e, sums = self._terms()
        return e / sums

    def flash(self, v: Tensor) -> Tensor:
        """`weights() @ v`. No weight is saved, and Σ dP·P is taken as Σ dO·O, which rounds with the output.

        The log-sum-exp is saved in float32 at least, so in 16 bits its rounding is nothing.
        """
        shift, e, sums = self._terms()

        def backward(g: Tensor, y: Tensor) -> list[Tensor]:
            p = e / sums if e.dtype in dtypes.HALVES else self._exponentials(shift + log(sums))
            return [p * (g @ v.mT - total(g * y, -1, keepdim=True)), p.mT @ g]

        return with_backward(e @ v / sums, [self.scores, v], backward)


def _for_each_head(x: Tensor, heads: int) -> Tensor:
    batch, shared, *rest = x.shape
    if is_vast(batch * heads * math.prod(rest)):  # the gradient is then a sum, which tiled data cut to one period
        return x[:, :, None].broadcast_to((batch, shared, heads // shared, *rest)).reshape((batch, heads, *rest))
    return x.take(np.repeat(np.arange(shared), heads // shared), 1)


def _attend(q: Tensor, k: Tensor, v: Tensor, visible: np.ndarray, mask: Tensor | None, scale: float | None) -> Tensor:
    """On [batch, head, token, lane]. Neighbouring query heads may share a head of keys and values."""
    legal = k.shape[:3] == v.shape[:3] and k.shape[::3] == q.shape[::3]
    require(legal, "query, key and value do not agree in their batch, heads, lengths or widths")
    heads, shared = q.shape[1], k.shape[1]
    if shared != heads:
        require(shared and heads % shared == 0, f"{heads} query heads cannot share {shared} heads of keys")
        k, v = (_for_each_head(x, heads) for x in (k, v))
    scores = q @ k.mT
    scaled = scores / sympy.sqrt(max(q.shape[-1], 1)) if scale is None else scores * scale
    softmax = _Softmax.masked(scaled, visible, mask)
    return softmax.flash(v) if follows(FLASH) else softmax.weights() @ v


def _keeps_a_key(mask: Tensor) -> Domain:
    def draw(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        return (rng.random(shape) < 0.7) | (np.arange(shape[-1]) == 0 if shape else True)

    return Drawn(draw, whole_axes=()) if mask.dtype == "bool" else REAL


@operator(mask=_keeps_a_key)
def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float | None) -> Tensor:
    """softmax(scale·q·kᵀ + mask)·v on [batch, token, head, lane], where the batch may be absent."""
    require(q.ndim == k.ndim == v.ndim in (3, 4), "query, key and value must all have 3 axes or all 4")
    if q.ndim == 3:
        return attention(q[None], k[None], v[None], mask, causal, scale)[0]
    queries, keys, visible = q.shape[1], k.shape[1], _EVERYWHERE
    require_room([q.shape[0], q.shape[2], queries, keys])
    if causal:
        at_end = queries != keys and convention("the last query is aligned with the last key", of="paddle")
        visible = triangle(queries, keys, keys - queries if at_end else 0)
        if mask is not None and convention("is_causal replaces the mask", of="paddle"):
            mask = None
    return _attend(q.moveaxis(1, 2), k.moveaxis(1, 2), v.moveaxis(1, 2), visible, mask, scale).moveaxis(1, 2)


@operator()
def flash_attention(q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float | None) -> list[Tensor | None]:
    """The second result would be the weights."""
    return [attention(q, k, v, None, causal, scale), None]


def _spares_the_diagonal(causal: bool) -> Domain:
    """Each query then sees its own key."""

    def draw(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        require(len(shape) == 4, "the row indices must have 4 axes")
        own = np.arange(shape[2])[:, None]
        below = shape[3] if causal else shape[3] // 2
        lower = rng.integers(own + 1, shape[2] + 1, (*shape[:3], below))
        upper = rng.integers(0, own + 1, (*shape[:3], shape[3] - below))
        return np.concatenate([np.sort(lower), np.sort(upper)], -1)

    return Drawn(draw)


@operator(bounds=_spares_the_diagonal)
def flashmask_attention(q: Tensor, k: Tensor, v: Tensor, bounds: Tensor, causal: bool, scale: float | None) -> Tensor:
    """Each key is hidden from a span of queries below the diagonal and, unless causal, from one above it."""
    require(q.ndim == k.ndim == v.ndim == bounds.ndim == 4, "query, key, value and the row indices must have 4 axes")
    require(bounds.dtype == "int32", f"the row indices must be int32, not {bounds.dtype}")
    require(bounds.shape[::2] == k.shape[:2], "each key of each batch needs its row indices")
    require(bounds.shape[3] in ((1, 2) if causal else (2, 4)), "a key has 1 or 2 row indices if causal, else 2 or 4")
    if q.shape[1] != k.shape[1] or bounds.shape[1] not in (1, q.shape[2]):
        raise NotCovered("flashmask is modelled for as many queries as keys, and one mask or one for each query head")
    require_room([q.shape[0], q.shape[2], q.shape[1], k.shape[1]])
    rows, edges = np.arange(q.shape[1])[:, None], list(np.moveaxis(values(bounds)[:, :, None], -1, 0))
    if len(edges) == (1 if causal else 2):
        edges = [edges[0], q.shape[1], 0, edges[1]] if not causal else [edges[0], q.shape[1]]
    hidden = np.any([(start <= rows) & (rows < end) for start, end in zip(edges[::2], edges[1::2], strict=True)], 0)
    return attention(q, k, v, constant(~hidden & (rows >= rows.T) if causal else ~hidden), False, scale)


@operator()
def packed_attention(qkv: Tensor, causal: bool) -> list[Tensor | None]:
    require(qkv.ndim == 5 and qkv.shape[2] >= 3, "qkv must have shape [batch, length, 3 or more, heads, width]")
    if qkv.shape[2] > 3:
        raise NotCovered("packed attention with shared heads of keys is not modelled")
    return flash_attention(qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2], causal, None)


@operator()
def unpadded_attention(
    q: Tensor, k: Tensor, v: Tensor, edges: list[int], key_edges: list[int], causal: bool, scale: float
) -> list[Tensor | None]:
    """On [token, head, lane], with the sequences end to end."""
    require(len(edges) == len(key_edges), "queries and keys must have as many sequences")
    require(v.shape[:1] == k.shape[:1], "there must be a value for each key")
    spans = zip(itertools.pairwise(edges), itertools.pairwise(key_edges), strict=True)
    return [concat([attention(q[a:b], k[c:d], v[c:d], None, causal, scale) for (a, b), (c, d) in spans]), None]


def _lengths_within(x: Tensor) -> Domain:
    length = x.shape[2] if x.ndim == 4 else 1
    return Integers((length + 1) // 2, length + 1)


@operator(
    lengths=lambda q: _lengths_within(q),
    key_lengths=lambda k, causal, lengths: Given(lengths.data) if causal else _lengths_within(k),
)
def variable_length_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    lengths: Tensor,
    key_lengths: Tensor,
    mask: Tensor | None,
    causal: bool,
    scale: float | None,
) -> Output:
    """On [batch, head, token, lane], padded to one length. The results of padding queries are not specified."""
    require(q.ndim == k.ndim == v.ndim == 4, "query, key and value must have 4 axes")
    require(lengths.size == key_lengths.size == q.shape[0], "each sequence needs its two lengths")
    queries, keys = q.shape[2], k.shape[2]
    require_room([*q.shape[:3], keys])
    asking, answering = (values(n).reshape(-1, 1, 1, 1) for n in (lengths, key_lengths))
    require(
        ((asking >= 0) & (asking <= queries) & (answering > 0) & (answering <= keys)).all(), "a length is out of range"
    )
    if causal and (asking != answering).any():
        raise NotCovered("causal attention between sequences of different lengths is not modelled")
    visible = (np.arange(keys) < answering) & (np.tri(queries, keys, dtype=bool) if causal else _EVERYWHERE)
    require(mask is None or mask.ndim == 4, "the mask must have 4 axes")
    attended = _attend(q, k, v, visible, mask and mask[:, :, :queries, :keys], scale)
    padding = np.broadcast_to(np.arange(queries)[:, None] >= asking, attended.shape)
    return Output(where(padding, 0, attended), accepts=lambda result: padding, free=lambda: padding)


@operator()
def softmax_mask_fuse(x: Tensor, mask: Tensor) -> Tensor:
    require(x.ndim == mask.ndim == 4, "x and mask must have 4 axes")
    require(x.dtype in dtypes.FLOATS, f"x must be real and floating, not {x.dtype}")
    return _Softmax.masked(x, _EVERYWHERE, mask).weights()


@operator()
def softmax_mask_fuse_upper_triangle(x: Tensor) -> Tensor:
    require(x.ndim == 4 and x.shape[2] == x.shape[3], "x must have 4 axes, the last two of one length")
    require(x.dtype in dtypes.FLOATS, f"x must be real and floating, not {x.dtype}")
    return _Softmax(x, np.tri(x.shape[2], dtype=bool)).weights()
