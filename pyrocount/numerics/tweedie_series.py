"""The Tweedie density at y = μ, for 1 < p < 2, relative to its saddle-point approximation.

With α = (2 − p)/(p − 1), λ = y^(2−p)/(φ(2 − p)) and σ² = λ(p − 1), Dunn and Smyth's series is

    f(y; y, φ, p) √(2πφyᵖ) = Σⱼ exp(−δ(j) − δ(jα) − b(j, λ)/(p − 1)) / √(2πσ²)

over j ≥ 1, where δ is Stirling's error and b the Poisson half deviance. The terms form a bump of
width σ at j ≈ λ.

Reference: P. K. Dunn and G. K. Smyth, *Series evaluation of Tweedie exponential dispersion model
densities* (2005).
"""

from __future__ import annotations

import math

from pyrocount.kernels.ops import (
    Real,
    exp,
    floor,
    is_shared,
    iterate,
    log,
    log_range,
    log_ratio,
    log_sum_exp,
    maximum,
    minimum,
    polynomial,
    shortcut,
    sqrt,
    where,
)
from pyrocount.kernels.simd.flow import tabulate
from pyrocount.numerics.special import LOG_2PI, divergence, stirling_error

_TERMS = 128
_CLEAR_OF_ZERO = 48.0  # from λ/(p − 1) this large, the bump is below e⁻⁴⁸ at j = 0

# The saddle-point expansion of the logarithm in ξ = φy^(p−2), from the cumulants
# κₙ = ξⁿ⁻¹ p(2p − 1)(3p − 2)⋯. The rows are the coefficients of ξ, ξ², … as polynomials in
# (p − 1)(2 − p).
# fmt: off
_EXPANSION = [
    [-0.08333333333333333, -0.041666666666666664],
    [0.0, -0.04166666666666666, -0.02083333333333333],
    [0.00277777777777778, -0.00486111111111111, -0.0590277777777778, -0.0279513888888889],
    [0.0, 0.0125, -0.023611111111111, -0.14236111111111, -0.063715277777778],
    [-0.0007936507936508, 0.00327380952381, 0.05700782627866, -0.1180844907407, -0.4870804398148,
     -0.2071225336199],
    [0.0, -0.00992063492063, 0.0419642857143, 0.294532627866, -0.672858796296, -2.15873842593,
     -0.877270723104],
    [0.00059523809524, -0.0038012566138, -0.09335896164, 0.428155669, 1.7402230306, -4.3980923274,
     -11.744964618, -4.5850445],
    [0.0, 0.01458333333, -0.09411375661, -0.8253306878, 4.265326462, 11.66131733, -32.69089506,
     -75.72326021, -28.5220317],
    [-0.000841750842, 0.00719546657, 0.233810839, -1.63168655, -7.29481526, 44.0200979, 87.6174141,
     -273.28607, -564.312948, -205.834707],
    [0.0, -0.034090909, 0.29287969, 3.1606337, -25.250256, -65.503247, 480.76434, 729.86813,
     -2542.7636, -4771.9003, -1690.7024],
    [0.001917527, -0.02041889, -0.8334779, 7.734791, 38.88097, -378.908, -593.1701, 5598.792,
     6671.399, -26090.88, -45137.82, -15574.53],
]
# fmt: on


def log_correction(rate: Real, log_rate: Real, p: Real) -> Real:
    """The logarithm of the series, by the cheapest method that is exact to rounding."""

    def summed(rate: Real, log_rate: Real, p: Real) -> Real:
        if not is_shared(p):
            return by_window(rate, log_rate, p)
        # The table's terms cancel to about λ/(p − 1), and their slopes in p to λ/(p − 1)².
        short = (rate <= _CLEAR_OF_ZERO) & (rate <= 2500 * (p - 1) * (p - 1)) & (p >= 1.01)
        return shortcut(short, by_table, by_window, rate, log_rate, p)

    smooth = (rate * (2 - p) >= 10) & (rate * (p - 1) >= 2.25)
    rate = minimum(rate, 1e32)  # from there on the logarithm is 0, to 1e-16, for every p
    return shortcut(smooth, by_expansion, summed, rate, log_rate, p)


def _log_term(j: Real, u: Real, gap: Real, p: Real) -> Real:
    """The logarithm of term j, given u = log(λ/j) and gap = λ − j."""
    stirling = stirling_error(j) + stirling_error(j * ((2 - p) / (p - 1)))
    return -stirling - divergence(j, u, gap) * (1 / (p - 1))


def by_window(rate: Real, log_rate: Real, p: Real) -> Real:
    """Sum at most ``_TERMS`` terms, for any λ.

    A wide bump is summed as an integral by the trapezoid rule, on nodes 0.6σ apart that move with
    λ. Fixed nodes would leave the derivatives as a difference of huge terms.
    """
    # Under the smallest safe λ only the first term counts, and it is a power of λ.
    lowest = -log_range(rate) / 4
    tiny = log_rate < lowest
    rest = where(tiny, (log_rate - lowest) * (1 / (p - 1) - 0.5), 0.0)
    rate = where(tiny, math.exp(lowest), rate)

    sigma = sqrt(rate * (p - 1))
    moving = (rate >= _CLEAR_OF_ZERO * (p - 1)) & (sigma >= 1.7)
    stride = where(moving, 0.6 * sigma, 1.0)
    offset = minimum(floor(rate / stride - 0.5), 15.0) * stride
    integer = maximum(floor(rate - 9 * sigma), 1.0)

    def term(k: Real, first: Real, first_gap: Real, stride: Real, rate: Real, p: Real) -> Real:
        j, gap = first + k * stride, first_gap - k * stride
        return _log_term(j, log_ratio(rate / j, gap / j), gap, p)

    first, gap = where(moving, (rate - offset, offset), (integer, rate - integer))
    total = log_sum_exp(term, _TERMS, first, gap, stride, rate, p)
    return total + log(stride / sigma) - 0.5 * LOG_2PI + rest


def by_table(rate: Real, log_rate: Real, p: Real) -> Real:
    """For small λ and one p: a power series in λ^(1/(p−1)), whose coefficients all rows share."""

    def at_unit_rate(j: Real, p: Real) -> Real:
        return _log_term(j, -log(j), 1 - j, p)

    ratio = tabulate(lambda k, p: exp(at_unit_rate(k + 2, p) - at_unit_rate(k + 1, p)), _TERMS, p)

    def step(k: Real, state: tuple, z: Real, p: Real) -> tuple:
        term = state[0] * (z * ratio(k))
        return (term, state[1] + term), term > 1e-18 * state[1]

    inverse = 1 / (p - 1)
    _, total = iterate(step, _TERMS, (1.0, 1.0), exp(log_rate * inverse), p)
    first = at_unit_rate(0 * p.detach() + 1, p) + (log_rate + 1 - rate) * inverse
    return first + log(total) - 0.5 * (LOG_2PI + log(p - 1) + log_rate)


def by_expansion(rate: Real, log_rate: Real, p: Real) -> Real:
    """For ξ ≤ 0.1 and σ ≥ 1.5, where the sum equals its integral."""
    xi, spread = 1 / (rate * (2 - p)), (p - 1) * (2 - p)
    return xi * polynomial(xi, [polynomial(spread, row) for row in _EXPANSION])
