"""Runs through rows × draws in cache-sized blocks, on torch's number of threads."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from tqdm.auto import tqdm

from pyrocount.kernels.threads import blas_for, on_threads, prepare_for_forks

BLOCK_VALUES = 2**17
MAX_BYTES = 4 * 2**30
"""The largest array of draws that a call may build."""

_QUIET_SECONDS = 2.0
_MOST_THREADS = 8  # each holds some 10 MB, and they share the GIL between array operations
_BLOCKS_A_THREAD = 32  # between two looks at the results

T = TypeVar("T")


def check_size(what: str, rows: int, draws: int, advice: str) -> None:
    if (size := 8 * rows * draws) > MAX_BYTES:
        raise ValueError(
            f"{draws:,} draws of {rows:,} {what} need {size / 2**30:,.1f} GiB, and the limit is "
            f"{MAX_BYTES / 2**30:g} GiB. {advice}"
        )


def progress_bar(label: str | None, rows: int) -> tqdm:
    """A bar that appears only once the job has proved long, and only if it has a label."""
    options = {} if label else {"disable": True}  # any explicit value would hide TQDM_DISABLE
    return tqdm(total=rows, desc=label, unit=" rows", delay=_QUIET_SECONDS, leave=False, **options)


def runs(rows: int, length: int) -> Iterator[slice]:
    return (slice(start, min(start + length, rows)) for start in range(0, rows, length))


def map_blocks(
    function: Callable[[slice], T], rows: int, draws: int, label: str | None
) -> Iterator[tuple[slice, T]]:
    """Each run of rows and its result, in order. The runs do not depend on the threads."""
    blocks = list(runs(rows, max(1, BLOCK_VALUES // draws)))
    if len(blocks) == 1:
        prepare_for_forks()
        yield blocks[0], function(blocks[0])
        return
    results = on_threads(function, blocks, _BLOCKS_A_THREAD, _MOST_THREADS)
    with blas_for(1), progress_bar(label, rows) as bar:
        for block, result in zip(blocks, results, strict=True):
            yield block, result
            bar.update(block.stop - block.start)


def quantiles(values: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """``np.quantile(values, levels, 1)``, which is fast only for a single rank. Reorders rows."""
    result = np.empty((len(levels), len(values)))
    for level, out in zip(levels, result, strict=True):
        rank, share = divmod(level * (values.shape[1] - 1), 1)
        values.partition(int(rank), 1)
        out[:] = values[:, int(rank)]
        if share:
            out[:] = (1 - share) * out + share * values[:, int(rank) + 1 :].min(1)
    return result


def too_noisy(values: np.ndarray, mean: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Whether the Monte Carlo error of each row's mean is above a quarter of ``size``."""
    draws = values.shape[1]
    with np.errstate(all="ignore"):
        variance = np.einsum("ij,ij->i", values, values) / draws - mean**2
        return ~(variance / draws <= (size / 4) ** 2)


def log_mean_exp(x: np.ndarray, axis: int = -1) -> np.ndarray:
    """Several times as fast as SciPy's ``logsumexp``."""
    peak = np.nan_to_num(x.max(axis, keepdims=True), neginf=0.0)
    shifted = x - peak
    with np.errstate(divide="ignore"):
        return np.log(np.exp(shifted, out=shifted).mean(axis)) + peak.squeeze(axis)
