"""The distributions of counts."""

from __future__ import annotations

from pyrocount.distributions.base import FamilyDistribution, Value, domains, one_of, parameter
from pyrocount.families import constraints, named


class _Counts(FamilyDistribution):
    support = constraints.COUNT


class Poisson(_Counts):
    r"""Counts with mean and variance λ.

    .. math:: P(y) = \lambda^y e^{-\lambda} / y!

    Args:
        rate: λ ≥ 0.
        log_rate: log λ, in place of ``rate``.

    Example:
        >>> Poisson(0.4).log_sf(16)
        tensor(-49.4596)
    """

    _family = named("poisson")
    arg_constraints = domains(_family, "rate")
    rate, log_rate = map(parameter, arg_constraints)

    def __init__(
        self,
        rate: Value | None = None,
        *,
        log_rate: Value | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(self._family, one_of("rate", rate, "log_rate", log_rate), validate_args)


class _Dispersed(_Counts):
    mean, log_mean, dispersion = map(parameter, ("mean", "log_mean", "dispersion"))

    def __init__(
        self,
        mean: Value | None = None,
        dispersion: Value | None = None,
        *,
        log_mean: Value | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = one_of("mean", mean, "log_mean", log_mean)
        super().__init__(self._family, {**given, "dispersion": dispersion}, validate_args)


class NegativeBinomial1(_Dispersed):
    """Counts with mean μ and variance μ(1 + φ): a :class:`NegativeBinomial2` with r = μ/φ.

    Args:
        mean: μ ≥ 0.
        dispersion: φ ≥ 0. 0 gives the Poisson.
        log_mean: log μ, in place of ``mean``.

    Example:
        >>> NegativeBinomial1(4.0, 0.5).variance
        tensor(6.)
    """

    _family = named("nb1")
    arg_constraints = domains(_family)


class ConwayMaxwellPoisson(_Dispersed):
    r"""Counts that may vary less than the Poisson's, or more. λ is solved for to give the mean.

    .. math:: P(y) \propto \lambda^y / (y!)^\nu

    Args:
        mean: μ ≥ 0, the exact mean.
        dispersion: 1/ν > 0, as in glmmTMB. 1 gives the Poisson. The variance of large counts is
            about dispersion × mean.
        log_mean: log μ, in place of ``mean``.

    Example:
        >>> ConwayMaxwellPoisson(4.0, 0.5).mode
        tensor(4.)
    """

    _family = named("compois")
    arg_constraints = domains(_family)


class NegativeBinomial2(_Counts):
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

    _family = named("nb2")
    arg_constraints = domains(_family)
    mean, log_mean, concentration = map(parameter, arg_constraints)

    def __init__(
        self,
        mean: Value | None = None,
        concentration: Value | None = None,
        *,
        log_mean: Value | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = one_of("mean", mean, "log_mean", log_mean)
        super().__init__(self._family, {**given, "concentration": concentration}, validate_args)


class ZeroInflatedPoisson(_Counts):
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

    _family = named("zip")
    arg_constraints = domains(_family, "rate")
    rate, log_rate, gate, gate_logits = map(parameter, arg_constraints)

    def __init__(
        self,
        rate: Value | None = None,
        *,
        log_rate: Value | None = None,
        gate: Value | None = None,
        gate_logits: Value | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = {
            **one_of("rate", rate, "log_rate", log_rate),
            **one_of("gate", gate, "gate_logits", gate_logits),
        }
        super().__init__(self._family, given, validate_args)


class ZeroInflatedNegativeBinomial2(_Counts):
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

    _family = named("zinb")
    arg_constraints = domains(_family, "rate")
    rate, log_rate, concentration, gate, gate_logits = map(parameter, arg_constraints)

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
        given = {
            **one_of("rate", rate, "log_rate", log_rate),
            "concentration": concentration,
            **one_of("gate", gate, "gate_logits", gate_logits),
        }
        super().__init__(self._family, given, validate_args)
