"""Short runs of NUTS that learn a posterior's shape, where its mode says little about it."""

from __future__ import annotations

import numpy as np

from pyrocount.inference.chains import run_chains
from pyrocount.inference.density import Density
from pyrocount.inference.low_rank import LowRank
from pyrocount.inference.nuts import Plan
from pyrocount.inference.search import CLEARLY_WORSE
from pyrocount.inference.settings import Settings
from pyrocount.kernels.streams import derive_seed

WARMUP = 300
"""The default number of tuning steps of each chain, in the pilot runs and before the draws."""

_ROUNDS = ((0.2, 0.1, 6), (0.1, 0.25, 10))  # shares of the warmup to tune and to keep; tree depth
_LAST = 0.35
_FEWEST = 10


def pilot(density: Density, starts: np.ndarray, settings: Settings) -> tuple[LowRank, Plan]:
    """A Gaussian learned from all the chains together, and how they go on in its coordinates.

    Each round runs in the coordinates of the one before. A chain in a mode that is clearly worse
    than another chain's moves there; chains in modes of like mass stay, for R-hat to see.
    """
    warmup, gaussian = settings.warmup or WARMUP, None
    for number, (tuned, kept, depth) in enumerate(_ROUNDS):
        run = run_chains(
            density if gaussian is None else gaussian.whiten(density),
            starts if gaussian is None else gaussian.white(starts),
            draws=max(round(kept * warmup), _FEWEST),
            warmup=max(round(tuned * warmup), _FEWEST),
            target_accept=settings.target_accept or 0.8,
            seed=derive_seed(settings.seed, "pilot", number),
            progress=settings.progress,
            max_depth=depth,
        )
        assert run is not None
        x = run.x if gaussian is None else gaussian.push(run.x)
        good = _good_chains(x, run.stats["lp"])
        runs = density.at_many(x[good].reshape(-1, density.size))
        gradients = np.concatenate([slopes for _, slopes in runs]).reshape(x[good].shape)
        gaussian, starts = LowRank.from_draws(x[good], gradients), x[np.resize(good, len(x)), -1]
    assert gaussian is not None and run is not None
    white = gaussian.white(np.resize(starts, (settings.chains, density.size)))
    # Such posteriors often diverge at the usual rate, and a rerun costs more than shorter steps.
    rates = (0.95,) if run.stats["diverging"].any() else (0.9, 0.98)
    return gaussian, Plan(max(round(_LAST * warmup), 1), rates, white, warmup)


def _good_chains(x: np.ndarray, log_density: np.ndarray) -> np.ndarray:
    """Those that no other beats clearly in both height and mass, the most massive first.

    A chain in the neck of a funnel is high but narrow. The log of a mode's mass is about its mean
    height plus its entropy, which short chains tell only roughly, so the margin grows with size.
    """
    height = log_density.mean(1)
    with np.errstate(divide="ignore"):
        mass = height + np.log(x.std(1)).sum(1)
    best = mass.argmax()
    is_worse = height < height[best] - CLEARLY_WORSE - 3 * log_density[best].std()
    is_worse &= mass < mass[best] - CLEARLY_WORSE - x.shape[-1] / 2
    order = np.argsort(-mass, kind="stable")
    return order[~is_worse[order]]
