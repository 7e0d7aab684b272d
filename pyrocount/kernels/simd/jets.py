"""Forward-mode derivatives of any order, as truncated Taylor polynomials over ``Lanes``."""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations
from typing import Any

from pyrocount.kernels.simd.lanes import Lanes, horner

Key = tuple[int, ...]
"""A derivative, as sorted argument positions: ``()`` is the value, ``(1, 3)`` is ∂²/∂x₁∂x₃."""


def closure(keys: Iterable[Key]) -> frozenset[Key]:
    """The derivatives that computing ``keys`` needs."""
    return frozenset(
        part for key in keys for size in range(len(key) + 1) for part in combinations(key, size)
    )


def terms(x: Any) -> dict[Key, Any]:
    """The Taylor coefficients of a jet or a constant. Those left out are zero."""
    return x.terms if isinstance(x, Jet) else {(): x}


def derivative(x: Any, key: Key) -> Any:
    return terms(x).get(key, 0.0) * math.prod(map(math.factorial, Counter(key).values()))


def select(condition: Lanes, then: Any, otherwise: Any) -> Any:
    """Choose values and derivatives alike, so that nothing leaks from the side not taken."""
    a, b = terms(then), terms(otherwise)
    chosen = {key: condition.select(a.get(key, 0.0), b.get(key, 0.0)) for key in a | b}
    jets = [x for x in (then, otherwise) if isinstance(x, Jet)]
    return Jet(chosen, jets[0].kept) if jets else chosen[()]


def _on_values(compare: Callable[[Any, Any], Any]) -> Any:
    return lambda a, b: compare(a.detach(), terms(b)[()])


class Jet:
    """A value with its Taylor coefficients; products drop every term that is not in ``kept``."""

    __slots__ = ("kept", "terms")

    def __init__(self, terms: dict[Key, Any], kept: frozenset[Key]) -> None:
        self.terms, self.kept = terms, kept

    __lt__, __le__, __gt__, __ge__, __eq__ = map(
        _on_values, [operator.lt, operator.le, operator.gt, operator.ge, operator.eq]
    )

    def detach(self) -> Lanes:
        return self.terms[()]

    def __add__(self, other: Any) -> Jet:
        total = dict(self.terms)
        for key, term in terms(other).items():
            total[key] = total[key] + term if key in total else term
        return Jet(total, self.kept)

    def __mul__(self, other: Any) -> Jet:
        product: dict[Key, Any] = {}
        for left, a in self.terms.items():
            for right, b in terms(other).items():
                if (key := tuple(sorted(left + right))) in self.kept:
                    product[key] = product[key] + a * b if key in product else a * b
        return Jet(product, self.kept)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Jet:
        return Jet({key: -term for key, term in self.terms.items()}, self.kept)

    def __sub__(self, other: Any) -> Jet:
        return self + -other

    def __rsub__(self, other: Any) -> Jet:
        return -self + other

    def __truediv__(self, other: Any) -> Jet:
        # Long division, lowest order first. It never squares the divisor, which could overflow.
        divisor, remainder, quotient = terms(other), dict(self.terms), {}
        inverse = 1 / divisor[()]
        for key in sorted(self.kept, key=lambda key: (len(key), key)):
            if key in remainder:
                quotient[key] = remainder[key] * inverse if key else remainder[key] / divisor[()]
                for part, term in divisor.items():
                    if part and (higher := tuple(sorted(key + part))) in self.kept:
                        remainder[higher] = remainder.get(higher, -0.0) - quotient[key] * term
        return Jet(quotient, self.kept)

    def __rtruediv__(self, other: Any) -> Jet:
        return Jet(terms(other), self.kept) / self

    def __abs__(self) -> Jet:
        return select(self < 0, -self, self)

    def _compose(self, value: Any, coefficient: Callable[[int], Any], scale: Any = 1.0) -> Jet:
        """value + Σₙ coefficient(n) (scale·ε)ⁿ, where ε is this jet less its value."""
        step = Jet({key: term for key, term in self.terms.items() if key}, self.kept) * scale
        total, power, order = Jet({(): value}, self.kept), step, 1
        while power.terms:
            total, power, order = total + power * coefficient(order), power * step, order + 1
        return total

    def exp(self) -> Jet:
        value = self.detach().exp()
        return self._compose(value, lambda n: value * (1 / math.factorial(n)))

    def expm1(self) -> Jet:
        return Jet(self.exp().terms | {(): self.detach().expm1()}, self.kept)

    def log(self, excess: Any = None) -> Jet:
        x = self.detach()
        value = x.log(None if excess is None else excess.detach())
        source = self if excess is None else select(abs(x - 1) < 0.5, excess, self)
        return source._compose(value, lambda n: (-1) ** (n + 1) / n, 1 / x)

    def log1p(self) -> Jet:
        return (1 + self).log(self)

    def sqrt(self) -> Jet:
        root = self.detach().sqrt()

        def binomial(n: int) -> Lanes:
            return root * math.prod((0.5 - k) / (k + 1) for k in range(n))

        return self._compose(root, binomial, 1 / self.detach())

    def floor(self) -> Lanes:
        return self.detach().floor()

    def polynomial(self, coefficients: Sequence[Any]) -> Jet:
        if any(isinstance(c, Jet) for c in coefficients):
            return horner(self, coefficients)

        def taylor(n: int) -> Lanes:
            shifted = [c * math.comb(k, n) for k, c in enumerate(coefficients) if k >= n]
            return self.detach().polynomial(shifted or [0.0])

        return self._compose(taylor(0), taylor)
