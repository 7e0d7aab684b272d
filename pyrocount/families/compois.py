"""The Conway–Maxwell–Poisson family, P(y) ∝ λʸ/(y!)^ν, by its exact mean and dispersion 1/ν.

Reference: A. Huang, *Mean-parametrized Conway–Maxwell–Poisson regression models for dispersed
counts* (2017).
"""

from __future__ import annotations

import math
from typing import Any

from pyrocount.families.counts import Counts
from pyrocount.families.parameters import DISPERSION
from pyrocount.kernels.ops import Real, cases, costly_cases, exp, floor, iterate, log, log1p, where
from pyrocount.numerics import portions, tilted
from pyrocount.numerics.portions import Split
from pyrocount.numerics.searches import count_quantile
from pyrocount.numerics.special import is_positive, natural, not_tiny
from pyrocount.numerics.tails import both_tails
from pyrocount.numerics.variates import Source


class ConwayMaxwellPoisson(Counts):
    name = "compois"
    parameters = {"dispersion": DISPERSION}

    def is_possible(self, y: Real, *theta: Any) -> Real:
        return super().is_possible(y, *theta) & (natural(*theta[:2]) < math.inf)  # may overflow

    def log_density(self, y: Real, *theta: Any) -> Real:
        shape, log_total, log_factor = _solved(*theta)
        value = tilted.log_weight(y, *shape) - log_total
        return cases(y > 0, lambda x: value + y * x, value * exp(log_factor), log_factor)

    def mode(self, *theta: Any) -> Real:
        s, mu, nu = _solved(*theta)[0]
        return floor(mu * exp(s / nu))

    def variance(self, *theta: Any) -> Real:
        shape, _, log_factor = _solved(*theta)
        return tilted.cumulants(*shape)[2] * exp(log_factor)

    def split(self, y: Real, order: int, *theta: Any) -> Split:
        def inside(y: Real, *theta: Any) -> Split:
            (shape, log_total, log_factor), k = _solved(*theta), floor(y)
            upper, outer = _outer(k, log_total, *shape)
            outer = portions.scaled(outer[: 1 + order], (k + 1) * log_factor)
            inner = portions.without(whole, outer)
            return where(upper, (inner, outer), (outer, inner))

        whole, empty = self.whole(order, *theta), portions.empty(y, order)
        ends = where(y < 0, (empty, whole), (whole, empty))
        return cases((y >= 0) & (y < math.inf) & is_positive(*theta[:2]), inside, ends, y, *theta)

    def quantile(self, below: Real, above: Real, *theta: Any) -> Real:
        def search(below: Real, above: Real, *theta: Any) -> Real:
            shape, log_total, log_factor = _solved(*theta)

            def tails(k: Real) -> tuple[Real, Real]:
                upper, outer = _outer(k, log_total, *shape)
                return both_tails(upper, outer[0] + (k + 1) * log_factor)

            mu = shape[1]
            return count_quantile(
                tails, below, above, mu, mu * theta[2] * (mu + 1) / (mu + theta[2])
            )

        zero = (below == -math.inf) | ~is_positive(*theta[:2])
        ends = where(zero, 0.0, math.inf)
        return cases(~zero & (above > -math.inf), search, ends, below, above, *theta)

    def draw(self, random: Source, *theta: Any) -> Real:
        """By inversion, which for small counts walks up from zero."""
        (shape, log_total, _), u = _solved(*theta), random.uniform()

        def by_walking(u: Real, *shape: Real) -> Real:
            ratio = tilted.ratios(*shape)

            def step(k: Real, state: tuple, u: Real) -> tuple:
                _, left, mass = state
                more = (left > mass) & ((mass > 1e-19) | (k < shape[1]))
                return (0 * u + k, left - mass, mass * ratio(k)), more

            first = exp(tilted.log_weight(0 * u, *shape) - log_total)
            return iterate(step, tilted.TERMS, (0.0, u, first), u)[0]

        def by_search(u: Real, *_: Real) -> Real:
            return self.quantile(log(u), log1p(-u), *theta)

        return costly_cases(tilted.is_short(*shape), by_walking, by_search, u, *shape)


def _solved(mean: Real, is_log: bool, phi: Real) -> tuple[tuple, Real, Real]:
    """The weights' shape, the log of their total, and the log of a factor that λ has lost."""
    (mu, log_factor), nu = not_tiny(mean, is_log), 1 / phi
    s, log_total = tilted.solve(mu, nu)
    return (s, mu, nu), log_total, log_factor


def _outer(k: Real, log_total: Real, *shape: Real) -> tuple[Real, tuple]:
    """Whether the tail away from the mean is the one above k, and that portion."""
    upper = k + 1 > shape[1]
    start, sign = where(upper, (k + 1, 1.0), (k, -1.0))
    return upper, portions.scaled(tilted.walk(start, sign, 0.0, *shape), -log_total)
