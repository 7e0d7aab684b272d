"""NUTS, SVI, the Laplace approximation and ArviZ conversion, for a Pyro model or a density."""

from pyrocount.inference.pyro_models import sample_posterior, to_arviz
from pyrocount.inference.trust import ConvergenceWarning

__all__ = ["ConvergenceWarning", "sample_posterior", "to_arviz"]
