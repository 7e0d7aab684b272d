"""What follows a fit: predictions, checks, comparisons, plots and the saved file."""

from pyrocount.results.fit import Fit

__all__ = ["Fit"]
