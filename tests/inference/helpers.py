import numpy as np

from pyrocount.inference.density import Density

MEAN = np.array([1.0, -20.0, 300.0])
COVARIANCE = np.array([[1, 0.9, 0.2], [0.9, 1, 0], [0.2, 0, 1]]) * np.outer([1, 5, 30], [1, 5, 30])


def normal(mean=MEAN, covariance=COVARIANCE):
    precision = np.linalg.inv(covariance)

    def density(x):
        gradient = precision @ (mean - x)
        return 0.5 * (x - mean) @ gradient, gradient

    return Density.from_python(density, len(mean))
