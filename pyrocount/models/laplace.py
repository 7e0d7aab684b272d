"""The Gaussian approximation of a GLM's posterior, from which every method starts.

The joint mode is of no use for a learned σ, where it lies at 0 or far above the posterior. So each
σ is put at the mode of its marginal Laplace approximation, by Fisher scoring, and the other
coordinates at their mode given that.
"""

from __future__ import annotations

import functools

import numpy as np
from scipy import sparse

from pyrocount.inference.density import Density
from pyrocount.inference.gaussian import Gaussian, Precision
from pyrocount.inference.mode import DIFFERENCE, Mode, find_mode
from pyrocount.kernels.addresses import Packed
from pyrocount.models import posterior_loop
from pyrocount.models.columns import LARGE_TERM
from pyrocount.models.likelihood import Likelihood
from pyrocount.models.posterior import Posterior
from pyrocount.models.spec import ModelSpec, Names

_SCORING_STEPS = 25
_COLUMNS_AT_ONCE = 128


class Laplace:
    """Sorts the coordinates by how the Hessian treats them.

    Args:
        dense_limit: How many coordinates may have a dense Hessian.

    Attributes:
        held: The scales, which Newton's method leaves alone.
        tail: The largest factor or group, whose own block is diagonal.
        loose: Those past the limit, whose correlations are ignored.
        head: The rest.
    """

    def __init__(self, spec: ModelSpec, posterior: Posterior, dense_limit: int) -> None:
        self.posterior, scaled = posterior, posterior.layout.scaled
        scales = np.unique([scaled.sd, scaled.local, scaled.slab])
        self.held = scales[scales >= 0]
        self.held_precision = np.ones(len(self.held))
        self.tail = self.loose = np.arange(0)
        self._loose_in_beta = np.zeros(posterior.likelihood.size, bool)

        blocks = sorted(_blocks(spec, posterior), key=lambda block: -len(block[0]))
        for position, (at, _, is_diagonal) in enumerate(blocks):
            if is_diagonal and len(at) > LARGE_TERM:
                self.tail = blocks.pop(position)[0]
                break
        for at, targets, _ in blocks:
            if posterior.size - len(self.held) - len(self.tail) - len(self.loose) > dense_limit:
                self.loose, self._loose_in_beta[targets] = np.append(self.loose, at), True
        others = np.concatenate([self.held, self.tail, self.loose])
        self.head = np.setdiff1d(np.arange(posterior.size), others)
        self._rows = _remembering(posterior.likelihood)
        self._smooth = posterior.density(self._rows, smooth=True)
        self._hessian = sparse.csr_array((0, 0))

    def fit(self) -> Mode:
        """Also sets the posterior's ``information`` and ``evidence``."""
        theta, scaled = np.zeros(self.posterior.size), self.posterior.layout.scaled
        if len(self.held):
            for _ in range(_SCORING_STEPS):
                theta, is_settled = self._score(self._mode(theta, tolerance=0.3).gaussian)
                if is_settled:
                    break
            value, sigma, _ = self.posterior.forward(theta)
            information = np.maximum(-self._hessian.diagonal()[scaled.target], 0) * scaled.unit**2
            scaled.information[:] = information
            scaled.evidence[:] = value[scaled.raw] * (information * sigma + 1 / sigma)
            theta[scaled.raw] = 0
        return self._mode(theta, tolerance=0.01)

    def _mode(self, start: np.ndarray, tolerance: float) -> Mode:
        iterations = 20 if len(self.loose) else 200
        return find_mode(
            self._smooth, self.curvature, start, tolerance=tolerance, iterations=iterations
        )

    def _score(self, gaussian: Gaussian) -> tuple[np.ndarray, bool]:
        """One step of the scales, with the effects kept; and whether it was small."""
        theta, scaled, size = gaussian.mean.copy(), self.posterior.layout.scaled, len(gaussian.mean)
        sigma = self.posterior.forward(theta)[1]
        # How far the data, not the prior, determine each effect.
        determined = np.clip(1 - gaussian.variance()[scaled.raw], 0, 1)
        score, information = self._smooth(theta)[1], np.ones(size)
        for positions in (scaled.sd, scaled.local, scaled.slab):
            used, nudged = positions >= 0, theta.copy()
            nudged[positions[used]] += DIFFERENCE
            share = determined * np.log(self.posterior.forward(nudged)[1] / sigma) / DIFFERENCE
            score -= np.bincount(positions[used], share[used], size)
            information += np.bincount(positions[used], 2 * share[used] ** 2, size)
        self.held_precision = information[self.held] + self._prior_curvature(theta)
        step = score[self.held] / self.held_precision
        # From far below, the score grows with the ratio of the variances, not with its logarithm.
        step = np.where(step > 0, np.log1p(2 * abs(step)) / 2, step).clip(-1, 2)
        theta[self.held] += step
        theta[scaled.raw] *= sigma / self.posterior.forward(theta)[1]
        return theta, bool((step**2 * self.held_precision).max() < 0.1)

    def _prior_curvature(self, theta: np.ndarray) -> np.ndarray:
        """How much more than 1 the curvature of each scale's own prior is."""
        size = self.posterior.likelihood.size
        flat = _expansion(np.zeros(size), np.zeros(size), sparse.csr_array((size, size)))
        return np.maximum(_diagonal(self.posterior.density(flat), theta, self.held) - 1, 0)

    def curvature(self, theta: np.ndarray) -> tuple[float, np.ndarray, Precision]:
        """One pass over the rows gives the Hessian in β. The chain rule to θ and the prior's part
        are central differences, with the likelihood replaced by its second-order expansion.
        """
        likelihood, beta = self.posterior.likelihood, self.posterior.forward(theta)[2]
        value, by_beta = self._rows(beta)
        self._hessian = likelihood.hessian(beta, self._loose_in_beta)
        local = self.posterior.density(_expansion(beta, by_beta, self._hessian), smooth=True)
        log_prior, gradient = local(theta)
        gradient[self.held] = 0

        head, tail = self.head, np.concatenate([self.tail, self.loose, self.held])
        dense, cross = np.empty((len(head), len(head))), [sparse.csr_array((len(tail), 0))]
        for start in range(0, len(head), _COLUMNS_AT_ONCE):
            chosen = head[start : start + _COLUMNS_AT_ONCE]
            steps = np.zeros((len(chosen), len(theta)))
            steps[np.arange(len(chosen)), chosen] = DIFFERENCE
            columns = (local.at(theta - steps)[1] - local.at(theta + steps)[1]) / (2 * DIFFERENCE)
            dense[start : start + len(chosen)] = columns[:, head]
            columns[:, tail[len(self.tail) :]] = 0
            cross.append(sparse.csr_array(columns[:, tail].T))
        diagonal = np.append(
            _diagonal(local, theta, tail[: len(tail) - len(self.held)]), self.held_precision
        )
        precision = Precision(
            head, tail, (dense + dense.T) / 2, diagonal, sparse.hstack(cross, "csr")
        )
        return value + log_prior, gradient, precision


def _remembering(likelihood: Likelihood) -> Density:
    """Newton's method comes back to the point that its line search has just accepted."""
    last = functools.lru_cache(1)(lambda point: likelihood.at(np.frombuffer(point).copy()))
    return Density.from_python(lambda beta: last(beta.tobytes()), likelihood.size)


def _diagonal(density: Density, theta: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The negative second derivatives of coordinates that do not interact."""
    step = np.zeros(len(theta))
    step[positions] = DIFFERENCE
    below, above = density.at(np.stack([theta - step, theta + step]))[1]
    return (below - above)[positions] / (2 * DIFFERENCE)


def _expansion(beta: np.ndarray, gradient: np.ndarray, hessian: sparse.csr_array) -> Density:
    indices = hessian.indices.astype(np.int64), hessian.indptr.astype(np.int64)
    state = Packed((beta, gradient, hessian.data, *indices), posterior_loop.QUADRATIC)
    return Density.compiled(posterior_loop.quadratic, state, len(beta))


def _blocks(spec: ModelSpec, posterior: Posterior) -> list[tuple[np.ndarray, np.ndarray, bool]]:
    """Each term's and group's positions in θ and in β, and whether they do not interact."""
    blocks = []
    joint = {site.name for site in posterior.other_sites}
    for name, design in spec.predictors.items():
        parameter = posterior.prior.parameters[name]
        for effects in parameter.effects:
            at, targets = posterior.positions[effects.site.name], posterior.targets[effects.name]
            if effects.name != Names.of(name).coef or design.formula is None:
                blocks.append((at, targets, effects in parameter.groups))
                continue
            for term in design.terms:
                one_each = bool(term.factors) and len(term.columns) == term.table.max() + 1
                is_diagonal = one_each and effects.site.name not in joint
                blocks.append((at[term.columns], targets[term.columns], is_diagonal))
    return blocks
