"""One row's log likelihood, from its linear predictors."""

from __future__ import annotations

from pyrocount.families import SMALL_COUNTS, named, row_log_likelihood
from pyrocount.kernels.ops import Real, formula

__all__ = ["SMALL_COUNTS", "glm_row"]


@formula
def glm_row(
    log_rate: Real,
    log_shape: Real,
    gate_logit: Real,
    power: Real,
    y: Real,
    weight: Real,
    log_exposure: Real,
    family: str,
    part: str,
    small: bool,
) -> Real:
    """:func:`row_log_likelihood` in four fixed slots. The log rate holds the exposure already."""
    if log_exposure is not None:
        log_shape = log_shape + (1 - power) * log_exposure
    slots = {"gate": gate_logit, "power": power}
    parameters = [slots.get(name, log_shape) for name in named(family).parameters]
    return row_log_likelihood(log_rate, *parameters, y, weight, None, family, part, small)
