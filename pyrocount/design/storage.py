"""How categorical terms are stored, fused and packed for the compiled loops."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from pyrocount.design.kernels import MatrixArrays, add_totals

CHUNK_VALUES = 1 << 17  # temporaries of this many floats stay in cache
_MAX_FUSED_CELLS = 4096  # a table of this many floats fits the L1 cache
_ROWS_PER_CELL = 16  # work per cell must stay small beside work per row


class Block(NamedTuple):
    """Columns that are stored as one cell index per row."""

    codes: np.ndarray  # each row's cell
    columns: np.ndarray  # (cell, k): the columns that a cell switches on, padded with -1
    values: np.ndarray | None = None  # each row's value in those columns, if it is not 1

    @property
    def n_cells(self) -> int:
        return len(self.columns)

    def shifted(self, start: int) -> Block:
        return self._replace(columns=np.where(self.columns < 0, -1, self.columns + start))

    def take(self, rows: np.ndarray) -> Block:
        values = None if self.values is None else self.values[rows]
        return Block(self.codes[rows], self.columns, values)

    def weigh(self, w: np.ndarray, rows: slice) -> np.ndarray:
        return w if self.values is None else w * self.values[rows]

    def pairs(self, other: Block, w: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Pairs of a cell of each block, which may recur, and their sums of `w` × both values."""
        if other is self:
            stride, a = 0, np.arange(self.n_cells, dtype=np.int32)
            b = a
        elif (size := self.n_cells * (stride := other.n_cells)) < len(w):
            a, b = np.divmod(np.arange(size, dtype=np.int32), np.int32(stride))
        else:
            return self.codes, other.codes, other.weigh(self.weigh(w, slice(None)), slice(None))
        totals = np.zeros(len(a))
        for start in range(0, len(w), CHUNK_VALUES):
            rows = slice(start, start + CHUNK_VALUES)
            weighed = other.weigh(self.weigh(w[rows], rows), rows)
            add_totals(self.codes[rows], other.codes[rows], stride, weighed, totals)
        return a, b, totals

    def to_scipy(self, n_columns: int) -> sp.csr_array:
        cells, _ = used = np.nonzero(self.columns >= 0)
        entries = np.ones(len(cells)), (cells, self.columns[used])
        rows = sp.csr_array(entries, shape=(self.n_cells, n_columns))[self.codes]
        if self.values is not None:
            rows.data *= self.values.repeat(np.diff(rows.indptr))
        return rows


def fuse(blocks: Sequence[Block], n_rows: int) -> list[Block]:
    """Merge small blocks into their cross-classification, so that a row costs one look-up."""
    limit = min(_MAX_FUSED_CELLS, n_rows // _ROWS_PER_CELL)
    fused: list[Block] = []
    sizes: list[tuple[int, int]] = []  # a heap of each fused block's cells and position
    for block in sorted((b for b in blocks if b.values is None), key=lambda b: -b.n_cells):
        if sizes and sizes[0][0] * block.n_cells <= limit:
            position = heapq.heappop(sizes)[1]
            fused[position] = _crossed(fused[position], block)
        else:
            position = len(fused)
            fused.append(block)
        heapq.heappush(sizes, (fused[position].n_cells, position))
    return fused + [block for block in blocks if block.values is not None]


def _crossed(a: Block, b: Block) -> Block:
    codes = a.codes.astype(np.int32)
    codes *= b.n_cells
    np.add(codes, b.codes, out=codes, casting="unsafe")
    columns = a.columns.repeat(b.n_cells, axis=0), np.tile(b.columns, (a.n_cells, 1))
    return Block(codes, np.hstack(columns))


def pack(
    shape: tuple[int, int],
    dense: np.ndarray,
    dense_columns: np.ndarray,
    blocks: Sequence[Block],
    sparse: sp.csr_array | None,
    sparse_columns: np.ndarray,
) -> tuple[MatrixArrays, list[Block]]:
    """The arrays for the compiled loops, and the blocks as views of them.

    Indices are unsigned, which spares numba its test for negative ones.
    """
    n_rows, n_columns = map(int, shape)
    blocks = fuse(blocks, n_rows)
    scaled = [block.values for block in blocks if block.values is not None]
    codes = np.empty((len(blocks), n_rows), np.int32)
    values = np.array(scaled, np.float64).reshape(len(scaled), n_rows)
    block_values = np.array([-1] * (len(blocks) - len(scaled)) + [*range(len(scaled))], np.int64)
    for row, block in zip(codes, blocks, strict=True):
        row[:] = block.codes

    plain = np.concatenate([dense_columns, sparse_columns])[:, None]
    tables = [plain] + [block.columns for block in blocks]
    block_start = np.cumsum([len(table) for table in tables])
    lengths = np.concatenate([[0]] + [(table >= 0).sum(axis=1) for table in tables])

    row_start, sparse_entry, sparse_values = np.empty(0), np.empty(0, np.int32), np.empty(0)
    if sparse is not None:
        row_start, sparse_values = sparse.indptr, sparse.data
        sparse_entry = sparse.indices.astype(np.int32, copy=False)
        sparse_entry = sparse_entry + len(dense) if len(dense) else sparse_entry
    arrays = MatrixArrays(
        n_rows,
        n_columns,
        int(block_start[-1]),
        dense,
        row_start.astype(np.uint64),
        sparse_entry.view(np.uint32),
        sparse_values,
        codes.view(np.uint32),
        block_start,
        block_values,
        values,
        np.cumsum(lengths).astype(np.uint64),
        np.concatenate([table[table >= 0] for table in tables]).astype(np.uint32),
    )
    views = [
        Block(row, np.ascontiguousarray(block.columns), None if at < 0 else values[at])
        for row, block, at in zip(codes, blocks, block_values, strict=True)
    ]
    return arrays, views
