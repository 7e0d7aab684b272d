"""What is learned from rows is learned through a *gather*, so that they may lie in shards."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Gather = Callable[[Any], list[Any]]
"""Returns its argument from every shard of the rows, in the same order on all."""


def alone(value: Any) -> list[Any]:
    """The gather of a process that holds all the rows."""
    return [value]


def total(gather: Gather, value: Any) -> Any:
    """The sum of every shard's ``value``."""
    first, *others = gather(value)
    return sum(others, first)
