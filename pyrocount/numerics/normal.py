"""The standard normal's tail and quantiles."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from pyrocount.kernels.ops import Real, cases, exp, expm1, log, polynomial, sqrt, where

# Chebyshev interpolants by mpmath, good to 6e-16. With q = P(Z < z) and w = −log 4q(1 − q), they
# are (z + 5) exp(z²/2) P(Z > z) in (z − 5)/(z + 5), and z/(2q − 1) in w/3 − 1.
# fmt: off
_TAIL = [
    0.769193049750063, -0.6653825028900568, 0.49530561596998063, -0.31353315667128584,
    0.16502036617018967, -0.06911863870695671, 0.02079506680331947, -0.002993376760347635,
    -0.0007978694284287862, 0.0005448989774454366, -5.9375585163440916e-05, -4.976236467507681e-05,
    1.6680843519640492e-05, 3.979457180792049e-06, -2.768861633372941e-06, -3.337060350835977e-07,
    4.334561019475754e-07, 3.87533092243584e-08, -6.740161179772032e-08, -7.068045653980906e-09,
    9.268659037027118e-09, 1.322102962781694e-09, -7.842796363635921e-10, -1.4191921893580604e-10,
]
_QUANTILE = [
    2.2960351246249893, 1.0251509839604207, -0.0730345378704469, -0.03192856945695649,
    0.02234452800690859, -0.004370048175903075, -0.0018021231589766284, 0.001391753157874826,
    -0.00021979977627224265, -0.00015218386951590436, 9.276154677050107e-05, -7.874411148763369e-06,
    -1.302710922534827e-05, 6.089939559771365e-06, 4.840719253579095e-08, -1.0825517866305824e-06,
    3.7803199716927614e-07, 6.021194024604795e-08, -8.317534549867005e-08, 1.3601761054698228e-08,
    7.579993664686239e-09, -2.6141611841287214e-09,
]
# fmt: on


def scaled_normal_tail(z: Real) -> Real:
    """exp(z²/2) P(Z > z) for z ≥ 0."""
    inverse = 1 / (z + 5)
    return inverse * polynomial(1 - 10 * inverse, _TAIL)


def normal_log_tail(z: Real) -> Real:
    """log P(Z > z) for z ≥ 0."""
    return log(scaled_normal_tail(z)) - 0.5 * z * z


def normal_quantile(below: Real, above: Real) -> Real:
    """The z with these probabilities on its two sides. Only the smaller needs all its digits."""
    smaller, sign = where(below < above, (below, -1.0), (above, 1.0))
    if isinstance(smaller, Tensor):
        return -sign * torch.special.ndtri(smaller)
    w = -log(4 * smaller * (1 - smaller))
    central = (1 - 2 * smaller) * polynomial(w * (1 / 3) - 1, _QUANTILE)
    return sign * cases(w > 6, lambda tail: _far_quantile(log(tail)), central, smaller)


def normal_log_quantile(log_below: Real, log_above: Real) -> Real:
    """The same from the logarithms of the two probabilities."""
    smaller, sign = where(log_below < log_above, (log_below, -1.0), (log_above, 1.0))

    def central(smaller: Real) -> Real:
        return normal_quantile(-expm1(smaller), exp(smaller))

    return sign * cases(smaller < -8, _far_quantile, central, smaller)


def _far_quantile(log_tail: Real) -> Real:
    """Newton's method on the logarithm of the tail, from its asymptote."""
    z = sqrt(-2 * log_tail - log(-4 * math.pi * log_tail))
    for _ in range(3):
        z = z + math.sqrt(2 * math.pi) * scaled_normal_tail(z) * (normal_log_tail(z) - log_tail)
    return where(log_tail == -math.inf, math.inf, z)
