"""Rules for operations that move elements, and for those that add them up where they land.

Views need no rule, since the recorder keeps positions in the layout of each tensor's storage.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrocount.kernels.tape.reductions import total
from pyrocount.kernels.tape.repeats import distinct
from pyrocount.kernels.tape.rules import RULES, rule
from pyrocount.kernels.tape.values import Value, require, where

_aten = torch.ops.aten
_MOST_CHOICES = 32  # an index that varies is compared with each


def _on_positions(name: str, data: tuple[int, ...], *args: Any) -> Any:
    """Run torch's operation on the positions of the arguments at ``data``. It pads with zeros."""
    like = args[0][0] if isinstance(args[0], list) else args[0]

    def positions(x: Any) -> Any:
        if isinstance(x, list):
            return [positions(each) for each in x]
        found = like.lift(x).positions
        return torch.from_numpy(found.copy()) if isinstance(x, Value) else found.item()

    given = [positions(x) if i in data else _fixed(x) for i, x in enumerate(args)]
    return like.like(getattr(_aten, name)(*given).numpy())


def _fixed(index: Any) -> Any:
    if any(isinstance(x, Value) for x in (index if isinstance(index, list) else [index])):
        raise NotImplementedError
    return index


_DATA_ARGUMENTS = {
    (0,): "cat stack index_select take embedding masked_select flip roll repeat tril "
    "triu diag_embed select_backward slice_backward diagonal_backward masked_scatter_backward",
    (0, 1): "select_scatter slice_scatter diagonal_scatter",
    (0, 2): "constant_pad_nd masked_scatter",
    (0, 3): "index_copy index_fill",
}
for _data, _names in _DATA_ARGUMENTS.items():
    RULES.update({name: functools.partial(_on_positions, name, _data) for name in _names.split()})

RULES.update(
    clone=lambda x, **_: x,
    _to_copy=lambda x, **_: x,
    copy=lambda x, source, non_blocking=False: x.lift(source),
    fill=lambda x, value: x.lift(value),
    zero=lambda x: x.lift(0),
)

SHAPE_ONLY = {
    *(f"{kind}_like" for kind in ["empty", "full", "ones", "zeros"]),
    *(f"new_{kind}" for kind in ["empty", "empty_strided", "full", "ones", "zeros"]),
}
"""Operations that do not look at their argument's elements."""


def _chosen(x: Value, dim: int, index: Value) -> Value:
    """Flags for an index that varies, as that of a maximum does: one element of each slice."""
    shape = list(x.shape)
    shape[dim] = 1
    if list(index.shape) != shape:
        raise NotImplementedError
    return index == np.indices(x.shape, sparse=True)[dim]


@rule("index")
def look_up(x: Value, indices: list) -> Value:
    if not any(isinstance(index, Value) for index in indices):
        return _on_positions("index", (0,), x, indices)
    lengths, rest = x.shape[: len(indices)], x.shape[len(indices) :]
    if math.prod(lengths) > _MOST_CHOICES or any(index is None for index in indices):
        raise NotImplementedError
    flat = x.lift(0)
    for index, length in zip(map(x.lift, indices), lengths, strict=True):
        require((index >= -length) & (index < length))
        flat = flat * length + where(index < 0, index + length, index)
    flat = flat[(..., *[None] * len(rest))]
    choices = [x.like(choice) for choice in x.data.reshape(-1, *rest)]
    result = where(flat == 0, choices[0], 0)
    for i, choice in enumerate(choices[1:], 1):
        result = where(flat == i, choice, result)
    return result


@rule("gather")
def gather(x: Value, dim: int, index: Tensor | Value, sparse_grad: bool = False) -> Value:
    if isinstance(index, Value):
        return total(where(_chosen(x, dim, index), x, 0), dim)
    return _on_positions("gather", (0,), x, dim, index)


@rule("scatter")
def scatter(x: Value, dim: int, index: Tensor | Value, source: Any, reduce: Any = None) -> Value:
    if reduce or (isinstance(index, Value) and x.lift(source).shape not in [(), index.shape]):
        raise NotImplementedError
    if isinstance(index, Value):
        return where(_chosen(x, dim, index), source, x)
    return _on_positions("scatter", (0, 3), x, dim, index, source)


def _slots(x: Value) -> Tensor:
    return torch.arange(x.data.size).view(x.shape)


def _accumulate(x: Value, targets: Tensor, source: Value) -> Value:
    """``x``, with each element of ``source`` added at its flat index in ``targets``."""
    flat, data = targets.numpy().ravel(), np.broadcast_to(source.data, targets.shape).ravel()
    if source.known:
        return x + np.bincount(flat, data, x.data.size).reshape(x.shape)
    if found := distinct([flat[None], data[None]]):
        flat, data = flat[found[0]], (source.like(data[found[0]]) * np.bincount(found[1])).data
    counts = np.bincount(flat, minlength=x.data.size)
    sums = np.zeros(x.data.size, np.int64)
    if counts.max() <= 1:
        sums[flat] = data
    else:
        sums[counts > 0] = x.graph.scatter(
            data, (counts > 0).cumsum()[flat] - 1, (counts > 0).sum()
        )
    return x + x.like(sums.reshape(x.shape))


@rule("index_add")
def index_add(x: Value, dim: int, index: Tensor, source: Value, alpha: float = 1) -> Value:
    return _accumulate(x, _slots(x).index_select(dim, _fixed(index)), source * alpha)


@rule("scatter_add")
def scatter_add(x: Value, dim: int, index: Tensor, source: Value) -> Value:
    targets = _slots(x).gather(dim, _fixed(index))
    return _accumulate(x, targets, source[tuple(map(slice, targets.shape))])


@rule("index_put")
def index_put(x: Value, indices: list, source: Value, accumulate: bool = False) -> Value:
    if accumulate:
        return _accumulate(x, _aten.index(_slots(x), _fixed(indices)), source)
    return _on_positions("index_put", (0, 2), x, indices, source)


@rule("embedding_dense_backward")
def embedding_backward(grad: Value, index: Tensor, rows: int, padding: int, scaled: bool) -> Value:
    if scaled:
        raise NotImplementedError
    table = grad.lift(np.zeros((rows, grad.shape[-1])))
    sums = _accumulate(table, _slots(table)[_fixed(index)], grad)
    return where(np.arange(rows)[:, None] == padding, 0, sums)


@rule("unfold_backward")
def unfold_backward(grad: Value, shape: list[int], dim: int, size: int, step: int) -> Value:
    zeros = grad.lift(np.zeros(shape))
    return _accumulate(zeros, _slots(zeros).unfold(dim, size, step), grad)
