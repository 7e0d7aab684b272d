import numpy as np

from pyrocount.inference.density import Density
from pyrocount.inference.trust import rhat_and_ess

MEAN = np.array([1.0, -20.0, 300.0])
COVARIANCE = np.array([[1, 0.9, 0.2], [0.9, 1, 0], [0.2, 0, 1]]) * np.outer([1, 5, 30], [1, 5, 30])


def normal(mean=MEAN, covariance=COVARIANCE):
    precision = np.linalg.inv(covariance)

    def density(x):
        gradient = precision @ (mean - x)
        return 0.5 * (x - mean) @ gradient, gradient

    return Density.from_python(density, len(mean))


def assert_mean(draws, expected):
    """Within 4.5 Monte Carlo standard errors, which chance passes once in 150,000 times."""
    x = np.asarray(draws, float)
    x = x.reshape(*x.shape[:2], -1)
    error = x.std((0, 1)) / np.sqrt(np.minimum(rhat_and_ess(x)[1], x[..., 0].size))
    assert (abs(x.mean((0, 1)) - np.ravel(expected)) <= 4.5 * error).all(), x.mean((0, 1))
