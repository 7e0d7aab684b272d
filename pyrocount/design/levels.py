"""Learning a factor's levels, and matching new data to them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from pyrocount.design import spelling
from pyrocount.design.checks import describe_rows, listing
from pyrocount.design.frames import Coded, Frame, Level, as_level, recode, sort_key, used_levels
from pyrocount.design.gather import Gather

MAX_LEVELS = 1_000_000


class Factor(NamedTuple):
    """A categorical column's levels, in order, and the one that the others are compared with."""

    levels: tuple[Level, ...]
    base: Level


def learn_levels(name: str, coded: Coded, frame: Frame, gather: Gather) -> tuple[Level, ...]:
    """The levels that occur in any shard: in category order if there is one, else sorted."""
    own = used_levels(coded)
    refuse_size(name, len(own))
    _refuse_missing(name, coded, list(filter(spelling.is_blank, own)), frame)
    shards = gather((own, coded.levels if coded.declared else []))
    used = {level for levels, _ in shards for level in levels}
    refuse_size(name, len(used))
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


def refuse_size(name: str, count: int) -> None:
    if count > MAX_LEVELS:
        raise ValueError(
            f"Column {name!r} has {count:,} levels; the limit is {MAX_LEVELS:,}. "
            "If it is an identifier, leave it out."
        )


def _refuse_missing(name: str, coded: Coded, missing: list[Level], frame: Frame) -> None:
    if missing:
        rows = np.flatnonzero(recode(coded, dict.fromkeys(missing, 0)) == 0)
        raise ValueError(
            f"Column {name!r} is missing in {describe_rows(rows, frame)}: "
            f"{listing(missing, len(missing))}. No row is dropped silently: fill in or remove them."
        )


def check_spelling(name: str, levels: Sequence[Level], is_text: bool, otherwise: str) -> None:
    """Refuse levels that may be one level spelled two ways, or a missing value spelled out."""
    if pair := spelling.look_alikes(levels):
        raise ValueError(
            f"Column {name!r} has levels that look alike: {_shown(*pair)}. Give them one spelling; "
            f"if they do differ, {otherwise}."
        )
    if is_text and (marks := spelling.missing_marks(levels)):
        raise ValueError(
            f"Column {name!r} holds {marks[0]!r}, which looks like a missing value. Fill in or "
            f"remove those rows; if it is a level, {otherwise}."
        )


def _shown(level: Level, twin: Level) -> str:
    """With escapes too, where the difference may not be visible."""
    text = f"{twin!r} and {level!r}"
    return text if text.isascii() else f"{text} ({twin!a} and {level!a})"


def check_implicit_factor(
    name: str, levels: Sequence[Level], is_text: bool, n_rows: int, in_formula: bool
) -> None:
    """Refuse what is a factor only by accident: numbers held as text, or an identifier."""
    otherwise = f"write C({name})" if in_formula else "make the column categorical"
    if is_text and spelling.mostly_numbers(levels[:: len(levels) // 1000 + 1]):
        stray = [level for level in levels if not spelling.is_number(level)]
        numbers = sorted(filter(spelling.is_number, levels), key=lambda x: str(x).isascii())
        but = f", apart from {listing(stray, len(stray))}" if stray else ""
        raise ValueError(
            f"Column {name!r} is text that looks like numbers: {listing(numbers, len(numbers))}"
            f"{but}. Convert it to numbers; if these are levels, {otherwise}."
        )
    if is_text or in_formula:
        check_spelling(name, levels, is_text, otherwise)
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
        if spelling.instant(level) == spelling.instant(wanted) or str(level) == str(wanted):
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
    if codes.min() < 0:
        unseen = unseen_levels(name, coded, codes < 0, positions, frame, verbatim=True)
        if pair := spelling.look_alikes(unseen[:1], positions):
            advice = f"If {_shown(*pair)} are one level, spell it as in training. {advice}"
        refuse_unseen(name, codes < 0, unseen, positions, frame, advice)
    return codes


def refuse_unseen(
    name: str,
    rows: np.ndarray,
    unseen: Sequence[Level],
    known: Collection[Level],
    frame: Frame,
    advice: str,
) -> NoReturn:
    raise ValueError(
        f"Column {name!r} has a level unseen in training in "
        f"{describe_rows(np.flatnonzero(rows), frame)}: {listing(unseen, len(unseen))}. The known "
        f"levels are {listing(known, len(known), shown=10)}. {advice}"
    )


def unseen_levels(
    name: str,
    coded: Coded,
    rows: np.ndarray,
    known: Collection[Level],
    frame: Frame,
    verbatim: bool = False,
) -> list[Level]:
    """The sorted levels of `rows`. One that may be missing, or a known one in disguise, raises."""
    unseen = sorted({coded.levels[at] for at in np.unique(coded.codes[rows])}, key=sort_key)
    _refuse_missing(name, coded, list(filter(spelling.is_blank, unseen)), frame)
    _refuse_other_type(name, unseen, known)
    if name in frame.names and frame.kind(name) == "number":
        _refuse_rounded(name, unseen, known, frame.column(name).head(1).to_numpy().dtype)
    elif not verbatim:
        marks = set(spelling.missing_marks([*unseen, *known])) - set(known)
        _refuse_missing(name, coded, sorted(marks, key=sort_key), frame)
        if pair := spelling.look_alikes(unseen, known):
            raise ValueError(
                f"Column {name!r} has levels that look alike: {_shown(*pair)}. Give them one "
                "spelling, as in training; if they do differ, rename the second."
            )
    return unseen


def _type_of(level: Level) -> str:
    if not isinstance(level, str):
        return "numbers"
    offset = spelling.zone(level)
    return "text" if offset is None else f"times with{'' if offset else 'out'} a time zone"


def _refuse_other_type(name: str, unseen: list[Level], known: Collection[Level]) -> None:
    types = set(map(_type_of, known))
    for level in unseen:
        if _type_of(level) not in types:
            raise ValueError(
                f"Column {name!r} changed type: it held {' and '.join(sorted(types))} in training "
                f"({listing(known, len(known), 3)}) and now holds {_type_of(level)} ({level!r}). "
                "Convert it back."
            )


def _refuse_rounded(name: str, unseen: list[Level], known: Collection[Level], held: Any) -> None:
    """A float has too few digits for some levels, such as a long identifier, or 0.1 in float32."""
    if held.kind != "f":
        return
    numbers = [level for level in known if not isinstance(level, str)]
    with np.errstate(over="ignore"):
        rounded = dict(zip(np.array(numbers, held).tolist(), numbers, strict=True))
        narrow = np.array(unseen, np.float32).tolist()
    for level, single in zip(unseen, narrow, strict=True):
        twin = rounded.get(level, rounded.get(single) if isinstance(level, float) else None)
        if twin is not None:
            change = "to floats" if isinstance(twin, int) else "between float32 and float64"
            raise ValueError(
                f"Column {name!r} changed {change}: {level!r} was {twin!r} in training. "
                "Convert it back."
            )
