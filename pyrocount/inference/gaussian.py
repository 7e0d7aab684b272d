"""A Gaussian approximation, and the coordinates in which it is the standard normal."""

from __future__ import annotations

from typing import NamedTuple

import numba
import numpy as np

from pyrocount.inference.density import Density
from pyrocount.inference.draws import blocks
from pyrocount.kernels.addresses import Packed, call, clear, finish, unpack, view

_PROBES = 40


class Precision(NamedTuple):
    """A symmetric matrix: ``dense`` on the ``head`` coordinates, and the identity on the others."""

    head: np.ndarray
    dense: np.ndarray

    @classmethod
    def from_dense(cls, matrix: np.ndarray) -> Precision:
        return cls(np.arange(len(matrix)), matrix)


class Gaussian(NamedTuple):
    """x = mean + Rz for a standard normal z. R is ``root`` on the head, and else the identity."""

    mean: np.ndarray
    head: np.ndarray
    root: np.ndarray

    @classmethod
    def from_precision(cls, mean: np.ndarray, precision: Precision) -> Gaussian:
        """Negative curvature counts by its size, so that a Newton step always leads uphill."""
        # The symmetric root keeps each z near its own x, where NUTS can adapt its scale.
        diagonal = precision.dense.diagonal()
        unit = np.where(diagonal == 0, 1.0, abs(diagonal)) ** -0.5
        values, vectors = np.linalg.eigh(precision.dense * unit * unit[:, None])
        root = unit[:, None] * (vectors / np.sqrt(np.maximum(abs(values), 1e-14))) @ vectors.T
        head = precision.head.astype(np.int64)
        return cls(np.array(mean, np.float64), head, np.ascontiguousarray(root))

    @classmethod
    def standard(cls, mean: np.ndarray) -> Gaussian:
        return cls.from_precision(mean, Precision.from_dense(np.empty((0, 0))))

    def push(self, z: np.ndarray, *, overwrite: bool = False) -> np.ndarray:
        """The points x for standard normal points z, of shape (..., size)."""
        x = (z if overwrite else z.copy()).reshape(-1, z.shape[-1])
        for block in blocks(*x.shape):
            x[block, self.head] = x[block].take(self.head, 1) @ self.root.T
            x[block] += self.mean
        return x.reshape(z.shape)

    def pull(self, gradient: np.ndarray) -> np.ndarray:
        """A gradient in x, as a gradient in z."""
        white = gradient.copy()
        white[self.head] = gradient[self.head] @ self.root
        return white

    def misfit(self, density: Density) -> float:
        """How far the density is from this Gaussian: the typical squared error of a coordinate of
        its white gradient, which would be −z. 0.01 is close and 1 is useless.
        """
        z = np.random.default_rng(0).standard_normal((_PROBES, density.size))
        values, gradients = self.whiten(density).at(z)
        with np.errstate(over="ignore"):
            errors = np.where(np.isfinite(values), ((gradients + z) ** 2).mean(1), np.inf)
        return float(np.quantile(errors, 0.75, method="lower"))

    def whiten(self, density: Density) -> Density:
        """The density as a function of z, less the constant log Jacobian."""
        state = Packed((self, density.handle), _WHITENED)
        return Density.compiled(_whitened, state, density.size, density)


_WHITENED = numba.typeof((Gaussian.standard(np.zeros(1)), (0, 0)))


def _whitened(size: int, point: int, gradient: int, value: int, data: int) -> int:
    (mean, head, root), inner = unpack(data, _WHITENED)
    z, slope = view(point, size), view(gradient, size)
    x, white = np.empty(size), np.empty(len(head))
    for i in range(size):
        x[i] = mean[i] + z[i]
    for i in range(len(head)):
        white[i] = z[head[i]]
    for i in range(len(head)):
        total = 0.0
        for j in range(len(head)):
            total += root[i, j] * white[j]
        x[head[i]] = mean[head[i]] + total

    clear(slope)
    log_density = call(inner, x, slope)

    clear(white)
    for i in range(len(head)):
        by_x = slope[head[i]]
        for j in range(len(head)):
            white[j] += root[i, j] * by_x
    for i in range(len(head)):
        slope[head[i]] = white[i]
    return finish(log_density, slope, value)
