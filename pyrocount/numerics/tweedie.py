"""The compound Poisson-gamma density, 1 < p < 2, with the conventions of :mod:`.counts`."""

from __future__ import annotations

from pyrocount.kernels.ops import (
    Real,
    cases,
    exp,
    log,
    where,
)
from pyrocount.numerics.special import (
    LOG_2PI,
    exp_integral,
    is_positive,
    log_mean_over,
    logarithm,
)
from pyrocount.numerics.tweedie_series import log_correction


def tweedie_half_deviance(y: Real, mean: Real, is_log: bool, p: Real) -> Real:
    """Half the unit deviance for any p, with y > 0, or y = 0 and p < 2."""

    def usual(y: Real, mean: Real, p: Real, u: Real) -> Real:
        # A multiple of y^(2−p), or at y = 0 of μ^(2−p): one exponential serves both.
        log_base = log(where(y > 0, y, 1.0 if is_log else mean))
        log_base = where(y > 0, log_base, mean) if is_log else log_base
        at_zero = 1 / where(p == 2, 1.0, 2 - p)
        return exp((2 - p) * log_base) * cases(y > 0, exp_integral, at_zero, 2 - p, 1 - p, u)

    def far_below(y: Real, mean: Real, p: Real, u: Real) -> Real:
        # As a multiple of a tiny y^(2−p), the mean's term could overflow, and blurs the y slope.
        of_y, of_mean = exp((2 - p) * log(y)), exp((2 - p) * logarithm(mean, is_log))
        return (of_mean - of_y) / (2 - p) - of_y * (exp_integral(1 - p, 0 * p, u) + u)

    def half_deviance(y: Real, mean: Real, p: Real) -> Real:
        u = cases(y > 0, lambda y, mean: log_mean_over(y, mean, is_log), 0.0, y, mean)
        return cases((p < 2) & ((2 - p) * u > 8), far_below, usual, y, mean, p, u)

    both_zero = 0.0 if is_log else where(p == 1, mean, 0.0)  # the slope is finite at p = 1 alone
    return cases((y > 0) | is_positive(mean, is_log), half_deviance, both_zero, y, mean, p)


def tweedie_saturated(y: Real, dispersion: Real, p: Real) -> Real:
    def positive(y: Real, phi: Real, p: Real) -> Real:
        # y^(2−p) by the smaller exponent, since near p = 1 the series magnifies its rounding.
        power = where(p < 1.5, y, 1.0) * exp(where(p < 1.5, 1 - p, 2 - p) * log(y))
        rate = power / (phi * (2 - p))
        log_rate = (2 - p) * log(y) - log(phi) - log(2 - p)
        return log_correction(rate, log_rate, p) - 0.5 * (LOG_2PI + log(phi) + p * log(y))

    return cases(y > 0, positive, 0.0, y, dispersion, p)
