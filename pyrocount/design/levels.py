"""Learning a factor's levels, and matching new data to them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyrocount.design.checks import describe_rows, listing
from pyrocount.design.frames import (
    Coded,
    Frame,
    Level,
    as_level,
    recode,
    respelled,
    sort_key,
    used_levels,
)
from pyrocount.design.gather import Gather

MAX_LEVELS = 1_000_000

_CURRENCY = r"(?:[$€£¥₹%]|EUR|USD|GBP|CHF|kr\.?)?"
_NUMBER = re.compile(
    rf"[-+(]?{_CURRENCY}\s?[-+]?[.,]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?{_CURRENCY}\)?",
)
_MISSING_MARKS = {"", "-", "--", ".", "?", "na", "n/a", "#n/a", "nan", "null", "none", "missing"}


class Factor(NamedTuple):
    """A categorical column's levels, in order, and the one that the others are compared with."""

    levels: tuple[Level, ...]
    base: Level


def learn_levels(name: str, coded: Coded, gather: Gather) -> tuple[Level, ...]:
    """The levels that occur in any shard: in category order if there is one, else sorted."""
    if len(coded.levels) > MAX_LEVELS and not coded.declared:
        _refuse_size(name, len(coded.levels))
    shards = gather((used_levels(coded), coded.levels if coded.declared else []))
    used = {level for levels, _ in shards for level in levels}
    if len(used) > MAX_LEVELS:
        _refuse_size(name, len(used))
    orders = [order for _, order in shards if order != sorted(order, key=sort_key)]
    declared = [level for order in sorted(orders, key=len, reverse=True) for level in order]
    ordered = dict.fromkeys(declared + sorted(used, key=sort_key))
    levels = tuple(level for level in ordered if level in used)
    texts = {level for level in levels if isinstance(level, str)}
    twins = [level for level in levels if level not in texts and str(level) in texts]
    if twins:
        raise ValueError(
            f"Column {name!r} holds both {twins[0]!r} and {str(twins[0])!r}. Give it one type."
        )
    return levels


def _refuse_size(name: str, count: int) -> None:
    raise ValueError(
        f"Column {name!r} has {count:,} levels; the limit is {MAX_LEVELS:,}. "
        "If it is an identifier, leave it out."
    )


def check_implicit_factor(name: str, levels: Sequence[Level], is_text: bool, n_rows: int) -> None:
    """Refuse what is a factor only by accident: numbers held as text, or an identifier."""
    if is_text:
        words = [str(level).strip() for level in levels[:: len(levels) // 1000 + 1]]
        words = [word for word in words if word.lower() not in _MISSING_MARKS]
        numbers = [word for word in words if _NUMBER.fullmatch(word[:60])]
        if len(numbers) > 0.9 * len(words):
            odd = [level for level in levels if not _NUMBER.fullmatch(str(level).strip()[:60])]
            but = f", apart from {listing(odd, len(odd))}" if odd else ""
            raise ValueError(
                f"Column {name!r} is text that looks like numbers: {listing(numbers, len(numbers))}"
                f"{but}. Convert it to numbers; if these are levels, write C({name}) or make the "
                "column categorical."
            )
    if len(levels) == n_rows > 2:
        raise ValueError(
            f"Column {name!r} has a level per row ({n_rows:,} levels: "
            f"{listing(levels, len(levels), 3)}), like an identifier, and would add "
            f"{n_rows - 1:,} columns. Leave it out, or write C({name}) if this is meant."
        )


def choose_base(name: str, levels: Sequence[Level], reference: Mapping[str, Any]) -> Level:
    if name not in reference:
        return levels[0]
    wanted = as_level(reference[name])
    for level in levels:
        if level in (wanted, respelled(wanted)) or str(level) == str(wanted):
            return level
    raise ValueError(
        f"reference gives {wanted!r} for {name!r}, but no row has that level. "
        f"Choose one of {listing(levels, len(levels), shown=20)}."
    )


def match_levels(
    name: str, coded: Coded, positions: Mapping[Level, int], frame: Frame, advice: str
) -> np.ndarray:
    """Each row's position among the training levels. An unseen level raises."""
    codes = recode(coded, positions)
    if codes.min() >= 0:
        return codes
    rows = np.flatnonzero(codes < 0)
    unseen = unseen_levels(name, coded, rows, positions)
    raise ValueError(
        f"Column {name!r} has a level unseen in training in {describe_rows(rows, frame)}: "
        f"{listing(unseen, len(unseen))}. The known levels are "
        f"{listing(positions, len(positions), shown=10)}. {advice}"
    )


def _as_float32(level: Level) -> float:
    return float(np.float32(level))


def unseen_levels(
    name: str, coded: Coded, rows: np.ndarray, known: Mapping[Level, int]
) -> list[Level]:
    """The sorted levels of `rows`. Text in place of numbers, or the reverse, raises."""
    unseen = sorted({coded.levels[at] for at in np.unique(coded.codes[rows])}, key=sort_key)
    was_text = {isinstance(level, str) for level in known}
    rounded = {_as_float32(level): level for level in known if isinstance(level, float)}
    for level in unseen:
        twin = rounded.get(_as_float32(level)) if isinstance(level, float) else None
        if twin is not None and _as_float32(level) in (level, twin):
            raise ValueError(
                f"Column {name!r} changed between float32 and float64: {level!r} was {twin!r} in "
                "training. Convert it back."
            )
        if isinstance(level, str) not in was_text:
            was, now = ("numbers", "text") if isinstance(level, str) else ("text", "numbers")
            raise ValueError(
                f"Column {name!r} changed type: it held {was} in training "
                f"({listing(known, len(known), 3)}) and now holds {now} ({level!r}). "
                "Convert it back."
            )
    return unseen
