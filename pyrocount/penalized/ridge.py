"""Ridge regression with far more columns than rows, solved in as many dimensions as rows.

The coefficients of the penalised dense columns lie in the span of the rows, so the principal
components of those columns give the same fit. Finding them squares the condition number. Their
path therefore supplies only starts, which the solver checks on all columns, and mends if need be.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import numpy as np

from pyrocount.penalized.features import scaled_features
from pyrocount.penalized.solver import Solutions, Solver

_ROWS_PER_LAMBDA = 100  # with fewer λs, finding the components costs more than it saves
_CHUNK_VALUES = 1 << 20


def solve_path(solver: Solver, lambdas: np.ndarray) -> Iterator[Solutions]:
    """`Solver.follow`, by way of the principal components where that is quicker."""
    problem = solver.problem
    n_dense, n_rows = problem.X.dense.shape
    is_bounded = np.isfinite([problem.lower[1:], problem.upper[1:]]).any()
    if problem.options.l1_ratio == 0 and not is_bounded:
        ridge = problem.ridge[1 : n_dense + 1]
        (rotated,) = np.nonzero((ridge > 0) & (ridge < np.inf))
        if n_rows <= min(len(rotated) / 2, solver.max_gram, _ROWS_PER_LAMBDA * len(lambdas)):
            for lam, start in zip(lambdas, _starts(solver, lambdas, rotated), strict=True):
                solver.jump(lam, start)
                yield solver.move(lam)
            return
    yield from solver.follow(lambdas)


def _starts(solver: Solver, lambdas: np.ndarray, rotated: np.ndarray) -> Iterator[np.ndarray]:
    """The solution at each λ, with the `rotated` dense columns replaced by their components."""
    problem, X = solver.problem, solver.problem.X
    (n_dense, n_rows), ridge = X.dense.shape, problem.ridge[rotated + 1]
    kernel, step = np.zeros((n_rows, n_rows)), _CHUNK_VALUES // n_rows
    for at in range(0, len(rotated), step):
        part = X.dense[rotated[at : at + step]]
        part *= np.sqrt(ridge.min() / ridge[at : at + step, None])
        kernel += part.T @ part
    variances, components = np.linalg.eigh(kernel / n_rows)
    real = variances > 1e-13 * variances[-1]
    variances, components = variances[real], components.T[real] * n_rows**0.5

    # The columns that stay come first among the dense ones, and the sparse ones follow as before.
    kept = np.flatnonzero(problem.ridge[: n_dense + 1] == 0)
    new = slice(len(kept), len(kept) + len(variances))
    penalty = np.r_[np.zeros(len(kept)), ridge.min() / variances, problem.ridge[n_dense + 1 :]]
    dense, ones = np.concatenate([X.dense[kept[1:] - 1], components]), np.ones(len(penalty))
    reduced = dataclasses.replace(
        problem,
        X=scaled_features(dense, X.start, X.rows, X.values.copy(), 0 * ones, ones),
        lasso=penalty,
        ridge=penalty,
        lower=-np.inf * ones,
        upper=np.inf * ones,
        options=problem.options._replace(tol=problem.options.tol / 4),
    )
    path = np.concatenate([s.coefs for s in Solver(reduced, solver.threaded).follow(lambdas)])
    for coefs in np.array_split(path, len(path) * len(problem.ridge) // _CHUNK_VALUES + 1):
        starts = np.zeros((len(coefs), len(problem.ridge)))
        starts[:, kept], starts[:, n_dense + 1 :] = coefs[:, : new.start], coefs[:, new.stop :]
        by_row = (coefs[:, new] * penalty[new] / n_rows) @ components
        starts[:, rotated + 1] = (by_row @ X.dense.T)[:, rotated] / ridge
        yield from starts
