"""Ties that are too many to give each pair a weight: the elements of a group may be shuffled, and shuffles mixed.

By Rado's theorem, r is such a mixture of u if, for every m, its m largest elements add up to no more than those of u,
and its m smallest to no less. That takes one sort to test, at any size.
"""

from dataclasses import dataclass

import numpy as np

from gradoracle.oracle import graph
from gradoracle.oracle.backward import with_backward
from gradoracle.oracle.cutting.lazy_moves import Indivisible
from gradoracle.oracle.evaluate import evaluate
from gradoracle.oracle.graph import Node
from gradoracle.oracle.tensor import Tensor
from gradoracle.oracle.tensor_ops import scatter_add
from gradoracle.oracle.tiers.plain import Plain


class SomeShares(graph.Share):
    """Only some of the right choices, so that a subject whom no weights explain may still be right."""


@dataclass(eq=False, repr=False)
class _Mixed(graph.Surrogate, Indivisible):
    source: Node
    group: np.ndarray


def mixed(x: Tensor, group: np.ndarray, evenly: bool) -> Tensor:
    """A flat x, whose derivatives are mixed in the same way. The reference is each group's mean, or else x itself.

    Those two are also listed as shares, for results that are computed from this one.
    """
    choices = SomeShares((2,), (), np.array([evenly, not evenly], float), np.zeros(2, np.intp), np.array([False, True]))
    weights, sizes = Tensor(x.dtype, choices), np.bincount(group)
    value = weights[0] * (scatter_add(x, group, len(sizes)) / sizes).take(group) + weights[1] * x
    result = with_backward(value, [x], lambda g, _: [mixed(g, group, evenly)]).re
    return Tensor(x.dtype, _Mixed(x.shape, (value.re,), lambda: result, x.re, group))


def is_mixture(node: Node, result: np.ndarray, allowed: np.ndarray) -> bool | None:
    """Whether some mixture gives the result. None unless the node only moves zeros and the elements of one `mixed`.

    `allowed` is each element's tolerance, and is infinite for one that is not judged.
    """
    ends = graph.walk([node], lambda own: () if isinstance(own, _Mixed) else own.inputs)
    mixes = [own for own in ends if isinstance(own, _Mixed)]
    if len(mixes) != 1 or (mix := mixes[0]).shape != mix.source.shape:
        return None
    numbers = graph.leaf(np.arange(1, mix.size + 1))
    (traced,) = graph.substituted([node], {mix: numbers})
    others = [own.data for own in graph.walk([traced]) if isinstance(own, graph.Leaf) and own is not numbers]
    has_shares = any(isinstance(own, graph.Share) for own in graph.walk([mix.source]))
    moves = all(own.only_moves or isinstance(own, graph.Move | graph.ScatterAdd) for own in graph.walk([traced]))
    if has_shares or not moves or any(data.any() for data in others):
        return None
    (counted,) = graph.substituted([node], {mix: graph.leaf(np.ones(mix.size))})
    found, terms, source = (array.reshape(-1) for array in evaluate([traced, counted, mix.source], Plain()))
    if terms.max() > 1 or not np.isfinite(source).all():
        return None
    result, allowed = result.reshape(-1), allowed.reshape(-1)
    judged = np.isfinite(allowed)
    if not (np.isfinite(result) & ((found > 0) | (np.abs(result) <= allowed)))[judged].all():
        return False
    judged &= found > 0
    places, result, allowed = found[judged].astype(np.intp) - 1, result[judged], allowed[judged]
    if np.bincount(places).max(initial=0) > 1:
        return None
    return all(_never_ahead(side * result - allowed, mix.group[places], side * source, mix.group) for side in (1, -1))


def _never_ahead(some: np.ndarray, group_of_some: np.ndarray, every: np.ndarray, group: np.ndarray) -> bool:
    """Whether in each group the largest of `some` add up to no more than as many of the largest of `every`."""
    order = np.lexsort((-some, group_of_some))
    some, own = some[order], group_of_some[order]
    begins, sizes = own.searchsorted(own), np.bincount(group)
    rivals = every[np.lexsort((-every, group))][(np.cumsum(sizes) - sizes)[own] + np.arange(len(own)) - begins]
    lead = np.concatenate([[0], np.cumsum(some - rivals, dtype=np.longdouble)])
    rounding = 8 * np.finfo(np.longdouble).eps * np.abs(lead).max()
    return bool((lead[1:] - lead[begins] <= rounding).all())
