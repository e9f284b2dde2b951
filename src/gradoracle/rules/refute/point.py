"""One set of data for a scenario, and the true gradients there as graphs."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import sympy

from gradoracle.adapters.case import TensorSpec, substitute
from gradoracle.adapters.slot import Slot
from gradoracle.oracle import dtypes, graph
from gradoracle.oracle.domains import Reals
from gradoracle.oracle.graph import Node
from gradoracle.oracle.operator import Convention, Output
from gradoracle.oracle.pullback import pull_back
from gradoracle.oracle.scalar.formula import DIVIDE
from gradoracle.oracle.tensor import Tensor, apply, constant
from gradoracle.problem import Problem
from gradoracle.rules.refute.scenarios import Scenario
from gradoracle.rules.roles import COTANGENT, OUT, Role, Roles, spelling
from gradoracle.rules.rule import Unreadable
from gradoracle.rules.symbolic import Reading
from gradoracle.rules.targets.kernel import specs_in
from gradoracle.rules.targets.target import Target

_WEIGHTS = Reals(usual=(-1.0, 1.5), gap=0.2)


class Key(NamedTuple):
    """One real tensor: a role may stand for a list of them."""

    role: Role
    position: int
    """Among the call's tensors, or among its results."""
    part: int = 0
    """1 for the imaginary part of a complex tensor."""

    def as_(self, role: Role) -> "Key":
        return self._replace(role=role)


@dataclass(frozen=True, eq=False)
class Point:
    target: Target
    roles: Roles
    scenario: Scenario
    given: Mapping[Key, np.ndarray]
    """The data that are not drawn."""
    seed: int = 0
    convention: Convention | None = None
    """A documented reading of the operator, in place of its definition."""

    def with_data(self, changes: Mapping[Key, np.ndarray]) -> "Point":
        return Point(self.target, self.roles, self.scenario, {**self.data, **changes}, self.seed)

    @cached_property
    def line(self) -> str:
        return self.target.line(self.scenario.arguments)

    @cached_property
    def is_elementwise(self) -> bool:
        return self.target.formula is not None and len(set(self.scenario.shapes)) == 1 and not self.scenario.is_complex

    @cached_property
    def inputs(self) -> list[Key]:
        arguments = self.scenario.arguments
        specs = [(name, spec) for name in arguments for spec in specs_in(arguments[name])]
        return [
            Key(Role("input", name), s.position, part)
            for name, s in specs
            for part in range(1 + ("complex" in s.dtype))
        ]

    @cached_property
    def problem(self) -> Problem:
        given: dict[int, Any] = {}
        for key in (key for key in self.inputs if key in self.given):
            given[key.position] = given[key.position] + 1j * self.given[key] if key.part else self.given[key]
        if self.target.formula and len(given) < len(self.scenario.shapes):
            # Short numbers make a counterexample that can be checked by hand.
            slots = self.target.problem(self.scenario.arguments, self.seed).slots
            given = {k: _short(slot.data) for k, slot in enumerate(slots)} | given
        problem = self.target.problem(self.scenario.arguments, self.seed, given)
        return (self.convention and problem.read_as(self.convention)) or problem

    @cached_property
    def varied(self) -> list[Key]:
        return [key for key in self.inputs if dtypes.is_floating(self.problem.inputs[key.position].dtype)]

    def domain(self, key: Key) -> Reals | None:
        domain = self.problem.domain(self.problem.slots[key.position])
        return domain if isinstance(domain, Reals) and key in self.varied else None

    @cached_property
    def attributes(self) -> dict[str, Tensor]:
        """The real attributes that the rule takes, as leaves, so that a proof can treat them as unknowns."""
        values = {name: self.scenario.arguments[name] for name in self.roles.taken("attribute") if self.target.formula}
        return {name: constant(value, "float64") for name, value in values.items() if isinstance(value, float)}

    @cached_property
    def results(self) -> list[Output | None]:
        return self.target.results(self.scenario.arguments, self.problem)

    @cached_property
    def outs(self) -> dict[int, Tensor]:
        """The results that take a cotangent. For a forward rule, all of them."""
        operator, arguments = self.problem.call
        is_plain = self.target.formula and not self.scenario.is_complex and not getattr(operator, "arrangement", None)
        # Under Torch's names an operator may follow another convention than its arguments show.
        is_plain = is_plain and (self.target.binding.api.startswith("paddle.") or not self.problem.conventions)
        if is_plain and operator.formula and tuple(arguments) == operator.formula.names:
            items = substitute(arguments, Slot, lambda slot: self.problem.inputs[slot.spec.position])
            for name, leaf in self.attributes.items():
                value = self.scenario.arguments[name]
                twins = [key for key in items if items[key] is value]
                if twins:
                    items[name if name in twins else twins[0]] = leaf
            if all(item is not None for item in items.values()):
                return {0: apply(operator.formula, *items.values())}
        found = {k: output for k, output in enumerate(self.results) if output}
        smooth = {k for k, output in found.items() if output.differentiable and dtypes.is_floating(output.tensor.dtype)}
        return {k: output.tensor for k, output in found.items() if k in smooth or self.roles.order == 0}

    @cached_property
    def out_parts(self) -> dict[Key, Node]:
        return {Key(OUT, k, part): node for k, out in self.outs.items() for part, node in enumerate(out.parts)}

    def keys(self, role: Role, many: bool = False) -> Any:
        """A key, a list of keys for a list of tensors, or None where the call has no such tensor."""
        about = role.of if role.kind == "weight" else role
        if about not in (OUT, COTANGENT):
            value = self.scenario.arguments.get(about.of)
            found = substitute(value, TensorSpec, lambda spec: Key(role, spec.position))
            return list(found) if type(found) is tuple else found if specs_in(value) else None
        if len(self.outs) != 1 and not many:
            raise Unreadable(f"{self.target.binding.api} has {len(self.outs)} differentiable results, not one")
        return [Key(role, k) for k in self.outs] if many else Key(role, next(iter(self.outs)))

    @cached_property
    def data(self) -> dict[Key, np.ndarray]:
        """Of the inputs and of every weight."""
        found = {key: self.problem.slots[key.position].data for key in self.inputs}
        found |= {key: data.imag if key.part else data.real for key, data in found.items() if data.dtype.kind == "c"}
        weights = [[], [COTANGENT], [COTANGENT], [COTANGENT, Role("weight", COTANGENT), Role("weight", OUT)]]
        shapes = {key.as_(role): n.shape for role in weights[self.roles.order] for key, n in self.out_parts.items()}
        for key in self.varied:
            for role in (Role("direction", key.role.of), Role("weight", key.role))[: max(self.roles.order - 1, 0)]:
                shapes[key.as_(role)] = found[key].shape
        rng = np.random.default_rng(self.seed)
        drawn = {key: _short(_WEIGHTS.draw(rng, shape, "float64")) for key, shape in shapes.items()}
        return found | {key: self.given.get(key, data) for key, data in drawn.items()}

    @cached_property
    def leaves(self) -> dict[Key, Node]:
        inputs = {key: self.problem.inputs[key.position].parts[key.part] for key in self.inputs}
        return {key: inputs.get(key) or graph.leaf(data) for key, data in self.data.items()}

    def name(self, key: Key) -> str:
        """As the rule spells it."""
        own = next((name for name, role in self.roles.given.items() if role == key.role), None)
        siblings = [other.position for other in self.data if other.role == key.role and not other.part]
        index = f"[{siblings.index(key.position)}]" if len(siblings) > 1 else ""
        part = (".real", ".imag")[key.part] if self.is_complex(key) else ""
        return (own or spelling(key.role, self.roles.order)) + index + part

    def is_complex(self, key: Key) -> bool:
        about = key.role.of if key.role.kind == "weight" else key.role
        return (self.outs if about in (OUT, COTANGENT) else self.problem.inputs)[key.position].is_complex

    def node(self, key: Key) -> Node:
        if key.role.kind == "gradient":
            return self._first[key.as_(Role("input", key.role.of))]
        return self.out_parts[key] if key.role == OUT else self.leaves[key]

    def tensor(self, key: Key) -> Tensor:
        """The whole tensor that this is the real part of."""
        if self.is_complex(key):
            return Tensor("complex128", self.node(key), self.node(key._replace(part=1)))
        if key in self.inputs and key not in self.varied:
            return self.problem.inputs[key.position]
        return Tensor(self.scenario.dtype, self.node(key))

    def _gradients(self, seeds: list[tuple[Node, Node]], keys: list[Key]) -> dict[Key, Node]:
        return dict(zip(keys, pull_back(seeds, [self.leaves[key] for key in keys]), strict=True))

    def through_out(self, cotangents: Mapping[Key, Node]) -> dict[Key, Node]:
        """What gradients with respect to the results add to those of the inputs."""
        return self._gradients([(self.out_parts[key], g) for key, g in cotangents.items()], self.varied)

    @cached_property
    def _first(self) -> dict[Key, Node]:
        return self.through_out({key: self.leaves[key.as_(COTANGENT)] for key in self.out_parts})

    @cached_property
    def slopes(self) -> dict[Key, Node]:
        """Of a pointwise operator."""
        return self.through_out({key: graph.broadcast(graph.leaf(1), out.shape) for key, out in self.out_parts.items()})

    def truth(self, present: Collection[Role]) -> dict[Key, Node]:
        """The gradient with respect to each tensor. An incoming gradient that is not present is zero."""
        if self.roles.order == 0:
            return self.out_parts
        cotangents = [key.as_(COTANGENT) for key in self.out_parts]
        live = COTANGENT in present
        if self.roles.order == 1:
            return self._first if live else self._gradients([], self.varied)
        directions = {key: key.as_(Role("direction", key.role.of)) for key in self.varied}
        first = self._first
        seeds = [(first[key], self.leaves[v]) for key, v in directions.items() if v.role in present]
        found = self._gradients(seeds, [*self.varied, *cotangents])
        if self.roles.order == 3:
            found = self._gradients(self._third_seeds(found, present), [*found, *directions.values()])
        if live:
            return found
        zeros = {self.leaves[key]: graph.zeros(self.leaves[key].shape) for key in cotangents}
        return dict(zip(found, graph.substituted(list(found.values()), zeros), strict=True))

    def _third_seeds(self, second: dict[Key, Node], present: Collection[Role]) -> list[tuple[Node, Node]]:
        results = dict(second)
        if Role("weight", OUT) in self.roles.given.values():
            if not self.is_elementwise or len(self.varied) != 1:
                raise Unreadable("a third order in terms of `out` is defined only for a function of one variable")
            (x,) = self.varied
            results[Key(OUT, 0)] = graph.mapped(DIVIDE, results.pop(x), self.slopes[x])
        weights = {key: key.as_(Role("weight", key.role)) for key in results}
        return [(results[key], self.leaves[w]) for key, w in weights.items() if w.role in present]

    def reading(self, free: Collection[str]) -> tuple[Reading, dict[Key, sympy.Symbol]]:
        """Tensors and the `free` attributes are unknowns, named as the rule names them."""
        symbols = {key: sympy.Symbol(self.name(key), real=True) for key in self.leaves}
        named: dict[Node, sympy.Expr] = {self.leaves[key]: symbol for key, symbol in symbols.items()}
        named |= {leaf.re: sympy.Symbol(name, real=True) for name, leaf in self.attributes.items() if name in free}
        own = {node.formula for node in graph.walk([self.outs[0].re]) if isinstance(node, graph.Map)}
        forward = set(graph.walk([self.outs[0].re]))

        def written(node: Node) -> bool:
            """By the rule, and not by the operator or its derivatives."""
            return not (node in forward or (isinstance(node, graph.Map) and node.wrt and node.formula in own))

        return Reading(named, self.outs[0].shape, written), symbols


def _short(data: np.ndarray) -> np.ndarray:
    rounded = np.round(data, 3) if data.dtype.kind in "fc" else data
    return np.asarray(np.where(rounded == 0, data, rounded))
