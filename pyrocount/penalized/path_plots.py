"""Plots of a path and of its cross-validation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

_LONGEST_NAME = 32


def plot_path(
    lambdas: np.ndarray,
    coefs: np.ndarray,
    names: Sequence[str],
    scale: np.ndarray | None,
    labels: int,
    ax: Axes | None,
) -> Axes:
    """The `labels` coefficients that are largest along the path in colour, the others in grey."""
    ax = _lambda_axes(ax, lambdas, np.count_nonzero(coefs, axis=1))
    coefs = coefs if scale is None else coefs * scale
    size = np.abs(coefs).mean(axis=0)
    order = np.argsort(-size, kind="stable")[: np.count_nonzero(size)]
    named = sorted(order[:labels], key=lambda j: -coefs[-1, j])
    others = [np.column_stack([lambdas, coefs[:, j]]) for j in order[labels:]]
    ax.add_collection(LineCollection(others, colors="0.75", linewidths=0.7))
    ax.axhline(0, color="black", linewidth=0.8)
    marker = "o" if len(lambdas) < 10 else ""
    lines = [ax.plot(lambdas, coefs[:, j], marker=marker)[0] for j in named]
    if lines:
        legend = ax.legend(
            lines, [""] * len(lines), loc="center left", bbox_to_anchor=(1, 0.5), frameon=False
        )
        for text, j in zip(legend.get_texts(), named, strict=True):
            name = (
                names[j] if len(names[j]) <= _LONGEST_NAME else f"{names[j][:15]}…{names[j][-16:]}"
            )
            text.set(text=name, parse_math=False, usetex=False)  # a name is never markup
    ax.set_ylabel("Coefficient" if scale is None else "Coefficient per standard deviation")
    return ax


def plot_cv(table: pd.DataFrame, choices: Mapping[str, float], ax: Axes | None) -> Axes:
    """The cross-validated deviance, from an `ElasticNetCV` summary."""
    lambdas, mean, error = table.index.to_numpy(), table["cv_deviance"], table["cv_se"]
    ax = _lambda_axes(ax, lambdas, table["nonzero"].to_numpy())
    ax.fill_between(lambdas, mean - error, mean + error, alpha=0.2, label="± 1 standard error")
    ax.plot(lambdas, mean, marker=".", markersize=4)
    for (name, lam), style in zip(choices.items(), ("--", ":"), strict=True):
        ax.axvline(lam, color="0.25", linestyle=style, label=f"lambda_{name} = {lam:.3g}")
    if mean.max() > 10 * mean.min() > 0:
        ax.set_yscale("log")
    ax.set_ylabel("Mean deviance of held-out rows")
    ax.legend(loc="best")
    return ax


def _lambda_axes(ax: Axes | None, lambdas: np.ndarray, nonzero: np.ndarray) -> Axes:
    """λ falls from left to right, with the number of nonzero coefficients along the top."""
    ax = ax or plt.subplots(figsize=(8, 4.5), layout="constrained")[1]
    if lambdas[-1] > 0:
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=lambdas[lambdas > 0].min(initial=1.0))
    ax.xaxis.set_inverted(True)
    if lambdas[0] > 30 * lambdas[-1]:  # so many minor ticks would be slow to draw, and no help
        ax.set_xticks([], minor=True)
    ax.set_xlabel("Penalty λ")
    ticks = np.unique(np.linspace(0, len(lambdas) - 1, 8).round().astype(int))
    top = ax.secondary_xaxis("top")
    top.set_xticks(lambdas[ticks], [str(count) for count in nonzero[ticks]])
    top.set_xticks([], minor=True)
    top.set_xlabel("Nonzero coefficients")
    return ax
