"""A fitted GLM."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from pyrocount.inference.inference_data import InferenceData, from_datasets, to_datasets
from pyrocount.models import ModelSpec, Rows
from pyrocount.results import storage, tables


class Fit:
    """The posterior of a GLM, and all that can be done with it."""

    def __init__(
        self,
        spec: ModelSpec,
        rows: Rows | None,
        idata: InferenceData,
        data: pd.DataFrame | None = None,
        problems: Sequence[str] = (),
    ) -> None:
        self.spec, self.idata, self.problems = spec, idata, list(problems)
        self._rows, self._data = rows, data

    def summary(self, exponentiate: bool = False, *, prob: float = 0.9) -> pd.DataFrame:
        return tables.summary(self.spec, to_datasets(self.idata)["posterior"], exponentiate, prob)

    def __repr__(self) -> str:
        return "\n".join([f"Fit({self.spec.family.name})", str(self.summary()), *self.problems])


def load_fit(path: str) -> Fit:
    spec, groups, problems, training = storage.read(path)
    rows, data = (None, None) if training is None else (training.rows, training.frame)
    return Fit(spec, rows, from_datasets(groups), data, problems)
