"""The posterior predictive cdf and its quantiles, without simulation.

A row's predictive distribution is a mixture over the draws. Its mass at zero is averaged over all
of them. A cdf costs far more, so the part above zero is averaged over *nodes*: the middle draws of
strata of the row's rate, which narrow towards both ends. A row whose estimated error is too large
gets more nodes.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pyrocount.families import Family
from pyrocount.models import Outcome
from pyrocount.results.blocks import progress_bar, runs
from pyrocount.results.sweep import Sweep, column, log_prob_zero

RELATIVE_ERROR, ABSOLUTE_ERROR = 0.02, 0.002
"""The standard error allowed in a probability: a share of the smaller tail, and a ceiling."""

FAR_TAIL = 1e-7
"""Beyond this, a cdf has too few digits left to resolve a tail."""

_FIRST_NODES, _GROWTH = 32, 4  # fewer leave the estimate of the error too much to chance
_CHUNK_NODES = 2**18
_MOST_STEPS = 200
_CERTAIN = 5  # standard errors
_LARGEST_LOG_RATE = 300  # its square is still a number


@dataclass
class Nodes:
    """A mixture for each row, given that the outcome is positive. Arrays are (row, node).

    Attributes:
        sizes: How many draws each node stands for.
        zero: Each node's mass at zero.
        numbers: The parameters that are the same for all.
    """

    family: Family
    sizes: np.ndarray
    log_rate: np.ndarray
    zero: np.ndarray
    arrays: dict[str, np.ndarray]
    numbers: dict[str, Tensor | int]

    @classmethod
    def of(cls, sweep: Sweep, count: int) -> Nodes:
        edges = np.arange(len(sweep.samples) + 1)
        if count < edges[-1]:
            spread = (1 - np.cos(np.linspace(0, np.pi, count + 1))) / 2
            edges = np.unique(np.rint(edges[-1] * spread).astype(int))
        ranks = (edges[:-1] + edges[1:]) // 2
        names: list[str] = []
        numbers = {}

        def gather(block: Outcome, run: slice) -> list[np.ndarray]:
            chosen = _ranked(block.log_rate.numpy(), ranks)
            varying = {k: x for k, x in block.parameters.items() if np.ndim(x)}
            if run.start == 0:
                names.extend(varying)
                numbers.update({k: x for k, x in block.parameters.items() if k not in varying})
            full = [x.expand_as(block.log_rate) for x in (block.log_rate, *varying.values())]
            return [np.take_along_axis(x.numpy(), chosen, 1) for x in full]

        log_rate, *others = sweep.collect(gather)
        arrays = dict(zip(names, others, strict=True))
        nodes = cls(sweep.spec.family, np.diff(edges), log_rate, np.empty(0), arrays, numbers)
        nodes.zero = np.exp(log_prob_zero(nodes.outcome))
        return nodes

    def __getitem__(self, key: np.ndarray | tuple) -> Nodes:
        arrays = {name: x[key] for name, x in self.arrays.items()}
        return replace(self, log_rate=self.log_rate[key], zero=self.zero[key], arrays=arrays)

    @property
    def outcome(self) -> Outcome:
        parameters = {name: torch.from_numpy(x) for name, x in self.arrays.items()} | self.numbers
        return Outcome(self.family, torch.from_numpy(self.log_rate), parameters, None, None)

    def cdf(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The cdf at y > 0, the mass or density there, and the cdf's standard error."""
        distribution, positive = self.outcome.distribution, 1 - self.zero
        below = distribution.cdf(column(y)).numpy() - self.zero
        density = np.exp(distribution.log_prob(column(y)).numpy())
        total = (positive * self.sizes).sum(1)
        cdf = (below * self.sizes).sum(1) / total
        error = _error(below - cdf[:, None] * positive, self.sizes)
        return cdf, (density * self.sizes).sum(1) / total, error / total

    def middle_quantile(self, level: np.ndarray) -> np.ndarray:
        middle = self[:, [len(self.sizes) // 2]]
        q = middle.zero + level[:, None] * (1 - middle.zero)
        return middle.outcome.distribution.icdf(torch.from_numpy(q)).numpy()[:, 0]

    def quantile(self, level: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the cdf reaches ``level``, and the error of the cdf there.

        Newton's method in log y, from the given y, kept within a bracket.
        """
        y = np.clip(y, 1.0 if self.family.is_count else 1e-300, 1e300)
        result, error = y.copy(), np.zeros(len(y))
        active, low, high = np.arange(len(y)), np.zeros(len(y)), np.full(len(y), np.inf)
        for step in range(_MOST_STEPS):
            cdf, density, error[active] = self[active].cdf(y)
            miss = level - cdf
            low, high = np.where(miss > 0, y, low), np.where(miss > 0, high, y)
            reach = 1.5 ** min(step, 12)
            new = y * np.exp(np.clip(np.nan_to_num(miss / (y * density)), -reach, reach))
            stray = (new < low) | (new > high) | ((step > 8 and step % 2 == 1) & (high < np.inf))
            new = np.where(stray, np.where(low > 0, np.sqrt(low) * np.sqrt(high), high / 2), new)
            done = (high - low <= 1e-13 * low) | (new > 1e300) | (new < 1e-300)
            if self.family.is_count:
                # The mass at y tells whether y − 1 falls short. A count that the cdf's error
                # cannot change has none.
                margin = np.minimum(-miss, np.where(y > 1, miss + density, np.inf))
                error[active] *= margin < _CERTAIN * error[active]
                done |= (margin >= 0) | (high - low <= 1)
                result[active], new = high, np.clip(np.ceil(new), low + 1, high - 1)
            else:
                done |= ~stray & (abs(miss) < 3e-3 * np.minimum(level, 1 - level))  # then squared
                result[active] = new
            active, y, low, high, level = (x[~done] for x in (active, new, low, high, level))
            if not len(active):
                break
        return result, error


def _error(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The standard error of Σ size × value, each value standing for its stratum.

    A trend cancels about the middle draw. Second differences show what is left: noise, of which
    they have six times the variance, and curvature, of which the midpoint rule misses a 24th.
    """
    if sizes.max() == 1:
        return np.zeros(len(values))
    bends = np.diff(values, 2, axis=1)[:, np.arange(-1, len(sizes) - 1).clip(0, len(sizes) - 3)]
    noise = (bends * bends * (sizes * (sizes - 1))).sum(1) / 6
    return np.sqrt(noise + ((abs(bends) * (sizes - 1)).sum(1) / 24) ** 2)


def _ranked(values: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """``values.argsort(1)[:, ranks]``, by a plain sort with the position in the last bits."""
    mask = (1 << values.shape[1].bit_length()) - 1
    keys = values.view(np.int64) & ~mask
    keys |= np.arange(values.shape[1])
    keys.view(np.float64).sort(1)
    return keys[:, ranks] & mask


def _refine(
    sweep: Sweep,
    pending: np.ndarray,
    attempt: Callable[[Nodes, np.ndarray], np.ndarray],
    label: str,
) -> None:
    """Call ``attempt(nodes, positions)`` with ever more nodes, for the rows that it calls rough."""
    count, draws = _FIRST_NODES, len(sweep.samples)
    with progress_bar(label, len(pending)) as bar, np.errstate(all="ignore"):
        while len(pending):
            count, rough = min(count, draws), []
            for run in runs(len(pending), max(1, _CHUNK_NODES // count)):
                positions = pending[run]
                nodes = Nodes.of(sweep.take(positions), count)
                _require_representable(nodes, sweep, positions)
                rough.append(positions[attempt(nodes, positions)])
                bar.update(len(positions) - len(rough[-1]))
            if count == draws:
                return
            count, pending = count * _GROWTH, np.concatenate(rough)


def _require_representable(nodes: Nodes, sweep: Sweep, positions: np.ndarray) -> None:
    if len(wild := np.flatnonzero(abs(nodes.log_rate).max(1) > _LARGEST_LOG_RATE)):
        row, log_rate = positions[wild[0]], max(nodes.log_rate[wild[0]], key=abs)
        label = row if sweep.rows.index is None else sweep.rows.index[row]
        raise ValueError(
            f"The predicted rate of row {label} reaches exp({log_rate:.0f}), so its predictors "
            "lie far outside the training data's. Check their units."
        )


def _allowed(cdf: np.ndarray | float) -> np.ndarray:
    tail = np.maximum(np.minimum(cdf, 1 - cdf), FAR_TAIL)
    return np.minimum(RELATIVE_ERROR * tail, ABSOLUTE_ERROR)


def quantiles(sweep: Sweep, zero: np.ndarray, levels: tuple[float, ...]) -> np.ndarray:
    """Quantiles (level, row) of a new outcome, given each row's probability of zero."""
    unsettled = zero < np.array(levels)[:, None]
    result = np.where(unsettled, np.nan, 0.0)

    def attempt(nodes: Nodes, positions: np.ndarray) -> np.ndarray:
        which, local = np.nonzero(unsettled[:, positions])
        nodes, rows, q = nodes[local], positions[local], np.take(levels, which)
        level, start = (q - zero[rows]) / (1 - zero[rows]), result[which, rows]
        start = nodes.middle_quantile(level) if np.isnan(start).any() else start
        result[which, rows], error = nodes.quantile(level, start)
        unsettled[which, rows] = ~((1 - zero[rows]) * error <= _allowed(q))
        return unsettled[:, positions].max(0)

    _refine(sweep, np.flatnonzero(unsettled.any(0)), attempt, "Intervals")
    return result


def randomised_cdf(sweep: Sweep, zero: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """P(Y < y) + uniform · P(Y = y), given each row's probability of zero."""
    result = uniform * zero

    def attempt(nodes: Nodes, rows: np.ndarray) -> np.ndarray:
        cdf, mass, error = nodes.cdf(sweep.y[rows])
        if nodes.family.is_count:
            cdf -= (1 - uniform[rows]) * mass
        result[rows] = zero[rows] + (1 - zero[rows]) * np.nan_to_num(cdf)
        return (1 - zero[rows]) * error > _allowed(result[rows])

    _refine(sweep, np.flatnonzero(sweep.y > 0), attempt, "Residuals")
    return result
