"""Plots of a fit against outcomes."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import betaincinv, ndtri

from pyrocount.design import Frame
from pyrocount.design.checks import check_whole
from pyrocount.results import axes, checks, ranking
from pyrocount.results.blocks import quantiles
from pyrocount.results.sweep import Sweep, means
from pyrocount.results.tables import tails

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_BARS = 30
_MOST_POINTS = 3000
_QUARTILES = 0.25, 0.5, 0.75


def ppc(sweep: Sweep, prob: float, ax: Axes | None) -> Axes:
    (low, high), sweep = tails(prob), checks.cases(sweep)
    family, positive = sweep.spec.family, sweep.y[sweep.y > 0]
    least, most = (positive.min(), positive.max()) if len(positive) else (1.0, 1.0)
    if family.is_count:
        edges = np.unique(np.r_[0, np.geomspace(1, 1.5 * most + 2, 400).round()])
        edges = edges[edges >= 0.7 * sweep.y.min() - 1]
    else:
        # The log axis starts where the smallest positive outcomes would only stretch it.
        start = np.quantile(positive, 0.02) if 0 < len(positive) < len(sweep) else least
        edges = np.geomspace(0.7 * start, 1.5 * most, 300)
    observed, replicated = (_share_above(x) for x in checks.histograms(sweep, edges))
    lower, median, upper = quantiles(replicated.T.copy(), (low, 0.5, high))

    ax, band = axes.new_axes(ax), f"Replicated: median, {100 * prob:g}% interval"
    ax.fill_between(
        edges, lower, upper, step="post", color=axes.MODEL, alpha=0.25, lw=0, label=band
    )
    ax.step(edges, median, where="post", color=axes.MODEL, linewidth=1)
    ax.step(edges, observed, where="post", color=axes.DATA, label="Observed")
    floor = 0.5 / checks.case_weights(sweep).sum()
    ax.set_ylim(min(floor, 0.1), 1.3)
    axes.log_scale(ax, "y")
    if not family.is_count:
        axes.log_scale(ax, "x")
    elif most > _MOST_BARS and 30 * edges[0] < most:
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
        ax.xaxis.set_major_formatter(lambda value, _: axes.number(value))
    else:
        ax.locator_params("x", integer=True)
    ax.set_xlim(edges[0], edges[-1])
    name = axes.outcome_name(sweep.spec)
    return axes.finish(ax, "Posterior predictive check", name, "Share of rows above this value")


def _share_above(frequencies: np.ndarray) -> np.ndarray:
    from_top = frequencies[..., ::-1].cumsum(-1)[..., ::-1]
    return from_top[..., 1:] / from_top[..., :1]


def rootogram(sweep: Sweep, prob: float, ax: Axes | None) -> Axes:
    """C. Kleiber and A. Zeileis, *Visualizing count data regressions using rootograms* (2016)."""
    (low, high), sweep = tails(prob), checks.cases(sweep)
    edges, labels = (_count_bins if sweep.spec.family.is_count else _amount_bins)(sweep.y)
    observed, replicated = checks.histograms(sweep, edges)
    roots, at = np.sqrt(observed), np.arange(len(labels))
    expected = np.sqrt(replicated.mean(0))
    lower, upper = np.sqrt(quantiles(replicated.T.copy(), (low, high)))

    ax = axes.new_axes(ax)
    ax.use_sticky_edges = False
    ax.bar(
        at, roots, bottom=expected - roots, color="#d0d0d0", edgecolor=axes.GUIDE, label="Observed"
    )
    ax.plot(at, expected, "o-", color=axes.MODEL, markersize=4, label="Expected")
    band = f"{100 * prob:g}% band for bar ends"
    ends, top, bottom = np.arange(len(at) + 1) - 0.5, expected - lower, expected - upper
    ax.stairs(top, ends, baseline=bottom, fill=True, color=axes.MODEL, alpha=0.25, label=band)
    ax.axhline(0, color=axes.DATA, linewidth=0.8)
    axes.name_ticks(ax.xaxis, labels)
    name = axes.outcome_name(sweep.spec)
    return axes.finish(ax, "Hanging rootogram", name, "Square root of the number of rows")


def _count_bins(y: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """One bin for each count, or bins that widen if there would be too many."""
    least, most = int(y.min()), max(int(y.max()), 1)
    if most - least < _MOST_BARS:
        edges = np.arange(least, most + 1)
    else:
        growth, steps = ((most + 4) / (least + 4)) ** (1 / 22) - 1, [least]
        while steps[-1] < most:
            steps.append(steps[-1] + max(1, round(growth * (steps[-1] + 4))))
        edges = np.array(steps, float)
    labels = ["0" if least == 0 else f"≤ {least:,}"]
    labels += [
        f"{b:,.0f}" if b == a + 1 else f"{a + 1:,.0f}–{b:,.0f}"
        for a, b in itertools.pairwise(edges)
    ]
    return edges, [*labels, f"> {edges[-1]:,.0f}"]


def _amount_bins(y: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """A bin for the zeros, if there are any, and bins of equal width in log y."""
    positive = y[y > 0] if y.any() else np.ones(1)
    spaced = np.geomspace(np.quantile(positive, 0.02), positive.max(), 16)
    digits = 2 if spaced[-1] > 10 * spaced[0] else 3
    edges = np.unique([float(f"{x:.{digits}g}") for x in spaced])
    labels = [f"≤ {axes.number(edge)}" for edge in edges] + [f"> {axes.number(edges[-1])}"]
    return (edges, labels) if y.all() else (np.r_[0, edges], ["0", *labels])


def residuals(
    sweep: Sweep, values: np.ndarray, against: str | None, data: Any, ax: Axes | None
) -> Axes:
    checks.informative(sweep)  # raises if no row is
    live, levels = sweep.rows.informative(), None
    if against is None:
        return _normal_quantiles(np.sort(values[live]), ax)
    if against == "mean":
        x, name = _medians(sweep), f"Predicted {axes.outcome_name(sweep.spec)}"
    elif data is None:
        raise ValueError(f'against={against!r} needs a frame as data; otherwise pass "mean".')
    elif (frame := Frame(data)).kind(name := str(against)) == "number":
        x = frame.numbers(name)
    else:
        x, levels = frame.levels(name)
    x, values = x[live], values[live]

    ax, shown = axes.new_axes(ax), slice(None, None, -(-len(x) // _MOST_POINTS))
    shown_x = x[shown] if levels is None else x[shown] + _jitter(len(x[shown]))
    ax.plot(shown_x, values[shown], ".", color=axes.DATA, alpha=0.25, markersize=3)
    bins = x if levels else ranking.bins(x, np.ones(len(x)), max(1, min(12, len(x) // 40)))
    order = np.argsort(bins)
    parts = np.split(order, np.flatnonzero(np.diff(bins[order])) + 1)
    centres = [np.median(x[part]) for part in parts]
    quartiles = [np.quantile(values[part], _QUARTILES) for part in parts]
    style = "_" if levels else "o-"
    lines = ax.plot(
        centres,
        quartiles,
        style,
        color=axes.MODEL,
        markersize=min(60, 240 / len(levels)) if levels else 3,
        mew=2,
    )
    lines[0].set_label("Quartiles")
    guides = [ax.axhline(ndtri(q), color=axes.GUIDE, linestyle="--", lw=1) for q in _QUARTILES]
    guides[0].set_label("Normal quartiles")
    if levels:
        axes.name_ticks(ax.xaxis, levels)
    elif axes.is_skewed(x):
        axes.log_scale(ax, "x")
    return axes.finish(ax, "Quantile residuals", name, "Residual")


def _jitter(count: int) -> np.ndarray:
    return 0.5 * (np.arange(count) * 0.618034 % 1) - 0.25


def _normal_quantiles(values: np.ndarray, ax: Axes | None) -> Axes:
    """Every point in the tails, and in the crowded middle only so many as show."""
    n = len(values)
    half = np.unique(np.geomspace(1, (n + 1) // 2, _MOST_POINTS // 2).round()).astype(int)
    ranks = np.union1d(half, n + 1 - half)
    normal = ndtri((ranks - 0.5) / n)
    lower, upper = (ndtri(betaincinv(ranks, n + 1 - ranks, q)) for q in (0.025, 0.975))
    ax = axes.new_axes(ax)
    ax.plot(
        normal, values[ranks - 1], ".", color=axes.DATA, markersize=4, zorder=3, label="Observed"
    )
    band = "Normal: 95% interval of each point"
    ax.fill_between(normal, lower, upper, color=axes.MODEL, alpha=0.25, lw=0, label=band)
    ax.plot(normal[[0, -1]], normal[[0, -1]], color=axes.MODEL, linewidth=1)
    return axes.finish(ax, "Quantile residuals", "Normal quantile", "Residual")


def lift(sweep: Sweep, bins: int, ax: Axes | None) -> Axes:
    check_whole("bins", bins, 1)
    sweep = checks.informative(sweep)
    exposure, unit = ranking.exposures(sweep), sweep.rows.replace(offset=None, exposure=None)
    rate, volume = _medians(replace(sweep, rows=unit)), sweep.weights * exposure
    codes = ranking.bins(rate, volume, bins)
    observed, predicted = (
        np.bincount(codes, x) / np.bincount(codes, volume)
        for x in (sweep.weights * sweep.y, volume * rate)
    )
    ax, at = axes.new_axes(ax), np.arange(1, len(observed) + 1)
    ax.plot(at, predicted, "o-", color=axes.MODEL, label="Predicted")
    ax.plot(at, observed, "s", color=axes.DATA, markersize=5, label="Observed")
    ax.set_xticks(at[:: -(-len(at) // 20)])
    ax.set_ylim(bottom=0)
    name, unit_name = axes.outcome_name(sweep.spec), axes.per_unit(sweep.spec)
    x = f"Bins of equal {'exposure' if unit_name else 'size'}, from low to high prediction"
    return axes.finish(ax, "Lift", x, f"{name}{unit_name}")


def _medians(sweep: Sweep) -> np.ndarray:
    return sweep.collect(lambda block, _: [*quantiles(means(block), [0.5])], "Predicting")[0]
