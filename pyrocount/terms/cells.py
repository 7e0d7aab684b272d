"""A formula's fixed terms with no base level: one effect for every cell of every set of factors.

Every way to code a model gives the same cells, so a prior on them is the same for all codings.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pyrocount.design import DesignSpec, FixedTerm

Factors = frozenset[str]
NO_FACTORS: Factors = frozenset()
CONSTANT = -1


class Table(NamedTuple):
    """The effects of one set of factors.

    Attributes:
        numerics: The numeric columns that have a slope in each cell, by number; ``CONSTANT``,
            which comes first, stands for the cell's level.
        effects: Their positions among all the effects, of shape (cell, numeric column).
    """

    numerics: np.ndarray
    effects: np.ndarray


class _Part(NamedTuple):
    """Effects on their way to coefficients, of shape (numeric column, *levels of each factor)."""

    sign: float
    effects: np.ndarray
    factors: tuple[str, ...]


def cell_effects(spec: DesignSpec) -> tuple[dict[Factors, Table], sparse.csc_array]:
    """The tables, and the matrix that takes their effects to the intercept and the coefficients."""
    if not spec.factors:
        numerics = np.arange(CONSTANT if spec.intercept else 0, spec.n_columns)
        table = Table(numerics, np.arange(len(numerics))[None])
        identity = sparse.eye_array(spec.n_columns + 1, len(numerics), k=spec.intercept - 1)
        return {NO_FACTORS: table}, identity.tocsc()

    by_numeric: dict[frozenset, list[FixedTerm]] = defaultdict(list)
    intercept = FixedTerm("", range(-1, 0), (), (), (), (), (), np.array(0))
    for term in sorted([intercept] * spec.intercept + [*spec.terms], key=lambda t: bool(t.nodes)):
        by_numeric[frozenset(term.nodes)].append(term)

    members: dict[Factors, list[int]] = defaultdict(list)
    shares, first = [], CONSTANT if frozenset() in by_numeric else 0
    for terms in by_numeric.values():
        count = max(len(term.columns) // max(term.table.max() + 1, 1) for term in terms)
        if not count and terms[0].nodes:
            continue
        owners = {subset: term for term in reversed(terms) for subset in _subsets(term.factors)}
        for subset in owners:
            start = len(members[subset])
            members[subset] += range(first, first + max(count, 1))
            shares.append((terms, owners, subset, slice(start, len(members[subset]))))
        first += max(count, 1)

    tables, size = {}, 0
    for subset, numbers in members.items():
        shape = np.prod(_shape(spec, sorted(subset)), dtype=int), len(numbers)
        tables[subset] = Table(np.array(numbers), size + np.arange(np.prod(shape)).reshape(shape))
        size += tables[subset].effects.size

    entries: list[tuple] = []
    for _, group in itertools.groupby(shares, key=lambda share: id(share[0])):
        waiting = defaultdict(list)
        for terms, owners, subset, columns in group:  # noqa: B007
            names = tuple(sorted(subset))
            effects = tables[subset].effects[:, columns].T.reshape(-1, *_shape(spec, names))
            waiting[owners[subset].label].append(_Part(1.0, effects, names))
        for term in reversed(terms):
            entries += _code(spec, term, owners, waiting)
    i, j, signs = (np.concatenate(column) for column in zip(*entries, strict=True))
    return tables, sparse.csc_array((signs, (i, j)), shape=(spec.n_columns + 1, size))


def _code(
    spec: DesignSpec,
    term: FixedTerm,
    owners: dict[Factors, FixedTerm],
    waiting: dict[str, list[_Part]],
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Take a term's effects less those at its base levels, and hand those to earlier terms."""
    parts, factors = [_align(part, term) for part in waiting[term.label]], frozenset(term.factors)
    dropped = [{name} for name in term.factors if owners[factors - {name}] is not term]
    if not dropped and owners[NO_FACTORS] is not term:
        dropped = [set(factors)]
    for names in dropped:
        rest = tuple(name for name in term.factors if name not in names)
        axes = [1 + term.factors.index(name) for name in names]
        for part in list(parts):
            base = part.effects
            for name, axis in zip(names, axes, strict=True):
                levels, level = spec.factors[name]
                base = base.take([levels.index(level)], axis, mode="clip")
            parts.append(_Part(-part.sign, base, term.factors))
            owner = owners[frozenset(rest)]
            waiting[owner.label].append(_Part(part.sign, base.squeeze(tuple(axes)), rest))
    is_coded = term.table >= 0
    for sign, effects, _ in parts:
        coded = np.broadcast_to(effects, (len(effects), *is_coded.shape))[:, is_coded].ravel()
        yield np.array(term.columns, int) + 1, coded, np.full(len(coded), sign)


def _align(part: _Part, term: FixedTerm) -> _Part:
    """With the term's factors as its axes."""
    names = part.factors + tuple(name for name in term.factors if name not in part.factors)
    effects = part.effects.reshape(part.effects.shape + (1,) * (len(names) - len(part.factors)))
    axes = [1 + names.index(name) for name in term.factors]
    return _Part(part.sign, effects.transpose(0, *axes), term.factors)


def _subsets(factors: Sequence[str]) -> Iterator[Factors]:
    for size in range(len(factors) + 1):
        yield from map(frozenset, itertools.combinations(factors, size))


def _shape(spec: DesignSpec, names: Sequence[str]) -> list[int]:
    return [len(spec.factors[name].levels) for name in names]
