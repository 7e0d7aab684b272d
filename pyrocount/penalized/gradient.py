"""The loss and its gradient: exact for a working set, and screened for the other columns."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
from numba.core.types import NamedTuple as NamedTupleType
from numba.core.types import Tuple, float32, float64, int16, int64, uint32, uint64

from pyrocount.penalized.columns import (
    BLOCK,
    SKETCH_RANGE,
    Columns,
    add_dots,
    add_products,
    dot,
    helper,
    jit,
    sparse_entries,
)
from pyrocount.penalized.loss import Rows, total_loss
from pyrocount.penalized.threads import MAX_PARTS, TEAM, Team, run_parts, task, unpack

# In steps of the sketch: its rounding, and that of a block's sum in float32.
_SKETCH_ERROR = 0.5 + SKETCH_RANGE * (BLOCK + 2) * 2.0**-24
_VALUES_PER_PART = 1 << 16  # less is not worth waking a thread for


class Data(NamedTuple):
    """The columns and the loss, with room for the work on them."""

    X: Columns
    rows: Rows
    row_team: Team
    column_team: Team
    row_parts: int
    column_parts: int
    chosen: np.ndarray  # columns
    partial: np.ndarray  # (part, dense column): gradients, and the loss last
    rounded: np.ndarray  # the slopes in float32

    @classmethod
    def of(cls, X: Columns, rows: Rows) -> Data:
        n_rows, n_dense = len(rows.y), len(X.dense)
        row_parts = min(max(n_rows // (4 * BLOCK), 1), MAX_PARTS)
        column_parts = min(max((X.dense.size + X.values.size) // _VALUES_PER_PART, 1), MAX_PARTS)
        row_task, column_task = _compile_tasks()
        return cls(
            X,
            rows,
            Team.of(row_task),
            Team.of(column_task),
            row_parts,
            column_parts,
            np.zeros(n_dense + len(X.start), np.int64),
            np.zeros((row_parts, n_dense + 16)),  # padded, so that threads share no cache line
            np.zeros(n_rows if n_dense else 0, np.float32),
        )

    def alone(self) -> Data:
        """The same, run on the calling thread."""
        return self._replace(
            row_team=self.row_team._replace(grain=MAX_PARTS),
            column_team=self.column_team._replace(grain=MAX_PARTS),
        )


_INDICES, _VECTOR, _MATRIX = int64[::1], float64[::1], float64[:, ::1]
_COLUMNS = [_VECTOR, _MATRIX, int16[:, ::1], _VECTOR, uint64[::1], uint32[::1], _VECTOR]
_ROWS = [int64, *[_VECTOR] * 7, int64[:, ::1], _MATRIX]
_PARTS = [NamedTupleType(_COLUMNS, Columns), NamedTupleType(_ROWS, Rows), *[TEAM] * 2]
DATA = NamedTupleType([*_PARTS, int64, int64, _INDICES, _MATRIX, float32[::1]], Data)
"""The numba type of `Data`, which the tasks need beforehand: they get only an address."""

_ROW_ARGUMENTS = Tuple([DATA, _INDICES, _INDICES, _INDICES, _VECTOR])
_COLUMN_ARGUMENTS = Tuple([DATA, _INDICES, _VECTOR, float64, float64, _VECTOR])


def _row_task(first: int, last: int, pointer: int) -> None:
    _evaluate_rows(first, last, *unpack(pointer, _ROW_ARGUMENTS))


def _column_task(first: int, last: int, pointer: int) -> None:
    _write_gradient(first, last, *unpack(pointer, _COLUMN_ARGUMENTS))


@functools.cache
def _compile_tasks() -> tuple:
    return task(_row_task), task(_column_task)


@jit
def evaluate(D: Data, members: np.ndarray, coef: np.ndarray, grad: np.ndarray) -> float:
    """The loss at `coef`. Its gradient is written for the `members`."""
    chosen, n_dense, n_nonzero = D.chosen, 0, 0
    for j in members:
        if j <= len(D.X.dense):
            chosen[n_dense] = j
            n_dense += 1
            if coef[j] != 0:
                chosen[n_dense - 1], chosen[n_nonzero] = chosen[n_nonzero], j
                n_nonzero += 1
    size = n_dense
    for j in members:
        if j > len(D.X.dense):
            chosen[size] = j
            size += 1
    dense, sparse = chosen[:n_dense], chosen[n_dense:size]
    run_parts(D.row_team, D.row_parts, _ROW_ARGUMENTS, (D, dense, dense[:n_nonzero], sparse, coef))
    write_gradient(D, sparse, grad)
    loss = 0.0
    for j in dense:
        grad[j] = 0.0
    for part in range(D.row_parts):
        loss += D.partial[part, -1]
        for j in dense:
            grad[j] += D.partial[part, j]
    return loss


@helper
def _evaluate_rows(
    first: int,
    last: int,
    D: Data,
    dense: np.ndarray,
    nonzero: np.ndarray,
    sparse: np.ndarray,
    coef: np.ndarray,
) -> None:
    """One pass over these parts of the rows. The slopes' vector first holds the log means."""
    X, rows, eta, n_rows = D.X, D.rows, D.rows.slope, D.rows.y.size
    low, high = n_rows * first // D.row_parts, n_rows * last // D.row_parts
    for i in range(np.uint64(low), np.uint64(high)):
        eta[i] = rows.offset[i]
    for j in sparse:
        (where, values), factor = sparse_entries(X, j), coef[j]
        if factor != 0:
            for k in range(_count_below(where, low, n_rows), _count_below(where, high, n_rows)):
                eta[where[k]] += factor * values[k]
    for part in range(first, last):
        sums, end = D.partial[part], n_rows * (part + 1) // D.row_parts
        sums[-1] = 0.0
        for j in dense:
            sums[j] = 0.0
        for start in range(n_rows * part // D.row_parts, end, BLOCK):
            stop = min(start + BLOCK, end)
            add_products(X, nonzero, coef, start, eta[start:stop])
            sums[-1] += total_loss(rows, start, stop, first)
            add_dots(X, dense, rows.slope[start:stop], start, sums)


@helper
def _count_below(where: np.ndarray, row: int, n_rows: int) -> np.uint64:
    """How many of the sorted `where` are below `row`, by a walk from the likely place."""
    k = where.size * row // n_rows
    while k < where.size and where[k] < row:
        k += 1
    while k > 0 and where[k - 1] >= row:
        k -= 1
    return np.uint64(k)


@jit
def write_gradient(D: Data, columns: np.ndarray, grad: np.ndarray) -> None:
    """Write the exact gradient of these columns."""
    team, n_parts = D.column_team, D.column_parts
    if columns.size * n_parts < 2 * grad.size:  # less work than two full parts
        team = Team(team.launcher, team.task, MAX_PARTS)
    run_parts(team, n_parts, _COLUMN_ARGUMENTS, (D, columns, grad, 0.0, np.inf, grad))


@jit
def screen(
    D: Data, position: np.ndarray, lasso: np.ndarray, strength: float, grad: np.ndarray
) -> None:
    """Write the gradient of each column that has no `position` in the working set.

    It is exact wherever it could reach ``strength * lasso``, and comes from the sketch elsewhere.
    """
    size, error = 0, 0.0
    for j in range(1, grad.size):
        if position[j] < 0 and lasso[j] < np.inf:
            D.chosen[size] = j
            size += 1
    for i in range(D.rounded.size):
        D.rounded[i] = D.rows.slope[i]
        error += _SKETCH_ERROR * abs(D.rows.slope[i])
    arguments = D, D.chosen[:size], lasso, strength, error, grad
    run_parts(D.column_team, D.column_parts, _COLUMN_ARGUMENTS, arguments)


@helper
def _write_gradient(
    first: int,
    last: int,
    D: Data,
    columns: np.ndarray,
    lasso: np.ndarray,
    strength: float,
    error: float,
    grad: np.ndarray,
) -> None:
    X, size = D.X, columns.size
    for j in columns[size * first // D.column_parts : size * last // D.column_parts]:
        if j <= len(X.dense) and strength > 0:
            total, step = 0.0, X.sketch_step[j - 1]
            for start in range(0, D.rounded.size, BLOCK):
                x, v = X.sketch[j - 1, start : start + BLOCK], D.rounded[start:]
                part = np.float32(0)
                for i in range(x.size):
                    part += np.float32(x[i]) * v[i]
                total += float(part)
            grad[j] = step * total
            if abs(grad[j]) + step * error < strength * lasso[j]:
                continue
        grad[j] = dot(X, j, D.rows.slope)
