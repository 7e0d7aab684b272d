"""The formula language. A formula is parsed into plain data; no part of it is run as code."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

ELEMENTWISE = ("I", "log", "log1p", "exp", "sqrt")
# Each transform's options, in positional order.
TRANSFORMS = {
    "scale": ("center", "scale"),
    "poly": ("degree", "raw"),
    "bs": ("df", "knots", "degree", "lower_bound", "upper_bound"),
    "cr": ("df", "knots", "lower_bound", "upper_bound"),
}
MAX_TERMS = 100_000
MAX_DEPTH = 100

_LANGUAGE = (
    "A formula has + - : *, `backticked` names, C() or factor(), I(), log, log1p, exp, sqrt, "
    "scale, poly, bs, cr, offset() and (1|group); compute anything else as a column of the data."
)
_TOKEN = re.compile(
    r"""\s*(?:
        (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?(?![\w.]))
      | (?P<name>[^\W\d][\w.]*)
      | `(?P<quoted>[^`]+)`
      | (?P<symbol>\*\*|[<>=!]=|\S)
    )""",
    re.VERBOSE,
)
_PRECEDENCE = {
    **dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), 1),
    **{"+": 2, "-": 2, "*": 3, "/": 3, "**": 5, "^": 5},
}
_UNARY_PRECEDENCE = 4
_TRUTH = {"True": True, "TRUE": True, "False": False, "FALSE": False}


@dataclass(frozen=True)
class Node:
    """An expression: a column, a number, or an operator or function with its arguments."""

    kind: str  # "column", "number", "C", an operator or a function's name
    args: tuple[Node, ...] = ()
    value: Any = None  # a column's name, a number, or a transform's (option, value) pairs
    label: str = field(default="", compare=False)

    def walk(self) -> list[Node]:
        """Every node of the expression, arguments first."""
        return [node for arg in self.args for node in arg.walk()] + [self]

    def columns(self) -> list[str]:
        return [node.value for node in self.walk() if node.kind == "column"]


def column_node(name: str) -> Node:
    return Node("column", value=name, label=name)


class Formula(NamedTuple):
    """A parsed formula. A term is a product of variables; terms come lowest order first."""

    outcome: str | None
    intercept: bool
    terms: tuple[tuple[Node, ...], ...]
    offsets: tuple[Node, ...] = ()
    groups: tuple[str, ...] = ()


class _Token(NamedTuple):
    kind: str
    text: str
    start: int
    stop: int


# Terms by their set of variables, since a:b is b:a.
_Terms = dict[frozenset[Node], tuple[Node, ...]]


def parse_formula(text: str, one_sided: bool = False) -> Formula:
    """Parse ``"y ~ terms"``, or ``"~ terms"`` if `one_sided`.

    Example:
        >>> formula = parse_formula("claims ~ age * area + (1|region)")
        >>> [":".join(node.label for node in term) for term in formula.terms], formula.groups
        (['age', 'area', 'age:area'], ('region',))
    """
    if not isinstance(text, str):
        raise TypeError(f'formula must be text such as "y ~ x", got {type(text).__name__}.')
    return _Parser(text).formula(one_sided)


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = [
            _Token(kind, match[kind], match.start(kind) - (kind == "quoted"), match.end())
            for match in _TOKEN.finditer(text.rstrip())
            if (kind := match.lastgroup)
        ]
        self.tokens += [_Token("end", "", len(text), len(text))] * 3
        self.unquoted = tuple(t.text if t.kind != "quoted" else None for t in self.tokens)
        self.at = 0
        self.depth = 0
        self.intercept = True
        self.offsets: list[Node] = []
        self.groups: list[str] = []

    def fail(self, problem: str) -> NoReturn:
        shown = self.text if len(self.text) < 200 else self.text[:200] + "..."
        raise ValueError(f"In the formula {shown!r}: {problem}")

    def unexpected(self, advice: str = _LANGUAGE) -> NoReturn:
        token = self.tokens[self.at]
        if token.kind == "end":
            self.fail(f"it ends too early. {advice}")
        self.fail(f"{token.text!r} at position {token.start} is not allowed there. {advice}")

    def sees(self, *texts: str) -> bool:
        return self.unquoted[self.at : self.at + len(texts)] == texts

    def accept(self, *texts: str) -> bool:
        found = self.sees(*texts)
        self.at += len(texts) * found
        return found

    def expect(self, text: str, advice: str = _LANGUAGE) -> None:
        if not self.accept(text):
            self.unexpected(advice)

    def name(self, advice: str = _LANGUAGE) -> str:
        if self.tokens[self.at].kind not in ("name", "quoted"):
            self.unexpected(advice)
        self.at += 1
        return self.tokens[self.at - 1].text

    def descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            self.fail(f"it nests more than {MAX_DEPTH} deep. Compute the term as a column.")

    def formula(self, one_sided: bool) -> Formula:
        outcome = None
        if one_sided:
            self.expect("~", 'This formula must be one-sided, such as "~ area".')
        else:
            advice = (
                'The left side must be one column, as in "claims ~ age". For a rate, keep the '
                "total on the left and pass exposure=."
            )
            outcome = self.name(advice)
            self.expect("~", advice)
        terms = tuple(sorted(self.sum(top=True).values(), key=len))
        if self.tokens[self.at].kind != "end":
            self.unexpected()
        nodes = [node for term in terms for node in term] + self.offsets
        if outcome in self.groups or any(outcome in node.columns() for node in nodes):
            self.fail(f"the outcome {outcome!r} is also on the right side. Remove it there.")
        groups = tuple(dict.fromkeys(self.groups))
        return Formula(outcome, self.intercept, terms, tuple(dict.fromkeys(self.offsets)), groups)

    def sum(self, top: bool = False) -> _Terms:
        terms: _Terms = {}
        adding = not self.accept("-")
        while True:
            if top and (self.sees("1") or self.sees("0")):
                self.intercept = self.sees("1") == adding
                self.at += 1
            elif top and adding and self.accept("offset", "("):
                self.offsets.append(self.expression())
                self.expect(")")
            elif top and adding and self.accept("(", "1", "|"):
                advice = "A group effect is (1|column); join several columns into one first."
                self.groups.append(self.name(advice))
                self.expect(")", advice)
            else:
                for key, term in self.product().items():
                    if adding:
                        terms.setdefault(key, term)
                    else:
                        terms.pop(key, None)
            if not (self.sees("+") or self.sees("-")):
                return terms
            adding = self.sees("+")
            self.at += 1

    def product(self) -> _Terms:
        terms = self.interaction()
        while self.accept("*"):
            right = self.interaction()
            for key, term in (right | self.cross(terms, right)).items():
                terms.setdefault(key, term)
        return terms

    def interaction(self) -> _Terms:
        terms = self.variable()
        while self.accept(":"):
            terms = self.cross(terms, self.variable())
        return terms

    def cross(self, left: _Terms, right: _Terms) -> _Terms:
        if len(left) * len(right) > MAX_TERMS:
            self.fail(f"it expands to more than {MAX_TERMS:,} terms. Use fewer interactions.")
        terms: _Terms = {}
        for a in left.values():
            for b in right.values():
                terms.setdefault(frozenset(a + b), tuple(dict.fromkeys(a + b)))
        return terms

    def variable(self) -> _Terms:
        if self.accept("("):
            self.descend()
            close = next(t for t in self.tokens[self.at :] if t.text in ("|", ")", ""))
            if close.text == "|":
                self.fail("a group effect must be a random intercept, added alone: + (1|group).")
            terms = self.sum()
            self.expect(")")
            self.depth -= 1
            return terms
        if self.accept("C", "(") or self.accept("factor", "("):
            advice = 'C() takes one column; set base levels with reference={"column": level}.'
            name = self.name(advice)
            self.expect(")", advice)
            node = Node("C", (column_node(name),), label=name)
        else:
            node = self.column_or_call(whole_term=True)
        return {frozenset([node]): (node,)}

    def column_or_call(self, whole_term: bool = False) -> Node:
        first = self.tokens[self.at]
        name = self.name()
        if first.kind == "quoted" or not self.accept("("):
            return column_node(name)
        if name in ("offset", "C", "factor") or (name in ("poly", "bs", "cr") and not whole_term):
            self.fail(f"{name}() cannot be used there. Add it as a term of its own.")
        if name not in ELEMENTWISE and name not in TRANSFORMS:
            self.fail(f"{name}() is not a known function. {_LANGUAGE}")
        argument, options = self.expression(), self.options(name)
        if not argument.columns():
            self.fail(f"{name}() must be applied to a column.")
        return Node(name, (argument,), options, self.source(first))

    def source(self, first: _Token) -> str:
        return self.text[first.start : self.tokens[self.at - 1].stop]

    def options(self, function: str) -> tuple[tuple[str, Any], ...]:
        names = TRANSFORMS.get(function, ())
        advice = f"{function}() takes " + ", ".join(["one expression", *names]) + "."
        options: dict[str, Any] = {}
        while names and self.accept(","):
            free = [name for name in names if name not in options]
            given = next((name for name in free if self.accept(name, "=")), None)
            if not free:
                self.unexpected(advice)
            options[given or free[0]] = self.constant(advice)
        self.expect(")", advice)
        return tuple(sorted(options.items()))

    def constant(self, advice: str) -> Any:
        """A number, a truth value or a list of numbers."""
        for word, truth in _TRUTH.items():
            if self.accept(word):
                return truth
        for *opening, closing in (["[", "]"], ["(", ")"], ["c", "(", ")"]):
            if self.accept(*opening):
                numbers = [self.number(advice)]
                while self.accept(","):
                    numbers.append(self.number(advice))
                self.expect(closing, advice)
                return tuple(numbers)
        return self.number(advice)

    def number(self, advice: str = _LANGUAGE) -> float:
        sign = -1.0 if self.accept("-") else 1.0
        if self.tokens[self.at].kind != "number":
            self.unexpected(advice)
        self.at += 1
        return sign * float(self.tokens[self.at - 1].text)

    def expression(self, lowest: int = 1) -> Node:
        """Arithmetic inside a call, by precedence climbing."""
        depth, first = self.depth, self.tokens[self.at]
        self.descend()
        if self.accept("-"):
            node = Node("negative", (self.expression(_UNARY_PRECEDENCE),), label=self.source(first))
        elif self.accept("("):
            node = self.expression()
            self.expect(")")
        elif first.kind == "number":
            node = Node("number", value=self.number(), label=first.text)
        else:
            node = self.column_or_call()
        while (token := self.tokens[self.at]).kind == "symbol":
            precedence = _PRECEDENCE.get(token.text, 0)
            if precedence < lowest:
                break
            self.at += 1
            self.descend()
            operator = "**" if token.text == "^" else token.text
            right = self.expression(_UNARY_PRECEDENCE if operator == "**" else precedence + 1)
            node = Node(operator, (node, right), label=self.source(first))
        self.depth = depth
        return node
