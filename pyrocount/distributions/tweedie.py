"""The Tweedie family."""

from __future__ import annotations

import numbers
from typing import Any

from torch import Tensor
from torch.distributions import Gamma, Normal
from torch.distributions.constraints import dependent_property

from pyrocount.distributions.base import FamilyDistribution, Value, domains, one_of, parameter
from pyrocount.families import Family, constraints, named
from pyrocount.families.scaled_poisson import Multiples
from pyrocount.kernels.bridge import working_dtype

_COMPOUND = named("tweedie")
_CLASSICAL = list(enumerate(map(named, ("normal", "scaled_poisson", "gamma", "inverse_gaussian"))))


def member(power: Any) -> Family:
    """The family with that power: a classical one only for its own Python number."""
    if isinstance(power, (float, int, numbers.Real)):
        for special, family in _CLASSICAL:
            if power == special:
                return family
    return _COMPOUND


class Tweedie(FamilyDistribution):
    r"""The exponential dispersion family with mean μ and variance φμᵖ.

    For 1 < p < 2 it is a sum of a Poisson number of gamma variables: a density above zero, and

    .. math:: P(0) = \exp\left(-\frac{\mu^{2-p}}{\phi (2 - p)}\right).

    Reference: P. K. Dunn and G. K. Smyth, *Series evaluation of Tweedie exponential dispersion
    model densities* (2005).

    Args:
        mean: μ ≥ 0; positive for p ≥ 2, and any number for p = 0.
        dispersion: φ > 0.
        power: p in (1, 2), which may be a learned tensor. The Python numbers 0, 1, 2 and 3 give
            the normal, φ times a Poisson, the gamma and the inverse Gaussian.
        log_mean: log μ, in place of ``mean``.

    Example:
        >>> import torch
        >>> Tweedie(1.0, 4.0, 1.5).log_prob(torch.tensor([0.0, 1.0]))
        tensor([-0.5000, -2.2638])
    """

    arg_constraints = domains(_COMPOUND)
    mean, log_mean, dispersion, power = map(parameter, arg_constraints)

    @dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> Any:
        support = self._family.support
        return Multiples(self._form("dispersion")) if support.is_discrete else support

    def __init__(
        self,
        mean: Value | None = None,
        dispersion: Value | None = None,
        power: Value | None = None,
        *,
        log_mean: Value | None = None,
        validate_args: bool | None = None,
    ) -> None:
        family = member(power)
        if "power" not in family.parameters:
            self.arg_constraints = {**domains(family), "power": constraints.REAL}
        given = one_of("mean", mean, "log_mean", log_mean)
        super().__init__(family, {**given, "dispersion": dispersion, "power": power}, validate_args)

    def _theta(self, held: Any = None) -> list[Any]:
        return super()._theta()[: 2 + len(self._family.parameters)]  # a classical power is left out

    def entropy(self) -> Tensor:
        """For the normal and the gamma. The other powers have no closed form."""
        phi = self.dispersion
        wide = phi.to(working_dtype(phi.device))
        if self._family.support is constraints.REAL:
            return Normal(0.0, phi.sqrt()).entropy()
        if self._family.power == 2:
            return Gamma(1 / wide, 1 / wide).entropy().to(phi.dtype) + self.log_mean
        raise NotImplementedError(
            "The Tweedie's entropy has a closed form for power 0 and 2 alone."
        )

    def _step(self) -> Value:
        return self._given["dispersion"]
