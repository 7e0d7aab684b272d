"""The outcome's distribution for every row and draw, one (row, draw) block at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
import xarray as xr
from torch import Tensor

from pyrocount.design.checks import check_whole
from pyrocount.glm import ModelSpec, Outcome, Rows
from pyrocount.glm.outcome import assemble
from pyrocount.kernels.streams import derive_seed, generator
from pyrocount.results import unseen
from pyrocount.results.blocks import map_blocks
from pyrocount.results.randomness import even_normals, row_names

T = TypeVar("T")
Shifts = Mapping[str, np.ndarray]
"""By predictor: what to add to it."""

_LEAST_WIDTH = 256  # a row of few draws may still get a cdf at so many counts


@dataclass(frozen=True)
class Samples:
    """Posterior draws with the chains pooled along the last axis.

    Attributes:
        positions: Shape (chain, draw): where each draw lies among all those of the fit.
        key: Tells this fit from any other, so that their simulations are independent.
    """

    values: dict[str, np.ndarray]
    positions: np.ndarray
    key: int = 0

    @classmethod
    def of(cls, spec: ModelSpec, posterior: xr.Dataset) -> Samples:
        shape = posterior.sizes["chain"], posterior.sizes["draw"]
        positions = np.arange(shape[0] * shape[1]).reshape(shape)
        values = {name: posterior[name].values for name in spec.dims}
        pooled = {name: x.reshape(positions.size, *x.shape[2:]).T for name, x in values.items()}
        key = derive_seed(0, *(x[..., [0, -1]] for x in pooled.values()))
        return cls({name: np.array(x, order="C") for name, x in pooled.items()}, positions, key)

    def __len__(self) -> int:
        return self.positions.size

    def thinned(self, num_draws: int | None) -> Samples:
        """Evenly spaced draws: as many from each chain if that divides, else as one chain."""
        if num_draws is None:
            return self
        check_whole("num_draws", num_draws, 1)
        if num_draws > len(self):
            raise ValueError(
                f"num_draws is {num_draws:,}, but the fit has only {len(self):,} draws. "
                "Ask for fewer, or fit with more."
            )
        chains = len(self.positions) if num_draws % len(self.positions) == 0 else 1
        return self.take((np.arange(num_draws) * len(self) // num_draws).reshape(chains, -1))

    def take(self, chosen: np.ndarray) -> Samples:
        """The draws at these positions (chain, draw)."""
        values = {name: x.take(chosen.ravel(), -1) for name, x in self.values.items()}
        return Samples(values, self.positions.ravel()[chosen], self.key)

    def centre(self, spec: ModelSpec) -> Samples:
        """As one draw: each linear predictor's mean, and the other parameters' medians."""
        values = {name: x.mean(-1, keepdims=True) for name, x in self.values.items()}
        values |= {name: np.median(self.values[name], keepdims=True) for name in spec.constants}
        return Samples(values, self.positions[:1, :1], self.key)


@dataclass(frozen=True)
class Sweep:
    """Rows and draws, whose product is never held.

    All unseen groups share one evenly spread set of effects. That is right for each row alone, and
    free of the seed; where rows are taken together, call :meth:`jointly`.

    Attributes:
        key: What the random streams start from: the seed and the fit.
    """

    spec: ModelSpec
    rows: Rows
    samples: Samples
    key: int

    @classmethod
    def of(cls, spec: ModelSpec, rows: Rows, samples: Samples, seed: int = 0) -> Sweep:
        check_whole("seed", seed, 0)
        return cls(spec, rows, samples, derive_seed(seed, samples.key))

    def jointly(self) -> Sweep:
        """With effects of its own for each unseen group, the same in every call."""
        values, positions = self.samples.values, self.samples.positions.ravel()
        drawn = unseen.draw(self.rows, values, positions, self.key)
        return replace(self, samples=replace(self.samples, values={**values, **drawn}))

    def keyed_by_rows(self, data: Any) -> Sweep:
        """With random streams that a call on other rows does not share. It follows ``jointly``."""
        names = row_names(len(self), self.rows.index, data, self.spec.columns)
        return replace(self, key=derive_seed(self.key, self.row_hashes(), self.weights, names))

    def row_hashes(self) -> np.ndarray:
        """Equal for rows with equal predictors and exposure. Single precision hides rounding."""
        first = replace(self, samples=self.samples.thinned(1))
        columns = {
            name: first.linear(name, slice(0, len(self)))[:, 0] for name in self.rows.predictors
        }
        table = pd.DataFrame(columns | {"exposure": self.rows.exposure}, dtype=np.float32)
        return pd.util.hash_pandas_object(table, index=False).to_numpy()

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def y(self) -> np.ndarray:
        assert self.rows.y is not None
        return self.rows.y

    @property
    def weights(self) -> np.ndarray:
        """How much each row counts in a total: its weight, and nothing at exposure 0."""
        return self.rows.informative() * (1.0 if self.rows.weights is None else self.rows.weights)

    def take(self, positions: np.ndarray) -> Sweep:
        return replace(self, rows=self.rows.take(positions))

    def stream(
        self, function: Callable[[Outcome, slice], T], label: str | None = None
    ) -> Iterator[tuple[slice, T]]:
        """Each run of rows, with the function of its block. ``label`` names a progress bar."""
        width = max(len(self.samples), _LEAST_WIDTH)
        return map_blocks(lambda run: function(self.block(run), run), len(self), width, label)

    def collect(
        self, function: Callable[[Outcome, slice], Sequence[np.ndarray]], label: str | None = None
    ) -> list[np.ndarray]:
        """The function's arrays, whose first axis is the row, for all the rows."""
        outputs: dict[int, np.ndarray] = {}

        def store(block: Outcome, run: slice) -> None:
            for i, part in enumerate(function(block, run)):
                if i not in outputs:  # of two threads that get here, the first wins
                    outputs.setdefault(i, np.empty((len(self), *part.shape[1:])))
                outputs[i][run] = part

        for _ in self.stream(store, label):
            pass
        return list(outputs.values())

    def log_likelihood(self, block: Outcome, run: slice) -> np.ndarray:
        if not block.family.has_density:
            raise ValueError(
                f"The {block.family.name} family has no density, so it has no log likelihood and "
                'no LOO. Compare the deviance of held-out rows by score(), or use family="nb1".'
            )
        return block.log_likelihood(column(self.y[run])).numpy()

    def simulate(self, block: Outcome, run: slice) -> np.ndarray:
        """One new outcome for each row and draw."""
        distribution: Any = block.distribution
        return distribution.sample(rng=generator(self.key, "outcome", run.start)).numpy()

    def unseen_sds(self, run: slice) -> dict[str, np.ndarray]:
        """For each predictor with unseen levels in these rows: the sd (row, draw) that they add."""
        sds: dict[str, np.ndarray] = {}
        for name, _, sd in unseen.moments(self.rows, self.samples.values, run):
            if sd.any():
                sds[name] = np.hypot(sds[name], sd) if name in sds else sd
        return sds

    def block(self, run: slice, shifts: Mapping[str, np.ndarray] | None = None) -> Outcome:
        """The outcome, with ``shifts`` added to the predictors: by default, for unseen groups."""
        if shifts is None:
            sds = self.unseen_sds(run).items()
            shifts = {name: sd * even_normals(len(self.samples), name) for name, sd in sds}
        totals = {name: self.linear(name, run) for name in self.rows.predictors}
        totals |= {name: totals[name] + shift for name, shift in shifts.items()}
        linear = {name: torch.from_numpy(x) for name, x in totals.items()}
        for name in self.spec.constants:
            link = self.spec.family.parameters[name].link
            linear[name] = link(torch.from_numpy(self.samples.values[name]))
        columns = {name: x[:, None] for name, x in self.rows.tensors(run).items()}
        any_unexposed = "exposure" in columns and not columns["exposure"].all()
        return assemble(self.spec, linear, columns, any_unexposed)

    def linear(self, parameter: str, run: slice) -> np.ndarray:
        """A linear predictor (row, draw), with the mean of what unseen levels add."""
        values = self.samples.values
        total = self.rows.predictors[parameter]({name: x.T for name, x in values.items()}, run)
        shape = run.stop - run.start, len(self.samples)
        total = total.T if total.T.shape == shape else np.broadcast_to(total, shape[::-1]).T
        total = np.require(total, requirements=["C", "W"])
        for name, mean, _ in unseen.moments(self.rows, values, run):
            if name == parameter and mean.any():
                total += mean
        return total


def column(values: np.ndarray) -> Tensor:
    """One value per row, to broadcast over the draws."""
    return torch.from_numpy(values[:, None])


def rates(block: Outcome) -> np.ndarray:
    """The means; with a gate, those of the count part. NumPy's exp is twice as fast as torch's."""
    with np.errstate(over="ignore"):
        return np.exp(block.log_rate.numpy())


def gates(block: Outcome) -> np.ndarray:
    """The gate's probability; 0 in a family that has none."""
    logits = block.linear.get("gate")
    return np.broadcast_to(0.0 if logits is None else logits.sigmoid(), block.linear["mean"].shape)


def means(block: Outcome) -> np.ndarray:
    return block.distribution.mean.contiguous().numpy()


def log_prob_zero(block: Outcome) -> np.ndarray:
    if block.family.has_zeros:
        return block.distribution.log_prob(block.linear["mean"].new_zeros(())).numpy()
    return np.where(block.log_rate.numpy() == -np.inf, 0.0, -np.inf)
