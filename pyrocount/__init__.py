"""Exact, fast Tweedie and count likelihoods, Bayesian GLMs and losses for Pyro and PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pyrocount import distributions, losses
from pyrocount.distributions import *  # noqa: F403
from pyrocount.exceptions import ConvergenceWarning, MisfitWarning, SlowModelWarning
from pyrocount.losses import *  # noqa: F403

if TYPE_CHECKING:
    from pyrocount.inference import sample_posterior, to_arviz
    from pyrocount.penalized import elastic_net, elastic_net_cv
    from pyrocount.regression import GLM
    from pyrocount.results import compare, load
    from pyrocount.terms import ElasticNetPrior, HorseshoePrior

__version__ = "0.2.0"

# These bring in pandas, ArviZ and nutpie, so each loads on first use.
_LAZY = {
    "GLM": "regression",
    "ElasticNetPrior": "terms",
    "HorseshoePrior": "terms",
    "sample_posterior": "inference",
    "to_arviz": "inference",
    "compare": "results",
    "load": "results",
    "elastic_net": "penalized",
    "elastic_net_cv": "penalized",
}

__all__ = [
    "GLM",
    "ConvergenceWarning",
    "ElasticNetPrior",
    "HorseshoePrior",
    "MisfitWarning",
    "SlowModelWarning",
    "compare",
    "elastic_net",
    "elastic_net_cv",
    "load",
    "sample_posterior",
    "to_arviz",
]
__all__ += distributions.__all__
__all__ += losses.__all__


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'pyrocount' has no attribute {name!r}")
    return getattr(import_module(f"pyrocount.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
