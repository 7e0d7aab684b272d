"""The prior of a sample site: its range, its text, and coordinates in which it is about 0 ± 1."""

from __future__ import annotations

import copy
import math
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution, biject_to, constraints, transform_to, transforms


def real(value: Any) -> Tensor:
    return torch.as_tensor(value, dtype=torch.float64, device="cpu")


def in_units(prior: Any, size: int | None = None, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    """The prior of a site that is ``biject_to(support)(loc + scale·θ)``, for a θ of about 0 ± 1.

    Args:
        prior: Float64; one for all elements, one for each, or a joint one.
        size: The length of a vector, or None for a scalar.
    """
    if size is not None and not prior.event_shape:
        prior = dist.Independent(prior.expand([size]), 1)
    if callable(prior) and np.all(loc == 0) and np.all(scale == 1):
        return prior
    return InUnits(prior, real(loc), real(scale))


def unwrapped(prior: Any) -> Any:
    """A prior without its units and its event dimensions."""
    while isinstance(prior, torch.distributions.Independent | InUnits):
        prior = prior.base_dist
    return prior


def bounds(prior: Distribution) -> tuple[np.ndarray, np.ndarray] | None:
    """The ends of a prior's support, or None if that is not an interval."""
    support: Any = prior.support
    while isinstance(support, constraints.independent | Rescaled):
        support = support.base_constraint
    low, high = getattr(support, "lower_bound", None), getattr(support, "upper_bound", None)
    if support.is_discrete or (low is None and high is None and support is not constraints.real):
        return None
    return (
        real(-math.inf if low is None else low).numpy(),
        real(math.inf if high is None else high).numpy(),
    )


def in_float64(prior: Any) -> Any:
    """A copy of a user's prior that is float64, detached, on the CPU and unvalidated."""
    if isinstance(prior, Tensor) and prior.is_floating_point():
        return real(prior.detach()).clone()
    if not isinstance(prior, Distribution):
        return prior
    converted = copy.copy(prior)
    vars(converted).update({name: in_float64(value) for name, value in vars(prior).items()})
    converted._validate_args = False
    return converted


def describe(prior: Distribution) -> str:
    """``Normal(0, 2.5)``; a vector argument is shown by its first values."""
    prior, arguments = unwrapped(prior), []
    for name in prior.arg_constraints:
        if isinstance(value := getattr(prior, name, None), Tensor):
            flat = value.flatten()
            shown = ", ".join(f"{x:.3g}" for x in flat[:8].tolist()) + ", ..." * (len(flat) > 8)
            arguments.append(f"{flat[0]:.3g}" if (flat == flat[0]).all() else f"[{shown}]")
    if isinstance(prior, torch.distributions.Beta):
        arguments = [f"{x.flatten()[0]:.3g}" for x in (prior.concentration1, prior.concentration0)]
    return f"{type(prior).__name__}({', '.join(arguments)})"


class Rescaled(constraints.Constraint):
    """A constraint whose unconstrained coordinates are shifted and scaled."""

    def __init__(self, base: Any, loc: Tensor, scale: Tensor) -> None:
        self.base_constraint, self.loc, self.scale = base, loc, scale
        self.event_dim = base.event_dim

    def check(self, value: Tensor) -> Tensor:
        return self.base_constraint.check(value)


@biject_to.register(Rescaled)
@transform_to.register(Rescaled)
def _from_units(constraint: Rescaled) -> transforms.Transform:
    affine = transforms.AffineTransform(constraint.loc, constraint.scale, constraint.event_dim)
    return transforms.ComposeTransform([affine, biject_to(constraint.base_constraint)])


class InUnits(dist.TorchDistribution):
    """``base`` itself, with a support that tells Pyro's algorithms the variable's scale.

    They start and step in unconstrained coordinates of size 1. With this, a coefficient of size
    1e-9 can be a sample site in the user's units and still be found.
    """

    arg_constraints: dict[str, constraints.Constraint] = {}

    def __init__(self, base: Distribution, loc: Tensor, scale: Tensor) -> None:
        self.base_dist, self._loc, self._scale = base, loc, scale
        self.has_rsample = base.has_rsample
        super().__init__(base.batch_shape, base.event_shape, validate_args=False)

    def __repr__(self) -> str:
        return repr(self.base_dist)

    @property
    def support(self) -> constraints.Constraint:
        return Rescaled(self.base_dist.support, self._loc, self._scale)

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def expand(self, batch_shape: Any, _instance: Any = None) -> InUnits:
        return InUnits(self.base_dist.expand(batch_shape), self._loc, self._scale)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.base_dist.sample(torch.Size(sample_shape))

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.base_dist.rsample(torch.Size(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self.base_dist.log_prob(value)
