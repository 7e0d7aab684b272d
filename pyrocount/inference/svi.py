"""Pyro's SVI on a whitened density, run until it stops moving."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import SVI, Trace_ELBO
from pyro.optim import PyroOptim
from torch import Tensor
from tqdm.auto import tqdm

from pyrocount.inference.density import Density

FULL_RANK_LIMIT = 100
"""Beyond this many coordinates, the guide keeps the correlations that the whitening gave it."""

_PAIRS = 4  # of opposite draws in each step
_FIRST_WINDOW, _GROWTH, _WINDOWS = 8, 1.5, 13
# With a large eps, small gradients take plain steps, which in white coordinates are Newton's.
_ADAM = {"betas": (0.3, 0.9), "eps": 1.0}
_TRAVEL = 3.0  # how far a window can move a parameter, in standard deviations
_SETTLED = 0.04  # the root mean square of the moves between windows, likewise


class Variational(NamedTuple):
    """The guide z = shift + factor·ε, with a diagonal ``factor`` held as a vector."""

    shift: np.ndarray
    factor: np.ndarray
    steps: int
    converged: bool

    def push(self, noise: np.ndarray) -> np.ndarray:
        """The guide's points z for standard normal ones."""
        is_full = self.factor.ndim == 2
        return self.shift + (noise @ self.factor.T if is_full else noise * self.factor)


def svi(density: Density, *, seed: int, progress: bool) -> Variational:
    """Fit a Gaussian guide, starting from the standard normal. The gradient may be noisy.

    Steps come in ever longer windows with ever smaller learning rates. The answer is the average
    over a window, once that agrees with the average over the one before.
    """
    rng, size = np.random.default_rng(seed), density.size
    full_rank = size <= FULL_RANK_LIMIT

    def guide() -> None:
        half = torch.from_numpy(rng.standard_normal((_PAIRS, size)))
        noise, (shift, factor) = torch.cat([half, -half]), _read(pyro.param("guide"))
        if full_rank:
            z = shift + noise @ factor.T
            score = -torch.linalg.solve_triangular(factor.detach(), noise, upper=False, left=False)
        else:
            z, score = shift + noise * factor, -noise / factor.detach()
        # Only the path derivative of log q: its noise cancels the model's near the optimum.
        pyro.sample("z", dist.Delta(z, (score * z).sum() / len(z), event_dim=2))

    def model() -> None:
        z = pyro.sample("z", anywhere)
        values, gradients = map(
            np.concatenate, zip(*density.at_many(z.detach().numpy()), strict=True)
        )
        gradients[~np.isfinite(values)] = 0
        pyro.factor("density", (torch.from_numpy(gradients) * z).sum() / len(z))

    anywhere = dist.ImproperUniform(dist.constraints.real, (), (2 * _PAIRS, size))
    steps, previous, converged = 0, None, False
    bar = tqdm(desc="SVI", unit=" steps", disable=not progress)
    with bar, pyro.get_param_store().scope(), pyro.validation_enabled(False), torch.enable_grad():
        start = torch.zeros(2 + size * full_rank, size, dtype=torch.float64, device="cpu")
        parameters = pyro.param("guide", start).detach()
        for window in range(_WINDOWS):
            length = round(_FIRST_WINDOW * _GROWTH**window)
            optimizer = PyroOptim(torch.optim.Adam, {"lr": _TRAVEL / length, **_ADAM})
            stepper, total = SVI(model, guide, optimizer, Trace_ELBO()), torch.zeros_like(start)
            for _ in range(length):
                stepper.step()
                total += parameters
                bar.update()
            steps += length
            shift, factor = _read(total / length)
            spread = factor.norm(dim=1) if full_rank else factor
            if previous is not None:
                moves = torch.cat([(shift - previous[0]) / spread, spread / previous[1] - 1])
                if converged := bool(moves.square().mean().sqrt() < _SETTLED):
                    break
            previous = shift, spread
    return Variational(shift.numpy(), factor.numpy(), steps, converged)


def _read(parameters: Tensor) -> tuple[Tensor, Tensor]:
    """The shift and the factor, from rows of the shift, the log scale and any Cholesky factor.

    A row's off-diagonal part gathers noise from all its entries, so each moves more slowly.
    """
    shift, scale, lower = parameters[0], parameters[1].exp(), parameters[2:]
    if not len(lower):
        return shift, scale
    return shift, scale.diag() + lower.tril(-1) * min(1, _PAIRS / len(lower)) ** 0.5
