"""The pieces that densities and deviances are built from, each free of cancellation.

Reference: C. Loader, *Fast and accurate computation of binomial probabilities* (2000).
"""

from __future__ import annotations

import math

from pyrocount.kernels.ops import (
    Formula,
    Real,
    cases,
    exp,
    expm1,
    floor,
    log,
    log1p,
    log_range,
    log_ratio,
    polynomial,
    where,
)

LOG_2PI = math.log(2 * math.pi)

_STIRLING = [
    *(1 / 12, -1 / 360, 1 / 1260, -1 / 1680),
    *(1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400),
]
_RISING = [5040.0, 13068.0, 13132.0, 6769.0, 1960.0, 322.0, 28.0, 1.0]  # (x + 1)⋯(x + 7)
_EXP_REMAINDER = [1 / math.factorial(n) for n in range(2, 12)]  # (eˣ − 1 − x)/x²
_SERIES_RADIUS = 0.125


def natural(x: Real, is_log: bool) -> Real:
    """A parameter that was given either as itself or as its logarithm."""
    return exp(x) if is_log else x


def logarithm(x: Real, is_log: bool) -> Real:
    return x if is_log else log(x)


def is_positive(x: Real, is_log: bool = False) -> Real:
    return (x > (-math.inf if is_log else 0)) & (x < math.inf)


def is_nonnegative(x: Real, is_log: bool = False) -> Real:
    return (x >= (-math.inf if is_log else 0)) & (x < math.inf)


def not_tiny(x: Real, is_log: bool) -> tuple[Real, Real]:
    """A parameter, raised to a floor where it could underflow; and the log of the factor lost.

    It is for results that are in proportion to the parameter below that floor.
    """
    least = -log_range(x) / 4
    tiny = x < (least if is_log else math.exp(least))
    log_factor = cases(tiny, lambda x: logarithm(x, is_log) - least, 0.0, x)
    return where(tiny, math.exp(least), natural(x, is_log)), log_factor


def is_count(y: Real) -> Real:
    return is_nonnegative(y) & (floor(y) == y)


def checked(valid: Real, supported: Real, log_prob: Formula, y: Real, *args: Real) -> Real:
    """``log_prob(y, *args)`` where it is defined, with no derivative anywhere else."""
    undefined = where(valid & (y == y), -math.inf, math.nan)
    return cases(valid & supported, log_prob, undefined, y, *args)


def log_add(a: Real, b: Real) -> Real:
    """log(eᵃ + eᵇ)."""
    high, low = where(a > b, (a, b), (b, a))
    return high + cases(low > -math.inf, lambda a, b: log1p(exp(b - a)), 0.0, high, low)


def log_complement(x: Real) -> Real:
    """log(1 − eˣ), and −inf from x = 0 on."""

    def below_zero(x: Real) -> Real:
        return log_ratio(-expm1(x), -exp(x))

    return cases(~(x >= 0), below_zero, -math.inf, x)


def log_subtract(a: Real, b: Real) -> Real:
    """log(eᵃ − eᵇ), and −inf from b = a on."""
    return cases(~(b >= a), lambda a, b: a + log_complement(b - a), -math.inf, a, b)


def softplus(x: Real) -> Real:
    """log(1 + eˣ)."""
    return where(x > 0, x, 0.0) + log1p(exp(where(x > 0, -x, x)))


def sigmoid(x: Real) -> Real:
    small = exp(where(x > 0, -x, x))
    return where(x > 0, 1.0, small) / (1 + small)


def stirling_error(x: Real) -> Real:
    """δ(x) = log Γ(x + 1) − (x + ½) log x + x − ½ log 2π, for x > 0."""
    small = x < 8
    inverse = 1 / where(small, x + 8, x)
    return inverse * polynomial(inverse * inverse, _STIRLING) + cases(small, _eight_steps, 0.0, x)


def _eight_steps(x: Real) -> Real:
    """δ(x) − δ(x + 8)."""
    w = x + 8
    cube = w * w * w
    return (x + 0.5) * log(w / x) + log(cube * cube * w / polynomial(x, _RISING)) - 8


def log_rising(x: Real, small: Real) -> Real:
    """log Γ(x + s) − log Γ(x), to full relative precision for s below 0.001."""
    w, excess = x + 8, 0.0
    for k in range(8):
        excess = excess + small / (x + k) * (1 + excess)
    inverse = 1 / (w + 0.5 * small)
    slope = polynomial(inverse * inverse, [-(2 * n + 1) * c for n, c in enumerate(_STIRLING)])
    stirling = small * (slope * inverse * inverse + log(w + small) - 1)
    return stirling + (w - 0.5) * log1p(small / w) - log1p(excess)


def divergence(x: Real, u: Real, gap: Real) -> Real:
    """x log(x/m) − x + m, given u = log(m/x) and gap = m − x."""
    near = abs(u) < _SERIES_RADIUS
    v = where(near, u, 0.0)
    return where(near, x * v * v * polynomial(v, _EXP_REMAINDER), gap - x * u)


def exp_integral(a: Real, b: Real, u: Real) -> Real:
    """∫ exp(at) − exp(bt) dt from 0 to u, smooth through a = 0 and b = 0."""

    def part(c: Real) -> tuple[Real, Real]:
        """∫ exp(ct) dt, less u where that would cancel; and how much was taken off."""
        near = abs(c * u) < _SERIES_RADIUS
        v = where(near, c * u, 0.0)
        series = u * v * polynomial(v, _EXP_REMAINDER)
        whole = expm1(c * u) * (1 / where(c == 0, 1.0, c))
        return where(near, series, whole), where(near, 1.0, 0.0)

    (first, first_less), (second, second_less) = part(a), part(b)
    return first - second + (first_less - second_less) * u


def log_mean_over(y: Real, mean: Real, is_log: bool) -> Real:
    """log(μ/y), precise where μ is near y and finite where μ or the ratio overflows."""

    def by_ratio(y: Real, mean: Real) -> Real:
        mu = natural(mean, is_log)
        return log_ratio(mu / y, (mu - y) / y)

    def by_logs(y: Real, mean: Real) -> Real:
        return logarithm(mean, is_log) - log(y)

    mu, far = natural(mean, is_log), math.exp(log_range(y) / 4)
    ordinary = (mu < y * far) & (y < mu * far) & (mu > 1 / (far * far))
    return cases(ordinary, by_ratio, by_logs, y, mean)


def over_mean(y: Real, mean: Real, is_log: bool) -> tuple[Real, Real]:
    """y/μ and y/μ − 1."""
    if is_log:
        return y * exp(-mean), y * exp(-mean) - 1
    return y / mean, (y - mean) / mean
