"""Each fast tier's ball holds Arb's value: for every step and for whole formulas, in NumPy and compiled."""

import numpy as np
import pytest
from flint import ctx

from bound_checks import (
    FORMULAS,
    STEPS,
    assert_tight,
    formula,
    in_arb,
    points,
    random_program,
    run_checked,
    steps_together,
)
from gradoracle.oracle.scalar.program import single
from gradoracle.oracle.tiers import arb
from gradoracle.oracle.tiers.backends import host
from gradoracle.oracle.tiers.backends.audit import BITS, violations
from gradoracle.oracle.tiers.backends.devices import candidates
from gradoracle.oracle.tiers.backends.host import HostArithmetic
from gradoracle.oracle.tiers.backends.kernel import kernel_for
from gradoracle.oracle.tiers.balls.error_free import NUMPY
from gradoracle.oracle.tiers.interface import Ball

tiers = pytest.mark.parametrize("doubled", [False, True], ids=["float64", "doubled"])
steps = pytest.mark.parametrize(("op", "arity", "attribute"), STEPS)


@pytest.fixture
def no_bridge(monkeypatch):
    monkeypatch.setattr(host, "FEW", 0)


def compiled(doubled):
    return HostArithmetic(doubled, candidates("cpu")[0], least_for_device=1)


@tiers
@steps
def test_every_step_is_enclosed(no_bridge, doubled, op, arity, attribute):
    (ball,) = run_checked(HostArithmetic(doubled), single(op, arity, attribute), points(0, arity))
    assert_tight(ball, doubled)


@tiers
@steps
def test_what_the_narrow_kernel_does_not_doubt_is_enclosed(doubled, op, arity, attribute):
    program, data = single(op, arity, attribute), points(1, arity)
    with np.errstate(all="ignore"):
        (ball,), doubts = kernel_for(program, doubled, False, False)(NUMPY, [Ball(x, None, None) for x in data])
    assert op == "acosh" or not doubts[:100].any()
    radius = np.where(doubts, np.inf, 0.0 if ball.radius is None else ball.radius)
    assert violations(ball._replace(radius=radius), in_arb(program, data)[0]).tolist() == []


@tiers
@steps
@pytest.mark.parametrize("part", [slice(270), slice(None)], ids=["narrow", "wide"])
def test_every_step_passes_on_its_arguments_radii(no_bridge, doubled, op, arity, attribute, part):
    rng, balls, exact = np.random.default_rng(2), [], []
    for x in points(2, arity):
        x = abs(x[:270]) % 1 + (op == "acosh") if part.stop else x[np.isfinite(x)][:900]
        lo = x * rng.uniform(-1, 1, len(x)) * 2.0**-55 * (rng.random(len(x)) < 0.7)
        radius = abs(x) * 2.0 ** rng.integers(-110, -25, len(x)) * (rng.random(len(x)) < 0.7)
        radius = np.where(radius < 2.0**-1020, 0, radius)
        balls.append(Ball(x, lo, radius))
        with ctx.workprec(BITS):
            exact.append(sum(arb.Arb().load(y) for y in (x, lo, radius * rng.choice([-1, 1], len(x)))))
    run_checked(HostArithmetic(doubled), single(op, arity, attribute), exact, balls=balls)


@tiers
@pytest.mark.parametrize("name", FORMULAS)
def test_whole_formulas_are_enclosed(doubled, name):
    assert_tight(run_checked(HostArithmetic(doubled), formula(name), points(3, 2))[0], doubled)


@tiers
@pytest.mark.parametrize("seed", range(12))
def test_random_programs_are_enclosed(doubled, seed):
    run_checked(HostArithmetic(doubled), random_program(seed), [x[::3] for x in points(seed, 2)])


@tiers
@pytest.mark.parametrize("name", ["acos", "gelu", "cancelling"])
def test_compiled_formulas_are_enclosed(doubled, name):
    data = points(4, 2)
    run_checked(compiled(doubled), formula(name), data)
    assert_tight(run_checked(compiled(doubled), formula(name), [x[:120] for x in data])[0], doubled)


@tiers
def test_compiled_primitives_are_enclosed(doubled):
    """Every other step is written in the primitives that these use."""
    chosen = [step for step in STEPS if step[0] in ("add", "mul", "div", "sqrt", "floor", "lt", "eq", "exp", "log")]
    data = points(5, 2)
    run_checked(compiled(doubled), steps_together(chosen), data)
    for ball in run_checked(compiled(doubled), steps_together(chosen), [x[:120] for x in data]):
        assert_tight(ball, doubled)


@tiers
@pytest.mark.parametrize(("op", "attribute"), [("lgamma", None), ("polygamma", 9)])
def test_bridged_steps_are_enclosed(doubled, op, attribute):
    (ball,) = run_checked(HostArithmetic(doubled), single(op, 1, attribute), [points(6, 1)[0][:300]])
    assert_tight(ball, doubled)


@pytest.mark.parametrize("wrong", [Ball(1 + 1e-15, None, 1e-16), Ball(np.inf, None, None), Ball(1.0, None, np.nan)])
def test_the_audit_sees_a_wrong_ball(wrong):
    assert violations(wrong, arb.Arb().load(np.ones(1))).tolist() == [0]


@pytest.mark.parametrize("arithmetic", [lambda: HostArithmetic(False), lambda: compiled(False)], ids=["numpy", "jax"])
def test_the_exponentials_one_polynomial_is_enclosed_within_three_roundings(arithmetic):
    x = np.random.default_rng(7).uniform(-0.346, 0.346, 5000)
    (ball,) = run_checked(arithmetic(), single("expm1", 1), [x])
    assert (ball.radius <= 3 * 2.0**-53 * abs(ball.hi)).all()
