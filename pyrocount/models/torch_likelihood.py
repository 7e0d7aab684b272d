"""The same log likelihood through torch: on any device, and on minibatches."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, singledispatch
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrocount.inference.density import Density
from pyrocount.models.likelihood import Likelihood, Part
from pyrocount.models.row_formula import glm_row
from pyrocount.numerics.bridge import evaluate
from pyrocount.numerics.simd.jets import Key

_CHUNK = 2**20


class TorchLikelihood(Likelihood):
    """Holds the rows of a :class:`Likelihood` on a device. Only β and derivatives come and go."""

    def __init__(self, likelihood: Likelihood, device: torch.device) -> None:
        for name in ("n_rows", "shifts", "starts", "size", "fixed", "whole"):
            setattr(self, name, getattr(likelihood, name))
        self.device, self.parts, slots = device, [self.whole], self.whole.slots
        self._data = [self._tensor(column) for column in self.whole.data]
        self._offsets = [self._tensor(slot.offset) for slot in slots]
        self._matrices = [
            None if s.matrix is None else s.matrix.to_torch(torch.float64, device) for s in slots
        ]

    def _tensor(self, array: np.ndarray | None) -> Any:
        return None if array is None else torch.as_tensor(array, device=self.device)

    def _arguments(self, beta: Tensor, rows: Tensor) -> list[Any]:
        """The row formula's, for β of shape (..., size)."""
        args: list[Any] = []
        for k, (slot, start) in enumerate(zip(self.whole.slots, self.starts, strict=True)):
            linear, matrix = beta[..., start, None], self._matrices[k]
            if matrix is not None:
                linear = linear + matrix.matmul(
                    beta[..., start + 1 :][..., : matrix.shape[1]], rows
                )
            if self._offsets[k] is not None:
                linear = linear + self._offsets[k][rows]
            args.append(None if not slot.present else linear if slot.learned else linear.detach())
        return [*args, *[None if x is None else x[rows] for x in self._data], *self.whole.options]

    def _sums(self, betas: np.ndarray, rows: Tensor) -> tuple[np.ndarray, np.ndarray]:
        with torch.enable_grad():
            beta = self._tensor(betas).requires_grad_()
            values = evaluate(glm_row, *self._arguments(beta, rows)).sum(-1)
            (gradients,) = torch.autograd.grad(values.sum(), beta)
        return values.detach().cpu().numpy(), gradients.cpu().numpy()

    def _chunks(self) -> tuple[Tensor, ...]:
        return torch.arange(self.n_rows, device=self.device).split(_CHUNK)

    @cached_property
    def density(self) -> Density:
        def evaluate_all(beta: np.ndarray) -> tuple[float, np.ndarray]:
            values, gradients = zip(
                *[self._sums(beta, rows) for rows in self._chunks()], strict=True
            )
            return float(np.sum(values)), np.sum(gradients, 0)

        return Density.from_python(evaluate_all, self.size)

    @cached_property
    def value(self) -> Density:
        def evaluate_all(beta: np.ndarray) -> tuple[float, np.ndarray]:
            point, chunks = self._tensor(beta), self._chunks()
            total = sum(evaluate(glm_row, *self._arguments(point, rows)).sum() for rows in chunks)
            return float(total), np.zeros(self.size)

        return Density.from_python(evaluate_all, self.size)

    def minibatch(self, batch_size: int, anchor: np.ndarray, exact: Density, seed: int) -> Density:
        """An unbiased estimate from a fresh batch of rows at every call.

        The batch estimates only the change from ``anchor``, where the ``exact`` density is taken
        once. Near the mode, that removes nearly all of the noise.
        """
        rng, factor = np.random.default_rng([seed, 1]), self.n_rows / batch_size
        value, gradient = exact(anchor)

        def estimate(beta: np.ndarray) -> tuple[float, np.ndarray]:
            rows = self._tensor(np.sort(rng.choice(self.n_rows, batch_size, replace=False)))
            values, gradients = self._sums(np.stack([beta, anchor]), rows)
            change = factor * (gradients[0] - gradients[1])
            return value + factor * (values[0] - values[1]), gradient + change

        return Density.from_python(estimate, self.size)

    def _pieces(self) -> Iterator[Part]:
        return iter(self.parts)

    def _second_derivatives(self, part: Part, beta: np.ndarray) -> dict[Key, np.ndarray]:
        seconds: dict[Key, list[np.ndarray]] = {}
        for rows in self._chunks():
            with torch.enable_grad():
                args = self._arguments(self._tensor(beta), rows)
                for k in part.learned:  # a value per row, so that each row keeps its own derivative
                    args[k] = args[k].expand(len(rows)).clone().requires_grad_()
                inputs, total = [args[k] for k in part.learned], evaluate(glm_row, *args).sum()
                firsts = torch.autograd.grad(total, inputs, create_graph=True)
                for at, (a, first) in enumerate(zip(part.learned, firsts, strict=True)):
                    row = torch.autograd.grad(
                        first.sum(), inputs[at:], retain_graph=True, materialize_grads=True
                    )
                    for b, second in zip(part.learned[at:], row, strict=True):
                        seconds.setdefault((a, b), []).append(second.cpu().numpy())
        return {key: np.concatenate(chunks) for key, chunks in seconds.items()}


@singledispatch
def minibatch(likelihood: Likelihood, batch_size: int, anchor: np.ndarray, seed: int) -> Density:
    """:meth:`TorchLikelihood.minibatch` for any likelihood."""
    batches = likelihood
    if not isinstance(batches, TorchLikelihood):
        batches = TorchLikelihood(likelihood, torch.device("cpu"))
    return batches.minibatch(batch_size, anchor, likelihood.density, seed)
