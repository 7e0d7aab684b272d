"""Counts with structural zeros mixed in."""

from __future__ import annotations

from torch import Tensor

from pyrocount.distributions import constraints
from pyrocount.distributions.base import CountFamily, Value, one_of
from pyrocount.kernels.bridge import evaluate, result_type, working_dtype
from pyrocount.numerics.counts import count_mean, zinb_log_prob, zip_log_prob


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
        return self._expanded(self._natural("rate"))

    @property
    def log_rate(self) -> Tensor:
        return self._expanded(self._logarithm("rate"))

    @property
    def gate(self) -> Tensor:
        given = "gate" in self._given
        gate = self._tensor("gate") if given else self._tensor("gate_logits").sigmoid()
        return self._expanded(gate)

    @property
    def gate_logits(self) -> Tensor:
        if "gate_logits" in self._given:
            return self._expanded(self._tensor("gate_logits"))
        dtype, device = result_type(self._parameters())
        return self._expanded(self._tensor("gate", working_dtype(device)).logit().to(dtype))

    @property
    def mean(self) -> Tensor:
        rate, gate = self._form("rate", "log_rate"), self._form("gate", "gate_logits")
        return self._expanded(evaluate(count_mean, *rate, *gate))

    def _parameters(self) -> tuple:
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
        >>> import torch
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
        return self._expanded(self._tensor("concentration"))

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

    def _log_prob(self, value: Value) -> Tensor:
        return evaluate(zinb_log_prob, value, *self._parameters())
