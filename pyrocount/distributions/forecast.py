"""What ``pyro.contrib.forecast`` asks of a noise distribution."""

from __future__ import annotations

import torch
from pyro.contrib.forecast.util import prefix_condition, reshape_batch
from torch import Tensor

from pyrocount.distributions.base import FamilyDistribution


@prefix_condition.register(FamilyDistribution)
def _future(distribution: FamilyDistribution, data: Tensor) -> FamilyDistribution:
    """The times after those of ``data``, on which they do not depend."""
    *batch, times, width = distribution.batch_shape
    seen = data.size(-2)
    return distribution._mapped(
        lambda x: x[..., seen:, :], torch.Size([*batch, times - seen, width])
    )


@reshape_batch.register(FamilyDistribution)
def _reshaped(distribution: FamilyDistribution, batch_shape: tuple) -> FamilyDistribution:
    shape = torch.empty(()).expand(distribution.batch_shape).reshape(batch_shape).shape
    return distribution._mapped(lambda x: x.reshape(shape), shape)
