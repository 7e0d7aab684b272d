"""The formulas that are compiled: each takes a family's name, and checks its parameters."""

from __future__ import annotations

import math
from typing import Any

from pyrocount.families.registry import named
from pyrocount.kernels.ops import Real, cases, exp, formula, full, log, maximum, minimum, where
from pyrocount.numerics.normal import normal_log_tail
from pyrocount.numerics.portions import share
from pyrocount.numerics.special import is_nonnegative, is_positive, log_complement
from pyrocount.numerics.tails import both_tails
from pyrocount.numerics.variates import source


@formula
def log_prob(y: Real, name: str, *theta: Any) -> Real:
    return named(name).log_prob(y, *theta)


@formula
def tail(y: Real, which: str, name: str, *theta: Any) -> Real:
    """The ``"cdf"``, ``"log_cdf"`` or ``"log_sf"``."""
    family = named(name)

    def of(y: Real, *theta: Any) -> Real:
        (below,), (above,) = family.split(y, 0, *theta)
        if which == "cdf":
            smaller = minimum(below, above)
            mass = cases(smaller == -math.inf, 0.0, exp, smaller)
            return where(above < below, 1 - mass, mass)
        wanted, other = (above, below) if which == "log_sf" else (below, above)
        return cases(other < wanted, log_complement, wanted, other)

    return cases(family.is_valid(*theta) & (y == y), of, math.nan, y, *theta)


@formula
def log_mass(name: str, *theta: Any) -> Real:
    """Of what a truncation keeps: NaN if it keeps nothing, and 0 for a parameter out of range."""
    family: Any = named(name)
    return cases(family.is_valid(*theta), family.log_mass, 0.0, *theta)


@formula
def moment(which: str, name: str, *theta: Any) -> Real:
    """The ``"mean"``, the ``"variance"`` or the ``"mode"``."""
    family = named(name)
    return cases(family.is_valid(*theta), getattr(family, which), math.nan, *theta)


@formula
def icdf(q: Real, eps: Real, tiny: Real, smallest: Real, name: str, *theta: Any) -> Real:
    """``eps`` and ``tiny`` describe the dtype of q. A positive result is at least ``smallest``."""
    family = named(name)
    valid = family.is_valid(*theta) & (q >= 0) & (q <= 1)
    y = cases(valid, lambda q, *theta: family.icdf(q, eps, tiny, *theta), math.nan, q, *theta)
    return where(y > 0, maximum(y, smallest), y)


@formula
def edge(z: Real, name: str, *theta: Any) -> Real:
    """The quantile with normal score z; of the outcomes above zero, if none is below."""
    family = named(name)

    def of(z: Real, *theta: Any) -> Real:
        below, above = both_tails(z > 0, normal_log_tail(abs(z)))
        if family.support.lower_bound < 0:
            return family.quantile(below, above, *theta)
        log_mass = family.log_zero(*theta)[1]
        levels = below + log_mass, above + log_mass
        return cases(log_mass > -math.inf, family.positive_quantile, 0.0, *levels, *theta)

    return cases(family.is_valid(*theta), of, math.nan, z, *theta)


@formula
def absolute_error(y: Real, name: str, *theta: Any) -> Real:
    """E|Y − y|."""
    family = named(name)

    def of(y: Real, *theta: Any) -> Real:
        below, above = family.split(y, 1, *theta)
        whole = full(y, 0.0)
        return share(below[0], whole) * (y - below[1]) + share(above[0], whole) * (above[1] - y)

    return cases(family.is_valid(*theta) & (abs(y) < math.inf), of, math.nan, y, *theta)


@formula
def draw(seed: Real, row: Real, smallest: Real, name: str, *theta: Any) -> Real:
    family, random = named(name), source(seed, row)
    y = cases(family.is_valid(*theta), lambda *x: family.draw(random, *x), math.nan, *theta)
    return where(y > 0, maximum(y, smallest), y)


@formula
def deviance(y: Real, name: str, mean: Real, is_log: bool, shape: Real) -> Real:
    """The unit deviance. ``shape`` is the value of the family's ``deviance_parameter``, if any."""
    return named(name).deviance(y, mean, is_log, shape)


@formula
def row_log_likelihood(*args: Any) -> Real:
    """One row of a GLM, up to a term in y alone. What is absent, or not read, is None.

    The arguments are: the mean and ``family.parameters`` on the link scale; the columns y, weight
    and log exposure; the columns ``family.bounds``; the family's name; and ``part`` and ``small``
    as for :meth:`.Family.row`. The weight multiplies the result. Where weights do not repeat rows,
    they go into the dispersion beforehand, by :meth:`.Family.shifts`.
    """
    *values, name, part, small = args
    family = named(name)
    names = *family.all_parameters, "y", "weight", "log_exposure", *family.bounds
    given = dict(zip(names, values, strict=True))
    given = family.expose(given, given["log_exposure"], None)
    value = family.row(given["y"], part, small, *[given[name] for name in family.inputs])
    return value if given["weight"] is None else given["weight"] * value


def shifted(name: str, offset: Real, exposure: Real, *theta: Any) -> tuple:
    """``theta`` with an offset and an exposure put in, either of which may be None."""
    family, (mean, is_log, *rest) = named(name), theta
    if offset is not None:
        mean = mean + offset if is_log else mean * exp(offset)
    if exposure is not None:
        mean = mean + log(exposure) if is_log else mean * exposure
        values = dict(zip(family.parameters, rest, strict=False))
        log_units = log(where(exposure > 0, exposure, 1.0))  # with no units, the mean is 0
        for i, shift in enumerate(map(family.shifts(values, log_units, None).get, values)):
            rest[i] = rest[i] if shift is None else rest[i] * exp(shift)
    return mean, is_log, *rest


@formula
def loss_term(
    kind: str,
    name: str,
    scale: Real,
    count: Real,
    y: Real,
    mask: Real | None,
    weight: Real | None,
    offset: Real | None,
    exposure: Real | None,
    *theta: Any,
) -> Real:
    """The ``"deviance"`` or ``"nll"`` × weight × ``scale`` / ``count``; NaN for bad input.

    It is zero where masked. For a deviance, ``theta`` is the last three arguments of that formula.
    """

    def unweighted(y: Real, offset: Real, exposure: Real, *theta: Any) -> Real:
        if kind == "nll":
            return -log_prob(y, name, *shifted(name, offset, exposure, *theta))
        theta = shifted(name, offset, None, *theta)
        if exposure is None:
            return deviance(y, name, *theta)
        return exposure * deviance(y / exposure, name, *theta)

    def unmasked(y: Real, weight: Real, offset: Real, exposure: Real, *theta: Any) -> Real:
        if exposure is None:
            value = unweighted(y, offset, exposure, *theta)
        else:
            empty = where((exposure == 0) & (y == 0), 0.0, math.nan)
            value = cases(is_positive(exposure), unweighted, empty, y, offset, exposure, *theta)
        if weight is None:
            return value
        value = where((weight == 0) & (value == math.inf), 0.0, value)
        return where(is_nonnegative(weight), weight * value, math.nan)

    args = y, weight, offset, exposure, *theta
    scale = scale / where(count > 0, count, 1.0)
    return scale * (unmasked(*args) if mask is None else cases(mask > 0, unmasked, 0.0, *args))


@formula
def loss_weight(y: Real, mask: Real | None, weight: Real | None) -> Real:
    """What an element adds to the denominator of a mean. ``y`` gives the shape."""
    weight = 1.0 if weight is None else weight
    return weight if mask is None else where(mask > 0, weight, 0.0 * mask)
