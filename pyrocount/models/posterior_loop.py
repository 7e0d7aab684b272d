"""The compiled log posterior: coordinates θ → site values → β → likelihood, and back.

θ is Pyro's unconstrained coordinates, but for one change. An effect u = σ·raw of which the data
have information I and evidence h (about I times their estimate) is sampled as e in

    u = s·(s·h + e),    s = (I + 1/σ²)^−½.

Then e is close to standard normal for every σ: centred where the data are strong, non-centred
where they are weak. With I = h = 0, e is Pyro's raw site.
"""

from __future__ import annotations

from typing import NamedTuple

import numba
import numpy as np

from pyrocount.kernels.addresses import call, clear, finish, unpack, view
from pyrocount.kernels.compiling import helper, jit
from pyrocount.models.prior_table import log_prior

IDENTITY, EXP, SIGMOID = range(3)
"""A transform f from θ to a site; as a link from a site to β, its inverse."""


class Coordinates(NamedTuple):
    """For each coordinate: its value low + width·f(loc + scale·θ), and that value's prior."""

    transform: np.ndarray
    kind: np.ndarray
    low: np.ndarray
    width: np.ndarray
    loc: np.ndarray
    scale: np.ndarray
    a: np.ndarray
    b: np.ndarray
    c: np.ndarray


class Scaled(NamedTuple):
    """For each effect with a learned σ: positions in θ (−1 for none), and its position in β."""

    raw: np.ndarray
    sd: np.ndarray
    local: np.ndarray
    slab: np.ndarray
    target: np.ndarray
    unit: np.ndarray
    information: np.ndarray
    evidence: np.ndarray


class Wiring(NamedTuple):
    """β = constant; β[target] += link(value[source]); then β[to] += factor·β[by]."""

    source: np.ndarray
    target: np.ndarray
    link: np.ndarray
    to: np.ndarray
    by: np.ndarray
    factor: np.ndarray
    constant: np.ndarray


class Layout(NamedTuple):
    coordinates: Coordinates
    scaled: Scaled
    wiring: Wiring


@helper
def _forward(
    layout: Layout, theta: np.ndarray, value: np.ndarray, sigma: np.ndarray, beta: np.ndarray
) -> float:
    """Write the site values, each scaled effect's σ, and β; return the log Jacobian."""
    c, s, w = layout
    for i in range(len(beta)):
        beta[i] = w.constant[i]
    log_jacobian = 0.0
    for i in range(len(theta)):
        x = c.loc[i] + c.scale[i] * theta[i]
        if c.transform[i] == EXP:
            log_jacobian += x
            x = np.exp(x)
        elif c.transform[i] == SIGMOID:
            log_jacobian -= abs(x) + 2 * np.log1p(np.exp(-abs(x)))
            x = 1 / (1 + np.exp(-x))
        value[i] = c.low[i] + c.width[i] * x

    determinant = 1.0
    for j, i in enumerate(s.raw):
        sd = value[s.sd[j]]
        if s.local[j] >= 0:
            sd *= value[s.local[j]]
            sd /= np.sqrt(1 + sd * sd / value[s.slab[j]])
        root = 1 / np.sqrt(1 + s.information[j] * sd * sd)
        value[i] = root * (root * sd * s.evidence[j] + value[i])
        sigma[j], beta[s.target[j]] = sd, s.unit[j] * sd * value[i]
        determinant *= root
        if determinant < 1e-100:
            log_jacobian, determinant = log_jacobian + np.log(determinant), 1.0

    for k, i in enumerate(w.source):
        x = value[i]
        if w.link[k] != IDENTITY:
            x = np.log(x if w.link[k] == EXP else x / (1 - x))
        beta[w.target[k]] += x
    for k, to in enumerate(w.to):
        beta[to] += w.factor[k] * beta[w.by[k]]
    return log_jacobian + np.log(determinant)


@helper
def _backward(
    layout: Layout,
    theta: np.ndarray,
    value: np.ndarray,
    sigma: np.ndarray,
    by_beta: np.ndarray,
    slope: np.ndarray,
) -> None:
    """Turn ``slope``, the prior's gradient in the site values, into the posterior's in θ."""
    c, s, w = layout
    for k, to in enumerate(w.to):
        by_beta[w.by[k]] += w.factor[k] * by_beta[to]
    for k, i in enumerate(w.source):
        x = value[i]
        stretch = 1.0 if w.link[k] == IDENTITY else x if w.link[k] == EXP else x * (1 - x)
        slope[i] += by_beta[w.target[k]] / stretch

    for j, i in enumerate(s.raw):
        sd, by_effect = sigma[j], by_beta[s.target[j]] * s.unit[j]
        q = 1 / (1 + s.information[j] * sd * sd)
        root, by_raw = np.sqrt(q), slope[i] + by_effect * sd
        raw_by_log_sd = sd * s.evidence[j] * q * (2 * q - 1) - theta[i] * root * (1 - q)
        by_log_sd = by_effect * sd * value[i] + by_raw * raw_by_log_sd - (1 - q)
        slope[i] = by_raw * root
        if s.local[j] >= 0:
            capped = sd * sd / value[s.slab[j]]
            slope[s.slab[j]] += by_log_sd * capped / (2 * value[s.slab[j]])
            by_log_sd *= 1 - capped
            slope[s.local[j]] += by_log_sd / value[s.local[j]]
        slope[s.sd[j]] += by_log_sd / value[s.sd[j]]

    for i in range(len(theta)):
        if c.transform[i] == EXP:
            slope[i] = slope[i] * (value[i] - c.low[i]) + 1
        elif c.transform[i] == SIGMOID:
            x = (value[i] - c.low[i]) / c.width[i]
            slope[i] = slope[i] * c.width[i] * x * (1 - x) + 1 - 2 * x
        slope[i] *= c.scale[i]


_I, _F = np.zeros(1, np.int64), np.zeros(1)
LAYOUT = numba.typeof(
    Layout(
        Coordinates(*[_I] * 2, *[_F] * 7),
        Scaled(*[_I] * 5, *[_F] * 3),
        Wiring(*[_I] * 5, *[_F] * 2),
    )
)
POSTERIOR = numba.typeof((0, (0, 0), (0, 0), 0))
QUADRATIC = numba.typeof((_F, _F, _F, _I, _I))


@jit
def to_sites(layout: int, points: np.ndarray, sigma: np.ndarray, beta: np.ndarray) -> None:
    """Overwrite each row of θ with its site values."""
    for i in range(len(points)):
        _forward(unpack(layout, LAYOUT), points[i], points[i], sigma, beta)


def log_posterior(size: int, x: int, gradient: int, out: int, data: int) -> int:
    """The density of (layout, likelihood, the priors not in the table or (0, 0), smooth)."""
    address, likelihood, other_priors, smooth = unpack(data, POSTERIOR)
    layout = unpack(address, LAYOUT)
    theta, slope, c = view(x, size), view(gradient, size), layout.coordinates
    value, sigma = np.empty(size), np.empty(len(layout.scaled.raw))
    beta, by_beta = np.empty(len(layout.wiring.constant)), np.empty(len(layout.wiring.constant))
    total = _forward(layout, theta, value, sigma, beta)
    clear(slope)
    clear(by_beta)
    if other_priors[0]:
        total += call(other_priors, value, slope)
    for i in range(size):
        term, by_value = log_prior(c.kind[i], c.a[i], c.b[i], c.c[i], value[i], smooth != 0)
        total += term
        slope[i] += by_value
    total += call(likelihood, beta, by_beta)
    _backward(layout, theta, value, sigma, by_beta, slope)
    return finish(total, slope, out)


def quadratic(size: int, x: int, gradient: int, out: int, data: int) -> int:
    """The gradient alone of a second-order expansion: (point, gradient, Hessian as CSR)."""
    point, at_point, entries, columns, starts = unpack(data, QUADRATIC)
    beta, slope = view(x, size), view(gradient, size)
    for i in range(size):
        slope[i] = at_point[i]
    for i in range(size):
        if beta[i] != point[i]:
            for k in range(starts[i], starts[i + 1]):
                slope[columns[k]] += entries[k] * (beta[i] - point[i])
    return finish(0.0, slope, out)
