"""Whether gradients belong to the subdifferential: is there one choice of shares that explains them all?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from gradoracle.oracle import graph
from gradoracle.oracle.comparison.compare import Truth, compare, truths
from gradoracle.oracle.evaluate import evaluate
from gradoracle.oracle.graph import Node, Share
from gradoracle.oracle.mixing import SomeShares, is_mixture
from gradoracle.oracle.pullback import pull_back
from gradoracle.oracle.tiers.plain import Plain

Membership = Literal["member", "outside", "unknown"]
Weights = list[np.ndarray]
"""One array for each share."""

_ROWS_PER_ROUND = 12
_MOST_ROWS = 600
_MANY = 2000
"""Weights. Fewer are searched by cutting planes alone."""
_MOST_WORK = 2 * 10**9
_SOLVER_TOLERANCE = 1e-6
"""Of the change that shares can make in an element; the solver resolves no more."""


def shares_in(nodes: Sequence[Node]) -> list[Share]:
    return [node for node in graph.walk(nodes) if isinstance(node, Share)]


def _with(nodes: Sequence[Node], shares: Sequence[Share], weights: Weights) -> list[Node]:
    return graph.substituted(nodes, {share: graph.leaf(w) for share, w in zip(shares, weights, strict=True)})


def _totals(share: Share) -> np.ndarray:
    return np.bincount(share.group, share.data)


def _scaled(share: Share, proportions: np.ndarray) -> np.ndarray:
    return proportions * (_totals(share) / np.bincount(share.group, proportions))[share.group]


def _random(shares: Sequence[Share]) -> Weights:
    rng = np.random.default_rng(0)
    return [_scaled(share, rng.uniform(0.1, 1.0, share.size)) for share in shares]


def resting_on_ties(nodes: Sequence[Node]) -> list[np.ndarray | None]:
    """For each node, the elements that another choice of shares would change; None if it has no shares."""
    tied = [node for node in nodes if shares_in([node])]
    shares = shares_in(tied)
    pairs = zip(evaluate(tied, Plain()), evaluate(_with(tied, shares, _random(shares)), Plain()), strict=True)
    changed = {
        node: ~np.isclose(a, b, rtol=1e-12, atol=0, equal_nan=True) for node, (a, b) in zip(tied, pairs, strict=True)
    }
    return [changed.get(node) for node in nodes]


def _habits(shares: Sequence[Share]) -> Iterator[Weights]:
    """What kernels usually do: all to the first, to the last or to the one taken, or the same to each."""
    yield [_scaled(share, np.diff(share.group, prepend=-1) != 0) for share in shares]
    yield [_scaled(share, np.diff(share.group, append=-1) != 0) for share in shares]
    yield [_scaled(share, share.taken) for share in shares]
    yield [_scaled(share, np.ones(share.size)) for share in shares]


def membership(
    nodes: Sequence[Node], known: Sequence[Truth], results: Sequence[np.ndarray], strict: bool
) -> Membership:
    shares = shares_in(nodes)
    if not shares:
        return "member" if all(compare(*pair).passes for pair in zip(known, results, strict=True)) else "outside"
    if any(isinstance(share, SomeShares) for share in shares):
        answers = list(map(_is_mixture, nodes, known, results))
        if None not in answers:
            return "member" if all(answers) else "outside"
    # A kernel's rounding errors follow its own shares, so budgets allow for the largest.
    widest = _with(nodes, shares, [_totals(share)[share.group] for share in shares])

    def under(weights: Weights) -> list[Truth]:
        found, _ = truths(
            _with(nodes, shares, weights), [t.dtype for t in known], known[0].precision, strict, budget_nodes=widest
        )
        return [
            replace(
                new,
                unjudged=new.unjudged | old.unjudged,
                exemptions=old.exemptions,
                budget=np.fmax(new.budget, old.budget),
            )
            for new, old in zip(found, known, strict=True)
        ]

    tried, habits = [], list(_habits(shares))
    many = sum(share.size for share in shares) > _MANY
    slopes = _sparse_slopes(nodes, shares) if many else None
    if slopes is not None:  # the nearest habit is then known without a reference for each
        gaps = _flat([np.nan_to_num(r - t.value) for r, t in zip(results, known, strict=True)])
        moves = (slopes @ (np.concatenate(habit) - _flat([share.data for share in shares])) for habit in habits)
        habits = [habits[int(np.argmin([np.nansum(np.abs(gaps - move)) for move in moves]))]]
    for weights in habits:
        candidate = under(weights)
        comparisons = [compare(*pair) for pair in zip(candidate, results, strict=True)]
        if all(comparison.passes for comparison in comparisons):
            return "member"
        if not all(np.isfinite(comparison.worst) for comparison in comparisons):
            return "outside"
        tried.append((sum(np.count_nonzero(c.used > 1) for c in comparisons), weights, candidate))
    misses, weights, candidate = min(tried, key=lambda attempt: attempt[0])
    if not misses:
        return "outside"
    answer = _search(nodes, shares, weights, candidate, results, slopes)
    return "unknown" if answer == "outside" and _has_other_choices(nodes, candidate, results) else answer


def _is_mixture(node: Node, truth: Truth, result: np.ndarray) -> bool | None:
    allowed = truth.budget + 2 * truth.roundoff * np.abs(np.nan_to_num(result, posinf=0.0, neginf=0.0))
    return is_mixture(node, result, np.where(truth.unjudged, np.inf, allowed))


def _sparse_slopes(nodes: Sequence[Node], shares: Sequence[Share]) -> Any:
    from gradoracle.oracle.comparison.sparse_ties import slopes_in_shares  # SciPy's solvers are slow to import

    return slopes_in_shares(nodes, shares)


def _flat(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([array.reshape(-1) for array in arrays])


def _has_other_choices(nodes: Sequence[Node], known: Sequence[Truth], results: Sequence[np.ndarray]) -> bool:
    """Whether every element out of budget rests on ties whose shares do not list all the right choices."""
    some = [share for share in shares_in(nodes) if isinstance(share, SomeShares)]
    if not some:
        return False
    # The listed choices may agree on an element by chance, so ask which elements read them at all.
    marked = evaluate(_with(nodes, some, [np.full(share.size, np.nan) for share in some]), Plain())
    tied = [np.isnan(x) | (own is not None and own) for x, own in zip(marked, resting_on_ties(nodes), strict=True)]
    return all(((compare(t, r).used <= 1) | free).all() for free, t, r in zip(tied, known, results, strict=True))


def _search(
    nodes: Sequence[Node],
    shares: Sequence[Share],
    start: Weights,
    known: Sequence[Truth],
    results: Sequence[np.ndarray],
    all_rows: Any = None,
) -> Membership:
    """Cutting planes: each element that is out of budget becomes a linear constraint on the shares.

    Given every element's constraint as a sparse matrix, they are solved at once.
    """
    joined = graph.concat([graph.reshape(node, (node.size,)) for node in nodes], 0)
    cuts = np.cumsum([share.size for share in shares])[:-1]
    origin = np.concatenate(start)
    offsets = np.cumsum([0, *(share.group[-1] + 1 for share in shares)])
    group = np.concatenate([share.group + offset for share, offset in zip(shares, offsets, strict=False)])

    def value(weights: np.ndarray) -> np.ndarray:
        return evaluate(_with([joined], shares, np.split(weights, cuts)), Plain())[0]

    def row(element: int) -> np.ndarray:
        one_hot = graph.leaf(np.arange(joined.size) == element)
        return np.concatenate(evaluate(graph.substituted(slopes, {seed: one_hot}), Plain()))

    with np.errstate(all="ignore"):
        base = value(origin)
        judged = [~t.unjudged & np.isfinite(t.value) & np.isfinite(r) for t, r in zip(known, results, strict=True)]
        residual = np.concatenate(
            [np.where(j, r - t.value, 0.0).reshape(-1) for j, t, r in zip(judged, known, results, strict=True)]
        )
        allowed = np.concatenate(
            [np.where(j, t.budget, np.inf).reshape(-1) for j, t in zip(judged, known, strict=True)]
        )
        probe = np.concatenate(_random(shares))
        probed = value(probe) - base
        allowed = allowed + 4 * _SOLVER_TOLERANCE * np.nan_to_num(np.abs(probed))
        if all_rows is not None and np.isfinite(all_rows.data).all():
            from gradoracle.oracle.comparison.sparse_ties import System

            allowed += _SOLVER_TOLERANCE * abs(all_rows).sum(1)
            solved = System(all_rows, residual + all_rows @ origin, allowed, group, origin).solve()
            if solved is not None:
                excess = np.abs(residual - (value(solved) - base)) - allowed - _SOLVER_TOLERANCE * abs(all_rows).sum(1)
                return "unknown" if (excess > 0).any() else "member"
            return "unknown" if (np.abs(all_rows @ (probe - origin) - probed) > allowed).any() else "outside"
        seed = graph.leaf(np.zeros(joined.size))
        slopes = _with(pull_back([(joined, seed)], shares, by_value=True), shares, start)
        most_rows = min(_MOST_ROWS, max(3 * _ROWS_PER_ROUND, _MOST_WORK // (graph.work(graph.walk(slopes)) + 10**5)))
        rows: dict[int, np.ndarray] = {}
        weights: np.ndarray | None = origin
        while weights is not None:
            excess = np.nan_to_num(np.abs(residual - (value(weights) - base)) / allowed)
            violated = [int(k) for k in np.argsort(-excess)[:_ROWS_PER_ROUND] if excess[k] > 1]
            if not violated:
                return "member"
            if len(rows) >= most_rows or all(k in rows for k in violated):
                return "unknown"
            for k in set(violated) - set(rows):
                rows[k] = row(k)
                allowed[k] += _SOLVER_TOLERANCE * np.abs(rows[k]).sum()
            matrix, elements = np.array(list(rows.values())), list(rows)
            if not np.isfinite(matrix).all():
                return "unknown"
            weights = _solve(matrix, residual[elements], allowed[elements], origin, group)
        # No solution convicts only if the elements really are linear in the shares.
        linear = np.abs(matrix @ (probe - origin) - probed[elements]) <= allowed[elements]
    return "outside" if linear.all() else "unknown"


def _solve(
    matrix: np.ndarray, residual: np.ndarray, allowed: np.ndarray, origin: np.ndarray, group: np.ndarray
) -> np.ndarray | None:
    """The weights that leave the smallest share of any budget used; None if even that is more than all of it."""
    from scipy import optimize, sparse

    movable = matrix.any(axis=1)
    if (np.abs(residual) > allowed)[~movable].any():
        return None
    free = np.flatnonzero(np.isin(group, group[matrix.any(axis=0)]))
    scaled, target = matrix[movable][:, free] / allowed[movable, None], residual[movable] / allowed[movable]
    local = np.unique(group[free], return_inverse=True)[1]
    sums = sparse.csr_array((np.ones(len(free)), (local, np.arange(len(free)))), shape=(local.max() + 1, len(free) + 1))
    solution = optimize.linprog(
        np.append(np.zeros(len(free)), 1.0),
        np.hstack([np.vstack([scaled, -scaled]), -np.ones((2 * len(target), 1))]),
        np.concatenate([target, -target]),
        sums,
        np.zeros(sums.shape[0]),
        [*((-w, None) for w in origin[free]), (0, None)],
    )
    if not solution.success:
        return origin
    weights = origin.copy()
    weights[free] += solution.x[:-1]
    return weights if solution.fun <= 1 else None
