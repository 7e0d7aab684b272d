"""A posterior predictive check of whether residuals follow one another along a column."""

from __future__ import annotations

import numpy as np

from pyrocount.glm import Outcome
from pyrocount.results.blocks import check_size
from pyrocount.results.sweep import Sweep, means


def lag_one(sweep: Sweep, codes: np.ndarray, repeats: np.ndarray) -> np.ndarray:
    """The autocorrelation (observed or replicated, draw) of Pearson residuals, in ``codes``' order.

    Rows with the same code are added up first.

    Args:
        repeats: How many cases each row stands for.
    """
    distinct, codes = np.unique(codes, return_inverse=True)
    check_size("values of along", 3 * len(distinct), len(sweep.samples), "Pass a lower num_draws=.")

    def parts(block: Outcome, run: slice) -> np.ndarray:
        mean, weights = means(block), repeats[run, None]
        observed = weights * (sweep.y[run, None] - mean)
        replicated = np.sqrt(weights) * (sweep.simulate(block, run) - mean)
        variance = weights * block.distribution.variance.numpy()
        return np.stack(np.broadcast_arrays(observed, replicated, variance), 1)

    sums = np.zeros((len(distinct), 3, len(sweep.samples)))
    for run, part in sweep.stream(parts, "Checking"):
        np.add.at(sums, codes[run], part)
    residuals = sums[:, :2] / np.sqrt(np.where(sums[:, 2:] > 0, sums[:, 2:], 1))
    residuals -= residuals.mean(0)
    squares = (residuals**2).sum(0)
    return (residuals[1:] * residuals[:-1]).sum(0) / np.where(squares > 0, squares, 1)
