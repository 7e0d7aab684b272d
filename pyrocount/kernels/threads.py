"""Sharing work among torch's threads, and keeping other pools out of their way."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from threadpoolctl import ThreadpoolController

from pyrocount.kernels import torch_private

_WIDE = 200  # columns
_blas_lock = threading.RLock()
_blas_limits: list[Any] = []  # one entry for each call under way
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# From torch's stable C interface. A pool of our own would fight torch's spinning workers for the
# cores; this one also obeys `torch.set_num_threads`.
torch_parallel_for = ctypes.CDLL(
    "torch_cpu.dll" if sys.platform == "win32" else torch_private.LIBRARY
).torch_parallel_for
torch_parallel_for.argtypes = [*[ctypes.c_int64] * 3, ctypes.c_void_p, ctypes.c_char_p]
_IMPORTING_PROCESS = os.getpid()


def is_forked() -> bool:
    """Whether this process is a fork: torch's threads are gone, and waiting for them hangs."""
    return os.getpid() != _IMPORTING_PROCESS


@functools.cache
def prepare_for_forks() -> None:
    """Call before work that may start torch's threads. In a later fork, torch then uses one."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def parallel_for(count: int, grain: int, function: Any, job: bytes | None) -> None:
    """Share ``function(first, last, job)`` over the threads, in parts of ``grain`` or more."""
    prepare_for_forks()
    torch_parallel_for(0, count, count if is_forked() else grain, function, job)


def on_threads(
    function: Callable[[_Item], _Result], items: Sequence[_Item], each: int = 1, most: int = 1024
) -> Iterator[_Result]:
    """``map`` on torch's threads, for a function that releases the GIL.

    Args:
        each: How many items a thread takes, on average, before the results are handed on.
        most: The most threads to use.
    """
    threads = min(torch.get_num_threads(), most)
    for start in range(0, len(items), each * threads):
        yield from _share(function, items[start : start + each * threads], threads, each)


def _share(function: Callable, items: Sequence, threads: int, each: int) -> list:
    """Each thread takes the next item when it is free. Under them torch starts no others."""
    # Neighbours are kept apart in time, or two threads would fault the same page of a result in.
    waiting = iter(sorted(range(len(items)), key=lambda i: i % each))
    results: dict[int, Any] = {}
    errors: list[BaseException] = []

    @ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
    def work(*_: Any) -> None:
        try:
            for i in itertools.takewhile(lambda _: not errors, waiting):
                results[i] = function(items[i])
        except BaseException as error:  # it cannot cross the C frames
            errors.append(error)

    parallel_for(min(threads, len(items)), 1, work, None)
    if errors or len(results) < len(items):
        raise errors[0] if errors else KeyboardInterrupt
    return [results[i] for i in range(len(items))]


@contextlib.contextmanager
def blas_for(columns: int) -> Iterator[None]:
    """One BLAS thread, unless the matrices are wide: the others would spin long after each call.

    The limit is the process's, so of calls that overlap, the first sets it and the last lifts it.
    """
    if columns >= _WIDE:
        yield
        return
    with _blas_lock:
        _blas_limits.append(_blas_limits[0] if _blas_limits else _blas().limit(limits=1))
    try:
        yield
    finally:
        with _blas_lock:
            limit = _blas_limits.pop()
            if not _blas_limits:
                limit.restore_original_limits()


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
