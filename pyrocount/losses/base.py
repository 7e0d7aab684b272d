"""What the losses share: matching shapes, masks, weights, reductions and input checks."""

from __future__ import annotations

import zlib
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


def as_tensor(x: Any, name: str) -> Tensor:
    x = as_value(x, name)
    return x if isinstance(x, Tensor) else torch.tensor(x, dtype=torch.float64)


def check_reduction(reduction: str) -> str:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction must be "mean", "sum" or "none", but is {reduction!r}.')
    return reduction


def check_mask(mask: Any) -> Tensor:
    if getattr(mask, "dtype", None) != torch.bool:
        raise ValueError("mask must be a boolean tensor; for numbers, use weights=.")
    return mask


def is_log_link(link: str) -> bool:
    if link not in ("log", "identity"):
        raise ValueError(f'link must be "log" or "identity", but is {link!r}.')
    return link == "log"


def is_column_of(a: torch.Size, b: torch.Size) -> bool:
    """Whether one shape is the other with a 1 appended."""
    return a == (*b, 1) or b == (*a, 1)


def aligned(name: str, value: Any, shape: torch.Size, other: torch.Size) -> Value | None:
    """``value`` laid over ``shape``, which holds the same elements as ``other``, the target's."""
    if value is None or type(value := as_value(value, name)) is float or value.shape == shape:
        return value
    if is_column_of(value.shape, shape) or value.shape == other:
        return value.reshape(shape)
    if broadcast(other, value.shape) != other:
        raise ValueError(
            f"{name} has shape {tuple(value.shape)}, which does not fit {tuple(other)}."
        )
    return value.expand(other).reshape(shape) if value.ndim else value


class Loss(nn.Module):
    """A loss on a predicted mean or log mean. Subclasses name the family and its parameters."""

    _kind: str
    _hint = "log_input=True"
    _shown: tuple[str, ...] = ()
    _domains: dict[str, Any] = {}  # of the parameters that a call may give

    def __init__(self, is_log: bool, reduction: str, validate_args: bool) -> None:
        super().__init__()
        self._is_log = bool(is_log)
        self.reduction, self.validate_args = check_reduction(reduction), validate_args

    def forward(
        self,
        y_pred: Tensor,
        target: Tensor,
        *,
        mask: Tensor | None = None,
        weights: Value | None = None,
        offset: Value | None = None,
        exposure: Value | None = None,
        **parameters: Value,
    ) -> Tensor:
        """The loss of ``y_pred`` for ``target``.

        Args:
            mask: True where an element counts. The others may hold anything, and get no gradient.
            weights: Multiply each term; ``"mean"`` divides by the sum of the unmasked ones.
            offset: Added to the log mean.
            exposure: The number of units that the target is a total over.
            parameters: ``theta``, ``dispersion`` or ``p`` for each element, in place of the
                loss's own.
        """
        if not isinstance(target, Tensor) or not isinstance(y_pred, Tensor):
            y_pred, target = as_tensor(y_pred, "y_pred"), as_tensor(target, "target")
        mean, *predicted = self._predictors(y_pred)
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
            if mask is not None:
                check_mask(rows[0])
        values = self._values(parameters, shape, wanted)
        family, scale, rest = self._form(values)

        count: Value = 1.0
        if self.reduction == "mean":
            if mask is None and weights is None and is_eager():
                count = float(shape.numel())
            else:
                dtype = result_type((y, mean, *rows))[0]
                count = evaluate(loss_weight, mean.detach(), *rows[:2], total=True, dtype=dtype)
        formula = loss_term, self._kind, family.name, scale, count
        theta = mean, self._is_log, *rest, *predicted
        result = evaluate(*formula, y, *rows, *theta, total=self.reduction != "none")
        if self.validate_args and looks_wrong(result):
            self._check(values, y, mean, *rows)
        return result.reshape(wanted) if self.reduction == "none" else result

    def extra_repr(self) -> str:
        shown = [f"{name}={getattr(self, name)}" for name in self._shown]
        return ", ".join([*shown, f"predicts={'log mean' if self._is_log else 'mean'}"])

    def _predictors(self, y_pred: Tensor) -> tuple:
        """The mean or log mean, and the end of the family's ``theta`` if that is predicted too."""
        return (y_pred,)

    def _own(self, name: str) -> Value:
        """The value of a parameter that the call does not give."""
        return getattr(self, f"_{name}")

    def _keep(self, name: str, value: Any) -> Value:
        """Hold a parameter's fixed value or its start: a number, or one for each output."""
        value = as_value(value, name)
        if isinstance(value, Tensor) and value.ndim:
            value = value.detach().clone() if value.is_floating_point() else value.float()
            self.register_buffer(f"_{name}", value, persistent=False)
        else:
            setattr(self, f"_{name}", value := float(value))
        return value

    def _values(self, given: dict[str, Any], shape: torch.Size, wanted: torch.Size) -> dict:
        """Each parameter, laid over the predictions."""
        for name in given:
            if name not in self._domains:
                raise TypeError(f"{type(self).__name__} takes no {name}.")
            if getattr(self, f"learn_{name}", False):
                raise ValueError(f"{name} is learned, so it cannot be passed to the call too.")
        values = {name: given.get(name) for name in self._domains}
        return {
            name: aligned(name, self._own(name) if x is None else x, shape, wanted)
            for name, x in values.items()
        }

    def _form(self, values: dict[str, Any]) -> tuple[Family, float, tuple]:
        """The family, a factor of the loss, and the family's ``theta`` after the mean."""
        raise NotImplementedError

    def _support(self, values: dict[str, Any]) -> Any:
        return self._form(values)[0].support

    def _check_values(self, values: dict[str, Any], mask: Any) -> None:
        for name, value in values.items():
            require(name, value, self._domains[name], mask=mask)

    def _check(
        self,
        values: dict,
        y: Tensor,
        mean: Tensor,
        mask: Any,
        weights: Any,
        offset: Any,
        units: Any,
    ) -> None:
        """Name the input behind a result that is not finite. Diverged predictions pass."""
        self._check_values(values, mask)
        advice = self._form(values)[0].advice if self._kind == "nll" else ""
        require("The target", y, self._support(values), advice, mask)
        if weights is not None:
            require("weights", weights, constraints.NONNEGATIVE, mask=mask)
        if offset is not None:
            require("offset", offset, constraints.LOG_NONNEGATIVE, mask=mask)
        counted = torch.ones_like(y, dtype=torch.bool) if mask is None else mask
        if units is not None:
            require("exposure", units, constraints.NONNEGATIVE, mask=mask)
            require("The target", y, _UNEXPOSED, mask=counted & (units == 0))
        self._check_mean(values, mean, counted & mean.isfinite())

    def _check_mean(self, values: dict[str, Any], mean: Tensor, mask: Tensor | None) -> None:
        if not self._is_log and self._form(values)[0].mean_parameter.domain is not constraints.REAL:
            advice = f" If the model predicts the log mean, use {self._hint}."
            positive = self._support(values) in (constraints.REAL, constraints.POSITIVE)
            domain = constraints.POSITIVE if positive else constraints.NONNEGATIVE
            require("The mean y_pred", mean, domain, advice, mask)

    def _settings(self) -> list[Any]:
        """The numbers, beside the learned ones, that decide the loss."""
        fixed = [name for name in self._domains if not getattr(self, f"learn_{name}", False)]
        family, scale, _ = self._form({name: self._own(name) for name in self._domains})
        kind = zlib.crc32(f"{self._kind} {family.name} {fixed}".encode()) % 1000
        return [kind, scale, self._is_log, *map(self._own, fixed)]

    def _settings_tensor(self) -> Tensor:
        parts = [torch.as_tensor(x, device="cpu").float().flatten() for x in self._settings()]
        return torch.cat(parts)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[f"{prefix}settings"] = self._settings_tensor()

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        """A state means another loss under other settings. One that has none is trusted."""
        ours = self._settings_tensor()
        saved = state_dict.pop(f"{prefix}settings", ours).cpu()
        if saved.shape != ours.shape or not torch.allclose(saved, ours.to(saved.dtype), 1e-6, 0):
            args[-1].append(
                f"The state of {prefix}{type(self).__name__} was saved by a loss with other "
                f"settings than {self!r}. Build it with the arguments that the saved one had."
            )
        else:
            super()._load_from_state_dict(state_dict, prefix, *args)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        def at_least_float32(x: Tensor) -> Tensor:
            moved = fn(x)
            return x.to(moved.device) if moved.is_floating_point() and moved.itemsize < 4 else moved

        return super()._apply(at_least_float32, recurse)
