"""The values of a formula's variables on a frame."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from pyrocount.design import cut, functions
from pyrocount.design.checks import listing, require
from pyrocount.design.frames import Coded, Frame, as_level, recode, used_levels
from pyrocount.design.gather import Gather, alone
from pyrocount.design.levels import unseen_levels
from pyrocount.design.spelling import plain
from pyrocount.design.syntax import Node
from pyrocount.design.transforms import State, apply_state, learn_state

IN_TRAINING = "Convert it to numbers, or make it a factor on its own."
IN_PREDICTION = "Its type changed since training: convert it back to numbers."


class Evaluator:
    """Computes expressions from the columns of `frame`.

    Args:
        frame: the data.
        states: each transform's state by its label, from `learn_states`.
        advice: what to tell the user if a numeric column is of another type.
    """

    def __init__(
        self, frame: Frame, states: Mapping[str, State], advice: str = "Convert it to numbers."
    ) -> None:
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
        if node.kind == "is":
            return self._holds(node.args[0].value, node.value)
        if node.kind in ("text", "list", "C", "offset"):
            raise ValueError(f"{node.label} is not a number for each row. Give a numeric column.")
        args = [self.values(arg, advice) for arg in node.args]
        if node.kind in functions.TRANSFORMS:
            with np.errstate(all="ignore"):
                out = apply_state(node, args[0], self.states[node.label])
        else:
            out = functions.apply(node.kind, *args)
        self.require_finite(out, node.label, advice)
        return out

    def coded(self, node: Node) -> Coded:
        """A column or an expression as a factor."""
        if node.kind == "C":
            return self.coded(node.args[0])
        if node.kind == "column":
            return self.frame.coded(node.value)
        if node.kind == "cut":
            return cut.apply(node, self.values(node.args[0]), self.states[node.label], self.frame)
        distinct, codes = np.unique(self.values(node), return_inverse=True)
        return Coded(codes, [as_level(value) for value in distinct], False)

    def require_finite(self, values: np.ndarray, label: str, advice: str) -> None:
        finite = np.atleast_2d(np.isfinite(values))
        if not finite.all():
            shown = values if values.ndim == 1 else None
            require(
                np.asarray(finite.all(axis=0)), label, "is not finite", shown, advice, self.frame
            )

    def _holds(self, name: str, text: str) -> np.ndarray:
        coded = self.frame.coded(name)
        others = recode(coded, {text: 0}) < 0
        for level in unseen_levels(name, coded, others, [text], self.frame, verbatim=True):
            if plain(level) == plain(text):
                raise ValueError(
                    f"Column {name!r} has levels that look alike: {text!r} and {level!r}. Give "
                    "them one spelling; if they do differ, compute the comparison as a column."
                )
        return 1.0 - others


def learn_states(nodes: Iterable[Node], frame: Frame, gather: Gather = alone) -> dict[str, State]:
    """What the transforms in these expressions must remember of the training data, as JSON.

    Example:
        >>> from pyrocount.design.formula import parse_formula
        >>> (call,) = parse_formula("y ~ s(scale(x))").special
        >>> states = learn_states(call.args, Frame({"x": [1, 2, 3]}))
        >>> Evaluator(Frame({"x": [5]}), states).values(call.args[0])
        array([3.])
    """
    states: dict[str, State] = {}
    data = Evaluator(frame, states, IN_TRAINING)
    for node in (node for root in nodes for node in root.walk()):
        if node.kind == "is":
            _require_level(node, frame, gather)
        elif node.kind in functions.TRANSFORMS and node.label not in states:
            learn = cut.learn if node.kind == "cut" else learn_state
            states[node.label] = learn(node, data.values(node.args[0]), gather)
    return states


def _require_level(node: Node, frame: Frame, gather: Gather) -> None:
    name = node.args[0].value
    coded = frame.coded(name)
    if not any(gather(bool((recode(coded, {node.value: 0}) == 0).any()))):
        levels = used_levels(coded)
        raise ValueError(
            f"In {node.label}: no row of {name!r} holds the text {node.value!r}. Choose one of "
            f"{listing(levels, len(levels), shown=20)}."
        )
