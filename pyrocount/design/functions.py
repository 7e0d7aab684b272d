"""The names that a formula may use, apart from its columns'."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

OPERATORS: dict[str, Callable[..., Any]] = {
    "negative": np.negative,
    "!": np.logical_not,
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "&": np.logical_and,
    "|": np.logical_or,
}
FUNCTIONS: dict[str, np.ufunc] = {
    "I": np.positive,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "expm1": np.expm1,
    "sqrt": np.sqrt,
    "square": np.square,
    "power": np.power,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "abs": np.abs,
    "floor": np.floor,
    "ceiling": np.ceil,
    "pmin": np.minimum,
    "pmax": np.maximum,
}

TRANSFORMS = {
    "scale": ("center", "scale"),
    "poly": ("degree", "raw"),
    "bs": ("df", "knots", "degree", "lower_bound", "upper_bound"),
    "cr": ("df", "knots", "lower_bound", "upper_bound"),
    "ns": ("df", "knots", "lower_bound", "upper_bound"),
    "cut": ("breaks", "labels", "include_lowest", "right"),
}
"""The functions that learn from the training data, with their options in positional order."""

BASES = ("poly", "bs", "cr", "ns")
"""The transforms that give several columns."""

SYNONYMS = {
    **dict.fromkeys(("factor", "as.factor"), "C"),
    **{f"splines::{name}": name for name in ("bs", "ns")},
    **{
        f"{module}.{spelling}": name
        for name, function in FUNCTIONS.items()
        for spelling in (name, function.__name__)
        for module in ("np", "numpy", "math")
    },
}
OPTION_SYNONYMS = {"include.lowest": "include_lowest"}

CONSTANTS: dict[str, Any] = {
    **dict.fromkeys(("pi", "np.pi", "numpy.pi", "math.pi"), math.pi),
    **dict.fromkeys(("True", "TRUE"), True),
    **dict.fromkeys(("False", "FALSE"), False),
}
"""A column of the same name takes precedence."""

OPTION_VALUES = CONSTANTS | {"T": True, "F": False}
OPTION_VALUES |= dict.fromkeys(("Inf", "inf", "np.inf", "numpy.inf", "math.inf"), math.inf)


def apply(name: str, *args: Any) -> np.ndarray:
    """An operator or elementwise function, in float64. The caller checks that it is finite."""
    with np.errstate(all="ignore"):
        return np.asarray((OPERATORS.get(name) or FUNCTIONS[name])(*args), np.float64)


def is_known(name: str) -> bool:
    """Whether a call of this name makes columns, and so is not a special term."""
    name = SYNONYMS.get(name, name)
    return name in FUNCTIONS or name in TRANSFORMS or name in ("C", "offset")
