"""The quasi-Poisson: any outcome ≥ 0, with variance φμ.

Reference: R. W. M. Wedderburn, *Quasi-likelihood functions, generalized linear models, and the
Gauss–Newton method* (1974).
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pyrocount.families import constraints
from pyrocount.families.parameters import DISPERSION
from pyrocount.families.scaled_poisson import ScaledPoisson, count_mean
from pyrocount.kernels.ops import Real, exp
from pyrocount.numerics.counts import poisson_half_deviance, poisson_log_mass
from pyrocount.numerics.special import is_nonnegative, is_positive


class QuasiPoisson(ScaledPoisson):
    """New outcomes are φ times a Poisson count. Their mass, continued between the multiples of φ,
    is the quasi-likelihood up to a term without μ. So it says nothing of φ, which must be fixed."""

    name = "quasipoisson"
    parameters = {"dispersion": replace(DISPERSION, intercept_sd=None)}
    support: Any = constraints.ZERO_OR_POSITIVE
    has_density = False
    power = 1

    def is_possible(self, y: Real, *theta: Any) -> Real:
        return is_nonnegative(y) & ((y == 0) | is_positive(*theta[:2]))

    def log_density(self, y: Real, *theta: Any) -> Real:
        return poisson_log_mass(y / theta[2], *count_mean(*theta))

    def row(self, y: Real, part: str, small: bool, *linear: Real) -> Real:
        log_mean, log_dispersion = linear
        return -poisson_half_deviance(y, log_mean, True) * exp(-log_dispersion)
