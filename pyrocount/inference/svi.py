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

from pyrocount.inference.density import Density, one_torch_thread

FULL_RANK_LIMIT = 100
"""Beyond this many coordinates, the guide keeps the correlations that the whitening gave it."""

_FIRST_WINDOW, _GROWTH, _WINDOWS = 60, 1.5, 10
_TRAVEL = 3.0  # how far a window can move a parameter, in standard deviations
_SETTLED = 0.04  # the root mean square of the moves between windows, likewise


class Variational(NamedTuple):
    """The guide z = shift + factor·ε, with a diagonal ``factor`` held as a vector."""

    shift: np.ndarray
    factor: np.ndarray
    steps: int
    converged: bool


def svi(density: Density, *, seed: int, progress: bool) -> Variational:
    """Fit a Gaussian guide, starting from the standard normal. The gradient may be noisy.

    Steps come in ever longer windows with ever smaller learning rates. The answer is the average
    over a window, once that agrees with the average over the one before.
    """
    rng, size = np.random.default_rng(seed), density.size
    shapes: dict[str, tuple[int, ...]] = {"shift": (size,), "log_scale": (size,)}
    if size <= FULL_RANK_LIMIT:
        shapes["lower"] = (size, size)

    def guide() -> None:
        half = torch.from_numpy(rng.standard_normal((1, size)))
        noise, scale = torch.cat([half, -half]), pyro.param("log_scale").exp()
        if "lower" in shapes:
            factor = _factor(scale, pyro.param("lower"))
            z = pyro.param("shift") + noise @ factor.T
            score = -torch.linalg.solve_triangular(factor.detach(), noise, upper=False, left=False)
        else:
            z, score = pyro.param("shift") + noise * scale, -noise / scale.detach()
        # Only the path derivative of log q: its noise cancels the model's near the optimum.
        pyro.sample("z", dist.Delta(z, (score * z).sum(), event_dim=2))

    def model() -> None:
        z = pyro.sample("z", dist.ImproperUniform(dist.constraints.real, (), (2, size)))
        values, gradients = density.at(z.detach().numpy())
        gradients[~np.isfinite(values)] = 0
        pyro.factor("density", (torch.from_numpy(gradients) * z).sum())

    steps, previous, converged = 0, None, False
    bar = tqdm(desc="SVI", unit=" steps", disable=not progress)
    with bar, one_torch_thread(), pyro.get_param_store().scope(), torch.enable_grad():
        params = {
            name: pyro.param(name, torch.zeros(shape, dtype=torch.float64, device="cpu"))
            for name, shape in shapes.items()
        }
        for window in range(_WINDOWS):
            length = round(_FIRST_WINDOW * _GROWTH**window)
            optimizer = PyroOptim(torch.optim.Adam, {"lr": _TRAVEL / length, "betas": (0.8, 0.99)})
            stepper = SVI(model, guide, optimizer, Trace_ELBO())
            mean = {name: torch.zeros_like(value) for name, value in params.items()}
            for _ in range(length):
                stepper.step()
                for name, value in params.items():
                    mean[name] += value.detach() / length
                bar.update()
            steps += length
            factor = mean["log_scale"].exp()
            spread = factor
            if "lower" in mean:
                factor = _factor(factor, mean["lower"])
                spread = factor.norm(dim=1)
            if previous is not None:
                moves = torch.cat(
                    [(mean["shift"] - previous[0]) / spread, spread / previous[1] - 1]
                )
                converged = bool(moves.square().mean().sqrt() < _SETTLED)
                if converged:
                    break
            previous = mean["shift"], spread
    return Variational(mean["shift"].numpy(), factor.numpy(), steps, converged)


def _factor(scale: Tensor, lower: Tensor) -> Tensor:
    """A Cholesky factor. Each row's off-diagonal part moves about as fast as its diagonal."""
    return scale.diag() + lower.tril(-1) / len(scale) ** 0.5
