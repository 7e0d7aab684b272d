"""Which columns the Newton steps move, and by which method."""

from __future__ import annotations

import numpy as np

from pyrocount.kernels.compiling import helper
from pyrocount.penalized.features import Features
from pyrocount.penalized.state import SolverState

FEW_COLUMNS = 32
"""Up to here, screening costs more than it saves."""

# A Gram matrix may always hold the first number of sparse columns. On tall data it may hold the
# second for each sweep that a λ has needed.
_FEW_SPARSE, _SPARSE_PER_SWEEP = 256, 32


@helper
def enlist(S: SolverState, grad: np.ndarray, share: float, slack: float) -> bool:
    """Bring in the columns whose `grad` beats a `share` of their penalty by `slack`, if any."""
    size = before = S.notes.size
    for j in range(grad.size):
        is_pulled = abs(grad[j]) > share * S.lasso[j] + slack and S.position[j] < 0
        if is_pulled and (S.lower[j] if grad[j] > 0 else S.upper[j]) != 0:
            S.members[size], S.position[j] = j, size
            size += 1
    S.notes.size = size
    return size > before


@helper
def admit(S: SolverState) -> None:
    """Bring in the columns likely to enter at the next λ, by a strong rule."""
    notes, lam = S.notes, S.notes.next_lam
    share = 1 - min(abs(notes.lam - lam) / lam, 0.5) * (0.5 if notes.n_past > 1 else 1)
    slack = 0.0
    if notes.n_usable <= FEW_COLUMNS or lam * notes.l1_ratio == 0:
        share, slack = 0.0, -1.0
    enlist(S, S.guess_grad if notes.guessed else S.grad, share, slack)


@helper
def choose_method(X: Features, S: SolverState, n_rows: int) -> None:
    """A Gram matrix for a small working set, and coordinate descent for a large one."""
    notes, n_sparse = S.notes, 0
    for j in S.members[: notes.size]:
        n_sparse += j > len(X.dense)
    is_small = notes.size <= min(notes.max_gram, 2 * n_rows)
    most_sparse = max(_FEW_SPARSE, min(_SPARSE_PER_SWEEP * notes.most_sweeps, n_rows // 4))
    notes.use_gram = is_small and n_sparse <= most_sparse
    if not notes.use_gram and notes.known < notes.size:  # sweeps then read memory in order
        at = 0
        for j in range(S.position.size):
            if S.position[j] >= 0:
                S.members[at], S.position[j] = j, at
                at += 1
