"""Poisson and gamma draws that are right for every parameter and follow ``torch.manual_seed``."""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from pyrocount.numerics.bridge import is_eager

_BLOCK = 2**14  # each has its own stream, so the number of threads does not change the draws
_NEARLY_NORMAL = 1e9


def _is_large_array(x: Tensor) -> bool:
    plain = is_eager() and not torch._C._are_functorch_transforms_active()
    return plain and type(x) is Tensor and x.is_cpu and x.numel() >= 2048


def _by_numpy(draw: Callable[..., np.ndarray], parameter: Tensor) -> Tensor:
    """NumPy's samplers are up to twice as fast as torch's on the CPU, and can share the cores."""
    seed, values = int(torch.randint(2**62, (), device="cpu")), parameter.reshape(-1).numpy()
    out = np.empty_like(values)

    def fill(start: int) -> None:
        block = slice(start, start + _BLOCK)
        out[block] = draw(np.random.Generator(np.random.SFC64([seed, start])), values[block])

    if len(values) <= _BLOCK:
        fill(0)
    else:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            list(pool.map(fill, range(0, len(values), _BLOCK)))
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
