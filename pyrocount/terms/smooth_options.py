"""What the arguments of ``s()`` and ``te()`` ask for."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, NoReturn

from pyrocount.design import Call, Node

MAX_FUNCTIONS = 500

_OPTIONS = ("k", "by", "bs", "period")
_KINDS = ("tp", "cr", "cc")


class Margin(NamedTuple):
    """One basis of a smooth. ``s`` has one, and ``te`` one for each column.

    Attributes:
        kind: ``bs``.
        size: The number of its functions, the constant among them.
    """

    nodes: tuple[Node, ...]
    kind: str
    size: int
    period: float | None


def fail(call: Call, problem: str) -> NoReturn:
    raise ValueError(f"In {call.text}: {problem}") from None


def read_margins(call: Call) -> list[Margin]:
    for name in sorted(dict(call.options).keys() - set(_OPTIONS)):
        fail(call, f"{name} is not an option. {call.name}() takes {', '.join(_OPTIONS)}.")
    for node in call.args:
        if node.kind in ("C", "list", "offset") or not node.columns():
            fail(call, f"{node.label} is not a numeric column. Name the options: k=5, by=f.")
    is_tensor, count = call.name == "te", len(call.args)
    if not 0 < len(set(call.args)) == count <= 2 + is_tensor:
        fail(call, "s() takes one or two different columns, and te() up to three.")
    groups = [(node,) for node in call.args] if is_tensor else [call.args]
    kinds = _each(call, "bs", "cr" if is_tensor else "tp", len(groups))
    ks = _each(call, "k", 5 if is_tensor else 10 if count == 1 else 30, len(groups))
    periods = iter(_periods(call, kinds.count("cc")))

    margins = []
    for nodes, kind, k in zip(groups, kinds, ks, strict=True):
        if kind not in _KINDS:
            fail(call, f'bs must be "tp", "cr" or "cc", got {kind!r}. For groups, write (1|g).')
        if kind != "tp" and len(nodes) > 1:
            fail(call, f'bs="{kind}" is for one column. For several, use te().')
        lowest = len(nodes) + 2 + (kind == "cc")
        if isinstance(k, tuple | str) or not lowest <= k <= MAX_FUNCTIONS or k % 1:
            fail(call, f"k must be a whole number from {lowest} to {MAX_FUNCTIONS}, got {k!r}.")
        period = next(periods) if kind == "cc" else None
        margins.append(Margin(nodes, kind, int(k) - (kind == "cc"), period))
    if (size := math.prod(margin.size for margin in margins)) > MAX_FUNCTIONS:
        fail(call, f"it has {size:,} basis functions, and may have {MAX_FUNCTIONS}. Lower k.")
    return margins


def _periods(call: Call, count: int) -> tuple:
    if ("period" in dict(call.options)) != bool(count):
        fail(call, 'bs="cc" and period go together, as in s(month, bs="cc", period=12).')
    periods = _each(call, "period", None, count)
    for period in periods:
        if not isinstance(period, float) or not 0 < period < math.inf:
            fail(call, f"period must be a positive number, got {period!r}.")
    return periods


def _each(call: Call, name: str, default: Any, count: int) -> tuple:
    """An option's value for each of ``count`` margins."""
    options = dict(call.options)
    try:
        value = options[name].constant() if name in options else default
    except ValueError as error:
        fail(call, str(error))
    if isinstance(value, tuple) and len(value) != count:
        fail(call, f"{name} has {len(value)} values. Give one{f', or {count}' * (count > 1)}.")
    return value if isinstance(value, tuple) else (value,) * count
