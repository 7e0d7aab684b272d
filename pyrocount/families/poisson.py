"""The Poisson family."""

from __future__ import annotations

import math
from typing import Any

from pyrocount.families.base import Values
from pyrocount.families.counts import Counts
from pyrocount.kernels.ops import Real, exp, floor
from pyrocount.numerics.counts import poisson_half_deviance, poisson_log_mass
from pyrocount.numerics.special import natural
from pyrocount.numerics.tails import count_tails
from pyrocount.numerics.variates import Source


class Poisson(Counts):
    name = "poisson"
    power = 1

    def is_possible(self, y: Real, *theta: Any) -> Real:
        return super().is_possible(y, *theta) & (natural(*theta) < math.inf)  # may overflow

    def log_density(self, y: Real, *theta: Any) -> Real:
        return poisson_log_mass(y, *theta)

    def row(self, y: Real, part: str, small: bool, *linear: Real) -> Real:
        (log_mean,) = linear
        return y * log_mean - exp(log_mean) if small else -poisson_half_deviance(y, log_mean, True)

    def overdispersion(self, linear: Values) -> Real:
        return 0.0

    def mode(self, *theta: Any) -> Real:
        return floor(natural(*theta))

    def variance(self, *theta: Any) -> Real:
        return natural(*theta)

    def log_zero(self, *theta: Any) -> tuple[Real, Real]:
        return self.zero_and_rest(-natural(*theta), *theta)

    def log_tails(self, k: Real, order: int, *theta: Any) -> tuple[Real, Real]:
        first = k + (1 - order)
        return count_tails(first, poisson_log_mass(first, *theta), *theta)

    def draw(self, random: Source, *theta: Any) -> Real:
        return random.poisson(natural(*theta))
