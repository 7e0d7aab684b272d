"""Effects of areas on a map: ``bym2(area)``.

References:
    A. Riebler et al., *An intuitive Bayesian spatial model for disease mapping that accounts for
    scaling* (2016). A. Freni-Sterrantino, M. Ventrucci and H. Rue, *A note on intrinsic conditional
    autoregressive models for disconnected graphs* (2018).
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from scipy import sparse
from torch import Tensor

from pyrocount.design import Bar, Call, Frame, Grouping
from pyrocount.design.gather import Gather
from pyrocount.terms.base import Columns, Term
from pyrocount.terms.fields import Field, SparseSolve, standard_normal
from pyrocount.terms.graph import Graph, read_graph, symmetric_lu
from pyrocount.terms.group import by_level
from pyrocount.terms.priors import POSITIVE, Priors, make
from pyrocount.terms.sites import real


class _Sparse:
    """A constant matrix that multiplies the last axis of a tensor."""

    def __init__(self, matrix: sparse.sparray) -> None:
        entries = sparse.coo_array(matrix)
        self.rows, self.columns = (at.astype(np.int64) for at in entries.coords)
        self.values, self.height = real(entries.data), matrix.shape[0]

    def __matmul__(self, x: Tensor) -> Tensor:
        products = x[..., torch.from_numpy(self.columns)] * self.values
        total = real(np.zeros((*x.shape[:-1], self.height)))
        return total.index_add(-1, torch.from_numpy(self.rows), products)


class Intrinsic:
    """The structured effects u = basis · z, where z is normal with the precision ``matrix``."""

    def __init__(self, graph: Graph, scaling: np.ndarray) -> None:
        basis, structure = graph.basis(), graph.structure(scaling)
        self.matrix = sparse.csc_array(basis.T @ structure @ basis)
        self.basis, self.structure = _Sparse(basis), _Sparse(structure)
        self.lower, self.gram = (_Sparse(sparse.tril(x)) for x in (self.matrix, basis.T @ basis))
        self.log_det = float(np.log(symmetric_lu(self.matrix).U.diagonal()).sum())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_factors"}

    @cached_property
    def _factors(self) -> tuple[Any, _Sparse]:
        lu = symmetric_lu(self.matrix)
        return lu, _Sparse(sparse.csr_array(lu.L * np.sqrt(lu.U.diagonal()))[lu.perm_r])

    def from_raw(self, raw: Tensor) -> Tensor:
        lu, root = self._factors
        return SparseSolve.apply(lu, root @ raw)


class Convolution(Field):
    """The effects sd · (√(1 − share) · v + √share · u) for a standard normal v; and then u's z."""

    def __init__(self, intrinsic: Intrinsic, sd: Tensor, share: Tensor) -> None:
        self.intrinsic, self.areas = intrinsic, intrinsic.basis.height
        self.weight, self.noise = ((sd * part.sqrt())[..., None] for part in (share, 1 - share))
        raw = standard_normal(self.areas + intrinsic.matrix.shape[0])
        super().__init__(raw, self.noise.shape[:-1])

    def from_raw(self, raw: Tensor) -> Tensor:
        z = self.intrinsic.from_raw(raw[..., self.areas :])
        effect = self.noise * raw[..., : self.areas] + self.weight * (self.intrinsic.basis @ z)
        return torch.cat([effect, z.expand(*effect.shape[:-1], -1)], -1)

    def log_prob(self, value: Tensor) -> Tensor:
        u = self.intrinsic.basis @ value[..., self.areas :]
        v = (value[..., : self.areas] - self.weight * u) / self.noise
        squares = (v.square() + u * (self.intrinsic.structure @ u)).sum(-1)
        constant = self.intrinsic.log_det - self.event_shape[0] * math.log(2 * math.pi)
        return (constant - squares) / 2 - self.areas * self.noise[..., 0].log()

    def precision(self) -> tuple[np.ndarray, np.ndarray, Tensor]:
        basis, lower, gram = self.intrinsic.basis, self.intrinsic.lower, self.intrinsic.gram
        at, own = np.arange(self.areas), self.noise.square().reciprocal()
        rows = np.r_[at, self.areas + np.r_[basis.columns, lower.rows, gram.rows]]
        columns = np.r_[at, basis.rows, self.areas + np.r_[lower.columns, gram.columns]]
        cross, inner = -self.weight * own * basis.values, self.weight.square() * own * gram.values
        return rows, columns, torch.cat([own.expand(self.areas), cross, lower.values, inner])


@dataclass(frozen=True, eq=False)
class BYM2(Term):
    """Each area has an effect, of whose variance sd² the share ``spatial`` is smooth in space.

    Attributes:
        areas: Those of the data, and then any others of the graph.
        edges: The two ends of each pair of neighbours.
        scaling: Of each connected component.
    """

    column: str
    areas: list
    edges: list[list[int]] = field(default_factory=list)
    scaling: list[float] = field(default_factory=list)

    is_grouping = True

    @classmethod
    def claims(cls, summand: Bar | Call) -> bool:
        return isinstance(summand, Call) and summand.name == "bym2"

    @classmethod
    def learn(cls, summand: Any, prefix: str, frame: Frame, gather: Gather) -> list[Self]:
        if summand.options or [node.kind for node in summand.args] != ["column"]:
            raise ValueError(
                f"{summand.text} must name one column, as in bym2(area). Its neighbours go in the "
                'GLM\'s graphs={"area": neighbours}.'
            )
        column = summand.args[0].value
        return [cls(prefix, column, list(Grouping.learn([column], frame, gather).levels))]

    def with_graphs(self, graphs: Mapping[str, Any], gather: Gather) -> Self:
        if self.column not in graphs:
            raise ValueError(
                f"bym2({self.column}) needs graphs={{{self.column!r}: neighbours}}: a mapping from "
                "each area to its neighbours, or a frame of pairs."
            )
        areas, edges = read_graph(self.column, graphs[self.column], self.areas)
        if any(other != (areas, edges) for other in gather((areas, edges))):
            raise ValueError(f"The shards differ in graphs[{self.column!r}]. Give each the whole.")
        scaling = gather(Graph(len(areas), edges).scaling().tolist())[0]
        return dataclasses.replace(self, areas=areas, edges=edges, scaling=scaling)

    @cached_property
    def grouping(self) -> Grouping:
        return Grouping({self.column: tuple(self.areas)})

    @cached_property
    def intrinsic(self) -> Intrinsic:
        return Intrinsic(Graph(len(self.areas), self.edges), np.array(self.scaling))

    @property
    def label(self) -> str:
        return self.column

    @property
    def data_columns(self) -> tuple[str, ...]:
        return (self.column,)

    @property
    def levels(self) -> dict[str, list]:
        return {self.column: self.areas}

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        scalars = {self.name("sd"): (), self.name("spatial"): ()}
        return {**scalars, self.name("effect"): (self.name("level"),)}

    @property
    def coords(self) -> dict[str, list]:
        return {self.name("level"): list(self.areas)}

    def columns(self, frame: Frame, allow_unseen: bool) -> Columns:
        advice = 'Add it to the graph and fit again, or pass group_effects="zero".'
        codes, levels = self.grouping.index(frame, advice=advice)
        return by_level({self.name("effect"): None}, codes, levels, len(levels))

    def choose_priors(self, columns: Columns, priors: Priors) -> None:
        sd, share = self.name("sd"), self.name("spatial")
        priors.derive(self.name("effect"), f"BYM2({sd}, {share})", sd)
        priors.choose(sd, make(dist.Exponential, 1), POSITIVE, loc=-1.0)
        priors.choose(share, make(dist.Uniform, 0, 1), (0.0, 1.0))

    def sample(self, priors: Priors) -> dict[str, Tensor]:
        sd = pyro.sample(self.name("sd"), priors[self.name("sd")])
        share = pyro.sample(self.name("spatial"), priors[self.name("spatial")])
        both = pyro.sample(self.name("field"), Convolution(self.intrinsic, sd, share))
        effect = pyro.deterministic(self.name("effect"), both[..., : len(self.areas)], event_dim=1)
        return {self.name("sd"): sd, self.name("spatial"): share, self.name("effect"): effect}

    def loadings(self, priors: Priors) -> dict[str, sparse.sparray]:
        width = self.size + self.intrinsic.matrix.shape[0]
        return {self.name("field"): sparse.eye_array(self.size, width)}
