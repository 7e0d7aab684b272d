"""Which columns the Newton steps move, and by which method."""

from __future__ import annotations

import numpy as np

from pyrocount.kernels.compiling import helper
from pyrocount.penalized.columns import Columns
from pyrocount.penalized.compiled import inline
from pyrocount.penalized.state import N_PAST, State
from pyrocount.penalized.step import descent

FEW_COLUMNS = 32
"""Up to here, screening costs more than it saves."""

_RIDGE_DRIFT = 0.3


@inline
def _pull(S: State, grad: np.ndarray, j: int) -> float:
    """The gradient's pull on a coefficient at 0, unless a bound holds it there."""
    return abs(descent(grad[j], 0.0, 0.0, S.lower[j], S.upper[j]))


@helper
def enlist(S: State, grad: np.ndarray, share: float, slack: float) -> bool:
    """Bring in the columns whose `grad` beats a `share` of their penalty by `slack`, if any."""
    size = before = S.notes.size
    for j in range(grad.size):
        if _pull(S, grad, j) > share * S.lasso[j] + slack and S.position[j] < 0:
            S.members[size], S.position[j] = j, size
            size += 1
    S.notes.size = size
    return size > before


@helper
def admit(S: State, n_rows: int) -> int:
    """Bring in the columns likely to enter at the next λ, by a strong rule; return the first."""
    notes, lam = S.notes, S.notes.next_lam
    size, grad = notes.size, S.guess_grad if notes.guessed else S.grad
    share = 1 - min(abs(notes.lam - lam) / lam, 0.5) * (0.5 if notes.n_past > 1 else 1)
    slack = 0.0
    if notes.n_usable <= FEW_COLUMNS or lam * notes.l1_ratio == 0:
        share, slack = 0.0, -1.0
    elif notes.debt >= notes.price:  # the moment to drop idle columns
        size = notes.known = 0
        for j in S.members[: notes.size]:
            stays = _pull(S, grad, j) > share * S.lasso[j] or S.coef[j] != 0 or S.unit_lasso[j] == 0
            for age in range(min(notes.n_past, N_PAST)):
                stays |= S.past[age, 0, j] != 0
            S.members[size], S.position[j] = j, size if stays else -1
            size += stays
        notes.size = size
    if enlist(S, grad, share, slack) and n_rows > 50 * notes.n_usable:
        enlist(S, grad, 0.6 * share, slack)  # a pass for each would cost more
    return size


@helper
def plan(X: Columns, S: State, n_rows: int) -> None:
    """Choose between a Gram matrix and coordinate descent, by rough costs in nanoseconds."""
    notes, size, dense, sparse = S.notes, float(S.notes.size), 0.0, 0.0
    for j in S.members[: notes.size]:
        if j <= len(X.dense):
            dense += n_rows
        else:
            sparse += X.start[j - len(X.dense)] - X.start[j - len(X.dense) - 1]
    sweep, factor = 0.3 * dense + 1.2 * sparse, 0.02 * size * size * size
    gram = size * (0.012 * dense + 0.3 * sparse) + factor + n_rows
    sweeps = max(notes.most_sweeps, 8 + 100 * min(size / n_rows, 1))
    notes.use_gram = size <= notes.max_gram and gram / 8 + 2 * size * size < sweeps * sweep
    notes.sweep_cost = sweep
    notes.step_cost = sweep + 4 * n_rows + 0.2 * size * size * notes.use_gram
    notes.price = 2 * gram / notes.step_cost if notes.use_gram else 0.5
    notes.drift = _RIDGE_DRIFT if factor > notes.step_cost else 0.0
    if not notes.use_gram and notes.known < size:  # sweeps then read memory in order
        at = 0
        for j in range(S.position.size):
            if S.position[j] >= 0:
                S.members[at], S.position[j] = j, at
                at += 1
