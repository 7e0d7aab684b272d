"""The only code in a fit that sums over the rows."""

from pyrocount.glm.likelihood.on_cpu import Likelihood, add_up
from pyrocount.glm.likelihood.on_device import TorchLikelihood

__all__ = ["Likelihood", "TorchLikelihood", "add_up"]
