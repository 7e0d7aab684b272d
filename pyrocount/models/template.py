"""The GLM as an ordinary Pyro model. This is its definition; the compiled density must equal it."""

from __future__ import annotations

import contextlib
from typing import cast

import pyro
from pyro import poutine
from torch import BoolTensor, Tensor

from pyrocount.models.outcome import outcome
from pyrocount.models.parameters import Prior
from pyrocount.models.rows import Rows, select
from pyrocount.models.spec import ModelSpec


def glm_model(spec: ModelSpec, prior: Prior, rows: Rows, batch_size: int | None = None) -> Tensor:
    """Sample the parameters, then ``y``, which is observed if the rows have an outcome."""
    dims = spec.dims
    values = {name: _unplated(x, len(dims[name])) for name, x in prior.sample().items()}
    subsampled = batch_size is not None and batch_size < len(rows)
    with pyro.plate("obs", len(rows), batch_size if subsampled else None, dim=-1) as positions:
        index = positions if subsampled else None
        result = outcome(spec, rows, values, index)
        y = None if rows.y is None else select(rows.y, index, result.log_rate.device)
        with _weighted(result.weights):
            return pyro.sample("y", result.distribution, obs=y)


def _unplated(value: Tensor, event_dim: int) -> Tensor:
    """Drop the dimension of length 1 that stands for the plate of rows in vectorised draws."""
    axis = value.ndim - event_dim - 1
    return value.squeeze(axis) if axis >= 0 else value


def _weighted(weights: Tensor | None) -> contextlib.ExitStack:
    stack = contextlib.ExitStack()
    if weights is not None:  # Pyro's scale must be positive
        stack.enter_context(poutine.mask(mask=cast(BoolTensor, weights > 0)))
        stack.enter_context(poutine.scale(scale=weights.masked_fill(weights == 0, 1.0)))
    return stack
