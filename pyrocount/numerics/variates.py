"""Uniform, normal, gamma and Poisson variates for a formula, right for every parameter.

References: G. Marsaglia and W. W. Tsang, *A simple method for generating gamma variables* (2000);
W. Hörmann, *The transformed rejection method for generating Poisson random variables* (1993).
"""

from __future__ import annotations

import itertools
from typing import TypeAlias

import torch
from torch import Tensor

from pyrocount.kernels import torch_private
from pyrocount.kernels.ops import (
    Real,
    cases,
    exp,
    floor,
    iterate,
    log,
    log1p,
    look_up,
    sqrt,
    where,
)
from pyrocount.kernels.simd import hashing
from pyrocount.numerics.counts import poisson_log_mass
from pyrocount.numerics.normal import normal_quantile
from pyrocount.numerics.special import divergence, is_positive

_TRIES = 64  # of a rejection sampler, each of which succeeds more than three times in four
_SEARCHED = 40.0  # Poisson rates below this are drawn by inversion
_RECIPROCALS = [1 / k for k in range(1, 129)]
_NEARLY_NORMAL = 1e9


class Hashed:
    """The compiled loop's variates. Each call in a formula has its own stream in each row."""

    def __init__(self, seed: Real, row: Real) -> None:
        self._key = hashing.split(hashing.split(None, seed), row)
        self._starts = itertools.count(0, _TRIES)

    def uniform(self, attempt: Real = 0.0) -> Real:
        return hashing.uniform(hashing.split(self._key, attempt + next(self._starts)))

    def normal(self, attempt: Real = 0.0) -> Real:
        u = self.uniform(attempt)
        return normal_quantile(u, 1 - u)

    def gamma(self, shape: Real) -> Real:
        """Of unit scale, for a positive and finite shape."""
        d = where(shape < 1, shape + 1, shape) - 1 / 3
        c = 1 / (3 * sqrt(d))

        def step(k: Real, _: tuple, d: Real) -> tuple:
            z = self.normal(k)
            x = c * z
            excess = x * (3 + x * (3 + x))  # (1 + x)³ − 1
            accepted = log(self.uniform(k)) < 0.5 * z * z - divergence(d, 3 * log1p(x), d * excess)
            return (1 + x,), ~accepted

        (root,) = iterate(step, _TRIES, (0.0,), d)
        shrunk = cases(shape < 1, lambda a: exp(log(self.uniform()) / a), 1.0, shape)
        return d * (root * root * root) * shrunk

    def poisson(self, rate: Real) -> Real:
        """For a rate of 0 or more; an infinite or NaN rate gives itself."""
        large = cases(is_positive(rate) & (rate >= _SEARCHED), self._by_rejection, rate, rate)
        return cases(rate < _SEARCHED, self._by_inversion, large, rate)

    def _by_inversion(self, rate: Real) -> Real:
        def step(k: Real, state: tuple, rate: Real) -> tuple:
            _, left, mass = state
            # Rounding may leave a little of the uniform over when the masses have run out.
            more = (left > mass) & (mass > 1e-19)
            return (k, left - mass, mass * (rate * look_up(_RECIPROCALS, k))), more

        return iterate(step, len(_RECIPROCALS), (0.0, self.uniform(), exp(-rate)), rate)[0]

    def _by_rejection(self, rate: Real) -> Real:
        b = 0.931 + 2.53 * sqrt(rate)
        a = -0.059 + 0.02483 * b
        inverse_alpha, sure = 1.1239 + 1.1328 / (b - 3.4), 0.9277 - 3.6224 / (b - 2)

        def step(k: Real, _: tuple, rate: Real) -> tuple:
            u, v = self.uniform(k) - 0.5, self.uniform(k)
            edge = 0.5 - abs(u)
            count = floor((2 * a / edge + b) * u + 0.43 + rate)

            def margin(count: Real) -> Real:
                hat = v * inverse_alpha / (a / (edge * edge) + b)
                return where(count < 0, -1.0, poisson_log_mass(count, rate, False) - log(hat))

            return (count,), cases((edge >= 0.07) & (v <= sure), 0.0, margin, count) < 0

        return iterate(step, _TRIES, (0.0,), rate)[0]


class Torch:
    """The same by torch's samplers, in the shape of ``like``. They follow torch's own seed."""

    def __init__(self, like: Tensor) -> None:
        self._like = like

    def uniform(self) -> Tensor:
        return torch.rand_like(self._like)

    def normal(self) -> Tensor:
        return torch.randn_like(self._like)

    def gamma(self, shape: Tensor) -> Tensor:
        return torch_private.standard_gamma(shape.expand_as(self._like))

    def poisson(self, rate: Tensor) -> Tensor:
        # torch loses its acceptance test to rounding at huge rates. There the normal, corrected
        # for skew, is off by about 1/rate.
        z, small = self.normal(), rate < _NEARLY_NORMAL
        large = (rate.sqrt() * (rate.sqrt() + z) + (z * z - 1) / 6).round()
        return where(small, torch.poisson(where(small, rate, 0.0).expand_as(z)), large)


Source: TypeAlias = Hashed | Torch


def source(seed: Real, row: Real) -> Source:
    return Torch(row) if isinstance(row, Tensor) else Hashed(seed, row)
