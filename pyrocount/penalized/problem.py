"""The objective and the training data, in the solver's units."""

from __future__ import annotations

import copy
from typing import Any, NamedTuple

import numpy as np

from pyrocount.design import DesignMatrix
from pyrocount.penalized.columns import standardize
from pyrocount.penalized.loss import Loss


class Settings(NamedTuple):
    """What defines the objective besides the data, and how closely it is solved."""

    loss: Loss
    l1_ratio: float
    penalty_factor: np.ndarray
    standardize: bool
    tol: float
    max_iter: int


class Problem:
    """The training data in the solver's units. It takes over `matrix`, and never changes after.

    Weights must be positive.
    """

    def __init__(
        self,
        matrix: DesignMatrix,
        y: np.ndarray,
        weights: np.ndarray,
        offset: np.ndarray,
        settings: Settings,
    ) -> None:
        self.settings = settings
        self.y, self.weights, self.offset = y, weights / weights.sum(), offset
        self.X, self.scaling = standardize(matrix, self.weights)
        order, _, sd, constant = self.scaling
        factor = np.where(constant, np.inf, settings.penalty_factor[order])
        unit = 1.0 if settings.standardize else 1 / sd
        self.lasso, self.ridge = np.r_[0.0, factor * unit], np.r_[0.0, factor * unit**2]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(copy.deepcopy(state))  # joblib hands over read-only arrays

    def to_user(self, coef: np.ndarray) -> tuple[float, np.ndarray]:
        """The intercept and coefficients in the data's units."""
        order, shift, sd, _ = self.scaling
        scaled, out = coef[1:] / sd, np.empty(len(order))
        out[order] = scaled
        return coef[0] - (scaled * shift).sum(), out

    def from_user(self, intercept: float, coef: np.ndarray) -> np.ndarray:
        order, shift, sd, _ = self.scaling
        return np.r_[intercept + (coef[order] * shift).sum(), coef[order] * sd]
