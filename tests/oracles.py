"""The textbook formulas in mpmath, with none of the package's rearrangements."""

import functools

import mpmath as mp
import numpy as np
import torch

DIGITS = 70


def precise(function):
    @functools.wraps(function)
    def wrapper(*args):
        with mp.workdps(max(DIGITS, mp.mp.dps)):
            return function(*map(mp.mpf, args))

    return wrapper


def doubles(x, **options):
    return torch.tensor(np.asarray(x, dtype=float), **options)


def error(ours, truth):
    """|ours − truth| / max(1, |truth|), elementwise."""
    ours, truth = ours.detach().cpu().double().numpy(), np.asarray(truth, dtype=float)
    return np.nan_to_num(np.abs(ours - truth) / np.maximum(1, np.abs(truth)), nan=np.inf)


@precise
def poisson(y, mu):
    return y * mp.log(mu) - mu - mp.loggamma(y + 1)


@precise
def nb2(y, mu, r):
    choose = mp.loggamma(y + r) - mp.loggamma(r) - mp.loggamma(y + 1)
    return choose + r * mp.log(r / (r + mu)) + y * mp.log(mu / (r + mu))


def beta(a, b, x):
    """The regularised incomplete beta function, by the fraction of DLMF 8.17.22."""
    if x > (a + 1) / (a + b + 2):
        return 1 - beta(b, a, 1 - x)
    value, c, d, n = 1, 1, 0, 0
    while n < 2 or abs(c * d - 1) > 1e4 * mp.eps:
        m, n = (n + 1) // 2, n + 1
        top = -(a + m) * (a + b + m) if n % 2 else m * (b - m)
        term = top * x / ((a + n - 1) * (a + n))
        c, d = 1 + term / c, 1 / (1 + term * d)
        value *= c * d
    return x**a * (1 - x) ** b / (a * mp.beta(a, b) * value)


@functools.cache
def nb2_cdf(y, mu, r):
    with mp.workdps(30):
        return float(beta(mp.mpf(r), mp.mpf(y) + 1, r / (mp.mpf(r) + mu)))


@precise
def inflated(y, log_prob, logit):
    return mp.log((y == 0) * mp.exp(logit) + mp.exp(log_prob)) - mp.log1p(mp.exp(logit))


def zip_(y, mu, logit):
    return inflated(y, poisson(y, mu), logit)


def zinb(y, mu, r, logit):
    return inflated(y, nb2(y, mu, r), logit)


def compound(mu, phi, p):
    return mu ** (2 - p) / (phi * (2 - p)), (2 - p) / (p - 1), phi * (p - 1) * mu ** (p - 1)


@precise
def tweedie(y, mu, phi, p):
    rate, alpha, scale = compound(mu, phi, p)
    if y == 0:
        return -rate
    peak = y ** (2 - p) / (phi * (2 - p))
    width = mp.sqrt(peak * (p - 1))
    stride = int(width / 2) if width > 30 else 1  # a sum this smooth equals its integral
    counts = range(max(1, int(peak - 13 * width) - 1), int(peak + 13 * width) + 25, stride)
    z = mp.log(rate) + alpha * mp.log(y / scale)
    total = mp.fsum(mp.exp(j * z - mp.loggamma(j + 1) - mp.loggamma(j * alpha)) for j in counts)
    return mp.log(stride * total / y) - rate - y / scale


def _lower_gamma(a, x):
    if abs(a - x) > 12 * mp.sqrt(x) + 50:  # within 1e-20 of 0 or 1
        return int(a < x)
    return mp.exp(poisson(a, x)) * mp.hyp1f1(1, a + 1, x, maxterms=10**6)


def tweedie_cdf(y, mu, phi, p):
    with mp.workdps(25):
        rate, alpha, scale = compound(*map(mp.mpf, (mu, phi, p)))
        spread = 9 * mp.sqrt(rate)
        return mp.exp(-rate) + mp.fsum(
            mp.exp(poisson(j, rate)) * _lower_gamma(j * alpha, y / scale)
            for j in range(max(1, int(rate - spread)), int(rate + spread) + 20)
        )


@precise
def tweedie_deviance(y, mu, p):
    if p == 0:
        return (y - mu) ** 2
    if p == 1:
        return 2 * ((y * mp.log(y / mu) if y else 0) - y + mu)
    if p == 2:
        return 2 * (y / mu - 1 - mp.log(y / mu))
    saturated = max(y, 0) ** (2 - p) / ((1 - p) * (2 - p))
    return 2 * (saturated - y * mu ** (1 - p) / (1 - p) + mu ** (2 - p) / (2 - p))


def with_slopes(function, row, logarithmic):
    """The value at (y, *parameters) and its slope in each parameter, or in its logarithm."""
    with mp.workdps(DIGITS):
        (y, *parameters), step = map(mp.mpf, row), mp.mpf(10) ** -25
        values = [function(y, *parameters)]
        for i, is_log in enumerate(logarithmic):
            moved = list(parameters)
            moved[i] += step * (moved[i] if is_log else 1)
            values.append((function(y, *moved) - values[0]) / step)
        return [float(x) for x in values]
