"""Effects of time: the stationary ``ar1(t)`` and ``ar1(t, by=g)``, and the random walk ``rw(t)``.

Only the times that have rows get an effect. Both processes are Markov, so the steps between them
are integrated out exactly, and any other time depends only on its two neighbours.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import pad

from pyrocount.design import Bar, Call, Frame, Grouping
from pyrocount.design.frames import used_levels
from pyrocount.design.gather import Gather
from pyrocount.design.levels import refuse_size
from pyrocount.terms.base import Columns, Draws, LevelEffects, Term
from pyrocount.terms.clock import MAX_STEPS, Clock
from pyrocount.terms.fields import Field, standard_normal
from pyrocount.terms.group import by_level
from pyrocount.terms.priors import POSITIVE, Priors, make
from pyrocount.terms.sites import real

_WIDTH = 4 * MAX_STEPS  # a cell's key is series · _WIDTH + step


class Chain(Field):
    """uᵢ = slopeᵢ · uᵢ₋₁ + scaleᵢ · rawᵢ, along the last axis. A slope of 0 starts a series."""

    def __init__(self, slope: Tensor, scale: Tensor) -> None:
        self.slope, self.scale = slope, scale
        super().__init__(standard_normal(scale.shape[-1]), scale.shape[:-1])

    def from_raw(self, raw: Tensor) -> Tensor:
        """By a scan whose reach doubles at each pass."""
        value, slope = self.scale * raw, self.slope
        for k in range((self.event_shape[0] - 1).bit_length()):
            value, slope = value + slope * _lagged(value, 2**k), slope * _lagged(slope, 2**k)
        return value

    def log_prob(self, value: Tensor) -> Tensor:
        raw = (value - self.slope * _lagged(value, 1)) / self.scale
        return self.raw.log_prob(raw) - self.scale.log().sum(-1)

    def precision(self) -> tuple[np.ndarray, np.ndarray, Tensor]:
        at, own = np.arange(self.event_shape[0]), self.scale.square().reciprocal()
        cross = (self.slope * own)[1:]
        values = torch.cat([own, cross * self.slope[1:], -cross])
        return np.r_[at, at[:-1], at[1:]], np.r_[at, at[:-1], at[:-1]], values


def _lagged(value: Tensor, lag: int) -> Tensor:
    return pad(value[..., :-lag], (lag, 0))


@dataclass(frozen=True, eq=False)
class _Series(Term):
    """One effect for each cell: a time within a series.

    Attributes:
        times: The training times, in order.
        by: The grouping into series, if there are several.
        cells: Each cell's series, its step, and its position in ``times``; in order.
    """

    column: str
    clock: list
    times: list
    by: dict[str, Any] | None
    cells: list[list[int]]

    is_grouping = True
    function: ClassVar[str]
    options: ClassVar[tuple[str, ...]]
    first_gap: ClassVar[float]
    """How many steps before its first time a series is 0."""

    def transition(self, gaps: np.ndarray, draws: Draws) -> tuple[Any, np.ndarray]:
        """The slope and variance (gap, draw) of an effect, given one so many steps away."""
        raise NotImplementedError

    @classmethod
    def claims(cls, summand: Bar | Call) -> bool:
        return isinstance(summand, Call) and summand.name == cls.function

    @classmethod
    def learn(cls, summand: Any, prefix: str, frame: Frame, gather: Gather) -> list[Self]:
        column, by, step = cls._arguments(summand)
        shards = gather(used_levels(frame.coded(column)))
        times = sorted(set(itertools.chain(*shards)), key=str)
        clock = Clock.learn(column, times, step)
        steps = clock.steps(column, times)
        order = np.argsort(steps, kind="stable")
        grouping = None if by is None else Grouping.learn([by], frame, gather)
        series = 0 if grouping is None else grouping.index(frame).codes.astype(np.int64)
        own = np.unique(series * _WIDTH + clock.row_steps(column, frame))
        keys = np.unique(np.concatenate(gather(own)))
        refuse_size(column if by is None else f"{by}:{column}", len(keys))
        cells = [keys // _WIDTH, keys % _WIDTH, steps[order].searchsorted(keys % _WIDTH)]
        saved = None if grouping is None else grouping.to_dict()
        times = [times[at] for at in order]
        return [cls(prefix, column, list(clock), times, saved, np.array(cells).tolist())]

    @classmethod
    def _arguments(cls, call: Call) -> tuple[str, str | None, float | None]:
        options = dict(call.options)
        columns = [*call.args, *(node for name, node in call.options if name == "by")]
        if len(call.args) != 1 or any(node.kind != "column" for node in columns):
            raise ValueError(f"{call.text} must name plain columns: ar1(t), ar1(t, by=g) or rw(t).")
        for name in options.keys() - set(cls.options):
            raise ValueError(f"{call.text} has no option {name}=. It takes {cls.options}.")
        step = options["step"].constant() if "step" in options else None
        if step is not None and not (isinstance(step, float) and 0 < step < math.inf):
            raise ValueError(f"In {call.text}, step must be a positive number, not {step!r}.")
        return columns[0].value, options["by"].value if "by" in options else None, step

    @cached_property
    def grouping(self) -> Grouping | None:
        return None if self.by is None else Grouping.from_dict(self.by)

    @cached_property
    def _keys(self) -> np.ndarray:
        return np.array(self.cells[0], np.int64) * _WIDTH + self.cells[1]

    @cached_property
    def _gaps(self) -> np.ndarray:
        """From each cell back to the one before it."""
        return np.r_[self.first_gap, _within_series(np.diff(self._keys))]

    @property
    def label(self) -> str:
        return self.column

    @property
    def data_columns(self) -> tuple[str, ...]:
        return tuple(self.levels)

    @property
    def levels(self) -> dict[str, list]:
        return {self.column: self.times} | (self.by["columns"] if self.by else {})

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        return {self.name("sd"): (), self.name("effect"): (self.name("level"),)}

    @property
    def size(self) -> int:
        return len(self._keys)

    @property
    def coords(self) -> dict[str, list]:
        labels = [self.times[at] for at in self.cells[2]]
        labels = [x.removesuffix(" 00:00:00") if isinstance(x, str) else x for x in labels]
        if self.grouping is not None:
            names = self.grouping.levels
            labels = [f"{names[at]}:{x}" for at, x in zip(self.cells[0], labels, strict=True)]
        return {self.name("level"): labels}

    def columns(self, frame: Frame, allow_unseen: bool) -> Columns:
        """Any time on the grid is allowed. An unseen level is its series' name and its key."""
        keys = Clock(*self.clock).row_steps(self.column, frame)
        names: tuple = ("",)
        if self.grouping is not None:
            series, names = self.grouping.index(frame, extend=allow_unseen)
            keys = keys + series.astype(np.int64) * _WIDTH
        codes = self._keys.searchsorted(keys).clip(max=self.size - 1)
        is_unseen = self._keys[codes] != keys
        unseen, positions = np.unique(keys[is_unseen], return_inverse=True)
        codes[is_unseen] = self.size + positions
        levels = *range(self.size), *((names[round(k / _WIDTH)], k) for k in unseen.tolist())
        return by_level({self.name("effect"): None}, codes.astype(np.int32), levels, self.size)

    def unseen_moments(
        self, columns: Columns, draws: Draws, rows: slice
    ) -> tuple[np.ndarray, np.ndarray]:
        codes = self._codes(columns)[rows] - self.size
        effects, is_unseen = draws[self.name("effect")], codes >= 0
        keys = np.array([columns.unseen_levels[at][1] for at in codes[is_unseen]], np.int64)
        (left, back), (right, ahead) = self._neighbours(keys)
        mean, sd = np.zeros((2, len(codes), effects.shape[-1]))
        mean[is_unseen], sd[is_unseen] = self._between(
            effects[left], back, effects[right], ahead, draws
        )
        return mean, sd

    def draw_unseen(
        self, columns: Columns, draws: Draws, normals: Callable[[Any], np.ndarray]
    ) -> dict[str, np.ndarray]:
        """By Lévy's halving of intervals, so that a path does not depend on the times asked for."""
        effects, zero = draws[self.name("effect")], np.zeros_like(draws[self.name("sd")])

        @functools.cache
        def path(name: Any, key: int) -> np.ndarray:
            (_, before_gap), (right, after_gap) = self._neighbours(np.array(key))
            back, ahead = float(before_gap), float(after_gap)
            if ahead == 0:
                return effects[right]
            step, sign = key - round(key / _WIDTH) * _WIDTH, 1
            if back == math.inf:  # it grows back from the first time; a new series, from step 0
                sign = -1 if ahead < math.inf or step < 0 else 1
                back, ahead = ahead if ahead < math.inf else abs(step), math.inf
            if not (distance := int(back)):
                gaps: list[float] = [math.inf, math.inf]
            elif (half := distance & -distance) == distance:
                gaps = [(distance + 1) // 2, ahead]
            else:
                gaps = [half, min(half, ahead)]
            before, after = (
                zero if gap == math.inf else path(name, key + side * int(gap))
                for side, gap in zip((-sign, sign), gaps, strict=True)
            )
            mean, sd = self._between(before, np.array(gaps[0]), after, np.array(gaps[1]), draws)
            return mean + sd * normals([name, step])

        drawn = np.array([path(*level) for level in columns.unseen_levels])
        path.cache_clear()
        return {self.name("effect"): drawn}

    def level_effects(self, columns: Columns, draws: Draws) -> LevelEffects:
        effects = draws[self.name("effect")]
        before, after = np.pad(effects[:-1], ((1, 0), (0, 0))), np.roll(effects, -1, 0)
        mean, sd = self._between(before, self._gaps, after, np.r_[self._gaps[1:], np.inf], draws)
        return LevelEffects(self._codes(columns), effects - mean, sd)

    def _codes(self, columns: Columns) -> np.ndarray:
        return columns.matrices[self.name("effect")].blocks[0].codes

    def _neighbours(self, keys: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """The cell before each key, and the one at or after it; each with its gap, or inf."""
        right = self._keys.searchsorted(keys)
        left, right = (right - 1).clip(0), right.clip(max=self.size - 1)
        back, ahead = keys - self._keys[left], self._keys[right] - keys
        return [(left, _within_series(back)), (right, _within_series(ahead))]

    def _between(
        self, left: np.ndarray, back: np.ndarray, right: np.ndarray, ahead: np.ndarray, draws: Draws
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and sd of an effect, given those ``back`` and ``ahead`` steps away."""
        slope, variance = self.transition(back[..., None], draws)
        next_slope, next_variance = self.transition(ahead[..., None], draws)
        precision = 1 / variance + next_slope**2 / next_variance
        mean = (slope * left / variance + next_slope * right / next_variance) / precision
        return mean, precision**-0.5


def _within_series(gaps: np.ndarray) -> np.ndarray:
    return np.where((gaps >= 0) & (gaps <= 2 * MAX_STEPS), gaps, np.inf)


class AR1(_Series):
    """Effects are Normal(0, sd), and those k steps apart have the correlation rhoᵏ."""

    function, options, first_gap = "ar1", ("by", "step"), math.inf

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        return {self.name("sd"): (), self.name("rho"): ()} | super().dims

    def choose_priors(self, columns: Columns, priors: Priors) -> None:
        sd, rho = self.name("sd"), self.name("rho")
        text = f"AR1({sd}, {rho}), in steps of {Clock(*self.clock).text}"
        priors.derive(self.name("effect"), text, sd)
        priors.choose(sd, make(dist.Exponential, 1), POSITIVE, loc=-1.0)
        priors.choose(rho, make(dist.Uniform, -1, 1), (-1.0, 1.0))

    def sample(self, priors: Priors) -> dict[str, Tensor]:
        sd = pyro.sample(self.name("sd"), priors[self.name("sd")])
        rho = pyro.sample(self.name("rho"), priors[self.name("rho")])
        gaps, at = np.unique(self._gaps, return_inverse=True)
        follows, cells = np.isfinite(gaps), torch.from_numpy(at)
        slope = rho[..., None] ** real(np.where(follows, gaps, 1)) * real(follows)
        scale = sd[..., None] * ((1 - slope) * (1 + slope)).sqrt()
        effect = pyro.sample(self.name("effect"), Chain(slope[..., cells], scale[..., cells]))
        return {self.name("sd"): sd, self.name("rho"): rho, self.name("effect"): effect}

    def transition(self, gaps: np.ndarray, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        slope = draws[self.name("rho")] ** gaps
        return slope, draws[self.name("sd")] ** 2 * (1 - slope) * (1 + slope)


class RandomWalk(_Series):
    """Each step adds Normal(0, sd). The walk sets out from 0, one step before the first time."""

    function, options, first_gap = "rw", ("step",), 1.0

    def choose_priors(self, columns: Columns, priors: Priors) -> None:
        sd = self.name("sd")
        text = f"RandomWalk({sd}), in steps of {Clock(*self.clock).text}"
        priors.derive(self.name("effect"), text, sd)
        priors.choose(sd, make(dist.Exponential, 1), POSITIVE, loc=-2.0)

    def sample(self, priors: Priors) -> dict[str, Tensor]:
        sd = pyro.sample(self.name("sd"), priors[self.name("sd")])
        walk = Chain(real(np.ones(self.size)), sd[..., None] * real(np.sqrt(self._gaps)))
        return {self.name("sd"): sd, self.name("effect"): pyro.sample(self.name("effect"), walk)}

    def transition(self, gaps: np.ndarray, draws: Draws) -> tuple[float, np.ndarray]:
        return 1.0, draws[self.name("sd")] ** 2 * gaps
