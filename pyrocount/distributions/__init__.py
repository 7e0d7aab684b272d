"""Likelihoods for Pyro models and PyTorch losses."""

from pyrocount.distributions.counts import (
    NegativeBinomial2,
    ZeroInflatedNegativeBinomial2,
    ZeroInflatedPoisson,
)
from pyrocount.distributions.tweedie import Tweedie

__all__ = ["NegativeBinomial2", "Tweedie", "ZeroInflatedNegativeBinomial2", "ZeroInflatedPoisson"]
