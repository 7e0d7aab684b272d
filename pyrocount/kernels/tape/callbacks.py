"""An instruction that calls back into Python, for what a tape cannot run itself."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from pyrocount.kernels.addresses import numpy_view
from pyrocount.kernels.tape.graph import Graph
from pyrocount.kernels.tape.values import Value

OUTSIDE_DOMAIN = ValueError, torch.linalg.LinAlgError
"""What torch raises for a parameter out of range, and for a matrix that has no factor."""

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64, ctypes.c_int64)


def call_back(
    graph: Graph,
    function: Callable[[np.ndarray], Sequence[Tensor]],
    inputs: np.ndarray,
    size: int,
    errors: list[BaseException],
) -> Value:
    """``function`` of the flat ``inputs``, as ``size`` flat outputs. It appends to ``errors``."""
    count = len(inputs)

    def callback(x: int, out: int) -> int:
        results = numpy_view(out, size)
        results[:] = np.nan
        try:
            torch.get_num_threads()  # only this gives a new thread the number that the user set
            if not errors:
                with contextlib.suppress(*OUTSIDE_DOMAIN):
                    results[:] = flatten(function(numpy_view(x, count).copy()))
        except BaseException as error:  # it cannot cross C frames; Ctrl-C is one too
            errors.append(error)
        return 0

    pointer, out = _SIGNATURE(callback), graph.buffer(size)
    graph.owns.append(pointer)
    address = ctypes.cast(pointer, ctypes.c_void_p).value or 0
    graph.call(address, [(graph.dense(inputs) if count else 0, 0), (out, 0)], [out])
    return Value(graph, out + np.arange(size))


def flatten(tensors: Sequence[Tensor]) -> np.ndarray:
    return np.concatenate([x.detach().double().numpy(force=True).ravel() for x in tensors])


def split(flat: np.ndarray, shapes: Sequence[Sequence[int]]) -> list[np.ndarray]:
    """The last axis as arrays of these shapes."""
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])
    parts = zip(np.split(flat, ends[:-1], -1), shapes, strict=False)
    return [part.reshape((*flat.shape[:-1], *shape)) for part, shape in parts]
