"""A linear predictor: its terms, and its value for some rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrocount.design import Design, DesignMatrix, DesignSpec, Frame
from pyrocount.terms import Columns, Fixed, Term
from pyrocount.terms.registry import load_term, save_term

GROUP_EFFECTS = ("fitted", "new", "zero")


def prefix_of(parameter: str) -> str:
    """What the names of the variables in a parameter's formula start with."""
    return "" if parameter == "mean" else f"{parameter}_"


@dataclass(frozen=True)
class Predictor:
    """One parameter's formula, as it was learned. It holds no rows.

    Attributes:
        design: The intercept, the fixed terms and the offsets.
        special: The terms of its bars and calls.
    """

    parameter: str
    design: DesignSpec
    special: tuple[Term, ...] = ()

    @property
    def prefix(self) -> str:
        return prefix_of(self.parameter)

    @property
    def intercept(self) -> str | None:
        """The intercept's name, if it has one."""
        return f"{self.prefix}intercept" if self.design.intercept else None

    @cached_property
    def fixed(self) -> Fixed:
        return Fixed(self.prefix, self.design)

    @property
    def terms(self) -> tuple[Term, ...]:
        return (self.fixed, *self.special) if self.design.n_columns else self.special

    @property
    def data_columns(self) -> tuple[str, ...]:
        names = (name for term in self.special for name in term.data_columns)
        return tuple(dict.fromkeys([*self.design.columns, *names]))

    def to_dict(self) -> dict[str, Any]:
        return {"design": self.design.to_dict(), "terms": [*map(save_term, self.special)]}

    @classmethod
    def from_dict(cls, parameter: str, saved: Mapping[str, Any]) -> Predictor:
        design = DesignSpec.from_dict(saved["design"])
        return cls(parameter, design, tuple(map(load_term, saved["terms"])))

    def on(
        self, data: Any, group_effects: Any = "fitted", design: Design | None = None
    ) -> LinearPredictor:
        """For the rows of ``data``, whose ``design`` may have been built already.

        Args:
            group_effects: For an unseen level, ``"fitted"`` raises and ``"new"`` appends it;
                ``"zero"`` leaves the groups out. A mapping has one of these by a term's label.
        """
        design, columns = design or self.design.build(data), dict[Term, Columns]()
        if self.design.n_columns:
            columns[self.fixed] = Columns({self.fixed.coef: design.matrix})
        for term in self.special:
            mode = group_effects
            if isinstance(group_effects, Mapping):
                mode = group_effects.get(term.label, "fitted")
            if mode != "zero" or not term.is_grouping:
                columns[term] = term.columns(Frame(data), allow_unseen=mode == "new")
        return LinearPredictor(design.n_rows, self.intercept, columns, design.offset)


@dataclass
class LinearPredictor:
    """intercept + Σ matrix · coefficients + offset, for some rows.

    Attributes:
        intercept: Its name, if there is one.
    """

    n_rows: int
    intercept: str | None
    columns: Mapping[Any, Columns]
    offset: np.ndarray | None = None
    _tensors: dict = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def matrices(self) -> dict[str, DesignMatrix]:
        """By the variable that holds their coefficients."""
        return {name: x for own in self.columns.values() for name, x in own.matrices.items()}

    @cached_property
    def matrix(self) -> DesignMatrix:
        """All the columns, side by side."""
        matrices = list(self.matrices.values()) or [DesignMatrix((self.n_rows, 0))]
        return matrices[0] if len(matrices) == 1 else DesignMatrix.hstack(matrices)

    def take(self, rows: np.ndarray) -> LinearPredictor:
        columns = {term: own.take(rows) for term, own in self.columns.items()}
        offset = None if self.offset is None else self.offset[rows]
        return LinearPredictor(len(rows), self.intercept, columns, offset)

    def __call__(self, values: Mapping[str, Any], rows: Any = None) -> Any:
        """The value (..., row), from variables with the same leading dimensions.

        Args:
            values: Tensors, with ``rows`` as positions; or arrays (draw, ...), with a slice.
        """
        like, rows = next(iter(values.values())), slice(None) if rows is None else rows
        parts = [self._times(name, x, values[name], rows) for name, x in self.matrices.items()]
        if self.intercept is not None:
            parts.append(values[self.intercept][..., None])
        if self.offset is not None or not self.matrices:
            parts.append(self._offset(like)[rows])
        total = parts[0]
        for part in parts[1:]:
            if isinstance(total, np.ndarray) and self.matrices:
                total += part
            else:
                total = total + part
        return total

    def _offset(self, like: Any) -> Any:
        offset = np.zeros(self.n_rows) if self.offset is None else self.offset
        if not isinstance(like, Tensor):
            return offset
        if like.device not in self._tensors:
            self._tensors[like.device] = torch.from_numpy(offset).to(like.device)
        return self._tensors[like.device]

    def _times(self, name: str, matrix: DesignMatrix, coefficients: Any, rows: Any) -> Any:
        if isinstance(coefficients, np.ndarray):
            if coefficients.ndim == 1:
                return (matrix @ coefficients)[rows]
            return matrix.matmul_draws(coefficients, rows.start or 0, rows.stop).T
        if (key := (name, coefficients.device)) not in self._tensors:
            self._tensors[key] = matrix.to_torch(torch.float64, coefficients.device)
        return self._tensors[key].matmul(coefficients, rows if isinstance(rows, Tensor) else None)
