"""The lognormal family by its mean μ. The dispersion is the variance of log y."""

from __future__ import annotations

from typing import Any

from pyrocount.families.amounts import Amounts, above_zero
from pyrocount.families.gamma import Gamma
from pyrocount.kernels.ops import Real, exp, expm1, log, sqrt, where
from pyrocount.numerics.normal import normal_log_quantile, normal_log_tail
from pyrocount.numerics.special import LOG_2PI, log_mean_over, logarithm, natural
from pyrocount.numerics.tails import both_tails
from pyrocount.numerics.variates import Source


class LogNormal(Amounts):
    """Its variance grows as the gamma's does, so it takes that deviance and rule of exposure."""

    name = "lognormal"
    power = 2

    def log_density(self, y: Real, *theta: Any) -> Real:
        z = _standardised(y, *theta)
        return -0.5 * (z * z + LOG_2PI + log(theta[2])) - log(y)

    def half_deviance(self, y: Real, mean: Real, is_log: bool, shape: Real) -> Real:
        return Gamma().half_deviance(y, mean, is_log, shape)

    def mode(self, *theta: Any) -> Real:
        return natural(*theta[:2]) * exp(-1.5 * theta[2])

    def variance(self, *theta: Any) -> Real:
        mu = natural(*theta[:2])
        return expm1(theta[2]) * mu * mu

    def log_tails(self, y: Real, order: int, *theta: Any) -> tuple[Real, Real]:
        z = _standardised(y, *theta) - order * sqrt(theta[2])
        return both_tails(z > 0, normal_log_tail(where(z > 0, z, -z)))

    def positive_quantile(self, below: Real, above: Real, *theta: Any) -> Real:
        return _outcome(normal_log_quantile(below, above), *theta)

    def draw(self, random: Source, *theta: Any) -> Real:
        return _outcome(random.normal(), *theta)


def _standardised(y: Real, mean: Real, is_log: bool, phi: Real) -> Real:
    return (0.5 * phi - log_mean_over(y, mean, is_log)) / sqrt(phi)


def _outcome(z: Real, mean: Real, is_log: bool, phi: Real) -> Real:
    return above_zero(exp(logarithm(mean, is_log) + z * sqrt(phi) - 0.5 * phi))
