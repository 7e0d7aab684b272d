"""Kullback–Leibler divergences, where they have a closed form.

Within an exponential dispersion family it is the divergence at equal means, plus the unit deviance
between the means over 2φ.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.distributions import Gamma, kl_divergence, register_kl

from pyrocount.distributions.base import FamilyDistribution
from pyrocount.distributions.counts import NegativeBinomial2, Poisson
from pyrocount.distributions.tweedie import Tweedie
from pyrocount.families import formulas
from pyrocount.kernels.bridge import evaluate, working_dtype


@register_kl(Poisson, Poisson)
@register_kl(NegativeBinomial2, NegativeBinomial2)
def _half_deviance(p: FamilyDistribution, q: FamilyDistribution) -> Tensor:
    name = p._family.deviance_parameter
    _require_same(p, q, name)
    shape = None if name is None else q._given[name]
    deviance = evaluate(formulas.deviance, p.mean, q._family.name, *q._theta()[:2], shape)
    return 0.5 * q._expanded(deviance)


@register_kl(Tweedie, Tweedie)
def _tweedie(p: Tweedie, q: Tweedie) -> Tensor:
    _require_same(p, q, "power")
    between_means = _half_deviance(p, q) / q.dispersion
    if p._family.has_zeros:
        _require_same(p, q, "dispersion")
        return between_means
    a, b = (x.dispersion.to(working_dtype(between_means.device)) for x in (p, q))
    if p._family.power == 2:
        at_equal_means = kl_divergence(Gamma(1 / a, 1 / a), Gamma(1 / b, 1 / b))
    else:
        at_equal_means = 0.5 * (a / b - 1 - (a / b).log())
    return between_means + at_equal_means.to(between_means.dtype)


def _require_same(p: FamilyDistribution, q: FamilyDistribution, name: str | None) -> None:
    if name is None or (a := p._given[name]) is (b := q._given[name]):
        return
    a, b = (
        torch.as_tensor(x, dtype=None if isinstance(x, Tensor) else torch.float64) for x in (a, b)
    )
    if a.requires_grad or b.requires_grad or not (a == b).all():
        raise NotImplementedError(f"The divergence has a closed form only if {name} is shared.")
