"""Random slopes: ``(x|g)``, ``(0 + x|g)`` and ``(x||g)``."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from scipy import sparse
from torch import Tensor

from pyrocount.design import Bar, Call, DesignMatrix, DesignSpec, Frame, Grouping, build_design
from pyrocount.design.gather import Gather
from pyrocount.terms.base import Columns, Draws, Term
from pyrocount.terms.correlated import Correlated, lkj_factor, lkj_partials
from pyrocount.terms.group import by_level
from pyrocount.terms.overlap import ColumnRanges
from pyrocount.terms.priors import POSITIVE, Priors, make
from pyrocount.terms.sites import in_units, real

MAX_SLOPES = 30
CONCENTRATION = 2.0

_FAR = 10  # sds between a column's mean and 0, beyond which its slope acts as an intercept


class _Standard(NamedTuple):
    """The columns (x − center) / scale, for whose coefficients the prior is stated.

    Attributes:
        sds: The site of each column's sd.
        partials: The site of the partial correlations, if there are any.
    """

    center: np.ndarray
    scale: np.ndarray
    sds: list[str]
    partials: str | None

    @property
    def to_effects(self) -> np.ndarray:
        matrix = np.diag(1 / self.scale)
        matrix[0] -= self.center / self.scale
        return matrix


@dataclass(frozen=True, eq=False)
class Slopes(Term):
    """Each level has a coefficient for each column left of the bar, and they are jointly normal."""

    groups: dict[str, Any]
    left: dict[str, Any]
    correlated: bool

    is_grouping = True

    @classmethod
    def claims(cls, summand: Bar | Call) -> bool:
        return isinstance(summand, Bar) and bool(summand.terms)

    @classmethod
    def learn(cls, summand: Any, prefix: str, frame: Frame, gather: Gather) -> list[Self]:
        design = build_design(summand.left, frame, one_sided=True, gather=gather).spec
        if not 0 < design.n_columns <= MAX_SLOPES:
            raise ValueError(
                f"{summand.text} has {design.n_columns:,} slopes, but must have 1 to {MAX_SLOPES}. "
                "For a factor f with many levels, write (1|group/f); for one level, (1|group)."
            )
        if both := sorted({*design.columns} & {*summand.groups[0]}):
            raise ValueError(f"{summand.text} has {both[0]!r} on both sides. Remove it on one.")
        correlated = summand.correlated and design.n_columns + design.intercept > 1
        learned = [Grouping.learn(own, frame, gather, summand.verbatim) for own in summand.groups]
        return [cls(prefix, own.to_dict(), design.to_dict(), correlated) for own in learned]

    @cached_property
    def grouping(self) -> Grouping:
        return Grouping.from_dict(self.groups)

    @cached_property
    def design(self) -> DesignSpec:
        return DesignSpec.from_dict(self.left)

    @property
    def label(self) -> str:
        return self.grouping.name

    @property
    def data_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.grouping.columns, *self.design.columns]))

    @property
    def levels(self) -> dict[str, list]:
        factors = {name: list(factor.levels) for name, factor in self.design.factors.items()}
        return factors | self.groups["columns"]

    def _names(self, suffix: str) -> tuple[str, ...]:
        slopes = [f"{label.replace('/', '_')}_{suffix}" for label in self.design.labels]
        return tuple(map(self.name, [suffix] * self.design.intercept + slopes))

    @property
    def effects(self) -> tuple[str, ...]:
        return self._names("effect")

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        dims: dict[str, tuple[str, ...]] = dict.fromkeys(self._names("sd"), ())
        if self.correlated:
            dims[self.name("corr")] = self.name("corr_row"), self.name("corr_column")
        return dims | dict.fromkeys(self.effects, (self.name("level"),))

    @property
    def coords(self) -> dict[str, list]:
        labels = ["intercept"] * self.design.intercept + list(self.design.labels)
        sides = dict.fromkeys(self.dims.get(self.name("corr"), ()), labels)
        return {self.name("level"): list(self.grouping.levels), **sides}

    def columns(self, frame: Frame, allow_unseen: bool) -> Columns:
        codes, levels = self.grouping.index(frame, extend=allow_unseen)
        slopes = np.ascontiguousarray(self.design.build(frame).matrix.toarray().T)
        values = dict(zip(self.effects, [*[None] * self.design.intercept, *slopes], strict=True))
        return by_level(values, codes, levels, len(self.grouping.levels))

    def _values(self, columns: Columns, rows: slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Each row's group, and the columns left of the bar as (row, column)."""
        blocks = [columns.matrices[name].blocks[0] for name in self.effects]
        codes = blocks[0].codes[rows]
        values = [np.ones(len(codes)) if b.values is None else b.values[rows] for b in blocks]
        return codes, np.column_stack(values)

    @property
    def _field(self) -> str:
        return f"{self.effects[0]}_standardized"

    def choose_priors(self, columns: Columns, priors: Priors) -> None:
        sds, corr = list(self._names("sd")), self.name("corr")
        for name in [*self.effects, *[corr] * self.correlated]:
            if name in priors:
                raise ValueError(
                    f"Two terms would both have {name!r}. Join them in one bar, as in "
                    f"(x + z|{self.label}), or write the second as (0 + z||{self.label})."
                )
        is_centered = self.correlated and self.design.intercept and not priors.is_given(sds[0])
        center, scale = self._measure(columns, priors, is_centered)
        for effect, sd in zip(self.effects, sds, strict=True):
            priors.derive(effect, f"Normal(0, {sd})", sd)
        if is_centered:
            sds[0] += "_centered"
        for sd, size in zip(sds, scale, strict=True):
            priors.choose(sd, make(dist.Exponential, size), POSITIVE, loc=-1 - np.log(size))
        partials = f"{corr}_partial" if self.correlated else None
        if partials:
            concentration = self._concentration(priors)
            where = ", with the columns centred" * is_centered
            priors.set(corr, None, f"LKJ({concentration:g}){where}")
            prior = lkj_partials(len(sds), concentration)
            priors.set(partials, in_units(prior, prior.batch_shape[0]), "")
        priors.set(self._field, _Standard(center, scale, sds, partials), "")

    def _measure(
        self, columns: Columns, priors: Priors, is_centered: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each column's centre and scale. Only a full covariance can absorb a change of origin."""
        matrix = DesignMatrix.from_array(self._values(columns)[1])
        ranges = ColumnRanges.of(matrix, priors.rows.repeats, priors.rows.gather)
        scale, is_binary = ranges.scales()
        if is_centered:
            return np.append(0, ranges.mean[1:]), np.append(1, scale[1:])
        first = int(self.design.intercept)
        is_far = abs(ranges.mean) > _FAR * scale
        for label, far in zip(self.design.labels, is_far[first:], strict=True):
            if far and not (first and self.correlated):
                priors.notes.append(
                    f"{label} lies far from 0, so its slope by {self.label} acts as an intercept "
                    f"unless the two are correlated. Centre it, or write ({label}|{self.label})."
                )
        largest = np.maximum(abs(ranges.low), abs(ranges.high))
        size = np.where(is_binary, largest, np.sqrt(ranges.variance + ranges.mean**2))
        return np.zeros(len(size)), np.where(size > 0, size, 1.0)

    def _concentration(self, priors: Priors) -> float:
        name, size = self.name("corr"), len(self.effects)
        if not priors.is_given(name):
            return CONCENTRATION
        prior = priors.given[name]
        is_lkj = isinstance(prior, dist.LKJ | torch.distributions.LKJCholesky)
        if not is_lkj or prior.dim != size or prior.batch_shape:
            raise ValueError(f"priors[{name!r}] must be LKJ({size}, concentration), not {prior!r}.")
        return float(prior.concentration)

    def sample(self, priors: Priors) -> dict[str, Tensor]:
        standard, size = priors[self._field], len(self.effects)
        values = {name: pyro.sample(name, priors[name]) for name in standard.sds}
        sds = torch.stack(torch.broadcast_tensors(*values.values()), -1) * real(standard.scale)
        factor = identity = real(np.eye(size))
        if standard.partials:
            factor = lkj_factor(pyro.sample(standard.partials, priors[standard.partials]), size)
        root, to_effects = sds[..., None] * factor, real(standard.to_effects)
        field = Correlated(root, len(self.grouping.levels), self.correlated)
        effects = to_effects @ pyro.sample(self._field, field).unflatten(-1, (size, -1))
        for k, name in enumerate(self.effects):
            values[name] = pyro.deterministic(name, effects[..., k, :], event_dim=1)
        if self.correlated:
            root = to_effects @ root
            lengths = root.square().sum(-1).sqrt()
            if (name := self._names("sd")[0]) not in values:
                values[name] = pyro.deterministic(name, lengths[..., 0], event_dim=0)
            unit = root / lengths[..., None]
            corr = (unit @ unit.mT) * (1 - identity) + identity
            values[self.name("corr")] = pyro.deterministic(self.name("corr"), corr, event_dim=2)
        return {name: values[name] for name in self.dims}

    def loadings(self, priors: Priors) -> dict[str, sparse.sparray]:
        to_effects = sparse.csr_array(priors[self._field].to_effects)
        levels = sparse.eye_array(len(self.grouping.levels))
        return {self._field: sparse.kron(to_effects, levels, format="csr")}

    def _root(self, draws: Draws) -> np.ndarray:
        """A square root (draw, effect, k) of the covariance, which may be singular to rounding."""
        sds = np.stack([draws[name] for name in self._names("sd")], -1)
        if not self.correlated:
            return sds[..., None] * np.eye(len(self.effects))
        variances, axes = np.linalg.eigh(draws[self.name("corr")].T)
        return sds[..., None] * (axes * np.sqrt(variances.clip(0))[:, None]) @ axes.swapaxes(1, 2)

    def unseen_moments(
        self, columns: Columns, draws: Draws, rows: slice
    ) -> tuple[float, np.ndarray]:
        codes, values = self._values(columns, rows)
        values *= (codes >= len(self.grouping.levels))[:, None]
        return 0.0, np.sqrt(sum((values @ part) ** 2 for part in self._root(draws).T))

    def draw_unseen(
        self, columns: Columns, draws: Draws, normals: Callable[[Any], np.ndarray]
    ) -> dict[str, np.ndarray]:
        parts = range(len(self.effects))
        raw = np.array([[normals([level, k]) for k in parts] for level in columns.unseen_levels])
        effects = np.einsum("dek,lkd->eld", self._root(draws), raw, order="C")
        return dict(zip(self.effects, effects, strict=True))
