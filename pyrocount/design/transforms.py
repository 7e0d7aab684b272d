"""Transforms that learn a state from the training data: scale, poly and the splines.

A state is plain JSON.
"""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from pyrocount.design.gather import Gather
from pyrocount.design.syntax import Node

State = dict[str, Any]

MAX_DEGREE = 30
MAX_DF = 1000
_CHUNK_ROWS = 1 << 14


def learn_state(node: Node, x: np.ndarray, gather: Gather) -> State:
    """What the transform `node` must remember of its argument's values `x`."""
    learn = {"scale": _learn_scale, "poly": _learn_poly}.get(node.kind, _learn_spline)
    return learn(node, x, gather)


def basis_size(node: Node, state: State) -> int:
    """The number of columns of a polynomial or a spline."""
    if node.kind == "poly":
        return state["degree"]
    return len(state["knots"]) + (state["degree"] - 2 if node.kind == "bs" else -1)


def apply_state(node: Node, x: np.ndarray, state: State) -> np.ndarray:
    """The transform's values: a vector for scale, else (column, row)."""
    if node.kind == "scale":
        return (x - state["center"]) / state["scale"]
    return _poly(x, state) if node.kind == "poly" else _spline(node, x, state)


def fail(node: Node, problem: str) -> NoReturn:
    raise ValueError(f"In {node.label}: {problem}")


def whole(node: Node, name: str, default: int, lowest: int, highest: int) -> int:
    value = dict(node.value).get(name, default)
    if isinstance(value, tuple | bool | str) or not lowest <= value <= highest or value % 1:
        fail(node, f"{name} must be a whole number from {lowest} to {highest}, got {value}.")
    return int(value)


def scalar(node: Node, name: str, default: float) -> Any:
    value = dict(node.value).get(name, default)
    if isinstance(value, tuple | str) or not np.isfinite(value):
        fail(node, f"{name} must be one finite value, got {value}.")
    return value


def numbers(node: Node, name: str) -> np.ndarray:
    value = dict(node.value)[name]
    items = value if isinstance(value, tuple) else (value,)
    if not all(isinstance(item, float) and not np.isnan(item) for item in items):
        fail(node, f"{name} must be a list of numbers, got {value!r}.")
    return np.array(items)


def _total(gather: Gather, *values: float) -> list[float]:
    return np.sum(gather([float(value) for value in values]), axis=0).tolist()


def span(x: np.ndarray, gather: Gather) -> tuple[float, float]:
    lows, highs = zip(*gather((float(x.min()), float(x.max()))), strict=True)
    return min(lows), max(highs)


def _learn_scale(node: Node, x: np.ndarray, gather: Gather) -> State:
    center, scale = scalar(node, "center", True), scalar(node, "scale", True)
    if scale is not False and scale <= 0:
        fail(node, f"scale must be positive, got {scale}.")
    low, _ = span(x, gather)  # measured from here, a constant column has no rounding error
    count, total = _total(gather, len(x), (x - low).sum())
    center = low + total / count if center is True else float(center)
    if scale is True:
        (squares,) = _total(gather, np.square(x - center).sum())
        scale = (squares / max(count - 1, 1)) ** 0.5
    return {"center": center, "scale": float(scale) or 1.0}


def _learn_poly(node: Node, x: np.ndarray, gather: Gather) -> State:
    """The three-term recurrence of the polynomials that are orthonormal on the data, as in R."""
    degree = whole(node, "degree", 1, 1, MAX_DEGREE)
    if scalar(node, "raw", False):
        return {"degree": degree}
    distinct = set().union(*gather(np.unique(x)[: degree + 1].tolist()))
    if len(distinct) <= degree:
        fail(node, f"there are only {len(distinct)} distinct values. Use a lower degree.")
    count, total = _total(gather, len(x), x.sum())
    center, norms, shifts = total / count, [count**0.5], []
    x = x - center
    previous, current = np.zeros_like(x), np.full_like(x, 1 / norms[0])
    for _ in range(degree):
        shifts += _total(gather, (x * current) @ current)
        following = (x - shifts[-1]) * current - norms[-1] * previous
        norms.append(_total(gather, following @ following)[0] ** 0.5)
        previous, current = current, following / norms[-1]
    return {"degree": degree, "center": center, "shifts": shifts, "norms": norms}


def _poly(x: np.ndarray, state: State) -> np.ndarray:
    if "norms" not in state:
        return x ** np.arange(1, state["degree"] + 1)[:, None]
    x, norms = x - state["center"], state["norms"]
    out = np.empty((state["degree"], len(x)))
    previous, current = 0.0, 1 / norms[0]
    for k in range(len(out)):
        out[k] = ((x - state["shifts"][k]) * current - norms[k] * previous) / norms[k + 1]
        previous, current = current, out[k]
    return out


def _learn_spline(node: Node, x: np.ndarray, gather: Gather) -> State:
    options = dict(node.value)
    degree = whole(node, "degree", 3, 1, MAX_DEGREE)
    low, high = span(x, gather)
    low, high = float(scalar(node, "lower_bound", low)), float(scalar(node, "upper_bound", high))
    if not low < high:
        fail(node, f"the values span no range ({low:g} to {high:g}). Remove the term.")
    without_knots = degree if node.kind == "bs" else 1
    if "knots" in options:
        inner = np.unique(numbers(node, "knots"))
        if inner[0] <= low or inner[-1] >= high:
            fail(node, f"knots must lie between {low:g} and {high:g}, or set wider bounds.")
        if options.get("df", len(inner) + without_knots) != len(inner) + without_knots:
            fail(node, "df and knots disagree. Give one of them.")
    else:
        default = 1 if node.kind == "ns" else degree
        count = whole(node, "df", default, without_knots, MAX_DF) - without_knots
        if count and len(gather(None)) > 1:
            fail(node, "shards cannot agree on quantiles. Give knots=[...] instead of df.")
        inside = x[(x >= low) & (x <= high)]
        probs = np.arange(1, count + 1) / (count + 1)
        inner = np.quantile(inside, probs) if len(inside) else np.full(count, low)
        if not (np.diff([low, *inner, high]) > 0).all():  # ties would stack the knots
            inner = np.quantile(np.unique([low, high, *np.unique(inside)]), probs)
    return {"degree": degree, "knots": [low, *inner.tolist(), high]}


def _spline(node: Node, x: np.ndarray, state: State) -> np.ndarray:
    """A spline basis without its first function, and linear beyond the outer knots."""
    from scipy.interpolate import BSpline, CubicSpline  # slow to import

    knots, size = np.array(state["knots"]), basis_size(node, state)
    coefs = np.eye(size + 1)[:, 1:]
    if node.kind == "cr":
        spline = CubicSpline(knots, coefs, bc_type="natural")
    elif node.kind == "bs":
        spline = BSpline(np.pad(knots, state["degree"], mode="edge"), coefs, state["degree"])
    else:  # as in R: the combinations of B-splines, found by QR, with no curvature at the ends
        padded, coefs = np.pad(knots, 3, mode="edge"), np.eye(size + 3)[:, 1:]
        curvature = BSpline(padded, coefs, 3)(knots[[0, -1]], 2) + 0.0  # -0.0 would flip a sign
        spline = BSpline(padded, coefs @ np.linalg.qr(curvature.T, "complete").Q[:, 2:], 3)
    out = np.empty((size, len(x)))
    for start in range(0, len(x), _CHUNK_ROWS):
        part = x[start : start + _CHUNK_ROWS]
        inside = part.clip(knots[0], knots[-1])
        values, beyond = spline(inside), part != inside
        values[beyond] += (part - inside)[beyond, None] * spline(inside[beyond], 1)
        out[:, start : start + _CHUNK_ROWS] = values.T
    return out
