"""The values at which a report shows a predictor."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pyrocount.design import Evaluator, Frame
from pyrocount.design.checks import listing
from pyrocount.design.frames import as_level, recode
from pyrocount.glm import ModelSpec

_MOST_DISTINCT = 100
_QUANTILES = 21


@dataclass(frozen=True)
class Grid:
    """Some values of one column.

    Attributes:
        labels: What a report calls them: the values, or the intervals of a ``cut``.
        base: The position of the one that the others are compared with.
    """

    name: str
    values: Sequence
    labels: Sequence
    is_number: bool = False
    base: int = 0

    def __len__(self) -> int:
        return len(self.values)

    def codes(self, frame: Frame) -> np.ndarray:
        """Each row's level, or -1 for another; for a number, the nearest value."""
        if self.is_number:
            return nearest(np.array(self.values, float), frame.numbers(self.name))
        return recode(frame.coded(self.name), {as_level(x): i for i, x in enumerate(self.values)})


def nearest(points: np.ndarray, values: np.ndarray) -> np.ndarray:
    order = np.argsort(points)
    return order[np.searchsorted((points[order][1:] + points[order][:-1]) / 2, values)]


def predictor_columns(spec: ModelSpec) -> list[str]:
    return list(dict.fromkeys(name for term in spec.terms for name in term.data_columns))


def column_sets(spec: ModelSpec) -> list[tuple[str, ...]]:
    """The columns that each summand of a formula reads."""
    sets = []
    for own in spec.predictors.values():
        sets += [term.data_columns for term in own.design.terms]
        sets += [*(term.data_columns for term in own.special), own.design.offset_columns]
    return sets


def require_predictor(name: str, predictors: list[str]) -> None:
    if name not in predictors:
        raise ValueError(
            f"{name!r} is not a predictor of the model. Its predictors are: "
            f"{listing(predictors, len(predictors), shown=20) or 'none'}."
        )


def require_names(spec: ModelSpec, call: str) -> None:
    if spec.design.is_array:
        raise ValueError(
            f"{call} needs named columns, and this model was made from an array. Fit it to a frame."
        )


def read_at(spec: ModelSpec, at: Any) -> dict[str, list]:
    if at is not None and not isinstance(at, Mapping):
        raise TypeError(f"at must map columns to values, as in {{'age': [20, 40]}}, not {at!r}.")
    chosen = {}
    for name, values in (at or {}).items():
        require_predictor(str(name), predictor_columns(spec))
        chosen[str(name)] = pd.Series(values).drop_duplicates().tolist()
        if not chosen[str(name)] or pd.isna(chosen[str(name)]).any():
            raise ValueError(f"at[{name!r}] must hold one value or more, none missing: {values!r}.")
    return chosen


def of_column(spec: ModelSpec, name: str, frame: Frame | None, at: Mapping[str, list]) -> Grid:
    """The values in ``at``; else a factor's levels; else values that occur in the data."""
    levels = next((term.levels[name] for term in spec.terms if name in term.levels), None)
    if name in at:
        is_number = levels is None and Frame({name: at[name]}).kind(name) == "number"
        return Grid(name, at[name], at[name], is_number)
    if frame is not None and name in frame.names and frame.kind(name) == "time":
        times = frame.select([name])[name].drop_duplicates().sort_values().tolist()
        return Grid(name, times, [as_level(time) for time in times])
    if levels is not None:
        factors = (own.design.factors.get(name) for own in spec.predictors.values())
        base = next((factor.base for factor in factors if factor), levels[0])
        return Grid(name, levels, levels, base=list(levels).index(base))
    if frame is None:
        raise ValueError(
            f"This fit has no rows to take the values of {name!r} from. Pass data, or "
            f"at={{{name!r}: [...]}}."
        )
    if frame.kind(name) != "number":
        others = frame.levels(name)[1]
        return Grid(name, others, others)
    x = frame.numbers(name)
    if len(points := pd.unique(x)) > _MOST_DISTINCT:
        points = np.quantile(x, np.linspace(0, 1, _QUANTILES), method="nearest")
    points = np.unique(points)
    values = [int(x) for x in points] if not (points % 1).any() else points.tolist()
    return Grid(name, values, values, is_number=True)


def banded(spec: ModelSpec, name: str, frame: Frame) -> tuple[Grid, np.ndarray] | None:
    """For a number that the model sees only through one factor, such as ``cut(age, 3)``: a value
    from each level that occurs, and each row's position among those."""
    found: dict[str, Any] = {}
    for own in spec.predictors.values():
        design = own.design
        nodes = [node for term in design.terms for node in term.nodes]
        direct = [*(n.columns() for n in nodes), *(term.data_columns for term in own.special)]
        if any(name in columns for columns in [*direct, design.factors, design.offset_columns]):
            return None
        keys = {key for term in design.terms for key in term.factors}
        found |= {key: design for key in keys if name in design.factor_node(key).columns()}
    if len(found) != 1:
        return None
    ((key, design),) = found.items()
    if set(design.factor_node(key).columns()) != {name}:
        return None
    levels, base = design.factors[key]
    codes, rows = distinct([design.factor_codes(key, Evaluator(frame, design.states))], sort=True)
    own_codes = design.factor_codes(
        key, Evaluator(Frame(sample := frame.select([name]).iloc[rows]), design.states)
    )
    labels = [levels[code] for code in own_codes]
    position = labels.index(base) if base in labels else 0
    return Grid(name, sample[name].tolist(), labels, base=position), codes


def distinct(columns: Iterable[Any], sort: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Each row's position among the combinations of values that occur, and a row of each."""
    codes: Any = 0
    for column in columns:
        own, values = pd.factorize(column, sort=sort)
        codes = pd.factorize(codes * len(values) + own, sort=sort)[0]
    rows = np.empty(codes.max() + 1, np.int64)
    rows[codes] = np.arange(len(codes))
    return codes, rows
