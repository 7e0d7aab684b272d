"""Errors that name the argument or column, the first bad rows and their values."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

SHOWN = 5


def listing(items: Iterable[Any], total: int, shown: int = SHOWN) -> str:
    """The first few items, and how many more there are."""
    plain = (item.item() if isinstance(item, np.generic) else item for item in items)
    text = ", ".join(repr(item)[:60] for item in islice(plain, shown))
    return text if total <= shown else f"{text} and {total - shown:,} more"


def describe_rows(rows: np.ndarray, data: Any = None) -> str:
    """Positions from 0, with a pandas index's labels where those differ."""
    text = f"row{'s' * (len(rows) > 1)} {listing(rows, len(rows))}"
    index = getattr(data, "index", None)
    if isinstance(index, pd.Index) and len(index) > rows.max():
        labels = index[rows[:SHOWN]].tolist()
        if labels != rows[:SHOWN].tolist():
            text += f" (index {listing(labels, len(labels))})"
    return text


def require(
    ok: np.ndarray, what: str, problem: str, values: Any, advice: str, data: Any = None
) -> None:
    """Raise unless `ok` holds in every row. `values`, if not None, are shown for the bad rows.

    Example:
        >>> y = np.array([1, -2])
        >>> require(y >= 0, "Column 'y'", "is negative", y, "Correct it.")
        Traceback (most recent call last):
        ValueError: Column 'y' is negative in row 1: -2. Correct it.
    """
    if ok.all():
        return
    rows = np.flatnonzero(~ok)
    first = rows[:SHOWN]
    shown = "" if values is None else f": {listing(np.asarray(values)[first], len(first))}"
    raise ValueError(f"{what} {problem} in {describe_rows(rows, data)}{shown}. {advice}")


def require_finite(values: np.ndarray, what: str, data: Any = None) -> None:
    advice = "No row is dropped silently: fill in or remove these rows."
    require(np.isfinite(values), what, "is missing or infinite", values, advice, data)


def check_whole(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
