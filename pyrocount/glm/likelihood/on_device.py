"""The same log likelihood through torch, on any device."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyrocount.families import row_log_likelihood
from pyrocount.glm.likelihood.on_cpu import Likelihood, add_up
from pyrocount.glm.likelihood.parts import information_of
from pyrocount.glm.rows import Rows
from pyrocount.glm.spec import ModelSpec
from pyrocount.inference.density import Density
from pyrocount.kernels.bridge import evaluate
from pyrocount.kernels.simd.jets import Key

_CHUNK = 2**20


class TorchLikelihood(Likelihood):
    """Holds the rows on a device. Only β and derivatives come and go."""

    def __init__(
        self, spec: ModelSpec, rows: Rows, shifts: Mapping[str, np.ndarray], device: torch.device
    ) -> None:
        super().__init__(spec, rows, shifts)
        self.device, self._whole = device, self._part(np.arange(self.n_rows))
        self._data = [self._tensor(column) for column in self._whole.data]
        self._linear = [slot.linear(self.n_rows) for slot in self._whole.slots]

    def _tensor(self, array: np.ndarray | None) -> Any:
        return None if array is None else torch.as_tensor(array, device=self.device)

    def _arguments(self, beta: Tensor, rows: Tensor) -> list[Any]:
        """The row formula's, for β of shape (..., size)."""
        slots = zip(self._whole.slots, self._linear, strict=True)
        linear = [of(beta if slot.learned else beta.detach(), rows) for slot, of in slots]
        return [
            *linear,
            *[None if x is None else x[rows] for x in self._data],
            *self._whole.options,
        ]

    def _of_batch(self, betas: np.ndarray, batch: Any) -> tuple[np.ndarray, np.ndarray]:
        with torch.enable_grad():
            beta = self._tensor(betas).requires_grad_()
            values = evaluate(row_log_likelihood, *self._arguments(beta, self._tensor(batch))).sum(
                -1
            )
            (gradients,) = torch.autograd.grad(values.sum(), beta)
        return values.detach().cpu().numpy(), gradients.cpu().numpy()

    def _chunks(self) -> tuple[Tensor, ...]:
        return torch.arange(self.n_rows, device=self.device).split(_CHUNK)

    def at(self, beta: np.ndarray) -> tuple[float, np.ndarray]:
        return add_up(self._of_batch(beta, rows) for rows in self._chunks())

    @cached_property
    def density(self) -> Density:
        return Density.from_python(self.at, self.size)

    @cached_property
    def value(self) -> Density:
        def evaluate_all(beta: np.ndarray) -> tuple[float, np.ndarray]:
            point, chunks = self._tensor(beta), self._chunks()
            total = sum(
                evaluate(row_log_likelihood, *self._arguments(point, rows)).sum() for rows in chunks
            )
            return float(total), np.zeros(self.size)

        return Density.from_python(evaluate_all, self.size)

    def information(self, beta: np.ndarray, limit: int, concave: bool = False) -> sparse.csr_array:
        part = self._whole
        seconds: dict[Key, list[np.ndarray]] = {}
        for rows in self._chunks():
            with torch.enable_grad():
                args = self._arguments(self._tensor(beta), rows)
                for k in part.learned:  # a value per row, so that each row keeps its own derivative
                    args[k] = args[k].expand(len(rows)).clone().requires_grad_()
                inputs, total = (
                    [args[k] for k in part.learned],
                    evaluate(row_log_likelihood, *args).sum(),
                )
                firsts = torch.autograd.grad(total, inputs, create_graph=True)
                for at, (a, first) in enumerate(zip(part.learned, firsts, strict=True)):
                    row = torch.autograd.grad(
                        first.sum(), inputs[at:], retain_graph=True, materialize_grads=True
                    )
                    for b, second in zip(part.learned[at:], row, strict=True):
                        seconds.setdefault((a, b), []).append(second.cpu().numpy())
        joined = {key: np.concatenate(x) for key, x in seconds.items()}
        return information_of([(part, joined)], self.size, limit, concave)
