"""What every fitting method returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np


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


def blocks(count: int, size: int) -> list[slice]:
    """Runs of ``count`` points of ``size`` numbers, whose temporaries add little to the memory."""
    step = max(2**18 // size, count // 64, 1)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]
