"""Truncation and censoring, from any family's two tails. A bound may be None or infinite."""

from __future__ import annotations

import math
from typing import Any

from pyrocount.families.base import Family
from pyrocount.families.modifier import Modifier
from pyrocount.kernels.ops import (
    Real,
    at_each,
    cases,
    costly_cases,
    floor,
    full,
    maximum,
    minimum,
    where,
)
from pyrocount.numerics import portions
from pyrocount.numerics.portions import Portion, Split
from pyrocount.numerics.special import log_add
from pyrocount.numerics.variates import Source


class _Bounded(Modifier):
    """Its own ``theta`` is the lower bound and the upper."""

    def __init__(self, base: Family) -> None:
        super().__init__(base)
        self.bounds = (*base.bounds, f"{self.prefix}lower", f"{self.prefix}upper")

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*self.base.inputs, *self.bounds[-2:])

    def from_links(self, *linear: Real) -> tuple:
        return *self.base.from_links(*linear[:-2]), *linear[-2:]

    def is_valid(self, *theta: Any) -> Real:
        lower, upper = _limits(theta)
        return self.base.is_valid(*theta[:-2]) & (lower < upper)

    def _splits(self, order: int, theta: tuple, *points: Real) -> list[Split]:
        """The base's splits at the lower bound, at the points and at the upper bound."""

        def flat(y: Real, *inner: Any) -> tuple:
            return sum(self.base.split(y, order, *inner), ())

        *inner, lower, upper = theta
        given = [x for x in (lower, *points, upper) if x is not None]
        values = at_each(flat, 2 + 2 * order, given, *inner) if given else []
        splits = [(x[: 1 + order], x[1 + order :]) for x in values]
        ends = portions.empty(theta[0], order), self.base.whole(order, *inner)
        return [ends] * (lower is None) + splits + [ends[::-1]] * (upper is None)


class Truncated(_Bounded):
    """The base, given lower < Y ≤ upper. With no mass there, every result is NaN."""

    prefix = "truncated_"

    def _kept(self, start: Split, end: Split, theta: tuple) -> Portion:
        if theta[-2] is None or theta[-1] is None:
            kept = start[1] if theta[-1] is None else end[0]
        else:
            kept = portions.between(start, end)
        return tuple(where(kept[0] > -math.inf, x, math.nan) for x in kept)

    def log_mass(self, *theta: Any) -> Real:
        """Of what is kept, or NaN if nothing is."""
        start, end = self._splits(0, theta)
        return self._kept(start, end, theta)[0]

    def log_prob(self, y: Real, *theta: Any) -> Real:
        def inside(y: Real, *theta: Any) -> Real:
            return self.base.log_prob(y, *theta[:-2]) - self.log_mass(*theta)

        (lower, upper), valid = _limits(theta), self.is_valid(*theta) & (y == y)
        outside = where(valid, -math.inf, math.nan)
        return cases(valid & (y > lower) & (y <= upper), inside, outside, y, *theta)

    def row(self, y: Real, part: str, small: bool, *linear: Real) -> Real:
        value = self.base.row(y, part, small, *linear[:-2])
        return value if part == "saturated" else value - self.log_mass(*self.from_links(*linear))

    def whole(self, order: int, *theta: Any) -> Portion:
        start, end = self._splits(order, theta)
        kept = self._kept(start, end, theta)
        return portions.scaled(kept, -kept[0])

    def split(self, y: Real, order: int, *theta: Any) -> Split:
        lower, upper = _limits(theta)
        start, here, end = self._splits(order, theta, minimum(maximum(y, lower), upper))
        log_mass = self._kept(start, end, theta)[0]
        below, above = portions.between(start, here), portions.between(here, end)
        return portions.scaled(below, -log_mass), portions.scaled(above, -log_mass)

    def quantile(self, below: Real, above: Real, *theta: Any) -> Real:
        (start, end), (lower, upper) = self._splits(0, theta), _limits(theta)
        log_mass = self._kept(start, end, theta)[0]
        levels = log_add(start[0][0], below + log_mass), log_add(end[1][0], above + log_mass)
        args = *self.levels(*levels), *theta[:-2]
        y = cases(log_mass == log_mass, self.base.quantile, math.nan, *args)
        # Rounding may have put a level just outside.
        last = floor(upper) if self.is_count else upper
        return minimum(maximum(y, self.base.after(lower, *theta[:-2])), last)


class Censored(_Bounded):
    """The base, clamped to [lower, upper]: an outcome on a bound means "there or beyond"."""

    prefix = "censored_"

    def __init__(self, base: Family) -> None:
        super().__init__(base)
        self.saturated_parameters = ()  # a row on a bound has no such part

    def _on_bound(self, y: Real, *theta: Any) -> Real:
        """The log mass at a y that is one of the bounds."""
        inner, is_upper = theta[:-2], y == _limits(theta)[1]
        below, above = self.base.split(where(is_upper, self.base.before(y, *inner), y), 0, *inner)
        return where(is_upper, above[0], below[0])

    def log_prob(self, y: Real, *theta: Any) -> Real:
        def within(y: Real, *theta: Any) -> Real:
            return self.base.log_prob(y, *theta[:-2])

        def either(y: Real, *theta: Any) -> Real:
            lower, upper = _limits(theta)
            return costly_cases((y == lower) | (y == upper), self._on_bound, within, y, *theta)

        (lower, upper), valid = _limits(theta), self.is_valid(*theta) & (y == y)
        outside = where(valid, -math.inf, math.nan)
        return cases(valid & (y >= lower) & (y <= upper), either, outside, y, *theta)

    def row(self, y: Real, part: str, small: bool, *linear: Real) -> Real:
        def on_bound(y: Real, *linear: Real) -> Real:
            return self._on_bound(y, *self.from_links(*linear))

        def within(y: Real, *linear: Real) -> Real:
            return self.base.row(y, part, small, *linear[:-2])

        lower, upper = _limits(linear)
        return costly_cases((y == lower) | (y == upper), on_bound, within, y, *linear)

    def _ends(self, start: Split, end: Split, order: int, theta: tuple) -> tuple[Portion, Portion]:
        """What is moved onto each bound."""
        lower, upper = _limits(theta)
        return portions.at_point(start[0][0], lower, order), portions.at_point(
            end[1][0], upper, order
        )

    def whole(self, order: int, *theta: Any) -> Portion:
        if not order:
            return self.base.whole(0, *theta[:-2])
        start, end = self._splits(order, theta)
        low, high = self._ends(start, end, order, theta)
        return portions.union(portions.union(low, portions.between(start, end)), high)

    def split(self, y: Real, order: int, *theta: Any) -> Split:
        lower, upper = _limits(theta)
        if order:
            start, here, end = self._splits(order, theta, minimum(maximum(y, lower), upper))
            low, high = self._ends(start, end, order, theta)
            below = portions.union(low, portions.between(start, here))
            above = portions.union(portions.between(here, end), high)
            whole = portions.union(below, above)
        else:
            (below, above), whole = self.base.split(y, 0, *theta[:-2]), self.whole(0, *theta)
        empty = portions.empty(y, order)
        return where(y < lower, (empty, whole), where(y < upper, (below, above), (whole, empty)))

    def after(self, y: Real, *theta: Any) -> Real:
        return self._clamped(self.base.after(y, *theta[:-2]), theta)

    def quantile(self, below: Real, above: Real, *theta: Any) -> Real:
        return self._clamped(self.base.quantile(below, above, *theta[:-2]), theta)

    def draw(self, random: Source, *theta: Any) -> Real:
        return self._clamped(self.base.draw(random, *theta[:-2]), theta)

    def _clamped(self, y: Real, theta: tuple) -> Real:
        lower, upper = _limits(theta)
        return minimum(maximum(y, lower), upper)


def _limits(theta: tuple) -> tuple[Real, Real]:
    """The bounds, with infinities for None."""
    lower, upper = theta[-2:]
    return (
        full(theta[0], -math.inf) if lower is None else lower,
        full(theta[0], math.inf) if upper is None else upper,
    )
