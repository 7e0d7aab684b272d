"""Leave-one-out cross-validation, with other means for the rows where importance sampling fails.

Reference: A. Vehtari, A. Gelman and J. Gabry, *Practical Bayesian model evaluation using
leave-one-out cross-validation and WAIC* (2017); E. C. Merkle, D. Furr and S. Rabe-Hesketh,
*Bayesian comparison of latent variable models: conditional versus marginal likelihoods* (2019).
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from pyrocount.glm import ModelSpec, Outcome, Rows
from pyrocount.inference.inference_data import InferenceData, loo_result, to_datasets
from pyrocount.kernels.streams import generator
from pyrocount.results import psis
from pyrocount.results.blocks import BLOCK_VALUES, log_mean_exp, map_blocks, progress_bar
from pyrocount.results.sweep import Samples, Sweep
from pyrocount.terms.base import LevelEffects

Refit = Callable[[Rows], InferenceData]
"""Fits other rows with the same specification, priors and settings."""

_SWAYING = 0.1  # a row's p_loo from which Pareto k can be over 0.5, whatever its estimate says
_LARGEST_GROUP = 64  # a row does not sway the effect of more
_INTEGRATED_DRAWS = 1000
_NODES = 65
_QUADRATURE_ERROR = 0.05
_MOST_REFITS = 50


@dataclass
class Loo:
    """For one case of each row: its elpd, Pareto k, and its log density within the sample.

    Attributes:
        repeats: How many cases each row stands for.
    """

    elpd: np.ndarray
    pareto_k: np.ndarray
    lppd: np.ndarray
    repeats: np.ndarray
    draws: int

    @property
    def unreliable(self) -> np.ndarray:
        return np.flatnonzero(self.pareto_k > psis.good_k(self.draws))

    def total_error(self, values: np.ndarray) -> float:
        """The standard error of the total over the cases."""
        mean = np.average(values, weights=self.repeats)
        return math.sqrt(self.repeats @ (values - mean) ** 2)

    def warn(self, whose: str = "") -> None:
        """On behalf of the caller's caller."""
        if len(self.unreliable):
            warnings.warn(
                f"Pareto k is above {psis.good_k(self.draws):.2f} for {len(self.unreliable):,} of "
                f"{len(self.elpd):,} rows{whose}: they sway the fit so much that LOO flatters it. "
                "Only a fit fresh from GLM.fit, in one process and with refit=True, can be fitted "
                "again without them. Otherwise score held-out rows.",
                stacklevel=3,
            )

    def to_arviz(self) -> Any:
        labels = {"obs": np.arange(len(self.elpd))}
        values = self.repeats * self.elpd, self.repeats * (self.lppd - self.elpd), self.pareto_k
        elpd, p, pareto_k = (xr.DataArray(x.copy(), labels, "obs") for x in values)
        result = loo_result(elpd, p, pareto_k, self.draws, psis.good_k(self.draws))
        if (self.repeats != 1).any():
            result["se"] = self.total_error(self.elpd)
        return result


def of_arviz(datasets: dict[str, xr.Dataset]) -> Loo:
    """From a ``log_likelihood`` group. Every element of every variable is a row."""
    variables = [
        x.transpose(..., "chain", "draw") for _, x in sorted(datasets["log_likelihood"].items())
    ]
    draws = math.prod(variables[0].shape[-2:])
    values = np.concatenate([x.values.reshape(-1, draws) for x in variables], dtype=float)
    length = psis.tail_length(draws, datasets.get("posterior"))
    blocks = map_blocks(
        lambda run: psis.leave_one_out(values[run], length), len(values), draws, "LOO"
    )
    elpd, pareto_k, lppd = np.hstack([part for _, part in blocks])
    return Loo(elpd, pareto_k, lppd, np.ones(len(elpd)), draws)


def of_fit(sweep: Sweep, posterior: xr.Dataset, refit: Refit | None) -> Loo:
    """PSIS; where that fails, PSIS without a group's effect; where that fails too, a new fit."""
    weights = multipliers(sweep.spec, sweep.rows)
    length = psis.tail_length(len(sweep.samples), posterior)
    elpd, pareto_k, lppd = sweep.collect(
        lambda block, run: psis.leave_one_out(_one_case(sweep, block, run), length), "LOO"
    )
    repeats = np.where(weights > 0, weights.clip(1), 0.0)
    loo = Loo(elpd, pareto_k, lppd, repeats, len(sweep.samples))
    few = replace(sweep, samples=sweep.samples.thinned(min(_INTEGRATED_DRAWS, loo.draws)))
    found = [
        (parameter, effects)
        for parameter, predictor in few.rows.predictors.items()
        for term, columns in predictor.columns.items()
        if (effects := term.level_effects(columns, few.samples.values)) is not None
    ]
    sway = lppd - elpd
    for parameter, effects in sorted(found, key=lambda each: -len(each[1].deviations)):
        if len(loo.unreliable):
            _integrate(loo, few, parameter, effects, sway)
    if refit is not None and len(loo.unreliable) and len(sweep) > 1:
        _refit(loo, sweep, refit)
    return loo


def multipliers(spec: ModelSpec, rows: Rows) -> np.ndarray:
    """What multiplies each row's log likelihood."""
    return (
        rows.weights
        if rows.weights is not None and spec.family.weights_repeat
        else np.ones(len(rows))
    )


def _one_case(sweep: Sweep, block: Outcome, run: slice) -> np.ndarray:
    """The log likelihood of one repeat of each row, or of the whole row if that is less."""
    if block.weights is not None:
        block = replace(block, weights=block.weights.clamp(max=1))
    return sweep.log_likelihood(block, run)


def _integrate(
    loo: Loo, sweep: Sweep, parameter: str, term: LevelEffects, sway: np.ndarray
) -> None:
    """Estimate rows anew, by their likelihood given the other rows of their level.

    To take only those with a high k would keep the very estimates that missed their tail.

    Args:
        sway: How far importance sampling has to move each row's log density. It is updated.
    """
    order, sizes = np.argsort(term.codes, kind="stable"), np.bincount(term.codes)
    members, length = np.split(order, sizes.cumsum()), psis.tail_length(len(sweep.samples))
    levels = np.union1d(term.codes[sway > _SWAYING], term.codes[loo.unreliable])
    levels = levels[sizes[levels] <= _LARGEST_GROUP]

    def repair(run: slice) -> None:
        for level in levels[run]:
            rows = members[level]
            values, error = _given_others(
                sweep.take(rows), parameter, term, level, loo.repeats[rows]
            )
            elpd, pareto_k, lppd = psis.leave_one_out(values, length)
            better = (error < _QUADRATURE_ERROR) & (lppd - elpd < sway[rows])
            for old, new in ((loo.elpd, elpd), (loo.pareto_k, pareto_k), (sway, lppd - elpd)):
                old[rows[better]] = new[better]

    list(map_blocks(repair, len(levels), BLOCK_VALUES, "Integrating"))  # a level to a block


def _given_others(
    sweep: Sweep, parameter: str, term: LevelEffects, level: int, repeats: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For one level: the log likelihood (row, draw) without its effect, and the error of that."""
    run = slice(0, len(sweep))
    shifts, log_weights = _nodes(term, level, sweep.linear(parameter, run).std(1).min())
    own = _one_case(sweep, sweep.block(run, {parameter: shifts[:, None]}), run)
    with np.errstate(invalid="ignore"):
        joint = (log_weights + repeats @ own)[:, None]
        others = joint - own
        fine, coarse = (
            log_mean_exp(joint[::step], 0) - log_mean_exp(others[::step], 0) for step in (1, 2)
        )
        return fine, abs(fine - coarse).mean(1)


def _nodes(term: LevelEffects, level: int, width: float) -> tuple[np.ndarray, np.ndarray]:
    """Shifts (node, draw) of a level's effect, and their log weights up to a constant.

    This is the trapezoid rule after a sinh transform: dense within ``width`` of the drawn
    effect, where the likelihood peaks, and ever sparser out to the prior's tails.
    """
    effect, sd = term.deviations[level], np.broadcast_to(term.sd, term.deviations.shape)[level]
    width = 1 / np.hypot(1 / width, 1 / sd)
    steps = np.linspace(-1, 1, _NODES)[:, None] * np.arcsinh((abs(effect) + 6 * sd) / width)
    shifts = width * np.sinh(steps)
    return shifts, np.log(np.cosh(steps)) - ((effect + shifts) / sd) ** 2 / 2


def _refit(loo: Loo, sweep: Sweep, refit: Refit) -> None:
    """Fit without each unreliable row. Too many share the fits, as in K-fold cross-validation."""
    rows = generator(sweep.key, "folds").permutation(loo.unreliable)
    with progress_bar("Refitting", len(rows)) as bar:
        for fold in np.array_split(rows, min(len(rows), _MOST_REFITS)):
            left = multipliers(sweep.spec, sweep.rows).copy()
            left[fold] -= 1
            kept = sweep.rows.replace(weights=left) if (left[fold] > 0).any() else sweep.rows
            posterior = to_datasets(refit(kept.take(np.flatnonzero(left > 0))))["posterior"]
            part = replace(sweep.take(fold), samples=Samples.of(sweep.spec, posterior))
            loo.elpd[fold], loo.pareto_k[fold] = _log_density(part), 0.0
            bar.update(len(fold))


def _log_density(sweep: Sweep) -> np.ndarray:
    return sweep.collect(lambda block, run: [log_mean_exp(_one_case(sweep, block, run))])[0]
