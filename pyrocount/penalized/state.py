"""What the solver remembers between steps and between λs."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

N_PAST = 3
"""How many solutions the next is extrapolated from."""

_NOTES = np.dtype(
    [
        # The problem.
        ("l1_ratio", float),
        ("tol", float),
        ("max_steps", int),  # for one λ
        ("lambda_max", float),
        ("n_usable", int),  # columns with a finite penalty
        ("max_gram", int),
        # The solution.
        ("lam", float),  # the latest λ that was solved
        ("loss", float),
        ("n_past", int),  # solutions since the last jump
        ("jumped", bool),  # whether `coef` was set from outside, and has no gradient yet
        # The λ in hand, whose work may be spread over several calls.
        ("next_lam", float),
        ("begun", bool),
        ("guessed", bool),  # whether the next step starts from `guess`
        ("steps", int),
        # The working set and its Hessian.
        ("size", int),
        ("known", int),  # how many members the Hessian covers
        ("extra_steps", int),  # that its age has caused
        ("use_gram", bool),
        ("most_sweeps", int),  # that one working set has needed for one λ
        ("work", float),  # values read in this call
    ],
    align=True,
)


class SolverState(NamedTuple):
    """The current solution and room to work in. Vectors are indexed by column."""

    coef: np.ndarray
    grad: np.ndarray  # of the loss at `coef`
    guess: np.ndarray  # extrapolated to the next λ
    guess_grad: np.ndarray
    trial: np.ndarray
    trial_grad: np.ndarray
    unit_lasso: np.ndarray  # the penalties per unit of λ; infinite for a column that is left out
    unit_ridge: np.ndarray
    lasso: np.ndarray  # the penalties at the next λ
    ridge: np.ndarray
    lower: np.ndarray  # the bounds; both are 0 for an intercept that is left out
    upper: np.ndarray
    members: np.ndarray  # starts with the working set
    position: np.ndarray  # in the working set, or -1
    past: np.ndarray  # (solution, coef or grad, column), as a ring
    past_lams: np.ndarray
    shares: np.ndarray  # of the past solutions in the guess
    notes: Any  # a record

    @classmethod
    def with_room(cls, n_columns: int) -> SolverState:
        vectors, indices = np.zeros((12, n_columns)), np.zeros((2, n_columns), np.int64)
        past = np.zeros((N_PAST, 2, n_columns)), *np.zeros((2, N_PAST))
        return cls._make([*vectors, *indices, *past, np.zeros(1, _NOTES)[0]])
