"""The inverse Gaussian family, with variance φμ³."""

from __future__ import annotations

import math
from typing import Any

from pyrocount.families.amounts import Amounts, above_zero
from pyrocount.kernels.ops import Real, epsilon, log, maximum, sqrt, where
from pyrocount.numerics.normal import scaled_normal_tail
from pyrocount.numerics.special import LOG_2PI, natural, over_mean
from pyrocount.numerics.tails import both_tails
from pyrocount.numerics.variates import Source


class InverseGaussian(Amounts):
    name = "inverse_gaussian"
    power = 3

    def log_density(self, y: Real, *theta: Any) -> Real:
        mean, is_log, phi = theta
        saturated = -0.5 * (LOG_2PI + log(phi) + 3 * log(y))
        return saturated - self.half_deviance(y, mean, is_log, None) / phi

    def half_deviance(self, y: Real, mean: Real, is_log: bool, shape: Real) -> Real:
        """(y/μ − 1)²/(2y)."""
        _, excess = over_mean(y, mean, is_log)
        return 0.5 * excess * (excess / y)

    def mode(self, *theta: Any) -> Real:
        mu = natural(*theta[:2])
        skew = 1.5 * mu * theta[2]
        return mu / (sqrt(1 + skew * skew) + skew)

    def variance(self, *theta: Any) -> Real:
        mu = natural(*theta[:2])
        return theta[2] * mu * mu * mu

    def log_tails(self, y: Real, order: int, *theta: Any) -> tuple[Real, Real]:
        """Sums of two normal tails. Weighted by y, Y/μ is distributed as μ/Y was."""
        (v, excess), scale = over_mean(y, *theta[:2]), 1 / sqrt(theta[2] * y)
        z, sign = excess * scale, where(excess > 0, 1.0, -1.0)
        near, far = scaled_normal_tail(sign * z), scaled_normal_tail((v + 1) * scale)
        tail = near + sign * far if order == 1 else near - sign * far
        if order == 2:
            xi = theta[2] * natural(*theta[:2])
            edge = sqrt(xi * v * (2 / math.pi))
            tail = (tail + xi * (near + sign * far) + sign * edge) / (1 + xi)
        # The bound matters only where z² is so large that its rounding hides this factor.
        return both_tails(excess > 0, log(maximum(tail, epsilon(y) * near)) - 0.5 * z * z)

    def draw(self, random: Source, *theta: Any) -> Real:
        """Michael, Schucany and Haas: one of the two roots of a deviance, whose product is μ²."""
        mu, z = natural(*theta[:2]), random.normal()
        half, inverse = 0.5 * theta[2] * z * z, 1 / mu
        low = 1 / (inverse + half + sqrt(half) * sqrt(2 * inverse + half))  # finite as μ grows
        return above_zero(where(random.uniform() * (mu + low) < low, mu * (mu / low), low))
