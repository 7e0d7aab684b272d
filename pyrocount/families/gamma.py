"""The gamma family, with variance φμ²."""

from __future__ import annotations

import math
from typing import Any

from pyrocount.families.amounts import Amounts, above_zero
from pyrocount.kernels.ops import Real, cases, log, log1p, log_range, log_ratio, maximum
from pyrocount.numerics.counts import poisson_saturated
from pyrocount.numerics.special import divergence, logarithm, natural, over_mean
from pyrocount.numerics.tails import count_tails
from pyrocount.numerics.variates import Source


class Gamma(Amounts):
    name = "gamma"
    power = 2

    def log_density(self, y: Real, *theta: Any) -> Real:
        return self._log_poisson(y, *theta) - log(y) - log(theta[2])

    def _log_poisson(self, y: Real, mean: Real, is_log: bool, phi: Real) -> Real:
        """The log mass at the shape, 1/φ, of a Poisson count with mean y/(μφ)."""
        return poisson_saturated(1 / phi) - self.half_deviance(y, mean, is_log, None) / phi

    def half_deviance(self, y: Real, mean: Real, is_log: bool, shape: Real) -> Real:
        """y/μ − 1 − log(y/μ)."""

        def by_ratio(y: Real, mean: Real) -> Real:
            return log_ratio(*over_mean(y, mean, is_log))

        ratio, excess = over_mean(y, mean, is_log)
        ordinary = (ratio > math.exp(-log_range(y) / 4)) & (ratio < math.inf)
        u = cases(ordinary, by_ratio, lambda y, mean: log(y) - logarithm(mean, is_log), y, mean)
        return divergence(1.0, u, excess)

    def mode(self, *theta: Any) -> Real:
        return natural(*theta[:2]) * maximum(1 - theta[2], 0.0)

    def variance(self, *theta: Any) -> Real:
        mu = natural(*theta[:2])
        return theta[2] * mu * mu

    def log_tails(self, y: Real, order: int, *theta: Any) -> tuple[Real, Real]:
        mean, is_log, phi = theta
        if order:
            mean = mean + log1p(order * phi) if is_log else mean * (1 + order * phi)
            phi = phi / (1 + order * phi)
        log_mass, x = self._log_poisson(y, mean, is_log, phi), over_mean(y, mean, is_log)[0] / phi
        above, below = count_tails(1 / phi, log_mass, x, False, is_skewed=True)
        return below, above

    def draw(self, random: Source, *theta: Any) -> Real:
        return above_zero(natural(*theta[:2]) * (theta[2] * random.gamma(1 / theta[2])))
