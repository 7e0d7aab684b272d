"""What the families share: parameters kept as given, their checks, and broadcasting."""

from __future__ import annotations

import numbers
from typing import Any, Self

import numpy as np
import torch
from pyro.distributions import TorchDistribution
from torch import Tensor

from pyrocount.distributions.constraints import NUMBER, PROBABILITY, looks_wrong, require
from pyrocount.kernels.bridge import evaluate, evaluate_constant, result_type, working_dtype
from pyrocount.kernels.ops import Formula
from pyrocount.kernels.simd.launch import broadcast, broadcast_shape
from pyrocount.numerics.count_quantiles import count_cdf, count_icdf
from pyrocount.numerics.counts import count_variance
from pyrocount.numerics.sampling import Rng, count_draw, draw

Value = Tensor | float

_SCALAR = torch.Size()


def as_value(x: Any) -> Value:
    """A tensor as it is, a number as a float with all its digits, anything else as a tensor."""
    if isinstance(x, Tensor):
        return x
    if isinstance(x, (float, int, numbers.Real)):
        return float(x)
    array = np.array(x, order="C")  # a copy, since torch cannot share a read-only or reversed one
    return torch.from_numpy(array if array.dtype.kind in "bif" else array.astype(float))


def one_of(name: str, value: Any, other_name: str, other: Any) -> dict[str, Any]:
    """Whichever of a parameter's two forms was given."""
    if (value is None) == (other is None):
        raise ValueError(f"Give exactly one of {name} and {other_name}.")
    return {name: value} if other is None else {other_name: other}


class Family(TorchDistribution):
    """A distribution that stores its parameters unbroadcast and never caches their other forms."""

    arg_constraints: dict[str, Any]
    _advice = ""
    _sampler: Formula

    def __init__(self, given: dict[str, Any], validate_args: bool | None) -> None:
        if validate_args is not None:
            self._validate_args = validate_args
        self._given: dict[str, Value] = {}
        for name, value in given.items():
            if value is None:
                raise ValueError(f"{type(self).__name__} needs {name}.")
            self._given[name] = as_value(value)
        try:
            self._batch_shape = broadcast_shape(list(self._given.values()))
        except RuntimeError:
            raise ValueError(f"The parameters' shapes do not broadcast: {self!r}.") from None
        self._event_shape = _SCALAR
        if self._validate_args:
            domains = self.arg_constraints
            for name, value in self._given.items():
                require(name, value, domains[name])

    def __repr__(self) -> str:
        given = [
            f"{name}: {tuple(x.shape) if isinstance(x, Tensor) and x.numel() != 1 else x}"
            for name, x in self._given.items()
        ]
        return f"{type(self).__name__}({', '.join(given)})"

    def expand(self, batch_shape: Any, _instance: Any = None) -> Self:
        new = self.__new__(type(self)) if _instance is None else _instance
        new.__dict__.update(self.__dict__)
        new._batch_shape = torch.Size(batch_shape)
        if broadcast(self._batch_shape, new._batch_shape) != new._batch_shape:
            raise ValueError(f"Cannot expand {tuple(self._batch_shape)} to {tuple(batch_shape)}.")
        return new

    def sample(self, sample_shape: Any = (), *, rng: Rng = None) -> Tensor:
        """Draws that follow ``torch.manual_seed``, or come from a NumPy generator ``rng`` alone."""
        return draw(self._sampler, self._extended_shape(sample_shape), rng, *self._parameters())

    def log_prob(self, value: Any) -> Tensor:
        """The log mass or density at ``value``, with derivatives of any order."""
        value = self._argument(value)
        result = self._log_prob(value)
        if self._validate_args and looks_wrong(result):
            name = f"An outcome of {type(self).__name__}"
            require(
                name, value, NUMBER, " Fill missing values, as with nan_to_num(), and mask them."
            )
            require(name, value, self.support, self._advice)
        return self._expanded(result)

    def cdf(self, value: Any) -> Tensor:
        """P(Y ≤ value), for any real value. Asking for its gradient raises."""
        value = self._argument(value)
        if self._validate_args:
            require("The argument of cdf", value, NUMBER)
        return self._expanded(self._cdf(value))

    def icdf(self, value: Any) -> Tensor:
        """The smallest y whose cdf reaches ``value``. Asking for its gradient raises."""
        value = self._argument(value)
        if self._validate_args:
            require("The argument of icdf", value, PROBABILITY)
        return self._expanded(self._icdf(value))

    def _parameters(self) -> tuple:
        """The arguments that the family's formulas take after their own."""
        raise NotImplementedError

    def _log_prob(self, value: Value) -> Tensor:
        raise NotImplementedError

    def _cdf(self, value: Value) -> Tensor:
        raise NotImplementedError

    def _icdf(self, q: Value) -> Tensor:
        raise NotImplementedError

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
        return result if shape is own else result.expand(size=shape)

    def _form(self, name: str, other_name: str) -> tuple[Value, bool]:
        """A parameter as given, and whether that is its second form."""
        is_other = other_name in self._given
        return self._given[other_name if is_other else name], is_other

    def _tensor(self, name: str, dtype: torch.dtype | None = None) -> Tensor:
        """A given parameter, unbroadcast, in ``dtype`` or that of the results."""
        promoted, device = result_type(self._given.values())
        value = self._given[name]
        if isinstance(value, Tensor):
            return value.to(device, dtype or promoted)
        return torch.scalar_tensor(value, dtype=dtype or promoted, device=device)

    def _natural(self, name: str) -> Tensor:
        return self._tensor(name) if name in self._given else self._tensor(f"log_{name}").exp()

    def _logarithm(self, name: str) -> Tensor:
        return self._tensor(name).log() if name in self._given else self._tensor(f"log_{name}")


def precision(q: Any) -> tuple[float | None, float | None]:
    """The ``eps`` and ``tiny`` of the numbers that ``q`` is held in, if coarser than ours."""
    if type(q) is float or not q.is_floating_point():
        return None, None
    info, is_coarser = torch.finfo(q.dtype), q.itemsize < working_dtype(q.device).itemsize
    return (info.eps, info.tiny) if is_coarser else (None, None)


class CountFamily(Family):
    """A family on 0, 1, 2, … whose cdf is that of a zero-inflated NB2, or a special case of it."""

    _advice = " For a rate, pass the count itself and put the exposure into the mean (exposure=)."
    _sampler = staticmethod(count_draw)

    @property
    def variance(self) -> Tensor:
        return self._expanded(evaluate(count_variance, *self._parameters()))

    def _cdf(self, value: Value) -> Tensor:
        return evaluate_constant(count_cdf, value, *self._parameters())

    def _icdf(self, q: Value) -> Tensor:
        return evaluate_constant(count_icdf, q, *precision(q), *self._parameters())
