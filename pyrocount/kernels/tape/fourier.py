"""Rules for complex tensors: those that a Fourier or cosine transform needs.

Every value here has a last axis for its real and imaginary part, even if its tensor is real.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from pyrocount.kernels.tape.linalg import product
from pyrocount.kernels.tape.reductions import total
from pyrocount.kernels.tape.rules import RULES
from pyrocount.kernels.tape.values import Value

_LONGEST = 512  # beyond this a call of torch's FFT is much quicker than a matrix product


def pair(real: Value, imaginary: Any) -> Value:
    parts = [real, real.lift(imaginary)]
    known = all(part.known for part in parts)
    arrays = np.broadcast_arrays(*[part.data if known else part.positions for part in parts])
    return real.like(np.stack(arrays, -1))


def _times(a: Value, b: Any) -> Value:
    b = b if isinstance(b, Value) else a.lift([b.real, b.imag])
    return pair(a[..., 0] * b[..., 0] - a[..., 1] * b[..., 1], total(a * b[..., ::-1], -1)[..., 0])


def _transform(name: str, x: Value, dims: list[int], *options: Any) -> Value:
    """It is linear, so its matrix is what torch makes of the unit vectors."""
    turned = np.moveaxis(x.data, dims[0], -2)
    length, parts = turned.shape[-2], 1 if name == "_fft_r2c" else 2
    if len(dims) > 1 or length > _LONGEST:
        raise NotImplementedError
    units = torch.eye(length * parts, dtype=torch.float64)
    units = units if parts == 1 else torch.view_as_complex(units.view(-1, length, 2))
    images = getattr(torch.ops.aten, name)(units, [1], *options)
    matrix = (torch.view_as_real(images) if images.is_complex() else images).flatten(1)
    flat = product(x.like(turned[..., :parts].reshape(-1, length * parts)), x.lift(matrix))
    result = flat.data.reshape(*turned.shape[:-2], images.shape[1], -1)
    return x.like(np.moveaxis(result, -2, dims[0]))


COMPLEX_RULES: dict[str, Callable[..., Value]] = {
    "clone": lambda x, **_: x,
    "_to_copy": lambda x, **_: x,
    "copy": lambda x, source, non_blocking=False: source,
    **{f"_fft_{x}": functools.partial(_transform, f"_fft_{x}") for x in ["r2c", "c2r", "c2c"]},
    "mul": _times,
    "slice_backward": lambda grad, shape, dim, *rest: RULES["slice_backward"](
        grad, [*shape, 2], dim % len(shape), *rest
    ),
}
