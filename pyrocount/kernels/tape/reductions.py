"""Rules for sums, extremes and scans along axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pyrocount.kernels.tape.elementwise import exp, log, log_add_exp, maximum, minimum, sqrt
from pyrocount.kernels.tape.loops import Code
from pyrocount.kernels.tape.repeats import distinct, repeats
from pyrocount.kernels.tape.rules import RULES, rule
from pyrocount.kernels.tape.values import Value, where

Combine = Callable[[Value, Value], Value]


def _axes(x: Value, dim: Any) -> list[int]:
    dims = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    return sorted(axis % len(x.shape) for axis in dims) if x.shape else []


def _reduce(x: Value, dim: Any, function: Callable[[Value], Value]) -> Value:
    """Apply a reduction over the rows of a matrix to axes of ``x``, which stay with length 1."""
    axes = _axes(x, dim)
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    order = [axis for group in (axes, kept) for axis in sorted(group, key=x.shape.__getitem__)]
    turned = x.data.transpose(order)
    matrix = turned.reshape(math.prod(turned.shape[: len(axes)]), -1)
    result = matrix if len(matrix) == 1 else function(x.like(matrix)).data
    result = result.reshape((1,) * len(axes) + turned.shape[len(axes) :])
    return x.like(result.transpose(np.argsort(order)))


def weighted_rows(matrix: Value, weights: Value | None = None) -> Value:
    """The sum of a matrix's rows, each times its weight. The loop runs along the longer side."""
    graph, (rows, columns) = matrix.graph, matrix.shape
    if weights is None and matrix.known:
        return matrix.like(matrix.data.sum(0))
    if weights is None and repeats(matrix.data, 0):
        return matrix[0] * rows
    if weights is None and rows == 2:
        return matrix[0] + matrix[1]
    if found := distinct([matrix.data]):
        return weighted_rows(matrix[:, found[0]], weights)[found[1]]
    if (weights is None or weights.known) and (found := distinct([matrix.data.T])):
        merged = np.bincount(found[1], None if weights is None else weights.data)
        return weighted_rows(matrix[found[0]], matrix.lift(merged))
    if weights is not None and matrix.known and (found := distinct([weights.data[None]])):
        merged = np.stack([np.bincount(found[1], column) for column in matrix.data.T], 1)
        return weighted_rows(matrix.like(merged), weights[found[0]])
    if rows >= columns:
        a = graph.operand(matrix.data.T, steps=True)
        b = (0, 0, 0) if weights is None else (graph.dense(weights.data), 0, 1)
        first = graph.emit(Code.DOT, columns, rows, columns, a, b)
    else:
        a = graph.operand(matrix.data, steps=True)
        b = graph.operand(np.ones((1, 1)) if weights is None else weights.data[:, None])
        first = graph.emit(Code.COMBINE, rows, columns, columns, a, b)
    return matrix.like(first + np.arange(columns))


def _fold(combine: Combine, matrix: Value) -> Value:
    """Combine the rows, half against half."""
    leftovers = []
    while (rows := matrix.shape[0]) > 1:
        leftovers += [matrix[-1:]] * (rows % 2)
        matrix = combine(matrix[: rows // 2], matrix[rows // 2 : rows // 2 * 2])
    return functools.reduce(combine, leftovers, matrix)


def _folding(combine: Combine) -> Callable[..., Value]:
    def reduce(x: Value, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Value:
        return _reduce(x, dim, functools.partial(_fold, combine))

    return reduce


largest, smallest = _folding(maximum), _folding(minimum)


@rule("sum")
def total(x: Value, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Value:
    return _reduce(x, dim, weighted_rows)


@rule("mean")
def mean(x: Value, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Value:
    return total(x, dim) / _count(x, dim)


def _count(x: Value, dim: Any) -> int:
    return math.prod(x.shape[axis] for axis in _axes(x, dim))


@rule("var")
def variance(x: Value, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Value:
    centred = x - mean(x, dim)
    freedom = _count(x, dim) - (1 if correction is None else correction)
    return total(centred * centred, dim) / max(freedom, 0)


@rule("linalg_vector_norm")
def norm(
    x: Value, ord: float = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    if ord not in (1, 2):
        raise NotImplementedError
    return total(abs(x), dim) if ord == 1 else sqrt(total(x * x, dim))


def _extreme(reduce: Callable[..., Value], x: Value, dim: Any = None, keepdim: bool = False) -> Any:
    """The extreme; along an axis, also the first index that has it."""
    best = reduce(x, dim)
    if dim is None:
        return best
    index = np.indices(x.shape, float, sparse=True)[dim] if x.shape else 0.0
    return best, smallest(where((x == best) | (x != x), index, math.inf), dim)


@rule("logsumexp")
def log_sum_exp(x: Value, dim: Any, keepdim: bool = False) -> Value:
    peak = largest(x, dim)
    peak = where(abs(peak) == math.inf, 0, peak)
    return log(total(exp(x - peak), dim)) + peak


@rule("_softmax")
def softmax(x: Value, dim: int, _: bool) -> Value:
    weights = exp(x - largest(x, dim))
    return weights / total(weights, dim)


@rule("_log_softmax")
def log_softmax(x: Value, dim: int, _: bool) -> Value:
    shifted = x - largest(x, dim)
    return shifted - log(total(exp(shifted), dim))


@rule("cumsum")
def cumulative_sum(x: Value, dim: int, dtype: Any = None) -> Value:
    turned = np.atleast_1d(x.data).swapaxes(dim, -1)
    matrix = turned.reshape(-1, turned.shape[-1])
    rows, columns = matrix.shape
    first = x.graph.emit(Code.CUMSUM, rows, columns, matrix.size, x.graph.operand(matrix, True))
    return x.like((first + np.arange(matrix.size)).reshape(turned.shape).swapaxes(dim, -1))


def _scan(combine: Combine, x: Value, dim: int, dtype: Any = None) -> Value:
    """By doubling: Hillis and Steele, *Data parallel algorithms* (1986)."""
    data, gap = np.atleast_1d(x.data).swapaxes(dim, 0), 1
    while gap < len(data):
        data = np.concatenate([data[:gap], combine(x.like(data[:-gap]), x.like(data[gap:])).data])
        gap *= 2
    return x.like(data.swapaxes(dim, 0))


RULES.update(
    amax=largest,
    amin=smallest,
    max=functools.partial(_extreme, largest),
    min=functools.partial(_extreme, smallest),
    prod=_folding(Value.__mul__),
    all=lambda x, dim=None, keepdim=False: total(x == 0, dim) == 0,
    any=lambda x, dim=None, keepdim=False: total(x != 0, dim) > 0,
    std=lambda *args, **kwargs: sqrt(variance(*args, **kwargs)),
    trace=lambda x: total(x.like(x.data.diagonal())),
    cumprod=functools.partial(_scan, Value.__mul__),
    logcumsumexp=functools.partial(_scan, log_add_exp),
    _softmax_backward_data=lambda grad, y, dim, _: y * (grad - total(grad * y, dim)),
    _log_softmax_backward_data=lambda grad, y, dim, _: grad - exp(y) * total(grad, dim),
)
