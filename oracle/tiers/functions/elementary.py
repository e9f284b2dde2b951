"""The elementary functions, from tables and ball arithmetic. Their bounds follow from those of the primitive steps."""

from fractions import Fraction
from math import inf, nan

from gradoracle.oracle.tiers.balls.taylor import Table
from gradoracle.oracle.tiers.functions.recorder import Operand, Term, approximately, except_where, negated_if, select

_DIGITS = Fraction(1, 10**69)
_PI = Fraction("3.1415926535897932384626433832795028841971693993751058209749445923078164")
_LN2 = Fraction("0.6931471805599453094172321214581765680755001343602552541206800094933936")
PI, HALF_PI, LN2 = (approximately(value, _DIGITS) for value in (_PI, _PI / 2, _LN2))
ANY_WHOLE_NUMBER = 2.0**1023
_VANISHING = -(2.0**20)
"""Below this, exp(x) is less than 2**_VANISHING, which no product of a few float64 values brings back."""

_EXPM1 = Table(lambda x: x.exp() - 1, -0.35, 0.35, 512, 10, series_terms=15)
_LOG1P = Table(lambda x: (1 + x).log(), -0.26, 0.51, 512, 11, monotone=True)
_SIN = Table(lambda x: x.sin(), -0.8, 0.8, 128, 12)
_COSM1 = Table(lambda x: x.cos() - 1, -0.8, 0.8, 128, 12)
_ATAN = Table(lambda x: x.atan(), 0, 1, 256, 12)


def _reduced(x: Term, multiple: Term, period: Fraction, bits: int) -> Term:
    """x - multiple·period. The period's leading bits are taken off exactly."""
    head = Fraction(round(period * 2 ** (bits - 1)), 2 ** (bits - 1))
    return x - multiple * head - multiple * approximately(period - head, _DIGITS)


def _is_odd(whole: Term) -> Term:
    return abs(whole - 2 * whole.nearest(0.5, ANY_WHOLE_NUMBER)).equals(1)


def _odd(x: Term, value_at_magnitude: Term) -> Term:
    return negated_if(x.below(0), value_at_magnitude)


def sign(x: Term) -> Term:
    return except_where(x.isnan(), nan, select(x < 0, -1, x > 0))


def floor(x: Term) -> Term:
    whole = x.nearest(1, ANY_WHOLE_NUMBER)
    if x.recorder.doubled:  # the low part of a large number may hold whole numbers too
        whole = whole + (x - whole).nearest(1, ANY_WHOLE_NUMBER)
    rest = x - whole
    regular = select(abs(rest) < 1, whole - (rest < 0), unknown(x))
    return except_where(x.isnan(), x, except_where(abs(x).equals(inf), x, regular))


def powi(x: Term, exponent: int) -> Term:
    if exponent == 1:
        return x
    half = powi(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def sqrt(x: Term) -> Term:
    return x.recorder.step("sqrt", x)


def _exp_parts(x: Term) -> tuple[Term, Term]:
    """n and t with exp(x) = 2**n·(1 + t)."""
    whole = x.nearest(float(1 / _LN2))
    rest = x - whole * LN2 if x.recorder.doubled else _reduced(x, whole, _LN2, 26)
    return whole, rest.table(_EXPM1)


def exp(x: Term) -> Term:
    whole, fraction = _exp_parts(x)
    vanishing = select(x.equals(-inf), 0, x.recorder.term(0).widened(1).scaled(_VANISHING))
    return except_where(x < _VANISHING, vanishing, except_where(x.equals(inf), inf, (1 + fraction).scaled(whole)))


def expm1(x: Term) -> Term:
    whole, fraction = _exp_parts(x)
    return except_where((-abs(x)).below(-1), exp(x) - 1, select(whole.equals(0), fraction, exp(x) - 1))


def _logarithm(x: Term, whole: Term, fraction: Term) -> Term:
    """log(x), given that x = 2**whole·(1 + fraction)."""
    regular = whole * LN2 + fraction.table(_LOG1P)
    return except_where(x <= 0, select(x < 0, nan, -inf), except_where(x.equals(inf), inf, regular))


def log(x: Term) -> Term:
    whole = x.exponent()
    return _logarithm(x, whole, x.scaled(-whole) - 1)


def log1p(x: Term) -> Term:
    total = 1 + x
    whole = total.exponent()
    return _logarithm(total, whole, select(whole.equals(0), x, total.scaled(-whole) - 1))


def power(base: Term, exponent: Term) -> Term:
    size = exp(exponent * log(abs(base)))
    whole = floor(exponent).equals(exponent)
    odd = except_where(abs(exponent).equals(inf), 0, _is_odd(exponent))
    of_negative = select(whole, negated_if(odd, size), except_where(base.equals(-inf), size, size.recorder.term(nan)))
    result = select(base < 0, of_negative, size)
    result = except_where(_both(base.equals(0), _both(exponent < 0, odd)), unknown(base), result)
    result = except_where(_both(abs(exponent).equals(inf), abs(base).equals(1)), 1, result)
    return except_where(exponent.equals(0), 1, except_where(_both(exponent.isnan(), base.equals(1)), 1, result))


def _both(first: Term, second: Term) -> Term:
    return select(first, second, 0)


def _sine_and_cosine(x: Term, quarter_turns: Term, angle: Term) -> tuple[Term, Term]:
    """Of x = quarter_turns·π/2 + angle."""
    turns = quarter_turns - 4 * quarter_turns.nearest(0.25, ANY_WHOLE_NUMBER)
    sine, cosine = angle.table(_SIN), 1 + angle.table(_COSM1)
    sideways, clockwise, opposite = abs(turns).equals(1), turns.below(0), abs(turns).equals(2)
    results = (
        select(sideways, negated_if(clockwise, cosine), negated_if(opposite, sine)),
        select(sideways, negated_if(clockwise, -sine), negated_if(opposite, cosine)),
    )
    infinite = abs(x).equals(inf)
    return except_where(infinite, nan, results[0]), except_where(infinite, nan, results[1])


def _of_radians(x: Term) -> tuple[Term, Term]:
    limit, bits = (2.0**52, 53) if x.recorder.doubled else (2.0**25, 26)
    turns = x.nearest(float(2 / _PI), limit)
    return _sine_and_cosine(x, turns, _reduced(x, turns, _PI / 2, bits))


def _of_half_turns(x: Term) -> tuple[Term, Term]:
    turns = x.nearest(2, ANY_WHOLE_NUMBER)
    return _sine_and_cosine(x, turns, (x - turns / 2) * PI)


def sin(x: Term) -> Term:
    return _of_radians(x)[0]


def cos(x: Term) -> Term:
    return _of_radians(x)[1]


def tan(x: Term) -> Term:
    return sin(x) / cos(x)


def sinpi(x: Term) -> Term:
    return _of_half_turns(x)[0]


def cospi(x: Term) -> Term:
    return _of_half_turns(x)[1]


def _angle(height: Term, x: Term) -> Term:
    """Of the point (x, height), with height ≥ 0."""
    steep, leftward = abs(x).below(height), x.below(0)
    small = (select(steep, abs(x), height) / select(steep, height, abs(x))).table(_ATAN)
    axis = select(steep, HALF_PI, select(leftward, PI, 0))
    return axis + negated_if(steep.equals(leftward), -small)


def atan2(y: Term, x: Term) -> Term:
    angle = _angle(abs(y), x)
    angle = except_where(_both(abs(x).equals(inf), abs(y).equals(inf)), unknown(x), angle)
    return select(x.below(0), select(y.equals(0), unknown(x), _odd(y, angle)), _odd(y, angle))


def atan(x: Term) -> Term:
    return _odd(x, _angle(abs(x), x.recorder.term(1)))


def _cathetus(x: Term) -> Term:
    return sqrt((1 - x) * (1 + x))


def asin(x: Term) -> Term:
    return _odd(x, _angle(abs(x), _cathetus(x)))


def acos(x: Term) -> Term:
    return _angle(_cathetus(x), x)


def sinh(x: Term) -> Term:
    grown = expm1(abs(x))
    return except_where(abs(x).equals(inf), x, _odd(x, (grown + grown / exp(abs(x))) / 2))


def cosh(x: Term) -> Term:
    grown = exp(abs(x))
    return (grown + 1 / grown) / 2


def tanh(x: Term) -> Term:
    decay = -(2 * abs(x))
    return _odd(x, -expm1(decay) / (1 + exp(decay)))


def sech2(x: Term) -> Term:
    small = exp(-(2 * abs(x)))
    return 4 * small / powi(1 + small, 2)


def logistic(x: Term) -> Term:
    small = exp(-abs(x))
    upper = 1 / (1 + small)
    return select(x.below(0), small * upper, upper)


def asinh(x: Term) -> Term:
    square = x * x
    return except_where(abs(x).equals(inf), x, _odd(x, log1p(abs(x) + square / (1 + sqrt(1 + square)))))


def acosh(x: Term) -> Term:
    return except_where(x < 1, nan, log1p((x - 1) + sqrt(x - 1) * sqrt(x + 1)))


def atanh(x: Term) -> Term:
    regular = log1p(2 * abs(x) / (1 - abs(x))) / 2
    return _odd(x, except_where(abs(x).equals(1), inf, except_where(abs(x) > 1, nan, regular)))


def unknown(like: Term) -> Term:
    """A step that gives up, for what is left to Arb."""
    return like.recorder.term(1) / like.recorder.term(0)


def polynomial(x: Term, coefficients: list[Operand]) -> Term:
    """From the constant up."""
    value = x.recorder.term(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        value = value * x if coefficient == 0 else value * x + coefficient
    return value
