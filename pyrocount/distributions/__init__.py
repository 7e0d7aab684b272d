"""Likelihoods for Pyro models and PyTorch losses."""

from pyrocount.distributions.negative_binomial import NegativeBinomial2
from pyrocount.distributions.tweedie import Tweedie
from pyrocount.distributions.zero_inflated import ZeroInflatedNegativeBinomial2, ZeroInflatedPoisson

__all__ = ["NegativeBinomial2", "Tweedie", "ZeroInflatedNegativeBinomial2", "ZeroInflatedPoisson"]
