"""ArviZ's PSIS-LOO, on blocks of rows at once: its own needs all rows × draws, and loops over rows.

Reference: A. Vehtari, D. Simpson, A. Gelman, Y. Yao and J. Gabry, *Pareto smoothed importance
sampling* (2024); J. Zhang and M. A. Stephens, *A new and efficient estimation method for the
generalized Pareto distribution* (2009).
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from typing import Any

import arviz
import numpy as np
import xarray as xr

from pyrocount.inference.inference_data import loo_result, pareto_tail_length, pareto_tail_sizes
from pyrocount.models import Rows
from pyrocount.results.blocks import log_mean_exp
from pyrocount.results.sweep import Sweep
from pyrocount.results.training import Training

_FEWEST_DRAWS = 25


def loo(sweep: Sweep, posterior: xr.Dataset) -> Any:
    draws = len(sweep.samples)
    if draws < _FEWEST_DRAWS:
        raise ValueError(f"LOO needs {_FEWEST_DRAWS} draws, and the fit has {draws}. Raise draws.")
    efficiency = 1.0
    if posterior.sizes["chain"] > 1 and posterior.sizes["draw"] >= 4:
        ess = arviz.ess(posterior, method="mean")
        efficiency = np.hstack([x.values.ravel() for x in ess.data_vars.values()]).mean() / draws
    length = pareto_tail_length(draws, efficiency)
    elpd, pareto_k, lppd = sweep.collect(
        lambda block, run: leave_one_out(sweep.log_likelihood(block, run), length), "LOO"
    )
    good_k = min(1 - 1 / math.log10(draws), 0.7)
    if bad := int((pareto_k > good_k).sum()):
        warnings.warn(
            f"Pareto k is above {good_k:.2f} for {bad:,} of {len(elpd):,} rows: they sway the fit "
            "too much for LOO to be reliable. Try a family with a heavier tail, or score() on "
            "held-out rows.",
            stacklevel=3,
        )
    labels = {"obs": np.arange(len(elpd))}
    elpd_i, p_i, k_i = (xr.DataArray(x, labels, "obs") for x in (elpd, lppd - elpd, pareto_k))
    return loo_result(elpd_i, p_i, k_i, draws, good_k)


def check_comparable(fits: Mapping[str, Training]) -> None:
    """Raise unless every fit's likelihood is of the same thing."""
    (name, first), *others = fits.items()
    for other_name, other in others:
        pair, families = f"{name!r} and {other_name!r}", (first.spec.family, other.spec.family)
        if families[0].is_count != families[1].is_count:
            raise ValueError(
                f"{pair} cannot be compared: of {families[0].name} and {families[1].name}, one is "
                "a count family, with probabilities, and one is continuous, with densities. "
                "Compare their predictions on held-out rows."
            )
        a, b = first.rows, other.rows
        if len(a) != len(b):
            problem = f"outcomes: they have {len(a):,} and {len(b):,} rows"
        elif len(differ := np.flatnonzero(a.y != b.y)):
            problem = f"outcomes, first at position {differ[0]}"
        elif families[0].is_count and np.any(_weights(a) != _weights(b)):
            problem = "weights, which multiply a count model's log likelihood"
        else:
            continue
        raise ValueError(f"{pair} differ in their {problem}. Fit them to the same rows, in order.")


def _weights(rows: Rows) -> np.ndarray | float:
    return 1.0 if rows.weights is None else rows.weights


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
