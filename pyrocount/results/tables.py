"""The posterior as tables: one row per parameter, or per level of a factor."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pyrocount.design import DesignSpec, FixedTerm
from pyrocount.glm import ModelSpec
from pyrocount.inference.trust import rhat_and_ess
from pyrocount.results.blocks import quantiles, too_noisy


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
    if len(dims[name]) > 1:
        cells = itertools.product(*(spec.coords[dim] for dim in dims[name]))
        items = [", ".join(map(str, cell)) for cell in cells]
    return [i if name == "coef" and i not in dims else f"{name}[{i}]" for i in items]


def is_listed(spec: ModelSpec, name: str) -> np.ndarray:
    """Which of a variable's elements get a row: of a correlation matrix, each pair once."""
    listed = np.ones([len(spec.coords[dim]) for dim in spec.dims[name]], bool)
    return (np.triu(listed, 1) if listed.ndim == 2 and name.endswith("_corr") else listed).ravel()


def summary(
    spec: ModelSpec, posterior: xr.Dataset, names: Iterable[str], exponentiate: bool, prob: float
) -> pd.DataFrame:
    levels, on_link_scale = tails(prob), {name for term in spec.terms for name in term.effects}
    on_link_scale |= {p.intercept for p in spec.predictors.values() if p.intercept}
    frames = []
    for name in names:
        x = posterior[name].values.reshape(posterior.sizes["chain"], posterior.sizes["draw"], -1)
        shown = np.exp(x) if exponentiate and name in on_link_scale else x
        shown = shown.reshape(-1, x.shape[2]).T
        lower, upper, median, first, third = np.quantile(shown, (*levels, 0.5, 0.25, 0.75), 1)
        if posterior.attrs.get("method") == "map":
            median = shown[:, -1]  # the mode: for a monotone effect, say, the two differ
        rhat, ess = rhat_and_ess(x) if x.shape[1] >= 8 else (np.nan, np.nan)
        columns = {"median": median, **_moments(shown, median, third - first)}
        columns |= {"lower": lower, "upper": upper, "ess_bulk": ess, "r_hat": rhat}
        frame = pd.DataFrame(columns, labels(spec, name)[: x.shape[2]])
        frames.append(frame[is_listed(spec, name)[: len(frame)]])
    return pd.concat(frames).rename_axis("parameter")


def _moments(values: np.ndarray, median: np.ndarray, spread: np.ndarray) -> dict[str, np.ndarray]:
    """The mean and sd of (parameter, draw), or NaN where a few draws decide them.

    A mean near 0 is judged against the ``spread``. An sd has half its variance's relative error.
    """
    with np.errstate(all="ignore"):
        mean = values.mean(1)
        deviations = values - mean[:, None]
        no_mean = too_noisy(deviations, 0 * mean, np.maximum(abs(mean), spread))
        no_mean |= _pareto_k(abs(values - median[:, None])) > 0.7
        squares = np.square(deviations, out=deviations)
        variance = squares.sum(1) / (values.shape[1] - 1)
        no_sd = no_mean | too_noisy(squares, squares.mean(1), 2 * variance)
    return {"mean": np.where(no_mean, np.nan, mean), "sd": np.where(no_sd, np.nan, variance**0.5)}


def _pareto_k(sizes: np.ndarray) -> np.ndarray:
    """Hill's estimate from each row's largest values. Beyond 0.7 a mean converges too slowly.

    Reference: A. Vehtari et al., *Pareto smoothed importance sampling* (2024).
    """
    count = int(min(sizes.shape[1] / 20, 3 * sizes.shape[1] ** 0.5))
    if count < 10:
        return np.zeros(len(sizes))
    sizes.partition(-count - 1, axis=1)
    return np.log(sizes[:, -count:] / sizes[:, -count - 1, None]).mean(1)


def relativities(spec: ModelSpec, values: dict[str, np.ndarray], prob: float) -> pd.DataFrame:
    """The rate ratios of the mean's factors and groups, from draws (..., draw)."""
    (low, high), design = tails(prob), spec.design
    parts = [
        (term.label, *_against_base(design, term, values["coef"]))
        for term in design.terms
        if term.factors and term.columns and not term.numeric
    ]
    for own in spec.predictors["mean"].special:
        if own.is_grouping and (name := own.name("effect")) in own.effects:
            parts.append((own.label, spec.coords[spec.dims[name][0]], values[name], np.False_))
    keys: list[tuple] = []
    rows: list[tuple] = []
    for label, levels, effects, base in parts:
        keys += [(label, level) for level in levels]
        ratios = np.exp(quantiles(effects.copy(), (0.5, low, high)))
        rows += zip(*ratios, np.broadcast_to(base, len(levels)), strict=True)
    index = pd.MultiIndex.from_tuples(keys, names=["factor", "level"])
    return pd.DataFrame(rows, index, ["relativity", "lower", "upper", "base"])


def _against_base(
    design: DesignSpec, term: FixedTerm, coef: np.ndarray
) -> tuple[list, np.ndarray, Any]:
    """A term's cells, their log ratios to the base cell, and which are 1 by construction."""
    factors = [design.factors[name] for name in term.factors]
    cells = list(itertools.product(*(factor.levels for factor in factors)))
    base, columns = cells.index(tuple(factor.base for factor in factors)), term.table.ravel()
    effects = np.where(columns[:, None] < 0, 0.0, coef[term.columns.start + columns.clip(0)])
    levels = [cell[0] if len(cell) == 1 else ":".join(map(str, cell)) for cell in cells]
    return levels, effects - effects[base], columns == columns[base]
