"""Checks of the elastic net's arguments."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pyrocount.design import (
    DesignMatrix,
    DesignSpec,
    build_design,
    check_reference,
    check_same_order,
    predictors_of,
    read_numbers,
)
from pyrocount.design.checks import check_whole
from pyrocount.penalized.loss import Loss, choose_loss
from pyrocount.penalized.problem import Problem, Settings

MAX_RESULT_VALUES = 2**30
_SMALL_VALUES = 200_000
_SMALL_TOL, _LARGE_TOL = 1e-10, 4e-6


class Sample(NamedTuple):
    """Checked rows."""

    matrix: DesignMatrix
    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray

    def take(self, rows: np.ndarray) -> Sample:
        return Sample(self.matrix.take(rows), self.y[rows], self.weights[rows], self.offset[rows])

    def problem(self, settings: Settings, what: str = "y") -> Problem:
        """The solver's form of the rows that have weight. The matrix is used up."""
        counted = self.weights > 0
        if not self.y[counted].any():
            raise ValueError(
                f"{what} is 0 in every row that has weight, so the best log mean is minus "
                "infinity. There must be an outcome above 0."
            )
        return Problem.of(*(self if counted.all() else self.take(counted)), settings)


class Grid(NamedTuple):
    """The λs that were asked for: given, or as fractions of the largest."""

    values: np.ndarray
    relative: bool


class Request(NamedTuple):
    """All but the rows of a call of `elastic_net`."""

    spec: DesignSpec
    settings: Settings
    grid: Grid
    uses_offset: bool
    offset_column: str | None


def read_request(
    X: Any,
    y: Any,
    family: str,
    l1_ratio: float,
    offset: Any,
    weights: Any,
    lambdas: Any,
    n_lambdas: int,
    lambda_min_ratio: float | None,
    penalty_factor: Any,
    standardize: bool,
    power: float | None,
    concentration: float | None,
    reference: Mapping[str, Any] | None,
    tol: float | None,
    max_iter: int,
) -> tuple[Sample, Request]:
    """Check the arguments of `elastic_net`."""
    loss = choose_loss(family, power, concentration)
    _check_range("l1_ratio", l1_ratio, 0, 1, closed=True)
    check_whole("max_iter", max_iter, 1)
    spec, sample = _read_sample(X, y, offset, weights, loss, reference)
    if tol is None:
        A = sample.matrix.arrays
        size = A.dense.size + A.sparse_values.size + A.codes.size
        tol = _SMALL_TOL if size <= _SMALL_VALUES else _LARGE_TOL
    _check_range("tol", tol, 0, 1)
    factors = _read_penalty_factor(penalty_factor, spec)
    settings = Settings(
        loss, float(l1_ratio), factors, bool(standardize), float(tol), int(max_iter)
    )
    grid = _read_grid(lambdas, n_lambdas, lambda_min_ratio, sample.matrix.shape)
    offset_column = offset if isinstance(offset, str) else None
    return sample, Request(spec, settings, grid, offset is not None, offset_column)


def _read_sample(
    X: Any, y: Any, offset: Any, weights: Any, loss: Loss, reference: Mapping[str, Any] | None
) -> tuple[DesignSpec, Sample]:
    design = build_design(None, predictors_of(X, y, offset, weights), reference=reference)
    check_reference(reference, [design.spec])
    n_rows, n_columns = design.matrix.shape
    if n_columns == 0:
        raise ValueError("X has no columns. Give at least one predictor.")
    check_same_order(y=y, offset=offset, weights=weights)
    y = read_numbers(
        y, "y", X, n_rows=n_rows, kind="positive" if loss.needs_positive else "nonnegative"
    )
    offset = read_numbers(0.0 if offset is None else offset, "offset", X, n_rows=n_rows)
    weights = 1.0 if weights is None else weights
    weights = read_numbers(weights, "weights", X, n_rows=n_rows, kind="nonnegative")
    if not weights.any():
        raise ValueError("weights is 0 in every row. Give some rows a positive weight.")
    return design.spec, Sample(design.matrix, y, weights, offset)


def _read_penalty_factor(given: Any, spec: DesignSpec) -> np.ndarray:
    """One factor per column, rescaled as glmnet does; infinity leaves a column out."""
    factors = np.ones(spec.n_columns)
    if hasattr(given, "items"):
        columns: dict[str, Any] = {label: at for at, label in enumerate(spec.labels)}
        columns |= {term.label: term.columns for term in spec.terms}
        items = dict(given.items())
        if list(items) == list(range(spec.n_columns)):
            return _read_penalty_factor(list(items.values()), spec)
        for name, value in items.items():
            if str(name) not in columns:
                raise ValueError(f"penalty_factor names {name!r}, which is not a column of X.")
            factors[columns[str(name)]] = value
    elif given is not None:
        factors = np.asarray(given, np.float64)
        if factors.shape != (spec.n_columns,):
            raise ValueError(
                f"penalty_factor has shape {factors.shape}, but X has {spec.n_columns:,} columns "
                "once its factors are expanded. Give one value for each, or a dict by name."
            )
    if not (factors >= 0).all():
        raise ValueError(f"penalty_factor must be 0 or more, got {factors[~(factors >= 0)][0]}.")
    mean = np.where(np.isinf(factors), 1.0, factors).mean()
    if mean == 0:
        raise ValueError("penalty_factor is 0 for every column. For no penalty, pass lambdas=[0].")
    return factors / mean


def _read_grid(lambdas: Any, n_lambdas: int, ratio: float | None, shape: tuple[int, int]) -> Grid:
    if lambdas is not None:
        values = np.sort(read_lambdas(lambdas, "lambdas").ravel())[::-1].copy()
        check_size(len(values), shape[1], "Use fewer lambdas.")
        return Grid(values, relative=False)
    check_whole("n_lambdas", n_lambdas, 1)
    check_size(n_lambdas, shape[1], "Lower n_lambdas.")
    ratio = (1e-2 if shape[0] < shape[1] else 1e-4) if ratio is None else ratio
    _check_range("lambda_min_ratio", ratio, 0, 1)
    return Grid(np.geomspace(1, ratio, n_lambdas), relative=True)


def read_lambdas(given: Any, name: str) -> np.ndarray:
    """A number or a vector, as an array of the same shape."""
    try:
        values = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if values.ndim > 1 or values.size == 0 or not ((values >= 0) & (values < np.inf)).all():
        raise ValueError(f"{name} must be one or more finite numbers, 0 or more, got {given!r}.")
    return values


def check_size(rows: int, columns: int, advice: str) -> None:
    if rows * columns > MAX_RESULT_VALUES:
        raise ValueError(
            f"The result would hold {rows:,} × {columns:,} numbers ({rows * columns / 2**27:,.0f} "
            f"GiB); the limit is {MAX_RESULT_VALUES // 2**27} GiB. {advice}"
        )


def _check_range(name: str, value: Any, low: float, high: float, closed: bool = False) -> None:
    is_number = isinstance(value, numbers.Real)
    if not (is_number and (low < value < high or (closed and value in (low, high)))):
        ends = f"from {low} to {high}" if closed else f"above {low} and below {high}"
        raise ValueError(f"{name} must be a number {ends}, got {value!r}.")
