"""What a formula is parsed into: plain data."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pyrocount.design.functions import FUNCTIONS, OPERATORS, OPTION_VALUES, apply


@dataclass(frozen=True)
class Node:
    """An expression.

    Attributes:
        kind: ``"column"``, ``"number"``, ``"text"``, ``"list"``, ``"C"`` (its argument as a
            factor), ``"is"`` (whether a column holds a text), an operator or a function's name.
        value: A column's name, a number, a text, or a transform's (option, value) pairs.
        label: The expression as it was written.
    """

    kind: str
    args: tuple[Node, ...] = ()
    value: Any = None
    label: str = field(default="", compare=False)

    def walk(self) -> list[Node]:
        """Every node of the expression, arguments first."""
        return [node for arg in self.args for node in arg.walk()] + [self]

    def columns(self) -> list[str]:
        return [node.value for node in self.walk() if node.kind == "column"]

    def constant(self) -> Any:
        """As an option's value: a float, a truth value, a text, or a tuple of those."""
        if self.kind in ("number", "text"):
            return self.value
        if self.kind == "column" and self.value in OPTION_VALUES:
            return OPTION_VALUES[self.value]
        if self.kind == "list":
            return tuple(arg.constant() for arg in self.args)
        if self.kind in OPERATORS or self.kind in FUNCTIONS:
            return float(apply(self.kind, *(float(arg.constant()) for arg in self.args)))
        raise ValueError(
            f"{self.label} must be written out: a number, True, False, quoted text or a list."
        )


def column_node(name: str) -> Node:
    return Node("column", value=name, label=name)


Product = tuple[Node, ...]
"""The variables of a fixed term."""


@dataclass(frozen=True)
class Call:
    """A summand such as ``s(x, k=10)``, whose name is no function of columns."""

    name: str
    args: tuple[Node, ...]
    options: tuple[tuple[str, Node], ...]
    text: str = field(compare=False)
    position: int = field(compare=False)

    def columns(self) -> list[str]:
        nodes = [*self.args, *(node for _, node in self.options)]
        return [name for node in nodes for name in node.columns()]


@dataclass(frozen=True)
class Bar:
    """A summand such as ``(1 + x | a/b)``.

    Attributes:
        intercept, terms: The left side.
        groups: The columns of each grouping: ``a/b`` gives ``(("a",), ("a", "b"))``.
        correlated: False for ``||``.
        verbatim: The grouping columns written ``C(g)``, whose levels may look alike.
        left: The left side as a one-sided formula, for `build_design`.
    """

    intercept: bool
    terms: tuple[Product, ...]
    groups: tuple[tuple[str, ...], ...]
    correlated: bool
    verbatim: tuple[str, ...] = field(compare=False)
    left: str = field(compare=False)
    text: str = field(compare=False)
    position: int = field(compare=False)

    def columns(self) -> list[str]:
        slopes = [name for term in self.terms for node in term for name in node.columns()]
        return slopes + [name for group in self.groups for name in group]


class Scope(NamedTuple):
    """What the training data decided about a formula's meaning."""

    dot: tuple[str, ...] = ()  # the columns that "." stands for
    constants: tuple[str, ...] = ()  # names such as pi that no column has


class Formula(NamedTuple):
    """A parsed formula. Its fixed terms come lowest order first."""

    outcome: str | None
    intercept: bool
    terms: tuple[Product, ...]
    offsets: tuple[Node, ...] = ()
    special: tuple[Call | Bar, ...] = ()
    scope: Scope = Scope()
