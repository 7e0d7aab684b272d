"""What the families of amounts share: a density above zero, and perhaps a mass at zero."""

from __future__ import annotations

import math
from typing import Any

from pyrocount.families import constraints
from pyrocount.families.base import Family, Values
from pyrocount.families.parameters import DISPERSION, POSITIVE_MEAN
from pyrocount.kernels.ops import Real, cases, exp, full, log_range, maximum, where
from pyrocount.numerics import portions
from pyrocount.numerics.portions import Split
from pyrocount.numerics.searches import amount_quantile
from pyrocount.numerics.special import is_positive, log_subtract


class Amounts(Family):
    """A subclass gives ``power``, ``log_density``, ``half_deviance``, ``variance``, ``log_tails``.

    A total over e units is a sum of e amounts: its mean is eμ and its dispersion φ·e^(1−p).
    """

    mean_parameter = POSITIVE_MEAN
    parameters = {"dispersion": DISPERSION}
    support: Any = constraints.POSITIVE
    has_zeros = False

    def log_tails(self, y: Real, order: int, *theta: Any) -> tuple[Real, Real]:
        """log P(0 < Y ≤ y) and log P(Y > y), for y and a mean above zero.

        For order 1 and 2 the density is first weighted by y and by y².
        """
        raise NotImplementedError

    def exposure_powers(self, values: Values) -> dict[str, Real]:
        return {"mean": 1.0, "dispersion": 1 - self._power(values)}

    def log_unit(self, name: str, values: Values, log_level: float, log_volume: float) -> Real:
        return log_volume + (2 - self._power(values)) * log_level if name == "dispersion" else 0.0

    def _power(self, values: Values) -> Real:
        return values["power"] if self.power is None else self.power

    def is_possible(self, y: Real, *theta: Any) -> Real:
        return is_positive(y)

    def log_zero(self, *theta: Any) -> tuple[Real, Real]:
        return full(theta[0], -math.inf), full(theta[0], 0.0)

    def split_positive(self, y: Real, order: int, *theta: Any) -> Split:
        def inside(y: Real, *theta: Any) -> Split:
            moments = self.whole(order, *theta)[1:]
            sides = zip(*[self.log_tails(y, j, *theta) for j in range(1 + order)], strict=True)
            below, above = (
                (mass, *[x * portions.share(t, mass) for x, t in zip(moments, rest, strict=True)])
                for mass, *rest in sides
            )
            return below, above

        positive = self.positive(order, self.log_zero(*theta)[1], *theta)
        empty = portions.empty(y, order)
        ends = where(y > 0, (positive, empty), (empty, positive))
        return cases(is_positive(y) & is_positive(*theta[:2]), inside, ends, y, *theta)

    def split(self, y: Real, order: int, *theta: Any) -> Split:
        below, above = self.split_positive(y, order, *theta)
        if not self.has_zeros:
            return below, above
        zero = portions.at_point(self.log_zero(*theta)[0], full(y, 0.0), order)
        negative = portions.empty(y, order), self.whole(order, *theta)
        return where(y < 0, negative, (portions.union(zero, below), above))

    def positive_quantile(self, below: Real, above: Real, *theta: Any) -> Real:
        def search(below: Real, above: Real, *theta: Any) -> Real:
            log_mass = self.log_zero(*theta)[1]

            def tails(y: Real) -> tuple[Real, ...]:
                return tuple(side[0] - log_mass for side in self.split_positive(y, 0, *theta))

            def log_density(y: Real) -> Real:
                return self.log_density(y, *theta) - log_mass

            mean, mass = self.mean(*theta), exp(log_mass)
            spread = (self.variance(*theta) / mean / mean + 1) * mass - 1
            levels = below - log_mass, above - log_mass
            return amount_quantile(tails, log_density, *levels, mean / mass, spread)

        inside = (below > -math.inf) & (above > -math.inf)
        ends = where(above > -math.inf, 0.0, math.inf)
        return above_zero(cases(inside, search, ends, below, above, *theta))

    def quantile(self, below: Real, above: Real, *theta: Any) -> Real:
        log_zero, log_positive = self.log_zero(*theta)
        rest = where(
            below < above, log_subtract(below, log_zero), log_subtract(log_positive, above)
        )
        return cases(rest > -math.inf, self.positive_quantile, 0.0, rest, above, *theta)


def above_zero(y: Real) -> Real:
    """An amount that has underflowed must not pass for a zero."""
    return maximum(y, math.exp(-log_range(y)))
