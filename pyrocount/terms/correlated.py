"""Effects that are correlated within each level, and the LKJ prior of their correlations.

Reference: D. Lewandowski, D. Kurowicka and H. Joe, *Generating random correlation matrices based
on vines and extended onion method* (2009).
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from pyrocount.terms.fields import Field, standard_normal
from pyrocount.terms.priors import make
from pyrocount.terms.sites import real


def lkj_partials(size: int, concentration: float) -> Any:
    """The independent priors of (1 + r) / 2, for the partial correlations r below the diagonal."""
    shape = concentration + (size - 2 - np.tril_indices(size, -1)[1]) / 2
    return make(dist.Beta, shape, shape)


def lkj_factor(partials: Tensor, size: int) -> Tensor:
    """The Cholesky factor of the correlation matrix, from draws of :func:`lkj_partials`."""
    rows, columns = np.tril_indices(size, -1)
    place = real(np.eye(size * size)[rows * size + columns])
    r = ((2 * partials - 1) @ place).unflatten(-1, (size, size))
    log_left = (-r.square()).log1p() @ real(np.triu(np.ones((size, size)), 1))
    return (r + real(np.eye(size))) * (log_left / 2).exp()


class Correlated(Field):
    """root · raw, flattened, for a standard normal ``raw`` of shape (effect, level).

    Args:
        root: Lower triangular, of shape (..., effect, effect).
        is_full: False if it is diagonal.
    """

    def __init__(self, root: Tensor, n_levels: int, is_full: bool) -> None:
        self.root, self.is_full = root, is_full
        self.layout = root.shape[-1], n_levels
        super().__init__(standard_normal(math.prod(self.layout)), root.shape[:-2])

    def from_raw(self, raw: Tensor) -> Tensor:
        return (self.root @ raw.unflatten(-1, self.layout)).flatten(-2)

    def _inverse(self) -> Tensor:
        return torch.linalg.solve_triangular(self.root, real(np.eye(self.layout[0])), upper=False)

    def log_prob(self, value: Tensor) -> Tensor:
        raw = (self._inverse() @ value.unflatten(-1, self.layout)).flatten(-2)
        log_volume = self.root.diagonal(0, -2, -1).log().sum(-1)
        return self.raw.log_prob(raw) - self.layout[1] * log_volume

    def precision(self) -> tuple[np.ndarray, np.ndarray, Tensor]:
        (size, n_levels), inverse = self.layout, self._inverse()
        i, j = np.tril_indices(size) if self.is_full else np.diag_indices(size)
        block = (inverse.mT @ inverse).flatten()[torch.from_numpy(i * size + j)]
        at = np.arange(size * n_levels).reshape(self.layout)
        return at[i].ravel(), at[j].ravel(), block[:, None].expand(-1, n_levels).flatten()
