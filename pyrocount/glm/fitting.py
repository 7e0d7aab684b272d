"""From a GLM to posterior draws."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import xarray as xr

from pyrocount.glm.laplace import Approximation, Laplace
from pyrocount.glm.likelihood import Likelihood, TorchLikelihood
from pyrocount.glm.posterior import Posterior
from pyrocount.glm.robust import Evidence, chosen_coordinates, rescaling
from pyrocount.glm.rows import Rows
from pyrocount.glm.spec import ModelSpec
from pyrocount.glm.tangent import tangent
from pyrocount.glm.template import Prior
from pyrocount.inference.density import Density
from pyrocount.inference.inference_data import InferenceData, dataset, from_datasets
from pyrocount.inference.methods import Target, fingerprint, infer
from pyrocount.inference.settings import Settings
from pyrocount.kernels.threads import blas_for

DENSE_LIMITS = {"nuts": 1000, "svi": 4000, "laplace": 4000, "map": 4000}
"""How many columns may have a dense covariance. Levels that meet few others do not count."""

CHECKED_ROWS = 4e8
"""Rows × evaluations that importance sampling may spend."""

_TOLERANCE = 1e-3  # in standard deviations, where the mode itself is the answer
_CONVERGED = 0.05  # rounding may end that search sooner

_ROUGH = (
    "The Gaussian at the mode leaves out some correlations or scales, as it does for large crossed "
    'groups and the horseshoe, so its errors are rough. For intervals use method="nuts".'
)


def build_likelihood(spec: ModelSpec, rows: Rows, prior: Prior, device: Any = None) -> Likelihood:
    if device is None:
        return Likelihood(spec, rows, prior.shifts)
    return TorchLikelihood(spec, rows, prior.shifts, device)


def fit(
    spec: ModelSpec, rows: Rows, prior: Prior, settings: Settings, evidence: Evidence | None = None
) -> tuple[InferenceData, list[str]]:
    """ArviZ's object, and the reasons not to trust it. With ``evidence``, the errors are robust."""
    likelihood = build_likelihood(spec, rows, prior, settings.device)
    groups, problems = draw(Posterior(spec, prior, likelihood), settings, evidence)
    assert rows.y is not None
    groups["observed_data"] = dataset({"y": rows.y}, {"y": ["obs"]}, sampled=False)
    return from_datasets(groups), problems


def draw(
    posterior: Posterior, settings: Settings, evidence: Evidence | None = None
) -> tuple[dict[str, xr.Dataset], list[str]]:
    """ArviZ's groups that hold no rows, and the reasons not to trust them."""
    settings.check_size(posterior.size)
    with blas_for(posterior.likelihood.numeric_columns):
        groups, problems = infer(_target(posterior, settings, evidence), settings)
    groups["posterior"].attrs["priors"] = "\n".join(posterior.prior.sites.lines)
    return groups, problems


def approximate(posterior: Posterior, settings: Settings) -> Approximation:
    """The sparse factor may cost a few times what the rows do, and more where it must be right."""
    limit, is_nuts = DENSE_LIMITS[settings.method], settings.method == "nuts"
    budget = (1e5 + 20 * posterior.likelihood.n_rows) * (1 if is_nuts else 10)
    search = Laplace(posterior, limit, budget, must_fit=not is_nuts)
    if settings.method != "map":
        return search.fit()
    approximation = search.fit(_TOLERANCE)
    if not (distance := approximation.mode.distance) < _CONVERGED:
        raise RuntimeError(
            f"The search for the mode did not converge: it stopped about {distance:.2g} standard "
            'deviations short. Use method="nuts", tighter priors, or fewer terms.'
        )
    return approximation


def _target(posterior: Posterior, settings: Settings, evidence: Evidence | None) -> Target:
    chosen = None if evidence is None else chosen_coordinates(posterior)
    approximation, is_map = approximate(posterior, settings), settings.method == "map"
    push = functools.partial(tangent, approximation) if is_map else approximation.push
    rescale = None
    if evidence is not None and chosen is not None:
        rescale = rescaling(posterior, approximation, chosen, evidence)
    likelihood, gaussian = posterior.likelihood, approximation.mode.gaussian
    batch_size = settings.batch_size or likelihood.n_rows

    def density(of_rows: Density) -> Density:
        return approximation.pull(posterior.density(of_rows))

    def variables(points: np.ndarray) -> dict[str, np.ndarray]:
        pushed = push(points) if rescale is None else rescale(push(points))
        return posterior.variables(pushed, log_prior=True)

    def minibatch(seed: int) -> Density:
        (anchor,) = posterior.to_beta(approximation.push(gaussian.mean))
        return density(likelihood.minibatch(batch_size, anchor, seed))

    return Target(
        density(likelihood.density),
        gaussian,
        fingerprint(posterior.density(), np.zeros(posterior.size)),
        variables,
        posterior.spec.dims,
        posterior.spec.coords,
        stats=["lprior"],
        is_rough=approximation.is_rough,
        problems=[_ROUGH] if is_map and approximation.is_rough else approximation.mode.problems,
        value=None if settings.method in ("nuts", "map") else density(likelihood.value),
        evaluations=int(CHECKED_ROWS / likelihood.n_rows),
        minibatch=minibatch if batch_size < likelihood.n_rows else None,
    )
