"""From rows and parameter values to the distribution of the outcome.

The Pyro model and every prediction go through :func:`assemble`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pyrocount.distributions.rows import RowDistribution
from pyrocount.families import Family
from pyrocount.glm.bounds import bounded
from pyrocount.glm.rows import Rows
from pyrocount.glm.spec import ModelSpec


@dataclass
class Outcome:
    """The rows' parameters, which broadcast to one shape.

    Attributes:
        linear: The family's inputs on the link scale, with offset, exposure and weights in them.
            A side that has no bound is None.
        weights: What multiplies the log likelihood, where weights count repeated rows.
        unexposed: The rows with exposure 0, if there are any. Their ``linear`` is for exposure 1.
    """

    family: Family
    linear: dict[str, Tensor]
    weights: Tensor | None
    unexposed: Tensor | None

    @property
    def log_rate(self) -> Tensor:
        """The log mean before any gate or bounds."""
        log_rate = self.linear["mean"]
        return (
            log_rate if self.unexposed is None else log_rate.masked_fill(self.unexposed, -math.inf)
        )

    @cached_property
    def distribution(self) -> RowDistribution:
        return RowDistribution(self.family, self.linear, self.unexposed)

    def log_likelihood(self, y: Tensor) -> Tensor:
        """Each row's term, times its weight."""
        log_prob = self.distribution.log_prob(y)
        return log_prob if self.weights is None else log_prob * self.weights


def outcome(
    spec: ModelSpec, rows: Rows, values: Mapping[str, Tensor], index: Tensor | slice = slice(None)
) -> Outcome:
    """The outcome (..., row) of the chosen rows, given the posterior variables.

    Args:
        values: Float64, by the names of ``spec.dims``, with the same leading dimensions.
    """
    linear = {name: predictor(values, index) for name, predictor in rows.predictors.items()}
    for name in spec.constants:
        linear[name] = spec.family.parameters[name].link(values[name][..., None])
    return assemble(spec, linear, rows.tensors(index, linear["mean"].device), rows.any_unexposed)


def assemble(
    spec: ModelSpec,
    learned: Mapping[str, Tensor],
    columns: Mapping[str, Tensor],
    any_unexposed: bool,
) -> Outcome:
    """The outcome, from the learned parameters on the link scale and the rows' columns.

    These may broadcast in any layout.
    """
    family, device = bounded(spec.family, columns), learned["mean"].device
    linear: dict[str, Any] = dict(learned) | {name: columns.get(name) for name in family.bounds}
    for name, value in spec.fixed.items():
        link = family.parameters[name].link(value)
        linear[name] = torch.scalar_tensor(link, dtype=torch.float64, device=device)
    exposure, weights, unexposed = columns.get("exposure"), columns.get("weights"), None
    if exposure is not None and any_unexposed:
        unexposed = exposure == 0
        exposure = exposure.masked_fill(unexposed, 1.0)
    log_exposure = None if exposure is None else exposure.log()
    log_weights = None if weights is None or family.weights_repeat else weights.log()
    linear = family.expose(linear, log_exposure, log_weights)
    return Outcome(family, linear, weights if family.weights_repeat else None, unexposed)
