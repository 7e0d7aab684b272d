"""The Pyro template as a compiled density: its prior on the tape, the rows in their own loop."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numba
import numpy as np
import pyro
import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger
from scipy import sparse
from torch import Tensor
from torch.distributions import Transform, biject_to

from pyrocount.glm.likelihood import Likelihood
from pyrocount.glm.spec import ModelSpec
from pyrocount.glm.template import Prior, sample_variables
from pyrocount.inference.density import Density
from pyrocount.inference.transport import PriorPrecision
from pyrocount.kernels.addresses import Packed, call, clear, finish, unpack, view
from pyrocount.kernels.tape import Tape, run_tape
from pyrocount.terms.fields import Field, LinearNormal
from pyrocount.terms.shrinkage import has_kink, smooth_log_prob
from pyrocount.terms.sites import bounds, real, unwrapped


class Site(NamedTuple):
    """A latent site at some point. Under a :class:`LinearNormal`, it is that prior's raw vector.

    Attributes:
        at: The positions of its coordinates.
        basis: Of that prior.
    """

    at: np.ndarray
    prior: Any
    transform: Transform
    coordinates: Tensor
    value: Tensor
    basis: sparse.csc_array | None


class _AtCoordinates(Messenger):
    """Gives the latent sites their values from unconstrained coordinates; from zeros if None."""

    def __init__(self, x: Tensor | None) -> None:
        self.x, self.size = x, 0
        self.sites: dict[str, Site] = {}

    def _pyro_sample(self, msg: Any) -> None:
        if msg["is_observed"]:
            return
        is_linear = isinstance(msg["fn"], LinearNormal)
        prior = msg["fn"].raw if is_linear else msg["fn"]
        transform, shape = biject_to(prior.support), prior.event_shape
        shape = shape if bounds(prior) else transform.inverse_shape(shape)
        start, self.size = self.size, self.size + math.prod(shape)
        if self.x is None:
            coordinates = real(np.zeros(shape))
        else:
            coordinates = self.x[..., start : self.size].reshape(self.x.shape[:-1] + shape)
        value = transform(coordinates)
        if "shift" in msg["infer"]:
            value = value + msg["infer"]["shift"]
        basis, at = msg["fn"].basis if is_linear else None, np.arange(start, self.size)
        self.sites[msg["name"]] = Site(at, prior, transform, coordinates, value, basis)
        msg["value"] = msg["fn"].from_raw(value) if is_linear else value


class Posterior:
    """The Pyro model's log density, up to a constant, in unconstrained coordinates x.

    Attributes:
        sites: At x = 0.
        to_beta: From x to the likelihood's β.
    """

    def __init__(self, spec: ModelSpec, prior: Prior, likelihood: Likelihood) -> None:
        self.spec, self.prior, self.likelihood = spec, prior, likelihood
        self.sites = self._run(None)[0]
        self.size = sum(len(site.at) for site in self.sites.values())
        self.to_beta = Tape(lambda x: (self._beta(self._run(x)[1]),), np.zeros(self.size))

    def _run(self, x: Tensor | None) -> tuple[dict[str, Site], dict[str, Tensor]]:
        with poutine.block(), pyro.validation_enabled(False), _AtCoordinates(x) as handler:
            return handler.sites, sample_variables(self.spec, self.prior)

    def _beta(self, values: dict[str, Tensor]) -> Tensor:
        parts = []
        for name, parameter in self.spec.family.all_parameters.items():
            if predictor := self.spec.predictors.get(name):
                effects = [values[effect] for term in predictor.terms for effect in term.effects]
                level = values[predictor.intercept] if predictor.intercept else real(0.0)
                if (shift := self.likelihood.shifts[name]).any():
                    level = level + values[predictor.fixed.coef] @ real(shift)
                parts += [level[None], *effects]
            else:
                value = values[name] if name in values else real(self.spec.fixed[name])
                parts.append(parameter.link(value)[None])
        return torch.cat(parts)

    def variables(self, points: np.ndarray, log_prior: bool = False) -> dict[str, np.ndarray]:
        """The posterior variables in the user's units, for points of shape (..., size).

        Args:
            log_prior: Add ``"lprior"``: that of all sites but the fields, whose prior is learned.
        """
        sites, values = self._run(torch.from_numpy(points))
        found = {name: values[name].numpy() for name in self.spec.dims}
        if log_prior:
            chosen = (site for site in sites.values() if not isinstance(site.prior, Field))
            parts = (site.prior.log_prob(site.value).numpy() for site in chosen)
            found["lprior"] = sum(parts, np.zeros(points.shape[:-1]))
        return found

    def _trace_back(self, log_prob: Callable[[Any, Tensor], Tensor]) -> Tape:
        def back(x: Tensor, by_beta: Tensor) -> tuple[Any, Tensor]:
            sites, values = self._run(x.requires_grad_())
            total = sum(
                log_prob(site.prior, site.value).sum()
                + site.transform.log_abs_det_jacobian(site.coordinates, site.value).sum()
                for site in sites.values()
            )
            return total, torch.autograd.grad(total + self._beta(values) @ by_beta, x)[0]

        return Tape(back, np.zeros(self.size), np.ones(self.likelihood.size))

    @cached_property
    def back(self) -> Tape:
        """From x and the likelihood's gradient in β, to the log prior and the whole gradient."""
        return self._trace_back(lambda prior, value: prior.log_prob(value))

    @cached_property
    def smooth_back(self) -> Tape:
        """The same with the kinks of Laplace priors rounded off, for Newton's method."""
        kinked = any(has_kink(site.prior) for site in self.sites.values())
        return self._trace_back(smooth_log_prob) if kinked else self.back

    def density(self, likelihood: Density | None = None, *, smooth: bool = False) -> Density:
        """With another ``likelihood`` of β, if one is given."""
        back = self.smooth_back if smooth else self.back
        calls = self.to_beta, likelihood or self.likelihood.density, back
        state = Packed((self.likelihood.size, *(inner.handle for inner in calls)), _CHAIN)
        return Density.compiled(_log_posterior, state, self.size, *calls)

    @cached_property
    def precision(self) -> PriorPrecision | None:
        """That of all the fields, if there are any."""

        def entries(sites: dict[str, Site]) -> list[tuple]:
            fields = [site for site in sites.values() if isinstance(site.prior, Field)]
            return [(site.at, *site.prior.precision()) for site in fields]

        def values(x: Tensor) -> tuple[Tensor]:
            return (torch.cat([values for *_, values in entries(self._run(x)[0])]),)

        def pull_back(x: Tensor, by_values: Tensor) -> tuple[Tensor, ...]:
            return torch.autograd.grad(values(x.requires_grad_())[0] @ by_values, x)

        if not (found := entries(self.sites)):
            return None
        rows, columns = np.hstack([[at[i], at[j]] for at, i, j, _ in found])
        x = np.zeros(self.size)
        return PriorPrecision(
            rows, columns, Tape(values, x), Tape(pull_back, x, np.ones(len(rows)))
        )

    @cached_property
    def is_bent(self) -> np.ndarray:
        """Which elements of β belong to a term that is linear in none of its sites."""
        is_bent = np.zeros(self.likelihood.size, bool)
        for name, predictor in self.spec.predictors.items():
            first = self.likelihood.starts[name] + 1
            for term in predictor.terms:
                is_bent[first : first + term.size] = not term.loadings(self.prior.sites)
                first += term.size
        return is_bent

    @cached_property
    def loadings(self) -> dict[str, sparse.csr_array]:
        """For each linear site whose prior's curvature is known: the matrix from its value to β."""
        loadings = {}
        for name, predictor in self.spec.predictors.items():
            start = first = self.likelihood.starts[name]
            for term in predictor.terms:
                place = sparse.eye_array(
                    self.likelihood.size, term.size, k=-1 - first, format="csr"
                )
                on_level = None
                if term is predictor.fixed:
                    on_level = self.likelihood.shifts[name] - self.prior.pivot(predictor)
                elif f"{predictor.intercept}_centered" in self.sites:
                    center = self.prior.sites.centers.get(term.effects[0])
                    on_level = None if center is None else -center
                if on_level is not None:
                    at = np.full(term.size, start), np.arange(term.size)
                    place = place + sparse.csr_array((on_level, at), shape=place.shape)
                for key, matrix in term.loadings(self.prior.sites).items():
                    site = self.sites[key]
                    if isinstance(site.prior, Field) or not unwrapped(site.prior).event_shape:
                        matrix = matrix if site.basis is None else matrix @ site.basis
                        loadings[key] = place @ matrix
                first += term.size
        return loadings


_CHAIN = numba.typeof((0, (0, 0), (0, 0), (0, 0)))


def _log_posterior(size: int, point: int, gradient: int, value: int, data: int) -> int:
    length, to_beta, likelihood, back = unpack(data, _CHAIN)
    x, slope = view(point, size), view(gradient, size)
    beta, inputs, outputs = np.empty(length), np.empty(size + length), np.empty(1 + size)
    clear(inputs)
    for i in range(size):
        inputs[i] = x[i]
    run_tape(to_beta, x, beta)
    total = call(likelihood, beta, inputs[size:])
    run_tape(back, inputs, outputs)
    for i in range(size):
        slope[i] = outputs[1 + i]
    return finish(total + outputs[0], slope, value)
