"""Each family's weighted half deviance, compiled with its slope and curvature in the log mean."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numba.core import types

from pyrocount.families import get_family
from pyrocount.families.formulas import deviance
from pyrocount.kernels.ops import Real
from pyrocount.kernels.simd.kernel import ROWS, SHARED, call_kernel, kernel
from pyrocount.kernels.simd.memory import FLOAT64
from pyrocount.penalized.tasks import MATRIX, MAX_PARTS, VECTOR, jit

_FAMILIES = ("poisson", "tweedie", "gamma", "nb2")


def weighted_loss(y: Real, eta: Real, w: Real, family: str, parameter: Real, factor: Real) -> Real:
    return deviance(y, family, eta, True, parameter) * (w * (0.5 * factor))


class DevianceTerms(NamedTuple):
    """The loss over a set of rows, and its derivatives at the latest log means."""

    kernel: int
    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray
    parameter: np.ndarray  # one number each
    factor: np.ndarray  # of the whole loss
    operands: np.ndarray  # per thread: the kernel's table
    totals: np.ndarray  # per thread: its sum


DEVIANCE_TERMS = types.NamedTuple(
    [types.int64, *[VECTOR] * 7, types.int64[:, ::1], MATRIX], DevianceTerms
)


class UnitDeviance(NamedTuple):
    """A family, with its power or concentration."""

    family: str
    parameter: float = 0.0

    @property
    def needs_positive(self) -> bool:
        family = get_family(self.family)
        return not family.has_zeros or (family.deviance_parameter, self.parameter) == ("power", 2)

    def exposure_weights(self, log_exposure: np.ndarray) -> Any:
        """What an exposure multiplies a row's weight by: the inverse of its dispersion's factor."""
        powers = get_family(self.family).exposure_powers({"power": self.parameter})
        return np.exp(-powers.get("dispersion", 0.0) * log_exposure)

    def on(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> DevianceTerms:
        args, outputs = (ROWS, ROWS, ROWS, self.family, SHARED, SHARED), ((), (1,), (1, 1))
        address = kernel(weighted_loss, args, outputs, summed=((),)).address
        scalars = np.array([self.parameter]), np.ones(1)
        room = np.full((MAX_PARTS, 16), FLOAT64, np.int64), np.zeros((MAX_PARTS, 8))
        return DevianceTerms._make(
            [address, y, weights, offset, *np.empty((2, len(y))), *scalars, *room]
        )


def choose_deviance(family: str, power: Any, concentration: Any) -> UnitDeviance:
    """Check the family and its parameter."""
    if family not in _FAMILIES:
        raise ValueError(f"family must be one of {_FAMILIES}, got {family!r}.")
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
    return UnitDeviance(family, float(given[family][1]) if family in given else 0.0)


@jit
def total_loss(rows: DevianceTerms, start: int, stop: int, thread: int) -> float:
    """The loss of these rows, whose log means are in ``rows.slope`` and give way to the slopes."""
    operands, skip = rows.operands[thread], 8 * start
    operands[0] = rows.y.ctypes.data + skip
    operands[2] = operands[12] = rows.slope.ctypes.data + skip
    operands[4] = rows.weights.ctypes.data + skip
    operands[6] = rows.parameter.ctypes.data
    operands[8] = rows.factor.ctypes.data
    operands[10] = rows.totals[thread].ctypes.data
    operands[14] = rows.curvature.ctypes.data + skip
    call_kernel(rows.kernel, stop - start, operands)  # type: ignore[call-arg]
    return rows.totals[thread, 0]
