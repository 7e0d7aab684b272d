"""From draws of a Pyro model's latent sites to ArviZ's groups."""

from __future__ import annotations

import logging
import math
import warnings
from collections.abc import Callable, Container, Mapping
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from pyrocount.inference.batches import Batches
from pyrocount.inference.discrete import ChoicesFrom, TensorIndices
from pyrocount.inference.labels import Labels
from pyrocount.inference.sites import (
    Given,
    Program,
    Site,
    is_data,
    is_variable,
    mask_of,
    sample_sites,
)
from pyrocount.kernels.streams import derive_seed, generator
from pyrocount.kernels.tape import Tape
from pyrocount.kernels.tape.callbacks import split
from pyrocount.kernels.threads import on_threads

_log = logging.getLogger(__name__)

_MOST_BYTES = 8 * 2**30
_TAPE_NUMBERS, _VMAP_NUMBERS = 2**16, 2**19  # that one call produces

Key = tuple[str, str]
"""A group and a site."""


class Conversion:
    """Runs a model on its draws. Build and use it with validation off.

    The variables and the log likelihood come from a tape. New observations come from runs of the
    model on many draws at once.

    Args:
        given: From a draw, as one vector, to a handler that sets the latent sites.
        example: A draw.
        shape: The numbers of chains and draws.
        batches: The subsamples that together cover the rows of the model's plates.
    """

    def __init__(
        self,
        program: Program,
        given: Callable[[Tensor], Given],
        example: np.ndarray,
        shape: tuple[int, int],
        batches: Batches,
        *,
        coords: Mapping[str, Any] | None,
        dims: Mapping[str, Any] | None,
        log_likelihood: bool,
        posterior_predictive: bool,
    ) -> None:
        self._program, self._given, self._shape, self._batches = program, given, shape, batches
        self._log_likelihood = log_likelihood
        point = torch.tensor(example)
        with torch.no_grad(), ChoicesFrom(None):
            self._sites = program.with_labels(given(point))
            data = batches.join(self._sites, batches.each(lambda: self._data(point)))
        with torch.no_grad(), ChoicesFrom(None) as choices:
            self._like, self._choices = self._results(point), choices.used
        self._discrete = [
            name
            for name, site in self._sites.items()
            if is_variable(site) and not site["is_observed"] and site["fn"].has_enumerate_support
        ]
        if posterior_predictive:
            labels = [self._like["posterior", name] for name in self._discrete]
            self._like |= self._predictions(point, *labels)
        self._observed = {key[1]: x.numpy(force=True) for key, x in data.items() if key[0] == "y"}
        self._masks = {key[1]: x.numpy(force=True) for key, x in data.items() if key[0] == "mask"}
        for group in {group for group, _ in self._like}:
            size = math.prod(shape) * sum(x.nbytes for key, x in self._like.items() if group in key)
            if size > _MOST_BYTES:
                advice = "" if group == "posterior" else f", or pass {group}=False"
                raise MemoryError(
                    f"The {group} would take {size / 2**30:.0f} GiB, and the limit is "
                    f"{_MOST_BYTES // 2**30}. Take fewer draws{advice}."
                )
        shapes = {name: tuple(x.shape) for (_, name), x in self._like.items()}
        shapes |= {name: y.shape for name, y in self._observed.items()}
        self._labels = Labels(self._sites, shapes, dims, coords)

    def _data(self, point: Tensor) -> dict[Key, Tensor]:
        """Each observation, and whether it counts for any value of the discrete sites."""
        trace, results = self._program.trace(self._given(point)), {}
        for name, site in self._sites.items():
            if is_data(site):
                run: Site = trace.nodes[name]
                y, mask = run["value"], mask_of(run)
                mask = mask.any(dims) if (dims := self._program.label_dims(mask)) else mask
                results["y", name] = y.expand(_shape(site))
                results["mask", name] = mask.expand(_batch_shape(site))
        return results

    def _results(self, point: Tensor) -> dict[Key, Tensor]:
        """The variables and the log likelihood."""

        def run() -> dict[Key, Tensor]:
            trace = self._program.trace(self._given(point))
            sites = {name: trace.nodes[name] for name in self._sites}
            if self._program.enumerates:
                sites = self._program.with_labels(self._given(point))
            results = _variables(sites)
            terms = self._program.log_likelihoods(trace) if self._log_likelihood else {}
            for name, term in terms.items():
                results["log_likelihood", name] = term.reshape(_batch_shape(self._sites[name]))
            return results

        return self._batches.join(self._sites, self._batches.each(run))

    @torch.no_grad()
    def _predictions(self, point: Tensor, *labels: Tensor) -> dict[Key, Tensor]:
        """New observations, given the values of the discrete sites too."""
        values = dict(zip(self._discrete, labels, strict=True))

        def label(site: Site) -> Tensor | None:
            return (
                self._batches.take(site, values[site["name"]]) if site["name"] in values else None
            )

        def run() -> dict[Key, Tensor]:
            sites = sample_sites(Given(label)(self._given(point)(self._program.model)))
            return {
                ("posterior_predictive", name): _new_observation(site)
                for name, site in sites.items()
                if is_data(site)
            }

        return self._batches.join(self._sites, self._batches.each(run))

    def groups(
        self, points: np.ndarray, attrs: Mapping[str, Any], seed: int
    ) -> dict[str, xr.Dataset]:
        """The groups that have variables, for draws (chain, draw, coordinate). It seeds torch."""
        torch.manual_seed(derive_seed(seed, "predictions"))
        points = points.reshape(-1, points.shape[-1])
        arrays = {
            key: np.empty((len(points), *x.shape), x.numpy(force=True).dtype)
            for key, x in self._like.items()
        }
        new = {key: x for key, x in arrays.items() if key[0] == "posterior_predictive"}
        is_static = self._fill(
            points, {key: x for key, x in arrays.items() if key not in new}, seed
        )
        if new:
            labels = [arrays["posterior", name] for name in self._discrete]
            self._fill_predictions([points, *labels], new, is_static)

        values: dict[str, dict[str, np.ndarray]] = {"observed_data": self._observed}
        for (group, name), x in arrays.items():
            values.setdefault(group, {})[name] = x.reshape(self._shape + x.shape[1:])
        groups = {
            group: self._labels.dataset(group, variables, self._masks)
            for group, variables in values.items()
        }
        groups["posterior"].attrs.update(attrs)
        return {group: data for group, data in groups.items() if data.data_vars}

    def select(self, posterior: xr.Dataset, sites: Container[str]) -> xr.Dataset:
        """These sites of the posterior group, whose names ArviZ may have needed changed."""
        names = [name for group, name in self._like if group == "posterior"]
        pairs = zip(names, posterior.data_vars, strict=True)
        return posterior[[variable for name, variable in pairs if name in sites]]

    def _fill(self, points: np.ndarray, arrays: dict[Key, np.ndarray], seed: int) -> bool:
        """Also whether the model's course is the same for all draws."""
        size = points.shape[1]

        def outputs(inputs: Tensor) -> list[Tensor]:
            with ChoicesFrom(inputs[size:]), TensorIndices():
                results = self._results(inputs[:size])
            return [results[key] for key in arrays]

        def inputs(run: slice) -> np.ndarray:
            uniform = generator(seed, "labels", run.start).random((len(points[run]), self._choices))
            return np.hstack([points[run], uniform])

        def fill(run: slice) -> None:
            parts = split(tape.flat(inputs(run)), tape.output_shapes)
            for array, part in zip(arrays.values(), parts, strict=True):
                array[run] = part

        tape = Tape(outputs, inputs(slice(0, 1))[0])
        runs = _runs(len(points), _TAPE_NUMBERS // max(tape.output_size, 1))
        list(map(fill, runs) if tape.slow else on_threads(fill, runs, each=16))
        return tape.thread_safe

    def _fill_predictions(
        self, inputs: list[np.ndarray], arrays: dict[Key, np.ndarray], at_once: bool
    ) -> None:
        def outputs(*draw: Tensor) -> list[Tensor]:
            with TensorIndices():
                return list(self._predictions(*draw).values())

        size = sum(x.numel() for x in self._like.values())
        for run in _runs(len(inputs[0]), _VMAP_NUMBERS // size):
            draws = [torch.from_numpy(x[run]) for x in inputs]
            if at_once:
                try:
                    with warnings.catch_warnings(
                        action="ignore"
                    ):  # of operations that it loops over
                        parts = torch.vmap(outputs, randomness="different")(*draws)
                except Exception:
                    _log.debug("The model cannot be vectorised.", exc_info=True)
                    at_once = False
            if not at_once:
                parts = [torch.stack(part) for part in zip(*map(outputs, *draws), strict=True)]
            for array, part in zip(arrays.values(), parts, strict=True):
                array[run] = part.numpy(force=True)


def _new_observation(site: Site) -> Tensor:
    try:
        return site["fn"].expand(_batch_shape(site)).sample()
    except (NotImplementedError, AssertionError) as error:
        raise ValueError(
            f"posterior_predictive needs draws of {site['name']!r}, which its distribution cannot "
            "give. A hidden Markov model needs its duration= for that."
        ) from error


def _variables(sites: dict[str, Site]) -> dict[Key, Tensor]:
    return {("posterior", name): site["value"] for name, site in sites.items() if is_variable(site)}


def _shape(site: Site) -> tuple[int, ...]:
    return np.broadcast_shapes(site["value"].shape, site["fn"].shape())  # torch's imports SymPy


def _batch_shape(site: Site) -> tuple[int, ...]:
    return _shape(site)[: len(_shape(site)) - site["fn"].event_dim]


def _runs(count: int, step: int) -> list[slice]:
    return [slice(start, start + max(step, 1)) for start in range(0, count, max(step, 1))]
