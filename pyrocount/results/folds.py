"""Labels that divide the training rows: into clusters, or into folds."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
import pandas as pd

from pyrocount.design import Frame, read_numbers
from pyrocount.design.checks import check_whole
from pyrocount.glm import Rows
from pyrocount.kernels.streams import generator

MOST_FOLDS = 1000


def read_labels(source: Any, role: str, data: Any, rows: Rows) -> tuple[np.ndarray, tuple]:
    """Each row's position among the labels, and those; from a column's name or a label per row."""
    if isinstance(source, str):
        if data is None:
            raise ValueError(
                f"{role}={source!r} names a column, but the model was made from an array. "
                "Pass one label for each row."
            )
        codes, labels = Frame(data).levels(source)
    elif np.shape(source) != (len(rows),):
        given = f"has shape {np.shape(source)}" if np.ndim(source) else f"is {source!r}"
        simple = "True, False" if role == "robust" else "a whole number"
        raise ValueError(
            f"{role} must be {simple}, a column's name, or one label for each of the "
            f"{len(rows):,} rows, but {given}."
        )
    else:
        column = source if isinstance(source, pd.Series | pd.Categorical) else np.asarray(source)
        codes, labels = Frame({role: column}).levels(role)
        if isinstance(source, pd.Series) and data is not None:  # refuses another order
            read_numbers(pd.Series(codes, source.index), role, Frame(data))
    if len(np.unique(codes[rows.informative()])) < 2:
        raise ValueError(f"{role} gives every row that counts one label. It needs two or more.")
    return codes.astype(np.int64), labels


def read_folds(
    folds: Any, data: Any, rows: Rows, clusters: np.ndarray | None, seed: int
) -> tuple[np.ndarray, dict[int, Any]]:
    """Each row's fold, and the labels of the folds that have rows to score.

    A count of folds deals out the rows at random, or whole ``clusters`` if there are any.
    """
    live = rows.informative()
    if isinstance(folds, numbers.Integral):
        check_whole("folds", folds, 2)
        count, units = int(folds), np.arange(len(rows)) if clusters is None else clusters
        dealt = generator(seed, "folds").permutation(np.unique(units[live]))
        if count > len(dealt):
            what = "rows" if clusters is None else "clusters"
            raise ValueError(f"folds={count} is more than the {len(dealt):,} {what}. Take fewer.")
        of_unit = np.zeros(units.max() + 1, np.int64)
        of_unit[dealt] = np.arange(len(dealt)) % count
        codes, labels = of_unit[units], tuple(range(count))
    else:
        codes, labels = read_labels(folds, "folds", data, rows)
    if len(labels) > MOST_FOLDS:
        raise ValueError(
            f"folds gives {len(labels):,} folds, each a fit, and the limit is {MOST_FOLDS:,}. "
            "Take fewer, or use fit.loo() to leave out single rows."
        )
    return codes, {int(code): labels[code] for code in np.unique(codes[live])}
