"""A tensor of a case, between parsing and evaluation: its data are drawn when its domain is known."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from gradoracle.adapters.case import TensorSpec, substitute
from gradoracle.oracle import dtypes
from gradoracle.oracle.domains import REAL, Domain
from gradoracle.oracle.operator import Call
from gradoracle.oracle.tiling import drawn


@dataclass(eq=False, repr=False)
class Slot:
    spec: TensorSpec
    rng: Callable[[], np.random.Generator] = lambda: np.random.default_rng(0)
    held: np.ndarray | None = None
    """The user's own values, or those already drawn."""
    name: str = ""
    domain: Callable[[], Domain] = lambda: REAL
    """Only while the data are drawn. Later, ask `Problem.domain`."""
    source: Callable[[], np.ndarray] | None = None
    """Computes the values of a tensor that is not drawn, such as a node of a graph, if a binding reads them."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.spec.shape

    @property
    def ndim(self) -> int:
        return len(self.spec.shape)

    @property
    def size(self) -> int:
        return self.spec.size

    @property
    def dtype(self) -> str:
        return self.spec.dtype

    @property
    def data(self) -> np.ndarray:
        """Drawn from the operator's domain for it. A binding runs before that is known, and uses `read`."""
        return self.held if self.held is not None else self.read(self.domain())

    def read(self, domain: Domain) -> np.ndarray:
        """The data, drawn from `domain` unless the case gives them."""
        if self.held is None:
            source = self.source
            self.held = (
                dtypes.rounded(source(), self.dtype) if source else drawn(domain, self.rng(), self.shape, self.dtype)
            )
        return self.held

    def __repr__(self) -> str:
        return f"a {self.dtype} tensor of shape {list(self.shape)}"


def domains_in(call: Call) -> dict[Slot, Callable[[], Domain]]:
    """Of the slots that the operator gets. One that is passed twice has its last parameter's."""
    found: dict[Slot, Callable[[], Domain]] = {}
    for parameter, value in call.arguments.items():
        slots: list[Slot] = []
        substitute(value, Slot, slots.append)
        found |= dict.fromkeys(slots, partial(call.operator.domain, parameter, call.arguments))
    return found
