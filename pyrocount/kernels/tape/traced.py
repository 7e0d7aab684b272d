"""A torch function as a tape, held against torch before it is used."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrocount.kernels.addresses import c_function
from pyrocount.kernels.tape.callbacks import OUTSIDE_DOMAIN, call_back, flatten, split
from pyrocount.kernels.tape.graph import Graph
from pyrocount.kernels.tape.linking import link
from pyrocount.kernels.tape.machine import replay, run_many
from pyrocount.kernels.tape.recorder import Recorder
from pyrocount.kernels.tape.values import Value

_NUDGE = 0.05
_TOLERANCE, _FLOAT32_TOLERANCE = 1e-6, 1e-2  # of an output's largest element
_PYTHON = threading.RLock()  # Pyro's handlers are one stack for all threads


class Tape:
    """A function of float64 tensors that returns a tuple of tensors, replayed without the GIL.

    The function may call ``torch.autograd.grad``. All else that it reads is constant. Where
    it would fail one of torch's checks of a distribution or a factorisation, all outputs are NaN.
    Any number of threads may use a tape at once.

    Args:
        examples: Arguments at which the function can be evaluated. They fix the shapes.

    Attributes:
        handle: For :func:`~.machine.run_tape`, which takes ``input_size`` numbers and gives
            ``output_size``: the tensors in C order, one after another.
        slow: What needs Python and the GIL, in plain words. Usually empty.
        thread_safe: Whether threads gain by sharing it, and all that it calls allows them to.
        scratch_size: The doubles that each call under way needs.
        calls: The densities that it calls by address.

    Example:
        >>> tape = Tape(lambda x, y: (x.exp().sum() * y,), np.zeros(3), 1.0)
        >>> tape(np.zeros((2, 3)), [1.0, 2.0])
        (array([3., 6.]),)
    """

    def __init__(self, function: Callable[..., Sequence[Tensor]], *examples: Any) -> None:
        arrays = [_array(x) for x in examples]
        self.input_shapes = [x.shape for x in arrays]
        point = np.concatenate([x.ravel() for x in arrays])
        self.input_size = len(point)
        self._errors: list[BaseException] = []
        self.slow: list[str] = []

        graph = Graph(self.input_size)
        recorder = Recorder(graph, self._errors)
        inputs = _tensors(point, self.input_shapes)
        for x, positions in zip(inputs, split(graph.input, self.input_shapes), strict=True):
            recorder.write(x, Value(graph, positions))
        with torch.inference_mode(False), torch.enable_grad(), recorder.recording():
            results = function(*inputs)
        self.output_shapes = [tuple(x.shape) for x in results]
        self.output_size = sum(x.numel() for x in results)
        self.calls = tuple(dict.fromkeys(recorder.calls))

        python = _in_python(function, self.input_shapes)
        obstacle = recorder.obstacle
        if obstacle is None:
            outputs = np.concatenate([recorder.read(x).positions.ravel() for x in results])
            written = self._link(graph, outputs)
            names = {name for buffer, name in recorder.callbacks.items() if buffer in written}
            self.slow = [f"`{name}` is not compiled, and calls torch" for name in sorted(names)]
            if not self._agrees(python, point, flatten(results), recorder.coarse):
                obstacle = "a replay of its operations gives other numbers than it does"
        self.thread_safe = obstacle is None and all(inner.thread_safe for inner in self.calls)
        if obstacle is not None:
            graph = Graph(self.input_size)
            whole = call_back(graph, python, graph.input, self.output_size, self._errors)
            self._link(graph, whole.data)
            self.slow = [f"it runs in Python, because {obstacle}"]

    def _link(self, graph: Graph, outputs: np.ndarray) -> set[int]:
        """Make this graph the tape's, and return the buffers that it writes."""
        outputs = outputs if len(outputs) else np.zeros(1, np.int64)
        self._program, instructions, self.scratch_size = link(graph, outputs)
        self.handle: tuple[int, int] = c_function(replay).address, self._program.address
        return {buffer for instruction in instructions for buffer in instruction.writes}

    def _agrees(
        self, python: Callable, point: np.ndarray, result: np.ndarray, coarse: bool
    ) -> bool:
        """At the example, and at a point nearby, where a value that was frozen would show."""
        other = point + _NUDGE * np.random.default_rng(0).uniform(-1, 1, len(point))
        points, results = [point], [result]
        try:
            results.append(flatten(python(other)))
            points.append(other)
        except OUTSIDE_DOMAIN:
            pass
        if any(len(x) != self.output_size for x in results):
            return False
        found = split(self.flat(np.array(points)), self.output_shapes)
        for ours, theirs in zip(found, split(np.array(results), self.output_shapes), strict=True):
            finite = np.isfinite(theirs)
            scale = 1 + np.abs(theirs[finite]).max(initial=0)
            tolerance = _FLOAT32_TOLERANCE if coarse else _TOLERANCE
            if not (np.abs(ours[finite] - theirs[finite]) <= tolerance * scale).all():
                return False
        return True

    def __call__(self, *inputs: Any) -> tuple[np.ndarray, ...]:
        """The outputs as arrays. Leading axes that all the inputs have are a batch of points."""
        arrays = [_array(x) for x in inputs]
        batch = arrays[0].shape[: max(arrays[0].ndim - len(self.input_shapes[0]), 0)]
        if [x.shape for x in arrays] != [batch + shape for shape in self.input_shapes]:
            raise ValueError(
                f"The tape takes shapes {self.input_shapes}, after any batch axes, but got "
                f"{[x.shape for x in arrays]}."
            )
        sizes = [np.prod(shape, dtype=int) for shape in self.input_shapes]
        columns = [x.reshape(*batch, size) for x, size in zip(arrays, sizes, strict=True)]
        return tuple(split(self.flat(np.concatenate(columns, -1)), self.output_shapes))

    def flat(self, points: np.ndarray) -> np.ndarray:
        """Flat outputs (..., ``output_size``) for flat inputs (..., ``input_size``)."""
        batch = points.shape[:-1]
        rows = np.ascontiguousarray(points, np.float64).reshape(
            np.prod(batch, dtype=int), self.input_size
        )
        out = np.empty((len(rows), max(self.output_size, 1)))
        run_many(self.handle, rows, out)
        self.raise_errors()
        return out[:, : self.output_size].reshape(*batch, self.output_size)

    def raise_errors(self) -> None:
        """Raise what Python code under the tape has raised since the last time."""
        for density in self.calls:
            density.raise_errors()
        if self._errors:
            error = self._errors[0]
            self._errors.clear()
            raise error


def _array(x: Any) -> np.ndarray:
    return np.asarray(x.numpy(force=True) if isinstance(x, Tensor) else x, np.float64)


def _tensors(point: np.ndarray, shapes: Sequence[tuple[int, ...]]) -> list[Tensor]:
    with torch.inference_mode(False):
        return [torch.tensor(x, device="cpu") for x in split(point, shapes)]


def _in_python(function: Callable, shapes: Sequence[tuple[int, ...]]) -> Callable:
    def run(point: np.ndarray) -> Sequence[Tensor]:
        with _PYTHON, torch.inference_mode(False), torch.enable_grad():
            return function(*_tensors(point, shapes))

    return run
