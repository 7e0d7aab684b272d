"""Sums of the weights w(j) = Poisson(j; μ)^ν · exp(s(j − μ)) over the counts, at bounded cost.

They are Conway and Maxwell's λʲ/(j!)^ν with log λ = s + ν log μ, in a form in which nothing
cancels. The *tilt* s is chosen to give them the mean μ. ``shape`` is (s, μ, ν).
"""

from __future__ import annotations

import math

from pyrocount.kernels.ops import (
    Formula,
    Real,
    at_each,
    costly_cases,
    derivative_order,
    epsilon,
    exp,
    floor,
    is_shared,
    iterate,
    log,
    log1p,
    log_range,
    look_up,
    maximum,
    minimum,
    sqrt,
    where,
)
from pyrocount.kernels.simd.flow import tabulate
from pyrocount.numerics import portions
from pyrocount.numerics.counts import poisson_log_mass
from pyrocount.numerics.portions import Portion

TERMS = 1024
_LOGS = [math.log(j + 1) for j in range(TERMS)]
_LOG_FACTORIAL = math.lgamma(TERMS + 1)


def log_weight(j: Real, s: Real, mu: Real, nu: Real) -> Real:
    return nu * poisson_log_mass(j, mu, False) + s * (j - mu)


def solve(mu: Real, nu: Real) -> tuple[Real, Real]:
    """The tilt, and the logarithm of the weights' total. The tilt minimises that total.

    The search carries no derivatives. Each Newton step after it doubles the order that is right.
    """
    s = _search(mu.detach(), nu.detach())
    for _ in range(max(derivative_order(mu, nu), 1).bit_length()):
        log_total, gap, variance = cumulants(s, mu, nu)
        step = gap / maximum(variance, math.exp(-log_range(mu) / 2))
        s, log_total = s - step, log_total - 0.5 * gap * step
    return s, log_total


def _search(mu: Real, nu: Real) -> Real:
    """Newton's method for the logarithm of the mean, within bounds that follow from λ = E[Y^ν]."""

    def step(_: Real, state: tuple, mu: Real) -> tuple:
        s, low, high = state
        _, gap, variance = cumulants(s, mu, nu)
        low, high = where(gap < 0, (s, high), (low, s))
        move = -log1p(gap / mu) * (mu + gap) / variance
        trusted = (s + move >= low) & (s + move <= high)
        move = where(trusted, move, 0.5 * (low + high) - s)
        # The step that is taken squares this error, and so does the caller's.
        settled = trusted & (abs(move) * sqrt(variance / minimum(mu, 1.0)) < epsilon(mu) ** 0.35)
        return (s + move, low, high), ~settled & (high - low > epsilon(mu) * abs(s))

    rare, ratio = (1 - nu) * log(mu), log1p(1 / mu)
    low = where(nu < 1, -ratio - nu * log(mu), maximum(rare, 0.0))
    high = where(nu < 1, minimum(rare, 0.0), nu * ratio)
    guess = (nu - 1) * log1p((1 - 0.5 * nu * mu / (1 + nu * mu)) / mu)
    margin = 1e-6 * ratio
    return iterate(
        step, 100, (minimum(maximum(guess, low), high), low - margin, high + margin), mu
    )[0]


def cumulants(*shape: Real) -> tuple[Real, Real, Real]:
    """The logarithm of the weights' total, their mean less μ, and their variance."""
    return costly_cases(is_short(*shape), _by_recurrence, _by_panels, *shape)


def is_short(s: Real, mu: Real, nu: Real) -> Real:
    """Whether ``TERMS`` weights hold all the mass, and none is huge beside the first."""
    last = TERMS * (s + nu * log(mu)) - nu * _LOG_FACTORIAL
    peak = nu * mu + s * mu  # about the log of w(μ)/w(0)
    return (last - peak < -48) & (mu < TERMS / 2) & (nu * (mu + 2) < log_range(mu) / 2)


def ratios(s: Real, mu: Real, nu: Real) -> Formula:
    """w(k + 1)/w(k), for the counter of :func:`iterate`."""
    log_rate = s + nu * log(mu)
    if not is_shared(nu):
        return lambda k: exp(log_rate - nu * look_up(_LOGS, k))
    rate, table = exp(log_rate), tabulate(lambda k, nu: exp(-nu * log(k + 1)), TERMS, nu)
    return lambda k: rate * table(k)


def _by_recurrence(s: Real, mu: Real, nu: Real) -> tuple[Real, Real, Real]:
    ratio, centre = ratios(s, mu, nu), floor(mu + 0.5)

    def step(k: Real, state: tuple, s: Real) -> tuple:
        # Four terms a step, whose moments are first taken about the count before them.
        a = state[0] * ratio(4 * k)
        b = a * ratio(4 * k + 1)
        c = b * ratio(4 * k + 2)
        d = c * ratio(4 * k + 3)
        mass, moment, square = a + b + c + d, a + 2 * b + 3 * c + 4 * d, a + 4 * b + 9 * c + 16 * d
        base = 4 * k - centre
        shifted = moment + base * mass
        sums = state[1] + mass, state[2] + shifted, state[3] + square + base * (moment + shifted)
        return (d, *sums), d * (k + 1) > epsilon(s) * sums[0]

    _, rest, first, second = iterate(step, TERMS // 4, (1.0, 0.0, -centre, centre * centre), s)
    inverse = 1 / (1 + rest)
    offset = first * inverse
    return log1p(rest) - (nu + s) * mu, offset + (centre - mu), second * inverse - offset * offset


def _by_panels(s: Real, mu: Real, nu: Real) -> tuple[Real, Real, Real]:
    centre = floor(mu + 0.5)

    def side(start: Real, *shape: Real) -> Portion:
        return walk(start, where(start > centre, 1.0, -1.0), centre, *shape)

    log_total, offset, square = portions.union(*at_each(side, 3, (centre, centre + 1), s, mu, nu))
    return log_total, offset + (centre - mu), square - offset * offset


def walk(start: Real, sign: Real, centre: Real, s: Real, mu: Real, nu: Real) -> Portion:
    """The weights from ``start`` on, in the direction ``sign``, with moments about ``centre``.

    Each panel of n counts is summed by Gauss's five-point rule for sums, which at n = 5 is the sum
    itself. A panel is as long as the weights are smooth, and longer once they have fallen.
    """
    tilt, mean, power = s.detach(), mu.detach(), nu.detach()

    def step(_: Real, state: tuple, start: Real) -> tuple:
        (j, peak, fall), sums = (x.detach() for x in state[:3]), state[3:]
        j = maximum(j, 0.0)  # torch steps on in a row that has ended
        rate = abs(tilt + power * log(mean / (j + 0.5))) + sqrt(power / (j + 1))
        n = maximum(floor(minimum(0.3 * exp(fall * (1 / 16)) / rate, 0.15 * (j + 1))), 5.0)
        offsets, weights = _gauss_rule(n)
        nodes = [j + sign * (0.5 * (n - 1) + x) for x in offsets]
        logs = at_each(
            lambda x, *shape: (log_weight(maximum(x, 0.0), *shape),), 1, nodes, s, mu, nu
        )
        higher = peak
        for (value,) in logs:
            higher = maximum(higher, value.detach())
        sums = tuple(x * exp(peak - higher) for x in sums)
        for node, weight, (value,) in zip(nodes, weights, logs, strict=True):
            term, d = where(node < 0, 0.0, weight * exp(value - higher)), node - centre
            sums = sums[0] + term, sums[1] + term * d, sums[2] + term * (d * d)
        j, fall = j + sign * n, higher - logs[-1][0].detach()
        return (j, higher, fall, *sums), (fall < 42) & (j >= 0) & (n > 4 * epsilon(j) * j)

    _, peak, _, total, first, second = iterate(step, 1000, (start, -math.inf, *[0.0] * 4), start)
    return peak.detach() + log(total), first / total, second / total


def _gauss_rule(n: Real) -> tuple[list[Real], list[Real]]:
    """The nodes about the middle of n counts, and their weights: from Gram's polynomials."""
    b1, b2, b3, b4 = (m * m / (16 * m * m - 4) * (n * n - m * m) for m in range(1, 5))
    half, product = 0.5 * (b1 + b2 + b3 + b4), b1 * b3 + b1 * b4 + b2 * b4
    outer = half + sqrt(half * half - product)
    inner = product / outer
    far = n * b1 * (b1 + b2 - inner) / (2 * outer * (outer - inner))
    near = (0.5 * n * b1 - far * outer) / inner
    x, y = where(n == 5, (1.0, 2.0), (sqrt(inner), sqrt(outer)))
    return [-y, -x, 0 * x, x, y], [far, near, n - 2 * (near + far), near, far]
