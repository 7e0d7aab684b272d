"""A GLM's specification, its default priors, its Pyro template, and the ways to fit it."""

from pyrocount.glm.outcome import Outcome, assemble, outcome
from pyrocount.glm.rows import Rows
from pyrocount.glm.spec import ModelSpec

__all__ = ["ModelSpec", "Outcome", "Rows", "assemble", "outcome"]
