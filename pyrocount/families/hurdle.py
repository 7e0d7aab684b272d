"""Zero truncation, and the hurdle, which is that with a gate."""

from __future__ import annotations

import math
from typing import Any

from pyrocount.families.base import Family, Values
from pyrocount.families.modifier import Modifier
from pyrocount.families.zero_inflated import ZeroInflated
from pyrocount.kernels.ops import Real, cases, full, maximum, where
from pyrocount.numerics import portions
from pyrocount.numerics.portions import Portion, Split
from pyrocount.numerics.variates import Source


class ZeroTruncated(Modifier):
    """The base, whose outcomes may not be negative, given that they are above zero.

    It equals a truncation at 0, but needs no tail, and keeps its digits just above a large mass
    at zero.
    """

    prefix = "positive_"

    def __init__(self, base: Family) -> None:
        super().__init__(base)
        self.has_zeros = False
        has_one_peak = not isinstance(base, Modifier)
        self.has_mode = has_one_peak and (base.support.is_discrete or not base.has_zeros)

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.base.inputs

    def inner(self, theta: tuple) -> tuple:
        return theta

    def from_links(self, *linear: Real) -> tuple:
        return self.base.from_links(*linear)

    def log_mass(self, *theta: Any) -> Real:
        """Of what is kept, or NaN if nothing is."""
        log_mass = self.base.log_zero(*theta)[1]
        return where(log_mass > -math.inf, log_mass, math.nan)

    def is_valid(self, *theta: Any) -> Real:
        return self.base.is_valid(*theta)

    def log_prob(self, y: Real, *theta: Any) -> Real:
        def of(y: Real, *theta: Any) -> Real:
            return self.base.log_prob(y, *theta) - self.log_mass(*theta)

        valid = self.is_valid(*theta)
        return cases(valid & ~(y == 0), of, where(valid, -math.inf, math.nan), y, *theta)

    def row(self, y: Real, part: str, small: bool, *linear: Real) -> Real:
        value = self.base.row(y, part, small, *linear)
        return value if part == "saturated" else value - self.log_mass(*self.from_links(*linear))

    def overdispersion(self, linear: Values) -> Real | None:
        return self.base.overdispersion(linear)

    def mode(self, *theta: Any) -> Real:
        return maximum(self.base.mode(*theta), self.after(full(theta[0], 0.0), *theta))

    def whole(self, order: int, *theta: Any) -> Portion:
        log_mass = self.log_mass(*theta)
        moments = self.base.positive(order, log_mass, *theta)[1:]
        return 0 * log_mass, *[x + 0 * log_mass for x in moments]

    def log_zero(self, *theta: Any) -> tuple[Real, Real]:
        return full(theta[0], -math.inf), full(theta[0], 0.0)

    def split(self, y: Real, order: int, *theta: Any) -> Split:
        below, above = self.base.split_positive(maximum(y, 0.0), order, *theta)
        log_mass = self.log_mass(*theta)
        return portions.scaled(below, -log_mass), portions.scaled(above, -log_mass)

    split_positive = split

    def after(self, y: Real, *theta: Any) -> Real:
        return self.base.after(maximum(y, 0.0), *theta)

    def quantile(self, below: Real, above: Real, *theta: Any) -> Real:
        log_mass = self.log_mass(*theta)
        levels = self.levels(below + log_mass, above + log_mass)
        return cases(log_mass == log_mass, self.base.positive_quantile, math.nan, *levels, *theta)

    def draw(self, random: Source, *theta: Any) -> Real:
        if self.base.has_zeros:
            return super().draw(random, *theta)
        return self.base.draw(random, *theta)


class Hurdle(ZeroInflated):
    """``gate`` is P(Y = 0). Above zero it is the base, given that this is above zero."""

    prefix = "hurdle_"

    def __init__(self, base: Family) -> None:
        super().__init__(ZeroTruncated(base))
        self.name = self.prefix + base.name
