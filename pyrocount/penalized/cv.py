"""Choosing λ by cross-validation."""

from __future__ import annotations

import inspect
from concurrent.futures import ThreadPoolExecutor
from threading import Event, Lock
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from tqdm.auto import tqdm

from pyrocount.design import Frame, is_frame
from pyrocount.design.arrays import check_alignment
from pyrocount.design.checks import check_whole
from pyrocount.penalized.inputs import Observations, read_request
from pyrocount.penalized.path import ElasticNetPath, elastic_net, warn_unless
from pyrocount.penalized.problem import PathOptions
from pyrocount.penalized.ridge import solve_path
from pyrocount.penalized.solver import Solver
from pyrocount.penalized.unit_deviance import total_loss

if TYPE_CHECKING:
    from collections.abc import Callable

    from matplotlib.axes import Axes


class ElasticNetCV:
    """A path with its cross-validated deviance; made by `elastic_net_cv`.

    Attributes:
        path: the fit to all rows.
        lambdas: its λs.
        folds: each row's fold, numbered from 0.
        fold_deviances: (fold, λ), the weighted mean deviance of the held-out rows.
        mean_deviance: their mean, weighted by the folds' weights.
        standard_error: of that mean.
        lambda_min: the λ with the lowest mean deviance.
        lambda_1se: the largest λ within one standard error of it.
    """

    def __init__(
        self, path: ElasticNetPath, folds: np.ndarray, deviances: np.ndarray, weights: np.ndarray
    ) -> None:
        self.path, self.lambdas = path, path.lambdas
        self.folds, self.fold_deviances = folds, deviances
        self.mean_deviance = mean = np.average(deviances, axis=0, weights=weights)
        with np.errstate(invalid="ignore", over="ignore"):  # a held-out mean may overflow
            spread = np.average((deviances - mean) ** 2, axis=0, weights=weights)
        self.standard_error = np.sqrt(spread / (len(weights) - 1))
        best = np.argmin(mean)
        within = mean <= mean[best] + self.standard_error[best]
        self.lambda_min = float(self.lambdas[best])
        self.lambda_1se = float(self.lambdas[within].max(initial=self.lambda_min))

    def __repr__(self) -> str:
        return (
            f"ElasticNetCV({len(self.fold_deviances)} folds, lambda_min={self.lambda_min:.4g}, "
            f"lambda_1se={self.lambda_1se:.4g})"
        )

    def summary(self) -> pd.DataFrame:
        """The path's summary, with the cross-validated deviance and its standard error."""
        return self.path.summary().assign(cv_deviance=self.mean_deviance, cv_se=self.standard_error)

    def coef(self, lam: Any = "1se") -> tuple[Any, np.ndarray]:
        """The intercept and coefficients at ``"1se"``, ``"min"`` or any λ."""
        return self.path.coef(self._lambda(lam))

    def predict(
        self,
        X: Any,
        lam: Any = "1se",
        *,
        offset: Any = None,
        exposure: Any = None,
        type: str = "link",
    ) -> np.ndarray:
        """`ElasticNetPath.predict` at ``"1se"``, ``"min"`` or any λ."""
        return self.path.predict(X, self._lambda(lam), offset=offset, exposure=exposure, type=type)

    def plot(self, ax: Axes | None = None) -> Axes:
        """The cross-validated deviance against λ, with both choices marked."""
        from pyrocount.penalized.path_plots import plot_cv

        return plot_cv(self.summary(), {"min": self.lambda_min, "1se": self.lambda_1se}, ax)

    def _lambda(self, lam: Any) -> Any:
        if not isinstance(lam, str):
            return lam
        if lam not in ("1se", "min"):
            raise ValueError(f'lam must be "1se", "min" or a number, got {lam!r}.')
        return self.lambda_1se if lam == "1se" else self.lambda_min


def elastic_net_cv(
    X: Any, y: Any, folds: Any = 10, seed: int = 0, *, progress: bool = True, **arguments: Any
) -> ElasticNetCV:
    """Fit `elastic_net`, and score each λ by its deviance on held-out rows.

    Every fold is standardised on its own training rows and solved at the full fit's λs. Folds
    run on ``torch.get_num_threads()`` threads; the result does not depend on how many.

    Args:
        X: as for `elastic_net`.
        y: as for `elastic_net`.
        folds: the number of random folds, or a fold id for each row.
        seed: for the random folds.
        progress: whether to show a progress bar once a second has passed.
        **arguments: any others of `elastic_net`.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(300, 5))
        >>> cv = elastic_net_cv(X, rng.poisson(np.exp(X[:, 2])), folds=5)
        >>> np.flatnonzero(cv.coef("1se")[1])
        array([2])
    """
    call = inspect.signature(elastic_net).bind(X, y, **arguments)
    call.apply_defaults()
    sample, request = read_request(**call.arguments)
    if is_frame(X):
        check_alignment(folds, Frame(X), "folds")
    problem = sample.take(np.arange(len(sample.y))).problem(request.options)
    ids = _assign(folds, seed, sample.y, sample.weights)
    n_folds, path = int(ids.max()) + 1, ElasticNetPath(problem, request)
    lambdas = path.lambdas

    stopped, lock = Event(), Lock()
    bar = tqdm(desc="Cross-validating", total=n_folds * len(lambdas), delay=1, disable=not progress)

    def advance(count: int) -> None:
        if stopped.is_set():
            raise KeyboardInterrupt
        with lock:
            bar.update(count)

    def score(fold: int) -> tuple[np.ndarray, np.ndarray]:
        return _score_fold(sample, ids == fold, request.options, lambdas, advance)

    with bar, ThreadPoolExecutor(torch.get_num_threads()) as pool:
        try:
            scores = pool.map(score, range(n_folds))
            deviances, converged = map(np.array, zip(*scores, strict=True))
        finally:  # after an error or Ctrl-C, the other folds end at their next batch of λs
            stopped.set()
            pool.shutdown(cancel_futures=True)
    warn_unless(path.converged, lambdas)
    path._warn_of_separation(lambdas[-1], path.coefs[-1])
    warn_unless(np.asarray(converged.all(axis=0)), lambdas, " in some folds")
    return ElasticNetCV(path, ids, deviances, np.bincount(ids, sample.weights))


def _assign(folds: Any, seed: int, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row's fold, from 0. Every fold has weight."""
    n_rows, n_counted = len(weights), np.count_nonzero(weights)
    if np.ndim(folds) == 0:
        check_whole("folds", folds, 2)
        check_whole("seed", seed, 0)
        if folds > n_counted:
            raise ValueError(f"folds={folds} is more than the {n_counted} rows. Use fewer.")
        order = np.random.default_rng(seed).permutation(n_rows)
        order = order[np.argsort(weights[order] == 0, kind="stable")]
        ids, positive = np.argsort(order) % int(folds), (y > 0) & (weights > 0)
        if np.ptp(ids[positive]) == 0:  # the other folds would have nothing to learn from
            order = order[np.argsort(~positive[order], kind="stable")]
        return np.argsort(order) % int(folds)
    folds = np.asarray(folds)
    if folds.shape != (n_rows,):
        raise ValueError(f"folds has shape {folds.shape}; give one id for each of {n_rows:,} rows.")
    ids, names = Frame({"folds": folds}).levels("folds")
    if len(names) < 2:
        raise ValueError(f"folds has the one id {names[0]!r}. Give at least two.")
    if not (totals := np.bincount(ids, weights)).all():
        raise ValueError(f"Fold {names[np.argmin(totals)]!r} has no weight. Merge it with another.")
    return ids


def _score_fold(
    sample: Observations,
    held_out: np.ndarray,
    options: PathOptions,
    lambdas: np.ndarray,
    advance: Callable[[int], None],
) -> tuple[np.ndarray, np.ndarray]:
    """At each λ, the held-out rows' mean deviance, and whether the fit to the others converged."""
    problem = sample.take(~held_out).problem(options, "Outside one of the folds, y")
    solver, test = Solver(problem, threaded=False), sample.take(held_out & (sample.weights > 0))
    rows = options.loss.on(test.y, test.weights / test.weights.sum(), test.offset)
    deviances, converged = [], []
    for batch in solve_path(solver, lambdas):
        for intercept, coef in zip(*problem.to_user(batch.coefs), strict=True):
            np.add(test.matrix @ coef, intercept + test.offset, out=rows.slope)
            deviances.append(2 * total_loss(rows, 0, len(test.y), 0))
        converged.append(batch.converged)
        advance(len(batch.coefs))
    return np.where(np.isnan(deviances), np.inf, deviances), np.concatenate(converged)
