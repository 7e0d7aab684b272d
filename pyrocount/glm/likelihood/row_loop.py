"""The compiled pass over the rows: linear predictors, a row kernel, and the gradient."""

from __future__ import annotations

from collections.abc import Sequence

import numba
import numpy as np

from pyrocount.design import DesignMatrix
from pyrocount.design.kernels import add_matvec, add_rmatvec, collect, expand
from pyrocount.families import row_log_likelihood
from pyrocount.glm.likelihood.parts import Part
from pyrocount.inference.density import Density
from pyrocount.kernels.addresses import Packed, clear, finish, unpack, view
from pyrocount.kernels.simd.kernel import ROWS, SHARED, call_kernel, kernel
from pyrocount.kernels.simd.memory import FLOAT64

_BLOCK = 1024
_LINE = _BLOCK + 8  # so that the lines of scratch space fall in different cache sets
_NO_COLUMNS, _NO_OFFSET, _ADDRESSES = (
    DesignMatrix((0, 0)).arrays,
    np.empty(0),
    np.empty(0, np.int64),
)

_SLOT = numba.typeof((0, 0, 0, 0, _NO_OFFSET, _NO_COLUMNS))
"""Whether it varies and needs a slope; its start in β and in the cells; its offset and matrix."""
_PART = numba.typeof((0, 0, 0, _ADDRESSES, _ADDRESSES))
"""The kernel, the numbers of rows and of cells, the slots, and the kernel's other columns."""
_PARTS = numba.typeof((_ADDRESSES,))


def compile_parts(parts: Sequence[Part], size: int, with_gradient: bool = True) -> Density:
    """The sum of the parts. Without the gradient, which is then 0, it costs less."""
    packed = [_pack(part, with_gradient) for part in parts]
    return Density.compiled(_log_likelihood, Packed((_addresses(packed),), _PARTS, packed), size)


def _addresses(packed: list[Packed]) -> np.ndarray:
    return np.array([one.address for one in packed], np.int64)


def _pack(part: Part, with_gradient: bool) -> Packed:
    kinds = [slot and (ROWS if slot.varies else SHARED) for slot in part.slots]
    kinds += [None if column is None else ROWS for column in part.data]
    keys = ((), *[(k,) for k in part.learned if with_gradient])
    loop = kernel(
        row_log_likelihood, (*kinds, *part.options), keys, (*filter(part.is_summed, keys),)
    )
    slots, cells = [], 0
    for slot in filter(None, part.slots):
        matrix = _NO_COLUMNS if slot.matrix is None else slot.matrix.arrays
        offset = _NO_OFFSET if slot.offset is None else slot.offset
        state = slot.varies, slot.learned and with_gradient, slot.start, cells, offset, matrix
        slots.append(Packed(state, _SLOT))
        cells += matrix.width
    data = np.array([column.ctypes.data for column in part.data if column is not None], np.int64)
    whole = loop.address, len(part), cells, _addresses(slots), data
    return Packed(whole, _PART, (loop, part, slots))


def _log_likelihood(size: int, x: int, out: int, value: int, parts: int) -> int:
    beta, gradient, total = view(x, size), view(out, size), 0.0
    clear(gradient)
    (addresses,) = unpack(parts, _PARTS)
    for p in range(len(addresses)):
        loop, n_rows, n_cells, slots, data = unpack(addresses[p], _PART)
        # For a block of rows: the sum, and then each slot's values and their slopes.
        lines = np.empty((1 + 2 * len(slots)) * _LINE)
        table = np.empty(2 * (1 + 2 * len(slots) + len(data)), np.int64)
        for i in range(len(table)):
            table[i] = FLOAT64
        cells, sums = np.empty(n_cells), np.empty(n_cells)
        clear(sums)
        for k in range(len(slots)):
            _, _, first, cell, _, matrix = unpack(slots[k], _SLOT)
            expand(matrix, beta[first + 1 :], cells[cell:])

        for start in range(0, n_rows, _BLOCK):
            stop = min(start + _BLOCK, n_rows)
            at = 2 * (len(slots) + len(data))  # the outputs follow the inputs in the kernel's table
            table[at] = lines.ctypes.data
            for j in range(len(data)):
                table[2 * (len(slots) + j)] = data[j] + 8 * start
            for k in range(len(slots)):
                varies, learned, first, cell, offset, matrix = unpack(slots[k], _SLOT)
                linear, intercept, offset = (
                    lines[(1 + 2 * k) * _LINE :],
                    beta[first],
                    offset[start:stop],
                )
                table[2 * k] = linear.ctypes.data
                if learned:
                    at += 2
                    table[at] = lines[(2 + 2 * k) * _LINE :].ctypes.data
                if len(offset):
                    for i in range(len(offset)):
                        linear[i] = intercept + offset[i]
                else:
                    for i in range(stop - start if varies else 1):
                        linear[i] = intercept
                if matrix.width:
                    add_matvec(matrix, cells[cell:], start, stop, linear)

            call_kernel(loop, stop - start, table)  # type: ignore[call-arg]

            total += lines[0]
            for k in range(len(slots)):
                varies, learned, first, cell, _, matrix = unpack(slots[k], _SLOT)
                if learned:
                    slope, intercept = lines[(2 + 2 * k) * _LINE :], 0.0
                    for i in range(stop - start if varies else 1):
                        intercept += slope[i]
                    gradient[first] += intercept
                    if matrix.width:
                        add_rmatvec(matrix, slope, start, stop, sums[cell:])

        for k in range(len(slots)):
            _, learned, first, cell, _, matrix = unpack(slots[k], _SLOT)
            if learned:
                collect(matrix, sums[cell:], gradient[first + 1 :])
    return finish(total, gradient, value)
