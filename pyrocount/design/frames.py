"""Checked columns of pandas and polars frames, however they are held."""

from __future__ import annotations

import difflib
import sys
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp

from pyrocount.design.checks import describe_rows, listing, require, require_finite
from pyrocount.design.spelling import Level, instant, zone

_NUMBER_OBJECTS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
_TIME_OBJECTS = ("datetime", "datetime64", "date", "time", "timedelta", "timedelta64", "period")
_GLANCE = 10_000  # rows, in which most columns show all their levels


class Coded(NamedTuple):
    """A column as positions in `levels`. If `declared`, those are its categories, in order."""

    codes: np.ndarray
    levels: list[Level]
    declared: bool


def _is_polars(data: Any, *types: str) -> bool:
    polars = sys.modules.get("polars")
    return polars is not None and isinstance(data, tuple(getattr(polars, t) for t in types))


def is_frame(data: Any) -> bool:
    """Whether `data` is a pandas or polars frame, or a dict of columns."""
    if isinstance(data, Mapping):
        return not sp.issparse(data)  # a dok_array is a dict too
    return isinstance(data, Frame | pd.DataFrame) or _is_polars(data, "DataFrame", "LazyFrame")


def as_level(value: Any) -> Level:
    """A level as JSON can hold it; 2 and 2.0 are the same level."""
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if type(value) in (str, int, float, bool) else str(value)


def sort_key(level: Level) -> tuple[bool, Level]:
    return isinstance(level, str), level


def column_kind(column: Any) -> str:
    """Whether a series holds "number", "text", "category", "time" or "other" values."""
    dtype = column.dtype
    if not isinstance(column, pd.Series):
        polars = sys.modules["polars"]
        kinds = {
            "number": dtype.is_numeric() or dtype in (polars.Boolean, polars.Null),
            "text": dtype == polars.String,
            "category": dtype in (polars.Categorical, polars.Enum),
            "time": dtype.is_temporal(),
        }
        return next((kind for kind, holds in kinds.items() if holds), "other")
    if isinstance(dtype, pd.CategoricalDtype):
        return "category"
    if dtype.kind in "biuf":
        return "number"
    held = pd.api.types.infer_dtype(column, skipna=True)
    if held in _NUMBER_OBJECTS:
        return "number"
    if held in _TIME_OBJECTS or dtype.kind in "mM":
        return "time"
    return "other" if dtype.kind == "c" else "text"


def series_numbers(column: Any, what: str, advice: str) -> np.ndarray:
    """A series as float64, missing values as NaN. It may share the series' memory."""
    kind = column_kind(column)
    if kind != "number":
        held = {"text": "text", "category": "categories", "time": "dates or times"}
        where, first = "", column.head(3).to_list()
        if kind == "text":  # show the cells that keep it from being numbers
            cells = pd.Series(column.to_numpy(), getattr(column, "index", None), dtype=object)
            rows = np.flatnonzero(pd.to_numeric(cells, errors="coerce").isna() & cells.notna())
            if 0 < len(rows) < len(cells):
                where, first = f" in {describe_rows(rows, cells)}", cells.iloc[rows[:3]].tolist()
        raise ValueError(
            f"{what} must hold numbers, but holds {held.get(kind, column.dtype)}{where}: "
            f"{listing(first, len(first))}. {advice}"
        )
    if not isinstance(column, pd.Series):
        return column.cast(float).to_numpy()
    if isinstance(column.dtype, np.dtype) and column.dtype != object:
        return column.to_numpy(np.float64)
    return column.to_numpy(np.float64, na_value=np.nan)


class Frame:
    """A pandas or polars frame whose columns are checked as they are read.

    It remembers what it has read, and so does a ``Frame`` of it: keep it for one call only.

    Example:
        >>> Frame({"area": ["B", "A", "B"]}).levels("area")
        (array([1, 0, 1], dtype=int32), ('A', 'B'))
    """

    def __init__(self, data: Any) -> None:
        if isinstance(data, Frame):
            vars(self).update(vars(data))
            return
        if isinstance(data, Mapping) and is_frame(data):
            scalars = all(np.ndim(column) == 0 for column in data.values())
            data = pd.DataFrame(dict(data), index=[0] if scalars else None)
        elif _is_polars(data, "LazyFrame"):
            raise TypeError("data is a polars LazyFrame; call .collect() on it first.")
        elif not is_frame(data):
            raise TypeError(f"data must be a pandas or polars frame, got {type(data).__name__}.")
        self.native: Any = data
        self.n_rows: int = len(data)
        self.index: pd.Index | None = data.index if isinstance(data, pd.DataFrame) else None
        keys = data.columns if self.index is None else data.columns.tolist()
        self.names: list[str] = [str(key) for key in keys]
        self._keys = dict(zip(self.names, keys, strict=True))
        self._columns: dict[str, Any] = {}  # pandas is slow to hand one out
        self._coded: dict[str, Coded] = {}

    def column(self, name: str) -> Any:
        """The native series."""
        if name not in self._keys:
            close = difflib.get_close_matches(name, self.names[:10_000], n=1)
            raise ValueError(
                f"Column {name!r} is not in the data. "
                + (f"Did you mean {close[0]!r}? " if close else "")
                + f"The columns are {listing(self.names, len(self.names), shown=20)}."
            )
        if len(self._keys) < len(self.names) and self.names.count(name) > 1:
            raise ValueError(f"The data has several columns named {name!r}. Keep one of them.")
        if name not in self._columns:
            column = self.native[self._keys[name]]
            self._columns[name] = column if self.index is None else _workable(column)
        return self._columns[name]

    def kind(self, name: str) -> str:
        return column_kind(self.column(name))

    def numbers(self, name: str, advice: str = "Convert it to numbers.") -> np.ndarray:
        """A column as finite float64. It may share the frame's memory."""
        values = series_numbers(self.column(name), f"Column {name!r}", advice)
        require_finite(values, f"Column {name!r}", self)
        return values

    def coded(self, name: str) -> Coded:
        """A column of any type as codes into its distinct values, unused categories included."""
        if name not in self._coded:
            self._coded[name] = self._code(name)
        return self._coded[name]

    def _code(self, name: str) -> Coded:
        column = self.column(name)
        if self.index is None:
            codes, values, declared = _code_polars(column)
        elif isinstance(column.dtype, pd.CategoricalDtype):
            codes, values, declared = column.array.codes, column.dtype.categories.tolist(), True
        else:
            codes, distinct = column.array.factorize()
            values, declared = distinct.tolist(), False
        levels = [as_level(value) for value in values]
        what, advice = f"Column {name!r}", "No row is dropped silently: fill in or remove them."
        require(codes >= 0, what, "is missing", None, advice, self)
        if any(isinstance(level, float) for level in levels):
            finite = np.array([not isinstance(v, float) or np.isfinite(v) for v in levels])
            require(finite[codes], what, "is missing or infinite", None, advice, self)
        return Coded(codes.astype(np.min_scalar_type(len(levels))), levels, declared)

    def levels(self, name: str) -> tuple[np.ndarray, tuple[Level, ...]]:
        """Each row's position among the levels that occur: in category order, else sorted."""
        coded = self.coded(name)
        levels = used_levels(coded)
        levels = levels if coded.declared else sorted(levels, key=sort_key)
        return recode(coded, {level: at for at, level in enumerate(levels)}), tuple(levels)

    def select(self, names: Iterable[str]) -> pd.DataFrame:
        """A copy of these columns as a pandas frame."""
        columns = {}
        for name in names:
            column = self.column(name)
            if self.index is not None:
                columns[name] = column.array.copy()
            elif column_kind(column) == "category":
                codes, levels = self.levels(name)
                columns[name] = pd.Categorical.from_codes(codes, levels, validate=False)
            elif column_kind(column) == "text":
                columns[name] = pd.arrays.ArrowExtensionArray(column.to_arrow())
            elif column_kind(column) == "time":  # NumPy would drop its zone
                columns[name] = column.to_pandas().array.copy()
            else:
                columns[name] = column.to_numpy().copy()
        index = pd.RangeIndex(self.n_rows) if self.index is None else self.index
        return pd.DataFrame(columns, index=index, copy=False)  # its own copy takes two passes


def _workable(column: pd.Series) -> pd.Series:
    """pandas holds big-endian numbers and Arrow's string views, but cannot compute with them."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype):
        return column if dtype.isnative else column.astype(dtype.newbyteorder())
    if isinstance(dtype, pd.ArrowDtype) and dtype.pyarrow_dtype == pa.string_view():
        text = pa.array(pa.array(column.array).to_pylist(), pa.large_string())
        return pd.Series(pd.arrays.ArrowExtensionArray(text), column.index, name=column.name)
    return column


def read_once(data: Any) -> Any:
    """A frame as a `Frame`, whose readers then share their work; an array as it is."""
    return Frame(data) if is_frame(data) else data


def used_levels(coded: Coded) -> list[Level]:
    if not coded.declared:
        return list(dict.fromkeys(coded.levels))
    used = np.zeros(len(coded.levels), bool)
    used[coded.codes[:_GLANCE]] = True
    if not used.all():
        used[coded.codes] = True
    return list(dict.fromkeys(coded.levels[at] for at in np.flatnonzero(used)))


def recode(coded: Coded, positions: Mapping[Level, int]) -> np.ndarray:
    """Each row's position by `positions`, or -1 for a level that it lacks."""
    if len(coded.levels) > len(coded.codes):
        return _find([coded.levels[at] for at in coded.codes], positions)
    table = _find(coded.levels, positions)
    in_order = (table == np.arange(len(table))).all()
    return coded.codes.astype(np.int32) if in_order else table[coded.codes]


def _find(levels: list[Level], positions: Mapping[Level, int]) -> np.ndarray:
    found = np.array([positions.get(level, -1) for level in levels], np.int32)
    if times := [at for at in np.flatnonzero(found < 0) if zone(levels[at]) is not None]:
        instants = {instant(level): position for level, position in positions.items()}
        for at in times:  # in UTC, the clock and the instant agree with a time without a zone
            unzoned = str(levels[at]).removesuffix("+00:00")
            found[at] = instants.get(instant(levels[at]), instants.get(instant(unzoned), -1))
    return found


def _code_polars(column: Any) -> tuple[np.ndarray, list[Any], bool]:
    polars = sys.modules["polars"]
    if column.dtype == polars.String:
        return *_code_polars(column.cast(polars.Enum(column.drop_nulls().unique())))[:2], False
    if column.dtype in (polars.Enum, polars.Categorical):
        codes = column.to_physical().cast(polars.Int32).fill_null(-1).to_numpy()
        if column.dtype == polars.Enum:
            return codes, column.dtype.categories.to_list(), True
        distinct = column.unique().drop_nulls()  # its codes are shared with other columns
        known = distinct.to_physical().to_numpy()
        positions = np.full(int(known.max(initial=0)) + 2, -1, np.int32)
        positions[known] = np.arange(len(known))
        return positions[codes], distinct.to_list(), False
    held = column.to_pandas() if column.dtype == polars.Datetime else pd.Series(column.to_numpy())
    codes, distinct = pd.factorize(held)
    return codes, distinct.tolist(), False
