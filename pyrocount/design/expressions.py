"""The tokens of a formula, and the parser of what stands inside its calls."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection
from typing import Any, NamedTuple, NoReturn

from pyrocount.design.functions import (
    BASES,
    CONSTANTS,
    FUNCTIONS,
    OPTION_SYNONYMS,
    SYNONYMS,
    TRANSFORMS,
    is_known,
)
from pyrocount.design.syntax import Node, column_node

MAX_DEPTH = 100

LANGUAGE = (
    "A formula has + - : * / ^, a dot for all other columns, `backticked` names, (1|group), C(), "
    f"offset(), {', '.join([*FUNCTIONS, *TRANSFORMS])}; compute anything else as a column of "
    "the data."
)
_TOKEN = re.compile(
    r"""(?P<number>(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?(?![\w.]))
      | (?P<name>(?:splines::)?[^\W\d][\w.]*)
      | `(?P<quoted>[^`]+)`
      | (?P<text>"[^"]*"|'[^']*')
      | (?P<symbol>\*\*|\|\||[<>=!]=|\w+|\S)""",
    re.VERBOSE,
)
_PRECEDENCE = {
    **{"|": 1, "&": 2, "+": 5, "-": 5, "*": 6, "/": 6, "**": 8, "^": 8},
    **dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), 4),
}
_NOT, _NEGATIVE = 3, 7
_WHOLE_TERMS = (*BASES, "C", "cut", "offset")


class Token(NamedTuple):
    kind: str
    text: str
    start: int
    stop: int


def tokenize(text: str) -> list[Token]:
    return [
        Token(kind, match[kind], *match.span())
        for match in _TOKEN.finditer(text)
        if (kind := match.lastgroup)
    ]


def fail(text: str, problem: str) -> NoReturn:
    shown = text if len(text) < 200 else text[:200] + "..."
    raise ValueError(f"In the formula {shown!r}: {problem}") from None


class ExpressionParser:
    def __init__(self, text: str, constants: Collection[str]) -> None:
        self.text = text
        self.constants = constants
        self.tokens = tokenize(text) + [Token("end", "", len(text), len(text))] * 3
        self.unquoted = tuple(t.text if t.kind != "quoted" else None for t in self.tokens)
        self.at = 0
        self.depth = 0

    @property
    def token(self) -> Token:
        return self.tokens[self.at]

    def fail(self, problem: str) -> NoReturn:
        fail(self.text, problem)

    def unexpected(self, advice: str = LANGUAGE) -> NoReturn:
        token = self.token
        if token.kind == "end":
            self.fail(f"it ends too early. {advice}")
        self.fail(f"{token.text!r} at position {token.start} is not allowed there. {advice}")

    def sees(self, *texts: str) -> bool:
        return self.unquoted[self.at : self.at + len(texts)] == texts

    def sees_name_before(self, symbol: str) -> bool:
        return self.token.kind == "name" and self.unquoted[self.at + 1] == symbol

    def accept(self, *texts: str) -> bool:
        found = self.sees(*texts)
        self.at += len(texts) * found
        return found

    def expect(self, text: str, advice: str = LANGUAGE) -> None:
        if not self.accept(text):
            self.unexpected(advice)

    def take(self) -> Token:
        self.at += 1
        return self.tokens[self.at - 1]

    def name(self, advice: str = LANGUAGE) -> str:
        if self.token.kind not in ("name", "quoted"):
            self.unexpected(advice)
        return self.take().text

    def source(self, first: Token) -> str:
        return self.text[first.start : self.tokens[self.at - 1].stop]

    def descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            self.fail(f"it nests more than {MAX_DEPTH} deep. Compute the term as a column.")

    def expression(self, lowest: int = 1) -> Node:
        """Arithmetic and logic, by precedence climbing."""
        depth, first = self.depth, self.token
        self.descend()
        node = self.operand()
        while self.token.kind == "symbol" and _PRECEDENCE.get(self.token.text, 0) >= lowest:
            operator = self.take().text.replace("^", "**")
            self.descend()
            right = self.expression(_NEGATIVE if operator == "**" else _PRECEDENCE[operator] + 1)
            node = self.operation(operator, [node, right], self.source(first))
        self.depth = depth
        return node

    def operand(self) -> Node:
        first = self.token
        for symbol, operator, precedence in (("-", "negative", _NEGATIVE), ("!", "!", _NOT)):
            if self.accept(symbol):
                return self.operation(operator, [self.expression(precedence)], self.source(first))
        for *opening, closing in (["(", ")"], ["[", "]"], ["c", "(", ")"]):
            if self.accept(*opening):
                items = [self.expression()]
                while self.accept(","):
                    items.append(self.expression())
                self.expect(closing)
                if opening == ["("] and len(items) == 1:
                    return items[0]
                return Node("list", tuple(items), label=self.source(first))
        if first.kind == "number":
            return Node("number", value=float(self.take().text), label=first.text)
        if first.kind == "text":
            return Node("text", value=self.take().text[1:-1], label=first.text)
        if first.kind == "name" and first.text in self.constants:
            return Node("number", value=CONSTANTS[self.take().text], label=first.text)
        return self.column_or_call()

    def operation(self, kind: str, args: list[Node], label: str, value: Any = None) -> Node:
        by_kind = {arg.kind: arg for arg in args}
        if kind in ("==", "!=") and set(by_kind) == {"column", "text"}:
            node = Node("is", (by_kind["column"],), by_kind["text"].value, label)
            return node if kind == "==" else Node("!", (node,), label=label)
        return Node(kind, tuple(map(self.numeric, args)), value, label)

    def numeric(self, node: Node) -> Node:
        """The node, if it is one number a row."""
        if node.kind in _WHOLE_TERMS:
            self.fail(
                f"{node.label} cannot be used there as a number. Add it as a term of its own."
            )
        if node.kind in ("text", "list"):
            self.fail(
                f"{node.label} cannot be used there. Quoted text can be compared with a column, "
                'as in I(fuel == "diesel"); a column\'s name goes in `backticks`.'
            )
        return node

    def arguments(self) -> tuple[list[Node], dict[str, Node]]:
        """Those by position and those by keyword, with the parentheses round them."""
        args: list[Node] = []
        options: dict[str, Node] = {}
        self.expect("(")
        while True:
            if self.sees_name_before("="):
                if self.token.text in options:
                    self.unexpected("It is given twice.")
                keyword = self.take().text
                self.expect("=")
                options[keyword] = self.expression()
            else:
                args.append(self.expression())
            if not self.accept(","):
                self.expect(")")
                return args, options

    def column_or_call(self) -> Node:
        first = self.token
        if not self.sees_name_before("("):
            return column_node(self.name())
        name = self.take().text
        if not is_known(name):
            self.fail(f"{name}() is not a known function there. {LANGUAGE}")
        name = SYNONYMS.get(name, name)
        if name == "C":
            return self.factor()
        args, options = self.arguments()
        label = self.source(first)
        if name in TRANSFORMS:
            return self.transform(name, args, options, label)
        if name == "log" and len(args) + len(options) == 2 and set(options) <= {"base"}:
            logs = [self.operation("log", [arg], label) for arg in (*args, *options.values())]
            return self.operation("/", logs, label)
        if name in ("pmin", "pmax") and len(args) > 2 and not options:
            return functools.reduce(lambda a, b: self.operation(name, [a, b], label), args)
        count = 1 if name == "offset" else FUNCTIONS[name].nin
        if options or len(args) != count:
            self.fail(f"{first.text}() takes {'one expression' if count == 1 else 'two'}.")
        return self.operation(name, args, label)

    def factor(self) -> Node:
        self.expect("(")
        node = self.expression()
        self.expect(")", 'C() takes one column; set base levels with reference={"column": level}.')
        return node if node.kind == "C" else Node("C", (self.numeric(node),), label=node.label)

    def transform(self, name: str, args: list[Node], named: dict[str, Node], label: str) -> Node:
        known = TRANSFORMS[name]
        named = {OPTION_SYNONYMS.get(key, key): node for key, node in named.items()}
        if "Boundary.knots" in named and len(named["Boundary.knots"].args) == 2:
            named["lower_bound"], named["upper_bound"] = named.pop("Boundary.knots").args
        free = [key for key in known if key not in named]
        if not 0 < len(args) <= len(free) + 1 or not set(named) <= set(known):
            self.fail(f"{name}() takes {', '.join(['one expression', *known])}.")
        if not args[0].columns():
            self.fail(f"{name}() must be applied to a column.")
        named.update(zip(free, args[1:], strict=False))
        try:
            options = tuple((key, named[key].constant()) for key in sorted(named))
        except ValueError as error:
            self.fail(str(error))
        node = self.operation(name, args[:1], label, options)
        return Node("C", (node,), label=label) if name == "cut" else node
