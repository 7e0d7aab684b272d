"""Random draws that are right for every parameter.

They follow ``torch.manual_seed``, or come from ``rng`` alone if that is a NumPy generator.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from pyrocount.numerics.bridge import evaluate, is_eager
from pyrocount.numerics.ops import Real, exp, formula, log, maximum, where
from pyrocount.numerics.simd.launch import in_parallel
from pyrocount.numerics.tweedie import is_compound

Rng: TypeAlias = np.random.Generator | None

_BLOCK = 2**14  # each has its own stream, so the number of threads does not change the draws
_NEARLY_NORMAL = 1e9


def uniform(like: Tensor, rng: Rng) -> Tensor:
    return torch.rand_like(like) if rng is None else like.new_tensor(rng.random(like.shape))


def normal(like: Tensor, rng: Rng) -> Tensor:
    return torch.randn_like(like) if rng is None else like.new_tensor(rng.normal(size=like.shape))


def _draw(
    by_torch: Callable[[Tensor], Tensor],
    by_numpy: Callable[..., np.ndarray],
    parameter: Tensor,
    rng: Rng,
) -> Tensor:
    """NumPy's samplers are up to twice as fast as torch's on the CPU, and can share the cores."""
    if rng is not None:
        return parameter.new_tensor(by_numpy(rng, parameter.cpu().numpy()))
    if not _is_array(parameter) or parameter.numel() < 2048:
        return by_torch(parameter)
    seed, values = int(torch.randint(2**62, (), device="cpu")), parameter.reshape(-1).numpy()
    out = np.empty_like(values)

    def fill(i: int) -> None:
        block = slice(i * _BLOCK, (i + 1) * _BLOCK)
        out[block] = by_numpy(np.random.Generator(np.random.SFC64([seed, i])), values[block])

    in_parallel(fill, -(-len(values) // _BLOCK))
    return torch.from_numpy(out).view(parameter.shape)


def _is_array(x: Tensor) -> bool:
    plain = is_eager() and not torch._C._are_functorch_transforms_active()
    return plain and type(x) is Tensor and x.is_cpu


def _is_known_within(x: Tensor, upper: float) -> bool:
    return _is_array(x) and x.numpy().min(initial=0) >= 0 and x.numpy().max(initial=0) < upper


def poisson(rate: Tensor, rng: Rng) -> Tensor:
    """One draw per rate; NaN for a negative or NaN rate."""

    def draw(rate: Tensor) -> Tensor:
        return _draw(torch.poisson, np.random.Generator.poisson, rate, rng)

    if _is_known_within(rate, _NEARLY_NORMAL):
        return draw(rate)
    # Rejection samplers lose their acceptance test to rounding at huge rates. There the normal,
    # corrected for skew, is off by about 1/rate.
    z, small = normal(rate, rng), (rate >= 0) & (rate < _NEARLY_NORMAL)
    large = (rate.sqrt() * (rate.sqrt() + z) + (z * z - 1) / 6).round()
    return torch.where(small, draw(rate.where(small, 0.0)), large)


def gamma(shape: Tensor, rng: Rng) -> Tensor:
    """One draw of unit scale per shape; NaN for a negative or NaN shape."""

    def draw(shape: Tensor) -> Tensor:
        return _draw(torch._standard_gamma, np.random.Generator.standard_gamma, shape, rng)

    if _is_known_within(shape, math.inf):
        return draw(shape)
    usable = (shape > 0) & (shape < math.inf)
    return torch.where(usable, draw(shape.where(usable, 1.0)), shape.sqrt())


@formula
def _summand_count(mu: Real, phi: Real, p: Real) -> Real:
    return where(is_compound(mu, False, phi, p), exp((2 - p) * log(mu)) / (phi * (2 - p)), math.nan)


@formula
def _summed(count: Real, draw: Real, rate: Real, alpha: Real, mu: Real, smallest: Real) -> Real:
    return where(count == 0, 0.0, maximum(draw * (mu / (rate * alpha)), smallest))


def compound(mu: Tensor, phi: Tensor, p: Tensor, smallest: float, rng: Rng) -> Tensor:
    """A Tweedie draw per mean, for 1 < p < 2. A positive one is at least ``smallest``."""
    rate, alpha = evaluate(_summand_count, mu, phi, p), (2 - p) / (p - 1)
    count = poisson(rate, rng)
    return evaluate(_summed, count, gamma(count * alpha, rng), rate, alpha, mu, smallest)
