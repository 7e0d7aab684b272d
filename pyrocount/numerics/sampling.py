"""Poisson and gamma draws that are right for every parameter and follow ``torch.manual_seed``."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pyrocount.numerics.bridge import evaluate, is_eager
from pyrocount.numerics.ops import Real, exp, formula, log, maximum, where
from pyrocount.numerics.simd.launch import in_parallel
from pyrocount.numerics.tweedie import is_compound

_BLOCK = 2**14  # each has its own stream, so the number of threads does not change the draws
_NEARLY_NORMAL = 1e9


def _is_large_array(x: Tensor) -> bool:
    plain = is_eager() and not torch._C._are_functorch_transforms_active()
    return plain and type(x) is Tensor and x.is_cpu and x.numel() >= 2048


def _by_numpy(draw: Callable[..., np.ndarray], parameter: Tensor) -> Tensor:
    """NumPy's samplers are up to twice as fast as torch's on the CPU, and can share the cores."""
    seed, values = int(torch.randint(2**62, (), device="cpu")), parameter.reshape(-1).numpy()
    out = np.empty_like(values)

    def fill(i: int) -> None:
        block = slice(i * _BLOCK, (i + 1) * _BLOCK)
        out[block] = draw(np.random.Generator(np.random.SFC64([seed, i])), values[block])

    in_parallel(fill, -(-len(values) // _BLOCK))
    return torch.from_numpy(out).view(parameter.shape)


def poisson(rate: Tensor) -> Tensor:
    """One draw per rate; NaN for a negative or NaN rate."""
    if _is_large_array(rate) and rate.numpy().min() >= 0 and rate.numpy().max() < _NEARLY_NORMAL:
        return _by_numpy(np.random.Generator.poisson, rate)
    # Rejection samplers lose their acceptance test to rounding at huge rates. There the normal,
    # corrected for skew, is off by about 1/rate.
    z, small = torch.randn_like(rate), (rate >= 0) & (rate < _NEARLY_NORMAL)
    large = (rate.sqrt() * (rate.sqrt() + z) + (z * z - 1) / 6).round()
    return torch.where(small, torch.poisson(torch.where(small, rate, 0.0)), large)


def gamma(shape: Tensor) -> Tensor:
    """One draw of unit scale per shape; exactly 0 for shape 0, NaN for a negative or NaN shape."""
    if _is_large_array(shape) and shape.numpy().min() >= 0 and shape.numpy().max() < math.inf:
        return _by_numpy(np.random.Generator.standard_gamma, shape)
    usable = (shape > 0) & (shape < math.inf)
    draws = torch._standard_gamma(torch.where(usable, shape, 1.0))
    return torch.where(usable, draws, shape.sqrt())


@formula
def _summand_count(mu: Real, phi: Real, p: Real) -> Real:
    return where(is_compound(mu, False, phi, p), exp((2 - p) * log(mu)) / (phi * (2 - p)), math.nan)


@formula
def _summed(count: Real, draw: Real, rate: Real, alpha: Real, mu: Real, smallest: Real) -> Real:
    return where(count == 0, 0.0, maximum(draw * (mu / (rate * alpha)), smallest))


def compound(mu: Tensor, phi: Tensor, p: Tensor, shape: torch.Size, smallest: float) -> Tensor:
    """Tweedie draws for 1 < p < 2. A positive one is at least ``smallest``, never a false zero."""
    rate, alpha = evaluate(_summand_count, mu, phi, p), (2 - p) / (p - 1)
    count = poisson(rate.expand(shape))
    return evaluate(_summed, count, gamma(count * alpha), rate, alpha, mu, smallest)
