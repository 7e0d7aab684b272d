"""Checked vectors and matrices from NumPy, torch, SciPy, pandas and polars."""

from __future__ import annotations

import itertools
from typing import Any, Literal

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch

from pyrocount.design.checks import listing, require, require_finite
from pyrocount.design.frames import Frame, is_frame, series_numbers
from pyrocount.design.matrix import DesignMatrix

Kind = Literal["real", "nonnegative", "positive", "count", "bound"]


def _floats(source: Any, what: str) -> Any:
    """`source` as a real NumPy or SciPy array, missing values as NaN, copied only if need be."""
    advice = "Convert it to numbers."
    if isinstance(source, torch.Tensor):
        source = source.detach().cpu()
        if source.layout != torch.strided:
            source = source.to_sparse_coo().coalesce()
            entries = source.values().double().numpy(), tuple(source.indices().numpy())
            return sp.coo_array(entries, shape=source.shape)
        source = (source.float() if source.dtype == torch.bfloat16 else source).numpy()
    elif is_frame(source):
        frame = Frame(source)
        return np.column_stack([_floats(frame.column(name), what) for name in frame.names])
    elif isinstance(source, pd.Series) or hasattr(source, "to_physical"):
        return series_numbers(source, what, advice)
    elif isinstance(source, np.ma.MaskedArray):
        source = np.ma.filled(source.astype(np.float64), np.nan)
    array = source if sp.issparse(source) else np.asarray(source)
    if array.dtype.kind in "biuf":
        return array
    return series_numbers(pd.Series(array.ravel()), what, advice).reshape(array.shape)


def read_numbers(
    source: Any, role: str, data: Any = None, *, n_rows: int | None = None, kind: Kind = "real"
) -> np.ndarray:
    """A checked float64 copy of a column or an array, one value per row.

    Args:
        source: the name of a column of `data`, an array, or one number for all rows.
        role: what errors call it, such as ``"exposure"``.
        data: the frame, or the array, whose rows the values belong to.
        n_rows: the length required, if `data` is not a frame.
        kind: which values are valid. All must be finite, but for a bound.

    Example:
        >>> read_numbers("n", "outcome", {"n": [0, 3]}, kind="count")
        array([0., 3.])
    """
    frame = Frame(data) if is_frame(data) else None
    n_rows = n_rows if frame is None else frame.n_rows
    what = role
    if isinstance(source, str):
        if frame is None:
            raise ValueError(
                f"{role}={source!r} names a column, but there is no frame. Pass an array."
            )
        what, source = f"The {role} column {source!r}", frame.column(source)
    elif frame is not None:
        check_alignment(source, frame, role)
    values = _floats(source, what)
    if values.ndim == 0 and n_rows is not None:
        values = np.broadcast_to(values, n_rows)
    if values.ndim == 0 or values.shape[1:] not in ((), (1,)):
        raise ValueError(f"{what} must have one value per row, but has shape {values.shape}.")
    values = np.array(values.toarray() if sp.issparse(values) else values, np.float64).ravel()
    if n_rows is not None and len(values) != n_rows:
        raise ValueError(
            f"{what} has {len(values):,} values, but the data has {n_rows:,} rows. "
            "Their lengths must be equal."
        )
    labelled = source if frame is None else frame
    if kind == "bound":
        advice = "Where a row has no bound, use -inf for a lower one and inf for an upper."
        require(~np.isnan(values), what, "is missing", values, advice, labelled)
        return values
    require_finite(values, what, labelled)
    advice = "Correct or remove these rows."
    if kind == "positive":
        require(values > 0, what, "is not positive", values, advice, labelled)
    elif kind != "real":
        require(values >= 0, what, "is negative", values, advice, labelled)
    if kind == "count":
        advice = "Counts are integers. For a rate, give the count and pass exposure=."
        require(values == np.rint(values), what, "is not an integer", values, advice, labelled)
    return values


def check_alignment(source: Any, frame: Frame, role: str) -> None:
    """Refuse a series with the frame's labels in another order: either pairing may be meant."""
    index = frame.index
    if index is None or not isinstance(source, pd.Series | pd.DataFrame):
        return
    if _is_reordered(source.index, index):
        raise ValueError(
            f"{role} has the data's index labels in another order. Pass {role}.loc[data.index] "
            f"to match rows by label, or {role}.to_numpy() to match them by position."
        )


def check_same_order(**sources: Any) -> None:
    """The same among series that come without a frame."""
    series = {role: x for role, x in sources.items() if isinstance(x, pd.Series)}
    for (first, a), (role, b) in itertools.combinations(series.items(), 2):
        if _is_reordered(b.index, a.index):
            raise ValueError(
                f"{role} has the index labels of {first} in another order. Pass "
                f"{role}.loc[{first}.index] to match rows by label, or arrays to match by position."
            )


def _is_reordered(index: pd.Index, other: pd.Index) -> bool:
    return len(index) == len(other) and not index.equals(other) and other.isin(index).all()


def read_matrix(source: Any) -> DesignMatrix:
    """A checked copy of a two-dimensional array; a vector is one column. Sparse stays sparse."""
    array = _floats(source, "X")
    array = array.reshape(-1, 1) if array.ndim == 1 else array
    if array.ndim != 2:
        raise ValueError(f"X must have shape (rows, columns), but has shape {array.shape}.")
    matrix = DesignMatrix.from_array(array)
    stored = matrix.dense if matrix.sparse is None else matrix.sparse.data
    if not np.isfinite(stored).all():
        if matrix.sparse is None:
            bad = np.flatnonzero(~np.isfinite(stored).all(axis=1))
            column = stored[bad[0]]
        else:
            bad = np.unique(matrix.sparse.indices[~np.isfinite(stored)])
            column = matrix.sparse[:, bad[:1]].toarray().ravel()
        others = f" (like {listing(bad[1:], len(bad) - 1)})" if len(bad) > 1 else ""
        require_finite(column, f"Column {bad[0]} of X{others}")
    return matrix
