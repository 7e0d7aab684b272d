"""Quantiles, by searches with a fixed cap on their steps.

A level is a pair of logarithms, of the probability below it and of that above. Only the smaller is
used, so both tails keep their digits. ``tails(y)`` gives the same pair for an outcome.
"""

from __future__ import annotations

import math

from pyrocount.kernels.ops import (
    Formula,
    Real,
    epsilon,
    exp,
    floor,
    iterate,
    log,
    log1p,
    maximum,
    minimum,
    sqrt,
    where,
)
from pyrocount.numerics.normal import normal_log_quantile


def lenient_level(q: Real, eps: Real, tiny: Real) -> tuple[Real, Real]:
    """The level of the least probability that rounds to q, so that icdf(cdf(y)) is y at a mass.

    ``eps`` and ``tiny`` describe the numbers that q was held in. It allows for our own error too.
    """
    # From a power of 2, the step down is that of the binade below.
    binade = exp(math.log(2) * floor(log(q * (1 - 0.25 * eps)) * (1 / math.log(2))))
    smaller = minimum(q, 1 - q)
    slack = maximum(0.5 * eps, epsilon(q)) * maximum(binade, tiny)
    slack = where(smaller > 0, slack + 4 * epsilon(q) * smaller * (1 - log(smaller)), 0.0)
    return log(maximum(q - slack, 0.0)), log(1 - q + slack)


def count_quantile(tails: Formula, below: Real, above: Real, mean: Real, variance: Real) -> Real:
    """The smallest count whose cdf reaches the level: gallop away from a guess, then bisect."""

    def step(_: Real, state: tuple, below: Real) -> tuple:
        low, high, k, stride = state
        at_most, beyond = tails(k)
        reached = ((below < above) & (at_most >= below)) | ((below >= above) & (beyond <= above))
        low, high, k = where(reached, (low, k, k - stride), (k, high, k + stride))
        k = where((k > low) & (k < high), k, floor(0.5 * low + 0.5 * high))
        return (low, high, k, 3 * stride), (k > low) & (k < high)

    spread = minimum(sqrt(variance) / mean, 1e6)
    root = 1 + spread * (normal_log_quantile(below, above) * (1 / 3) - spread * (1 / 9))
    guess = floor(mean * maximum(root * root * root, 0.0) + 0.5)  # Wilson and Hilferty's cube
    stride = maximum(floor(mean * (0.02 * spread + 1e-6)), 1.0)
    return iterate(step, 200, (-1.0, math.inf, guess, stride), below)[1]


def amount_quantile(
    tails: Formula, log_density: Formula, below: Real, above: Real, mean: Real, spread: Real
) -> Real:
    """The quantile of a positive amount, whose variance is ``spread`` times its squared mean.

    Newton's method for log(−log tail) in t = log(y/mean), which is nearly linear far out. It is
    kept within a bracket.
    """
    upper = above < below
    target, sign = where(upper, (above, -1.0), (below, 1.0))
    variance = log1p(maximum(spread, 1e-30))  # of a matching lognormal's logarithm
    width, eps = minimum(sqrt(variance), 1.0), epsilon(below)

    def step(_: Real, state: tuple, target: Real) -> tuple:
        t, low, high, last, reach = state
        y = mean * exp(t)
        tail = where(upper, *tails(y)[::-1])
        short = sign * (tail - target) < 0
        low, high = where(short, (t, high), (low, t))
        newton = -sign * log(tail / target) * tail * exp(tail - log_density(y) - log(y))
        bracketed = high - low < math.inf
        trusted = abs(newton) <= where(bracketed, 0.5 * last, reach)
        trusted = trusted & (t + newton >= low) & (t + newton <= high)
        fallback = where(bracketed, 0.5 * (low + high) - t, where(short, reach, -reach))
        move = where(trusted, newton, fallback)
        more = abs(move) > where(trusted, 0.1 * math.sqrt(eps), 4 * eps) * width + eps * abs(t)
        last = where(bracketed & trusted, abs(move), 2 * (high - low))
        return (t + move, low, high, last, 2 * reach), more

    guess = normal_log_quantile(below, above) * sqrt(variance) - 0.5 * variance
    start = guess, -math.inf, math.inf, math.inf, 2 * width
    return mean * exp(iterate(step, 100, start, target)[0])
