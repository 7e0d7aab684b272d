"""Counts with structural zeros mixed in."""

from __future__ import annotations

import torch
from torch import Tensor

from pyrocount.distributions import constraints
from pyrocount.distributions.base import CountFamily, Value, one_of
from pyrocount.distributions.negative_binomial import gamma_mixed
from pyrocount.numerics import sampling
from pyrocount.numerics.bridge import evaluate
from pyrocount.numerics.counts import zinb_log_prob, zip_log_prob
from pyrocount.numerics.sampling import Rng


class _ZeroInflated(CountFamily):
    """Zero with probability ``gate``, and otherwise a count with mean ``rate``."""

    arg_constraints = {
        "rate": constraints.NONNEGATIVE,
        "log_rate": constraints.LOG_NONNEGATIVE,
        "gate": constraints.PROBABILITY,
        "gate_logits": constraints.NUMBER,
    }
    support = constraints.COUNT

    @property
    def rate(self) -> Tensor:
        return self._natural("rate").expand(self.batch_shape)

    @property
    def log_rate(self) -> Tensor:
        return self._logarithm("rate").expand(self.batch_shape)

    @property
    def gate(self) -> Tensor:
        given = "gate" in self._given
        gate = self._tensor("gate") if given else self._tensor("gate_logits").sigmoid()
        return gate.expand(self.batch_shape)

    @property
    def gate_logits(self) -> Tensor:
        dtype, wide = self._dtypes()
        given = "gate_logits" in self._given
        logits = self._tensor("gate_logits") if given else self._tensor("gate", wide).logit()
        return logits.to(dtype).expand(self.batch_shape)

    @property
    def mean(self) -> Tensor:
        dtype, wide = self._dtypes()
        return (self._open(wide) * self._natural("rate", wide)).to(dtype).expand(self.batch_shape)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 + self.rate * (self.gate + self._overdispersion()))

    def _open(self, dtype: torch.dtype) -> Tensor:
        """1 − gate, with all its digits when the gate is nearly closed."""
        if "gate" in self._given:
            return 1 - self._tensor("gate", dtype)
        return torch.sigmoid(-self._tensor("gate_logits", dtype))

    def _overdispersion(self) -> Value:
        return 0.0

    def _rates(self, shape: torch.Size, dtype: torch.dtype, rng: Rng) -> Tensor:
        return self._natural("rate", dtype).expand(shape)

    def _sample(self, shape: torch.Size, dtype: torch.dtype, rng: Rng) -> Tensor:
        rates, opened = self._rates(shape, dtype, rng), self._open(dtype)
        valid = (opened >= 0) & (opened <= 1) & (rates >= 0)
        rates = rates.where(sampling.uniform(rates, rng) < opened, 0.0)
        return sampling.poisson(rates.where(valid, torch.nan), rng)

    def _count_parameters(self) -> tuple:
        rate, gate = self._form("rate", "log_rate"), self._form("gate", "gate_logits")
        return *rate, self._given.get("concentration"), *gate


class ZeroInflatedPoisson(_ZeroInflated):
    r"""A Poisson count that is replaced by zero with probability π.

    .. math:: P(y) = \pi [y = 0] + (1 - \pi) \lambda^y e^{-\lambda} / y!

    Args:
        rate: λ ≥ 0, the mean of the Poisson part.
        log_rate: log λ, in place of ``rate``.
        gate: π in [0, 1].
        gate_logits: logit π, in place of ``gate``.

    Example:
        >>> ZeroInflatedPoisson(200.0, gate=0.0).log_prob(torch.tensor(0))
        tensor(-200.)
    """

    def __init__(
        self,
        rate: Value | None = None,
        *,
        log_rate: Value | None = None,
        gate: Value | None = None,
        gate_logits: Value | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = one_of("rate", rate, "log_rate", log_rate)
        super().__init__(
            {**given, **one_of("gate", gate, "gate_logits", gate_logits)}, validate_args
        )

    def _log_prob(self, value: Value) -> Tensor:
        rate, gate = self._form("rate", "log_rate"), self._form("gate", "gate_logits")
        return evaluate(zip_log_prob, value, *rate, *gate)


class ZeroInflatedNegativeBinomial2(_ZeroInflated):
    """A :class:`NegativeBinomial2` count that is replaced by zero with probability π.

    Args:
        rate: μ ≥ 0, the mean of the count part.
        concentration: r > 0. The count part has variance μ + μ²/r.
        log_rate: log μ, in place of ``rate``.
        gate: π in [0, 1].
        gate_logits: logit π, in place of ``gate``.

    Example:
        >>> ZeroInflatedNegativeBinomial2(4.0, 2.0, gate=0.25).mean
        tensor(3.)
    """

    arg_constraints = {**_ZeroInflated.arg_constraints, "concentration": constraints.CONCENTRATION}

    @property
    def concentration(self) -> Tensor:
        return self._tensor("concentration").expand(self.batch_shape)

    def __init__(
        self,
        rate: Value | None = None,
        concentration: Value | None = None,
        *,
        log_rate: Value | None = None,
        gate: Value | None = None,
        gate_logits: Value | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = {**one_of("rate", rate, "log_rate", log_rate), "concentration": concentration}
        super().__init__(
            {**given, **one_of("gate", gate, "gate_logits", gate_logits)}, validate_args
        )

    def _overdispersion(self) -> Value:
        return 1 / self.concentration

    def _rates(self, shape: torch.Size, dtype: torch.dtype, rng: Rng) -> Tensor:
        return gamma_mixed(
            self._natural("rate", dtype), self._tensor("concentration", dtype), shape, rng
        )

    def _log_prob(self, value: Value) -> Tensor:
        return evaluate(zinb_log_prob, value, *self._count_parameters())
