"""Runs a kernel over broadcast CPU tensors, in blocks, on torch's own thread pool."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
import torch
from numba import types
from torch import Tensor

from pyrocount.kernels import torch_private
from pyrocount.kernels.compiling import cached
from pyrocount.kernels.simd import memory
from pyrocount.kernels.simd.jets import Key
from pyrocount.kernels.simd.kernel import ROWS, SHARED, call_kernel, kernel
from pyrocount.kernels.threads import parallel_for

BLOCK = 4096
"""Rows per call of a kernel. Sums are taken block by block, so threads do not change them."""

CPU = torch.device("cpu")
PLAIN_PYTHON = {type(None), bool, str, float}
"""What an argument is if not a tensor. `isinstance(x, Tensor)` is slow to say no."""

_SCALAR = torch.Size()
_SHORTEST_LINE = 256  # shorter rows of a broadcast are cheaper to copy out than to run one by one
_TYPES = {
    torch.float64: memory.FLOAT64,
    torch.float32: memory.FLOAT32,
    torch.int64: memory.INT64,
    torch.bool: memory.BOOL,
}


def broadcast(a: torch.Size, b: torch.Size) -> torch.Size | None:
    """The shape that both broadcast to, if any. torch's own function is as slow as a launch."""
    if a == b or not len(b):
        return a
    if not len(a):
        return b
    sizes = list(a if len(a) > len(b) else b)
    for i in range(-min(len(a), len(b)), 0):
        if a[i] != b[i] and a[i] != 1 and b[i] != 1:
            return None
        sizes[i] = b[i] if a[i] == 1 else a[i]
    return torch.Size(sizes)


def broadcast_shape(args: Sequence[Any]) -> torch.Size:
    """The shape that the tensors among ``args`` broadcast to."""
    shape = _SCALAR
    for x in args:
        if type(x) not in PLAIN_PYTHON and len(other := x.shape) and other != shape:
            if (both := broadcast(shape, other)) is None:
                raise RuntimeError(f"Shapes {tuple(shape)} and {tuple(other)} do not broadcast.")
            shape = both
    return shape


def _readable(x: Tensor) -> Tensor:
    """A copy whose memory holds its values, in a type that loops can read."""
    if x.is_complex():
        raise TypeError(f"Expected real numbers, but got {x.dtype}.")
    dtype = torch.promote_types(x.dtype, torch.float32) if x.is_floating_point() else torch.int64
    return torch.empty(x.shape, dtype=dtype, device=CPU).copy_(x)


def launch(
    formula: Callable[..., Any],
    args: Sequence[Any],
    keys: tuple[Key, ...],
    summed: tuple[Key, ...],
    dtype: torch.dtype,
) -> list[Tensor]:
    """The derivatives ``keys`` of ``formula(*args)``, those in ``summed`` as totals."""
    shape = broadcast_shape(args)
    size = shape.numel()
    columns = shape[-1] if shape and shape[-1] >= _SHORTEST_LINE else size
    kinds, layout = list(args), ""
    table: list[Any] = []  # an address and a type per operand
    operands: list[Any] = []  # and its tensor, kept alive, with its steps per line and column
    for i, x in enumerate(args):
        if (kind := type(x)) not in PLAIN_PYTHON:
            if (
                (code := _TYPES.get(x.dtype)) is None
                or x.is_neg()
                or torch_private.is_zero_tensor(x)
            ):
                x = _readable(x)
                code = _TYPES[x.dtype]
            if (count := x.numel()) == 1:
                line = column = 0
            elif count == size and x.is_contiguous():
                line, column = columns, 1
            else:
                x = x.expand(size=shape).reshape(size // max(columns, 1), columns)
                x = x if x.stride(1) <= 1 else x.contiguous()
                line, column = x.stride()
            kinds[i] = ROWS if column else SHARED
            operands.append((x, line, column))
            table += x.data_ptr(), code
            layout += "qq"
        elif kind is float:
            kinds[i] = SHARED
            operands.append((None, 0, 0))
            table += x, memory.NUMBER
            layout += "dq"

    loop, outputs = kernel(formula, tuple(kinds), keys, summed), []
    layout += "qq" * len(keys)
    if size == columns <= BLOCK:
        for key in keys:
            out = torch.empty(size=() if key in summed else shape, dtype=dtype, device=CPU)
            outputs.append(out)
            table += out.data_ptr(), _TYPES[dtype]
        loop.call(size, struct.pack(layout, *table))
        return outputs

    strides: list[int] = []  # each operand's bytes per line, per column and per block
    for x, line, column in operands:
        strides += (0, 0, 0) if x is None else (line * x.itemsize, column * x.itemsize, 0)
    blocks = size // columns * -(-columns // BLOCK)
    for key in keys:
        if key in summed:
            out = torch.empty(blocks, dtype=torch.float64, device=CPU)
            strides += 0, 0, out.itemsize
        else:
            out = torch.empty(size=shape, dtype=dtype, device=CPU)
            strides += columns * out.itemsize, out.itemsize, 0
        outputs.append(out)
        table += out.data_ptr(), _TYPES[out.dtype]
    header = loop.address, columns, len(table) // 2
    job = struct.pack(f"3q{layout}{len(strides)}q", *header, *table, *strides)
    parallel_for(blocks, -(-BLOCK // max(columns, 1)), _driver().address, job)
    return [x.sum().to(dtype) if key in summed else x for key, x in zip(keys, outputs, strict=True)]


def _run_blocks(first: int, last: int, job: Any) -> None:
    address, columns, operands = job[0], job[1], job[2]
    per_line = -(-columns // BLOCK)
    table = np.empty(2 * operands, np.int64)
    for block in range(first, last):
        line, start = block // per_line, block % per_line * BLOCK
        for i in range(operands):
            at = 3 + 2 * operands + 3 * i
            table[2 * i] = (
                job[3 + 2 * i] + line * job[at] + start * job[at + 1] + block * job[at + 2]
            )
            table[2 * i + 1] = job[4 + 2 * i]
        call_kernel(address, min(BLOCK, columns - start), table)


@functools.cache
def _driver() -> Any:
    signature = types.void(types.int64, types.int64, types.CPointer(types.int64))
    return cached(numba.cfunc, signature)(_run_blocks)
