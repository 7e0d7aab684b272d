"""The posterior predictive cdf and its quantiles, without simulation.

A row's predictive distribution is a mixture over the draws. Its mass at zero is averaged over all
of them. A cdf costs far more, so the part above zero is averaged over *nodes*: the middle draws of
strata, which narrow towards both ends. At first the strata are of the row's rate. A row whose
estimated error is too large gets more nodes, in strata along the slope of its cdf in all the
parameters.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.special import gammaincinv
from torch import Tensor

from pyrocount.families import Family
from pyrocount.glm import Outcome
from pyrocount.glm.bounds import BOUNDS
from pyrocount.results.blocks import progress_bar, runs
from pyrocount.results.sweep import Sweep, log_prob_zero

RELATIVE_ERROR, ABSOLUTE_ERROR = 0.02, 0.002
"""The standard error allowed in a probability: a share of the smaller tail, and a ceiling."""

FAR_TAIL = 1e-7
"""Beyond this, a cdf has too few digits left to resolve a tail."""

_FIRST_NODES = 32  # fewer leave the estimate of the error too much to chance
_SECOND_NODES, _GROWTH = 128, 4
_CURVE_POINTS = 60
_NUDGE = 1e-3  # of a parameter's range
_CHUNK_NODES = 2**18
_MOST_STEPS = 200
_CERTAIN = 5  # standard errors
_LARGEST_LOG_RATE = 300  # its square is still a number


@dataclass
class Nodes:
    """A mixture for each row, given that the outcome is positive. Arrays are (row, node).

    Attributes:
        sizes: How many draws each node stands for.
        arrays: The mean and the other inputs that vary, on the link scale.
        bounds: Those of a truncation that the rows have, as (row, 1).
        numbers: The parameters that are the same for all.
    """

    family: Family
    sizes: np.ndarray
    arrays: dict[str, np.ndarray]
    bounds: dict[str, np.ndarray]
    numbers: dict[str, Tensor]

    @classmethod
    def of(cls, sweep: Sweep, count: int, slopes: np.ndarray | None) -> Nodes:
        """In strata of the rate, or of the parameters' sum with the weights (row, parameter)."""
        sizes, ranks = _strata(len(sweep.samples), count)

        def gather(block: Outcome, run: slice) -> Nodes:
            linear = {k: x for k, x in block.linear.items() if k not in block.family.bounds}
            numbers = {name: x for name, x in linear.items() if not x.ndim}
            arrays = {"mean": (key := block.log_rate.numpy())}
            arrays |= {k: x.numpy() for k, x in linear.items() if k not in {*numbers, "mean"}}
            if slopes is not None:
                terms = zip(slopes[run].T, arrays.items(), strict=True)
                key = functools.reduce(
                    np.add, (b[:, None] * _straightened(block.family, *x) for b, x in terms)
                )
            chosen, rows = _ranked(key, ranks), np.arange(len(key))[:, None]
            arrays = {k: np.broadcast_to(x, key.shape)[rows, chosen] for k, x in arrays.items()}
            return cls(block.family, sizes, arrays, {}, numbers)

        parts = [part for _, part in sweep.stream(gather)]
        arrays = {k: np.concatenate([part.arrays[k] for part in parts]) for k in parts[0].arrays}
        bounds = {k: x[:, None] for k, x in sweep.rows.columns.items() if k in BOUNDS}
        return replace(parts[0], arrays=arrays, bounds=bounds)

    def __getitem__(self, rows: np.ndarray) -> Nodes:
        arrays, bounds = (
            {k: x[rows] for k, x in own.items()} for own in (self.arrays, self.bounds)
        )
        return replace(self, arrays=arrays, bounds=bounds)

    @functools.cached_property
    def outcome(self) -> Outcome:
        linear: dict[str, Any] = dict.fromkeys(self.family.bounds) | self.numbers
        linear |= {name: torch.from_numpy(x) for name, x in (self.arrays | self.bounds).items()}
        return Outcome(self.family, linear, None, None)

    @functools.cached_property
    def zero(self) -> np.ndarray:
        return np.exp(log_prob_zero(self.outcome))

    def _at(self, y: np.ndarray) -> Tensor:
        """y for every node. Were it broadcast, a loop would be compiled for each layout."""
        return torch.from_numpy(y[:, None].repeat(self.zero.shape[1], 1))

    def slopes(self, y: np.ndarray) -> np.ndarray:
        """The direction (row, parameter) in which the cdf at y falls, at the likeliest node."""
        directions = np.eye(len(self.arrays) + 1)[1:]
        likeliest = self.outcome.distribution.log_prob(self._at(y)).numpy().argmax(1)
        nudged, steps = {}, []
        for (name, x), direction in zip(self.arrays.items(), directions, strict=True):
            start = x[np.arange(len(y)), likeliest, None]
            nudged[name] = start + _NUDGE * direction * np.ptp(x, 1, keepdims=True)
            steps.append(
                (
                    _straightened(self.family, name, nudged[name])
                    - _straightened(self.family, name, start)
                ).sum(1)
            )
        nodes = replace(self, arrays=nudged)
        cdf = (nodes.outcome.distribution.cdf(nodes._at(y)).numpy() - nodes.zero) / (1 - nodes.zero)
        slopes = np.nan_to_num((cdf[:, :1] - cdf[:, 1:]) / np.transpose(steps), posinf=0, neginf=0)
        resolved = (np.minimum(cdf[:, 0], 1 - cdf[:, 0]) > FAR_TAIL) & (slopes[:, 0] != 0)
        return np.where(resolved[:, None], slopes, directions[0, 1:])

    def cdf(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The cdf at y > 0, the mass or density there, and the cdf's standard error."""
        distribution, positive, at = self.outcome.distribution, 1 - self.zero, self._at(y)
        below = distribution.cdf(at).numpy() - self.zero
        density = np.exp(distribution.log_prob(at).numpy())
        total = (positive * self.sizes).sum(1)
        cdf = (below * self.sizes).sum(1) / total
        error = _error(below - cdf[:, None] * positive, self.sizes)
        return cdf, (density * self.sizes).sum(1) / total, error / total

    def guess(self, level: np.ndarray) -> np.ndarray:
        """The quantile of a gamma with the mixture's mean and variance."""
        distribution, positive = self.outcome.distribution, (1 - self.zero) @ self.sizes
        means = distribution.mean.numpy()
        mean = means @ self.sizes / positive
        square = (distribution.variance.numpy() + means * means) @ self.sizes / positive
        shape = 1 / np.clip(square / (mean * mean) - 1, 1e-12, 10)
        y = np.nan_to_num(gammaincinv(shape, level) * mean / shape, nan=1.0)
        return y.round() if self.family.is_count else y

    def quantile(self, level: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the cdf reaches ``level``, and the error of the cdf there.

        Newton's method in log y, from the given y, kept within a bracket.
        """
        low, high = (
            np.broadcast_to(self.bounds.get(name, BOUNDS[name]), (len(y), 1))[:, 0].clip(0)
            for name in ("truncated_lower", "truncated_upper")
        )
        if self.family.is_count:
            low, high = np.floor(low), np.floor(high)
        first = low + 1 if self.family.is_count else np.nextafter(low + 1e-300, np.inf)
        y = np.clip(y, first, high.clip(max=1e300))
        result, error = y.copy(), np.zeros(len(y))
        nodes, active = self, np.arange(len(y))
        for step in range(_MOST_STEPS):
            cdf, density, error[active] = nodes.cdf(y)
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
                close = abs(miss) < np.maximum(_allowed(level), error[active])
                done |= close & ~stray  # the last step squares what is left
                result[active] = new.clip(1e-300, 1e300)
            if done.all():
                break
            active, y, low, high, level = (x[~done] for x in (active, new, low, high, level))
            nodes = nodes[~done] if done.any() else nodes
        return result, error


@functools.lru_cache
def _strata(draws: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The sizes of about ``count`` strata, and the ranks of their middle draws."""
    edges = np.arange(draws + 1)
    if count < draws:
        spread = (1 - np.cos(np.linspace(0, np.pi, count + 1))) / 2
        edges = np.unique(np.rint(draws * spread).astype(int))
    return np.diff(edges), (edges[:-1] + edges[1:]) // 2


def _straightened(family: Family, name: str, linear: np.ndarray) -> np.ndarray:
    """A parameter on a scale on which a cdf is nearly linear in it."""
    if name != family.deviance_parameter:
        return linear
    overdispersion = family.overdispersion({name: torch.from_numpy(linear)})
    return linear if overdispersion is None else overdispersion.numpy()


def _error(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The standard error of Σ size × value, each value standing for its stratum.

    A trend cancels about the middle draw. Second differences show what is left: noise, of which
    they have six times the variance, and curvature, of which the midpoint rule misses a 24th.
    """
    if sizes.max() == 1:
        return np.zeros(len(values))
    lag = max(1, len(sizes) // _CURVE_POINTS)  # or noise would pass for curvature
    noise = np.square(_bends(values, 1)) @ (sizes * (sizes - 1)) / 6
    return np.sqrt(noise + (abs(_bends(values, lag)) @ (sizes - 1) / (24 * lag**2)) ** 2)


def _bends(values: np.ndarray, lag: int) -> np.ndarray:
    """Second differences at each node; near the ends, at the nearest node that has one."""
    at = np.arange(values.shape[1]).clip(lag, values.shape[1] - 1 - lag)
    return values[:, at - lag] - 2 * values[:, at] + values[:, at + lag]


def _ranked(values: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """``values.argsort(1)[:, ranks]``, by a plain sort with the position in the last bits."""
    mask = (1 << values.shape[1].bit_length()) - 1
    keys = values.view(np.int64) & ~mask
    keys |= np.arange(values.shape[1])
    keys.view(np.float64).sort(1)
    return keys[:, ranks] & mask


def _refine(
    sweep: Sweep,
    rows: np.ndarray,
    y: np.ndarray,
    attempt: Callable[[Nodes, np.ndarray], np.ndarray],
    label: str,
) -> None:
    """Call ``attempt(nodes, tasks)`` with ever more nodes, for the tasks that it calls rough.

    A task is a position in ``rows``, and in ``y``, where the cdf is wanted once it has been tried.
    """
    pending, count, slopes = np.arange(len(rows)), _FIRST_NODES, None
    with progress_bar(label, len(rows)) as bar, np.errstate(all="ignore"):
        while len(pending):
            left, directions = [], []
            for run in runs(len(pending), max(1, _CHUNK_NODES // count)):
                tasks = pending[run]
                if slopes is None:  # a row's tasks share its strata
                    distinct, own = np.unique(rows[tasks], return_inverse=True)
                    nodes = Nodes.of(sweep.take(distinct), count, None)[own]
                else:
                    nodes = Nodes.of(sweep.take(rows[tasks]), count, slopes[run])
                _require_representable(nodes.arrays["mean"], sweep, rows[tasks])
                rough = attempt(nodes, tasks) & (count < len(sweep.samples))
                bar.update(len(tasks) - rough.sum())
                if rough.any():
                    left.append(tasks[rough])
                    directions.append(nodes[rough].slopes(y[tasks[rough]]))
            if not left:
                return
            count = _SECOND_NODES if slopes is None else count * _GROWTH
            pending, slopes = np.concatenate(left), np.concatenate(directions)


def _require_representable(log_rates: np.ndarray, sweep: Sweep, rows: np.ndarray) -> None:
    if len(wild := np.flatnonzero(abs(log_rates).max(1) > _LARGEST_LOG_RATE)):
        row, log_rate = rows[wild[0]], max(log_rates[wild[0]], key=abs)
        label = row if sweep.rows.index is None else sweep.rows.index[row]
        raise ValueError(
            f"The predicted rate of row {label} reaches exp({log_rate:.0f}), so its predictors "
            "lie far outside the training data's. Check their units."
        )


def _allowed(cdf: np.ndarray | float) -> np.ndarray:
    tail = np.maximum(np.minimum(cdf, 1 - cdf), FAR_TAIL)
    return np.minimum(RELATIVE_ERROR * tail, ABSOLUTE_ERROR)


def fill_quantiles(
    out: np.ndarray, sweep: Sweep, zero: np.ndarray, levels: Sequence[float]
) -> None:
    """Replace the NaN among quantiles (row, level), given each row's probability of zero."""
    rows, which = np.nonzero(np.isnan(out))
    if not len(rows):
        return
    q, positive, y = np.take(levels, which), 1 - zero[rows], out[rows, which]

    def attempt(nodes: Nodes, tasks: np.ndarray) -> np.ndarray:
        level, start = (q[tasks] - zero[rows[tasks]]) / positive[tasks], y[tasks]
        start = nodes.guess(level) if np.isnan(start).any() else start
        y[tasks], error = nodes.quantile(level, start)
        return ~(positive[tasks] * error <= _allowed(q[tasks]))

    _refine(sweep, rows, y, attempt, "Intervals")
    out[rows, which] = y


def fill_cdf(out: np.ndarray, sweep: Sweep, zero: np.ndarray, uniform: np.ndarray) -> None:
    """Replace the NaN among P(Y < y) + uniform · P(Y = y), given the probabilities of zero."""
    wanted = np.flatnonzero(np.isnan(out))

    def attempt(nodes: Nodes, tasks: np.ndarray) -> np.ndarray:
        rows = wanted[tasks]
        cdf, mass, error = nodes.cdf(sweep.y[rows])
        if nodes.family.is_count:
            cdf -= (1 - uniform[rows]) * mass
        out[rows] = zero[rows] + (1 - zero[rows]) * np.nan_to_num(cdf)
        return (1 - zero[rows]) * error > _allowed(out[rows])

    _refine(sweep, wanted, sweep.y[wanted], attempt, "Residuals")
