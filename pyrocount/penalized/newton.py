"""Proximal Newton's method for one λ, on a working set of columns.

Gradients are always exact. The Hessian is reused across steps and λs until the extra steps that
it causes have cost about as much as a new one.
"""

from __future__ import annotations

import numpy as np

from pyrocount.kernels.compiling import helper
from pyrocount.penalized.coordinate import SWEEP_STEP, CoordinateDescent
from pyrocount.penalized.gradient import Workspace, evaluate
from pyrocount.penalized.gram import GRAM_STEP, Gram
from pyrocount.penalized.state import SolverState
from pyrocount.penalized.step import Step, worst_violation
from pyrocount.penalized.tasks import pasted, run

# Sweeps leave a few of thousands of columns well behind the rest, so steps aim this far below tol.
_MARGIN = 4.0
_COLUMNS_PER_STEP = 15  # a new Gram matrix costs about a step for every so many of its columns


@helper
def _search(D: Workspace, S: SolverState, members: np.ndarray, tries: int) -> int:
    """Shorten the step to `trial` until the objective falls, and take it.

    Returns the number of tries, or 0 if none succeeded and `coef` stays.
    """
    old = S.notes.loss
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
            S.notes.loss = loss
            for j in members:
                S.coef[j], S.grad[j] = S.trial[j], S.trial_grad[j]
            return attempt + 1
        shrink = 0.5 if loss < 10 * old else 0.1
        for j in members:
            S.trial[j] = S.coef[j] + shrink * (S.trial[j] - S.coef[j])
    evaluate(D, members, S.coef, S.trial_grad)
    return 0


@pasted
def solve(D: Workspace, S: SolverState, G: Gram, C: CoordinateDescent, tol: float) -> bool:
    """Move ``S.coef`` until the KKT conditions hold within `tol` on the working set."""
    notes, members, curvature = S.notes, S.members[: S.notes.size], D.rows.curvature
    step = here = Step(members, S.coef, S.grad, S.lasso, S.ridge, S.lower, S.upper)
    if notes.guessed:
        step = Step(members, S.guess, S.guess_grad, S.lasso, S.ridge, S.lower, S.upper)
    opening, notes.guessed = notes.next_lam != notes.lam, False
    aim, leeway = tol / _MARGIN, 1.0 if notes.use_gram else _MARGIN
    violation, goal, finest = worst_violation(here), aim, min(aim, max(1e-4 * aim, 1e-12))
    patience = 1 + members.size // _COLUMNS_PER_STEP * notes.use_gram
    values = (D.X.dense.size + D.X.values.size) * members.size / S.coef.size + curvature.size
    sweeps = 0
    while violation > (finest if opening else goal * leeway) and notes.steps < notes.max_steps:
        fresh = notes.known == 0 or notes.extra_steps >= patience
        if fresh:
            notes.known = notes.extra_steps = 0
        if notes.use_gram:
            for j in members:
                S.trial[j] = S.coef[j]
            model = D.X, G, step, S.position, curvature, S.trial, notes.known, finest / 10
            run(G.step, 1, GRAM_STEP, model)
        else:
            run(C.step, 1, SWEEP_STEP, (D.X, C, step, curvature, S.trial, fresh, goal))
            sweeps += C.passes[0]
            notes.work += C.passes[0] * values
        notes.known, length = members.size, 0.0
        notes.work += values + members.size**2 * notes.use_gram
        for j in members:
            length = max(length, abs(S.trial[j] - S.coef[j]))
        tries = _search(D, S, members, 1 if opening else 40)
        if tries == 0 and fresh and not opening:
            break
        notes.steps += 1
        previous, violation = violation, worst_violation(here)
        if violation <= tol and violation > 0.7 * previous and not opening:
            break  # rounding error is all that is left
        # Where the loss is flat, a small gradient is not yet a small error in the coefficients.
        goal = min(aim, max(finest, 10 * aim * previous / (length + 1e-300)))
        if tries != 1:
            notes.extra_steps = patience
        elif violation > goal and not opening:
            notes.extra_steps += 1 if violation < 0.3 * previous else 3
        step, opening = here, False
    notes.most_sweeps = max(notes.most_sweeps, sweeps)
    return violation <= tol
