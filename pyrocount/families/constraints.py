"""The ranges of parameters and outcomes, and the error for a value outside one."""

from __future__ import annotations

import math
from typing import Any

from torch import Tensor
from torch.distributions import biject_to, constraints, transform_to
from torch.distributions.transforms import Transform

from pyrocount.kernels import torch_private
from pyrocount.kernels.bridge import is_eager


class Interval(constraints.Constraint):
    """Numbers between two bounds; ``ends`` is ``"()"``, ``"[)"``, ``"(]"`` or ``"[]"``."""

    def __init__(self, lower: float, upper: float, ends: str, description: str) -> None:
        self.lower_bound, self.upper_bound, self.ends = lower, upper, ends
        self.description = description

    def check(self, value: Any) -> Any:
        above = value >= self.lower_bound if self.ends[0] == "[" else value > self.lower_bound
        below = value <= self.upper_bound if self.ends[1] == "]" else value < self.upper_bound
        return above & below

    def __repr__(self) -> str:
        return f"Interval{self.ends[0]}{self.lower_bound}, {self.upper_bound}{self.ends[1]}"


class WithMassAtZero(Interval):
    """[0, ∞) for a distribution that has a mass at zero and a density above it."""


REAL = Interval(-math.inf, math.inf, "()", "finite")
POSITIVE = Interval(0, math.inf, "()", "positive and finite")
NONNEGATIVE = Interval(0, math.inf, "[)", "non-negative and finite")
LOG_NONNEGATIVE = Interval(-math.inf, math.inf, "[)", "a number below infinity")
CONCENTRATION = Interval(0, math.inf, "(]", "positive")
PROBABILITY = Interval(0, 1, "[]", "between 0 and 1")
NUMBER = Interval(-math.inf, math.inf, "[]", "a number")
POWER = Interval(1, 2, "()", "strictly between 1 and 2, or the Python number 0, 1, 2 or 3")
ZERO_OR_POSITIVE = WithMassAtZero(0, math.inf, "[)", NONNEGATIVE.description)
COUNT = constraints.nonnegative_integer


@biject_to.register(Interval)
@transform_to.register(Interval)
def _onto_interval(interval: Interval) -> Transform:
    lower, upper = interval.lower_bound, interval.upper_bound
    if upper == math.inf:
        return biject_to(constraints.positive if lower == 0 else constraints.real)
    # A sigmoid reaches its ends by rounding; the nearest float32 inside them is safe to reach.
    margin = 2.0**-23 if interval.ends == "()" else 0.0
    return biject_to(constraints.interval(lower + margin, upper - margin))


@biject_to.register(WithMassAtZero)
@transform_to.register(WithMassAtZero)
def _onto_mass_at_zero(_: WithMassAtZero) -> Transform:
    raise ValueError(
        "A Tweedie site with 1 < power < 2 cannot be latent under NUTS or an autoguide: it has a "
        "mass at zero, which no continuous transform reaches. Observe it with obs=, drop or mask "
        "its missing rows, and draw them afterwards with Predictive."
    )


def require(
    name: str, value: Tensor | float, domain: Any, advice: str = "", mask: Tensor | None = None
) -> None:
    """Raise ``ValueError``, showing the first offender, unless ``value`` lies in ``domain``.

    Elements where ``mask`` is false are exempt. Nothing is checked while a graph is being
    recorded, for there are no values to look at.
    """
    if not isinstance(value, Tensor):
        if not domain.check(value):
            raise ValueError(f"{_wanted(name, domain)}, but is {value}.{advice}")
    elif is_eager() and not value.is_meta:
        if mask is None and isinstance(domain, Interval) and _within(value, domain):
            return
        value = value.detach()
        good = domain.check(value if value.is_floating_point() else value.long())
        if not torch_private.is_all_true(good if mask is None else good | ~mask):
            raise ValueError(_complaint(name, value, domain, good, mask) + advice)


def _within(value: Tensor, interval: Interval) -> bool:
    """One pass for the usual case: the extremes are NaN if any element is."""
    if not value.is_floating_point() or not value.numel() or torch_private.in_functorch():
        return False
    if not value.ndim:
        return interval.check(value.item())
    lowest, highest = value.detach().aminmax()
    return interval.check(lowest.item()) and interval.check(highest.item())


def describe(domain: Any) -> str:
    if domain is COUNT:
        return "a non-negative integer"
    return getattr(domain, "description", f"in {domain}")


def _wanted(name: str, domain: Any) -> str:
    return f"{name} must be {describe(domain)}"


def _complaint(name: str, value: Tensor, domain: Any, good: Tensor, mask: Tensor | None) -> str:
    wanted = _wanted(name, domain)
    if torch_private.in_functorch():
        return f"{wanted}."
    bad = ~good if mask is None else ~good & mask
    index = bad.nonzero()[0].tolist()
    found = value.expand(bad.shape)[tuple(index)].item()
    place = f" at index {index} ({int(bad.sum())} of {bad.numel()} values)" if index else ""
    return f"{wanted}, but is {found:.9g}{place}."


def has_values(x: Tensor) -> bool:
    """Whether Python may read the elements of ``x``."""
    return is_eager() and not x.is_meta and not torch_private.in_functorch()


def looks_wrong(result: Tensor) -> bool:
    """Whether a result calls for checking its inputs: formulas turn bad input into NaN or ±inf."""
    if not has_values(result):
        return is_eager()  # `require` knows what it can check under torch.func
    return not math.isfinite((result.detach().sum() if result.ndim else result).item())
