"""Chooses a GLM's priors. The defaults follow the units of the training rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import pyro.distributions as dist
from scipy.special import logsumexp
from torch import Tensor

from pyrocount.design.gather import Gather, alone, total
from pyrocount.glm.predictor import LinearPredictor, Predictor
from pyrocount.glm.rows import Rows
from pyrocount.glm.spec import ModelSpec
from pyrocount.glm.template import Prior
from pyrocount.kernels.threads import blas_for
from pyrocount.terms.priors import ANYWHERE, Priors, RowWeights, make
from pyrocount.terms.sites import describe, in_units, real


def choose_prior(
    spec: ModelSpec, rows: Rows, given: Mapping[str, Any] | None, gather: Gather = alone
) -> Prior:
    """The user's priors where they are given. With a ``gather``, for all the shards' rows."""
    y, is_live = cast(np.ndarray, rows.y), rows.informative()
    weights = is_live * (1.0 if rows.weights is None else rows.weights)
    repeats = weights if spec.family.weights_repeat else is_live * 1.0
    volumes, outcomes = weights if rows.exposure is None else weights * rows.exposure, weights * y
    sums = [outcomes.sum(), volumes.sum(), is_live.sum(), repeats[y > 0].sum()]
    amount, volume, n_rows, positives = total(gather, np.array(sums))
    if amount == 0 and not spec.family.is_count:
        raise ValueError(
            "The outcome is 0 in every row, which tells a model of amounts nothing of their "
            'scale. For counts use family="poisson".'
        )
    log_rate = log_level = float(np.log((amount or 0.5) / volume))
    if (offset := rows.predictors["mean"].offset) is not None:
        log_rate = np.log(amount or 0.5) - np.logaddexp.reduce(gather(logsumexp(offset, b=volumes)))

    sites = Priors(given, RowWeights(repeats, outcomes, positives, gather), spec.dims)
    prior = Prior(sites, {}, log_level, float(np.log(volume / n_rows)))
    for name in spec.constants:
        _choose_constant(spec, prior, name)
    with blas_for(max(predictor.design.n_columns for predictor in spec.predictors.values())):
        for name, predictor in spec.predictors.items():
            level = log_rate if name == "mean" else None
            _choose_predictor(spec, prior, predictor, rows.predictors[name], level)
    sites.finish(spec.fixed)
    return prior


def _default(spec: ModelSpec, name: str, log_unit: float = 0.0) -> Any:
    is_cut = spec.bounds.get("truncated_lower", 0.0) != 0.0
    if name == "dispersion" and is_cut and not spec.family.is_count:
        # With the small amounts cut off, the likelihood levels out as the dispersion grows. A prior
        # that is nearly flat in its logarithm would put much of the posterior on that plateau.
        return make(dist.HalfCauchy, float(np.exp(log_unit)))
    return spec.family.parameters[name].default_prior(log_unit)


def _unit(spec: ModelSpec, prior: Prior, name: str) -> tuple[float, str]:
    """A parameter's typical log unit; and its formula, if that has a learned parameter in it."""
    learned = [other for other in spec.family.unit_parameters if other in spec.constants]
    values = {other: _default(spec, other).mean for other in learned}
    typical = prior.log_unit(spec, name, values)
    if not isinstance(typical, Tensor):
        return typical, ""
    origin = dict.fromkeys(learned, real(0.0))
    text = f"{(constant := prior.log_unit(spec, name, origin)):.3g}"
    for other in learned:
        slope = float(prior.log_unit(spec, name, origin | {other: real(1.0)}) - constant)
        text += f" {'-+'[slope >= 0]} {abs(slope):.3g} {other}"
    return float(typical), text


def _choose_constant(spec: ModelSpec, prior: Prior, name: str) -> None:
    parameter, (log_unit, formula) = spec.family.parameters[name], _unit(spec, prior, name)
    if formula and not prior.sites.is_given(name):
        prior.sites.set(f"{name}_unitless", default := _default(spec, name), "")
        prior.sites.lines.append(f"{name} ~ {describe(default)}, in units of exp({formula})")
    else:
        domain = parameter.domain.lower_bound, parameter.domain.upper_bound
        prior.sites.choose(name, _default(spec, name, log_unit), domain, log_unit)


def _choose_predictor(
    spec: ModelSpec,
    prior: Prior,
    predictor: Predictor,
    linear: LinearPredictor,
    level: float | None,
) -> None:
    """``level`` is about where the linear predictor lies; by default, at the parameter's unit."""
    sites, name, first_line = prior.sites, predictor.intercept, len(prior.sites.lines)
    if name is None and not predictor.terms:
        raise ValueError(
            f"The formula {predictor.design.formula!r} has neither intercept nor terms."
        )
    loc, formula = _unit(spec, prior, predictor.parameter) if level is None else (level, "")
    sd = cast(float, spec.family.all_parameters[predictor.parameter].intercept_sd)
    sites.levels[predictor.prefix], sites.centers[predictor.prefix] = (loc, sd), np.empty(0)
    for term in predictor.terms:
        term.choose_priors(linear.columns[term], sites)
    center = sites.centers[predictor.prefix]
    shift = prior.shifts[predictor.parameter] = np.zeros(len(center))
    if len(center):
        dense = linear.matrices[predictor.fixed.coef].dense_columns
        shift[dense] = center[dense]
    if name is None:
        return

    has_center = len(center) > 0 or any(t.effects[0] in sites.centers for t in predictor.special)
    remarks = ["at the centre of the columns"] * has_center
    remarks += [f"less ({formula})"] * bool(formula)
    if sites.is_given(name):
        sites.set(name, own := sites.own(name, ANYWHERE, loc=loc), "")
        text = describe(own)
    else:
        loc = 0.0 if formula else loc
        default = in_units(make(dist.Normal, loc, sd), loc=loc)
        sites.set(f"{name}_centered" if remarks else name, default, "")
        text = ", ".join([describe(default), *remarks])
    sites.lines.insert(first_line, f"{name} ~ {text}")
