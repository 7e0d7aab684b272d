"""What the rest of the package may ask of a term of a linear predictor."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from torch import Tensor

from pyrocount.design import Bar, Call, DesignMatrix, Frame
from pyrocount.design.gather import Gather
from pyrocount.terms.priors import Priors

Draws = Mapping[str, np.ndarray]
"""Posterior draws by variable, with the variable's dimensions reversed and the draws last."""


class Columns(NamedTuple):
    """A term's columns for some rows.

    Attributes:
        matrices: By the variable that holds their coefficients.
        unseen: Likewise for the levels that training lacked, if the rows have any.
        unseen_levels: Those levels.
    """

    matrices: dict[str, DesignMatrix]
    unseen: dict[str, DesignMatrix] = {}
    unseen_levels: tuple = ()

    def take(self, rows: np.ndarray) -> Columns:
        seen, unseen = ({name: x.take(rows) for name, x in part.items()} for part in self[:2])
        return Columns(seen, unseen, self.unseen_levels)


class LevelEffects(NamedTuple):
    """Effects that each belong to some rows alone, and that are normal given all else.

    Attributes:
        codes: Each row's effect.
        deviations: Draws (effect, draw) of each, less its prior's mean.
        sd: Draws of their prior's sd, which broadcast to those.
    """

    codes: np.ndarray
    deviations: np.ndarray
    sd: np.ndarray


@dataclass(frozen=True, eq=False)
class Term:
    """Columns, and a prior for their coefficients. Its fields are what it learned, as JSON.

    Attributes:
        prefix: What its variables' names start with: "" in the mean, "gate_" in the gate.
    """

    prefix: str

    is_grouping = False
    """Whether ``group_effects="zero"`` leaves it out."""

    # Learning and saving

    @classmethod
    def claims(cls, summand: Bar | Call) -> bool:
        """Whether a summand of a formula is this kind of term."""
        raise NotImplementedError

    @classmethod
    def learn(cls, summand: Bar | Call, prefix: str, frame: Frame, gather: Gather) -> list[Self]:
        """The terms that a summand stands for, learned from the training rows of all shards."""
        raise NotImplementedError

    def with_graphs(self, graphs: Mapping[str, Any], gather: Gather) -> Self:
        """The learned term, completed by the GLM's ``graphs`` if it needs one."""
        return self

    def to_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    # Columns

    @property
    def label(self) -> str:
        raise NotImplementedError

    @property
    def data_columns(self) -> tuple[str, ...]:
        """The columns of the data that it reads."""
        raise NotImplementedError

    @property
    def levels(self) -> dict[str, list]:
        """The training levels of each of those that it reads as a factor."""
        return {}

    def columns(self, frame: Frame, allow_unseen: bool) -> Columns:
        raise NotImplementedError

    # Variables

    def name(self, suffix: str) -> str:
        """Of one of its variables. In netCDF and xarray, a "/" would separate groups."""
        return f"{self.prefix}{self.label.replace('/', '_')}_{suffix}"

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        """Each posterior variable, with its dimensions after chain and draw."""
        raise NotImplementedError

    @property
    def coords(self) -> dict[str, list]:
        raise NotImplementedError

    @property
    def effects(self) -> tuple[str, ...]:
        """The vectors among its variables that are the coefficients of its columns, in order."""
        return (self.name("effect"),)

    @property
    def size(self) -> int:
        """The number of its columns."""
        return sum(len(self.coords[self.dims[name][0]]) for name in self.effects)

    # The prior

    def choose_priors(self, columns: Columns, priors: Priors) -> None:
        """Add the priors of its sites, given its training columns."""
        raise NotImplementedError

    def sample(self, priors: Priors) -> dict[str, Tensor]:
        """The Pyro statements. They return the variables, and allow leading batch dimensions."""
        raise NotImplementedError

    def loadings(self, priors: Priors) -> dict[str, sparse.sparray]:
        """For each site that enters linearly: the matrix from its elements to all the effects.

        Every :class:`~.fields.Field` needs one. Other sites are fitted faster with one.
        """
        return {self.effects[0]: sparse.eye_array(self.size)}

    # For results

    def unseen_moments(
        self, columns: Columns, draws: Draws, rows: slice
    ) -> tuple[np.ndarray | float, np.ndarray]:
        """The mean and the sd (row, draw) of what the unseen levels add, which is normal."""
        raise NotImplementedError

    def draw_unseen(
        self, columns: Columns, draws: Draws, normals: Callable[[Any], np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Coefficients (column, draw) for each of ``columns.unseen``, drawn jointly.

        Args:
            normals: From any JSON key to standard normal draws, the same in every call.
        """
        raise NotImplementedError

    def level_effects(self, columns: Columns, draws: Draws) -> LevelEffects | None:
        """Effects that leave-one-out may integrate out, if it has such."""
        return None
