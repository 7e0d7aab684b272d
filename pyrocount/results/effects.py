"""Plots of what a model has learned: its coefficients, and the effect of a column."""

from __future__ import annotations

import numbers
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from pyrocount.design import Frame, is_frame
from pyrocount.design.checks import listing
from pyrocount.glm import ModelSpec, Rows
from pyrocount.results import axes, draws, tables
from pyrocount.results.blocks import quantiles
from pyrocount.results.sweep import Samples, Sweep

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_COEFFICIENTS = 50
_GRID_POINTS = 100


def plot_coef(
    spec: ModelSpec, samples: Samples, exponentiate: bool, prob: float, ax: Axes | None
) -> Axes:
    low, high = tables.tails(prob)
    coefs = [p.fixed.coef for p in spec.predictors.values() if p.design.n_columns]
    names = coefs or spec.effects or list(spec.dims)[:1]
    labels = np.array([label for name in names for label in _readable(spec, name)], object)
    values = np.vstack([samples.values[name] for name in names])
    title = "Coefficients"
    if len(values) > _MOST_COEFFICIENTS:
        title = f"The {_MOST_COEFFICIENTS} clearest of {len(values):,} coefficients"
        kept = np.sort(np.argsort(-abs(values.mean(1)) / values.std(1))[:_MOST_COEFFICIENTS])
        labels, values = labels[kept], values[kept]
    points = quantiles(values, (low, 0.25, 0.5, 0.75, high))
    points, at = np.exp(points) if exponentiate else points, np.arange(len(values))

    ax = axes.new_axes(ax, max(2.4, 1.2 + 0.22 * len(at)))
    ax.axvline(float(exponentiate), color=axes.GUIDE, linewidth=1)
    ax.hlines(at, points[0], points[4], axes.MODEL, linewidth=1.2)
    ax.hlines(at, points[1], points[3], axes.MODEL, linewidth=3.5)
    ax.plot(points[2], at, "o", color=axes.MODEL, markerfacecolor="white", markersize=5)
    axes.name_ticks(ax.yaxis, list(labels))
    ax.set_ylim(len(at) - 0.5, -0.5)
    ax.grid(axis="y", linewidth=0.4, alpha=0.5)
    if exponentiate:
        axes.log_scale(ax, "x")
    quantity = "Ratio" if exponentiate else "Coefficient"
    return axes.finish(ax, title, f"{quantity}: median, 50% and {100 * prob:g}% intervals", "")


def _readable(spec: ModelSpec, name: str) -> list[str]:
    """``gate: area[B]`` in place of ``gate_coef[area[B]]``."""
    if not spec.dims[name]:
        return [name]
    prefix = "" if name == "coef" else f"{name.rpartition('_')[0]}: "
    return [f"{prefix}{item}" for item in spec.coords[spec.dims[name][0]]]


def plot_effect(
    spec: ModelSpec, samples: Samples, data: Any, column: Any, prob: float, ax: Axes | None
) -> Axes:
    low, high = tables.tails(prob)
    is_array = spec.design.is_array or not is_frame(data)
    name, grid, varied = (_vary_array if is_array else _vary_frame)(spec, data, column)
    modes = {t.label: "zero" for t in spec.terms if t.is_grouping and name not in t.data_columns}
    rows = Rows({parameter: own.on(varied, modes) for parameter, own in spec.predictors.items()})
    means = draws.each_row(Sweep.of(spec, rows.replace(offset=None), samples), "mean")
    lower, median, upper = quantiles(means, (low, 0.5, high))

    ax = axes.new_axes(ax)
    if isinstance(grid, np.ndarray):
        ax.plot(grid, median, color=axes.MODEL)
        ax.fill_between(grid, lower, upper, color=axes.MODEL, alpha=0.2, lw=0)
        if axes.is_skewed(grid):
            axes.log_scale(ax, "x")
    else:
        at, few = np.arange(len(grid)), len(grid) <= 40
        ax.plot(at, median, "o", color=axes.MODEL, markersize=6 if few else 2)
        ax.vlines(at, lower, upper, axes.MODEL, linewidth=1.5 if few else 0.5)
        axes.name_ticks(ax.xaxis, grid)
        ax.set_xlim(-0.5, len(at) - 0.5)
    if axes.is_skewed(np.r_[lower, median, upper]):
        axes.log_scale(ax, "y")
    expected = f"Expected {axes.outcome_name(spec)}{axes.per_unit(spec)}"
    return axes.finish(ax, f"Effect of {name}: median and {100 * prob:g}% interval", name, expected)


def _grid(values: np.ndarray) -> np.ndarray | list:
    """Points for a curve; or as a list, the values of a column that takes only two."""
    low, high = values.min(), values.max()
    if np.isin(values, (low, high)).all():
        return [int(x) if x.is_integer() else x for x in sorted({float(low), float(high)})]
    return (np.geomspace if axes.is_skewed(values) else np.linspace)(low, high, _GRID_POINTS)


def _median(values: np.ndarray) -> Any:
    """One of the values, so that a 0/1 column stays 0 or 1."""
    return np.quantile(values, 0.5, method="lower")


def _vary_frame(spec: ModelSpec, data: Any, column: Any) -> tuple[str, Any, pd.DataFrame]:
    frame, name, predictors = Frame(data), str(column), spec.predictors.values()
    _require_predictor(name, list(dict.fromkeys(c for t in spec.terms for c in t.data_columns)))
    levels = {factor: own for term in spec.terms for factor, own in term.levels.items()}
    typical = {factor: own[0] for factor, own in levels.items()}
    typical |= {factor: f.base for p in predictors for factor, f in p.design.factors.items()}
    numeric = {used for p in predictors for used in p.data_columns} - set(typical)
    typical |= {used: _median(frame.numbers(used)) for used in numeric}
    grid = list(levels[name]) if name in levels else _grid(frame.numbers(name))
    return name, grid, pd.DataFrame(typical | {name: grid})


def _vary_array(spec: ModelSpec, data: Any, column: Any) -> tuple[str, Any, Any]:
    design = spec.design
    labels, matrix = list(design.labels), design.build(data).matrix.to_scipy().tocsc()
    name = labels[int(column)] if _is_position(column, len(labels)) else str(column)
    _require_predictor(name, labels)
    typical = np.zeros(len(labels))
    for j in np.flatnonzero(2 * np.diff(matrix.indptr) >= matrix.shape[0]):  # else it is 0
        typical[j] = _median(matrix[:, [j]].toarray())
    position = labels.index(name)
    grid = _grid(matrix[:, [position]].toarray())
    varied = np.tile(typical, (len(grid), 1))
    varied[:, position] = grid
    return name, grid, sp.csr_array(varied)


def _is_position(column: Any, count: int) -> bool:
    return isinstance(column, numbers.Integral) and 0 <= int(column) < count


def _require_predictor(name: str, predictors: list[str]) -> None:
    if name not in predictors:
        raise ValueError(
            f"{name!r} is not a predictor of the model. Its predictors are: "
            f"{listing(predictors, len(predictors), shown=20) or 'none'}."
        )
