"""The negative binomial with variance μ(1 + φ): an NB2 whose concentration is μ/φ."""

from __future__ import annotations

import math
from typing import Any

from pyrocount.families import constraints
from pyrocount.families.base import Values
from pyrocount.families.counts import Counts
from pyrocount.families.parameters import LOG, Parameter
from pyrocount.kernels.ops import Real, cases, exp, floor, log, log1p, log_range, maximum, where
from pyrocount.numerics.counts import nb2_log_mass
from pyrocount.numerics.special import logarithm, natural, not_tiny
from pyrocount.numerics.tails import count_tails
from pyrocount.numerics.variates import Source


class NB1(Counts):
    name = "nb1"
    parameters = {"dispersion": Parameter("dispersion", LOG, constraints.NONNEGATIVE)}

    def is_possible(self, y: Real, *theta: Any) -> Real:
        return super().is_possible(y, *theta) & (natural(*theta[:2]) < math.inf)  # may overflow

    def log_density(self, y: Real, *theta: Any) -> Real:
        def positive(y: Real, *theta: Any) -> Real:
            mu, log_factor = not_tiny(*theta[:2])
            return nb2_log_mass(y, mu, False, mu / _above_zero(theta[2])) + log_factor

        return cases(y > 0, positive, -natural(*theta[:2]) * _batches(theta[2]), y, *theta)

    def overdispersion(self, linear: Values) -> Real:
        return exp(linear["dispersion"] - linear["mean"])

    def mode(self, *theta: Any) -> Real:
        return floor(maximum(natural(*theta[:2]) - theta[2], 0.0))

    def variance(self, *theta: Any) -> Real:
        return natural(*theta[:2]) * (1 + theta[2])

    def log_zero(self, *theta: Any) -> tuple[Real, Real]:
        return self.zero_and_rest(-natural(*theta[:2]) * _batches(theta[2]), *theta)

    def log_rare(self, *theta: Any) -> Real:
        return logarithm(*theta[:2]) + log(_batches(theta[2]))

    def log_tails(self, k: Real, order: int, *theta: Any) -> tuple[Real, Real]:
        (mu, log_factor), phi = not_tiny(*theta[:2]), _above_zero(theta[2])
        first, mu, r = k + (1 - order), mu + order * phi, mu / phi + order
        below, above = count_tails(first, nb2_log_mass(first, mu, False, r), mu, False, r)
        return below, above if order else above + log_factor

    def draw(self, random: Source, *theta: Any) -> Real:
        mu, phi = not_tiny(*theta[:2])[0], _above_zero(theta[2])
        return random.poisson(where(mu < math.inf, phi * random.gamma(mu / phi), mu))


def _above_zero(phi: Real) -> Real:
    """In place of 0, a dispersion that gives the Poisson, and its slopes, to the last digit."""
    return where(phi > 0, phi, phi + math.exp(-log_range(phi) / 4))


def _batches(phi: Real) -> Real:
    """The count is a Poisson number of logarithmic batches. This is their rate over the mean."""
    return where(phi < 1e-6, 1 - phi * (0.5 - phi / 3), log1p(phi) / where(phi < 1e-6, 1.0, phi))
