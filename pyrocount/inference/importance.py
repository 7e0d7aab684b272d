"""Draws from a Gaussian approximation, checked and corrected by importance sampling.

Reference: A. Vehtari, D. Simpson, A. Gelman, Y. Yao and J. Gabry, *Pareto smoothed importance
sampling* (2024).
"""

from __future__ import annotations

import numpy as np
from scipy.special import betaln

from pyrocount.inference.density import Density
from pyrocount.inference.draws import Draws
from pyrocount.inference.gaussian import Gaussian
from pyrocount.inference.inference_data import smooth_weights

PARETO_LIMIT = 0.7
_FEWEST_CHECKS = 100
_FEWEST_EFFECTIVE = 200
_CLEARLY_CLOSE = 0.9  # the efficiency at which more proposals would add little
_AS_GOOD_AS_EXACT = 0.9975  # weights of sd 0.05 could move no mean by more than 0.05 sds
_TAIL_DF = 4
_PROPOSALS_PER_DRAW = 4
_MOST_NUMBERS = 2**25


def importance_sample(
    density: Density,
    approximation: Gaussian,
    *,
    chains: int,
    draws: int,
    evaluations: int,
    seed: int,
    shift: np.ndarray | None = None,
    factor: np.ndarray | None = None,
) -> Draws:
    """Draw from the approximation, and resample by the smoothed weights unless they collapse.

    The proposals are weighed in up to three stages: the closer the approximation, the fewer.

    Args:
        evaluations: The most that the density may be evaluated. With fewer than one for each
            draw, the approximation is checked but not corrected. Its gradient is not used.
        shift, factor: Refine the approximation: z = shift + factor·ε in its white coordinates.
            ``factor`` is a matrix, or the vector on its diagonal.
    """
    rng, wanted = np.random.default_rng(seed), chains * draws
    most = min(_PROPOSALS_PER_DRAW * max(wanted, 1000), max(wanted, _MOST_NUMBERS // density.size))
    budget = max(_FEWEST_CHECKS, min(evaluations, most))

    def push(noise: np.ndarray) -> np.ndarray:
        if shift is not None and factor is not None:
            noise = shift + (noise @ factor.T if factor.ndim == 2 else noise * factor)
        return approximation.push(noise)

    normal = max(wanted, budget - budget // 2)
    z = rng.standard_normal((normal, density.size))
    x, values = push(z), np.empty(0)
    for checked in sorted({_FEWEST_CHECKS, min(max(wanted, 1000), budget), budget}):
        # Skewed posteriors have heavier tails than any Gaussian. So that the weights stay bounded
        # there, up to half of the proposals are Student's t.
        if heavy := max(checked - normal, 0):
            tails = rng.standard_t(_TAIL_DF, (heavy, density.size))
            z, x = np.vstack([z, tails]), np.vstack([x, push(tails)])
        values = np.hstack([values, *(v for v, _ in density.at_many(x[len(values) : checked]))])
        weights, pareto_k = smooth_weights(values - _log_proposal(z[:checked], heavy / checked))
        efficiency = float(1 / (weights @ weights) / checked)
        could_correct = checked == _FEWEST_CHECKS and budget >= wanted
        if efficiency > (_AS_GOOD_AS_EXACT if could_correct else _CLEARLY_CLOSE):
            break
    usable = efficiency * checked >= min(_FEWEST_EFFECTIVE, checked / 4)
    # k is blind to scale: it can be large when all the weights are as good as equal.
    trusted = usable and (pareto_k <= PARETO_LIMIT or efficiency > 0.5)
    corrected = usable and checked >= wanted
    chosen = _resample(weights, wanted, rng) if corrected else np.arange(wanted)

    info = {"pareto_k": pareto_k, "importance_efficiency": efficiency, "corrected": int(corrected)}
    problem = (
        f"The Gaussian approximation may be far from the posterior: Pareto k is {pareto_k:.2f} "
        f"(the limit is {PARETO_LIMIT}) and {checked} draws are worth {efficiency * checked:.0f} "
        'exact ones. Use method="nuts".'
    )
    stats = {"proposal": chosen.reshape(chains, draws)}
    return Draws(x[chosen].reshape(chains, draws, -1), stats, info, [] if trusted else [problem])


def _log_proposal(z: np.ndarray, heavy: float) -> np.ndarray:
    normal = -0.5 * (np.einsum("ij,ij->i", z, z) + z.shape[1] * np.log(2 * np.pi))
    if not heavy:
        return normal
    student = z.shape[1] * -(betaln(0.5, _TAIL_DF / 2) + 0.5 * np.log(_TAIL_DF))
    student = student - (_TAIL_DF + 1) / 2 * np.log1p(z * z / _TAIL_DF).sum(1)
    return np.logaddexp(np.log1p(-heavy) + normal, np.log(heavy) + student)


def _resample(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Systematic resampling. Repeats stay side by side, where estimates of the ESS see them."""
    order = rng.permutation(len(weights))
    edges = np.cumsum(weights[order])
    return order[np.searchsorted(edges, (np.arange(count) + rng.random()) * (edges[-1] / count))]
