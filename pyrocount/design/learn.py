"""From training data to a design and its spec."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from pyrocount.design.arrays import read_matrix, read_numbers
from pyrocount.design.evaluate import IN_TRAINING, Evaluator, learn_states
from pyrocount.design.formula import parse_on_data
from pyrocount.design.frames import Frame, is_frame
from pyrocount.design.gather import Gather, alone
from pyrocount.design.levels import Factor, check_implicit_factor, choose_base, learn_levels
from pyrocount.design.spec import Design, DesignSpec, every_column, variables
from pyrocount.design.syntax import Node


def build_design(
    formula: str | None,
    data: Any,
    *,
    reference: Mapping[str, Any] | None = None,
    one_sided: bool = False,
    reserved: Collection[str] = (),
    gather: Gather = alone,
) -> Design:
    """Check the training data, learn its levels and transforms, and build its design.

    Args:
        formula: ``"y ~ terms"``, or None for all the columns of `data`. The outcome is not read.
        data: a pandas or polars frame; without a formula, also a NumPy, torch or sparse array.
        reference: base levels by column. See `check_reference` for keys that are not factors.
        one_sided: whether the formula is ``"~ terms"``.
        reserved: columns that "." leaves out, such as the exposure.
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
    if formula is None:
        parsed = every_column(frame.names)
    else:
        parsed = parse_on_data(formula, one_sided, frame.names, reserved)
    nodes = variables(parsed)
    kinds = {node.label: frame.kind(node.label) for node in nodes if node.kind == "column"}
    categorical = [name for name, kind in kinds.items() if kind in ("text", "category")]
    meaning = formula, names, parsed.scope, categorical
    _agree(gather, meaning, "the formula and which columns are categorical")
    n_rows = sum(gather(frame.n_rows))

    expressions = [*nodes, *parsed.offsets]
    values = Evaluator(frame, learn_states(expressions, frame, gather), IN_TRAINING)
    explicit = {node.label for node in nodes if node.kind == "C"}
    implicit = set(categorical) - explicit
    factors = {}
    for name, node in _factor_nodes(expressions, implicit).items():
        levels = learn_levels(name, values.coded(node), frame, gather)
        if name in implicit:
            check_implicit_factor(name, levels, kinds[name] == "text", n_rows, formula is not None)
        factors[name] = Factor(levels, choose_base(name, levels, reference or {}))
    spec = DesignSpec(
        formula,
        names=names,
        factors=factors,
        categorical=categorical,
        states=values.states,
        scope=parsed.scope,
    )
    return spec.evaluate(values)


def _factor_nodes(expressions: list[Node], implicit: set[str]) -> dict[str, Node]:
    """The factors by name, and then the columns that are compared with text."""
    factors = [node for node in expressions if node.kind == "C" or node.value in implicit]
    compared = [node.args[0] for root in expressions for node in root.walk() if node.kind == "is"]
    return {node.label: node for node in factors + compared}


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
