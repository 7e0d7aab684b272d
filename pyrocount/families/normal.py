"""The normal family: the Tweedie with power 0. It is no family of the GLM."""

from __future__ import annotations

import math
from typing import Any

from pyrocount.families import constraints
from pyrocount.families.base import Family, Values
from pyrocount.families.parameters import DISPERSION, REAL_MEAN
from pyrocount.kernels.ops import Real, cases, exp, full, log, sqrt, where
from pyrocount.numerics import portions
from pyrocount.numerics.normal import normal_log_quantile, normal_log_tail, normal_quantile
from pyrocount.numerics.portions import Portion, Split
from pyrocount.numerics.special import LOG_2PI, natural
from pyrocount.numerics.tails import both_tails
from pyrocount.numerics.variates import Source


class Normal(Family):
    name = "normal"
    mean_parameter = REAL_MEAN
    parameters = {"dispersion": DISPERSION}
    support = constraints.REAL
    has_zeros = False
    has_smooth_quantiles = True

    def exposure_powers(self, values: Values) -> dict[str, Real]:
        return {"mean": 1.0, "dispersion": 1.0}

    def is_possible(self, y: Real, *theta: Any) -> Real:
        return abs(y) < math.inf

    def log_density(self, y: Real, *theta: Any) -> Real:
        mean, is_log, phi = theta
        return -0.5 * (self.deviance(y, mean, is_log, None) / phi + LOG_2PI + log(phi))

    def deviance(self, y: Real, mean: Real, is_log: bool, shape: Real) -> Real:
        residual = y - natural(mean, is_log)
        return residual * residual

    def mode(self, *theta: Any) -> Real:
        return natural(*theta[:2])

    def variance(self, *theta: Any) -> Real:
        return theta[2]

    def split(self, y: Real, order: int, *theta: Any) -> Split:
        def inside(y: Real, mu: Real, phi: Real) -> Split:
            z = (y - mu) / sqrt(phi)

            def portion(log_mass: Real, sign: float) -> Portion:
                shift = sign * sqrt(phi) * exp(-0.5 * (z * z + LOG_2PI) - log_mass)
                return (log_mass, mu + shift, mu * mu + phi + (y + mu) * shift)[: 1 + order]

            below, above = both_tails(z > 0, normal_log_tail(where(z > 0, z, -z)))
            return portion(below, -1.0), portion(above, 1.0)

        whole, empty = self.whole(order, *theta), portions.empty(y, order)
        ends = where(y < 0, (empty, whole), (whole, empty))
        return cases(abs(y) < math.inf, inside, ends, y, natural(*theta[:2]), theta[2])

    def log_zero(self, *theta: Any) -> tuple[Real, Real]:
        return full(theta[0], -math.inf), full(theta[0], 0.0)

    def quantile(self, below: Real, above: Real, *theta: Any) -> Real:
        return natural(*theta[:2]) + sqrt(theta[2]) * normal_log_quantile(below, above)

    def icdf(self, q: Real, eps: Real, tiny: Real, *theta: Any) -> Real:
        return natural(*theta[:2]) + sqrt(theta[2]) * normal_quantile(q, 1 - q)

    def draw(self, random: Source, *theta: Any) -> Real:
        return natural(*theta[:2]) + sqrt(theta[2]) * random.normal()
