"""Truncation and censoring: from a GLM's arguments to columns of its rows, and to their family."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from pyrocount.design import Frame, read_numbers, require
from pyrocount.families import Censored, Family, Truncated, ZeroTruncated

KINDS = ("truncated", "censored")
CENSORING = ("censored_lower", "censored_upper")
BOUNDS = {
    "truncated_lower": -math.inf,
    "truncated_upper": math.inf,
    "censored_lower": -math.inf,
    "censored_upper": math.inf,
}
"""The names of the columns, each with the value that is no bound."""

_POSITIVE = "positive_lower"  # stands for truncated=(0, None), which has a quicker form


def bounded(family: Family, columns: Collection[str]) -> Family:
    """The family of the outcome as recorded, in rows that have these columns."""
    for modifier in (ZeroTruncated, Truncated, Censored):
        if any(name.startswith(modifier.prefix) for name in columns):
            family = modifier(family)
    return family


def bounds_of(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Those of the rows' columns that are bounds, by the names of ``BOUNDS``."""
    names = {name: name for name in BOUNDS} | {_POSITIVE: "truncated_lower"}
    return {names[name]: x for name, x in columns.items() if name in names}


def split_pairs(**pairs: Any) -> dict[str, Any]:
    """Each side of ``truncated`` and ``censored`` by its name; None where it has no bound."""
    sides = {}
    for kind, pair in pairs.items():
        if pair is None:
            continue
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(
                f"{kind} must be a pair (lower, upper), such as (0, None), not {pair!r:.60}. "
                "Each is None, a number, a column's name or an array."
            )
        for name, side in zip((f"{kind}_lower", f"{kind}_upper"), pair, strict=True):
            side = side.item() if getattr(side, "ndim", None) == 0 else side
            if isinstance(side, bool):
                raise TypeError(f"A bound of {kind} is {side}. For no bound pass None.")
            if isinstance(side, numbers.Real):
                side = None if side == BOUNDS[name] else float(side)
            sides[name] = side
    return sides


def remembered(given: Mapping[str, Any]) -> dict[str, float | str | None]:
    """For each bound that is given: its number or its column, or None if it is an array."""
    sides = {name: given[name] for name in BOUNDS if given.get(name) is not None}
    return {name: x if isinstance(x, float | str) else None for name, x in sides.items()}


def for_new_rows(
    fitted: Mapping[str, float | str | None], given: Mapping[str, Any], present: Collection[str]
) -> dict[str, Any]:
    """The ``given`` bounds, and else those ``fitted`` with, from the columns that are present."""
    for name, source in fitted.items():
        if name not in given and not isinstance(source, float) and source not in present:
            kind = name.partition("_")[0]
            where = "Pass" if source is None else f"Add the column {source!r} to the data, or pass"
            raise ValueError(
                f"The model was fitted with {kind}=, so new data needs its bounds too. {where} "
                f"{kind}=(lower, upper); (None, None) gives the outcome without them."
            )
    return {**fitted, **given}


def read_bounds(
    family: Family, given: Mapping[str, Any], frame: Frame | None, y: Any, exposed: np.ndarray
) -> dict[str, np.ndarray]:
    """The columns of the bounds that are given, checked against each other and the outcome."""
    sources = remembered(given)
    if not sources:
        return {}
    if not family.has_density:
        raise ValueError(
            f"{next(iter(sources)).partition('_')[0]}= has no meaning for the {family.name} "
            'family, which has only a mean and a variance. Use "nb1" for counts, or "tweedie".'
        )
    columns = {
        name: read_numbers(given[name], _label(name), frame, n_rows=len(exposed), kind="bound")
        for name in sources
    }
    limits = {name: np.broadcast_to(x, len(exposed)) for name, x in (BOUNDS | columns).items()}
    _check_bounds(family, limits, frame)
    if y is not None:
        _check_outcome(family, limits, frame, y, exposed)
    if sources.get("truncated_lower") == 0 and "truncated_upper" not in sources:
        columns[_POSITIVE] = columns.pop("truncated_lower")
    return columns


def _label(name: str) -> str:
    kind, side = name.split("_")
    return f"{side} bound of {kind}="


def _check_bounds(family: Family, limits: dict[str, np.ndarray], frame: Frame | None) -> None:
    floor, ceiling, low, high = limits.values()
    for kind, lower, upper in zip(KINDS, (floor, low), (ceiling, high), strict=True):
        problem, advice = "cross", "The lower must be below the upper, and is shown here."
        require(lower < upper, f"The bounds of {kind}=", problem, lower, advice, frame)
    reachable = (ceiling >= 0) if family.has_zeros else (ceiling > 0)
    if family.is_count:
        reachable &= np.floor(ceiling) > floor
    problem = f"leaves the {family.name} family no outcome"
    advice = "It keeps lower < y <= upper, and the upper is shown here."
    require(reachable, "truncated=", problem, ceiling, advice, frame)

    advice = "Both are on the scale of the whole outcome: a cap includes any deductible."
    what, problem = "The upper bound of censored=", "is below every possible outcome"
    require((high > floor) & (high >= 0), what, problem, high, advice, frame)
    what, problem = "The lower bound of censored=", "is above every possible outcome"
    require(low < ceiling, what, problem, low, advice, frame)
    if family.is_count:
        for name in CENSORING:
            what, bound = f"The {_label(name)}", limits[name]
            advice = "A count is censored at a count."
            require(bound == np.rint(bound), what, "is not an integer", bound, advice, frame)


def _check_outcome(
    family: Family,
    limits: dict[str, np.ndarray],
    frame: Frame | None,
    y: np.ndarray,
    exposed: np.ndarray,
) -> None:
    floor, ceiling, low, high = limits.values()
    dropped = "Truncated data hold only lower < y <= upper. Remove these rows, or mend the bound."
    clipped = "A censored outcome is recorded at its bound: clip the outcome to it."
    impossible = "An amount cannot reach the upper bound of truncated=, so remove that cap."
    can_be_reached = family.is_count | (y == 0) | (y < ceiling)
    for ok, problem, advice in (
        (y > floor, "is not above the lower bound of truncated=", dropped),
        (y <= ceiling, "is above the upper bound of truncated=", dropped),
        (y >= low, "is below the lower bound of censored=", clipped),
        (y <= high, "is above the upper bound of censored=", clipped),
        ((y < high) | can_be_reached, "is on both upper bounds", impossible),
    ):
        require(ok | ~exposed, "The outcome", problem, y, advice, frame)


def hides_every_zero(columns: Mapping[str, np.ndarray]) -> bool:
    """Whether no row could have shown a zero."""
    lower = bounds_of(columns).get("truncated_lower")
    return lower is not None and bool((lower >= 0).all())
