"""The continuous ranked probability score: E|Y − y|, which is exact, less ∫ F(1 − F).

Reference: T. Gneiting and A. E. Raftery, *Strictly proper scoring rules, prediction, and
estimation* (2007).
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrocount.families import Family, formulas
from pyrocount.kernels.bridge import evaluate, result_type, working_dtype

_SCORES = np.linspace(-5, 9, 41).tolist()  # panels end at these normal scores, above zero
_NODES, _WEIGHTS = (x.tolist() for x in np.polynomial.legendre.leggauss(8))


def crps(y: Any, family: Family, theta: list[Any], step: Any) -> Tensor:
    """``step`` is that between the outcomes, if they are discrete."""
    dtype, device = result_type([y, *theta])
    work = working_dtype(device)
    fixed = [x.detach() if isinstance(x, Tensor) else x for x in theta]
    ends = [evaluate(formulas.edge, z, family.name, *fixed, dtype=work) for z in _SCORES]
    if family.support.lower_bound == 0:
        ends.insert(0, torch.zeros_like(ends[0]))
    total = evaluate(formulas.absolute_error, y, family.name, *theta, dtype=work)
    for start, stop in itertools.pairwise(ends):
        if family.support.is_discrete:
            size = step.detach() if isinstance(step, Tensor) else step
            first = (start / size).round()
            nodes, weights = _sum_rule((stop / size).round() - first)
            nodes, weights = (first + nodes + 0.5) * step, weights * step
        else:
            half = 0.5 * (stop - start)
            nodes, weights = (
                start + half * (1 + _column(_NODES, half)),
                half * _column(_WEIGHTS, half),
            )
        log_sf = evaluate(formulas.tail, nodes, "log_sf", family.name, *theta, dtype=work)
        total = total + (weights * log_sf.exp() * log_sf.expm1()).sum(0)
    return total.to(dtype)


def _column(values: list[float], like: Tensor) -> Tensor:
    return like.new_tensor(values).view(-1, *[1] * like.ndim)


def _sum_rule(count: Tensor) -> tuple[Tensor, Tensor]:
    """Nodes among 0 … count − 1, and weights that sum a polynomial over them all exactly.

    The nodes lie near Gauss's. Gram's polynomials, but the first, each sum to 0.
    """
    size = len(_NODES)
    n, order = count.clamp(min=size), _column(list(range(size)), count)
    nodes = order + (0.5 * (n - size) * (1 + _column(_NODES, n))).round()
    x = (2 * nodes + 1) / n - 1
    rows = [torch.ones_like(x), x]
    for m in range(1, size - 1):
        rows.append(x * rows[-1] - m * m / (4 * m * m - 1) * (1 - (m / n) ** 2) * rows[-2])
    system = torch.stack(rows).movedim((0, 1), (-2, -1))
    weights = n * torch.linalg.inv_ex(system).inverse[..., 0].movedim(-1, 0)
    return nodes, weights * (order < count)
