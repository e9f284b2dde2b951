"""A long loop as one node, for estimated references. Unrolled, a recurrent layer has hundreds of thousands of nodes.

The loop's body is one small graph, which runs once for each time. The adjoint is a scan too, of the body's pull-back.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from gradoracle.oracle import graph
from gradoracle.oracle.budget.inexact import inexact
from gradoracle.oracle.budget.listing import listed
from gradoracle.oracle.budget.precision import Precision
from gradoracle.oracle.budget.rounding import Job, RunningError, on_numpy
from gradoracle.oracle.context import setting
from gradoracle.oracle.errors import NotCovered
from gradoracle.oracle.evaluate import Plan
from gradoracle.oracle.graph import Node
from gradoracle.oracle.pullback import pull_back
from gradoracle.oracle.scalar.formula import ADD
from gradoracle.oracle.tiers.plain import Plain

Body = Callable[..., Node]
"""The next state [row, width], from one time's input, the state, and the constants. It treats each row alone."""

MOST_UNROLLED = 24
"""Times."""

_allow: ContextVar[Sequence[str] | None] = ContextVar("allow", default=None)


@contextlib.contextmanager
def scanning(allow: Sequence[str]) -> Iterator[None]:
    """Within it, formulas make long loops scans. `allow` has the declared precisions."""
    with setting(_allow, allow):
        yield


def is_scanned(times: int) -> bool:
    return times > MOST_UNROLLED and _allow.get() is not None


def scan(body: Body, inputs: Node, state: Node, constants: Sequence[Node], dtype: str) -> Node:
    """The state after each time, as [time, row, width]. `inputs` is [time, row, feature]."""
    return _scanned(Scan(body, Precision.of([dtype], _allow.get() or ())), inputs, state, constants)


def is_scan(node: Node) -> bool:
    return isinstance(node, graph.Custom) and isinstance(node.primitive, Scan)


@dataclass(frozen=True, eq=False)
class Scan(graph.Primitive):
    body: Body
    precision: Precision

    def exact(self, *operands: np.ndarray) -> np.ndarray:
        raise NotCovered("a scan has no certified reference")

    def estimate(self, *operands: np.ndarray) -> np.ndarray:
        inputs, state, *constants = operands
        leaves = list(map(graph.leaf, (inputs[0], state, *constants)))
        plan, states = Plan([self.body(*leaves)], known=set(leaves)), np.empty((len(inputs), *state.shape))
        for time, x in enumerate(inputs):
            (state,) = plan.run(Plain(), dict(zip(leaves, (x, state, *constants), strict=True)))
            states[time] = state
        return states

    def error(self, result: np.ndarray, operands: Sequence[np.ndarray], errors: Sequence[np.ndarray]) -> np.ndarray:
        dtype, unit = self.precision.dtype, self.precision.roundoff
        # The listing reads these buffers, which are filled anew for each time.
        x, x_scale, state, scale = (np.array(part) for part in (operands[0][0], errors[0][0], operands[1], errors[1]))
        constants = [
            graph.leaf(value)
            if (error <= 1.01 * np.abs(value)).all()
            else inexact(graph.leaf(value), error * unit, dtype)
            for value, error in zip(operands[2:], errors[2:], strict=True)
        ]
        varying = inexact(graph.leaf(x), x_scale, dtype), inexact(graph.leaf(state), scale, dtype)
        listing = listed([self.body(*varying, *constants)], self.precision)
        job, found = Job.of(listing), np.empty(result.shape)

        def next_scale(running: RunningError) -> np.ndarray:
            return running.scale(running.run(listing.arrays)[0][0], listing.outputs[0], dtype)

        scale *= unit
        for time in range(len(result)):
            x[...], x_scale[...] = operands[0][time], errors[0][time] * unit
            found[time] = scale[...] = on_numpy(job, next_scale)
            state[...] = result[time]
        return found / unit

    def pull_back(self, result: Node, cotangent: Node) -> Sequence[Node | None]:
        inputs, first, *constants = result.inputs
        (times, rows, features), width = inputs.shape, first.shape[1]
        backwards = np.arange(times)[::-1]

        def adjoint(joined: Node, later: Node, *constants: Node) -> Node:
            x, state, own = (_columns(joined, *ends) for ends in ((0, features), (features, width), (-width, width)))
            return graph.mapped(ADD, own, self._pulled_back([x, state, *constants], later)[1])

        def at(node: Node, index: np.ndarray) -> Node:
            return graph.take(node, index, 0)

        last = graph.reshape(at(cotangent, backwards[:1]), first.shape)
        joined = graph.concat([at(inputs, backwards[:-1]), at(result, backwards[1:]), at(cotangent, backwards[1:])], 2)
        earlier = _scanned(Scan(adjoint, self.precision), joined, last, constants)
        arriving = at(graph.concat([graph.reshape(last, (1, rows, width)), earlier], 0), backwards)
        before = graph.concat([graph.reshape(first, (1, rows, width)), at(result, np.arange(times - 1))], 0)
        # With every state and its cotangent known, all the times are rows of one call of the body.
        x, states, weights = (graph.reshape(node, (times * rows, node.shape[2])) for node in (inputs, before, arriving))
        by_inputs, by_states, *by_constants = self._pulled_back([x, states, *constants], weights)
        return [graph.reshape(by_inputs, inputs.shape), at(by_states, np.arange(rows)), *by_constants]

    def _pulled_back(self, arguments: Sequence[Node], cotangent: Node) -> list[Node]:
        """The body is differentiated in stand-ins. A kernel's side at a kink is then left to the budget."""
        leaves = [graph.leaf(np.broadcast_to(1.0, node.shape)) for node in (*arguments, cotangent)]
        result = self.body(*leaves[:-1])
        for node in graph.walk([result]):
            if isinstance(node, graph.Map):
                node.kinks_settled = True
        gradients = pull_back([(result, leaves[-1])], leaves[:-1])
        return graph.substituted(gradients, dict(zip(leaves, (*arguments, cotangent), strict=True)))


def _scanned(primitive: Scan, inputs: Node, state: Node, constants: Sequence[Node]) -> Node:
    return graph.Custom((inputs.shape[0], *state.shape), (inputs, state, *constants), primitive)


def _columns(node: Node, start: int, count: int) -> Node:
    return graph.take(node, np.arange(count) + start % node.shape[1], 1)
