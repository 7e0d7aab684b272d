"""Draws for each row, and their totals."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pyrocount.design import Frame, read_numbers
from pyrocount.glm import Outcome
from pyrocount.kernels.compiling import jit
from pyrocount.kernels.streams import generator
from pyrocount.results.blocks import check_size
from pyrocount.results.sweep import Sweep, gates, means, rates

_MOST_CASES = 10_000_000

_QUANTITIES: dict[str, Callable[[Sweep, Outcome, slice], np.ndarray]] = {
    "link": lambda _, block, run: block.log_rate.numpy(),
    "rate": lambda _, block, run: rates(block),
    "gate": lambda _, block, run: gates(block),
    "mean": lambda _, block, run: means(block),
    "outcome": Sweep.simulate,
    "log_likelihood": Sweep.log_likelihood,
}


def _quantity(sweep: Sweep, of: str) -> Callable[[Outcome, slice], np.ndarray]:
    """The function that gives a block's draws of ``of``."""
    if not isinstance(of, str) or of not in _QUANTITIES:
        raise ValueError(f"of must be one of {', '.join(map(repr, _QUANTITIES))}, not {of!r}.")
    return functools.partial(_QUANTITIES[of], sweep)


def each_row(sweep: Sweep, of: str) -> np.ndarray:
    """Draws (row, draw)."""
    function = _quantity(sweep, of)
    advice = "Pass num_draws= for fewer draws, or take totals with draws(sum_by=...)."
    check_size("rows", len(sweep), len(sweep.samples), advice)
    return sweep.collect(lambda block, run: [function(block, run)], "Drawing")[0]


def totals(sweep: Sweep, of: str, codes: np.ndarray, count: int) -> np.ndarray:
    """Draws (group, draw) of the sum over each group's rows, each counted by its weight."""
    weights = None if of == "log_likelihood" else sweep.rows.weights  # it has them already
    if weights is not None and of == "outcome" and sweep.spec.family.weights_repeat:
        return _repeated_totals(sweep, weights, codes, count)
    function = _quantity(sweep, of)
    if weights is None:
        return sum_by_code(sweep, function, codes, count)
    return sum_by_code(
        sweep, lambda block, run: weights[run, None] * function(block, run), codes, count
    )


def _repeated_totals(
    sweep: Sweep, weights: np.ndarray, codes: np.ndarray, count: int
) -> np.ndarray:
    """Each repeat of a count is simulated anew. A fraction of one keeps that share of events."""
    repeats = np.ceil(weights).clip(1)
    if repeats.sum() > max(len(sweep), _MOST_CASES):
        raise ValueError(
            f"The weights stand for {repeats.sum():,.0f} rows, each to be simulated, and the limit "
            f'is {_MOST_CASES:,}. Sum the rows in chunks, or take of="mean".'
        )
    rows, shares = np.arange(len(sweep)).repeat(repeats.astype(int)), np.ones(int(repeats.sum()))
    shares[repeats.cumsum().astype(int) - 1] = weights - (repeats - 1)
    sweep = sweep.take(rows)

    def simulate(block: Outcome, run: slice) -> np.ndarray:
        y, part = sweep.simulate(block, run), shares[run] < 1
        rng = generator(sweep.key, "thinning", run.start)
        y[part] = rng.binomial(y[part].astype(np.int64), shares[run][part, None])
        return y

    return sum_by_code(sweep, simulate, codes[rows], count)


def sum_by_code(
    sweep: Sweep, function: Callable[[Outcome, slice], np.ndarray], codes: np.ndarray, count: int
) -> np.ndarray:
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
    """Draws of every row, of the total, or of the totals by columns of ``data`` or an array."""
    sweep = sweep.jointly().keyed_by_rows(data) if of == "outcome" else sweep.jointly()
    labels: dict[str, Any] = {}
    if sum_by is None or sum_by is False:
        values, index = each_row(sweep, of), sweep.rows.index
        labels["obs"] = np.arange(len(sweep)) if index is None else index.to_flat_index().to_numpy()
    elif sum_by is True:
        values = totals(sweep, of, np.zeros(len(sweep), np.int8), 1)[0]
    else:
        several = _are_columns(sum_by, data, len(sweep))
        codes = []
        for by in dict.fromkeys(sum_by) if several else [sum_by]:
            name, own, levels = groups(by, data, len(sweep))
            name = f"{name}_level" if name in ("chain", "draw") else name
            labels[name] = pd.Index(levels).to_numpy()
            codes.append(own)
        shape = [len(levels) for levels in labels.values()]
        cells = np.ravel_multi_index(codes, shape)
        values = totals(sweep, of, cells, math.prod(shape)).reshape(*shape, -1)
    positions = sweep.samples.positions
    values = np.moveaxis(values, -1, 0).reshape(*positions.shape, *values.shape[:-1])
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


def _are_columns(sum_by: Any, data: Any, n_rows: int) -> bool:
    """Whether this is a list of columns' names, and not a label for each row."""
    if not isinstance(sum_by, list | tuple) or not sum_by:
        return False
    if not all(isinstance(name, str) for name in sum_by):
        return False
    names = set() if data is None else set(Frame(data).names)
    return names.issuperset(sum_by) if len(sum_by) == n_rows else sum_by[0] in names


def groups(
    by: Any, data: Any, n_rows: int, argument: str = "sum_by"
) -> tuple[str, np.ndarray, tuple]:
    """The name, each row's level and the levels of a column, or of one label for each row."""
    if isinstance(by, str):
        if data is None or by not in Frame(data).names:
            raise ValueError(
                f"{argument}={by!r} is not a column of the data, of which a fit keeps only what "
                f"the model uses. Pass a frame that has it as data, or its values as {argument}."
            )
        return by, *Frame(data).levels(by)
    if np.shape(by) != (n_rows,):
        names = "True, names of the data's columns" if argument == "sum_by" else "a column's name"
        raise ValueError(
            f"{argument} must be {names}, or one label for each of the "
            f"{n_rows:,} rows, but has shape {np.shape(by)}."
        )
    labels = by if isinstance(by, pd.Series | pd.Categorical) else np.asarray(by)
    codes, levels = Frame({argument: labels}).levels(argument)
    if isinstance(by, pd.Series):  # refuses the data's index in another order
        read_numbers(pd.Series(codes, by.index), argument, data)
    return str(getattr(by, "name", None) or "group"), codes, levels
