"""Runs a Pyro model at given latent values, and reads densities off its sites."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import pyro
import torch
from pyro import poutine
from pyro.distributions import Delta, MaskedDistribution, constraints
from pyro.distributions.torch_distribution import ExpandedDistribution
from pyro.distributions.util import scale_and_mask
from pyro.infer import config_enumerate, infer_discrete
from pyro.infer.mcmc.util import TraceEinsumEvaluator
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_factor, site_is_subsample
from torch import Tensor

Site: TypeAlias = Any
"""Pyro's message of a ``sample`` statement."""

_NEGLIGIBLE = 300.0  # a log likelihood this far below another adds nothing, yet does not underflow


class Given(Messenger):
    """Conditions each latent site on ``value(site)``, unless that is None."""

    def __init__(self, value: Callable[[Site], Tensor | None]) -> None:
        super().__init__()
        self._value = value

    def _pyro_sample(self, site: Site) -> None:
        if site["value"] is not None or site_is_subsample(site) or is_computed(site):
            return
        if (value := self._value(site)) is not None:
            site.update(value=value, is_observed=True, infer={**site["infer"], "_given": True})


class Program(NamedTuple):
    """A model, and whether it has discrete latent sites to be summed out.

    Attributes:
        nesting: How many dimensions its plates take.
    """

    model: Callable[[], object]
    nesting: int
    enumerates: bool

    @classmethod
    def of(cls, model: Callable[[], object], sites: dict[str, Site]) -> Program:
        """From the sites of a run in which all other latent sites were given."""
        frames = [frame for site in sites.values() for frame in site["cond_indep_stack"]]
        nesting = -min((frame.dim for frame in frames if frame.vectorized), default=0)
        enumerates = any(
            not site["is_observed"] and getattr(site["fn"], "has_enumerate_support", False)
            for site in sites.values()
        )
        return cls(model, nesting, enumerates)

    def trace(self, given: Given) -> poutine.Trace:
        """A run in which each discrete site takes all its values, along a dimension of its own."""
        model = given(self.model)
        if self.enumerates:
            model = poutine.enum(config_enumerate(model), first_available_dim=-1 - self.nesting)
        return poutine.trace(model).get_trace()

    def with_labels(self, given: Given) -> dict[str, Site]:
        """The sites of a run in which the discrete ones are drawn from their posterior."""
        model = given(self.model)
        if self.enumerates:
            model = infer_discrete(config_enumerate(model), -1 - self.nesting)
        return sample_sites(model)

    def log_joint(self, trace: poutine.Trace, terms: dict[str, Tensor] | None = None) -> Tensor:
        """The sum of the sites' log densities, or of ``terms`` in their place."""
        terms = terms or log_probs(_samples(trace))
        if not self.enumerates:
            return sum(
                (term.sum() for term in terms.values()), torch.zeros((), dtype=torch.float64)
            )
        for name, term in terms.items():
            trace.nodes[name].update({"log_prob": term, "unscaled_log_prob": term})
        return TraceEinsumEvaluator(trace, True, self.nesting).log_prob(trace)

    def log_likelihoods(self, trace: poutine.Trace) -> dict[str, Tensor]:
        """Of each observation given all the others, with the discrete sites summed out.

        The log joint's slope in an observation's log likelihood L is the posterior q of the labels
        that it depends on. Then q/L is their posterior without it, over which L is averaged.
        """
        sites = _samples(trace)
        terms = log_probs({name: site for name, site in sites.items() if is_data(site)})
        labelled = [name for name, term in terms.items() if self.label_dims(term)]
        if not labelled:
            return terms
        with torch.enable_grad():
            for name in labelled:
                best = terms[name].amax(self.label_dims(terms[name]), keepdim=True)
                terms[name] = terms[name].maximum(best - _NEGLIGIBLE).detach().requires_grad_()
            others = log_probs({name: site for name, site in sites.items() if name not in terms})
            log_joint = self.log_joint(trace, others | terms)
            slopes = torch.autograd.grad(log_joint, [terms[name] for name in labelled])
        for name, q in zip(labelled, slopes, strict=True):
            dims, term = self.label_dims(q), terms[name].detach()
            terms[name] = q.sum(dims).log() - (q.log() - term).logsumexp(dims)
        return terms

    def label_dims(self, x: Tensor) -> tuple[int, ...]:
        """The dimensions of a site's batch along which discrete sites take their values."""
        return tuple(range(x.ndim - self.nesting)) if self.enumerates else ()


def sample_sites(model: Callable[[], object]) -> dict[str, Site]:
    """The sample sites of one run."""
    return _samples(poutine.trace(model).get_trace())


def _samples(trace: poutine.Trace) -> dict[str, Site]:
    return {name: site for name, site in trace.nodes.items() if site["type"] == "sample"}


def log_probs(sites: dict[str, Site]) -> dict[str, Tensor]:
    """With the model's own scales and masks, but not the scale of a plate that subsamples."""
    terms = {}
    for name, site in sites.items():
        if not site_is_subsample(site):
            log_prob = site["fn"].log_prob(site["value"], *site["args"], **site["kwargs"])
            share = math.prod(f.size / (f.full_size or f.size) for f in site["cond_indep_stack"])
            terms[name] = scale_and_mask(log_prob.double(), site["scale"] * share, site["mask"])
    return terms


def _layers(distribution: Any) -> list[Any]:
    """A distribution, and those that it only masks, expands or makes events of."""
    wrappers = MaskedDistribution, torch.distributions.Independent, ExpandedDistribution
    inner = _layers(distribution.base_dist) if isinstance(distribution, wrappers) else []
    return [distribution, *inner]


def is_computed(site: Site) -> bool:
    """Whether it is a function of other sites: deterministic, or reparametrised."""
    return isinstance(_layers(site["fn"])[-1], Delta)


def is_data(site: Site) -> bool:
    is_other = site["infer"].get("_given") or site_is_factor(site) or site_is_subsample(site)
    return site["is_observed"] and not is_other and not is_computed(site)


def is_variable(site: Site) -> bool:
    """Whether it belongs in the posterior."""
    return not (is_data(site) or site_is_factor(site) or site_is_subsample(site))


def mask_of(site: Site) -> Tensor:
    """Which of a site's events count."""
    masks = [site["mask"]] + [
        layer._mask
        for layer in _layers(site["fn"])
        if isinstance(layer, MaskedDistribution) and layer.event_dim == site["fn"].event_dim
    ]
    mask = torch.tensor(True)
    for each in masks:
        mask = mask if each is None else mask & each
    return mask


def check(model: Callable[[], object]) -> None:
    """Refuse parameters and observations out of range: sampling checks neither."""
    with pyro.validation_enabled(True), torch.no_grad():
        for name, site in sample_sites(model).items():
            if is_data(site):
                _require_support(name, site)


def _require_support(name: str, site: Site) -> None:
    layers = _layers(site["fn"])
    support, mask = layers[-1].support, mask_of(site)
    is_masked = any(isinstance(layer, MaskedDistribution) for layer in layers)
    if not layers[-1]._validate_args or constraints.is_dependent(support):
        return
    if any(map(torch.is_tensor, vars(support).values())) or (is_masked and site["fn"].event_dim):
        return  # it may move with the parameters, or hold for only part of an event
    events = site["fn"].event_dim - layers[-1].event_dim
    invalid = ~support.check(site["value"]) & mask.reshape(mask.shape + (1,) * events)
    if invalid.any():
        raise ValueError(
            f"The observations of {name!r} must lie in {support}, but "
            f"{int(invalid.sum())} do not, the first at index {invalid.nonzero()[0].tolist()}."
        )
