"""The priors that the compiled density knows, each up to its normalising constant."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch.distributions import Distribution

from pyrocount.kernels.compiling import helper
from pyrocount.models.shrinkage import ElasticNet

FLAT, ELASTIC, STUDENT, GAMMA, LOG_NORMAL, BETA = range(6)

_TABLE: dict[str, Any] = {
    "Normal": lambda d: (ELASTIC, d.loc, 1 / d.scale, 0),
    "HalfNormal": lambda d: (ELASTIC, 0, 1 / d.scale, 0),
    "Laplace": lambda d: (ELASTIC, d.loc, 1 / d.scale, 1),
    "StudentT": lambda d: (STUDENT, d.loc, 1 / d.scale, d.df),
    "Cauchy": lambda d: (STUDENT, d.loc, 1 / d.scale, 1),
    "HalfCauchy": lambda d: (STUDENT, 0, 1 / d.scale, 1),
    "Exponential": lambda d: (GAMMA, 0, d.rate, 0),
    "Gamma": lambda d: (GAMMA, d.concentration - 1, d.rate, 0),
    "InverseGamma": lambda d: (GAMMA, -d.concentration - 1, 0, d.rate),
    "LogNormal": lambda d: (LOG_NORMAL, d.loc, 1 / d.scale, 0),
    "Beta": lambda d: (BETA, d.concentration1 - 1, d.concentration0 - 1, 0),
    "Uniform": lambda d: (FLAT, 0, 0, 0),
}


def look_up(prior: Distribution) -> tuple | None:
    """The kind and three arguments of :func:`log_prior`, or None for a prior not in the table."""
    while isinstance(prior, torch.distributions.Independent):
        prior = prior.base_dist
    if isinstance(prior, ElasticNet):
        return ELASTIC, 0, 1 / prior.scale, prior.l1_ratio
    kind = type(prior)  # a user's subclass may have another density
    if kind.__module__.startswith(("torch.", "pyro.", "pyrocount.")) and kind.__name__ in _TABLE:
        return _TABLE[kind.__name__](prior)
    return None


@helper
def log_prior(kind: int, a: float, b: float, c: float, x: float, smooth: bool) -> tuple:
    """The log density and its slope. ``smooth`` rounds off a kink, for Newton's method."""
    if kind == ELASTIC:
        z = (x - a) * b
        size, sign = abs(z), np.sign(z)
        if smooth:
            size = np.sqrt(1 + z * z)
            sign = z / size
        return -c * size - 0.5 * (1 - c) * z * z, -(c * sign + (1 - c) * z) * b
    if kind == STUDENT:
        z = (x - a) * b
        return -0.5 * (c + 1) * np.log1p(z * z / c), -(c + 1) * z / (c + z * z) * b
    if kind == GAMMA:
        return a * np.log(x) - b * x - c / x, (a + c / x) / x - b
    if kind == LOG_NORMAL:
        z = (np.log(x) - a) * b
        return -0.5 * z * z - np.log(x), -(z * b + 1) / x
    if kind == BETA:
        return a * np.log(x) + b * np.log1p(-x), a / x - b / (1 - x)
    return 0.0, 0.0
