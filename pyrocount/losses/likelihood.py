"""Full negative log-likelihoods, which can learn a shape parameter and give a distribution."""

from __future__ import annotations

import math
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from pyrocount.distributions import NegativeBinomial2, Tweedie, ZeroInflatedPoisson
from pyrocount.distributions.base import Value
from pyrocount.distributions.tweedie import member
from pyrocount.families import Family, constraints
from pyrocount.families.constraints import Interval, has_values, require
from pyrocount.families.formulas import shifted
from pyrocount.kernels.bridge import is_eager
from pyrocount.losses.base import Loss, aligned, as_tensor, is_log_link
from pyrocount.losses.deviance import COMPOUND_POWER


def _parameter(start: Tensor) -> nn.Parameter:
    return nn.Parameter(start.to(torch.promote_types(torch.get_default_dtype(), torch.float32)))


class _LikelihoodLoss(Loss):
    _kind = "nll"

    def _predicted(self, y_pred: Tensor, offset: Any, exposure: Any, given: dict) -> tuple:
        """The predicted distribution's mean, and the rest of its ``theta``."""
        mean, *predicted = self._predictors(y_pred)
        mean = mean.to(torch.promote_types(mean.dtype, torch.float32))
        values = self._values(given, mean.shape, mean.shape)
        family, _, rest = self._form(values)
        if self.validate_args and is_eager():
            self._check_mean(values, mean, None)
        may_be_zero = family.mean_parameter.domain is constraints.NONNEGATIVE
        shifts, exposures = [], constraints.NONNEGATIVE if may_be_zero else constraints.POSITIVE
        for label, value, domain in [
            ("offset", offset, constraints.LOG_NONNEGATIVE),
            ("exposure", exposure, exposures),
        ]:
            if (value := aligned(label, value, mean.shape, mean.shape)) is not None:
                value = torch.as_tensor(value, dtype=mean.dtype, device=mean.device)
                if self.validate_args:
                    require(label, value, domain)
            shifts.append(value)
        mean, _, *others = shifted(family.name, *shifts, mean, self._is_log, *rest, *predicted)
        return mean, *others

    def _location(self, name: str, mean: Tensor) -> dict[str, Any]:
        return {f"log_{name}" if self._is_log else name: mean, "validate_args": self.validate_args}


class NegativeBinomialNLLLoss(_LikelihoodLoss):
    """The negative log-likelihood of :class:`NegativeBinomial2`, with variance μ + μ²/θ.

    Args:
        theta: The concentration θ, or where it starts if learned; or one for each output.
        learn_theta: Whether θ is among the module's parameters.
        min_theta: The floor of a learned θ = min_theta + exp(parameter).
        log_input: Whether ``y_pred`` is log μ rather than μ.

    Example:
        >>> loss = NegativeBinomialNLLLoss(theta=2.0)
        >>> loss.distribution(torch.tensor([1.0, 10.0])).icdf(0.9)
        tensor([ 3., 20.])
    """

    _shown = ("theta", "learn_theta")
    _domains = {"theta": constraints.CONCENTRATION}

    def __init__(
        self,
        theta: Any = 1.0,
        learn_theta: bool = False,
        min_theta: float = 1e-6,
        log_input: bool = False,
        reduction: str = "mean",
        validate_args: bool = True,
    ) -> None:
        super().__init__(log_input, reduction, validate_args)
        self.min_theta, self.learn_theta = float(min_theta), learn_theta
        require("theta", theta := self._keep("theta", theta), constraints.CONCENTRATION)
        require("min_theta", self.min_theta, constraints.NONNEGATIVE)
        if learn_theta:
            above = Interval(min_theta, math.inf, "()", f"finite and above min_theta, {min_theta}")
            require("A learned theta", theta, above)
            self.raw_theta = _parameter(as_tensor(theta - min_theta, "theta").log())

    @property
    def theta(self) -> Tensor:
        return torch.as_tensor(self._own("theta"))

    def distribution(
        self,
        y_pred: Tensor,
        offset: Value | None = None,
        exposure: Value | None = None,
        **parameters: Value,
    ) -> NegativeBinomial2:
        """The predicted distribution of the target."""
        mean, concentration = self._predicted(y_pred, offset, exposure, parameters)
        return NegativeBinomial2(concentration=concentration, **self._location("mean", mean))

    def _own(self, name: str) -> Value:
        return self.min_theta + self.raw_theta.exp() if self.learn_theta else super()._own(name)

    def _form(self, values: dict[str, Any]) -> tuple[Family, float, tuple]:
        return NegativeBinomial2._family, 1.0, (values["theta"],)

    def _settings(self) -> list[Any]:
        return super()._settings() + [self.min_theta] * self.learn_theta


class ZeroInflatedPoissonNLLLoss(_LikelihoodLoss):
    """The negative log-likelihood of :class:`ZeroInflatedPoisson`.

    The first half of the last dimension of ``y_pred`` holds log λ, and the second logit π.

    Args:
        log_input: Whether the first half is log λ rather than λ.

    Example:
        >>> ZeroInflatedPoissonNLLLoss()(torch.zeros(1, 2), torch.tensor([1]))
        tensor(1.6931)
    """

    def __init__(
        self, log_input: bool = True, reduction: str = "mean", validate_args: bool = True
    ) -> None:
        super().__init__(log_input, reduction, validate_args)

    def distribution(
        self, y_pred: Tensor, offset: Value | None = None, exposure: Value | None = None
    ) -> ZeroInflatedPoisson:
        """The predicted distribution of the target."""
        rate, logits, _ = self._predicted(y_pred, offset, exposure, {})
        return ZeroInflatedPoisson(gate_logits=logits, **self._location("rate", rate))

    def _form(self, values: dict[str, Any]) -> tuple[Family, float, tuple]:
        return ZeroInflatedPoisson._family, 1.0, ()

    def _predictors(self, y_pred: Tensor) -> tuple:
        if not y_pred.ndim or y_pred.shape[-1] % 2:
            raise ValueError(
                "y_pred needs an even last dimension, the rates and then the gate logits, but has "
                f"shape {tuple(y_pred.shape)}."
            )
        rate, logits = y_pred.chunk(2, -1)
        return rate, logits, True


class TweedieNLLLoss(_LikelihoodLoss):
    """The negative log-likelihood of :class:`Tweedie`. Unlike a deviance, it can learn p and φ.

    Args:
        p: The power: in (1, 2), or if fixed also 0, 1, 2 or 3.
        dispersion: φ > 0. It and a power in (1, 2) may have one value for each output.
        learn_p: Whether p is among the module's parameters, starting from ``p``.
        learn_dispersion: The same for φ.
        p_bounds: The open interval that a learned p stays in.
        link: ``"log"`` if ``y_pred`` is log μ, ``"identity"`` if it is μ.

    Example:
        >>> TweedieNLLLoss(1.5, dispersion=4.0)(torch.zeros(1), torch.ones(1))
        tensor(2.2638)
    """

    _hint = 'link="log"'
    _shown = ("p", "dispersion", "learn_p", "learn_dispersion")
    _domains = {"p": constraints.POWER, "dispersion": constraints.POSITIVE}

    def __init__(
        self,
        p: Any = 1.5,
        dispersion: Any = 1.0,
        learn_p: bool = False,
        learn_dispersion: bool = False,
        p_bounds: tuple[float, float] = (1.01, 1.99),
        link: str = "log",
        reduction: str = "mean",
        validate_args: bool = True,
    ) -> None:
        super().__init__(is_log_link(link), reduction, validate_args)
        p, dispersion = self._keep("p", p), self._keep("dispersion", dispersion)
        self.learn_p, self.learn_dispersion, self.p_bounds = learn_p, learn_dispersion, p_bounds
        self._may_be_counts = learn_p and validate_args
        if learn_p:
            lower, upper = p_bounds
            for bound in p_bounds:
                require("Each of p_bounds", bound, COMPOUND_POWER)
            require("A learned p", p, Interval(lower, upper, "()", f"inside p_bounds, {p_bounds}"))
            self.raw_p = _parameter(as_tensor((p - lower) / (upper - p), "p").log())
        self._check_values({"p": p, "dispersion": dispersion}, None)
        if learn_dispersion:
            if member(p).support.is_discrete:
                raise ValueError(
                    "With p = 1 the dispersion sets the support, and cannot be learned."
                )
            self.log_dispersion = _parameter(as_tensor(dispersion, "dispersion").log())

    @property
    def p(self) -> Tensor:
        return torch.as_tensor(self._own("p"))

    @property
    def dispersion(self) -> Tensor:
        return torch.as_tensor(self._own("dispersion"))

    def distribution(
        self,
        y_pred: Tensor,
        offset: Value | None = None,
        exposure: Value | None = None,
        **parameters: Value,
    ) -> Tweedie:
        """The predicted distribution of the target."""
        mean, phi, *compound = self._predicted(y_pred, offset, exposure, parameters)
        p = compound[0] if compound else parameters.get("p", self._own("p"))
        return Tweedie(dispersion=phi, power=p, **self._location("mean", mean))

    def forward(self, y_pred: Tensor, target: Tensor, **rows: Any) -> Tensor:
        result = super().forward(y_pred, target, **rows)
        if self._may_be_counts and has_values(result):
            target = as_tensor(target, "target")
            self._look_for_counts(target, aligned("mask", rows.get("mask"), *[target.shape] * 2))
        return result

    def _look_for_counts(self, target: Tensor, mask: Any) -> None:
        """Judge by the first batch that has a positive target."""
        positives = target[target > 0 if mask is None else (target > 0) & mask]
        self._may_be_counts = not len(positives)
        if len(positives) and (positives % 1 == 0).all():
            warnings.warn(
                "All targets are integers, so a learned p will run to its lower bound, where the "
                "density piles up on them. For counts use NegativeBinomialNLLLoss (NB2), or fix p.",
                stacklevel=5,
            )

    def _own(self, name: str) -> Value:
        if name == "p" and self.learn_p:
            lower, upper = self.p_bounds
            return lower + (upper - lower) * self.raw_p.sigmoid()
        if name == "dispersion" and self.learn_dispersion:
            return self.log_dispersion.exp()
        return super()._own(name)

    def _form(self, values: dict[str, Any]) -> tuple[Family, float, tuple]:
        family = member(values["p"])
        return family, 1.0, (values["dispersion"], values["p"])[: len(family.parameters)]

    def _support(self, values: dict[str, Any]) -> Any:
        return Tweedie(1.0, values["dispersion"], values["p"], validate_args=False).support

    def _check_values(self, values: dict[str, Any], mask: Any) -> None:
        is_compound = "power" in member(values["p"]).parameters
        super()._check_values(values if is_compound else {"dispersion": values["dispersion"]}, mask)

    def _settings(self) -> list[Any]:
        return super()._settings() + list(self.p_bounds) * self.learn_p
