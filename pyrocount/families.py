"""The one table of GLM families. All have the log link."""

from __future__ import annotations

import difflib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from pyro.distributions import TorchDistribution

from pyrocount.distributions import (
    NegativeBinomial2,
    Tweedie,
    ZeroInflatedNegativeBinomial2,
    ZeroInflatedPoisson,
)

POWER_BOUNDS = (1.01, 1.99)
"""The range of a learned Tweedie power."""


@dataclass(frozen=True)
class Family:
    """An outcome distribution, and what it needs beside its mean.

    Attributes:
        outcome: Which outcomes are valid.
        parameters: Among ``dispersion``, ``concentration``, ``gate`` and ``power``.
        power: The p in Var ∝ meanᵖ, where the family fixes it.
        distribution: Takes the log mean (of the count part, if there is a gate), then the
            parameters by name; the gate as ``gate_logits``.
    """

    name: str
    outcome: Literal["count", "nonnegative", "positive"]
    parameters: tuple[str, ...]
    power: float | None
    distribution: Callable[..., TorchDistribution]

    @property
    def is_count(self) -> bool:
        return self.outcome == "count"


def _poisson(log_mean: Any) -> TorchDistribution:
    return Tweedie(log_mean=log_mean, dispersion=1.0, power=1)


def _nb2(log_mean: Any, **parameters: Any) -> TorchDistribution:
    return NegativeBinomial2(log_mean=log_mean, **parameters)


def _zip(log_rate: Any, **parameters: Any) -> TorchDistribution:
    return ZeroInflatedPoisson(log_rate=log_rate, **parameters)


def _zinb(log_rate: Any, **parameters: Any) -> TorchDistribution:
    return ZeroInflatedNegativeBinomial2(log_rate=log_rate, **parameters)


def _tweedie(log_mean: Any, **parameters: Any) -> TorchDistribution:
    return Tweedie(log_mean=log_mean, **parameters)


FAMILIES = {
    family.name: family
    for family in (
        Family("poisson", "count", (), 1.0, _poisson),
        Family("nb2", "count", ("concentration",), None, _nb2),
        Family("zip", "count", ("gate",), None, _zip),
        Family("zinb", "count", ("concentration", "gate"), None, _zinb),
        Family("tweedie", "nonnegative", ("dispersion", "power"), None, _tweedie),
        Family("gamma", "positive", ("dispersion",), 2.0, _tweedie),
        Family("inverse_gaussian", "positive", ("dispersion",), 3.0, _tweedie),
    )
}


def get_family(name: str) -> Family:
    """The family of that name.

    Example:
        >>> get_family("zinb").parameters
        ('concentration', 'gate')
    """
    if isinstance(name, str) and name in FAMILIES:
        return FAMILIES[name]
    close = difflib.get_close_matches(str(name).lower(), FAMILIES, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise ValueError(f"Unknown family {name!r}.{hint} The families are {', '.join(FAMILIES)}.")
