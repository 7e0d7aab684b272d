"""Rows in the order of their predicted rates: bins of equal exposure, Lorenz curves and Gini."""

from __future__ import annotations

import numpy as np

from pyrocount.results.sweep import Sweep


def exposures(sweep: Sweep) -> np.ndarray:
    """What each row's rate is multiplied by: its exposure and exp(offset)."""
    rows = sweep.rows
    exposure = np.ones(len(rows)) if rows.exposure is None else rows.exposure
    return exposure if rows.offset is None else exposure * np.exp(rows.offset)


def ranks(values: np.ndarray) -> np.ndarray:
    """0 for the least value, 1 for the next. Those that differ only by rounding are tied."""
    order = np.argsort(values)
    ordered = values[order]
    result = np.empty(len(values), int)
    result[order] = (np.diff(ordered, prepend=ordered[0]) > 1e-12 * abs(ordered)).cumsum()
    return result


def bins(values: np.ndarray, volume: np.ndarray, count: int) -> np.ndarray:
    """Each row's bin, of about equal volumes. Ties stay together, so the rows' order is moot."""
    own = ranks(values)
    totals = np.bincount(own, volume)
    middles = (totals.cumsum() - totals / 2) / totals.sum()
    return np.unique((middles * count).astype(int), return_inverse=True)[1][own]


def lorenz(rate: np.ndarray, volume: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """The shares (2, point) of the volume and of the amounts, from the lowest rate up."""
    own = ranks(rate)
    totals = np.array([np.r_[0, np.bincount(own, x).cumsum()] for x in (volume, amounts)])
    with np.errstate(invalid="ignore"):
        return totals / totals[:, -1:]


def gini(curve: np.ndarray) -> float:
    """Twice the area between the diagonal and a Lorenz curve.

    Reference: E. W. Frees, G. Meyers and A. D. Cummings, *Summarizing insurance scores using a
    Gini index* (2011).
    """
    x, y = curve
    return float(1 - np.diff(x) @ (y[1:] + y[:-1]))
