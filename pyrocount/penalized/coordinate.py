"""The penalised Newton step by coordinate descent, for working sets too large for a Gram matrix.

The intercept is kept at its optimum throughout, which centres sparse columns without filling them.
Every few sweeps, Anderson's extrapolation is tried. Vectors over rows are float32, so that they
stay in the cache: they describe only the step, and the next exact gradient corrects its rounding.
"""

from __future__ import annotations

from typing import NamedTuple

import numba
import numpy as np

from pyrocount.penalized.columns import Columns, dense_rows, helper, sparse_entries

_MEMORY = 5
_MAX_SWEEPS = 300


class Coordinates(NamedTuple):
    """With w the loss's curvature in each row, the model's Hessian is Z'Z for Z = √w·X."""

    root: np.ndarray  # √w
    values: np.ndarray  # the stored values of Z's sparse columns
    sums: np.ndarray  # per column: Σ w·x
    curvature: np.ndarray  # per column: Σ w·(x − its weighted mean)²
    moved: np.ndarray  # Z @ step, for the current step and the last few
    past: np.ndarray  # the coefficients that go with `moved`
    system: np.ndarray

    @classmethod
    def with_room(cls, n_rows: int, n_columns: int, n_values: int) -> Coordinates:
        return cls(
            np.empty(n_rows, np.float32),
            np.empty(n_values, np.float32),
            np.empty(n_columns),
            np.empty(n_columns),
            np.empty((_MEMORY + 2, n_rows), np.float32),
            np.empty((_MEMORY + 2, n_columns)),
            np.empty((_MEMORY, _MEMORY + 1)),
        )


class Step(NamedTuple):
    """The model  grad·(x − anchor) + (x − anchor)'H(x − anchor)/2 + penalty(x), by column."""

    members: np.ndarray  # the intercept first
    anchor: np.ndarray
    grad: np.ndarray
    lasso: np.ndarray
    ridge: np.ndarray


@numba.njit(inline="always")
def _weighted_values(X: Columns, C: Coordinates, j: int) -> np.ndarray:
    return C.values[X.start[j - len(X.dense) - 1] :]


@helper
def weigh_columns(
    X: Columns, C: Coordinates, w: np.ndarray, members: np.ndarray, known: int
) -> None:
    """Prepare ``members[known:]`` for sweeps with the weights `w`."""
    root = C.root
    for i in range(0 if known else w.size):
        root[i] = np.sqrt(max(w[i], 0.0))
    for j in members[known:]:
        linear, square = 0.0, 0.0
        if j <= len(X.dense):
            x = dense_rows(X, j, 0, w.size)
            for i in range(w.size):
                linear += w[i] * x[i]
                square += w[i] * x[i] * x[i]
        else:
            (rows, x), z = sparse_entries(X, j), _weighted_values(X, C, j)
            for k in range(rows.size):
                z[k] = value = root[rows[k]] * x[k]
                linear += value * root[rows[k]]
                square += value * value
        C.sums[j] = linear
        C.curvature[j] = max(square - linear * linear / C.sums[0], 1e-6 * square) + 1e-15


@helper
def _dot_moved(X: Columns, C: Coordinates, j: int) -> float:
    moved = C.moved[0]
    if j <= len(X.dense):
        x, total = X.dense[j - 1], 0.0
        for i in range(x.size):
            total += x[i] * (C.root[i] * moved[i])
        return total
    rows, z, short = sparse_entries(X, j)[0], _weighted_values(X, C, j), np.float32(0)
    for k in range(rows.size):
        short += z[k] * moved[rows[k]]
    return float(short)


@helper
def _move(X: Columns, C: Coordinates, j: int, change: np.float32) -> None:
    moved = C.moved[0]
    if j <= len(X.dense):
        x = X.dense[j - 1]
        for i in range(x.size):
            moved[i] += change * C.root[i] * np.float32(x[i])
    else:
        rows, z = sparse_entries(X, j)[0], _weighted_values(X, C, j)
        for k in range(rows.size):
            moved[rows[k]] += change * z[k]


@helper
def _intercept_step(C: Coordinates, S: Step, x: np.ndarray) -> float:
    total = S.grad[0]
    for j in S.members[1:]:
        total += (x[j] - S.anchor[j]) * C.sums[j]
    return -total / C.sums[0]


@helper
def _sweep(X: Columns, C: Coordinates, S: Step, x: np.ndarray, slack: float) -> float:
    """Update each coefficient once; return the largest gradient that was removed."""
    intercept, largest = _intercept_step(C, S, x), 0.0
    for j in S.members[1:]:
        pull = C.curvature[j] * x[j] - (S.grad[j] + _dot_moved(X, C, j) + intercept * C.sums[j])
        excess, curvature = abs(pull) - S.lasso[j], C.curvature[j] + S.ridge[j]
        new = np.copysign(excess, pull) / curvature if excess > slack * (x[j] == 0) else 0.0
        change = new - x[j]
        if change != 0:
            x[j] = new
            _move(X, C, j, np.float32(change))
            intercept -= change * C.sums[j] / C.sums[0]
            largest = max(largest, abs(change) * curvature)
    x[0] = S.anchor[0] + intercept
    return largest


@helper
def _model(C: Coordinates, S: Step, x: np.ndarray, moved: np.ndarray) -> float:
    total = -C.sums[0] * _intercept_step(C, S, x) ** 2 / 2
    for i in range(moved.size):
        total += np.float64(moved[i]) ** 2 / 2
    for j in S.members[1:]:
        total += (S.grad[j] + S.ridge[j] * (x[j] + S.anchor[j]) / 2) * (x[j] - S.anchor[j])
        total += S.lasso[j] * (abs(x[j]) - abs(S.anchor[j]))
    return total


@helper
def _remember(C: Coordinates, S: Step, x: np.ndarray, slot: int) -> None:
    for j in S.members:
        C.past[slot, j] = x[j]
    for i in range(C.root.size):
        C.moved[slot, i] = C.moved[0, i]


@helper
def _extrapolate(C: Coordinates, S: Step, x: np.ndarray) -> None:
    """Move to the mix of the last iterates whose updates cancel best, if the model is lower."""
    system, past = C.system, C.past
    for a in range(_MEMORY):
        for b in range(a + 1):
            total = 0.0
            for j in S.members[1:]:
                total += (past[a + 2, j] - past[a + 1, j]) * (past[b + 2, j] - past[b + 1, j])
            system[a, b] = system[b, a] = total * (1 + 1e-9 * (a == b))
        system[a, _MEMORY] = 1.0
    for a in range(_MEMORY):  # Gauss-Jordan; a singular system gives NaN, which is rejected below
        for b in range(_MEMORY):
            ratio = system[b, a] / system[a, a] if b != a else 0.0
            for c in range(_MEMORY + 1):
                system[b, c] -= ratio * system[a, c]
    total = 0.0
    for a in range(_MEMORY):
        system[a, _MEMORY] /= system[a, a]
        total += system[a, _MEMORY]
    for a in range(_MEMORY):
        share, keep = system[a, _MEMORY] / total, a > 0
        for j in S.members:
            past[1, j] = (past[1, j] if keep else x[j]) + share * (past[a + 2, j] - x[j])
        for i in range(C.root.size):
            base = C.moved[1, i] if keep else C.moved[0, i]
            C.moved[1, i] = base + share * (C.moved[a + 2, i] - C.moved[0, i])
    if _model(C, S, past[1], C.moved[1]) < _model(C, S, x, C.moved[0]):
        for j in S.members:
            x[j] = past[1, j]
        for i in range(C.root.size):
            C.moved[0, i] = C.moved[1, i]


@helper
def descend(X: Columns, C: Coordinates, S: Step, x: np.ndarray, tol: float) -> int:
    """Write the model's approximate minimum to `x`; return the number of sweeps."""
    for j in S.members:
        x[j] = S.anchor[j]
    for i in range(C.root.size):
        C.moved[0, i] = 0.0
    target, previous = tol / 2, np.inf
    for sweep in range(_MAX_SWEEPS):
        if sweep and sweep % (_MEMORY + 1) == 0:
            _extrapolate(C, S, x)
        largest = _sweep(X, C, S, x, tol / 10)
        if sweep == 0:
            target = max(target, 3e-3 * largest)  # the model itself is no better than this
        rate = min(largest / previous, 1.0) if sweep else 0.25
        if largest * rate <= target:
            break
        previous = largest
        _remember(C, S, x, sweep % (_MEMORY + 1) + 1)
    return sweep + 1
