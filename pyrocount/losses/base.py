"""What the losses share: matching shapes, masks, weights, reductions and input checks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from pyrocount.distributions.base import Value, as_value
from pyrocount.families import Family, constraints
from pyrocount.families.constraints import Interval, looks_wrong, require
from pyrocount.families.formulas import loss_term, loss_weight
from pyrocount.kernels.bridge import evaluate, is_eager, result_type
from pyrocount.kernels.simd.launch import broadcast

_UNEXPOSED = Interval(0, 0, "[]", "0 where the exposure is 0")


def as_tensor(x: Any) -> Tensor:
    return x if isinstance(x := as_value(x), Tensor) else torch.tensor(x, dtype=torch.float64)


def is_log_link(link: str) -> bool:
    if link not in ("log", "identity"):
        raise ValueError(f'link must be "log" or "identity", but is {link!r}.')
    return link == "log"


def is_column_of(a: torch.Size, b: torch.Size) -> bool:
    """Whether one shape is the other with a 1 appended."""
    return a == (*b, 1) or b == (*a, 1)


def aligned(name: str, value: Any, shape: torch.Size, other: torch.Size) -> Value | None:
    """``value`` laid over ``shape``, which holds the same elements as ``other``, the target's."""
    if value is None or type(value := as_value(value)) is float or value.shape == shape:
        return value
    if is_column_of(value.shape, shape) or value.shape == other:
        return value.reshape(shape)
    if broadcast(other, value.shape) != other:
        raise ValueError(
            f"{name} has shape {tuple(value.shape)}, which does not fit {tuple(other)}."
        )
    return value.expand(other).reshape(shape) if value.ndim else value


class Loss(nn.Module):
    """A loss on a predicted mean or log mean. Subclasses name the formula and its parameters."""

    _kind: str
    _hint = "log_input=True"
    _shown: tuple[str, ...] = ()

    def __init__(
        self, family: Family, is_log: bool, scale: float, reduction: str, validate_args: bool
    ) -> None:
        super().__init__()
        if reduction not in ("mean", "sum", "none"):
            raise ValueError(f'reduction must be "mean", "sum" or "none", but is {reduction!r}.')
        self._family, self._is_log, self._scale = family, bool(is_log), scale
        self.reduction, self.validate_args = reduction, validate_args

    def forward(
        self,
        y_pred: Tensor,
        target: Tensor,
        *,
        mask: Tensor | None = None,
        weights: Value | None = None,
        offset: Value | None = None,
        exposure: Value | None = None,
    ) -> Tensor:
        """The loss of ``y_pred`` for ``target``.

        Args:
            mask: True where an element counts. The others may hold anything, and get no gradient.
            weights: Multiply each term; ``"mean"`` divides by the sum of the unmasked ones.
            offset: Added to the log mean.
            exposure: The number of units that the target is a total over.
        """
        if not isinstance(target, Tensor) or not isinstance(y_pred, Tensor):
            y_pred, target = as_tensor(y_pred), as_tensor(target)
        mean, *rest = self._predictors(y_pred)
        shape, wanted, y = mean.shape, target.shape, target
        if shape != wanted:
            if not is_column_of(shape, wanted):
                raise ValueError(
                    f"y_pred of shape {tuple(y_pred.shape)} does not match the target's "
                    f"{tuple(wanted)}."
                )
            y = target.reshape(shape)
        rows: list[Any] = [mask, weights, offset, exposure]
        if mask is not None or weights is not None or offset is not None or exposure is not None:
            names = "mask", "weights", "offset", "exposure"
            rows = [aligned(name, x, shape, wanted) for name, x in zip(names, rows, strict=True)]
            if mask is not None and getattr(rows[0], "dtype", None) != torch.bool:
                raise ValueError("mask must be a boolean tensor; for numbers, use weights=.")

        count: Value = 1.0
        if self.reduction == "mean":
            if mask is None and weights is None and is_eager():
                count = float(shape.numel())
            else:
                dtype = result_type((y, mean, *rows))[0]
                count = evaluate(loss_weight, mean.detach(), *rows[:2], total=True, dtype=dtype)
        formula = loss_term, self._kind, self._family.name, self._scale, count
        result = evaluate(
            *formula, y, *rows, mean, self._is_log, *rest, total=self.reduction != "none"
        )
        if self.validate_args and looks_wrong(result):
            self._check(y, mean, *rows)
        return result.reshape(wanted) if self.reduction == "none" else result

    def extra_repr(self) -> str:
        shown = [f"{name}={getattr(self, name)}" for name in self._shown]
        return ", ".join([*shown, f"predicts={'log mean' if self._is_log else 'mean'}"])

    def _predictors(self, y_pred: Tensor) -> tuple:
        """The mean or log mean, and the rest of the ``theta`` of :func:`loss_term`."""
        raise NotImplementedError

    def _support(self) -> Any:
        return self._family.support

    def _check(
        self, y: Tensor, mean: Tensor, mask: Any, weights: Any, offset: Any, units: Any
    ) -> None:
        """Name the input behind a result that is not finite. Diverged predictions pass."""
        require("The target", y, self._support(), self._family.advice * (self._kind == "nll"), mask)
        if weights is not None:
            require("weights", weights, constraints.NONNEGATIVE, mask=mask)
        if offset is not None:
            require("offset", offset, constraints.LOG_NONNEGATIVE, mask=mask)
        counted = torch.ones_like(y, dtype=torch.bool) if mask is None else mask
        if units is not None:
            require("exposure", units, constraints.NONNEGATIVE, mask=mask)
            require("The target", y, _UNEXPOSED, mask=counted & (units == 0))
        self._check_mean(mean, counted & mean.isfinite())

    def _check_mean(self, mean: Tensor, mask: Tensor | None) -> None:
        if not self._is_log and self._family.mean_parameter.domain is not constraints.REAL:
            advice = f" If the model predicts the log mean, use {self._hint}."
            positive = self._support() in (constraints.REAL, constraints.POSITIVE)
            domain = constraints.POSITIVE if positive else constraints.NONNEGATIVE
            require("The mean y_pred", mean, domain, advice, mask)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        def at_least_float32(x: Tensor) -> Tensor:
            moved = fn(x)
            return x.to(moved.device) if moved.is_floating_point() and moved.itemsize < 4 else moved

        return super()._apply(at_least_float32, recurse)
