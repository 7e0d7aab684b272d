"""The tails of the compound Poisson-gamma distribution, 1 < p < 2, in logarithms.

They work in units of the mean: V = Y/μ is a sum of N gamma variables of shape α, where N is Poisson
with mean λ, and its dispersion is ξ = 1/(λ(2 − p)). The argument is t = log v. Given V = v, the
count N lies near λ·v^(2−p).
"""

from __future__ import annotations

import functools
import math

from pyrocount.kernels.ops import (
    Real,
    cases,
    costly_cases,
    exp,
    expm1,
    floor,
    is_shared,
    iterate,
    log,
    log1p,
    log_range,
    maximum,
    minimum,
    sqrt,
    where,
)
from pyrocount.kernels.simd.flow import tabulate
from pyrocount.numerics.counts import poisson_log_mass, poisson_saturated
from pyrocount.numerics.special import exp_integral, log_complement, log_subtract
from pyrocount.numerics.tails import count_tails, tail_integral, tail_length
from pyrocount.numerics.tweedie import tweedie_saturated

_MOST_TERMS = 2**16  # about 20/√(p − 1) are needed
_TABULATED = 128


def log_any(log_rate: Real) -> Real:
    """log P(N > 0), also where the rate underflows."""
    usual = log_complement(-exp(minimum(log_rate, 10.0)))
    return where(log_rate < -40, log_rate, usual)


def tweedie_tails(t: Real, order: int, log_rate: Real, p: Real) -> tuple[Real, Real]:
    """log E[Vᵏ; 0 < V ≤ v] and log E[Vᵏ; V > v], each over E[Vᵏ], for k = ``order`` up to 2."""
    log_positive = log_any(log_rate)
    upper, count = t + log_positive > 0, exp(log_rate + (2 - p) * t)
    smooth = (count * (2 - p) > 100) & (count * (p - 1) > 4)
    methods = [functools.partial(method, order) for method in (_by_density, _by_mixture)]
    outer = costly_cases(smooth, methods[0], methods[1], t, where(upper, 1.0, -1.0), log_rate, p)
    if order == 2:
        outer = outer - log1p(exp(-log_rate) / (2 - p))
    inner = log_complement(outer) if order else log_subtract(log_positive, outer)
    return where(upper, (inner, outer), (outer, inner))


def _by_density(order: int, t: Real, sign: Real, log_rate: Real, p: Real) -> Real:
    """The tail on the side ``sign``, integrated in v^(1 − p/3), which is nearly normal."""
    c, xi = 1 - p / 3, exp(-log_rate) / (2 - p)
    sd = sqrt(xi * exp((p - 2) * t)).detach()  # of log V, hereabouts

    def log_density(shift: Real) -> Real:
        at = t + shift
        half_deviance = exp((2 - p) * at) * exp_integral(2 - p, 1 - p, -at)
        return tweedie_saturated(exp(at), xi, p) - half_deviance / xi + (1 + order) * at

    start = log_density(0.0).detach()

    def density(z: Real) -> Real:
        shift = log1p(sign * c * sd * z) / c
        # The bounds matter only where rounding has swamped the difference of two huge logarithms.
        return exp(maximum(minimum(log_density(shift) - start, 5.0), -200.0) - c * shift)

    slope = abs(expm1((p - 1) * t)) / ((p - 1) * sd)
    return start + log(sd * tail_integral(density, tail_length(slope, 1.0)))


def _by_mixture(order: int, t: Real, sign: Real, log_rate: Real, p: Real) -> Real:
    """The same as Σⱼ P(N = j) P(a gamma of shape jα lies in the tail).

    The terms are log-concave in j, and smooth on the scale σ. Where that is wide, every 0.6σ-th is
    enough, as in :mod:`.tweedie_series`.
    """
    alpha = (2 - p) / (p - 1)
    log_scale = log_rate + log(alpha)
    log_x, count = t + log_scale, exp(log_rate + (2 - p) * t).detach()
    sigma, reach = sqrt(count * (p - 1)).detach(), 9.5 * sqrt(count)
    stride = where((count >= 48) & (sigma >= 1.7), 0.6 * sigma, 1.0)
    first = maximum(floor(count - where(sign > 0, 9.5 * sigma, reach)), 1.0)

    rate, x = exp(log_rate), exp(minimum(log_x, log_range(t)))

    def exactly(k: Real) -> tuple[Real, Real]:
        j = first + k * stride
        return poisson_log_mass(j, log_rate, True), poisson_log_mass(j * alpha + order, log_x, True)

    def masses(k: Real) -> tuple[Real, Real]:
        """The Poisson log masses at the count and at the shape. One α for all rows is tabulated."""
        if not is_shared(p):
            return exactly(k)
        table = tabulate(functools.partial(_log_factorials, order), _TABULATED, alpha)

        def by_table(k: Real) -> tuple[Real, Real]:
            of_count, of_shape = table(k)
            return (k + 1) * log_rate - rate - of_count, (
                (k + 1) * alpha + order
            ) * log_x - x - of_shape

        # Then the sum ends within the table, and little cancels.
        return cases((first == 1) & (count < 20) & (alpha < 20), by_table, exactly, k)

    def term(k: Real) -> Real:
        shape, (value, log_mass) = (first + k * stride) * alpha, masses(k)
        for _ in range(order):
            shape, value = shape + 1, value + log(shape) - log_scale
        above, below = count_tails(shape, log_mass, x, False)
        return value + where(sign > 0, above, below)

    def step(k: Real, state: tuple, first: Real) -> tuple:
        value, old = term(k), state[0].detach()
        peak = maximum(old, value.detach())
        total = state[1] * exp(old - peak) + exp(value - peak)
        more = (value - peak > -36) & (k * stride < 2 * reach + 40)
        return (peak, total, where(more, 1.0, 0.0)), more

    peak, total, unfinished = iterate(step, _MOST_TERMS, (-math.inf, 0.0, 0.0), first)
    return cases(unfinished == 0, log, math.nan, total * stride) + peak.detach()


def _log_factorials(order: int, k: Real, alpha: Real) -> tuple[Real, ...]:
    """Of the count k + 1, and of its shape."""
    return tuple(n * log(n) - n - poisson_saturated(n) for n in (k + 1, (k + 1) * alpha + order))
