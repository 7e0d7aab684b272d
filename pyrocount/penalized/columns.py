"""The standardised columns of a design, stored column by column, and loops over subsets of them.

Column 0 is the intercept. The dense columns follow, centred and scaled, then the sparse ones,
which are only scaled.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numba
import numpy as np

from pyrocount.design import DesignMatrix
from pyrocount.numerics.simd.kernel import cached

# No loop of the solver allocates, so none needs numba's reference counts, which cost as much
# as a short dot product.
OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
    "_nrt": False,
}
_NO_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
jit = cached(numba.njit, nogil=True, no_cfunc_wrapper=True, **OPTIONS)
helper = numba.njit(**OPTIONS, **_NO_WRAPPERS)
"""For functions that only compiled code may call. Without wrappers they compile much faster."""

BLOCK = 1024
"""Rows at a time: a block is read from memory once and then used from the cache."""

SKETCH_RANGE = 32767


class Columns(NamedTuple):
    ones: np.ndarray  # one block of the intercept
    dense: np.ndarray  # (column, row)
    sketch: np.ndarray  # `dense` rounded to int16, for screening at a quarter of the traffic
    sketch_step: np.ndarray  # what 1 in the sketch stands for
    start: np.ndarray  # the sparse columns as CSC
    rows: np.ndarray
    values: np.ndarray


class Scaling(NamedTuple):
    """Column j + 1 of the solver is ``(X[:, order[j]] − shift[j]) / sd[j]``."""

    order: np.ndarray
    shift: np.ndarray
    sd: np.ndarray
    constant: np.ndarray


def standardize(matrix: DesignMatrix, weights: np.ndarray) -> tuple[Columns, Scaling]:
    """Rearrange `matrix`, whose dense columns are overwritten."""
    n_rows, n_columns = matrix.shape
    mean, variance = matrix.moments(weights)
    if not np.isfinite(variance).all():
        column = np.flatnonzero(~np.isfinite(variance))[0]
        raise ValueError(f"Column {column} of X is too large to be squared. Rescale it.")
    dense, dense_order = matrix.dense, matrix.dense_columns
    stored = matrix.stored_part().tocsc()
    sparse_order = np.setdiff1d(np.arange(n_columns), dense_order)
    # A nearly full column is smaller when dense, and needs centring to be told from the intercept.
    full = np.diff(stored.indptr)[sparse_order] > n_rows * 2 / 3
    if full.any():
        dense = np.concatenate([dense, stored[:, sparse_order[full]].T.toarray()])
        dense_order = np.concatenate([dense_order, sparse_order[full]])
        sparse_order = sparse_order[~full]
    if len(dense_order):
        stored = stored[:, sparse_order]
    order = np.concatenate([dense_order, sparse_order])
    constant = variance[order] == 0
    sd = np.sqrt(np.where(constant, 1.0, variance[order]))
    shift = np.concatenate([mean[dense_order], np.zeros(len(sparse_order))])
    X = Columns(
        np.ones(BLOCK),
        np.ascontiguousarray(dense),
        np.empty(dense.shape, np.int16),
        np.empty(len(dense)),
        stored.indptr.astype(np.uint64),
        stored.indices.astype(np.int32, copy=False).view(np.uint32),
        stored.data,
    )
    _rescale(X, shift, sd)
    return X, Scaling(order, shift, sd, constant)


@jit
def _rescale(X: Columns, shift: np.ndarray, sd: np.ndarray) -> None:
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
        for k in range(X.start[j], X.start[j + 1]):
            X.values[k] /= sd[len(X.dense) + j]


@numba.njit(inline="always")
def dense_rows(X: Columns, j: int, start: int, stop: int) -> np.ndarray:
    """At most a block of a dense column or of the intercept."""
    return X.ones[: stop - start] if j == 0 else X.dense[j - 1, start:stop]


@numba.njit(inline="always")
def sparse_entries(X: Columns, j: int) -> tuple[np.ndarray, np.ndarray]:
    first, last = X.start[j - len(X.dense) - 1], X.start[j - len(X.dense)]
    return X.rows[first:last], X.values[first:last]


@helper
def inner(a: np.ndarray, b: np.ndarray, size: int) -> float:
    total = 0.0
    for i in range(size):
        total += a[i] * b[i]
    return total


@helper
def dot(X: Columns, j: int, v: np.ndarray) -> float:
    """Column j > 0 times `v`."""
    if j <= len(X.dense):
        return inner(X.dense[j - 1], v, v.size)
    rows, values = sparse_entries(X, j)
    total = 0.0
    for k in range(rows.size):
        total += values[k] * v[rows[k]]
    return total


@helper
def add_weighted(X: Columns, j: int, w: np.ndarray, v: np.ndarray) -> None:
    """Add `w` times column j to `v`."""
    if j <= len(X.dense):
        for i in range(v.size):
            v[i] += w[i] * X.dense[j - 1, i] if j else w[i]
    else:
        rows, values = sparse_entries(X, j)
        for k in range(rows.size):
            v[rows[k]] += w[rows[k]] * values[k]


@numba.njit(inline="always")
def _four(X: Columns, chosen: np.ndarray, at: int, start: int, stop: int) -> tuple:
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
    X: Columns, chosen: np.ndarray, coef: np.ndarray, start: int, out: np.ndarray
) -> None:
    """Add the `chosen` dense columns times their `coef`, from row `start` on, to `out`."""
    for at in range(0, chosen.size, 4):
        x0, x1, x2, x3 = _four(X, chosen, at, start, start + out.size)
        left = chosen.size - at
        c0 = coef[chosen[at]]
        c1 = coef[chosen[at + 1]] if left > 1 else 0.0
        c2 = coef[chosen[at + 2]] if left > 2 else 0.0
        c3 = coef[chosen[at + 3]] if left > 3 else 0.0
        for i in range(out.size):
            out[i] += c0 * x0[i] + c1 * x1[i] + c2 * x2[i] + c3 * x3[i]


@helper
def add_dots(X: Columns, chosen: np.ndarray, v: np.ndarray, start: int, out: np.ndarray) -> None:
    """Add each `chosen` dense column, from row `start` on, times `v` to its entry of `out`."""
    for at in range(0, chosen.size, 4):
        x0, x1, x2, x3 = _four(X, chosen, at, start, start + v.size)
        s0 = s1 = s2 = s3 = 0.0
        for i in range(v.size):
            s0 += x0[i] * v[i]
            s1 += x1[i] * v[i]
            s2 += x2[i] * v[i]
            s3 += x3[i] * v[i]
        sums = s0, s1, s2, s3
        for k in range(min(4, chosen.size - at)):
            out[chosen[at + k]] += sums[k]


@helper
def _tile(X: Columns, chosen: np.ndarray, at: int, start: int, stop: int, v: np.ndarray) -> tuple:
    """Four columns times the four rows of `v`, with all sixteen sums in registers."""
    x0, x1, x2, x3 = _four(X, chosen, at, start, stop)
    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = c0 = c1 = c2 = c3 = d0 = d1 = d2 = d3 = 0.0
    for i in range(stop - start):
        a, b, c, d = v[0, i], v[1, i], v[2, i], v[3, i]
        a0, a1, a2, a3 = a0 + a * x0[i], a1 + a * x1[i], a2 + a * x2[i], a3 + a * x3[i]
        b0, b1, b2, b3 = b0 + b * x0[i], b1 + b * x1[i], b2 + b * x2[i], b3 + b * x3[i]
        c0, c1, c2, c3 = c0 + c * x0[i], c1 + c * x1[i], c2 + c * x2[i], c3 + c * x3[i]
        d0, d1, d2, d3 = d0 + d * x0[i], d1 + d * x1[i], d2 + d * x2[i], d3 + d * x3[i]
    return a0, a1, a2, a3, b0, b1, b2, b3, c0, c1, c2, c3, d0, d1, d2, d3


@helper
def add_dense_gram(
    X: Columns,
    chosen: np.ndarray,
    first: int,
    position: np.ndarray,
    w: np.ndarray,
    scratch: np.ndarray,
    gram: np.ndarray,
) -> None:
    """Add the weighted products of ``chosen[first:]`` with earlier `chosen` columns to `gram`.

    Only the lower triangle is written, at each column's `position`. `scratch` is (4, BLOCK).
    """
    for start in range(0, w.size, BLOCK):
        stop = min(start + BLOCK, w.size)
        weights = w[start:stop]
        for row in range(first, chosen.size, 4):
            n_rows = min(4, chosen.size - row)
            for a in range(n_rows):
                x = dense_rows(X, chosen[row + a], start, stop)
                for i in range(x.size):
                    scratch[a, i] = weights[i] * x[i]
            for at in range(0, row + n_rows, 4):
                sums = _tile(X, chosen, at, start, stop, scratch)
                for a in range(n_rows):
                    out = gram[position[chosen[row + a]]]
                    for b in range(min(4, row + a + 1 - at)):
                        out[position[chosen[at + b]]] += sums[4 * a + b]
