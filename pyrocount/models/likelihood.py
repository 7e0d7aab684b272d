"""A GLM's log likelihood as a function of one vector β, with its gradient and Hessian.

This is the only place where a fit sums over rows. β holds, for each of the family's parameters, an
intercept on the link scale, the coefficients and the group effects. The intercept applies where the
dense columns equal ``shifts``.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse, special

from pyrocount.inference.density import Density
from pyrocount.kernels.threads import on_threads
from pyrocount.models.hessian import assemble, second_derivatives
from pyrocount.models.parts import SLOT, Part, Slot
from pyrocount.models.row_formula import SMALL_COUNTS
from pyrocount.models.row_loop import compile_parts
from pyrocount.models.rows import Rows, cuts
from pyrocount.models.spec import ModelSpec


class Likelihood:
    """The training rows, laid out for speed.

    Args:
        centers: By predictor, about where its columns lie.

    Attributes:
        starts: By parameter, the position of its intercept in β.
        fixed: β with only the fixed parameters in it.
    """

    def __init__(self, spec: ModelSpec, rows: Rows, centers: Mapping[str, np.ndarray]) -> None:
        assert rows.y is not None
        self._spec, self._rows, self._y = spec, replace(rows, index=None), rows.y
        self._small = spec.family.is_count and bool(rows.y.max() <= SMALL_COUNTS)
        live = rows.informative()
        self._live = None if live.all() else np.flatnonzero(live)
        self.n_rows, self.size = int(np.count_nonzero(live)), 0
        self.starts: dict[str, int] = {}
        self.shifts: dict[str, np.ndarray] = {}
        for name in ("mean", *spec.family.parameters):
            self.starts[name], self.size = self.size, self.size + 1
            if design := rows.designs.get(name):
                levels = sum(len(group.levels) for group in design.groups.values())
                shift = self.shifts[name] = np.zeros(design.matrix.shape[1] + levels)
                shift[design.matrix.dense_columns] = centers[name][design.matrix.dense_columns]
                self.size += len(shift)
        self.fixed = np.zeros(self.size)
        for name, value in spec.fixed.items():
            link: Any = {"gate": special.logit, "power": float}.get(name, np.log)
            self.fixed[self.starts[name]] = link(value)

    def _part(self, positions: np.ndarray) -> Part:
        """A copy of these rows, with exposure and weights in the offsets where possible.

        The positions count only the informative rows.
        """
        positions = positions if self._live is None else self._live[positions]
        # With the zeros together, the kernel skips the other case for whole runs of rows.
        spec, zero = self._spec, self._y[positions] == 0
        rows = self._rows.take(np.concatenate([positions[zero], positions[~zero]]))
        slots: list[Any] = [None] * 4
        for name, start in self.starts.items():
            slot = slots[SLOT[name]] = Slot(start, name not in spec.fixed, name == "mean")
            if name in spec.predictors:
                slot.offset = rows.designs[name].offset
                if len(self.shifts[name]):
                    slot.matrix = rows.matrices[name].centered(self.shifts[name], overwrite=True)[0]

        log_exposure = None if rows.exposure is None else np.log(rows.exposure)
        if log_exposure is not None:
            slots[0].add(log_exposure)
        options = spec.family.name, "all", self._small
        if spec.family.is_count:
            return Part(slots, (rows.y, rows.weights, None), options)
        if rows.weights is not None:
            slots[1].add(-np.log(rows.weights))
        power = spec.family.power or spec.fixed.get("power")
        if log_exposure is not None and power is not None:
            slots[1].add((1 - power) * log_exposure)
        return Part(slots, (rows.y, None, log_exposure if power is None else None), options)

    @cached_property
    def _pieces(self) -> list[list[Part]]:
        def piece(cut: slice) -> list[Part]:
            return self._part(np.arange(cut.start, cut.stop)).tuned()

        return list(on_threads(piece, cuts(self.n_rows, self.size)))

    @cached_property
    def density(self) -> Density:
        return compile_parts([part for piece in self._pieces for part in piece], self.size)

    @cached_property
    def value(self) -> Density:
        """The density with its gradient left at 0, which costs less."""
        return compile_parts([part for piece in self._pieces for part in piece], self.size, False)

    @cached_property
    def _by_piece(self) -> list[Density]:
        return [compile_parts(piece, self.size) for piece in self._pieces]

    def at(self, beta: np.ndarray) -> tuple[float, np.ndarray]:
        """The density at a single point, on all threads."""
        return add_up(on_threads(lambda density: density(beta), self._by_piece))

    def hessian(self, beta: np.ndarray, loose: np.ndarray) -> sparse.csr_array:
        """The second derivatives. Of the ``loose`` coordinates it has only the diagonal."""

        def of(piece: list[Part]) -> sparse.csr_array:
            return assemble(((part, second_derivatives(part, beta)) for part in piece), loose)

        hessians = on_threads(of, self._pieces)
        return sum(hessians, next(hessians))

    def minibatch(self, batch_size: int, anchor: np.ndarray, seed: int) -> Density:
        """An unbiased estimate from a fresh batch of rows at every call.

        The batch estimates only the change from ``anchor``, where all the rows are taken once.
        Near the mode, that removes nearly all of the noise.
        """
        rng, factor = np.random.default_rng([seed, 1]), self.n_rows / batch_size
        value, gradient = self.at(anchor)

        def estimate(beta: np.ndarray) -> tuple[float, np.ndarray]:
            batch = np.sort(rng.choice(self.n_rows, batch_size, replace=False, shuffle=False))
            values, gradients = self._of_batch(np.stack([beta, anchor]), batch)
            change = factor * (gradients[0] - gradients[1])
            return value + factor * (values[0] - values[1]), gradient + change

        return Density.from_python(estimate, self.size)

    def _of_batch(self, betas: np.ndarray, batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return compile_parts([self._part(batch)], self.size).at(betas)


def add_up(results: Iterable[tuple[Any, np.ndarray]]) -> tuple[float, np.ndarray]:
    """The totals of (value, gradient) pairs."""
    values, gradients = zip(*results, strict=True)
    return float(sum(values)), sum(gradients[1:], gradients[0])
