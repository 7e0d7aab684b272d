"""What numba code needs in order to be called by address, as a density is, and to call another."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from pyrocount.kernels.compiling import OPTIONS, cached, helper, intrinsic

NOT_FINITE = 1
"""The status of a point outside the density's domain. NUTS takes it as a divergence."""

_WORD, _DOUBLE = ir.IntType(64), ir.DoubleType()


@functools.cache
def c_function(function: Callable) -> Any:
    """Compile a function of five integers, on first use."""
    return cached(numba.cfunc, types.int32(*[types.int64] * 5), **OPTIONS)(function)


class Packed:
    """Nested tuples of integers and arrays, which numba code can :func:`unpack` from ``address``.

    The arrays are shared, not copied, and have no reference counts for threads to contend for.

    Args:
        kind: The state's numba type.
        owns: Whatever addresses in the state point to.
    """

    def __init__(self, state: tuple, kind: Any, owns: Any = None) -> None:
        words = np.fromiter(_words(state, kind), np.int64)
        self.address: int = words.ctypes.data
        self._owns = words, state, owns


def _words(state: Any, kind: Any) -> Iterator[int]:
    if isinstance(state, tuple):
        for member, its_kind in zip(state, kind.types, strict=True):
            yield from _words(member, its_kind)
    elif type(kind) is not types.Array:
        yield state
    elif (state.dtype, state.ndim, state.flags.c_contiguous) == (kind.dtype.name, kind.ndim, True):
        yield from (state.ctypes.data, *state.shape)
    else:  # it would read the wrong memory
        raise TypeError(f"Expected {kind}, not {numba.typeof(state)}.")


def numpy_view(address: int, size: int) -> np.ndarray:
    """In Python: the ``size`` doubles at an address."""
    return np.frombuffer(memoryview((ctypes.c_double * size).from_address(address)))


@intrinsic
def unpack(_: Any, address: Any, kind: Any) -> Any:
    """The state of the :class:`Packed` at an address."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        words, positions = builder.inttoptr(args[0], _WORD.as_pointer()), itertools.count()

        def word() -> ir.Value:
            return builder.load(builder.gep(words, [_WORD(next(positions))]))

        def read(kind: Any) -> ir.Value:
            if isinstance(kind, types.Integer):
                return word()
            if isinstance(kind, types.Array):
                return _array(context, builder, kind, word(), [word() for _ in range(kind.ndim)])
            return context.make_tuple(builder, kind, [read(member) for member in kind.types])

        return read(kind.instance_type)

    return kind.instance_type(types.int64, kind), codegen


@intrinsic
def view(_: Any, address: Any, size: Any) -> Any:
    """The ``size`` doubles at an address."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        return _array(context, builder, signature.return_type, args[0], [args[1]])

    return types.float64[::1](types.int64, types.int64), codegen


def _array(context: Any, builder: ir.IRBuilder, kind: Any, address: Any, shape: list) -> ir.Value:
    array, steps = context.make_array(kind)(context, builder), [_WORD(kind.dtype.bitwidth // 8)]
    for length in shape[:0:-1]:
        steps.append(builder.mul(steps[-1], length))
    data = builder.inttoptr(address, array.data.type)
    context.populate_array(
        array, data=data, shape=shape, strides=steps[::-1], itemsize=steps[0], meminfo=None
    )
    return array._getvalue()


@intrinsic
def call(_: Any, handle: Any, x: Any, gradient: Any) -> Any:
    """Another density's value at ``x``, or −inf. Overwrites ``gradient``."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        address, data = cgutils.unpack_tuple(builder, args[0])
        point, slope = (context.make_array(x)(context, builder, array) for array in args[1:])
        value = cgutils.alloca_once(builder, _DOUBLE)
        pointers = [builder.ptrtoint(at, _WORD) for at in (point.data, slope.data, value)]
        function = ir.FunctionType(ir.IntType(32), [_WORD] * 5).as_pointer()
        status = builder.call(builder.inttoptr(address, function), [point.nitems, *pointers, data])
        fine = cgutils.is_null(builder, status)
        return builder.select(fine, builder.load(value), _DOUBLE(-np.inf))

    return types.float64(handle, types.float64[::1], types.float64[::1]), codegen


@helper
def finish(total: float, gradient: np.ndarray, value: int) -> int:
    """Write a density's value and return its status."""
    view(value, 1)[0] = total
    for i in range(len(gradient)):
        total += gradient[i]
    return 0 if abs(total) < np.inf else NOT_FINITE


@helper
def clear(x: np.ndarray) -> None:
    for i in range(len(x)):
        x[i] = 0.0
