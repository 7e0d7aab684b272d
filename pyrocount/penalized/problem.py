"""The objective and the training data, in the solver's units."""

from __future__ import annotations

import copy
import dataclasses
from typing import Any, NamedTuple

import numpy as np

from pyrocount.design import DesignMatrix
from pyrocount.penalized.columns import Columns, Scaling, standardize
from pyrocount.penalized.loss import Loss


class Settings(NamedTuple):
    """What defines the objective besides the data, and how closely it is solved."""

    loss: Loss
    l1_ratio: float
    penalty_factor: np.ndarray
    standardize: bool
    tol: float
    max_iter: int


@dataclasses.dataclass(frozen=True)
class Problem:
    """The training data in the solver's units."""

    X: Columns
    y: np.ndarray
    weights: np.ndarray  # positive, with a sum of 1
    offset: np.ndarray
    lasso: np.ndarray  # per column: the penalty's factor, infinite if it is left out
    ridge: np.ndarray
    scaling: Scaling
    settings: Settings

    @classmethod
    def of(
        cls,
        matrix: DesignMatrix,
        y: np.ndarray,
        weights: np.ndarray,
        offset: np.ndarray,
        settings: Settings,
    ) -> Problem:
        """It takes over `matrix`."""
        weights = weights / weights.sum()
        X, scaling = standardize(matrix, weights)
        lasso, ridge = np.zeros((2, len(scaling.order) + 1))
        factor = np.where(scaling.constant, np.inf, settings.penalty_factor[scaling.order])
        unit = 1.0 if settings.standardize else 1 / scaling.sd
        lasso[1:], ridge[1:] = factor * unit, factor * unit**2
        return cls(X, y, weights, offset, lasso, ridge, scaling, settings)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(copy.deepcopy(state))  # joblib hands over read-only arrays

    def to_user(self, coefs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The intercepts and the (λ, feature) coefficients, in the data's units."""
        order, shift, sd, _ = self.scaling
        scaled, place = coefs[:, 1:] / sd, np.empty_like(order)
        place[order] = np.arange(len(order))
        return coefs[:, 0] - np.einsum("ij,j", scaled, shift), scaled.take(place, axis=1)

    def from_user(self, intercept: float, coef: np.ndarray) -> np.ndarray:
        order, shift, sd, _ = self.scaling
        return np.r_[intercept + (coef[order] * shift).sum(), coef[order] * sd]
