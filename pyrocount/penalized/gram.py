"""The penalised Newton step from a Gram matrix, which grows with the working set."""

from __future__ import annotations

from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core.types import Tuple, float64, int64

from pyrocount.kernels.compiling import helper
from pyrocount.penalized import active_set
from pyrocount.penalized.active_set import Quadratic
from pyrocount.penalized.features import (
    BLOCK,
    FEATURES,
    Features,
    dense_rows,
    dot,
    four_columns,
    inner,
    sparse_entries,
)
from pyrocount.penalized.step import STEP
from pyrocount.penalized.tasks import (
    INDICES,
    MATRIX,
    MAX_PARTS,
    VECTOR,
    Task,
    run,
    task,
)

_PRODUCTS_PER_PART = 1 << 19  # less is not worth waking a thread for
_RIDGE_DRIFT = 0.3


class Gram(NamedTuple):
    """Room for the steps on a working set of some size."""

    step: Task
    multiply: Task
    Q: Quadratic
    dense: np.ndarray  # the dense members
    weights: np.ndarray  # per row: the curvature that the matrix was made with
    spare: np.ndarray  # per row: zeros
    scratch: np.ndarray  # four blocks for each thread

    @classmethod
    def with_room(cls, size: int, n_rows: int, threaded: bool) -> Gram:
        tasks = Task(), Task()
        if size:
            tasks = _step(), _multiply_dense(threaded)
        rows, scratch = np.zeros((2, n_rows)), np.empty((4 * MAX_PARTS, min(n_rows, BLOCK + 8)))
        dense = np.empty(size, np.int64)
        return cls._make([*tasks, Quadratic.with_room(size), dense, *rows, scratch])


NO_GRAM = Gram.with_room(0, 0, False)
GRAM_STEP = Tuple([FEATURES, numba.typeof(NO_GRAM), STEP, INDICES, *[VECTOR] * 2, int64, float64])
_MULTIPLY = Tuple([FEATURES, INDICES, int64, int64, INDICES, VECTOR, MATRIX, MATRIX])


@task(GRAM_STEP)
def _step(_first: int, _last: int, arguments: Any) -> None:
    """Move `x` from the current solution to the model's minimum.

    The matrix covers the first `known` members; for none, it is made afresh from `curvature`. The
    factor is made afresh once its ridge term is out of date by more than `_RIDGE_DRIFT`.
    """
    X, G, S, position, curvature, x, known, slack = arguments[0]
    Q, size, outdated = G.Q, S.members.size, known == 0
    for i in range(curvature.size if known == 0 else 0):
        G.weights[i] = curvature[i]
    if known < size:
        _extend(X, G, S.members, position, known)
    for k in range(0 if outdated else Q.n_free[0]):
        ridge = S.ridge[S.members[Q.free[k]]]
        outdated |= abs(Q.ridge[Q.free[k]] - ridge) > _RIDGE_DRIFT * ridge
    if outdated:
        active_set.release_all(Q)
    shifted = False
    for at in range(size):
        j = S.members[at]
        Q.x[at], Q.lasso[at], Q.change[at] = x[j], S.lasso[j], x[j] - S.anchor[j]
        Q.lower[at], Q.upper[at] = S.lower[j], S.upper[j]
        shifted |= x[j] != S.anchor[j]
        if not Q.is_free[at]:
            Q.ridge[at] = S.ridge[j]
    for at in range(size):
        j = S.members[at]
        Q.grad[at] = S.grad[j] + S.ridge[j] * S.anchor[j] + Q.ridge[at] * Q.change[at]
        if shifted:
            Q.grad[at] += inner(Q.gram[at], Q.change, size)
    active_set.minimize(Q, size, slack)
    for at in range(size):
        x[S.members[at]] = Q.x[at]


@helper
def _extend(X: Features, G: Gram, members: np.ndarray, position: np.ndarray, known: int) -> None:
    """Fill in the rows and columns of ``members[known:]``."""
    gram, w, spare, n_dense, n_old = G.Q.gram, G.weights, G.spare, 0, 0
    for at in range(members.size):
        if members[at] <= len(X.dense):
            G.dense[n_dense] = members[at]
            n_dense += 1
            n_old += at < known
        for other in range(at + 1 if at >= known else 0):
            gram[at, other] = 0.0
    n_parts = min(
        (n_dense - n_old) * (n_dense + n_old) * w.size // (2 * _PRODUCTS_PER_PART) + 1, MAX_PARTS
    )
    arguments = X, G.dense[:n_dense], n_old, n_parts, position, w, G.scratch, gram
    run(G.multiply, n_parts, _MULTIPLY, arguments)

    # The products with sparse columns: spread out each member, and read it at their rows.
    for at in range(members.size if n_dense < members.size else 0):
        j = members[at]
        if j <= len(X.dense):
            for i in range(w.size):
                spare[i] = w[i] * X.dense[j - 1, i] if j else w[i]
            for other in range(known if at < known else 0, members.size):
                if members[other] > len(X.dense):
                    gram[max(at, other), min(at, other)] = dot(X, members[other], spare)
            for i in range(w.size):
                spare[i] = 0.0
        elif at >= known:
            rows, values = sparse_entries(X, j)
            for k in range(rows.size):
                spare[rows[k]] = w[rows[k]] * values[k]
            for other in range(at + 1):
                if members[other] > len(X.dense):
                    gram[at, other] = dot(X, members[other], spare)
            for i in rows:
                spare[i] = 0.0
    for at in range(known, members.size):
        for other in range(at):
            gram[other, at] = gram[at, other]


@task(_MULTIPLY)
def _multiply_dense(first: int, last: int, arguments: Any) -> None:
    """Add the weighted products of ``dense[n_old:]`` with earlier `dense` columns to `gram`.

    Only the lower triangle is written, at each column's `position`. Parts have equal areas of it.
    """
    X, dense, n_old, n_parts, position, w, scratch, gram = arguments[0]
    v, area = scratch[4 * first :], (dense.size - n_old) * (dense.size + n_old)
    block = BLOCK if dense.size < 100 else BLOCK // 4  # so that it stays in the cache
    for start in range(0, w.size, block):
        weights = w[start : start + block]
        stop = start + weights.size
        for row in range(n_old, dense.size, 4):
            if not first <= (row - n_old) * (row + n_old) * n_parts // area < last:
                continue
            for a in range(4):
                x = dense_rows(X, dense[min(row + a, dense.size - 1)], start, stop)
                for i in range(x.size):
                    v[a, i] = weights[i] * x[i]
            n_rows = min(4, dense.size - row)
            for at in range(0, row + n_rows, 4):
                sums = _tile(four_columns(X, dense, at, start, stop), v)
                for a in range(n_rows):
                    out = gram[position[dense[row + a]]]
                    for b in range(min(4, row + a + 1 - at)):
                        out[position[dense[at + b]]] += sums[4 * a + b]


@helper
def _tile(columns: tuple, v: np.ndarray) -> tuple:
    """Four columns times the first four rows of `v`, with all sixteen sums in registers."""
    x0, x1, x2, x3 = columns
    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = c0 = c1 = c2 = c3 = d0 = d1 = d2 = d3 = 0.0
    for i in range(x0.size):
        a, b, c, d, p, q, r, s = v[0, i], v[1, i], v[2, i], v[3, i], x0[i], x1[i], x2[i], x3[i]
        a0, a1, a2, a3 = a0 + a * p, a1 + a * q, a2 + a * r, a3 + a * s
        b0, b1, b2, b3 = b0 + b * p, b1 + b * q, b2 + b * r, b3 + b * s
        c0, c1, c2, c3 = c0 + c * p, c1 + c * q, c2 + c * r, c3 + c * s
        d0, d1, d2, d3 = d0 + d * p, d1 + d * q, d2 + d * r, d3 + d * s
    return a0, a1, a2, a3, b0, b1, b2, b3, c0, c1, c2, c3, d0, d1, d2, d3
