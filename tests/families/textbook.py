"""Each base family's textbook log density and tails in mpmath, and the modifiers' definitions."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp

from tests import oracles


@dataclass
class Law:
    """A distribution: its mass or density, P(Y ≤ y) and P(Y > y). Nothing is a logarithm."""

    density: Callable
    cdf: Callable
    sf: Callable
    is_count: bool = False

    def at_least(self, y):
        return self.sf(y - 1 if self.is_count else y)


def counts(log_mass, cdf, sf):
    return Law(
        lambda y: mp.exp(log_mass(y)),
        lambda y: cdf(mp.floor(y)) if y >= 0 else mp.mpf(0),
        lambda y: sf(mp.floor(y)) if y >= 0 else mp.mpf(1),
        is_count=True,
    )


def amounts(density, cdf, sf):
    return Law(
        lambda y: density(y) if y > 0 else mp.mpf(0),
        lambda y: cdf(y) if y > 0 else mp.mpf(0),
        lambda y: sf(y) if y > 0 else mp.mpf(1),
    )


def lower_gamma(a, x):
    if x > a + 1:
        return 1 - upper_gamma(a, x)
    return mp.exp(oracles.poisson(a, x)) * mp.hyp1f1(1, a + 1, x, maxterms=10**6)


def upper_gamma(a, x):
    """By Legendre's fraction, DLMF 8.9.2."""
    if x <= a + 1:
        return 1 - lower_gamma(a, x)
    value = c = x + 1 - a
    d = n = 0
    while n < 2 or abs(c * d - 1) > 1e4 * mp.eps:
        n += 1
        top, bottom = n * (a - n), x + 2 * n + 1 - a
        c, d = bottom + top / c, 1 / (bottom + top * d)
        value *= c * d
    return a * mp.exp(oracles.poisson(a, x)) / value


def poisson(mu):
    return counts(
        lambda y: oracles.poisson(y, mu),
        lambda k: upper_gamma(k + 1, mu),
        lambda k: lower_gamma(k + 1, mu),
    )


def nb2(mu, r):
    return counts(
        lambda y: oracles.nb2(y, mu, r),
        lambda k: oracles.beta(r, k + 1, r / (r + mu)),
        lambda k: oracles.beta(k + 1, r, mu / (r + mu)),
    )


def compois(mu, phi):
    """By summing every term that matters, and Newton's method for log λ."""
    nu, wide = 1 / phi, int(14 * mp.sqrt(min(mu * phi, mu * (1 + mu))) + 30)
    window = range(max(0, int(mu) - wide), int(mu) + wide + int(100 * min(phi, mu)))
    bases, eta = [-nu * mp.loggamma(j + 1) for j in window], mp.log(mu) + (nu - 1) * mp.log(mu + 1)
    step = 1
    while abs(step) > 2e2 * mp.eps * (1 + abs(eta)):
        weights = [mp.exp(j * eta + base) for j, base in zip(window, bases, strict=True)]
        total = mp.fsum(weights)
        mean = mp.fdot(weights, window) / total
        variance = mp.fdot(weights, [(j - mean) ** 2 for j in window]) / total
        step = mp.log(mu / mean) * mean / variance
        eta += max(-1, min(step, 1))

    def log_mass(y):
        return y * eta - nu * mp.loggamma(y + 1) - mp.log(total)

    def outward(k, sign):
        terms = [mp.exp(log_mass(k))]
        while (k := k + sign) >= 0 and terms[-1] > 1e-40 * terms[0]:
            terms.append(mp.exp(log_mass(k)))
        return mp.fsum(terms)

    return counts(
        log_mass,
        lambda k: outward(k, -1) if k < mu - 1 else 1 - outward(k + 1, 1),
        lambda k: 1 - outward(k, -1) if k < mu - 1 else outward(k + 1, 1),
    )


def gamma(mu, phi):
    return amounts(
        lambda y: mp.exp(oracles.poisson(1 / phi, y / (mu * phi))) / (phi * y),
        lambda y: lower_gamma(1 / phi, y / (mu * phi)),
        lambda y: upper_gamma(1 / phi, y / (mu * phi)),
    )


def inverse_gaussian(mu, phi):
    def terms(y, sign):
        scale = 1 / mp.sqrt(phi * y)
        far = mp.exp(2 / (phi * mu)) * mp.ncdf(-scale * (y / mu + 1))
        return mp.ncdf(sign * scale * (y / mu - 1)) + sign * far

    return amounts(
        lambda y: mp.npdf((y / mu - 1) / mp.sqrt(phi * y)) / mp.sqrt(phi * y**3),
        lambda y: terms(y, 1),
        lambda y: terms(y, -1),
    )


def lognormal(mu, phi):
    def z(y):
        return (mp.log(y / mu) + phi / 2) / mp.sqrt(phi)

    return amounts(
        lambda y: mp.npdf(z(y)) / (y * mp.sqrt(phi)),
        lambda y: mp.ncdf(z(y)),
        lambda y: mp.ncdf(-z(y)),
    )


def tweedie(mu, phi, p):
    rate, alpha, scale = oracles.compound(mu, phi, p)

    @functools.cache
    def mixture(y, tail):
        """Over the counts that matter given Y = y."""
        near = rate * (y / mu) ** (2 - p)
        terms = range(max(1, int(near - 11 * near**0.5)), int(near + 11 * near**0.5) + 30)
        return mp.fsum(mp.exp(oracles.poisson(j, rate)) * tail(j * alpha, y / scale) for j in terms)

    def cdf(y):
        return 1 - sf(y) if y > mu else mp.exp(-rate) + (mixture(y, lower_gamma) if y else 0)

    def sf(y):
        return mixture(y, upper_gamma) if y > mu else 1 - cdf(y)

    return Law(
        lambda y: mp.exp(oracles.tweedie(y, mu, phi, p)),
        lambda y: cdf(y) if y >= 0 else mp.mpf(0),
        lambda y: sf(y) if y >= 0 else mp.mpf(1),
    )


BASES = {
    "poisson": (poisson, [3.0]),
    "nb2": (nb2, [3.0, 2.0]),
    "nb1": (lambda mu, phi: nb2(mu, mu / phi), [3.0, 2.0]),
    "compois": (compois, [3.0, 0.6]),
    "tweedie": (tweedie, [3.0, 2.0, 1.4]),
    "gamma": (gamma, [3.0, 0.4]),
    "inverse_gaussian": (inverse_gaussian, [3.0, 0.3]),
    "lognormal": (lognormal, [3.0, 0.3]),
}
"""Each base family's law, and ordinary values of its mean and parameters."""


def zero_inflated(law, gate):
    return Law(
        lambda y: gate * (y == 0) + (1 - gate) * law.density(y),
        lambda y: gate * (y >= 0) + (1 - gate) * law.cdf(y),
        lambda y: gate * (y < 0) + (1 - gate) * law.sf(y),
        law.is_count,
    )


def truncated(law, lower, upper):
    def between(a, b):
        if a >= b:
            return mp.mpf(0)
        if b == mp.inf:
            return law.sf(a)
        return law.sf(a) - law.sf(b) if law.sf(a) < 0.5 else law.cdf(b) - law.cdf(a)

    kept = between(lower, upper)
    return Law(
        lambda y: law.density(y) / kept * (lower < y <= upper),
        lambda y: between(lower, min(y, upper)) / kept,
        lambda y: between(max(y, lower), upper) / kept,
        law.is_count,
    )


def hurdle(law, gate):
    return zero_inflated(truncated(law, 0, mp.inf), gate)


def censored(law, lower, upper):
    def density(y):
        return law.cdf(y) if y == lower else law.at_least(y) if y == upper else law.density(y)

    return Law(
        density,
        lambda y: mp.mpf(y >= upper) if not lower <= y < upper else law.cdf(y),
        lambda y: mp.mpf(y < lower) if not lower <= y < upper else law.sf(y),
        law.is_count,
    )


GATES = {"zi_": zero_inflated, "hurdle_": hurdle}


def look_up(name):
    """The law of a family of the GLM, and ordinary values for it."""
    name = {"zip": "zi_poisson", "zinb": "zi_nb2"}.get(name, name)
    for prefix, modify in GATES.items():
        if name.startswith(prefix):
            law, values = BASES[name.removeprefix(prefix)]
            return lambda *x, law=law, f=modify: f(law(*x[:-1]), x[-1]), [*values, 0.3]
    return BASES[name]
