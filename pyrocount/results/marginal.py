"""Marginal means: the average expected outcome, with every row set to the same value."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pyrocount.design import Frame
from pyrocount.glm import ModelSpec, Rows
from pyrocount.results import checks, draws, grids, predictions, rating
from pyrocount.results.blocks import check_size, quantiles
from pyrocount.results.grids import Grid
from pyrocount.results.sweep import Sweep
from pyrocount.results.tables import tails

_MOST_VALUES = 200_000_000  # rows × draws, beyond which fewer draws are used
_LEAST_DRAWS = 400
_MOST_CELLS = 2_000


@dataclass(frozen=True)
class _Step:
    """In place of a value: each row's own, plus this."""

    size: int


@dataclass(frozen=True)
class Population:
    """The rows to average over.

    Attributes:
        data: The frame that the rows of ``sweep`` came from.
        may_thin: Whether the number of draws was left open.
    """

    sweep: Sweep
    data: Any
    group_effects: Any
    may_thin: bool

    def means(self, varied: Sequence[Grid]) -> np.ndarray:
        """Draws (*values of each grid, draw) of the mean."""
        sweep, spec, frame = self.sweep, self.sweep.spec, Frame(self.data)
        shape, names = [len(grid) for grid in varied], {grid.name for grid in varied}
        check_size("means", math.prod(shape), len(sweep.samples), "Give fewer values in at=.")
        checks.informative(sweep)  # raises if no row is
        used = {name for own in spec.predictors.values() for name in own.data_columns}
        table = frame.select(name for name in frame.names if name in used)
        replaced = {grid.name for grid in varied if not isinstance(grid.values[0], _Step)}
        kept = [name for name in table if name not in replaced]

        weights, rows = sweep.weights / sweep.weights.sum(), sweep.rows.replace(y=None)
        multiplies = rating.obstacle(spec, sweep.samples, rows) is None
        if multiplies:
            weights = weights if rows.exposure is None else weights * rows.exposure
            rows = rows.replace(exposure=None, weights=None)
        offsets = [] if rows.offset is None else [rows.offset]
        codes, first = _alike(table, kept, [*rows.columns.values(), *offsets])
        weights, table, rows = np.bincount(codes, weights), table.iloc[first], rows.take(first)

        # Where effects multiply, a setting changes rows alike unless they differ in a column that
        # shares a term with it. So the rows are summed once, and each setting rescales the sums.
        partners = {c for own in grids.column_sets(spec) if names & set(own) for c in own}
        cells, one_each = _alike(table, [name for name in kept if name in partners], [])
        rescales = multiplies and len(one_each) <= _MOST_CELLS
        if self.may_thin:
            passes = 1 if rescales else math.prod(shape)
            count = max(_MOST_VALUES // (passes * len(table)), _LEAST_DRAWS)
            sweep = replace(sweep, samples=sweep.samples.thinned(min(count, len(sweep.samples))))
        sweep = replace(sweep, rows=rows)
        settings = [
            {grid.name: value for grid, value in zip(varied, values, strict=True)}
            for values in itertools.product(*(grid.values for grid in varied))
        ]
        if rescales:
            sums = _sums(self._with(sweep, table, settings[0]), weights, cells)
            sweep, table = sweep.take(one_each), table.iloc[one_each]
            each = np.ones(len(table)), np.arange(len(table))
            sums /= _sums(self._with(sweep, table, settings[0]), *each)
            result = [(sums * _sums(self._with(sweep, table, x), *each)).sum(0) for x in settings]
        else:
            result = [_sums(self._with(sweep, table, x), weights, 0 * cells)[0] for x in settings]
        return np.reshape(result, (*shape, -1))

    def _with(self, sweep: Sweep, table: pd.DataFrame, setting: Mapping[str, Any]) -> Sweep:
        """The same rows, with these values in their columns."""
        changed, spec = table.copy(deep=False), sweep.spec
        for name, x in setting.items():
            changed[name] = Frame(table).numbers(name) + x.size if isinstance(x, _Step) else x
        frame = Frame(changed)
        linear = {name: own.on(frame, self.group_effects) for name, own in spec.predictors.items()}
        offset = sweep.rows.offset
        if offset is not None and spec.design.has_offset:  # the formula's part may have changed
            offset = offset - spec.design.build(table).offset + linear["mean"].offset
        return replace(sweep, rows=Rows(linear, sweep.rows.columns).replace(offset=offset))


def _alike(table: pd.DataFrame, names: list[str], others: list) -> tuple[np.ndarray, np.ndarray]:
    return grids.distinct([np.zeros(len(table), int), *(table[name] for name in names), *others])


def _sums(sweep: Sweep, weights: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Draws (code, draw) of the weighted total of the expected outcome."""
    return draws.sum_by_code(
        sweep,
        lambda block, run: weights[run, None] * predictions.expected(sweep, block, run),
        codes,
        codes.max() + 1,
    )


def marginal(population: Population, by: Any, at: Any, prob: float) -> pd.DataFrame:
    levels, spec = tails(prob), population.sweep.spec
    shown, held = _grids(spec, _names(by), Frame(population.data), at)
    if not shown:
        raise ValueError(f"by must name a predictor or several, not {by!r}.")
    return _table(population.means([*shown, *held]), shown, levels)


def contrast(
    population: Population, column: Any, by: Any, kind: str, at: Any, prob: float
) -> pd.DataFrame:
    if kind not in ("ratio", "difference"):
        raise ValueError(f"kind must be 'ratio' or 'difference', not {kind!r}.")
    levels, spec, name = tails(prob), population.sweep.spec, str(column)
    if name in _names(by):
        raise ValueError(f"{name!r} is both the column to contrast and in by. Take it out of by.")
    (own, *others), held = _grids(spec, [name, *_names(by)], Frame(population.data), at)
    if own.is_number and name not in grids.read_at(spec, at) and list(own.values) != [0, 1]:
        own = Grid(name, [_Step(0), _Step(1)], ["", "+1"])
    if len(own) < 2:
        raise ValueError(f"A contrast needs two values of {name!r}, not only {own.values[0]!r}.")
    means = population.means([*held, *others, own])
    base, rest = means[..., [own.base], :], np.delete(means, own.base, -2)
    labels = [label for i, label in enumerate(own.labels) if i != own.base]
    values = rest / base if kind == "ratio" else rest - base
    return _table(values, [*others, Grid(name, labels, labels)], levels)


def _names(by: Any) -> list[str]:
    names = [] if by is None else by if isinstance(by, list | tuple) else [by]
    return list(dict.fromkeys(map(str, names)))


def _grids(spec: ModelSpec, names: list[str], frame: Frame, at: Any) -> tuple[list, list]:
    """Those to show: the named columns, and any other with several values; and those held."""
    at, shown, held = grids.read_at(spec, at), list[Grid](), list[Grid]()
    for name in dict.fromkeys([*names, *at]):
        grids.require_predictor(name, grids.predictor_columns(spec))
        bands = None if name in at else grids.banded(spec, name, frame)
        grid = bands[0] if bands else grids.of_column(spec, name, frame, at)
        (shown if name in names or len(grid) > 1 else held).append(grid)
    return shown, held


def _table(values: np.ndarray, shown: list[Grid], levels: tuple[float, float]) -> pd.DataFrame:
    own = [pd.Index(grid.labels, name=grid.name) for grid in shown]
    index = own[0] if len(own) == 1 else pd.MultiIndex.from_product(own)
    points = quantiles(values.reshape(len(index), -1), (0.5, *levels))
    return pd.DataFrame(points.T, index, ["median", "lower", "upper"])
