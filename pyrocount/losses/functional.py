"""Unit deviances, elementwise, scaled as in R and scikit-learn."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from pyrocount.distributions.base import Value, as_value
from pyrocount.distributions.tweedie import member
from pyrocount.families import constraints
from pyrocount.families.constraints import looks_wrong, require
from pyrocount.families.formulas import deviance
from pyrocount.kernels.bridge import evaluate, working_dtype
from pyrocount.kernels.simd.launch import broadcast_shape
from pyrocount.losses.base import is_column_of


class _DeviancePower:
    description = "finite, and at most 0 or at least 1 (there is no Tweedie distribution between)"

    def check(self, power: Any) -> Any:
        return ((power <= 0) | (power >= 1)) & (abs(power) < math.inf)


DEVIANCE_POWER = _DeviancePower()


def _deviance(y: Any, family: str, mean: Any, shape: Value | None) -> tuple[Tensor, Value, Value]:
    y, mean = as_value(y, "y"), as_value(mean, "mean")
    if isinstance(y, Tensor) and isinstance(mean, Tensor) and is_column_of(y.shape, mean.shape):
        mean = mean.reshape(y.shape)
    try:
        broadcast_shape([y, mean, shape])
    except RuntimeError:
        shapes = [tuple(x.shape) for x in (y, mean, shape) if isinstance(x, Tensor)]
        raise ValueError(f"The arguments' shapes do not broadcast: {shapes}.") from None
    return evaluate(deviance, y, family, mean, False, shape), y, mean


def tweedie_deviance(y: Value, mean: Value, power: Value, *, validate_args: bool = True) -> Tensor:
    r"""The unit deviance for variance μᵖ, for any p ≤ 0 or p ≥ 1, smooth through p = 1 and 2.

    .. math:: d = 2 \int_\mu^y \frac{y - t}{t^p} \, dt

    Args:
        y: Non-negative for 1 ≤ p < 2, positive for p ≥ 2, any number for p ≤ 0.
        mean: μ ≥ 0; positive for p < 0, and any number where p is the Python number 0.
        power: p.

    Example:
        >>> tweedie_deviance(torch.tensor(1e-3), torch.tensor(2e-3), 3)
        tensor(250.0000)
    """
    family, power = member(power).name, as_value(power)
    result, y, mean = _deviance(y, family, mean, power)
    if validate_args and looks_wrong(result):
        require("power", power, DEVIANCE_POWER)
        wide = working_dtype(result.device)
        p = torch.as_tensor(power, dtype=wide, device=result.device)
        y, mean = (torch.as_tensor(x, dtype=wide, device=p.device) for x in (y, mean))
        require("y", y, constraints.REAL)
        require("For a power of 2 or more, y", y, constraints.POSITIVE, mask=p >= 2)
        require("For a power of 1 or more, y", y, constraints.NONNEGATIVE, mask=p >= 1)
        require("mean", mean, constraints.REAL if family == "normal" else constraints.NONNEGATIVE)
        if family != "normal":
            require("For a power of 0 or less, mean", mean, constraints.POSITIVE, mask=p <= 0)
    return result


def poisson_deviance(y: Value, mean: Value, *, validate_args: bool = True) -> Tensor:
    """The unit deviance 2 (y log(y/μ) − y + μ), for y ≥ 0 and μ ≥ 0.

    Example:
        >>> poisson_deviance(torch.tensor([0, 3]), torch.tensor([1.5, 3.0]))
        tensor([3., 0.])
    """
    return tweedie_deviance(y, mean, 1.0, validate_args=validate_args)


def nb2_deviance(
    y: Value, mean: Value, concentration: Value, *, validate_args: bool = True
) -> Tensor:
    """The unit deviance 2 (y log(y/μ) − (y + r) log((y + r)/(μ + r))), for y ≥ 0 and μ ≥ 0.

    Example:
        >>> nb2_deviance(torch.tensor(0), torch.tensor(1.5), float("inf"))
        tensor(3.)
    """
    concentration = as_value(concentration)
    result, y, mean = _deviance(y, "nb2", mean, concentration)
    if validate_args and looks_wrong(result):
        require("y", y, constraints.NONNEGATIVE)
        require("mean", mean, constraints.NONNEGATIVE)
        require("concentration", concentration, constraints.CONCENTRATION)
    return result
