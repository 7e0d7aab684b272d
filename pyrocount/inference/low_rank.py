"""A Gaussian whose correlations differ from none along a few directions, learned from draws.

It is the Gaussian nearest to the posterior in Fisher divergence, as nutpie's own low-rank mass
matrix is. nutpie learns that for each chain alone, and again and again; this is learned from all.
"""

from __future__ import annotations

from typing import NamedTuple

import numba
import numpy as np

from pyrocount.inference.density import Density
from pyrocount.inference.draws import blocks
from pyrocount.kernels.addresses import Packed, call, finish, unpack, view
from pyrocount.kernels.compiling import helper

_RIDGE = 1e-3
_WORTH_A_DIRECTION = 2.0  # the ratio of sds
_MOST_DIRECTIONS = 64


class LowRank(NamedTuple):
    """x = mean + scale·(z + Σₖ (stretchₖ − 1)·(uₖ·z)·uₖ), for orthonormal ``directions`` u."""

    mean: np.ndarray
    scale: np.ndarray
    directions: np.ndarray
    stretch: np.ndarray

    @classmethod
    def from_draws(cls, x: np.ndarray, gradients: np.ndarray) -> LowRank:
        """From (chain, draw, coordinate). Only the spread within each chain counts.

        The covariance is the geometric mean of that of the draws and the inverse of that of the
        gradients. For a Gaussian that is exact as soon as the draws span the space.
        """
        mean, size = x.mean((0, 1)), x.shape[-1]
        x, gradients = ((a - a.mean(1, keepdims=True)).reshape(-1, size) for a in (x, gradients))
        with np.errstate(all="ignore"):
            scale = np.sqrt(x.std(0) / gradients.std(0))
        scale = np.where(np.isfinite(scale) & (scale > 0), scale, 1.0)
        x, gradients = x / scale, gradients * scale
        basis = np.eye(size) if size <= 2 * len(x) else np.linalg.qr(np.vstack([x, gradients]).T)[0]
        spread, steepness = (
            a.T @ a / len(a) + _RIDGE * np.eye(basis.shape[1])
            for a in (x @ basis, gradients @ basis)
        )
        values, vectors = np.linalg.eigh(steepness)
        root = vectors * np.sqrt(abs(values))
        values, inner = np.linalg.eigh(root.T @ spread @ root)
        half = np.linalg.solve(root.T, inner * abs(values) ** 0.25)
        variances, directions = np.linalg.eigh(half @ half.T)
        stretch = np.sqrt(abs(variances))
        kept = np.argsort(-abs(np.log(stretch)), kind="stable")[:_MOST_DIRECTIONS]
        kept = kept[abs(np.log(stretch[kept])) > np.log(_WORTH_A_DIRECTION)]
        return cls(
            mean, scale, np.ascontiguousarray((basis @ directions[:, kept]).T), stretch[kept]
        )

    def push(self, z: np.ndarray, *, overwrite: bool = False) -> np.ndarray:
        """The points x for standard normal points z, of shape (..., size)."""
        flat = z.reshape(-1, z.shape[-1])
        x = flat if overwrite else np.empty_like(flat)
        for block in blocks(*flat.shape):
            x[block] = self.mean + self.scale * self._stretched(flat[block], self.stretch)
        return x.reshape(z.shape)

    def white(self, x: np.ndarray) -> np.ndarray:
        """The inverse of :meth:`push`."""
        return self._stretched((x - self.mean) / self.scale, 1 / self.stretch)

    def _stretched(self, z: np.ndarray, by: np.ndarray) -> np.ndarray:
        return z + (z @ self.directions.T * (by - 1)) @ self.directions

    def whiten(self, density: Density) -> Density:
        """The density as a function of z, less the constant log Jacobian."""
        state = Packed((self, density.handle), _WHITENED)
        return Density.compiled(_whitened, state, density.size, density)


_WHITENED = numba.typeof((LowRank(np.zeros(1), np.zeros(1), np.zeros((1, 1)), np.zeros(1)), (0, 0)))


@helper
def _stretch(directions: np.ndarray, stretch: np.ndarray, z: np.ndarray) -> None:
    """In place, which the directions allow by being orthogonal."""
    for k in range(len(stretch)):
        along = 0.0
        for i in range(len(z)):
            along += directions[k, i] * z[i]
        along *= stretch[k] - 1
        for i in range(len(z)):
            z[i] += along * directions[k, i]


def _whitened(size: int, point: int, gradient: int, value: int, data: int) -> int:
    (mean, scale, directions, stretch), inner = unpack(data, _WHITENED)
    z, slope, x = view(point, size), view(gradient, size), np.empty(size)
    for i in range(size):
        x[i], slope[i] = z[i], 0.0
    _stretch(directions, stretch, x)
    for i in range(size):
        x[i] = mean[i] + scale[i] * x[i]
    log_density = call(inner, x, slope)
    for i in range(size):
        slope[i] *= scale[i]
    _stretch(directions, stretch, slope)
    return finish(log_density, slope, value)
