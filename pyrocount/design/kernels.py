"""GIL-free loops over a design matrix, callable from Python and from other numba code.

A row of a categorical block holds one *cell* index, and a cell stands for a set of columns: none
for a base level, several where small factors are fused. Products therefore go through work
vectors of length ``width``, with one entry per dense column, sparse column and cell::

    expand(A, beta, table); add_matvec(A, table, start, stop, out)    # X @ beta
    add_rmatvec(A, r, start, stop, sums); collect(A, sums, grad)      # X.T @ r
"""

from typing import NamedTuple

import numba
import numpy as np

from pyrocount.kernels.compiling import BARE, cached, jit

_exact = cached(numba.njit, fastmath=False, error_model="numpy", **BARE)


class MatrixArrays(NamedTuple):
    """The storage of a `DesignMatrix`. Every matrix has the same numba type."""

    n_rows: int
    n_columns: int
    width: int
    dense: np.ndarray  # (dense column, row); these take the first work entries
    row_start: np.ndarray  # the sparse columns as CSR; empty if there are none
    sparse_entry: np.ndarray  # the work entry of each stored value
    sparse_values: np.ndarray
    codes: np.ndarray  # (block, row): the row's cell within the block
    block_start: np.ndarray  # each block's first work entry, then `width`
    block_values: np.ndarray  # each block's row of `values`, or -1 if its entries are all 1
    values: np.ndarray
    entry_start: np.ndarray  # the columns of each work entry, as CSR
    entry_columns: np.ndarray


@jit
def expand(A: MatrixArrays, beta: np.ndarray, table: np.ndarray) -> None:
    """Overwrite `table` with each work entry's sum of coefficients."""
    entry_start, entry_columns = A.entry_start, A.entry_columns
    for entry in range(A.width):
        total = 0.0
        k, stop = entry_start[entry], entry_start[entry + 1]
        while k < stop:
            total += beta[entry_columns[k]]
            k += np.uint64(1)
        table[entry] = total


@jit
def collect(A: MatrixArrays, sums: np.ndarray, grad: np.ndarray) -> None:
    """Add each work entry's sum to its columns of `grad`."""
    entry_start, entry_columns = A.entry_start, A.entry_columns
    for entry in range(A.width):
        total = sums[entry]
        for k in range(entry_start[entry], entry_start[entry + 1]):
            grad[entry_columns[k]] += total


@jit
def add_matvec(A: MatrixArrays, table: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    """Add ``X[start:stop] @ beta`` to ``out[:stop - start]``, given ``expand``'s table."""
    size = stop - start
    for j in range(A.dense.shape[0]):
        coef = table[j]
        if coef != 0.0:
            x = A.dense[j, start:stop]
            for i in range(size):
                out[i] += coef * x[i]
    for block in range(A.codes.shape[0]):
        codes, cells = A.codes[block, start:stop], table[A.block_start[block] :]
        if A.block_values[block] < 0:
            for i in range(size):
                out[i] += cells[codes[i]]
        else:
            x = A.values[A.block_values[block], start:stop]
            for i in range(size):
                out[i] += cells[codes[i]] * x[i]
    if A.row_start.size:
        row_start, entry, values = A.row_start[start:], A.sparse_entry, A.sparse_values
        for i in range(size):
            total = 0.0
            k, last = row_start[i], row_start[i + 1]
            while k < last:  # rows are short: a counted loop would be vectorised, and slower
                total += table[entry[k]] * values[k]
                k += np.uint64(1)
            out[i] += total


@jit
def add_rmatvec(A: MatrixArrays, r: np.ndarray, start: int, stop: int, sums: np.ndarray) -> None:
    """Add ``X[start:stop].T @ r[:stop - start]`` to the work vector that ``collect`` reads."""
    size = stop - start
    for j in range(A.dense.shape[0]):
        x = A.dense[j, start:stop]
        total = 0.0
        for i in range(size):
            total += x[i] * r[i]
        sums[j] += total
    for block in range(A.codes.shape[0]):
        codes, cells = A.codes[block, start:stop], sums[A.block_start[block] :]
        if A.block_values[block] < 0:
            for i in range(size):
                cells[codes[i]] += r[i]
        else:
            x = A.values[A.block_values[block], start:stop]
            for i in range(size):
                cells[codes[i]] += r[i] * x[i]
    if A.row_start.size:
        row_start, entry, values = A.row_start[start:], A.sparse_entry, A.sparse_values
        for i in range(size):
            residual = r[i]
            for k in range(row_start[i], row_start[i + 1]):
                sums[entry[k]] += residual * values[k]


BLOCK_ROWS = 2048


@jit
def matvec(A: MatrixArrays, beta: np.ndarray, out: np.ndarray) -> None:
    """Add ``X @ beta`` to `out`."""
    table = np.empty(A.width)
    expand(A, beta, table)
    for start in range(0, A.n_rows, BLOCK_ROWS):
        add_matvec(A, table, start, min(start + BLOCK_ROWS, A.n_rows), out[start:])


@jit
def rmatvec(A: MatrixArrays, r: np.ndarray, out: np.ndarray) -> None:
    """Add ``X.T @ r`` to `out`."""
    sums = np.zeros(A.width)
    for start in range(0, A.n_rows, BLOCK_ROWS):
        add_rmatvec(A, r[start:], start, min(start + BLOCK_ROWS, A.n_rows), sums)
    collect(A, sums, out)


@jit
def add_draws(A: MatrixArrays, draws: np.ndarray, start: int, out: np.ndarray) -> None:
    """Add the categorical and sparse part of ``X[start:] @ draws`` to `out` (row, draw)."""
    n_blocks = A.codes.shape[0]
    for i in range(out.shape[0]):
        row, total = start + i, out[i]
        first = last = np.int64(0)
        if A.row_start.size:
            first, last = np.int64(A.row_start[row]), np.int64(A.row_start[row + 1])
        for part in range(n_blocks + last - first):
            if part < n_blocks:
                entry = A.block_start[part] + A.codes[part, row]
                x = 1.0 if A.block_values[part] < 0 else A.values[A.block_values[part], row]
            else:
                entry = np.int64(A.sparse_entry[first + part - n_blocks])
                x = A.sparse_values[first + part - n_blocks]
            for k in range(A.entry_start[entry], A.entry_start[entry + 1]):
                coefs = draws[A.entry_columns[k]]
                for draw in range(total.size):
                    total[draw] += x * coefs[draw]


@jit
def add_totals(a: np.ndarray, b: np.ndarray, stride: int, w: np.ndarray, out: np.ndarray) -> None:
    """For each i, add ``w[i]`` to ``out[a[i] * stride + b[i]]``."""
    for i in range(w.size):
        out[np.uint64(a[i] * stride + b[i])] += w[i]


@jit
def add_cell_pairs(
    a: np.ndarray,
    a_columns: np.ndarray,
    b: np.ndarray,
    b_columns: np.ndarray,
    w: np.ndarray,
    out: np.ndarray,
) -> None:
    """For each i, add ``w[i]`` to `out` at the columns of cell a[i] by those of cell b[i]."""
    for i in range(w.size):
        for j in range(a_columns.shape[1]):
            for k in range(b_columns.shape[1]):
                row, column = a_columns[a[i], j], b_columns[b[i], k]
                if row >= 0 and column >= 0:
                    out[row, column] += w[i]


@jit
def column_sums(A: MatrixArrays, w: np.ndarray, center: np.ndarray, out: np.ndarray) -> None:
    """Add to ``out[column]`` the sums, over stored values with weight, that `ColumnSums` names."""
    for j in range(A.dense.shape[0]):
        column = A.entry_columns[j]
        x, shift = A.dense[j], center[column]
        linear, square = 0.0, 0.0
        for i in range(w.size):
            deviation = _difference(x[i], shift)
            linear += w[i] * deviation
            square += w[i] * deviation * deviation
        out[column, 2], out[column, 3] = linear, square
    for block in range(A.codes.shape[0]):
        codes, first = A.codes[block], A.block_start[block]
        if A.block_values[block] >= 0:
            x = A.values[A.block_values[block]]
            for i in range(w.size):
                entry = first + codes[i]
                for k in range(A.entry_start[entry], A.entry_start[entry + 1]):
                    _tally(out, A.entry_columns[k], center, x[i], w[i], 1.0)
            continue
        cells = np.zeros((A.block_start[block + 1] - first, 2))
        for i in range(w.size):
            cells[codes[i], 0] += w[i]
            cells[codes[i], 1] += w[i] != 0
        for cell in range(len(cells)):
            for k in range(A.entry_start[first + cell], A.entry_start[first + cell + 1]):
                _tally(out, A.entry_columns[k], center, 1.0, cells[cell, 0], cells[cell, 1])
    for i in range(A.row_start.size - 1):
        for k in range(A.row_start[i], A.row_start[i + 1]):
            _tally(out, A.entry_columns[A.sparse_entry[k]], center, A.sparse_values[k], w[i], 1.0)


class ColumnSums(NamedTuple):
    """Per column, over its stored values x. Only `linear` and `square` cover dense columns."""

    rows: np.ndarray
    weight: np.ndarray  # Σ w
    linear: np.ndarray  # Σ w (x − center)
    square: np.ndarray  # Σ w (x − center)²
    sample: np.ndarray  # any one of them


@_exact
def _tally(
    out: np.ndarray, column: int, center: np.ndarray, x: float, weight: float, rows: float
) -> None:
    if weight != 0:
        deviation = x - center[column]
        out[column, 0] += rows
        out[column, 1] += weight
        out[column, 2] += weight * deviation
        out[column, 3] += weight * deviation * deviation
        out[column, 4] = x


@_exact
def _difference(x: float, y: float) -> float:
    """x − y, out of reach of the caller's reassociation."""
    return x - y
