"""Likelihoods for Pyro models and PyTorch losses."""

from pyrocount.distributions import divergences, forecast  # noqa: F401
from pyrocount.distributions.counts import (
    ConwayMaxwellPoisson,
    NegativeBinomial1,
    NegativeBinomial2,
    Poisson,
    ZeroInflatedNegativeBinomial2,
    ZeroInflatedPoisson,
)
from pyrocount.distributions.tweedie import Tweedie
from pyrocount.distributions.wrappers import Censored, Hurdle, Truncated, ZeroInflated

__all__ = [
    "Censored",
    "ConwayMaxwellPoisson",
    "Hurdle",
    "NegativeBinomial1",
    "NegativeBinomial2",
    "Poisson",
    "Truncated",
    "Tweedie",
    "ZeroInflated",
    "ZeroInflatedNegativeBinomial2",
    "ZeroInflatedPoisson",
]
