"""Sharing work among threads, and keeping other pools out of their way."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import torch
from threadpoolctl import ThreadpoolController

from pyrocount.numerics.simd.launch import in_parallel

_BLAS = ThreadpoolController().select(user_api="blas")
_WIDE = 200
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def on_threads(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> Iterator[_Result]:
    """``map``, with one item at a time on each of torch's threads."""
    threads = torch.get_num_threads()
    for start in range(0, len(items), threads):
        results: list[Any] = list(items[start : start + threads])

        def replace(i: int, results: list[Any] = results) -> None:
            results[i] = function(results[i])

        in_parallel(replace, len(results))
        yield from results


def blas_for(columns: int) -> AbstractContextManager:
    """One BLAS thread, unless the matrices are wide: the others would spin long after each call."""
    return _BLAS.limit(limits=1 if columns < _WIDE else None)
