"""Which columns each term of a formula gets, and their labels."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pyrocount.design.frames import Level
from pyrocount.design.levels import Factor
from pyrocount.design.syntax import Node

MAX_COLUMNS = 200_000


class FixedTerm(NamedTuple):
    """A term of the formula and its columns of the matrix.

    The columns run through the numeric part's columns and, within each, the coded level
    combinations. A combination without a column, such as a base level, has effect 0.
    """

    label: str
    columns: range
    factors: tuple[str, ...]  # keys of the spec's factors: a column's name, or as cut(x, 3)
    numeric: tuple[str, ...]  # the labels of the numeric variables
    data_columns: tuple[str, ...]
    cells: tuple[tuple[Level, ...], ...]  # each column's level of each factor
    nodes: tuple[Node, ...]  # the numeric variables
    table: np.ndarray  # by level positions: the column within the first set, or -1


class _Spanned:
    """The sets of factors of the terms so far that share one numeric part."""

    def __init__(self) -> None:
        self.sets: set[frozenset[str]] = set()
        self._holding: dict[str, list[frozenset[str]]] = defaultdict(list)

    def add(self, names: frozenset[str]) -> None:
        self.sets.add(names)
        for name in names:
            self._holding[name].append(names)

    def covers(self, names: frozenset[str]) -> bool:
        if not names:
            return bool(self.sets)
        fewest = min((self._holding[name] for name in names), key=len)
        return names in self.sets or any(names <= other for other in fewest)


def lay_out(
    products: Sequence[Sequence[Node]],
    intercept: bool,
    factors: Mapping[str, Factor],
    categorical: Sequence[str],
    bases: Mapping[Node, int],
) -> tuple[tuple[FixedTerm, ...], tuple[str, ...]]:
    """The terms and the column labels, with R's treatment coding.

    A factor loses its base level if an earlier term spans the rest of its term.

    Args:
        products: each term's variables.
        intercept: whether the model has one.
        factors: the levels of the categorical columns.
        categorical: the columns that are factors without ``C()``.
        bases: the number of columns of each polynomial and spline.
    """
    earlier: dict[frozenset[Node], _Spanned] = defaultdict(_Spanned)
    if intercept:
        earlier[frozenset()].add(frozenset())
    implicit = set(categorical)
    terms: list[FixedTerm] = []
    labels: list[str] = []
    for product in products:
        variables = dict.fromkeys(
            node.label if node.kind == "C" or node.value in implicit else node for node in product
        )
        names = tuple(v for v in variables if isinstance(v, str))
        nodes = tuple(v for v in variables if isinstance(v, Node))
        spanned = earlier[frozenset(nodes)]
        if frozenset(names) in spanned.sets:
            continue
        label = ":".join(v if isinstance(v, str) else v.label for v in variables)
        n_sets = math.prod(bases.get(node, 1) for node in nodes)
        size = len(labels) + n_sets * math.prod(len(factors[name].levels) for name in names)
        if size > MAX_COLUMNS:
            raise ValueError(
                f"The design is too large: the term {label} brings it to {size:,} columns, and "
                f"the limit is {MAX_COLUMNS:,}. Leave out identifiers, merge rare levels, or use "
                "(1|column) for a factor with many levels."
            )
        table = _code(names, factors, spanned)
        spanned.add(frozenset(names))
        every_cell = itertools.product(*(factors[name].levels for name in names))
        cells = tuple(itertools.compress(every_cell, (table >= 0).flat))
        start = len(labels)
        for numeric in itertools.product(*(_basis_labels(node, bases) for node in nodes)):
            parts: dict[Node | str, str] = dict(zip(nodes, numeric, strict=True))
            for cell in cells:
                parts.update((n, f"{n}[{level}]") for n, level in zip(names, cell, strict=True))
                labels.append(":".join(parts[v] for v in variables))
        terms.append(
            FixedTerm(
                label,
                range(start, len(labels)),
                names,
                tuple(node.label for node in nodes),
                tuple(dict.fromkeys(name for node in product for name in node.columns())),
                cells * n_sets,
                nodes,
                table,
            )
        )
    if len(set(labels)) < len(labels):
        twice = next(a for a, b in itertools.pairwise(sorted(labels)) if a == b)
        raise ValueError(f"Two columns of the design are both labelled {twice!r}. Rename one.")
    return tuple(terms), tuple(labels)


def _code(names: Sequence[str], factors: Mapping[str, Factor], spanned: _Spanned) -> np.ndarray:
    coded = np.ones([len(factors[name].levels) for name in names], bool)
    base = tuple(factors[name].levels.index(factors[name].base) for name in names)
    for axis, name in enumerate(names):
        if spanned.covers(frozenset(names) - {name}):
            coded[(slice(None),) * axis + (base[axis],)] = False
    if spanned.sets:  # all cells together would repeat the intercept, or the numeric part
        coded[base] = False
    return np.where(coded, coded.cumsum().reshape(coded.shape) - 1, -1)


def _basis_labels(node: Node, bases: Mapping[Node, int]) -> list[str]:
    if node not in bases:
        return [node.label]
    return [f"{node.label}[{k + 1}]" for k in range(bases[node])]
