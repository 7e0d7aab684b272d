"""Both tails of the incomplete beta and gamma functions, at a cost bounded for every input.

Reference: A. R. DiDonato and A. H. Morris, *Significant digit computation of the incomplete beta
function ratios* (1992), for the continued fraction.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from pyrocount.kernels.ops import (
    Formula,
    Real,
    cases,
    exp,
    expm1,
    iterate,
    log1p,
    look_up,
    minimum,
    sqrt,
    where,
)
from pyrocount.numerics.counts import (
    finite,
    nb2_half_deviance,
    nb2_saturated,
    poisson_half_deviance,
    poisson_saturated,
)
from pyrocount.numerics.special import is_positive

_NODES, _WEIGHTS = (x.tolist() for x in np.polynomial.legendre.leggauss(28))


def count_tails(a: Real, mu: Real, r: Real | None = None) -> tuple[Real, Real]:
    """P(Y < a) and P(Y ≥ a) for an NB2 count, or a Poisson one without ``r``, at any real a > 0.

    For the Poisson these are the regularised gamma functions Q(a, μ) and P(a, μ).
    """
    if r is None and isinstance(a, Tensor):
        return torch.special.gammaincc(a, mu), torch.special.gammainc(a, mu)

    def tails(a: Real, mu: Real, r: Real) -> tuple[Real, Real]:
        if r is None:
            log_mass, r = poisson_saturated(a) - poisson_half_deviance(a, mu, False), 0 * a + 1e300
        else:
            log_mass, r = nb2_saturated(a, r) - nb2_half_deviance(a, mu, False, r), finite(r)
        # P(Y ≥ a) is I_x(a, r), and P(Y < a) is I_y(r, a). Take the smaller directly.
        x, y = mu / (mu + r), r / (mu + r)
        gap = (a - mu) * y
        upper = gap + y - x > 0
        sides = where(upper, (a, r, x, y, gap), (r, a, y, x, -gap))
        tail = a * exp(log_mass) * cases(minimum(a, r) < 200, _by_fraction, _by_quadrature, *sides)
        return where(upper, (1 - tail, tail), (tail, 1 - tail))

    ends = where(mu == 0, 1.0, 0.0), where(mu == 0, 0.0, 1.0)
    return cases(is_positive(mu), tails, ends, a, mu, r)


def _by_fraction(a: Real, b: Real, x: Real, y: Real, gap: Real) -> Real:
    """I_x(a, b) B(a, b)/(xᵃyᵇ), by Lentz's method. ``gap`` is ay − bx, free of cancellation."""

    def step(k: Real, state: tuple, a: Real) -> tuple:
        (value, c, d), m = state, k + 1
        inverse = 1 / (a + (2 * m - 1))
        part = m * ((b - m) * x * inverse)
        numerator = part * ((a + k) * inverse) * ((a + b + k) * x)
        denominator = m + part + (a + m) / (a + (2 * m + 1)) * (gap + 1 + m * (1 + y))
        c, d = denominator + numerator / c, 1 / (denominator + numerator * d)
        return (value * (c * d), c, d), abs(c * d - 1) > 4e-16

    first = a / (a + 1) * (gap + 1)
    return 1 / iterate(step, 160, (first, first, 0.0), a)[0]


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

    def step(k: Real, state: tuple, length: Real) -> tuple:
        value = density(length * (0.5 * look_up(_NODES, k) + 0.5))
        return (state[0] + look_up(_WEIGHTS, k) * value,), length > 0

    return 0.5 * length * iterate(step, len(_NODES), (0.0,), length)[0]
