"""Proximal Newton's method for one λ, on a working set of columns.

Gradients are always exact. The Hessian is reused across steps and λs until the extra steps that
it causes have cost as much as a new one.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pyrocount.penalized import active_set, coordinate
from pyrocount.penalized.active_set import Quadratic
from pyrocount.penalized.columns import (
    BLOCK,
    Columns,
    add_dense_gram,
    add_dots,
    add_products,
    add_weighted,
    dot,
    helper,
    inner,
    jit,
    sparse_entries,
)
from pyrocount.penalized.coordinate import Coordinates, Step
from pyrocount.penalized.loss import Rows, total_loss

LOSS, KNOWN, DEBT, STEPS, SWEEPS = range(5)
"""Entries of ``State.notes``: the loss at `coef`; how many members the Hessian covers; the extra
steps since it was computed; and the steps and sweeps taken for this λ."""


class State(NamedTuple):
    """The current solution and room to work in. Vectors are indexed by column."""

    coef: np.ndarray
    grad: np.ndarray  # of the loss at `coef`
    trial: np.ndarray
    trial_grad: np.ndarray
    lasso: np.ndarray  # the penalties at this λ
    ridge: np.ndarray
    position: np.ndarray  # in the working set, or -1
    chosen: np.ndarray
    frozen: np.ndarray  # per row: the curvature that the Gram matrix was made with
    spare: np.ndarray  # per row: zeros
    scratch: np.ndarray
    notes: np.ndarray

    @classmethod
    def with_room(cls, n_rows: int, n_columns: int) -> State:
        vectors = *np.zeros((6, n_columns)), *np.full((2, n_columns), -1)
        return cls(*vectors, *np.zeros((2, n_rows)), np.zeros((4, BLOCK)), np.zeros(5))


@jit
def evaluate(
    X: Columns,
    rows: Rows,
    members: np.ndarray,
    coef: np.ndarray,
    grad: np.ndarray,
    chosen: np.ndarray,
) -> float:
    """The loss at `coef`, and its gradient for the `members`, in one pass over the rows."""
    eta, n_dense, n_nonzero = rows.eta, 0, 0
    for i in range(eta.size):
        eta[i] = rows.offset[i]
    for j in members:
        if j <= len(X.dense):
            chosen[n_dense], grad[j] = j, 0.0
            n_dense += 1
            if coef[j] != 0:
                chosen[n_dense - 1], chosen[n_nonzero] = chosen[n_nonzero], j
                n_nonzero += 1
        elif coef[j] != 0:
            (where, values), factor = sparse_entries(X, j), coef[j]
            for k in range(where.size):
                eta[where[k]] += factor * values[k]
    loss = 0.0
    for start in range(0, eta.size, BLOCK):
        stop = min(start + BLOCK, eta.size)
        add_products(X, chosen[:n_nonzero], coef, start, eta[start:stop])
        loss += total_loss(rows, start, stop)
        add_dots(X, chosen[:n_dense], rows.slope[start:stop], start, grad)
    for j in members:
        if j > len(X.dense):
            grad[j] = dot(X, j, rows.slope)
    return loss


@helper
def _extend_gram(X: Columns, S: State, members: np.ndarray, known: int, gram: np.ndarray) -> None:
    """Fill in the rows and columns of ``members[known:]``."""
    n_dense = first_new = 0
    for at in range(members.size):
        if members[at] <= len(X.dense):
            S.chosen[n_dense] = members[at]
            n_dense += 1
            first_new += at < known
        for other in range(at + 1 if at >= known else 0):
            gram[at, other] = 0.0
    add_dense_gram(X, S.chosen[:n_dense], first_new, S.position, S.frozen, S.scratch, gram)
    for at in range(members.size if n_dense < members.size else 0):
        j = members[at]
        is_dense = j <= len(X.dense)
        if is_dense or at >= known:
            add_weighted(X, j, S.frozen, S.spare)
            for other in range(known if at < known else 0, members.size if is_dense else at + 1):
                if members[other] > len(X.dense):
                    gram[max(at, other), min(at, other)] = dot(X, members[other], S.spare)
            if is_dense:
                for i in range(S.spare.size):
                    S.spare[i] = 0.0
            else:
                for i in sparse_entries(X, j)[0]:
                    S.spare[i] = 0.0
    for at in range(known, members.size):
        for other in range(at):
            gram[other, at] = gram[at, other]


@helper
def _gram_step(Q: Quadratic, S: State, step: Step, tol: float) -> None:
    members = step.members
    for at, j in enumerate(members):
        Q.change[at] = S.coef[j] - step.anchor[j]
        if Q.ridge[at] != S.ridge[j] and Q.is_free[at]:
            active_set.release_all(Q)
        Q.x[at], Q.lasso[at], Q.ridge[at] = S.coef[j], S.lasso[j], S.ridge[j]
    shifted = inner(Q.change, Q.change, members.size) > 0
    for at, j in enumerate(members):
        Q.grad[at] = step.grad[j] + S.ridge[j] * S.coef[j]
        if shifted:
            Q.grad[at] += inner(Q.gram[at], Q.change, members.size)
    active_set.minimize(Q, members.size, tol / 10)
    for at, j in enumerate(members):
        S.trial[j] = Q.x[at]


@helper
def _violation(S: State, members: np.ndarray) -> float:
    """The largest distance of a gradient from what the KKT conditions allow."""
    largest = 0.0
    for j in members:
        grad = S.grad[j] + S.ridge[j] * S.coef[j]
        if S.coef[j] == 0:
            largest = max(largest, abs(grad) - S.lasso[j])
        else:
            largest = max(largest, abs(grad + np.copysign(S.lasso[j], S.coef[j])))
    return largest


@helper
def _search(X: Columns, rows: Rows, S: State, members: np.ndarray, tries: int) -> int:
    """Shorten the step to `trial` until the objective falls, and take it.

    Returns the number of tries, or 0 if none succeeded and `coef` stays.
    """
    old = S.notes[LOSS]
    rounding = 1e-13 * (old + np.sqrt(old))
    for attempt in range(tries):
        penalty = slope = 0.0
        for j in members:
            change = S.trial[j] - S.coef[j]
            penalty += S.lasso[j] * (abs(S.trial[j]) - abs(S.coef[j]))
            penalty += S.ridge[j] * change * (S.trial[j] + S.coef[j]) / 2
            slope += S.grad[j] * change
        loss = evaluate(X, rows, members, S.trial, S.trial_grad, S.chosen)
        if loss + penalty - old <= 0.01 * min(slope + penalty, 0.0) + rounding:
            S.notes[LOSS] = loss
            for j in members:
                S.coef[j], S.grad[j] = S.trial[j], S.trial_grad[j]
            return attempt + 1
        shrink = 0.5 if loss < 10 * old else 0.1
        for j in members:
            S.trial[j] = S.coef[j] + shrink * (S.trial[j] - S.coef[j])
    evaluate(X, rows, members, S.coef, S.trial_grad, S.chosen)
    return 0


@jit
def solve(
    X: Columns,
    rows: Rows,
    S: State,
    Q: Quadratic,
    C: Coordinates,
    guess: Step,
    use_gram: bool,
    price: float,
    tol: float,
    max_steps: int,
) -> bool:
    """Move ``S.coef`` until the KKT conditions hold within `tol` on the working set.

    `guess` holds the working set, and a point near the solution with its gradient, from which
    the first step is taken. `price` is the cost of a new Hessian, in steps.
    """
    members, notes, step = guess.members, S.notes, guess
    violation, guessing = _violation(S, members), True
    while violation > tol and notes[STEPS] < max_steps:
        fresh = notes[KNOWN] == 0 or notes[DEBT] >= price
        if fresh:
            notes[KNOWN] = notes[DEBT] = 0
            active_set.release_all(Q)
            for i in range(rows.curvature.size):
                S.frozen[i] = rows.curvature[i]
        known, notes[KNOWN] = int(notes[KNOWN]), members.size
        if use_gram:
            if known < members.size:
                _extend_gram(X, S, members, known, Q.gram)
            _gram_step(Q, S, step, tol)
        else:
            coordinate.weigh_columns(X, C, S.frozen, members, known)
            notes[SWEEPS] += coordinate.descend(X, C, step, S.trial, tol)
        tries = _search(X, rows, S, members, 1 if guessing else 40)
        if tries == 0 and fresh and not guessing:
            return False
        notes[STEPS] += 1
        previous, violation = violation, _violation(S, members)
        if tries != 1:
            notes[DEBT] = price
        elif violation > tol and not guessing:
            notes[DEBT] += 1 if violation < 0.3 * previous else 3
        step, guessing = Step(members, S.coef, S.grad, S.lasso, S.ridge), False
    return violation <= tol
