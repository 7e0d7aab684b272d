"""Priors that pull many coefficients towards zero. Both act on standardised columns."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.distributions import TorchDistribution, constraints
from scipy import special
from torch import Tensor

from pyrocount.terms.fields import Scaled, standard_normal
from pyrocount.terms.priors import Priors, make
from pyrocount.terms.sites import in_units, real, unwrapped


def _require_positive(owner: Any, *names: str) -> None:
    for name in names:
        value = getattr(owner, name)
        if value is not None and not (
            isinstance(value, numbers.Real) and 0 < float(value) < math.inf
        ):
            raise ValueError(f"{name} must be a positive number, not {value!r}.")


@dataclass(frozen=True)
class ElasticNetPrior:
    r"""The prior whose mode is the elastic net.

    .. math:: p(b) \propto \exp(-a |b/s| - (1 - a) (b/s)^2 / 2)

    Args:
        l1_ratio: a, from 0 (normal, the ridge) to 1 (Laplace, the lasso).
        scale: s. By default it is learned, under an Exponential(1) prior.

    Example:
        >>> ElasticNetPrior(l1_ratio=0.9)
        ElasticNetPrior(l1_ratio=0.9, scale=None)
    """

    l1_ratio: float = 0.5
    scale: float | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.l1_ratio, numbers.Real) and 0 <= self.l1_ratio <= 1):
            raise ValueError(f"l1_ratio must lie between 0 and 1, not {self.l1_ratio!r}.")
        _require_positive(self, "scale")

    def choose(self, name: str, unit: np.ndarray, priors: Priors) -> None:
        """Set the priors of the coefficients ``name``, whose standardised size is ``unit``."""
        if self.scale is not None:
            prior = ElasticNet(self.l1_ratio, real(self.scale * unit))
            priors.set(name, in_units(prior, len(unit), scale=min(self.scale, 1) * unit), prior)
            return
        raw = ElasticNet(self.l1_ratio, real(1.0))
        text = f"{name}_scale * {raw!r}, on standardised columns"
        priors.set(name, _LearnedScale(in_units(raw, len(unit)), unit), text)
        priors.set(f"{name}_scale", in_units(make(dist.Exponential, 1), loc=-2.0))


@dataclass
class _LearnedScale:
    raw: Any
    unit: np.ndarray

    def draw(self, name: str, priors: Priors) -> Tensor:
        scale = pyro.sample(f"{name}_scale", priors[f"{name}_scale"])
        return pyro.sample(name, Scaled(self.raw, scale[..., None], self.unit))


@dataclass(frozen=True)
class HorseshoePrior:
    r"""The regularised horseshoe: most coefficients are near zero, and a few are left alone.

    .. math:: b_j \sim N(0, (\tau^{-2} \lambda_j^{-2} + c^{-2})^{-1}), \quad
        \lambda_j \sim C^+(0, 1), \quad \tau \sim C^+(0, \tau_0), \quad
        c^2 \sim \text{InverseGamma}(\nu/2, \nu s^2/2)

    Reference: J. Piironen and A. Vehtari, *Sparsity information and regularization in the horseshoe
    and other shrinkage priors* (2017).

    Args:
        expected_nonzero: A guess p₀ of how many of the P coefficients matter; by default a tenth.
        global_scale: τ₀, in place of p₀/(P − p₀)/√n, with n the number of outcomes above zero.
        slab_scale: s, the size of the coefficients that matter.
        slab_df: ν.
    """

    expected_nonzero: float | None = None
    global_scale: float | None = None
    slab_scale: float = 2.0
    slab_df: float = 4.0

    def __post_init__(self) -> None:
        _require_positive(self, "expected_nonzero", "global_scale", "slab_scale", "slab_df")
        if self.expected_nonzero is not None and self.global_scale is not None:
            raise ValueError("Give expected_nonzero or global_scale, not both.")

    def tau(self, n_columns: int, n_positive: float) -> float:
        """τ₀."""
        if self.global_scale is not None:
            return self.global_scale
        guess = self.expected_nonzero or min(max(1, n_columns / 10), n_columns / 2)
        if guess >= n_columns:
            raise ValueError(
                f"expected_nonzero is {guess}, but must be below the {n_columns} coefficients."
            )
        return guess / (n_columns - guess) / math.sqrt(max(n_positive, 1))

    def choose(self, name: str, unit: np.ndarray, priors: Priors) -> None:
        """Set the priors of the coefficients ``name``, whose standardised size is ``unit``."""
        tau, half = self.tau(len(unit), priors.rows.positives), self.slab_df / 2
        slab = make(dist.InverseGamma, half, half * self.slab_scale**2)
        priors.set(name, _Horseshoe(unit), "Horseshoe, on standardised columns")
        priors.set(f"{name}_global", in_units(make(dist.HalfCauchy, tau), loc=math.log(tau)))
        priors.set(f"{name}_local", in_units(make(dist.HalfCauchy, 1), len(unit)))
        priors.set(f"{name}_slab", in_units(slab, loc=2 * math.log(self.slab_scale)))


@dataclass
class _Horseshoe:
    unit: np.ndarray

    def draw(self, name: str, priors: Priors) -> Tensor:
        overall = pyro.sample(f"{name}_global", priors[f"{name}_global"])
        local = pyro.sample(f"{name}_local", priors[f"{name}_local"])
        slab = pyro.sample(f"{name}_slab", priors[f"{name}_slab"])
        scale = overall[..., None] * local
        scale = scale * (1 + scale.square() / slab[..., None]).rsqrt()
        return pyro.sample(name, Scaled(standard_normal(len(self.unit)), scale, self.unit))


class ElasticNet(TorchDistribution):
    """The distribution of :class:`ElasticNetPrior`, at a given scale."""

    arg_constraints = {"scale": constraints.positive}
    support = constraints.real

    def __init__(self, l1_ratio: float, scale: Tensor) -> None:
        self.l1_ratio, self.scale = l1_ratio, scale
        super().__init__(scale.shape, validate_args=False)

    def __repr__(self) -> str:
        return f"ElasticNet(l1_ratio={self.l1_ratio:g})"

    @property
    def mean(self) -> Tensor:
        return torch.zeros_like(self.scale)

    def expand(self, batch_shape: Any, _instance: Any = None) -> ElasticNet:
        return ElasticNet(self.l1_ratio, self.scale.expand(batch_shape))

    def sample(self, sample_shape: Any = ()) -> Tensor:
        """|b| is a normal cut off at zero; invert its tail, in logarithms."""
        shape, a = self._extended_shape(sample_shape), self.l1_ratio
        size = torch.empty(shape, dtype=torch.float64).exponential_()
        if a < 1:
            root = math.sqrt(1 - a)
            quantile = special.ndtri_exp(special.log_ndtr(-a / root) - size.numpy())
            size = (-torch.as_tensor(quantile) - a / root) / root
        return (size * torch.randn(shape).sign()).to(self.scale) * self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        a, z = self.l1_ratio, value / self.scale
        area = 2.0
        if a < 1:
            area = math.sqrt(2 * math.pi / (1 - a)) * special.erfcx(a / math.sqrt(2 * (1 - a)))
        return -a * z.abs() - (1 - a) / 2 * z.square() - (area * self.scale).log()


def has_kink(prior: Any) -> bool:
    return isinstance(
        unwrapped(getattr(prior, "raw", prior)), ElasticNet | torch.distributions.Laplace
    )


def smooth_log_prob(prior: Any, value: Tensor) -> Tensor:
    """The log density, with √(1 + z²) in place of the |z| of a Laplace or elastic-net prior."""
    if not has_kink(prior):
        return prior.log_prob(value)
    base = unwrapped(getattr(prior, "raw", prior))
    raw = value / (prior.unit * prior.scale) if isinstance(prior, Scaled) else value
    z = (raw - base.mean) / base.scale
    rounding = getattr(base, "l1_ratio", 1.0) * (z.abs() - (1 + z.square()).sqrt())
    return prior.log_prob(value) + rounding.sum(-1 if prior.event_shape else ())
