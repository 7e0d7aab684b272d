"""The mode of a density, by Newton's method."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pyrocount.inference.density import Density
from pyrocount.inference.gaussian import Gaussian, Precision

Curvature = Callable[[np.ndarray], tuple[float, np.ndarray, Precision]]
"""Gives a log density, its gradient and its negative Hessian at a point."""

DIFFERENCE = 1e-4
"""The step of a central difference, in coordinates whose scale is about 1."""

REACH = 4.0
"""The longest step in any coordinate, and its growth while such steps succeed."""

_NEAR = 1.0  # in standard deviations: a shift that importance sampling corrects


class Mode(NamedTuple):
    """Where a search ended.

    Attributes:
        gaussian: The Laplace approximation at the highest point reached.
        distance: The length of the Newton step that remains, in standard deviations.
        converged: Whether that is within the tolerance.
    """

    gaussian: Gaussian
    distance: float
    converged: bool

    @property
    def problems(self) -> list[str]:
        """Why an approximation that stands here cannot be trusted."""
        problem = (
            f"The search for the mode stopped about {self.distance:.2g} posterior standard "
            'deviations short of it. Use method="nuts", or tighter priors.'
        )
        return [problem] if not self.converged and not self.distance < _NEAR else []


def find_mode(
    density: Density,
    curvature: Curvature,
    start: np.ndarray,
    *,
    tolerance: float = 1e-3,
    iterations: int = 100,
) -> Mode:
    """Climb until the mode is within about ``tolerance`` standard deviations, or no step gains."""
    x, reach = start, REACH
    for _ in range(iterations):
        value, gradient, precision = curvature(x)
        require_finite(value)
        gaussian = Gaussian.from_precision(x, precision)
        white = gaussian.pull(gradient)
        newton = gaussian.push(white)
        distance = float(np.linalg.norm(white))
        if distance < tolerance:
            return Mode(gaussian._replace(mean=newton), distance, True)
        moved, reach = line_search(
            lambda point: density(point)[0], x, value, newton - x, distance, reach, tolerance
        )
        if moved is None:
            break
        x = moved
    return Mode(gaussian, distance, False)


def require_finite(value: float) -> None:
    if not np.isfinite(value):
        raise FloatingPointError(
            "The log posterior is not finite where the search for its mode starts. Check that "
            "the priors allow the data and that no offset is extreme."
        )


def line_search(
    function: Callable[[np.ndarray], float],
    x: np.ndarray,
    value: float,
    step: np.ndarray,
    distance: float,
    reach: float,
    tolerance: float,
) -> tuple[np.ndarray | None, float]:
    """A higher point along a Newton step of ``distance`` sds, if any; and the next reach."""
    longest = reach / abs(step).max()
    length = min(1.0, longest)
    while not (gain := function(x + length * step) - value) >= 0.1 * length * distance**2:
        length /= 2
        if length * distance < tolerance:
            return None, REACH
    # On a quadratic, a full step gains distance²/2. A larger gain means that the curvature
    # falls, as on the steep side of an exponential, so longer steps are tried.
    if length == 1 and gain > 0.6 * distance**2:
        while 2 * length <= longest and (more := function(x + 2 * length * step) - value) > gain:
            length, gain = 2 * length, more
    return x + length * step, reach * REACH if length == longest else REACH


def by_differences(density: Density) -> Curvature:
    """The curvature of a small density, from differences of its gradient."""

    def curvature(x: np.ndarray) -> tuple[float, np.ndarray, Precision]:
        steps = DIFFERENCE * np.eye(density.size)
        hessian = (density.at(x + steps)[1] - density.at(x - steps)[1]) / (2 * DIFFERENCE)
        return *density(x), Precision.from_dense(-(hessian + hessian.T) / 2)

    return curvature
