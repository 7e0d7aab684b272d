"""A model's priors by site: the user's where they are given, checked, and defaults elsewhere."""

from __future__ import annotations

import difflib
import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyro.distributions as dist
from torch.distributions import Distribution

from pyrocount.design.checks import listing
from pyrocount.design.gather import Gather
from pyrocount.terms.sites import bounds, describe, in_float64, in_units, real

ANYWHERE, POSITIVE = (-math.inf, math.inf), (0.0, math.inf)


class RowWeights(NamedTuple):
    """What default priors may know of the training rows.

    Attributes:
        repeats: How many times each row counts; 0 if it carries no information.
        outcomes: Each row's outcome, times its weight.
        positives: How many outcomes are above zero, in all the shards.
        gather: For sums over the shards.
    """

    repeats: np.ndarray
    outcomes: np.ndarray
    positives: float
    gather: Gather


def make(kind: type, *arguments: Any) -> Distribution:
    """A float64 distribution that does not validate."""
    return kind(*map(real, arguments), validate_args=False)


class Priors(dict[str, Any]):
    """By site. The terms fill it when a model is built, and read it when they sample.

    Attributes:
        lines: The priors in words.
        notes: What the user should be warned of.
        levels: By prefix, the mean and sd of the prior of a linear predictor's overall level.
        centers: By prefix, the values of the fixed columns at which that prior holds; and by
            the name of its coefficients, those of another term, if they are not 0.
    """

    def __init__(
        self, given: Mapping[str, Any] | None, rows: RowWeights, variables: Collection[str]
    ) -> None:
        if not isinstance(given, Mapping | None):
            raise TypeError(
                f'priors must be a dict such as {{"coef": Normal(0, 1)}}, not {given!r}.'
            )
        self.given, self.rows = dict(given or {}), rows
        self.lines: list[str] = []
        self.notes: list[str] = []
        self.levels: dict[str, tuple[float, float]] = {}
        self.centers: dict[str, np.ndarray] = {}
        self.variables = set(variables)
        self._known: dict[str, None] = {}

    def set(self, name: str, prior: Any, text: Any = None) -> None:
        """Print it as ``text``: a description, another distribution, or "" for not at all."""
        if name in self:
            raise ValueError(f"Two variables would be called {name!r}. Rename one's column.")
        self[name] = prior
        if text != "":
            text = text if isinstance(text, str) else describe(text or prior)
            self.lines.append(f"{name} ~ {text}")

    def is_given(self, name: str) -> bool:
        """Whether the user chose this prior. Asking makes it a name that ``priors`` may have."""
        self._known[name] = None
        return name in self.given

    def choose(
        self, name: str, default: Distribution, domain: tuple[float, float], loc: float = 0.0
    ) -> None:
        """A scalar's prior. ``loc`` is about where it lies, or its logarithm if it is positive."""
        own = self.is_given(name)
        self.set(name, self.own(name, domain, loc=loc) if own else in_units(default, loc=loc))

    def derive(self, name: str, text: str, instead: str) -> None:
        """Describe a variable whose prior follows from others, and refuse one given for it."""
        if name in self.given:
            raise ValueError(f"{name} is {text}. Give a prior for {instead!r} instead.")
        self.set(name, None, text)

    def own(
        self,
        name: str,
        domain: tuple[float, float],
        size: int | None = None,
        loc: Any = 0.0,
        scale: Any = 1.0,
    ) -> Any:
        """A user's prior, checked, whose values are expected near ``loc`` ± ``scale``."""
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
        if domain != ANYWHERE:  # then loc is a logarithm
            return in_units(prior, size, loc if np.isinf(ends[1]).all() else 0.0)
        if np.isinf(ends[0]).all() and np.isinf(ends[1]).all():
            return in_units(prior, size, loc, scale)
        return in_units(prior, size, np.log(scale) if np.isinf(ends[1] - ends[0]).all() else 0.0)

    def finish(self, fixed: Mapping[str, float]) -> None:
        """Refuse a prior that no term asked for, and let go of the rows."""
        known = list(self._known)
        for name in self.given.keys() - self._known.keys():
            close = difflib.get_close_matches(str(name), known, n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            hint = f" {name} was given a fixed value." if name in fixed else hint
            raise ValueError(
                f"priors has {name!r}, which is not a variable of this model.{hint} It can "
                f"have {listing(known, len(known), shown=20)}."
            )
        del self.rows
