"""The compiled pass over the rows: linear predictors, a row kernel, and the gradient."""

from __future__ import annotations

from typing import NamedTuple

import numba
import numpy as np

from pyrocount.design import DesignMatrix
from pyrocount.design.kernels import MatrixArrays, add_matvec, add_rmatvec, collect, expand
from pyrocount.inference.density import call, finish, jit, unpack, view
from pyrocount.numerics.simd.kernel import call_kernel
from pyrocount.numerics.simd.memory import FLOAT64

SLOTS = 4
"""The kernel's parameters: log rate, log concentration or dispersion, gate logit and power."""

ABSENT, ONE_VALUE, PER_ROW = range(3)
NO_COLUMNS = DesignMatrix((0, 0)).arrays

_BLOCK = 1024


class RowLoop(NamedTuple):
    """For each slot, its coefficients start at ``starts``: the intercept, then its matrix's."""

    kernel: int
    n_rows: int
    modes: np.ndarray
    learned: np.ndarray
    starts: np.ndarray
    matrices: tuple[MatrixArrays, ...]
    offsets: tuple[np.ndarray, ...]  # empty where there is none
    data: np.ndarray  # (column, row): the kernel's other arguments
    following: tuple[int, int]  # a density to add, or (0, 0)


@jit
def _enter(table: np.ndarray, position: int, array: np.ndarray) -> int:
    table[position], table[position + 1] = array.ctypes.data, FLOAT64
    return position + 2


@jit
def _run(loop: RowLoop, beta: np.ndarray, gradient: np.ndarray) -> float:
    edges = np.zeros(SLOTS + 1, np.int64)
    for k in range(SLOTS):
        edges[k + 1] = edges[k] + loop.matrices[k].width
    cells, sums = np.empty(edges[-1]), np.zeros(edges[-1])
    for k in range(SLOTS):
        expand(loop.matrices[k], beta[loop.starts[k] + 1 :], cells[edges[k] :])

    scratch, table = np.empty((2 * SLOTS + 1, _BLOCK + 8)), np.empty(32, np.int64)
    inputs, slopes, value = scratch[:SLOTS], scratch[SLOTS:], scratch[-1]
    total = 0.0
    for start in range(0, loop.n_rows, _BLOCK):
        stop = min(start + _BLOCK, loop.n_rows)
        size, at = stop - start, 0
        for k in range(SLOTS):
            if loop.modes[k] == ABSENT:
                continue
            linear, intercept, offset = inputs[k], beta[loop.starts[k]], loop.offsets[k][start:stop]
            at = _enter(table, at, linear)
            if offset.size:
                for i in range(size):
                    linear[i] = intercept + offset[i]
            else:
                for i in range(size if loop.modes[k] == PER_ROW else 1):
                    linear[i] = intercept
            if edges[k + 1] > edges[k]:
                add_matvec(loop.matrices[k], cells[edges[k] :], start, stop, linear)
        for column in range(len(loop.data)):
            at = _enter(table, at, loop.data[column, start:])
        at = _enter(table, at, value)
        for k in range(SLOTS):
            if loop.learned[k]:
                at = _enter(table, at, slopes[k])

        call_kernel(loop.kernel, size, table)  # type: ignore[call-arg]

        total += value[0]
        for k in range(SLOTS):
            if loop.learned[k]:
                slope, intercept = slopes[k], 0.0
                for i in range(size if loop.modes[k] == PER_ROW else 1):
                    intercept += slope[i]
                gradient[loop.starts[k]] += intercept
                if edges[k + 1] > edges[k]:
                    add_rmatvec(loop.matrices[k], slope, start, stop, sums[edges[k] :])
    for k in range(SLOTS):
        collect(loop.matrices[k], sums[edges[k] :], gradient[loop.starts[k] + 1 :])
    return total


_INDICES, _VALUES = np.zeros(1, np.int64), np.zeros(1)
LOOP = numba.typeof(
    RowLoop(
        0,
        0,
        _INDICES,
        _INDICES,
        _INDICES,
        (NO_COLUMNS,) * SLOTS,
        (_VALUES,) * SLOTS,
        np.ones((2, 2)),
        (0, 0),
    )
)


def log_likelihood(size: int, x: int, gradient: int, value: int, data: int) -> int:
    """The density of a :class:`RowLoop`."""
    loop, beta, slope = unpack(data, LOOP), view(x, size), view(gradient, size)
    slope[:] = 0.0
    total = call(loop.following, beta, slope) if loop.following[0] else 0.0
    return finish(total + _run(loop, beta, slope), slope, value)
