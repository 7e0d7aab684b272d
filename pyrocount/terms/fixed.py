"""The fixed terms of a formula, all together: one coefficient for each column of the design."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyro
import torch
from scipy import sparse
from torch import Tensor

from pyrocount.design import DesignMatrix, DesignSpec
from pyrocount.design.checks import listing
from pyrocount.terms import overlap
from pyrocount.terms.base import Columns, Term
from pyrocount.terms.default_prior import DefaultPrior, default_prior
from pyrocount.terms.fields import LinearNormal
from pyrocount.terms.priors import ANYWHERE, Priors, RowWeights
from pyrocount.terms.shrinkage import ElasticNetPrior, HorseshoePrior

FEW_COLUMNS = 100
"""Up to this many columns, a dense matrix of their products costs nothing that matters."""

# A gate or a concentration has a limit where the likelihood is flat, so a narrower prior serves it.
_BESIDE_THE_MEAN = 0.5**0.5
_SHOWN = 30
_NOT_COMPARED = (
    "The {count:,} columns are too many to compare, so the default prior of {name} treats them as "
    "uncorrelated, and would shrink the effects of strongly correlated ones. Centre variables "
    "before multiplying them, and choose a prior: priors={{{name!r}: ...}}."
)


@dataclass(frozen=True, eq=False)
class Fixed(Term):
    design: DesignSpec

    @property
    def coef(self) -> str:
        return f"{self.prefix}coef"

    @property
    def data_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for t in self.design.terms for name in t.data_columns))

    @property
    def levels(self) -> dict[str, list]:
        return {name: list(factor.levels) for name, factor in self.design.factors.items()}

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        return {self.coef: (f"{self.prefix}term",)}

    @property
    def coords(self) -> dict[str, list]:
        return {f"{self.prefix}term": list(self.design.labels)}

    @property
    def effects(self) -> tuple[str, ...]:
        return (self.coef,)

    def choose_priors(self, columns: Columns, priors: Priors) -> None:
        matrix = columns.matrices[self.coef]
        ranges = overlap.ColumnRanges.of(matrix, priors.rows.repeats, priors.rows.gather)
        default, unit = (
            default_prior(self.design, matrix, priors.rows, ranges),
            1 / ranges.scales()[0],
        )
        priors.centers[self.prefix] = default.center
        priors.notes += self._redundant(matrix, ranges, priors.rows)
        loc = default.constant * priors.levels[self.prefix][0]

        parts, rest = self._named(priors), self.coef
        for key, at in parts.items():
            priors.set(f"{self.coef}[{key}]", priors.own(key, ANYWHERE, len(at), loc[at], unit[at]))
        sites = {f"{self.coef}[{key}]": at for key, at in parts.items()}
        others = np.setdiff1d(np.arange(len(loc)), np.concatenate([np.arange(0), *parts.values()]))
        if sites:
            rest = f"{self.coef}_others"
            priors.set(self.coef, _Assembled(sites | ({rest: others} if len(others) else {})), "")
        given = priors.given[self.coef] if priors.is_given(self.coef) else None
        if not len(others):
            return
        if isinstance(given, ElasticNetPrior | HorseshoePrior):
            given.choose(rest, unit[others], priors)
        elif given is not None:
            own = priors.own(self.coef, ANYWHERE, len(others), loc[others], unit[others])
            priors.set(rest, own)
        else:
            if self.prefix:
                default = default._replace(basis=default.basis * _BESIDE_THE_MEAN)
            basis = _with_level(default, priors.levels[self.prefix][1])[others]
            prior = LinearNormal(loc[others], basis[:, np.diff(basis.indptr) > 0], unit[others])
            priors.set(rest, prior, "")
            priors.lines += self._describe(prior, others)
            if not default.is_whitened:
                priors.notes.append(_NOT_COMPARED.format(name=self.coef, count=len(loc)))

    def sample(self, priors: Priors) -> dict[str, Tensor]:
        return {self.coef: _draw(self.coef, priors)}

    def loadings(self, priors: Priors) -> dict[str, sparse.sparray]:
        identity, prior = sparse.eye_array(self.design.n_columns, format="csc"), priors[self.coef]
        if isinstance(prior, _Assembled):
            return {name: identity[:, at] for name, at in prior.sites.items()}
        return {self.coef: identity}

    def _named(self, priors: Priors) -> dict[str, np.ndarray]:
        """The columns whose prior is given by their term's name or, before that, by their label."""
        owners = np.full(self.design.n_columns, "", object)
        names = [(term.label, list(term.columns)) for term in self.design.terms]
        for label, at in [*names, *((label, [j]) for j, label in enumerate(self.design.labels))]:
            key = self.prefix + label
            if key not in priors.variables and priors.is_given(key):
                owners[at] = key
        return {key: np.flatnonzero(owners == key) for key in dict.fromkeys(owners) if key}

    def _describe(self, prior: LinearNormal, columns: np.ndarray) -> list[str]:
        lines = [
            f"{self.coef}[{self.design.labels[j]}] ~ Normal({loc:.3g}, {sd:.3g})"
            for j, loc, sd in zip(
                columns[:_SHOWN], prior.loc.numpy(), prior.scale.numpy(), strict=False
            )
        ]
        return lines + [f"... and {len(columns) - _SHOWN:,} more"] * (len(columns) > _SHOWN)

    def _redundant(
        self, matrix: DesignMatrix, ranges: overlap.ColumnRanges, rows: RowWeights
    ) -> list[str]:
        """Notes on constant columns; and on collinear ones, outside the large factors."""
        design, notes = self.design, []
        is_constant = (ranges.variance == 0) & (design.intercept | (ranges.mean == 0))
        if len(unused := np.flatnonzero(is_constant)):
            labels = listing((design.labels[j] for j in unused), len(unused), shown=10)
            notes.append(
                f"These columns are constant, so only the prior speaks for them: {labels}."
            )
        is_compared = ~is_constant
        for term in design.terms if design.factors else ():
            is_compared[term.columns] &= len(term.columns) <= FEW_COLUMNS or not term.factors
        if is_compared.sum() > overlap.DENSE_LIMIT:
            is_compared &= np.isin(np.arange(len(is_compared)), matrix.dense_columns)
        n_rows = sum(rows.gather(np.count_nonzero(rows.repeats)))
        if 1 < len(at := np.flatnonzero(is_compared)) <= min(n_rows - 1, overlap.DENSE_LIMIT):
            center, labels_at = ranges.mean[at] * design.intercept, [design.labels[j] for j in at]
            notes += overlap.collinear(
                matrix.select(at), rows.repeats, center, labels_at, rows.gather
            )
        return notes


@dataclass
class _Assembled:
    """Coefficients from several sites, each of which has some of the columns."""

    sites: dict[str, np.ndarray]

    def draw(self, name: str, priors: Priors) -> Tensor:
        parts = [_draw(site, priors) for site in self.sites]
        batch = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
        joined = torch.cat([part.expand(*batch, -1) for part in parts], -1)
        order = torch.from_numpy(np.concatenate(list(self.sites.values())).argsort())
        return pyro.deterministic(name, joined[..., order], event_dim=1)


def _draw(name: str, priors: Priors) -> Tensor:
    prior: Any = priors[name]
    return prior.draw(name, priors) if hasattr(prior, "draw") else pyro.sample(name, prior)


def _with_level(default: DefaultPrior, sd: float) -> sparse.csc_array:
    """In a model with no intercept, the coefficients take over its prior.

    That holds at the centre. With many levels, it holds for their common mean, which is as good
    and keeps the basis sparse.
    """
    basis, constant = default.basis, sparse.csc_array(default.constant[:, None])
    if basis.shape[0] <= FEW_COLUMNS:
        basis = basis - constant @ sparse.csr_array((default.center @ basis)[None])
    return sparse.hstack([basis, sd * constant], format="csc")
