"""A sparse Cholesky factor whose pattern is fixed and whose values change at every gradient.

SuperLU chooses the order. The factorisation is ours because it runs inside compiled densities,
and because it is differentiated.

Reference: S. P. Smith, *Differentiation of the Cholesky algorithm* (1995).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spilu

from pyrocount.kernels.compiling import helper, jit


class Pattern(NamedTuple):
    """Where a lower-triangular factor has entries, column by column, each with its diagonal first.

    Attributes:
        order: Which row and column of the matrix stands at each position of the factor.
    """

    order: np.ndarray
    starts: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, matrix: sparse.sparray, budget: float = np.inf) -> Pattern | None:
        """For a symmetric matrix; None if factoring takes over ``budget`` multiplications."""
        graph = sparse.csr_array(matrix != 0, dtype=np.float64)
        order = _minimum_degree(graph)
        lower = sparse.tril(graph[order][:, order], -1, format="csr")
        arrays = lower.indptr.astype(np.int64), lower.indices.astype(np.int64)
        counts, no_rows = np.ones(len(order), np.int64), np.empty(0, np.int64)
        if not _fill(*arrays, counts, no_rows, budget):
            return None
        starts = np.append(0, counts.cumsum())
        rows = np.empty(starts[-1], np.int64)
        rows[starts[:-1]] = np.arange(len(order))
        _fill(*arrays, starts[:-1] + 1, rows, np.inf)
        return cls(order, starts, rows)

    def find(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Where these entries of the matrix are kept."""
        size, position = len(self.order), self.order.argsort()
        low, high = np.sort([position[rows], position[columns]], axis=0)
        keys = np.arange(size).repeat(np.diff(self.starts)) * size + self.rows
        return keys.searchsorted(low * size + high)

    def entries(self, matrix: sparse.sparray) -> np.ndarray:
        """A symmetric matrix's lower triangle, laid out as the factor is."""
        lower, entries = sparse.tril(matrix, format="coo"), np.zeros(len(self.rows))
        lower.eliminate_zeros()
        np.add.at(entries, self.find(lower.row, lower.col), lower.data)
        return entries

    def factor(self, matrix: sparse.sparray) -> np.ndarray | None:
        """The factor's entries, or None if the matrix is not positive definite."""
        entries = self.entries(matrix)
        return entries if np.isfinite(_factor(self, entries)) else None

    def solve(
        self, factor: np.ndarray, right: np.ndarray, *, lower: bool = True, upper: bool = True
    ) -> np.ndarray:
        """L⁻ᵀL⁻¹ times each row of ``right``, or only the one that is asked for."""
        solution = np.ascontiguousarray(right[:, self.order])
        _solve(self, factor, solution, lower, upper)
        return solution[:, self.order.argsort()]


def _minimum_degree(graph: sparse.csr_array) -> np.ndarray:
    """An order with little fill. Dense rows go last, as in AMD: they would make it quadratic."""
    degree = np.diff(graph.indptr)
    is_dense = degree > 10 * np.sqrt(len(degree))
    rest = np.flatnonzero(~is_dense)
    if len(rest):
        dominant = graph[rest][:, rest] + sparse.diags_array(2.0 * degree[rest] + 2)
        lu = spilu(dominant.tocsc(), drop_tol=1, fill_factor=1, permc_spec="MMD_AT_PLUS_A")
        rest = rest[lu.perm_c.argsort()]
    return np.append(rest, np.flatnonzero(is_dense))


@jit
def _fill(
    starts: np.ndarray, columns: np.ndarray, free: np.ndarray, rows: np.ndarray, budget: float
) -> bool:
    """Walk the elimination tree. Each entry advances its column's ``free`` place in ``rows``."""
    parent, seen = np.empty(len(free), np.int64), np.empty(len(free), np.int64)
    for i in range(len(free)):
        parent[i], seen[i] = -1, i
        for k in range(starts[i], starts[i + 1]):
            j = columns[k]
            while seen[j] != i:
                if len(rows):
                    rows[free[j]] = i
                budget -= free[j]
                free[j] += 1
                seen[j] = i
                if parent[j] < 0:
                    parent[j] = i
                j = parent[j]
        if budget < 0:
            return False
    return True


@helper
def factorize(pattern: Pattern, entries: np.ndarray) -> float:
    """Overwrite A's entries with L's, and return log |L|."""
    _, starts, rows = pattern
    log_det, product = 0.0, 1.0
    for j in range(len(starts) - 1):
        first, end = starts[j], starts[j + 1]
        pivot = entries[first] = np.sqrt(entries[first])
        product *= pivot
        if not 1e-100 < product < 1e100:  # one logarithm serves many columns
            log_det, product = log_det + np.log(product), 1.0
        for a in range(first + 1, end):
            entries[a] /= pivot
        for b in range(first + 1, end):
            at, value = starts[rows[b]], entries[b]
            if starts[rows[b] + 1] - at == end - b:  # the same rows, so the loop is vectorised
                target, source = entries[at:], entries[b:end]
                for a in range(len(source)):
                    target[a] -= source[a] * value
                continue
            for a in range(b, end):
                while rows[at] != rows[a]:
                    at += 1
                entries[at] -= entries[a] * value
    return log_det + np.log(product)


@helper
def factorize_backward(pattern: Pattern, factor: np.ndarray, slopes: np.ndarray) -> None:
    """Turn a gradient in L's entries into one in A's."""
    _, starts, rows = pattern
    for j in range(len(starts) - 2, -1, -1):
        first, end = starts[j], starts[j + 1]
        for b in range(first + 1, end):
            at, value, total = starts[rows[b]], factor[b], 0.0
            if starts[rows[b] + 1] - at == end - b:
                target, source, by_source = slopes[at:], factor[b:end], slopes[b:end]
                for a in range(len(source)):
                    by_source[a] -= target[a] * value
                    total += target[a] * source[a]
            else:
                for a in range(b, end):
                    while rows[at] != rows[a]:
                        at += 1
                    slopes[a] -= slopes[at] * value
                    total += slopes[at] * factor[a]
            slopes[b] -= total
        inverse, by_pivot = 1 / factor[first], slopes[first]
        for a in range(first + 1, end):
            slopes[a] *= inverse
            by_pivot -= slopes[a] * factor[a]
        slopes[first] = by_pivot * inverse / 2


@helper
def solve_lower(pattern: Pattern, factor: np.ndarray, x: np.ndarray) -> None:
    """Overwrite x with L⁻¹x."""
    _, starts, rows = pattern
    for j in range(len(x)):
        value = x[j] = x[j] / factor[starts[j]]
        for a in range(starts[j] + 1, starts[j + 1]):
            x[rows[a]] -= factor[a] * value


@helper
def solve_upper(pattern: Pattern, factor: np.ndarray, x: np.ndarray) -> None:
    """Overwrite x with L⁻ᵀx."""
    _, starts, rows = pattern
    for j in range(len(x) - 1, -1, -1):
        value = x[j]
        for a in range(starts[j] + 1, starts[j + 1]):
            value -= factor[a] * x[rows[a]]
        x[j] = value / factor[starts[j]]


@jit
def _factor(pattern: Pattern, entries: np.ndarray) -> float:
    return factorize(pattern, entries)


@jit
def _solve(
    pattern: Pattern, factor: np.ndarray, vectors: np.ndarray, lower: bool, upper: bool
) -> None:
    for k in range(len(vectors)):
        if lower:
            solve_lower(pattern, factor, vectors[k])
        if upper:
            solve_upper(pattern, factor, vectors[k])
