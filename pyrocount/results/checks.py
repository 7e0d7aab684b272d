"""How well a fit describes outcomes: scores, residuals and posterior predictive checks."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtri, ndtri_exp

from pyrocount.families import Family, formulas
from pyrocount.glm import Outcome, Rows
from pyrocount.kernels.bridge import evaluate
from pyrocount.kernels.streams import generator
from pyrocount.results import draws, mixture, predictions, ranking, recorded, small_counts
from pyrocount.results.autocorrelation import lag_one
from pyrocount.results.blocks import log_mean_exp
from pyrocount.results.sweep import Sweep, column, log_prob_zero, means
from pyrocount.results.tables import tails

MISFIT_LEVEL = 0.01
"""``check`` calls a statistic a misfit below this two-sided p-value."""

_MOST_CASES = 1_000_000
_UNSEEN_EFFECTS = 400


def informative(sweep: Sweep) -> Sweep:
    """Without the rows whose exposure or weight is 0."""
    live = sweep.rows.informative()
    if not live.any():
        raise ValueError("Every row has exposure or weight 0, so there is nothing to check.")
    return sweep if live.all() else sweep.take(np.flatnonzero(live))


def cases(sweep: Sweep) -> Sweep:
    """The informative rows, repeated by a count model's weights so that each is simulated anew.

    Fractional weights, or too many cases, stay weights on one outcome for each row.
    """
    sweep = informative(sweep).jointly()
    weights = case_weights(sweep)
    if (weights % 1).any() or not len(sweep) < weights.sum() <= _MOST_CASES:
        return sweep
    rows = sweep.rows.replace(weights=None).take(np.arange(len(sweep)).repeat(weights.astype(int)))
    return replace(sweep, rows=rows)


def _levels(sweep: Sweep, by: Any, data: Any) -> tuple[str, dict[Any, np.ndarray]]:
    """The name of ``by``, and the positions of each of its levels among the informative rows."""
    name, codes, levels = draws.groups(by, data, len(sweep), "by")
    codes = codes[sweep.rows.informative()]
    parts = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    return name, {level: rows for level, rows in zip(levels, parts, strict=False) if len(rows)}


def at_mode(sweep: Sweep) -> Sweep:
    """With the centre as its one draw, repeated if unseen groups need a spread of effects."""
    sweep = replace(sweep, samples=sweep.samples.centre(sweep.spec))
    repeats = _UNSEEN_EFFECTS if sweep.unseen_sds(slice(0, len(sweep))) else 1
    return replace(sweep, samples=sweep.samples.take(np.zeros((1, repeats), int)))


def score(sweep: Sweep, by: Any = None, data: Any = None) -> Any:
    """A Series; or with ``by``, a frame with a row for each level."""
    grouping = None if by is None else _levels(sweep, by, data)
    sweep = informative(sweep)
    family, weights, y = sweep.spec.family, sweep.weights, sweep.y

    def summarise(block: Outcome, run: slice) -> list[np.ndarray]:
        log_prob = block.distribution.log_prob(column(y[run])).numpy()
        parts = [log_mean_exp(log_prob), predictions.expected(sweep, block, run).mean(1)]
        if (name := family.deviance_parameter) is not None:
            parts.append(_typical(family, block, name))
        return list(np.broadcast_arrays(*parts))

    log_density, mean, *shapes = sweep.collect(summarise, "Scoring")
    if not family.has_density:
        log_density[:] = np.nan
    exposure, repeats, units = ranking.exposures(sweep), case_weights(sweep), weights
    if sweep.rows.exposure is not None:  # a deviance is in units of the dispersion, which it moves
        values = dict(
            zip([str(family.deviance_parameter)], map(torch.from_numpy, shapes), strict=False)
        )
        shifts = family.shifts(values, torch.from_numpy(sweep.rows.exposure).log(), None)
        units = weights / torch.as_tensor(shifts.get("dispersion", 0.0)).exp().numpy()

    def deviance(rows: Any, expected: np.ndarray) -> float:
        observed, mean = torch.from_numpy(y[rows]), torch.from_numpy(expected)
        shape = torch.from_numpy(shapes[0][rows]) if shapes else None
        each = evaluate(formulas.deviance, observed, family.name, mean, False, shape)
        return units[rows] @ each.numpy() / weights[rows].sum()

    def scores(rows: Any) -> dict[str, float]:
        cases, density = repeats[rows], log_density[rows]
        amounts, volume = weights[rows] * y[rows], weights[rows] * exposure[rows]
        elpd, own = cases @ density, deviance(rows, mean[rows])
        flat = deviance(rows, exposure[rows] * amounts.sum() / volume.sum())
        rates = y[rows] / exposure[rows]
        return {
            "elpd": elpd,
            "elpd_se": np.sqrt(cases @ (density - elpd / cases.sum()) ** 2),
            "deviance": own,
            "actual_over_expected": amounts.sum() / (weights[rows] @ mean[rows]),
            "gini": ranking.gini(ranking.lorenz(mean[rows] / exposure[rows], volume, amounts)),
            "r2": 1 - own / flat if np.ptp(rates) > 1e-12 * rates.max() else np.nan,
        }

    if grouping is None:
        return pd.Series(scores(slice(None)))
    name, levels = grouping
    return pd.DataFrame(map(scores, levels.values()), pd.Index(list(levels), name=name))


def _typical(family: Family, block: Outcome, name: str) -> np.ndarray:
    """A parameter's mean over the draws. Of a concentration r, that of 1/r: the mean variance."""
    if (overdispersion := family.overdispersion(block.linear)) is not None:
        return 1 / np.atleast_1d(overdispersion).mean(-1)
    return np.atleast_1d(family.parameters[name].link.inverse(block.linear[name])).mean(-1)


def residuals(sweep: Sweep, training: Rows | None) -> pd.Series:
    """Dunn and Smyth's randomised quantile residuals, under the posterior predictive.

    Group effects follow the rows that they were fitted to, which would shrink those rows'
    residuals. One posterior draw is distributed as the truth is, so they are judged at that:
    U. H. Thygesen et al., *Validation of ecological state space models using the Laplace
    approximation* (2017).
    """
    rng = generator(sweep.key, "residuals", sweep.y)
    uniform = 1 - rng.random(len(sweep))
    has_effects = any(predictor.special for predictor in sweep.spec.predictors.values())
    if training is not None and has_effects and _among(sweep, training):
        one = sweep.samples.take(rng.integers(len(sweep.samples), size=(1, 1)))
        sweep = replace(sweep, samples=one)
    values = recorded.normal_scores(sweep, uniform, _normal_scores)
    return pd.Series(values, sweep.rows.index, name="residual")


def _normal_scores(sweep: Sweep, uniform: np.ndarray) -> np.ndarray:
    y = sweep.y

    def exactly(block: Outcome, run: slice) -> list[np.ndarray]:
        cdf, at = small_counts.exact_cdf(block, y[run]), y[run].clip(0, small_counts.LARGEST)
        rows, at = np.arange(len(cdf)), np.ceil(at).astype(int)
        below = np.where(at > 0, cdf[rows, at - 1], 0.0)
        return [cdf[:, 0], below + uniform[run] * (cdf[rows, at] - below)]

    zero, cdf = sweep.collect(exactly, "Residuals")
    mixture.fill_cdf(cdf, sweep, zero, uniform)
    values = ndtri(cdf)
    if len(far := np.flatnonzero((y == 0) & (cdf < mixture.FAR_TAIL))):
        (log_zero,) = sweep.take(far).collect(lambda block, _: [log_mean_exp(log_prob_zero(block))])
        values[far] = ndtri_exp(np.log(uniform[far]) + log_zero)
    for side, tail, share in ((-1, cdf, uniform), (1, 1 - cdf, 1 - uniform)):
        if len(far := np.flatnonzero((y > 0) & (tail < mixture.FAR_TAIL))):
            values[far] = -side * ndtri_exp(_log_far_tail(sweep.take(far), side, share[far]))
    return values


def _among(sweep: Sweep, rows: Rows) -> bool:
    """Whether every row of the sweep, with its outcome, is one of ``rows``."""
    own, theirs = (
        x.row_hashes() ^ pd.util.hash_array(x.y) for x in (sweep, replace(sweep, rows=rows))
    )
    return bool(np.isin(own, theirs).all())


def _log_far_tail(sweep: Sweep, side: int, share: np.ndarray) -> np.ndarray:
    """The log of the mass beyond y, and ``share`` of that at y, where the cdf has run out."""

    def tail(block: Outcome, run: slice) -> list[np.ndarray]:
        rows, y, is_count = block.distribution, column(sweep.y[run]), block.family.is_count
        beyond = (rows.log_sf(y) if side > 0 else rows.log_cdf(y - float(is_count))).numpy()
        if is_count:
            with np.errstate(divide="ignore"):
                beyond = np.logaddexp(beyond, rows.log_prob(y).numpy() + np.log(share[run, None]))
        return [log_mean_exp(beyond)]

    return sweep.collect(tail)[0]


def check(
    sweep: Sweep, prob: float, by: Any = None, data: Any = None, along: Any = None
) -> pd.DataFrame:
    times = None
    if along is not None:
        times = draws.groups(along, data, len(sweep), "along")[1][sweep.rows.informative()]
    if by is None:
        return _check(informative(sweep), prob, times)
    (name, own), sweep = _levels(sweep, by, data), informative(sweep)
    tables = {
        level: _check(sweep.take(rows), prob, None if times is None else times[rows])
        for level, rows in own.items()
    }
    return pd.concat(tables, names=[name])


def _check(rows: Sweep, prob: float, times: np.ndarray | None) -> pd.DataFrame:
    levels, sweep = tails(prob), cases(rows)
    weights = case_weights(sweep)

    def statistics(block: Outcome, run: slice) -> np.ndarray:
        """(statistic, observed or replicated, draw)"""
        mean, variance = means(block), block.distribution.variance.numpy()
        result = np.empty((3, 2, mean.shape[1]))
        for i, y in enumerate((sweep.y[run, None], sweep.simulate(block, run))):
            result[0, i] = weights[run] @ (y == 0)
            result[1, i] = weights[run] @ ((y - mean) ** 2 / np.where(variance > 0, variance, 1))
            result[2, i] = y.max(0)
        return result

    total = np.zeros((3, 2, len(sweep.samples)))
    for _, part in sweep.stream(statistics, "Checking"):
        total[:2] += part[:2]
        total[2] = np.maximum(total[2], part[2])
    total[1] /= weights.sum()
    names = ["zeros", "dispersion", "maximum"]
    if times is not None and len(np.unique(times)) > 2:
        names.append("autocorrelation")
        total = np.vstack([total, lag_one(rows.jointly(), times, case_weights(rows))[None]])
    observed, replicated = total[:, 0], total[:, 1]
    tied = np.isclose(replicated, observed, rtol=1e-12, atol=0)
    sides = [((replicated - observed) * sign > 0) | tied for sign in (-1, 1)]
    p_value = np.minimum(2 * np.min(np.mean(sides, 2), 0), 1)
    lower, predicted, upper = np.quantile(replicated, (levels[0], 0.5, levels[1]), 1)
    columns = {"observed": np.median(observed, 1), "predicted": predicted}
    columns |= {"lower": lower, "upper": upper, "p_value": p_value}
    index = pd.Index(names, name="statistic")
    return pd.DataFrame(columns | {"misfit": p_value < MISFIT_LEVEL}, index)


def case_weights(sweep: Sweep) -> np.ndarray:
    """How many cases each row stands for. Other families' weights are in their dispersion."""
    return sweep.weights if sweep.spec.family.weights_repeat else np.ones(len(sweep))


def histograms(sweep: Sweep, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Observed (bin,) and replicated (draw, bin) frequencies.

    Bin i ends at ``edges[i]``, which it includes; one more bin holds all that is larger.
    """
    weights, bins, size = case_weights(sweep), len(edges) + 1, len(sweep.samples)

    def count(block: Outcome, run: slice) -> np.ndarray:
        cells = np.searchsorted(edges, sweep.simulate(block, run)) + bins * np.arange(size)
        return np.bincount(cells.ravel(), weights[run].repeat(size), bins * size)

    replicated = sum(part for _, part in sweep.stream(count, "Simulating"))
    observed = np.bincount(np.searchsorted(edges, sweep.y), weights, bins)
    return observed, np.reshape(replicated, (size, bins))
