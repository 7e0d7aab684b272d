"""φ times a Poisson count: the Tweedie with power 1."""

from __future__ import annotations

from typing import Any

from torch.distributions.constraints import Constraint

from pyrocount.families import constraints
from pyrocount.families.base import Family
from pyrocount.families.parameters import DISPERSION
from pyrocount.families.poisson import Poisson
from pyrocount.kernels.ops import Real, floor, log, where
from pyrocount.numerics.portions import Split
from pyrocount.numerics.special import is_count, natural
from pyrocount.numerics.variates import Source

_COUNT = Poisson()


def lattice_index(y: Real, dispersion: Real) -> Real:
    """y/φ, made a whole number where it is one to float32 rounding. Nothing rounds if φ is 1."""
    ratio = y / dispersion
    nearest = floor(ratio + 0.5)
    return where((abs(ratio - nearest) <= 2.0**-22 * nearest) & ~(dispersion == 1), nearest, ratio)


class Multiples(Constraint):
    """0, step, 2·step and so on."""

    is_discrete = True
    description = "a non-negative multiple of the dispersion"

    def __init__(self, step: Real) -> None:
        self.step = step

    def check(self, value: Real) -> Real:
        return is_count(lattice_index(value, self.step))


def count_mean(mean: Real, is_log: bool, phi: Real) -> tuple[Real, bool]:
    return mean - log(phi) if is_log else mean / phi, is_log


class ScaledPoisson(Family):
    name = "scaled_poisson"
    parameters = {"dispersion": DISPERSION}
    support = constraints.COUNT  # of y/φ

    def is_possible(self, y: Real, *theta: Any) -> Real:
        return _COUNT.is_possible(lattice_index(y, theta[2]), *theta[:2])

    def log_density(self, y: Real, *theta: Any) -> Real:
        return _COUNT.log_density(lattice_index(y, theta[2]), *count_mean(*theta))

    def half_deviance(self, y: Real, mean: Real, is_log: bool, shape: Real) -> Real:
        return _COUNT.half_deviance(y, mean, is_log, shape)

    def mode(self, *theta: Any) -> Real:
        return theta[2] * _COUNT.mode(*count_mean(*theta))

    def variance(self, *theta: Any) -> Real:
        return theta[2] * natural(*theta[:2])

    def log_zero(self, *theta: Any) -> tuple[Real, Real]:
        return _COUNT.log_zero(*count_mean(*theta))

    def split(self, y: Real, order: int, *theta: Any) -> Split:
        phi = theta[2]
        below, above = (
            tuple(x * unit for x, unit in zip(side, (1.0, phi, phi * phi), strict=False))
            for side in _COUNT.split(lattice_index(y, phi), order, *count_mean(*theta))
        )
        return below, above

    def before(self, y: Real, *theta: Any) -> Real:
        return theta[2] * (-floor(-lattice_index(y, theta[2])) - 1)

    def after(self, y: Real, *theta: Any) -> Real:
        return theta[2] * (floor(lattice_index(y, theta[2])) + 1)

    def quantile(self, below: Real, above: Real, *theta: Any) -> Real:
        return theta[2] * _COUNT.quantile(below, above, *count_mean(*theta))

    def positive_quantile(self, below: Real, above: Real, *theta: Any) -> Real:
        return theta[2] * _COUNT.positive_quantile(below, above, *count_mean(*theta))

    def draw(self, random: Source, *theta: Any) -> Real:
        return theta[2] * _COUNT.draw(random, *count_mean(*theta))
