"""The plot of one column's effect, with the other columns held fixed."""

from __future__ import annotations

import numbers
import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from pyrocount.design import Frame, is_frame
from pyrocount.glm import ModelSpec, Rows
from pyrocount.glm.bounds import bounds_of
from pyrocount.results import axes, draws, grids, ranking, tables
from pyrocount.results.blocks import quantiles
from pyrocount.results.grids import Grid
from pyrocount.results.sweep import Samples, Sweep
from pyrocount.results.validation import Experience

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CURVE_POINTS = 100
_BINS = 20
_MOST_CURVES = 10


@dataclass(frozen=True)
class _Varied:
    """A column's grid, and each row's number, or else its position in the grid."""

    grid: Grid
    rows: np.ndarray


def plot_effect(
    spec: ModelSpec,
    samples: Samples,
    data: Any,
    sweep: Sweep | None,
    column: Any,
    by: Any,
    prob: float,
    ax: Axes | None,
) -> Axes:
    """``sweep`` has the rows of ``data`` with their outcomes, if it has any."""
    low, high = tables.tails(prob)
    is_array = spec.design.is_array or not is_frame(data)
    source = (_Array if is_array else _Frame)(spec, data)
    x = source.vary(column, _curve)
    split = None if by is None else source.vary(by, _quartiles)
    if split and (split.grid.name == x.grid.name or len(split.grid) > _MOST_CURVES):
        raise ValueError(
            f"by must be another column, of at most {_MOST_CURVES} levels, but {by!r} has "
            f"{len(split.grid):,} values. Choose another, or use marginal()."
        )
    names = {own.grid.name for own in (x, split) if own}
    groups = [term for term in spec.terms if term.is_grouping]
    modes = {t.label: "new" if names & t.levels.keys() else "zero" for t in groups}
    held = source.typical(names, modes)
    if spec.bounds and sweep is None:
        raise ValueError("The model has bounds: pass data with the outcome and every column.")
    limits = {} if sweep is None else bounds_of(sweep.rows.columns)
    bounds = {name: _median(values) for name, values in limits.items()}

    ax, rows = axes.new_axes(ax, 4.4), None if sweep is None else Experience.of(sweep)
    at = np.array(x.grid.values, float) if x.grid.is_number else np.arange(len(x.grid))
    drawn = []
    count = len(split.grid) if split else 1
    for i in range(count):
        setting = held | {x.grid.name: list(x.grid.values)}
        style: dict[str, Any] = {"color": f"C{i}" if split else axes.MODEL}
        if split:
            setting[split.grid.name] = split.grid.values[i]
            style["label"] = f"{split.grid.name} = {axes.value(split.grid.labels[i])}"
        varied = source.build(setting)
        linear = {name: own.on(varied, modes) for name, own in spec.predictors.items()}
        own = Rows(linear, {name: np.full(len(at), value) for name, value in bounds.items()})
        means = draws.each_row(Sweep.of(spec, own.replace(offset=None), samples), "mean")
        drawn.append(quantiles(means, (low, 0.5, high)))
        shifted = at if x.grid.is_number else at + 0.6 * ((i + 0.5) / count - 0.5)
        _draw(ax, shifted, drawn[-1], x.grid.is_number, style)
        if rows is not None:
            chosen = _positions(split)[rows.live] == i if split else np.full(rows.live.sum(), True)
            color = style["color"] if split else axes.DATA
            _observed(ax, x, shifted, drawn[-1][1], rows, chosen, color, _BINS // min(count, 3))
    if rows is not None:
        ax.plot([], [], "x", color=axes.DATA, markersize=5, label="Observed, adjusted for the rest")

    if x.grid.is_number:
        axes.spread_out(ax, x.rows)
    else:
        axes.name_ticks(ax.xaxis, x.grid.labels)
        ax.set_xlim(-0.5, len(at) - 0.5)
    if axes.is_skewed(np.ravel(drawn)):
        axes.log_scale(ax, "y")
    if rows is not None:
        axes.exposure_bars(ax, spec, *_bars(x, rows, ax))
    facts = [f"{name} = {axes.value(value)}" for name, value in (held | bounds).items()]
    facts += [f"no effect of {label}" for label, mode in modes.items() if mode == "zero"]
    unbroken = ", ".join(fact.replace(" ", "\N{NO-BREAK SPACE}") for fact in facts)
    note = textwrap.wrap(f"Held fixed: {unbroken}" if facts else "", 70, max_lines=3)
    title = f"Effect of {x.grid.name}: median and {100 * prob:g}% interval"
    across = "\n".join([x.grid.name, *note]).replace("\N{NO-BREAK SPACE}", " ")
    return axes.finish(ax, title, across, f"Expected {axes.rate_name(spec)}", rows is not None)


def _draw(ax: Axes, at: np.ndarray, points: np.ndarray, is_curve: bool, style: dict) -> None:
    (lower, median, upper), few = points, len(at) <= 40
    if is_curve:
        ax.plot(at, median, **style)
        ax.fill_between(at, lower, upper, color=style["color"], alpha=0.2, lw=0)
    else:
        ax.plot(at, median, "o", markersize=6 if few else 2, **style)
        ax.vlines(at, lower, upper, style["color"], linewidth=1.5 if few else 0.5)


def _positions(own: _Varied) -> np.ndarray:
    grid = own.grid
    return grids.nearest(np.array(grid.values, float), own.rows) if grid.is_number else own.rows


def _observed(
    ax: Axes,
    x: _Varied,
    at: np.ndarray,
    curve: np.ndarray,
    rows: Experience,
    chosen: np.ndarray,
    color: str,
    bins: int,
) -> None:
    """The curve times actual over expected, which takes out the mix of the other columns."""
    values = x.rows[rows.live]
    chosen = chosen if x.grid.is_number else chosen & (values >= 0)
    if not chosen.any():
        return
    values, volume = values[chosen], rows.volume[chosen]
    if x.grid.is_number:
        codes = ranking.bins(values, volume, bins) if len(at) > bins else ranking.ranks(values)
    else:
        codes, values = ranking.ranks(values), at[values]
    centres = np.bincount(codes, volume * values) / np.bincount(codes, volume)
    observed, expected = (np.bincount(codes, y[chosen]) for y in (rows.observed, rows.expected))
    heights = np.interp(centres, at, curve) * observed / expected
    ax.plot(centres, heights, "x", color=color, markersize=5 if len(centres) <= 40 else 2)


def _bars(x: _Varied, rows: Experience, ax: Axes) -> tuple[np.ndarray, np.ndarray, Any]:
    """Their centres, heights and widths."""
    values, size = x.rows[rows.live], len(x.grid)
    if not x.grid.is_number:
        return np.arange(size), np.bincount(values + 1, rows.volume, size + 1)[1:], 0.8
    points, is_linear = np.array(x.grid.values, float), ax.get_xscale() == "linear"
    if is_linear and np.ptp(points) <= 2 * _BINS * np.diff(points).min():
        volume = np.bincount(grids.nearest(points, values), rows.volume, size)
        return points, volume, 0.8 * np.diff(points).min()
    scale = ax.xaxis.get_transform()
    first, last = scale.transform(points[[0, -1]])
    edges = scale.inverted().transform(np.linspace(first, last, 2 * _BINS))
    edges[[0, -1]] = points[[0, -1]]
    if is_linear and not (values % 1).any():  # as many whole numbers in each
        step = np.ceil(edges[1] - edges[0])
        edges = np.arange(points[0] - 0.5, points[-1] + step, step)
    volume = np.histogram(values, edges, weights=rows.volume)[0]
    return (edges[1:] + edges[:-1]) / 2, volume, np.diff(edges)


def _curve(values: np.ndarray) -> np.ndarray:
    """Evenly spread values that occur, since a term may not be defined at others."""
    points = np.unique(values)
    spaced = np.geomspace if axes.is_skewed(values) else np.linspace
    if len(points) <= _CURVE_POINTS:
        return points
    even = points[grids.nearest(points, spaced(points[0], points[-1], _CURVE_POINTS))]
    return np.union1d(even, points[:: len(points) // _CURVE_POINTS])


def _quartiles(values: np.ndarray) -> np.ndarray:
    if len(points := np.unique(values)) <= 6:
        return points
    return np.unique(np.quantile(values, (0.25, 0.5, 0.75), method="lower"))


def _number(name: str, values: np.ndarray, choose: Any) -> _Varied:
    """A column that takes only two values is drawn as a factor."""
    points = choose(values)
    if len(points) > 2:
        return _Varied(Grid(name, points.tolist(), points.tolist(), is_number=True), values)
    labels = [int(x) if x.is_integer() else x for x in points.tolist()]
    return _Varied(Grid(name, labels, labels), grids.nearest(points, values))


def _median(values: np.ndarray) -> float:
    """One of the values, so that a 0/1 column stays 0 or 1."""
    return float(np.quantile(values, 0.5, method="lower"))


class _Frame:
    def __init__(self, spec: ModelSpec, data: Any) -> None:
        self.spec, self.frame = spec, Frame(data)

    def vary(self, column: Any, choose: Any) -> _Varied:
        name, frame = str(column), self.frame
        grids.require_predictor(name, grids.predictor_columns(self.spec))
        if bands := grids.banded(self.spec, name, frame):
            return _Varied(*bands)
        grid = grids.of_column(self.spec, name, frame, {})
        if grid.is_number:
            return _number(name, frame.numbers(name), choose)
        return _Varied(grid, grid.codes(frame) if name in frame.names else np.arange(0))

    def typical(self, varied: set[str], modes: dict[str, str]) -> dict[str, Any]:
        terms = [t for t in self.spec.terms if not t.is_grouping or modes[t.label] != "zero"]
        names = dict.fromkeys(name for term in terms for name in term.data_columns)
        return {name: self._typical(name) for name in names if name not in varied}

    def _typical(self, name: str) -> Any:
        grid = grids.of_column(self.spec, name, self.frame, {})
        return _median(self.frame.numbers(name)) if grid.is_number else grid.values[grid.base]

    def build(self, setting: dict[str, Any]) -> pd.DataFrame:
        offsets = (c for own in self.spec.predictors.values() for c in own.design.offset_columns)
        return pd.DataFrame({name: self._typical(name) for name in offsets} | setting)


class _Array:
    def __init__(self, spec: ModelSpec, data: Any) -> None:
        self.labels = list(spec.design.labels)
        self.matrix = spec.design.build(data).matrix.to_scipy().tocsc()

    def vary(self, column: Any, choose: Any) -> _Varied:
        is_position = isinstance(column, numbers.Integral) and 0 <= int(column) < len(self.labels)
        name = self.labels[int(column)] if is_position else str(column)
        grids.require_predictor(name, self.labels)
        return _number(name, self.matrix[:, [self.labels.index(name)]].toarray()[:, 0], choose)

    def typical(self, varied: set[str], modes: dict[str, str]) -> dict[str, Any]:
        matrix, typical = self.matrix, dict.fromkeys(self.labels, 0.0)
        for j in np.flatnonzero(2 * np.diff(matrix.indptr) >= matrix.shape[0]):  # else it is 0
            typical[self.labels[j]] = _median(matrix[:, [j]].toarray())
        return {name: value for name, value in typical.items() if name not in varied}

    def build(self, setting: dict[str, Any]) -> sp.csr_array:
        columns = np.broadcast_arrays(*(setting[label] for label in self.labels))
        return sp.csr_array(np.array(columns, np.float64).T)
