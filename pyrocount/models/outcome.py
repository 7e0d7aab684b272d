"""From rows and parameter values to the distribution of the outcome.

The Pyro model and every prediction go through :func:`assemble`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from pyro.distributions import TorchDistribution
from torch import Tensor

from pyrocount.distributions.rows import RowDistribution
from pyrocount.families import Family
from pyrocount.models.rows import Index, Rows, select
from pyrocount.models.spec import ModelSpec, Names


@dataclass
class Outcome:
    """The rows' parameters. All broadcast to ``log_rate``.

    Attributes:
        log_rate: The log mean, of the count part if there is a gate; with offset and exposure.
        parameters: The distribution's other arguments: ``concentration``, ``gate_logits``,
            ``power``, and each row's own ``dispersion``, with exposure and weights in it.
        weights: What multiplies the log likelihood in a count model, if anything.
        unexposed: The rows with exposure 0, if there are any.
    """

    family: Family
    log_rate: Tensor
    parameters: dict[str, Any]
    weights: Tensor | None
    unexposed: Tensor | None

    @cached_property
    def distribution(self) -> TorchDistribution:
        linear = {"mean": self.log_rate, "gate": self.parameters.get("gate_logits")}
        for name, parameter in self.family.parameters.items():
            if name not in linear:
                linear[name] = parameter.link(self.parameters[name])
        if self.unexposed is not None:
            linear["mean"] = self.log_rate.masked_fill(self.unexposed, 0.0)
        return RowDistribution(self.family, linear, self.unexposed)

    def log_likelihood(self, y: Tensor) -> Tensor:
        """Each row's term, times its weight."""
        log_prob = self.distribution.log_prob(y)
        return log_prob if self.weights is None else log_prob * self.weights


def outcome(
    spec: ModelSpec, rows: Rows, values: Mapping[str, Tensor], index: Index = None
) -> Outcome:
    """The outcome of the chosen rows, given the posterior variables in the user's units.

    Args:
        values: Float64, by the names of ``spec.dims``. They share leading dimensions, which the
            result keeps. A group's effects cover the levels of ``rows``, new ones included.
    """
    device = next(iter(values.values())).device
    linear = {name: _linear_predictor(rows, name, values, index) for name in spec.predictors}
    constants = {name: values[name][..., None] for name in spec.constants}
    exposure, weights = (
        None if column is None else select(column, index, device)
        for column in (rows.exposure, rows.weights)
    )
    return assemble(spec, linear, constants, exposure, weights, rows.any_unexposed)


def assemble(
    spec: ModelSpec,
    linear: Mapping[str, Tensor],
    constants: Mapping[str, Tensor],
    exposure: Tensor | None,
    weights: Tensor | None,
    any_unexposed: bool,
) -> Outcome:
    """The outcome, from linear predictors, constants and columns that broadcast in any layout."""
    log_rate, unexposed = linear["mean"], None
    parameters: dict[str, Any] = {}
    for name in spec.family.parameters:
        if name in linear:
            value = linear[name] if name == "gate" else linear[name].exp()
        else:
            fixed = spec.fixed.get(name)
            value = constants[name] if fixed is None else _scalar(fixed, log_rate.device)
            value = value.logit() if name == "gate" else value
        parameters["gate_logits" if name == "gate" else name] = value
    if not spec.family.is_count and spec.family.power is not None:
        parameters["power"] = int(spec.family.power)

    if exposure is not None:
        log_rate = log_rate + exposure.log()
        if any_unexposed:
            unexposed = exposure == 0
            exposure = exposure.masked_fill(unexposed, 1.0)
        if "dispersion" in parameters:
            factor = ((1 - parameters["power"]) * exposure.log()).exp()
            parameters["dispersion"] = parameters["dispersion"] * factor
    if weights is not None and "dispersion" in parameters:
        parameters["dispersion"], weights = parameters["dispersion"] / weights, None
    return Outcome(spec.family, log_rate, parameters, weights, unexposed)


def _linear_predictor(
    rows: Rows, predictor: str, values: Mapping[str, Tensor], index: Index = None
) -> Tensor:
    """intercept + X·coef + group effects + offset, of shape (..., row)."""
    design, names = rows.designs[predictor], Names.of(predictor)
    device = next(iter(values.values())).device
    parts = [values[names.coef]] if design.spec.n_columns else []
    parts += [values[names.effect(group)] for group in design.groups]
    if parts:
        batch = torch.broadcast_shapes(*[part.shape[:-1] for part in parts])
        joined = (
            parts[0] if len(parts) == 1 else torch.cat([p.expand(*batch, -1) for p in parts], -1)
        )
        total = rows.product(predictor, joined, index)
    else:
        total = _scalar(0.0, device).expand(len(rows if index is None else index))
    if design.spec.intercept:
        total = total + values[names.intercept][..., None]
    return total if design.offset is None else total + select(design.offset, index, device)


def _scalar(value: float, device: torch.device) -> Tensor:
    return torch.scalar_tensor(value, dtype=torch.float64, device=device)
