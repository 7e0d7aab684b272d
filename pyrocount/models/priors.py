"""The default priors, which follow the data's units, and the checks of a user's own."""

from __future__ import annotations

import difflib
import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyro.distributions as dist
from torch.distributions import Distribution

from pyrocount.families import POWER_BOUNDS
from pyrocount.models.columns import Columns
from pyrocount.models.inverse_gamma import InverseGamma
from pyrocount.models.parameters import LINKS, Effects, Parameter, Prior
from pyrocount.models.shrinkage import ElasticNet, ElasticNetPrior, HorseshoePrior
from pyrocount.models.sites import Site, bounds, describe, in_float64, real
from pyrocount.models.spec import ModelSpec, Names
from pyrocount.models.statistics import Statistics

COEF_SD = 2.5
INTERCEPT_SD = {"mean": 5.0, "dispersion": 3.0, "concentration": 3.0, "gate": 2.5}

NOT_COMPARED = (
    "The {count:,} columns are too many to compare, so the default prior of {name} is not widened "
    "where they are strongly correlated, and would shrink such columns' effects. Centre variables "
    "before multiplying them, and choose a prior: priors={{{name!r}: ...}}."
)

_ANYWHERE, _POSITIVE = (-math.inf, math.inf), (0.0, math.inf)
_DOMAINS = {"dispersion": _POSITIVE, "concentration": _POSITIVE, "gate": (0, 1), "power": (1, 2)}


def _make(kind: type, *arguments: Any) -> Distribution:
    return kind(*map(real, arguments), validate_args=False)


def choose_prior(spec: ModelSpec, statistics: Statistics, given: Mapping[str, Any] | None) -> Prior:
    """The user's priors where they are given, and the defaults elsewhere."""
    if not isinstance(given, Mapping | None):
        raise TypeError(f'priors must be a dict such as {{"coef": Normal(0, 1)}}, not {given!r}.')
    chooser = _Chooser(spec, statistics, dict(given or {}))
    parameters = {name: chooser.constant(name) for name in reversed(spec.constants)}
    parameters |= {name: chooser.predictor(name) for name in spec.predictors}
    prior = Prior(parameters)
    names = [site.name for site in prior]
    names += [e.name for p in parameters.values() for e in p.effects if e.sd is not None]
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"Two variables would be called {name!r}. Rename the group's column.")
    return prior


class _Chooser:
    def __init__(self, spec: ModelSpec, statistics: Statistics, given: dict[str, Any]) -> None:
        self.spec, self.statistics, self.given = spec, statistics, given
        effects = {
            Names.of(name).effect(group)
            for name, design in spec.predictors.items()
            for group in design.groups
        }
        known = [name for name in spec.dims if name not in effects]
        for name in given:
            if name in effects:
                sd = name.removesuffix("effect") + "sd"
                raise ValueError(f"{name} is Normal(0, {sd}). Give a prior for {sd!r} instead.")
            if name not in known:
                close = difflib.get_close_matches(str(name), known, n=1)
                hint = f" Did you mean {close[0]!r}?" if close else ""
                hint = f" {name} was given a fixed value." if name in spec.fixed else hint
                raise ValueError(
                    f"priors has {name!r}, which is not a variable of this model.{hint} Its "
                    f"variables are {', '.join(known)}."
                )

    def own(
        self,
        name: str,
        domain: tuple[float, float],
        size: int | None = None,
        loc: Any = 0.0,
        scale: Any = 1.0,
    ) -> Site:
        """The site of a user's prior, whose values are expected near ``loc`` ± ``scale``."""
        prior = self.given[name]
        if not isinstance(prior, Distribution) or isinstance(prior, dist.Delta):
            raise TypeError(
                f"priors[{name!r}] must be a Pyro distribution, such as Normal(0, 1), "
                f"not {prior!r}."
            )
        prior = in_float64(prior)
        if (ends := bounds(prior)) is None or np.any((ends[0] < domain[0]) | (ends[1] > domain[1])):
            raise ValueError(
                f"priors[{name!r}] is {describe(prior)}, with support {prior.support}. It must be "
                f"continuous and lie within ({domain[0]:g}, {domain[1]:g})."
            )
        shape = tuple(prior.batch_shape + prior.event_shape)
        if shape not in (
            [()] if size is None else [(), (size,)] + [(1,)] * (not prior.event_shape)
        ):
            wanted = "one value" if size is None else f"one value, or {size}: one for each term"
            raise ValueError(f"priors[{name!r}] has shape {shape}, but must be for {wanted}.")
        if domain != _ANYWHERE:  # then loc is a logarithm
            return Site(name, prior, size, loc if np.isinf(ends[1]).all() else 0.0)
        finite = np.isfinite(ends[0]).sum() + np.isfinite(ends[1]).sum()
        if finite == 0:
            return Site(name, prior, size, loc, scale)
        return Site(name, prior, size, np.log(scale) if np.isinf(ends[1] - ends[0]).all() else 0.0)

    def dispersion_unit(self) -> tuple[float, tuple[float, float] | None]:
        """log(volume · level^(2 − p)), the unit of φ; and its terms, if p is learned."""
        level, volume = self.statistics.log_level, self.statistics.log_volume
        power = self.spec.family.power or self.spec.fixed.get("power")
        typical = volume + (2 - (power or 1.5)) * level
        return typical, None if power else (volume + 2 * level, -level)

    def constant(self, name: str) -> Parameter:
        loc, unit = self.dispersion_unit() if name == "dispersion" else (0.0, None)
        if name in self.given:
            return Parameter(name, self.own(name, _DOMAINS[name], loc=loc), LINKS[name])
        if unit is not None:
            site = Site("dispersion_unitless", _make(dist.LogNormal, 0, INTERCEPT_SD[name]))
            return Parameter(name, site, LINKS[name], unit=unit)
        default = {
            "dispersion": (dist.LogNormal, loc, INTERCEPT_SD["dispersion"]),
            # 1/√concentration is half-normal, which is most dense at the Poisson.
            "concentration": (InverseGamma, 0.5, 0.1),
            "gate": (dist.Uniform, 0, 1),
            "power": (dist.Uniform, *POWER_BOUNDS),
        }
        return Parameter(name, Site(name, _make(*default[name]), loc=loc), LINKS[name])

    def predictor(self, predictor: str) -> Parameter:
        design, names = self.spec.predictors[predictor], Names.of(predictor)
        columns, sd = self.statistics.columns[predictor], INTERCEPT_SD[predictor]
        loc, unit = self.statistics.log_rate if predictor == "mean" else 0.0, None
        if predictor == "dispersion":
            loc, unit = self.dispersion_unit()

        parameter = Parameter(names.intercept, None)
        if design.n_columns:
            parameter.coef = self.coefficients(names.coef, columns, loc, sd)
        for group, levels in design.groups.items():
            raw = Site(f"{names.effect(group)}_raw", _make(dist.Normal, 0, 1), len(levels))
            if names.sd(group) in self.given:
                spread = self.own(names.sd(group), _POSITIVE, loc=-1.0)
            else:
                spread = Site(names.sd(group), _make(dist.Exponential, 1), loc=-1.0)
            parameter.groups.append(Effects(names.effect(group), raw, spread))

        if names.intercept in self.given:
            parameter.site = self.own(names.intercept, _ANYWHERE, loc=loc)
        elif design.intercept:
            parameter.center, parameter.unit = (
                columns.center if columns.center.any() else None,
                unit,
            )
            moved = parameter.center is not None or unit is not None
            loc = loc if unit is None else 0.0
            name = names.intercept + "_centered" * moved
            prior = _make(dist.Normal, loc, sd * columns.intercept_inflation)
            parameter.site = Site(name, prior, loc=loc)
        elif not parameter.effects:
            raise ValueError(f"The formula {design.formula!r} has neither intercept nor terms.")
        return parameter

    def coefficients(self, name: str, columns: Columns, level: float, level_sd: float) -> Effects:
        size, unit, given = len(columns.scale), 1 / columns.scale, self.given.get(name)
        if isinstance(given, HorseshoePrior):
            tau, half = given.tau(size, self.statistics.positives), given.slab_df / 2
            slab = _make(InverseGamma, half, half * given.slab_scale**2)
            return Effects(
                name,
                Site(f"{name}_raw", _make(dist.Normal, 0, 1), size),
                Site(f"{name}_global", _make(dist.HalfCauchy, tau), loc=math.log(tau)),
                unit,
                Site(f"{name}_local", _make(dist.HalfCauchy, 1), size),
                Site(f"{name}_slab", slab, loc=2 * math.log(given.slab_scale)),
            )
        if isinstance(given, ElasticNetPrior):
            if given.scale is not None:
                prior = ElasticNet(given.l1_ratio, real(given.scale * unit))
                return Effects(name, Site(name, prior, size, scale=min(given.scale, 1) * unit))
            raw = Site(f"{name}_raw", ElasticNet(given.l1_ratio, real(1.0)), size)
            return Effects(
                name, raw, Site(f"{name}_scale", _make(dist.Exponential, 1), loc=-2.0), unit
            )
        loc = np.where(columns.absorbs_intercept, level, 0.0)
        if name in self.given:
            return Effects(name, self.own(name, _ANYWHERE, size, loc, unit))
        sd = np.where(columns.absorbs_intercept, level_sd, COEF_SD) * unit * columns.inflation
        return Effects(name, Site(name, _make(dist.Normal, loc, sd), size, loc, unit))
