"""The sandwich covariance, which stays right when the family's variance is wrong.

Reference: H. White, *Maximum likelihood estimation of misspecified models* (1982).
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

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

FEW_CLUSTERS = 30
"""With fewer, clustered errors are noisy and too small: Cameron and Miller (2015), section VI."""

_STEP = 1e-6  # of a forward difference in a linear predictor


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

    def curvatures(self) -> dict[tuple[str, str], np.ndarray]:
        """Each row's negative second derivatives, by pair of ``linear``."""
        scores, curvatures = self.scores(), dict[tuple[str, str], np.ndarray]()
        for name, x in self.linear.items():
            moved = replace(self, linear=self.linear | {name: x + _STEP}).scores()
            curvatures |= {(name, other): (scores[other] - moved[other]) / _STEP for other in moved}
        return curvatures


def sandwich_covariance(
    estimate: Estimate, bread: Values, clusters: np.ndarray | None = None
) -> np.ndarray:
    """Bᵀ (Σ s sᵀ) B, where s is the score of a row or a cluster. This is R's HC0, with
    its factor G/(G − 1) for G clusters.

    A row with a count weight stands for that many rows.

    Args:
        bread: B, some columns of the posterior covariance. For each variable of ``spec.dims``,
            its covariance (..., quantity) with the quantities of interest; for a constant, that
            on its link scale.
        clusters: Each row's cluster, numbered from 0.
    """
    rows = estimate.rows
    scores, repeats = estimate.scores(), estimate.repeats()
    count = next(iter(bread.values())).shape[-1]
    covariance = np.zeros((count, count))
    totals = np.zeros((0 if clusters is None else clusters.max() + 1, count))
    for run in runs(len(rows), max(BLOCK_VALUES // count, count)):
        changes = _changes(estimate, bread, run)
        influence = np.zeros((run.stop - run.start, count))
        for name, score in scores.items():
            influence += score[run, None] * changes[name]
        if clusters is None:
            covariance += (influence.T * repeats[run]) @ influence
        else:
            present, local = np.unique(clusters[run], return_inverse=True)
            members = sp.csr_array((repeats[run], (local, np.arange(len(local)))))
            totals[present] += members @ influence
    if clusters is None:
        return covariance
    if (used := count_clusters(rows, clusters)) < 2:
        raise ValueError("robust= leaves one cluster in the rows to fit. It needs many.")
    return covariance + totals.T @ totals * (used / (used - 1))


def tested_curvature(estimate: Estimate, bread: Values) -> np.ndarray:
    """BᵀHB for white quantities, where H is the likelihood's negative Hessian.

    A row of leverage h counts only by 1 − h²: alone in its level, it has no residual to test the
    model's variance with.
    """
    curvatures, repeats = estimate.curvatures(), estimate.repeats()
    count = next(iter(bread.values())).shape[-1]
    total = np.zeros((count, count))
    for run in runs(len(repeats), max(BLOCK_VALUES // count, count)):
        changes = _changes(estimate, bread, run)
        bent = {a: sum(curvatures[a, b][run, None] * changes[b] for b in changes) for a in changes}
        leverage = sum(np.einsum("ij,ij->i", changes[name], bent[name]) for name in changes)
        shares = repeats[run] * (1 - np.clip(leverage, 0, 1) ** 2)
        for name, change in changes.items():
            total += (change.T * shares) @ bent[name]
    return total


def _changes(estimate: Estimate, bread: Values, run: slice) -> dict[str, np.ndarray]:
    """How each of ``estimate.linear`` moves with the quantities: (row, quantity)."""
    spec, rows = estimate.spec, estimate.rows
    changes = {name: linear_change(spec, rows, bread, name, run) for name in spec.predictors}
    shape = changes["mean"].shape
    return changes | {name: np.broadcast_to(bread[name], shape) for name in spec.constants}


def count_clusters(rows: Rows, clusters: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(clusters[rows.informative()])))


def evidence(
    spec: ModelSpec,
    rows: Rows,
    clusters: np.ndarray | None,
    at_mode: Values,
    moved: Values,
    step: float,
) -> tuple[np.ndarray, np.ndarray]:
    """With the first three arguments given, a :data:`pyrocount.glm.robust.Evidence`."""
    at_mode, moved = ({name: x.T for name, x in own.items()} for own in (at_mode, moved))
    before, after = at_mode | linked(spec, at_mode), moved | linked(spec, moved)
    bread = {name: (after[name] - before[name]) / step for name in before}
    estimate = Estimate.at(spec, rows, at_mode)
    return sandwich_covariance(estimate, bread, clusters), tested_curvature(estimate, bread)


def cluster_problems(spec: ModelSpec, rows: Rows, clusters: np.ndarray) -> list[str]:
    """Whether the clusters are too few to estimate the errors from."""
    coefficients = sum(p.design.n_columns + p.design.intercept for p in spec.predictors.values())
    if (count := count_clusters(rows, clusters)) >= max(FEW_CLUSTERS, coefficients + 1):
        return []
    return [
        f"robust= has only {count:,} clusters for {coefficients:,} coefficients, so its intervals "
        f"may be far too narrow. It needs {FEW_CLUSTERS} or more, and more than there are "
        "coefficients. Make the clusters a group in the formula instead, such as (1|name)."
    ]
