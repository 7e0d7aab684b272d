"""The outcome families, one to a file, and the modifiers that make more of them."""

from pyrocount.families.base import Family
from pyrocount.families.bounded import Censored, Truncated
from pyrocount.families.counts import SMALL_COUNTS
from pyrocount.families.formulas import row_log_likelihood
from pyrocount.families.hurdle import ZeroTruncated
from pyrocount.families.parameters import POWER_BOUNDS, Link, Parameter
from pyrocount.families.registry import BASES, FAMILIES, get_family, named

__all__ = [
    "BASES",
    "FAMILIES",
    "POWER_BOUNDS",
    "SMALL_COUNTS",
    "Censored",
    "Family",
    "Link",
    "Parameter",
    "Truncated",
    "ZeroTruncated",
    "get_family",
    "named",
    "row_log_likelihood",
]
