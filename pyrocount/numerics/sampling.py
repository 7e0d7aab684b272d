"""Random draws from each family, or NaN for a parameter out of range."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from pyrocount.kernels.bridge import evaluate, result_type
from pyrocount.kernels.ops import Formula, Real, cases, exp, formula, maximum, sqrt, where
from pyrocount.kernels.simd.hashing import SEEDS
from pyrocount.kernels.simd.launch import CPU, PLAIN_PYTHON, launch
from pyrocount.numerics.counts import finite, gate_probability, is_count_family
from pyrocount.numerics.special import is_positive, logarithm, natural
from pyrocount.numerics.tweedie import is_member
from pyrocount.numerics.variates import Source, source

Rng: TypeAlias = np.random.Generator | None


def draw(sampler: Formula, shape: torch.Size, rng: Rng, *parameters: Any) -> Tensor:
    """Draws that follow ``torch.manual_seed``, or come from a NumPy generator ``rng`` alone."""
    dtype, device = result_type(parameters)
    if rng is not None and not isinstance(rng, np.random.Generator):
        raise TypeError(f"rng must be a NumPy Generator, as from default_rng(seed), not {rng!r}.")
    if device.type == "meta":  # torch 2.10 has no gamma there
        return torch.empty(shape, dtype=dtype, device=device)
    home = device if rng is None else CPU
    rows = torch.arange(math.prod(shape), device=home).view(size=shape)
    args = [x if type(x) in PLAIN_PYTHON else x.detach() for x in parameters]
    smallest = torch.finfo(dtype).tiny
    if rng is None:
        return evaluate(sampler, torch.randint(SEEDS, (), device=home), rows, smallest, *args)
    args = [x if type(x) in PLAIN_PYTHON else x.cpu() for x in args]
    seed = float(rng.integers(SEEDS))
    return launch(sampler, (seed, rows, smallest, *args), ((),), (), dtype)[0].to(device)


@formula
def count_draw(
    seed: Real,
    row: Real,
    smallest: Real,
    mean: Real,
    is_log: bool,
    r: Real | None,
    gate: Real | None,
    is_logit: bool,
) -> Real:
    """A Poisson count whose rate is gamma given ``r``, and sometimes 0 given a ``gate``."""
    random = source(seed, row)

    def count(mean: Real, r: Real) -> Real:
        rate = natural(mean, is_log)
        if r is not None:
            factor = random.gamma(finite(r)) / finite(r)
            rate = where(factor > 0, rate * factor, 0.0)  # the mean may have overflowed
        if gate is not None:
            rate = where(random.uniform() < gate_probability(gate, is_logit), 0.0, rate)
        return random.poisson(rate)

    return cases(is_count_family(mean, is_log, r, gate, is_logit), count, math.nan, mean, r)


@formula
def tweedie_draw(
    seed: Real,
    row: Real,
    smallest: Real,
    member: str,
    mean: Real,
    is_log: bool,
    phi: Real,
    p: Real,
) -> Real:
    """A positive draw is at least ``smallest``: one that underflows must not pass for a zero."""
    random = source(seed, row)

    def outcome(mean: Real, phi: Real, p: Real) -> Real:
        mu = natural(mean, is_log)
        if member == "normal":
            return mu + sqrt(phi) * random.normal()
        if member == "poisson":
            return phi * random.poisson(mu / phi)
        if member == "gamma":
            return maximum(mu * (phi * random.gamma(1 / phi)), smallest)
        if member == "inverse_gaussian":
            return maximum(_inverse_gaussian(random, mu, phi), smallest)
        rate, alpha = exp((2 - p) * logarithm(mean, is_log)) / (phi * (2 - p)), (2 - p) / (p - 1)

        def total(shape: Real) -> Real:
            return maximum(mu * (random.gamma(shape) / (rate * alpha)), smallest)

        shape = random.poisson(rate) * alpha
        return cases(is_positive(shape), total, where(shape == 0, 0.0, mu), shape)

    return cases(is_member(member, mean, is_log, phi, p), outcome, math.nan, mean, phi, p)


def _inverse_gaussian(random: Source, mu: Real, phi: Real) -> Real:
    """Michael, Schucany and Haas: one of the two roots of a deviance, whose product is μ²."""
    z = random.normal()
    half, inverse = 0.5 * phi * z * z, 1 / mu
    low = 1 / (inverse + half + sqrt(half) * sqrt(2 * inverse + half))  # finite as μ grows
    return where(random.uniform() * (mu + low) < low, mu * (mu / low), low)
