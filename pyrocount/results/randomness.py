"""What stands in for random numbers, and what keeps those of different calls apart."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pyrocount.design import Frame
from pyrocount.design.frames import as_level
from pyrocount.kernels.streams import generator

_TELLING_ROWS = 32


@functools.lru_cache(8)
def even_normals(count: int, purpose: str) -> np.ndarray:
    """The standard normal's evenly spaced quantiles, in a fixed but shuffled order."""
    return generator(0, purpose).permutation(ndtri((np.arange(count) + 0.5) / count))


def row_names(n_rows: int, index: pd.Index | None, data: Any, used: Collection[str]) -> list:
    """What tells apart rows that a model sees as equal: their index, and the unused columns.

    A few rows are enough, since one label or policy number shows that two chunks differ.
    """
    at = np.unique(np.linspace(0, n_rows - 1, _TELLING_ROWS).astype(int))
    columns: dict[str | None, Any] = {None: at if index is None else index[at]}
    if data is not None:
        frame = Frame(data)
        if frame.index is None:
            few = frame.native[at].get_columns()
        else:
            few = [column for _, column in frame.native.iloc[at].items()]
        columns |= {name: x for name, x in zip(frame.names, few, strict=True) if name not in used}
    return sorted(ascii((name, list(map(as_level, x)))) for name, x in columns.items())
