"""A Gaussian approximation, and the coordinates in which it is the standard normal."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numba
import numpy as np
from scipy import sparse

from pyrocount.inference.density import Density
from pyrocount.inference.draws import blocks
from pyrocount.kernels.addresses import Packed, call, clear, finish, unpack, view

_PROBES = 40


@dataclass
class Precision:
    """A symmetric matrix shaped like an arrow: [[diag(diagonal), cross], [crossᵀ, dense]].

    The levels of one factor or group share no rows, so their block is diagonal. With them as the
    ``tail`` coordinates, time and memory are linear in their number.
    """

    head: np.ndarray
    tail: np.ndarray
    dense: np.ndarray
    diagonal: np.ndarray
    cross: sparse.csr_array

    @classmethod
    def from_dense(cls, matrix: np.ndarray) -> Precision:
        size, none = len(matrix), np.arange(0)
        return cls(np.arange(size), none, matrix, np.empty(0), sparse.csr_array((0, size)))

    @classmethod
    def from_diagonal(cls, diagonal: np.ndarray) -> Precision:
        size, none = len(diagonal), np.arange(0)
        return cls(none, np.arange(size), np.empty((0, 0)), diagonal, sparse.csr_array((size, 0)))


class Gaussian(NamedTuple):
    """x = mean + Rz for a standard normal z.

    The head is ``root @ z[head]``; the tail is ``scale * z[tail]`` plus a sparse slope on the head.
    """

    mean: np.ndarray
    head: np.ndarray
    tail: np.ndarray
    root: np.ndarray
    scale: np.ndarray
    slope_values: np.ndarray
    slope_columns: np.ndarray
    slope_starts: np.ndarray

    @classmethod
    def from_precision(cls, mean: np.ndarray, precision: Precision) -> Gaussian:
        """Negative curvature counts by its size, so that a Newton step always leads uphill."""
        diagonal = _magnitudes(precision.diagonal)
        slope = sparse.csr_array(precision.cross.multiply(-1 / diagonal[:, None]))
        schur = precision.dense + (precision.cross.T @ slope).toarray()
        # The symmetric root keeps each z near its own x, where NUTS can adapt its scale.
        unit = _magnitudes(schur.diagonal()) ** -0.5
        values, vectors = np.linalg.eigh(schur * unit * unit[:, None])
        root = unit[:, None] * (vectors / np.sqrt(np.maximum(abs(values), 1e-14))) @ vectors.T
        return cls(
            np.array(mean, np.float64),
            precision.head.astype(np.int64),
            precision.tail.astype(np.int64),
            np.ascontiguousarray(root),
            diagonal**-0.5,
            slope.data.astype(np.float64),
            slope.indices.astype(np.int64),
            slope.indptr.astype(np.int64),
        )

    @classmethod
    def standard(cls, mean: np.ndarray) -> Gaussian:
        return cls.from_precision(mean, Precision.from_diagonal(np.ones(len(mean))))

    def _slope(self) -> sparse.csr_array:
        arrays = self.slope_values, self.slope_columns, self.slope_starts
        return sparse.csr_array(arrays, shape=(len(self.tail), len(self.head)))

    def push(self, z: np.ndarray, *, overwrite: bool = False) -> np.ndarray:
        """The points x for standard normal points z, of shape (..., size)."""
        flat = z.reshape(-1, z.shape[-1])
        x = flat if overwrite else np.empty_like(flat)
        slope, order = self._slope(), np.r_[self.head, self.tail].argsort()
        for block in blocks(*flat.shape):
            head = flat[block].take(self.head, 1) @ self.root.T
            tail = flat[block].take(self.tail, 1) * self.scale + (slope @ head.T).T
            x[block] = np.hstack([head, tail]).take(order, 1) + self.mean
        return x.reshape(z.shape)

    def pull(self, gradient: np.ndarray) -> np.ndarray:
        """A gradient in x, as a gradient in z."""
        plane = Density.from_python(lambda _: (0.0, gradient), len(gradient))
        return self.whiten(plane)(np.zeros(len(gradient)))[1]

    def variance(self) -> np.ndarray:
        variance = np.empty_like(self.mean)
        variance[self.head] = (self.root**2).sum(1)
        variance[self.tail] = self.scale**2 + ((self._slope() @ self.root) ** 2).sum(1)
        return variance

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


def _magnitudes(curvature: np.ndarray) -> np.ndarray:
    return np.where(curvature == 0, 1.0, abs(curvature))


_WHITENED = numba.typeof((Gaussian.standard(np.zeros(1)), (0, 0)))


def _whitened(size: int, point: int, gradient: int, value: int, data: int) -> int:
    (mean, head, tail, root, scale, slopes, columns, starts), inner = unpack(data, _WHITENED)
    z, by_z, x, by_x = view(point, size), view(gradient, size), np.empty(size), np.empty(size)
    white, moved = np.empty(len(head)), np.empty(len(head))  # the head's part of z, and of x − mean
    for i in range(len(head)):
        white[i] = z[head[i]]
    for i in range(len(head)):
        total = 0.0
        for j in range(len(head)):
            total += root[i, j] * white[j]
        moved[i], x[head[i]] = total, mean[head[i]] + total
    for i in range(len(tail)):
        total = scale[i] * z[tail[i]]
        for k in range(starts[i], starts[i + 1]):
            total += slopes[k] * moved[columns[k]]
        x[tail[i]] = mean[tail[i]] + total

    clear(by_x)
    log_density = call(inner, x, by_x)

    by_white, by_moved = white, moved
    for i in range(len(head)):
        by_white[i], by_moved[i] = 0.0, by_x[head[i]]
    for i in range(len(tail)):
        by_z[tail[i]] = scale[i] * by_x[tail[i]]
        for k in range(starts[i], starts[i + 1]):
            by_moved[columns[k]] += slopes[k] * by_x[tail[i]]
    for i in range(len(head)):
        slope = by_moved[i]
        for j in range(len(head)):
            by_white[j] += root[i, j] * slope
    for i in range(len(head)):
        by_z[head[i]] = by_white[i]
    return finish(log_density, by_x, value)
