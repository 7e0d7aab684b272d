"""A GLM's log likelihood as a function of one vector β, with its gradient and Hessian.

β holds, for each of the family's parameters, an intercept on the link scale and then the terms'
coefficients. The intercept applies where the fixed columns equal ``shifts``.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from pyrocount.design.gram import cuts, numeric_columns
from pyrocount.families import SMALL_COUNTS
from pyrocount.glm.bounds import CENSORING, bounded
from pyrocount.glm.likelihood.parts import Part, Slot, information_of
from pyrocount.glm.likelihood.row_loop import compile_parts
from pyrocount.glm.rows import Rows
from pyrocount.glm.spec import ModelSpec
from pyrocount.inference.density import Density
from pyrocount.kernels.threads import on_threads


class Likelihood:
    """The training rows, laid out for speed.

    Args:
        shifts: By parameter, about where its numeric fixed columns lie.

    Attributes:
        starts: By parameter, the position of its intercept in β.
        numeric_columns: The most that any parameter has.
    """

    def __init__(self, spec: ModelSpec, rows: Rows, shifts: Mapping[str, np.ndarray]) -> None:
        assert rows.y is not None
        self._spec, self._rows, self._y = spec, replace(rows, index=None), rows.y
        self._small = spec.family.is_count and bool(rows.y.max() <= SMALL_COUNTS)
        live = rows.informative()
        self._live = None if live.all() else np.flatnonzero(live)
        self.n_rows, self.size, self.shifts = int(np.count_nonzero(live)), 0, shifts
        self.starts: dict[str, int] = {}
        for name in spec.family.all_parameters:
            terms = spec.predictors[name].terms if name in spec.predictors else ()
            self.starts[name], self.size = self.size, self.size + 1 + sum(t.size for t in terms)
        self.numeric_columns = max(
            sum(len(numeric_columns(matrix)) for matrix in predictor.matrices.values())
            for predictor in rows.predictors.values()
        )

    def _part(self, positions: np.ndarray) -> Part:
        """A copy of these rows, with exposure and weights in the offsets where possible.

        The positions count only the informative rows.
        """
        positions = positions if self._live is None else self._live[positions]
        spec, columns, y = self._spec, self._rows.columns, self._y[positions]
        # With zeros and censored rows together, the kernel skips the other cases for whole runs.
        case = (y > 0).astype(np.int8)
        for k, name in enumerate(CENSORING):
            if name in columns:
                case[y == columns[name][positions]] = 2 + k
        rows = self._rows.take(positions[case.argsort(kind="stable")])
        family = bounded(spec.family, columns)

        log_exposure = None if rows.exposure is None else np.log(rows.exposure)
        repeats = rows.weights if family.weights_repeat else None
        log_weights = (
            None if rows.weights is None or family.weights_repeat else np.log(rows.weights)
        )
        in_formula = not spec.fixed.keys() >= set(family.unit_parameters)
        offsets = family.shifts(spec.fixed, None if in_formula else log_exposure, log_weights)

        slots = []
        for name, start in self.starts.items():
            matrix, offset = None, offsets.get(name)
            if (predictor := rows.predictors.get(name)) is not None:
                if predictor.offset is not None:
                    offset = predictor.offset + (0 if offset is None else offset)
                if width := predictor.matrix.shape[1]:
                    shift = np.pad(self.shifts[name], (0, width - len(self.shifts[name])))
                    matrix = predictor.matrix.centered(shift, overwrite=True)[0]
            varies = name == "mean" or matrix is not None or offset is not None
            slots.append(Slot(start, name not in spec.fixed, varies, matrix, offset))
        bounds = [rows.columns.get(name) for name in family.bounds]
        data = rows.y, repeats, log_exposure if in_formula else None, *bounds
        return Part(family, slots, data, "all", self._small)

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

    def information(self, beta: np.ndarray, limit: int, concave: bool = False) -> sparse.csr_array:
        """The negative Hessian. Of more than ``limit`` numeric columns, it has the diagonal.

        Args:
            concave: Leave out what could make it indefinite: the products of two parameters, and
                the rows whose log likelihood curves upwards.
        """

        def of(piece: list[Part]) -> sparse.csr_array:
            seconds = ((part, part.second_derivatives(beta)) for part in piece)
            return information_of(seconds, self.size, limit, concave)

        matrices = on_threads(of, self._pieces)
        return sum(matrices, next(matrices))

    def pearson(self, beta: np.ndarray) -> float:
        """Σ w(y − μ)²/μ, for the quasi-Poisson."""

        def of(piece: list[Part]) -> float:
            (part,) = piece
            (mean, dispersion), y = part.slots, part.data[0]
            mu = np.exp(mean.linear(len(part))(beta))
            weights = 1.0 if dispersion.offset is None else np.exp(-dispersion.offset)
            return float(np.sum(weights * np.where(y > 0, (y - mu) ** 2 / (mu + (y == 0)), mu)))

        return sum(on_threads(of, self._pieces))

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
