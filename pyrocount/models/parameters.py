"""The prior of a GLM, as Pyro sample statements that give its variables in the user's units."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyro
from torch import Tensor

from pyrocount.models.sites import Site, describe, plated, real

LINKS = {"dispersion": "log", "concentration": "log", "gate": "logit", "power": "identity"}
"""The scale on which each parameter enters the likelihood, or has its formula."""


@dataclass(eq=False)
class Effects:
    """A vector of coefficients or group effects.

    Without ``sd`` it is ``site`` itself. With it, it is unit·σ·site, where σ is ``sd``, or for the
    horseshoe (sd⁻²·local⁻² + 1/slab)^−½.
    """

    name: str
    site: Site
    sd: Site | None = None
    unit: np.ndarray | float = 1.0
    local: Site | None = None
    slab: Site | None = None

    @property
    def scales(self) -> list[Site]:
        return [site for site in (self.sd, self.local, self.slab) if site is not None]

    def sample(self) -> Tensor:
        if self.sd is None:
            return self.site.sample()
        sigma = self.sd.sample()[..., None]
        if self.local is not None and self.slab is not None:
            sigma = sigma * self.local.sample()
            sigma = sigma * (1 + sigma.square() / self.slab.sample()[..., None]).rsqrt()
        effects = real(self.unit) * sigma * self.site.sample()
        return plated(pyro.deterministic(self.name, effects, event_dim=1), 1)


@dataclass(eq=False)
class Parameter:
    """One parameter of the outcome: a single value, or a linear predictor.

    Attributes:
        name: The variable that ``site`` stands for: the value, or the intercept.
        site: The variable itself, or under another name its form that samples well.
        center: The site is the linear predictor at these values of the columns.
        unit: The site is a dispersion without its unit, which is exp(unit[0] + unit[1]·power).
    """

    name: str
    site: Site | None
    link: str = "identity"
    coef: Effects | None = None
    groups: list[Effects] = field(default_factory=list)
    center: np.ndarray | None = None
    unit: tuple[float, float] | None = None

    @property
    def effects(self) -> list[Effects]:
        return self.groups if self.coef is None else [self.coef, *self.groups]

    def sample(self, values: dict[str, Tensor]) -> None:
        """Add this parameter's variables to ``values``."""
        for effects in self.effects:
            values[effects.name] = effects.sample()
        if self.site is None:
            return
        value = self.site.sample()
        if self.coef is not None and self.center is not None:
            value = value - values[self.coef.name] @ real(self.center)
        if self.unit is not None:
            log_unit = self.unit[0] + self.unit[1] * values["power"]
            value = value * log_unit.exp() if self.link == "log" else value + log_unit
        if self.site.name != self.name:
            value = plated(pyro.deterministic(self.name, value, event_dim=0), 0)
        values[self.name] = value


@dataclass(eq=False)
class Prior:
    """The learned parameters, by ``"mean"``, ``"gate"`` and so on. The power comes first."""

    parameters: dict[str, Parameter]

    def __iter__(self) -> Iterator[Site]:
        for parameter in self.parameters.values():
            if parameter.site is not None:
                yield parameter.site
            for effects in parameter.effects:
                yield from (*effects.scales, effects.site)

    def sample(self) -> dict[str, Tensor]:
        """Every variable that the outcome depends on."""
        values: dict[str, Tensor] = {}
        for parameter in self.parameters.values():
            parameter.sample(values)
        return values

    def describe(self, coords: dict[str, list], dims: dict[str, tuple[str, ...]]) -> list[str]:
        """One line for each prior, and for each coefficient's if they differ."""
        lines = []
        for parameter in sorted(self.parameters.values(), key=lambda p: p.name == "power"):
            if (site := parameter.site) is not None:
                remarks = ["at the mean of the columns"] * (parameter.center is not None)
                if parameter.unit is not None:
                    a, b = parameter.unit
                    verb = "in units of exp" if parameter.link == "log" else "less "
                    remarks.append(f"{verb}({a:.3g} {'-+'[b >= 0]} {abs(b):.3g} power)")
                lines.append(", ".join([f"{parameter.name} ~ {describe(site.prior)}", *remarks]))
            for effects in parameter.effects:
                lines += _describe_effects(effects, coords[dims[effects.name][0]])
        return lines


def _describe_effects(effects: Effects, labels: list) -> list[str]:
    prior, shown = effects.site.prior, 30
    if effects.sd is None:
        if type(prior).__name__ != "Normal":
            return [f"{effects.name} ~ {describe(prior)}"]
        loc, scale = (getattr(prior, x).expand(len(labels)) for x in ("loc", "scale"))
        lines = [
            f"{effects.name}[{label}] ~ Normal({loc[j]:.3g}, {scale[j]:.3g})"
            for j, label in enumerate(labels[:shown])
        ]
        return lines + [f"... and {len(labels) - shown:,} more"] * (len(labels) > shown)
    if effects.local is not None:
        law = "Horseshoe, on standardised columns"
    elif np.ndim(effects.unit):
        law = f"{effects.sd.name} * {prior!r}, on standardised columns"
    else:
        law = f"Normal(0, {effects.sd.name})"
    return [f"{effects.name} ~ {law}", *(f"{s.name} ~ {describe(s.prior)}" for s in effects.scales)]
