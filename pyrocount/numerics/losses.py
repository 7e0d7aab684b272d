"""Unit deviances that check their input, and one element of a loss with its mask and weight."""

from __future__ import annotations

import math

from pyrocount.kernels.ops import Real, cases, exp, formula, log, where
from pyrocount.numerics import counts, tweedie
from pyrocount.numerics.special import is_nonnegative, is_positive, logarithm


def _any_power(y: Real, mean: Real, is_log: bool, p: Real) -> Real:
    def negative(y: Real, mean: Real, p: Real) -> Real:  # possible for p ≤ 0 alone
        log_mean = logarithm(mean, is_log)
        value = exp((1 - p) * log_mean) * (exp(log_mean) / (2 - p) - y / (1 - p))
        return value + where(p == 0, 0.5 * y * y, 0.0)  # only the normal's mean can reach y

    def usual(y: Real, mean: Real, p: Real) -> Real:
        value = tweedie.tweedie_half_deviance(y, mean, is_log, p)
        return where(value == value, value, math.inf)  # both of its terms overflowed

    return cases((y <= 0) & (p <= 0), negative, usual, y, mean, p)


_HALF_DEVIANCES = {
    "poisson": counts.poisson_half_deviance,
    "gamma": tweedie.gamma_half_deviance,
    "inverse_gaussian": tweedie.inverse_gaussian_half_deviance,
}


@formula
def deviance(y: Real, family: str, mean: Real, is_log: bool, shape: Real) -> Real:
    """The unit deviance, or NaN for input out of range. ``shape`` is the power, or NB2's r."""
    if family == "normal":
        return 2 * tweedie.normal_half_deviance(y, mean, is_log)

    def half(y: Real, mean: Real, shape: Real) -> Real:
        if family in _HALF_DEVIANCES:
            return _HALF_DEVIANCES[family](y, mean, is_log)
        general = counts.nb2_half_deviance if family == "nb2" else _any_power
        return general(y, mean, is_log, shape)

    if family == "tweedie":
        supported = is_positive(y) | ((y == 0) & (shape < 2)) | ((abs(y) < math.inf) & (shape <= 0))
        valid = supported & ((shape <= 0) | (shape >= 1)) & (abs(shape) < math.inf)
    elif family == "nb2":
        valid = is_nonnegative(y) & (shape > 0)
    else:
        valid = is_nonnegative(y) if family == "poisson" else is_positive(y)
    valid = valid & is_nonnegative(mean, is_log)
    if family == "tweedie":
        valid = valid & (is_positive(mean, is_log) | (shape >= 1))
    reachable = is_positive(mean, is_log) | (y == 0)
    return 2 * cases(valid & reachable, half, where(valid, math.inf, math.nan), y, mean, shape)


def scaled_mean(mean: Real, is_log: bool, offset: Real | None, exposure: Real | None) -> Real:
    """A mean, or its logarithm, with an offset and an exposure put in."""
    if offset is not None:
        mean = mean + offset if is_log else mean * exp(offset)
    if exposure is not None:
        mean = mean + log(exposure) if is_log else mean * exposure
    return mean


def scaled_dispersion(dispersion: Real, p: Real, exposure: Real | None) -> Real:
    """The dispersion of a total over ``exposure`` independent units."""
    return dispersion if exposure is None else dispersion * exp((1 - p) * log(exposure))


def _unweighted(
    kind: str, family: str, is_log: bool, y: Real, mean: Real, a: Real, b: Real, exposure: Real
) -> Real:
    if kind == "deviance":
        if exposure is None:
            return deviance(y, family, mean, is_log, a)
        return exposure * deviance(y / exposure, family, mean, is_log, a)
    mean = scaled_mean(mean, is_log, None, exposure)
    if family == "nb2":
        return -counts.nb2_log_prob(y, mean, is_log, a)
    if family == "zip":
        return -counts.zip_log_prob(y, mean, is_log, a, True)
    return -tweedie.member_log_prob(y, family, mean, is_log, scaled_dispersion(b, a, exposure), a)


@formula
def loss_term(
    kind: str,
    family: str,
    is_log: bool,
    scale: Real,
    count: Real,
    y: Real,
    mean: Real,
    a: Real | None,
    b: Real | None,
    mask: Real | None,
    weight: Real | None,
    offset: Real | None,
    exposure: Real | None,
) -> Real:
    """The ``"deviance"`` or ``"nll"`` × weight × ``scale`` / ``count``; NaN for bad input.

    It is zero where masked. ``a`` is the power, the concentration or the gate's logit, and
    ``b`` the dispersion.
    """

    def exposed(y: Real, mean: Real, a: Real, b: Real, exposure: Real) -> Real:
        return _unweighted(kind, family, is_log, y, mean, a, b, exposure)

    def unmasked(y: Real, mean: Real, a: Real, b: Real, weight: Real, *shift: Real) -> Real:
        offset, exposure = shift
        args = y, scaled_mean(mean, is_log, offset, None), a, b, exposure
        if exposure is None:
            value = exposed(*args)
        else:
            empty = where((exposure == 0) & (y == 0), 0.0, math.nan)
            value = cases(is_positive(exposure), exposed, empty, *args)
        if weight is None:
            return value
        value = where((weight == 0) & (value == math.inf), 0.0, value)
        return where(is_nonnegative(weight), weight * value, math.nan)

    args = y, mean, a, b, weight, offset, exposure
    scale = scale / where(count > 0, count, 1.0)
    return scale * (unmasked(*args) if mask is None else cases(mask > 0, unmasked, 0.0, *args))


@formula
def loss_weight(y: Real, mask: Real | None, weight: Real | None) -> Real:
    """What an element adds to the denominator of a mean. ``y`` gives the shape."""
    weight = 1.0 if weight is None else weight
    return weight if mask is None else where(mask > 0, weight, 0.0 * mask)
