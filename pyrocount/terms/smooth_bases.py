"""The functions that a smooth is made of, chosen so that their penalty is diagonal.

A basis is plain JSON. Its first function is the constant, and its ``penalty`` has the integrated
squared curvature of each function, up to a common factor.

Reference: S. N. Wood, *Generalized additive models*, second edition (2017), chapter 5.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import xlogy

from pyrocount.design.gather import Gather

Basis = dict[str, Any]

_FEWEST_KNOTS, _KNOTS_PER_FUNCTION = 500, 4
_DECIMALS = 12  # of the range: closer values differ by rounding, and count as one
_GAUSS_POINTS = 0.5 + np.array([[-0.5], [0.5]]) / np.sqrt(3)


def place(x: np.ndarray, size: int, period: float | None, gather: Gather) -> Basis:
    """The units of points (row, coordinate), and as ``knots`` enough of the distinct ones."""
    lows, highs = zip(*gather((x.min(0), x.max(0))), strict=True)
    low, high = np.min(lows, 0), np.max(highs, 0)
    width = period or float((high - low).max()) or 1.0
    points = ((x - low) / width).round(_DECIMALS)
    if period:
        points = (points % 1).round(_DECIMALS)
    count = max(_FEWEST_KNOTS, _KNOTS_PER_FUNCTION * size)
    knots = _thinned(np.concatenate(gather(_thinned(points, count))), count)
    return {
        "low": low.tolist(),
        "high": high.tolist(),
        "width": width,
        "is_cyclic": bool(period),
        "knots": knots.tolist(),
    }


def _thinned(points: np.ndarray, count: int) -> np.ndarray:
    """At most ``count`` of the distinct points, evenly spaced in their order."""
    points = points[np.lexsort(points.T)]
    distinct = points[np.r_[True, np.diff(points, axis=0).any(1)]]
    return distinct[
        np.linspace(0, len(distinct) - 1, min(count, len(distinct))).round().astype(int)
    ]


def thin_plate(placed: Basis, size: int) -> Basis:
    """The ``size`` leading functions of the thin plate spline on the knots (Wood, 2003)."""
    knots = np.array(placed["knots"])
    kernel, flat = _kernel(knots, knots), np.c_[np.ones(len(knots)), knots]
    eigenvalues, vectors = np.linalg.eigh(kernel)
    leading = vectors[:, np.argsort(-abs(eigenvalues))[:size]]
    weights = leading @ np.linalg.qr(leading.T @ flat, "complete").Q[:, flat.shape[1] :]
    if knots.shape[1] == 1:  # it is a natural cubic spline, which is faster to evaluate
        return _curve(placed, knots[:, 0], kernel @ weights)
    penalty, rotation = np.linalg.eigh(weights.T @ kernel @ weights)
    weights = _signed(weights @ rotation)
    return placed | {"weights": weights.tolist(), "penalty": [0.0] * 3 + abs(penalty).tolist()}


def cubic(placed: Basis, size: int) -> Basis:
    """The natural or cyclic cubic spline of ``size`` functions, with knots at quantiles."""
    points, is_cyclic = np.ravel(placed["knots"]), placed["is_cyclic"]
    points = np.append(points, 1.0) if is_cyclic else points
    knots = np.quantile(points, np.linspace(0, 1, size + is_cyclic))
    return _curve(placed, knots, np.eye(size))


def _curve(placed: Basis, knots: np.ndarray, curved: np.ndarray) -> Basis:
    """From functions' values at the knots, to ones that are orthogonal there and in curvature."""
    flat = np.vander(knots[: len(curved)], 1 if placed["is_cyclic"] else 2, increasing=True)
    curved = np.linalg.qr(np.c_[flat, curved]).Q[:, flat.shape[1] :]
    widths = np.diff(knots)
    curvature = _spline(knots, curved, placed["is_cyclic"])(knots[:-1] + widths * _GAUSS_POINTS, 2)
    root = np.concatenate(curvature * np.sqrt(widths / 2)[:, None])
    _, singular, rotation = np.linalg.svd(root, full_matrices=False)
    values = np.c_[np.linalg.qr(flat).Q, curved @ rotation[::-1].T]
    penalty = [0.0] * flat.shape[1] + (singular[::-1] ** 2).tolist()
    return placed | {
        "knots": knots.tolist(),
        "values": _signed(values).tolist(),
        "penalty": penalty,
    }


def _signed(vectors: np.ndarray) -> np.ndarray:
    """With signs that do not depend on the linear algebra library."""
    return vectors * np.copysign(1.0, vectors[-1])


def _spline(knots: Any, values: np.ndarray, is_cyclic: bool) -> Any:
    from scipy.interpolate import CubicSpline  # slow to import

    if is_cyclic:
        return CubicSpline(knots, np.r_[values, values[:1]], bc_type="periodic")
    return CubicSpline(knots, values, bc_type="natural")


def _kernel(points: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """r³ on a line and r² log r² in the plane."""
    squares = sum(np.subtract.outer(a, b) ** 2 for a, b in zip(points.T, knots.T, strict=True))
    return np.power(squares, 1.5) if points.shape[1] == 1 else xlogy(squares, squares)


def evaluate(basis: Basis, x: np.ndarray) -> np.ndarray:
    """The values (row, function) at points (row, coordinate). Curves end in straight lines."""
    points = (x - basis["low"]) / basis["width"]
    if "weights" in basis:
        curved = _kernel(points, np.asarray(basis["knots"])) @ basis["weights"]
        return np.c_[np.ones(len(points)), points, curved]
    spline = _spline(basis["knots"], np.asarray(basis["values"]), basis["is_cyclic"])
    if basis["is_cyclic"]:
        return spline(points[:, 0])
    inside = points[:, 0].clip(basis["knots"][0], basis["knots"][-1])
    return spline(inside) + (points - inside[:, None]) * spline(inside, 1)


def tensor_product(bases: list[Basis], x: np.ndarray) -> np.ndarray:
    """Every product of one function from each basis; the last varies fastest."""
    product = np.ones((len(x), 1))
    for basis, own in zip(bases, np.hsplit(x, len(bases)), strict=True):
        product = (product[:, :, None] * evaluate(basis, own)[:, None]).reshape(len(x), -1)
    return product


def tensor_penalties(bases: list[Basis]) -> np.ndarray:
    """The penalty (basis, product) of each product, along each basis."""
    grids = np.meshgrid(*(basis["penalty"] for basis in bases), indexing="ij")
    return np.reshape(grids, (len(bases), -1))
