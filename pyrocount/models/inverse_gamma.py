"""The inverse gamma distribution of the default priors."""

from __future__ import annotations

from typing import Any

from pyro.distributions import Gamma, TorchDistribution, constraints
from torch import Tensor


class InverseGamma(TorchDistribution):
    """Equal to Pyro's, whose first use imports SymPy and so takes longer than a small fit."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.positive
    has_rsample = True

    def __init__(self, concentration: Tensor, rate: Tensor, validate_args: Any = None) -> None:
        self._inverse = Gamma(concentration, rate, validate_args=validate_args)
        self.concentration, self.rate = self._inverse.concentration, self._inverse.rate
        super().__init__(self._inverse.batch_shape, validate_args=validate_args)

    def expand(self, batch_shape: Any, _instance: Any = None) -> InverseGamma:
        return InverseGamma(self.concentration.expand(batch_shape), self.rate, self._validate_args)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return 1 / self._inverse.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._inverse.log_prob(1 / value) - 2 * value.log()
