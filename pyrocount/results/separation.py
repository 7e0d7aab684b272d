"""Separation: a level, or one side of a column, whose outcomes are all zero.

A sparse level is often all zero by chance, and its wide interval says so. A set of rows is reported
only if its zeros would be a surprise even at the lowest rate among the term's other rows.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch

from pyrocount.design import DesignMatrix, DesignSpec, FixedTerm, Frame
from pyrocount.design.one_sided import separating_columns
from pyrocount.glm import ModelSpec, Rows
from pyrocount.results.sandwich import Estimate, Values

_MOST_TERMS = 5  # of each kind; each costs a pass over the rows


class Split(NamedTuple):
    """The rows by the cells of a term, of which some have only zeros."""

    term: FixedTerm
    cells: np.ndarray
    describe: Callable[[int], str]


def separation_problems(
    spec: ModelSpec, rows: Rows, frame: pd.DataFrame | None, draws: Values, evidence: float
) -> list[str]:
    """One message for each term of the mean that is separated with odds of ``evidence`` to 1."""
    design, live = spec.design, rows.informative()
    positive = live & (cast(np.ndarray, rows.y) > 0)
    if not design.n_columns or not 0 < positive.sum() < live.sum():
        return []
    matrix = rows.predictors["mean"].matrices["coef"]
    splits = itertools.chain(
        itertools.islice(_by_level(design, matrix, frame, live, positive), _MOST_TERMS),
        itertools.islice(_by_value(design, matrix, live, positive), _MOST_TERMS),
    )
    problems, reported = [], np.zeros(len(rows), bool)
    for split in splits:
        surprise = _surprise(spec, rows, draws, split, live, positive)
        separated = surprise > np.log(evidence * design.n_columns)
        inside = separated[split.cells] & live
        if (inside & ~reported).any():  # an interaction repeats the empty levels of its factors
            reported |= inside
            where = [split.describe(cell) for cell in np.flatnonzero(separated).tolist()]
            more = f" and {len(where) - 3:,} more" * (len(where) > 3)
            problems.append(
                f"Separation in {split.term.label}: the outcome is 0 in all {inside.sum():,} rows "
                f"where {', or '.join(where[:3])}{more}. The data show that the rate there is low, "
                "but only the prior bounds how low, so the term's estimate and one end of its "
                "interval come from the prior. Merge these rows with others, or choose that prior "
                "in priors=."
            )
    return problems


def _by_level(
    design: DesignSpec,
    matrix: DesignMatrix,
    frame: pd.DataFrame | None,
    live: np.ndarray,
    positive: np.ndarray,
) -> Iterator[Split]:
    if not design.factors:
        return
    counts, data = matrix.rmatvec(positive), Frame(frame)
    for term in design.terms:
        if term.numeric or not term.columns:
            continue
        coded = counts[term.columns.start : term.columns.stop]
        uncoded = term.table.size - len(coded)
        if coded.all() and (not uncoded or (uncoded == 1 and coded.sum() < positive.sum())):
            continue
        codes, levels = zip(*map(data.levels, term.factors), strict=True)
        shape = [len(x) for x in levels]
        cells = np.asarray(np.ravel_multi_index(codes, shape))
        if ((np.bincount(cells, live) > 0) & (np.bincount(cells, positive) == 0)).any():

            def describe(cell: int, term: FixedTerm = term, levels: tuple = levels) -> str:
                at = np.unravel_index(cell, [len(x) for x in levels])
                parts = zip(term.factors, levels, at, strict=True)
                return " and ".join(f"{name} is {known[i]!r}" for name, known, i in parts)

            yield Split(term, cells, describe)


def _by_value(
    design: DesignSpec, matrix: DesignMatrix, live: np.ndarray, positive: np.ndarray
) -> Iterator[Split]:
    parts: list[Any] = [matrix.dense.T, matrix.sparse]
    for X, positions in zip(parts, (matrix.dense_columns, matrix.sparse_columns), strict=True):
        if not len(positions):
            continue
        columns, ends = separating_columns(
            X if live.all() else X[live], np.flatnonzero(positive[live])
        )
        sizes = (X[:, columns] != 0).sum(0)  # the commonest dummies go first
        for at in np.argsort(-sizes, kind="stable"):
            x, column = X[:, [columns[at]]], positions[columns[at]]
            cells = (x.toarray() if sp.issparse(x) else x)[:, 0] != ends[at]
            term = next(term for term in design.terms if column in term.columns)
            text = f"{design.labels[column]} is not {ends[at]:g}"
            yield Split(term, cells.astype(np.intp), ["", text].__getitem__)


def _surprise(
    spec: ModelSpec, rows: Rows, draws: Values, split: Split, live: np.ndarray, positive: np.ndarray
) -> np.ndarray:
    """By cell: −log P(only zeros), at the lowest rate of any cell that has other outcomes."""
    values = {name: np.median(x, -1, keepdims=True) for name, x in draws.items()}
    for term in spec.design.terms:
        if term is split.term or set(term.data_columns) & set(split.term.data_columns):
            values["coef"][term.columns.start : term.columns.stop] = 0.0
    rest, cells = Estimate.at(spec, rows, values), split.cells
    repeats = rest.repeats() * live
    events = np.bincount(cells, repeats * positive)
    observed = np.bincount(cells, repeats * rest.y.numpy())
    expected = np.bincount(cells, repeats * rest.outcome().distribution.mean.numpy())
    lowest = np.argmin(np.where(events > 0, observed / expected, np.inf))
    level = np.log(observed[lowest] / expected[lowest])
    if not np.isfinite(level):
        return np.zeros(len(events))
    distribution = rest.outcome(mean=rest.linear["mean"] + level).distribution
    log_prob = distribution.log_prob(torch.zeros_like(rest.y)).numpy()
    missing = np.where(events > 0, 0.0, -np.bincount(cells, repeats * log_prob))
    # That rate is known only as well as its events tell it, which makes a negative binomial.
    return events[lowest] * np.log1p(missing / events[lowest])
