"""What every fitting method returns, and the checks of the arguments that they share."""

from __future__ import annotations

import numbers
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pyrocount.design.checks import check_whole


@dataclass
class Draws:
    """Posterior draws in a density's own coordinates.

    Attributes:
        x: Shape (chain, draw, size).
        stats: ArviZ's ``sample_stats``, each of shape (chain, draw).
        info: Numbers that describe the run, such as ``pareto_k``.
        problems: Why the draws cannot be trusted, each with what to try.
    """

    x: np.ndarray
    stats: dict[str, np.ndarray]
    info: dict[str, Any] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def check_settings(
    chains: int, draws: int, warmup: int | None, target_accept: float | None, seed: int
) -> None:
    check_whole("chains", chains, 1)
    check_whole("draws", draws, 1)
    check_whole("seed", seed, 0)
    if warmup is not None:
        check_whole("warmup", warmup, 1)
    if target_accept is not None and not (
        isinstance(target_accept, numbers.Real) and 0 < target_accept < 1
    ):
        raise ValueError(f"target_accept must lie between 0 and 1, not {target_accept!r}.")
