"""Checks of the elastic net's arguments."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pyrocount.design import (
    DesignMatrix,
    DesignSpec,
    Frame,
    build_design,
    check_reference,
    check_same_order,
    is_frame,
    predictors_of,
    read_numbers,
    require,
)
from pyrocount.design.checks import check_whole
from pyrocount.penalized.problem import PathOptions, Problem
from pyrocount.penalized.unit_deviance import UnitDeviance, choose_deviance

MAX_RESULT_VALUES = 2**30
_SMALL_VALUES = 200_000
_SMALL_TOL, _LARGE_TOL = 1e-10, 4e-6


class Observations(NamedTuple):
    """Checked rows."""

    matrix: DesignMatrix
    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray

    def take(self, rows: np.ndarray) -> Observations:
        return Observations(
            self.matrix.take(rows), self.y[rows], self.weights[rows], self.offset[rows]
        )

    def problem(self, options: PathOptions, what: str = "y") -> Problem:
        """The solver's form of the rows that have weight. The matrix is used up."""
        counted = self.weights > 0
        if not self.y[counted].any():
            raise ValueError(
                f"{what} is 0 in every row that has weight, so the best log mean is minus "
                "infinity. There must be an outcome above 0."
            )
        return Problem.of(*(self if counted.all() else self.take(counted)), options)


class Grid(NamedTuple):
    """The λs that were asked for: given, or as fractions of the largest."""

    values: np.ndarray
    relative: bool


class Request(NamedTuple):
    """All but the rows of a call of `elastic_net`."""

    spec: DesignSpec
    options: PathOptions
    grid: Grid
    inputs: dict[str, str | None]  # of offset and exposure, those given: a column, or None


def read_request(
    X: Any,
    y: Any,
    family: str,
    l1_ratio: float,
    offset: Any,
    exposure: Any,
    weights: Any,
    lambdas: Any,
    n_lambdas: int,
    lambda_min_ratio: float | None,
    penalty_factor: Any,
    lower: Any,
    upper: Any,
    intercept: bool,
    standardize: bool,
    power: float | None,
    concentration: float | None,
    reference: Mapping[str, Any] | None,
    tol: float | None,
    max_iter: int,
) -> tuple[Observations, Request]:
    """Check the arguments of `elastic_net`."""
    loss = choose_deviance(family, power, concentration)
    _check_range("l1_ratio", l1_ratio, 0, 1, closed=True)
    check_whole("max_iter", max_iter, 1)
    if not isinstance(intercept, bool | np.bool_):
        raise TypeError(f"intercept must be True or False, not {intercept!r}.")
    given = {"offset": offset, "exposure": exposure}
    spec, sample = _read_sample(X, y, given, weights, loss, reference)
    if tol is None:
        A = sample.matrix.arrays
        size = A.dense.size + A.sparse_values.size + A.codes.size
        tol = _SMALL_TOL if size <= _SMALL_VALUES else _LARGE_TOL
    _check_range("tol", tol, 0, 1)
    factors = _read_penalty_factor(penalty_factor, spec)
    options = PathOptions(
        loss,
        float(l1_ratio),
        factors,
        _read_bound("lower", lower, -1, spec),
        _read_bound("upper", upper, 1, spec),
        bool(intercept),
        bool(standardize),
        float(tol),
        int(max_iter),
    )
    grid = _read_grid(lambdas, n_lambdas, lambda_min_ratio, sample.matrix.shape)
    inputs = {role: x if isinstance(x, str) else None for role, x in given.items() if x is not None}
    return sample, Request(spec, options, grid, inputs)


def _read_sample(
    X: Any,
    y: Any,
    given: dict[str, Any],
    weights: Any,
    loss: UnitDeviance,
    reference: Mapping[str, Any] | None,
) -> tuple[DesignSpec, Observations]:
    design = build_design(None, predictors_of(X, y, *given.values(), weights), reference=reference)
    check_reference(reference, [design.spec])
    n_rows, n_columns = design.matrix.shape
    if n_columns == 0:
        raise ValueError("X has no columns. Give at least one predictor.")
    check_same_order(y=y, weights=weights, **given)
    y = read_numbers(y, "y", X, n_rows=n_rows, kind="nonnegative")
    offset, exposure = read_scales(X, n_rows, **given)
    weights = 1.0 if weights is None else weights
    weights = read_numbers(weights, "weights", X, n_rows=n_rows, kind="nonnegative")
    if not weights.any():
        raise ValueError("weights is 0 in every row. Give some rows a positive weight.")
    frame, exposed = Frame(X) if is_frame(X) else None, exposure > 0
    if loss.needs_positive:
        advice = 'For outcomes with zeros use family="tweedie", with a power below 2.'
        require((y > 0) | ~exposed, "y", "is not positive", y, advice, frame)
    if given["exposure"] is not None:
        problem = "is above zero where the exposure is 0"
        require(exposed | (y == 0), "y", problem, y, "Correct these rows.", frame)
        if np.array_equal(exposure, weights) and not np.isin(weights, (0, 1)).all():
            raise ValueError(
                "One column is both exposure and weights, which would count it twice. For totals "
                "pass only exposure=; for amounts per unit, only weights=."
            )
        log_exposure = np.log(np.where(exposed, exposure, 1.0))
        offset = offset + log_exposure
        weights = weights * exposed * loss.exposure_weights(log_exposure)
    return design.spec, Observations(design.matrix, y, weights, offset)


def read_scales(X: Any, n_rows: int, offset: Any, exposure: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each row's offset and exposure: 0 and 1 where none is given."""
    offset, exposure = 0.0 if offset is None else offset, 1.0 if exposure is None else exposure
    return (
        read_numbers(offset, "offset", X, n_rows=n_rows),
        read_numbers(exposure, "exposure", X, n_rows=n_rows, kind="nonnegative"),
    )


def _by_column(argument: str, given: Any, default: float, spec: DesignSpec) -> np.ndarray:
    """One value per column, from a number, an array, or a dict by column or factor."""
    values = np.full(spec.n_columns, default)
    if hasattr(given, "items") and list(given.keys()) != list(range(spec.n_columns)):
        columns: dict[str, Any] = {label: at for at, label in enumerate(spec.labels)}
        columns |= {term.label: term.columns for term in spec.terms}
        for name, value in given.items():
            if str(name) not in columns:
                raise ValueError(f"{argument} names {name!r}, which is not a column of X.")
            values[columns[str(name)]] = _as_numbers(argument, value)
    elif given is not None:
        given = _as_numbers(argument, list(given.values()) if isinstance(given, Mapping) else given)
        if given.shape not in ((), values.shape):
            raise ValueError(
                f"{argument} has shape {given.shape}, but X has {spec.n_columns:,} columns "
                "once its factors are expanded. Give one value for each, or a dict by name."
            )
        values[:] = given
    return values


def _as_numbers(argument: str, given: Any) -> np.ndarray:
    try:
        return np.asarray(given, np.float64)
    except (TypeError, ValueError):
        raise TypeError(f"{argument} must hold numbers, got {given!r}.") from None


def _read_bound(argument: str, given: Any, sign: int, spec: DesignSpec) -> np.ndarray:
    bounds = _by_column(argument, given, sign * np.inf, spec)
    if len(wrong := np.flatnonzero(~(sign * bounds >= 0))):
        raise ValueError(
            f"{argument} must be 0 or {'more' if sign > 0 else 'less'}, since a path starts with "
            f"every coefficient at 0, but is {bounds[wrong[0]]:g} for {spec.labels[wrong[0]]}. "
            "To impose an effect, put it in offset=."
        )
    return bounds


def _read_penalty_factor(given: Any, spec: DesignSpec) -> np.ndarray:
    """One factor per column, rescaled as glmnet does; infinity leaves a column out."""
    factors = _by_column("penalty_factor", given, 1.0, spec)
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
