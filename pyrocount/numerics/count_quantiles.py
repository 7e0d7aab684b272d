"""The cdf and quantiles of the count families. For the Poisson, ``r`` and ``gate`` are None."""

from __future__ import annotations

import math

from pyrocount.kernels.ops import (
    Real,
    cases,
    exp,
    floor,
    formula,
    iterate,
    log,
    maximum,
    sqrt,
    where,
)
from pyrocount.numerics.counts import gate_probability, is_count_family
from pyrocount.numerics.normal import normal_quantile
from pyrocount.numerics.special import is_nonnegative, natural
from pyrocount.numerics.tails import count_tails


def reached(q: Real, eps: Real | None, tiny: Real | None) -> Real:
    """The least probability that rounds to q, given its precision, so that icdf(cdf(y)) is y."""
    if eps is None:
        return q
    # From a power of 2, the step down is that of the binade below.
    binade = exp(math.log(2) * floor(log(q * (1 - 0.25 * eps)) * (1 / math.log(2))))
    return where((q > 0) & (q < 1), q - 0.5 * eps * maximum(binade, tiny), q)


def _parameters(
    mean: Real, is_log: bool, r: Real | None, gate: Real | None, is_logit: bool
) -> tuple[Real, Real, Real]:
    """Whether they are valid, the mean and the probability of a structural zero."""
    closed = 0.0 if gate is None else gate_probability(gate, is_logit)
    return is_count_family(mean, is_log, r, gate, is_logit), natural(mean, is_log), closed


def _at_most(k: Real, mu: Real, r: Real | None, closed: Real) -> Real:
    return closed + (1 - closed) * count_tails(k + 1, mu, r)[0]


@formula
def count_cdf(
    y: Real, mean: Real, is_log: bool, r: Real | None, gate: Real | None, is_logit: bool
) -> Real:
    valid, mu, closed = _parameters(mean, is_log, r, gate, is_logit)
    outside = where(valid & (y == y), where(y < 0, 0.0, 1.0), math.nan)
    return cases(valid & is_nonnegative(y), _at_most, outside, floor(y), mu, r, closed)


@formula
def count_icdf(
    q: Real,
    eps: Real | None,
    tiny: Real | None,
    mean: Real,
    is_log: bool,
    r: Real | None,
    gate: Real | None,
    is_logit: bool,
) -> Real:
    """The smallest count whose cdf reaches q: gallop away from a guess, then bisect."""

    def step(_: Real, state: tuple, q: Real, mu: Real, r: Real, closed: Real) -> tuple:
        low, high, k, stride = state
        reached = _at_most(k, mu, r, closed) >= q
        low, high, k = where(reached, (low, k, k - stride), (k, high, k + stride))
        k = where((k > low) & (k < high), k, floor(0.5 * low + 0.5 * high))
        return (low, high, k, 3 * stride), (k > low) & (k < high)

    def search(q: Real, mu: Real, r: Real, closed: Real) -> Real:
        spread = sqrt(1 / mu if r is None else 1 / mu + 1 / r)
        z = normal_quantile((q - closed) / (1 - closed), (1 - q) / (1 - closed))
        root = 1 + spread * (z * (1 / 3) - spread * (1 / 9))
        guess = floor(mu * maximum(root * root * root, 0.0) + 0.5)  # Wilson and Hilferty's cube
        stride = maximum(floor(mu * (0.02 * spread + 1e-6)), 1.0)
        return iterate(step, 200, (-1.0, math.inf, guess, stride), q, mu, r, closed)[1]

    valid, mu, closed = _parameters(mean, is_log, r, gate, is_logit)
    q = reached(q, eps, tiny)
    valid, zero = valid & (q >= 0) & (q <= 1), (q <= closed) | (mu == 0)
    ends = where(valid, where(zero, 0.0, math.inf), math.nan)
    return cases(valid & ~zero & (q < 1) & (mu < math.inf), search, ends, q, mu, r, closed)
