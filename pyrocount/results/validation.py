"""The charts that validate a tariff: observed against predicted rates, and their order."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri

from pyrocount.design import Frame, read_numbers
from pyrocount.design.checks import check_whole, require
from pyrocount.results import axes, checks, predictions, ranking
from pyrocount.results.sweep import Sweep
from pyrocount.results.tables import tails

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CURVE_POINTS = 1001


@dataclass(frozen=True)
class Experience:
    """The rows that count, each times its weight.

    Attributes:
        live: Which of all the rows they are.
        expected: From ``predict_point``.
    """

    live: np.ndarray
    volume: np.ndarray
    observed: np.ndarray
    expected: np.ndarray

    @classmethod
    def of(cls, sweep: Sweep) -> Experience:
        live, sweep = sweep.rows.informative(), checks.informative(sweep)
        parts = ranking.exposures(sweep), sweep.y, predictions.predict_point(sweep).to_numpy()
        return cls(live, *(sweep.weights * x for x in parts))


def actual_expected(
    sweep: Sweep, data: Any, column: Any, bins: int, prob: float, ax: Axes | None
) -> Axes:
    check_whole("bins", bins, 1)
    high, name, rows = tails(prob)[1], str(column), Experience.of(sweep)
    if data is None:
        raise ValueError("plot_actual_expected needs a frame as data, to read the column from.")
    frame = Frame(data)
    if frame.kind(name) == "number":
        codes, labels = _number_bins(frame.numbers(name)[rows.live], rows.volume, bins)
    else:
        codes, levels = frame.levels(name)
        present, codes = np.unique(codes[rows.live], return_inverse=True)
        labels = [levels[i] for i in present]
    volume = np.bincount(codes, rows.volume)
    observed, expected = (np.bincount(codes, x) / volume for x in (rows.observed, rows.expected))
    margin = ndtri(high) * np.sqrt(np.bincount(codes, _variances(sweep))) / volume

    ax, at = axes.new_axes(ax), np.arange(len(labels))
    style = "o-" if frame.kind(name) == "number" else "o"
    ax.plot(at, expected, style, color=axes.MODEL, markersize=4, label="Predicted")
    ax.plot(at, observed, "s", color=axes.DATA, markersize=4, label="Observed")
    band, lower = f"{100 * prob:g}% range of chance", (expected - margin).clip(0)
    ax.vlines(at, lower, expected + margin, axes.MODEL, alpha=0.3, linewidth=5, label=band)
    axes.name_ticks(ax.xaxis, labels)
    axes.exposure_bars(ax, sweep.spec, at, volume, 0.8)
    return axes.finish(ax, "Actual against expected", name, axes.rate_name(sweep.spec), True)


def _variances(sweep: Sweep) -> np.ndarray:
    """Of each row's part in a total."""
    sweep = checks.informative(sweep)
    sweep = replace(sweep, samples=sweep.samples.centre(sweep.spec))
    variance = sweep.block(slice(0, len(sweep))).distribution.variance.numpy()[:, 0]
    return variance * sweep.weights**2 / checks.case_weights(sweep)


def _number_bins(x: np.ndarray, volume: np.ndarray, count: int) -> tuple[np.ndarray, list]:
    values, codes = np.unique(x, return_inverse=True)
    if len(values) > count:
        codes = ranking.bins(x, volume, count)
    least, most = np.full(codes.max() + 1, np.inf), np.full(codes.max() + 1, -np.inf)
    np.minimum.at(least, codes, x)
    np.maximum.at(most, codes, x)
    ends = zip(map(axes.value, least), map(axes.value, most), strict=True)
    return codes, [a if a == b else f"{a} to {b}" for a, b in ends]


def lorenz(sweep: Sweep, ax: Axes | None) -> Axes:
    rows, name = Experience.of(sweep), axes.outcome_name(sweep.spec)
    if not rows.observed.any():
        raise ValueError(f"Every value of {name!r} is 0, so there is no Lorenz curve to draw.")
    x, y = curve = ranking.lorenz(rows.expected / rows.volume, rows.volume, rows.observed)
    shown = np.unique(np.searchsorted(x, np.linspace(0, 1, _CURVE_POINTS)))
    shown = np.union1d(shown, (shown - 1).clip(0))

    ax = axes.new_axes(ax)
    first = not ax.lines  # so that several models can share the axes
    color = axes.MODEL if first else f"C{len(ax.lines) - 1}"
    ax.plot(x[shown], y[shown], color=color, label=f"Gini {ranking.gini(curve):.3f}")
    if first:
        ax.plot([0, 1], [0, 1], "--", color=axes.GUIDE, linewidth=1, label="One rate for all")
    ax.set(xlim=(0, 1), ylim=(0, 1))
    across = f"Share of {axes.volume_name(sweep.spec).lower()}, from low to high predicted rate"
    return axes.finish(ax, "Lorenz curve", across, f"Share of {name}")


def double_lift(sweep: Sweep, other: Any, data: Any, bins: int, ax: Axes | None) -> Axes:
    """``other`` is another fit's sweep, or the expected outcome of each row."""
    check_whole("bins", bins, 1)
    rows = Experience.of(sweep)
    if isinstance(other, Sweep):
        if len(other) != len(sweep) or not np.array_equal(other.y, sweep.y):
            raise ValueError(
                "The two fits have different outcomes. Pass data that both can predict, or the "
                "other's expected outcome for each row as other."
            )
        other = predictions.predict_point(other).to_numpy()
    frame = None if data is None else Frame(data)
    theirs = read_numbers(other, "other", frame, n_rows=len(sweep), kind="nonnegative")
    require(~rows.live | (theirs > 0), "other", "is 0", theirs, "Give expected outcomes.", frame)
    theirs = (sweep.weights * theirs)[rows.live]
    codes = ranking.bins(rows.expected / theirs, rows.volume, bins)
    volume, observed, own, others = (
        np.bincount(codes, x) for x in (rows.volume, rows.observed, rows.expected, theirs)
    )
    ax, at = axes.new_axes(ax), np.arange(len(volume))
    ax.plot(at, own / volume, "o-", color=axes.MODEL, label="This model")
    ax.plot(at, others / volume, "^--", color=axes.OTHER, label="The other")
    ax.plot(at, observed / volume, "s", color=axes.DATA, markersize=5, label="Observed")
    axes.name_ticks(ax.xaxis, [f"{ratio:.2f}" for ratio in own / others])
    size = axes.volume_name(sweep.spec).lower()
    across = f"This model's prediction over the other's, in bins of equal {size}"
    return axes.finish(ax, "Double lift", across, axes.rate_name(sweep.spec))
