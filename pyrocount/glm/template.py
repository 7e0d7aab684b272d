"""The GLM as an ordinary Pyro model. This is its only definition: ``fit`` traces it."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger
from torch import BoolTensor, Tensor

from pyrocount.glm.outcome import outcome
from pyrocount.glm.predictor import Predictor
from pyrocount.glm.rows import Rows
from pyrocount.glm.spec import ModelSpec
from pyrocount.terms import Priors
from pyrocount.terms.fields import Field
from pyrocount.terms.fixed import FEW_COLUMNS
from pyrocount.terms.sites import real


@dataclass
class Prior:
    """The sites' priors, and what they know of the training rows.

    Attributes:
        shifts: By parameter: the centres of its numeric fixed columns, and 0 for the others.
        log_level: The log mean outcome per unit of exposure.
        log_volume: The log mean of weight × exposure.
    """

    sites: Priors
    shifts: dict[str, np.ndarray]
    log_level: float
    log_volume: float

    def log_unit(self, spec: ModelSpec, parameter: str, values: dict[str, Tensor]) -> Any:
        """A tensor if a parameter's unit depends on a learned one, such as the power."""
        return spec.family.log_unit(parameter, spec.fixed | values, self.log_level, self.log_volume)

    def pivot(self, predictor: Predictor) -> np.ndarray | float:
        """The fixed columns' values at which ``fit`` takes the linear predictor as a coordinate.

        It is the centre, but at the base levels if those are many: that keeps the Hessian sparse.
        """
        if f"{predictor.intercept}_centered" not in self.sites:
            return 0.0
        center = self.sites.centers[predictor.prefix]
        return center if len(center) <= FEW_COLUMNS else self.shifts[predictor.parameter]


def glm_model(spec: ModelSpec, prior: Prior, rows: Rows, batch_size: int | None = None) -> Tensor:
    """Sample the parameters, then ``y``, which is observed if the rows have an outcome."""
    with _ForPyro():
        values = sample_variables(spec, prior)
    values = {name: _unplated(values[name], len(dims)) for name, dims in spec.dims.items()}
    subsampled = batch_size is not None and batch_size < len(rows)
    with pyro.plate("obs", len(rows), batch_size if subsampled else None, dim=-1) as positions:
        index: Any = positions if subsampled else slice(None)
        result = outcome(spec, rows, values, index)
        y = rows.tensors(index, result.log_rate.device).get("y")
        with _weighted(result.weights):
            return pyro.sample("y", result.distribution, obs=y)


def sample_variables(spec: ModelSpec, prior: Prior) -> dict[str, Tensor]:
    """Every variable that the outcome depends on, in the user's units."""
    values: dict[str, Tensor] = {}
    for name in reversed(spec.constants):  # the power comes before what it gives a unit
        if name in prior.sites:
            values[name] = pyro.sample(name, prior.sites[name])
        else:
            unitless = pyro.sample(f"{name}_unitless", prior.sites[f"{name}_unitless"])
            value = unitless * prior.log_unit(spec, name, values).exp()
            values[name] = pyro.deterministic(name, value, event_dim=0)
    for predictor in spec.predictors.values():
        for term in predictor.terms:
            values |= term.sample(prior.sites)
        if (intercept := predictor.intercept) is None:
            continue
        if intercept in prior.sites:
            values[intercept] = pyro.sample(intercept, prior.sites[intercept])
        else:
            values[intercept] = _sample_centered(spec, prior, predictor, values)
    return values


def _sample_centered(
    spec: ModelSpec, prior: Prior, predictor: Predictor, values: dict[str, Tensor]
) -> Tensor:
    """An intercept whose prior holds at the centre of the columns, and without its unit."""
    name, at_center, infer = f"{predictor.intercept}_centered", real(0.0), {}
    if predictor.design.n_columns:
        coef, center = values[predictor.fixed.coef], prior.sites.centers[predictor.prefix]
        at_center = coef @ real(center)
        if (gap := center - prior.pivot(predictor)).any():
            infer["shift"] = coef @ real(gap)
    for term in predictor.special:
        if (effect := term.effects[0]) in prior.sites.centers:
            at_center = at_center + values[effect] @ real(prior.sites.centers[effect])
    value = pyro.sample(name, prior.sites[name], infer=cast(Any, infer)) - at_center
    if isinstance(log_unit := prior.log_unit(spec, predictor.parameter, values), Tensor):
        value = value + log_unit
    return pyro.deterministic(cast(str, predictor.intercept), value, event_dim=0)


class _ForPyro(Messenger):
    """Readies the sites for Pyro's own algorithms: fields are sampled in their raw form."""

    def _pyro_sample(self, msg: Any) -> None:
        if isinstance(field := msg["fn"], Field):
            value = field.from_raw(pyro.sample(f"{msg['name']}_raw", field.raw))
            point = dist.Delta(value, event_dim=field.event_dim, validate_args=False)
            msg.update(fn=point.mask(False), value=value, is_observed=True)
            msg["infer"]["_deterministic"] = True

    def _pyro_post_sample(self, msg: Any) -> None:
        """In float64, with a last batch dimension of length 1 for the plate of rows, if any.

        S draws of a vector come as (S, 1, P) from a vectorised ELBO, and as (S, P) in prediction.
        """
        value = msg["value"].to(torch.float64)
        axis = value.ndim - msg["fn"].event_dim - 1
        msg["value"] = value.unsqueeze(axis + 1) if axis >= 0 and value.shape[axis] != 1 else value


def _unplated(value: Tensor, event_dim: int) -> Tensor:
    """Drop the dimension of length 1 that stands for the plate of rows in vectorised draws."""
    axis = value.ndim - event_dim - 1
    return value.squeeze(axis) if axis >= 0 else value


def _weighted(weights: Tensor | None) -> contextlib.ExitStack:
    stack = contextlib.ExitStack()
    if weights is not None:  # Pyro's scale must be positive
        stack.enter_context(poutine.mask(mask=cast(BoolTensor, weights > 0)))
        stack.enter_context(poutine.scale(scale=weights.masked_fill(weights == 0, 1.0)))
    return stack
