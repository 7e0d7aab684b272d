"""A log density and its gradient behind one C signature, which is nutpie's.

    int density(int64 size, double *x, double *gradient, double *value, void *data)

Compiled densities and Python ones look alike, so each can call any other: the sampler calls the
whitening, which calls a posterior, which calls a likelihood. A chain of compiled densities never
takes the GIL.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils

from pyrocount.numerics.simd.kernel import cached, intrinsic

jit = cached(numba.njit, nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})

NOT_FINITE = 1
"""The status of a point outside the density's domain. NUTS takes it as a divergence."""

_SIGNATURE = types.int32(*[types.int64] * 5)
_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 5)


class Density:
    """A log density on ``size`` unconstrained numbers. Calling it gives (value, gradient).

    Args:
        size: The number of coordinates.
        address: The C function.
        data: Its last argument.
        owns: Whatever must stay alive for the two addresses to be valid.
        calls: The densities that it calls in turn.
    """

    def __init__(
        self, size: int, address: int, data: int, owns: Any, calls: tuple[Density, ...] = ()
    ) -> None:
        self.size, self.address, self.data = size, address, data
        self._owns, self._calls = owns, calls
        self._errors: list[BaseException] = []
        self.thread_safe: bool = all(inner.thread_safe for inner in calls)

    @classmethod
    def compiled(
        cls, function: Callable, kind: Any, state: tuple, size: int, *calls: Density
    ) -> Density:
        """From a numba function of the five integers, which reads ``unpack(data, kind)``."""
        if numba.typeof(state) != kind:  # it would read the wrong memory
            raise TypeError(f"{function.__name__} needs {kind}, not {numba.typeof(state)}.")
        buffer = np.zeros(_byte_size(state), np.uint8)
        _pack(buffer, state)
        return cls(size, c_function(function).address, buffer.ctypes.data, (buffer, state), calls)

    @classmethod
    def from_python(
        cls,
        function: Callable[[np.ndarray], tuple[float, np.ndarray]],
        size: int,
        *,
        thread_safe: bool = False,
    ) -> Density:
        """From ``x -> (value, gradient)``. An exception is kept for :meth:`raise_errors`."""
        errors: list[BaseException] = []

        def callback(size: int, x: int, gradient: int, value: int, _: int) -> int:
            result = _numpy_view(value, 1)
            result[0] = np.nan
            if not errors:
                try:
                    result[0], _numpy_view(gradient, size)[:] = function(
                        _numpy_view(x, size).copy()
                    )
                except BaseException as error:  # it cannot cross C frames; Ctrl-C is one too
                    errors.append(error)
            return 0 if np.isfinite(result[0] + _numpy_view(gradient, size).sum()) else NOT_FINITE

        pointer = _CALLBACK(callback)
        density = cls(size, ctypes.cast(pointer, ctypes.c_void_p).value or 0, 0, pointer)
        density._errors, density.thread_safe = errors, thread_safe
        return density

    @property
    def handle(self) -> tuple[int, int]:
        """What :func:`call` takes."""
        return self.address, self.data

    def raise_errors(self) -> None:
        """Raise what a Python density, here or further in, has raised since the last time."""
        for inner in self._calls:
            inner.raise_errors()
        if self._errors:
            error = self._errors[0]
            self._errors.clear()
            raise error

    def __call__(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        values, gradients = self.at(np.asarray(x)[None])
        return float(values[0]), gradients[0]

    def at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values and gradients at each row of ``points``; −inf outside the domain."""
        points = np.ascontiguousarray(points, np.float64)
        values, gradients = np.empty(len(points)), np.zeros_like(points)
        _at(self.handle, points, values, gradients)
        self.raise_errors()
        return values, gradients

    def values(self, points: np.ndarray) -> np.ndarray:
        """The values alone, on several threads, in steps short enough for Ctrl-C to be felt."""
        steps = np.array_split(points, -(-len(points) // 32))
        if not self.thread_safe:
            return np.concatenate([self.at(step)[0] for step in steps])
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return np.concatenate(list(pool.map(lambda step: self.at(step)[0], steps)))


@contextlib.contextmanager
def one_torch_thread() -> Iterator[None]:
    """For long runs of tiny operations. On a busy machine, waking threads makes them 20× slower."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@functools.cache
def c_function(function: Callable) -> Any:
    """Compile a function of five integers, on first use."""
    return cached(numba.cfunc, _SIGNATURE, error_model="numpy")(function)


def _numpy_view(address: int, size: int) -> np.ndarray:
    return np.frombuffer(memoryview((ctypes.c_double * size).from_address(address)))


def _byte_size(state: Any) -> int:
    """At least the size of numba's own form of a nested tuple of arrays and numbers."""
    if isinstance(state, tuple):
        return sum(map(_byte_size, state))
    return 40 + 16 * np.ndim(state)


def _borrowed(context: Any, builder: ir.IRBuilder, kind: Any, value: ir.Value) -> ir.Value:
    """The same arrays with no owner, so that threads do not contend for their reference counts."""
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        array.meminfo, array.parent = array.meminfo.type(None), array.parent.type(None)
        return array._getvalue()
    if isinstance(kind, types.BaseTuple):
        members = zip(cast(Any, kind), cgutils.unpack_tuple(builder, value), strict=True)
        return context.make_tuple(builder, kind, [_borrowed(context, builder, *m) for m in members])
    return value


@intrinsic
def _store(_: Any, address: Any, state: Any) -> Any:
    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        value = _borrowed(context, builder, state, args[1])
        builder.store(value, builder.inttoptr(args[0], value.type.as_pointer()))
        return context.get_dummy_value()

    return types.none(types.int64, state), codegen


@jit
def _pack(buffer: np.ndarray, state: tuple) -> None:
    _store(buffer.ctypes.data, state)


@intrinsic
def unpack(_: Any, address: Any, kind: Any) -> Any:
    """In numba code: the state that a compiled density was made with, given its numba type."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        pointer = context.get_value_type(kind.instance_type).as_pointer()
        return builder.load(builder.inttoptr(args[0], pointer))

    return kind.instance_type(types.int64, kind), codegen


@intrinsic
def _doubles(_: Any, address: Any) -> Any:
    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], ir.DoubleType().as_pointer())

    return types.CPointer(types.float64)(types.int64), codegen


@jit
def view(address: int, size: int) -> np.ndarray:
    """In numba code: the ``size`` doubles at an address."""
    return numba.carray(_doubles(address), size)


@intrinsic
def _call(_: Any, address: Any, size: Any, x: Any, gradient: Any, value: Any, data: Any) -> Any:
    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        pointer = ir.FunctionType(ir.IntType(32), [ir.IntType(64)] * 5).as_pointer()
        return builder.call(builder.inttoptr(args[0], pointer), args[1:])

    return types.int32(*[types.int64] * 6), codegen


@jit
def call(handle: tuple[int, int], x: np.ndarray, gradient: np.ndarray) -> float:
    """In numba code: another density's value at ``x``, or −inf. Overwrites ``gradient``."""
    value = np.empty(1)
    address, data = handle
    status = _call(address, x.size, x.ctypes.data, gradient.ctypes.data, value.ctypes.data, data)
    return value[0] if status == 0 else -np.inf


@jit
def finish(total: float, gradient: np.ndarray, value: int) -> int:
    """In numba code: write a density's value and return its status."""
    view(value, 1)[0] = total
    return 0 if np.isfinite(total + gradient.sum()) else NOT_FINITE


@jit
def _at(handle: tuple[int, int], points: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(points)):
        values[i] = call(handle, points[i], out[i])
