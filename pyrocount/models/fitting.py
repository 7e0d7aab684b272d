"""The three ways from a GLM to posterior draws."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr

from pyrocount.inference.density import Density
from pyrocount.inference.inference_data import InferenceData, dataset, from_datasets
from pyrocount.inference.methods import Target, fingerprint, infer
from pyrocount.inference.settings import Settings
from pyrocount.kernels.threads import blas_for
from pyrocount.models.laplace import Laplace
from pyrocount.models.likelihood import Likelihood
from pyrocount.models.parameters import Prior
from pyrocount.models.posterior import Posterior
from pyrocount.models.rows import Rows
from pyrocount.models.spec import ModelSpec
from pyrocount.models.statistics import Statistics
from pyrocount.models.torch_likelihood import TorchLikelihood

DENSE_LIMITS = {"nuts": 1000, "svi": 4000, "laplace": 4000}
"""How many parameters, beside the largest factor or group, may have a dense covariance."""

CHECKED_ROWS = 4e8
"""Rows × evaluations that importance sampling may spend."""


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
    groups, problems = draw(spec, posterior, settings)
    assert rows.y is not None
    groups["observed_data"] = dataset({"y": rows.y}, {"y": ["obs"]}, sampled=False)
    return from_datasets(groups), problems


def draw(
    spec: ModelSpec, posterior: Posterior, settings: Settings
) -> tuple[dict[str, xr.Dataset], list[str]]:
    """ArviZ's groups that hold no rows, and the reasons not to trust them."""
    settings.check_size(posterior.size)
    key = fingerprint(posterior.density(), np.zeros(posterior.size))
    laplace = Laplace(spec, posterior, DENSE_LIMITS[settings.method])
    if len(laplace.loose) and settings.method != "nuts":
        raise ValueError(
            f"method={settings.method!r} holds a dense covariance of at most "
            f"{DENSE_LIMITS[settings.method]:,} parameters beside the largest factor or group, but "
            f'this model has {len(laplace.loose) + len(laplace.head):,}. Use method="nuts".'
        )
    with blas_for(len(laplace.head)):
        groups, problems = infer(_target(spec, laplace, key, settings), settings)

    draws = groups["posterior"]
    draws.attrs["priors"] = "\n".join(posterior.prior.describe(spec.coords, spec.dims))
    return groups, problems


def _target(spec: ModelSpec, laplace: Laplace, key: Any, settings: Settings) -> Target:
    mode, posterior, likelihood = laplace.fit(), laplace.posterior, laplace.posterior.likelihood
    batch_size = settings.batch_size or likelihood.n_rows

    def variables(points: np.ndarray) -> dict[str, np.ndarray]:
        values = posterior.variables(points)
        return {name: values[name] for name in spec.dims}

    def minibatch(seed: int) -> Density:
        anchor = posterior.forward(mode.gaussian.mean)[2]
        return posterior.density(likelihood.minibatch(batch_size, anchor, seed))

    return Target(
        posterior.density(),
        mode.gaussian,
        key,
        variables,
        spec.dims,
        spec.coords,
        is_rough=bool(len(laplace.held) or len(laplace.loose)),
        problems=mode.problems,
        value=None if settings.method == "nuts" else posterior.density(likelihood.value),
        evaluations=int(CHECKED_ROWS / likelihood.n_rows),
        minibatch=minibatch if batch_size < likelihood.n_rows else None,
    )
