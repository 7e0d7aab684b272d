"""What a penalised Newton step starts from, and how far that is from a solution."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba.core import types

from pyrocount.kernels.compiling import helper
from pyrocount.penalized.tasks import INDICES, VECTOR, inline


class Step(NamedTuple):
    """The model  grad·(x − anchor) + (x − anchor)'H(x − anchor)/2 + penalty(x), by column."""

    members: np.ndarray  # the working set, the intercept first
    anchor: np.ndarray
    grad: np.ndarray
    lasso: np.ndarray
    ridge: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


STEP = types.NamedTuple([INDICES, *[VECTOR] * 6], Step)


@inline
def descent(grad: float, x: float, lasso: float, lower: float, upper: float) -> float:
    """The objective's steepest fall from `x` within the bounds, with the sign of the move; or 0."""
    rightward = -grad - (lasso if x >= 0 else -lasso)
    leftward = grad - (lasso if x <= 0 else -lasso)
    if rightward > 0 and x < upper:
        return rightward
    return -leftward if leftward > 0 and x > lower else 0.0


@inline
def segment(sign: float, lasso: float, lower: float, upper: float) -> tuple[float, float]:
    """The ends of the range in which the objective is smooth in a coefficient of this sign."""
    if lasso == 0:
        return lower, upper
    return (0.0, upper) if sign > 0 else (lower, 0.0)


@inline
def is_inside(x: float, lasso: float, lower: float, upper: float) -> bool:
    """Whether `x` is neither at a bound nor at the lasso's kink."""
    return lower < x < upper and (x != 0 or lasso == 0)


@inline
def clip(x: float, lower: float, upper: float) -> float:
    return min(max(x, lower), upper)


@helper
def worst_violation(S: Step) -> float:
    """The largest distance of a gradient at the anchor from what the KKT conditions allow."""
    largest = 0.0
    for j in S.members:
        grad = S.grad[j] + S.ridge[j] * S.anchor[j]
        largest = max(largest, abs(descent(grad, S.anchor[j], S.lasso[j], S.lower[j], S.upper[j])))
    return largest
