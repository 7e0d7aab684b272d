"""The loss and its gradient: exact for a working set, and screened for the other columns."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba.core.types import Tuple, float32, float64, int64

from pyrocount.kernels.compiling import helper
from pyrocount.penalized.features import (
    BLOCK,
    FEATURES,
    SKETCH_RANGE,
    Features,
    add_dots,
    add_products,
    dot,
    sparse_entries,
)
from pyrocount.penalized.tasks import INDICES, MATRIX, MAX_PARTS, VECTOR, Task, run, task
from pyrocount.penalized.unit_deviance import DEVIANCE_TERMS, DevianceTerms, total_loss

# In steps of the sketch: its rounding, and that of a block's sum in float32.
_SKETCH_ERROR = 0.5 + SKETCH_RANGE * (BLOCK + 2) * 2.0**-24
_VALUES_PER_PART = 1 << 16  # less is not worth waking a thread for


class Workspace(NamedTuple):
    """The columns and the loss, with room for the work on them."""

    X: Features
    rows: DevianceTerms
    row_task: Task
    column_task: Task
    chosen: np.ndarray  # columns
    partial: np.ndarray  # (part, dense column): gradients, and the loss last
    rounded: np.ndarray  # the slopes in float32

    @classmethod
    def of(cls, X: Features, rows: DevianceTerms, threaded: bool) -> Workspace:
        n_rows, n_dense = len(rows.y), len(X.dense)
        n_parts = min(max(n_rows // (4 * BLOCK), 1), MAX_PARTS)
        return cls(
            X,
            rows,
            _evaluate_rows(threaded),
            _write_gradient(threaded),
            np.zeros(n_dense + len(X.start), np.int64),
            np.zeros((n_parts, n_dense + 16)),  # padded, so that threads share no cache line
            np.zeros(n_rows if n_dense else 0, np.float32),
        )


_BY_ROWS = Tuple([FEATURES, DEVIANCE_TERMS, MATRIX, INDICES, INDICES, INDICES, VECTOR])
_BY_COLUMNS = Tuple(
    [FEATURES, VECTOR, float32[::1], INDICES, int64, VECTOR, float64, float64, VECTOR]
)


@helper
def evaluate(D: Workspace, members: np.ndarray, coef: np.ndarray, grad: np.ndarray) -> float:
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
    arguments = D.X, D.rows, D.partial, dense, dense[:n_nonzero], sparse, coef
    run(D.row_task, len(D.partial), _BY_ROWS, arguments)
    write_gradient(D, sparse, grad, grad, 0.0, 0.0)
    loss = 0.0
    for j in dense:
        grad[j] = 0.0
    for part in range(len(D.partial)):
        loss += D.partial[part, -1]
        for j in dense:
            grad[j] += D.partial[part, j]
    return loss


@task(_BY_ROWS)
def _evaluate_rows(first: int, last: int, arguments: Any) -> None:
    """One pass over these parts of the rows. The slopes' vector first holds the log means."""
    X, rows, partial, dense, nonzero, sparse, coef = arguments[0]
    eta, n_rows, n_parts = rows.slope, rows.y.size, len(partial)
    low, high = n_rows * first // n_parts, n_rows * last // n_parts
    for i in range(np.uint64(low), np.uint64(high)):
        eta[i] = rows.offset[i]
    for j in sparse:
        (where, values), factor = sparse_entries(X, j), coef[j]
        if factor != 0:
            begin = np.searchsorted(where, low) if low else 0
            end = np.searchsorted(where, high) if high < n_rows else where.size
            for k in range(np.uint64(begin), np.uint64(end)):
                eta[where[k]] += factor * values[k]
    for part in range(first, last):
        sums, end = partial[part], n_rows * (part + 1) // n_parts
        sums[-1] = 0.0
        for j in dense:
            sums[j] = 0.0
        for start in range(n_rows * part // n_parts, end, BLOCK):
            stop = min(start + BLOCK, end)
            add_products(X, nonzero, coef, start, eta[start:stop])
            sums[-1] += total_loss(rows, start, stop, first)
            add_dots(X, dense, rows.slope[start:stop], start, sums)


@helper
def screen(
    D: Workspace, position: np.ndarray, lasso: np.ndarray, strength: float, grad: np.ndarray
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
    write_gradient(D, D.chosen[:size], grad, lasso, strength, error)


@helper
def write_gradient(
    D: Workspace,
    columns: np.ndarray,
    grad: np.ndarray,
    lasso: np.ndarray,
    strength: float,
    error: float,
) -> None:
    """Write the gradient of these columns: exactly, unless `strength` is above 0 as in `screen`."""
    values = (D.X.dense.size + 4 * D.X.values.size) * columns.size // grad.size
    n_parts = min(values // _VALUES_PER_PART + (columns.size > 0), MAX_PARTS)
    arguments = D.X, D.rows.slope, D.rounded, columns, n_parts, lasso, strength, error, grad
    run(D.column_task, n_parts, _BY_COLUMNS, arguments)


@task(_BY_COLUMNS)
def _write_gradient(first: int, last: int, arguments: Any) -> None:
    X, slope, rounded, columns, n_parts, lasso, strength, error, grad = arguments[0]
    for j in columns[columns.size * first // n_parts : columns.size * last // n_parts]:
        if j <= len(X.dense) and strength > 0:
            total, step = 0.0, X.sketch_step[j - 1]
            for start in range(0, rounded.size, BLOCK):
                x, v = X.sketch[j - 1, start : start + BLOCK], rounded[start:]
                part = np.float32(0)
                for i in range(x.size):
                    part += np.float32(x[i]) * v[i]
                total += float(part)
            grad[j] = step * total
            if abs(grad[j]) + step * error < strength * lasso[j]:
                continue
        grad[j] = dot(X, j, slope)
