"""Deviance losses: zero at a perfect prediction, and free of the dispersion."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from pyrocount.distributions.tweedie import member
from pyrocount.families import constraints
from pyrocount.families.constraints import Interval, require
from pyrocount.losses.base import Loss, is_log_link
from pyrocount.losses.functional import DEVIANCE_POWER

COMPOUND_POWER = Interval(1, 2, "()", "strictly between 1 and 2")


class _DevianceLoss(Loss):
    _kind = "deviance"

    def __init__(
        self, p: float, is_log: bool, scale: float, reduction: str, validate: bool
    ) -> None:
        require("p", float(p), DEVIANCE_POWER)
        super().__init__(member(float(p)), is_log, scale, reduction, validate)
        self._p = float(p)

    @property
    def p(self) -> float:
        """The power in the variance function μᵖ."""
        return self._p

    def _predictors(self, y_pred: Tensor) -> tuple:
        return y_pred, self._p if self._family.deviance_parameter else None

    def _support(self) -> Any:
        if self._p <= 0:
            return constraints.REAL
        return constraints.NONNEGATIVE if self._p < 2 else constraints.POSITIVE


class PoissonDevianceLoss(_DevianceLoss):
    """Half the Poisson deviance, y log(y/λ) − (y − λ): the NLL less its value at λ = y.

    Args:
        log_input: Whether ``y_pred`` is log λ rather than λ.

    Example:
        >>> import torch
        >>> PoissonDevianceLoss()(torch.tensor([-30.0]), torch.tensor([1.0]))
        tensor(29.)
    """

    def __init__(
        self, log_input: bool = True, reduction: str = "mean", validate_args: bool = True
    ) -> None:
        super().__init__(1, log_input, 0.5, reduction, validate_args)


class PoissonLikelihoodRatioLoss(_DevianceLoss):
    """The Baker–Cousins statistic 2 (y log(y/λ) − (y − λ)), whose sum over bins is about χ².

    Args:
        log_input: Whether ``y_pred`` is the log of the expected count λ.
    """

    def __init__(
        self, log_input: bool = True, reduction: str = "mean", validate_args: bool = True
    ) -> None:
        super().__init__(1, log_input, 1.0, reduction, validate_args)


class TweedieLoss(_DevianceLoss):
    """The unit deviance of :func:`tweedie_deviance`; for p = 0, (y − μ)²/2.

    Args:
        p: The power, p ≤ 0 or p ≥ 1.
        link: ``"log"`` if ``y_pred`` is log μ, ``"identity"`` if it is μ. The default is
            ``"identity"`` for p = 0 and ``"log"`` otherwise.

    Example:
        >>> import torch
        >>> TweedieLoss(1.5)(torch.zeros(2), torch.tensor([0.0, 1.0]))
        tensor(2.)
    """

    _hint = 'link="log"'
    _shown = ("p",)

    def __init__(
        self,
        p: float = 1.5,
        link: str | None = None,
        reduction: str = "mean",
        validate_args: bool = True,
    ) -> None:
        is_log = p != 0 if link is None else is_log_link(link)
        super().__init__(p, is_log, 0.5 if p == 0 else 1.0, reduction, validate_args)


class CompoundPoissonLoss(TweedieLoss):
    """:class:`TweedieLoss` for 1 < p < 2: positive amounts with exact zeros."""

    def __init__(
        self, p: float = 1.5, link: str = "log", reduction: str = "mean", validate_args: bool = True
    ) -> None:
        require("p", float(p), COMPOUND_POWER)
        super().__init__(p, link, reduction, validate_args)


class GammaLoss(TweedieLoss):
    """The gamma deviance 2 (y/μ − 1 − log(y/μ)), which is :class:`TweedieLoss` at p = 2."""

    def __init__(
        self, link: str = "log", reduction: str = "mean", validate_args: bool = True
    ) -> None:
        super().__init__(2, link, reduction, validate_args)


class InverseGaussianLoss(TweedieLoss):
    """The inverse Gaussian deviance (y − μ)²/(yμ²), which is :class:`TweedieLoss` at p = 3."""

    def __init__(
        self, link: str = "log", reduction: str = "mean", validate_args: bool = True
    ) -> None:
        super().__init__(3, link, reduction, validate_args)
