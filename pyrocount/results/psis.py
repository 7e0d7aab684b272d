"""ArviZ's PSIS-LOO, on blocks of rows at once: its own needs all rows × draws, and loops over rows.

Reference: A. Vehtari, D. Simpson, A. Gelman, Y. Yao and J. Gabry, *Pareto smoothed importance
sampling* (2024); J. Zhang and M. A. Stephens, *A new and efficient estimation method for the
generalized Pareto distribution* (2009).
"""

from __future__ import annotations

import math

import arviz
import numpy as np
import xarray as xr

from pyrocount.inference.inference_data import pareto_tail_length, pareto_tail_sizes
from pyrocount.results.blocks import log_mean_exp

_FEWEST_DRAWS = 25


def good_k(draws: int) -> float:
    """The largest Pareto k at which so many draws give a reliable estimate."""
    return min(1 - 1 / math.log10(draws), 0.7)


def tail_length(draws: int, posterior: xr.Dataset | None = None) -> int:
    """How many ratios to smooth. Without a ``posterior`` the draws count as independent."""
    if draws < _FEWEST_DRAWS:
        raise ValueError(f"LOO needs {_FEWEST_DRAWS} draws, and the fit has {draws}. Raise draws.")
    efficiency = 1.0
    if posterior is not None and posterior.sizes["chain"] > 1 and posterior.sizes["draw"] >= 4:
        ess = arviz.ess(posterior, method="mean")
        sizes = np.hstack([x.values.ravel() for x in ess.data_vars.values()])
        efficiency = np.nanmean(sizes) / draws
    return pareto_tail_length(draws, efficiency)


def leave_one_out(log_likelihood: np.ndarray, length: int) -> list[np.ndarray]:
    """For each row of (row, draw): the elpd, Pareto k, and the in-sample log density.

    Only the ``length`` largest importance ratios change. For the rest, ratio × likelihood is 1.
    """
    lppd, draws = log_mean_exp(log_likelihood), log_likelihood.shape[1]
    lowest = log_likelihood.min(1, keepdims=True)
    log_ratios = lowest - log_likelihood
    log_ratios.partition(draws - length - 1, 1)
    log_tail = np.sort(log_ratios[:, -length:], 1)
    sizes, log_cutoff = pareto_tail_sizes(log_tail, log_ratios[:, -length - 1].copy())
    body = np.exp(log_ratios[:, :-length]).sum(1)

    raw, cutoff = np.exp(log_tail), np.exp(log_cutoff)[:, None]
    log_smooth, pareto_k = log_tail.copy(), np.full(len(raw), np.inf)
    with np.errstate(all="ignore"):
        for size in np.unique(sizes[sizes > 4]):
            rows = np.flatnonzero(sizes == size)
            k, sigma = _fit_pareto(raw[rows, -size:] - cutoff[rows])
            pareto_k[rows] = np.nan_to_num(k[:, 0], nan=np.inf, posinf=np.inf)
            excess = sigma * np.expm1(-k * np.log1p(-(np.arange(size) + 0.5) / size)) / k
            smooth = np.minimum(np.log(excess + cutoff[rows]), 0.0)
            log_smooth[rows, -size:] = np.where(np.isfinite(k), smooth, log_tail[rows, -size:])
    pareto_k[body == draws - length] = 0.0  # equal ratios, as at exposure 0, have no tail
    changed = log_mean_exp(log_smooth - log_tail) + math.log(length)
    total = np.logaddexp(math.log(draws - length), changed)
    return [lowest[:, 0] + total - np.log(body + np.exp(log_smooth).sum(1)), pareto_k, lppd]


def _fit_pareto(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shape and scale (row, 1) of sorted excesses: the posterior mean of −k/σ on a grid."""
    n = excess.shape[1]
    points = 30 + math.isqrt(n)
    grid = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    b = grid / (3 * excess[:, [int(n / 4 + 0.5) - 1]]) + 1 / excess[:, -1:]
    terms = np.einsum("ij,ik->ijk", -b, excess)
    k = np.log1p(terms, out=terms).mean(2)
    profile = n * (np.log(-b / k) - k - 1)
    weights = np.exp(profile - profile.max(1, keepdims=True))
    b = (b * weights).sum(1, keepdims=True) / weights.sum(1, keepdims=True)
    k = np.log1p(-b * excess).mean(1, keepdims=True)
    return (n * k + 5) / (n + 10), -k / b  # a weak prior pulls k towards ½
