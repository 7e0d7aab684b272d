"""The data that a model was fitted to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pyrocount.glm import ModelSpec, Rows


@dataclass
class Training:
    """The training rows, and what they can be built from again.

    Attributes:
        frame: The columns that the model reads, or None if it was given an array.
    """

    spec: ModelSpec
    rows: Rows
    frame: pd.DataFrame | None

    @property
    def source(self) -> Any:
        """The frame, or the array X."""
        if self.frame is not None:
            return self.frame
        matrix = self.rows.predictors["mean"].matrix
        return matrix.dense.T if matrix.sparse is None else matrix.to_scipy()

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """Those of offset, exposure, weights and the bounds that came as arrays."""
        rows, mean = self.rows, self.spec.design
        held: dict[str, Any] = rows.columns | {"offset": rows.offset}
        arrays = {role: held[role] for role in self.spec.arrays}
        if "offset" in arrays and mean.has_offset:
            arrays["offset"] = arrays["offset"] - mean.build(self.frame).offset
        return arrays

    def rebuilt(self, given: dict[str, Any], group_effects: Any, needs_outcome: bool) -> Rows:
        """The rows, with the given offset, exposure, weights, bounds or y in place of their own."""
        if not given and group_effects in ("fitted", "new"):
            return self.rows
        own = self.arrays | {"y": self.rows.y if needs_outcome else None}
        return self.spec.rows(self.source, group_effects=group_effects, **own | given)
