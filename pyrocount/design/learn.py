"""From training data to a design and its spec."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from pyrocount.design.arrays import read_matrix, read_numbers
from pyrocount.design.evaluate import Evaluator
from pyrocount.design.formula import parse_formula
from pyrocount.design.frames import Frame, is_frame
from pyrocount.design.gather import Gather, alone
from pyrocount.design.levels import Factor, check_implicit_factor, choose_base, learn_levels
from pyrocount.design.spec import Design, DesignSpec, every_column, transform_nodes
from pyrocount.design.transforms import State, learn_state


def build_design(
    formula: str | None,
    data: Any,
    *,
    reference: Mapping[str, Any] | None = None,
    one_sided: bool = False,
    gather: Gather = alone,
) -> Design:
    """Check the training data, learn its levels and transforms, and build its design.

    Args:
        formula: ``"y ~ terms"``, or None for all the columns of `data`. The outcome is not read.
        data: a pandas or polars frame; without a formula, also a NumPy, torch or sparse array.
        reference: base levels by column. See `check_reference` for keys that are not factors.
        one_sided: whether the formula is ``"~ terms"``.
        gather: if `data` is one shard of the rows. All shards then learn the same spec.

    Example:
        >>> data = {"area": ["A", "B", "B"], "age": [30, 40, 50]}
        >>> design = build_design("claims ~ area + age", data)
        >>> design.spec.labels
        ('area[B]', 'age')
        >>> design.spec.build({"area": ["B"], "age": [60]}).matrix.toarray()
        array([[ 1., 60.]])
    """
    if formula is None and not is_frame(data):
        matrix = read_matrix(data)
        _agree(gather, matrix.shape[1], "the number of columns of X")
        return DesignSpec(n_columns=matrix.shape[1]).wrap(matrix)
    if not isinstance(reference, Mapping | None):
        raise TypeError(f'reference must be a dict such as {{"area": "C"}}, got {reference!r}.')

    frame = Frame(data)
    names = frame.names if formula is None else None
    parsed = every_column(frame.names) if formula is None else parse_formula(formula, one_sided)
    states: dict[str, State] = {}
    values = Evaluator(frame, states, "Convert it to numbers, or make it a factor on its own.")

    variables = dict.fromkeys(itertools.chain(*parsed.terms))
    explicit = [node.label for node in variables if node.kind == "C"]
    kinds = {node.label: frame.kind(node.label) for node in variables if node.kind == "column"}
    categorical = [name for name, kind in kinds.items() if kind in ("text", "category")]
    _agree(gather, (formula, names, categorical), "the formula and which columns are categorical")
    n_rows = sum(gather(frame.n_rows))

    factors = {}
    factor_names = {*explicit, *categorical}
    for name in dict.fromkeys(node.label for node in variables if node.label in factor_names):
        levels = learn_levels(name, frame.coded(name), gather)
        if name not in explicit:
            check_implicit_factor(name, levels, kinds[name] == "text", n_rows)
        factors[name] = Factor(levels, choose_base(name, levels, reference or {}))
    groups = {name: learn_levels(name, frame.coded(name), gather) for name in parsed.groups}
    for node in transform_nodes(parsed):
        if node.label not in states:
            states[node.label] = learn_state(node, values.values(node.args[0]), gather)
    spec = DesignSpec(
        formula, names=names, factors=factors, categorical=categorical, groups=groups, states=states
    )
    return spec.evaluate(values)


def predictors_of(X: Any, y: Any, *inputs: Any) -> Any:
    """`X` without the columns that `y` or an input, such as the offset, names."""
    if not is_frame(X):
        return X
    frame, named = Frame(X), {source for source in (y, *inputs) if isinstance(source, str)}
    name = str(getattr(y, "name", None))
    if name in frame.names and name not in named:
        outcome = read_numbers(y, "y", frame)
        if frame.kind(name) == "number" and np.array_equal(frame.numbers(name), outcome):
            raise ValueError(f"The outcome {name!r} is also a column of X. Remove it there.")
    return frame.select(name for name in frame.names if name not in named) if named else X


def _agree(gather: Gather, value: Any, what: str) -> None:
    values = gather(value)
    if any(other != values[0] for other in values):
        raise ValueError(f"The shards must agree on {what}, but have {values}.")
