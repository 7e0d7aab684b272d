"""An instruction that calls back into Python, for what a tape cannot run itself."""

from __future__ import annotations

import contextlib
import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrocount.kernels import torch_private
from pyrocount.kernels.addresses import numpy_view
from pyrocount.kernels.tape.graph import Graph
from pyrocount.kernels.tape.shadows import real_form, real_shape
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


def operation_on_numbers(
    operation: Any, args: Sequence[Any], kwargs: dict[str, Any], varies: Callable[[Tensor], bool]
) -> Callable[[np.ndarray], list[Tensor]]:
    """An ATen operation as a function of the flat numbers of its tensors that vary."""
    names, arguments = list(kwargs), [*args, *kwargs.values()]
    tensors = tensors_in(arguments)
    constants = [None if varies(x) else x.detach().clone() for x in tensors]
    shapes = [real_shape(x) for x in tensors if varies(x)]
    dtypes = [x.dtype for x in tensors if varies(x)]
    template, count = map_tensors(lambda _: torch.empty(0), arguments), len(args)
    mutates = torch_private.is_mutating(operation)

    def run(flat: np.ndarray) -> list[Tensor]:
        live = map(_tensor, split(flat, shapes), dtypes)
        given = (next(live) if x is None else x.clone() if mutates else x for x in constants)
        filled = map_tensors(lambda _: next(given), template)
        return tensors_in(
            operation(*filled[:count], **dict(zip(names, filled[count:], strict=True)))
        )

    return run


def _tensor(numbers: np.ndarray, dtype: torch.dtype) -> Tensor:
    x = torch.from_numpy(numbers)
    return (torch.view_as_complex(x) if dtype.is_complex else x).to(dtype)


def tensors_in(x: Any) -> list[Tensor]:
    if isinstance(x, (list, tuple)):
        return [tensor for each in x for tensor in tensors_in(each)]
    return [x] if isinstance(x, Tensor) else []


def map_tensors(function: Callable[[Tensor], Any], x: Any) -> Any:
    if isinstance(x, (list, tuple)):
        return [map_tensors(function, each) for each in x]
    return function(x) if isinstance(x, Tensor) else x


def flatten(tensors: Sequence[Tensor]) -> np.ndarray:
    return np.concatenate(
        [real_form(x.detach()).double().numpy(force=True).ravel() for x in tensors]
    )


def split(flat: np.ndarray, shapes: Sequence[Sequence[int]]) -> list[np.ndarray]:
    """The last axis as arrays of these shapes."""
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    parts = zip(np.split(flat, ends[:-1], -1), shapes, strict=False)
    return [part.reshape((*flat.shape[:-1], *shape)) for part, shape in parts]
