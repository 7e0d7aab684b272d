"""The second-order expansion of a GLM's log posterior, with its hyperparameters fixed."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

from pyrocount.glm.posterior import Posterior, Site
from pyrocount.inference.mode import DIFFERENCE
from pyrocount.terms.fields import Field


class Expansion(NamedTuple):
    """The posterior around a point x.

    Attributes:
        beta, by_beta, information: The likelihood's argument, gradient and negative Hessian.
        jacobian: Of β in x.
        prior: The negative Hessian in x of all but the likelihood's and the fields' own.
        fields: The fields' precision.
    """

    x: np.ndarray
    beta: np.ndarray
    by_beta: np.ndarray
    information: sparse.csr_array
    jacobian: sparse.csr_array
    prior: sparse.csr_array
    fields: sparse.csr_array

    @classmethod
    def at(
        cls,
        posterior: Posterior,
        x: np.ndarray,
        beta: np.ndarray,
        by_beta: np.ndarray,
        information: sparse.csr_array,
        hyperparameters: np.ndarray,
    ) -> Expansion:
        """Linear sites are taken by their loadings, the few other coordinates by differences."""
        size, linear = len(x), {name: posterior.sites[name] for name in posterior.loadings}
        others = np.setdiff1d(
            np.arange(size), np.concatenate([hyperparameters, *(s.at for s in linear.values())])
        )
        elementwise = [site.at for site in linear.values() if not isinstance(site.prior, Field)]
        steps = np.zeros((len(others) + len(elementwise), size))
        for step, at in zip(steps, [*others, *elementwise], strict=True):
            step[at] = DIFFERENCE
        points = np.stack([x - steps, x + steps])
        tiled = np.broadcast_to(by_beta, (*points.shape[:2], len(beta)))
        below, above = posterior.smooth_back(points, tiled)[1]
        columns = (below - above) / (2 * DIFFERENCE)
        diagonal = np.zeros(size)
        for column, at in zip(columns[len(others) :], elementwise, strict=True):
            diagonal[at] = abs(column[at])
        columns = columns[: len(others)]
        if (is_bent := posterior.is_bent).any():
            columns[:, others] += _convex_part(posterior, points, others, by_beta * is_bent)
        columns[:, hyperparameters] = 0
        columns[:, others] /= 2
        half = _placed(sparse.coo_array(columns.T), others, size)

        below, above = posterior.to_beta(points[:, : len(others)])[0]
        jacobian = _placed(sparse.coo_array((above - below).T / (2 * DIFFERENCE)), others, size)
        for name, site in linear.items():
            block = sparse.coo_array(posterior.loadings[name] * _slope(site, x[site.at]))
            jacobian = jacobian + _placed(block, site.at, size)
        prior = sparse.csr_array(half + half.T + sparse.diags_array(diagonal))
        return cls(x, beta, by_beta, information, jacobian, prior, _fields(posterior, x))

    def precision(self, information: sparse.csr_array | None = None) -> sparse.csr_array:
        """The negative Hessian in x without the fields' own; from ``information``, if given."""
        information = self.information if information is None else information
        if 10 * self.jacobian.nnz < np.prod(self.jacobian.shape):
            return sparse.csr_array(self.jacobian.T @ (information @ self.jacobian) + self.prior)
        jacobian = self.jacobian.toarray()
        return sparse.csr_array(jacobian.T @ (information.toarray() @ jacobian)) + self.prior

    def likelihood(self, beta: np.ndarray) -> tuple[float, np.ndarray]:
        """The likelihood's expansion, and its gradient."""
        change = self.information @ (step := beta - self.beta)
        return step @ (self.by_beta - change / 2), self.by_beta - change


def _convex_part(
    posterior: Posterior, points: np.ndarray, others: np.ndarray, by_beta: np.ndarray
) -> np.ndarray:
    """Of the Hessian of by_beta · β(x). Newton's method leaves it out, as Gauss-Newton does."""
    points = points[:, : len(others)]
    tiled = np.broadcast_to(by_beta, (*points.shape[:2], len(by_beta)))
    below, above = posterior.smooth_back(points, tiled)[1]
    below_prior, above_prior = posterior.smooth_back(points, 0 * tiled)[1]
    hessian = ((above - above_prior) - (below - below_prior))[:, others] / (2 * DIFFERENCE)
    values, vectors = np.linalg.eigh(hessian)
    return vectors * values.clip(0) @ vectors.T


def _placed(block: sparse.coo_array, columns: np.ndarray, size: int) -> sparse.csr_array:
    at = block.row, columns[block.col]
    return sparse.csr_array((block.data, at), shape=(block.shape[0], size))


def _slope(site: Site, x: np.ndarray) -> np.ndarray:
    """Of each element of a site's value in its own coordinate."""
    points = torch.from_numpy(x + np.array([[-DIFFERENCE], [DIFFERENCE]]))
    below, above = site.transform(points.reshape(2, *site.coordinates.shape)).numpy()
    return (above - below).ravel() / (2 * DIFFERENCE)


def _fields(posterior: Posterior, x: np.ndarray) -> sparse.csr_array:
    if (precision := posterior.precision) is None:
        return sparse.csr_array((len(x), len(x)))
    values = precision.values(x)[0] / np.where(precision.rows == precision.columns, 2, 1)
    half = sparse.csr_array((values, (precision.rows, precision.columns)), shape=(len(x), len(x)))
    return half + half.T
