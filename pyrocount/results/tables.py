"""The posterior as tables: one row per parameter, or per level of a factor."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Iterable

import numpy as np
import pandas as pd
import xarray as xr

from pyrocount.design import DesignSpec, Term
from pyrocount.inference.trust import rhat_and_ess
from pyrocount.models import ModelSpec, Names
from pyrocount.results.blocks import quantiles, too_noisy
from pyrocount.results.groups import effect_names


def tails(prob: float) -> tuple[float, float]:
    """The two quantile levels of a central interval."""
    if isinstance(prob, bool) or not isinstance(prob, numbers.Real) or not 0 < prob < 1:
        raise ValueError(f"prob must lie between 0 and 1, such as 0.9, not {prob!r}.")
    return (1 - float(prob)) / 2, (1 + float(prob)) / 2


def labels(spec: ModelSpec, name: str) -> list[str]:
    """A variable's row labels. The mean's terms go bare, unless one reads as another variable."""
    dims = spec.dims
    if not dims[name]:
        return [name]
    items = spec.coords[dims[name][0]]
    return [i if name == "coef" and i not in dims else f"{name}[{i}]" for i in items]


def summary(
    spec: ModelSpec, posterior: xr.Dataset, names: Iterable[str], exponentiate: bool, prob: float
) -> pd.DataFrame:
    levels, on_link_scale = tails(prob), set(effect_names(spec))
    for predictor in map(Names.of, spec.predictors):
        on_link_scale |= {predictor.intercept, predictor.coef}
    frames = []
    for name in names:
        x = posterior[name].values.reshape(posterior.sizes["chain"], posterior.sizes["draw"], -1)
        shown = np.exp(x) if exponentiate and name in on_link_scale else x
        shown = shown.reshape(-1, x.shape[2]).T
        lower, upper, median, first, third = np.quantile(shown, (*levels, 0.5, 0.25, 0.75), 1)
        rhat, ess = rhat_and_ess(x) if x.shape[1] >= 8 else (np.nan, np.nan)
        columns = {"median": median, **_moments(shown, third - first)}
        columns |= {"lower": lower, "upper": upper, "ess_bulk": ess, "r_hat": rhat}
        frames.append(pd.DataFrame(columns, labels(spec, name)[: x.shape[2]]))
    return pd.concat(frames).rename_axis("parameter")


def _moments(values: np.ndarray, spread: np.ndarray) -> dict[str, np.ndarray]:
    """The mean and sd of (parameter, draw), or NaN where a few draws decide them.

    A mean near 0 is judged against the ``spread``. An sd has half its variance's relative error.
    """
    with np.errstate(all="ignore"):
        mean = values.mean(1)
        deviations = values - mean[:, None]
        no_mean = too_noisy(deviations, 0 * mean, np.maximum(abs(mean), spread))
        squares = np.square(deviations, out=deviations)
        variance = squares.sum(1) / (values.shape[1] - 1)
        no_sd = no_mean | too_noisy(squares, squares.mean(1), 2 * variance)
    return {"mean": np.where(no_mean, np.nan, mean), "sd": np.where(no_sd, np.nan, variance**0.5)}


def relativities(spec: ModelSpec, values: dict[str, np.ndarray], prob: float) -> pd.DataFrame:
    """The rate ratios of the mean's factors and groups, from draws (..., draw)."""
    (low, high), design, names = tails(prob), spec.predictors["mean"], Names.of("mean")
    parts = [
        (term.label, *_against_base(design, term, values[names.coef]))
        for term in design.terms
        if term.factors and term.columns and not term.numeric
    ]
    parts += [(g, list(levels), values[names.effect(g)], -1) for g, levels in design.groups.items()]
    keys: list[tuple] = []
    rows: list[tuple] = []
    for label, levels, effects, base in parts:
        keys += [(label, level) for level in levels]
        ratios = np.exp(quantiles(effects.copy(), (0.5, low, high)))
        rows += zip(*ratios, np.arange(len(levels)) == base, strict=True)
    index = pd.MultiIndex.from_tuples(keys, names=["factor", "level"])
    return pd.DataFrame(rows, index, ["relativity", "lower", "upper", "base"])


def _against_base(design: DesignSpec, term: Term, coef: np.ndarray) -> tuple[list, np.ndarray, int]:
    """A term's cells, their log ratios to the base cell, and that cell's position."""
    factors = [design.factors[name] for name in term.factors]
    cells = list(itertools.product(*(factor.levels for factor in factors)))
    base, columns = cells.index(tuple(factor.base for factor in factors)), term.table.ravel()
    effects = np.where(columns[:, None] < 0, 0.0, coef[term.columns.start + columns.clip(0)])
    levels = [cell[0] if len(cell) == 1 else ":".join(map(str, cell)) for cell in cells]
    return levels, effects - effects[base], base
