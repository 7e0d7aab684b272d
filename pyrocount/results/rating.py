"""A fit as a tariff: a base rate, and a relativity for each level of each term."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch

from pyrocount import design
from pyrocount.design import Evaluator, Frame
from pyrocount.design.spec import products
from pyrocount.glm import ModelSpec, Rows
from pyrocount.glm.bounds import bounds_of
from pyrocount.glm.outcome import assemble
from pyrocount.results import grids, ranking
from pyrocount.results.blocks import BLOCK_VALUES, quantiles, runs
from pyrocount.results.grids import Grid
from pyrocount.results.sweep import Samples, Sweep, means
from pyrocount.results.tables import tails
from pyrocount.terms import Term

_MOST_ENTRIES = 1_000_000


@dataclass
class _Entries:
    """One term's rows of the table.

    Attributes:
        matrices: By variable, what turns it into the entries' logarithms.
        codes: The entry of each row of the data, or -1.
    """

    label: str
    levels: list
    matrices: dict[str, sp.csr_array]
    codes: np.ndarray | None


def obstacle(spec: ModelSpec, samples: Samples, rows: Rows | None) -> str | None:
    """Why the expected outcome is not a constant × exposure × exp(predictor), if it is not."""
    if spec.bounds if rows is None else bounds_of(rows.columns):
        return (
            "its bounds change each row's mean by a different factor (truncated=(None, None) and "
            "censored=(None, None) leave them out)"
        )
    centre = samples.centre(spec)
    plain = _mean(spec, centre)
    for name, own in spec.predictors.items():
        varies = own.terms or own.design.has_offset
        if name != "mean" and varies and not _agree(_mean(spec, centre, name), plain):
            return f"the {name} has a formula, which changes each row's mean by a different factor"
    if not _agree(_mean(spec, centre, "mean") * math.e, plain):
        return f"the mean of the {spec.family.name} family is not in proportion to its rate"
    if not _agree(_mean(spec, centre, exposure=2.0) / 2, plain):
        return f"the mean of the {spec.family.name} family is not in proportion to the exposure"
    return None


def _agree(a: np.ndarray, b: np.ndarray) -> bool:
    return np.allclose(a, b, rtol=1e-11, atol=0)


def _mean(spec: ModelSpec, samples: Samples, lowered: str = "", exposure: float = 1) -> np.ndarray:
    """Draws of the expected outcome at a rate of 1, or with one predictor ``lowered`` by 1."""
    values = {name: torch.from_numpy(x) for name, x in samples.values.items()}
    zeros = torch.zeros(len(samples), dtype=torch.float64)
    linear = {name: spec.family.parameters[name].link(values[name]) for name in spec.constants}
    for name, own in spec.predictors.items():
        level = values[own.intercept] if own.intercept and name != "mean" else zeros
        linear[name] = level - float(name == lowered)
    return means(assemble(spec, linear, {"exposure": zeros + exposure}, False))


def rating_table(
    spec: ModelSpec, samples: Samples, at: Any, data: Any, sweep: Sweep | None, prob: float
) -> pd.DataFrame:
    """``sweep`` has the rows of ``data`` with their outcomes, if there are any."""
    levels, at, centre = tails(prob), grids.read_at(spec, at), samples.centre(spec)
    grids.require_names(spec, "rating_table")
    if reason := obstacle(spec, samples, None if sweep is None else sweep.rows):
        raise ValueError(
            f"This model cannot be a table of relativities that multiply: {reason}. "
            "marginal() and contrast() give its effects on the outcome's scale."
        )
    frame, mean = None if data is None else Frame(data), spec.predictors["mean"]
    grid = functools.cache(lambda name: grids.of_column(spec, name, frame, at))
    everyone = None if frame is None else np.zeros(frame.n_rows, int)
    base = _Entries("base", [""], {"coef": sp.csr_array((1, mean.design.n_columns))}, everyone)
    parts = [base, *(_fixed(mean.design, t, grid, frame, base) for t in mean.design.terms)]
    parts += [_special(term, grid, frame) for term in mean.special]
    if mean.intercept:
        base.matrices[mean.intercept] = sp.csr_array([[1.0]])
    totals: dict[str, Any] = {"exposure": None, "observed": None}
    if sweep is not None:
        weights = sweep.weights
        totals = {"exposure": weights * ranking.exposures(sweep), "observed": weights * sweep.y}

    tables: dict[str, pd.DataFrame] = {}
    for part in parts:
        point, draws = ((_mean(spec, x) if part is base else 1.0) for x in (centre, samples))
        names = itertools.chain([part.label], (f"{part.label} ({i})" for i in itertools.count(2)))
        label = next(name for name in names if name not in tables)
        lower, upper = np.hstack([quantiles(x * draws, levels) for x in _ratios(part, samples)])
        columns: dict[str, Any] = {"term": label, "level": pd.Series(part.levels, dtype=object)}
        columns |= {"relativity": np.vstack([*_ratios(part, centre)])[:, 0] * point}
        columns |= {"lower": lower, "upper": upper}
        tables[label] = pd.DataFrame(columns | {name: _add(part, x) for name, x in totals.items()})
    return pd.concat(tables.values(), ignore_index=True)


def _ratios(part: _Entries, samples: Samples) -> Iterator[np.ndarray]:
    """Draws (entry, draw), in blocks."""
    for run in runs(len(part.levels), max(1, 8 * BLOCK_VALUES // len(samples))):
        total = np.zeros((run.stop - run.start, len(samples)))
        for name, matrix in part.matrices.items():
            if matrix.nnz:
                total += matrix[run] @ np.atleast_2d(samples.values[name])
        yield np.exp(total)


def _add(part: _Entries, values: np.ndarray | None) -> Any:
    if values is None or part.codes is None:
        return np.nan
    return np.bincount(part.codes + 1, values, len(part.levels) + 1)[1:]


def _fixed(
    spec: design.DesignSpec,
    term: design.FixedTerm,
    grid: Callable[[str], Grid],
    frame: Frame | None,
    base: _Entries,
) -> _Entries:
    """Without an intercept a factor's base level has a coefficient, which moves to ``base``."""
    factors = [spec.factors[name] for name in term.factors]
    numbers = [grid(x) for x in dict.fromkeys(c for node in term.nodes for c in node.columns())]
    labels = [factor.levels for factor in factors] + [own.labels for own in numbers]
    positions = _every_combination(term.label, [len(x) for x in labels])
    size, codes = positions.shape[1], None
    if frame is not None:
        data = Evaluator(frame, spec.states)
        own_codes = [spec.factor_codes(name, data) for name in term.factors]
        codes = _combine(own_codes + [own.codes(frame) for own in numbers], labels)

    cells = np.broadcast_to(term.table[tuple(positions[: len(factors)])], size)
    rows, matrix = np.flatnonzero(cells >= 0), sp.csr_array((size, spec.n_columns))
    points = _points(numbers, positions[len(factors) :]) if numbers else Frame({"": [0]})
    starts = term.columns[:: max(term.table.max() + 1, 1)]
    for start, x in zip(starts, products(term, Evaluator(points, spec.states)), strict=False):
        values = np.broadcast_to(1.0 if x is None else x, size)[rows]
        matrix += sp.csr_array((values, (rows, start + cells[rows])), matrix.shape)
    if not term.nodes:
        origin = [factor.levels.index(factor.base) for factor in factors]
        at_base = matrix[np.full(size, np.ravel_multi_index(origin, term.table.shape))]
        matrix = matrix - at_base
        base.matrices["coef"] += at_base[:1]

    written = term.label.split(":")  # a level reads in the order of the term's name
    keys = [*term.factors, *(own.name for own in numbers)]
    order = list(range(len(keys)))
    if sorted(written) == sorted([*term.factors, *term.numeric]):
        holder = {c: node.label for node in reversed(term.nodes) for c in node.columns()}
        order.sort(key=lambda i: written.index(keys[i] if i < len(factors) else holder[keys[i]]))
    levels = _levels([labels[i] for i in order], positions[order])
    return _Entries(term.label, levels, {"coef": matrix}, codes)


def _special(term: Term, grid: Callable[[str], Grid], frame: Frame | None) -> _Entries:
    """Of combinations of levels, only those that the term has learned."""
    own = [grid(name) for name in term.data_columns]
    labels, codes = [x.labels for x in own], None
    sizes, factors = [len(x) for x in own], [i for i, x in enumerate(own) if not x.is_number]
    if frame is not None and len(factors) > 1:
        seen = np.array([own[i].codes(frame) for i in factors])
        seen = seen[:, grids.distinct(seen, sort=True)[1]]
        seen, numbers = seen[:, (seen >= 0).all(0)], [i for i, x in enumerate(own) if x.is_number]
        crossed = _every_combination(term.label, [seen.shape[1], *(sizes[i] for i in numbers)])
        positions = np.vstack([seen[:, crossed[0]], crossed[1:]])[np.argsort(factors + numbers)]
    else:
        positions = _every_combination(term.label, sizes)
    columns = term.columns(_points(own, positions), allow_unseen=True)
    learned = np.ones(positions.shape[1], bool)
    for matrix in columns.unseen.values():
        learned &= abs(matrix.to_scipy()).sum(1) == 0
    positions = positions[:, learned]
    matrices = {name: matrix.to_scipy()[learned] for name, matrix in columns.matrices.items()}
    if frame is not None:
        entries = pd.Index(np.ravel_multi_index(tuple(positions), sizes))
        codes = entries.get_indexer(_combine([x.codes(frame) for x in own], labels))
    return _Entries(term.label, _levels(labels, positions), matrices, codes)


def _every_combination(label: str, sizes: list[int]) -> np.ndarray:
    """Positions (variable, combination)."""
    if (count := math.prod(sizes)) > _MOST_ENTRIES:
        raise ValueError(
            f"The term {label} would have {count:,} entries, and the limit is {_MOST_ENTRIES:,}. "
            "Give fewer values of its columns in at=."
        )
    return np.indices(sizes).reshape(len(sizes), count)


def _combine(codes: list[np.ndarray], labels: list) -> np.ndarray:
    cells = np.ravel_multi_index(tuple(codes), [len(x) for x in labels], mode="clip")
    return np.where(np.min(codes, 0) < 0, -1, cells)


def _points(own: list[Grid], positions: np.ndarray) -> Frame:
    columns: Mapping[str, Any] = {
        x.name: pd.Series(x.values).array[at] for x, at in zip(own, positions, strict=True)
    }
    return Frame(columns)


def _levels(labels: list, positions: np.ndarray) -> list:
    cells = zip(
        *([own[i] for i in at] for own, at in zip(labels, positions, strict=True)), strict=True
    )
    return [cell[0] if len(cell) == 1 else ":".join(map(str, cell)) for cell in cells]
