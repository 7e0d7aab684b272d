"""What follows a fit: predictions, checks, comparisons, plots and the saved file."""

from pyrocount.results.fit import Fit, compare, load

__all__ = ["Fit", "compare", "load"]
