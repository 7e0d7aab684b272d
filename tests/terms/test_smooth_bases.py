"""With a function for every point, a penalised fit is the smoothing spline that SciPy finds."""

import numpy as np
import pytest
from scipy.interpolate import RBFInterpolator, make_smoothing_spline

from pyrocount.design.gather import alone
from pyrocount.terms import smooth_bases


def smoothed(basis, x, y, weight, new):
    matrix, penalty = smooth_bases.evaluate(basis, x), weight * np.diag(basis["penalty"])
    coef = np.linalg.solve(matrix.T @ matrix + penalty, matrix.T @ y)
    return smooth_bases.evaluate(basis, new) @ coef


@pytest.mark.parametrize("learn", [smooth_bases.thin_plate, smooth_bases.cubic])
def test_a_curve_is_the_cubic_smoothing_spline(learn):
    x, y = np.linspace(0, 1, 12) ** 1.5, np.random.default_rng(0).normal(size=12)
    basis = learn(smooth_bases.place(x[:, None], 12, None, alone), 12)
    spline, new = make_smoothing_spline(x, y, lam=1e-3), np.linspace(-1, 2, 31)
    inside = new.clip(0, 1)
    expected = spline(inside) + (new - inside) * spline(inside, 1)
    assert smoothed(basis, x[:, None], y, 1e-3, new[:, None]) == pytest.approx(expected, abs=1e-8)


def test_a_surface_is_the_thin_plate_spline():
    rng = np.random.default_rng(0)
    x, y, new = rng.random((20, 2)), rng.normal(size=20), rng.uniform(-1, 2, (30, 2))
    x[:2] = [[0, 0], [1, 1]]
    basis = smooth_bases.thin_plate(smooth_bases.place(x, 20, None, alone), 20)
    expected = RBFInterpolator(x, y, smoothing=0.01)(new)  # its kernel is half of ours
    assert smoothed(basis, x, y, 0.02, new) == pytest.approx(expected, abs=1e-8)


def test_a_cyclic_curve_repeats_and_has_the_curvature_of_waves():
    x = 0.1 + np.arange(240.0)[:, None]
    basis = smooth_bases.cubic(smooth_bases.place(x, 24, 24.0, alone), 24)
    values = smooth_bases.evaluate(basis, x + 0.3)
    np.testing.assert_allclose(smooth_bases.evaluate(basis, x + 0.3 - 480), values, atol=1e-12)
    waves = (2 * np.pi * np.array([0, 1, 1, 2, 2])) ** 4 / 24
    assert basis["penalty"][:5] == pytest.approx(waves, rel=1e-3)
