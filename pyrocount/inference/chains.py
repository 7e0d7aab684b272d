"""nutpie's No-U-Turn sampler on a density, with a sampler and a thread for each chain."""

from __future__ import annotations

import contextlib
import os
import threading
from concurrent import futures
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import nutpie
import pyarrow
from nutpie import _lib
from nutpie.sample import CompiledModel
from tqdm.auto import tqdm

from pyrocount.inference.density import Density
from pyrocount.inference.draws import Draws
from pyrocount.kernels.addresses import Packed, c_function, unpack, view
from pyrocount.kernels.streams import derive_seed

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

_POLL = 0.05  # seconds between looks at Ctrl-C, errors and progress


def usable_cpus() -> int:
    """How many CPUs this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def run_chains(
    density: Density,
    starts: np.ndarray,
    *,
    draws: int,
    warmup: int,
    target_accept: float,
    seed: int,
    progress: bool,
    max_depth: int = 10,
    abandon_on_divergence: bool = False,
) -> Draws | None:
    """A chain from each row of ``starts``; None if the run was abandoned.

    nutpie's own trace would hold several copies of the draws, so they go straight to the result.
    """
    x, stop = np.empty((len(starts), draws, density.size)), threading.Event()
    positions = np.full((len(starts), 1), -warmup, np.int64)

    def run(chain: int) -> dict[str, np.ndarray]:
        if stop.is_set():
            return {}
        record = Packed((x[chain], positions[chain]), _RECORD)
        stats = _sample(
            _Chain(None, density, starts[chain], record),
            stop,
            draws=draws,
            tune=warmup,
            maxdepth=max_depth,
            target_accept=float(target_accept),
            seed=derive_seed(seed, chain),
        )
        if abandon_on_divergence and stats and stats["diverging"].any():
            stop.set()
        return stats

    total = len(starts) * (warmup + draws)
    bar = tqdm(desc="NUTS", total=total, disable=not progress, delay=1, leave=False)
    with bar, futures.ThreadPoolExecutor(usable_cpus() if density.thread_safe else 1) as pool:
        try:
            chains = [pool.submit(run, chain) for chain in range(len(starts))]
            while futures.wait(chains, _POLL).not_done:
                density.raise_errors()
                bar.update(int((positions + warmup).sum()) - bar.n)
        except BaseException:
            stop.set()
            raise
    density.raise_errors()
    stats = [chain.result() for chain in chains]
    if stop.is_set():
        return None
    return Draws(x, {name: np.stack([each[name] for each in stats]) for name in stats[0]})


def _sample(chain: _Chain, stop: threading.Event, **settings: Any) -> dict[str, np.ndarray]:
    """The statistics of the draws after warmup; none if it was told to stop."""
    sampler = nutpie.sample(
        chain, chains=1, blocking=False, return_raw_trace=True, progress_bar=False, **settings
    )
    while not stop.is_set():
        with contextlib.suppress(TimeoutError):
            _, (stats,) = sampler.wait(timeout=_POLL).get_arrow_trace()
            return {
                ours: pyarrow.array(stats.column(theirs)).to_numpy(False)[-settings["draws"] :]
                for theirs, ours in _STATS.items()
            }
    with contextlib.suppress(RuntimeError, ValueError):  # it may have stopped by itself
        sampler.cancel()
    return {}


_RECORD = numba.typeof((np.zeros((1, 1)), np.zeros(1, np.int64)))


def _record(size: int, _: int, point: int, out: int, data: int) -> int:
    """nutpie calls this once for each draw. The position is negative during warmup."""
    draws, position = unpack(data, _RECORD)
    if 0 <= position[0] < len(draws):
        source = view(point, size)
        for i in range(size):
            draws[position[0], i] = source[i]
    view(out, 1)[0] = 0.0
    position[0] += 1
    return 0


@dataclass(frozen=True)
class _Chain(CompiledModel):
    """Hands nutpie a C function, by the route that it has for PyMC's compiled models."""

    density: Density
    start: np.ndarray
    record: Packed

    @property
    def n_dim(self) -> int:
        return self.density.size

    def _start(self, seed: int) -> np.ndarray:
        """nutpie refuses a point where a slope is exactly 0, so each attempt moves a little."""
        return self.start + np.random.default_rng(seed).uniform(-1e-9, 1e-9, self.n_dim)

    def _make_sampler(self, settings: Any, init_mean: Any, cores: int, *rest: Any) -> Any:
        dims = {"unused": 1}
        model = _lib.PyMcModel(
            _lib.LogpFunc(*self.density.handle, self),
            _lib.ExpandFunc(self.n_dim, 1, c_function(_record).address, self.record.address, self),
            _lib.PyVariable.new_variables(["none"], ["float64"], [(1,)], dims, {"none": [*dims]}),
            self.n_dim,
            dims,
            {},
            self._start,
            None,
        )
        return _lib.PySampler.from_pymc(settings, cores, model, *rest)
