"""The negative log-likelihood of any distribution."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from pyrocount.distributions.base import FamilyDistribution, Value
from pyrocount.families import constraints
from pyrocount.families.constraints import looks_wrong, require
from pyrocount.losses.base import aligned, as_tensor, check_mask, check_reduction, is_column_of


class NLLLoss(nn.Module):
    """−log P(target) under any distribution, with the other losses' masks, weights and reductions.

    Args:
        make_distribution: From ``y_pred`` to a distribution: one of ours, Pyro's or torch's. If it
            is a module, its parameters are the loss's.

    Example:
        >>> from pyrocount import Hurdle, Poisson
        >>> loss = NLLLoss(lambda x: Hurdle(Poisson(log_rate=x[:, 0]), gate_logits=x[:, 1]))
        >>> loss(torch.zeros(1, 2), torch.tensor([0]))
        tensor(0.6931)
    """

    def __init__(
        self,
        make_distribution: Callable[..., Distribution],
        reduction: str = "mean",
        validate_args: bool = True,
    ) -> None:
        super().__init__()
        if not callable(make_distribution) or isinstance(make_distribution, Distribution):
            raise TypeError(
                "make_distribution must be a function from y_pred to a distribution, such as "
                f"lambda x: Poisson(log_rate=x), not {make_distribution!r}."
            )
        self.distribution = make_distribution
        self.reduction, self.validate_args = check_reduction(reduction), validate_args

    def forward(
        self,
        y_pred: Tensor,
        target: Tensor,
        *,
        mask: Any = None,
        weights: Value | None = None,
        **others: Any,
    ) -> Tensor:
        """The loss of ``y_pred`` for ``target``. Other keywords go to ``make_distribution``."""
        y_pred, y = as_tensor(y_pred, "y_pred"), as_tensor(target, "target")
        if mask is not None:
            mask = check_mask(as_tensor(mask, "mask"))
            leads = mask.shape == y.shape[: mask.ndim] and y.shape[-mask.ndim :] != mask.shape
            spread = mask if leads else aligned("mask", mask, y.shape, y.shape)
            y_pred, y = _without_junk(y_pred, spread), _without_junk(y, spread)
        distribution = copy.copy(self.distribution(y_pred, **others))
        distribution._validate_args = False
        wanted = y.shape[: y.ndim - len(distribution.event_shape)]
        shape = distribution.batch_shape
        if shape != wanted and not is_column_of(shape, wanted):
            raise ValueError(
                f"The distribution's batch shape {tuple(shape)} does not match the target's "
                f"{tuple(wanted)}."
            )
        y = y.reshape(shape + distribution.event_shape)
        terms = -distribution.log_prob(y)
        mask = aligned("mask", mask, shape, wanted)
        weights = aligned("weights", weights, shape, wanted)
        factor = torch.ones_like(terms) if weights is None else weights + torch.zeros_like(terms)
        if mask is not None:
            factor = factor.where(mask, 0.0)
        terms = factor * terms.where(factor != 0, 0.0)
        if self.validate_args:
            require("weights", factor, constraints.NONNEGATIVE)
            if looks_wrong(terms) or not isinstance(distribution, FamilyDistribution):
                require("The target", y, distribution.support, mask=factor != 0)
        if self.reduction == "none":
            return terms.reshape(wanted)
        count = factor.sum()
        return terms.sum() / (count.where(count > 0, 1.0) if self.reduction == "mean" else 1)


def _without_junk(x: Tensor, mask: Any) -> Tensor:
    """With a copy of a counted element in each masked place, if the mask's dimensions lead."""
    if not mask.numel() or x.shape[: mask.ndim] != mask.shape:
        return x
    rows = x.detach().reshape(mask.numel(), *x.shape[mask.ndim :])
    counted = rows.index_select(0, mask.reshape(-1).byte().argmax().view(1))[0]
    spread = mask.reshape(*mask.shape, *[1] * (x.ndim - mask.ndim))
    return x.where(spread, counted.where(mask.any(), torch.ones_like(counted)))
