"""The loop that runs every tape. It is compiled once, whatever the function.

An instruction is a row of integers: its code, ``rows``, ``columns``, its output and three operands.
The output is dense. An operand is a place, a step between rows, and a step between columns that is
0 or 1. A place counts doubles: from the start of the call's own scratch memory, or if negative from
the end of the constants, which all calls share.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from pyrocount.kernels.addresses import NOT_FINITE, unpack
from pyrocount.kernels.compiling import helper, intrinsic, jit
from pyrocount.kernels.tape import loops
from pyrocount.kernels.tape.loops import Code, doubles_at, halves_at, words_at

FIELDS = 13
CALL_WORDS = 13
"""A function that is called gets this many words, as ``dgemm`` needs. C lets it ignore the rest."""

PROGRAM = types.Tuple([types.int64[:, ::1], *[types.int64[::1]] * 2, *[types.int64] * 4])
"""Instructions, tables, the outputs' places, the constants' end, and three sizes in doubles: of the
input, of the scratch memory that starts with it, and of a call's arguments, which follow."""

_WORD = ir.IntType(64)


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


@helper
def _address(place: int, scratch: int, constants: int) -> int:
    return (constants if place < 0 else scratch) + 8 * place


@helper
def _gather(n: int, out: Any, places: Any, scratch: int, constants: int) -> None:
    for i in range(n):
        out[i] = doubles_at(_address(places[i], scratch, constants))[0]


@helper
def _execute(program: Any, scratch: int) -> bool:
    """Run the instructions. False if a requirement is not met."""
    instructions, tables, _, constants, _, size, _ = program
    arguments = scratch + 8 * size
    for k in range(len(instructions)):
        f = words_at(instructions.ctypes.data + 8 * FIELDS * k)
        code, rows, n, target = f[0], f[1], f[2], scratch + 8 * f[3]
        first, second = _address(f[4], scratch, constants), _address(f[7], scratch, constants)
        a_step, b_step = f[6], f[9]
        if code <= Code.MULTIPLY and rows * n == 1:  # most of what priors and Python loops need
            x, y = doubles_at(first)[0], doubles_at(second)[0]
            result = x + y if code == Code.ADD else x - y if code == Code.SUBTRACT else x * y
            doubles_at(target)[0] = result
            continue
        if code == Code.COMBINE:
            loops.combine(rows, n, doubles_at(target), first, f[5], doubles_at(second), f[8])
            continue
        for row in range(rows):
            out = doubles_at(target + 8 * row * n)
            a, b = doubles_at(first + 8 * row * f[5]), doubles_at(second + 8 * row * f[8])
            table = words_at(tables.ctypes.data + 8 * f[11])
            if code == Code.ADD:
                loops.add(n, out, a, a_step, b, b_step)
            elif code == Code.SUBTRACT:
                loops.subtract(n, out, a, a_step, b, b_step)
            elif code == Code.MULTIPLY:
                loops.multiply(n, out, a, a_step, b, b_step)
            elif code == Code.DIVIDE:
                loops.divide(n, out, a, a_step, b, b_step)
            elif code == Code.LESS:
                loops.less(n, out, a, a_step, b, b_step)
            elif code == Code.LESS_EQUAL:
                loops.less_equal(n, out, a, a_step, b, b_step)
            elif code == Code.EQUAL:
                loops.equal(n, out, a, a_step, b, b_step)
            elif code == Code.MAXIMUM:
                loops.maximum(n, out, a, a_step, b, b_step)
            elif code == Code.MINIMUM:
                loops.minimum(n, out, a, a_step, b, b_step)
            elif code == Code.WHERE:
                flags = doubles_at(_address(f[10], scratch, constants) + 8 * row * f[11])
                loops.choose(n, out, flags, a, a_step, b, b_step)
            elif code == Code.SQRT:
                for i in range(n):
                    out[i] = math.sqrt(a[i])
            elif code == Code.DOT:
                doubles_at(target)[row] = loops.dot(n, a, b, b_step)
            elif code == Code.CUMSUM:
                total = 0.0
                for i in range(n):
                    total += a[i]
                    out[i] = total
            elif code == Code.COPY_ROWS:
                a = doubles_at(_address(table[row], scratch, constants))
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
                    out[i] = halves_at(first + 8 * row * f[5])[i]
            elif code == Code.TO_INT32:
                for i in range(n):
                    halves_at(target + 8 * row * n)[i] = a[i]
            elif code == Code.REQUIRE:
                if loops.dot(n, a, a, 0) != n:
                    return False
            elif code == Code.CALL or code == Code.KERNEL:
                # The table: the function, then each word's value, step and whether it is a place.
                words = words_at(arguments)
                for i in range(f[12]):
                    word = table[3 * i + 1] + row * table[3 * i + 2]
                    words[i] = _address(word, scratch, constants) if table[3 * i + 3] else word
                if code == Code.CALL:
                    out[0] = _call(table[0], words)
                else:
                    _call_five(table[0], n, arguments, 0, 0, 0)
            else:
                for i in range(n):
                    out[i] = loops.scalar(code, a[i * a_step], b[i * b_step])
    return True


@helper
def _replay(program: Any, memory: np.ndarray, x: Any, first: Any, rest: Any) -> int:
    _, _, outputs, constants, inputs, _, _ = program
    scratch = (np.int64(memory.ctypes.data) + 63) // 64 * 64
    for i in range(inputs):
        doubles_at(scratch)[i] = x[i]
    count = len(outputs) - 1
    if _execute(program, scratch):
        first[0] = doubles_at(_address(outputs[0], scratch, constants))[0]
        _gather(count, rest, words_at(outputs.ctypes.data + 8), scratch, constants)
    else:
        first[0] = math.nan
        for i in range(count):
            rest[i] = math.nan
    return 0 if abs(first[0] + loops.dot(count, rest, rest, 0)) < math.inf else NOT_FINITE


def replay(size: int, x: int, rest: int, first: int, data: int) -> int:
    """A density's C signature: the first output goes where its value would, the rest after."""
    program = unpack(data, PROGRAM)
    memory = np.empty(program[5] + program[6] + 8)  # the call's own, so threads share nothing
    return _replay(program, memory, doubles_at(x), doubles_at(first), doubles_at(rest))


@helper
def run_tape(handle: tuple[int, int], x: np.ndarray, out: np.ndarray) -> bool:
    """In numba code: a tape's flat outputs at the flat input ``x``, and whether all are finite."""
    first = out.ctypes.data
    return not _call_five(handle[0], len(x), x.ctypes.data, first + 8, first, handle[1])


@jit
def run_many(handle: tuple[int, int], points: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(points)):
        run_tape(handle, points[i], out[i])
