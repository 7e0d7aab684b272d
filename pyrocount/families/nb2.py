"""The negative binomial with variance μ + μ²/r."""

from __future__ import annotations

import math
from typing import Any

from pyrocount.families import constraints
from pyrocount.families.base import Values
from pyrocount.families.counts import Counts
from pyrocount.families.parameters import LOG, Parameter
from pyrocount.kernels.ops import (
    Real,
    cases,
    exp,
    floor,
    log,
    log1p,
    log_range,
    maximum,
    minimum,
    where,
)
from pyrocount.numerics.counts import finite, nb2_half_deviance, nb2_log_mass, nb2_saturated
from pyrocount.numerics.special import logarithm, natural, softplus
from pyrocount.numerics.tails import count_tails
from pyrocount.numerics.variates import Source


class NB2(Counts):
    name = "nb2"
    parameters = {"concentration": Parameter("concentration", LOG, constraints.CONCENTRATION)}
    saturated_parameters = ("concentration",)
    deviance_parameter = "concentration"

    def log_density(self, y: Real, *theta: Any) -> Real:
        return nb2_log_mass(y, *theta)

    def row(self, y: Real, part: str, small: bool, *linear: Real) -> Real:
        log_mean, r = linear[0], finite(exp(linear[1]))

        def with_mean(log_mean: Real, mean: Real) -> Real:
            return y * log_mean - (y + r) * log1p(mean * (1 / r))

        value = 0.0
        if part != "rest":
            value = nb2_saturated(y, r)
            if small:
                value = value - with_mean(log(where(y > 0, y, 1.0)), y)
        if part == "saturated":
            return value
        if small:
            return value + with_mean(log_mean, exp(log_mean))
        return value - nb2_half_deviance(y, log_mean, True, r)

    def half_deviance(self, y: Real, mean: Real, is_log: bool, shape: Real) -> Real:
        return nb2_half_deviance(y, mean, is_log, shape)

    def has_deviance(self, y: Real, mean: Real, is_log: bool, shape: Real) -> Real:
        return super().has_deviance(y, mean, is_log, shape) & (shape > 0)

    def overdispersion(self, linear: Values) -> Real:
        return exp(-linear["concentration"])

    def mode(self, *theta: Any) -> Real:
        return floor(maximum(natural(*theta[:2]) * (1 - 1 / theta[2]), 0.0))

    def variance(self, *theta: Any) -> Real:
        mu = natural(*theta[:2])
        return mu * (1 + mu / theta[2])

    def log_zero(self, *theta: Any) -> tuple[Real, Real]:
        def by_ratio(mean: Real, is_log: bool, r: Real) -> Real:
            return -r * log1p(natural(mean, is_log) / r)

        def by_logs(mean: Real, is_log: bool, r: Real) -> Real:
            return -r * softplus(logarithm(mean, is_log) - log(r))

        # Past this concentration the Poisson is reached, and μ/r might underflow.
        far = math.exp(log_range(theta[2]) / 3)
        r = minimum(theta[2], far)
        ordinary = natural(*theta[:2]) < r * far
        return self.zero_and_rest(cases(ordinary, by_ratio, by_logs, *theta[:2], r), *theta)

    def log_tails(self, k: Real, order: int, *theta: Any) -> tuple[Real, Real]:
        first, (mean, is_log, r) = k + (1 - order), theta
        if order:
            mean, r = mean + log1p(order / r) if is_log else mean * (1 + order / r), r + order
        return count_tails(first, nb2_log_mass(first, mean, is_log, r), mean, is_log, r)

    def draw(self, random: Source, *theta: Any) -> Real:
        factor = random.gamma(finite(theta[2])) / finite(theta[2])
        # The mean may have overflowed.
        return random.poisson(where(factor > 0, natural(*theta[:2]) * factor, 0.0))
