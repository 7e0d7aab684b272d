"""Each row's expected outcome, and intervals for it and for a new outcome."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import roots_hermitenorm

from pyrocount.design.checks import describe_rows
from pyrocount.glm import Outcome
from pyrocount.results import recorded, small_counts
from pyrocount.results.blocks import quantiles, too_noisy
from pyrocount.results.sweep import Shifts, Sweep, means
from pyrocount.results.tables import tails

_COLUMNS = pd.Index(["mean", "median", "mean_lower", "mean_upper", "lower", "upper", "prob_zero"])
_NODES = 1, 2, 4, 8, 16, 32, 64, 128


def predict(sweep: Sweep, prob: float) -> pd.DataFrame:
    levels = tails(prob)

    def summarise(block: Outcome, run: slice) -> list[np.ndarray]:
        draws = means(block)
        integrated = expected(sweep, block, run) if sweep.unseen_sds(run) else draws
        mean = integrated.mean(1)
        mean[too_noisy(integrated, mean, mean)] = np.nan
        median, low, high = quantiles(draws, (0.5, *levels))
        cdf = small_counts.exact_cdf(block, np.maximum(high, small_counts.LARGEST), levels[1])
        reached = cdf >= np.reshape(levels, (2, 1, 1))
        lower, upper = np.where(reached.any(2), reached.argmax(2), np.nan)
        return [np.array([mean, median, low, high, lower, upper, cdf[:, 0]]).T]

    (table,) = sweep.collect(summarise, "Predicting")
    recorded.fill_quantiles(table[:, 4:6], sweep, table[:, 6], levels)
    if len(noisy := np.flatnonzero(np.isnan(table[:, 0]))):
        warnings.warn(
            f"The mean is NaN in {describe_rows(noisy, sweep.rows)}: the expected outcome is so "
            "uncertain there that a few draws decide its mean. Use the column 'median'.",
            stacklevel=3,
        )
    return pd.DataFrame(table, sweep.rows.index, _COLUMNS.copy(), copy=False)


def predict_point(sweep: Sweep) -> pd.Series:
    sweep = replace(sweep, samples=sweep.samples.centre(sweep.spec))
    values = means(sweep.block(slice(0, len(sweep))))[:, 0]
    if len(wild := np.flatnonzero(~np.isfinite(values))):
        raise ValueError(
            f"The prediction overflows in {describe_rows(wild, sweep.rows)}, so the predictors "
            "lie far outside the training data's. Check their units."
        )
    return pd.Series(values, sweep.rows.index, name="prediction", copy=False)


def expected(sweep: Sweep, block: Outcome, run: slice) -> np.ndarray:
    """The expected outcome (row, draw), with the effects of unseen groups integrated out."""
    if not (sds := sweep.unseen_sds(run)):
        return means(block)
    with np.errstate(over="ignore", invalid="ignore"):
        return _integrate(lambda shifts: means(sweep.block(run, shifts)), sds, {})


def _integrate(function: Callable[[Shifts], np.ndarray], sds: Shifts, shifts: Shifts) -> np.ndarray:
    """The mean of ``function`` over a normal shift of each predictor that has none yet.

    Gauss–Hermite quadrature takes more nodes until they change nothing. Those of the mean are
    centred on the peak of exp(shift) × density, so that one is exact where it is exp(predictor).
    """
    name = next((name for name in sds if name not in shifts), None)
    if name is None:
        return function(shifts)
    sd, total = sds[name], np.zeros(sds[name].shape)
    centre = sd if name == "mean" else 0.0
    for count in _NODES:
        previous, total = total, np.zeros(sd.shape)
        for node, weight in zip(*roots_hermitenorm(count), strict=True):
            weight = weight * np.exp(-centre * (node + centre / 2)) / math.sqrt(2 * math.pi)
            total += weight * _integrate(function, sds, {**shifts, name: sd * (node + centre)})
        if not (abs(total - previous).mean(1) > 1e-6 * total.mean(1)).any():
            break
    return total
