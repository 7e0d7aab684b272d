"""Compiles a formula, with chosen derivatives, into one loop over a run of rows."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils

from pyrocount.kernels.compiling import cached, digest, intrinsic, source_digest
from pyrocount.kernels.simd.flow import RAMP
from pyrocount.kernels.simd.jets import Jet, Key, closure, derivative
from pyrocount.kernels.simd.lanes import FLOATS, WIDTH, Code, Lanes, call, constant, splat, vector
from pyrocount.kernels.simd.memory import Operand
from pyrocount.kernels.simd.naming import fingerprint

ROWS, SHARED = "<rows>", "<shared>"
"""An argument that has a value per row, and one that has one value for the whole run."""

_SIGNATURE = types.void(types.int64, types.CPointer(types.int64))
_requests: dict[str, tuple] = {}


class Kernel:
    """A compiled ``void loop(int64 rows, int64 *table)``, which never takes the GIL.

    The table holds an (address, type) pair for each ``ROWS`` or ``SHARED`` argument and then for
    each output; the types are in :mod:`.memory`. From numba, use :func:`call_kernel`.
    """

    def __init__(self, compiled: Any) -> None:
        self._compiled = compiled  # owns the machine code
        self.address: int = compiled.address
        self.call = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_char_p)(self.address)


@functools.cache
def kernel(
    formula: Callable[..., Any],
    args: tuple[Any, ...],
    outputs: tuple[Key, ...] = ((),),
    summed: tuple[Key, ...] = (),
) -> Kernel:
    """The loop for ``formula``, compiled on first use.

    Args:
        formula: A function of the vocabulary in :mod:`pyrocount.kernels.ops`.
        args: For each argument ``ROWS``, ``SHARED``, or a literal to compile in.
        outputs: The derivatives to write, by argument position: ``((), (1,), (1, 1))`` are the
            value and its first two derivatives in argument 1.
        summed: Those of the outputs to write as one number, their sum over the rows.
    """
    name = digest(repr((fingerprint(formula), args, outputs, summed)).encode())
    _requests[name] = formula, args, outputs, summed
    # numba's cache key includes the closure, which so covers a formula from outside the package.
    request = f"{name} {source_digest(formula.__module__)}"

    def loop(rows: int, table: Any) -> None:
        _write_loop(request, rows, table)

    # Its own cache file, so that processes cannot clash.
    loop.__qualname__ = f"{formula.__name__.strip('<>')}_{name}"
    return Kernel(cached(numba.cfunc, _SIGNATURE)(loop))


@intrinsic(prefer_literal=True)
def _write_loop(_: Any, request: Any, rows: Any, table: Any) -> Any:
    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        _loop(builder, values[1], values[2], *_requests[request.literal_value.split()[0]])
        return context.get_dummy_value()

    return types.none(request, rows, table), codegen


def _loop(
    preamble: ir.IRBuilder,
    rows: ir.Value,
    table: ir.Value,
    formula: Callable[..., Any],
    args: tuple[Any, ...],
    outputs: tuple[Key, ...],
    summed: tuple[Key, ...],
) -> None:
    given = [position for position, arg in enumerate(args) if arg in (ROWS, SHARED)]
    operands = {name: Operand(preamble, table, i) for i, name in enumerate([*given, *outputs])}
    sums = {key: cgutils.alloca_once_value(preamble, constant(0.0)) for key in summed}
    start = preamble.append_basic_block("rows")
    body, zero = ir.IRBuilder(start), rows.type(0)
    code, kept, values = Code(preamble, body), closure(outputs), list(args)

    with cgutils.for_range_slice(body, zero, rows, rows.type(WIDTH)) as (row, _):
        left = splat(body, body.sitofp(body.sub(rows, row), ir.DoubleType()))
        code.active = present = Lanes(code, body.fcmp_ordered("<", RAMP, left))
        for position in given:
            if args[position] == SHARED:
                x = Lanes(code, splat(preamble, operands[position].load_one(preamble)), shared=True)
            else:
                x = Lanes(code, operands[position].load(body, row, present.ir))
            values[position] = Jet({(): x, (position,): 1.0}, kept) if (position,) in kept else x
        result = formula(*values)
        for key in outputs:
            value = derivative(result, key)
            if key in sums:
                body.store(body.fadd(body.load(sums[key]), present.select(value, 0).ir), sums[key])
            else:
                operands[key].store(body, row, present.ir, vector(value))

    for key, lanes in sums.items():
        reduce, double = f"llvm.vector.reduce.fadd.v{WIDTH}f64", ir.DoubleType()
        total = splat(body, call(body, reduce, double, double(0), body.load(lanes)))
        operands[key].store(body, zero, body.fcmp_ordered("==", RAMP, constant(0.0, FLOATS)), total)
    preamble.branch(start)
    preamble.position_at_end(body.block)


@intrinsic
def call_kernel(_: Any, address: Any, rows: Any, table: Any) -> Any:
    """In numba code: run the kernel at ``address`` on ``rows`` rows; the table is int64."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        data = context.make_array(table)(context, builder, values[2]).data
        pointer = ir.FunctionType(ir.VoidType(), [values[1].type, data.type]).as_pointer()
        builder.call(builder.inttoptr(values[0], pointer), [values[1], data])
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, table), codegen
