"""The approximation as one Gaussian in the posterior's coordinates: the delta method.

Its transport is not linear where there are hyperparameters, so it is taken by its tangent at the
mode. The effects then keep the variance that their hyperparameters' uncertainty adds.
"""

from __future__ import annotations

import numpy as np

from pyrocount.glm.laplace import Approximation
from pyrocount.inference.density import Density

STEP = 1e-6
"""Of a forward difference, in standard deviations."""


def tangent(approximation: Approximation, points: np.ndarray) -> np.ndarray:
    """``approximation.push``, to first order around the mode."""
    if approximation.transport is None:
        return points
    mean = approximation.mode.gaussian.mean
    center = approximation.push(mean)
    return center + (approximation.push(mean + STEP * (points - mean)) - center) / STEP


def slopes_of_coordinates(approximation: Approximation, chosen: np.ndarray) -> np.ndarray:
    """Of these coordinates of the posterior in the Gaussian's white noise: (chosen, noise)."""
    gaussian = approximation.mode.gaussian
    slope = np.zeros(len(gaussian.mean))
    pulled = approximation.pull(Density.from_python(lambda _: (0.0, slope.copy()), len(slope)))
    of_jacobian, rows = pulled(gaussian.mean)[1], []
    for j in chosen:
        slope[j] = 1
        rows.append(gaussian.pull(pulled(gaussian.mean)[1] - of_jacobian))
        slope[j] = 0
    return np.array(rows)
