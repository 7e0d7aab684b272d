"""The cdf and quantiles of the Tweedie family.

For p > 1 they work in units of the mean: v = y/μ has mean 1 and dispersion ξ = φμ^(p−2). A
``_*_tails`` function returns the mass in (0, v] and the mass above v.
"""

from __future__ import annotations

import math

from pyrocount.kernels.ops import (
    Real,
    cases,
    exp,
    expm1,
    floor,
    formula,
    iterate,
    log,
    log1p,
    maximum,
    minimum,
    sqrt,
    where,
)
from pyrocount.numerics.count_quantiles import count_cdf, count_icdf, reached
from pyrocount.numerics.counts import poisson_half_deviance, poisson_saturated
from pyrocount.numerics.normal import normal_cdf, normal_quantile, scaled_normal_tail
from pyrocount.numerics.special import exp_integral, is_positive, logarithm, natural
from pyrocount.numerics.tails import (
    count_tails,
    tail_integral,
    tail_length,
)
from pyrocount.numerics.tweedie import is_member, lattice_index, member_log_prob, tweedie_saturated

_NODES = 128
_FEW = 48.0  # a Poisson count with a mean up to this stays below _NODES


def _gamma_tails(v: Real, xi: Real, p: Real) -> tuple[Real, Real]:
    return count_tails(1 / xi, v / xi)[::-1]


def _inverse_gaussian_tails(v: Real, xi: Real, p: Real) -> tuple[Real, Real]:
    scale = 1 / sqrt(xi * v)
    z = (v - 1) * scale
    near, far = scaled_normal_tail(abs(z)), scaled_normal_tail((v + 1) * scale)
    tail = exp(-0.5 * z * z) * where(z < 0, near + far, maximum(near - far, 0.0))
    return where(z < 0, (tail, 1 - tail), (1 - tail, tail))


def _compound_tails(v: Real, xi: Real, p: Real) -> tuple[Real, Real]:
    rate = 1 / (xi * (2 - p))
    smooth = (rate > _FEW) & (rate * (p - 1) > 4) & (xi < 0.05)
    outer = cases(smooth, _by_density, _by_mixture, v, xi, p)
    inner = maximum(-expm1(-rate) - outer, 0.0)
    return where(v > 1, (inner, outer), (outer, inner))


def _by_density(v: Real, xi: Real, p: Real) -> Real:
    """The tail away from the mean, integrated in w = v^(1 − p/3), which is nearly normal."""
    c, sign = 1 - p / 3, where(v > 1, 1.0, -1.0)
    start, sd = expm1(c * log(v)), c * sqrt(xi)

    def density(z: Real) -> Real:
        t = log1p(start + sign * sd * z) / c
        half_deviance = exp((2 - p) * t) * exp_integral(2 - p, 1 - p, -t)
        return exp(tweedie_saturated(exp(t), xi, p) - half_deviance / xi + (1 - c) * t)

    length = tail_length(abs(start) / sd, 1.0)
    length = where(v > 1, length, minimum(length, (1 + start) / sd))
    return where(length > 1e-6, sqrt(xi) * tail_integral(density, length), 0.0)


def _by_mixture(v: Real, xi: Real, p: Real) -> Real:
    """The same tail as Σⱼ P(N = j) P(a gamma of shape jα lies in it), with N Poisson of mean λ.

    With many counts to cover, either the gamma factor is smooth (α ≤ 1) and every h-th term is
    enough, or it is a sharp step, and the counts on one side of it add up to a Poisson tail.
    """
    rate, alpha, x = 1 / (xi * (2 - p)), (2 - p) / (p - 1), v / (xi * (p - 1))
    sharp = (rate > _FEW) & (alpha > 1)
    stride = where((rate > _FEW) & ~sharp, floor(0.42 * sqrt(rate)), 1.0)
    first = maximum(floor(where(sharp, (x - 9 * sqrt(x)) / alpha, rate - 9 * sqrt(rate))), 1.0)

    def step(k: Real, state: tuple, v: Real) -> tuple:
        j = first + k * stride
        weight = stride * exp(poisson_saturated(j) - poisson_half_deviance(j, rate, False))
        above, below = count_tails(j * alpha, x)
        total = state[0] + weight * where(v > 1, above, below)
        weighty = (j < rate) | (weight * where(v > 1, 1.0, below) > 1e-16 * total + 1e-40)
        return (total, j), (sharp & (below > 1e-18)) | (~sharp & weighty)

    def beyond(last: Real) -> Real:
        fewer, more = count_tails(where(v > 1, last + 1, first), rate)
        return where(v > 1, more, maximum(fewer - exp(-rate), 0.0))

    total, last = iterate(step, _NODES, (0.0, 0.0), v)
    return total + cases(sharp, beyond, 0.0, last)


_TAILS = {
    "tweedie": _compound_tails,
    "gamma": _gamma_tails,
    "inverse_gaussian": _inverse_gaussian_tails,
}


def _standardised(member: str, mean: Real, is_log: bool, phi: Real, p: Real) -> tuple:
    """Whether the parameters are valid, ξ and the mass at zero."""
    xi = phi * exp((p - 2) * logarithm(mean, is_log))
    atom = exp(-1 / (xi * (2 - p))) if member == "tweedie" else 0 * p
    return is_member(member, mean, is_log, phi, p), xi, atom


def _rate(mean: Real, is_log: bool, phi: Real) -> tuple:
    """The parameters of the Poisson count y/φ, for :mod:`.count_quantiles`."""
    return where(is_positive(phi), natural(mean, is_log) / phi, math.nan), False, None, None, False


@formula
def tweedie_cdf(y: Real, member: str, mean: Real, is_log: bool, phi: Real, p: Real) -> Real:
    if member == "normal":
        z = (y - natural(mean, is_log)) / sqrt(phi)
        return where(is_member(member, mean, is_log, phi), normal_cdf(z), math.nan)
    if member == "poisson":
        return count_cdf(lattice_index(y, phi), *_rate(mean, is_log, phi))
    valid, xi, atom = _standardised(member, mean, is_log, phi, p)

    def cdf(v: Real, xi: Real, p: Real, atom: Real) -> Real:
        below, above = _TAILS[member](v, xi, p)
        return where(above < 0.5, 1 - above, atom + below)

    v = y / natural(mean, is_log)
    ends = where(valid & (y == y), where(y < 0, 0.0, where(v > 0, 1.0, atom)), math.nan)
    return cases(valid & is_positive(v), cdf, ends, v, xi, p, atom)


@formula
def tweedie_icdf(
    q: Real,
    eps: Real | None,
    tiny: Real | None,
    smallest: Real,
    member: str,
    mean: Real,
    is_log: bool,
    phi: Real,
    p: Real,
) -> Real:
    """Newton's method for the log of the smaller tail in t = log v, kept within a bracket.

    The quantile is 0 if the mass at zero rounds to q or more, and else at least ``smallest``.
    """
    if member == "normal":
        y = natural(mean, is_log) + sqrt(phi) * normal_quantile(q, 1 - q)
        return where(is_member(member, mean, is_log, phi), y, math.nan)
    if member == "poisson":
        return phi * count_icdf(q, eps, tiny, *_rate(mean, is_log, phi))

    def search(q: Real, xi: Real, p: Real, atom: Real) -> Real:
        upper, positive = 1 - q < q - atom, 1 - atom
        target, sign = where(upper, (1 - q, -1.0), (q - atom, 1.0))
        variance = log1p(maximum(xi * positive - atom, 1e-30))  # of a matching lognormal's log
        width = minimum(sqrt(variance), 1.0)
        z = normal_quantile((q - atom) / positive, (1 - q) / positive)
        guess = z * sqrt(variance) - 0.5 * variance - log(positive)

        def step(_: Real, state: tuple, q: Real) -> tuple:
            t, low, high, last, reach = state
            v = exp(t)
            tail = where(upper, *_TAILS[member](v, xi, p)[::-1])
            miss = sign * log(tail / target)
            low, high = where(miss < 0, (t, high), (low, t))
            density = exp(member_log_prob(v, member, 0 * p + 1, False, xi, p))
            newton = -miss * tail / (v * density)
            bracketed = high - low < math.inf
            trusted = abs(newton) <= where(bracketed, 0.5 * last, reach)
            trusted = trusted & (t + newton >= low) & (t + newton <= high)
            fallback = where(bracketed, 0.5 * (low + high) - t, where(miss < 0, reach, -reach))
            move = where(trusted, newton, fallback)
            more = abs(move) > where(trusted, 1e-9, 1e-15) * width + 2e-16 * abs(t)
            last = where(bracketed & trusted, abs(move), 2 * (high - low))
            return (t + move, low, high, last, 2 * reach), more

        start = guess, -math.inf, math.inf, math.inf, 2 * width
        return iterate(step, 100, start, q)[0]

    valid, xi, atom = _standardised(member, mean, is_log, phi, p)
    valid, positive = valid & (q >= 0) & (q <= 1), reached(q, eps, tiny) > atom
    t = cases(valid & positive & (q < 1), search, math.inf, q, xi, p, atom)
    y = maximum(exp(t + mean) if is_log else exp(t) * mean, smallest)
    return where(valid, where(positive, y, 0.0), math.nan)
