"""Lays a prior and a likelihood out as one compiled density."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from pyro import poutine

from pyrocount.inference.density import Density
from pyrocount.kernels.addresses import Packed
from pyrocount.models import posterior_loop, prior_table
from pyrocount.models.likelihood import Likelihood
from pyrocount.models.parameters import Prior
from pyrocount.models.posterior_loop import (
    EXP,
    IDENTITY,
    SIGMOID,
    Coordinates,
    Layout,
    Scaled,
    Wiring,
)
from pyrocount.models.sites import Site, bounds

_LINKS = {"identity": IDENTITY, "log": EXP, "logit": SIGMOID}


class Posterior:
    """The Pyro model's log density, up to a constant, in the coordinates of :mod:`.posterior_loop`.

    Attributes:
        positions: Each site's coordinates.
        targets: Each vector of effects' positions in β.
        layout: Its ``information`` and ``evidence`` start at 0, and may be overwritten.
    """

    def __init__(self, prior: Prior, likelihood: Likelihood) -> None:
        self.prior, self.likelihood, self.size = prior, likelihood, 0
        self.positions: dict[str, np.ndarray] = {}
        self.targets: dict[str, np.ndarray] = {}
        for site in prior:
            self.positions[site.name] = self.size + np.arange(site.size or 1)
            self.size += site.size or 1
        self.other_sites = [site for site in prior if prior_table.look_up(site.prior) is None]
        coordinates = _table([_coordinates(site) for site in prior], 9, integers=2)
        self.layout = Layout(Coordinates(*coordinates), *self._wire())
        self._packed = Packed(self.layout, posterior_loop.LAYOUT)

    def _wire(self) -> tuple[Scaled, Wiring]:
        def at(site: Site | None) -> Any:
            return -1 if site is None else self.positions[site.name]

        starts, constant = self.likelihood.starts, self.likelihood.fixed.copy()
        scaled, direct, couplings = list[tuple](), list[tuple](), list[tuple]()
        for name, parameter in self.prior.parameters.items():
            intercept = starts[name]
            if parameter.site is not None:
                direct.append((at(parameter.site), intercept, _LINKS[parameter.link]))
            if parameter.unit is not None:
                constant[intercept] = parameter.unit[0]
                couplings.append((intercept, starts["power"], parameter.unit[1]))
            first = intercept + 1
            for effects in parameter.effects:
                target = self.targets[effects.name] = first + np.arange(effects.site.size or 1)
                first += len(target)
                if effects.sd is None:
                    direct.append((at(effects.site), target, IDENTITY))
                else:
                    sites = effects.site, effects.sd, effects.local, effects.slab
                    scaled.append((*map(at, sites), target, effects.unit, 0, 0))
            if parameter.coef is not None:
                target = self.targets[parameter.coef.name]
                gap = self.likelihood.shifts[name][: len(target)]
                gap = gap if parameter.center is None else gap - parameter.center
                couplings.append((intercept, target[gap != 0], gap[gap != 0]))
        wiring = Wiring._make(
            [*_table(direct, 3, integers=3), *_table(couplings, 3, integers=2), constant]
        )
        return Scaled(*_table(scaled, 8, integers=5)), wiring

    def density(self, likelihood: Density | None = None, *, smooth: bool = False) -> Density:
        """With another ``likelihood`` of β if given; ``smooth`` rounds off kinks in the priors."""
        inner = [likelihood or self.likelihood.density]
        if self.other_sites:
            inner.append(Density.from_python(self._other_priors, self.size))
        others = inner[1].handle if self.other_sites else (0, 0)
        state = self._packed.address, inner[0].handle, others, smooth
        packed = Packed(state, posterior_loop.POSTERIOR, self._packed)
        return Density.compiled(posterior_loop.log_posterior, packed, self.size, *inner)

    def _other_priors(self, values: np.ndarray) -> tuple[float, np.ndarray]:
        total, gradient = 0.0, np.zeros(self.size)
        with torch.enable_grad():
            for site in self.other_sites:
                at = self.positions[site.name]
                value = torch.from_numpy(values[at]).requires_grad_()
                log_prob = site.prior.log_prob(value if site.size else value[0]).sum()
                total += log_prob.item()
                if log_prob.requires_grad:
                    gradient[at] = torch.autograd.grad(log_prob, value)[0].numpy()
        return total, gradient

    def forward(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The site values, each scaled effect's σ, and β. The last two are of the last point."""
        values = np.array(theta, np.float64, order="C")
        sigma, beta = np.empty(len(self.layout.scaled.raw)), np.empty(self.likelihood.size)
        posterior_loop.to_sites(self._packed.address, values.reshape(-1, self.size), sigma, beta)
        return values, sigma, beta

    def variables(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """Every variable of the Pyro model in the user's units, for θ of shape (..., size)."""
        values = self.forward(points)[0].reshape(-1, 1, self.size)
        sites = {}
        for site in self.prior:
            at = self.positions[site.name]
            part = values[..., slice(at[0], at[-1] + 1) if site.size else at[0]]
            sites[site.name] = torch.from_numpy(np.ascontiguousarray(part))
        with poutine.block(), poutine.condition(data=sites):
            variables = sites | self.prior.sample()
        return {
            name: x.contiguous().numpy().reshape(points.shape[:-1] + x.shape[2:])
            for name, x in variables.items()
        }


def _coordinates(site: Site) -> tuple:
    ends = bounds(site.prior)
    assert ends is not None
    low, high = (np.broadcast_to(end, site.size or 1) for end in ends)
    below, above = np.isfinite(low), np.isfinite(high)
    transform = np.where(below & above, SIGMOID, np.where(below | above, EXP, IDENTITY))
    origin = np.where(below, low, np.where(above, high, 0.0))
    width = np.where(below & above, high - low, np.where(above, -1.0, 1.0))
    kind, *arguments = prior_table.look_up(site.prior) or (prior_table.FLAT, 0, 0, 0)
    return transform, kind, origin, width, site.loc, site.scale, *arguments


def _table(blocks: list[tuple], columns: int, integers: int) -> list[np.ndarray]:
    """Stack blocks of columns that broadcast; the first ``integers`` columns are integer."""
    parts = [np.empty((columns, 0))]
    parts += [
        np.array(np.broadcast_arrays(*block), np.float64).reshape(columns, -1) for block in blocks
    ]
    table = np.concatenate(parts, 1)
    return [row.astype(np.int64 if k < integers else np.float64) for k, row in enumerate(table)]
