"""The levels of a grouping, by one column or several, and each row's place among them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pyrocount.design.frames import Frame, Level, recode
from pyrocount.design.gather import Gather, alone
from pyrocount.design.levels import (
    check_spelling,
    learn_levels,
    match_levels,
    refuse_size,
    refuse_unseen,
    unseen_levels,
)

_ADVICE = (
    'Pass group_effects="new" to draw effects for new groups, or group_effects="zero" '
    "to leave the group effects out."
)


class GroupIndex(NamedTuple):
    """Each row's position in a grouping's levels."""

    codes: np.ndarray
    levels: tuple[Level, ...]


@dataclass(frozen=True)
class Grouping:
    """The groups seen in training.

    Attributes:
        columns: Each column's levels.
        cells: With several columns, each group's position among the levels of each.
        verbatim: The columns whose levels may look alike.

    Example:
        >>> sites = Grouping.learn(["a", "b"], Frame({"a": ["p", "q", "p"], "b": [2, 1, 1]}))
        >>> sites.index(Frame({"a": ["q", "p"], "b": [2, 2]}), extend=True)
        GroupIndex(codes=array([3, 1], dtype=int32), levels=('p:1', 'p:2', 'q:1', 'q:2'))
    """

    columns: dict[str, tuple[Level, ...]]
    cells: tuple[tuple[int, ...], ...] = ()
    verbatim: tuple[str, ...] = ()

    @classmethod
    def learn(
        cls,
        names: Sequence[str],
        frame: Frame,
        gather: Gather = alone,
        verbatim: Collection[str] = (),
    ) -> Grouping:
        columns = {name: learn_levels(name, frame.coded(name), frame, gather) for name in names}
        for name, levels in columns.items():
            if name not in verbatim and (kind := frame.kind(name)) in ("text", "category"):
                check_spelling(name, levels, kind == "text", f"write C({name}) in its place")
        grouping = cls(columns, (), tuple(name for name in names if name in verbatim))
        if len(columns) == 1:
            return grouping
        _, own = _cells([grouping._index(name, frame, False, "") for name in columns])
        cells = tuple(sorted(set(itertools.chain(*gather(own)))))
        refuse_size(grouping.name, len(cells))
        return cls(columns, cells, grouping.verbatim)

    @property
    def name(self) -> str:
        return ":".join(self.columns)

    @functools.cached_property
    def levels(self) -> tuple[Level, ...]:
        """One column's own levels, or for several a text such as ``"p:2"``."""
        levels = list(self.columns.values())
        return levels[0] if len(levels) == 1 else _labels(self.cells, levels)

    def index(self, frame: Frame, extend: bool = False, advice: str = _ADVICE) -> GroupIndex:
        """Each row's group. An unseen one raises with `advice`, or if `extend` is appended."""
        parts = [self._index(name, frame, extend, advice) for name in self.columns]
        if len(parts) == 1:
            return parts[0]
        codes, cells = _cells(parts)
        known = self._cell_positions
        unseen = sorted(cell for cell in cells if cell not in known)
        added = dict(zip(unseen, itertools.count(len(known))))
        codes = np.array([added.get(cell, known.get(cell)) for cell in cells], np.int32)[codes]
        labels = _labels(unseen, [part.levels for part in parts])
        if unseen and not extend:
            refuse_unseen(self.name, codes >= len(known), labels, self.levels, frame, advice)
        return GroupIndex(codes, self.levels + labels)

    def to_dict(self) -> dict[str, Any]:
        return {
            "columns": {name: list(levels) for name, levels in self.columns.items()},
            "cells": [list(cell) for cell in self.cells],
            "verbatim": list(self.verbatim),
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Grouping:
        columns = {name: tuple(levels) for name, levels in saved["columns"].items()}
        return cls(columns, tuple(map(tuple, saved["cells"])), tuple(saved["verbatim"]))

    @functools.cached_property
    def _positions(self) -> dict[str, dict[Level, int]]:
        return {name: dict(zip(own, itertools.count())) for name, own in self.columns.items()}

    @functools.cached_property
    def _cell_positions(self) -> dict[tuple[int, ...], int]:
        return dict(zip(self.cells, itertools.count()))

    def _index(self, name: str, frame: Frame, extend: bool, advice: str) -> GroupIndex:
        coded, positions, levels = frame.coded(name), self._positions[name], self.columns[name]
        if extend and (rows := recode(coded, positions) < 0).any():
            unseen = unseen_levels(name, coded, rows, levels, frame, name in self.verbatim)
            positions = positions | dict(zip(unseen, itertools.count(len(levels))))
            levels += tuple(unseen)
        return GroupIndex(match_levels(name, coded, positions, frame, advice), levels)


def _cells(parts: Sequence[GroupIndex]) -> tuple[np.ndarray, list[tuple[int, ...]]]:
    """Each row's position among the combinations that occur, and those."""
    codes = np.zeros(len(parts[0].codes), np.int64)
    for part in parts:
        codes, distinct = pd.factorize(codes * len(part.levels) + part.codes)
    a_row = np.empty(len(distinct), np.int64)
    a_row[codes] = np.arange(len(codes))
    return codes, list(zip(*(part.codes[a_row].tolist() for part in parts), strict=True))


def _labels(cells: Sequence[tuple[int, ...]], levels: list[tuple[Level, ...]]) -> tuple[str, ...]:
    """A level that holds a colon or a quote is quoted, so that no two cells share a label."""
    texts = [[repr(x) if {*":'\""} & {*str(x)} else str(x) for x in own] for own in levels]
    return tuple(":".join(own[at] for own, at in zip(texts, cell, strict=True)) for cell in cells)
