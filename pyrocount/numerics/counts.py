"""The Poisson and NB2 masses, which the tails and the samplers build on too.

A log mass is a *saturated* term, which has no mean in it, less half the unit deviance. ``is_log``
says that ``mean`` holds log μ. The input must be valid, but need not be a whole number.
"""

from __future__ import annotations

import math

from pyrocount.kernels.ops import (
    Real,
    cases,
    exp,
    log,
    log1p,
    log_range,
    log_ratio,
    minimum,
    where,
)
from pyrocount.numerics.special import (
    LOG_2PI,
    divergence,
    log_mean_over,
    logarithm,
    natural,
    softplus,
    stirling_error,
)


def poisson_saturated(y: Real) -> Real:
    return cases(y > 0, lambda y: -stirling_error(y) - 0.5 * (LOG_2PI + log(y)), 0.0, y)


def poisson_half_deviance(y: Real, mean: Real, is_log: bool) -> Real:
    """y log(y/μ) − y + μ."""

    def positive(y: Real, mean: Real) -> Real:
        return divergence(y, log_mean_over(y, mean, is_log), natural(mean, is_log) - y)

    return cases(y > 0, positive, natural(mean, is_log), y, mean)


def poisson_log_mass(y: Real, mean: Real, is_log: bool) -> Real:
    return poisson_saturated(y) - poisson_half_deviance(y, mean, is_log)


def finite(concentration: Real) -> Real:
    """Stand in for infinity with a concentration that gives the Poisson to the last digit."""
    return minimum(concentration, math.exp(log_range(concentration)))


def nb2_saturated(y: Real, concentration: Real) -> Real:
    def positive(y: Real, r: Real) -> Real:
        return stirling_error(y + r) - stirling_error(r) - 0.5 * log1p(y / r)

    return poisson_saturated(y) + cases(y > 0, positive, 0.0, y, finite(concentration))


def nb2_half_deviance(y: Real, mean: Real, is_log: bool, concentration: Real) -> Real:
    """With q = (y + r)/(μ + r), the Poisson half deviances of r from rq and of y from μq.

    Their gaps, rq − r and μq − y, are ±d, which is formed directly: a subtraction would lose it.
    """

    def by_ratios(y: Real, mean: Real, r: Real) -> Real:
        mu, count = natural(mean, is_log), where(y > 0, y, 1.0)
        d, e = (y - mu) / (1 + mu / r), (y - mu) / (mu + r)
        q = where(abs(e) < 0.5, 1 + e, (y + r) / (mu + r))  # the quotient's slope in r cancels
        ratio = where(y > 0, mu * q / count, 1.0)
        return d, log_ratio(q, e), log_ratio(ratio, where(y > 0, -d / count, 0.0))

    def by_logs(y: Real, mean: Real, r: Real) -> Real:
        odds, count = logarithm(mean, is_log) - log(r), where(y > 0, y, 1.0)
        up, down = softplus(odds), softplus(-odds)
        d = y * exp(-up) - r * exp(-down)
        return d, log1p(y / r) - up, log1p(r / count) - down

    r, mu, far = finite(concentration), natural(mean, is_log), math.exp(log_range(y) / 2)
    ordinary = (mu < far) & (mu < r * far) & ((mu * far > 1) | (y == 0))
    d, log_q, u = cases(ordinary, by_ratios, by_logs, y, mean, r)
    return divergence(r, log_q, d) + where(y > 0, divergence(y, u, -d), -d)


def nb2_log_mass(y: Real, mean: Real, is_log: bool, concentration: Real) -> Real:
    return nb2_saturated(y, concentration) - nb2_half_deviance(y, mean, is_log, concentration)
