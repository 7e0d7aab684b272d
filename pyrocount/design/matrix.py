"""A design matrix that keeps categorical terms as level indices, never as dummies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp

from pyrocount.design import kernels
from pyrocount.design.storage import CHUNK_VALUES, Block, pack

if TYPE_CHECKING:
    import torch

    from pyrocount.design.torch_matrix import TorchMatrix


class DesignMatrix:
    """A float64 matrix of dense, categorical and sparse columns. It has no intercept.

    Args:
        shape: rows and columns.
        dense: the dense columns, as (column, row).
        dense_columns: their positions in the matrix.
        blocks: the categorical terms.
        sparse: the sparse columns, as CSR without duplicate entries.
        sparse_columns: their positions in the matrix.

    Example:
        >>> X = DesignMatrix.indicators(np.array([1, 0, 1]), 2)
        >>> X @ np.array([10.0, 20.0])
        array([20., 10., 20.])
    """

    def __init__(
        self,
        shape: tuple[int, int],
        dense: np.ndarray | None = None,
        dense_columns: Any = (),
        blocks: Sequence[Block] = (),
        sparse: sp.csr_array | None = None,
        sparse_columns: Any = (),
    ) -> None:
        self.shape = shape
        self.dense = np.empty((0, shape[0])) if dense is None else np.ascontiguousarray(dense)
        self.dense_columns = np.asarray(dense_columns, np.int64)
        self.sparse_columns = np.asarray(sparse_columns, np.int64)
        self.arrays, self.blocks = pack(
            shape, self.dense, self.dense_columns, blocks, sparse, self.sparse_columns
        )
        self.sparse = sparse

    @classmethod
    def from_array(cls, array: Any) -> DesignMatrix:
        """Copy a two-dimensional NumPy or SciPy sparse array, unchecked."""
        shape = n_rows, n_columns = array.shape
        if sp.issparse(array):
            sparse = sp.csr_array(array, dtype=np.float64, copy=True)
            sparse.sum_duplicates()
            return cls(shape, sparse=sparse, sparse_columns=np.arange(n_columns))
        dense = np.empty((n_columns, n_rows))
        for start in range(0, n_rows, 256):  # a transpose in one go misses the cache
            dense[:, start : start + 256] = array[start : start + 256].T
        return cls(shape, dense, np.arange(n_columns))

    @classmethod
    def indicators(cls, codes: np.ndarray, n_levels: int) -> DesignMatrix:
        """One 0/1 column for each level."""
        return cls((len(codes), n_levels), blocks=[Block(codes, np.arange(n_levels)[:, None])])

    @classmethod
    def hstack(cls, parts: Sequence[DesignMatrix]) -> DesignMatrix:
        """The matrices side by side."""
        starts = np.cumsum([0] + [part.shape[1] for part in parts])
        placed = list(zip(parts, starts, strict=False))
        dense = [part.dense for part in parts if len(part.dense)] or [parts[0].dense]
        sparse = [part.sparse for part in parts if part.sparse is not None]
        return cls(
            (parts[0].shape[0], int(starts[-1])),
            dense[0] if len(dense) == 1 else np.concatenate(dense),
            np.concatenate([part.dense_columns + start for part, start in placed]),
            [block.shifted(start) for part, start in placed for block in part.blocks],
            sp.hstack(sparse, format="csr") if sparse else None,
            np.concatenate([part.sparse_columns + start for part, start in placed]),
        )

    def __repr__(self) -> str:
        return f"DesignMatrix({self.shape[0]} rows, {self.shape[1]} columns)"

    def __reduce__(self) -> tuple[Any, ...]:
        parts = self.dense, self.dense_columns, self.blocks, self.sparse, self.sparse_columns
        return DesignMatrix, (self.shape, *parts)

    def take(self, rows: Any) -> DesignMatrix:
        """The rows that a slice, a mask or an array of positions selects."""
        if isinstance(rows, slice):
            dense = self.dense[:, rows].copy()
        else:
            rows = np.asarray(rows)
            rows = np.flatnonzero(rows) if rows.dtype == bool else rows
            dense = self.dense.take(rows, axis=1)
        return DesignMatrix(
            (dense.shape[1], self.shape[1]),
            dense,
            self.dense_columns,
            [block.take(rows) for block in self.blocks],
            None if self.sparse is None else self.sparse[rows],
            self.sparse_columns,
        )

    def select(self, columns: np.ndarray) -> DesignMatrix:
        """The columns at these distinct positions, each stored as it was."""
        if np.array_equal(columns, np.arange(self.shape[1])):
            return self
        moved = np.full(self.shape[1] + 1, -1)  # the last is where a block's padding looks
        moved[columns] = np.arange(len(columns))
        dense, sparse = moved[self.dense_columns], moved[self.sparse_columns]
        blocks = [block._replace(columns=moved[block.columns]) for block in self.blocks]
        has_sparse = self.sparse is not None and (sparse >= 0).any()
        return DesignMatrix(
            (self.shape[0], len(columns)),
            self.dense if (dense >= 0).all() else self.dense[dense >= 0],
            dense[dense >= 0],
            [block for block in blocks if (block.columns >= 0).any()],
            self.sparse[:, sparse >= 0] if has_sparse else None,  # type: ignore[index]
            sparse[sparse >= 0],
        )

    def centered(
        self, mean: np.ndarray, *, overwrite: bool = False
    ) -> tuple[DesignMatrix, np.ndarray]:
        """Subtract `mean` from the dense columns; return the matrix and what was subtracted."""
        shift = np.zeros(self.shape[1])
        shift[self.dense_columns] = mean[self.dense_columns]
        out = self.dense if overwrite else None
        dense = np.subtract(self.dense, shift[self.dense_columns, None], out=out)
        matrix = object.__new__(DesignMatrix)
        vars(matrix).update(vars(self), dense=dense, arrays=self.arrays._replace(dense=dense))
        return matrix, shift

    def __matmul__(self, beta: np.ndarray) -> np.ndarray:
        out = np.zeros(self.shape[0])
        kernels.matvec(self.arrays, _vector(beta, self.shape[1]), out)
        return out

    def rmatvec(self, r: np.ndarray) -> np.ndarray:
        """``X.T @ r``."""
        out = np.zeros(self.shape[1])
        kernels.rmatvec(self.arrays, _vector(r, self.shape[0]), out)
        return out

    def matmul_draws(
        self, draws: np.ndarray, start: int = 0, stop: int | None = None
    ) -> np.ndarray:
        """``X[start:stop] @ draws.T``. Fortran-ordered `draws` are used without a copy."""
        if draws.ndim != 2 or draws.shape[1] != self.shape[1]:
            raise ValueError(f"draws has shape {draws.shape}; expected (draws, {self.shape[1]}).")
        start, stop, _ = slice(start, stop).indices(self.shape[0])
        by_column = np.ascontiguousarray(draws.T, np.float64)
        out = self.dense[:, start:stop].T @ by_column[self.dense_columns]
        if self.blocks or self.sparse is not None:
            kernels.add_draws(self.arrays, by_column, start, out)
        return out

    def gram(self, w: np.ndarray | None = None) -> np.ndarray:
        """``X.T @ diag(w) @ X``, dense."""
        return self.cross(w, self)

    def cross(self, w: np.ndarray | None, other: DesignMatrix) -> np.ndarray:
        """``X.T @ diag(w) @ other``, dense, for weights of any sign."""
        w = self._weights(w)
        out = np.zeros((self.shape[1], other.shape[1]))
        if len(self.dense):
            out[self.dense_columns] = other._times_dense(w, self.dense)
        if len(other.dense) and len(self.dense) < self.shape[1]:
            rest = np.setdiff1d(np.arange(self.shape[1]), self.dense_columns)
            if other is self:
                part = out[self.dense_columns]
            else:
                part = self._times_dense(w, other.dense, skip_dense=True)
            out[np.ix_(rest, other.dense_columns)] = part[:, rest].T
        if self.sparse is None and other.sparse is None:
            self._add_block_pairs(w, other, out)
        else:
            left = self.stored_part()
            right = left if other is self else other.stored_part()
            out += (left.T @ (sp.diags_array(w) @ right)).toarray()
        return out

    def gram_diagonal(self, w: np.ndarray | None = None) -> np.ndarray:
        """The diagonal of `gram`."""
        return self._sums(self._weights(w)).square

    def moments(self, w: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Each column's weighted mean and variance; exactly 0 for a constant column."""
        w = self._weights(w)
        total, stored = w.sum(), self._sums(w, skip_dense=True)
        full = stored.rows == np.count_nonzero(w)
        # Measuring from a value of the column makes every deviation of a constant one 0.
        origin = np.where(full, stored.sample, 0.0)
        origin[self.dense_columns], full[self.dense_columns] = self.dense[:, np.argmax(w)], True
        mean = origin + self._sums(w, origin).linear / total
        unstored = np.where(full, 0.0, np.maximum(total - stored.weight, 0.0))
        return mean, (self._sums(w, mean).square + unstored * mean * mean) / total

    def to_scipy(self) -> sp.csr_array:
        """The matrix as CSR."""
        return self.stored_part() + self._placed(sp.csr_array(self.dense.T), self.dense_columns)

    def toarray(self) -> np.ndarray:
        """The matrix as a dense array, for small designs."""
        out = self.stored_part().toarray()
        out[:, self.dense_columns] = self.dense.T
        return out

    def to_torch(self, dtype: torch.dtype | None = None, device: Any = None) -> TorchMatrix:
        """The matrix as tensors (float64 by default), for products under autograd."""
        from pyrocount.design.torch_matrix import TorchMatrix

        return TorchMatrix(self, dtype, device)

    def _weights(self, w: np.ndarray | None) -> np.ndarray:
        return np.ones(self.shape[0]) if w is None else _vector(w, self.shape[0])

    def _sums(
        self, w: np.ndarray, center: np.ndarray | None = None, skip_dense: bool = False
    ) -> kernels.ColumnSums:
        A = self.arrays._replace(dense=self.dense[:0]) if skip_dense else self.arrays
        out = np.zeros((A.n_columns, len(kernels.ColumnSums._fields)))
        kernels.column_sums(A, w, np.zeros(A.n_columns) if center is None else center, out)
        return kernels.ColumnSums(*out.T.copy())

    def _times_dense(
        self, w: np.ndarray, dense: np.ndarray, skip_dense: bool = False
    ) -> np.ndarray:
        """``dense @ diag(w) @ X``."""
        A = self.arrays._replace(dense=self.dense[:0])
        sums = np.zeros((len(dense), A.width))
        step = max(512, CHUNK_VALUES // len(dense))
        for start in range(0, A.n_rows, step):
            stop = min(start + step, A.n_rows)
            weighted = dense[:, start:stop] * w[start:stop]
            if not skip_dense:
                sums[:, : len(self.dense)] += weighted @ self.dense[:, start:stop].T
            if A.width > len(self.dense):
                for column, total in zip(weighted, sums, strict=True):
                    kernels.add_rmatvec(A, column, start, stop, total)
        out = np.zeros((len(dense), A.n_columns))
        for total, row in zip(sums, out, strict=True):
            kernels.collect(A, total, row)
        return out

    def _add_block_pairs(self, w: np.ndarray, other: DesignMatrix, out: np.ndarray) -> None:
        """Add the products of the categorical columns to `out`."""
        for i, left in enumerate(self.blocks):
            for right in other.blocks[i:] if other is self else other.blocks:
                a, b, totals = left.pairs(right, w)
                kernels.add_cell_pairs(a, left.columns, b, right.columns, totals, out)
                if other is self and right is not left:
                    kernels.add_cell_pairs(b, right.columns, a, left.columns, totals, out)

    def _placed(self, part: sp.csr_array, columns: np.ndarray) -> sp.csr_array:
        if np.array_equal(columns, np.arange(self.shape[1])):
            return part
        return sp.csr_array((part.data, columns[part.indices], part.indptr), shape=self.shape)

    def stored_part(self) -> sp.csr_array:
        """The categorical and sparse columns in their places, the dense ones left 0."""
        parts = [block.to_scipy(self.shape[1]) for block in self.blocks]
        if self.sparse is not None:
            parts.append(self._placed(self.sparse, self.sparse_columns))
        return sum(parts[1:], parts[0]) if parts else sp.csr_array(self.shape)


def _vector(values: np.ndarray, length: int) -> np.ndarray:
    """The compiled loops check no bounds, so lengths are checked here."""
    values = np.require(values, np.float64, ["C", "W"])
    if values.shape != (length,):
        raise ValueError(f"Expected a vector of length {length}, got shape {values.shape}.")
    return values
