"""nutpie's No-U-Turn sampler on a whitened density."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import nutpie
import pyarrow
from nutpie import _lib
from nutpie.sample import CompiledModel

from pyrocount.inference.density import Density
from pyrocount.inference.draws import Draws
from pyrocount.inference.gaussian import Gaussian
from pyrocount.kernels.addresses import c_function, view

_STATS = {
    "diverging": "diverging",
    "energy": "energy",
    "logp": "lp",
    "depth": "tree_depth",
    "maxdepth_reached": "reached_max_treedepth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
}
"""nutpie's names, and ArviZ's."""


def plan(misfit: float, size: int) -> tuple[int, tuple[float, ...]]:
    """The warmup and the acceptance rates to try, from :meth:`.Gaussian.misfit`.

    On a nearly Gaussian posterior in a few dimensions, three long steps cross it, where the usual
    rate of 0.8 would take seven short ones.
    """
    if misfit < 0.02 and size <= 16:
        return 100, (0.68, 0.9, 0.99)
    if misfit < 0.25:
        return 100 if misfit < 0.05 else 200, (0.8, 0.95, 0.99)
    return 300, (0.95, 0.99)


def nuts(
    density: Density,
    approximation: Gaussian,
    *,
    chains: int,
    draws: int,
    warmup: int,
    targets: tuple[float, ...],
    seed: int,
    progress: bool,
) -> Draws:
    """Sample in the coordinates where ``approximation`` is the standard normal.

    A run that diverges is dropped for one at the next of ``targets``; the last is kept as it is.
    """
    whitened = approximation.whiten(density)
    seeds = np.random.SeedSequence(seed).generate_state(len(targets))
    for target, run_seed in zip(targets, seeds, strict=True):
        z, stats = _run(
            whitened,
            chains=chains,
            draws=draws,
            tune=warmup,
            target_accept=float(target),
            seed=int(run_seed),
            progress_bar=progress,
        )
        if not stats["diverging"].any():
            break
    return Draws(approximation.push(z), stats, {"warmup": warmup, "target_accept": target})


def _run(density: Density, **settings: Any) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    cores = min(settings["chains"], os.cpu_count() or 1) if density.thread_safe else 1
    # A blocking call would answer Ctrl-C with the draws so far, as if it had finished.
    sampler = nutpie.sample(
        _Model(None, density), cores=cores, blocking=False, return_raw_trace=True, **settings
    )
    trace = None
    try:
        while trace is None:
            with contextlib.suppress(TimeoutError):
                trace = sampler.wait(timeout=0.1)
            density.raise_errors()
    except BaseException:
        with contextlib.suppress(RuntimeError, ValueError):  # it may have stopped by itself
            sampler.cancel()
        density.raise_errors()
        raise

    def column(batches: list, name: str) -> np.ndarray:
        kept = [pyarrow.array(batch.column(name))[-settings["draws"] :] for batch in batches]
        return np.stack([(c.flatten() if name == "z" else c).to_numpy(False) for c in kept])

    points, stats = trace.get_arrow_trace()
    z = column(points, "z").reshape(settings["chains"], settings["draws"], density.size)
    return z, {ours: column(stats, theirs) for theirs, ours in _STATS.items()}


def _record(size: int, _: int, z: int, out: int, data: int) -> int:
    source, target = view(z, size), view(out, size)
    for i in range(size):
        target[i] = source[i]
    return 0


@dataclass(frozen=True)
class _Model(CompiledModel):
    """Hands nutpie a C function, by the route that it has for PyMC's compiled models."""

    density: Density

    @property
    def n_dim(self) -> int:
        return self.density.size

    def _make_sampler(self, settings: Any, init_mean: Any, cores: int, *rest: Any) -> Any:
        size, dims = self.n_dim, {"coordinate": self.n_dim}
        model = _lib.PyMcModel(
            _lib.LogpFunc(*self.density.handle, self),
            _lib.ExpandFunc(size, size, c_function(_record).address, 0, self),
            _lib.PyVariable.new_variables(["z"], ["float64"], [(size,)], dims, {"z": [*dims]}),
            size,
            dims,
            {},
            lambda seed: np.random.default_rng(seed).uniform(-1, 1, size),
            None,
        )
        return _lib.PySampler.from_pymc(settings, cores, model, *rest)
