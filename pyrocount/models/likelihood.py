"""A GLM's log likelihood as a function of one vector β, with its gradient and Hessian.

This is the only place where a fit sums over rows. β holds, for each of the row formula's four
parameters, an intercept on the link scale, the coefficients and the group effects. The intercept
applies where the dense columns equal ``shifts``.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from scipy import sparse, special
from torch import Tensor

from pyrocount.design import DesignMatrix
from pyrocount.inference.density import Density
from pyrocount.models import row_loop
from pyrocount.models.row_formula import SMALL_COUNTS, glm_row
from pyrocount.models.row_loop import ABSENT, ONE_VALUE, PER_ROW, SLOTS
from pyrocount.models.rows import Rows
from pyrocount.models.spec import ModelSpec
from pyrocount.numerics.simd.jets import Key
from pyrocount.numerics.simd.kernel import ROWS, SHARED, kernel
from pyrocount.numerics.simd.launch import launch

SLOT = {"mean": 0, "concentration": 1, "dispersion": 1, "gate": 2, "power": 3}

_DENSE_PRODUCT = 2**22
_HESSIAN_ROWS = 2**17  # at once: the temporaries then stay in the cache
# A few dummies that stay in the cache multiply faster than their levels can be looked up.
_FEW_COLUMNS, _CACHED_VALUES = 12, 2**16


@dataclass
class Slot:
    """One parameter of the row formula."""

    present: bool = False
    learned: bool = False
    matrix: DesignMatrix | None = None
    offset: np.ndarray | None = None
    per_row: bool = False

    @property
    def mode(self) -> int:
        varies = self.per_row or self.matrix is not None or self.offset is not None
        return ABSENT if not self.present else PER_ROW if varies else ONE_VALUE


@dataclass
class Part:
    """A sum of the row formula over some rows."""

    slots: list[Slot]
    data: tuple[np.ndarray | None, ...]  # y, weight and log exposure
    options: tuple[str, str, bool]

    @property
    def learned(self) -> list[int]:
        return [k for k, slot in enumerate(self.slots) if slot.learned]

    def is_summed(self, key: Key) -> bool:
        return all(self.slots[k].mode == ONE_VALUE for k in key)

    def take(self, rows: slice) -> Part:
        def pick(column: np.ndarray | None) -> np.ndarray | None:
            return None if column is None else column[rows]

        slots = [
            replace(slot, matrix=slot.matrix and slot.matrix.take(rows), offset=pick(slot.offset))
            for slot in self.slots
        ]
        return Part(slots, tuple(map(pick, self.data)), self.options)

    def __len__(self) -> int:
        return len(cast(np.ndarray, self.data[0]))


class Likelihood:
    """The training rows, laid out for speed.

    Args:
        centers: By predictor, about where its columns lie.
    """

    def __init__(self, spec: ModelSpec, rows: Rows, centers: Mapping[str, np.ndarray]) -> None:
        assert rows.y is not None
        small = spec.family.is_count and bool(rows.y.max() <= SMALL_COUNTS)
        # With the zeros together, the kernel skips the other case for whole runs of rows.
        live, zero = rows.informative(), rows.y == 0
        rows = rows.take(
            np.concatenate([np.flatnonzero(live & zero), np.flatnonzero(live & ~zero)])
        )
        self.n_rows, self.shifts = len(rows), {}
        slots = [Slot() for _ in range(SLOTS)]
        for name in ("mean", *spec.family.parameters):
            slot = slots[SLOT[name]] = Slot(True, name not in spec.fixed, per_row=name == "mean")
            if name in spec.predictors:
                matrix, slot.offset = rows.matrices[name], rows.designs[name].offset
                center = np.pad(centers[name], (0, matrix.shape[1] - len(centers[name])))
                matrix, self.shifts[name] = matrix.centered(center, overwrite=True)
                if matrix.shape[1] <= _FEW_COLUMNS and np.prod(matrix.shape) <= _CACHED_VALUES:
                    matrix = DesignMatrix.from_array(matrix.toarray())
                slot.matrix = matrix if matrix.shape[1] else None
        sizes = [1 + (0 if slot.matrix is None else slot.matrix.shape[1]) for slot in slots]
        self.starts, self.size = np.cumsum([0, *sizes[:-1]]), sum(sizes)
        self.fixed = np.zeros(self.size)
        for name, value in spec.fixed.items():
            link = {"gate": special.logit, "power": float}.get(name, np.log)
            self.fixed[self.starts[SLOT[name]]] = link(value)
        self.whole = Part(slots, _fold_in(spec, rows, slots), (spec.family.name, "all", small))

    @cached_property
    def parts(self) -> list[Part]:
        """With shared shape parameters, the costly terms go once per distinct outcome."""
        slots, (y, weight, log_exposure), (family, _, small) = vars(self.whole).values()
        shared = slots[1].mode == ONE_VALUE and log_exposure is None
        if not shared or family in ("gamma", "inverse_gaussian"):
            return [self.whole]
        parts, positive = [Part(slots, self.whole.data, (family, "rest", small))], y > 0
        if (slots[1].learned or slots[3].learned) and positive.any():
            distinct, which = np.unique(y[positive], return_inverse=True)
            repeats = np.bincount(which, None if weight is None else weight[positive])
            shapes = [Slot(), slots[1], Slot(), slots[3]]
            parts.append(
                Part(shapes, (distinct, repeats * 1.0, None), (family, "saturated", small))
            )
        return parts

    @cached_property
    def density(self) -> Density:
        return self._compile(with_gradient=True)

    @cached_property
    def value(self) -> Density:
        """The density with its gradient left at 0, which costs less."""
        return self._compile(with_gradient=False)

    def _compile(self, with_gradient: bool) -> Density:
        following: tuple[Density, ...] = ()
        for part in self.parts:
            modes = [slot.mode for slot in part.slots]
            kinds = [{ABSENT: None, ONE_VALUE: SHARED, PER_ROW: ROWS}[mode] for mode in modes]
            kinds += [None if column is None else ROWS for column in part.data]
            keys = ((), *[(k,) for k in part.learned if with_gradient])
            compiled = kernel(
                glm_row, (*kinds, *part.options), keys, (*filter(part.is_summed, keys),)
            )
            data = np.stack([column for column in part.data if column is not None])
            loop = row_loop.RowLoop(
                compiled.address,
                data.shape[1],
                np.array(modes, np.int64),
                np.array([slot.learned and with_gradient for slot in part.slots], np.int64),
                self.starts.astype(np.int64),
                tuple(
                    row_loop.NO_COLUMNS if s.matrix is None else s.matrix.arrays for s in part.slots
                ),
                tuple(np.empty(0) if s.offset is None else s.offset for s in part.slots),
                data,
                following[0].handle if following else (0, 0),
            )
            following = (
                Density.compiled(
                    row_loop.log_likelihood, row_loop.LOOP, loop, self.size, *following
                ),
            )
        return following[0]

    def hessian(self, beta: np.ndarray, loose: np.ndarray) -> sparse.csr_array:
        """The second derivatives. Of the ``loose`` coordinates it has only the diagonal."""
        hessians = (self._hessian(part, beta, loose) for part in self._pieces())
        return sum(hessians, next(hessians))

    def _pieces(self) -> Iterator[Part]:
        step = max(_HESSIAN_ROWS, 64 * self.size)  # each piece also costs time per coefficient
        for part in self.parts:
            for start in range(0, len(part), step):
                yield part if len(part) <= step else part.take(slice(start, start + step))

    def _hessian(self, part: Part, beta: np.ndarray, loose: np.ndarray) -> sparse.csr_array:
        entries = []
        for (a, b), second in self._second_derivatives(part, beta).items():
            left, right = part.slots[a].matrix, part.slots[b].matrix
            at, to = self.starts[a], self.starts[b]
            i, j, values = _products(left, right, second, loose[at + 1 :], loose[to + 1 :])
            entries.append((at + i, to + j, values))
            if a != b:
                entries.append((to + j, at + i, values))
        i, j, values = (np.concatenate(column) for column in zip(*entries, strict=True))
        keep = (i == j) | ~(loose[i] | loose[j])
        return sparse.csr_array((values[keep], (i[keep], j[keep])), shape=(self.size, self.size))

    def _second_derivatives(self, part: Part, beta: np.ndarray) -> dict[Key, np.ndarray]:
        """For each pair of learned parameters; summed if both are the same in all rows."""
        args: list[Any] = []
        for slot, start in zip(part.slots, self.starts, strict=True):
            linear = np.full(len(part) if slot.mode == PER_ROW else (), beta[start])
            if slot.matrix is not None:
                linear += slot.matrix @ beta[start + 1 : start + 1 + slot.matrix.shape[1]]
            if slot.offset is not None:
                linear += slot.offset
            args.append(torch.from_numpy(linear) if slot.present else None)
        args += [None if column is None else torch.from_numpy(column) for column in part.data]
        keys = tuple(itertools.combinations_with_replacement(part.learned, 2))
        summed = tuple(filter(part.is_summed, keys))
        seconds: list[Tensor] = launch(glm_row, (*args, *part.options), keys, summed, torch.float64)
        return {key: second.numpy() for key, second in zip(keys, seconds, strict=True)}


def _fold_in(spec: ModelSpec, rows: Rows, slots: list[Slot]) -> tuple[np.ndarray | None, ...]:
    """Put exposure and weights into the offsets where possible; return the row formula's data."""

    def add(slot: Slot, offset: np.ndarray) -> None:
        slot.offset = offset if slot.offset is None else slot.offset + offset

    log_exposure = None if rows.exposure is None else np.log(rows.exposure)
    if log_exposure is not None:
        add(slots[0], log_exposure)
    if spec.family.is_count:
        return rows.y, rows.weights, None
    if rows.weights is not None:
        add(slots[1], -np.log(rows.weights))
    power = spec.family.power or spec.fixed.get("power")
    if log_exposure is not None and power is not None:
        add(slots[1], (1 - power) * log_exposure)
    return rows.y, None, log_exposure if power is None else None


def _products(
    left: DesignMatrix | None,
    right: DesignMatrix | None,
    w: np.ndarray,
    left_loose: np.ndarray,
    right_loose: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The entries of [1 left]ᵀ diag(w) [1 right], as rows, columns and values."""
    entries = [(np.zeros(1, int), np.zeros(1, int), np.array([w.sum()]))]
    if left is not None:
        column, span = left.rmatvec(w), np.arange(1, left.shape[1] + 1)
        entries.append((span, 0 * span, column))
    if right is not None:
        row, span = column if right is left else right.rmatvec(w), np.arange(1, right.shape[1] + 1)
        entries.append((0 * span, span, row))
    if left is not None and right is not None:
        if left.shape[1] * right.shape[1] <= _DENSE_PRODUCT:
            found = _cross(left, w, right)
            entries.append((found.row + 1, found.col + 1, found.data))
        else:
            lefts = _split(left, left_loose)
            rights = lefts if right is left else _split(right, right_loose)
            for (k, (a, first)), (m, (b, second)) in itertools.product(
                enumerate(lefts), enumerate(rights)
            ):
                if right is left and m < k:
                    continue
                found = _cross(first, w, second)
                entries.append((a[found.row] + 1, b[found.col] + 1, found.data))
                if right is left and m > k:
                    entries.append((b[found.col] + 1, a[found.row] + 1, found.data))
            if right is left and (rest := np.flatnonzero(left_loose[: left.shape[1]])).size:
                entries.append((rest + 1, rest + 1, left.gram_diagonal(w)[rest]))
    i, j, values = (np.concatenate(column) for column in zip(*entries, strict=True))
    return i, j, values


def _split(matrix: DesignMatrix, loose: np.ndarray) -> list[tuple[np.ndarray, DesignMatrix]]:
    """The columns that are not loose, and their positions: the largest block's, and the rest."""
    kept, is_wide = ~loose[: matrix.shape[1]], np.zeros(matrix.shape[1], bool)
    if matrix.blocks:
        columns = max(matrix.blocks, key=lambda block: block.n_cells).columns
        is_wide[columns[columns >= 0]] = True
    halves = np.flatnonzero(kept & is_wide), np.flatnonzero(kept & ~is_wide)
    return [(half, matrix.select(half)) for half in halves if len(half)]


def _cross(left: DesignMatrix, w: np.ndarray, right: DesignMatrix) -> sparse.coo_array:
    """leftᵀ diag(w) right. Only as a last resort are the rows copied out as a sparse matrix."""
    if left.shape[1] * right.shape[1] <= _DENSE_PRODUCT:
        return sparse.coo_array(left.cross(w, right))
    one_entry_a_row = [block.columns.shape[1] for block in left.blocks] == [1]
    if right is left and one_entry_a_row and not len(left.dense) and left.sparse is None:
        return sparse.diags_array(left.gram_diagonal(w)).tocoo()
    first = left.to_scipy()
    second = first if right is left else right.to_scipy()
    return (first.T @ (sparse.diags_array(w) @ second)).tocoo()
