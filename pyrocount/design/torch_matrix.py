"""A design matrix as tensors, for autograd, minibatches and any device."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

if TYPE_CHECKING:
    from pyrocount.design.matrix import DesignMatrix


class TorchMatrix:
    """The tensors of a `DesignMatrix`; made by its ``to_torch``."""

    def __init__(self, matrix: DesignMatrix, dtype: torch.dtype | None, device: Any) -> None:
        def real(array: np.ndarray) -> torch.Tensor:
            return torch.as_tensor(array, dtype=dtype, device=device)

        def index(array: np.ndarray) -> torch.Tensor:
            return torch.as_tensor(array, dtype=torch.int64, device=device)

        self.shape = matrix.shape
        self.dense = real(matrix.dense)
        self.dense_columns = index(matrix.dense_columns)
        self.blocks = [
            (
                index(block.codes),
                index(block.columns + 1),
                None if block.values is None else real(block.values),
            )
            for block in matrix.blocks
        ]
        self.sparse = None
        if matrix.sparse is not None:
            columns = matrix.sparse_columns[matrix.sparse.indices]
            self.sparse = index(matrix.sparse.indptr), index(columns), real(matrix.sparse.data)

    def matmul(self, coef: torch.Tensor, rows: torch.Tensor | None = None) -> torch.Tensor:
        """``X[rows] @ coef`` along the last axis of `coef`: (..., column) gives (..., row)."""

        def pick(tensor: torch.Tensor) -> torch.Tensor:
            return tensor if rows is None else tensor[..., rows]

        out = coef[..., self.dense_columns] @ pick(self.dense)
        padded = torch.nn.functional.pad(coef, (1, 0))  # entry 0 stands for "no column"
        for codes, columns, values in self.blocks:
            part = padded[..., columns].sum(-1).index_select(-1, pick(codes))
            out = out + (part if values is None else part * pick(values))
        if self.sparse is not None:
            row_start, columns, values = self.sparse
            lengths = pick(row_start[1:]) - pick(row_start[:-1])
            owner = torch.repeat_interleave(lengths)
            if rows is not None:
                jump = row_start[rows] - (lengths.cumsum(0) - lengths)
                stored = torch.arange(len(owner), device=owner.device) + jump[owner]
                columns, values = columns[stored], values[stored]
            out = out.index_add(-1, owner, coef.index_select(-1, columns) * values)
        return out
