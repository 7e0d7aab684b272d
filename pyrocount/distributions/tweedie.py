"""The Tweedie family."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributions.constraints import dependent_property

from pyrocount.distributions import constraints
from pyrocount.distributions.base import Family, Value, one_of, precision
from pyrocount.kernels.bridge import evaluate, evaluate_constant, result_type
from pyrocount.numerics.sampling import tweedie_draw
from pyrocount.numerics.tweedie import member_log_prob, tweedie_variance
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
    _sampler = staticmethod(tweedie_draw)

    @dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> Any:
        if self._member == "poisson":
            return constraints.Multiples(self._tensor("dispersion"))
        return _SUPPORTS[self._member]

    @property
    def mean(self) -> Tensor:
        return self._expanded(self._natural("mean"))

    @property
    def log_mean(self) -> Tensor:
        return self._expanded(self._logarithm("mean"))

    @property
    def dispersion(self) -> Tensor:
        return self._expanded(self._tensor("dispersion"))

    @property
    def power(self) -> Tensor:
        return self._expanded(self._tensor("power"))

    @property
    def variance(self) -> Tensor:
        return self._expanded(evaluate(tweedie_variance, *self._parameters()))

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

    def _parameters(self) -> tuple:
        mean, is_log = self._form("mean", "log_mean")
        return self._member, mean, is_log, self._given["dispersion"], self._given["power"]

    def _log_prob(self, value: Value) -> Tensor:
        return evaluate(member_log_prob, value, *self._parameters())

    def _cdf(self, value: Value) -> Tensor:
        return self._evaluate_tails(tweedie_cdf, value, *self._parameters())

    def _icdf(self, q: Value) -> Tensor:
        smallest = torch.finfo(result_type([q, *self._given.values()])[0]).tiny
        return self._evaluate_tails(tweedie_icdf, q, *precision(q), smallest, *self._parameters())

    @property
    def _evaluate_tails(self) -> Callable[..., Tensor]:
        return evaluate if self._member == "normal" else evaluate_constant
