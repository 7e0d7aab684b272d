"""Weighted products of design matrices with many columns, as sparse matrices."""

from __future__ import annotations

import itertools

import numpy as np
from scipy import sparse

from pyrocount.design.matrix import DesignMatrix

_PIECE_ROWS = 2**17
_DENSE_PRODUCT = 2**22


def cuts(n_rows: int, n_columns: int) -> list[slice]:
    """Pieces of the rows, for threads to share, and whose temporaries stay in the cache.

    They depend on the shape alone, so that the number of threads changes no sum.
    """
    most = max(_PIECE_ROWS, 64 * n_columns)  # each piece also costs time per column
    count = 1 if n_rows <= most else 2 * -(-n_rows // (2 * most))
    return [slice(n_rows * k // count, n_rows * (k + 1) // count) for k in range(count)]


def bordered_gram(
    left: DesignMatrix | None, right: DesignMatrix | None, w: np.ndarray, limit: float = np.inf
) -> sparse.coo_array:
    """[1 left]ᵀ diag(w) [1 right].

    Of a matrix with more than ``limit`` numeric columns, those are multiplied only with the
    constant and each with itself.
    """
    shape = [1 if matrix is None else 1 + matrix.shape[1] for matrix in (left, right)]
    entries = [(np.zeros(1, int), np.zeros(1, int), np.array([w.sum()]))]
    if left is not None:
        column, span = left.rmatvec(w), np.arange(1, shape[0])
        entries.append((span, 0 * span, column))
    if right is not None:
        row, span = column if right is left else right.rmatvec(w), np.arange(1, shape[1])
        entries.append((0 * span, span, row))
    if left is not None and right is not None:
        lefts = _split(left, limit)
        rights = lefts if right is left else _split(right, limit)
        for (k, (a, first)), (m, (b, second)) in itertools.product(
            enumerate(lefts), enumerate(rights)
        ):
            if right is left and m < k:
                continue
            found = _cross(first, w, second)
            entries.append((a[found.row] + 1, b[found.col] + 1, found.data))
            if right is left and m > k:
                entries.append((b[found.col] + 1, a[found.row] + 1, found.data))
        if right is left and len(numeric := numeric_columns(left)) > limit:
            entries.append((numeric + 1, numeric + 1, left.gram_diagonal(w)[numeric]))
    i, j, values = (np.concatenate(column) for column in zip(*entries, strict=True))
    return sparse.coo_array((values, (i, j)), shape=tuple(shape))


def numeric_columns(matrix: DesignMatrix) -> np.ndarray:
    """The positions of the columns that belong to no factor."""
    return np.concatenate([matrix.dense_columns, matrix.sparse_columns])


def _split(matrix: DesignMatrix, limit: float) -> list[tuple[np.ndarray, DesignMatrix]]:
    """Positions and their columns. In a wide matrix, the largest block's stand apart."""
    kept, is_largest = np.ones(matrix.shape[1], bool), np.zeros(matrix.shape[1], bool)
    if len(numeric := numeric_columns(matrix)) > limit:
        kept[numeric] = False
    if matrix.blocks and matrix.shape[1] ** 2 > _DENSE_PRODUCT:
        columns = max(matrix.blocks, key=lambda block: block.n_cells).columns
        is_largest[columns[columns >= 0]] = True
    halves = np.flatnonzero(kept & is_largest), np.flatnonzero(kept & ~is_largest)
    return [(half, matrix.select(half)) for half in halves if len(half)]


def _cross(left: DesignMatrix, w: np.ndarray, right: DesignMatrix) -> sparse.coo_array:
    """leftᵀ diag(w) right. Only as a last resort are the rows copied out as a sparse matrix."""
    if left.shape[1] * right.shape[1] <= _DENSE_PRODUCT:
        return sparse.coo_array(left.cross(w, right))
    one_entry_a_row = [block.columns.shape[1] for block in left.blocks] == [1]
    if right is left and one_entry_a_row and not len(numeric_columns(left)):
        return sparse.diags_array(left.gram_diagonal(w)).tocoo()
    first = left.to_scipy()
    second = first if right is left else right.to_scipy()
    return (first.T @ (sparse.diags_array(w) @ second)).tocoo()
