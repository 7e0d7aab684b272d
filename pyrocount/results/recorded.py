"""Quantiles and residuals of outcomes that are a plain one, clamped or rescaled.

Censoring clamps every draw's outcome to the same bounds, and a quasi-Poisson outcome is the same
multiple of a Poisson count in every draw. So both commute with mixing over the draws.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from pyrocount.families import get_family
from pyrocount.glm import Outcome
from pyrocount.glm.bounds import BOUNDS, CENSORING
from pyrocount.results import mixture, small_counts
from pyrocount.results.sweep import Sweep


def _plain(sweep: Sweep) -> tuple[Sweep, np.ndarray]:
    """The sweep of the plain outcome, and what that is multiplied by in each row."""
    spec, rows, step = sweep.spec, sweep.rows, np.ones(len(sweep))
    if not spec.family.has_density:
        step *= spec.fixed["dispersion"] / (1.0 if rows.weights is None else rows.weights)
        exposure = (1.0 if rows.exposure is None else rows.exposure) / step
        y = None if rows.y is None else np.rint(rows.y / step)
        rows = rows.replace(y=y, exposure=exposure, weights=None)
        spec = replace(spec, family=get_family("poisson"), fixed={})
    return replace(sweep, spec=spec, rows=rows.replace(**dict.fromkeys(CENSORING))), step


def _limits(sweep: Sweep) -> list[np.ndarray]:
    columns = BOUNDS | sweep.rows.columns
    return [np.broadcast_to(columns[name], len(sweep)) for name in CENSORING]


def fill_quantiles(
    out: np.ndarray, sweep: Sweep, zero: np.ndarray, levels: Sequence[float]
) -> None:
    """Replace the NaN among quantiles (row, level), given each row's probability of zero."""
    if sweep.spec.family.has_density and sweep.rows.columns.keys().isdisjoint(CENSORING):
        mixture.fill_quantiles(out, sweep, zero, levels)
        return

    def exactly(block: Outcome, run: slice) -> list[np.ndarray]:
        last = np.full(run.stop - run.start, small_counts.LARGEST)
        cdf = small_counts.exact_cdf(block, last, max(levels))
        reached = cdf[:, None] >= np.reshape(levels, (-1, 1))
        return [cdf[:, 0], np.where(reached.any(2), reached.argmax(2), np.nan)]

    plain, step = _plain(sweep)
    zero, found = plain.collect(exactly, "Intervals")
    mixture.fill_quantiles(found, plain, zero, levels)
    np.copyto(out, np.clip(step * found.T, *_limits(sweep)).T, where=np.isnan(out))


def normal_scores(
    sweep: Sweep, uniform: np.ndarray, of_plain: Callable[[Sweep, np.ndarray], np.ndarray]
) -> np.ndarray:
    """Φ⁻¹(P(Y < y) + uniform · P(Y = y)), from the function that gives it for plain outcomes.

    The mass on a censoring bound is all that lies at it or beyond.
    """
    low, high = (sweep.y == bound for bound in _limits(sweep))
    with np.errstate(divide="ignore"):
        z = of_plain(_plain(sweep)[0], np.select([low, high], [1.0, 0.0], uniform))
        z[low] = ndtri_exp(np.log(uniform[low]) + log_ndtr(z[low]))
        z[high] = -ndtri_exp(np.log1p(-uniform[high]) + log_ndtr(-z[high]))
    return z
