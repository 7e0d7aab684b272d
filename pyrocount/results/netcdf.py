"""Datasets as groups of a netCDF-4 file, through h5py: xarray's backends take six times as long.

netCDF-4 is HDF5 in which a dimension is a *dimension scale*.
"""

from __future__ import annotations

from typing import Any
from urllib.parse import quote

import h5py
import numpy as np
import xarray as xr

_UNLABELLED = "This is a netCDF dimension but not a netCDF variable."


def stored_name(name: Any) -> str:
    """Names come from users' columns, and netCDF forbids some characters."""
    return quote(str(name), safe="")


def write_group(file: h5py.File, name: str, dataset: xr.Dataset) -> None:
    """Write the numbers with checksums, and the labels of terms and levels as text."""
    group, scales = file.create_group(name, track_order=True), {}
    for key, value in dataset.attrs.items():  # a seed may have more bits than HDF5's integers
        group.attrs[key] = str(value) if np.asarray(value).dtype == object else value
    for dim, size in dataset.sizes.items():
        if dim not in dataset.coords:
            scales[dim] = group.create_dataset(stored_name(dim), (size,), "f4")
            scales[dim].make_scale(f"{_UNLABELLED}{size:10}")
            continue
        labels = dataset.variables[dim].values
        if dim not in ("chain", "draw", "obs"):
            labels = np.array([str(x).replace("\0", "") for x in labels], h5py.string_dtype())
        scales[dim] = group.create_dataset(stored_name(dim), data=labels)
        scales[dim].make_scale(stored_name(dim))
    for key in dataset.data_vars:
        variable = dataset.variables[key]
        values = variable.values.view(np.int8) if variable.dtype == bool else variable.values
        stored = group.create_dataset(stored_name(key), data=values, fletcher32=values.size > 0)
        if variable.dtype == bool:  # netCDF has no such type; this is xarray's mark
            stored.attrs["dtype"] = "bool"
        for axis, dim in zip(stored.dims, variable.dims, strict=True):
            axis.attach_scale(scales[dim])


def read_arrays(group: h5py.Group) -> dict[str, np.ndarray]:
    """The group's variables, without its dimensions."""
    variables = {name: x for name, x in group.items() if not x.is_scale}
    return {
        name: x[()].astype(bool) if "dtype" in x.attrs else x[()] for name, x in variables.items()
    }


def read_attrs(group: h5py.Group) -> dict[str, Any]:
    """Text as ``str``, and a single number as a scalar."""
    values = {name: np.asarray(x).squeeze() for name, x in group.attrs.items()}
    return {name: x if np.ndim(x) else x.item() for name, x in values.items()}
