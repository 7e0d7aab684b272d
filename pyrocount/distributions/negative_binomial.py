"""The negative binomial in its mean and concentration."""

from __future__ import annotations

from torch import Tensor

from pyrocount.distributions import constraints
from pyrocount.distributions.base import CountFamily, Value, one_of
from pyrocount.kernels.bridge import evaluate
from pyrocount.numerics.counts import nb2_log_prob


class NegativeBinomial2(CountFamily):
    r"""Counts with mean μ and variance μ + μ²/r.

    .. math:: P(y) = \frac{\Gamma(y + r)}{\Gamma(r)\,y!} \frac{r^r \mu^y}{(r + \mu)^{r + y}}

    Args:
        mean: μ ≥ 0.
        concentration: r > 0. Infinity gives the Poisson.
        log_mean: log μ, in place of ``mean``.

    Example:
        >>> import torch
        >>> round(NegativeBinomial2(5.0, 1e6).log_prob(torch.tensor(3)).item(), 6)
        -1.963445
    """

    arg_constraints = {
        "mean": constraints.NONNEGATIVE,
        "log_mean": constraints.LOG_NONNEGATIVE,
        "concentration": constraints.CONCENTRATION,
    }
    support = constraints.COUNT

    @property
    def mean(self) -> Tensor:
        return self._expanded(self._natural("mean"))

    @property
    def log_mean(self) -> Tensor:
        return self._expanded(self._logarithm("mean"))

    @property
    def concentration(self) -> Tensor:
        return self._expanded(self._tensor("concentration"))

    def __init__(
        self,
        mean: Value | None = None,
        concentration: Value | None = None,
        *,
        log_mean: Value | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = one_of("mean", mean, "log_mean", log_mean)
        super().__init__({**given, "concentration": concentration}, validate_args)

    def _log_prob(self, value: Value) -> Tensor:
        mean, is_log = self._form("mean", "log_mean")
        return evaluate(nb2_log_prob, value, mean, is_log, self._given["concentration"])

    def _parameters(self) -> tuple:
        return *self._form("mean", "log_mean"), self._given["concentration"], None, False
