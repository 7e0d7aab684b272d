"""Fast NUTS and ArviZ conversion for any Pyro model."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyro
import torch
from pyro import poutine
from pyro.infer import MCMC
from torch import Tensor

from pyrocount.design.checks import check_whole
from pyrocount.exceptions import SlowModelWarning
from pyrocount.inference import trust
from pyrocount.inference.approximation import approximate
from pyrocount.inference.batches import Batches
from pyrocount.inference.conversion import Conversion
from pyrocount.inference.inference_data import InferenceData, dataset, from_datasets
from pyrocount.inference.methods import draw
from pyrocount.inference.pyro_density import PyroDensity
from pyrocount.inference.settings import Settings
from pyrocount.inference.sites import Given, Program, Site, is_computed, is_variable, sample_sites
from pyrocount.kernels.streams import derive_seed
from pyrocount.kernels.threads import blas_for


@contextlib.contextmanager
def _isolated(seed: int) -> Iterator[None]:
    """Seed torch, keep new Pyro parameters and turn validation off, all for this block alone."""
    store = pyro.get_param_store()
    with torch.random.fork_rng(), store.scope(store.get_state()), pyro.validation_enabled(False):
        torch.manual_seed(derive_seed(seed))
        yield


def sample_posterior(
    model: Callable,
    model_args: tuple = (),
    model_kwargs: Mapping[str, Any] | None = None,
    *,
    method: str = "nuts",
    chains: int = 4,
    draws: int = 1000,
    warmup: int | None = None,
    target_accept: float | None = None,
    init: Mapping[str, Any] | None = None,
    coords: Mapping[str, Any] | None = None,
    dims: Mapping[str, Any] | None = None,
    log_likelihood: bool = True,
    posterior_predictive: bool = False,
    seed: int = 0,
    progress: bool = True,
) -> InferenceData:
    """Draw from a Pyro model's posterior, and return ArviZ's object.

    The model is traced once and then runs without Python, with the chains in parallel. What keeps
    it from that gives a ``SlowModelWarning``; draws that cannot be trusted give a
    ``ConvergenceWarning``.

    Args:
        model: Called as ``model(*model_args, **model_kwargs)``. It may not subsample.
        method: ``"nuts"``; or ``"svi"`` or ``"laplace"``, which are Gaussian approximations.
        chains, draws: Every method returns ``chains`` × ``draws`` draws.
        warmup: NUTS: tuning steps of each chain; by default 100 to 300, the fewer the closer the
            posterior is to a Gaussian.
        target_accept: NUTS: by default chosen likewise, and raised for another run if any draw
            diverges.
        init: Values of some latent sites. The chains start in the mode above them.
        coords: The labels along each dimension, by its name. A plate names its dimension.
        dims: By site, names for its last dimensions.
        log_likelihood: Whether to add that group, which LOO and ``compare`` need.
        posterior_predictive: Whether to add new draws of the observed sites.
    """
    if method not in (methods := ("nuts", "svi", "laplace")):
        raise ValueError(f"method must be one of {methods}, not {method!r}.")
    settings = Settings(method, chains, draws, warmup, target_accept, seed=seed, progress=progress)
    if not isinstance(init, Mapping | None):
        raise TypeError(f"init must be a dict of values by site, not {type(init).__name__}.")
    bound = _bind(model, model_args, model_kwargs)
    with _isolated(seed):
        joint = PyroDensity(bound, init or {})
        settings.check_size(joint.density.size)
        conversion = Conversion(
            joint.program,
            lambda point: joint.given(point)[0],
            joint.prior.center,
            (chains, draws),
            Batches(),
            coords=coords,
            dims=dims,
            log_likelihood=log_likelihood,
            posterior_predictive=posterior_predictive,
        )
    if joint.density.slow:
        slow = f"The model will be sampled slowly: {'; '.join(joint.density.slow)}."
        warnings.warn(slow, SlowModelWarning, stacklevel=2)
    with _isolated(seed), blas_for(0):
        target, problems = approximate(joint.density, joint.prior, settings, stay=bool(init))
        result = draw(target, settings)
        groups = conversion.groups(result.x, result.info, derive_seed(seed, target.key))
    problems += result.problems
    if method == "nuts":
        latents = conversion.select(groups["posterior"], joint.latents)
        problems += trust.chain_problems(latents, result.stats["diverging"])
    groups["posterior"].attrs["problems"] = "\n".join(problems)
    trust.warn(problems)
    return from_datasets(groups | {"sample_stats": dataset(result.stats)})


def to_arviz(
    fitted: MCMC | Callable,
    model_args: tuple = (),
    model_kwargs: Mapping[str, Any] | None = None,
    *,
    model: Callable | None = None,
    draws: int = 1000,
    coords: Mapping[str, Any] | None = None,
    dims: Mapping[str, Any] | None = None,
    log_likelihood: bool = True,
    posterior_predictive: bool = False,
    seed: int = 0,
) -> InferenceData:
    """ArviZ's object, for a finished ``MCMC`` or a trained guide.

    Args:
        fitted: A ``pyro.infer.MCMC`` that has run, or a guide.
        model_args, model_kwargs: What the model is called with; by default what ``run`` was given.
        model: The model; needed with a guide. If it subsamples, it is run on each batch in turn.
        draws: How many draws to take from a guide.
        coords, dims, log_likelihood, posterior_predictive: As in :func:`sample_posterior`.
    """
    check_whole("draws", draws, 1)
    check_whole("seed", seed, 0)
    if isinstance(fitted, MCMC):
        if fitted._samples is None:
            raise ValueError("This MCMC has no draws yet. Call its run() first.")
        if model is None and not model_args and model_kwargs is None:
            model_args, model_kwargs = fitted._args, fitted._kwargs
        model = model or fitted.kernel.model
    if model is None:
        raise ValueError("to_arviz needs the model too. Pass it as model=.")
    batches = Batches()
    bound = batches(_bind(model, model_args, model_kwargs))
    with _isolated(seed):
        if isinstance(fitted, MCMC):
            samples, method = fitted.get_samples(group_by_chain=True), "nuts"
            extra = {"sample_stats": dataset({"diverging": _divergences(fitted)})}
        else:
            guide = _bind(fitted, model_args, model_kwargs)
            samples, method, extra = _from_guide(guide, bound, draws), "svi", {}
        points, given = _as_points(samples, batches)
        conversion = Conversion(
            Program.of(bound, sample_sites(given(torch.tensor(points[0, 0]))(bound))),
            given,
            points[0, 0],
            (points.shape[0], points.shape[1]),
            batches,
            coords=coords,
            dims=dims,
            log_likelihood=log_likelihood,
            posterior_predictive=posterior_predictive,
        )
        groups = conversion.groups(points, {"method": method}, derive_seed(seed, points[0, 0]))
    return from_datasets(groups | extra)


def _bind(function: Callable, args: tuple, kwargs: Mapping[str, Any] | None) -> Callable:
    if not callable(function):
        raise TypeError(f"Expected a Pyro model, a guide or an MCMC, not {function!r}.")
    if not isinstance(args, tuple | list):
        raise TypeError(f"model_args must be a tuple, such as (x,), not {type(args).__name__}.")
    return lambda: function(*args, **(kwargs or {}))


@torch.no_grad()
def _from_guide(guide: Callable, model: Callable, draws: int) -> dict[str, Tensor]:
    """Draws (1, draw, ...) of the model's latent sites, but for discrete ones that it sums out."""
    latents = {
        name: site
        for name, site in sample_sites(model).items()
        if is_variable(site) and not is_computed(site)
    }
    own = Batches()
    guided = sample_sites(own(guide))
    names = [name for name in latents if name in guided]
    for name, site in latents.items():
        if name not in guided and not site["fn"].has_enumerate_support:
            raise ValueError(f"The guide has no site {name!r}, which is latent in the model.")
    local = {name for name in guided if _is_inside(guided[name], own)}

    def one_draw() -> dict[Any, Tensor]:
        shared: dict[str, Tensor] = {}  # so that all the batches have the same global values

        def run() -> dict[Any, Tensor]:
            sites = sample_sites(poutine.condition(own(guide), shared))
            variables = {name: site for name, site in sites.items() if is_variable(site)}
            shared.update({n: site["value"] for n, site in variables.items() if n not in local})
            return {("posterior", name): sites[name]["value"] for name in names}

        return own.join(guided, own.each(run)) if local else run()

    results = [one_draw() for _ in range(draws)]
    return {key[1]: torch.stack([result[key] for result in results])[None] for key in results[0]}


def _is_inside(site: Site, batches: Batches) -> bool:
    return any(frame.name in batches.sizes for frame in site["cond_indep_stack"])


def _as_points(
    samples: Mapping[str, Tensor], batches: Batches
) -> tuple[np.ndarray, Callable[[Tensor], Given]]:
    """Draws as vectors (chain, draw, number), and the way from a vector back to the sites."""
    if not samples:
        raise ValueError("There are no draws of any latent site to convert.")
    flat = [x.reshape(*x.shape[:2], -1).double() for x in samples.values()]
    sizes = [x.shape[-1] for x in flat]

    def given(point: Tensor) -> Given:
        parts = dict(zip(samples, point.split(sizes), strict=True))

        def value(site: Site) -> Tensor | None:
            if (like := samples.get(site["name"])) is None:
                return None
            return batches.take(site, parts[site["name"]].view(like.shape[2:]).to(like))

        return Given(value)

    return torch.cat(flat, -1).numpy(force=True), given


def _divergences(mcmc: MCMC) -> np.ndarray:
    diverging = np.zeros((mcmc.num_chains, mcmc.num_samples), bool)
    for chain, diagnostics in enumerate(mcmc._diagnostics):
        diverging[chain, (diagnostics or {}).get("divergences", [])] = True
    return diverging
