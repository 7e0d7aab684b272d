"""The predictive cdf where it is cheap to average over every draw: at zero, and at small counts.

An NB2 or Poisson mass is the last one times μ(1 + (k − 1)/r) / ((1 + μ/r) k).

Reference: H. H. Panjer, *Recursive evaluation of a family of compound distributions* (1981).
"""

from __future__ import annotations

import math

import numpy as np

from pyrocount.glm import Outcome
from pyrocount.kernels.compiling import jit
from pyrocount.results.sweep import log_prob_zero, rates

LARGEST = 256
"""Longer walks cost more than nodes. A draw whose mass at zero underflows has none this far."""


def exact_cdf(block: Outcome, last: np.ndarray, level: float = math.inf) -> np.ndarray:
    """The cdf (row, y) at y = 0, 1, 2, …, until y reaches ``last`` or the cdf ``level``; then NaN.

    It ends at once for other families, and where ``last`` is above ``LARGEST``.
    """
    cdf = np.full((len(last), LARGEST + 2), np.nan)
    cdf[:, 0] = np.exp(log_prob_zero(block)).mean(1)
    if (overdispersion := block.family.overdispersion(block.linear)) is None:
        return cdf
    log_mass = block.distribution.log_prob(block.linear["mean"].new_ones(())).numpy()
    mass = np.exp(log_mass, order="C")
    overdispersion = np.atleast_2d(np.ones(mass.shape[1]) * np.asarray(overdispersion))
    last = np.where(last <= LARGEST, last, 0.0)
    cdf[:, 1] = cdf[:, 0] + mass.mean(1)
    _walk(mass, rates(block), overdispersion, last, level, cdf)
    return cdf


@jit
def _walk(
    masses: np.ndarray,
    means: np.ndarray,
    overdispersions: np.ndarray,
    last: np.ndarray,
    level: float,
    out: np.ndarray,
) -> None:
    """From the masses at 1, four counts to a pass over the draws. It overwrites its inputs."""
    draws = masses.shape[1]
    for i in range(len(masses)):
        mass, start, cdf = masses[i], means[i], out[i]
        overdispersion = overdispersions[i % len(overdispersions)]
        for d in range(draws):
            start[d] /= 1 + start[d] * overdispersion[d]
        k = 1
        while k < last[i] and cdf[k] < level:
            sum1 = sum2 = sum3 = sum4 = 0.0
            for d in range(draws):
                ratio, slope = start[d], start[d] * overdispersion[d]
                mass1 = mass[d] * ((ratio + k * slope) * (1 / (k + 1)))
                mass2 = mass1 * ((ratio + (k + 1) * slope) * (1 / (k + 2)))
                mass3 = mass2 * ((ratio + (k + 2) * slope) * (1 / (k + 3)))
                mass[d] = mass4 = mass3 * ((ratio + (k + 3) * slope) * (1 / (k + 4)))
                sum1, sum2, sum3, sum4 = sum1 + mass1, sum2 + mass2, sum3 + mass3, sum4 + mass4
            for total in (sum1, sum2, sum3, sum4):
                cdf[k + 1] = cdf[k] + total / draws
                k += 1
