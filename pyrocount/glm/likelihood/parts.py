"""Some rows, as the arguments of the family's row formula."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import sparse

from pyrocount.design import DesignMatrix
from pyrocount.design.gram import bordered_gram
from pyrocount.families import Family, row_log_likelihood
from pyrocount.glm.predictor import LinearPredictor
from pyrocount.kernels.simd.jets import Key
from pyrocount.kernels.simd.launch import launch
from pyrocount.terms import Columns

# A few dummies that stay in the cache multiply faster than their levels can be looked up.
_FEW_COLUMNS, _CACHED_VALUES = 12, 2**16


@dataclass
class Slot:
    """One parameter: β[start], plus the matrix times the entries after it, plus the offset.

    Attributes:
        varies: Whether it has a value for each row.
    """

    start: int
    learned: bool
    varies: bool
    matrix: DesignMatrix | None = None
    offset: np.ndarray | None = None

    def linear(self, n_rows: int) -> Any:
        """The function from β (..., size), and optionally rows, to the parameter's values."""
        columns = {} if self.matrix is None else {self.start: Columns({"slopes": self.matrix})}
        predictor = LinearPredictor(n_rows, "level", columns, self.offset)
        width = 0 if self.matrix is None else self.matrix.shape[1]

        def of(beta: Any, rows: Any = None) -> Any:
            slopes = beta[..., self.start + 1 : self.start + 1 + width]
            values = {"level": beta[..., self.start], "slopes": slopes}
            return predictor(values, rows) if self.varies else beta[..., self.start, None]

        return of


@dataclass
class Part:
    """A sum of the row formula over some rows.

    Attributes:
        slots: A :class:`Slot` for each of the family's parameters, or None where it is not read.
        data: The outcome, the weight, the log exposure and the bounds; None where there is none.
        part, small: As for :meth:`.Family.row`.
    """

    family: Family
    slots: list[Any]
    data: tuple[Any, ...]
    part: str
    small: bool

    def __len__(self) -> int:
        return len(self.data[0])

    @property
    def options(self) -> tuple[str, str, bool]:
        return self.family.name, self.part, self.small

    @property
    def learned(self) -> list[int]:
        return [k for k, slot in enumerate(self.slots) if slot and slot.learned]

    def is_summed(self, key: Key) -> bool:
        """Whether this derivative is needed only as a total over the rows."""
        return not any(self.slots[k].varies for k in key)

    def tuned(self) -> list[Part]:
        """Parts with the same sum, which take longer to make but are faster to evaluate.

        With shared shape parameters, the costly terms go once per distinct outcome.
        """
        slots, (y, weight, log_exposure, *bounds) = [*map(_dense_if_small, self.slots)], self.data
        names = zip(self.family.all_parameters, slots, strict=True)
        shapes = [
            slot if name in self.family.saturated_parameters else None for name, slot in names
        ]
        if not any(shapes) or any(s.varies for s in shapes if s) or log_exposure is not None:
            return [replace(self, slots=slots)]
        parts, positive = [replace(self, slots=slots, part="rest")], y > 0
        if any(slot.learned for slot in shapes if slot) and positive.any():
            distinct, repeats = np.unique(y[positive], return_counts=True)
            if weight is not None:
                repeats = np.bincount(distinct.searchsorted(y[positive]), weight[positive])
            data = distinct, repeats.astype(np.float64), None, *[None] * len(bounds)
            parts.append(replace(self, slots=shapes, data=data, part="saturated"))
        return parts

    def second_derivatives(self, beta: np.ndarray) -> dict[Key, np.ndarray]:
        """Of each row, for each pair of learned parameters; summed if neither varies by row."""
        arrays = [slot and slot.linear(len(self))(beta) for slot in self.slots] + list(self.data)
        args = [None if x is None else torch.from_numpy(x) for x in arrays]
        keys = tuple(itertools.combinations_with_replacement(self.learned, 2))
        summed = tuple(filter(self.is_summed, keys))
        seconds = launch(row_log_likelihood, (*args, *self.options), keys, summed, torch.float64)
        return {key: second.numpy() for key, second in zip(keys, seconds, strict=True)}


def information_of(
    parts: Iterable[tuple[Part, dict[Key, np.ndarray]]], size: int, limit: int, concave: bool
) -> sparse.csr_array:
    """The negative Hessian in β, from parts and their second derivatives."""
    entries = []
    for part, seconds in parts:
        for (a, b), second in seconds.items():
            if concave and a != b:
                continue
            left, right = part.slots[a], part.slots[b]
            weights = np.maximum(-second, 0) if concave else -second
            block = bordered_gram(left.matrix, right.matrix, weights, limit)
            entries.append((left.start + block.row, right.start + block.col, block.data))
            if a != b:
                entries.append((right.start + block.col, left.start + block.row, block.data))
    i, j, values = (np.concatenate(column) for column in zip(*entries, strict=True))
    return sparse.csr_array((values, (i, j)), shape=(size, size))


def _dense_if_small(slot: Slot | None) -> Any:
    if slot is None or slot.matrix is None or len(slot.matrix.dense) == slot.matrix.shape[1]:
        return slot
    if slot.matrix.shape[1] > _FEW_COLUMNS or np.prod(slot.matrix.shape) > _CACHED_VALUES:
        return slot
    return replace(slot, matrix=DesignMatrix.from_array(slot.matrix.toarray()))
