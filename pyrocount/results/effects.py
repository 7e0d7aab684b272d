"""The plot of a model's coefficients."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pyrocount.glm import ModelSpec
from pyrocount.results import axes, tables
from pyrocount.results.blocks import quantiles
from pyrocount.results.sweep import Samples

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_COEFFICIENTS = 50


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
