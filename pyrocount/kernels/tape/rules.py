"""The table of the ATen operations that a tape can run.

A rule takes the operation's own arguments, with a :class:`~.values.Value` for each tensor but a
constant index or mask. It returns a value for each result, in any shape that reshapes or broadcasts
to the result's. It raises ``NotImplementedError`` for a case that it leaves to torch.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

RULES: dict[str, Callable[..., Any]] = {}
"""By the operation's name, without the underscore that marks its in-place form."""

_Rule = TypeVar("_Rule", bound=Callable[..., Any])


def rule(*names: str) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register
