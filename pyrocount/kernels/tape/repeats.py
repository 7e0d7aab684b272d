"""Finds work that repeats, so that it is done once.

Counts take few values and factors few levels, so many rows of a model often have the same operands.
Their result then has one position, and so has all that is computed from it.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

FEWEST = 64
"""Shorter arrays are not searched."""

_GAIN = 4  # putting the results back in order costs as much as a few operations


def repeats(x: np.ndarray, axis: int) -> bool:
    """Whether all slices along an axis are the same."""
    if x.shape[axis] == 1 or not x.strides[axis]:
        return True
    bits = x.swapaxes(0, axis).view(np.int64)
    return bits.item(0) == bits.item(-(bits.size // len(bits))) and bool((bits == bits[:1]).all())


def distinct(matrices: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray] | None:
    """If few columns of the stacked matrices differ: the first of each kind, and their kinds."""
    count = matrices[0].shape[1]
    if count < FEWEST or any(_rises(x[0]) for x in matrices):
        return None
    hashes = np.zeros(count, np.uint64)
    for x in matrices:
        bits = x.view(np.uint64)
        factors = np.random.default_rng(0).integers(2**63, size=len(x), dtype=np.uint64) | 1
        hashes = (hashes + factors @ (bits ^ bits >> 29)) * factors[0]
    if _GAIN * np.count_nonzero(np.diff(np.sort(hashes))) >= count:
        return None
    _, firsts, kinds = np.unique(hashes, return_index=True, return_inverse=True)
    order = firsts.argsort()  # so that the next operation finds its operands side by side
    firsts, kinds = firsts[order], order.argsort()[kinds]
    same = all((x.view(np.int64)[:, firsts[kinds]] == x.view(np.int64)).all() for x in matrices)
    return (firsts, kinds) if same else None


def _rises(row: np.ndarray) -> bool:
    """The usual sign that too many differ."""
    start = row[: len(row) // _GAIN + 1]
    return bool((start[1:] > start[:-1]).all())
