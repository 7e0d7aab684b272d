"""Predictions, draws and their totals."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pyrocount.design import Frame, read_numbers
from pyrocount.kernels.compiling import jit
from pyrocount.models import Outcome
from pyrocount.results import mixture, small_counts
from pyrocount.results.blocks import check_size, quantiles
from pyrocount.results.sweep import Sweep, gates, means, rates
from pyrocount.results.tables import tails

_COLUMNS = pd.Index(["mean", "mean_lower", "mean_upper", "lower", "upper", "prob_zero"])


def predict(sweep: Sweep, prob: float) -> pd.DataFrame:
    levels = tails(prob)

    def summarise(block: Outcome, _: slice) -> list[np.ndarray]:
        expected = means(block)
        mean, (low, high) = expected.mean(1), quantiles(expected, levels)
        cdf = small_counts.exact_cdf(block, np.maximum(high, small_counts.LARGEST), levels[1])
        reached = cdf >= np.reshape(levels, (2, 1, 1))
        lower, upper = np.where(reached.any(2), reached.argmax(2), np.nan)
        return [np.array([mean, low, high, lower, upper, cdf[:, 0]]).T]

    (table,) = sweep.collect(summarise, "Predicting")
    mixture.fill_quantiles(table[:, 3:5], sweep, table[:, 5], levels)
    return pd.DataFrame(table, sweep.rows.index, _COLUMNS.copy(), copy=False)


_QUANTITIES: dict[str, Callable[[Sweep, Outcome, slice], np.ndarray]] = {
    "link": lambda _, block, run: block.log_rate.numpy(),
    "rate": lambda _, block, run: rates(block),
    "gate": lambda _, block, run: gates(block),
    "mean": lambda _, block, run: means(block),
    "outcome": Sweep.simulate,
    "log_likelihood": Sweep.log_likelihood,
}


def _quantity(sweep: Sweep, of: str) -> tuple[Sweep, Callable[[Outcome, slice], np.ndarray]]:
    """What to run through, and the function that gives a block's draws of ``of``."""
    if not isinstance(of, str) or of not in _QUANTITIES:
        raise ValueError(f"of must be one of {', '.join(map(repr, _QUANTITIES))}, not {of!r}.")
    sweep = sweep if of in ("outcome", "log_likelihood") else sweep.for_means()
    return sweep, functools.partial(_QUANTITIES[of], sweep)


def each_row(sweep: Sweep, of: str) -> np.ndarray:
    """Draws (row, draw)."""
    sweep, function = _quantity(sweep, of)
    advice = "Pass num_draws= for fewer draws, or take totals with draws(sum_by=...)."
    check_size("rows", len(sweep), len(sweep.samples), advice)
    return sweep.collect(lambda block, run: [function(block, run)], "Drawing")[0]


def totals(sweep: Sweep, of: str, codes: np.ndarray, count: int) -> np.ndarray:
    """Draws (group, draw) of the sum over each group's rows."""
    sweep, function = _quantity(sweep, of)
    advice = "Pass num_draws= for fewer draws, or a sum_by with fewer levels."
    check_size("totals", count, len(sweep.samples), advice)

    def add_up(block: Outcome, run: slice) -> tuple[np.ndarray, np.ndarray]:
        present, local = np.unique(codes[run], return_inverse=True)
        sums = np.zeros((len(present), len(sweep.samples)))
        _add_rows(np.require(function(block, run), requirements=["C", "W"]), local, sums)
        return present, sums

    result = np.zeros((count, len(sweep.samples)))
    for _, (present, sums) in sweep.stream(add_up, "Summing"):
        result[present] += sums
    return result


@jit
def _add_rows(values: np.ndarray, groups: np.ndarray, sums: np.ndarray) -> None:
    for i in range(len(values)):
        row, total = values[i], sums[groups[i]]
        for draw in range(len(row)):
            total[draw] += row[draw]


def draws(sweep: Sweep, of: str, sum_by: Any, data: Any, posterior: xr.Dataset) -> xr.DataArray:
    """Draws of every row, of the total, or of the totals by a column of ``data`` or an array."""
    labels: dict[str, Any] = {}
    if sum_by is None or sum_by is False:
        values, index = each_row(sweep, of), sweep.rows.index
        labels["obs"] = np.arange(len(sweep)) if index is None else index.to_flat_index().to_numpy()
    elif sum_by is True:
        values = totals(sweep, of, np.zeros(len(sweep), np.int8), 1)[0]
    else:
        name, codes, levels = _groups(sum_by, data, len(sweep))
        values = totals(sweep, of, codes, len(levels))
        labels[f"{name}_level" if name in ("chain", "draw") else name] = pd.Index(levels).to_numpy()
    positions = sweep.samples.positions
    values = values.T.reshape(*positions.shape, *values.shape[:-1])
    coords = _sample_coords(positions, posterior) | labels
    return xr.DataArray(values, coords, list(coords), name=of)


def thin(group: xr.Dataset, positions: np.ndarray, posterior: xr.Dataset) -> xr.Dataset:
    """A copy of one of ArviZ's groups, with only the draws at ``positions``."""
    if "draw" not in group.dims:
        return group.copy(deep=True)
    chain, draw = np.divmod(positions, group.sizes["draw"])
    variables = {name: (x.dims, x.values[chain, draw]) for name, x in group.data_vars.items()}
    return xr.Dataset(
        variables, {**group.coords, **_sample_coords(positions, posterior)}, group.attrs
    )


def _sample_coords(positions: np.ndarray, posterior: xr.Dataset) -> dict[str, Any]:
    """The posterior's own labels where the chains were kept apart."""
    labels = posterior.variables
    if len(positions) == posterior.sizes["chain"]:
        return {"chain": labels["chain"].values, "draw": labels["draw"].values[positions[0]]}
    return {"chain": [0], "draw": positions[0]}


def _groups(sum_by: Any, data: Any, n_rows: int) -> tuple[str, np.ndarray, tuple]:
    if isinstance(sum_by, str):
        if data is None or sum_by not in Frame(data).names:
            raise ValueError(
                f"sum_by={sum_by!r} is not a column of the data, of which a fit keeps only what "
                "the model uses. Pass a frame that has it as data, or its values as sum_by."
            )
        return sum_by, *Frame(data).levels(sum_by)
    if np.shape(sum_by) != (n_rows,):
        raise ValueError(
            f"sum_by must be True, a column's name, or one label for each of the {n_rows:,} rows, "
            f"but has shape {np.shape(sum_by)}."
        )
    labels = sum_by if isinstance(sum_by, pd.Series | pd.Categorical) else np.asarray(sum_by)
    codes, levels = Frame({"sum_by": labels}).levels("sum_by")
    if isinstance(sum_by, pd.Series):  # refuses the data's index in another order
        read_numbers(pd.Series(codes, sum_by.index), "sum_by", data)
    return str(getattr(sum_by, "name", None) or "group"), codes, levels
