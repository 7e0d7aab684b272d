"""One row's log likelihood, from its linear predictors."""

from __future__ import annotations

from pyrocount.numerics import counts, tweedie
from pyrocount.numerics.ops import Real, exp, formula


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
) -> Real:
    """The log likelihood, up to a term in ``y`` alone. What the family lacks is None.

    Args:
        log_shape: The log concentration or log dispersion.
        weight: Multiplies the result.
        log_exposure: Scales the dispersion by exposure^(1 − power).
        part: ``"all"``; ``"saturated"``, the terms with no mean in them; or the ``"rest"``.
    """
    if family in ("poisson", "zip"):
        value = -counts.poisson_half_deviance(y, log_rate, True)
    elif family in ("nb2", "zinb"):
        r = exp(log_shape)
        value = 0.0 if part == "rest" else counts.nb2_saturated(y, r)
        if part != "saturated":
            value = value - counts.nb2_half_deviance(y, log_rate, True, r)
    elif family == "tweedie":
        if log_exposure is not None:
            log_shape = log_shape + (1 - power) * log_exposure
        phi = exp(log_shape)
        value = 0.0 if part == "rest" else tweedie.tweedie_saturated(y, phi, power)
        if part != "saturated":
            value = value - tweedie.tweedie_half_deviance(y, log_rate, True, power) / phi
    elif family == "gamma":
        value = tweedie.gamma_log_prob(y, log_rate, True, exp(log_shape))
    else:
        value = tweedie.inverse_gaussian_log_prob(y, log_rate, True, exp(log_shape))
    if gate_logit is not None:
        value = counts.zero_inflate(y, value, gate_logit, True)
    return value if weight is None else weight * value
