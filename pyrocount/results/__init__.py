"""What follows a fit: predictions, checks, comparisons, plots and the saved file."""

from pyrocount.results.comparison import compare
from pyrocount.results.fit import Fit, load

__all__ = ["Fit", "compare", "load"]
