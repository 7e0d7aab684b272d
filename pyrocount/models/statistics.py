"""All that the priors and the scaling need to know of the training rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import cast

import numpy as np
from scipy.special import logsumexp

from pyrocount.design.gather import Gather, alone, total
from pyrocount.kernels.threads import blas_for, on_threads
from pyrocount.models.columns import Columns, study_columns
from pyrocount.models.rows import Rows, cuts
from pyrocount.models.spec import ModelSpec


@dataclass
class Statistics:
    """Weighted sums over the informative rows, and what follows from them.

    Attributes:
        log_rate: The log mean outcome per unit of exposure and of exp(offset).
        log_level: The log mean outcome per unit of exposure.
        log_volume: The log mean of weight × exposure.
        positives: How many outcomes are above zero.
    """

    log_rate: float
    log_level: float
    log_volume: float
    positives: float
    columns: dict[str, Columns]


def summarise(spec: ModelSpec, rows: Rows, gather: Gather = alone) -> Statistics:
    """With a ``gather``, as in :func:`.build_design`, of all the shards' rows."""
    live = rows.informative()
    rows = rows if live.all() else rows.take(np.flatnonzero(live))
    ones = np.ones(len(rows))
    weights = ones if rows.weights is None else rows.weights
    repeats = weights if spec.family.is_count else ones

    def add_up(cut: slice) -> np.ndarray:
        y, weight, times = cast(np.ndarray, rows.y)[cut], weights[cut], repeats[cut]
        volume = weight.sum() if rows.exposure is None else weight @ rows.exposure[cut]
        return np.array([weight @ y, volume, len(y), times @ (y > 0)])

    with blas_for(max(design.matrix.shape[1] for design in rows.designs.values())):
        sums = total(gather, sum(on_threads(add_up, cuts(len(rows), 0))))
        columns = {
            name: study_columns(design, repeats, gather) for name, design in rows.designs.items()
        }
    amount, total_volume, n_rows, positives = sums
    if amount == 0 and not spec.family.is_count:
        raise ValueError(
            "The outcome is 0 in every row, which tells a Tweedie model nothing of its scale. "
            'For counts use family="poisson".'
        )
    log_total = np.log(amount or 0.5)
    log_level = log_rate = log_total - np.log(total_volume)
    if (offset := rows.designs["mean"].offset) is not None:
        volume = weights if rows.exposure is None else weights * rows.exposure
        log_rate = log_total - np.logaddexp.reduce(gather(logsumexp(offset, b=volume)))
    return Statistics(
        log_rate=float(log_rate),
        log_level=float(log_level),
        log_volume=float(np.log(total_volume / n_rows)),
        positives=float(positives),
        columns=columns,
    )
