"""Whether Markov chains can be trusted: divergences, R-hat and effective sample size.

Reference: A. Vehtari, A. Gelman, D. Simpson, B. Carpenter and P.-C. Bürkner, *Rank-normalization,
folding, and localization: an improved R-hat for assessing convergence of MCMC* (2021).
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from scipy import fft
from scipy.special import ndtri

from pyrocount.exceptions import ConvergenceWarning
from pyrocount.kernels.compiling import jit
from pyrocount.kernels.threads import on_threads

RHAT_LIMIT = 1.01
ESS_PER_CHAIN = 100
_BLOCK = 2**16  # numbers that a thread works on at once


def warn(problems: Iterable[str]) -> None:
    """Warn on behalf of the caller's caller."""
    for problem in problems:
        warnings.warn(problem, ConvergenceWarning, stacklevel=3)


def chain_problems(posterior: xr.Dataset, diverging: np.ndarray) -> list[str]:
    """What is wrong with the chains, each with what to try."""
    problems = []
    chains, draws = diverging.shape
    if diverging.any():
        problems.append(
            f"{diverging.sum()} of {diverging.size} draws diverged, so part of the posterior may "
            "be missing. Try target_accept=0.999, tighter priors, or merging sparse levels."
        )
    if draws < 8:
        return [*problems, f"{draws} draws a chain are too few to check. Raise draws."]

    arrays = [v.values.reshape(chains, draws, -1) for v in posterior.data_vars.values()]
    rhat, ess = rhat_and_ess(*arrays)
    # Among many parameters some pass 1.01 by chance, so the limit grows slowly with their number.
    if rhat.max() > 1 + (RHAT_LIMIT - 1) * max(1, np.log10(len(rhat))):
        problems.append(
            f"R-hat is {rhat.max():.3f} for {_label(posterior, rhat.argmax())}: the chains "
            "disagree. Try more warmup and draws, or tighter priors."
        )
    if ess.min() < ESS_PER_CHAIN * chains:
        problems.append(
            f"The effective sample size (ESS) is only {ess.min():.0f} for "
            f"{_label(posterior, ess.argmin())}; {ESS_PER_CHAIN * chains} are needed. "
            "Try more draws."
        )
    return problems


def _label(posterior: xr.Dataset, position: Any) -> str:
    for name, variable in posterior.data_vars.items():
        shape = variable.shape[2:]
        if position < np.prod(shape):
            where = zip(variable.dims[2:], np.unravel_index(position, shape), strict=True)
            labels = ", ".join(str(posterior[dim].values[i]) for dim, i in where)
            return f"{name}[{labels}]" if shape else str(name)
        position -= int(np.prod(shape))
    raise IndexError(position)


def rhat_and_ess(*arrays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rank-normalised split R-hat and bulk ESS of draws (chain, draw, parameter), end to end.

    These are ArviZ's, for many parameters at once: its own loop would outlast the sampling.
    """
    chains, draws, _ = arrays[0].shape
    half, step = draws // 2, max(_BLOCK // (chains * draws), 1)
    count = 2 * chains * half
    normal_scores = ndtri((np.arange(2 * count - 1) / 2 + 0.625) / (count + 0.25))

    def scores(x: np.ndarray) -> np.ndarray:
        result = np.empty_like(x)
        _score_ranks(x, x.argsort(1), normal_scores, result)
        return result.reshape(len(x), 2 * chains, half)

    def diagnose(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        block = block.transpose(2, 0, 1)
        split = np.concatenate([block[:, :, :half], block[:, :, -half:]], 1)
        split = np.ascontiguousarray(split, np.float64).reshape(len(block), count)
        with np.errstate(invalid="ignore", divide="ignore"):  # of constants, and of two values
            bulk, folded = scores(split), scores(abs(split - np.median(split, 1, keepdims=True)))
            rhat, ess = np.fmax(_rhat(bulk), _rhat(folded)), _ess(bulk)
        varies = split.max(1) > split.min(1)
        return np.where(varies, rhat, 1.0), np.where(varies, ess, np.inf)

    parts = [x[:, :, i : i + step] for x in arrays for i in range(0, x.shape[2], step)]
    rhat, ess = zip(*on_threads(diagnose, parts, each=8), strict=True)
    return np.concatenate(rhat), np.concatenate(ess)


@jit
def _score_ranks(x: np.ndarray, order: np.ndarray, scores: np.ndarray, out: np.ndarray) -> None:
    """Tied values share their average rank, so ``scores`` has an entry for each half rank."""
    for row in range(len(x)):
        first = 0
        while first < x.shape[1]:
            last = first
            value = x[row, order[row, first]]
            while last + 1 < x.shape[1] and x[row, order[row, last + 1]] == value:
                last += 1
            for position in range(first, last + 1):
                out[row, order[row, position]] = scores[first + last]
            first = last + 1


def _variances(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Within the chains, and pooled."""
    within, draws = x.var(2, ddof=1).mean(1), x.shape[2]
    return within, within * (draws - 1) / draws + x.mean(2).var(1, ddof=1)


def _rhat(x: np.ndarray) -> np.ndarray:
    within, pooled = _variances(x)
    return np.sqrt(pooled / within)


def _ess(x: np.ndarray) -> np.ndarray:
    _, chains, draws = x.shape
    length = fft.next_fast_len(2 * draws, real=True)
    spectrum = abs(fft.rfft(x - x.mean(2, keepdims=True), length)) ** 2
    covariance = fft.irfft(spectrum.mean(1), length)[:, : draws // 2 * 2] / draws
    within, pooled = _variances(x)
    rho = 1 - (within[:, None] - covariance) / pooled[:, None]
    rho[:, 0] = 1
    # Geyer's initial monotone sequence, with half of the first pair that it leaves out.
    pairs = np.minimum.accumulate(rho[:, ::2] + rho[:, 1::2], 1)
    first_out = rho[np.arange(len(x)), 2 * (pairs <= 0).argmax(1)]
    time = 2 * np.maximum(pairs, 0).sum(1) - 1 + np.maximum(first_out, 0)
    return chains * draws / np.maximum(time, 1 / np.log10(chains * draws))
