"""A family with values for its parameters: kept as given, checked, and broadcast."""

from __future__ import annotations

import datetime
import math
import numbers
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from pyro.distributions import TorchDistribution
from torch import Tensor
from torch.distributions.constraints import dependent_property

from pyrocount.distributions.crps import crps
from pyrocount.families import Family, formulas
from pyrocount.families.constraints import (
    NUMBER,
    PROBABILITY,
    REAL,
    has_values,
    looks_wrong,
    require,
)
from pyrocount.kernels.bridge import evaluate, evaluate_constant, result_type, working_dtype
from pyrocount.kernels.simd.hashing import SEEDS
from pyrocount.kernels.simd.launch import CPU, PLAIN_PYTHON, broadcast, broadcast_shape, launch

Value = Tensor | float

_SCALAR = torch.Size()
_IS_LINK_FORM = dict.fromkeys(("mean", "rate", "gate"), False)
_IS_LINK_FORM |= dict.fromkeys(("log_mean", "log_rate", "gate_logits"), True)


def as_value(x: Any, name: str = "A value") -> Value:
    """A tensor as it is, a number as a float with all its digits, anything else as a tensor."""
    if isinstance(x, Tensor):
        return x
    if isinstance(x, (float, int)):
        return float(x)
    if isinstance(x, np.ma.MaskedArray):
        raise TypeError(
            f"{name} is a NumPy masked array, whose mask would be lost. Pass its filled(0), and "
            "leave those elements out with a mask that is true where they count."
        )
    array = np.array(x, order="C")  # a copy, since torch cannot share a read-only or reversed one
    first = array.flat[0] if array.size else None
    if array.dtype.kind == "m" or isinstance(first, datetime.timedelta):
        raise TypeError(
            f"{name} holds time spans, such as {first!r}, whose unit is unknown. Divide it by one, "
            'as in x / np.timedelta64(1, "D").'
        )
    if array.dtype.kind not in "biufO":
        raise TypeError(f"{name} must hold real numbers, but holds {first!r}.")
    if isinstance(x, numbers.Real):
        return float(x)
    return torch.from_numpy(array if array.dtype.kind in "bif" else array.astype(float))


def one_of(name: str, value: Any, other_name: str, other: Any) -> dict[str, Any]:
    """Whichever of a parameter's two forms was given."""
    if (value is None) == (other is None):
        raise ValueError(f"Give exactly one of {name} and {other_name}.")
    return {name: value} if other is None else {other_name: other}


def parameter(name: str) -> Any:
    """The attribute for one form of a parameter, whichever form was given."""
    return property(lambda self: self._expanded(self._form(name)))


def domains(family: Family, mean: str = "mean") -> dict[str, Any]:
    """The ``arg_constraints`` of a family whose mean goes by this name."""
    found = {}
    for name, one in family.all_parameters.items():
        found[name.replace("mean", mean)] = one.domain
        if one.link_form:
            found[one.link_form[0].replace("mean", mean)] = one.link_form[1]
    return found


class FamilyDistribution(TorchDistribution):
    """What every distribution here can do.

    It stores its parameters unbroadcast, and never caches their other forms.
    """

    arg_constraints: dict[str, Any] = {}
    _may_be_empty = False

    def __init__(self, family: Family, given: dict[str, Any], validate_args: bool | None) -> None:
        if validate_args is not None:
            self._validate_args = validate_args
        self._family = family
        self._given: dict[str, Any] = {}
        for name, value in given.items():
            if value is None and name not in ("lower", "upper"):
                raise ValueError(f"{type(self).__name__} needs {name}.")
            self._given[name] = None if value is None else as_value(value, name)
        try:
            self._batch_shape = broadcast_shape(self._theta())
        except RuntimeError:
            raise ValueError(f"The parameters' shapes do not broadcast: {self!r}.") from None
        self._event_shape = _SCALAR
        if self._validate_args:
            for name, value in self._given.items():
                if value is not None:
                    require(name, value, self.arg_constraints[name])

    def __repr__(self) -> str:
        given = [
            f"{name}: {tuple(x.shape) if isinstance(x, Tensor) and x.numel() != 1 else x}"
            for name, x in self._given.items()
        ]
        return f"{type(self).__name__}({', '.join(given)})"

    @dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> Any:
        return self._family.support

    @property
    def mean(self) -> Tensor:
        return self._result(self._evaluate(formulas.moment, "mean"))

    @property
    def variance(self) -> Tensor:
        return self._result(self._evaluate(formulas.moment, "variance"))

    @property
    def mode(self) -> Tensor:
        """The likeliest outcome. A mass at zero outweighs any density."""
        if not self._family.has_mode:
            raise NotImplementedError(f"The mode of {self!r} has no closed form.")
        return self._result(self._evaluate(formulas.moment, "mode"))

    def expand(self, batch_shape: Any, _instance: Any = None) -> Self:
        new = self.__new__(type(self)) if _instance is None else _instance
        new.__dict__.update(self.__dict__)
        new._batch_shape = torch.Size(batch_shape)
        if broadcast(self._batch_shape, new._batch_shape) != new._batch_shape:
            raise ValueError(f"Cannot expand {tuple(self._batch_shape)} to {tuple(batch_shape)}.")
        return new

    def sample(self, sample_shape: Any = (), *, rng: np.random.Generator | None = None) -> Tensor:
        """Draws that follow ``torch.manual_seed``, or come from a NumPy generator ``rng`` alone."""
        if rng is not None and not isinstance(rng, np.random.Generator):
            raise TypeError(
                f"rng must be a NumPy Generator, as from default_rng(seed), not {rng!r}."
            )
        shape, (dtype, device) = self._extended_shape(sample_shape), result_type(self._theta())
        if device.type == "meta":  # torch 2.10 has no gamma there
            return torch.empty(shape, dtype=dtype, device=device)
        home = device if rng is None else CPU
        theta = [x if type(x) in PLAIN_PYTHON else x.detach().to(home) for x in self._theta()]
        rows = torch.arange(math.prod(shape), device=home).view(size=shape)
        args = rows, torch.finfo(dtype).tiny, self._family.name, *theta
        if rng is None:
            draws = evaluate(formulas.draw, torch.randint(SEEDS, (), device=home), *args)
        else:
            (draws,) = launch(formulas.draw, (float(rng.integers(SEEDS)), *args), ((),), (), dtype)
        return self._result(self._representable(draws.to(device)))

    def log_prob(self, value: Any) -> Tensor:
        """The log mass or density at ``value``, with derivatives of any order."""
        value = self._argument(value)
        result = self._evaluate(formulas.log_prob, value)
        if self._validate_args and looks_wrong(result):
            name = f"An outcome of {type(self).__name__}"
            require(
                name, value, NUMBER, " Fill missing values, as with nan_to_num(), and mask them."
            )
            outcome = torch.as_tensor(value, dtype=torch.float64) if type(value) is float else value
            require(name, outcome, self.support, self._family.advice)
            self._explain_nan()
        expanded = self._expanded(result)
        return result if expanded is result else expanded.contiguous()  # callers may write to it

    def cdf(self, value: Any) -> Tensor:
        """P(Y ≤ value), for any real value, with gradients in every parameter."""
        return self._tail("cdf", value)

    def log_cdf(self, value: Any) -> Tensor:
        """log P(Y ≤ value), exact however small the probability is."""
        return self._tail("log_cdf", value)

    def log_sf(self, value: Any) -> Tensor:
        """log P(Y > value), exact however small the probability is."""
        return self._tail("log_sf", value)

    def icdf(self, value: Any) -> Tensor:
        """The smallest y whose cdf reaches ``value``. Asking for its gradient raises."""
        q, theta = self._argument(value), self._theta()
        if self._validate_args:
            require("The argument of icdf", q, PROBABILITY)
        dtype, device = result_type([q, *theta])
        is_rounded = isinstance(q, Tensor) and q.is_floating_point()
        held = torch.finfo(q.dtype if is_rounded else working_dtype(device))  # type: ignore[union-attr]
        run = evaluate if self._family.has_smooth_quantiles else evaluate_constant
        sizes = held.eps, held.tiny, torch.finfo(dtype).tiny
        quantile = run(formulas.icdf, q, *sizes, self._family.name, *theta)
        return self._result(self._representable(quantile))

    def quantiles(self, qs: Any) -> Tensor:
        """:meth:`icdf` at each of a sequence of probabilities, along a new leading dimension."""
        levels = as_value(qs, "qs")
        if not isinstance(levels, Tensor) or levels.ndim != 1:
            raise ValueError(
                f"qs must be a sequence of probabilities, such as [0.1, 0.9], not {qs}."
            )
        dtype, device = result_type([qs, *self._theta()] if levels is qs else self._theta())
        if levels is not qs:
            levels = levels.to(device, working_dtype(device))
        return self._representable(
            self.icdf(levels.view(-1, *[1] * len(self._batch_shape))).to(dtype)
        )

    def crps(self, value: Any) -> Tensor:
        """The continuous ranked probability score, ∫ (cdf(t) − [t ≥ value])² dt. Less is better.

        It has gradients in every parameter, and in the value.
        """
        value = self._argument(value)
        if self._validate_args:
            require("The argument of crps", value, REAL)
        return self._result(crps(value, self._family, self._theta(), self._step()))

    def _step(self) -> Value:
        """Between the outcomes, if they are discrete."""
        return 1.0

    def _theta(self, held: torch.dtype | None = None) -> list[Any]:
        """The arguments that the family's formulas take after an outcome ``held`` in a dtype."""
        theta: list[Any] = []
        for name, value in self._given.items():
            theta += [value, _IS_LINK_FORM[name]] if name in _IS_LINK_FORM else [value]
        return theta

    def _evaluate(self, formula: Any, *first: Any) -> Tensor:
        held = first[0].dtype if isinstance(first[0], Tensor) else None
        return evaluate(formula, *first, self._family.name, *self._theta(held))

    def _tail(self, which: str, value: Any) -> Tensor:
        value = self._argument(value)
        if self._validate_args:
            require(f"The argument of {which}", value, NUMBER)
        return self._result(self._evaluate(formulas.tail, value, which))

    def _argument(self, value: Any) -> Value:
        value = as_value(value)
        if isinstance(value, Tensor) and broadcast(value.shape, self._batch_shape) is None:
            raise ValueError(
                f"A value of shape {tuple(value.shape)} does not broadcast with the batch "
                f"shape {tuple(self._batch_shape)}."
            )
        return value

    def _expanded(self, result: Tensor) -> Tensor:
        shape: Any = broadcast(own := result.shape, self._batch_shape)
        return result if shape is own or shape == own else result.expand(size=shape)

    def _expanded_shape(self, other: torch.Size) -> torch.Size:
        if (shape := broadcast(self._batch_shape, other)) is None:
            raise ValueError(f"The parameters' shapes do not broadcast: {self!r}.")
        return shape

    def _result(self, result: Tensor) -> Tensor:
        if (
            self._may_be_empty
            and self._validate_args
            and has_values(result)
            and result.isnan().any()
        ):
            self._explain_nan()
        return self._expanded(result)

    def _explain_nan(self) -> None:
        """Raise if valid parameters give no distribution, which is too costly to ask at first."""

    def _representable(self, y: Tensor) -> Tensor:
        """Outcomes, moved back into the support if rounding has put them outside."""
        return y

    def _mapped(self, function: Callable[[Tensor], Tensor], shape: torch.Size) -> Self:
        """With ``function`` applied to each parameter, broadcast, which gives it this shape."""
        new = self.expand(self._batch_shape)
        new._batch_shape = torch.Size(shape)
        new._given = {
            name: function(x.expand(self._batch_shape)) if isinstance(x, Tensor) and x.ndim else x
            for name, x in self._given.items()
        }
        return new

    def _as_tensor(self, value: Value, dtype: torch.dtype | None = None) -> Tensor:
        """On the device of the results, and in their dtype unless one is given."""
        promoted, device = result_type(self._theta())
        if isinstance(value, Tensor):
            return value.to(device, dtype or promoted)
        return torch.scalar_tensor(value, dtype=dtype or promoted, device=device)

    def _form(self, name: str) -> Tensor:
        """A parameter in either of its forms, unbroadcast."""
        if name in self._given:
            return self._as_tensor(self._given[name])
        if name == "gate":
            return self._form("gate_logits").sigmoid()
        if name == "gate_logits":
            dtype, device = result_type(self._theta())
            return self._as_tensor(self._given["gate"], working_dtype(device)).logit().to(dtype)
        return self._form(name[4:]).log() if name[:4] == "log_" else self._form(f"log_{name}").exp()
