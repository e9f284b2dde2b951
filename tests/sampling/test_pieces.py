"""A sum whose terms are computed in pieces has the reference and the budget of the whole case."""

import numpy as np
import pytest

from gradoracle.cases.build import prepare
from gradoracle.judging.expected import expected_of
from gradoracle.oracle import graph
from gradoracle.oracle.cutting import pieces
from gradoracle.oracle.quantity import Quantity
from gradoracle.records import Request
from gradoracle.sampling.problem import deferred, sampled
from walk import in_dtype, line_of

OUT = Quantity("out", 0)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "LARGEST_WHOLE", 500)
    monkeypatch.setattr(pieces, "PIECE", 400)


def has_pieces(node):
    return any(isinstance(own, graph.Pieces) for own in graph.walk([node]))


@pytest.mark.parametrize(
    "call",
    [
        "F.cross_entropy(f[37,90], i[37])",
        "F.cross_entropy(f[3,13,90], i[3,13], label_smoothing=0.1)",
        "F.cross_entropy(f[37,90], f[37,90], soft_label=True, reduction='sum')",
        "F.cosine_embedding_loss(f[37,90], f[37,90], i[37])",
    ],
)
def test_pieces_change_neither_the_reference_nor_the_budget(call):
    request = Request(in_dtype(line_of(call), "float32"), 0)
    problem = sampled(deferred(request))
    assert has_pieces(problem.nodes[OUT])
    ours, whole = (expected_of(each).floating[OUT] for each in (problem, prepare(request)))
    np.testing.assert_allclose(ours.value, whole.value, rtol=1e-13)
    np.testing.assert_allclose(ours.budget, whole.budget, rtol=0.05)


@pytest.mark.parametrize("shared", [False, True])
def test_terms_that_share_a_rounding_are_not_cut_apart(shared):
    x = graph.leaf(np.random.default_rng(0).normal(size=(1, 30, 90)))
    scales = graph.cumsum(graph.leaf(np.ones((1, 1 if shared else 30, 90))), 2)
    rows = graph.matmul(graph.reshape(x, (30, 1, 90)), graph.reshape(graph.broadcast(scales, x.shape), (30, 90, 1)))
    (total,) = pieces.in_pieces([graph.total(rows, [0])])
    assert any(isinstance(node, graph.Custom) for node in graph.walk([total])) != shared
