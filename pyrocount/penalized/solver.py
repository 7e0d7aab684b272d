"""A solution that can be moved along the path: the Python side of the compiled loop."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pyrocount.kernels.threads import is_forked
from pyrocount.penalized.coordinate import NO_DESCENT, CoordinateDescent
from pyrocount.penalized.follow import follow
from pyrocount.penalized.gradient import Workspace
from pyrocount.penalized.gram import NO_GRAM, Gram
from pyrocount.penalized.problem import Problem
from pyrocount.penalized.state import SolverState

_MAX_RESCALINGS = 30
_BATCH_VALUES = 1 << 14
_RIDGE_L1_RATIO = 1e-3  # glmnet's stand-in for 0 when it finds the largest λ


def max_gram_size(n_values: int) -> int:
    """The most columns for a Gram matrix: with its factor, 64 MB or half the memory of X."""
    return max(2000, math.isqrt(n_values // 4))


class Solutions(NamedTuple):
    """At some consecutive λs."""

    converged: np.ndarray  # whether the KKT conditions hold
    deviances: np.ndarray  # weighted means
    coefs: np.ndarray  # (λ, column), in the solver's units


class Solver:
    """It starts as the unpenalised columns' fit.

    The loss is divided by its curvature in the intercept there, so that a gradient is about the
    size of the change in a standardised coefficient that it calls for.
    """

    def __init__(self, problem: Problem, threaded: bool = True) -> None:
        X, options = problem.X, problem.options
        self.problem, self.threaded = problem, threaded and not is_forked()
        self._rows = options.loss.on(problem.y, problem.weights, problem.offset)
        self._data = Workspace.of(X, self._rows, self.threaded)
        self._state = S = SolverState.with_room(len(problem.lasso))
        self._notes = notes = S.notes
        notes["l1_ratio"], notes["max_steps"] = options.l1_ratio, options.max_iter
        notes["max_gram"] = self.max_gram = max_gram_size(X.dense.size + X.values.size)
        notes["use_gram"] = True
        self._make_room()

        S.lower[:], S.upper[:] = problem.lower, problem.upper
        S.lower[0], S.upper[0] = -np.inf, np.inf  # the loss is scaled with an intercept
        self._fit_unpenalized()
        if not options.intercept:
            S.lower[0] = S.upper[0] = 0.0
            self.jump(math.inf, np.zeros(len(S.coef)))
            self.move(0.0)
        self._penalize(problem.lasso, options.tol)
        self.jump(math.inf, S.coef)
        penalized = S.unit_lasso > 0
        pull = np.abs(S.grad[penalized])
        largest = (pull / S.unit_lasso[penalized]).max() if (pull > 1e-12).any() else 1.0
        self.lambda_max = largest / max(options.l1_ratio, _RIDGE_L1_RATIO)
        notes["lam"] = notes["lambda_max"] = self.lambda_max

    @property
    def lam(self) -> float:
        """The λ of the current solution."""
        return self._notes["lam"]

    def jump(self, lam: float, coef: np.ndarray) -> None:
        """Go to what is, or nearly is, the solution at `lam`."""
        S, notes = self._state, self._notes
        (members,) = np.nonzero((coef != 0) | (S.unit_lasso == 0))
        S.coef[:], S.position[:] = coef.clip(S.lower, S.upper), -1
        S.members[: len(members)], S.position[members] = members, np.arange(len(members))
        notes["lam"], notes["size"], notes["jumped"] = lam, len(members), True
        notes["known"] = notes["n_past"] = 0
        follow(self._data, S, *self._room, np.empty(0), np.empty((0, 0)))

    def follow(self, lambdas: np.ndarray) -> Iterator[Solutions]:
        """Go to each λ in turn. The solutions come in batches, some tens of milliseconds apart."""
        width = len(self._state.coef) + 2
        while len(lambdas):
            batch = np.array(lambdas[: _BATCH_VALUES // width + 1], np.float64)
            out = np.empty((len(batch), width))
            done, lacks_room = follow(self._data, self._state, *self._room, batch, out)
            if lacks_room:
                self._make_room()
            if done:
                out, lambdas = out[:done], lambdas[done:]
                yield Solutions(out[:, 0] > 0, out[:, 1] * (2 / self._rows.factor), out[:, 2:])

    def move(self, lam: float) -> Solutions:
        """Go to one λ."""
        return next(self.follow(np.array([lam])))

    def _fit_unpenalized(self) -> None:
        """Fit the intercept and the unpenalised columns, and scale the loss."""
        rows, coef, problem = self._rows, self._state.coef, self.problem
        top = rows.offset.max()
        log_exposure = top + math.log((rows.weights * np.exp(rows.offset - top)).sum())
        coef[0] = math.log((rows.weights * rows.y).sum()) - log_exposure
        self._penalize(np.where(problem.lasso == 0, 0.0, np.inf), min(problem.options.tol, 1e-12))
        self.jump(math.inf, coef)
        curvature = rows.curvature.sum()
        for _ in range(_MAX_RESCALINGS):  # the first curvature is that of a mere guess
            if not (0 < curvature < math.inf and self._notes["loss"] < math.inf):
                raise ValueError(
                    f"The deviance overflows with an offset from {rows.offset.min():g} to "
                    f"{rows.offset.max():g}. Pass the log of an exposure, not the exposure."
                )
            rows.factor[0] /= curvature
            self._notes["jumped"], self._notes["known"], self._notes["lam"] = True, 0, math.inf
            self.move(0.0)
            if 0.5 < (curvature := rows.curvature.sum()) < 2:
                break

    def _penalize(self, lasso: np.ndarray, tol: float) -> None:
        S, factor = self._state, self._rows.factor
        S.unit_lasso[:], S.unit_ridge[:] = lasso * factor, self.problem.ridge * factor
        self._notes["n_usable"], self._notes["tol"] = np.count_nonzero(lasso < np.inf), tol

    def _make_room(self) -> None:
        """Only the method in use holds memory, and only it needs to be compiled."""
        notes, rows, n_columns = self._notes, self._rows, len(self._state.coef)
        self._room, notes["known"] = (NO_GRAM, NO_DESCENT), 0
        if notes["use_gram"]:
            size = min(notes["size"] * 3 // 2 + 100, self.max_gram, n_columns)
            self._room = Gram.with_room(size, len(rows.y), self.threaded), NO_DESCENT
        else:
            n_values = self.problem.X.values.size
            self._room = NO_GRAM, CoordinateDescent.with_room(rows.slope, n_columns, n_values)
