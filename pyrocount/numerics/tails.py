"""The logarithms of both tails of the incomplete beta and gamma functions, at bounded cost.

Reference: A. R. DiDonato and A. H. Morris, *Significant digit computation of the incomplete beta
function ratios* (1992), for the continued fraction.
"""

from __future__ import annotations

import math

import numpy as np

from pyrocount.kernels.ops import (
    Formula,
    Real,
    costly_cases,
    derivative_order,
    epsilon,
    exp,
    expm1,
    full,
    iterate,
    log,
    log1p,
    log_range,
    look_up,
    maximum,
    minimum,
    polynomial,
    sqrt,
    where,
)
from pyrocount.numerics.special import log_complement, log_rising

_NODES, _WEIGHTS = (x.tolist() for x in np.polynomial.legendre.leggauss(28))
_LOG_FACTORIAL = [
    -np.euler_gamma,
    math.pi**2 / 12,
    -0.40068563438653143,
    math.pi**4 / 360,
]  # over s


def both_tails(is_upper: Real, log_tail: Real) -> tuple[Real, Real]:
    """The logarithms of the lower and the upper tail, from one of them."""
    other = log_complement(log_tail)
    return where(is_upper, (other, log_tail), (log_tail, other))


def count_tails(
    a: Real, log_mass: Real, mean: Real, is_log: bool, r: Real = None, is_skewed: bool = False
) -> tuple:
    """log P(Y < a) and log P(Y ≥ a) for an NB2 count, given its log mass at a real a > 0.

    Without ``r`` the count is Poisson, and these are the gamma functions Q(a, μ) and P(a, μ).
    ``is_skewed`` says that a may be tiny then, as r always may.
    """
    is_skewed = is_skewed or r is not None
    # A tail's ratio to the mass has reached its limit long before μ or r is this large.
    far = log_range(a) / 3
    mu = exp(minimum(mean, 2 * far)) if is_log else minimum(mean, math.exp(2 * far))
    r = full(a, math.exp(far)) if r is None else minimum(r, math.exp(far))
    # P(Y ≥ a) is I_x(a, r), and P(Y < a) is I_y(r, a). Take the smaller directly.
    x, y = mu / (mu + r), r / (mu + r)
    x, y = where(x < y, (x, 1 - x), (1 - y, y))  # the larger quotient's slopes cancel
    gap = (a - mu) * y
    upper = gap + y - x > 0
    sides = where(upper, (a, r, x, y, gap), (r, a, y, x, -gap))

    def by_mass(log_mass: Real, a: Real, *sides: Real) -> Real:
        few = minimum(*sides[:2]) < 200
        return log_mass + log(a * costly_cases(few, _by_fraction, _by_quadrature, *sides))

    if not is_skewed:
        return both_tails(upper, by_mass(log_mass, a, *sides))
    nearly_all = (sides[0] < 1e-3) & (sides[2] > math.exp(-3 * far))
    tail = costly_cases(nearly_all, lambda *x: _by_series(*x[2:5]), by_mass, log_mass, a, *sides)
    return both_tails(upper, tail)


def _by_series(a: Real, b: Real, x: Real) -> Real:
    """log I_x(a, b) for a tiny a, where it is near 0 and the other tail needs all its digits."""

    def step(k: Real, state: tuple, a: Real) -> tuple:
        term = state[0] * ((k + 1 - b) * x / (k + 1))
        bound = state[2] * (maximum(abs(k + 1 - b), 1.0) * x / (k + 1))
        return (term, state[1] + term / (a + k + 1), bound.detach()), bound > epsilon(a)

    total = iterate(step, 64, (1.0, 0.0, 1.0), a)[1]
    return a * (log(x) - polynomial(a, _LOG_FACTORIAL)) + log_rising(b, a) + log1p(a * total)


def _by_fraction(a: Real, b: Real, x: Real, y: Real, gap: Real) -> Real:
    """I_x(a, b) B(a, b)/(xᵃyᵇ), by Steed's method. ``gap`` is ay − bx, free of cancellation."""

    def step(k: Real, state: tuple, a: Real) -> tuple:
        (value, change, d, bound, inverse), m = state, k + 1
        share, next_inverse = m * x * inverse, 1 / (a + (2 * m + 1))
        factor = share * ((a + k) * inverse) * ((a + b + k) * x)
        numerator = (b - m) * factor
        denominator = m + (b - m) * share + (a + m) * next_inverse * (gap + 1 + m * (1 + y))
        following = 1 / (denominator + numerator * d)
        carried = where(d == 0, 1.0, -d) * following
        change = change * carried * numerator
        # At a whole b the fraction ends, but its derivative in b does not.
        envelope = bound * abs(carried * factor) * maximum(abs(b - m), 1.0)
        bound = (envelope if derivative_order(b) else abs(change)).detach()
        state = value + change, change, following, bound, next_inverse
        return state, bound > 2 * epsilon(a) * value

    inverse = 1 / (a + 1)
    return 1 / iterate(step, 160, (a * inverse * (gap + 1), 1.0, 0.0, 1.0, inverse), a)[0]


def _by_quadrature(a: Real, b: Real, x: Real, y: Real, gap: Real) -> Real:
    """The same for large a and b: the integral of a nearly normal density in the log odds."""
    # Written from the side of the smaller of x and y, so that the exponent's terms stay small.
    shape, share, sign = where(x < y, (a, x, -1.0), (b, y, 1.0))

    def density(t: Real) -> Real:
        return exp(shape * sign * t - (a + b) * log1p(share * expm1(sign * t)))

    return tail_integral(density, tail_length(gap, (a + b) * x * y))


def tail_length(slope: Real, curvature: Real) -> Real:
    """Where exp(−slope·t − curvature·t²/2) has fallen to e⁻⁵⁴."""
    return 108 / (slope + sqrt(slope * slope + 108 * curvature))


def tail_integral(density: Formula, length: Real) -> Real:
    """The integral from 0 to ``length`` of a density that falls about as a normal's tail does."""
    length = length.detach()  # nothing lies there to move

    def step(k: Real, state: tuple, length: Real) -> tuple:
        value = density(length * (0.5 * look_up(_NODES, k) + 0.5))
        return (state[0] + look_up(_WEIGHTS, k) * value,), length > 0

    return 0.5 * length * iterate(step, len(_NODES), (0.0,), length)[0]
