"""What the families on 0, 1, 2, … share."""

from __future__ import annotations

import math
from typing import Any

from pyrocount.families import constraints
from pyrocount.families.base import Family
from pyrocount.kernels.ops import Real, cases, costly_cases, floor, full, log_range, maximum, where
from pyrocount.numerics import portions
from pyrocount.numerics.counts import poisson_half_deviance
from pyrocount.numerics.portions import Split
from pyrocount.numerics.searches import count_quantile
from pyrocount.numerics.special import is_count, is_positive, log_add, log_complement, logarithm

SMALL_COUNTS = 1e5
"""Up to this count, y·log μ is rounded to 1e-10 or better, which no sampler can tell from exact."""


class Counts(Family):
    """A subclass gives ``log_density``, ``variance`` and ``log_tails``."""

    support = constraints.COUNT
    is_count = True
    weights_repeat = True
    advice = " For a rate, pass the count itself and put the exposure into the mean (exposure=)."

    def log_tails(self, k: Real, order: int, *theta: Any) -> tuple[Real, Real]:
        """log P(Y ≤ k) and log P(Y > k) for a count k ≥ ``order``, and a mean above zero.

        For order 1 and 2 the masses are first weighted by y and by y(y − 1).
        """
        raise NotImplementedError

    def log_rare(self, *theta: Any) -> Real:
        """log P(Y > 0), in the limit of a tiny mean."""
        return logarithm(*theta[:2])

    def is_possible(self, y: Real, *theta: Any) -> Real:
        return is_count(y) & ((y == 0) | is_positive(*theta[:2]))

    def half_deviance(self, y: Real, mean: Real, is_log: bool, shape: Real) -> Real:
        return poisson_half_deviance(y, mean, is_log)

    def log_zero(self, *theta: Any) -> tuple[Real, Real]:
        return self.zero_and_rest(self.log_density(full(theta[0], 0.0), *theta), *theta)

    def zero_and_rest(self, log_zero: Real, *theta: Any) -> tuple[Real, Real]:
        rare = log_zero > -math.exp(-log_range(log_zero) / 2)
        usual = cases(~rare, log_complement, 0.0, log_zero)
        return log_zero, cases(rare, self.log_rare, usual, *theta)

    def split(self, y: Real, order: int, *theta: Any) -> Split:
        def tails(j: int, k: Real, *theta: Any) -> tuple[Real, Real]:
            def at_zero(k: Real, *theta: Any) -> tuple[Real, Real]:
                return self.log_zero(*theta) if j == 0 else (full(k, -math.inf), full(k, 0.0))

            def beyond(k: Real, *theta: Any) -> tuple[Real, Real]:
                return self.log_tails(k, j, *theta)

            return costly_cases(k >= max(j, 1), beyond, at_zero, k, *theta)

        def inside(y: Real, *theta: Any) -> Split:
            sides = zip(*[tails(j, floor(y), *theta) for j in range(1 + order)], strict=True)
            whole = self.whole(order, *theta)
            below, above = (_portion(side, *whole[1:]) for side in sides)
            return below, above

        whole, empty = self.whole(order, *theta), portions.empty(y, order)
        ends = where(y < 0, (empty, whole), (whole, empty))
        return cases((y >= 0) & (y < math.inf) & is_positive(*theta[:2]), inside, ends, y, *theta)

    def after(self, y: Real, *theta: Any) -> Real:
        return floor(y) + 1

    def quantile(self, below: Real, above: Real, *theta: Any) -> Real:
        def search(below: Real, above: Real, *theta: Any) -> Real:
            def tails(k: Real) -> tuple[Real, Real]:
                return self.log_tails(k, 0, *theta)

            return count_quantile(tails, below, above, self.mean(*theta), self.variance(*theta))

        log_zero, log_positive = self.log_zero(*theta)
        zero = ((below < above) & (below <= log_zero)) | (
            (below >= above) & (above >= log_positive)
        )
        finite = ~zero & (above > -math.inf) & (self.mean(*theta) < math.inf)
        return cases(finite, search, where(zero, 0.0, math.inf), below, above, *theta)

    def positive_quantile(self, below: Real, above: Real, *theta: Any) -> Real:
        return maximum(self.quantile(log_add(below, self.log_zero(*theta)[0]), above, *theta), 1.0)


def _portion(tails: tuple, *moments: Real) -> tuple:
    """From one tail in each order of :meth:`Counts.log_tails`, and the moments of the whole."""
    factorial = [*moments[:1], *[square - moments[0] for square in moments[1:]]]
    terms = [
        x * portions.share(tail, tails[0]) for x, tail in zip(factorial, tails[1:], strict=True)
    ]
    return tails[0], *terms[:1], *[terms[0] + x for x in terms[1:]]
