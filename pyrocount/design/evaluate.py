"""The values of a formula's variables on a frame."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pyrocount.design.checks import require
from pyrocount.design.formula import TRANSFORMS, Node
from pyrocount.design.frames import Frame
from pyrocount.design.transforms import State, apply_state

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "I": np.asarray,
    "log": np.log,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "negative": np.negative,
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}


class Evaluator:
    """Computes expressions from the columns of `frame`.

    Args:
        frame: the data.
        states: each transform's state, by its label.
        advice: what to tell the user if a numeric column is of another type.
    """

    def __init__(self, frame: Frame, states: Mapping[str, State], advice: str) -> None:
        if frame.n_rows == 0:
            raise ValueError("The data has no rows. Check the filter or join that made it.")
        self.frame = frame
        self.states = states
        self.advice = advice

    def values(self, node: Node, advice: str = "Change the term, or remove these rows.") -> Any:
        """A finite vector, or (column, row) for a polynomial or a spline."""
        if node.kind == "number":
            return np.float64(node.value)
        if node.kind == "column":
            return self.frame.numbers(node.value, self.advice)
        args = [self.values(arg, advice) for arg in node.args]
        with np.errstate(all="ignore"):
            if node.kind in TRANSFORMS:
                out = apply_state(node, args[0], self.states[node.label])
            else:
                out = np.asarray(_FUNCTIONS[node.kind](*args), np.float64)
        self.require_finite(out, node.label, advice)
        return out

    def require_finite(self, values: np.ndarray, label: str, advice: str) -> None:
        finite = np.atleast_2d(np.isfinite(values))
        if not finite.all():
            shown = values if values.ndim == 1 else None
            require(
                np.asarray(finite.all(axis=0)), label, "is not finite", shown, advice, self.frame
            )
