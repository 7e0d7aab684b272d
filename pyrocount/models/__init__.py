"""Priors, the Pyro template of a GLM, and its compiled log density."""

from pyrocount.models.outcome import Outcome, outcome
from pyrocount.models.rows import Rows
from pyrocount.models.shrinkage import ElasticNetPrior, HorseshoePrior
from pyrocount.models.spec import ModelSpec, Names

__all__ = [
    "ElasticNetPrior",
    "HorseshoePrior",
    "ModelSpec",
    "Names",
    "Outcome",
    "Rows",
    "outcome",
]
