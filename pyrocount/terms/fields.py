"""Priors of vectors of effects, which also tell the sampler their shape."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from scipy import sparse
from scipy.sparse.linalg import splu
from torch import Tensor

from pyrocount.terms.overlap import DENSE_LIMIT
from pyrocount.terms.sites import Rescaled, real


def standard_normal(*shape: int) -> dist.TorchDistribution:
    return dist.Normal(real(0.0), real(1.0), False).expand(shape).to_event(len(shape))


class FromRaw(dist.TorchDistribution):
    """A value that is a function of a ``raw`` one, whose distribution has no unknown parameter.

    A site with this prior can be sampled as it is, or as the site ``<name>_raw``.
    """

    arg_constraints: dict[str, constraints.Constraint] = {}
    has_rsample = False

    def __init__(self, raw: Any, batch_shape: torch.Size, event_shape: Any = None) -> None:
        self.raw = raw
        event_shape = raw.event_shape if event_shape is None else torch.Size(event_shape)
        super().__init__(batch_shape, event_shape, validate_args=False)

    def from_raw(self, raw: Tensor) -> Tensor:
        raise NotImplementedError

    @property
    def support(self) -> constraints.Constraint:
        return constraints.independent(constraints.real, self.event_dim)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.from_raw(self.raw.sample(torch.Size(sample_shape) + self.batch_shape))


class Field(FromRaw):
    """Effects whose prior is about Gaussian, with a sparse precision that hyperparameters set.

    Pyro's algorithms sample ``raw``. ``fit`` uses the precision to centre the effects as far as
    the data call for. Its parameters may depend on other sites, but not on other fields.
    """

    def precision(self) -> tuple[np.ndarray, np.ndarray, Tensor]:
        """Rows, columns and values of one triangle, for the flattened effects. Repeats add up."""
        raise NotImplementedError


class Scaled(Field):
    """unit · scale · raw, for a vector ``raw`` whose elements are independent, with sds near 1.

    Args:
        scale: Of shape (..., 1) or (..., size).
        unit: A constant. The precision is that of the effects in this unit.
    """

    def __init__(self, raw: Any, scale: Tensor, unit: Any = 1.0) -> None:
        self.scale, self.unit = scale, real(unit)
        super().__init__(raw, scale.shape[:-1])

    @property
    def support(self) -> constraints.Constraint:
        return Rescaled(constraints.real_vector, real(0.0), self.unit)

    def from_raw(self, raw: Tensor) -> Tensor:
        return self.unit * self.scale * raw

    def log_prob(self, value: Tensor) -> Tensor:
        scale = self.unit * self.scale
        repeats = self.event_shape[0] // scale.shape[-1]
        return self.raw.log_prob(value / scale) - repeats * scale.log().sum(-1)

    def precision(self) -> tuple[np.ndarray, np.ndarray, Tensor]:
        diagonal = np.arange(self.event_shape[0])
        return diagonal, diagonal, self.scale.square().reciprocal().expand(self.event_shape)


class LinearNormal(FromRaw):
    """loc + basis · raw, for a standard normal ``raw`` that may be longer than the value.

    Args:
        basis: Of full row rank.
        unit: About how large each element is, for Pyro's algorithms to start from.
    """

    def __init__(self, loc: np.ndarray, basis: sparse.sparray, unit: np.ndarray) -> None:
        self.loc, self.basis, self.unit = real(loc), sparse.csc_array(basis), real(unit)
        self.scale = real(np.sqrt(self.basis.power(2).sum(1)))
        is_dense = 4 * np.diff(self.basis.indptr) > len(loc)
        self._dense_columns = torch.from_numpy(np.flatnonzero(is_dense))
        self._dense = real(self.basis[:, is_dense].toarray().T)
        rest = (self.basis * ~is_dense).tocoo()
        rest.eliminate_zeros()
        self._entries = *(torch.from_numpy(x).long() for x in rest.coords), real(rest.data)
        super().__init__(standard_normal(basis.shape[1]), torch.Size(), [len(loc)])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_inverse"}

    @property
    def support(self) -> constraints.Constraint:
        return Rescaled(constraints.real_vector, self.loc, self.unit)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def from_raw(self, raw: Tensor) -> Tensor:
        rows, columns, values = self._entries
        value = self.loc + raw[..., self._dense_columns] @ self._dense
        return value.index_add(-1, rows, raw[..., columns] * values) if len(rows) else value

    def log_prob(self, value: Tensor) -> Tensor:
        """That of the shortest ``raw`` which gives the value, with the volume."""
        shortest, log_volume = self._inverse
        raw = shortest((value - self.loc) / self.scale)
        return -0.5 * (raw.square().sum(-1) + len(self.loc) * math.log(2 * math.pi)) - log_volume

    @functools.cached_property
    def _inverse(self) -> tuple[Callable[[Tensor], Tensor], float]:
        """From the system [[I, Mᵀ], [M, 0]], which is sparse where MMᵀ is not."""
        (size, length), basis = self.basis.shape, self.basis / self.scale.numpy()[:, None]
        lu = splu(sparse.block_array([[sparse.eye_array(length), basis.T], [basis, None]]).tocsc())
        log_volume = np.log(abs(lu.U.diagonal())).sum() / 2 + self.scale.log().sum().item()

        def shortest(value: Tensor) -> Tensor:
            return SparseSolve.apply(lu, torch.nn.functional.pad(value, (length, 0)))[..., :length]

        if size > DENSE_LIMIT:
            return shortest, log_volume
        matrix = real(lu.solve(np.eye(length + size, size, -length))[:length].T)
        return lambda value: value @ matrix, log_volume


class SparseSolve(torch.autograd.Function):
    """A symmetric system, from its sparse LU factors."""

    @staticmethod
    def forward(ctx: Any, lu: Any, right: Tensor) -> Tensor:
        ctx.lu = lu
        solution = lu.solve(right.numpy(force=True).reshape(-1, right.shape[-1]).T)
        return right.new_tensor(solution.T).reshape(right.shape)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, SparseSolve.apply(ctx.lu, grad)
