"""The recipe that turns data into a design, and its JSON form."""

from __future__ import annotations

import copy
import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyrocount.design.arrays import read_matrix
from pyrocount.design.checks import listing
from pyrocount.design.evaluate import IN_PREDICTION, Evaluator
from pyrocount.design.formula import parse_formula
from pyrocount.design.frames import Frame, Level, is_frame
from pyrocount.design.functions import BASES
from pyrocount.design.levels import Factor, match_levels
from pyrocount.design.matrix import DesignMatrix
from pyrocount.design.storage import Block
from pyrocount.design.syntax import Formula, Node, Scope, column_node
from pyrocount.design.terms import FixedTerm, lay_out
from pyrocount.design.transforms import State, basis_size

MAX_BYTES = 32 * 2**30


class Design(NamedTuple):
    """A formula's fixed terms on some rows: their matrix (no intercept) and the offset."""

    spec: DesignSpec
    matrix: DesignMatrix
    offset: np.ndarray | None

    @property
    def n_rows(self) -> int:
        return self.matrix.shape[0]


def every_column(names: Iterable[str]) -> Formula:
    return Formula(None, True, tuple((column_node(name),) for name in names))


def variables(formula: Formula) -> list[Node]:
    """The variables of the fixed terms, once for each way in which they are written."""
    return list({(node, node.label): node for node in itertools.chain(*formula.terms)}.values())


class DesignSpec:
    """All that is needed to build the same design from new data. It holds no rows.

    Bars and calls of other terms, such as ``(1|g)`` or ``s(x)``, are left in ``special``.

    Args:
        formula: the formula's text, or None if the input was an array or a whole frame.
        names: without a formula, the frame's columns; or None for an array.
        n_columns: an array's number of columns.
        factors: the levels and base level of each factor, and of each column compared with text.
        categorical: the columns that are factors without ``C()``.
        states: each transform's state, by its label.
        scope: what "." and names such as ``pi`` stand for.
    """

    def __init__(
        self,
        formula: str | None = None,
        *,
        names: Sequence[str] | None = None,
        n_columns: int = 0,
        factors: Mapping[str, Factor] | None = None,
        categorical: Sequence[str] = (),
        states: Mapping[str, State] | None = None,
        scope: Scope | None = None,
    ) -> None:
        self.formula = formula
        self.names = None if names is None else tuple(names)
        self.factors = dict(factors or {})
        self.categorical = tuple(categorical)
        self.states = dict(states or {})
        if formula is None:
            parsed = every_column(names or ())
        else:
            parsed = parse_formula(formula, formula.lstrip().startswith("~"), scope)
        self.outcome, self.intercept = parsed.outcome, parsed.intercept
        self.special, self.scope, self._offsets = parsed.special, parsed.scope, parsed.offsets
        nodes = variables(parsed)
        self._explicit = {node.label: node for node in nodes if node.kind == "C"}
        self._bases = {n: basis_size(n, self.states[n.label]) for n in nodes if n.kind in BASES}
        self._terms, self._labels = lay_out(
            parsed.terms, self.intercept, self.factors, self.categorical, self._bases
        )
        self.is_array = formula is None and names is None
        self.n_columns = n_columns if self.is_array else len(self._labels)
        self.has_offset = bool(self._offsets)
        self.offset_columns = tuple(dict.fromkeys(c for n in self._offsets for c in n.columns()))
        used = [name for term in self._terms for name in term.data_columns]
        self.columns = tuple(dict.fromkeys([*used, *self.offset_columns]))

    @functools.cached_property
    def labels(self) -> tuple[str, ...]:
        """One label per column; an array's columns are x0, x1, ..."""
        return tuple(f"x{j}" for j in range(self.n_columns)) if self.is_array else self._labels

    @functools.cached_property
    def terms(self) -> tuple[FixedTerm, ...]:
        if not self.is_array:
            return self._terms
        return tuple(
            FixedTerm(x, range(j, j + 1), (), (x,), (), ((),), (), np.array(0))
            for j, x in enumerate(self.labels)
        )

    @functools.cached_property
    def _positions(self) -> dict[str, dict[Level, int]]:
        """Of the levels of each factor that a term has."""
        names = dict.fromkeys(name for term in self._terms for name in term.factors)
        return {name: dict(zip(self.factors[name].levels, itertools.count())) for name in names}

    def __repr__(self) -> str:
        return f"DesignSpec({self.formula!r}, {self.n_columns} columns)"

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data, from which `from_dict` rebuilds the spec."""
        saved = {
            "formula": self.formula,
            "names": None if self.names is None else list(self.names),
            "n_columns": self.n_columns,
            "factors": {
                name: {"levels": list(levels), "base": base}
                for name, (levels, base) in self.factors.items()
            },
            "categorical": list(self.categorical),
            "states": copy.deepcopy(self.states),
        }
        return saved | {key: list(names) for key, names in self.scope._asdict().items() if names}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> DesignSpec:
        """The inverse of `to_dict`. The formula is parsed again, and nothing is run."""
        try:
            spec = cls(
                saved["formula"],
                names=saved["names"],
                n_columns=int(saved["n_columns"]),
                factors={
                    name: Factor(tuple(factor["levels"]), factor["base"])
                    for name, factor in saved["factors"].items()
                },
                categorical=saved["categorical"],
                states=saved["states"],
                scope=Scope(*(tuple(saved.get(key, ())) for key in Scope._fields)),
            )
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"The saved design is damaged: {error!r}.") from error
        if spec.n_columns != saved["n_columns"]:
            raise ValueError("The saved design is damaged: its levels and columns disagree.")
        return spec

    def build(self, data: Any) -> Design:
        """The design of a new frame or array, whatever its order of columns and categories."""
        if self.is_array or (self.formula is None and not self.factors and not is_frame(data)):
            matrix = read_matrix(data)
            if matrix.shape[1] != self.n_columns:
                raise ValueError(
                    f"X has {matrix.shape[1]:,} columns, but the model was fitted with "
                    f"{self.n_columns:,}. Give it the shape (rows, {self.n_columns})."
                )
            return self.wrap(matrix)
        return self.evaluate(Evaluator(Frame(data), self.states, IN_PREDICTION))

    def wrap(self, matrix: DesignMatrix) -> Design:
        """The design of a checked array."""
        if matrix.shape[0] == 0:
            raise ValueError("X has no rows. Check the filter that made it.")
        return Design(self, matrix, None)

    def evaluate(self, data: Evaluator) -> Design:
        """The design of a frame."""
        n_rows = data.frame.n_rows
        self._check_size(n_rows)
        codes = {name: self.factor_codes(name, data) for name in self._positions}
        dense_columns = [j for term in self._terms if not term.factors for j in term.columns]
        dense = np.empty((len(dense_columns), n_rows))
        free_rows, blocks = iter(dense), []
        for term in self._terms:
            parts = products(term, data)
            if not term.factors:
                for values in parts:
                    next(free_rows)[:] = values
            elif term.columns:
                cells = functools.reduce(
                    lambda cells, name: cells * len(self.factors[name].levels) + codes[name],
                    term.factors[1:],
                    codes[term.factors[0]],
                )
                starts = term.columns[:: term.table.max() + 1]
                blocks += [
                    Block(cells, term.table.reshape(-1, 1), values).shifted(start)
                    for start, values in zip(starts, parts, strict=True)
                ]
        matrix = DesignMatrix((n_rows, self.n_columns), dense, dense_columns, blocks)

        offset = np.zeros(n_rows) if self._offsets else None
        for node in self._offsets:
            offset += data.values(node, "If an exposure can be 0, pass it as exposure= instead.")
        return Design(self, matrix, offset)

    def factor_node(self, name: str) -> Node:
        """The column or the expression that a term's factor stands for."""
        return self._explicit.get(name) or column_node(name)

    def factor_codes(self, name: str, data: Evaluator) -> np.ndarray:
        """Each row's position among the levels of a term's factor."""
        coded = data.coded(self.factor_node(name))
        advice = "Map it to a known level, or remove these rows."
        return match_levels(name, coded, self._positions[name], data.frame, advice)

    def _check_size(self, n_rows: int) -> None:
        size = n_rows * sum(
            math.prod(self._bases.get(node, 1) for node in term.nodes)
            * (8 * bool(term.nodes) + 4 * bool(term.factors))
            for term in self._terms
        )
        if size > MAX_BYTES:
            raise ValueError(
                f"The design is too large: {n_rows:,} rows by {self.n_columns:,} columns need "
                f"{size / 2**30:,.0f} GiB, and the limit is {MAX_BYTES // 2**30} GiB. Use fewer "
                "numeric terms, or split the rows."
            )


def products(term: FixedTerm, data: Evaluator) -> Iterable[np.ndarray | None]:
    """Each column of the term's numeric part, or one None if it has none."""
    for parts in itertools.product(*(np.atleast_2d(data.values(node)) for node in term.nodes)):
        with np.errstate(over="ignore"):
            values = functools.reduce(np.multiply, parts) if parts else None
        if values is not None and len(parts) > 1:
            data.require_finite(values, term.label, "Rescale its columns.")
        yield values


def check_reference(reference: Mapping[str, Any] | None, specs: Iterable[DesignSpec]) -> None:
    """Raise if `reference` names a column that is a factor in none of the specs."""
    factors = list(dict.fromkeys(name for spec in specs for name in spec.factors))
    for name in reference or {}:
        if name not in factors:
            raise ValueError(
                f"reference names {name!r}, which is not a factor of the model (its factors: "
                f"{listing(factors, len(factors), shown=20) or 'none'}). "
                f"For a numeric column, write C({name}) in the formula."
            )
