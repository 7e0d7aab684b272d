"""Coordinates in which latent effects are about standard normal, whatever their hyperparameters.

Given the other coordinates h, the effects u are close to a Gaussian of precision
A(h) = D + Q(h): a constant D from the data, and their prior's Q(h). So they are sampled as e in

    u = A⁻¹(c + C·h) + L⁻ᵀe,    A = LLᵀ.

That is the centred form where the data are strong, the non-centred form where they are weak, and
the right mixture for nested, temporal and spatial effects. It is a change of variables, so a poor
D, c or C costs time and never accuracy.

Reference: K. K. Osmundsen, T. S. Kleppe and R. Liesenfeld, *Importance sampling-based transport
map Hamiltonian Monte Carlo for Bayesian hierarchical models* (2021).
"""

from __future__ import annotations

from typing import NamedTuple

import numba
import numpy as np
from scipy import sparse

from pyrocount.inference.cholesky import (
    Pattern,
    factorize,
    factorize_backward,
    solve_lower,
    solve_upper,
)
from pyrocount.inference.density import Density
from pyrocount.kernels.addresses import Packed, call, clear, finish, unpack, view
from pyrocount.kernels.compiling import jit
from pyrocount.kernels.tape import Tape, run_tape


class PriorPrecision(NamedTuple):
    """The lower triangle of Q.

    Attributes:
        rows, columns: Its entries' places, among all the coordinates.
        values: From the coordinates to the entries.
        pull_back: From the coordinates and a gradient in the entries to one in the coordinates.
    """

    rows: np.ndarray
    columns: np.ndarray
    values: Tape
    pull_back: Tape


class _State(NamedTuple):
    """In the order of the factor. With no ``slots`` for Q, ``entries`` holds L and not D."""

    pattern: Pattern
    latent: np.ndarray
    entries: np.ndarray
    slots: np.ndarray
    constant: np.ndarray
    slope_starts: np.ndarray
    slope_columns: np.ndarray
    slope_values: np.ndarray
    values: tuple[int, int]
    pull_back: tuple[int, int]


class Transport:
    """The map from (h, e) to (h, u).

    Args:
        latent: The positions of u, in increasing order.
        curvature: D.
        constant, slope: c and C, whose columns are all the coordinates.
    """

    def __init__(
        self,
        latent: np.ndarray,
        pattern: Pattern,
        curvature: sparse.sparray,
        prior: PriorPrecision | None,
        constant: np.ndarray,
        slope: sparse.csr_array,
    ) -> None:
        if prior is None:
            self._tapes: tuple[Tape, ...] = ()
            entries, slots, handles = pattern.factor(curvature), np.arange(0), [(0, 0)] * 2
            assert entries is not None
        else:
            self._tapes = prior.values, prior.pull_back
            entries, handles = pattern.entries(curvature), [tape.handle for tape in self._tapes]
            slots = pattern.find(
                latent.searchsorted(prior.rows), latent.searchsorted(prior.columns)
            )
        slope = slope[pattern.order]
        indices = slope.indptr.astype(np.int64), slope.indices.astype(np.int64)
        arrays = latent[pattern.order], entries, slots, constant[pattern.order], *indices
        self._state = Packed(_State._make((pattern, *arrays, slope.data, *handles)), _STATE)

    def push(self, points: np.ndarray) -> np.ndarray:
        """(h, u) for each (h, e) along the last axis."""
        pushed = np.array(points, np.float64, order="C")
        _push(self._state.address, pushed.reshape(-1, pushed.shape[-1]))
        return pushed

    def pull(self, density: Density) -> Density:
        """A density of (h, u), as one of (h, e)."""
        state = Packed((self._state.address, density.handle), _PULLED, self._state)
        return Density.compiled(_pulled, state, density.size, density, *self._tapes)


_I, _F = np.zeros(1, np.int64), np.zeros(1)
_STATE = numba.typeof(_State(Pattern(_I, _I, _I), _I, _F, _I, _F, _I, _I, _F, (0, 0), (0, 0)))
_PULLED = numba.typeof((0, (0, 0)))


@jit
def _forward(address: int, x: np.ndarray) -> tuple:
    """Overwrite e with u. Returns log |L|, L, L⁻¹(c + C·h), and u in the factor's order."""
    s = unpack(address, _STATE)
    factor, log_det = s.entries, 0.0
    if len(s.slots):
        factor, prior = np.empty(len(s.entries)), np.empty(len(s.slots))
        for k in range(len(factor)):
            factor[k] = s.entries[k]
        run_tape(s.values, x, prior)
        for k in range(len(prior)):
            factor[s.slots[k]] += prior[k]
        log_det = factorize(s.pattern, factor)
    center, u = np.empty(len(s.latent)), np.empty(len(s.latent))
    for i in range(len(u)):
        total = s.constant[i]
        for k in range(s.slope_starts[i], s.slope_starts[i + 1]):
            total += s.slope_values[k] * x[s.slope_columns[k]]
        center[i] = total
    solve_lower(s.pattern, factor, center)
    for i in range(len(u)):
        u[i] = center[i] + x[s.latent[i]]
    solve_upper(s.pattern, factor, u)
    for i in range(len(u)):
        x[s.latent[i]] = u[i]
    return log_det, factor, center, u


@jit
def _push(address: int, points: np.ndarray) -> None:
    for i in range(len(points)):
        _forward(address, points[i])


def _pulled(size: int, point: int, gradient: int, value: int, data: int) -> int:
    address, inner = unpack(data, _PULLED)
    s, theta, slope = unpack(address, _STATE), view(point, size), view(gradient, size)
    inputs = np.empty(size + len(s.slots))  # x, then the gradient in Q's entries
    x = inputs[:size]
    for i in range(size):
        x[i] = theta[i]
    log_det, factor, center, u = _forward(address, x)
    clear(slope)
    total = call(inner, x, slope) - log_det

    by_e, by_constant = np.empty(len(u)), np.empty(len(u))
    for i in range(len(u)):
        by_e[i] = slope[s.latent[i]]
    solve_lower(s.pattern, factor, by_e)
    for i in range(len(u)):
        slope[s.latent[i]] = by_constant[i] = by_e[i]
    solve_upper(s.pattern, factor, by_constant)
    for i in range(len(u)):
        for k in range(s.slope_starts[i], s.slope_starts[i + 1]):
            slope[s.slope_columns[k]] += s.slope_values[k] * by_constant[i]

    if len(s.slots):
        _, starts, rows = s.pattern
        by_entries, by_x = np.empty(len(factor)), np.empty(size)
        for j in range(len(u)):
            for k in range(starts[j], starts[j + 1]):
                by_entries[k] = -u[rows[k]] * by_e[j] - by_constant[rows[k]] * center[j]
            by_entries[starts[j]] -= 1 / factor[starts[j]]
        factorize_backward(s.pattern, factor, by_entries)
        for k in range(len(s.slots)):
            inputs[size + k] = by_entries[s.slots[k]]
        run_tape(s.pull_back, inputs, by_x)
        for i in range(size):
            slope[i] += by_x[i]
    return finish(total, slope, value)
