"""All that the results know of group effects: each level's is normal, with mean 0."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pyrocount.kernels.streams import generator
from pyrocount.models import ModelSpec, Names, Rows
from pyrocount.results.blocks import check_size

Values = Mapping[str, np.ndarray]

_NODES = 65


class Grouping(NamedTuple):
    """One group term of some rows.

    Attributes:
        name: The posterior variable of its effects.
        codes: Each row's position in ``levels``, where those unseen in training come last.
        effects: Draws (level, draw). Unseen levels have none until :func:`draw_unseen`.
        sd: Draws of the effects' spread.
    """

    predictor: str
    name: str
    codes: np.ndarray
    levels: tuple
    effects: np.ndarray
    sd: np.ndarray

    def known(self, run: slice) -> np.ndarray:
        """The effects (row, draw), with 0 for a level that has none."""
        effects = self.effects.take(self.codes[run], 0, mode="clip")
        effects[self.unseen(run)] = 0
        return effects

    def unseen(self, run: slice) -> np.ndarray:
        return self.codes[run] >= len(self.effects)

    def nodes(self, level: int, width: float) -> tuple[np.ndarray, np.ndarray]:
        """Shifts (node, draw) of a level's effect, and their log weights up to a constant.

        This is the trapezoid rule after a sinh transform: dense within ``width`` of the drawn
        effect, where the likelihood peaks, and ever sparser out to the prior's tails.
        """
        effect, width = self.effects[level], 1 / np.hypot(1 / width, 1 / self.sd)
        steps = np.linspace(-1, 1, _NODES)[:, None] * np.arcsinh(
            (abs(effect) + 6 * self.sd) / width
        )
        shifts = width * np.sinh(steps)
        return shifts, np.log(np.cosh(steps)) - ((effect + shifts) / self.sd) ** 2 / 2


def effect_names(spec: ModelSpec) -> list[str]:
    return [Names.of(name).effect(g) for name, d in spec.predictors.items() for g in d.groups]


def groupings(rows: Rows, values: Values) -> list[Grouping]:
    found = []
    for predictor, design in rows.designs.items():
        for group, (codes, levels) in design.groups.items():
            name, sd = Names.of(predictor).effect(group), Names.of(predictor).sd(group)
            found.append(Grouping(predictor, name, codes, levels, values[name], values[sd]))
    return found


def unseen_sds(rows: Rows, values: Values, run: slice) -> dict[str, np.ndarray]:
    """For each predictor with unseen levels in these rows: the sd (row, draw) that they add."""
    sds: dict[str, np.ndarray] = {}
    for term in groupings(rows, values):
        if (unseen := term.unseen(run)).any():
            sd = unseen[:, None] * term.sd
            sds[term.predictor] = np.hypot(sds[term.predictor], sd) if term.predictor in sds else sd
    return sds


def draw_unseen(rows: Rows, values: Values, positions: np.ndarray, key: int) -> Values:
    """The effects, with draws for the unseen levels from a stream of each level's own.

    Args:
        positions: Where the draws lie among all those of the fit.
    """
    extended = {}
    for term in groupings(rows, values):
        if new := term.levels[len(term.effects) :]:
            advice = 'Pass fewer rows at a time, or group_effects="zero".'
            check_size(f"new levels in {term.name}", len(new), len(positions), advice)
            effects = np.empty((len(term.levels), len(positions)))
            effects[: len(term.effects)] = term.effects
            for level, out in zip(new, effects[len(term.effects) :], strict=True):
                normals = generator(key, term.name, level).standard_normal(positions[-1] + 1)
                out[:] = term.sd * normals[positions]
            extended[term.name] = effects
    return extended
