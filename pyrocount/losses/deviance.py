"""Deviance losses: zero at a perfect prediction, and free of the dispersion."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from pyrocount.distributions.base import Value
from pyrocount.distributions.tweedie import member
from pyrocount.families import Family, constraints
from pyrocount.families.constraints import Interval, require
from pyrocount.losses.base import Loss, is_log_link
from pyrocount.losses.functional import DEVIANCE_POWER

COMPOUND_POWER = Interval(1, 2, "()", "strictly between 1 and 2")


class _Outcomes:
    """Those that have a deviance, for a power that differs between elements."""

    description = "finite; non-negative where p is 1 or more, and positive where it is 2 or more"

    def __init__(self, p: Tensor) -> None:
        self.p = p

    def check(self, y: Tensor) -> Tensor:
        return y.isfinite() & ((y > 0) | (self.p <= 0) | ((y == 0) & (self.p < 2)))


class _DevianceLoss(Loss):
    _kind = "deviance"
    _scale = 1.0
    _p: Value

    def __init__(self, p: Any, is_log: bool, reduction: str, validate: bool) -> None:
        super().__init__(is_log, reduction, validate)
        require("p", self._keep("p", p), self._domains.get("p", DEVIANCE_POWER))

    @property
    def p(self) -> Value:
        """The power in the variance function μᵖ."""
        return self._p

    def _form(self, values: dict[str, Any]) -> tuple[Family, float, tuple]:
        family = member(p := values.get("p", self._p))
        scale = 0.5 if family.support is constraints.REAL else self._scale
        return family, scale, (p if family.deviance_parameter else None,)

    def _settings(self) -> list[Any]:
        return [*super()._settings(), self._p]

    def _support(self, values: dict[str, Any]) -> Any:
        if isinstance(p := values.get("p", self._p), Tensor):
            return _Outcomes(p)
        if p <= 0:
            return constraints.REAL
        return constraints.NONNEGATIVE if p < 2 else constraints.POSITIVE


class PoissonDevianceLoss(_DevianceLoss):
    """Half the Poisson deviance, y log(y/λ) − (y − λ): the NLL less its value at λ = y.

    Args:
        log_input: Whether ``y_pred`` is log λ rather than λ.

    Example:
        >>> import torch
        >>> PoissonDevianceLoss()(torch.tensor([-30.0]), torch.tensor([1.0]))
        tensor(29.)
    """

    _scale = 0.5

    def __init__(
        self, log_input: bool = True, reduction: str = "mean", validate_args: bool = True
    ) -> None:
        super().__init__(1, log_input, reduction, validate_args)


class PoissonLikelihoodRatioLoss(_DevianceLoss):
    """The Baker–Cousins statistic 2 (y log(y/λ) − (y − λ)), whose sum over bins is about χ².

    Args:
        log_input: Whether ``y_pred`` is the log of the expected count λ.
    """

    def __init__(
        self, log_input: bool = True, reduction: str = "mean", validate_args: bool = True
    ) -> None:
        super().__init__(1, log_input, reduction, validate_args)


class TweedieLoss(_DevianceLoss):
    """The unit deviance of :func:`tweedie_deviance`; for p = 0, (y − μ)²/2.

    Args:
        p: The power, p ≤ 0 or p ≥ 1; or one for each output.
        link: ``"log"`` if ``y_pred`` is log μ, ``"identity"`` if it is μ. The default is
            ``"identity"`` for p = 0 and ``"log"`` otherwise.

    Example:
        >>> import torch
        >>> TweedieLoss(1.5)(torch.zeros(2), torch.tensor([0.0, 1.0]))
        tensor(2.)
    """

    _hint = 'link="log"'
    _shown = ("p",)
    _domains = {"p": DEVIANCE_POWER}

    def __init__(
        self,
        p: Any = 1.5,
        link: str | None = None,
        reduction: str = "mean",
        validate_args: bool = True,
    ) -> None:
        is_log = member(p).support is not constraints.REAL if link is None else is_log_link(link)
        super().__init__(p, is_log, reduction, validate_args)


class CompoundPoissonLoss(TweedieLoss):
    """:class:`TweedieLoss` for 1 < p < 2: positive amounts with exact zeros."""

    _domains = {"p": COMPOUND_POWER}

    def __init__(
        self, p: Any = 1.5, link: str = "log", reduction: str = "mean", validate_args: bool = True
    ) -> None:
        super().__init__(p, link, reduction, validate_args)


class GammaLoss(TweedieLoss):
    """The gamma deviance 2 (y/μ − 1 − log(y/μ)), which is :class:`TweedieLoss` at p = 2."""

    _domains = {}

    def __init__(
        self, link: str = "log", reduction: str = "mean", validate_args: bool = True
    ) -> None:
        super().__init__(2, link, reduction, validate_args)


class InverseGaussianLoss(TweedieLoss):
    """The inverse Gaussian deviance (y − μ)²/(yμ²), which is :class:`TweedieLoss` at p = 3."""

    _domains = {}

    def __init__(
        self, link: str = "log", reduction: str = "mean", validate_args: bool = True
    ) -> None:
        super().__init__(3, link, reduction, validate_args)
