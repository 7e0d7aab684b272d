"""Checked data, in the form that a model computes with."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrocount.glm.predictor import LinearPredictor


@dataclass
class Rows:
    """The inputs of a model, one value per row.

    Attributes:
        predictors: By parameter: ``"mean"`` and each that has a formula. The mean's offset
            includes the ``offset`` argument, but not the exposure.
        columns: Those that there are of ``"y"``, ``"exposure"``, ``"weights"`` and the bounds.
        index: The index of a pandas frame.
    """

    predictors: dict[str, LinearPredictor]
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    index: Any = None

    def __len__(self) -> int:
        return self.predictors["mean"].n_rows

    @property
    def y(self) -> np.ndarray | None:
        return self.columns.get("y")

    @property
    def exposure(self) -> np.ndarray | None:
        return self.columns.get("exposure")

    @property
    def weights(self) -> np.ndarray | None:
        return self.columns.get("weights")

    @property
    def offset(self) -> np.ndarray | None:
        return self.predictors["mean"].offset

    @cached_property
    def any_unexposed(self) -> bool:
        return self.exposure is not None and not self.exposure.all()

    def replace(self, **columns: np.ndarray | None) -> Rows:
        """With these columns, or the mean's ``offset``, in place of its own. None removes one."""
        predictors = dict(self.predictors)
        if "offset" in columns:
            offset = columns.pop("offset")
            predictors["mean"] = dataclasses.replace(predictors["mean"], offset=offset)
        kept = {name: x for name, x in (self.columns | columns).items() if x is not None}
        return Rows(predictors, kept, self.index)

    def take(self, positions: np.ndarray) -> Rows:
        return Rows(
            {name: predictor.take(positions) for name, predictor in self.predictors.items()},
            {name: column[positions] for name, column in self.columns.items()},
            None if self.index is None else self.index[positions],
        )

    def tensors(self, rows: Tensor | slice, device: Any = "cpu") -> dict[str, Tensor]:
        """The columns of the chosen rows."""
        rows = rows.cpu() if isinstance(rows, Tensor) else rows
        return {name: torch.from_numpy(x)[rows].to(device) for name, x in self.columns.items()}

    def informative(self) -> np.ndarray:
        """Whether each row counts: those with exposure or weight 0 do not."""
        live = np.ones(len(self), bool)
        for values in (self.exposure, self.weights):
            if values is not None:
                live &= values > 0
        return live
