"""Pearson's estimate of the quasi-Poisson's dispersion.

Reference: P. McCullagh and J. A. Nelder, *Generalized Linear Models* (1989), section 6.2.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pyrocount.glm.fitting import DENSE_LIMITS, approximate
from pyrocount.glm.laplace import Approximation
from pyrocount.glm.likelihood import Likelihood
from pyrocount.glm.posterior import Posterior
from pyrocount.glm.spec import UNKNOWN, ModelSpec
from pyrocount.glm.template import Prior
from pyrocount.inference.settings import Settings
from pyrocount.kernels.threads import blas_for

_ROUNDS, _SETTLED = 30, 0.02
_PRIOR_SHARE = 1e-5  # of its usual weight, which leaves the maximum of the likelihood
_PROBES, _PROBE_SIZE = 256, 1e-3
_SETTINGS = Settings("nuts")


def is_needed(spec: ModelSpec) -> bool:
    """Whether the spec's dispersion is still to be estimated."""
    return spec.fixed.get("dispersion") == UNKNOWN


def pearson_dispersion(spec: ModelSpec, prior: Prior, likelihood: Likelihood) -> float:
    """Σ w(y − μ)²/μ over the residual degrees of freedom.

    For fixed terms, fewer than the rows, μ maximises the likelihood. Otherwise it is the posterior
    mode, which depends on the dispersion, so the two are found in turn.
    """
    is_plain = not spec.effects and spec.design.n_columns + 1 < likelihood.n_rows
    dispersion = float(np.exp(prior.log_level + prior.log_volume))  # a start in the outcome's units
    with blas_for(likelihood.numeric_columns):
        for _ in range(_ROUNDS):
            fixed = {"dispersion": dispersion * _PRIOR_SHARE**is_plain}
            posterior = Posterior(replace(spec, fixed=fixed), prior, likelihood)
            approximation = approximate(posterior, _SETTINGS)
            (beta,) = posterior.to_beta(approximation.push(approximation.mode.gaussian.mean))
            freedom = likelihood.n_rows - _degrees_of_freedom(posterior, approximation, beta)
            previous, dispersion = dispersion, likelihood.pearson(beta) / freedom
            if not (freedom > 0.5 and dispersion > 0):
                break
            if abs(np.log(dispersion / previous)) < _SETTLED:
                return dispersion
    raise ValueError(
        f"The model reproduces its {likelihood.n_rows:,} outcomes, which leaves nothing to "
        "estimate the quasi-Poisson's dispersion from. Drop some terms, or pass dispersion=."
    )


def _degrees_of_freedom(
    posterior: Posterior, approximation: Approximation, beta: np.ndarray
) -> float:
    """The trace of the information times the covariance; of many coordinates, Hutchinson's."""
    if posterior.size <= _PROBES:
        probes = np.eye(posterior.size)
    else:
        signs = np.random.default_rng(0).choice([-1, 1], (_PROBES, posterior.size))
        probes = signs / np.sqrt(_PROBES)
    points = approximation.push(approximation.mode.gaussian.push(_PROBE_SIZE * probes))
    steps = (np.array([posterior.to_beta(x)[0] for x in points]) - beta) / _PROBE_SIZE
    information = posterior.likelihood.information(beta, DENSE_LIMITS[_SETTINGS.method])
    return float(np.sum(steps.T * (information @ steps.T)))
