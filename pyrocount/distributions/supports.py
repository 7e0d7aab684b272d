"""The supports of the wrappers."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.distributions import biject_to, constraints, transform_to
from torch.distributions.transforms import Transform

from pyrocount.families.constraints import POSITIVE, REAL, describe


class _Whole(constraints.Constraint):
    description = "a whole number"

    def check(self, value: Any) -> Any:
        return (value % 1 == 0) | (abs(value) == math.inf)


WHOLE = _Whole()


class OrZero(constraints.Constraint):
    """Zero, and the values of ``base``."""

    def __init__(self, base: Any) -> None:
        self.base, self.is_discrete = base, base.is_discrete
        self.description = f"0, or {describe(base)}"

    def check(self, value: Tensor) -> Tensor:
        return (value == 0) | self.base.check(value)


class Within(constraints.Constraint):
    """The values of ``base`` in (lower, upper]; if ``is_closed``, the bounds themselves too."""

    def __init__(self, base: Any, lower: Any, upper: Any, is_closed: bool) -> None:
        self.base, self.is_discrete, self.is_closed = base, base.is_discrete, is_closed
        self.lower = -math.inf if lower is None else lower
        self.upper = math.inf if upper is None else upper
        self._given = {"at least" if is_closed else "above": lower, "at most": upper}

    @property
    def description(self) -> str:
        limits = [
            f"{words} {'its bound' if isinstance(x, Tensor) else f'the bound {x:.9g}'}"
            for words, x in self._given.items()
            if x is not None
        ]
        return ", and ".join([describe(self.base), *limits])

    def check(self, value: Tensor) -> Tensor:
        inside = self.base.check(value) & (value > self.lower) & (value <= self.upper)
        on_bound = ((value == self.lower) | (value == self.upper)) & (abs(value) < math.inf)
        return inside | on_bound if self.is_closed else inside


@biject_to.register(OrZero)
@transform_to.register(OrZero)
@biject_to.register(Within)
@transform_to.register(Within)
def _onto(support: Any) -> Transform:
    if isinstance(support, OrZero) or support.is_closed or support.base not in (POSITIVE, REAL):
        raise ValueError(
            "This site cannot be latent under NUTS or an autoguide, since no continuous transform "
            "reaches its masses. Of the wrappers, only a truncated gamma, inverse Gaussian or "
            "normal can. Observe it with obs=."
        )
    lower = torch.as_tensor(support.lower).clamp(min=support.base.lower_bound)
    upper = torch.as_tensor(support.upper)
    has_lower, has_upper = lower.isfinite(), upper.isfinite()
    if has_lower.any() != has_lower.all() or has_upper.any() != has_upper.all():
        raise ValueError(
            "A latent site needs each of its bounds in all of its elements, or in none."
        )
    if has_upper.all():
        both = has_lower.all()
        return biject_to(
            constraints.interval(lower, upper) if both else constraints.less_than(upper)
        )
    return biject_to(constraints.greater_than(lower) if has_lower.all() else constraints.real)
