"""Where a predictor's columns lie, how they overlap, and so how wide their priors must be."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, solve_triangular
from scipy.sparse.csgraph import connected_components

from pyrocount.design import Design, DesignMatrix, DesignSpec
from pyrocount.design.checks import listing
from pyrocount.design.gather import Gather, total
from pyrocount.design.terms import Term
from pyrocount.kernels.threads import on_threads
from pyrocount.models.rows import cuts

LARGE_TERM = 100
"""A factor with more columns than this is left uncentred, which keeps its Hessian diagonal."""

_GRAM_LIMIT = 1500
_BATCH_COLUMNS = 300
_USUAL_ROOT_VIF = 3.0
_MOST_OVERLAP = 1e3  # columns that differ only by rounding must not make the Hessian singular
_DEPENDENT = 1e-13  # the share of a column's variance left unexplained by the others


@dataclass
class Columns:
    """One predictor's columns.

    Attributes:
        center: Where the intercept's prior applies: the mean, or 0 in a large factor.
        scale: The standard deviation; for a column with two values, their distance.
        inflation: How much wider its prior must be, because it must offset other columns.
        intercept_inflation: The same for the intercept, because of slopes that are not centred.
        absorbs_intercept: Whether it is one of a full set of dummies, in a model with no intercept.
        all_compared: False if the columns are too many for every inflation to be found.
        notes: Which columns are constant or collinear.
    """

    center: np.ndarray
    scale: np.ndarray
    inflation: np.ndarray
    intercept_inflation: float
    absorbs_intercept: np.ndarray
    all_compared: bool
    notes: list[str]


def study_columns(design: Design, repeats: np.ndarray, gather: Gather) -> Columns:
    """Each row counts ``repeats`` times."""
    spec, matrix = design.spec, design.matrix
    mean, variance = _moments(matrix, repeats, gather)
    lows, highs = zip(*gather(_ranges(matrix)), strict=True)
    low, high = np.min(lows, 0), np.max(highs, 0)
    # Only a column with two values reaches the Bhatia-Davis bound on its variance.
    two_values = np.isclose(variance, (high - mean) * (mean - low), rtol=1e-9, atol=0)
    scale = np.where(two_values, high - low, np.sqrt(variance))
    constant = variance == 0
    scale[constant] = np.where(mean == 0, 1.0, abs(mean))[constant]

    small, absorbs = np.ones(len(mean), bool), np.zeros(len(mean), bool)
    for term in () if spec.is_array else spec.terms:
        small[term.columns] = len(term.columns) <= LARGE_TERM or not term.factors
        full = term.factors and not term.numeric and (term.table >= 0).all()
        absorbs[term.columns] = bool(full) and not spec.intercept
    if small.sum() > _GRAM_LIMIT:  # then leave out every factor
        small[:] = False
        small[matrix.dense_columns] = len(matrix.dense) <= _GRAM_LIMIT
    plain = np.concatenate([matrix.dense_columns, matrix.sparse_columns])
    all_compared = bool(small[plain].all())
    center = np.where(small, mean, 0.0)
    center[matrix.dense_columns] = mean[matrix.dense_columns]
    if not spec.intercept:
        center[:] = 0

    notes, inflation = [], np.ones(len(mean))
    if (unused := np.flatnonzero(constant & (spec.intercept | (mean == 0)))).size:
        labels = listing((spec.labels[j] for j in unused), len(unused), shown=10)
        notes.append(f"These columns are constant, so only the prior speaks for them: {labels}.")
        small[unused] = False
    n_rows, correlation = total(gather, len(repeats)), None
    if 1 < len(chosen := np.flatnonzero(small)) < n_rows:
        correlation = _correlation(matrix, repeats, chosen, center, gather)
        notes += _collinear(correlation, [spec.labels[j] for j in chosen])
    for related in _related(spec):
        for batch in _batches(related):
            members = np.setdiff1d(batch, unused)
            if correlation is not None and small[members].all():
                at = chosen.searchsorted(members)
                own = correlation[np.ix_(at, at)]
            elif 1 < len(members) <= _GRAM_LIMIT:
                own = _correlation(matrix, repeats, members, mean * spec.intercept, gather)
            else:
                all_compared &= len(members) <= 1
                continue
            inflation[members] = np.maximum(inflation[members], _root_vif(own))
    if correlation is not None:
        inflation[chosen] = np.maximum(inflation[chosen], _overlap(spec, correlation, chosen))
    # The intercept, or what stands for it, applies where uncentred slopes are 0: in the year 0.
    slopes = ~constant & (center == 0) & np.isin(np.arange(len(mean)), _numeric_columns(spec))
    distance = 0.0 if spec.formula is None else np.linalg.norm((mean / scale * inflation)[slopes])
    if not spec.intercept:
        levels = absorbs | (constant & (mean != 0))
        inflation[levels] = np.hypot(inflation[levels], distance)
    return Columns(
        center, scale, inflation, float(np.hypot(1, distance)), absorbs, all_compared, notes
    )


def _moments(
    matrix: DesignMatrix, repeats: np.ndarray, gather: Gather
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and variance. Measured from one shard's mean, a constant stays exact."""
    parts = gather((repeats.sum(), *matrix.moments(repeats)))
    whole, origin = sum(weight for weight, _, _ in parts), parts[0][1]
    mean = origin + sum(weight / whole * (own - origin) for weight, own, _ in parts)
    spreads = [weight / whole * (spread + (own - mean) ** 2) for weight, own, spread in parts]
    return mean, np.sum(spreads, axis=0)


def _ranges(matrix: DesignMatrix) -> tuple[np.ndarray, np.ndarray]:
    """Each column's extremes; 0 and 1 for those of a factor."""
    low, high = np.zeros(matrix.shape[1]), np.ones(matrix.shape[1])
    low[matrix.dense_columns], high[matrix.dense_columns] = matrix.dense.min(1), matrix.dense.max(1)
    if matrix.sparse is not None:
        low[matrix.sparse_columns] = matrix.sparse.min(0).toarray().ravel()
        high[matrix.sparse_columns] = matrix.sparse.max(0).toarray().ravel()
    return low, high


def _correlation(
    matrix: DesignMatrix,
    repeats: np.ndarray,
    chosen: np.ndarray,
    center: np.ndarray,
    gather: Gather,
) -> np.ndarray:
    """The cosines between the chosen columns, each less its centre."""
    shift = np.zeros(matrix.shape[1])
    shift[matrix.dense_columns] = center[matrix.dense_columns]

    def gram_of(cut: slice) -> np.ndarray:
        piece = matrix.take(cut).select(chosen).centered(shift[chosen], overwrite=True)[0]
        return piece.gram(repeats[cut])

    gram, rest = sum(on_threads(gram_of, cuts(*matrix.shape))), (center - shift)[chosen]
    gram = total(gather, gram) - total(gather, repeats.sum()) * np.outer(rest, rest)
    length = np.sqrt(np.maximum(gram.diagonal(), np.finfo(float).tiny))
    return gram / length / length[:, None]


def _collinear(correlation: np.ndarray, labels: list[str]) -> list[str]:
    factor, pivots, rank, _ = lapack.dpstrf(correlation, tol=_DEPENDENT * len(labels))
    if rank == len(labels):
        return []
    order = pivots - 1
    mixtures = solve_triangular(factor[:rank, :rank], factor[:rank, rank:])
    sets = []
    for column, mixture in list(zip(order[rank:], mixtures.T, strict=True))[:5]:
        members = sorted([column, *order[:rank][abs(mixture) > 1e-6]])
        sets.append(listing((labels[j] for j in members), len(members), shown=10))
    more = f" (and {len(labels) - rank - len(sets)} more sets)" if len(labels) - rank > 5 else ""
    return [
        f"These columns are collinear, so only the prior tells their coefficients apart: "
        f"{'; '.join(sets)}{more}. Drop one of each set."
    ]


def _numeric_columns(spec: DesignSpec) -> list[int]:
    if spec.is_array:  # spares a term for each column
        return list(range(spec.n_columns))
    return [j for term in spec.terms if term.numeric for j in term.columns]


def _related(spec: DesignSpec) -> Iterator[list[Term]]:
    """Each set of terms that share a numeric variable.

    In ``year * area``, ``year:area`` or ``year + I(year**2)``, modest effects need huge
    coefficients that nearly cancel. A prior on the scale of each column alone would forbid them.
    """
    terms = [] if spec.formula is None else [term for term in spec.terms if term.columns]
    uses = Counter(column for term in terms for column in term.data_columns)
    terms = [
        term
        for term in terms
        if (term.factors and term.numeric)
        or any(node.kind == "poly" for node in term.nodes)
        or any(uses[column] > 1 for column in term.data_columns)
    ]
    if not terms:
        return
    shared = [[bool(set(a.data_columns) & set(b.data_columns)) for b in terms] for a in terms]
    count, component = connected_components(np.array(shared))
    for label in range(count):
        related = [term for term, at in zip(terms, component, strict=True) if at == label]
        if any(term.numeric for term in related):
            yield related


def _batches(terms: list[Term]) -> Iterator[list[int]]:
    """The terms' columns; if they are too many, those of a few levels of a factor at a time.

    Columns of different levels share no rows, so they cannot cancel each other.
    """
    columns = [j for term in terms for j in term.columns]
    widest = max(terms, key=lambda term: len(term.columns))
    if len(columns) <= _GRAM_LIMIT or not widest.factors:
        yield columns
        return
    factor, common = widest.factors[np.argmax(widest.table.shape)], list[int]()
    by_level = defaultdict(list)
    for term in terms:
        if factor not in term.factors:
            common += term.columns
            continue
        for j, cell in zip(term.columns, term.cells, strict=True):
            by_level[cell[term.factors.index(factor)]].append(j)
    levels, step = list(by_level.values()), max(_BATCH_COLUMNS * len(by_level) // len(columns), 1)
    for start in range(0, len(levels), step):
        yield common + [j for level in levels[start : start + step] for j in level]


def _overlap(spec: DesignSpec, correlation: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The widening for any strongly correlated columns, such as a start and an end date.

    The overlap of levels with other levels does not count: it only means that a base is rare.
    """
    root = _root_vif(correlation)
    if root.max() > _USUAL_ROOT_VIF and (levels := ~np.isin(chosen, _numeric_columns(spec))).any():
        root[levels] /= _root_vif(correlation[np.ix_(levels, levels)])
    return np.minimum(root / _USUAL_ROOT_VIF, _MOST_OVERLAP)


def _root_vif(correlation: np.ndarray) -> np.ndarray:
    inverse = np.linalg.pinv(correlation, rcond=_DEPENDENT, hermitian=True)
    return np.sqrt(np.maximum(inverse.diagonal(), 1))
