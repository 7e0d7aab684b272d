"""The log density of a Pyro model, on one vector of unconstrained coordinates."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from pyro import poutine
from pyro.distributions import MaskedDistribution, constraints
from pyro.infer.autoguide.initialization import InitMessenger, init_to_uniform
from pyro.infer.mcmc.util import initialize_model
from pyro.poutine.util import site_is_factor, site_is_subsample
from scipy.optimize import minimize
from torch import Tensor
from torch.distributions import biject_to
from torch.fx.experimental.proxy_tensor import make_fx

from pyrocount.inference.density import Density
from pyrocount.inference.gaussian import Gaussian
from pyrocount.inference.mode import by_differences, find_mode

_log = logging.getLogger(__name__)

_START = init_to_uniform(radius=0.5)
_WHITENING_LIMIT = 300


class PyroDensity:
    """Pyro's own potential, with discrete sites summed out as its NUTS does."""

    def __init__(self, model: Callable[[], object]) -> None:
        start, self._potential, self._transforms, _ = initialize_model(model, init_strategy=_START)
        if not start:
            raise ValueError("The model has no continuous latent site, so nothing can be sampled.")
        self._like = start
        self.start = np.concatenate([v.double().cpu().numpy().ravel() for v in start.values()])
        self._function = self._traced()
        self.density = Density.from_python(self._evaluate, len(self.start))

    def _split(self, x: Tensor) -> dict[str, Tensor]:
        parts = x.split([like.numel() for like in self._like.values()], -1)
        return {
            name: part.reshape(x.shape[:-1] + like.shape).to(like)
            for (name, like), part in zip(self._like.items(), parts, strict=True)
        }

    def _value_and_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            value = -self._potential(self._split(x.requires_grad_()))
            return value.detach(), torch.autograd.grad(value, x)[0]

    def _traced(self) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
        """The value and gradient as one list of torch operations, without Pyro or autograd.

        Tracing with fake tensors fails on a model whose course depends on a value, rather than
        freezing one course. Such a model runs as it is.
        """
        trace = make_fx(
            lambda x: self._value_and_gradient(x), tracing_mode="fake", _allow_non_fake_inputs=True
        )
        try:
            graph = trace(torch.tensor(self.start))
        except Exception:
            _log.debug("The model cannot be traced.", exc_info=True)
            return self._value_and_gradient
        graph.graph.eliminate_dead_code()
        graph.recompile()
        return torch.inference_mode()(graph.forward)

    def _evaluate(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        try:
            value, gradient = self._function(torch.from_numpy(x))
        except torch.linalg.LinAlgError:
            return -np.inf, x
        return value.item(), gradient.numpy()

    def constrain(self, x: np.ndarray) -> dict[str, Tensor]:
        """The latent sites' values for points of shape (..., size)."""
        parts = self._split(torch.from_numpy(x))
        return {name: self._transforms[name].inv(part).detach() for name, part in parts.items()}

    def approximate(self) -> tuple[Gaussian, float | None]:
        """The Gaussian at the mode and its misfit, if that is small; else a unit one at the start.

        The mode of a hierarchical model lies in the neck of its funnel, and is of no use.
        """
        fallback = Gaussian.standard(self.start)
        if self.density.size > _WHITENING_LIMIT:
            return fallback, None

        def negative(x: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.density(x)
            return (-value, -gradient) if np.isfinite(value) else (1e300, 0 * x)

        with np.errstate(all="ignore"):
            near = minimize(
                negative, self.start, jac=True, method="L-BFGS-B", options={"maxfun": 200}
            )
            curvature = by_differences(self.density)
            try:
                laplace = find_mode(self.density, curvature, near.x, tolerance=0.1, iterations=8)[0]
            except (np.linalg.LinAlgError, FloatingPointError):
                return fallback, None
        misfit = laplace.misfit(self.density)
        return (laplace, misfit) if misfit < 0.25 else (fallback, None)


def sites(model: Callable[[], object]) -> dict[str, Any]:
    """The sample sites of one run."""
    nodes = poutine.trace(model).get_trace().nodes
    return {name: site for name, site in nodes.items() if site["type"] == "sample"}


def check_model(model: Callable[[], object]) -> None:
    """Refuse subsampling, a moving support, and bad observations: sampling checks none of them."""

    def start(site: Any) -> Tensor | None:
        return None if site["fn"].support.is_discrete else _START(site)

    first, second = (sites(InitMessenger(start)(model)) for _ in range(2))
    for name, site in first.items():
        if not site["is_observed"] and not site_is_subsample(site) and name in second:
            _require_fixed_support(name, site, second[name])
        if site["is_observed"] and not site_is_factor(site) and site["mask"] is None:
            _require_support(name, site["fn"], site["value"])
        if site_is_subsample(site) and len(site["value"]) < site["fn"].size:
            raise ValueError(
                f"The plate {name!r} subsamples {len(site['value'])} of {site['fn'].size} rows, "
                "but NUTS needs them all. Remove its subsample, or use SVI and then to_arviz."
            )


def _require_fixed_support(name: str, site: Any, other: Any) -> None:
    """Pyro's potential keeps the bounds of its first run, and would cut the posterior off there."""
    if site["fn"].support.is_discrete:
        return
    here, there = (biject_to(s["fn"].support) for s in (site, other))
    point = torch.ones_like(here.inv(site["value"]))
    if not torch.equal(here(point), there(point)):
        raise ValueError(
            f"The support of {name!r} depends on another latent site, and NUTS needs fixed bounds. "
            "Sample a value with fixed bounds, such as a share in (0, 1), and compute this one "
            "from it with pyro.deterministic."
        )


def _require_support(name: str, distribution: Any, value: Tensor) -> None:
    while isinstance(distribution, torch.distributions.Independent):
        distribution = distribution.base_dist
    if isinstance(distribution, MaskedDistribution) or not distribution._validate_args:
        return
    support = distribution.support
    if constraints.is_dependent(support) or any(map(torch.is_tensor, vars(support).values())):
        return  # it may move with the parameters
    valid = support.check(value)
    if not valid.all():
        raise ValueError(
            f"The observations of {name!r} must lie in {support}, but "
            f"{int((~valid).sum())} do not, the first at index {(~valid).nonzero()[0].tolist()}."
        )
