"""The Tweedie family with 1 < p < 2: a sum of a Poisson number of gamma variables."""

from __future__ import annotations

import math
from typing import Any

import pyro.distributions as dist

from pyrocount.families import constraints
from pyrocount.families.amounts import Amounts, above_zero
from pyrocount.families.constraints import Interval
from pyrocount.families.parameters import DISPERSION, IDENTITY, MEAN, POWER_BOUNDS, Parameter
from pyrocount.kernels.ops import Real, cases, exp, log, where
from pyrocount.numerics.special import (
    is_nonnegative,
    is_positive,
    log_mean_over,
    logarithm,
    natural,
)
from pyrocount.numerics.tweedie import tweedie_half_deviance, tweedie_saturated
from pyrocount.numerics.tweedie_tails import log_any, tweedie_tails
from pyrocount.numerics.variates import Source

_FIXABLE = (
    'strictly between 1 and 2 (for 1, 2 and 3 use family="poisson", "gamma" and "inverse_gaussian")'
)
POWER = Parameter(
    "power",
    IDENTITY,
    constraints.POWER,
    prior=(dist.Uniform, *POWER_BOUNDS),
    intercept_sd=None,
    fixable=Interval(1, 2, "()", _FIXABLE),
)


class Tweedie(Amounts):
    name = "tweedie"
    mean_parameter = MEAN
    parameters = {"dispersion": DISPERSION, "power": POWER}
    support = constraints.ZERO_OR_POSITIVE
    has_zeros = True
    saturated_parameters = ("dispersion", "power")
    unit_parameters = ("power",)
    deviance_parameter = "power"

    def is_possible(self, y: Real, *theta: Any) -> Real:
        return (y == 0) | (is_positive(y) & is_positive(*theta[:2]))

    def log_density(self, y: Real, *theta: Any) -> Real:
        mean, is_log, phi, p = theta
        return tweedie_saturated(y, phi, p) - tweedie_half_deviance(y, mean, is_log, p) / phi

    def row(self, y: Real, part: str, small: bool, *linear: Real) -> Real:
        def positive(y: Real, log_mean: Real, log_phi: Real, p: Real) -> Real:
            phi = exp(log_phi)
            value = 0.0 if part == "rest" else tweedie_saturated(y, phi, p)
            return value - tweedie_half_deviance(y, log_mean, True, p) * (1 / phi)

        def zero(y: Real, log_mean: Real, log_phi: Real, p: Real) -> Real:
            return exp((2 - p) * log_mean - log_phi) * (1 / (p - 2))

        if part == "saturated":
            return tweedie_saturated(y, exp(linear[1]), linear[2])
        return cases(y > 0, positive, zero, y, *linear)

    def half_deviance(self, y: Real, mean: Real, is_log: bool, shape: Real) -> Real:
        """For any power p ≤ 0 or p ≥ 1."""

        def negative(y: Real, mean: Real, p: Real) -> Real:  # possible for p ≤ 0 alone
            log_mean = logarithm(mean, is_log)
            value = exp((1 - p) * log_mean) * (exp(log_mean) / (2 - p) - y / (1 - p))
            return value + where(p == 0, 0.5 * y * y, 0.0)  # only the normal's mean can reach y

        def usual(y: Real, mean: Real, p: Real) -> Real:
            value = tweedie_half_deviance(y, mean, is_log, p)
            return where(value == value, value, math.inf)  # both of its terms overflowed

        return cases((y <= 0) & (shape <= 0), negative, usual, y, mean, shape)

    def has_deviance(self, y: Real, mean: Real, is_log: bool, shape: Real) -> Real:
        outcome = is_positive(y) | ((y == 0) & (shape < 2)) | ((abs(y) < math.inf) & (shape <= 0))
        low = (shape <= 0) & is_positive(mean, is_log)
        high = (shape >= 1) & is_nonnegative(mean, is_log)
        return outcome & (low | high) & (abs(shape) < math.inf)

    def mode(self, *theta: Any) -> Real:
        return 0 * natural(*theta[:2])

    def variance(self, *theta: Any) -> Real:
        mean, is_log, phi, p = theta
        zero = natural(mean, is_log) == 0
        return phi * cases(zero, 0.0, lambda m, p: exp(p * logarithm(m, is_log)), mean, p)

    def log_zero(self, *theta: Any) -> tuple[Real, Real]:
        log_rate = cases(is_positive(*theta[:2]), _log_rate, -math.inf, *theta)
        return -exp(log_rate), log_any(log_rate)

    def log_tails(self, y: Real, order: int, *theta: Any) -> tuple[Real, Real]:
        return tweedie_tails(-log_mean_over(y, *theta[:2]), order, _log_rate(*theta), theta[3])

    def draw(self, random: Source, *theta: Any) -> Real:
        mu, p = natural(*theta[:2]), theta[3]
        rate, alpha = exp(_log_rate(*theta)), (2 - p) / (p - 1)

        def total(shape: Real) -> Real:
            return above_zero(mu * (random.gamma(shape) / (rate * alpha)))

        shape = random.poisson(rate) * alpha
        return cases(is_positive(shape), total, where(shape == 0, 0.0, mu), shape)


def _log_rate(mean: Real, is_log: bool, phi: Real, p: Real) -> Real:
    """Of the Poisson number."""
    return (2 - p) * logarithm(mean, is_log) - log(phi * (2 - p))
