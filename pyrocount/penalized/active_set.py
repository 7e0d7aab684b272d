"""The penalised Newton step, solved exactly from a Gram matrix by an active-set method.

The Cholesky factor of the free columns is updated as they come and go, and is kept from one
step and one λ to the next. Everything here is indexed by position in the working set.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pyrocount.kernels.compiling import helper
from pyrocount.penalized.features import inner
from pyrocount.penalized.step import clip, descent, is_inside, segment
from pyrocount.penalized.tasks import inline, pasted

# Added to the Hessian only, so it keeps duplicate columns solvable and moves no solution.
_RELATIVE_DAMPING, _ABSOLUTE_DAMPING = 1e-11, 1e-15


class Quadratic(NamedTuple):
    """min over x of  linear·x + x'(gram + diag(ridge))x/2 + Σ lasso·|x|, within the bounds."""

    gram: np.ndarray
    factor: np.ndarray  # lower triangular, of the free columns in the order of `free`
    free: np.ndarray
    n_free: np.ndarray  # one number
    is_free: np.ndarray
    ridge: np.ndarray  # as it stands in `factor`
    lasso: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    grad: np.ndarray  # of the smooth part, at `x`
    x: np.ndarray
    sign: np.ndarray
    change: np.ndarray
    step: np.ndarray
    rotations: np.ndarray

    @classmethod
    def with_room(cls, size: int) -> Quadratic:
        matrices = np.empty((size, size)), np.empty((size, size))
        indices = np.empty(size, np.int64), np.zeros(1, np.int64), np.zeros(size, np.uint8)
        return cls._make([*matrices, *indices, *np.zeros((9, size)), np.empty((size, 2))])


@helper
def release_all(Q: Quadratic) -> None:
    """Forget the factor, as is needed after a change of `gram` or `ridge`."""
    Q.n_free[0] = 0
    for at in range(Q.is_free.size):
        Q.is_free[at] = False


@inline
def _list(Q: Quadratic, at: int) -> None:
    Q.free[Q.n_free[0]], Q.is_free[at] = at, True
    Q.n_free[0] += 1


@helper
def _extend_factor(Q: Quadratic, first: int) -> None:
    """Factor the free columns from the `first` on. Four share each reading of an earlier row."""
    factor, free, last = Q.factor, Q.free, Q.n_free[0] - 1
    for a in range(first, last + 1, 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        for k in range(np.uint64(a)):
            sa = sb = sc = sd = 0.0
            for m in range(k):
                sa, sb = sa + factor[a, m] * factor[k, m], sb + factor[b, m] * factor[k, m]
                sc, sd = sc + factor[c, m] * factor[k, m], sd + factor[d, m] * factor[k, m]
            for new, total in (a, sa), (b, sb), (c, sc), (d, sd):
                factor[new, k] = (Q.gram[free[new], free[k]] - total) / factor[k, k]
        for new in range(a, d + 1):
            row, at = factor[new], free[new]
            for k in range(a, new):
                row[k] = (Q.gram[at, free[k]] - inner(factor[k], row, k)) / factor[k, k]
            damping = _RELATIVE_DAMPING * Q.gram[at, at] + _ABSOLUTE_DAMPING
            row[new] = np.sqrt(
                max(Q.gram[at, at] - inner(row, row, new) + Q.ridge[at], 0) + damping
            )


@helper
def _remove(Q: Quadratic, gone: int) -> None:
    """Delete a row of the factor, and rotate the rows below it back into a triangle."""
    Q.is_free[Q.free[gone]] = False
    Q.n_free[0] -= 1
    for k in range(gone, Q.n_free[0]):
        Q.free[k] = Q.free[k + 1]
        source, row = Q.factor[k + 1], Q.factor[k]
        for m in range(gone):
            row[m] = source[m]
        carried = source[gone]
        for m in range(np.uint64(gone), np.uint64(k)):
            cos, sin, value = Q.rotations[m, 0], Q.rotations[m, 1], source[m + np.uint64(1)]
            row[m], carried = cos * carried + sin * value, cos * value - sin * carried
        row[k] = np.sqrt(carried * carried + source[k + 1] * source[k + 1])
        Q.rotations[k, 0], Q.rotations[k, 1] = carried / row[k], source[k + 1] / row[k]


@helper
def _solve(factor: np.ndarray, size: int, b: np.ndarray) -> None:
    for k in range(size):
        b[k] = (b[k] - inner(factor[k], b, k)) / factor[k, k]
    for k in range(size - 1, -1, -1):
        row = factor[k]
        b[k] = value = b[k] / row[k]
        for m in range(k):
            b[m] -= value * row[m]


@pasted
def minimize(Q: Quadratic, size: int, slack: float) -> None:
    """Move ``Q.x[:size]`` to the minimum. A column enters if it beats its penalty by `slack`."""
    x, grad, sign, lasso, step = Q.x, Q.grad, Q.sign, Q.lasso, Q.step
    lower, upper = Q.lower, Q.upper
    for k in range(Q.n_free[0] - 1, -1, -1):
        at = Q.free[k]
        if not is_inside(x[at], lasso[at], lower[at], upper[at]):
            _remove(Q, k)
    n_free = Q.n_free[0]
    for at in range(size):
        sign[at], Q.change[at] = (x[at] > 0) - (x[at] < 0), 0.0
        if not Q.is_free[at] and is_inside(x[at], lasso[at], lower[at], upper[at]):
            _list(Q, at)

    for _ in range(20 + 5 * size):
        _extend_factor(Q, n_free)
        n_free = Q.n_free[0]
        for k in range(n_free):
            step[k] = -grad[Q.free[k]] - lasso[Q.free[k]] * sign[Q.free[k]]
        _solve(Q.factor, n_free, step)
        length, blocking, end = 1.0, n_free, 0.0
        for k in range(n_free):
            at = Q.free[k]
            low, high = segment(sign[at], lasso[at], lower[at], upper[at])
            reached = x[at] + length * step[k]
            if reached < low or reached > high:
                end = clip(reached, low, high)
                length, blocking = max((end - x[at]) / step[k], 0.0), k
        for k in range(n_free):
            at = Q.free[k]
            Q.change[at] = length * step[k]
            x[at] += Q.change[at]
            grad[at] -= length * (grad[at] + lasso[at] * sign[at])
        for at in range(size):
            if length > 0 and not Q.is_free[at]:
                grad[at] += inner(Q.gram[at], Q.change, size)
        if blocking < n_free:
            x[Q.free[blocking]], Q.change[Q.free[blocking]] = end, 0.0
            _remove(Q, blocking)
            continue
        for at in range(size):
            if Q.is_free[at]:
                continue
            fall = descent(grad[at], x[at], lasso[at], lower[at], upper[at])
            if abs(fall) > slack:
                sign[at] = np.copysign(1.0, x[at] if x[at] != 0 else fall)
                _list(Q, at)
        if Q.n_free[0] == n_free:
            return
    _extend_factor(Q, n_free)
