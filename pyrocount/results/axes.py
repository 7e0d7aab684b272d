"""What the plots share. Users' names are always drawn as plain text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pyrocount.glm import ModelSpec

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
MODEL, OTHER, DATA, GUIDE = "#1f6fb2", "#d9771e", "#222222", "#8c8c8c"

_LONGEST_LABEL = 48
_MOST_TICKS = 40


def new_axes(ax: Axes | None, height: float = 4.0) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(6.4, height), layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def finish(ax: Axes, title: str, x: str, y: str, has_bars: bool = False) -> Axes:
    ax.set_title(title, **PLAIN)
    ax.set_xlabel(x, **PLAIN)
    ax.set_ylabel(y, **PLAIN)
    if ax.get_legend_handles_labels()[0]:
        room = (0, 0.25, 1, 0.75) if has_bars else None
        for text in ax.legend(frameon=False, bbox_to_anchor=room).get_texts():
            text.set(**PLAIN)
    return ax


def name_ticks(axis: Axis, names: Sequence[Any]) -> None:
    """Label the positions 0, 1, …, leaning the labels or skipping some if they would collide."""
    texts = [_shortened(str(name)) for name in names]
    across = axis is axis.axes.xaxis
    step = -(-len(texts) // _MOST_TICKS) if across else 1
    crowded = across and len(texts[::step]) * (max(map(len, texts)) + 1) > 60
    lean: dict[str, Any] = {"rotation": 55, "ha": "right", "rotation_mode": "anchor"}
    axis.set_ticks(range(0, len(texts), step), texts[::step], **PLAIN, **(lean if crowded else {}))


def _shortened(text: str) -> str:
    half = _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}"


def number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"


def log_scale(ax: Axes, which: str) -> None:
    """A log axis in plain numbers. Call it after drawing."""
    from matplotlib import ticker

    getattr(ax, f"set_{which}scale")("log")
    axis = getattr(ax, f"{which}axis")
    low, high = sorted(axis.get_view_interval())
    steps = (1, 2, 5) if high < 1000 * low else (1,)
    axis.set_major_locator(
        ticker.AutoLocator() if high < 10 * low else ticker.LogLocator(subs=steps)
    )
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: number(value)))
    axis.set_minor_locator(ticker.NullLocator())


def spread_out(ax: Axes, values: np.ndarray) -> None:
    """An x axis on which skewed values do not huddle: logarithmic, or nearly so if some are 0."""
    if is_skewed(values):
        log_scale(ax, "x")
    elif values.min() == 0 and values.any() and is_skewed(positive := values[values > 0]):
        middle = np.median(positive)
        ax.set_xscale("asinh", linear_width=middle / 2)
        steps = np.outer(10.0 ** (np.floor(np.log10(middle)) + np.arange(-1, 20)), (1, 3)).ravel()
        ax.set_xticks([0, *steps[(steps > middle / 4) & (steps <= values.max())]])
        ax.set_xticks([], minor=True)
        ax.xaxis.set_major_formatter(lambda x, _: number(x))


def is_skewed(values: np.ndarray) -> bool:
    """Whether the values are positive and would huddle at one end of a linear axis."""
    return bool(values.min() > 0 and values.max() > 8 * np.median(values))


def outcome_name(spec: ModelSpec) -> str:
    return spec.outcome or "y"


def per_unit(spec: ModelSpec) -> str:
    """What follows the outcome's name once exposure and offset are taken out."""
    if column := spec.inputs.get("exposure"):
        return f" per unit of {column}"
    scaled = {"offset", "exposure"} & set(spec.inputs) or spec.design.has_offset
    return " per unit of exposure" if scaled else ""


def rate_name(spec: ModelSpec) -> str:
    return f"{outcome_name(spec)}{per_unit(spec)}"


def volume_name(spec: ModelSpec) -> str:
    return "Exposure" if per_unit(spec) else "Weight" if "weights" in spec.inputs else "Rows"


def value(x: Any) -> str:
    """A level, or a column's value: a year keeps its digits."""
    if not isinstance(x, float):
        return _shortened(str(x))
    return f"{x:.0f}" if 1000 <= abs(x) < 1e15 else f"{x:.4g}"


def exposure_bars(ax: Axes, spec: ModelSpec, at: Any, volume: np.ndarray, width: Any) -> None:
    """Bars behind the lowest quarter of the axes, with a scale of their own. Call it last."""
    from matplotlib import ticker

    low, high = ax.get_ylim()
    is_log = ax.get_yscale() == "log"
    ax.set_ylim(low * (low / high) ** 0.35 if is_log else low - 0.35 * (high - low), high)
    ax.set_yticks([y for y in ax.get_yticks() if max(0, ax.get_ylim()[0]) <= y <= high])
    bars, top = ax.twinx(), volume.max()
    bars.bar(at, volume, width, color="#dddddd", edgecolor="white", linewidth=0.5 * (len(at) < 99))
    bars.set_ylim(0, 4 * top)
    bars.set_yticks([y for y in ticker.MaxNLocator(3).tick_values(0, top) if y <= 1.2 * top])
    bars.yaxis.set_major_formatter(lambda y, _: number(y))
    bars.tick_params(colors=GUIDE)
    bars.set_ylabel(volume_name(spec), color=GUIDE, loc="bottom")
    bars.spines[:].set_visible(False)
    ax.set_zorder(bars.get_zorder() + 1)
    ax.patch.set_visible(False)
