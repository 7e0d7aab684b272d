"""The Gaussian approximation of a GLM's posterior, from which every method starts.

The joint mode is of no use for a hyperparameter such as a group's sd: it lies at 0, or far above
the posterior. So Newton's method alternates between the other coordinates, and a step of the
hyperparameters with the latent effects integrated out by Laplace's approximation.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from pyrocount.glm.curvature import Expansion
from pyrocount.glm.elimination import Elimination, Partition
from pyrocount.glm.posterior import Posterior
from pyrocount.inference.density import Density
from pyrocount.inference.gaussian import Gaussian, Precision
from pyrocount.inference.mode import DIFFERENCE, REACH, Mode, line_search, require_finite
from pyrocount.inference.transport import Transport
from pyrocount.terms.fields import Field

_ITERATIONS = 200
_PROBES, _PROBE_SIZE = 8, 0.01
_FEW_HYPERPARAMETERS = 20  # a longer site of them, like the horseshoe's, gets unit curvature


class Approximation(NamedTuple):
    """A Gaussian, in coordinates that ``transport`` takes to the posterior's.

    Attributes:
        is_rough: Whether it leaves out correlations or scales.
    """

    mode: Mode
    transport: Transport | None
    is_rough: bool

    def pull(self, density: Density) -> Density:
        return density if self.transport is None else self.transport.pull(density)

    def push(self, points: np.ndarray) -> np.ndarray:
        return points if self.transport is None else self.transport.push(points)


class _Step(NamedTuple):
    """Newton's step with the hyperparameters fixed.

    Attributes:
        latent_alone: The latent effects' step if the head stayed.
        distance: Its length in standard deviations.
        tilt: What the integral over the fields adds to the gradient.
    """

    expansion: Expansion
    elimination: Elimination
    whole: np.ndarray
    latent_alone: np.ndarray
    distance: float
    tilt: np.ndarray


class Laplace:
    """The search for the approximation.

    Args:
        dense_limit: How many columns may have a dense Hessian.
        budget: The multiplications that the sparse factor may take at each gradient.
        must_fit: Refuse more columns than the limit, rather than leave out their correlations.
    """

    def __init__(
        self, posterior: Posterior, dense_limit: int, budget: float, must_fit: bool
    ) -> None:
        self._must_fit, self._is_crowded = must_fit, False
        self.posterior, self._dense_limit, self._budget = posterior, dense_limit, budget
        self._partition: Partition | None = None
        likelihood = posterior.likelihood
        self._check_room(likelihood.numeric_columns)
        # Newton's method comes back to the point that its line search has just accepted.
        last = functools.lru_cache(1)(lambda point: likelihood.at(np.frombuffer(point).copy()))
        self._rows = Density.from_python(lambda beta: last(beta.tobytes()), likelihood.size)
        self._density = posterior.density(self._rows, smooth=True)

        is_hyper, is_long = np.zeros((2, posterior.size), bool)
        if (precision := posterior.precision) is not None:
            rng = np.random.default_rng(0)
            x, by_values = rng.normal(0, 0.3, posterior.size), rng.normal(size=len(precision.rows))
            moves = precision.pull_back(x, by_values)[0] != 0
            for site in posterior.sites.values():
                is_hyper[site.at] = moves[site.at].any()
                is_long[site.at] = len(site.at) > _FEW_HYPERPARAMETERS
        self._hyper, self._long = np.flatnonzero(is_hyper), np.flatnonzero(is_hyper & is_long)
        self._short = np.flatnonzero(is_hyper & ~is_long)

    def fit(self, tolerance: float = 0.01) -> Approximation:
        """Search until the mode is within about ``tolerance`` standard deviations."""
        x, reach = np.zeros(self.posterior.size), REACH
        leash, last_move = 1.0, np.zeros(len(self._hyper))
        tolerance *= 10 if len(self._hyper) else 1  # their steps converge only linearly
        for _ in range(_ITERATIONS // (5 if len(self._long) or self._is_crowded else 1)):
            value, step = self._newton(x, tilted=bool(last_move.any()))
            spread = np.sqrt(1 + len(step.elimination.latent) / 50) if len(self._hyper) else 1
            distance = step.distance / spread
            if distance > (1 if len(self._hyper) else tolerance):
                tilted = self._tilted(step.tilt, x)
                moved, reach = line_search(
                    tilted, x, value, step.whole, step.distance, reach, tolerance
                )
                if moved is not None:
                    x = moved
                    continue
            gaussian, transport, moved_by = self._integrate(step, leash)
            distance = max(distance, moved_by)
            if not len(self._hyper) or (distance < tolerance and last_move.any()):
                break
            assert transport is not None
            move = gaussian.mean[self._hyper] - x[self._hyper]
            leash *= 0.7 if move @ last_move < 0 else 1.0
            x, last_move = transport.push(gaussian.mean), move + 1e-300
        else:
            gaussian, transport, _ = self._integrate(step, leash)
        is_rough = bool(len(self._long) or self._is_crowded or not step.elimination.is_exact)
        return Approximation(Mode(gaussian, distance, distance < tolerance), transport, is_rough)

    def _check_room(self, columns: int) -> None:
        self._is_crowded |= columns > self._dense_limit
        if self._is_crowded and self._must_fit:
            raise ValueError(
                f"This method holds a dense covariance of at most {self._dense_limit:,} columns, "
                f'beside large factors, but the model has {columns:,}. Use method="nuts".'
            )

    def _tilted(self, tilt: np.ndarray, origin: np.ndarray) -> functools.partial:
        return functools.partial(lambda x: self._density(x)[0] + tilt @ (x - origin))

    def _newton(self, x: np.ndarray, tilted: bool) -> tuple[float, _Step]:
        """One pass over the rows gives the Hessian in β, and the chain rule does the rest."""
        posterior, likelihood = self.posterior, self.posterior.likelihood
        (value, gradient), (beta,) = self._density(x), posterior.to_beta(x)
        require_finite(value)
        information = functools.partial(likelihood.information, beta, self._dense_limit)
        by_beta = self._rows(beta)[1]
        expansion = Expansion.at(posterior, x, beta, by_beta, information(), self._hyper)
        precision = expansion.precision()
        self._partition = self._partition or Partition(
            posterior, precision, self._hyper, self._dense_limit, self._budget
        )
        self._check_room(self._partition.dense_columns)
        elimination = Elimination(
            posterior, self._partition, expansion, precision, lambda: information(concave=True)
        )
        tilt = np.zeros(len(x))
        if tilted:
            by_volume = self._volume_gradient(expansion, elimination)
            expansion = expansion._replace(by_beta=by_beta + by_volume)
            tilt = by_volume @ expansion.jacobian
        gradient, latent, head = gradient + tilt, elimination.latent, elimination.head
        alone = elimination.solve(gradient[None, latent])[0]
        root = Gaussian.from_precision(x[head], Precision.from_dense(elimination.schur)).root
        white = (gradient[head] + elimination.slope @ gradient[latent]) @ root
        whole = np.zeros(len(x))
        whole[head] = root @ white
        whole[latent] = alone + whole[head] @ elimination.slope
        distance = float(np.sqrt(white @ white + abs(alone @ gradient[latent])))
        return value, _Step(expansion, elimination, whole, alone, distance, tilt)

    def _volume_gradient(self, expansion: Expansion, elimination: Elimination) -> np.ndarray:
        """The gradient in β of −½ log |A|, the volume that the fields' Gaussian takes.

        It is half the mean second derivative of the likelihood's gradient along that Gaussian's
        draws (Hutchinson's estimate), which needs no third derivative.
        """
        is_field = np.zeros(self.posterior.size)
        for site in self.posterior.sites.values():
            is_field[site.at] = isinstance(site.prior, Field)
        latent = elimination.latent
        signs = linalg.hadamard(_PROBES)[:, np.arange(len(latent)) % _PROBES]
        signs = signs * np.random.default_rng(0).choice([-1.0, 1.0], len(latent)) * is_field[latent]
        draws = elimination.pattern.solve(elimination.factor, signs, lower=False)
        steps = _PROBE_SIZE * (expansion.jacobian[:, latent] @ draws.T).T
        around = [self.posterior.likelihood.at(expansion.beta + s)[1] for s in (*steps, *-steps)]
        return (np.mean(around, 0) - expansion.by_beta) / _PROBE_SIZE**2

    def _integrate(self, step: _Step, leash: float) -> tuple[Gaussian, Transport | None, float]:
        """The Gaussian after a step of all the coordinates; and that step's length in sds."""
        elimination, mean = step.elimination, step.expansion.x + step.whole
        head, latent = np.concatenate([elimination.head, self._short]), elimination.latent
        transport = elimination.transport(step.latent_alone) if len(latent) else None
        mean[latent], dense, distance = 0, elimination.schur, 0.0
        if len(self._hyper):
            assert transport is not None
            rows = Density.from_python(step.expansion.likelihood, len(step.expansion.beta))
            marginal = transport.pull(self.posterior.density(rows, smooth=True))
            steps = DIFFERENCE * sparse.eye_array(len(mean), format="csr")[self._short].toarray()
            columns = (marginal.at(mean - steps)[1] - marginal.at(mean + steps)[1])[:, head]
            dense = linalg.block_diag(dense, np.zeros((len(steps), len(steps))))
            dense[len(elimination.head) :] = columns / (2 * DIFFERENCE)
            dense[:, len(elimination.head) :] = columns.T / (2 * DIFFERENCE)
            dense = (dense + dense.T) / 2
            mean, distance = self._climb(marginal, mean, head, dense, leash)
        if not elimination.is_exact and len(head) + len(latent) <= self._dense_limit:
            dense = linalg.block_diag(dense, elimination.white_precision())
            head = np.concatenate([head, latent])
        return Gaussian.from_precision(mean, Precision(head, dense)), transport, distance

    def _climb(
        self,
        marginal: Density,
        start: np.ndarray,
        head: np.ndarray,
        dense: np.ndarray,
        leash: float,
    ) -> tuple[np.ndarray, float]:
        """One Newton step, which moves no hyperparameter further than the expansion can see."""
        value, gradient = marginal(start)
        root = Gaussian.from_precision(start[head], Precision.from_dense(dense)).root
        white, step = gradient[head] @ root, np.zeros(len(start))
        step[head] = root @ white
        step *= leash / max(abs(step[self._short]).max(initial=0), leash)
        step[self._long] = leash * gradient[self._long].clip(-1, 1) / 2
        for _ in range(20):
            if marginal(start + step)[0] >= value:
                break
            step /= 2
        return start + step, max(
            float(np.linalg.norm(white)), abs(gradient[self._long]).max(initial=0) / 10
        )
