"""Rescales a posterior's draws to the sandwich covariance.

With Σ the Gaussian approximation's covariance, H the likelihood's curvature and M the scores' sum
of squares, that is Σ + Σ(M − H)Σ. It equals White's ΣMΣ where the priors are flat, and keeps the
uncertainty that priors and groups stand for where they are not.

Reference: U. K. Müller, *Risk of Bayesian inference in misspecified models, and the sandwich
covariance matrix* (2013).
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy import linalg

from pyrocount.glm.laplace import Approximation
from pyrocount.glm.posterior import Posterior
from pyrocount.glm.tangent import STEP, slopes_of_coordinates, tangent

MOST_RESCALED = 2000
"""Parameters, beside the levels of groups and other long terms."""

_LONG = 100  # coefficients of one term

_PRIOR_SHARE = 0.1  # of the precision along an axis; from there on it is not narrowed at all

Values = Mapping[str, np.ndarray]
Evidence = Callable[[Values, Values, float], tuple[np.ndarray, np.ndarray]]
"""M and H along some directions: from the variables at the mode (1, ...), the variables a short
step away in each direction (direction, ...), and that step's length."""


class Rescaling(NamedTuple):
    """A linear map of the posterior's coordinates, which leaves the mode where it is.

    Only the ``chosen`` coordinates are rescaled. The others follow by their regression on them.
    """

    center: np.ndarray
    chosen: np.ndarray
    gain: np.ndarray

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return points + (points[..., self.chosen] - self.center[self.chosen]) @ self.gain


def _levels(posterior: Posterior) -> list[str]:
    """The sites of groups and of long terms, whose coefficients have too few rows each."""
    terms = [term for own in posterior.spec.predictors.values() for term in own.special]
    many = [term for term in terms if term.is_grouping or term.size > _LONG]
    return [name for term in many for name in term.loadings(posterior.prior.sites)]


def chosen_coordinates(posterior: Posterior) -> np.ndarray:
    """Those of the predictors, apart from levels. A family's own parameters are too skewed."""
    is_chosen, constants = np.ones(posterior.size, bool), posterior.spec.constants
    for name, site in posterior.sites.items():
        is_chosen[site.at] = name.removesuffix("_unitless") not in constants
    for name in _levels(posterior):
        is_chosen[posterior.sites[name].at] = False
    if not is_chosen.any():
        raise ValueError("robust= rescales coefficients, and the model has none. Leave it out.")
    if is_chosen.sum() > MOST_RESCALED:
        raise ValueError(
            f"robust= rescales at most {MOST_RESCALED:,} parameters beside the levels of groups, "
            f"but the model has {is_chosen.sum():,}. Make a large factor a group: (1|name)."
        )
    return np.flatnonzero(is_chosen)


def rescaling(
    posterior: Posterior, approximation: Approximation, chosen: np.ndarray, evidence: Evidence
) -> Rescaling:
    gaussian = approximation.mode.gaussian
    center = approximation.push(gaussian.mean)
    # The chosen coordinates move by (white noise · basis) · root, so no other noise counts.
    basis, root = np.linalg.qr(slopes_of_coordinates(approximation, chosen).T)
    directions = tangent(approximation, gaussian.push(basis.T)) - center
    at_mode, moved = (posterior.variables(x) for x in (center[None], center + STEP * directions))
    squares, curvature = evidence(at_mode, moved, STEP)
    untested = np.eye(len(chosen)) - curvature
    covariance = untested + squares
    if not np.isfinite(covariance).all():
        raise FloatingPointError("The sandwich covariance is not finite. Fit without robust=.")
    variances, axes = np.linalg.eigh((covariance + covariance.T) / 2)
    # Small scores show no precision where fitted levels absorb the residuals, nor where the prior
    # holds the mode, as it does for a level that has only zeros.
    doubt = 1.0 if _levels(posterior) else (axes * (untested @ axes)).sum(0) / _PRIOR_SHARE
    variances += np.clip(doubt, 0, 1) * np.maximum(1 - variances, 0)
    stretch = (axes * (np.sqrt(np.maximum(variances, 0)) - 1)) @ axes.T
    return Rescaling(center, chosen, linalg.solve_triangular(root, stretch @ directions))
