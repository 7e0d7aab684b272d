"""The posterior as tables: one row per parameter, or per level of a factor."""

from __future__ import annotations

import numbers

import numpy as np
import pandas as pd
import xarray as xr

from pyrocount.inference.trust import rhat_and_ess
from pyrocount.models import ModelSpec, Names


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
    spec: ModelSpec, posterior: xr.Dataset, exponentiate: bool, prob: float
) -> pd.DataFrame:
    names = list(spec.dims)
    on_link_scale = set(names) - set(spec.constants)
    for predictor, design in spec.predictors.items():
        on_link_scale -= {Names.of(predictor).sd(group) for group in design.groups}
    frames = []
    for name in names:
        x = posterior[name].values.reshape(posterior.sizes["chain"], posterior.sizes["draw"], -1)
        shown = np.exp(x) if exponentiate and name in on_link_scale else x
        lower, upper = np.quantile(shown, tails(prob), (0, 1))
        rhat, ess = rhat_and_ess(x) if x.shape[1] >= 8 else (np.nan, np.nan)
        columns = {"mean": shown.mean((0, 1)), "sd": shown.std((0, 1), ddof=1)}
        columns |= {"lower": lower, "upper": upper, "ess_bulk": ess, "r_hat": rhat}
        frames.append(pd.DataFrame(columns, labels(spec, name)))
    return pd.concat(frames).rename_axis("parameter")
