"""NUTS, SVI, the Laplace approximation and ArviZ conversion, for a Pyro model or a density."""

from pyrocount.inference.pyro_models import sample_posterior, to_arviz

__all__ = ["sample_posterior", "to_arviz"]
