"""The checks that every fit gets, of whether the model suits the data.

Each asks for odds of ``EVIDENCE`` to 1 against the model, so that together they fire on fewer than
1 in 100 correct models. docs/misfit.md states the rules.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr, ndtri

from pyrocount.design import Frame
from pyrocount.design.evaluate import Evaluator
from pyrocount.exceptions import MisfitWarning
from pyrocount.glm import ModelSpec, Rows
from pyrocount.kernels.threads import blas_for
from pyrocount.results import spikes
from pyrocount.results.sandwich import Estimate, linear_change, linked, sandwich_covariance
from pyrocount.results.separation import separation_problems
from pyrocount.terms.smooth import Smooth

EVIDENCE = 500.0

MOST_ROWS = 2**15
"""Of more rows, the offset and the errors are checked on a random sample of so many."""

MOST_COEFFICIENTS = 32
"""Whose errors are checked."""

CLEARLY_ABOVE = 1.2
"""With errors this many times as large, a 90% interval covers 83%."""

_DRAWS = 16  # give the fitted rates
_HARMLESS_VARIANCE = 1.2  # times the model's
_STAKES = 4.0 ** -np.arange(1, 6)
_LARGEST_LOG_EXPOSURE = 50


def warn(problems: Iterable[str], stacklevel: int = 3) -> None:
    """Warn on behalf of the caller's caller."""
    for problem in problems:
        warnings.warn(problem, MisfitWarning, stacklevel=stacklevel)


def misfit_problems(
    spec: ModelSpec, rows: Rows | None, frame: pd.DataFrame | None, posterior: xr.Dataset
) -> list[str]:
    """How the model fails the data, each with what to try. Without rows, only the power is checked.

    Raises:
        ValueError: If a fixed Tweedie power gives the dispersion several modes.
    """
    count = posterior.sizes["chain"] * posterior.sizes["draw"]
    draws = {name: posterior.variables[name].values for name in spec.dims}
    draws = {name: x.reshape(count, *x.shape[2:]) for name, x in draws.items()}
    problems = spikes.power_problems(spec, draws)
    if rows is None or problems:
        return problems

    few = {name: x[:: -(-count // _DRAWS)].T for name, x in draws.items()}
    live = sample = np.flatnonzero(rows.informative())
    if len(live) > MOST_ROWS:
        sample = np.sort(np.random.default_rng(0).choice(live, MOST_ROWS, replace=False))
    with blas_for(1), np.errstate(all="ignore"):
        estimate = Estimate.at(spec, rows if len(sample) == len(rows) else rows.take(sample), few)
        # Either of these makes the fit so wrong that the other checks would only echo it.
        if problems := _offset_problems(estimate) or spikes.dispersion_problems(estimate):
            return problems
        problems = separation_problems(spec, rows, frame, few, EVIDENCE)
        if "robust" in posterior.attrs or not spec.family.has_density:  # they follow the residuals
            return problems
        return problems + _error_problems(estimate, draws, len(live) / len(sample))


def _offset_problems(estimate: Estimate) -> list[str]:
    """Whether the outcomes follow the offset's logarithm, and not the offset."""
    offset, y = estimate.rows.offset, estimate.y.numpy()
    if offset is None or offset.min() < 0 or y[offset == 0].any() or not y.any():
        return []
    # An offset that is too large for a logarithm has to prove that it is one.
    odds = EVIDENCE if np.median(offset) < _LARGEST_LOG_EXPOSURE else 1 / EVIDENCE
    if not _logarithm_fits_better(estimate, offset, odds):
        return []
    return [
        f"The offset runs from {offset.min():.4g} to {offset.max():.4g} and looks unlogged: it is "
        "added to the log mean, but the outcomes do not grow as exp(offset). Pass the column as "
        "exposure=, or write offset(log(t)). If it is a logarithm already, make it an ordinary "
        "term, so that its slope is learned."
    ]


def _logarithm_fits_better(estimate: Estimate, offset: np.ndarray, odds: float) -> bool:
    """By a likelihood ratio of ``odds``, tempered by any overdispersion that is left."""
    y, repeats = estimate.y, estimate.repeats() * (offset > 0)

    def assess(linear: np.ndarray) -> tuple[float, float]:
        """The log likelihood and Pearson's dispersion, once the level is set to the outcomes'."""
        expected = estimate.outcome(mean=linear).distribution.mean.numpy()
        level = np.log(repeats @ y.numpy() / (repeats @ expected))
        if not np.isfinite(level):
            return -np.inf, 1.0
        distribution = estimate.outcome(mean=linear + level).distribution
        pearson = ((y - distribution.mean) ** 2 / distribution.variance).numpy()
        return repeats @ distribution.log_prob(y).numpy(), np.average(pearson, weights=repeats)

    # The other terms may be ruined by their struggle against the offset, so try without them too.
    terms, logged = estimate.linear["mean"] - offset, np.log(np.where(offset > 0, offset, 1.0))
    as_given = estimate.outcome().distribution.log_prob(y).numpy() @ repeats
    best, pearson = max(assess(terms + logged), assess(logged))
    best -= max(pearson, 1.0) * np.log(odds)
    return best > as_given and best > max(assess(terms + offset), assess(offset))[0]


def _error_problems(estimate: Estimate, draws: dict[str, np.ndarray], scale: float) -> list[str]:
    """Whether sandwich errors are clearly above the posterior's.

    Args:
        scale: How many times as many rows the fit had.
    """
    spec, distribution = estimate.spec, estimate.outcome().distribution
    labels, chosen = _coefficients(spec, draws)
    if not labels or len(chosen) < 2 * _DRAWS:
        return []
    mean, variance, repeats = distribution.mean, distribution.variance, estimate.repeats()
    excess = ((estimate.y - mean) ** 2 / variance).numpy() / _HARMLESS_VARIANCE - 1
    first, second = _covariances(spec, draws, chosen)
    bread = {name: first[name] + second[name] for name in first}

    # A coefficient's variance is a sum over the rows, and these are their shares in it.
    shares = linear_change(spec, estimate.rows, bread, "mean") ** 2
    shares *= (mean**2 / variance).numpy()[:, None]
    spread = np.sqrt(np.einsum("i,ij,ij->j", repeats, shares, shares))
    suspect = np.argmax(np.nan_to_num((repeats * excess) @ shares / spread))
    own = shares[:, suspect] / np.average(shares[:, suspect], weights=repeats)
    odds = _odds(excess, repeats, np.ones(1)) + _odds(excess, repeats, own) / len(labels)
    if not odds / 2 > EVIDENCE:
        return []

    # With one half of the draws on each side, their Monte Carlo errors add no bias.
    bread = {name: np.concatenate([first[name], second[name]], -1) for name in first}
    variances = scale * sandwich_covariance(estimate, bread).diagonal(len(labels))
    ratios = np.sqrt(np.maximum(variances, 0) / chosen.var(0))
    typical = np.median(ratios)
    if typical >= CLEARLY_ABOVE:
        ratio, which = typical, "a typical coefficient" if len(labels) > 1 else labels[0]
    elif ratios[suspect] >= CLEARLY_ABOVE:
        ratio, which = ratios[suspect], labels[suspect]
    else:
        return []
    return [
        f"The intervals are too narrow: the sandwich error of {which} is {ratio:.1f} times the "
        f"posterior's, so its 90% interval covers about {2 * ndtr(ndtri(0.95) / ratio) - 1:.0%}. "
        f"The outcomes vary more than the {spec.family.name} family allows. Use "
        "fit(robust=True), or try a family with a longer tail, a formula for its dispersion, or a "
        "missing term or group."
    ]


def _odds(excess: np.ndarray, repeats: np.ndarray, emphasis: np.ndarray) -> float:
    """What a bettor makes of 1 by staking on every row that its ``excess`` is above 0.

    An excess is at least −1, and under the model its mean is below 0. So the winnings exceed c
    with probability below 1/c, however few the rows and long their tails.

    Reference: I. Waudby-Smith and A. Ramdas, *Estimating means of bounded random variables by
    betting* (2024).
    """
    stakes = _STAKES[:, None] * emphasis
    return np.exp(np.log1p(stakes / (1 + stakes) * excess) @ repeats).mean()


def _coefficients(spec: ModelSpec, draws: dict[str, np.ndarray]) -> tuple[list[str], np.ndarray]:
    """The labels and draws of the coefficients to check, spread over the terms of the mean."""
    design = spec.design
    if not design.n_columns:
        if design.intercept:
            return ["the intercept"], draws["intercept"][:, None]
        return [], np.empty((0, 0))
    if design.is_array:
        place = np.zeros(design.n_columns)
    else:
        place = np.concatenate([np.arange(len(term.columns)) for term in design.terms])
    columns = np.argsort(place, kind="stable")[:MOST_COEFFICIENTS]
    return [design.labels[j] for j in columns], draws["coef"][:, columns]


def _covariances(
    spec: ModelSpec, draws: dict[str, np.ndarray], chosen: np.ndarray
) -> list[dict[str, np.ndarray]]:
    """From each half of the draws: every variable's covariance with the ``chosen`` ones."""
    draws = draws | linked(spec, draws)
    halves = []
    for half in (slice(len(chosen) // 2), slice(len(chosen) // 2, None)):
        centered = (chosen[half] - chosen[half].mean(0)) / (len(chosen[half]) - 1)
        halves.append({name: x[half].T @ centered for name, x in draws.items()})
    return halves


def range_problems(spec: ModelSpec, data: Any) -> list[str]:
    """Whether rows of new ``data`` lie beyond the ends of a spline or a smooth."""
    outside, ranges = np.zeros(1, bool), {}
    for label, low, high, x in _spline_ranges(spec, data):
        if (beyond := (x < low) | (x > high)).any():
            outside = outside | beyond
            ranges[label] = f"{label} ({low:.4g} to {high:.4g})"
    if not ranges:
        return []
    return [
        f"{outside.sum():,} of {len(outside):,} rows lie outside the training range of "
        f"{' or '.join(sorted(ranges.values()))}, the first at position {outside.argmax()}. No "
        "data support the spline there, and a few such rows can swamp a total. Leave them out, or "
        "clip the column to its training range."
    ]


def _spline_ranges(spec: ModelSpec, data: Any) -> Iterator[tuple[str, float, float, np.ndarray]]:
    """For each: its name, its ends, and its argument's values."""
    for term in spec.terms:
        if isinstance(term, Smooth):
            yield from term.ranges(Frame(data))
    for design in (predictor.design for predictor in spec.predictors.values()):
        if not any("knots" in state for state in design.states.values()):
            continue
        evaluator = Evaluator(Frame(data), design.states, "Convert it to numbers.")
        nodes = {node for term in design.terms for root in term.nodes for node in root.walk()}
        for node in nodes:
            if knots := design.states.get(node.label, {}).get("knots"):
                yield node.label, knots[0], knots[-1], evaluator.values(node.args[0])
