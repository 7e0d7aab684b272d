"""Lets a tape draw a model's discrete sites, and run the model on them."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


class ChoicesFrom(TorchFunctionMode):
    """Makes ``torch.multinomial`` a function of given uniform numbers, so that a tape can hold it.

    Attributes:
        used: How many of them it has taken. Given none, it takes ½ each time.
    """

    def __init__(self, uniform: Tensor | None) -> None:
        super().__init__()
        self._uniform, self.used = uniform, 0

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is not torch.multinomial or args[0].ndim != 2 or args[1:2] != (1,):
            return function(*args, **(kwargs or {}))
        start, self.used = self.used, self.used + len(args[0])
        uniform = 0.5 if self._uniform is None else self._uniform[start : self.used, None]
        edges = args[0].double().cumsum(-1)
        return (edges[:, :-1] <= uniform * edges[:, -1:]).sum(-1, keepdim=True)


class TensorIndices(TorchFunctionMode):
    """Keeps ``x[label]`` a tensor operation. torch would read a single label into Python."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is not Tensor.__getitem__:
            return function(*args, **(kwargs or {}))
        x, index = args[0], list(args[1]) if isinstance(args[1], tuple) else [args[1]]
        if any(isinstance(each, Tensor) and each.dtype == torch.bool for each in index):
            return function(*args)
        for position, each in enumerate(index):
            if isinstance(each, Tensor) and each.ndim == 0:
                axis = sum(other is not None for other in index[:position])
                if any(other is Ellipsis for other in index[:position]):
                    axis = x.ndim - sum(other is not None for other in index[position:])
                x, index[position] = x[(*[slice(None)] * axis, each[None])], 0
        return x[tuple(index)]
