"""Looks for the modes of a density that comes with nothing but draws of its prior."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from pyrocount.inference.density import Density
from pyrocount.inference.gaussian import Precision
from pyrocount.inference.mode import DIFFERENCE, Mode, find_mode

PRIOR_DRAWS = 128

CLEARLY_WORSE = 10.0
"""A mode with a log mass this far below another's would get none of 20,000 draws."""

_SMALL_SITE = 8  # coordinates: a search along a larger site would find nothing
_RADIUS = 2.0  # of the starts around the center, as in Stan
_MOST_SCANS, _MOST_CLIMBS, _CLIMB_STEPS, _ROUNDS = 8, 6, 100, 4


def few_draws(size: int) -> int:
    """How many draws of its prior a site of this size needs."""
    return PRIOR_DRAWS if size <= _SMALL_SITE else PRIOR_DRAWS // 4


class Prior(NamedTuple):
    """A point where the density is finite, and draws (draw, coordinate) for each block of it."""

    center: np.ndarray
    blocks: list[slice]
    draws: list[np.ndarray]

    def whole_draws(self) -> np.ndarray:
        count = min(map(len, self.draws))
        return np.hstack([draws[:count] for draws in self.draws])

    def dispersed(self, density: Density) -> np.ndarray:
        """Points spread about the center as the prior is, within a radius; the best first."""
        draws = self.whole_draws()[: PRIOR_DRAWS // 4]
        steps = np.clip(draws - np.median(draws, 0), -_RADIUS, _RADIUS)
        while not np.isfinite(values := density.at(self.center + steps)[0]).all() and steps.any():
            steps[~np.isfinite(values)] /= 4
            steps[abs(steps) < 1e-12] = 0
            if not steps[~np.isfinite(values)].any():
                break
        return self.center + steps[np.argsort(-values, kind="stable")]

    def within(self, points: np.ndarray) -> np.ndarray:
        """The nearest points in the range of the draws."""
        draws = np.vstack([self.whole_draws(), self.center])
        return points.clip(draws.min(0), draws.max(0))


class Peak(NamedTuple):
    value: float
    point: np.ndarray


def find_peaks(density: Density, prior: Prior, start: np.ndarray) -> list[Peak]:
    """Local maxima with valleys between them; the first is the one above ``start``.

    If there were one mode only, the slope would lead towards it from everywhere. So the search
    redraws one site, or all, from the prior, and climbs from where the slope leads away.
    """
    scale = np.minimum(prior.whole_draws().std(0), 1)
    peaks = [_climb(density, start, scale)]
    for _ in range(_ROUNDS):
        best = max(peaks, key=lambda peak: peak.value)
        for point in _leading_away(density, prior, best):
            peak = _climb(density, point, scale)
            same = [i for i, other in enumerate(peaks) if not _is_apart(density, peak, other)]
            if not same:
                peaks.append(peak)
            elif peak.value > peaks[same[0]].value + 1:
                peaks[same[0]] = peak
        highest = max(peaks, key=lambda peak: peak.value)
        if not _is_apart(density, highest, best):
            break
    return peaks


def _leading_away(density: Density, prior: Prior, peak: Peak) -> list[np.ndarray]:
    """The highest such points of each scan, in turns."""
    scans = [
        (b, x) for b, x in zip(prior.blocks, prior.draws, strict=True) if len(x) == PRIOR_DRAWS
    ]
    scans = scans[:_MOST_SCANS]
    if len(prior.blocks) > 1 or not scans:
        scans.append((slice(None), prior.whole_draws()))
    found = []
    for block, draws in scans:
        points = np.tile(peak.point, (len(draws), 1))
        points[:, block] = draws
        values, gradients = map(np.concatenate, zip(*density.at_many(points), strict=True))
        with np.errstate(all="ignore"):
            outward = np.einsum("ij,ij->i", points - peak.point, gradients)
        # Beside a peak that the climb has not quite reached, the slope leads away gently.
        away = np.flatnonzero(np.isfinite(values) & ((outward > 1) | (values > peak.value + 1)))
        best = away[np.argsort(-values[away], kind="stable")][:_MOST_CLIMBS]
        found += [(turn, -values[i], points[i].copy()) for turn, i in enumerate(best)]
    return [point for *_, point in sorted(found, key=lambda each: each[:2])[:_MOST_CLIMBS]]


def _climb(density: Density, start: np.ndarray, scale: np.ndarray) -> Peak:
    floor = density(start)[0]
    floor -= 1 + abs(floor)  # outside the domain: low enough for the line search to turn back

    def negative(step: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = density(start + scale * step)
        return (-value, -scale * gradient) if value > floor else (-floor, 0 * step)

    options = {"maxfun": _CLIMB_STEPS, "gtol": 1e-2}
    with np.errstate(all="ignore"):
        result = minimize(negative, 0 * start, jac=True, method="L-BFGS-B", options=options)
    return Peak(-float(result.fun), start + scale * result.x)


def _is_apart(density: Density, first: Peak, second: Peak) -> bool:
    """Whether the straight way from one to the other dips below both."""
    way = np.linspace(first.point, second.point, 11)[1:-1]
    return bool(density.at(way)[0].min() < min(first.value, second.value) - 1)


def laplace(density: Density, start: np.ndarray, iterations: int) -> Mode:
    """Newton's method, with differences of the gradient over a hundredth of an sd."""
    steps = np.full(density.size, DIFFERENCE)

    def curvature(x: np.ndarray) -> tuple[float, np.ndarray, Precision]:
        while True:
            below, above = (density.at(x + sign * np.diag(steps))[1] for sign in (-1, 1))
            hessian = np.nan_to_num((below - above) / (2 * steps[:, None]), posinf=0, neginf=0)
            used = steps.copy()
            steps[:] = np.clip(0.01 / np.sqrt(1 + abs(hessian.diagonal())), used / 1000, None)
            if (steps > used / 10).all() or steps.min() < 1e-12:
                return *density(x), Precision.from_dense((hessian + hessian.T) / 2)

    with np.errstate(all="ignore"):
        return find_mode(density, curvature, start, tolerance=0.05, iterations=iterations)
