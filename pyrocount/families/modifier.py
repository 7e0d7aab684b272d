"""A family that is made from another."""

from __future__ import annotations

from typing import Any

from pyrocount.families.base import Family, Values
from pyrocount.kernels.ops import Real, epsilon, maximum
from pyrocount.numerics.special import log_add


class Modifier(Family):
    """Its ``theta`` is that of ``base``, and then its own. A subclass gives ``whole``.

    Exposure, weights, units and the deviance are the base's.
    """

    prefix: str
    has_mode = False

    def __init__(self, base: Family) -> None:
        self.base, self.name = base, self.prefix + base.name
        self.mean_parameter, self.parameters = base.mean_parameter, base.parameters
        self.bounds, self.support, self.advice = base.bounds, base.support, base.advice
        self.is_count, self.has_zeros = base.is_count, base.has_zeros
        self.weights_repeat, self.unit_parameters = base.weights_repeat, base.unit_parameters
        self.saturated_parameters = base.saturated_parameters
        self.deviance_parameter, self.power = base.deviance_parameter, base.power

    def inner(self, theta: tuple) -> tuple:
        """The base's ``theta``."""
        return theta[:-2]

    def exposure_powers(self, values: Values) -> dict[str, Real]:
        return self.base.exposure_powers(values)

    def log_unit(self, name: str, values: Values, log_level: float, log_volume: float) -> Real:
        return self.base.log_unit(name, values, log_level, log_volume)

    def deviance(self, y: Real, mean: Real, is_log: bool, shape: Real) -> Real:
        return self.base.deviance(y, mean, is_log, shape)

    def mean(self, *theta: Any) -> Real:
        return self.whole(1, *theta)[1]

    def variance(self, *theta: Any) -> Real:
        _, mean, square = self.whole(2, *theta)
        return maximum(square - mean * mean, 0.0)

    def before(self, y: Real, *theta: Any) -> Real:
        return self.base.before(y, *self.inner(theta))

    def after(self, y: Real, *theta: Any) -> Real:
        return self.base.after(y, *self.inner(theta))

    def levels(self, below: Real, above: Real) -> tuple[Real, Real]:
        """A level for the base, lowered by its own rounding so that it cannot skip a mass."""
        if not self.support.is_discrete:
            return below, above
        slack = 8 * epsilon(below)
        return below * (1 + slack) - slack, above * (1 - slack) + slack

    def positive_quantile(self, below: Real, above: Real, *theta: Any) -> Real:
        return self.quantile(log_add(below, self.log_zero(*theta)[0]), above, *theta)
