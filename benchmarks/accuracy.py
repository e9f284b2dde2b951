"""Counts the misrounded references of every pointwise operator, against mpmath: `python -m benchmarks.accuracy`.

mpmath evaluates sympy's plain derivative of each definition, so it shares no stable form, graph or tier with the
reference. Beside the count stand the worst float64 errors of Torch, Paddle and jax.grad on the same points.
"""

import argparse
import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import mpmath
import numpy as np
import sympy

from gradoracle.adapters.paddle.binding import bindings
from gradoracle.adapters.subjects.job import Subject
from gradoracle.adapters.subjects.process import ProcessSubject
from gradoracle.adapters.subjects.spec import default_subjects
from gradoracle.cases.build import prepare
from gradoracle.hunt.probe import Probe
from gradoracle.oracle import dtypes
from gradoracle.oracle.domains import Reals
from gradoracle.oracle.quantity import Quantity
from gradoracle.oracle.scalar import functions
from gradoracle.problem import Problem
from gradoracle.records import Request
from gradoracle.references.values import reference_of

PAGE = Path(__file__).parents[1] / "docs/accuracy.md"
BITS = (130, 700, 3500)
"""The plain derivative cancels in the tails, so mpmath gets more bits until it agrees, or has had them all."""
_JAX_NAMES = {
    "lgamma": "gammaln",
    "softsign": "soft_sign",
    "hardswish": "hard_swish",
    "gelu_tanh": "gelu",
    "pow": "power",
}


@dataclass(frozen=True)
class Row:
    operator: str
    compared: list[int]
    misrounded: list[int]
    worst: dict[str, list[float | None]]
    """None where there is no such function or order, and NaN where the subject hangs."""


def pointwise_cases() -> Iterator[Problem]:
    """One example of each operator that is a formula of its real tensors, with numbers for its other parameters."""
    seen = set()
    for line in (line for binding in bindings().values() for line in binding.examples):
        problem = prepare(Request(line, 2, 0, "ones", "ones"))
        operator = problem.call.operator
        if operator.formula and operator.name not in seen:
            fits = (
                list(problem.call.arguments) == list(operator.formula.names)
                and None not in problem.call.arguments.values()
            )
            if fits and all(s.dtype == "float64" and isinstance(problem.domain(s), Reals) for s in problem.slots):
                seen.add(operator.name)
                yield problem


def points(domain: Any, count: int, rng: np.random.Generator) -> np.ndarray:
    """Half ordinary; the rest in the tails, huge, tiny, subnormal, and next to the domain's ends and to integers."""
    edge = count // 10

    def signed(sizes: np.ndarray) -> np.ndarray:
        return sizes * rng.choice([-1, 1], len(sizes))

    ends = [end for end in (domain.low, domain.high) if math.isfinite(end)] or [-2, -1, 1, 2]
    special = np.concatenate(
        [
            rng.uniform(-750, 750, edge),
            rng.uniform(-40, 40, edge),
            signed(10 ** rng.uniform(3, 20, edge // 2)),
            signed(10 ** rng.uniform(-300, -1, edge)),
            signed(10 ** rng.uniform(-323, -308, edge // 2)),
            rng.choice(ends, edge) + signed(2 ** rng.uniform(-52, -3, edge)),
        ]
    )
    special = special[(domain.low < special) & (special < domain.high)]
    return rng.permutation(np.concatenate([special, domain.draw(rng, (count - len(special),), "float64")]))


def nearest(value: Any) -> float:
    """float(mpf) rounds a subnormal twice."""
    value = mpmath.mpmathify(value)
    if not isinstance(value, mpmath.mpf):
        return math.nan
    if not mpmath.isfinite(value) or abs(value) > 1e-300:
        return float(value)
    return float(int(value.man) * Fraction(2) ** max(int(value.exp), -20000)) * (-1 if value < 0 else 1)


def _polygamma(order: int, x: Any) -> Any:
    """By reflection on the negative axis, which mpmath would walk in steps of one."""
    if x > 0:
        return mpmath.psi(order, x)
    cot = mpmath.cospi(x) / mpmath.sinpi(x)
    slope = (cot, -(1 + cot**2), 2 * cot * (1 + cot**2))[order]
    return (-1) ** order * mpmath.psi(order, 1 - x) - mpmath.pi ** (order + 1) * slope


def _upper_gamma(order: int, a: Any, y: Any) -> Any:
    """∂ⁿQ/∂aⁿ, by differences at raised precision."""
    step = a * mpmath.ldexp(1, -mpmath.mp.prec // 2)

    def upper(s: Any) -> Any:
        with mpmath.extraprec(80):  # for the subtraction; mpmath's own upper function is far slower
            return 1 - y**s * mpmath.exp(-y) * mpmath.hyp1f1(1, s + 1, y) * mpmath.rgamma(s + 1)

    return mpmath.diff(upper, a, order, h=step)


def _classical(expression: sympy.Expr) -> sympy.Expr:
    """Sympy's own spelling of the incomplete gamma function's derivatives is a Meijer G, which is far slower."""
    special = tuple(entry.function for entry in functions.SPECIAL.values())
    named = expression.replace(lambda e: isinstance(e, special), lambda e: sympy.Function(f"mp_{e.func}")(*e.args))
    return functions.classical(named)


def independent(problem: Problem) -> list[Callable[..., Any]]:
    """The value, and what grad.x and grad2.x are when cotangents and directions are ones."""
    formula = problem.call.operator.formula
    assert formula is not None
    symbols = dict(zip(formula.names, formula.symbols, strict=True))
    numbers = {
        symbols[name]: sympy.Rational(v) for name, v in problem.call.arguments.items() if isinstance(v, int | float)
    }
    variables = [symbol for symbol in formula.symbols if symbol not in numbers]
    value = formula.branched.xreplace(numbers)
    first = value.diff(variables[0])
    names = {"polygamma": _polygamma, "sinpi": mpmath.sinpi, "cospi": mpmath.cospi, "isnan": lambda x: 0}
    names |= {f"mp_gammaincc{'_a' * order}": functools.partial(_upper_gamma, order) for order in range(3)}
    return [
        sympy.lambdify(variables, _classical(expression), [names, "mpmath"], cse=False)
        for expression in (value, first, sum(first.diff(v) for v in variables))
    ]


def agrees(function: Callable[..., Any], point: Sequence[float], ours: float) -> bool | None:
    """None where mpmath has no real value."""
    theirs = math.nan
    for bits in BITS:
        with mpmath.workprec(bits), contextlib.suppress(ZeroDivisionError, ValueError, OverflowError, TypeError):
            theirs = nearest(function(*map(mpmath.mpf, point)))
            if theirs == ours:
                return True
    return None if math.isnan(theirs) else False


def worst_ulp(found: np.ndarray | None, truth: np.ndarray, counted: np.ndarray) -> float | None:
    if found is None:
        return None if truth[counted].any() else 0.0
    counted = counted & np.isfinite(truth) & ((truth == 0) | (np.abs(truth) > dtypes.smallest_normal("float64")))
    with np.errstate(all="ignore"):
        ulps = np.abs(found - truth) / dtypes.ulp(truth, "float64")
    return float(np.nan_to_num(ulps[counted & (truth != 0)], nan=np.inf, posinf=np.inf).max(initial=0))


def by_jax(problem: Problem) -> list[np.ndarray | None]:
    """JAX's own function of this name, if it has one with the same meaning."""
    import jax

    name, arguments = problem.call.operator.name, problem.call.arguments
    homes = (jax.numpy, jax.nn, jax.scipy.special, jax.lax)
    function = next((getattr(h, n) for n in (_JAX_NAMES.get(name, name),) for h in homes if hasattr(h, n)), None)
    defaults = problem.call.operator.signature.parameters
    tuned = any(isinstance(v, int | float) and v != defaults[k].default for k, v in arguments.items())
    if function is None or tuned or name in ("softplus", "ldexp"):  # no threshold there, and no real exponent
        return [None] * 3
    function = functools.partial(function, approximate=False) if name == "gelu" else function
    first = jax.grad(function)  # noqa: TID251 (here JAX is a subject)
    every = tuple(range(len(problem.slots)))
    orders = (function, first, lambda *xs: sum(jax.grad(first, every)(*xs)))  # noqa: TID251
    found: list[np.ndarray | None] = [None] * 3
    with jax.enable_x64(True), jax.disable_jit(), contextlib.suppress(NotImplementedError):
        for k, order in enumerate(orders):
            found[k] = np.asarray(jax.vmap(order)(*(slot.data for slot in problem.slots)))
    return found


def measure(example: Problem, count: int, subjects: Sequence[Subject] = (), with_jax: bool = False) -> Row:
    rng = np.random.default_rng(0)
    # mpmath takes seconds a point to differentiate the incomplete gamma function far from these arguments.
    narrowed = Reals(0.01, 40, (0.3, 6.1)) if example.call.operator.name.startswith("gammainc") else None
    columns = {slot.spec.position: points(narrowed or example.domain(slot), count, rng) for slot in example.slots}
    problem = Probe.of(example).holding(columns).problem()
    reference = reference_of(problem)
    quantities = [Quantity("out", 0), Quantity("grad", 0), Quantity("grad2", 0)]
    row = Row(problem.call.operator.name, [], [], {})
    results: dict[str, Any] = {"jax.grad": by_jax(problem)} if with_jax else {}
    hangs = set()
    for subject in subjects:
        subject.submit(replace(problem.job(), order=2))
        outcome = subject.collect()
        hangs |= {(subject.name, order) for order, failure in outcome.failures.items() if failure.status == "timeout"}
        results[subject.name] = [False if q.order in outcome.failures else outcome.results.get(q) for q in quantities]
    rows = list(zip(*(column.tolist() for column in columns.values()), strict=True))
    for quantity, function in zip(quantities, independent(problem), strict=True):
        name = problem.name(quantity)
        marks = reference.marks(name)
        plain = ~(marks.get("convention", np.zeros(count, bool)) | marks.get("undefined", False))
        answers = [agrees(function, rows[k], float(reference[name][k])) for k in np.flatnonzero(plain)]
        row.compared.append(len(answers) - answers.count(None))
        row.misrounded.append(answers.count(False))
        for who, found in results.items():
            absent = found[quantity.order] is False or (who == "jax.grad" and found[quantity.order] is None)
            worst = None if absent else worst_ulp(found[quantity.order], reference[name], plain)
            row.worst.setdefault(who, []).append(math.nan if (who, quantity.order) in hangs else worst)
    return row


def table(rows: Sequence[Row]) -> str:
    def ulps(value: float | None) -> str:
        if value is None or math.isnan(value):
            return "–" if value is None else "hangs"
        return f"{value:.0f}" if value < 1e3 else f"{value:.0e}".replace("e+", "e")

    others = sorted(rows[0].worst, reverse=True)
    lines = ["| " + " | ".join(["operator", "points", "misrounded", *others]) + " |", "|---" * (3 + len(others)) + "|"]
    for row in sorted(rows, key=lambda row: row.operator):
        cells = [row.operator, f"{min(row.compared):,}", " / ".join(map(str, row.misrounded))]
        lines.append("| " + " | ".join(cells + [" / ".join(map(ulps, row.worst[who])) for who in others]) + " |")
    total, wrong = (sum(sum(getattr(row, field)) for row in rows) for field in ("compared", "misrounded"))
    return "\n".join([f"{wrong:,} of {total:,} values are misrounded, in {len(rows)} operators.", "", *lines])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", help="default: all")
    parser.add_argument("--points", type=int, default=12_000)
    parser.add_argument("--write", action="store_true", help=f"rewrite the table in docs/{PAGE.name}")
    options = parser.parse_args()
    rows = []
    with contextlib.ExitStack() as stack:
        subjects = [stack.enter_context(ProcessSubject(spec, timeout=10)) for spec in default_subjects()]
        for example in pointwise_cases():
            if example.call.operator.name in (options.operators or [example.call.operator.name]):
                rows.append(measure(example, options.points, subjects, with_jax=True))
                print(rows[-1], flush=True)
    print(table(rows))
    if options.write:
        PAGE.write_text(PAGE.read_text().partition("## Table")[0] + f"## Table\n\n{table(rows)}\n")


if __name__ == "__main__":
    main()
