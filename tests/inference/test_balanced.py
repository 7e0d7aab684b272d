import numpy as np
import pytest

from pyrocount.inference.balanced import balanced_points
from pyrocount.inference.gaussian import Gaussian

ROOT = np.array([[2.0, 0.5], [0.0, 0.1]])


@pytest.mark.parametrize(("count", "size"), [(40, 5), (41, 5), (20, 50)])
def test_moments_and_medians_are_exact(count, size):
    gaussian = Gaussian(np.arange(size, dtype=float), np.array([1, 3]), ROOT)
    x = balanced_points(gaussian, count, 0)
    expected = np.eye(size)
    expected[np.ix_([1, 3], [1, 3])] = ROOT @ ROOT.T
    exact = slice(None) if size == 5 else [1, 3]
    np.testing.assert_allclose(x.mean(0), gaussian.mean, atol=1e-12)
    np.testing.assert_allclose(np.median(np.exp(x), 0), np.exp(gaussian.mean), rtol=1e-14)
    np.testing.assert_allclose(x.var(0, ddof=1), expected.diagonal())
    np.testing.assert_allclose(np.cov(x[:, exact].T), expected[exact][:, exact], atol=1e-12)


@pytest.mark.parametrize("count", [1, 2])
def test_too_few_points_for_a_pair_are_the_mean(count):
    assert (balanced_points(Gaussian.standard(np.ones(3)), count, 0) == 1).all()
