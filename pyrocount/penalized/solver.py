"""Following the solution from one λ to the next: screening, warm starts and the KKT check."""

from __future__ import annotations

import math
import time
from collections import deque

import numpy as np

from pyrocount.numerics.simd.launch import is_forked
from pyrocount.penalized import newton
from pyrocount.penalized.active_set import Quadratic
from pyrocount.penalized.coordinate import Coordinates, Step
from pyrocount.penalized.gradient import Data, evaluate, screen, write_gradient
from pyrocount.penalized.newton import DEBT, KNOWN, LOSS, STEPS, SWEEPS, State
from pyrocount.penalized.problem import Problem

_FEW_COLUMNS = 32  # up to here, screening costs more than it saves
_MAX_RESCALINGS = 30
_PATIENCE_SECONDS = 0.015
# A longer jump in λ would bring in many columns that end at 0.
_WIDE_STRIDE, _TALL_STRIDE = 0.9, 0.6
_RIDGE_L1_RATIO = 1e-3  # glmnet's stand-in for 0 when it finds the largest λ


def max_gram_size(n_values: int) -> int:
    """The most columns for a Gram matrix: with its factor, 64 MB or half the memory of X."""
    return max(2000, math.isqrt(n_values // 4))


class Solver:
    """A solution that can be moved along the path. It starts as the unpenalised columns' fit.

    The loss is divided by `scale`, its curvature in the intercept, so that a gradient is about
    the size of the change in a standardised coefficient that it calls for.
    """

    quadratic: Quadratic
    coordinates: Coordinates

    def __init__(self, problem: Problem, threaded: bool = True) -> None:
        self.problem, self.X, self.settings = problem, problem.X, problem.settings
        self.rows = self.settings.loss.on(problem.y, problem.weights, problem.offset)
        self.data, self.stalled = Data.of(self.X, self.rows), 0.0
        if not threaded or is_forked():
            self.data = self.data.alone()
        self.state = State.with_room(len(problem.lasso))
        self._free_room()
        self.usable = np.isfinite(problem.lasso)
        self.n_usable = int(self.usable.sum())
        self.max_gram = max_gram_size(self.X.dense.size + self.X.values.size)
        self.history: deque[tuple[float, np.ndarray]] = deque(maxlen=3)
        self.use_gram, self.sweeps, self.lam = True, 0.0, math.inf
        self._choose(np.flatnonzero(problem.lasso == 0))

        self.scale = self._fit_unpenalized()
        self.lasso = problem.lasso / self.scale
        self._screen(0.0)
        penalized = self.usable & (self.lasso > 0)
        pull = np.abs(self.state.grad[penalized])
        largest = (pull / self.lasso[penalized]).max() if (pull > 1e-12).any() else 1.0
        self.lam = self.lambda_max = largest / max(self.settings.l1_ratio, _RIDGE_L1_RATIO)

    def _fit_unpenalized(self) -> float:
        """Fit the intercept and the unpenalised columns; return the loss's curvature there."""
        S, rows = self.state, self.rows
        top = rows.offset.max()
        log_exposure = top + math.log((rows.weights * np.exp(rows.offset - top)).sum())
        S.coef[0] = math.log((rows.weights * rows.y).sum()) - log_exposure
        self._evaluate()
        for _ in range(_MAX_RESCALINGS):  # the first curvature is that of a mere guess
            curvature = rows.curvature.sum()
            if not (0 < curvature < math.inf and S.notes[LOSS] < math.inf):
                raise ValueError(
                    f"The deviance overflows with an offset from {rows.offset.min():g} to "
                    f"{rows.offset.max():g}. Pass the log of an exposure, not the exposure."
                )
            rows.factor[0] /= curvature
            self._evaluate()
            S.notes[[KNOWN, STEPS]] = 0
            self._newton(S.coef, S.grad, min(self.settings.tol, 1e-12))
            if 0.5 < rows.curvature.sum() < 2:
                break
        return 1 / rows.factor[0]

    @property
    def deviance(self) -> float:
        """The weighted mean deviance of the current solution."""
        return 2 * self.scale * self.state.notes[LOSS]

    def jump(self, lam: float, coef: np.ndarray) -> None:
        """Go to a known solution."""
        self.state.coef[:], self.lam = coef, lam
        self._choose(np.flatnonzero((coef != 0) | (self.lasso == 0)))
        self.history.clear()
        self._evaluate()
        self._screen(0.0)

    def move(self, lam: float) -> bool:
        """Go to the solution at `lam`; return whether the KKT conditions hold there."""
        if self.n_usable > _FEW_COLUMNS and self.settings.l1_ratio > 0:
            self.lam = min(self.lam, self.lambda_max)
            stride = _WIDE_STRIDE if self.n_usable > len(self.rows.y) else _TALL_STRIDE
            while self.lam * stride > max(lam, 1e-6 * self.lambda_max):
                if len(self.members) == self.n_usable:
                    break
                self._solve(self.lam * stride, max(self.settings.tol, 4e-5))
        return self._solve(lam, self.settings.tol)

    def _solve(self, lam: float, tol: float) -> bool:
        S, l1_ratio = self.state, self.settings.l1_ratio
        np.multiply(self.lasso, lam * l1_ratio, out=S.lasso, where=self.usable)
        ridge = lam * (1 - l1_ratio) / self.scale
        np.multiply(self.problem.ridge, ridge, out=S.ridge, where=self.usable)
        anchor, anchor_grad = self._extrapolate(lam)
        if len(self.members) < self.n_usable:
            self._admit(lam, anchor_grad)
        S.notes[STEPS] = 0
        while True:
            converged = self._newton(anchor, anchor_grad, tol)
            if len(self.members) == self.n_usable:
                break
            self._screen(lam * l1_ratio)
            violators = np.flatnonzero((np.abs(S.grad) > S.lasso + tol / 100) & (S.position < 0))
            if not (converged and len(violators)):
                break
            self._add(violators)
            anchor, anchor_grad = S.coef, S.grad
        if lam != self.lam or not self.history:
            self.history.append((lam, np.array([S.coef, S.grad])))
        self.lam = lam
        return converged

    def _extrapolate(self, lam: float) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients and gradient at `lam`, by the polynomial through the last solutions."""
        points = list(self.history)
        while len(points) > 1:
            lams = [point[0] for point in points]
            shares = [math.prod((lam - b) / (a - b) for b in lams if b != a) for a in lams]
            if len(set(lams)) == len(lams) and sum(map(abs, shares)) < 10:
                guess = shares[0] * points[0][1]
                for share, (_, solution) in zip(shares[1:], points[1:], strict=True):
                    guess += share * solution
                return guess[0], guess[1]
            del points[0]
        return self.state.coef, self.state.grad

    def _admit(self, lam: float, predicted_grad: np.ndarray) -> None:
        """Bring in the columns that are likely to enter at `lam`: a strong rule."""
        S = self.state
        if self.n_usable <= _FEW_COLUMNS or lam * self.settings.l1_ratio == 0:
            self._add(np.flatnonzero(self.usable & (S.position < 0)))
            return
        margin = min(abs(self.lam - lam) / lam, 0.5) * (0.5 if len(self.history) > 1 else 1)
        pull = np.abs(predicted_grad)
        likely = pull > S.lasso * (1 - margin)
        if S.notes[DEBT] >= self.price:  # the moment to drop idle columns
            recent = np.any([point[1][0, self.members] != 0 for point in self.history], axis=0)
            likely[self.members] |= recent | (S.coef[self.members] != 0)
            likely[self.members] |= self.lasso[self.members] == 0
            self._choose(self.members[likely[self.members]])
        new = np.flatnonzero(likely & (S.position < 0))
        if len(new) and len(self.rows.y) > 50 * self.n_usable:  # a pass for each would cost more
            new = np.flatnonzero((pull > S.lasso * 0.6 * (1 - margin)) & (S.position < 0))
        if len(new):
            self._add(new)

    def _choose(self, members: np.ndarray) -> None:
        self.members = members[:0]
        self.state.position[:] = -1
        self.state.notes[KNOWN] = 0
        self._add(members, known_grad=True)

    def _add(self, new: np.ndarray, known_grad: bool = False) -> None:
        self.state.position[new] = np.arange(len(new)) + len(self.members)
        self.members = np.concatenate([self.members, new])
        if not known_grad:
            write_gradient(self.data, new, self.state.grad)
        self._plan()

    def _plan(self) -> None:
        """Choose between a Gram matrix and coordinate descent, by rough costs in nanoseconds."""
        size, n_rows = len(self.members), len(self.rows.y)
        stored = self.members[self.members > len(self.X.dense)] - len(self.X.dense)
        dense = n_rows * (size - len(stored))
        sparse = float((self.X.start[stored] - self.X.start[stored - 1]).sum())
        sweep = 0.3 * dense + 1.2 * sparse
        step = sweep + 4 * n_rows + 0.2 * size**2
        gram = size * (0.012 * dense + 0.3 * sparse) + 0.02 * size**3 + n_rows
        sweeps = max(self.sweeps, 8 + 100 * min(size / n_rows, 1))
        use_gram = size <= self.max_gram and gram / 8 + 2 * size**2 < sweeps * sweep
        self.price = gram / step if use_gram else 0.5
        if use_gram != self.use_gram or (use_gram and size > len(self.quadratic.x)):
            self.use_gram, self.state.notes[KNOWN] = use_gram, 0
            self._free_room()
            if use_gram:
                room = min(size * 3 // 2 + 100, self.max_gram, self.n_usable)
                self.quadratic = Quadratic.with_room(room, n_rows)
            else:
                self.coordinates = Coordinates.with_room(
                    self.rows.slope, len(self.usable), self.X.values.size
                )
        if not use_gram:  # sweeps then read memory in order
            self.members = np.flatnonzero(self.state.position >= 0)
            self.state.position[self.members] = np.arange(size)

    def _free_room(self) -> None:
        """Only the method in use holds memory."""
        self.quadratic = Quadratic.with_room(0, 0)
        self.coordinates = Coordinates.with_room(np.empty(0), 0, 0)

    def _newton(self, anchor: np.ndarray, anchor_grad: np.ndarray, tol: float) -> bool:
        S, max_iter = self.state, self.settings.max_iter
        S.notes[SWEEPS] = 0
        while True:
            guess = Step(self.members, anchor, anchor_grad, S.lasso, S.ridge)
            limit = max_iter if self.use_gram else min(max_iter, int(S.notes[STEPS]) + 3)
            parts = self.data, S, self.quadratic, self.coordinates, guess
            wall, busy = time.perf_counter(), time.thread_time()
            converged = newton.solve(*parts, self.use_gram, self.price, tol, limit)
            self._watch_threads(time.perf_counter() - wall, time.thread_time() - busy)
            if S.notes[SWEEPS] > self.sweeps:
                self.sweeps = S.notes[SWEEPS]
                self._plan()
            if not limit <= S.notes[STEPS] < max_iter or converged:
                return converged
            anchor, anchor_grad = S.coef, S.grad

    def _watch_threads(self, wall: float, busy: float) -> None:
        """Go on alone if the cores are taken: each short parallel loop would wait a time slice."""
        self.stalled = max(self.stalled + 0.8 * wall - busy, 0.0)
        if self.stalled > _PATIENCE_SECONDS:
            self.data = self.data.alone()

    def _evaluate(self) -> None:
        S = self.state
        S.notes[LOSS] = evaluate(self.data, self.members, S.coef, S.grad)

    def _screen(self, strength: float) -> None:
        S = self.state
        screen(self.data, S.position, self.lasso, float(strength), S.grad)
