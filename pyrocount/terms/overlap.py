"""How a design's columns lie and overlap: their moments, their scales and their collinearity."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack, solve_triangular

from pyrocount.design import DesignMatrix
from pyrocount.design.checks import listing
from pyrocount.design.gather import Gather, total
from pyrocount.design.gram import bordered_gram, cuts
from pyrocount.kernels.threads import on_threads

DENSE_LIMIT = 1000
"""The most columns whose products with one another are all held."""

DEPENDENT = 1e-13
"""The share of a column's variance, left unexplained by the others, that is rounding error."""


def moments(
    matrix: DesignMatrix, weights: np.ndarray, gather: Gather
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and variance. Measured from one shard's mean, a constant stays exact."""
    own = (weights.sum(), *matrix.moments(weights)) if weights.any() else None
    parts = [part for part in gather(own) if part is not None]
    whole, origin = sum(weight for weight, _, _ in parts), parts[0][1]
    mean = origin + sum(weight / whole * (own - origin) for weight, own, _ in parts)
    spreads = [weight / whole * (spread + (own - mean) ** 2) for weight, own, spread in parts]
    return mean, np.sum(spreads, axis=0)


class ColumnRanges(NamedTuple):
    """Where each column lies. The extremes of a factor's columns are taken as 0 and 1."""

    mean: np.ndarray
    variance: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, matrix: DesignMatrix, weights: np.ndarray, gather: Gather) -> ColumnRanges:
        low, high = np.zeros(matrix.shape[1]), np.ones(matrix.shape[1])
        dense = matrix.dense if weights.all() else matrix.dense[:, weights > 0]
        low[matrix.dense_columns], high[matrix.dense_columns] = dense.min(1), dense.max(1)
        if matrix.sparse is not None:
            low[matrix.sparse_columns] = matrix.sparse.min(0).toarray().ravel()
            high[matrix.sparse_columns] = matrix.sparse.max(0).toarray().ravel()
        lows, highs = zip(*gather((low, high)), strict=True)
        return cls(*moments(matrix, weights, gather), np.min(lows, 0), np.max(highs, 0))

    def scales(self) -> tuple[np.ndarray, np.ndarray]:
        """Each column's sd, or its values' distance if it has only two; and which have two."""
        mean, variance, low, high = self
        # Only a column with two values reaches the Bhatia-Davis bound on its variance.
        bound = (high - mean) * (mean - low)
        is_binary = (variance > 0) & np.isclose(variance, bound, rtol=1e-9, atol=0)
        scale = np.where(is_binary, high - low, np.sqrt(variance))
        return np.where(variance > 0, scale, np.where(mean == 0, 1.0, abs(mean))), is_binary


def second_moments(
    matrix: DesignMatrix, weights: np.ndarray, shift: np.ndarray, gather: Gather
) -> sparse.csr_array:
    """The weighted mean products of a constant and the columns, the dense ones less ``shift``."""
    used = np.flatnonzero(weights)

    def of(cut: slice) -> sparse.csr_array:
        piece = matrix.take(used[cut]).centered(shift, overwrite=True)[0]
        return bordered_gram(piece, piece, weights[used[cut]]).tocsr()

    size = matrix.shape[1] + 1
    pieces = on_threads(of, cuts(len(used), size) if len(used) else [])
    sums = total(gather, sum(pieces, sparse.csr_array((size, size))))
    return sums / sums[0, 0]


def collinear(
    matrix: DesignMatrix, weights: np.ndarray, center: np.ndarray, labels: list, gather: Gather
) -> list[str]:
    """A note that names the sets of columns which, each less its centre, are collinear."""
    products = second_moments(matrix, weights, center, gather).toarray()[1:, 1:]
    unshifted = center.copy()
    unshifted[matrix.dense_columns] = 0
    products -= np.outer(unshifted, unshifted)
    length = np.sqrt(np.maximum(products.diagonal(), np.finfo(float).tiny))
    correlation = products / length / length[:, None]
    factor, pivots, rank, _ = lapack.dpstrf(correlation, tol=DEPENDENT * len(labels))
    if rank == len(labels):
        return []
    order = pivots - 1
    mixtures = solve_triangular(factor[:rank, :rank], factor[:rank, rank:])
    sets = []
    for column, mixture in list(zip(order[rank:], mixtures.T, strict=True))[:5]:
        members = sorted([column, *order[:rank][abs(mixture) > 1e-6]])
        sets.append(listing((labels[j] for j in members), len(members), shown=10))
    more = f" (and {len(labels) - rank - len(sets)} more sets)" if len(labels) - rank > 5 else ""
    return [
        f"These columns are collinear, so only the prior tells their coefficients apart: "
        f"{'; '.join(sets)}{more}. Drop one of each set."
    ]
