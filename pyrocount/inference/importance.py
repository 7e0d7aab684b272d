"""Draws from a Gaussian approximation, checked and corrected by importance sampling.

Reference: A. Vehtari, D. Simpson, A. Gelman, Y. Yao and J. Gabry, *Pareto smoothed importance
sampling* (2024).
"""

from __future__ import annotations

import numpy as np
from scipy.special import betaln, softmax

from pyrocount.inference.density import Density
from pyrocount.inference.draws import Draws
from pyrocount.inference.gaussian import Gaussian
from pyrocount.inference.inference_data import smooth_weights

PARETO_LIMIT = 0.7
_FIRST_CHECKS, _FEWEST_TO_CORRECT = 100, 1000
_FEWEST_EFFECTIVE = 200
_CLEARLY_CLOSE = 0.9  # the efficiency at which more proposals would add little
_AS_GOOD_AS_EXACT = 0.9975  # weights of sd 0.05 could move no mean by more than 0.05 sds
_HARMLESS_GAP = 0.1  # in sds
_LOW_EFFICIENCY, _LOW_LIMIT = 0.2, 0.5  # where few draws carry the weight, k itself is uncertain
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
        evaluations: What the density can afford; its gradient is not used. With fewer than one
            for each draw, resampling adds noise, and is done only to mend a larger error.
        shift, factor: Refine the approximation: z = shift + factor·ε in its white coordinates.
            ``factor`` is a matrix, or the vector on its diagonal.
    """
    rng, wanted = np.random.default_rng(seed), chains * draws
    most = min(_PROPOSALS_PER_DRAW * max(wanted, 1000), max(wanted, _MOST_NUMBERS // density.size))
    budget = min(max(evaluations, _FEWEST_TO_CORRECT), most)
    is_dear = evaluations < max(wanted, _FEWEST_TO_CORRECT)

    def push(noise: np.ndarray) -> np.ndarray:
        if shift is not None and factor is not None:
            noise = shift + (noise @ factor.T if factor.ndim == 2 else noise * factor)
        return approximation.push(noise)

    # Skewed posteriors have heavier tails than any Gaussian. So that the weights stay bounded
    # there, up to half of the proposals are Student's t.
    normal = budget // 2 if is_dear else max(wanted, budget - budget // 2)
    own = rng.standard_normal((max(wanted, normal), density.size))
    plain = push(own)
    z, x, values = own[:normal], plain[:normal], np.empty(0)
    for checked in sorted({_FIRST_CHECKS, min(max(wanted, _FEWEST_TO_CORRECT), budget), budget}):
        if (more := checked - len(z)) > 0:
            tails = rng.standard_t(_TAIL_DF, (more, density.size))
            z, x = np.vstack([z, tails]), np.vstack([x, push(tails)])
        values = np.hstack([values, *(v for v, _ in density.at_many(x[len(values) : checked]))])
        log_proposal = _log_proposal(z[:checked], max(1 - normal / checked, 0))
        weights, pareto_k = smooth_weights(values - log_proposal)
        efficiency = float(1 / (weights @ weights) / checked)
        if is_dear:
            gap = _gap(x[:checked], weights, softmax(_log_proposal(z[:checked], 0) - log_proposal))
            is_close = efficiency > _CLEARLY_CLOSE and gap < _HARMLESS_GAP
            if is_close or efficiency * budget < _FEWEST_EFFECTIVE / 2:
                break
        elif efficiency > (_AS_GOOD_AS_EXACT if checked == _FIRST_CHECKS else _CLEARLY_CLOSE):
            break
    effective = efficiency * checked
    usable = effective >= min(_FEWEST_EFFECTIVE, checked / 4)
    # k is blind to scale: it can be large when all the weights are as good as equal.
    limit = PARETO_LIMIT if efficiency > _LOW_EFFICIENCY else _LOW_LIMIT
    trusted = usable and (pareto_k <= limit or efficiency > 0.5)
    noise = np.sqrt(2 * np.log(2 * density.size) / effective)  # the most that resampling adds
    corrected = usable and (gap > noise if is_dear else checked >= wanted)
    chosen = _resample(weights, wanted, rng) if corrected else np.arange(wanted)

    info = {"pareto_k": pareto_k, "importance_efficiency": efficiency, "corrected": int(corrected)}
    problem = (
        f"The Gaussian approximation may be far from the posterior: Pareto k is {pareto_k:.2f} "
        f"(the limit is {limit}) and {checked} draws are worth {effective:.0f} "
        'exact ones. Use method="nuts".'
    )
    stats = {"proposal": chosen.reshape(chains, draws)}
    points = (x if corrected else plain)[chosen].reshape(chains, draws, -1)
    return Draws(points, stats, info, [] if trusted else [problem])


def _log_proposal(z: np.ndarray, heavy: float) -> np.ndarray:
    normal = -0.5 * (np.einsum("ij,ij->i", z, z) + z.shape[1] * np.log(2 * np.pi))
    if not heavy:
        return normal
    student = z.shape[1] * -(betaln(0.5, _TAIL_DF / 2) + 0.5 * np.log(_TAIL_DF))
    student = student - (_TAIL_DF + 1) / 2 * np.log1p(z * z / _TAIL_DF).sum(1)
    return np.logaddexp(np.log1p(-heavy) + normal, np.log(heavy) + student)


def _gap(x: np.ndarray, weights: np.ndarray, plain: np.ndarray) -> float:
    """The most that a mean or an sd moves, in sds, from the ``plain`` weights to the others."""
    u = x - plain @ x
    u /= np.sqrt(plain @ (u * u))
    return float(max(abs(weights @ u).max(), abs(np.sqrt(weights @ (u * u)) - 1).max()))


def _resample(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Systematic resampling. Repeats stay side by side, where estimates of the ESS see them."""
    order = rng.permutation(len(weights))
    edges = np.cumsum(weights[order])
    return order[np.searchsorted(edges, (np.arange(count) + rng.random()) * (edges[-1] / count))]
