"""Checked data, in the form that a model computes with."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrocount.design import Design, DesignMatrix, GroupIndex

Index = Tensor | None
"""Which rows: their positions, or all."""

_PIECE_ROWS = 2**17


@dataclass
class Rows:
    """The inputs of a model, one value per row.

    Attributes:
        designs: By predictor: ``"mean"`` and each parameter that has a formula. The mean's offset
            includes the ``offset`` argument, but not the exposure.
        y: The outcome, if it was read.
        index: The index of a pandas frame.
    """

    designs: dict[str, Design]
    exposure: np.ndarray | None = None
    weights: np.ndarray | None = None
    y: np.ndarray | None = None
    index: Any = None
    _on_device: dict = field(default_factory=dict, repr=False, compare=False)

    def __len__(self) -> int:
        return self.designs["mean"].n_rows

    @cached_property
    def matrices(self) -> dict[str, DesignMatrix]:
        """By predictor: the terms' columns, then one for each level of each group."""
        matrices = {}
        for name, design in self.designs.items():
            groups = [
                DesignMatrix.indicators(g.codes, len(g.levels)) for g in design.groups.values()
            ]
            matrices[name] = (
                DesignMatrix.hstack([design.matrix, *groups]) if groups else design.matrix
            )
        return matrices

    @cached_property
    def any_unexposed(self) -> bool:
        return self.exposure is not None and not self.exposure.all()

    def take(self, positions: np.ndarray) -> Rows:
        def pick(values: np.ndarray | None) -> np.ndarray | None:
            return None if values is None else values[positions]

        designs = {
            name: Design(
                design.spec,
                design.matrix.take(positions),
                pick(design.offset),
                {
                    g: GroupIndex(codes[positions], levels)
                    for g, (codes, levels) in design.groups.items()
                },
            )
            for name, design in self.designs.items()
        }
        return Rows(
            designs, pick(self.exposure), pick(self.weights), pick(self.y), pick(self.index)
        )

    def informative(self) -> np.ndarray:
        """Whether each row counts: those with exposure or weight 0 do not."""
        live = np.ones(len(self), bool)
        for values in (self.exposure, self.weights):
            if values is not None:
                live &= values > 0
        return live

    def product(self, name: str, coefficients: Tensor, index: Index) -> Tensor:
        """A predictor's matrix times coefficients (..., column), giving (..., row)."""
        key = name, coefficients.device
        if key not in self._on_device:
            self._on_device[key] = self.matrices[name].to_torch(torch.float64, coefficients.device)
        return self._on_device[key].matmul(coefficients, index)


def cuts(n_rows: int, n_columns: int) -> list[slice]:
    """Pieces of the rows, for threads to share, and whose temporaries stay in the cache.

    They depend on the shape alone, so that the number of threads changes no sum.
    """
    most = max(_PIECE_ROWS, 64 * n_columns)  # each piece also costs time per column
    count = 1 if n_rows <= most else 2 * -(-n_rows // (2 * most))
    return [slice(n_rows * k // count, n_rows * (k + 1) // count) for k in range(count)]


def select(values: np.ndarray, index: Index, device: torch.device) -> Tensor:
    """A column's chosen rows, as a tensor."""
    tensor = torch.from_numpy(values)
    if index is not None:
        tensor = tensor[index.cpu()]
    return tensor.to(device)
