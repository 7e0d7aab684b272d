"""The codes of a tape's instructions, and the arithmetic loops behind them, on bare pointers."""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from pyrocount.kernels.compiling import helper, intrinsic


class Code(IntEnum):
    ADD, SUBTRACT, MULTIPLY, DIVIDE, LESS, LESS_EQUAL, EQUAL, MAXIMUM, MINIMUM, WHERE = range(10)
    SQRT, EXP, LOG, LOG1P, EXPM1, POWER, FLOOR, TANH, SIN, COS = range(10, 20)
    ATAN2, ERF, ERFC, LGAMMA, DIGAMMA = range(20, 25)
    DOT = 25  # for each row, its product with the second operand, or its sum
    COMBINE = 26  # the sum of the rows, each times its weight
    CUMSUM = 27
    COPY_ROWS = 28  # from the places in the table
    GATHER = 29  # single elements, likewise
    SCATTER = 30  # adds each element to the output that the table names
    REQUIRE = 31  # ends the run unless all the flags are 1
    CALL = 32  # a C function, for each row
    KERNEL = 33  # a SIMD kernel, likewise
    FROM_INT32, TO_INT32 = 34, 35  # LAPACK's integers


ELEMENTWISE = {code for code in Code if code < Code.DOT}


def _pointer_to(kind: Any) -> Any:
    def pointer(_: Any, address: Any) -> Any:
        def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

        return types.CPointer(kind)(types.int64), codegen

    return intrinsic(pointer)


doubles_at, words_at, halves_at = map(_pointer_to, [types.float64, types.int64, types.int32])


def _vectorised(function: Callable[[float, float], float]) -> Any:
    """A loop for each way that two operands can step, so that all become vector instructions."""
    each = helper(function)

    @helper
    def loop(n: int, out: Any, a: Any, a_step: int, b: Any, b_step: int) -> None:
        x, y = a[0], b[0]
        if not a_step and not b_step:
            out[0] = each(x, y)
        elif not b_step:
            for i in range(n):
                out[i] = each(a[i], y)
        elif not a_step:
            for i in range(n):
                out[i] = each(x, b[i])
        else:
            for i in range(n):
                out[i] = each(a[i], b[i])

    return loop


add = _vectorised(lambda x, y: x + y)
subtract = _vectorised(lambda x, y: x - y)
multiply = _vectorised(lambda x, y: x * y)
divide = _vectorised(lambda x, y: x / y)
less = _vectorised(lambda x, y: 1.0 if x < y else 0.0)
less_equal = _vectorised(lambda x, y: 1.0 if x <= y else 0.0)
equal = _vectorised(lambda x, y: 1.0 if x == y else 0.0)
maximum = _vectorised(lambda x, y: x if (x > y) | (x != x) else y)
minimum = _vectorised(lambda x, y: x if (x < y) | (x != x) else y)


@helper
def _digamma(x: float) -> float:
    """By reflection, recurrence and the asymptotic series: Abramowitz and Stegun, 6.3."""
    total = 0.0
    if x < 0:
        part = x - np.rint(x)
        total = -math.pi / math.tan(math.pi * part) if part else math.nan
        x = 1 - x
    while x < 10:
        total -= 1 / x
        x += 1
    z = 1 / (x * x)
    tail = 1 / 240 - z * (1 / 132 - z * (691 / 32760 - z / 12))
    return total + math.log(x) - 0.5 / x - z * (1 / 12 - z * (1 / 120 - z * (1 / 252 - z * tail)))


@helper
def scalar(code: int, x: float, y: float) -> float:
    if code == Code.EXP:
        return math.exp(x)
    if code == Code.LOG:
        return math.log(x)
    if code == Code.LOG1P:
        return math.log1p(x)
    if code == Code.EXPM1:
        return math.expm1(x)
    if code == Code.POWER:
        return x**y
    if code == Code.FLOOR:
        return np.floor(x)
    if code == Code.TANH:
        return math.tanh(x)
    if code == Code.SIN:
        return math.sin(x)
    if code == Code.COS:
        return math.cos(x)
    if code == Code.ATAN2:
        return math.atan2(x, y)
    if code == Code.ERF:
        return math.erf(x)
    if code == Code.ERFC:
        return math.erfc(x)
    if code == Code.LGAMMA:
        return math.lgamma(x)
    return _digamma(x)


@helper
def dot(n: int, a: Any, b: Any, b_step: int) -> float:
    """Σ a[i] b[i], or for a ``b`` that does not step, Σ a[i]."""
    total = 0.0
    if b_step:
        for i in range(n):
            total += a[i] * b[i]
    else:
        for i in range(n):
            total += a[i]
    return total


@helper
def combine(rows: int, n: int, out: Any, a: int, a_row: int, b: Any, b_row: int) -> None:
    """Σ a[row] b[row], four rows to a pass over the output."""
    for i in range(n):
        out[i] = 0.0
    for row in range(0, rows - 3, 4):
        x = doubles_at(a + 8 * row * a_row)
        p, q = b[row * b_row], b[(row + 1) * b_row]
        r, s = b[(row + 2) * b_row], b[(row + 3) * b_row]
        for i in range(n):
            out[i] += p * x[i] + q * x[i + a_row] + r * x[i + 2 * a_row] + s * x[i + 3 * a_row]
    for row in range(rows - rows % 4, rows):
        x, p = doubles_at(a + 8 * row * a_row), b[row * b_row]
        for i in range(n):
            out[i] += p * x[i]


@helper
def choose(n: int, out: Any, flags: Any, a: Any, a_step: int, b: Any, b_step: int) -> None:
    x, y = a[0], b[0]
    if a_step and b_step:
        for i in range(n):
            x, y = a[i], b[i]
            out[i] = x if flags[i] else y
    elif a_step:
        for i in range(n):
            x = a[i]
            out[i] = x if flags[i] else y
    else:
        for i in range(n):
            other = b[i] if b_step else y
            out[i] = x if flags[i] else other
