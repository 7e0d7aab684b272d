"""The standardised columns of a design, stored column by column, and loops over subsets of them.

Column 0 is the intercept. The dense columns follow, centred and scaled, then the sparse ones,
which are only scaled.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba.core import types

from pyrocount.design import DesignMatrix
from pyrocount.kernels.compiling import helper
from pyrocount.penalized.tasks import MATRIX, VECTOR, inline, jit, pasted

BLOCK = 1024
"""Rows at a time: a block is read from memory once and then used from the cache."""

SKETCH_RANGE = 32767


class Features(NamedTuple):
    ones: np.ndarray  # one block of the intercept
    dense: np.ndarray  # (column, row)
    sketch: np.ndarray  # `dense` rounded to int16, for screening at a quarter of the traffic
    sketch_step: np.ndarray  # what 1 in the sketch stands for
    start: np.ndarray  # the sparse columns as CSC
    rows: np.ndarray
    values: np.ndarray


_SPARSE = types.uint64[::1], types.uint32[::1], VECTOR
FEATURES = types.NamedTuple([VECTOR, MATRIX, types.int16[:, ::1], VECTOR, *_SPARSE], Features)


class Scaling(NamedTuple):
    """Column j + 1 of the solver is ``(X[:, order[j]] − shift[j]) / sd[j]``."""

    order: np.ndarray
    shift: np.ndarray
    sd: np.ndarray
    constant: np.ndarray


def standardize(
    matrix: DesignMatrix, weights: np.ndarray, intercept: bool
) -> tuple[Features, Scaling]:
    """Rearrange `matrix`, whose dense columns are overwritten."""
    n_rows, n_columns = matrix.shape
    mean, variance = matrix.moments(weights)
    if not np.isfinite(variance).all():
        column = np.flatnonzero(~np.isfinite(variance))[0]
        raise ValueError(f"Column {column} of X is too large to be squared. Rescale it.")
    dense, order = matrix.dense, matrix.dense_columns
    start, rows, values = np.zeros(1), np.empty(0, np.int32), np.empty(0)
    if len(dense) < n_columns:
        stored = matrix.stored_part().tocsc()
        counts, is_sparse = np.diff(stored.indptr), np.ones(n_columns, bool)
        # A nearly full column is smaller when dense, and is told from the intercept by centring.
        if len(full := np.flatnonzero(counts > n_rows * 2 / 3)):
            dense, order = np.concatenate([dense, stored[:, full].T.toarray()]), np.r_[order, full]
        is_sparse[order] = False
        stored = stored[:, is_sparse] if len(full) else stored
        order = np.concatenate([order, np.flatnonzero(is_sparse)])
        start = np.concatenate([start, np.cumsum(counts[is_sparse])])
        rows, values = stored.indices.astype(np.int32, copy=False), stored.data
    if not intercept:  # nothing is centred, and a constant column has a use
        mean, variance = np.zeros(n_columns), np.where(variance == 0, mean**2, variance)
    constant, shift = variance[order] == 0, mean[order]
    sd = np.sqrt(np.where(constant, 1.0, variance[order]))
    shift[len(dense) :] = 0.0
    X = scaled_features(dense, start.astype(np.uint64), rows.view(np.uint32), values, shift, sd)
    return X, Scaling(order, shift, sd, constant)


def scaled_features(
    dense: np.ndarray,
    start: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    shift: np.ndarray,
    sd: np.ndarray,
) -> Features:
    """Shift and scale `dense` and `values` in place, and add the sketch."""
    sketch = np.empty(dense.shape, np.int16), np.empty(len(dense))
    X = Features(np.ones(BLOCK), np.ascontiguousarray(dense), *sketch, start, rows, values)
    _rescale(X, shift, sd)
    return X


@jit
def _rescale(X: Features, shift: np.ndarray, sd: np.ndarray) -> None:
    for j in range(len(X.dense)):
        x, sketch, center, factor = X.dense[j], X.sketch[j], shift[j], 1 / sd[j]
        largest = 0  # an integer maximum is vectorised
        for i in range(x.size):
            x[i] = (x[i] - center) * factor
            largest = max(largest, int(min(abs(x[i]), 1e18)))
        X.sketch_step[j] = (largest + 1) / SKETCH_RANGE if largest < 1e18 else np.inf
        factor = 1 / X.sketch_step[j]
        for i in range(x.size):
            sketch[i] = np.int32(np.rint(x[i] * factor))
    for j in range(X.start.size - 1):
        factor = 1 / sd[len(X.dense) + j]
        for k in range(X.start[j], X.start[j + 1]):
            X.values[k] *= factor


@pasted  # with no reference counts, a call could not return an array
def dense_rows(X: Features, j: int, start: int, stop: int) -> np.ndarray:
    """At most a block of a dense column or of the intercept."""
    return X.ones[: stop - start] if j == 0 else X.dense[j - 1, start:stop]


@inline
def sparse_entries(X: Features, j: int) -> tuple[np.ndarray, np.ndarray]:
    first, last = X.start[j - len(X.dense) - 1], X.start[j - len(X.dense)]
    return X.rows[first:last], X.values[first:last]


@inline
def inner(a: np.ndarray, b: np.ndarray, size: int) -> float:
    total = 0.0
    for i in range(size):
        total += a[i] * b[i]
    return total


@inline
def dot(X: Features, j: int, v: np.ndarray) -> float:
    """Column j > 0 times `v`."""
    if j <= len(X.dense):
        return inner(X.dense[j - 1], v, v.size)
    rows, values = sparse_entries(X, j)
    total = 0.0
    for k in range(rows.size):
        total += values[k] * v[rows[k]]
    return total


@inline
def four_columns(X: Features, chosen: np.ndarray, at: int, start: int, stop: int) -> tuple:
    """Rows of the dense columns ``chosen[at:at + 4]``; past the end, the last one again."""
    last = chosen.size - 1
    return (
        dense_rows(X, chosen[at], start, stop),
        dense_rows(X, chosen[min(at + 1, last)], start, stop),
        dense_rows(X, chosen[min(at + 2, last)], start, stop),
        dense_rows(X, chosen[min(at + 3, last)], start, stop),
    )


@helper
def add_products(
    X: Features, chosen: np.ndarray, coef: np.ndarray, start: int, out: np.ndarray
) -> None:
    """Add the `chosen` dense columns times their `coef`, from row `start` on, to `out`."""
    for at in range(0, chosen.size, 4):
        x0, x1, x2, x3 = four_columns(X, chosen, at, start, start + out.size)
        left = chosen.size - at
        c0 = coef[chosen[at]]
        c1 = coef[chosen[at + 1]] if left > 1 else 0.0
        c2 = coef[chosen[at + 2]] if left > 2 else 0.0
        c3 = coef[chosen[at + 3]] if left > 3 else 0.0
        for i in range(out.size):
            out[i] += c0 * x0[i] + c1 * x1[i] + c2 * x2[i] + c3 * x3[i]


@helper
def add_dots(X: Features, chosen: np.ndarray, v: np.ndarray, start: int, out: np.ndarray) -> None:
    """Add each `chosen` dense column, from row `start` on, times `v` to its entry of `out`."""
    for at in range(0, chosen.size, 4):
        x0, x1, x2, x3 = four_columns(X, chosen, at, start, start + v.size)
        s0 = s1 = s2 = s3 = 0.0
        for i in range(v.size):
            s0 += x0[i] * v[i]
            s1 += x1[i] * v[i]
            s2 += x2[i] * v[i]
            s3 += x3[i] * v[i]
        sums = s0, s1, s2, s3
        for k in range(min(4, chosen.size - at)):
            out[chosen[at + k]] += sums[k]
