"""Random draws from each family, or NaN for a parameter out of range."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from pyrocount.numerics.bridge import evaluate, result_type
from pyrocount.numerics.counts import finite, gate_probability, is_count_family
from pyrocount.numerics.ops import Formula, Real, cases, exp, formula, maximum, sqrt, where
from pyrocount.numerics.simd.hashing import SEEDS
from pyrocount.numerics.simd.launch import CPU, PLAIN_PYTHON, launch
from pyrocount.numerics.special import is_positive, logarithm, natural
from pyrocount.numerics.tweedie import is_member
from pyrocount.numerics.variates import Source, source

Rng: TypeAlias = np.random.Generator | None


def draw(sampler: Formula, shape: torch.Size, rng: Rng, *parameters: Any) -> Tensor:
    """Draws that follow ``torch.manual_seed``, or come from a NumPy generator ``rng`` alone."""
    dtype, device = result_type(parameters)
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
            rate = rate * (random.gamma(finite(r)) / finite(r))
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
            return maximum(mu * _unit_inverse_gaussian(random, phi * mu), smallest)
        rate, alpha = exp((2 - p) * logarithm(mean, is_log)) / (phi * (2 - p)), (2 - p) / (p - 1)

        def total(shape: Real) -> Real:
            return maximum(mu * (random.gamma(shape) / (rate * alpha)), smallest)

        shape = random.poisson(rate) * alpha
        return cases(is_positive(shape), total, where(shape == 0, 0.0, mu), shape)

    return cases(is_member(member, mean, is_log, phi, p), outcome, math.nan, mean, phi, p)


def _unit_inverse_gaussian(random: Source, dispersion: Real) -> Real:
    """Michael, Schucany and Haas: one of the two roots of a deviance, whose product is 1."""
    z = random.normal()
    half = 0.5 * dispersion * z * z
    root = 1 + half + sqrt(half * (2 + half))
    return where(random.uniform() * (1 + root) < 1, root, 1 / root)
