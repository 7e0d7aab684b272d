"""The compiled loop over λs: warm starts, screening and the KKT check."""

from __future__ import annotations

import numpy as np

from pyrocount.kernels.compiling import helper
from pyrocount.penalized import newton, working_set
from pyrocount.penalized.coordinate import CoordinateDescent
from pyrocount.penalized.gradient import Workspace, evaluate, screen, write_gradient
from pyrocount.penalized.gram import Gram
from pyrocount.penalized.state import N_PAST, SolverState
from pyrocount.penalized.step import clip
from pyrocount.penalized.tasks import jit

_WORK_PER_CALL = 2e8  # Python sees Ctrl-C between calls
# A longer jump in λ would bring in many columns that end at 0.
_WIDE_STRIDE, _TALL_STRIDE = 0.9, 0.6
_STOPOVER_TOL = 4e-5


@jit
def follow(
    D: Workspace,
    S: SolverState,
    G: Gram,
    C: CoordinateDescent,
    lambdas: np.ndarray,
    out: np.ndarray,
) -> tuple[int, bool]:
    """Write to each λ's row of `out` whether it converged, the loss, and the coefficients.

    Returns how many are done, and whether the chosen method lacks the room to go on. A call with
    the remaining λs takes up the work where it stopped.
    """
    notes, n_rows, done = S.notes, D.rows.y.size, 0
    if notes.jumped:
        notes.loss = evaluate(D, S.members[: notes.size], S.coef, S.grad)
        screen(D, S.position, S.unit_lasso, 0.0, S.grad)
    notes.jumped, notes.work = False, 0.0
    while done < lambdas.size and notes.work < _WORK_PER_CALL:
        if not notes.begun:
            _begin(S, lambdas[done], n_rows)
            if notes.size < notes.n_usable:
                first_new = notes.size
                working_set.admit(S)
                write_gradient(D, S.members[first_new : notes.size], S.grad, S.lasso, 0.0, 0.0)
        working_set.choose_method(D.X, S, n_rows)
        if notes.size > G.dense.size if notes.use_gram else C.root.size == 0:
            return done, True

        wanted = notes.next_lam == lambdas[done]
        tol = notes.tol if wanted else max(notes.tol, _STOPOVER_TOL)
        converged = newton.solve(D, S, G, C, tol)
        if notes.size < notes.n_usable:
            screen(D, S.position, S.unit_lasso, notes.next_lam * notes.l1_ratio, S.grad)
            notes.work += D.X.dense.size / 4 + D.X.values.size
            if converged and working_set.enlist(S, S.grad, 1.0, tol / 100):
                continue
        _remember(S)
        if wanted:
            out[done, 0], out[done, 1] = converged, notes.loss
            for j in range(S.coef.size):
                out[done, 2 + j] = S.coef[j]
            done += 1
    return done, False


@helper
def _begin(S: SolverState, lam: float, n_rows: int) -> None:
    """Set the penalties and the guess for `lam`, or for a stopover on the way to it."""
    notes = S.notes
    if working_set.FEW_COLUMNS < notes.n_usable > notes.size and notes.l1_ratio > 0:
        notes.lam = min(notes.lam, notes.lambda_max)
        stopover = notes.lam * (_WIDE_STRIDE if notes.n_usable > n_rows else _TALL_STRIDE)
        if stopover > max(lam, 1e-6 * notes.lambda_max):
            lam = stopover
    notes.next_lam, notes.begun, notes.steps, notes.guessed = lam, True, 0, False
    lasso, ridge = lam * notes.l1_ratio, lam * (1 - notes.l1_ratio)
    for j in range(S.coef.size):
        S.lasso[j], S.ridge[j] = lasso * S.unit_lasso[j], ridge * S.unit_ridge[j]

    # The polynomial through as many of the last solutions as keep its errors from growing much.
    for oldest in range(max(notes.n_past - N_PAST, 0), notes.n_past - 1):
        growth = 0.0
        for a in range(notes.n_past - N_PAST, notes.n_past):
            share = 1.0 if a >= oldest else 0.0
            for b in range(oldest, notes.n_past):
                if oldest <= a != b:
                    other = S.past_lams[b % N_PAST]
                    share *= (lam - other) / (S.past_lams[a % N_PAST] - other)
            S.shares[a % N_PAST] = share
            growth += abs(share)
        if growth < 10:
            notes.guessed = True
            break
    for j in range(S.coef.size if notes.guessed else 0):
        coef = grad = 0.0
        for a in range(N_PAST):
            coef += S.shares[a] * S.past[a, 0, j]
            grad += S.shares[a] * S.past[a, 1, j]
        S.guess[j], S.guess_grad[j] = clip(coef, S.lower[j], S.upper[j]), grad


@helper
def _remember(S: SolverState) -> None:
    """Add the solution at the λ in hand to those that are extrapolated from."""
    notes, at = S.notes, S.notes.n_past % N_PAST
    if notes.next_lam != notes.lam or notes.n_past == 0:
        for j in range(S.coef.size):
            S.past[at, 0, j], S.past[at, 1, j] = S.coef[j], S.grad[j]
        S.past_lams[at] = notes.next_lam
        notes.n_past += 1
    notes.lam, notes.begun = notes.next_lam, False
