"""The default prior of the fixed terms, as coefficients = basis · z for a standard normal z.

It is stated for what the terms add to the linear predictor, not for their coefficients:

- The cells of a set of factors are exchangeable.
- Each numeric column is taken less what the levels and the earlier columns explain of it.
- Rows count by their outcome, which is where the information lies. With those weights the true
  linear predictor has a spread near 1, however skewed the columns and steep their effects.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular
from scipy.sparse.linalg import cg

from pyrocount.design import DesignMatrix, DesignSpec
from pyrocount.design.gather import Gather, total
from pyrocount.terms import overlap
from pyrocount.terms.cells import CONSTANT, NO_FACTORS, Factors, Table, cell_effects
from pyrocount.terms.priors import RowWeights

EFFECT_SD = 2.5

_RIDGE = 0.01  # of an average row's weight: it settles what levels explain where they hold no rows


class DefaultPrior(NamedTuple):
    """The prior of the coefficients, apart from the level of the linear predictor.

    Attributes:
        basis: Takes z to the coefficients.
        center: The columns' weighted means, where the prior of that level holds.
        constant: In a model with no intercept, the coefficients that add 1 to every row, or zeros.
        is_whitened: False if the numeric columns were too many to compare.
    """

    basis: sparse.csc_array
    center: np.ndarray
    constant: np.ndarray
    is_whitened: bool


class _Numerics(NamedTuple):
    """The numeric columns: weighted moments, and the scales that stand in for a weighted sd."""

    mean: np.ndarray
    covariance: np.ndarray  # or only the variances
    rounding: np.ndarray  # a variance that cannot be told from 0
    scale: np.ndarray
    is_binary: np.ndarray


def default_prior(
    spec: DesignSpec, matrix: DesignMatrix, rows: RowWeights, ranges: overlap.ColumnRanges
) -> DefaultPrior:
    tables, coding = cell_effects(spec)
    plain, gather = tables[NO_FACTORS], rows.gather
    has_level = plain.numerics[0] == CONSTANT
    to_numeric = coding[:, plain.effects[0, int(has_level) :]]
    count = to_numeric.shape[1]
    weights, n_rows = rows.outcomes, rows.positives
    if n_rows <= count:  # too few outcomes above zero to measure the columns by
        weights, n_rows = rows.repeats, total(gather, rows.repeats.sum())
    center, variance = overlap.moments(matrix, weights, gather)
    numerics = _study(matrix, to_numeric[1:], center, variance, ranges)

    is_whitened = count + len(tables) <= overlap.DENSE_LIMIT or count < 2
    levels = _levels(tables)
    explained, within = np.empty((len(levels), 0)), numerics.covariance
    if is_whitened and 0 < count < n_rows and count + len(tables) > 2:
        covariance, explained, within = _compare(
            matrix, coding, to_numeric, levels, center, weights, _RIDGE / n_rows, gather
        )
        numerics = numerics._replace(covariance=covariance)

    entries = [(levels, levels, np.full(len(levels), EFFECT_SD))]
    for factors, table in tables.items():
        is_centered = table.numerics[0] == CONSTANT
        chosen, slopes = table.numerics[int(is_centered) :], table.effects[:, int(is_centered) :]
        if not len(chosen):
            continue
        covariance = numerics.covariance if factors else within
        root = _root(numerics._replace(covariance=covariance), chosen, is_centered)
        entries.append(_blocks(slopes, slopes, root))
        if is_centered:
            entries.append(
                _blocks(table.effects[:, :1], slopes, -numerics.mean[None, chosen] @ root)
            )
        if not factors and explained.size:
            entries.append(_blocks(levels[None], slopes, -explained @ root))
    i, j, values = (np.concatenate(column) for column in zip(*entries, strict=True))
    effects = sparse.csc_array((values, (i, j)), shape=(coding.shape[1],) * 2)
    basis = (coding[1:] @ effects).tocsc()
    constant = coding[1:, :1].toarray()[:, 0] * has_level
    return DefaultPrior(basis[:, np.diff(basis.indptr) > 0], center, constant, is_whitened)


def _levels(tables: dict[Factors, Table]) -> np.ndarray:
    """The effects that are a cell's level, not a slope."""
    found = [t.effects[:, 0] for f, t in tables.items() if f and t.numerics[0] == CONSTANT]
    return np.concatenate([np.arange(0), *found])


def _study(
    matrix: DesignMatrix,
    to_numeric: sparse.csc_array,
    center: np.ndarray,
    variance: np.ndarray,
    ranges: overlap.ColumnRanges,
) -> _Numerics:
    """A numeric column that occurs only within a factor is the sum of its levels' columns."""

    def summed(mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        whole = mean @ to_numeric
        return whole, np.maximum(variance @ to_numeric + (mean**2 @ to_numeric - whole**2), 0)

    first = to_numeric.indices[to_numeric.indptr[:-1]]
    ends = ranges.low[first], ranges.high[first]
    scale, is_binary = overlap.ColumnRanges(*summed(ranges.mean, ranges.variance), *ends).scales()
    mean, spread = summed(center, variance)
    rounding = overlap.DEPENDENT * 10 * (spread + mean**2 * ~np.isin(first, matrix.dense_columns))
    return _Numerics(mean, spread, rounding, scale, is_binary)


def _compare(
    matrix: DesignMatrix,
    coding: sparse.csc_array,
    to_numeric: sparse.csc_array,
    levels: np.ndarray,
    center: np.ndarray,
    weights: np.ndarray,
    ridge: float,
    gather: Gather,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The numeric columns' covariance, their regression on the levels, and what that leaves."""
    products = overlap.second_moments(matrix, weights, center, gather)
    unshifted = center.copy()
    unshifted[matrix.dense_columns] = 0
    centered = sparse.vstack([-unshifted[None] @ to_numeric[1:], to_numeric[1:]], format="csc")
    with_numeric = (products @ centered).toarray()
    covariance, cross = centered.T @ with_numeric, coding[:, levels].T @ with_numeric
    if not len(levels):
        return covariance, cross, covariance
    gram = coding[:, levels].T @ products @ coding[:, levels]
    gram = gram + ridge * sparse.eye_array(len(levels))
    jacobi = sparse.diags_array(1 / gram.diagonal())
    explained = np.column_stack([cg(gram, b, rtol=1e-10, M=jacobi)[0] for b in cross.T])
    gained = cross.T @ explained
    return covariance, explained, covariance - gained - gained.T + explained.T @ (gram @ explained)


def _root(numerics: _Numerics, chosen: np.ndarray, is_centered: bool) -> sparse.coo_array:
    """From z to the slopes of the chosen columns, by Gram-Schmidt in the order of the formula.

    Columns with two values go first and count as factors. A column that adds nothing on the
    weighted rows, as under separation, is scaled by all rows and left out of the later ones.
    """
    mean, covariance, rounding, scale, is_binary = numerics
    order = np.argsort(~is_binary[chosen], kind="stable")
    at = chosen[order]
    offset = np.zeros(len(at)) if is_centered else mean[at]
    noise = rounding[at] + overlap.DEPENDENT * offset**2
    if covariance.ndim == 1:
        variance = covariance[at] + offset**2
    else:
        products = covariance[np.ix_(at, at)] + np.outer(offset, offset)
        upper, variance = np.eye(len(at)), np.zeros(len(at))
        for j in range(len(at)):
            row = products[j, j:] - (upper[:j, j] * variance[:j]) @ upper[:j, j:]
            if row[0] > noise[j]:
                variance[j], upper[j, j:] = row[0], row / row[0]
    spread = np.sqrt(np.where(variance > noise, variance, scale[at] ** 2))
    sd = EFFECT_SD / np.where(is_binary[at], scale[at] / np.sqrt(2), spread)
    if covariance.ndim == 1:
        return sparse.coo_array((sd, (order, order)))
    back = order.argsort()
    return sparse.coo_array(solve_triangular(upper, np.diag(sd))[np.ix_(back, back)])


def _blocks(
    rows: np.ndarray, columns: np.ndarray, block: np.ndarray | sparse.sparray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The entries of one block for each row of ``rows`` and ``columns``."""
    block = sparse.coo_array(block)
    values = np.tile(block.data, len(rows))
    return rows[:, block.row].ravel(), columns[:, block.col].ravel(), values
