"""Poisson, NB2 and their zero-inflated forms.

A log probability is a *saturated* term, which has no mean in it, less half the unit deviance.
``is_log`` says that ``mean`` holds log μ. The ``*_log_prob`` formulas give NaN for a parameter out
of range and −inf outside the support; the others assume valid input.
"""

from __future__ import annotations

import math

from pyrocount.kernels.ops import (
    Formula,
    Real,
    cases,
    exp,
    expm1,
    floor,
    formula,
    log,
    log1p,
    log_range,
    log_ratio,
    minimum,
    where,
)
from pyrocount.numerics.special import (
    LOG_2PI,
    divergence,
    is_nonnegative,
    is_positive,
    log_mean_over,
    logarithm,
    natural,
    sigmoid,
    softplus,
    stirling_error,
)


def is_count(y: Real) -> Real:
    return is_nonnegative(y) & (floor(y) == y)


def checked(valid: Real, supported: Real, log_prob: Formula, y: Real, *args: Real) -> Real:
    """``log_prob(y, *args)`` where it is defined, with no derivative anywhere else."""
    undefined = where(valid & (y == y), -math.inf, math.nan)
    return cases(valid & supported, log_prob, undefined, y, *args)


@formula
def poisson_saturated(y: Real) -> Real:
    return cases(y > 0, lambda y: -stirling_error(y) - 0.5 * (LOG_2PI + log(y)), 0.0, y)


@formula
def poisson_half_deviance(y: Real, mean: Real, is_log: bool) -> Real:
    """y log(y/μ) − y + μ."""

    def positive(y: Real, mean: Real) -> Real:
        return divergence(y, log_mean_over(y, mean, is_log), natural(mean, is_log) - y)

    return cases(y > 0, positive, natural(mean, is_log), y, mean)


@formula
def poisson_log_prob(y: Real, mean: Real, is_log: bool) -> Real:
    def log_prob(y: Real, mean: Real) -> Real:
        return poisson_saturated(y) - poisson_half_deviance(y, mean, is_log)

    supported = is_count(y) & ((y == 0) | is_positive(mean, is_log))
    return checked(is_nonnegative(mean, is_log), supported, log_prob, y, mean)


def finite(concentration: Real) -> Real:
    """Stand in for infinity with a concentration that gives the Poisson to the last digit."""
    return minimum(concentration, math.exp(log_range(concentration)))


@formula
def nb2_saturated(y: Real, concentration: Real) -> Real:
    def positive(y: Real, r: Real) -> Real:
        return stirling_error(y + r) - stirling_error(r) - 0.5 * log1p(y / r)

    return poisson_saturated(y) + cases(y > 0, positive, 0.0, y, finite(concentration))


@formula
def nb2_half_deviance(y: Real, mean: Real, is_log: bool, concentration: Real) -> Real:
    """With q = (y + r)/(μ + r), the Poisson half deviances of r from rq and of y from μq.

    Their gaps, rq − r and μq − y, are ±d, which is formed directly: a subtraction would lose it.
    """

    def by_ratios(y: Real, mean: Real, r: Real) -> Real:
        mu, count = natural(mean, is_log), where(y > 0, y, 1.0)
        d, e = (y - mu) / (1 + mu / r), (y - mu) / (mu + r)
        q = where(abs(e) < 0.5, 1 + e, (y + r) / (mu + r))  # the quotient's slope in r cancels
        ratio = where(y > 0, mu * q / count, 1.0)
        return d, log_ratio(q, e), log_ratio(ratio, where(y > 0, -d / count, 0.0))

    def by_logs(y: Real, mean: Real, r: Real) -> Real:
        odds, count = logarithm(mean, is_log) - log(r), where(y > 0, y, 1.0)
        up, down = softplus(odds), softplus(-odds)
        d = y * exp(-up) - r * exp(-down)
        return d, log1p(y / r) - up, log1p(r / count) - down

    r, mu, far = finite(concentration), natural(mean, is_log), math.exp(log_range(y) / 2)
    ordinary = (mu < far) & (mu < r * far) & ((mu * far > 1) | (y == 0))
    d, log_q, u = cases(ordinary, by_ratios, by_logs, y, mean, r)
    return divergence(r, log_q, d) + where(y > 0, divergence(y, u, -d), -d)


@formula
def nb2_log_prob(y: Real, mean: Real, is_log: bool, concentration: Real) -> Real:
    def log_prob(y: Real, mean: Real, r: Real) -> Real:
        return nb2_saturated(y, r) - nb2_half_deviance(y, mean, is_log, r)

    valid = is_count_family(mean, is_log, concentration)
    supported = is_count(y) & ((y == 0) | is_positive(mean, is_log))
    return checked(valid, supported, log_prob, y, mean, concentration)


def is_gate(gate: Real, is_logit: bool) -> Real:
    return gate == gate if is_logit else (gate >= 0) & (gate <= 1)


def gate_probability(gate: Real, is_logit: bool) -> Real:
    return sigmoid(gate) if is_logit else gate


def is_count_family(
    mean: Real, is_log: bool, r: Real | None, gate: Real | None = None, is_logit: bool = False
) -> Real:
    """Whether the parameters are in range. ``r`` and ``gate`` are None in a family without them."""
    valid = is_nonnegative(mean, is_log)
    valid = valid if r is None else valid & (r > 0)
    return valid if gate is None else valid & is_gate(gate, is_logit)


def zero_inflate(y: Real, log_prob: Real, gate: Real, is_logit: bool) -> Real:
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

    valid = is_gate(gate, is_logit) & (log_prob == log_prob)
    possible = (y == 0) | ((log_prob > -math.inf) & (gate < (math.inf if is_logit else 1)))
    log_prob = where(log_prob == -math.inf, -math.inf, log_prob)  # its slope would give 0·inf
    return checked(valid, possible, by_logit if is_logit else by_probability, y, log_prob, gate)


@formula
def zip_log_prob(y: Real, rate: Real, is_log: bool, gate: Real, is_logit: bool) -> Real:
    overflows = is_positive(rate, is_log) & (natural(rate, is_log) == math.inf)
    count = cases(overflows, -math.inf, lambda y, rate: poisson_log_prob(y, rate, is_log), y, rate)
    return zero_inflate(y, count, gate, is_logit)


@formula
def zinb_log_prob(
    y: Real, rate: Real, is_log: bool, concentration: Real, gate: Real, is_logit: bool
) -> Real:
    return zero_inflate(y, nb2_log_prob(y, rate, is_log, concentration), gate, is_logit)


@formula
def count_mean(rate: Real, is_log: bool, gate: Real, is_logit: bool) -> Real:
    """(1 − gate) × rate, with all its digits when the gate is nearly closed."""
    return (sigmoid(-gate) if is_logit else 1 - gate) * natural(rate, is_log)


@formula
def count_variance(
    rate: Real, is_log: bool, r: Real | None, gate: Real | None, is_logit: bool
) -> Real:
    mu, excess = natural(rate, is_log), 0.0 if r is None else 1 / r
    if gate is None:
        return mu * (1 + mu * excess)
    mean = count_mean(rate, is_log, gate, is_logit)
    return mean * (1 + mu * (excess + gate_probability(gate, is_logit)))
