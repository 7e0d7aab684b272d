"""Some rows, as the arguments of the row formula."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pyrocount.design import DesignMatrix
from pyrocount.kernels.simd.jets import Key

SLOT = {"mean": 0, "concentration": 1, "dispersion": 1, "gate": 2, "power": 3}
"""Each parameter's position among the row formula's arguments."""

# A few dummies that stay in the cache multiply faster than their levels can be looked up.
_FEW_COLUMNS, _CACHED_VALUES = 12, 2**16


@dataclass
class Slot:
    """One parameter: β[start], plus the matrix times the entries after it, plus the offset."""

    start: int
    learned: bool
    is_mean: bool
    matrix: DesignMatrix | None = None
    offset: np.ndarray | None = None

    @property
    def varies(self) -> bool:
        """Whether it has a value for each row."""
        return self.is_mean or self.matrix is not None or self.offset is not None

    @property
    def coefficients(self) -> slice:
        width = 0 if self.matrix is None else self.matrix.shape[1]
        return slice(self.start + 1, self.start + 1 + width)

    def add(self, offset: np.ndarray) -> None:
        self.offset = offset if self.offset is None else self.offset + offset


@dataclass
class Part:
    """A sum of the row formula over some rows.

    Attributes:
        slots: A :class:`Slot` for each parameter, or None where the family lacks it.
        data: The outcome, and the weight and log exposure or None.
    """

    slots: list[Any]
    data: tuple[Any, ...]
    options: tuple[str, str, bool]

    def __len__(self) -> int:
        return len(self.data[0])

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
        slots, (y, weight, log_exposure) = [_dense_if_small(slot) for slot in self.slots], self.data
        family, _, small = self.options
        shared = slots[1] and not slots[1].varies and log_exposure is None
        if not shared or family in ("gamma", "inverse_gaussian"):
            return [replace(self, slots=slots)]
        parts, positive = [Part(slots, self.data, (family, "rest", small))], y > 0
        if {1, 3} & set(self.learned) and positive.any():
            distinct, repeats = np.unique(y[positive], return_counts=True)
            if weight is not None:
                repeats = np.bincount(distinct.searchsorted(y[positive]), weight[positive])
            data = distinct, repeats.astype(np.float64), None
            parts.append(Part([None, slots[1], None, slots[3]], data, (family, "saturated", small)))
        return parts


def _dense_if_small(slot: Slot | None) -> Any:
    if slot is None or slot.matrix is None or len(slot.matrix.dense) == slot.matrix.shape[1]:
        return slot
    if slot.matrix.shape[1] > _FEW_COLUMNS or np.prod(slot.matrix.shape) > _CACHED_VALUES:
        return slot
    return replace(slot, matrix=DesignMatrix.from_array(slot.matrix.toarray()))
