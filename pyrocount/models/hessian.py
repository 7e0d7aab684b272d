"""The Hessian in β of a sum of the row formula."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from scipy import sparse

from pyrocount.design import DesignMatrix
from pyrocount.kernels.simd.jets import Key
from pyrocount.kernels.simd.launch import launch
from pyrocount.models.parts import Part
from pyrocount.models.row_formula import glm_row

_DENSE_PRODUCT = 2**22


def second_derivatives(part: Part, beta: np.ndarray) -> dict[Key, np.ndarray]:
    """Of each row, for each pair of learned parameters; summed if neither varies by row."""
    args: list[Any] = []
    for slot in part.slots:
        if slot is None:
            args.append(None)
            continue
        linear = np.full(len(part) if slot.varies else (), beta[slot.start])
        if slot.matrix is not None:
            linear += slot.matrix @ beta[slot.coefficients]
        if slot.offset is not None:
            linear += slot.offset
        args.append(torch.from_numpy(linear))
    args += [None if column is None else torch.from_numpy(column) for column in part.data]
    keys = tuple(itertools.combinations_with_replacement(part.learned, 2))
    summed = tuple(filter(part.is_summed, keys))
    seconds = launch(glm_row, (*args, *part.options), keys, summed, torch.float64)
    return {key: second.numpy() for key, second in zip(keys, seconds, strict=True)}


def assemble(
    parts: Iterable[tuple[Part, dict[Key, np.ndarray]]], loose: np.ndarray
) -> sparse.csr_array:
    """From parts and their second derivatives. Of the ``loose`` coordinates, only the diagonal."""
    entries = []
    for part, seconds in parts:
        for (a, b), second in seconds.items():
            left, right = part.slots[a], part.slots[b]
            marks = loose[left.coefficients], loose[right.coefficients]
            i, j, values = _products(left.matrix, right.matrix, second, *marks)
            entries.append((left.start + i, right.start + j, values))
            if a != b:
                entries.append((right.start + j, left.start + i, values))
    i, j, values = (np.concatenate(column) for column in zip(*entries, strict=True))
    keep = (i == j) | ~(loose[i] | loose[j])
    return sparse.csr_array((values[keep], (i[keep], j[keep])), shape=(len(loose), len(loose)))


def _products(
    left: DesignMatrix | None,
    right: DesignMatrix | None,
    w: np.ndarray,
    left_loose: np.ndarray,
    right_loose: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The entries of [1 left]ᵀ diag(w) [1 right], as rows, columns and values."""
    entries = [(np.zeros(1, int), np.zeros(1, int), np.array([w.sum()]))]
    if left is not None:
        column, span = left.rmatvec(w), np.arange(1, left.shape[1] + 1)
        entries.append((span, 0 * span, column))
    if right is not None:
        row, span = column if right is left else right.rmatvec(w), np.arange(1, right.shape[1] + 1)
        entries.append((0 * span, span, row))
    if left is not None and right is not None:
        if left.shape[1] * right.shape[1] <= _DENSE_PRODUCT:
            found = _cross(left, w, right)
            entries.append((found.row + 1, found.col + 1, found.data))
        else:
            lefts = _split(left, left_loose)
            rights = lefts if right is left else _split(right, right_loose)
            for (k, (a, first)), (m, (b, second)) in itertools.product(
                enumerate(lefts), enumerate(rights)
            ):
                if right is left and m < k:
                    continue
                found = _cross(first, w, second)
                entries.append((a[found.row] + 1, b[found.col] + 1, found.data))
                if right is left and m > k:
                    entries.append((b[found.col] + 1, a[found.row] + 1, found.data))
            if right is left and (rest := np.flatnonzero(left_loose)).size:
                entries.append((rest + 1, rest + 1, left.gram_diagonal(w)[rest]))
    i, j, values = (np.concatenate(column) for column in zip(*entries, strict=True))
    return i, j, values


def _split(matrix: DesignMatrix, loose: np.ndarray) -> list[tuple[np.ndarray, DesignMatrix]]:
    """The columns that are not loose, and their positions: the largest block's, and the rest."""
    kept, is_wide = ~loose, np.zeros(matrix.shape[1], bool)
    if matrix.blocks:
        columns = max(matrix.blocks, key=lambda block: block.n_cells).columns
        is_wide[columns[columns >= 0]] = True
    halves = np.flatnonzero(kept & is_wide), np.flatnonzero(kept & ~is_wide)
    return [(half, matrix.select(half)) for half in halves if len(half)]


def _cross(left: DesignMatrix, w: np.ndarray, right: DesignMatrix) -> sparse.coo_array:
    """leftᵀ diag(w) right. Only as a last resort are the rows copied out as a sparse matrix."""
    if left.shape[1] * right.shape[1] <= _DENSE_PRODUCT:
        return sparse.coo_array(left.cross(w, right))
    one_entry_a_row = [block.columns.shape[1] for block in left.blocks] == [1]
    if right is left and one_entry_a_row and not len(left.dense) and left.sparse is None:
        return sparse.diags_array(left.gram_diagonal(w)).tocoo()
    first = left.to_scipy()
    second = first if right is left else right.to_scipy()
    return (first.T @ (sparse.diags_array(w) @ second)).tocoo()
