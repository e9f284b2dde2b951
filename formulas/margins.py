"""Hinge losses: a sample costs nothing once it is on the right side by a margin."""

import numpy as np

from gradoracle.formulas.activations import relu
from gradoracle.formulas.arithmetic import minimum
from gradoracle.formulas.catalogue import operator
from gradoracle.formulas.classification import class_numbers, classes_of
from gradoracle.formulas.losses import SIGNS, reduced, require_alike
from gradoracle.formulas.norms import pairwise_distance
from gradoracle.formulas.shared.algorithms import SUM_LESS_OWN
from gradoracle.oracle.deferred.lazy import as_data
from gradoracle.oracle.domains import POSITIVE, Drawn
from gradoracle.oracle.errors import require
from gradoracle.oracle.operator import convention, follows
from gradoracle.oracle.resources.limits import require_room
from gradoracle.oracle.tensor import Tensor, values
from gradoracle.oracle.tensor_ops import take_along, total, where
from gradoracle.oracle.tiers.interface import Shape

_TORCH_GUARD = float(np.float32(1e-12))  # in every dtype


def _similar(label: Tensor) -> np.ndarray:
    require(np.all(np.abs(values(label)) == 1), "each label must be 1 or -1")
    return as_data(values(label) == 1)


@operator(label=SIGNS)
def margin_ranking_loss(
    input: Tensor, other: Tensor, label: Tensor, margin: float = 0.0, reduction: str = "mean"
) -> Tensor:
    return reduced(relu(margin - label * (input - other)), reduction)


@operator(label=SIGNS)
def hinge_embedding_loss(input: Tensor, label: Tensor, margin: float = 1.0, reduction: str = "mean") -> Tensor:
    return reduced(where(_similar(label), input, relu(margin - input)), reduction)


@operator(label=SIGNS)
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, label: Tensor, margin: float = 0, reduction: str = "mean"
) -> Tensor:
    require_alike(input1, input2)
    require(input1.ndim in (1, 2) and label.ndim == 1, "the inputs must be vectors or matrices, and the label a vector")
    guard = _TORCH_GUARD if convention("1e-12 is added to each squared norm, not 1e-11", of="torch") else 1e-11
    cosine = total(input1 * input2, -1) / ((total(input1**2, -1) + guard) * (total(input2**2, -1) + guard)) ** 0.5
    return reduced(where(_similar(label), 1 - cosine, relu(cosine - margin)), reduction)


@operator()
def triplet_margin_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    epsilon: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    require_alike(input, positive, negative)
    require(margin >= 0, f"the margin must not be negative, and is {margin}")
    far = pairwise_distance(input, negative, p, epsilon)
    if swap:
        far = minimum(far, pairwise_distance(positive, negative, p, epsilon))
    return reduced(relu(pairwise_distance(input, positive, p, epsilon) - far + margin), reduction)


@operator(label=lambda input: classes_of(input), weight=POSITIVE)
def multi_margin_loss(
    input: Tensor,
    label: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    require(input.ndim == 2 and label.size == input.shape[0], "the input must be a matrix with a label for each row")
    require(weight is None or weight.size == input.shape[1], "each class needs a weight")
    require(0 < p < np.inf, f"the power must be positive and finite, not {p}")
    index = class_numbers(label.reshape((label.size, 1)), input.shape[1])[0]
    hinges = relu(margin - take_along(input, index, 1) + input) ** p
    if follows(SUM_LESS_OWN):
        loss = (total(hinges, 1) - take_along(hinges, index, 1).flat()) / input.shape[1]
    else:
        loss = total(where(index == np.arange(input.shape[1]), 0, hinges), 1) / input.shape[1]
    return reduced(loss if weight is None else loss * weight.flat().take(index.reshape(-1)), reduction)


def _label_sets(rng: np.random.Generator, shape: Shape, dtype: str) -> np.ndarray:
    if len(shape) != 2:
        return np.zeros(shape)
    ends = rng.integers(1, max(shape[1], 2), (shape[0], 1))
    return np.where(np.arange(shape[1]) < ends, np.argsort(rng.random(shape)), -1)


@operator(label=Drawn(_label_sets))
def multi_label_margin_loss(input: Tensor, label: Tensor, reduction: str = "mean") -> Tensor:
    """A row of labels lists the sample's classes, up to the first -1. Each should beat every other class by 1."""
    require_alike(input, label)
    require(input.ndim == 2, "the input must be a matrix")
    require_room((*input.shape, input.shape[1]))
    index, given = class_numbers(label, input.shape[1], -1)
    listed = np.logical_and.accumulate(given, axis=1)[..., None]
    others = ~(listed & (index[..., None] == np.arange(input.shape[1]))).any(axis=1, keepdims=True)
    hinges = relu(1 - take_along(input, index, 1).unsqueeze(-1) + input.unsqueeze(1))
    return reduced(total(where(listed & others, hinges, 0), (1, 2)) / input.shape[1], reduction)
