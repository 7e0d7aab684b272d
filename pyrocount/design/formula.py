"""The formula language. A formula is parsed into plain data; no part of it is run as code."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from pyrocount.design.expressions import LANGUAGE, ExpressionParser, Token, fail, tokenize
from pyrocount.design.functions import BASES, CONSTANTS, is_known
from pyrocount.design.syntax import Bar, Call, Formula, Node, Product, Scope, column_node

MAX_TERMS = 100_000

_Terms = dict[frozenset[Node], Product]  # by their set of variables, since a:b is b:a
_CROSSING = (":", "*", "/", "^", "**")
_ALONE = "a group effect must be added alone, as in + (1|group)."


def parse_formula(text: str, one_sided: bool = False, scope: Scope | None = None) -> Formula:
    """Parse ``"y ~ terms"``, or ``"~ terms"`` if `one_sided`.

    Example:
        >>> formula = parse_formula("claims ~ age * area + (1|region) + s(value, k=5)")
        >>> [":".join(node.label for node in term) for term in formula.terms]
        ['age', 'area', 'age:area']
        >>> [summand.text for summand in formula.special]
        ['(1|region)', 's(value, k=5)']
    """
    return _Parser(text, scope or Scope()).formula(one_sided)


def parse_on_data(
    text: str, one_sided: bool, columns: Sequence[str], reserved: Collection[str] = ()
) -> Formula:
    """Parse a formula for a frame with these columns, of which "." leaves out the `reserved`."""
    if not isinstance(text, str):
        raise TypeError(f'formula must be text such as "y ~ x", got {type(text).__name__}.')
    tokens, present = tokenize(text), set(columns)
    _refuse_unquoted_names(text, tokens, present)
    names = {token.text for token in tokens if token.kind == "name"}
    constants = tuple(name for name in CONSTANTS if name in names and name not in present)
    parser = _Parser(text, Scope((), constants))
    formula = parser.formula(one_sided)
    for name in parser.removed:
        if name not in present:
            fail(text, f"it removes {name!r}, which is not a column of the data. Correct the name.")
    if not parser.has_dot:
        return formula
    taken = {formula.outcome, *reserved}
    taken.update(name for offset in formula.offsets for name in offset.columns())
    for summand in formula.special:
        if isinstance(summand, Bar):
            taken.update(*summand.groups)
        else:
            taken.update(summand.columns())
    dot = tuple(name for name in columns if name not in taken)
    return parse_formula(text, one_sided, Scope(dot, constants))


def _refuse_unquoted_names(text: str, tokens: list[Token], columns: set[str]) -> None:
    """A column such as ``age-group`` would be read as an operation on others."""
    odd = {name for name in columns if not name.isidentifier() and any(map(str.isalpha, name))}
    lengths = sorted({len(name) for name in odd}, reverse=True)
    stops = {token.stop for token in tokens}
    for token, length in itertools.product(tokens, lengths):
        name, stop = text[token.start : token.start + length], token.start + length
        is_call = is_known(token.text) and name.startswith(f"{token.text}(")
        is_misread = stop > token.stop or token.kind == "symbol"
        if name in odd and stop in stops and is_misread and not is_call:
            fail(
                text,
                f"{name!r} is a column of the data, so write it in backticks: `{name}`. If you "
                "mean an operation on other columns, space it differently.",
            )


@dataclass
class _Summands:
    """What a sum holds beside its fixed terms."""

    intercept: bool = True
    offsets: list[Node] = field(default_factory=list)
    special: list[Call | Bar] = field(default_factory=list)


class _Parser(ExpressionParser):
    def __init__(self, text: str, scope: Scope) -> None:
        super().__init__(text, scope.constants)
        self.scope = scope
        self.has_dot = False
        self.removed: list[str] = []
        self.factors: dict[Node, Node] = {}  # a factor has one name, however it is spaced
        self.bars: set[int] = set()  # the opening parentheses that directly hold a bar
        opened = []
        for at, symbol in enumerate(self.unquoted):
            if symbol == "(":
                opened.append(at)
            elif symbol == ")" and opened:
                opened.pop()
            elif symbol in ("|", "||") and opened:
                self.bars.add(opened[-1])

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
        rest = _Summands()
        terms = _by_order(self.sum(rest))
        if self.sees("|"):
            self.unexpected(
                'Give the zero part its own formula: "y ~ x" with gate="~ z", in a zero-inflated '
                "family. A group effect needs parentheses: (1|group)."
            )
        if self.token.kind != "end":
            self.unexpected()
        offsets, special = tuple(dict.fromkeys(rest.offsets)), tuple(dict.fromkeys(rest.special))
        parts: list[Node | Call | Bar] = [*{*itertools.chain(*terms)}, *offsets, *special]
        if any(outcome in part.columns() for part in parts):
            self.fail(f"the outcome {outcome!r} is also on the right side. Remove it there.")
        return Formula(outcome, rest.intercept, terms, offsets, special, self.scope)

    def sum(self, rest: _Summands | None = None) -> _Terms:
        """Only a whole side of a formula or bar has a `rest`."""
        terms: _Terms = {}
        adding = not self.accept("-")
        while True:
            if rest and (self.sees("1") or self.sees("0")):
                rest.intercept = (self.take().text == "1") == adding
            elif rest and adding and self.sees("offset", "("):
                rest.offsets += self.column_or_call().args
            elif rest and adding and self.at in self.bars:
                rest.special.append(self.bar())
            elif rest and adding and self.sees_name_before("(") and not is_known(self.token.text):
                rest.special.append(self.call())
            elif adding:
                self.add(terms, self.product())
            else:
                for key in self.product():
                    terms.pop(key, None)
                    self.removed += [name for node in key for name in node.columns()]
            if self.accept("-") or self.accept("+", "-"):
                adding = False
            elif not (adding := self.accept("+")):
                return terms

    def call(self) -> Call:
        first = self.take()
        args, options = self.arguments()
        if self.unquoted[self.at] in _CROSSING:
            self.fail(f"{first.text}() is not a known function in an interaction. {LANGUAGE}")
        for node in (*args, *options.values()):
            if node.kind in BASES:
                self.fail(f"{node.label} cannot stand inside {first.text}(). Give it the column.")
        named = tuple(sorted(options.items()))
        return Call(first.text, tuple(args), named, self.source(first), first.start)

    def bar(self) -> Bar:
        opening, rest = self.take(), _Summands()
        self.descend()
        terms = _by_order(self.sum(rest))
        left = "~ " + self.text[opening.stop : self.token.start].strip()
        if rest.offsets or rest.special or not (terms or rest.intercept):
            self.fail("left of a bar stand an intercept or plain terms, as in (1 + x|group).")
        if correlated := not self.accept("||"):
            self.expect("|")
        advice = "Right of a bar stand columns: (1|a), (1|a:b) or (1|a/b)."
        groups = _by_order(self.product())
        self.expect(")", advice)
        self.depth -= 1
        nodes = list(itertools.chain(*groups))
        if not nodes or any(n.kind != "column" and n != _as_factor(n.label) for n in nodes):
            self.fail(advice)
        if self.unquoted[self.at] in _CROSSING:
            self.fail(_ALONE)
        return Bar(
            rest.intercept,
            terms,
            tuple(tuple(dict.fromkeys(node.label for node in group)) for group in groups),
            correlated,
            tuple(dict.fromkeys(node.label for node in nodes if node.kind == "C")),
            left,
            self.source(opening),
            opening.start,
        )

    def product(self) -> _Terms:
        terms = self.interaction()
        while self.sees("*") or self.sees("/"):
            operator, right = self.take().text, self.interaction()
            if operator == "*":
                self.add(terms, right | self.cross(terms, right))
            else:  # nested within all that is on the left
                outer = tuple(dict.fromkeys(itertools.chain(*terms.values())))
                self.add(terms, self.cross({frozenset(outer): outer}, right))
        return terms

    def interaction(self) -> _Terms:
        terms = self.power()
        while self.accept(":"):
            terms = self.cross(terms, self.power())
        return terms

    def power(self) -> _Terms:
        first, base = self.token, self.variable()
        if not (self.accept("^") or self.accept("**")):
            return base
        if not (self.token.kind == "number" and self.token.text.isdecimal()) or self.sees("0"):
            self.unexpected("(a + b + c)^2 crosses terms; for arithmetic, write I(x^0.5).")
        order = float(self.take().text)
        if len(base) == 1 and not self.has_dot:
            self.fail(f"^ crosses terms. For a power, write I({self.source(first)}).")
        terms = base
        for _ in range(int(min(order, len(base))) - 1):
            terms = self.cross(terms, base)
        return terms

    def add(self, terms: _Terms, more: _Terms) -> None:
        for key, term in more.items():
            terms.setdefault(key, term)
        self.limit(len(terms))

    def cross(self, left: _Terms, right: _Terms) -> _Terms:
        self.limit(len(left) * len(right) // 10)  # bounds the work where most pairs coincide
        terms: _Terms = {}
        for key, a in left.items():
            for other, b in right.items():
                if (both := key | other) not in terms:
                    terms[both] = tuple(dict.fromkeys(a + b))
            self.limit(len(terms))
        return terms

    def limit(self, count: int) -> None:
        if count > MAX_TERMS:
            self.fail(f"it expands to more than {MAX_TERMS:,} terms. Use fewer interactions.")

    def variable(self) -> _Terms:
        if self.at in self.bars:
            self.fail(_ALONE)
        if self.accept("("):
            self.descend()
            terms = self.sum()
            self.expect(")")
            self.depth -= 1
            return terms
        if self.accept("."):
            self.has_dot = True
            return {frozenset([node]): (node,) for node in map(column_node, self.scope.dot)}
        node = self.column_or_call()
        if node.kind == "offset":
            self.fail("offset() cannot be used there. Add it as a term of its own.")
        if not node.columns():
            self.fail(f"{node.label} is constant: a function must be applied to a column.")
        if node.kind == "C":
            node = self.factors.setdefault(node, node)
        return {frozenset([node]): (node,)}


def _as_factor(name: str) -> Node:
    return Node("C", (column_node(name),))


def _by_order(terms: _Terms) -> tuple[Product, ...]:
    return tuple(sorted(terms.values(), key=len))
