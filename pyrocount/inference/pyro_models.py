"""Fast NUTS and ArviZ conversion for any Pyro model."""

from __future__ import annotations

import contextlib
import logging
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import numpy as np
import pyro
import torch
from pyro import poutine
from pyro.distributions.util import scale_and_mask
from pyro.infer import MCMC, config_enumerate, infer_discrete
from pyro.poutine.subsample_messenger import SubsampleMessenger
from pyro.poutine.util import site_is_factor, site_is_subsample
from torch import Tensor
from torch.testing import assert_close

from pyrocount.design.checks import check_whole
from pyrocount.inference import trust
from pyrocount.inference.inference_data import InferenceData, dataset, from_datasets
from pyrocount.inference.nuts import nuts
from pyrocount.inference.pyro_density import PyroDensity, check_model, sites
from pyrocount.inference.settings import Settings

_log = logging.getLogger(__name__)

_MOST_BYTES = 8 * 2**30
_BATCH_DRAWS, _BATCH_VALUES = 256, 2**18  # the most that one run of a model handles
_SPOT_CHECKS = 8


@contextlib.contextmanager
def _isolated(seed: int) -> Iterator[None]:
    """Seed torch and keep new Pyro parameters, both for this block alone."""
    store = pyro.get_param_store()
    with torch.random.fork_rng(), store.scope(store.get_state()):
        torch.manual_seed(int(np.random.SeedSequence(seed).generate_state(1)[0]))
        yield


def sample_posterior(
    model: Callable,
    model_args: tuple = (),
    model_kwargs: Mapping[str, Any] | None = None,
    *,
    chains: int = 4,
    draws: int = 1000,
    warmup: int | None = None,
    target_accept: float | None = None,
    seed: int = 0,
    progress: bool = True,
) -> InferenceData:
    """Sample a Pyro model with nutpie's NUTS. Returns ArviZ's object, with ``log_likelihood``.

    The chains run one after another, since Pyro's handler stack is global.

    Args:
        model: Called as ``model(*model_args, **model_kwargs)``. It may not subsample.
        warmup: Tuning steps of each chain. By default 100 to 400, the fewer the closer the
            posterior is to a Gaussian.
        target_accept: By default chosen likewise, and raised for another run if any draw diverges.
    """
    settings = Settings("nuts", chains, draws, warmup, target_accept, seed=seed, progress=progress)
    bound = _bind(model, model_args, model_kwargs)
    with _isolated(seed):
        check_model(bound)
    with _isolated(seed), pyro.validation_enabled(False):
        target = PyroDensity(bound)
        result = nuts(target.density, target.approximate()[0], settings)
        samples = target.constrain(result.x)
        idata = _convert(bound, samples, result.stats, {"method": "nuts", **result.info})
    latent = dataset({name: _numpy(value) for name, value in samples.items()})
    trust.warn(trust.chain_problems(latent, result.stats["diverging"]))
    return idata


def to_arviz(
    fitted: MCMC | Callable,
    model_args: tuple = (),
    model_kwargs: Mapping[str, Any] | None = None,
    *,
    model: Callable | None = None,
    draws: int = 1000,
    seed: int = 0,
) -> InferenceData:
    """ArviZ's object, with ``log_likelihood``, for a finished ``MCMC`` or a trained guide.

    Args:
        fitted: A ``pyro.infer.MCMC`` that has run, or a guide.
        model_args, model_kwargs: What the model is called with; by default what ``run`` was given.
        model: The model; needed with a guide. Its plates take all rows, even if it subsamples.
        draws: How many draws to take from a guide.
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
    bound = _bind(model, model_args, model_kwargs)
    with _isolated(seed), _all_rows(), torch.no_grad():
        if isinstance(fitted, MCMC):
            samples = fitted.get_samples(group_by_chain=True)
            return _convert(bound, samples, _divergences(fitted), {"method": "nuts"})
        guide = _bind(fitted, model_args, model_kwargs)
        traces = [_latents(guide, bound) for _ in range(draws)]
        samples = {name: torch.stack([t[name] for t in traces])[None] for name in traces[0]}
        return _convert(bound, samples, {}, {"method": "svi"})


def _bind(function: Callable, args: tuple, kwargs: Mapping[str, Any] | None) -> Callable:
    if not callable(function):
        raise TypeError(f"Expected a Pyro model, a guide or an MCMC, not {function!r}.")
    if not isinstance(args, tuple | list):
        raise TypeError(f"model_args must be a tuple, such as (x,), not {type(args).__name__}.")
    return lambda: function(*args, **(kwargs or {}))


def _all_rows() -> Any:
    """Ignore every plate's ``subsample_size``. No handler can: the plate checks it afterwards."""
    choose = SubsampleMessenger._subsample

    def whole(name: str, size: Any = None, subsample_size: Any = None, *rest: Any) -> Any:
        return choose(name, size, None, *rest)

    return mock.patch.object(SubsampleMessenger, "_subsample", staticmethod(whole))


def _latents(guide: Callable, model: Callable) -> dict[str, Tensor]:
    """One draw of the model's latent sites, without the guide's auxiliary ones."""
    replayed = poutine.replay(model, trace=poutine.trace(guide).get_trace())
    return {
        name: site["value"]
        for name, site in sites(replayed).items()
        if not site["is_observed"] and not site_is_subsample(site)
    }


def _divergences(mcmc: MCMC) -> dict[str, np.ndarray]:
    diverging = np.zeros((mcmc.num_chains, mcmc.num_samples), bool)
    for chain, diagnostics in enumerate(mcmc._diagnostics):
        diverging[chain, (diagnostics or {}).get("divergences", [])] = True
    return {"diverging": diverging}


def _numpy(value: Tensor) -> np.ndarray:
    return value.detach().cpu().numpy()


def _convert(
    model: Callable, samples: dict[str, Tensor], stats: dict[str, np.ndarray], attrs: dict
) -> InferenceData:
    """Run the model on the draws, for its deterministic sites and its log likelihood."""
    shape = next(iter(samples.values())).shape[:2]
    flat = {name: value.flatten(0, 1) for name, value in samples.items()}
    groups: dict[str, dict[str, np.ndarray]] = {"posterior": {}, "log_likelihood": {}}
    observed: dict[str, Tensor] = {}

    def record(values: dict[str, Tensor]) -> dict[tuple[str, str], Tensor]:
        results = {}
        for name, site in _run(model, values).items():
            if site_is_subsample(site) or site_is_factor(site):
                continue
            if name in samples or not site["is_observed"] or site["infer"].get("_deterministic"):
                results["posterior", name] = site["value"]
            else:
                observed.setdefault(name, site["value"])
                results["log_likelihood", name] = _log_likelihood(site)
        return results

    with torch.no_grad(), pyro.validation_enabled(False):
        first = record({name: value[0] for name, value in flat.items()})
        size = _BATCH_VALUES // sum(value.numel() for value in first.values())
        for at, results in _in_batches(record, flat, min(size, _BATCH_DRAWS)):
            for (group, name), value in results.items():
                if name not in groups[group]:
                    groups[group][name] = _allocate(f"{group} of {name!r}", shape, _numpy(value)[0])
                groups[group][name].reshape(shape.numel(), *value.shape[1:])[at] = _numpy(value)
    datasets = {
        "posterior": dataset(groups["posterior"], attrs=attrs),
        "sample_stats": dataset(stats),
        "log_likelihood": dataset(groups["log_likelihood"]),
        "observed_data": dataset({name: _numpy(y) for name, y in observed.items()}, sampled=False),
    }
    return from_datasets({name: group for name, group in datasets.items() if group.data_vars})


def _allocate(what: str, shape: torch.Size, like: np.ndarray) -> np.ndarray:
    if (size := shape.numel() * like.nbytes) > _MOST_BYTES:
        raise MemoryError(f"The {what} would take {size / 2**30:.0f} GiB. Take fewer draws.")
    return np.empty((*shape, *like.shape), like.dtype)


def _in_batches(
    function: Callable[[dict], dict], draws: dict[str, Tensor], size: int
) -> Iterator[tuple[slice, dict]]:
    """The function's results, each with a leading dimension for a run of the draws.

    A model that branches on a value or draws at random has to go singly. ``vmap`` refuses most of
    them, but misses one that catches its error or draws from NumPy. Spot checks find those.
    """

    def singly(i: int) -> dict:
        return function({name: value[i] for name, value in draws.items()})

    count, done = len(next(iter(draws.values()))), 0
    while size > 1 and done < count:
        at = slice(done, min(done + size, count))
        try:
            with warnings.catch_warnings(action="ignore"):  # of operations that it has to loop over
                results = torch.vmap(function)({name: value[at] for name, value in draws.items()})
            for row in () if done else range(0, at.stop, -(-at.stop // _SPOT_CHECKS)):
                for key, value in singly(row).items():
                    atol = 1e-5 * float(value.nan_to_num(0, 0, 0).double().norm())
                    assert_close(results[key][row], value, rtol=0, atol=atol, equal_nan=True)
        except Exception:
            _log.debug("The model cannot be vectorised.", exc_info=True)
            break
        yield at, results
        done = at.stop
    for i in range(done, count):
        yield slice(i, i + 1), {key: value[None] for key, value in singly(i).items()}


def _run(model: Callable, values: dict[str, Tensor]) -> dict[str, Any]:
    """The sites given these values. Those that NUTS summed out are drawn from their posterior."""
    given = poutine.condition(model, values)
    found = sites(given)
    if all(site["is_observed"] or site_is_subsample(site) for site in found.values()):
        return found
    dims = [f.dim for site in found.values() for f in site["cond_indep_stack"] if f.vectorized]
    return sites(infer_discrete(config_enumerate(given), min(dims, default=0) - 1))


def _log_likelihood(site: Any) -> Tensor:
    """With the model's own scale and mask, but not that of a plate given ``subsample=``."""
    log_prob = site["fn"].log_prob(site["value"])
    share = math.prod(f.size / (f.full_size or f.size) for f in site["cond_indep_stack"])
    return scale_and_mask(log_prob, site["scale"] * share, site["mask"])
