"""Zero inflation: any family's outcome, replaced by zero with probability ``gate``."""

from __future__ import annotations

import math
from typing import Any

import pyro.distributions as dist

from pyrocount.families import constraints
from pyrocount.families.base import Family, Values
from pyrocount.families.constraints import Interval
from pyrocount.families.modifier import Modifier
from pyrocount.families.parameters import LOGIT, Parameter
from pyrocount.kernels.ops import (
    Real,
    cases,
    exp,
    expm1,
    full,
    log,
    log1p,
    log_range,
    log_ratio,
    where,
)
from pyrocount.numerics import portions
from pyrocount.numerics.portions import Portion, Split
from pyrocount.numerics.special import checked, log_subtract, sigmoid, softplus
from pyrocount.numerics.variates import Source

GATE = Parameter(
    "gate",
    LOGIT,
    constraints.PROBABILITY,
    prior=(dist.Uniform, 0.0, 1.0),
    intercept_sd=2.5,
    link_form=("gate_logits", constraints.NUMBER),
    fixable=Interval(0, 1, "[)", "a probability below 1"),
)

SHORT_NAMES = {"zi_poisson": "zip", "zi_nb2": "zinb"}


class ZeroInflated(Modifier):
    """The base's outcomes may not be negative."""

    prefix = "zi_"

    def __init__(self, base: Family) -> None:
        super().__init__(base)
        self.name = SHORT_NAMES.get(self.name, self.name)
        self.parameters, self.has_zeros = {**base.parameters, "gate": GATE}, True
        self.has_mode = base.has_mode or not base.support.is_discrete
        self.support = base.support if base.support.is_discrete else constraints.ZERO_OR_POSITIVE

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*self.base.inputs, "gate")

    def from_links(self, *linear: Real) -> tuple:
        return *self.base.from_links(*linear[:-1]), linear[-1], True

    def is_valid(self, *theta: Any) -> Real:
        return self.base.is_valid(*theta[:-2]) & GATE.domain_of(theta[-1]).check(theta[-2])

    def log_prob(self, y: Real, *theta: Any) -> Real:
        log_prob = self.base.log_prob(y, *theta[:-2])
        if self.base.has_zeros:
            return inflate(y, log_prob, *theta[-2:])
        closed, opened = _log_odds(*theta[-2:])
        valid = GATE.domain_of(theta[-1]).check(theta[-2]) & (log_prob == log_prob)
        return where(valid, where(y == 0, closed, opened + log_prob), math.nan)

    def row(self, y: Real, part: str, small: bool, *linear: Real) -> Real:
        def of_base(y: Real, *linear: Real) -> Real:
            return self.base.row(y, part, small, *linear)

        if part == "saturated":
            return of_base(y, *linear[:-1])
        if self.base.has_zeros:
            return inflate(y, of_base(y, *linear[:-1]), linear[-1], True)
        positive = cases(y > 0, of_base, 0.0, y, *linear[:-1])
        return positive - softplus(where(y > 0, linear[-1], -linear[-1]))

    def deviance(self, y: Real, mean: Real, is_log: bool, shape: Real) -> Real:
        """The base's. Where that has no zeros, a zero counts for nothing."""
        if self.base.support is not constraints.POSITIVE:
            return self.base.deviance(y, mean, is_log, shape)
        return cases(y == 0, 0.0, self.base.deviance, y, mean, is_log, shape)

    def overdispersion(self, linear: Values) -> Real | None:
        return self.base.overdispersion(linear)

    def mean(self, *theta: Any) -> Real:
        return _odds(*theta[-2:])[1] * self.base.mean(*theta[:-2])

    def mode(self, *theta: Any) -> Real:
        zero = full(theta[0], 0.0)
        if not self.support.is_discrete:
            peak = self.base.mode(*theta[:-2]) if self.base.has_mode else math.nan
            return where(_odds(*theta[-2:])[0] > 0, zero, peak)
        peak = self.base.mode(*theta[:-2])
        return where(self.log_prob(peak, *theta) > self.log_prob(zero, *theta), peak, zero)

    def variance(self, *theta: Any) -> Real:
        (closed, opened), mean = _odds(*theta[-2:]), self.base.mean(*theta[:-2])
        return opened * (self.base.variance(*theta[:-2]) + closed * mean * mean)

    def whole(self, order: int, *theta: Any) -> Portion:
        log_mass, *moments = self.base.whole(order, *theta[:-2])
        return log_mass, *[_odds(*theta[-2:])[1] * x for x in moments]

    def log_zero(self, *theta: Any) -> tuple[Real, Real]:
        (zero, positive), gate = self.base.log_zero(*theta[:-2]), theta[-2:]
        return inflate(full(zero, 0.0), zero, *gate), positive + _log_odds(*gate)[1]

    def split(self, y: Real, order: int, *theta: Any) -> Split:
        below, above = self.base.split(y, order, *theta[:-2])
        opened = _log_odds(*theta[-2:])[1]
        mass = inflate(full(y, 0.0), below[0], *theta[-2:])
        below = mass, *[x * portions.share(below[0] + opened, mass) for x in below[1:]]
        negative = portions.empty(y, order), self.whole(order, *theta)
        return where(y < 0, negative, (below, portions.scaled(above, opened)))

    def split_positive(self, y: Real, order: int, *theta: Any) -> Split:
        below, above = self.base.split_positive(y, order, *theta[:-2])
        opened = _log_odds(*theta[-2:])[1]
        return portions.scaled(below, opened), portions.scaled(above, opened)

    def quantile(self, below: Real, above: Real, *theta: Any) -> Real:
        closed, opened = _log_odds(*theta[-2:])
        rest = where(below < above, log_subtract(below, closed), log_subtract(opened, above))
        levels = rest - opened, above - opened
        return cases(rest > -math.inf, self.base.quantile, 0.0, *levels, *theta[:-2])

    def positive_quantile(self, below: Real, above: Real, *theta: Any) -> Real:
        opened = _log_odds(*theta[-2:])[1]
        return self.base.positive_quantile(below - opened, above - opened, *theta[:-2])

    def draw(self, random: Source, *theta: Any) -> Real:
        closed = random.uniform() < _odds(*theta[-2:])[0]
        return where(closed, 0.0, self.base.draw(random, *theta[:-2]))


def _odds(gate: Real, is_logit: bool) -> tuple[Real, Real]:
    """The gate and 1 less it, each with all its digits."""
    return (sigmoid(gate), sigmoid(-gate)) if is_logit else (gate, 1 - gate)


def _log_odds(gate: Real, is_logit: bool) -> tuple[Real, Real]:
    """Their logarithms."""
    if is_logit:
        return -softplus(-gate), -softplus(gate)
    return cases(gate > 0, log, -math.inf, gate), cases(gate < 1, log1p, -math.inf, -gate)


def inflate(y: Real, log_prob: Real, gate: Real, is_logit: bool) -> Real:
    """Mix a log probability with a structural zero of probability ``gate``."""

    def by_logit(y: Real, log_prob: Real, logit: Real) -> Real:
        shared = log1p(exp(where(logit > 0, -logit, logit)))
        closed = where(logit > 0, 0.0, logit) - shared
        opened = where(logit > 0, -logit, 0.0) - shared + log_prob

        def either(a: Real, b: Real) -> Real:
            return where(a > b, a, b) + log1p(exp(where(a > b, b - a, a - b)))

        return cases((y == 0) & (closed > -math.inf), either, opened, closed, opened)

    def by_probability(y: Real, log_prob: Real, gate: Real) -> Real:
        def either(log_prob: Real, gate: Real) -> Real:
            return log_ratio(gate + (1 - gate) * exp(log_prob), (1 - gate) * expm1(log_prob))

        # At gate 0 a zero's probability may underflow. The slope in the gate then overflows.
        steep = where(y == 0, gate, 0.0) * math.exp(log_range(y))
        representable = (gate > 0) | (log_prob > -log_range(y))
        opened = log_prob + log1p(-where(y == 0, 0.0, gate)) + steep
        return cases((y == 0) & representable, either, opened, log_prob, gate)

    valid = GATE.domain_of(is_logit).check(gate) & (log_prob == log_prob)
    possible = (y == 0) | ((log_prob > -math.inf) & (gate < (math.inf if is_logit else 1)))
    log_prob = where(log_prob == -math.inf, -math.inf, log_prob)  # its slope would give 0·inf
    return checked(valid, possible, by_logit if is_logit else by_probability, y, log_prob, gate)
