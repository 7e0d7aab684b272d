"""A log density and its gradient behind one C signature, which is nutpie's.

    int density(int64 size, double *x, double *gradient, double *value, void *data)

Compiled densities and Python ones look alike, so each can call any other: the sampler calls the
whitening, which calls a posterior, which calls a likelihood. A chain of compiled densities never
takes the GIL.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pyrocount.kernels import torch_private
from pyrocount.kernels.addresses import NOT_FINITE, Packed, c_function, call, numpy_view
from pyrocount.kernels.compiling import jit
from pyrocount.kernels.tape import Tape
from pyrocount.kernels.threads import on_threads

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 5)


class Density:
    """A log density on ``size`` unconstrained numbers. Calling it gives (value, gradient).

    Args:
        size: The number of coordinates.
        address: The C function.
        data: Its last argument.
        owns: Whatever must stay alive for the two addresses to be valid.
        calls: The densities and tapes that it calls in turn.

    Attributes:
        slow: What needs Python and the GIL in a traced density, in plain words. Usually empty.
    """

    def __init__(
        self, size: int, address: int, data: int, owns: Any, calls: Sequence[Density | Tape] = ()
    ) -> None:
        self.size, self.handle = size, (address, data)
        self._owns, self._calls = owns, calls
        self._errors: list[BaseException] = []
        self.thread_safe: bool = all(inner.thread_safe for inner in calls)
        self.slow: list[str] = [reason for inner in calls for reason in inner.slow]

    @classmethod
    def compiled(
        cls, function: Callable, state: Packed, size: int, *calls: Density | Tape
    ) -> Density:
        """From a numba function of the five integers, the last of which is the state's address."""
        return cls(size, c_function(function).address, state.address, state, calls)

    @classmethod
    def traced(cls, log_density: Callable[[Tensor], Tensor], example: Any) -> Density:
        """From a scalar torch function of one float64 vector, which has a value at ``example``.

        It is recorded with its gradient as a :class:`~pyrocount.kernels.tape.Tape`.
        """

        def value_and_gradient(x: Tensor) -> tuple[Tensor, Tensor]:
            value = log_density(x.requires_grad_()).reshape(())
            if not value.requires_grad:
                return value, torch.zeros_like(x)
            return value, torch.autograd.grad(value, x, materialize_grads=True)[0]

        tape = Tape(value_and_gradient, example)
        return cls(tape.input_size, *tape.handle, tape, (tape,))

    @classmethod
    def from_python(
        cls, function: Callable[[np.ndarray], tuple[float, np.ndarray]], size: int
    ) -> Density:
        """From ``x -> (value, gradient)``. An exception is kept for :meth:`raise_errors`."""
        errors: list[BaseException] = []

        def callback(size: int, x: int, gradient: int, value: int, _: int) -> int:
            result, slope = numpy_view(value, 1), numpy_view(gradient, size)
            result[0] = np.nan
            if not errors:
                try:
                    torch.get_num_threads()  # only this gives a new thread the user's setting
                    result[0], slope[:] = function(numpy_view(x, size).copy())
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

    def log_prob(self, x: Tensor) -> Tensor:
        """The value at each vector of ``x``, with a gradient. On a tape, one call by address."""
        if x.shape[-1:] != (self.size,):
            raise ValueError(f"x must have shape (..., {self.size}), but has {tuple(x.shape)}.")
        return _LogProb.apply(self, x)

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


class _LogProb(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, density: Density, x: Tensor) -> Tensor:
        def evaluate(x: Tensor) -> tuple[Tensor, Tensor]:
            values, gradients = density.at(x.numpy(force=True).reshape(-1, density.size))
            return x.new_tensor(values).view(x.shape[:-1]), x.new_tensor(gradients).view(x.shape)

        recorder = torch_private.own_mode()
        value, gradient = recorder.call_density(density, x, evaluate) if recorder else evaluate(x)
        ctx.save_for_backward(gradient)
        return value

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, grad[..., None] * ctx.saved_tensors[0]


@jit
def _at(handle: tuple[int, int], points: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(points)):
        values[i] = call(handle, points[i], out[i])
