"""From a density and its Gaussian approximation to ArviZ's groups, by any method."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from pyrocount.inference import trust
from pyrocount.inference.balanced import balanced_points
from pyrocount.inference.density import Density
from pyrocount.inference.draws import Draws, blocks
from pyrocount.inference.gaussian import Gaussian
from pyrocount.inference.importance import importance_sample
from pyrocount.inference.inference_data import dataset
from pyrocount.inference.low_rank import LowRank
from pyrocount.inference.nuts import Plan, nuts, plan_from
from pyrocount.inference.settings import Settings
from pyrocount.inference.svi import svi
from pyrocount.kernels.streams import derive_seed


@dataclass(frozen=True)
class Target:
    """A posterior to draw from.

    Attributes:
        density: Its log density, in unconstrained coordinates.
        gaussian: An approximation of it.
        key: What tells it from other posteriors, so that they get other random numbers for the
            same seed: see :func:`fingerprint`.
        variables: From points (point, coordinate) to the named variables (point, ...).
        dims, coords: The variables' dimensions, and their labels.
        stats: Those of the variables that belong in ``sample_stats``.
        is_rough: The Gaussian leaves out correlations or scales, so NUTS must learn more.
        problems: Why the Gaussian cannot be trusted. NUTS does not rely on it.
        value: The density without its gradient, where that costs less.
        evaluations: How many values importance sampling can afford.
        minibatch: From a seed to a density that estimates the gradient from a batch, for SVI.
        plan: How to run NUTS, where pilot runs have shown it.
    """

    density: Density
    gaussian: Gaussian | LowRank
    key: Any
    variables: Callable[[np.ndarray], Mapping[str, np.ndarray]] = lambda points: {"x": points}
    dims: Mapping[str, Sequence[str]] = field(default_factory=dict)
    coords: Mapping[str, Any] = field(default_factory=dict)
    stats: Sequence[str] = ()
    is_rough: bool = False
    problems: Sequence[str] = ()
    value: Density | None = None
    evaluations: int | None = None
    minibatch: Callable[[int], Density] | None = None
    plan: Plan | None = None


def fingerprint(density: Density, point: np.ndarray) -> list[str]:
    """The density's changes from a point to two beside it, which follow the model and the data.

    They are rounded, so that rows in another order or spread over processes give the same ones.
    """
    steps = np.sin(np.outer(range(3), np.arange(1, density.size + 1))) / 16
    values = np.concatenate([value for value, _ in density.at_many(point + steps)]).tolist()
    return [f"{1 + abs(value - values[0]):.6e}" for value in values[1:]]


def draw(target: Target, settings: Settings) -> Draws:
    """Draws in the density's own coordinates. Markov chains are still to be checked."""
    settings.check_size(target.density.size)
    if settings.method == "map":
        assert isinstance(target.gaussian, Gaussian)
        shape = settings.chains, settings.draws
        x = balanced_points(target.gaussian, shape[0] * shape[1], derive_seed(0, target.key))
        stats = {"is_mode": (x == target.gaussian.mean).all(1).reshape(shape)}
        return Draws(x.reshape(*shape, -1), stats, {"method": "map"}, list(target.problems))
    seeded = replace(settings, seed=derive_seed(settings.seed, target.key))
    if settings.method != "nuts":
        result = _approximate(target, seeded)
    else:
        density, gaussian, plan = target.density, target.gaussian, target.plan
        if plan is None:
            assert isinstance(gaussian, Gaussian)
            plan = plan_from(density, gaussian, seeded, target.is_rough)
        result = nuts(density, gaussian, plan, seeded)
    result.info = {"method": settings.method, "seed": settings.seed, **result.info}
    return result


def infer(target: Target, settings: Settings) -> tuple[dict[str, xr.Dataset], list[str]]:
    """ArviZ's ``posterior`` and ``sample_stats``, and the reasons not to trust them."""
    result = draw(target, settings)
    variables = _in_blocks(target.variables, result.x)
    result.stats |= {name: variables.pop(name) for name in target.stats}
    del result.x  # the checks need the room
    posterior = dataset(variables, target.dims, target.coords, attrs=result.info)
    if settings.method == "nuts":
        result.problems += trust.chain_problems(posterior, result.stats["diverging"])
    return {"posterior": posterior, "sample_stats": dataset(result.stats)}, result.problems


def _approximate(target: Target, settings: Settings) -> Draws:
    gaussian, value = target.gaussian, target.value or target.density
    if settings.method == "laplace":
        result = importance_sample(value, gaussian.push, settings, target.evaluations)
        result.problems += target.problems
        return result

    noisy = target.density if target.minibatch is None else target.minibatch(settings.seed)
    guide = svi(gaussian.whiten(noisy), seed=settings.seed, progress=settings.progress)
    result = importance_sample(
        value, lambda noise: gaussian.push(guide.push(noise)), settings, target.evaluations
    )
    result.info["steps"] = guide.steps
    if not guide.converged:
        batches = "" if target.minibatch is None else ", or raise batch_size"
        result.problems.append(
            f'SVI had not settled after {guide.steps:,} steps. Use method="nuts"{batches}.'
        )
    return result


def _in_blocks(variables: Callable, x: np.ndarray) -> dict[str, np.ndarray]:
    """The variables of all the points (chain, draw, coordinate), with few temporaries."""
    flat, results = x.reshape(-1, x.shape[-1]), {}
    for block in blocks(*flat.shape):
        for name, value in variables(flat[block]).items():
            if name not in results:
                results[name] = np.empty((len(flat), *value.shape[1:]), value.dtype)
            results[name][block] = value
    return {name: value.reshape(x.shape[:2] + value.shape[1:]) for name, value in results.items()}
