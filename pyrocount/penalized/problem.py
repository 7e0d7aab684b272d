"""The objective and the training data, in the solver's units."""

from __future__ import annotations

import copy
import dataclasses
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from pyrocount.design import DesignMatrix, DesignSpec
from pyrocount.design.one_sided import separating_columns
from pyrocount.penalized.features import Features, Scaling, standardize
from pyrocount.penalized.unit_deviance import UnitDeviance


class PathOptions(NamedTuple):
    """What defines the objective besides the data, and how closely it is solved."""

    loss: UnitDeviance
    l1_ratio: float
    penalty_factor: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    intercept: bool
    standardize: bool
    tol: float
    max_iter: int


@dataclasses.dataclass(frozen=True)
class Problem:
    """The training data in the solver's units."""

    X: Features
    y: np.ndarray
    weights: np.ndarray  # positive, with a sum of 1
    offset: np.ndarray
    lasso: np.ndarray  # per column: the penalty's factor, infinite if it is left out
    ridge: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    scaling: Scaling
    options: PathOptions

    @classmethod
    def of(
        cls,
        matrix: DesignMatrix,
        y: np.ndarray,
        weights: np.ndarray,
        offset: np.ndarray,
        options: PathOptions,
    ) -> Problem:
        """It takes over `matrix`."""
        weights = weights / weights.sum()
        X, scaling = standardize(matrix, weights, options.intercept)
        lasso, ridge = np.zeros((2, len(scaling.order) + 1))
        factor = np.where(scaling.constant, np.inf, options.penalty_factor[scaling.order])
        unit = 1.0 if options.standardize else 1 / scaling.sd
        lasso[1:], ridge[1:] = factor * unit, factor * unit**2
        reach = np.inf if options.intercept else 0.0
        lower = np.r_[-reach, options.lower[scaling.order] * scaling.sd]
        upper = np.r_[reach, options.upper[scaling.order] * scaling.sd]
        return cls(X, y, weights, offset, lasso, ridge, lower, upper, scaling, options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(copy.deepcopy(state))  # joblib hands over read-only arrays

    def to_user(self, coefs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The intercepts and the (λ, feature) coefficients, in the data's units."""
        order, shift, sd, _ = self.scaling
        scaled, place = coefs[:, 1:] / sd, np.empty_like(order)
        place[order] = np.arange(len(order))
        intercepts, coefs = coefs[:, 0] - np.einsum("ij,j", scaled, shift), scaled.take(place, 1)
        return intercepts, coefs.clip(self.options.lower, self.options.upper, out=coefs)

    def from_user(self, intercept: float, coef: np.ndarray) -> np.ndarray:
        order, shift, sd, _ = self.scaling
        return np.r_[intercept + (coef[order] * shift).sum(), coef[order] * sd]

    def separated(self, spec: DesignSpec, coef: np.ndarray, lam: float) -> list[str]:
        """The terms that have no finite solution at `lam`, at which the solver gave `coef`."""
        X, order, options = self.X, self.scaling.order, self.options
        unbounded = np.isinf(np.where(coef < 0, options.lower, options.upper)) & (coef != 0)
        unbounded &= (options.penalty_factor == 0) | (lam == 0)
        if not unbounded.any() or self.y.all():
            return []
        n_dense, positive = len(X.dense), np.flatnonzero(self.y)
        entries = X.values, X.rows.view(np.int32), X.start.astype(np.int64)
        sparse = sp.csc_array(entries, shape=(len(self.y), len(order) - n_dense))
        names = []
        for part, columns in (X.dense.T, order[:n_dense]), (sparse, order[n_dense:]):
            if len(columns):
                found, ends = separating_columns(part, positive)
                found = columns[found[(ends == 0) | options.intercept]]
                names += [spec.labels[j] for j in found[unbounded[found]]]
        # A base level has no column: its rows are those in which no column of its factor is on.
        for term in spec.terms if spec.factors and options.intercept else ():
            if term.factors and unbounded[term.columns].all():
                own = np.isin(order, term.columns)
                on = (X.dense[own[:n_dense]] > 0).any(0) | (sparse @ own[n_dense:] > 0)
                if on[positive].all() and not on.all():
                    names.append(f"the base level of {term.label}")
        return names
