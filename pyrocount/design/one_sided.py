"""Numeric columns that separate the zeros from the outcomes above zero."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

_FIRST_ROWS = 64


def separating_columns(X: Any, positive: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns that are at one end of their range in all the `positive` rows, and those ends.

    The likelihood of such a column's coefficient rises for ever in one direction.

    Args:
        X: (row, column), a NumPy or SciPy sparse array.
        positive: the positions of the rows whose outcome is above zero; at least one.

    Example:
        >>> separating_columns(np.array([[1, 0], [2, 0], [3, 1]]), np.array([0, 1]))
        (array([1]), array([0]))
    """
    low, high = _span(X[positive[:_FIRST_ROWS]])  # these few rows rule out most columns
    (columns,) = np.nonzero(low == high)
    if not len(columns):
        return columns, low[columns]
    X = X[:, columns]
    (low, high), (lowest, highest) = _span(X[positive]), _span(X)
    separates = (low == high) & ((low == lowest) != (high == highest))
    return columns[separates], low[separates]


def _span(X: Any) -> tuple[np.ndarray, np.ndarray]:
    low, high = X.min(axis=0), X.max(axis=0)
    return (low.toarray().ravel(), high.toarray().ravel()) if sp.issparse(X) else (low, high)
