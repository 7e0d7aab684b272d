"""What a penalised Newton step starts from, and how far that is from a solution."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba.core import types

from pyrocount.kernels.compiling import helper
from pyrocount.penalized.compiled import INDICES, VECTOR, inline


class Step(NamedTuple):
    """The model  grad·(x − anchor) + (x − anchor)'H(x − anchor)/2 + penalty(x), by column."""

    members: np.ndarray  # the working set, the intercept first
    anchor: np.ndarray
    grad: np.ndarray
    lasso: np.ndarray
    ridge: np.ndarray


STEP = types.NamedTuple([INDICES, *[VECTOR] * 4], Step)


@inline
def violation(S: Step, j: int) -> float:
    """The distance of a gradient at the anchor from what the KKT conditions allow."""
    grad = S.grad[j] + S.ridge[j] * S.anchor[j]
    if S.anchor[j] == 0:
        return abs(grad) - S.lasso[j]
    return abs(grad + np.copysign(S.lasso[j], S.anchor[j]))


@helper
def worst_violation(S: Step) -> float:
    largest = 0.0
    for j in S.members:
        largest = max(largest, violation(S, j))
    return largest
