"""Which element of a graph each element of a tensor is.

Each storage that depends on the input has a shadow, with the position of each element. A view reads
the shadow through its own strides and an in-place operation writes it, so aliases take care of
themselves. Any other tensor is a constant. A complex tensor has a last axis for its two parts.
"""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrocount.kernels import torch_private
from pyrocount.kernels.tape.graph import Graph
from pyrocount.kernels.tape.values import Value


def is_plain(x: Tensor) -> bool:
    return x.is_cpu and x.layout == torch.strided and torch_private.has_storage(x)


def real_form(x: Tensor) -> Tensor:
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


def real_shape(x: Tensor) -> torch.Size:
    return torch.Size([*x.shape, 2]) if x.is_complex() else x.shape


class Shadows:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._by_storage: Any = weakref.WeakKeyDictionary()

    def positions(self, x: Tensor) -> np.ndarray | None:
        """A view of the shadow, if there is one."""
        shadow = self._by_storage.get(x.untyped_storage()) if is_plain(x) and x.numel() else None
        if shadow is None:
            return None
        step, parts = (16, (2,)) if x.is_complex() else (8, ())
        strides = [step * stride for stride in x.stride()] + [8] * len(parts)
        return np.ndarray((*x.shape, *parts), np.int64, shadow, step * x.storage_offset(), strides)

    def varies(self, x: Tensor) -> bool:
        return _any_variable(self.positions(x))

    def read(self, x: Tensor) -> Value:
        positions = self.positions(x)
        if _any_variable(positions):
            value = Value(self._graph, positions)
            return value * [1, -1] if x.is_conj() else -value if x.is_neg() else value
        if not is_plain(x):
            raise NotImplementedError
        return Value(self._graph, real_form(x.detach()).double().numpy(force=True))

    def write(self, x: Tensor, value: Value, fresh: bool = True) -> None:
        """Unless ``x`` is ``fresh``, the rest of its storage may hold constants."""
        storage = x.untyped_storage()
        if not x.numel() or (value.known and storage not in self._by_storage):
            return
        if storage not in self._by_storage:
            count = storage.nbytes() // x.itemsize
            shadow = np.zeros(count * (1 + x.is_complex()), np.int64)
            if not fresh and x.numel() < count:
                shadow[:] = self.read(x.detach().as_strided([count], [1], 0)).positions.ravel()
            self._by_storage[storage] = shadow
        data, target = value.positions, self.positions(x)
        assert target is not None
        target[...] = data.reshape(target.shape) if data.size == target.size else data


def _any_variable(positions: np.ndarray | None) -> bool:
    return positions is not None and (positions.item(0) > 0 or positions.max() > 0)
