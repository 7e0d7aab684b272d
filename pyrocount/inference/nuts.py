"""How NUTS is run: in which coordinates, from where, and with what warmup and acceptance rate."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pyrocount.inference.chains import run_chains
from pyrocount.inference.density import Density
from pyrocount.inference.draws import Draws
from pyrocount.inference.gaussian import Gaussian
from pyrocount.inference.low_rank import LowRank
from pyrocount.inference.settings import Settings
from pyrocount.kernels.streams import derive_seed, generator

ROUGH = 0.25
"""The :meth:`.Gaussian.misfit` beyond which a Gaussian is only a rough guide."""

_HALVINGS = 40


class Plan(NamedTuple):
    """How to run the chains.

    Attributes:
        rates: The acceptance rates to try.
        starts: In white coordinates.
        whole_warmup: With the steps of any pilot runs.
    """

    warmup: int
    rates: tuple[float, ...]
    starts: np.ndarray
    whole_warmup: int


def _tuning(misfit: float, size: int, is_rough: bool) -> tuple[int, tuple[float, ...]]:
    """The warmup and the acceptance rates to try, from :meth:`.Gaussian.misfit`.

    On a nearly Gaussian posterior in a few dimensions, three long steps cross it, where the usual
    rate of 0.8 would take seven short ones.
    """
    if not misfit < ROUGH:
        return 300, (0.95, 0.99)
    if is_rough:
        return 300, (0.85, 0.95, 0.99)
    if misfit < 0.02 and size <= 16:
        return 100, (0.68, 0.9, 0.99)
    return 100 if misfit < 0.05 else 200, (0.8, 0.95, 0.99)


def plan_from(density: Density, gaussian: Gaussian, settings: Settings, is_rough: bool) -> Plan:
    """For a Gaussian at the mode, which ``is_rough`` if it leaves out correlations or scales."""
    warmup, rates = _tuning(gaussian.misfit(density), density.size, is_rough)
    warmup = settings.warmup or warmup
    return Plan(warmup, rates, _dispersed(gaussian.whiten(density), settings), warmup)


def nuts(density: Density, gaussian: Gaussian | LowRank, plan: Plan, settings: Settings) -> Draws:
    """Sample in the coordinates where ``gaussian`` is the standard normal.

    A run that diverges is dropped for one at a higher acceptance rate; the last is kept as it is.
    """
    rates = plan.rates if settings.target_accept is None else (settings.target_accept,)
    whitened = gaussian.whiten(density)
    for rate in rates:
        result = run_chains(
            whitened,
            plan.starts,
            draws=settings.draws,
            warmup=plan.warmup,
            target_accept=rate,
            seed=derive_seed(settings.seed, float(rate)),
            progress=settings.progress,
            abandon_on_divergence=rate != rates[-1],
        )
        if result is not None:
            break
    assert result is not None
    x = gaussian.push(result.x, overwrite=True)
    return Draws(x, result.stats, {"warmup": plan.whole_warmup, "target_accept": rate})


def _dispersed(whitened: Density, settings: Settings) -> np.ndarray:
    """Starts around the Gaussian's mean, drawn in towards it where the density is not finite."""
    z = generator(settings.seed, "starts").uniform(-1, 1, (settings.chains, whitened.size))
    for _ in range(_HALVINGS):
        outside = ~np.isfinite(whitened.at(z)[0])
        if not outside.any():
            break
        z[outside] /= 2
    return z
