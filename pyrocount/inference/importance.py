"""Draws from a Gaussian approximation, checked and corrected by importance sampling.

There are two candidates. The Gaussian's own draws, moved to the weighted mean, err by as much as
the weights change their spread or skew. Draws resampled by the weights err by up to four Monte
Carlo standard errors. The one with the smaller error is returned, and is trusted if no interval is
off by a tenth of its width.

Reference: A. Vehtari, D. Simpson, A. Gelman, Y. Yao and J. Gabry, *Pareto smoothed importance
sampling* (2024), for the weights, their standard errors and k.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import comb, logsumexp, softmax

from pyrocount.inference.density import Density
from pyrocount.inference.draws import Draws, blocks
from pyrocount.inference.inference_data import smooth_weights
from pyrocount.inference.settings import Settings
from pyrocount.kernels.streams import generator

TOLERANCE = 0.1
"""The error of a trusted interval, as a share of its width."""

PARETO_LIMIT = 0.5
"""Beyond this the weights have no finite variance, so what they estimate has no known error."""

_PROBE, _LEAST_BUDGET, _PER_DRAW = 100, 1000, 4  # numbers of proposals
_WIDE_SHARE, _WIDTH = 0.4, 4.0  # of the proposals that are stretched, and by how much


class _Proposals(NamedTuple):
    """The Gaussian's draws, some with one coordinate stretched.

    Those reach the long tail of a skewed posterior, and waste little in any number of dimensions.
    The points are drawn afresh at each pass, since together they would outweigh the result.
    """

    push: Callable[[np.ndarray], np.ndarray]
    size: int
    seed: int

    def white(self, run: slice) -> np.ndarray:
        rng = generator(self.seed, "proposals", run.start)
        z = rng.standard_normal((run.stop - run.start, self.size))
        wide = np.arange(round(_WIDE_SHARE * len(z)))
        z[wide, (wide + rng.integers(self.size)) % self.size] *= _WIDTH
        return rng.permutation(z)

    def weigh(self, density: Density, run: slice) -> np.ndarray:
        """The log ratios to the proposal's density: of the posterior's, and of the Gaussian's."""
        z = self.white(run)
        values = np.concatenate([value for value, _ in density.at_many(self.push(z))])
        wide = logsumexp(z * z * (1 - _WIDTH**-2) / 2, 1) + np.log(_WIDE_SHARE / _WIDTH / self.size)
        own = -np.logaddexp(np.log1p(-_WIDE_SHARE), wide)
        return np.stack([values + (z * z).sum(1) / 2 + own, own])


class _Check(NamedTuple):
    """What the weights say. Errors are shares of an interval's width, in the worst coordinate.

    Attributes:
        shift: From the Gaussian's mean to the posterior's.
        is_close: The two are near in total variation. Then k, being blind to scale, says nothing.
    """

    weights: np.ndarray
    pareto_k: float
    shift: np.ndarray
    is_close: bool
    own_error: float
    resampled_error: float

    @property
    def efficiency(self) -> float:
        return float(1 / (self.weights @ self.weights) / len(self.weights))

    def is_within(self, tolerance: float) -> bool:
        is_known = self.is_close or self.pareto_k <= PARETO_LIMIT
        return is_known and min(self.own_error, self.resampled_error) <= tolerance


def importance_sample(
    density: Density,
    push: Callable[[np.ndarray], np.ndarray],
    settings: Settings,
    evaluations: int | None = None,
) -> Draws:
    """Draw from the Gaussian that ``push`` makes of standard normal points, and correct it.

    Args:
        density: Its gradient is not used.
        evaluations: How many of its values can be afforded.
    """
    wanted, proposals = (
        settings.chains * settings.draws,
        _Proposals(push, density.size, settings.seed),
    )
    most = _PER_DRAW * max(wanted, _PER_DRAW * _LEAST_BUDGET)
    budget = most if evaluations is None else min(max(evaluations, _LEAST_BUDGET), most)
    runs, check = _weigh(proposals, density, budget)

    # Where the weights rest on a few proposals, the Gaussian is the lesser evil.
    corrected = check.resampled_error < min(check.own_error, 4 * TOLERANCE)
    is_trusted, rng = check.is_within(TOLERANCE), generator(settings.seed, "draws")
    x, chosen = np.empty((wanted, density.size)), np.arange(wanted)
    if corrected:
        chosen = _resample(check.weights, wanted, rng)
        for run in runs:
            here = (run.start <= chosen) & (chosen < run.stop)
            x[here] = push(proposals.white(run))[chosen[here] - run.start]
    else:
        for run in blocks(*x.shape):
            x[run] = push(rng.standard_normal(x[run].shape)) + (check.shift if is_trusted else 0)

    error = check.resampled_error if corrected else check.own_error
    info = {
        "pareto_k": check.pareto_k,
        "importance_efficiency": check.efficiency,
        "interval_error": error,
        "corrected": int(corrected),
    }
    problem = (
        f"The Gaussian approximation may be far from the posterior: Pareto k is "
        f"{check.pareto_k:.2f} (the limit is {PARETO_LIMIT}), and an interval may be off by "
        f'{error:.0%} of its width or more (the limit is {TOLERANCE:.0%}). Use method="nuts".'
    )
    shape = settings.chains, settings.draws
    stats = {"proposal": chosen.reshape(shape)}
    return Draws(x.reshape(*shape, -1), stats, info, [] if is_trusted else [problem])


def _weigh(proposals: _Proposals, density: Density, budget: int) -> tuple[list[slice], _Check]:
    """Weigh ever more proposals, until the rest of the budget could not change the answer."""
    runs: list[slice] = []
    ratios, reachable = [], 2 / budget**0.5
    stops = sorted({0, _PROBE, max(budget // _PER_DRAW, _LEAST_BUDGET), budget})
    for start, stop in itertools.pairwise(stops):
        for run in blocks(stop - start, proposals.size):
            runs.append(slice(start + run.start, start + run.stop))
            ratios.append(proposals.weigh(density, runs[-1]))
        check = _check(proposals, runs, np.hstack(ratios))
        if stop == _PROBE:
            is_done = check.is_close and check.own_error < reachable
        else:
            is_done = check.is_within(TOLERANCE / 2)
        if is_done or check.efficiency * budget < TOLERANCE**-2:
            break
    return runs, check


def _check(proposals: _Proposals, runs: list[slice], log_ratios: np.ndarray) -> _Check:
    (weights, pareto_k), own = smooth_weights(log_ratios[0]), softmax(log_ratios[1])
    center = proposals.push(np.zeros(proposals.size))
    weightings = np.stack([own, weights, weights**2])
    raw = np.zeros((5, 3, proposals.size))  # moments by power, weighting and coordinate
    for run in runs:
        x = proposals.push(proposals.white(run)) - center
        power = np.ones_like(x)
        for moment in raw:
            moment += weightings[:, run] @ power
            power *= x
    mean = raw[1, [0, 1, 1]]
    second, third, fourth = (
        np.sum([comb(n, k) * raw[k] * (-mean) ** (n - k) for k in range(n + 1)], 0)
        for n in (2, 3, 4)
    )
    own_sd, sd = np.sqrt(abs(second[:2]))
    # By Cornish and Fisher, skew γ moves each end of mean ± 2 sds by γ/2 sds.
    skew = abs(third[1] - third[0]) / own_sd**3
    own_error = np.maximum(abs(sd / own_sd - 1), skew / 8).max()
    # The variance's squared standard error is Σ w²((x − mean)² − variance)².
    with np.errstate(all="ignore"):
        squared = fourth[2] / sd**4 - 2 * second[2] / sd**2 + raw[0, 2]
        sd_error = np.sqrt(np.fmax(squared, 2 * raw[0, 2])).max() / 2
    is_close = bool(abs(weights - own).sum() / 2 < 1.25 * TOLERANCE)
    shift = mean[1] - mean[0]
    return _Check(weights, pareto_k, shift, is_close, float(own_error), 4 * float(sd_error))


def _resample(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Systematic resampling. Repeats stay side by side, where estimates of the ESS see them."""
    edges = np.cumsum(weights)
    return np.searchsorted(edges, (np.arange(count) + rng.random()) * (edges[-1] / count))
