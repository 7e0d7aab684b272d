"""The Tweedie family, Var = φμᵖ, with the conventions of :mod:`.counts`.

The ``tweedie_*`` densities are the compound Poisson-gamma case, 1 < p < 2. Powers 0, 1, 2 and 3
have formulas of their own.
"""

from __future__ import annotations

import math

from pyrocount.kernels.ops import (
    Real,
    cases,
    exp,
    floor,
    formula,
    log,
    log_range,
    log_ratio,
    where,
)
from pyrocount.numerics.counts import checked, poisson_log_prob
from pyrocount.numerics.special import (
    LOG_2PI,
    divergence,
    exp_integral,
    is_nonnegative,
    is_positive,
    log_mean_over,
    logarithm,
    natural,
    stirling_error,
)
from pyrocount.numerics.tweedie_series import log_correction


@formula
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


@formula
def tweedie_saturated(y: Real, dispersion: Real, p: Real) -> Real:
    def positive(y: Real, phi: Real, p: Real) -> Real:
        # y^(2−p) by the smaller exponent, since near p = 1 the series magnifies its rounding.
        power = where(p < 1.5, y, 1.0) * exp(where(p < 1.5, 1 - p, 2 - p) * log(y))
        rate = power / (phi * (2 - p))
        log_rate = (2 - p) * log(y) - log(phi) - log(2 - p)
        return log_correction(rate, log_rate, p) - 0.5 * (LOG_2PI + log(phi) + p * log(y))

    return cases(y > 0, positive, 0.0, y, dispersion, p)


def is_member(member: str, mean: Real, is_log: bool, dispersion: Real, p: Real = None) -> Real:
    """Whether the parameters are in range for the named member; only ``"tweedie"`` reads p."""
    if member == "normal":
        return (abs(natural(mean, is_log)) < math.inf) & is_positive(dispersion)
    if member in ("gamma", "inverse_gaussian"):
        return is_positive(mean, is_log) & is_positive(dispersion)
    valid = is_nonnegative(mean, is_log) & is_positive(dispersion)
    return valid if member == "poisson" else valid & (p > 1) & (p < 2)


@formula
def tweedie_log_prob(y: Real, mean: Real, is_log: bool, dispersion: Real, p: Real) -> Real:
    def log_prob(y: Real, mean: Real, phi: Real, p: Real) -> Real:
        return tweedie_saturated(y, phi, p) - tweedie_half_deviance(y, mean, is_log, p) / phi

    supported = (y == 0) | (is_positive(y) & is_positive(mean, is_log))
    valid = is_member("tweedie", mean, is_log, dispersion, p)
    return checked(valid, supported, log_prob, y, mean, dispersion, p)


@formula
def normal_half_deviance(y: Real, mean: Real, is_log: bool) -> Real:
    residual = y - natural(mean, is_log)
    return 0.5 * residual * residual


@formula
def normal_log_prob(y: Real, mean: Real, is_log: bool, dispersion: Real) -> Real:
    def log_prob(y: Real, mean: Real, phi: Real) -> Real:
        return -normal_half_deviance(y, mean, is_log) / phi - 0.5 * (LOG_2PI + log(phi))

    valid = is_member("normal", mean, is_log, dispersion)
    return checked(valid, abs(y) < math.inf, log_prob, y, mean, dispersion)


def lattice_index(y: Real, dispersion: Real) -> Real:
    """y/φ, made a whole number where it is one to float32 rounding. Nothing rounds if φ is 1."""
    ratio = y / dispersion
    nearest = floor(ratio + 0.5)
    return where((abs(ratio - nearest) <= 2.0**-22 * nearest) & ~(dispersion == 1), nearest, ratio)


@formula
def scaled_poisson_log_prob(y: Real, mean: Real, is_log: bool, dispersion: Real) -> Real:
    """The mass at y, where y/φ is Poisson with rate μ/φ."""

    def log_prob(y: Real, mean: Real, phi: Real) -> Real:
        rate = mean - log(phi) if is_log else mean / phi
        return poisson_log_prob(lattice_index(y, phi), rate, is_log)

    return cases(is_positive(dispersion), log_prob, math.nan, y, mean, dispersion)


def _over_mean(y: Real, mean: Real, is_log: bool) -> tuple[Real, Real]:
    """y/μ and y/μ − 1."""
    if is_log:
        return y * exp(-mean), y * exp(-mean) - 1
    return y / mean, (y - mean) / mean


@formula
def gamma_half_deviance(y: Real, mean: Real, is_log: bool) -> Real:
    """y/μ − 1 − log(y/μ)."""

    def by_ratio(y: Real, mean: Real) -> Real:
        return log_ratio(*_over_mean(y, mean, is_log))

    ratio, excess = _over_mean(y, mean, is_log)
    ordinary = (ratio > math.exp(-log_range(y) / 4)) & (ratio < math.inf)
    u = cases(ordinary, by_ratio, lambda y, mean: log(y) - logarithm(mean, is_log), y, mean)
    return divergence(1.0, u, excess)


@formula
def gamma_log_prob(y: Real, mean: Real, is_log: bool, dispersion: Real) -> Real:
    def log_prob(y: Real, mean: Real, phi: Real) -> Real:
        saturated = -stirling_error(1 / phi) - 0.5 * (LOG_2PI + log(phi)) - log(y)
        return saturated - gamma_half_deviance(y, mean, is_log) / phi

    valid = is_member("gamma", mean, is_log, dispersion)
    return checked(valid, is_positive(y), log_prob, y, mean, dispersion)


@formula
def inverse_gaussian_half_deviance(y: Real, mean: Real, is_log: bool) -> Real:
    """(y/μ − 1)²/(2y)."""
    _, excess = _over_mean(y, mean, is_log)
    return 0.5 * excess * (excess / y)


@formula
def inverse_gaussian_log_prob(y: Real, mean: Real, is_log: bool, dispersion: Real) -> Real:
    def log_prob(y: Real, mean: Real, phi: Real) -> Real:
        saturated = -0.5 * (LOG_2PI + log(phi) + 3 * log(y))
        return saturated - inverse_gaussian_half_deviance(y, mean, is_log) / phi

    valid = is_member("inverse_gaussian", mean, is_log, dispersion)
    return checked(valid, is_positive(y), log_prob, y, mean, dispersion)


_CLASSICAL = {
    "normal": normal_log_prob,
    "poisson": scaled_poisson_log_prob,
    "gamma": gamma_log_prob,
    "inverse_gaussian": inverse_gaussian_log_prob,
}


@formula
def member_log_prob(y: Real, member: str, mean: Real, is_log: bool, phi: Real, p: Real) -> Real:
    """The log density of the named member; only ``"tweedie"`` reads p."""
    if member == "tweedie":
        return tweedie_log_prob(y, mean, is_log, phi, p)
    return _CLASSICAL[member](y, mean, is_log, phi)


@formula
def tweedie_variance(member: str, mean: Real, is_log: bool, phi: Real, p: Real) -> Real:
    mu = natural(mean, is_log)
    if member == "tweedie":
        return phi * cases(mu == 0, 0.0, lambda m, p: exp(p * logarithm(m, is_log)), mean, p)
    return math.prod([mu] * list(_CLASSICAL).index(member), start=phi)
