"""Splits the coordinates into a dense head and sparse latent effects, and eliminates the latter."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import sparse

from pyrocount.glm.curvature import Expansion
from pyrocount.glm.posterior import Posterior
from pyrocount.inference.cholesky import Pattern
from pyrocount.inference.transport import Transport
from pyrocount.terms.fields import Field
from pyrocount.terms.fixed import FEW_COLUMNS

_ONCE = 300  # a factor that is computed once may cost this many times one that never rests


class Partition:
    """Which coordinates go through the sparse factor, and which of their products it keeps.

    Args:
        dense_limit: How many coordinates the head may have.
        budget: The multiplications that a factorisation may take at each gradient.

    Attributes:
        latent: The fields, their intercepts, and the columns that meet few others.
        head: The rest, apart from the hyperparameters.
        dense_columns: How many columns meet many others. Past the limit, they are latent too.
        is_whole: Whether the pattern leaves no product out.
    """

    def __init__(
        self,
        posterior: Posterior,
        precision: sparse.csr_array,
        hyperparameters: np.ndarray,
        dense_limit: int,
        budget: float,
    ) -> None:
        self._owner, is_latent = np.full(posterior.size, -1), np.zeros(posterior.size, bool)
        degree, candidates = np.diff(precision.indptr), [np.arange(0)]
        for k, site in enumerate(posterior.sites[name] for name in posterior.loadings):
            self._owner[site.at] = k
            if isinstance(site.prior, Field):
                is_latent[site.at] = True
            elif len(site.at) > FEW_COLUMNS:
                is_latent[site.at] = 4 * degree[site.at] < len(site.at)
                candidates.append(site.at[~is_latent[site.at]])
        for predictor in posterior.spec.predictors.values():
            if predictor.special:  # its sd follows theirs: a funnel, unless it is latent too
                for name in {predictor.intercept, f"{predictor.intercept}_centered"}:
                    is_latent[posterior.sites[name].at if name in posterior.sites else []] = True
        dense = np.concatenate(candidates)
        overflow = dense[np.argsort(-degree[dense], kind="stable")][dense_limit:]
        is_latent[overflow], self.dense_columns = True, len(dense)
        self.latent = np.flatnonzero(is_latent)
        self.head = np.setdiff1d(np.flatnonzero(~is_latent), hyperparameters)
        self._budget = budget * (_ONCE if posterior.precision is None else 1)
        self._kept = sparse.eye_array(len(self.latent), dtype=bool, format="csr")
        self.pattern: Pattern | None = None
        self.is_whole = True

    def keep(self, data: sparse.csr_array, prior: sparse.csr_array) -> sparse.csr_array:
        """The data's curvature: all, or its part in each site's block or the prior's pattern."""
        wanted = (data != 0) + self._kept
        if self.pattern is None or (self.is_whole and wanted.nnz > self._kept.nnz):
            entries, owner = wanted.tocoo(), self._owner[self.latent]
            entries.data = owner[entries.row] == owner[entries.col]
            own = entries.tocsr() + prior
            for kept, budget in (
                (wanted + prior, self._budget),
                (own, self._budget),
                (None, np.inf),
            ):
                self._kept = (
                    prior + sparse.eye_array(len(owner), dtype=bool) if kept is None else kept
                )
                if (pattern := Pattern.of(self._kept, budget)) is not None:
                    break
            self.pattern, self.is_whole = pattern, self._kept.nnz >= (wanted + prior).nnz
        return data if self.is_whole else sparse.csr_array(data.multiply(self._kept))


class Elimination:
    """The latent effects' Gaussian given the head, from one expansion.

    Args:
        concave: Gives an information matrix that is positive semidefinite, where the true is not.

    Attributes:
        slope: Of their mean in the head, as (head, latent).
        schur: The head's precision, with them integrated out.
        is_exact: Whether ``factor`` is that of their true precision.
    """

    def __init__(
        self,
        posterior: Posterior,
        partition: Partition,
        expansion: Expansion,
        precision: sparse.csr_array,
        concave: Callable[[], sparse.csr_array],
    ) -> None:
        latent, head = partition.latent, partition.head
        self.posterior, self.latent, self.head, self.x = posterior, latent, head, expansion.x
        data, prior = precision[latent][:, latent], expansion.fields[latent][:, latent]
        self._true = data + prior
        self._data = partition.keep(data, _structure(posterior, latent))
        assert partition.pattern is not None
        self.pattern, self.is_exact = partition.pattern, partition.is_whole
        rounding = sparse.diags_array(1e-9 * abs(data.diagonal()) + 1e-12)
        if self.pattern.factor(self._data + rounding) is None:  # some hyperparameter would break it
            data = expansion.precision(concave())[latent][:, latent]
            self._data = partition.keep(data, _structure(posterior, latent)) + rounding
            self.pattern, self.is_exact = partition.pattern, False
        while (factor := self.pattern.factor(self._data + prior)) is None:
            self._data, self.is_exact = (
                sparse.diags_array(abs(data.diagonal()) + 1e-12).tocsr(),
                False,
            )
            if (
                not np.isfinite(data.diagonal()).all()
                or self.pattern.factor(self._data + prior) is None
            ):
                raise FloatingPointError("The curvature of the log posterior is not finite.")
        self.factor, self._own = factor, self._data + prior
        if 4 * self._true.nnz > len(latent) ** 2:
            self._true = self._true.toarray()
        self._cross = precision[head][:, latent]
        self.slope = -self.solve(self._cross.toarray())
        self.schur = precision[head][:, head].toarray() + self._cross @ self.slope.T

    def solve(self, right: np.ndarray) -> np.ndarray:
        """By the true precision, row by row. Conjugate gradients make up for the factor."""
        direction = self.pattern.solve(self.factor, right)
        if self.is_exact:
            return direction
        solution, residual, first = np.zeros_like(right), right.copy(), direction.copy()
        size = goal = (residual * direction).sum(1)
        is_open = size > 0
        for _ in range(200):
            image = (self._true @ direction.T).T
            curvature = (direction * image).sum(1)
            is_open &= (curvature > 0) & (size > 1e-12 * goal)
            if not is_open.any():
                break
            length = np.divide(size, curvature, out=np.zeros_like(size), where=is_open)[:, None]
            solution += length * direction
            residual -= length * image
            smoothed, previous = self.pattern.solve(self.factor, residual), size
            size = (residual * smoothed).sum(1)
            turn = np.divide(size, previous, out=np.zeros_like(size), where=is_open)[:, None]
            direction = smoothed + turn * direction
        return np.where(solution.any(1, keepdims=True), solution, first)

    def white_precision(self) -> np.ndarray:
        """The true precision in the coordinates that the factor makes white."""
        true = self._true if isinstance(self._true, np.ndarray) else self._true.toarray()
        half = self.pattern.solve(self.factor, true, upper=False)
        return self.pattern.solve(self.factor, half.T, upper=False)

    def transport(self, step: np.ndarray) -> Transport:
        """Centred where the latent effects are after this step, if the head stays as it is."""
        slope = -self._cross.T if self.is_exact else self._own @ self.slope.T
        slope = sparse.coo_array(slope)
        at, shape = (slope.row, self.head[slope.col]), (len(self.latent), len(self.x))
        slope = sparse.csr_array((slope.data, at), shape=shape)
        constant = self._own @ (self.x[self.latent] + step) - slope @ self.x
        prior = self.posterior.precision
        return Transport(self.latent, self.pattern, self._data, prior, constant, slope)


def _structure(posterior: Posterior, latent: np.ndarray) -> sparse.csr_array:
    """Where the fields' precision may be other than 0."""
    shape, precision = (len(latent), len(latent)), posterior.precision
    if precision is None:
        return sparse.csr_array(shape, dtype=bool)
    at = latent.searchsorted(precision.rows), latent.searchsorted(precision.columns)
    half = sparse.csr_array((np.ones(len(at[0]), bool), at), shape=shape)
    return half + half.T
