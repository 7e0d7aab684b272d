"""Finds a Gaussian to start from, for a density that comes with nothing but draws of its prior."""

from __future__ import annotations

import contextlib
from dataclasses import replace

import numpy as np

from pyrocount.inference.density import Density
from pyrocount.inference.methods import Target, fingerprint
from pyrocount.inference.nuts import ROUGH
from pyrocount.inference.pilot import pilot
from pyrocount.inference.search import CLEARLY_WORSE, Peak, Prior, find_peaks, laplace
from pyrocount.inference.settings import Settings
from pyrocount.kernels.streams import derive_seed

_HESSIAN_LIMITS = {"nuts": 100, "svi": 1000, "laplace": 4000}  # coordinates


def approximate(
    density: Density, prior: Prior, settings: Settings, *, stay: bool
) -> tuple[Target, list[str]]:
    """The Gaussian at the best mode if that fits, else one from pilot runs; and any doubts.

    The mode of a hierarchical model lies in the neck of its funnel, and is of no use.

    Args:
        stay: Keep to the mode above the prior's center, which the user has chosen.
    """
    method, limit = settings.method, _HESSIAN_LIMITS[settings.method]
    if method == "laplace" and density.size > limit:
        raise ValueError(
            f'method="laplace" holds a dense covariance of at most {limit:,} parameters, but this '
            f'model has {density.size:,}. Use method="nuts".'
        )
    key, dispersed = fingerprint(density, prior.center), prior.dispersed(density)
    is_central = stay or density(prior.center)[0] > density(dispersed[0])[0]
    found = find_peaks(density, prior, prior.center if is_central else dispersed[0])
    peaks = found[:1] if stay else sorted(found, key=lambda peak: -peak.value)
    # Height is not mass: a lower peak may be wider.
    peaks = [peak for peak in peaks if peak.value > peaks[0].value - 2 * CLEARLY_WORSE]

    if density.size <= limit and (len(peaks) == 1 or method != "nuts"):
        with contextlib.suppress(*() if method == "laplace" else (np.linalg.LinAlgError,)):
            mode = laplace(density, peaks[0].point, 100 if method == "laplace" else 6)
            if method == "laplace" or mode.gaussian.misfit(density) < ROUGH:
                target = Target(density, mode.gaussian, key, problems=mode.problems)
                return target, _doubts(found, peaks[:1])

    # Without a sign of other modes, the climb has only led into a funnel.
    tops = prior.within(np.array([peak.point for peak in peaks]))
    tops = tops[np.isfinite(density.at(tops)[0]) & (len(found) > 1)]
    if stay:
        tops, dispersed = prior.center[None], prior.center[None]
    count = max(settings.chains, 2) if method == "nuts" else 2
    starts = np.resize(np.vstack([tops, dispersed]), (count, density.size))
    gaussian, plan = pilot(density, starts, replace(settings, seed=derive_seed(settings.seed, key)))
    covered = peaks[: settings.chains if method == "nuts" else 1]
    return Target(density, gaussian, key, plan=plan), _doubts(found, covered)


def _doubts(found: list[Peak], covered: list[Peak]) -> list[str]:
    """With chains in several modes, R-hat speaks. Otherwise a mode that is left out must."""
    others = [peak.value for peak in found if peak is not covered[0]]
    gap = max(others, default=-np.inf) - covered[0].value
    if len(covered) > 1 or gap < -CLEARLY_WORSE / 2:
        return []
    return [
        f"The posterior has another mode, whose log density is {abs(gap):.1f} "
        f"{'above' if gap > 0 else 'below'} that of the one that the draws come from. Use "
        'method="nuts" with several chains and no init, or priors that rule one mode out.'
    ]
