"""Covers all the rows of plates that subsample, by running a model on one batch after another."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from pyrocount.inference.sites import Site, is_computed

_Result = TypeVar("_Result")


def plate_axes(site: Site, shape: tuple[int, ...], events: bool = True) -> dict[str, int]:
    """The axis that each of a site's plates has in an array, which has the ``events``' axes too."""
    # `pyro.deterministic` takes all of its value as one event, wherever it stands.
    for event_dim in {site["fn"].event_dim * events: None, 0: None}:
        axes = {
            frame.name: axis
            for frame in site["cond_indep_stack"]
            if frame.vectorized
            and (axis := len(shape) - event_dim + frame.dim) >= 0
            and shape[axis] == frame.size
        }
        if axes or not is_computed(site):
            break
    return axes


class Batches(Messenger):
    """Gives each plate with a ``subsample_size`` its rows in turn. A plate checks their number.

    Attributes:
        sizes: For each such plate, how many rows it has and how many it takes.
        rows: Those that it has in the run under way.
    """

    def __init__(self) -> None:
        super().__init__()
        self.sizes: dict[str, tuple[int, int]] = {}
        self.rows: dict[str, slice] = {}

    def _pyro_sample(self, site: Site) -> None:
        if site_is_subsample(site) and site["value"] is None:
            size, taken = site["fn"].size, site["fn"].subsample_size
            if taken is not None and taken < size:
                self.sizes[site["name"]] = size, taken
                rows = self.rows.get(site["name"], slice(0, taken))
                site["value"] = torch.arange(rows.start, rows.stop, device=site["fn"].device)

    def _all_rows(self) -> list[dict[str, slice]]:
        """A plate's last batch overlaps the one before, to be as long."""
        batches = [
            [slice(min(i, size - taken), min(i + taken, size)) for i in range(0, size, taken)]
            for size, taken in self.sizes.values()
        ]
        return [dict(zip(self.sizes, rows, strict=True)) for rows in itertools.product(*batches)]

    def each(self, run: Callable[[], _Result]) -> list[_Result]:
        """A result for each batch. The model must be wrapped in this handler, and have run once."""
        results = []
        for self.rows in self._all_rows():  # noqa: B020
            results.append(run())
        return results

    def take(self, site: Site, value: Tensor) -> Tensor:
        """The rows of a latent site's value that the run under way has."""
        for frame in site["cond_indep_stack"]:
            if frame.name in self.sizes:
                rows = self.rows.get(frame.name, slice(0, frame.size))
                value = value.narrow(frame.dim - site["fn"].event_dim, rows.start, frame.size)
        return value

    def join(
        self, sites: Mapping[str, Site], results: list[dict[Any, Tensor]]
    ) -> dict[Any, Tensor]:
        """One tensor for each key (group, site) of the batches' results."""
        joined = dict(results[0])
        for key, first in results[0].items() if self.sizes else ():
            events = key[0] not in ("log_likelihood", "mask")
            axes = plate_axes(sites[key[1]], first.shape, events).items()
            plates = {axis: plate for plate, axis in axes if plate in self.sizes}
            if plates:
                sizes = {axis: self.sizes[plate][0] for axis, plate in plates.items()}
                joined[key] = first.new_zeros([sizes.get(i, n) for i, n in enumerate(first.shape)])
                for rows, result in zip(self._all_rows(), results, strict=True):
                    at = [
                        rows[plates[i]] if i in plates else slice(None) for i in range(first.ndim)
                    ]
                    joined[key][tuple(at)] = result[key]
        return joined
