"""Each family's weighted half deviance, compiled with its slope and curvature in the log mean."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from pyrocount.numerics.counts import nb2_half_deviance, poisson_half_deviance
from pyrocount.numerics.ops import Real
from pyrocount.numerics.simd.kernel import ROWS, SHARED, call_kernel, kernel
from pyrocount.numerics.simd.memory import FLOAT64
from pyrocount.numerics.tweedie import gamma_half_deviance, tweedie_half_deviance
from pyrocount.penalized.columns import jit


def weighted_poisson(y: Real, eta: Real, w: Real, _: Real) -> Real:
    return w * poisson_half_deviance(y, eta, True)


def weighted_tweedie(y: Real, eta: Real, w: Real, power: Real) -> Real:
    return w * tweedie_half_deviance(y, eta, True, power)


def weighted_gamma(y: Real, eta: Real, w: Real, _: Real) -> Real:
    return w * gamma_half_deviance(y, eta, True)


def weighted_nb2(y: Real, eta: Real, w: Real, concentration: Real) -> Real:
    return w * nb2_half_deviance(y, eta, True, concentration)


_FORMULAS = {
    "poisson": weighted_poisson,
    "tweedie": weighted_tweedie,
    "gamma": weighted_gamma,
    "nb2": weighted_nb2,
}


class Rows(NamedTuple):
    """The loss over a set of rows, and its derivatives at the latest `eta`."""

    kernel: int
    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray
    eta: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray
    scalars: np.ndarray  # the family's parameter, and room for the kernel's sum
    operands: np.ndarray


class Loss(NamedTuple):
    """A family, with its power or concentration."""

    family: str
    parameter: float = 0.0

    @property
    def needs_positive(self) -> bool:
        return self.family == "gamma" or (self.family == "tweedie" and self.parameter == 2)

    def on(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> Rows:
        args, outputs = (ROWS, ROWS, ROWS, SHARED), ((), (1,), (1, 1))
        address = kernel(_FORMULAS[self.family], args, outputs, summed=((),)).address
        scalars, operands = np.array([self.parameter, 0.0]), np.full(14, FLOAT64, np.int64)
        eta, slope, curvature = np.empty((3, len(y)))
        return Rows(address, y, weights, offset, eta, slope, curvature, scalars, operands)


def choose_loss(family: str, power: Any, concentration: Any) -> Loss:
    """Check the family and its parameter."""
    if not isinstance(family, str) or family not in _FORMULAS:
        raise ValueError(f"family must be one of {list(_FORMULAS)}, got {family!r}.")
    given = {"tweedie": ("power", power), "nb2": ("concentration", concentration)}
    for owner, (name, value) in given.items():
        if value is not None and owner != family:
            raise ValueError(f'{name}={value!r} belongs to family="{owner}", not to "{family}".')
        if value is None and owner == family:
            raise ValueError(f'family="{family}" needs a fixed {name}, such as {name}=1.5.')
    if family == "tweedie" and not 1 <= float(power) <= 2:
        raise ValueError(
            f"power must be from 1 to 2, where the objective is convex, got {power!r}."
        )
    if family == "nb2" and not 0 < float(concentration) <= math.inf:
        raise ValueError(f"concentration must be positive, got {concentration!r}.")
    return Loss(family, float(given[family][1]) if family in given else 0.0)


@jit
def total_loss(rows: Rows, start: int, stop: int) -> float:
    """The loss of these rows at ``rows.eta``. Their slopes and curvatures are written."""
    operands, skip = rows.operands, 8 * start
    operands[0] = rows.y.ctypes.data + skip
    operands[2] = rows.eta.ctypes.data + skip
    operands[4] = rows.weights.ctypes.data + skip
    operands[6] = rows.scalars.ctypes.data
    operands[8] = rows.scalars.ctypes.data + 8
    operands[10] = rows.slope.ctypes.data + skip
    operands[12] = rows.curvature.ctypes.data + skip
    call_kernel(rows.kernel, stop - start, operands)
    return rows.scalars[1]
