"""The sandwich covariance, which stays right when the family's variance is wrong.

Reference: H. White, *Maximum likelihood estimation of misspecified models* (1982).
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from pyrocount.glm import ModelSpec, Outcome, Rows
from pyrocount.glm.outcome import assemble
from pyrocount.results.blocks import BLOCK_VALUES, runs
from pyrocount.results.sweep import Samples, Sweep

Values = Mapping[str, np.ndarray]
"""Posterior variables by name, each with a last axis of the same length."""


def linked(spec: ModelSpec, values: Values) -> dict[str, np.ndarray]:
    """The parameters that are learned as one value, on their link scales."""
    links = {name: spec.family.parameters[name].link for name in spec.constants}
    return {name: link(torch.tensor(values[name])).numpy() for name, link in links.items()}


def linear_predictor(
    spec: ModelSpec, rows: Rows, values: Values, name: str, run: slice | None = None
) -> np.ndarray:
    """One predictor, with its offset, as (row, last axis of ``values``)."""
    count = next(iter(values.values())).shape[-1]
    sweep = Sweep.of(spec, rows, Samples(dict(values), np.arange(count)[None]))
    return sweep.linear(name, run or slice(0, len(rows)))


def linear_change(
    spec: ModelSpec, rows: Rows, changes: Values, name: str, run: slice | None = None
) -> np.ndarray:
    """How much these changes of the variables move a predictor."""
    total, offset = linear_predictor(spec, rows, changes, name, run), rows.predictors[name].offset
    if offset is not None:
        total -= offset[run or slice(None), None]
    return total


@dataclass(frozen=True)
class Estimate:
    """A model at one point, on rows whose outcomes are known.

    Attributes:
        linear: Each predictor, by row; and each of ``spec.constants``, on its link scale.
    """

    spec: ModelSpec
    rows: Rows
    linear: dict[str, np.ndarray]

    @classmethod
    def at(cls, spec: ModelSpec, rows: Rows, values: Values) -> Estimate:
        """From one value of each variable, or a few draws, whose rates are then averaged."""
        linear = {name: x.mean(-1, keepdims=True) for name, x in linked(spec, values).items()}
        for name in spec.predictors:
            draws = linear_predictor(spec, rows, values, name)
            center = draws.mean(1)
            if name == "mean":  # the mean of a sparse level's log rate is far below its log mean
                draws -= center[:, None]
                center += np.log(np.exp(draws, out=draws).mean(1))
            linear[name] = center
        return cls(spec, rows, linear)

    @property
    def y(self) -> Tensor:
        return torch.from_numpy(self.rows.y)

    def outcome(self, **others: np.ndarray | Tensor) -> Outcome:
        """The rows' distribution, with ``others`` in place of some of ``linear``."""
        linear = {name: torch.as_tensor(x) for name, x in (self.linear | others).items()}
        return assemble(self.spec, linear, self.rows.tensors(slice(None)), self.rows.any_unexposed)

    def repeats(self) -> np.ndarray:
        """How many rows each row stands for."""
        weights = self.outcome().weights
        return np.ones(len(self.rows)) if weights is None else weights.numpy()

    def scores(self) -> dict[str, np.ndarray]:
        """The slope of each row's log likelihood in each of ``linear``."""
        with torch.inference_mode(False), torch.enable_grad():
            leaves = {
                name: torch.tensor(np.broadcast_to(x, len(self.rows)), requires_grad=True)
                for name, x in self.linear.items()
            }
            total = self.outcome(**leaves).distribution.log_prob(self.y).sum()
            slopes = torch.autograd.grad(total, list(leaves.values()))
        return {name: slope.numpy() for name, slope in zip(leaves, slopes, strict=True)}


def sandwich_covariance(
    estimate: Estimate, bread: Values, clusters: np.ndarray | None = None
) -> np.ndarray:
    """Bᵀ (Σ s sᵀ) B, where s is the score of a row or a cluster. This is R's HC0.

    A row with a count weight stands for that many rows.

    Args:
        bread: B, some columns of the posterior covariance. For each variable of ``spec.dims``,
            its covariance (..., quantity) with the quantities of interest; for a constant, that
            on its link scale.
        clusters: Each row's cluster, numbered from 0.
    """
    spec, rows = estimate.spec, estimate.rows
    scores, repeats = estimate.scores(), estimate.repeats()
    count = next(iter(bread.values())).shape[-1]
    covariance = np.zeros((count, count))
    totals = np.zeros((0 if clusters is None else clusters.max() + 1, count))
    for run in runs(len(rows), max(BLOCK_VALUES // count, count)):
        influence = np.zeros((run.stop - run.start, count))
        for name, score in scores.items():
            is_constant = name in spec.constants
            change = bread[name] if is_constant else linear_change(spec, rows, bread, name, run)
            influence += score[run, None] * change
        if clusters is None:
            covariance += (influence.T * repeats[run]) @ influence
        else:
            present, local = np.unique(clusters[run], return_inverse=True)
            members = sp.csr_array((repeats[run], (local, np.arange(len(local)))))
            totals[present] += members @ influence
    return covariance + totals.T @ totals
