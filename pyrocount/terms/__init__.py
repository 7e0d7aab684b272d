"""The terms of a linear predictor, one to a file: their columns, priors and Pyro statements."""

from pyrocount.terms.base import Columns, Term
from pyrocount.terms.fixed import Fixed
from pyrocount.terms.priors import Priors
from pyrocount.terms.registry import TERMS
from pyrocount.terms.shrinkage import ElasticNetPrior, HorseshoePrior

__all__ = ["TERMS", "Columns", "ElasticNetPrior", "Fixed", "HorseshoePrior", "Priors", "Term"]
