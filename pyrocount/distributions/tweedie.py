"""The Tweedie family."""

from __future__ import annotations

import numbers
from typing import Any

import torch
from torch import Tensor
from torch.distributions.constraints import dependent_property

from pyrocount.distributions import constraints
from pyrocount.distributions.base import Family, Value, count_quantile, one_of, reached
from pyrocount.numerics import sampling
from pyrocount.numerics.bridge import evaluate, evaluate_constant, result_type, working_dtype
from pyrocount.numerics.count_quantiles import count_cdf
from pyrocount.numerics.sampling import Rng
from pyrocount.numerics.tweedie import lattice_index, member_log_prob
from pyrocount.numerics.tweedie_quantiles import tweedie_cdf, tweedie_icdf

_MEMBERS = {0: "normal", 1: "poisson", 2: "gamma", 3: "inverse_gaussian"}

_COMPOUND = {
    "mean": constraints.NONNEGATIVE,
    "log_mean": constraints.LOG_NONNEGATIVE,
    "dispersion": constraints.POSITIVE,
    "power": constraints.POWER,
}
_CLASSICAL = {**_COMPOUND, "power": constraints.REAL}
_POSITIVE = {**_CLASSICAL, "mean": constraints.POSITIVE, "log_mean": constraints.REAL}
_PARAMETERS = {
    "tweedie": _COMPOUND,
    "normal": {**_CLASSICAL, "mean": constraints.REAL},
    "poisson": _CLASSICAL,
    "gamma": _POSITIVE,
    "inverse_gaussian": _POSITIVE,
}
_SUPPORTS = {
    "tweedie": constraints.ZERO_OR_POSITIVE,
    "normal": constraints.REAL,
    "gamma": constraints.POSITIVE,
    "inverse_gaussian": constraints.POSITIVE,
}


def member(power: Any) -> str:
    """The name of the family's member: a classical one only for its own Python number."""
    if isinstance(power, (float, int, numbers.Real)):
        for special, name in _MEMBERS.items():
            if power == special:
                return name
    return "tweedie"


class Tweedie(Family):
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
        >>> Tweedie(1.0, 4.0, 1.5).log_prob(torch.tensor([0.0, 1.0]))
        tensor([-0.5000, -2.2638])
    """

    arg_constraints = _COMPOUND

    @dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> Any:
        if self._member == "poisson":
            return constraints.Multiples(self._tensor("dispersion"))
        return _SUPPORTS[self._member]

    @property
    def mean(self) -> Tensor:
        return self._natural("mean").expand(self.batch_shape)

    @property
    def log_mean(self) -> Tensor:
        return self._logarithm("mean").expand(self.batch_shape)

    @property
    def dispersion(self) -> Tensor:
        return self._tensor("dispersion").expand(self.batch_shape)

    @property
    def power(self) -> Tensor:
        return self._tensor("power").expand(self.batch_shape)

    @property
    def variance(self) -> Tensor:
        dtype, wide = self._dtypes()
        power = self._natural("mean", wide) ** self._tensor("power", wide)
        return (self._tensor("dispersion", wide) * power).to(dtype).expand(self.batch_shape)

    def __init__(
        self,
        mean: Value | None = None,
        dispersion: Value | None = None,
        power: Value | None = None,
        *,
        log_mean: Value | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._member = member(power)
        if self._member != "tweedie":
            self.arg_constraints = _PARAMETERS[self._member]
        given = one_of("mean", mean, "log_mean", log_mean)
        super().__init__({**given, "dispersion": dispersion, "power": power}, validate_args)

    def _sample(self, shape: torch.Size, dtype: torch.dtype, rng: Rng) -> Tensor:
        mu = self._natural("mean", dtype).expand(shape)
        phi, p = self._tensor("dispersion", dtype), self._tensor("power", dtype)
        # A positive draw that underflows must not pass for an exact zero.
        smallest = torch.finfo(self._dtypes()[0]).tiny
        if self._member == "tweedie":
            return sampling.compound(mu, phi, p, smallest, rng)
        phi = phi.where(constraints.POSITIVE.check(phi), torch.nan)
        if self._member == "poisson":
            return phi * sampling.poisson(mu / phi, rng)
        if self._member == "normal":
            return mu + phi.sqrt() * sampling.normal(mu, rng)
        mu = mu.where(mu > 0, torch.nan)
        if self._member == "gamma":
            return (mu * phi * sampling.gamma((1 / phi).expand(shape), rng)).clamp(min=smallest)
        # Michael, Schucany and Haas: one of the two roots of a deviance, whose product is μ².
        half = 0.5 * phi * mu * sampling.normal(mu, rng).square()
        root = 1 + half + (half * (2 + half)).sqrt()
        ratio = torch.where(sampling.uniform(root, rng) * (1 + root) < 1, root, 1 / root)
        return (mu * ratio).clamp(min=smallest)

    def _parameters(self) -> tuple:
        mean, is_log = self._form("mean", "log_mean")
        return self._member, mean, is_log, self._given["dispersion"], self._given["power"]

    def _log_prob(self, value: Value) -> Tensor:
        return evaluate(member_log_prob, value, *self._parameters())

    def _cdf(self, value: Value) -> Tensor:
        if self._member not in ("normal", "poisson"):
            return evaluate_constant(tweedie_cdf, value, *self._parameters())
        dtype, y, mu, phi = self._widened(value)
        if self._member == "normal":
            return (0.5 * torch.erfc((mu - y) / (2 * phi).sqrt())).to(dtype)
        poisson = mu / phi, False, None, None, False
        return evaluate_constant(count_cdf, lattice_index(y, phi), *poisson, dtype=dtype)

    def _icdf(self, q: Value) -> Tensor:
        if self._member not in ("normal", "poisson"):
            dtype = result_type([q, *self._given.values()])[0]
            ends = reached(q), torch.finfo(dtype).tiny
            return evaluate_constant(tweedie_icdf, q, *ends, *self._parameters(), dtype=dtype)
        dtype, wide, mu, phi = self._widened(q)
        if self._member == "normal":
            return (mu + phi.sqrt() * torch.special.ndtri(wide)).to(dtype)
        return (phi * count_quantile(q, mu / phi, False, None, None, False)).to(dtype)

    def _widened(self, value: Value) -> tuple[torch.dtype, Tensor, Tensor, Tensor]:
        """The result's dtype; then the value, μ and φ in the working precision."""
        dtype, device = result_type([value, *self._given.values()])
        work = working_dtype(device)
        phi = self._tensor("dispersion", work)
        value = torch.as_tensor(value, dtype=work, device=device)
        mu = self._natural("mean", work)
        return (
            dtype,
            value,
            mu,
            phi.where(constraints.POSITIVE.check(phi) & mu.isfinite(), torch.nan),
        )
