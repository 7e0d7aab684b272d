"""From a GLM to posterior draws."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr

from pyrocount.glm.laplace import Approximation, Laplace
from pyrocount.glm.likelihood import Likelihood, TorchLikelihood
from pyrocount.glm.posterior import Posterior
from pyrocount.glm.rows import Rows
from pyrocount.glm.spec import ModelSpec
from pyrocount.glm.template import Prior
from pyrocount.inference.density import Density
from pyrocount.inference.inference_data import InferenceData, dataset, from_datasets
from pyrocount.inference.methods import Target, fingerprint, infer
from pyrocount.inference.settings import Settings
from pyrocount.kernels.threads import blas_for

DENSE_LIMITS = {"nuts": 1000, "svi": 4000, "laplace": 4000}
"""How many columns may have a dense covariance. Levels that meet few others do not count."""

CHECKED_ROWS = 4e8
"""Rows × evaluations that importance sampling may spend."""


def build_likelihood(spec: ModelSpec, rows: Rows, prior: Prior, device: Any = None) -> Likelihood:
    if device is None:
        return Likelihood(spec, rows, prior.shifts)
    return TorchLikelihood(spec, rows, prior.shifts, device)


def fit(
    spec: ModelSpec, rows: Rows, prior: Prior, settings: Settings
) -> tuple[InferenceData, list[str]]:
    """ArviZ's object, and the reasons not to trust it."""
    likelihood = build_likelihood(spec, rows, prior, settings.device)
    groups, problems = draw(Posterior(spec, prior, likelihood), settings)
    assert rows.y is not None
    groups["observed_data"] = dataset({"y": rows.y}, {"y": ["obs"]}, sampled=False)
    return from_datasets(groups), problems


def draw(posterior: Posterior, settings: Settings) -> tuple[dict[str, xr.Dataset], list[str]]:
    """ArviZ's groups that hold no rows, and the reasons not to trust them."""
    settings.check_size(posterior.size)
    with blas_for(posterior.likelihood.numeric_columns):
        groups, problems = infer(
            _target(posterior, approximate(posterior, settings), settings), settings
        )
    groups["posterior"].attrs["priors"] = "\n".join(posterior.prior.sites.lines)
    return groups, problems


def approximate(posterior: Posterior, settings: Settings) -> Approximation:
    """The sparse factor may cost a few times what the rows do, and more where it must be right."""
    limit, is_nuts = DENSE_LIMITS[settings.method], settings.method == "nuts"
    budget = (1e5 + 20 * posterior.likelihood.n_rows) * (1 if is_nuts else 10)
    return Laplace(posterior, limit, budget, must_fit=not is_nuts).fit()


def _target(posterior: Posterior, approximation: Approximation, settings: Settings) -> Target:
    likelihood, gaussian = posterior.likelihood, approximation.mode.gaussian
    batch_size = settings.batch_size or likelihood.n_rows

    def density(of_rows: Density) -> Density:
        return approximation.pull(posterior.density(of_rows))

    def minibatch(seed: int) -> Density:
        (anchor,) = posterior.to_beta(approximation.push(gaussian.mean))
        return density(likelihood.minibatch(batch_size, anchor, seed))

    return Target(
        density(likelihood.density),
        gaussian,
        fingerprint(posterior.density(), np.zeros(posterior.size)),
        lambda points: posterior.variables(approximation.push(points)),
        posterior.spec.dims,
        posterior.spec.coords,
        is_rough=approximation.is_rough,
        problems=approximation.mode.problems,
        value=None if settings.method == "nuts" else density(likelihood.value),
        evaluations=int(CHECKED_ROWS / likelihood.n_rows),
        minibatch=minibatch if batch_size < likelihood.n_rows else None,
    )
