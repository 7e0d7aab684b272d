"""A family's parameters and their links."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor

from pyrocount.families import constraints
from pyrocount.families.constraints import Interval
from pyrocount.kernels.ops import Real, exp
from pyrocount.numerics.special import sigmoid

POWER_BOUNDS = (1.01, 1.99)
"""The range of a learned Tweedie power."""


@dataclass(frozen=True)
class Link:
    """The map from a parameter to the scale on which it has its formula, and back."""

    name: str
    forward: Callable[[Tensor], Tensor]
    inverse: Callable[[Real], Real]

    def __call__(self, value: Any) -> Any:
        """The link of a tensor, or of a number."""
        if isinstance(value, Tensor):
            return self.forward(value)
        return self.forward(torch.tensor(value, dtype=torch.float64, device="cpu")).item()

    def __reduce__(self) -> str:
        return self.name.upper()


LOG = Link("log", torch.log, lambda x: math.exp(x) if isinstance(x, float) else exp(x))
LOGIT = Link("logit", torch.logit, sigmoid)
IDENTITY = Link("identity", lambda x: x, lambda x: x)


@dataclass(frozen=True)
class Parameter:
    """One parameter of a family.

    Attributes:
        domain: Its values. An error quotes the domain's ``description``.
        prior: The class and arguments of its default prior, when it is one number for all rows.
        intercept_sd: The default prior sd of its formula's intercept, or None if it may have no
            formula. Both priors are for the parameter over :meth:`.Family.log_unit`.
        link_form: The keyword and the domain of its value on the link scale, if distributions
            take that too. Formulas then get the value, and whether it is in that form.
        fixable: The values that a GLM may fix it at, if they are not the whole domain.
    """

    name: str
    link: Link
    domain: Interval
    prior: tuple = (dist.LogNormal, 0.0, 3.0)
    intercept_sd: float | None = 3.0
    link_form: tuple[str, Interval] | None = None
    fixable: Interval | None = None

    @property
    def may_have_formula(self) -> bool:
        return self.intercept_sd is not None

    def default_prior(self, log_unit: float = 0.0) -> dist.Distribution:
        """In float64. Only a lognormal prior has a unit."""
        kind, first, *rest = self.prior
        arguments = [torch.tensor(x, dtype=torch.float64) for x in (first + log_unit, *rest)]
        return kind(*arguments, validate_args=False)

    def require_fixable(self, value: float) -> None:
        constraints.require(self.name, value, self.fixable or self.domain)

    def domain_of(self, on_link_scale: bool) -> Interval:
        return self.link_form[1] if self.link_form and on_link_scale else self.domain


def _mean(domain: Interval, log_domain: Interval) -> Parameter:
    return Parameter("mean", LOG, domain, (dist.LogNormal, 0.0, 5.0), 5.0, ("log_mean", log_domain))


MEAN = _mean(constraints.NONNEGATIVE, constraints.LOG_NONNEGATIVE)
POSITIVE_MEAN = _mean(constraints.POSITIVE, constraints.REAL)
REAL_MEAN = _mean(constraints.REAL, constraints.LOG_NONNEGATIVE)
DISPERSION = Parameter("dispersion", LOG, constraints.POSITIVE)
