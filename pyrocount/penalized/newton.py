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
    add_dense_gram,
    add_weighted,
    dot,
    helper,
    inner,
    jit,
    sparse_entries,
)
from pyrocount.penalized.coordinate import Coordinates, Step, worst_violation
from pyrocount.penalized.gradient import Data, evaluate

LOSS, KNOWN, DEBT, STEPS, SWEEPS = range(5)
"""Entries of ``State.notes``: the loss at `coef`; how many members the Hessian covers; the extra
steps since it was computed; and the steps and sweeps taken for this λ."""

_RIDGE_DRIFT = 0.3  # like the Hessian, the ridge term in its factor may be somewhat out of date
# Sweeps leave a few of thousands of columns well behind the rest, so steps aim this far below tol.
_MARGIN = 4.0


class State(NamedTuple):
    """The current solution and room to work in. Vectors are indexed by column."""

    coef: np.ndarray
    grad: np.ndarray  # of the loss at `coef`
    trial: np.ndarray
    trial_grad: np.ndarray
    lasso: np.ndarray  # the penalties at this λ
    ridge: np.ndarray
    position: np.ndarray  # in the working set, or -1
    notes: np.ndarray

    @classmethod
    def with_room(cls, n_columns: int) -> State:
        return cls._make([*np.zeros((6, n_columns)), np.full(n_columns, -1), np.zeros(5)])


@helper
def _extend_gram(D: Data, Q: Quadratic, S: State, members: np.ndarray, known: int) -> None:
    """Fill in the rows and columns of ``members[known:]``."""
    X, gram, n_dense, first_new = D.X, Q.gram, 0, 0
    for at in range(members.size):
        if members[at] <= len(X.dense):
            D.chosen[n_dense] = members[at]
            n_dense += 1
            first_new += at < known
        for other in range(at + 1 if at >= known else 0):
            gram[at, other] = 0.0
    add_dense_gram(X, D.chosen[:n_dense], first_new, S.position, Q.weights, Q.scratch, gram)
    for at in range(members.size if n_dense < members.size else 0):
        j = members[at]
        is_dense = j <= len(X.dense)
        if is_dense or at >= known:
            add_weighted(X, j, Q.weights, Q.spare)
            for other in range(known if at < known else 0, members.size if is_dense else at + 1):
                if members[other] > len(X.dense):
                    gram[max(at, other), min(at, other)] = dot(X, members[other], Q.spare)
            if is_dense:
                for i in range(Q.spare.size):
                    Q.spare[i] = 0.0
            else:
                for i in sparse_entries(X, j)[0]:
                    Q.spare[i] = 0.0
    for at in range(known, members.size):
        for other in range(at):
            gram[other, at] = gram[at, other]


@helper
def _gram_step(Q: Quadratic, S: State, step: Step, slack: float) -> None:
    members = step.members
    for at, j in enumerate(members):
        if Q.is_free[at] and abs(Q.ridge[at] - S.ridge[j]) > _RIDGE_DRIFT * S.ridge[j]:
            active_set.release_all(Q)
    for at, j in enumerate(members):
        Q.x[at], Q.lasso[at], Q.change[at] = S.coef[j], S.lasso[j], S.coef[j] - step.anchor[j]
        if not Q.is_free[at]:
            Q.ridge[at] = S.ridge[j]
    shifted = inner(Q.change, Q.change, members.size) > 0
    for at, j in enumerate(members):
        Q.grad[at] = step.grad[j] + S.ridge[j] * step.anchor[j] + Q.ridge[at] * Q.change[at]
        if shifted:
            Q.grad[at] += inner(Q.gram[at], Q.change, members.size)
    active_set.minimize(Q, members.size, slack)
    for at, j in enumerate(members):
        S.trial[j] = Q.x[at]


@helper
def _search(D: Data, S: State, members: np.ndarray, tries: int) -> int:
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
        loss = evaluate(D, members, S.trial, S.trial_grad)
        if loss + penalty - old <= 0.01 * min(slope + penalty, 0.0) + rounding:
            S.notes[LOSS] = loss
            for j in members:
                S.coef[j], S.grad[j] = S.trial[j], S.trial_grad[j]
            return attempt + 1
        shrink = 0.5 if loss < 10 * old else 0.1
        for j in members:
            S.trial[j] = S.coef[j] + shrink * (S.trial[j] - S.coef[j])
    evaluate(D, members, S.coef, S.trial_grad)
    return 0


@jit
def solve(
    D: Data,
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
    members, notes, step, guessing = guess.members, S.notes, guess, True
    here = Step(members, S.coef, S.grad, S.lasso, S.ridge)
    aim, leeway = tol / _MARGIN, 1.0 if use_gram else _MARGIN
    violation, goal, finest = worst_violation(here), aim, min(aim, max(1e-4 * aim, 1e-12))
    while violation > (finest if guessing else goal * leeway) and notes[STEPS] < max_steps:
        fresh = notes[KNOWN] == 0 or notes[DEBT] >= price
        if fresh:
            notes[KNOWN] = notes[DEBT] = 0
            active_set.release_all(Q)
            for i in range(Q.weights.size):
                Q.weights[i] = D.rows.curvature[i]
        known, notes[KNOWN] = int(notes[KNOWN]), members.size
        if use_gram:
            if known < members.size:
                _extend_gram(D, Q, S, members, known)
            _gram_step(Q, S, step, finest / 10)
        else:
            coordinate.weigh_columns(D.X, C, D.rows.curvature, members, fresh)
            notes[SWEEPS] += coordinate.descend(D.X, C, step, S.trial, goal, notes[STEPS] < 3)
        length = 0.0
        for j in members:
            length = max(length, abs(S.trial[j] - S.coef[j]))
        tries = _search(D, S, members, 1 if guessing else 40)
        if tries == 0 and fresh and not guessing:
            break
        notes[STEPS] += 1
        previous, violation = violation, worst_violation(here)
        if violation <= tol and violation > 0.7 * previous and not guessing:
            break  # rounding error is all that is left
        # Where the loss is flat, a small gradient is not yet a small error in the coefficients.
        goal = min(aim, max(finest, 10 * aim * previous / (length + 1e-300)))
        if tries != 1:
            notes[DEBT] = price
        elif violation > goal and not guessing:
            notes[DEBT] += 1 if violation < 0.3 * previous else 3
        elif not use_gram:
            notes[DEBT] += price / 5  # new weights cost less than a sweep
        step, guessing = here, False
    return violation <= tol
