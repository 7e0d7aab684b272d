"""Rules for matrix products, factors and solves. BLAS and LAPACK are SciPy's, called by address.

Their matrices are in Fortran order, so they see the transpose of what is stored in C order.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
import torch
from numba.extending import get_cython_function_address

from pyrocount.kernels import torch_private
from pyrocount.kernels.tape.elementwise import log, sign
from pyrocount.kernels.tape.graph import Graph
from pyrocount.kernels.tape.loops import Code
from pyrocount.kernels.tape.reductions import total, weighted_rows
from pyrocount.kernels.tape.rules import RULES, rule
from pyrocount.kernels.tape.values import Value, require

_SMALLEST_BLAS = 128  # multiplications in one product


@functools.cache
def _routine(name: str) -> int:
    library = "blas" if name in ("dgemm", "dtrsm") else "lapack"
    return get_cython_function_address(f"scipy.linalg.cython_{library}", name)


def _fortran(graph: Graph, name: str, args: list[Any], writes: list[int], batch: int) -> None:
    """Call a routine for each matrix of a batch. Fortran takes numbers and letters by reference."""

    def reference(x: Any) -> tuple[int, int]:
        if isinstance(x, tuple):
            return x
        return graph.constant(np.array(ord(x) if isinstance(x, str) else x)), 0

    graph.call(_routine(name), [reference(x) for x in args], writes, batch)


def _transposed(x: Value) -> Value:
    return x.like(x.data.swapaxes(-1, -2))


def _stack(x: Value, batch: tuple[int, ...]) -> np.ndarray:
    return np.broadcast_to(x.data, batch + x.shape[-2:]).reshape(-1, *x.shape[-2:])


def _matrices(x: Value, batch: tuple[int, ...]) -> tuple[bool, tuple[int, int], int]:
    """For reading: whether it is stored transposed, its pointer, and the length of a stored row."""
    data = _stack(x, batch)
    data = data if data.strides[0] else data[:1]
    rows, columns = x.shape[-2:]
    turned = rows > columns if x.known or rows == 1 else data[0, 1, 0] - data[0, 0, 0] == 1
    data = data.swapaxes(1, 2) if turned else data
    return turned, (x.graph.dense(data), rows * columns * (len(data) > 1)), data.shape[2]


def _block(x: Value, first: int, shape: tuple[int, ...]) -> Value:
    return x.like(first + np.arange(math.prod(shape)).reshape(shape))


@rule("mm", "bmm")
def product(a: Value, b: Value) -> Value:
    batch, (m, k), n = a.shape[:-2], a.shape[-2:], b.shape[-1]
    if not k:
        return a.lift(0)
    if a.known and b.known:
        return a.like(a.data @ b.data)
    if m > n:  # the longer side of the result is to be contiguous
        return _transposed(product(_transposed(b), _transposed(a)))
    if m == 1 and math.prod(batch) == 1:
        row = weighted_rows(b.like(b.data.reshape(k, n)), a.like(a.data.reshape(k)))
        return a.like(row.data.reshape(*batch, 1, n))
    if k == 1 or m * n * k < _SMALLEST_BLAS:
        return total(a[..., None] * b[..., None, :, :], -2)[..., 0, :]
    (a_turned, at_a, a_row), (b_turned, at_b, b_row) = _matrices(a, batch), _matrices(b, batch)
    out = a.graph.buffer(math.prod(batch) * m * n)
    forms = ["T" if turned else "N" for turned in (b_turned, a_turned)]
    args = [*forms, n, m, k, 1.0, at_b, b_row, at_a, a_row, 0.0, (out, m * n), n]
    _fortran(a.graph, "dgemm", args, [out], math.prod(batch))
    return _block(a, out, (*batch, m, n))


def _plus(x: Value, term: Value, beta: float = 1, alpha: float = 1) -> Value:
    return term * alpha + x * beta if beta else term * alpha


RULES.update(
    dot=lambda a, b: product(a[None], b[:, None]),
    mv=lambda a, b: product(a, b[:, None]),
    addmv=lambda x, a, b, **scales: _plus(x, product(a, b[:, None])[:, 0], **scales),
    addmm=lambda x, a, b, **scales: _plus(x, product(a, b), **scales),
    baddbmm=lambda x, a, b, **scales: _plus(x, product(a, b), **scales),
    _linalg_check_errors=lambda info, *_, **__: require(info == 0),
)


def _integers(like: Value, first: int, batch: tuple[int, ...], count: int) -> Value:
    """The ``count`` integers that LAPACK wrote for each matrix, in the room of as many doubles."""
    rows = math.prod(batch)
    out = like.graph.emit(Code.FROM_INT32, rows, count, rows * count, (first, count, 1))
    return _block(like, out, (*batch, count))


def _diagonal(x: Value) -> Value:
    return x.like(x.data.diagonal(0, -2, -1))


@rule("linalg_cholesky_ex")
def cholesky(a: Value, upper: bool = False, check_errors: bool = False) -> tuple[Value, Value]:
    batch, n = a.shape[:-2], a.shape[-1]
    out, info = a.graph.copy(a.data, fresh=True), a.graph.buffer(math.prod(batch))
    args = ["L" if upper else "U", n, (out, n * n), n, (info, 1)]
    _fortran(a.graph, "dpotrf", args, [out, info], math.prod(batch))
    factor = a.like((np.triu if upper else np.tril)(_block(a, out, a.shape).data))
    last = _diagonal(factor)[..., -1:]
    failed = _integers(a, info, batch, 1) | (last != last)  # OpenBLAS lets NaN pass
    if check_errors:
        require(failed == 0)
    return factor, failed


@rule("linalg_solve_triangular")
def solve_triangular(
    a: Value, b: Value, upper: bool, left: bool = True, unitriangular: bool = False
) -> Value:
    if not left:
        x = solve_triangular(_transposed(a), _transposed(b), not upper, True, unitriangular)
        return _transposed(x)
    batch, (n, columns) = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), b.shape[-2:]
    turned, at_a, _ = _matrices(a, batch)
    out = a.graph.copy(_stack(b, batch), fresh=True)
    forms = ["L" if upper != turned else "U", "T" if turned else "N", "U" if unitriangular else "N"]
    args = ["R", *forms, columns, n, 1.0, at_a, n, (out, n * columns), columns]
    _fortran(a.graph, "dtrsm", args, [out], math.prod(batch))
    return _block(a, out, (*batch, n, columns))


@rule("cholesky_solve")
def cholesky_solve(b: Value, factor: Value, upper: bool = False) -> Value:
    lower = _transposed(factor) if upper else factor
    return solve_triangular(_transposed(lower), solve_triangular(lower, b, False), True)


@rule("cholesky_inverse")
def cholesky_inverse(factor: Value, upper: bool = False) -> Value:
    return cholesky_solve(factor.lift(np.eye(factor.shape[-1])), factor, upper)


@rule("linalg_lu_factor_ex")
def lu(a: Value, pivot: bool = True, check_errors: bool = False) -> tuple[Value, Value, Value]:
    """The factors in one matrix, the pivots counted from 1, and LAPACK's status."""
    batch, n, count = a.shape[:-2], a.shape[-1], math.prod(a.shape[:-2])
    if not pivot or a.shape[-2] != n:
        raise NotImplementedError
    if a.known:
        factors, pivots, status = map(a.lift, torch.linalg.lu_factor_ex(torch.tensor(a.data)))
        return factors, pivots, status
    out = a.graph.copy(_transposed(a).data, fresh=True)
    order, info = a.graph.buffer(count * n), a.graph.buffer(count)
    args = [n, n, (out, n * n), n, (order, n), (info, 1)]
    _fortran(a.graph, "dgetrf", args, [out, order, info], count)
    status = _integers(a, info, batch, 1)
    if check_errors:
        require(status == 0)
    return _transposed(_block(a, out, a.shape)), _integers(a, order, batch, n), status


@rule("linalg_lu_solve")
def lu_solve(
    factors: Value, pivots: Value, b: Value, left: bool = True, adjoint: bool = False
) -> Value:
    if not left:
        return _transposed(lu_solve(factors, pivots, _transposed(b), adjoint=not adjoint))
    batch, (n, columns) = np.broadcast_shapes(factors.shape[:-2], b.shape[:-2]), b.shape[-2:]
    graph, count = b.graph, math.prod(batch)
    at = graph.dense(_stack(_transposed(factors), batch))
    order = graph.dense(_stack(pivots[..., None], batch))
    order = graph.emit(Code.TO_INT32, count, n, count * n, (order, n, 1))
    out, info = graph.copy(_stack(_transposed(b), batch), fresh=True), graph.buffer(count)
    args = [n, columns, (at, n * n), n, (order, n), (out, n * columns), n, (info, 1)]
    _fortran(graph, "dgetrs", ["T" if adjoint else "N", *args], [out, info], count)
    return _transposed(_block(b, out, (*batch, columns, n)))


def _saved_lu(a: Value, operation: str) -> tuple[bool, Value, Value, Value]:
    """The factors that torch keeps for backward, after whether they are those of the transpose."""
    turned = a.data.flags.c_contiguous and torch_private.factors_transpose(operation)
    return turned, *lu(_transposed(a) if turned else a)


@rule("_linalg_solve_ex")
def solve(a: Value, b: Value, left: bool = True, check_errors: bool = False) -> tuple[Value, ...]:
    turned, factors, pivots, status = _saved_lu(a, "solve")
    is_vector = len(b.shape) == 1 or b.shape == a.shape[:-1]
    if check_errors:
        require(status == 0)
    x = lu_solve(factors, pivots, b[..., None] if is_vector else b, left, turned)
    return x, factors, pivots, status


@rule("linalg_inv_ex")
def inverse(a: Value, check_errors: bool = False) -> tuple[Value, Value]:
    factors, pivots, status = lu(a, check_errors=check_errors)
    return lu_solve(factors, pivots, a.lift(np.eye(a.shape[-1]))), status


@rule("_linalg_slogdet")
def log_determinant(a: Value) -> tuple[Value, ...]:
    _, factors, pivots, _ = _saved_lu(a, "slogdet")
    signs = sign(_diagonal(factors)) * (2 * (pivots == np.arange(a.shape[-1]) + 1) - 1)
    return RULES["prod"](signs, -1), total(log(abs(_diagonal(factors))), -1), factors, pivots
