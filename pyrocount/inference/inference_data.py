"""All that differs between ArviZ 0.23 (Python 3.11) and ArviZ 1.x."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import arviz
import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import softmax

InferenceData: TypeAlias = Any
"""``arviz.InferenceData`` under ArviZ 0.23, ``xarray.DataTree`` under 1.x."""

LEGACY = arviz.__version__.startswith("0.")


def from_datasets(groups: Mapping[str, xr.Dataset]) -> InferenceData:
    """The installed ArviZ's native object, from one dataset per group."""
    named: dict[str, Any] = dict(groups)
    return arviz.InferenceData(**named) if LEGACY else xr.DataTree.from_dict(named)


def to_datasets(idata: InferenceData) -> dict[str, xr.Dataset]:
    if LEGACY:
        return {group: idata[group] for group in idata.groups()}
    return {group: node.to_dataset() for group, node in idata.children.items()}


def dataset(
    values: Mapping[str, np.ndarray],
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, Any] | None = None,
    *,
    sampled: bool = True,
    attrs: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """One group, from arrays that begin with (chain, draw) if ``sampled``.

    Dimensions that ``dims`` leaves out get ArviZ's default names, and integer coordinates.
    A variable called ``chain`` or ``draw`` gets an underscore after it.
    """
    leading = ["chain", "draw"] if sampled else []
    variables: dict[str, tuple] = {}
    sizes: dict[str, int] = {}
    for name, value in values.items():
        stem = name if LEGACY else name.replace("/", "_")  # a DataTree takes "/" for a path
        while stem in ("chain", "draw") or (stem != name and stem in {*values, *variables}):
            stem += "_"
        unnamed = [f"{stem}_dim_{i}" for i in range(value.ndim - len(leading))]
        names = [*leading, *(dims or {}).get(name, unnamed)]
        variables[stem] = names, value
        sizes.update(zip(names, value.shape, strict=True))
    labels = {dim: (coords or {}).get(dim, pd.RangeIndex(size)) for dim, size in sizes.items()}
    return xr.Dataset(variables, labels, {"inference_library": "pyrocount", **(attrs or {})})


def smooth_weights(log_ratios: np.ndarray) -> tuple[np.ndarray, float]:
    """Pareto-smoothed importance weights, which sum to 1, and Pareto k."""
    finite = np.isfinite(log_ratios)
    weights = np.zeros(len(log_ratios))
    if finite.sum() < 25:
        return np.eye(1, len(weights), np.nan_to_num(log_ratios, nan=-np.inf).argmax())[0], np.inf
    with np.errstate(all="ignore"):
        if LEGACY:
            smoothed, pareto_k = arviz.psislw(log_ratios[finite])
        else:
            from arviz_stats.base import array_stats

            smoothed, pareto_k = array_stats.psislw(-log_ratios[finite])  # takes a log likelihood
    weights[finite] = softmax(smoothed)
    return weights, float(pareto_k)


def pareto_tail_length(draws: int, efficiency: float) -> int:
    """How many of the largest importance ratios ArviZ smooths."""
    length = min(draws / 5, 3 * (draws / efficiency) ** 0.5)
    return int(np.ceil(length) if LEGACY else length)


def pareto_tail_sizes(log_tail: np.ndarray, log_cutoff: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each row of log ratios, the largest 0: how many ArviZ keeps in the tail, and its cutoff.

    ArviZ 0.23 leaves out those that tie with the cutoff or underflow.
    """
    if not LEGACY:
        return np.full(len(log_tail), log_tail.shape[1]), log_cutoff
    log_cutoff = np.maximum(log_cutoff, np.log(np.finfo(float).tiny))
    return (log_tail > log_cutoff[:, None]).sum(1), log_cutoff


def loo_result(
    elpd: xr.DataArray, p: xr.DataArray, pareto_k: xr.DataArray, draws: int, good_k: float
) -> Any:
    """What ``arviz.loo(pointwise=True)`` returns, from the values of each row."""
    variance = elpd.values.var(ddof=0 if LEGACY else min(1, elpd.size - 1))
    total, se = float(elpd.values.sum()), float(np.sqrt(elpd.size * variance))
    counts = {"n_samples": draws, "n_data_points": elpd.size}
    counts["warning"] = bool((pareto_k > good_k).any())
    last = {"pareto_k": pareto_k, "scale": "log", "good_k": good_k}
    if LEGACY:
        fields: dict[str, Any] = {"elpd_loo": total, "se": se, "p_loo": float(p.values.sum())}
        fields |= {**counts, "loo_i": elpd.rename("loo_i"), **last}
        return arviz.ELPDData(data=list(fields.values()), index=list(fields))
    from arviz_stats.utils import ELPDDataLOO

    return ELPDDataLOO(elpd=total, se=se, p=float(p.values.sum()), elpd_i=elpd, **counts, **last)
