"""What goes wrong as a Tweedie's power nears 1.

A Tweedie outcome is a sum of gamma variables, whose shape is (2 − p)/(p − 1). Near p = 1 they are
all but equal, so the density has a spike at each multiple of their mean, which is about the
dispersion. The likelihood then peaks at every dispersion that puts many outcomes on spikes.
"""

from __future__ import annotations

import numpy as np

from pyrocount.families import POWER_BOUNDS
from pyrocount.glm import ModelSpec
from pyrocount.results.sandwich import Estimate

SPIKY_BELOW = 1.15
"""Above this power the first two spikes run together, and with them all the others."""

_AT_THE_BOUND = POWER_BOUNDS[0] + 0.01
_MOST_ROWS = 4096
_SHIFTS = np.linspace(-0.5, 0.5, 81)  # of the log dispersion
_VALLEY = 1.0  # of the log likelihood: a peak that stands lower than this is no mode
_OUTWEIGHED = 5.0  # a mode this far below the fitted one holds under 1% of the posterior

_ADVICE = (
    'For a variance in proportion to the mean use family="quasipoisson"; for counts, "poisson" or '
    f'"nb2". Or fix power= at {SPIKY_BELOW} or more.'
)


def power_problems(spec: ModelSpec, draws: dict[str, np.ndarray]) -> list[str]:
    """Whether a learned power lies against its lower bound."""
    if "power" not in spec.constants or np.median(draws["power"]) > _AT_THE_BOUND:
        return []
    return [
        "The learned Tweedie power runs to 1, where the density has a spike at each multiple of "
        f"the dispersion. Whole or rounded outcomes draw it there. {_ADVICE}"
    ]


def dispersion_problems(estimate: Estimate) -> list[str]:
    """Whether the likelihood of the dispersion has a mode that rivals the fitted one.

    Raises:
        ValueError: If it has, and the power is fixed.
    """
    spec, linear = estimate.spec, estimate.linear
    power = linear["power"][0] if "power" in linear else spec.fixed.get("power")
    if power is None or power >= SPIKY_BELOW or "dispersion" not in linear:
        return []
    if len(estimate.rows) > _MOST_ROWS:
        kept = np.random.default_rng(0).choice(len(estimate.rows), _MOST_ROWS, replace=False)
        linear = linear | {name: linear[name][kept] for name in spec.predictors}
        estimate = Estimate(spec, estimate.rows.take(kept), linear)
    shifted = estimate.outcome(dispersion=linear["dispersion"] + _SHIFTS[:, None])
    profile = shifted.log_likelihood(estimate.y).sum(-1).numpy()
    if not _has_rival(profile):
        return []
    problem = (
        f"With power={power:.4g} the Tweedie density has a spike at each multiple of the "
        "dispersion, so the dispersion has many modes, and the intervals depend on which one the "
        f"fit finds. {_ADVICE}"
    )
    if "power" in spec.fixed:
        raise ValueError(problem)
    return [problem]


def _has_rival(profile: np.ndarray) -> bool:
    """Whether, going out from the middle, it climbs out of a valley to a height that matters."""
    middle = len(profile) // 2
    for side in (profile[middle:], profile[middle::-1]):
        side = side[np.argmax(np.diff(side, append=-np.inf) < 0) :]  # from the fitted peak on
        climbs = side > np.minimum.accumulate(side) + _VALLEY
        if (climbs & (side > side[0] - _OUTWEIGHED)).any():
            return True
    return False
