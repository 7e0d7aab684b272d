"""The outcome's distribution for every row and draw, one (row, draw) block at a time."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from pyrocount.design.checks import check_whole
from pyrocount.models import ModelSpec, Names, Outcome, Rows
from pyrocount.models.outcome import assemble
from pyrocount.results.blocks import check_size, map_blocks

T = TypeVar("T")


@dataclass(frozen=True)
class Samples:
    """Posterior draws with the chains pooled along the last axis.

    Attributes:
        positions: Shape (chain, draw): where each draw lies among all those of the fit.
    """

    values: dict[str, np.ndarray]
    positions: np.ndarray

    @classmethod
    def of(cls, spec: ModelSpec, posterior: xr.Dataset) -> Samples:
        shape = posterior.sizes["chain"], posterior.sizes["draw"]
        positions = np.arange(shape[0] * shape[1]).reshape(shape)
        values = {name: posterior[name].values for name in spec.dims}
        pooled = {name: x.reshape(positions.size, *x.shape[2:]).T for name, x in values.items()}
        return cls({name: np.array(x, order="C") for name, x in pooled.items()}, positions)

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
        chosen = np.arange(num_draws) * len(self) // num_draws
        values = {name: x.take(chosen, -1) for name, x in self.values.items()}
        return Samples(values, chosen.reshape(chains, -1))


def generator(seed: int, *purpose: Any) -> np.random.Generator:
    """A random stream of its own for each purpose."""
    key = int.from_bytes(hashlib.sha256(ascii(purpose).encode()).digest()[:16])
    return np.random.Generator(np.random.SFC64([seed, key]))


@dataclass(frozen=True)
class Sweep:
    """Rows and draws, whose product is never held.

    Attributes:
        new_effects: By variable, the effects (level, draw) of the levels unseen in training.
    """

    spec: ModelSpec
    rows: Rows
    samples: Samples
    seed: int
    new_effects: dict[str, np.ndarray]

    @classmethod
    def of(cls, spec: ModelSpec, rows: Rows, samples: Samples, seed: int = 0) -> Sweep:
        check_whole("seed", seed, 0)
        effects = {}
        for predictor, design in rows.designs.items():
            names = Names.of(predictor)
            for group, index in design.groups.items():
                name = names.effect(group)
                if new := index.levels[len(design.spec.groups[group]) :]:
                    advice = 'Pass fewer rows at a time, or group_effects="zero".'
                    check_size(f"new levels of {group!r}", len(new), len(samples), advice)
                    effects[name] = np.empty((len(new), len(samples)))
                    for level, out in zip(new, effects[name], strict=True):
                        generator(seed, name, level).standard_normal(out=out)
                    effects[name] *= samples.values[names.sd(group)]
        return cls(spec, rows, samples, seed, effects)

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

    def for_means(self) -> Sweep:
        """The same rates and gates at less cost, with the exposure as an offset and no weights."""
        rows, mean = self.rows, self.rows.designs["mean"]
        if rows.exposure is not None:
            with np.errstate(divide="ignore"):
                offset = np.log(rows.exposure) + (0 if mean.offset is None else mean.offset)
            mean = mean._replace(offset=offset)
        return replace(self, rows=Rows(rows.designs | {"mean": mean}, index=rows.index))

    def stream(
        self, function: Callable[[Outcome, slice], T], label: str | None = None
    ) -> Iterator[tuple[slice, T]]:
        """Each run of rows, with the function of its block. ``label`` names a progress bar."""
        return map_blocks(
            lambda run: function(self._block(run), run), len(self), len(self.samples), label
        )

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
        return block.log_likelihood(column(self.y[run])).numpy()

    def simulate(self, block: Outcome, run: slice) -> np.ndarray:
        """One new outcome for each row and draw."""
        distribution: Any = block.distribution
        return distribution.sample(rng=generator(self.seed, "outcome", run.start)).numpy()

    def _block(self, run: slice) -> Outcome:
        rows, values = self.rows, self.samples.values
        linear = {name: torch.from_numpy(self._linear(name, run)) for name in rows.designs}
        constants = {name: torch.from_numpy(values[name]) for name in self.spec.constants}
        exposure, weights = (
            None if x is None else column(x[run]) for x in (rows.exposure, rows.weights)
        )
        any_unexposed = exposure is not None and not exposure.all()
        return assemble(self.spec, linear, constants, exposure, weights, any_unexposed)

    def _linear(self, predictor: str, run: slice) -> np.ndarray:
        design, names, values = (
            self.rows.designs[predictor],
            Names.of(predictor),
            self.samples.values,
        )
        coef = values.get(names.coef, np.empty((0, len(self.samples))))
        total = design.matrix.matmul_draws(coef.T, run.start, run.stop)
        if design.spec.intercept:
            total += values[names.intercept]
        if design.offset is not None:
            total += design.offset[run, None]
        for group, index in design.groups.items():
            name, codes = names.effect(group), index.codes[run]
            effects = values[name].take(codes, 0, mode="clip")
            if (new := codes >= len(values[name])).any():
                effects[new] = self.new_effects[name][codes[new] - len(values[name])]
            total += effects
        return total


def column(values: np.ndarray) -> Tensor:
    """One value per row, to broadcast over the draws."""
    return torch.from_numpy(values[:, None])


def rates(block: Outcome) -> np.ndarray:
    """The means; with a gate, those of the count part. NumPy's exp is twice as fast as torch's."""
    with np.errstate(over="ignore"):
        return np.exp(block.log_rate.numpy())


def gated(block: Outcome, values: np.ndarray) -> np.ndarray:
    """Multiply by 1 − gate, in place."""
    if "gate_logits" in block.parameters:
        values *= (-block.parameters["gate_logits"]).sigmoid().numpy()
    return values


def gates(block: Outcome) -> np.ndarray:
    """The probability of a structural zero; 0 in a family that has none."""
    logits = block.parameters.get("gate_logits")
    return np.broadcast_to(0.0 if logits is None else logits.sigmoid(), block.log_rate.shape)


def means(block: Outcome) -> np.ndarray:
    return gated(block, rates(block))


def log_prob_zero(block: Outcome) -> np.ndarray:
    if block.family.outcome != "positive":
        return block.distribution.log_prob(block.log_rate.new_zeros(())).numpy()
    return np.where(block.log_rate.numpy() == -np.inf, 0.0, -np.inf)
