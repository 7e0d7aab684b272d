"""Monotone effects: ``mo(x)``, ``mo(x, "increasing")`` and ``mo(x, "decreasing")``.

Reference: P.-C. Bürkner and E. Charpentier, *Modelling monotonic effects of ordinal predictors in
Bayesian regression models* (2020).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyro
import pyro.distributions as dist
from scipy import sparse
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from pyrocount.design import Bar, Call, DesignMatrix, Evaluator, Frame, Node, learn_states
from pyrocount.design.checks import listing
from pyrocount.design.evaluate import IN_PREDICTION
from pyrocount.design.formula import parse_formula
from pyrocount.design.gather import Gather
from pyrocount.design.levels import match_levels
from pyrocount.terms.base import Columns, Term
from pyrocount.terms.default_prior import EFFECT_SD
from pyrocount.terms.overlap import moments
from pyrocount.terms.priors import ANYWHERE, POSITIVE, Priors, make
from pyrocount.terms.sites import in_units, real

KNOTS, MAX_KNOTS = 20, 200

LOGIT_SD = 1.3

_USAGE = 'Write mo(x), mo(x, "increasing") or mo(x, "decreasing"); for a number, k= may follow.'


@dataclass(frozen=True, eq=False)
class Monotone(Term):
    """A size, shared out among the steps from each knot to the next.

    A logit divides it between the lower and the upper half of the steps, another divides each
    half, and so on. What the data know best, the coarse shape, then has coordinates of its own.

    Attributes:
        text: The call, as it was written.
        knots: A factor's levels, or the numbers between which the effect is linear.
    """

    text: str
    direction: str | None
    knots: list
    is_factor: bool
    states: dict[str, Any]

    @classmethod
    def claims(cls, summand: Bar | Call) -> bool:
        return isinstance(summand, Call) and summand.name == "mo"

    @classmethod
    def learn(cls, summand: Any, prefix: str, frame: Frame, gather: Gather) -> list[Self]:
        node, direction, count = _arguments(summand)
        is_factor = node.kind == "column" and frame.kind(node.value) in ("text", "category")
        states = learn_states([node], frame, gather)
        if is_factor:
            if count is not None:
                raise ValueError(f"In {summand.text}: a factor has a step per level. Remove k=.")
            knots = _ordered_levels(node.value, frame, gather)
        else:
            own = np.unique(Evaluator(frame, states).values(node))
            distinct = np.unique(np.concatenate(gather(own)))
            at = np.linspace(0, len(distinct) - 1, min(count or KNOTS, len(distinct)))
            knots = distinct[np.rint(at).astype(int)].tolist()
        if not 2 <= len(knots) <= MAX_KNOTS:
            raise ValueError(
                f"{summand.text} needs 2 to {MAX_KNOTS} levels, but {node.label} has "
                f"{len(knots):,}: {listing(knots, len(knots))}. "
                + ("Leave it out." if len(knots) < 2 else "Convert it to numbers.")
            )
        return [cls(prefix, summand.text, direction, knots, is_factor, states)]

    @cached_property
    def node(self) -> Node:
        call: Any = parse_formula(f"~ {self.text}", one_sided=True).special[0]
        return call.args[0]

    @property
    def label(self) -> str:
        return f"mo({self.node.label})"

    @property
    def data_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.node.columns()))

    @property
    def levels(self) -> dict[str, list]:
        return {self.node.value: self.knots} if self.is_factor else {}

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        return {self.name("size"): (), self.name("effect"): (self.name("level"),)}

    @property
    def coords(self) -> dict[str, list]:
        return {self.name("level"): self.knots}

    def columns(self, frame: Frame, allow_unseen: bool) -> Columns:
        if self.is_factor:
            name, positions = self.node.value, {x: at for at, x in enumerate(self.knots)}
            advice = "Map it to a known level, or declare it as a category before fitting."
            codes = match_levels(name, frame.coded(name), positions, frame, advice)
            return Columns({self.name("effect"): DesignMatrix.indicators(codes, len(self.knots))})
        x, size = Evaluator(frame, self.states, IN_PREDICTION).values(self.node), len(self.knots)
        position = np.interp(x, np.array(self.knots, float), np.arange(size))
        below = np.minimum(position.astype(int), size - 2)
        weights = np.column_stack([1 - (position - below), position - below]).ravel()
        entries = weights, (below[:, None] + [0, 1]).ravel(), 2 * np.arange(len(x) + 1)
        matrix = sparse.csr_array(entries, shape=(len(x), size))
        return Columns({self.name("effect"): DesignMatrix.from_array(matrix)})

    def choose_priors(self, columns: Columns, priors: Priors) -> None:
        size, logits, effect = map(self.name, ("size", "logits", "effect"))
        priors.derive(effect, f"{size} × a curve from 0 to 1, centred", size)
        rows = priors.rows
        # Centred where the information lies, the effect is uncorrelated with the intercept.
        weights = rows.outcomes if rows.positives else rows.repeats
        priors[effect] = real(moments(columns.matrices[effect], weights, rows.gather)[0])
        if self.direction is None:
            priors.choose(size, make(dist.Normal, 0, EFFECT_SD), ANYWHERE)
        else:
            priors.choose(size, make(dist.HalfNormal, EFFECT_SD), POSITIVE, loc=-1.0)
        if (count := len(self.knots) - 2) and priors.is_given(logits):
            priors.set(logits, priors.own(logits, ANYWHERE, count))
        elif count:
            priors.set(logits, in_units(make(dist.Normal, 0, LOGIT_SD), count))

    def sample(self, priors: Priors) -> dict[str, Tensor]:
        size, logits, effect = map(self.name, ("size", "logits", "effect"))
        values, shares = {size: pyro.sample(size, priors[size])}, real([1.0])
        if logits in priors:
            lower, upper = map(real, _halves(len(self.knots) - 1))
            split = pyro.sample(logits, priors[logits]) + (upper.sum(1) / lower.sum(1)).log()
            shares = (logsigmoid(-split) @ lower + logsigmoid(split) @ upper).exp()
        shape = pad(shares.cumsum(-1), (1, 0))
        shape = shape - (shape @ priors[effect])[..., None]
        sign = -1 if self.direction == "decreasing" else 1
        value = sign * values[size][..., None] * shape
        return values | {effect: pyro.deterministic(effect, value, event_dim=1)}

    def loadings(self, priors: Priors) -> dict[str, sparse.sparray]:
        return {}


def _halves(steps: int) -> np.ndarray:
    """The steps, halved until each stands alone: which lie in each (half, split, step)."""
    halves, runs = np.zeros((2, steps - 1, steps)), [np.arange(steps)]
    for split in range(steps - 1):
        lower, upper = np.array_split(runs.pop(0), 2)
        halves[0, split, lower] = halves[1, split, upper] = 1
        runs += [run for run in (lower, upper) if len(run) > 1]
    return halves


def _arguments(call: Call) -> tuple[Node, str | None, int | None]:
    """The variable, the direction and the number of knots."""
    options = dict(call.options)
    count = options.pop("k", None)
    directions = [*call.args[1:], *([options.pop("direction")] if "direction" in options else [])]
    if not call.args or not call.args[0].columns() or options or len(directions) > 1:
        raise ValueError(f"{call.text} has the wrong arguments. {_USAGE}")
    if any(x.kind != "text" or x.value not in ("increasing", "decreasing") for x in directions):
        raise ValueError(f"In {call.text}: {directions[0].label} is not a direction. {_USAGE}")
    if count is not None and count.constant() not in range(2, MAX_KNOTS + 1):
        raise ValueError(f"In {call.text}: k must be a whole number from 2 to {MAX_KNOTS}.")
    direction = directions[0].value if directions else None
    return call.args[0], direction, None if count is None else int(count.constant())


def _ordered_levels(name: str, frame: Frame, gather: Gather) -> list:
    """All the categories, since the order speaks for those that have no rows."""
    coded = frame.coded(name)
    is_ordered = coded.declared and getattr(frame.column(name).dtype, "ordered", True)
    shards = gather((is_ordered, coded.levels))
    if not all(ordered for ordered, _ in shards):
        raise ValueError(
            f"mo({name}) needs an order, but column {name!r} is an unordered factor: "
            f"{listing(coded.levels, len(coded.levels))}. Give it one with pd.Categorical(column, "
            "categories=[lowest, ..., highest], ordered=True) or a polars Enum."
        )
    if any(levels != coded.levels for _, levels in shards):
        raise ValueError(f"The shards must agree on the categories of {name!r}, and their order.")
    return list(coded.levels)
