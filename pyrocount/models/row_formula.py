"""One row's log likelihood, from its linear predictors."""

from __future__ import annotations

from pyrocount.kernels.ops import Real, cases, exp, formula, log, log1p, where
from pyrocount.numerics import counts, tweedie

SMALL_COUNTS = 1e5
"""Up to this count, y·log μ is rounded to 1e-10 or better, which no sampler can tell from exact."""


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
    """The log likelihood, up to a term in ``y`` alone. What the family lacks is None.

    Args:
        log_shape: The log concentration or log dispersion.
        weight: Multiplies the result.
        log_exposure: Scales the dispersion by exposure^(1 − power).
        part: ``"all"``; ``"saturated"``, the terms with no mean in them; or the ``"rest"``.
        small: No count exceeds ``SMALL_COUNTS``, so the deviance's guard against cancellation,
            which is most of its cost, can go.
    """
    if family in ("poisson", "zip"):
        if small:
            value = y * log_rate - exp(log_rate)
        else:
            value = -counts.poisson_half_deviance(y, log_rate, True)
    elif family in ("nb2", "zinb"):
        value = _nb2(y, log_rate, counts.finite(exp(log_shape)), part, small)
    elif family == "tweedie":
        if log_exposure is not None:
            log_shape = log_shape + (1 - power) * log_exposure
        value = _tweedie(y, log_rate, log_shape, power, part)
    elif family == "gamma":
        value = tweedie.gamma_log_prob(y, log_rate, True, exp(log_shape))
    else:
        value = tweedie.inverse_gaussian_log_prob(y, log_rate, True, exp(log_shape))
    if gate_logit is not None:
        value = counts.zero_inflate(y, value, gate_logit, True)
    return value if weight is None else weight * value


def _nb2(y: Real, log_rate: Real, r: Real, part: str, small: bool) -> Real:
    def with_mean(log_mean: Real, mean: Real) -> Real:
        return y * log_mean - (y + r) * log1p(mean * (1 / r))

    value = 0.0
    if part != "rest":
        value = counts.nb2_saturated(y, r)
        if small:
            value = value - with_mean(log(where(y > 0, y, 1.0)), y)
    if part == "saturated":
        return value
    if small:
        return value + with_mean(log_rate, exp(log_rate))
    return value - counts.nb2_half_deviance(y, log_rate, True, r)


def _tweedie(y: Real, log_rate: Real, log_phi: Real, p: Real, part: str) -> Real:
    def positive(y: Real, log_rate: Real, log_phi: Real, p: Real) -> Real:
        phi = exp(log_phi)
        value = 0.0 if part == "rest" else tweedie.tweedie_saturated(y, phi, p)
        return value - tweedie.tweedie_half_deviance(y, log_rate, True, p) * (1 / phi)

    def zero(y: Real, log_rate: Real, log_phi: Real, p: Real) -> Real:
        return exp((2 - p) * log_rate - log_phi) * (1 / (p - 2))

    if part == "saturated":
        return tweedie.tweedie_saturated(y, exp(log_phi), p)
    return cases(y > 0, positive, zero, y, log_rate, log_phi, p)
