"""The penalised Newton step by coordinate descent, for working sets too large for a Gram matrix.

The intercept is kept at its optimum throughout, which centres sparse columns without filling them.
Where correlated columns slow the sweeps, conjugate gradients move the nonzero coefficients
together. Vectors over rows are float32, so that they stay in the cache: they describe only the
step, and the next exact gradient corrects its rounding.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core.types import Tuple, float64, uint8

from pyrocount.kernels.compiling import helper
from pyrocount.penalized.features import FEATURES, Features, sparse_entries
from pyrocount.penalized.step import (
    STEP,
    Step,
    clip,
    is_inside,
    segment,
    worst_violation,
)
from pyrocount.penalized.tasks import VECTOR, Task, inline, task

_MAX_SWEEPS = 300
_MAX_CONJUGATE_STEPS = 60
_SLOW_RATE = 0.6


class CoordinateDescent(NamedTuple):
    """With w the loss's curvature in each row, the model's Hessian is Z'Z for Z = √w·X."""

    step: Task
    root: np.ndarray  # √w
    values: np.ndarray  # the stored values of Z's sparse columns
    moved: np.ndarray  # Z @ step
    probe: np.ndarray  # Z @ direction
    sums: np.ndarray  # per column: Σ w·x
    curvature: np.ndarray  # per column: Σ w·(x − its weighted mean)², or 0 if not yet known
    residual: np.ndarray
    direction: np.ndarray
    total: np.ndarray
    passes: np.ndarray  # one number: over the columns, in the latest step

    @classmethod
    def with_room(cls, slope: np.ndarray, n_columns: int, n_values: int) -> CoordinateDescent:
        """`moved` and `probe` borrow the memory of `slope`, which is rewritten after each step."""
        kept = np.empty(len(slope), np.float32), np.empty(n_values, np.float32)
        short = *kept, *slope.view(np.float32).reshape(2, len(slope))
        step = _descend() if n_columns else Task()
        return cls._make([step, *short, *np.zeros((5, n_columns)), np.zeros(1, np.int64)])


NO_DESCENT = CoordinateDescent.with_room(np.empty(0), 0, 0)
SWEEP_STEP = Tuple([FEATURES, numba.typeof(NO_DESCENT), STEP, VECTOR, VECTOR, uint8, float64])


@inline
def _weighted_entries(X: Features, C: CoordinateDescent, j: int) -> tuple[np.ndarray, np.ndarray]:
    return sparse_entries(X, j)[0], C.values[X.start[j - len(X.dense) - 1] :]


@helper
def _weigh(X: Features, C: CoordinateDescent, w: np.ndarray, S: Step, fresh: bool) -> None:
    """Prepare new members for sweeps; if `fresh`, all of them, with the weights `w`."""
    root = C.root
    if fresh:
        total = 0.0
        for i in range(w.size):
            root[i] = np.sqrt(max(w[i], 0.0))
            total += w[i]
        for j in range(C.curvature.size):
            C.curvature[j] = 0.0
        C.sums[0] = total if S.upper[0] > 0 else np.inf  # infinite curvature holds it at 0
    for j in S.members[1:]:
        if C.curvature[j] > 0:
            continue
        linear, square = 0.0, 0.0
        if j <= len(X.dense):
            x = X.dense[j - 1]
            for i in range(x.size):
                value = root[i] * x[i]
                linear += value * root[i]
                square += value * value
        else:
            (rows, z), x = _weighted_entries(X, C, j), sparse_entries(X, j)[1]
            for k in range(rows.size):
                z[k] = value = root[rows[k]] * x[k]
                linear += value * root[rows[k]]
                square += value * value
        C.sums[j] = linear
        C.curvature[j] = max(square - linear * linear / C.sums[0], 1e-6 * square) + 1e-15


@inline
def _dot(X: Features, C: CoordinateDescent, j: int, v: np.ndarray) -> float:
    """Z's column j times `v`."""
    total = np.float32(0)
    if j <= len(X.dense):
        x = X.dense[j - 1]
        for i in range(x.size):
            total += np.float32(x[i]) * C.root[i] * v[i]
    else:
        rows, z = _weighted_entries(X, C, j)
        for k in range(rows.size):
            total += z[k] * v[rows[k]]
    return float(total)


@inline
def _add(X: Features, C: CoordinateDescent, j: int, factor: np.float32, v: np.ndarray) -> None:
    """Add `factor` times Z's column j to `v`."""
    if j <= len(X.dense):
        x = X.dense[j - 1]
        for i in range(x.size):
            v[i] += factor * C.root[i] * np.float32(x[i])
    else:
        rows, z = _weighted_entries(X, C, j)
        for k in range(rows.size):
            v[rows[k]] += factor * z[k]


@helper
def _probe(X: Features, C: CoordinateDescent, columns: np.ndarray) -> tuple[float, float]:
    """Set `probe` for `direction`; return the intercept's response and the model's curvature."""
    for i in range(C.probe.size):
        C.probe[i] = 0.0
    linear, square = 0.0, 0.0
    for j in columns:
        if C.direction[j] != 0:
            _add(X, C, j, np.float32(C.direction[j]), C.probe)
            linear += C.direction[j] * C.sums[j]
    for i in range(C.probe.size):
        square += np.float64(C.probe[i]) ** 2
    return -linear / C.sums[0], square - linear * linear / C.sums[0]


@inline
def _is_free(S: Step, j: int, x: float) -> bool:
    return is_inside(x, S.lasso[j], S.lower[j], S.upper[j])


@inline
def _stopped(S: Step, j: int, x: float, step: float) -> float:
    """Where a `step` from `x` ends, if it stops at a bound or at the lasso's kink."""
    low, high = segment(x, S.lasso[j], S.lower[j], S.upper[j])
    return clip(x + step, low, high)


@helper
def _sweep(X: Features, C: CoordinateDescent, S: Step, x: np.ndarray, slack: float) -> float:
    """Update each coefficient once; return the largest gradient that was removed."""
    intercept, largest = x[0] - S.anchor[0], 0.0
    for j in S.members[1:]:
        grad = S.grad[j] + _dot(X, C, j, C.moved) + intercept * C.sums[j]
        pull, curvature = C.curvature[j] * x[j] - grad, C.curvature[j] + S.ridge[j]
        excess = abs(pull) - S.lasso[j]
        best = clip(np.copysign(max(excess, 0.0), pull) / curvature, S.lower[j], S.upper[j])
        change = best - x[j]
        if abs(change) * curvature > slack or (change != 0 and not _is_free(S, j, best)):
            x[j] = best
            _add(X, C, j, np.float32(change), C.moved)
            intercept -= change * C.sums[j] / C.sums[0]
            largest = max(largest, abs(change) * curvature)
    x[0] = S.anchor[0] + intercept
    return largest


@helper
def _conjugate(X: Features, C: CoordinateDescent, S: Step, x: np.ndarray, target: float) -> int:
    """Conjugate gradients on the free coefficients, as if their signs were fixed.

    The step is then cut back, with a coefficient stopping at 0 or a bound, until it lowers the
    model. Returns the number of passes over the columns.
    """
    columns, residual, direction = S.members[1:], C.residual, C.direction
    intercept, ratio, previous, passes = x[0] - S.anchor[0], 0.0, np.inf, 0
    for j in columns:
        C.total[j] = direction[j] = residual[j] = 0.0
        if _is_free(S, j, x[j]):
            grad = S.grad[j] + _dot(X, C, j, C.moved) + intercept * C.sums[j]
            residual[j] = -grad - S.ridge[j] * x[j] - np.copysign(S.lasso[j], x[j])
    while passes < _MAX_CONJUGATE_STEPS:
        size, largest, crossed = 0.0, 0.0, 0
        for j in columns:
            size += residual[j] ** 2 / (C.curvature[j] + S.ridge[j])
            largest = max(largest, abs(residual[j]))
            crossed += _stopped(S, j, x[j], C.total[j]) != x[j] + C.total[j]
        if largest <= target or (crossed > 0 and passes >= 15):
            break
        ratio, previous, penalty = size / previous, size, 0.0
        for j in columns:
            direction[j] = residual[j] / (C.curvature[j] + S.ridge[j]) + ratio * direction[j]
            penalty += S.ridge[j] * direction[j] ** 2
        response, curvature = _probe(X, C, columns)
        passes += 1
        if not curvature + penalty > 0:
            break
        length = size / (curvature + penalty)
        for j in columns:
            if _is_free(S, j, x[j]):
                product = _dot(X, C, j, C.probe) + response * C.sums[j] + S.ridge[j] * direction[j]
                residual[j] -= length * product
                C.total[j] += length * direction[j]

    for cut in range(12):
        change = 0.0
        for j in columns:
            residual[j] = _stopped(S, j, x[j], C.total[j] / (1 << 2 * cut))  # the new `x`
            direction[j] = step = residual[j] - x[j]
            change += step * (S.grad[j] + intercept * C.sums[j] + S.ridge[j] * (x[j] + step / 2))
            change += step * np.copysign(S.lasso[j], x[j])
        response, curvature = _probe(X, C, columns)
        for i in range(C.probe.size):
            change += np.float64(C.probe[i]) * C.moved[i]
        if change + curvature / 2 < 0:
            x[0] += response
            for j in columns:
                x[j] = residual[j]
            for i in range(C.probe.size):
                C.moved[i] += C.probe[i]
            break
    return passes + cut + 1


@task(SWEEP_STEP)
def _descend(_first: int, _last: int, arguments: Any) -> None:
    """Write the model's approximate minimum to `x`."""
    X, C, S, w, x, fresh, tol = arguments[0]
    _weigh(X, C, w, S, fresh)
    for j in S.members:
        x[j] = S.anchor[j]
    x[0] -= S.grad[0] / C.sums[0]
    for i in range(C.moved.size):
        C.moved[i] = 0.0
    worst = worst_violation(S)
    target = max(tol, 3e-3 * worst)  # the model is no better than this
    previous, passes = 0.0, 0
    while passes < _MAX_SWEEPS:
        largest = _sweep(X, C, S, x, tol / 5)
        rate = min(largest / previous, 1.0) if passes else 0.2
        passes += 1
        if largest * rate <= target:
            break
        previous = largest
        if rate > _SLOW_RATE:
            target = max(target, 0.03 * worst)  # a new model now costs little beside the passes
            passes += _conjugate(X, C, S, x, min(target / 2, largest / 10)) + 1
            previous = _sweep(X, C, S, x, tol / 100)
            if previous <= target:
                break
    C.passes[0] = passes
