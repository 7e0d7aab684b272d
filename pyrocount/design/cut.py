"""``cut``: a number as a factor of intervals, with R's rules."""

from __future__ import annotations

import itertools

import numpy as np

from pyrocount.design.checks import require
from pyrocount.design.frames import Coded, Frame
from pyrocount.design.gather import Gather
from pyrocount.design.syntax import Node
from pyrocount.design.transforms import MAX_DF, State, fail, numbers, scalar, span, whole


def learn(node: Node, x: np.ndarray, gather: Gather) -> State:
    """The breaks, as text since JSON has no infinity, and the intervals' names."""
    options = dict(node.value)
    if "breaks" not in options:
        fail(node, "give the breaks, as in cut(age, c(0, 25, 60, Inf)), or a number of intervals.")
    if isinstance(options["breaks"], tuple):
        breaks, digits = np.sort(numbers(node, "breaks")), 15
    else:
        low, high = span(x, gather)
        breaks, digits = np.linspace(low, high, whole(node, "breaks", 2, 2, MAX_DF) + 1), 3
        breaks[[0, -1]] += (low - high) / 1000, (high - low) / 1000
    if len(breaks) < 2 or not (breaks[1:] > breaks[:-1]).all():
        fail(node, f"the breaks must be two or more different numbers, got {breaks.tolist()}.")
    names = options.get("labels") or _interval_names(node, breaks, digits)
    if not isinstance(names, tuple) or not len(set(names)) == len(names) == len(breaks) - 1:
        fail(node, f"labels must be {len(breaks) - 1} different names, got {names}.")
    names = [name if isinstance(name, str) else f"{name:.15g}" for name in names]
    return {"breaks": [repr(edge) for edge in breaks.tolist()], "labels": names}


def _closure(node: Node) -> tuple[bool, bool]:
    """Whether the intervals are closed on the right, and whether the last open end is closed."""
    return bool(scalar(node, "right", True)), bool(scalar(node, "include_lowest", False))


def _interval_names(node: Node, breaks: np.ndarray, digits: int) -> tuple[str, ...]:
    while len(set(edges := [f"{edge:.{digits}g}" for edge in breaks])) < len(breaks):
        digits += 1
    right, closed = _closure(node)
    pairs = [f"{a},{b}".replace("inf", "Inf") for a, b in itertools.pairwise(edges)]
    names = [f"({pair}]" if right else f"[{pair})" for pair in pairs]
    if closed:
        end = 0 if right else -1
        names[end] = f"[{pairs[end]}]"
    return tuple(names)


def apply(node: Node, x: np.ndarray, state: State, frame: Frame) -> Coded:
    breaks, names = np.array(state["breaks"], np.float64), state["labels"]
    right, closed = _closure(node)
    codes = np.digitize(x, breaks, right) - 1
    if closed:
        codes[x == breaks[0]], codes[x == breaks[-1]] = 0, len(names) - 1
    advice = "Widen the breaks (-Inf and Inf are allowed), or set include_lowest=True for an end."
    require((codes >= 0) & (codes < len(names)), node.label, "has no interval", x, advice, frame)
    return Coded(codes, list(names), True)
