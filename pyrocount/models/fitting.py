"""The three ways from a GLM to posterior draws."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import xarray as xr

from pyrocount.design.checks import check_whole
from pyrocount.inference import trust
from pyrocount.inference.draws import Draws, check_settings
from pyrocount.inference.gaussian import Gaussian
from pyrocount.inference.importance import importance_sample
from pyrocount.inference.inference_data import InferenceData, dataset, from_datasets
from pyrocount.inference.nuts import nuts, plan
from pyrocount.inference.svi import svi
from pyrocount.kernels.threads import blas_for
from pyrocount.models.laplace import Laplace
from pyrocount.models.likelihood import Likelihood
from pyrocount.models.parameters import Prior
from pyrocount.models.posterior import Posterior
from pyrocount.models.rows import Rows
from pyrocount.models.spec import ModelSpec
from pyrocount.models.statistics import Statistics
from pyrocount.models.torch_likelihood import TorchLikelihood

METHODS = ("nuts", "svi", "laplace")

DENSE_LIMITS = {"nuts": 1000, "svi": 4000, "laplace": 4000}
"""How many parameters, beside the largest factor or group, may have a dense covariance."""

CHECKED_ROWS = 4e8
"""Rows × evaluations that importance sampling may spend."""

MOST_NUMBERS = 2**29
"""Draws × parameters that a fit may hold: 4 GiB."""

INTEGER_OUTCOME = (
    "The outcome holds only whole numbers, so a learned Tweedie power runs to 1. For counts use "
    'family="nb2" (NB2); otherwise fix power=, or use the unrounded amounts.'
)

_ONLY_FOR = {
    "warmup": ("nuts",),
    "target_accept": ("nuts",),
    "batch_size": ("svi",),
    "device": ("svi", "laplace"),
}


@dataclass(frozen=True)
class Settings:
    """The arguments of ``GLM.fit``, checked."""

    method: str
    chains: int
    draws: int
    warmup: int | None
    target_accept: float | None
    batch_size: int | None
    device: Any
    seed: int
    progress: bool

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise ValueError(f"method must be one of {METHODS}, not {self.method!r}.")
        check_settings(self.chains, self.draws, self.warmup, self.target_accept, self.seed)
        if self.batch_size is not None:
            check_whole("batch_size", self.batch_size, 1)
        if self.device is not None:
            try:
                on_cpu = torch.zeros((), dtype=torch.float64, device=self.device).is_cpu
            except (RuntimeError, AssertionError, TypeError) as error:
                raise ValueError(f"device={self.device!r} cannot be used: {error}") from error
            object.__setattr__(self, "device", None if on_cpu else torch.device(self.device))
        for name, methods in _ONLY_FOR.items():
            if getattr(self, name) is not None and self.method not in methods:
                raise ValueError(
                    f"{name}={getattr(self, name)!r} has no meaning for method={self.method!r}. "
                    f"Leave it out, or use method={' or '.join(map(repr, methods))}."
                )


def build_likelihood(
    spec: ModelSpec, rows: Rows, statistics: Statistics, device: Any = None
) -> Likelihood:
    centers = {name: columns.center for name, columns in statistics.columns.items()}
    if device is None:
        return Likelihood(spec, rows, centers)
    return TorchLikelihood(spec, rows, centers, device)


def build_posterior(
    spec: ModelSpec, rows: Rows, prior: Prior, statistics: Statistics, device: Any = None
) -> Posterior:
    return Posterior(prior, build_likelihood(spec, rows, statistics, device))


def fit(
    spec: ModelSpec, rows: Rows, prior: Prior, statistics: Statistics, settings: Settings
) -> tuple[InferenceData, list[str]]:
    """ArviZ's object, and the reasons not to trust it."""
    posterior = build_posterior(spec, rows, prior, statistics, settings.device)
    groups, problems = draw(spec, posterior, statistics, settings)
    assert rows.y is not None
    groups["observed_data"] = dataset({"y": rows.y}, {"y": ["obs"]}, sampled=False)
    return from_datasets(groups), problems


def draw(
    spec: ModelSpec, posterior: Posterior, statistics: Statistics, settings: Settings
) -> tuple[dict[str, xr.Dataset], list[str]]:
    """ArviZ's groups that hold no rows, and the reasons not to trust them."""
    if (count := settings.chains * settings.draws * posterior.size) > MOST_NUMBERS:
        raise ValueError(
            f"{settings.chains} × {settings.draws:,} draws of {posterior.size:,} parameters need "
            f"{count / 2**27:.0f} GiB, and the limit is {MOST_NUMBERS // 2**27}. Take fewer draws."
        )
    laplace = Laplace(spec, posterior, DENSE_LIMITS[settings.method])
    if len(laplace.loose) and settings.method != "nuts":
        raise ValueError(
            f"method={settings.method!r} holds a dense covariance of at most "
            f"{DENSE_LIMITS[settings.method]:,} parameters beside the largest factor or group, but "
            f'this model has {len(laplace.loose) + len(laplace.head):,}. Use method="nuts".'
        )
    with blas_for(len(laplace.head)):
        run = _nuts if settings.method == "nuts" else _approximate
        result = run(laplace, laplace.fit(), settings)

    result.info["priors"] = "\n".join(posterior.prior.describe(spec.coords, spec.dims))
    variables = posterior.variables(result.x)
    attrs = {"method": settings.method, "seed": settings.seed, **result.info}
    draws = dataset(
        {name: variables[name] for name in spec.dims}, spec.dims, spec.coords, attrs=attrs
    )
    groups = {"posterior": draws, "sample_stats": dataset(result.stats)}
    return groups, _problems(result, draws, statistics)


def _nuts(laplace: Laplace, gaussian: Gaussian, settings: Settings) -> Draws:
    density = laplace.posterior.density()
    warmup, targets = plan(gaussian.misfit(density), density.size)
    if len(laplace.held) or len(laplace.loose):  # the approximation knows little of these
        warmup, targets = 300, (max(targets[0], 0.85), *targets[1:])
    return nuts(
        density,
        gaussian,
        chains=settings.chains,
        draws=settings.draws,
        warmup=settings.warmup or warmup,
        targets=targets if settings.target_accept is None else (settings.target_accept,),
        seed=settings.seed,
        progress=settings.progress,
    )


def _approximate(laplace: Laplace, gaussian: Gaussian, settings: Settings) -> Draws:
    posterior, likelihood, guide = laplace.posterior, laplace.posterior.likelihood, None
    if settings.method == "svi":
        noisy = posterior.density()
        if settings.batch_size is not None and settings.batch_size < likelihood.n_rows:
            anchor = posterior.forward(gaussian.mean)[2]
            noisy = posterior.density(
                likelihood.minibatch(settings.batch_size, anchor, settings.seed)
            )
        guide = svi(gaussian.whiten(noisy), seed=settings.seed, progress=settings.progress)
    result = importance_sample(
        posterior.density(likelihood.value),
        gaussian,
        chains=settings.chains,
        draws=settings.draws,
        evaluations=int(CHECKED_ROWS / likelihood.n_rows),
        seed=settings.seed,
        shift=guide and guide.shift,
        factor=guide and guide.factor,
    )
    if guide is not None:
        result.info["steps"] = guide.steps
        if not guide.converged:
            result.problems.append(
                f"SVI had not settled after {guide.steps:,} steps. "
                'Raise batch_size, or use method="nuts".'
            )
    return result


def _problems(result: Draws, draws: xr.Dataset, statistics: Statistics) -> list[str]:
    problems = list(result.problems)
    if "diverging" in result.stats:
        problems += trust.chain_problems(draws, result.stats["diverging"])
    learned = statistics.all_integer and "power" in draws
    if learned and (statistics.like_counts or np.median(draws["power"].values) < 1.05):
        problems.append(INTEGER_OUTCOME)
    return problems
