"""Random intercepts: ``(1|g)``, the cells ``(1|a:b)``, and nested groups ``(1|a/b)``."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyro
import pyro.distributions as dist
from torch import Tensor

from pyrocount.design import Bar, Call, DesignMatrix, Frame, Grouping
from pyrocount.design.gather import Gather
from pyrocount.design.storage import Block
from pyrocount.terms.base import Columns, Draws, LevelEffects, Term
from pyrocount.terms.fields import Scaled, standard_normal
from pyrocount.terms.priors import POSITIVE, Priors, make


@dataclass(frozen=True, eq=False)
class Group(Term):
    """Each level has an effect that is Normal(0, sd)."""

    groups: dict[str, Any]

    is_grouping = True

    @classmethod
    def claims(cls, summand: Bar | Call) -> bool:
        return isinstance(summand, Bar) and not summand.terms

    @classmethod
    def learn(cls, summand: Any, prefix: str, frame: Frame, gather: Gather) -> list[Self]:
        learned = [
            Grouping.learn(names, frame, gather, summand.verbatim) for names in summand.groups
        ]
        return [cls(prefix, grouping.to_dict()) for grouping in learned]

    @cached_property
    def grouping(self) -> Grouping:
        return Grouping.from_dict(self.groups)

    @property
    def label(self) -> str:
        return self.grouping.name

    @property
    def data_columns(self) -> tuple[str, ...]:
        return tuple(self.grouping.columns)

    @property
    def levels(self) -> dict[str, list]:
        return self.groups["columns"]

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        return {self.name("sd"): (), self.name("effect"): (self.name("level"),)}

    @property
    def coords(self) -> dict[str, list]:
        return {self.name("level"): list(self.grouping.levels)}

    def columns(self, frame: Frame, allow_unseen: bool) -> Columns:
        codes, levels = self.grouping.index(frame, extend=allow_unseen)
        return by_level({self.name("effect"): None}, codes, levels, len(self.grouping.levels))

    def choose_priors(self, columns: Columns, priors: Priors) -> None:
        priors.derive(self.name("effect"), f"Normal(0, {self.name('sd')})", self.name("sd"))
        priors.choose(self.name("sd"), make(dist.Exponential, 1), POSITIVE, loc=-1.0)

    def sample(self, priors: Priors) -> dict[str, Tensor]:
        raw = standard_normal(len(self.grouping.levels))
        sd = pyro.sample(self.name("sd"), priors[self.name("sd")])
        effect = pyro.sample(self.name("effect"), Scaled(raw, sd[..., None]))
        return {self.name("sd"): sd, self.name("effect"): effect}

    def unseen_moments(
        self, columns: Columns, draws: Draws, rows: slice
    ) -> tuple[float, np.ndarray]:
        is_unseen = self._codes(columns)[rows] >= len(self.grouping.levels)
        return 0.0, is_unseen[:, None] * draws[self.name("sd")]

    def draw_unseen(
        self, columns: Columns, draws: Draws, normals: Callable[[Any], np.ndarray]
    ) -> dict[str, np.ndarray]:
        raw = np.array([normals(level) for level in columns.unseen_levels])
        return {self.name("effect"): raw * draws[self.name("sd")]}

    def level_effects(self, columns: Columns, draws: Draws) -> LevelEffects:
        return LevelEffects(
            self._codes(columns), draws[self.name("effect")], draws[self.name("sd")]
        )

    def _codes(self, columns: Columns) -> np.ndarray:
        return columns.matrices[self.name("effect")].blocks[0].codes


def by_level(
    values: dict[str, np.ndarray | None], codes: np.ndarray, levels: tuple, known: int
) -> Columns:
    """One column for each level, of which the first ``known`` were seen in training.

    Args:
        values: By variable: each row's value in its level's column, or None for 1.
    """

    def matrices(start: int, stop: int) -> dict[str, DesignMatrix]:
        table = np.full((len(levels), 1), -1)
        table[start:stop, 0] = np.arange(stop - start)
        shape = len(codes), stop - start
        return {
            name: DesignMatrix(shape, blocks=[Block(codes, table, x)]) for name, x in values.items()
        }

    unseen = matrices(known, len(levels)) if len(levels) > known else {}
    return Columns(matrices(0, known), unseen, levels[known:])
