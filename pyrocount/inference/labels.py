"""Names and labels for the dimensions of a Pyro model's sites."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pyrocount.inference.batches import plate_axes
from pyrocount.inference.inference_data import dataset
from pyrocount.inference.sites import Site


class Labels:
    """A dimension is named by ``dims``, else by its plate, else as ArviZ would name it.

    Args:
        shapes: Of the sites that are variables or data, with all their rows.
    """

    def __init__(
        self,
        sites: Mapping[str, Site],
        shapes: Mapping[str, tuple[int, ...]],
        dims: Mapping[str, Any] | None,
        coords: Mapping[str, Any] | None,
    ) -> None:
        for argument, value in {"dims": dims, "coords": coords}.items():
            if not isinstance(value, Mapping | None):
                raise TypeError(f"{argument} must be a dict, not {type(value).__name__}.")
        if unknown := [name for name in dims or {} if name not in shapes]:
            raise ValueError(f"dims names {unknown}, but the model's sites are {list(shapes)}.")
        self.dims: dict[str, list[str]] = {}
        sizes: dict[str, int] = {}
        for name, shape in shapes.items():
            self.dims[name] = _names(sites[name], shape, (dims or {}).get(name, []), shapes)
            for dim, size in zip(self.dims[name], shape, strict=True):
                if sizes.setdefault(dim, size) != size:
                    raise ValueError(
                        f"The dimension {dim!r} has length {size} in {name!r} and {sizes[dim]} "
                        "elsewhere. Give them different names in dims."
                    )
        self.coords = {dim: _index(dim, labels, sizes) for dim, labels in (coords or {}).items()}

    def dataset(
        self, group: str, values: Mapping[str, np.ndarray], masks: Mapping[str, np.ndarray]
    ) -> xr.Dataset:
        """One of ArviZ's groups. Observations that are masked out are no data, and are left out."""
        sampled, values = group != "observed_data", dict(values)
        dims = {name: self.dims[name][: x.ndim - 2 * sampled] for name, x in values.items()}
        coords = dict(self.coords)
        for name, mask in masks.items() if group in ("observed_data", "log_likelihood") else ():
            if not mask.any():
                del values[name]
            elif not mask.all():
                values[name] = values[name][:, :, mask] if sampled else values[name][mask]
                first, kept = dims[name][0], pd.Index(np.flatnonzero(mask))
                dim = first if mask.ndim == 1 and len(masks) == 1 else f"{name}_row"
                is_labelled = mask.ndim == 1 and first in self.coords
                coords[dim] = self.coords[first][kept] if is_labelled else kept
                dims[name] = [dim, *dims[name][mask.ndim :]]
        return dataset(values, dims, coords, sampled=sampled)


def _names(site: Site, shape: tuple[int, ...], given: Any, variables: Mapping) -> list[str]:
    """``given`` names the last axes."""
    name, given = site["name"], [given] if isinstance(given, str) else list(given)
    names = [f"{name}_dim_{axis}" for axis in range(len(shape))]
    batch = site["value"].shape
    if not site["infer"].get("_deterministic"):
        batch = np.broadcast_shapes(batch, site["fn"].shape())
    for plate, axis in plate_axes(site, batch).items() if len(batch) == len(shape) else ():
        names[axis] = plate + "_" * (plate in ("chain", "draw", *variables))
    names = [dim.replace("/", "_") for dim in names]
    names[len(names) - len(given) :] = given
    if len(given) > len(shape) or len({"chain", "draw", *names}) < len(names) + 2:
        raise ValueError(
            f"dims[{name!r}] is {given}, but the site has shape {shape}. Give at most "
            f"{len(shape)} names, which differ from each other and from 'chain' and 'draw'."
        )
    if taken := [dim for dim in given if dim in variables]:
        raise ValueError(f"dims[{name!r}] has {taken[0]!r}, which is a site. Choose another name.")
    return names


def _index(dim: str, labels: Any, sizes: Mapping[str, int]) -> pd.Index:
    if dim not in sizes:
        raise ValueError(f"coords names {dim!r}, but the dimensions are {list(sizes)}.")
    if not hasattr(labels, "__len__") or isinstance(labels, str) or len(labels) != sizes[dim]:
        raise ValueError(f"coords[{dim!r}] must hold {sizes[dim]} labels, but is {labels!r}.")
    values = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    return pd.Index(values, tupleize_cols=False)
