"""What follows a fit: predictions, checks, comparisons, plots and the saved file."""

from pyrocount.results.fit import Fit, load_fit

__all__ = ["Fit", "load_fit"]
