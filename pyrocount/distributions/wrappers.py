"""Distributions that are made from another, and compiled into one loop with it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor
from torch.distributions.constraints import dependent_property

from pyrocount.distributions.base import FamilyDistribution, Value, as_value, one_of, parameter
from pyrocount.distributions.supports import WHOLE, OrZero, Within
from pyrocount.families import Family, bounded, constraints, formulas, hurdle, zero_inflated
from pyrocount.families.constraints import has_values, require
from pyrocount.kernels.bridge import evaluate


class _Wrapper(FamilyDistribution):
    _may_be_empty = True

    def __init__(
        self, base: FamilyDistribution, family: Family, given: dict, validate_args: bool | None
    ) -> None:
        self.base_dist = base
        if validate_args is None:
            validate_args = base.__dict__.get("_validate_args")
        super().__init__(family, given, validate_args)
        self._batch_shape = self._expanded_shape(base.batch_shape)

    def __repr__(self) -> str:
        return super().__repr__().replace("(", f"({self.base_dist!r}, ", 1)

    def _theta(self, held: torch.dtype | None = None) -> list[Any]:
        return [*self.base_dist._theta(held), *super()._theta()]

    def _mapped(self, function: Callable[[Tensor], Tensor], shape: torch.Size) -> Self:
        new = super()._mapped(function, shape)
        new.base_dist = self.base_dist.expand(self.batch_shape)._mapped(function, shape)
        return new

    def _step(self) -> Value:
        return self.base_dist._step()

    def _explain_nan(self) -> None:
        self.base_dist._explain_nan()

    def _representable(self, y: Tensor) -> Tensor:
        return self.base_dist._representable(y)

    def _require_mass(self, family: Family, theta: list[Any], where: str) -> None:
        empty = evaluate(formulas.log_mass, family.name, *theta).isnan()
        if has_values(empty) and empty.any():
            place = f" at index {empty.nonzero()[0].tolist()}" if empty.ndim else ""
            raise ValueError(
                f"{self!r} has no mass{place}: the base is never {where}. Widen the bounds, or "
                "check the base's mean."
            )


def _family_of(base: Any, wrapper: str) -> Family:
    if not isinstance(base, FamilyDistribution):
        raise TypeError(
            f"The base of {wrapper} must be one of pyrocount's distributions, such as "
            f"pyrocount.Poisson, not {type(base).__module__}.{type(base).__name__}."
        )
    return base._family


class _Gated(_Wrapper):
    _modifier: type[zero_inflated.ZeroInflated]
    arg_constraints = {"gate": constraints.PROBABILITY, "gate_logits": constraints.NUMBER}
    gate, gate_logits = map(parameter, arg_constraints)

    def __init__(
        self,
        base: FamilyDistribution,
        *,
        gate: Value | None = None,
        gate_logits: Value | None = None,
        validate_args: bool | None = None,
    ) -> None:
        family = _family_of(base, type(self).__name__)
        if family.support is constraints.REAL:
            raise ValueError(
                f"{type(self).__name__} has no meaning for {base!r}, which is built on the normal "
                "and so may be negative. Use a base of counts or amounts."
            )
        given = one_of("gate", gate, "gate_logits", gate_logits)
        super().__init__(base, self._modifier(family), given, validate_args)

    @dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> Any:
        inner = self.base_dist.support
        is_plain = inner is self.base_dist._family.support
        return self._family.support if is_plain else OrZero(inner)


class ZeroInflated(_Gated):
    r"""The base's outcome, replaced by zero with probability π.

    .. math:: P(y) = \pi [y = 0] + (1 - \pi) P_\text{base}(y)

    Args:
        base: Any distribution here whose outcomes are not negative.
        gate: π in [0, 1].
        gate_logits: logit π, in place of ``gate``.

    Example:
        >>> from pyrocount import Poisson
        >>> ZeroInflated(Poisson(4.0), gate=0.25).mean
        tensor(3.)
    """

    _modifier = zero_inflated.ZeroInflated


class Hurdle(_Gated):
    r"""Zero with probability π, and otherwise the base given that it is above zero.

    .. math:: P(y) = \pi [y = 0] + (1 - \pi) P_\text{base}(y \mid Y > 0)

    Args:
        base: Any distribution here whose outcomes are not negative.
        gate: π = P(Y = 0), in [0, 1].
        gate_logits: logit π, in place of ``gate``.

    Example:
        >>> from pyrocount import Poisson
        >>> Hurdle(Poisson(4.0), gate=0.25).cdf(0)
        tensor(0.2500)
    """

    _modifier = hurdle.Hurdle

    def _explain_nan(self) -> None:
        super()._explain_nan()
        base = self.base_dist
        self._require_mass(hurdle.ZeroTruncated(base._family), base._theta(), "above zero")


class _Bounded(_Wrapper):
    arg_constraints = {"lower": constraints.NUMBER, "upper": constraints.NUMBER}
    _is_closed: bool

    def __init__(
        self,
        base: FamilyDistribution,
        lower: Value | None = None,
        upper: Value | None = None,
        *,
        validate_args: bool | None = None,
    ) -> None:
        given = {"lower": _bound(lower, -math.inf), "upper": _bound(upper, math.inf)}
        family = self._modify(_family_of(base, type(self).__name__), **given)
        super().__init__(base, family, given, validate_args)
        if self._validate_args:
            self._check_bounds(**given)

    @property
    def lower(self) -> Tensor:
        return self._limit("lower", -math.inf)

    @property
    def upper(self) -> Tensor:
        return self._limit("upper", math.inf)

    @dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> Any:
        lower, upper = self._given.values()
        return Within(self.base_dist.support, lower, upper, self._is_closed)

    def _limit(self, name: str, absent: float) -> Tensor:
        if self._given[name] is None:
            return self._expanded(self._as_tensor(absent))
        return self._expanded(self._form(name))

    def _modify(self, family: Family, lower: Value | None, upper: Value | None) -> Family:
        raise NotImplementedError

    def _check_bounds(self, lower: Value | None, upper: Value | None) -> None:
        if lower is not None or upper is not None:
            width = (math.inf if upper is None else upper) - (-math.inf if lower is None else lower)
            name = f"The bounds of {type(self).__name__} cross: upper − lower"
            require(name, width, constraints.CONCENTRATION)

    def _theta(self, held: torch.dtype | None = None) -> list[Any]:
        """An outcome ``held`` in a coarse dtype meets a bound only if that is rounded alike."""
        theta = super()._theta(held)
        return [*theta[:-2], *[_rounded(bound, held) for bound in theta[-2:]]]


def _bound(bound: Any, absent: float) -> Value | None:
    bound = absent if bound is None else as_value(bound)
    return None if isinstance(bound, float) and bound == absent else bound


def _rounded(bound: Value | None, dtype: torch.dtype | None) -> Value | None:
    if bound is None or dtype is None or dtype is torch.float64 or not dtype.is_floating_point:
        return bound
    if isinstance(bound, Tensor):
        return bound.to(dtype).to(bound.dtype) if bound.is_floating_point() else bound
    return torch.scalar_tensor(bound, dtype=dtype, device="cpu")


class Truncated(_Bounded):
    r"""The base, given that lower < Y ≤ upper. Other outcomes were never recorded.

    .. math:: P(y) = P_\text{base}(y) / P_\text{base}(\text{lower} < Y \le \text{upper})

    Args:
        base: Any distribution here.
        lower: None or −inf for no bound. 0 is zero truncation.
        upper: None or inf for no bound.

    Example:
        >>> from pyrocount import Poisson
        >>> Truncated(Poisson(1e-12), lower=0).mean
        tensor(1.)
    """

    _is_closed = False

    def _modify(self, family: Family, lower: Value | None, upper: Value | None) -> Family:
        is_zero = isinstance(lower, float) and lower == 0
        self._is_zero_truncated = is_zero and family.support is not constraints.REAL
        if self._is_zero_truncated:
            family = hurdle.ZeroTruncated(family)
        return family if self._is_zero_truncated and upper is None else bounded.Truncated(family)

    def _theta(self, held: torch.dtype | None = None) -> list[Any]:
        theta = super()._theta(held)
        if not self._is_zero_truncated:
            return theta
        return theta[:-2] if theta[-1] is None else [*theta[:-2], None, theta[-1]]

    def _explain_nan(self) -> None:
        super()._explain_nan()
        self._require_mass(self._family, self._theta(), "between the bounds")

    def _representable(self, y: Tensor) -> Tensor:
        """An outcome just above the lower bound must not round onto it."""
        y = super()._representable(y)
        if self._given["lower"] is None or self._is_zero_truncated or self._family.is_count:
            return y
        on_bound = y == self._form("lower").to(y.dtype)
        return torch.where(on_bound, y.nextafter(torch.full_like(y, math.inf)), y)


class Censored(_Bounded):
    r"""The base, clamped to [lower, upper]. An outcome on a bound means "there or beyond".

    .. math:: P(\text{lower}) = P_\text{base}(Y \le \text{lower}), \quad
        P(\text{upper}) = P_\text{base}(Y \ge \text{upper})

    Args:
        base: Any distribution here.
        lower: None or −inf for no bound. For counts, the bounds are whole numbers.
        upper: None or inf for no bound.

    Example:
        >>> from pyrocount import Tweedie
        >>> Censored(Tweedie(1.0, 1.0, 2), upper=3.0).log_prob(3.0)
        tensor(-3.)
    """

    _is_closed = True

    def _modify(self, family: Family, lower: Value | None, upper: Value | None) -> Family:
        return bounded.Censored(family)

    def _check_bounds(self, lower: Value | None, upper: Value | None) -> None:
        super()._check_bounds(lower, upper)
        for name, bound in self._given.items():
            if bound is not None and self._family.is_count:
                require(f"To censor counts, {name}", bound, WHOLE)
        if upper is not None and self._family.support is not constraints.REAL:
            require(
                "To censor outcomes that are never negative, upper",
                upper,
                constraints.CONCENTRATION,
            )

    def _step(self) -> Value:
        """Only ``crps`` asks, whose quadrature does not move with the bounds."""
        if torch.is_grad_enabled() and any(
            getattr(x, "requires_grad", 0) for x in self._given.values()
        ):
            raise NotImplementedError("crps has no gradient in a censoring bound: detach it.")
        return super()._step()
