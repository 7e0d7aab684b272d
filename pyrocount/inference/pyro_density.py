"""The log density of a Pyro model, on one vector of unconstrained coordinates."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import Transform, biject_to

from pyrocount.inference import sites as pyro_sites
from pyrocount.inference.density import Density
from pyrocount.inference.search import PRIOR_DRAWS, Prior, few_draws
from pyrocount.inference.sites import Given, Program, Site
from pyrocount.kernels.tape.callbacks import OUTSIDE_DOMAIN


class Latent(NamedTuple):
    """A continuous latent site: its coordinates, their shape, and its value's dtype."""

    positions: slice
    shape: torch.Size
    dtype: torch.dtype


class PyroDensity:
    """Pyro's log joint density, with discrete sites summed out as its NUTS does.

    Each site's transform comes from its support in the same run, so bounds may depend on other
    sites. Build and use this with validation off.

    Args:
        init: Starting values of some latent sites.

    Attributes:
        prior: Where to look for the posterior. The density is finite at its ``center``.
    """

    def __init__(self, model: Callable[[], object], init: Mapping[str, Any]) -> None:
        self.latents: dict[str, Latent] = {}
        self._init, self._center, self._draws = init, list[np.ndarray](), list[np.ndarray]()
        first = pyro_sites.sample_sites(Given(self._first_value)(model))
        for name, site in first.items():
            if site_is_subsample(site) and len(site["value"]) < site["fn"].size:
                raise ValueError(
                    f"The plate {name!r} subsamples {len(site['value'])} of {site['fn'].size} "
                    "rows, but all are needed. Remove its subsample, or use Pyro's SVI and then "
                    "to_arviz."
                )
        if not self.latents:
            raise ValueError("The model has no continuous latent site, so nothing can be sampled.")
        if unknown := [name for name in init if name not in self.latents]:
            raise ValueError(
                f"init names {unknown}, but the continuous latent sites are {list(self.latents)}."
            )
        self.program = Program.of(model, first)
        blocks = [latent.positions for latent in self.latents.values()]
        prior = Prior(np.concatenate(self._center), blocks, self._draws)
        self.prior = prior._replace(center=self._valid_point(prior))
        self.density = Density.traced(self.log_density, self.prior.center)

    def _first_value(self, site: Site) -> Tensor | None:
        """Lay the site out, and give it the value nearest to 0 in the middle half of its prior."""
        name, distribution = site["name"], site["fn"]
        if distribution.has_enumerate_support:
            return None
        transform = _transform(site)
        shape = torch.Size(transform.inverse_shape(distribution.shape()))
        count = few_draws(shape.numel())
        try:
            values = distribution.sample((count,))
            dtype, draws = values.dtype, transform.inv(values.double())
        except NotImplementedError:  # an improper prior
            dtype, draws = torch.get_default_dtype(), 2 * torch.randn(count, *shape).double()
        flat = draws.nan_to_num(0, 30, -30).reshape(count, -1).numpy(force=True)
        low, high = np.sort(flat, 0)[[count // 4, -count // 4]]
        center = torch.from_numpy(np.clip(0, low, high)).view(shape)
        if name in self._init:
            center = _unconstrain(site, transform, self._init[name])
        start = sum(map(len, self._center))
        self.latents[name] = Latent(slice(start, start + shape.numel()), shape, dtype)
        self._center.append(center.numpy().ravel())
        self._draws.append(flat)
        return transform(center).to(dtype)

    def _valid_point(self, prior: Prior) -> np.ndarray:
        """The center if the density is finite there, else 0 or a draw of the prior."""
        given = np.zeros(len(prior.center), bool)
        for name in self._init:
            given[self.latents[name].positions] = True
        others = [np.zeros(len(given)), *prior.whole_draws()[: PRIOR_DRAWS // 4]]
        for point in [prior.center, *(np.where(given, prior.center, x) for x in others)]:
            if self._is_finite(point):
                pyro_sites.check(self.given(torch.tensor(point))[0](self.program.model))
                return point
        model = self.given(torch.tensor(prior.center))[0](self.program.model)
        pyro_sites.check(model)
        terms = pyro_sites.log_probs(pyro_sites.sample_sites(model))
        names = [name for name, term in terms.items() if not term.isfinite().all()]
        raise ValueError(
            f"The log density is not finite at any starting point that was tried, first at the "
            f"sites {names}. Check their data and parameters, or give values that work in init."
        )

    def _is_finite(self, point: np.ndarray) -> bool:
        try:
            with torch.no_grad():
                return bool(self.log_density(torch.tensor(point)).isfinite())
        except OUTSIDE_DOMAIN:
            return False

    def given(self, x: Tensor) -> tuple[Given, list[Tensor]]:
        """A handler that sets the latent sites from x, and a list for their log Jacobians."""
        jacobians: list[Tensor] = []
        sizes = [latent.shape.numel() for latent in self.latents.values()]
        parts = dict(zip(self.latents, x.split(sizes), strict=True))

        def value(site: Site) -> Tensor | None:
            if site["fn"].has_enumerate_support:
                return None
            if (latent := self.latents.get(site["name"])) is None:
                raise RuntimeError(
                    f"The site {site['name']!r} is sampled in some runs of the model and not in "
                    "others. Sample it in every run."
                )
            transform, free = biject_to(site["fn"].support), parts[site["name"]].view(latent.shape)
            constrained = transform(free)
            jacobian = transform.log_abs_det_jacobian(free, constrained)
            if site["name"].endswith("_unobserved") and torch.is_tensor(site["mask"]):
                # Where obs_mask has an observation, this value is unused and has no density.
                proper = -free.square().reshape(*site["fn"].batch_shape, -1).sum(-1) / 2
                jacobian = torch.where(site["mask"], jacobian, proper)
            jacobians.append(jacobian.sum())
            return constrained.to(latent.dtype)

        return Given(value), jacobians

    def log_density(self, x: Tensor) -> Tensor:
        handler, jacobians = self.given(x)
        trace = self.program.trace(handler)
        if len(jacobians) < len(self.latents):
            name = next(name for name in self.latents if name not in trace.nodes)
            raise RuntimeError(
                f"The site {name!r} is left out of some runs. Sample it in every run."
            )
        return sum(jacobians, self.program.log_joint(trace))


def _transform(site: Site) -> Transform:
    name, support = site["name"], site["fn"].support
    if support.is_discrete:
        raise ValueError(
            f"The latent site {name!r} is discrete and its values cannot be listed, so it can be "
            "neither sampled nor summed out. Observe it; for missing outcomes, observe "
            "y.nan_to_num() under poutine.mask(mask=~y.isnan())."
        )
    try:
        return biject_to(support)
    except NotImplementedError as error:
        raise ValueError(f"The latent site {name!r} cannot be sampled: {error}") from error


def _unconstrain(site: Site, transform: Transform, given: Any) -> Tensor:
    name, distribution = site["name"], site["fn"]
    try:
        value = torch.as_tensor(given, dtype=torch.float64).detach().expand(distribution.shape())
    except (RuntimeError, TypeError, ValueError) as error:
        raise ValueError(
            f"init[{name!r}] must be numbers of shape {tuple(distribution.shape())}, not {given!r}."
        ) from error
    free = transform.inv(value)
    if not (distribution.support.check(value).all() and free.isfinite().all()):
        raise ValueError(
            f"init[{name!r}] must lie inside {distribution.support}, not at {given!r}."
        )
    return free
