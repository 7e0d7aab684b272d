"""A log density and its gradient behind one C signature, which is nutpie's.

    int density(int64 size, double *x, double *gradient, double *value, void *data)

Compiled densities and Python ones look alike, so each can call any other: the sampler calls the
whitening, which calls a posterior, which calls a likelihood. A chain of compiled densities never
takes the GIL.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from pyrocount.inference.compiled import NOT_FINITE, Packed, c_function, call
from pyrocount.kernels.compiling import jit
from pyrocount.kernels.threads import on_threads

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
        self.size, self.handle = size, (address, data)
        self._owns, self._calls = owns, calls
        self._errors: list[BaseException] = []
        self.thread_safe: bool = all(inner.thread_safe for inner in calls)

    @classmethod
    def compiled(cls, function: Callable, state: Packed, size: int, *calls: Density) -> Density:
        """From a numba function of the five integers, the last of which is the state's address."""
        return cls(size, c_function(function).address, state.address, state, calls)

    @classmethod
    def from_python(
        cls, function: Callable[[np.ndarray], tuple[float, np.ndarray]], size: int
    ) -> Density:
        """From ``x -> (value, gradient)``. An exception is kept for :meth:`raise_errors`."""
        errors: list[BaseException] = []

        def callback(size: int, x: int, gradient: int, value: int, _: int) -> int:
            result, slope = _numpy_view(value, 1), _numpy_view(gradient, size)
            result[0] = np.nan
            if not errors:
                try:
                    result[0], slope[:] = function(_numpy_view(x, size).copy())
                except BaseException as error:  # it cannot cross C frames; Ctrl-C is one too
                    errors.append(error)
            return 0 if np.isfinite(result[0] + slope.sum()) else NOT_FINITE

        pointer = _CALLBACK(callback)
        density = cls(size, ctypes.cast(pointer, ctypes.c_void_p).value or 0, 0, pointer)
        density._errors, density.thread_safe = errors, False
        return density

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

    def at_many(self, points: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """:meth:`at` for runs of the points, on several threads if that is safe."""
        rounds = min(-(-len(points) // 32), 16)  # short enough for Ctrl-C to be felt
        runs = np.array_split(points, rounds * torch.get_num_threads())
        return (on_threads if self.thread_safe else map)(self.at, runs)


def _numpy_view(address: int, size: int) -> np.ndarray:
    return np.frombuffer(memoryview((ctypes.c_double * size).from_address(address)))


@jit
def _at(handle: tuple[int, int], points: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(points)):
        values[i] = call(handle, points[i], out[i])
