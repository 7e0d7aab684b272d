"""The loop that runs every tape. It is compiled once, whatever the function.

An instruction is a row of integers: its code, ``rows``, ``columns``, its output and three operands.
The output is dense. An operand is a place, a step between rows, and a step between columns that is
0 or 1. A place counts doubles: from the start of the call's own scratch memory, or if negative from
the end of the constants, which all calls share.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from pyrocount.kernels.addresses import NOT_FINITE, unpack
from pyrocount.kernels.compiling import helper, intrinsic, jit

Code = IntEnum(
    "Code",
    "ADD SUBTRACT MULTIPLY DIVIDE LESS LESS_EQUAL EQUAL MAXIMUM MINIMUM WHERE SQRT "
    "DOT COMBINE CUMSUM COPY_ROWS GATHER SCATTER REQUIRE CALL KERNEL FROM_INT32 TO_INT32 "
    "EXP LOG LOG1P EXPM1 POWER FLOOR TANH SIN COS ATAN2 ERF ERFC LGAMMA DIGAMMA",
)

FIELDS = 13
CALL_WORDS = 13
"""A function that is called gets this many words, as ``dgemm`` needs. C lets it ignore the rest."""

PROGRAM = types.Tuple([types.int64[:, ::1], *[types.int64[::1]] * 2, *[types.int64] * 4])
"""Instructions, tables, the outputs' places, the constants' end, and three sizes in doubles: of the
input, of the scratch memory that starts with it, and of a call's arguments, which follow."""

_WORD = ir.IntType(64)


def _pointer_to(kind: Any) -> Any:
    def pointer(_: Any, address: Any) -> Any:
        def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

        return types.CPointer(kind)(types.int64), codegen

    return intrinsic(pointer)


_doubles, _words, _halves = map(_pointer_to, [types.float64, types.int64, types.int32])


@intrinsic
def _call(_: Any, function: Any, words: Any) -> Any:
    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(32), [_WORD] * CALL_WORDS).as_pointer()
        given = [builder.load(builder.gep(args[1], [_WORD(i)])) for i in range(CALL_WORDS)]
        return builder.call(builder.inttoptr(args[0], kind), given)

    return types.int32(types.int64, words), codegen


@intrinsic
def _call_five(_: Any, function: Any, a: Any, b: Any, c: Any, d: Any, e: Any) -> Any:
    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(32), [_WORD] * 5).as_pointer()
        return builder.call(builder.inttoptr(args[0], kind), args[1:])

    return types.int32(*[types.int64] * 6), codegen


def _vectorised(function: Callable[[float, float], float]) -> Any:
    """A loop for each way that two operands can step, so that all become vector instructions."""
    scalar = helper(function)

    @helper
    def loop(n: int, out: Any, a: Any, a_step: int, b: Any, b_step: int) -> None:
        x, y = a[0], b[0]
        if not a_step and not b_step:
            out[0] = scalar(x, y)
        elif not b_step:
            for i in range(n):
                out[i] = scalar(a[i], y)
        elif not a_step:
            for i in range(n):
                out[i] = scalar(x, b[i])
        else:
            for i in range(n):
                out[i] = scalar(a[i], b[i])

    return loop


_add = _vectorised(lambda x, y: x + y)
_subtract = _vectorised(lambda x, y: x - y)
_multiply = _vectorised(lambda x, y: x * y)
_divide = _vectorised(lambda x, y: x / y)
_less = _vectorised(lambda x, y: 1.0 if x < y else 0.0)
_less_equal = _vectorised(lambda x, y: 1.0 if x <= y else 0.0)
_equal = _vectorised(lambda x, y: 1.0 if x == y else 0.0)
_maximum = _vectorised(lambda x, y: x if (x > y) | (x != x) else y)
_minimum = _vectorised(lambda x, y: x if (x < y) | (x != x) else y)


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
def _scalar(code: int, x: float, y: float) -> float:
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
def _dot(n: int, a: Any, b: Any, b_step: int) -> float:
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
def _combine(rows: int, n: int, out: Any, a: int, a_row: int, b: Any, b_row: int) -> None:
    """Σ a[row] b[row], four rows to a pass over the output."""
    for i in range(n):
        out[i] = 0.0
    for row in range(0, rows - 3, 4):
        x = _doubles(a + 8 * row * a_row)
        p, q = b[row * b_row], b[(row + 1) * b_row]
        r, s = b[(row + 2) * b_row], b[(row + 3) * b_row]
        for i in range(n):
            out[i] += p * x[i] + q * x[i + a_row] + r * x[i + 2 * a_row] + s * x[i + 3 * a_row]
    for row in range(rows - rows % 4, rows):
        x, p = _doubles(a + 8 * row * a_row), b[row * b_row]
        for i in range(n):
            out[i] += p * x[i]


@helper
def _address(place: int, scratch: int, constants: int) -> int:
    return (constants if place < 0 else scratch) + 8 * place


@helper
def _gather(n: int, out: Any, places: Any, scratch: int, constants: int) -> None:
    for i in range(n):
        out[i] = _doubles(_address(places[i], scratch, constants))[0]


@helper
def _execute(program: Any, scratch: int) -> bool:
    """Run the instructions. False if a requirement is not met."""
    instructions, tables, _, constants, _, size, _ = program
    arguments = scratch + 8 * size
    for k in range(len(instructions)):
        f = _words(instructions.ctypes.data + 8 * FIELDS * k)
        code, rows, n, target = f[0], f[1], f[2], scratch + 8 * f[3]
        first, second = _address(f[4], scratch, constants), _address(f[7], scratch, constants)
        a_step, b_step = f[6], f[9]
        if code == Code.COMBINE:
            _combine(rows, n, _doubles(target), first, f[5], _doubles(second), f[8])
            continue
        for row in range(rows):
            out = _doubles(target + 8 * row * n)
            a, b = _doubles(first + 8 * row * f[5]), _doubles(second + 8 * row * f[8])
            table = _words(tables.ctypes.data + 8 * f[11])
            if code == Code.ADD:
                _add(n, out, a, a_step, b, b_step)
            elif code == Code.SUBTRACT:
                _subtract(n, out, a, a_step, b, b_step)
            elif code == Code.MULTIPLY:
                _multiply(n, out, a, a_step, b, b_step)
            elif code == Code.DIVIDE:
                _divide(n, out, a, a_step, b, b_step)
            elif code == Code.LESS:
                _less(n, out, a, a_step, b, b_step)
            elif code == Code.LESS_EQUAL:
                _less_equal(n, out, a, a_step, b, b_step)
            elif code == Code.EQUAL:
                _equal(n, out, a, a_step, b, b_step)
            elif code == Code.MAXIMUM:
                _maximum(n, out, a, a_step, b, b_step)
            elif code == Code.MINIMUM:
                _minimum(n, out, a, a_step, b, b_step)
            elif code == Code.WHERE:
                flags = _doubles(_address(f[10], scratch, constants) + 8 * row * f[11])
                x, y = a[0], b[0]
                for i in range(n):
                    then, otherwise = a[i] if a_step else x, b[i] if b_step else y
                    out[i] = then if flags[i] else otherwise
            elif code == Code.SQRT:
                for i in range(n):
                    out[i] = math.sqrt(a[i])
            elif code == Code.DOT:
                _doubles(target)[row] = _dot(n, a, b, b_step)
            elif code == Code.CUMSUM:
                total = 0.0
                for i in range(n):
                    total += a[i]
                    out[i] = total
            elif code == Code.COPY_ROWS:
                a = _doubles(_address(table[row], scratch, constants))
                for i in range(n):
                    out[i] = a[i * a_step]
            elif code == Code.GATHER:
                _gather(n, out, table, scratch, constants)
            elif code == Code.SCATTER:
                for i in range(n):
                    out[i] = 0.0
                for i in range(f[12]):
                    out[table[i]] += a[i]
            elif code == Code.FROM_INT32:
                for i in range(n):
                    out[i] = _halves(first + 8 * row * f[5])[i]
            elif code == Code.TO_INT32:
                for i in range(n):
                    _halves(target + 8 * row * n)[i] = a[i]
            elif code == Code.REQUIRE:
                if _dot(n, a, a, 0) != n:
                    return False
            elif code == Code.CALL or code == Code.KERNEL:
                # The table: the function, then each word's value, step and whether it is a place.
                words = _words(arguments)
                for i in range(f[12]):
                    word = table[3 * i + 1] + row * table[3 * i + 2]
                    words[i] = _address(word, scratch, constants) if table[3 * i + 3] else word
                if code == Code.CALL:
                    out[0] = _call(table[0], words)
                else:
                    _call_five(table[0], n, arguments, 0, 0, 0)
            else:
                for i in range(n):
                    out[i] = _scalar(code, a[i * a_step], b[i * b_step])
    return True


@helper
def _replay(program: Any, memory: np.ndarray, x: Any, first: Any, rest: Any) -> int:
    _, _, outputs, constants, inputs, _, _ = program
    scratch = (np.int64(memory.ctypes.data) + 63) // 64 * 64
    for i in range(inputs):
        _doubles(scratch)[i] = x[i]
    count = len(outputs) - 1
    if _execute(program, scratch):
        first[0] = _doubles(_address(outputs[0], scratch, constants))[0]
        _gather(count, rest, _words(outputs.ctypes.data + 8), scratch, constants)
    else:
        first[0] = math.nan
        for i in range(count):
            rest[i] = math.nan
    return 0 if abs(first[0] + _dot(count, rest, rest, 0)) < math.inf else NOT_FINITE


def replay(size: int, x: int, rest: int, first: int, data: int) -> int:
    """A density's C signature: the first output goes where its value would, the rest after."""
    program = unpack(data, PROGRAM)
    memory = np.empty(program[5] + program[6] + 8)  # the call's own, so threads share nothing
    return _replay(program, memory, _doubles(x), _doubles(first), _doubles(rest))


@helper
def run_tape(handle: tuple[int, int], x: np.ndarray, out: np.ndarray) -> bool:
    """In numba code: a tape's flat outputs at the flat input ``x``, and whether all are finite."""
    first = out.ctypes.data
    return not _call_five(handle[0], len(x), x.ctypes.data, first + 8, first, handle[1])


@jit
def run_many(handle: tuple[int, int], points: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(points)):
        run_tape(handle, points[i], out[i])
