"""Watches a function run on real tensors, and records the operations that depend on its input."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tag, Tensor
from torch.overrides import TorchFunctionMode

from pyrocount.kernels import torch_private
from pyrocount.kernels.simd.launch import launch
from pyrocount.kernels.tape import values
from pyrocount.kernels.tape.callbacks import (
    call_back,
    map_tensors,
    operation_on_numbers,
    split,
    tensors_in,
)
from pyrocount.kernels.tape.elementwise import FLAG_RULES, truncate
from pyrocount.kernels.tape.fourier import COMPLEX_RULES, pair
from pyrocount.kernels.tape.graph import SHIFT, Graph
from pyrocount.kernels.tape.moves import SHAPE_ONLY
from pyrocount.kernels.tape.reductions import total
from pyrocount.kernels.tape.rules import RULES
from pyrocount.kernels.tape.shadows import Shadows, is_plain, real_shape
from pyrocount.kernels.tape.values import Value

_INDICES = {"index", "indices", "mask"}
_READS_VALUE = "it reads a tensor's value into Python, as `if`, `item`, `float` and `numpy` do"


@functools.cache
def _describe(operation: Any) -> tuple[str, bool, bool]:
    """Its rule's name, whether it needs no recording, and whether it is random."""
    name = operation.overloadpacket.__name__.removesuffix("_")
    is_view = operation.is_view or Tag.inplace_view in operation.tags or name == "_unsafe_view"
    is_random = Tag.nondeterministic_seeded in operation.tags
    name = name if operation.namespace == "aten" else f"{operation.namespace}::{name}"
    return name, is_view or name in SHAPE_ONLY, is_random


class Recorder(torch_private.DispatchMode):
    """Fills a graph.

    Attributes:
        obstacle: Why the graph does not stand for the function, if it does not.
        callbacks: The name of the operation behind each buffer that torch fills.
        calls: The owners of the C functions that the graph calls.
        coarse: Whether torch computed any result in less than double precision.
    """

    def __init__(self, graph: Graph, errors: list[BaseException]) -> None:
        super().__init__()
        self.graph, self._errors = graph, errors
        self.obstacle: str | None = None
        self.callbacks: dict[int, str] = {}
        self.calls: list[Any] = []
        self.coarse = False
        self._shadows = Shadows(graph)
        self.read, self.varies = self._shadows.read, self._shadows.varies

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with _Escapes(self), self:
            yield

    def write(self, x: Tensor, value: Value, fresh: bool = True) -> None:
        if is_plain(x):
            self.coarse |= x.is_floating_point() and x.dtype != torch.float64
            self._shadows.write(x, value, fresh)
        else:
            self.obstacle = "it computes with sparse tensors, or on a GPU"

    def __torch_dispatch__(self, operation: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, is_free, is_random = _describe(operation)
        kwargs = kwargs or {}
        with torch_private.without_function_modes():
            if is_free or self.obstacle:
                return operation(*args, **kwargs)
            tensors = tensors_in([args, list(kwargs.values())])
            mutates = torch_private.is_mutating(operation)
            if not is_random and not any(map(self.varies, tensors)):
                result = operation(*args, **kwargs)
                for x in tensors_in(result) if mutates else []:
                    if self._shadows.positions(x) is not None:
                        self.write(x, self.read(x), fresh=False)
                return result
            if not mutates:
                result = operation(*args, **kwargs)
            else:  # a rule must see the constants as they were
                given = map_tensors(lambda x: x if self.varies(x) else x.clone(), args)
                args, result = given, operation(*args, **kwargs)
            outputs = tensors_in(result)
            if result is not None and not outputs:
                self.obstacle = _READS_VALUE
            elif result is None or any(x.numel() for x in outputs) or _is_dynamic(operation):
                try:
                    found = self._by_rule(operation, name, args, kwargs, outputs)
                except (NotImplementedError, TypeError):  # or an overload with other arguments
                    found = self._by_torch(operation, name, args, kwargs, outputs)
                for x, value in zip(outputs, found, strict=False):
                    self.write(x, value, fresh=not mutates)
            return result

    def _by_rule(
        self, operation: Any, name: str, args: list, kwargs: dict, outputs: list[Tensor]
    ) -> Sequence[Value]:
        tensors = tensors_in(args)
        if any(x.is_complex() for x in tensors + outputs):
            return self._by_complex_rule(name, args, kwargs, outputs)
        flags = all(x.dtype == torch.bool for x in tensors + outputs)
        function = FLAG_RULES.get(name) if flags else None
        function = function or RULES.get(name)
        names = torch_private.argument_names(operation)
        if function is None:
            raise NotImplementedError
        if name == "index" and any(map(self.varies, tensors[1:])) and _has_mask(tensors[1:]):
            raise NotImplementedError
        if name == "index_put" and _is_masked_fill(*args):
            function, args = RULES["masked_fill"], [args[0], args[1][0], args[2]]

        def index(x: Tensor) -> Any:
            return self.read(x) if self.varies(x) else x

        pairs = zip(names, args, strict=False)
        given = [map_tensors(index if key in _INDICES else self.read, x) for key, x in pairs]
        found = function(*given, **{k: x for k, x in kwargs.items() if not isinstance(x, Tensor)})
        if name in ("_to_copy", "copy") and not outputs[0].is_floating_point():
            if outputs[0].dtype == torch.bool:
                found = found != 0
            elif tensors[-1].is_floating_point():
                found = truncate(found)
        return found if isinstance(found, tuple) else [found]

    def _by_complex_rule(
        self, name: str, args: list, kwargs: dict, outputs: list[Tensor]
    ) -> Sequence[Value]:
        if name not in COMPLEX_RULES or "out" in kwargs:
            raise NotImplementedError
        given = map_tensors(
            lambda x: self.read(x) if x.is_complex() else pair(self.read(x), 0), args
        )
        found = COMPLEX_RULES[name](*given, **kwargs)
        return [found if outputs[0].is_complex() else found[..., 0]]

    def _by_torch(
        self, operation: Any, name: str, args: list, kwargs: dict, outputs: list[Tensor]
    ) -> Sequence[Value]:
        """An instruction that hands this one operation to torch."""
        tensors = tensors_in([args, list(kwargs.values())])
        varying = [x for x in tensors if self.varies(x)]
        if _is_dynamic(operation) and (name != "index" or _has_mask(varying)):
            self.obstacle = f"the shape of a result of `{name}` depends on the values"
            return []
        if not any(x.numel() for x in outputs):
            return []
        inputs = [self.read(x).data for x in varying]
        shapes = [real_shape(x) for x in outputs]
        run = operation_on_numbers(operation, args, kwargs, self.varies)
        flat_inputs = np.concatenate([np.zeros(0, np.int64), *[x.ravel() for x in inputs]])
        size = sum(shape.numel() for shape in shapes)
        flat = call_back(self.graph, run, flat_inputs, size, self._errors)
        self.callbacks[flat.data.item(0) >> SHIFT] = name
        return [flat.like(part) for part in split(flat.data, shapes)]

    def launch(
        self, formula: Any, args: Sequence[Any], keys: tuple, summed: tuple, dtype: torch.dtype
    ) -> list[Tensor]:
        """Run a formula's kernel, and record it as one call by address."""
        with torch_private.without_top_mode(), torch_private.without_function_modes():
            results = launch(formula, args, keys, summed, dtype)
            tensors = tensors_in(args)
            if (
                not self.obstacle
                and all(x.numel() for x in tensors)
                and any(map(self.varies, tensors))
            ):
                given = [
                    Value(self.graph, x) if isinstance(x, float) else map_tensors(self.read, x)
                    for x in args
                ]
                found = values.launch(formula, given, keys, summed)
                for key, x, value in zip(keys, results, found, strict=True):
                    self.write(x, total(value) if key in summed else value)
            return results

    def call_density(self, density: Any, x: Tensor, evaluate: Callable) -> tuple[Tensor, Tensor]:
        """``evaluate(x)``, recorded as a call of ``density.handle`` for each vector of ``x``."""
        with torch_private.without_top_mode(), torch_private.without_function_modes():
            value, gradient = evaluate(x)
            if not self.obstacle and self.varies(x):
                graph, (address, data) = self.graph, density.handle
                rows, size = value.numel(), x.shape[-1]
                point = graph.dense(self.read(x).data)
                slopes, height = graph.buffer(rows * size), graph.buffer(rows)
                words: list[Any] = [size, (point, size), (slopes, size), (height, 1), data]
                status = Value(graph, graph.call(address, words, [slopes, height], rows))
                heights = status.like(height + np.arange(rows))
                self.write(value, values.where(status, -np.inf, heights))
                self.write(gradient, status.like(slopes + np.arange(rows * size)))
                graph.owns.append(density)
                self.calls.append(density)
            return value, gradient


def _is_dynamic(operation: Any) -> bool:
    return Tag.dynamic_output_shape in operation.tags


def _has_mask(indices: Sequence[Tensor]) -> bool:
    return any(x.dtype in (torch.bool, torch.uint8) for x in indices)


def _is_masked_fill(x: Tensor, indices: list, source: Tensor, adds: bool = False) -> bool:
    """Whether ``index_put`` is ``x[mask] = number``."""
    mask = indices[0]
    is_mask = len(indices) == 1 and mask.dtype == torch.bool and mask.shape == x.shape
    return is_mask and source.numel() == 1 and not adds


class _Escapes(TorchFunctionMode):
    """Notices the ways to a tensor's values that pass no ATen operation."""

    _READERS = {Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__dlpack__, Tensor.data_ptr}
    _BUILDERS = {torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor}

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in self._READERS or function in self._BUILDERS:
            read = (
                args if function in self._READERS else [x for x in args if type(x) in (list, tuple)]
            )
            if any(map(self._recorder.varies, tensors_in(read))):
                self._recorder.obstacle = _READS_VALUE
        return function(*args, **(kwargs or {}))
