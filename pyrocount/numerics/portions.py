"""A portion of a distribution: the tuple (log mass, mean, mean square), or its first entries.

The moments are conditional on the portion, so they stay finite however small its mass is. How many
there are is the *order*.
"""

from __future__ import annotations

import math
from typing import TypeAlias

from pyrocount.kernels.ops import Real, cases, exp, full, where
from pyrocount.numerics.special import log_add, log_subtract

Portion: TypeAlias = tuple
Split: TypeAlias = tuple[Portion, Portion]
"""The portion at or below a point, and that above it."""


def empty(like: Real, order: int) -> Portion:
    return full(like, -math.inf), *[full(like, 0.0)] * order


def at_point(log_mass: Real, y: Real, order: int) -> Portion:
    """A mass at y, which is empty if y is infinite."""
    y = where(abs(y) < math.inf, y, 0.0)
    return (log_mass, y, y * y)[: 1 + order]


def share(log_mass: Real, log_total: Real) -> Real:
    """The ratio of two masses, and 0 if either is."""
    some = (log_mass > -math.inf) & (log_total > -math.inf)
    return cases(some, lambda a, b: exp(a - b), 0.0, log_mass, log_total)


def scaled(portion: Portion, log_factor: Real) -> Portion:
    return portion[0] + log_factor, *portion[1:]


def union(a: Portion, b: Portion) -> Portion:
    return _combined(log_add(a[0], b[0]), a, 1.0, b)


def without(a: Portion, b: Portion) -> Portion:
    """``a`` less ``b``, which lies within it."""
    return _combined(log_subtract(a[0], b[0]), a, -1.0, b)


def between(start: Split, end: Split) -> Portion:
    """The portion above one point and at or below another, from the smaller tails."""
    return without(*where(start[1][0] < end[0][0], (start[1], end[1]), (end[0], start[0])))


def _combined(total: Real, a: Portion, sign: float, b: Portion) -> Portion:
    pairs = zip(a[1:], b[1:], strict=True)
    return total, *[share(a[0], total) * x + sign * share(b[0], total) * y for x, y in pairs]
