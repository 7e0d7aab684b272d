"""Runs through rows × draws in cache-sized blocks, on torch's number of threads."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from tqdm.auto import tqdm

BLOCK_VALUES = 2**18
MAX_BYTES = 4 * 2**30
"""The largest array of draws that a call may build."""

_QUIET_SECONDS = 2.0
_MOST_THREADS = 8  # each holds some 25 MB, and they share the GIL between array operations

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
    blocks = runs(rows, max(1, BLOCK_VALUES // draws))
    first = next(blocks)
    yield first, function(first)  # compiles what the threads will share
    if first.stop == rows:
        return
    threads = min(torch.get_num_threads(), _MOST_THREADS)
    waiting: deque[tuple[slice, Future[T]]] = deque()
    with (
        _libraries("blas").limit(limits=1),
        ThreadPoolExecutor(threads, initializer=_work_alone) as pool,
        progress_bar(label, rows) as bar,
    ):
        while True:
            while len(waiting) < 4 * threads and (block := next(blocks, None)):
                waiting.append((block, pool.submit(function, block)))
            if not waiting:
                return
            block, result = waiting.popleft()
            yield block, result.result()
            bar.update(block.stop - bar.n)


@functools.cache
def _libraries(kind: str) -> ThreadpoolController:
    return ThreadpoolController().select(user_api=kind)


def _work_alone() -> None:
    """Keep torch from starting a team under this worker. OpenMP's limit is each thread's own."""
    torch.get_num_threads()  # torch sets the limit on a thread's first call
    _libraries("openmp").limit(limits=1)


def log_mean_exp(x: np.ndarray) -> np.ndarray:
    """Along the last axis; several times as fast as SciPy's ``logsumexp``."""
    peak = np.nan_to_num(x.max(-1, keepdims=True), neginf=0.0)
    shifted = x - peak
    with np.errstate(divide="ignore"):
        return np.log(np.exp(shifted, out=shifted).mean(-1)) + peak[..., 0]
