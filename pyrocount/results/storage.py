"""A fit as one netCDF file. docs/saving.md describes the format, which later releases must read."""

from __future__ import annotations

import json
import os
import zlib
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import quote

import numpy as np
import pandas as pd
import scipy.sparse as sp
import xarray as xr

from pyrocount import __version__
from pyrocount.design import Frame, Grouping, read_numbers
from pyrocount.glm import ModelSpec
from pyrocount.glm.predictor import prefix_of
from pyrocount.inference.inference_data import dataset
from pyrocount.results.files import replace_file
from pyrocount.results.training import Training
from pyrocount.terms.group import Group
from pyrocount.terms.registry import save_term

FORMAT = "pyrocount fit"
FORMAT_VERSION = 2

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SEAL, _SEAL_SIZE = b"pyrocount crc32 ", 24  # with eight hex digits; HDF5 ignores what follows it
_CHUNK_BYTES = 2**20


class Contents(NamedTuple):
    """What a file holds. ``groups`` are ArviZ's."""

    spec: ModelSpec
    groups: dict[str, xr.Dataset]
    problems: list[str]
    training: Training | None


def write(path: str | os.PathLike, contents: Contents) -> None:
    spec, groups, problems, training = contents
    header: dict[str, Any] = {"model": spec.to_dict(), "problems": problems}
    stored = {name: groups[name] for name in ("posterior", "sample_stats")}
    if training is not None:
        stored["observed_data"] = _observed(training.rows.y)
        stored["training_data"], header["training_data"] = _encode(training)
    text = np.frombuffer(json.dumps(header).encode("ascii"), np.uint8)
    attrs = {"format": FORMAT, "format_version": FORMAT_VERSION, "pyrocount_version": __version__}
    stored["fit"] = xr.Dataset({"header": ("byte", text)})
    tree = {"/": xr.Dataset(attrs=attrs)} | {name: _storable(x) for name, x in stored.items()}
    # HDF5 handles a full disk badly, so it writes to memory.
    content = xr.DataTree.from_dict(tree).to_netcdf(engine="h5netcdf")
    replace_file(Path(path).expanduser().resolve(), content, _SEAL + b"%08x" % zlib.crc32(content))


def _stored_name(name: Any) -> str:
    """Names come from users' columns, and netCDF forbids some characters."""
    return quote(str(name), safe="")


def _storable(group: xr.Dataset) -> xr.Dataset:
    """With labels as text, and attributes of netCDF's types: a seed may exceed its integers."""
    labels = {
        dim: np.array([str(label).replace("\0", "") for label in group[dim].values], object)
        for dim in group.coords
        if dim not in ("chain", "draw", "obs")
    }
    names = {name: _stored_name(name) for name in group.variables}
    group = group.assign_coords(labels).rename(names)
    group.attrs = {
        k: str(x) if np.asarray(x).dtype == object else x for k, x in group.attrs.items()
    }
    return group


def read(path: str | os.PathLike) -> Contents:
    name = os.fspath(path)
    with open(Path(path).expanduser(), "rb") as file:
        foreign = f"{name!r} is not a fit saved by pyrocount. Only fit.save() writes such files."
        if file.read(len(_HDF5_SIGNATURE)) != _HDF5_SIGNATURE:
            raise ValueError(foreign)
        try:
            _check_seal(file)
            with xr.open_dataset(file, engine="h5netcdf", phony_dims="access") as root:
                attrs = root.attrs
            is_fit = str(attrs.get("format")) == FORMAT
            if is_fit and attrs["format_version"] <= FORMAT_VERSION:
                with xr.open_datatree(file, engine="h5netcdf") as tree:
                    return _decode({name: x.to_dataset() for name, x in tree.children.items()})
        except (OSError, RuntimeError, LookupError, TypeError, AttributeError, ValueError) as error:
            raise ValueError(
                f"{name!r} is truncated or damaged ({type(error).__name__}: {error}). Copy it "
                "again, or save the fit anew."
            ) from error
    if not is_fit:
        raise ValueError(foreign)
    raise ValueError(
        f"{name!r} has format version {attrs['format_version']}, from a newer pyrocount "
        f"({attrs.get('pyrocount_version')}); this one reads up to {FORMAT_VERSION}. "
        "Upgrade pyrocount."
    )


def _check_seal(file: BinaryIO) -> None:
    """HDF5's own checksums leave out its indices, where damage gives other numbers, or a hang."""
    size = file.seek(max(file.seek(0, os.SEEK_END) - _SEAL_SIZE, 0))
    if _SEAL in (seal := file.read()):
        checksum = 0
        file.seek(0)
        for start in range(0, size, _CHUNK_BYTES):
            checksum = zlib.crc32(file.read(min(size - start, _CHUNK_BYTES)), checksum)
        if seal != _SEAL + b"%08x" % checksum:
            raise ValueError("its checksum is wrong")


def _observed(y: Any) -> xr.Dataset:
    return dataset({"y": y}, {"y": ["obs"]}, sampled=False)


def _encode(training: Training) -> tuple[xr.Dataset, dict[str, Any]]:
    """The training data as numbers, and how to read them back."""
    source = training.source
    arrays = {role: ("obs", values) for role, values in training.arrays.items()}
    if sp.issparse(source):
        entries = source.tocoo()
        parts = {"X_row": entries.row, "X_column": entries.col, "X_value": entries.data}
        sparse = {name: ("entry", values) for name, values in parts.items()}
        return xr.Dataset(arrays | sparse), {"layout": "sparse"}
    if isinstance(source, np.ndarray):
        return xr.Dataset({**arrays, "X": (("obs", "column"), source)}), {"layout": "dense"}

    frame, columns = Frame(source), []
    coded = {name for term in training.spec.terms for name in term.levels}
    for position, name in enumerate(frame.names):
        column: dict[str, Any] = {"name": name, "numeric": frame.kind(name) == "number"}
        if name in coded:
            values, column["levels"] = frame.levels(name)
        else:  # a bound may be infinite
            values = read_numbers(name, "training", source, kind="bound")
        arrays[f"column_{position}"] = "obs", values
        columns.append(column)
    # Row numbers are kept. Any other index may identify people, and the model does not use it.
    if source.index.dtype.kind in "iu" and source.index.name is None:
        arrays["index"] = "obs", source.index.to_numpy()
    return xr.Dataset(arrays), {"layout": "frame", "columns": columns}


def _decode(root: dict[str, xr.Dataset]) -> Contents:
    header = json.loads(root["fit"]["header"].values.tobytes())
    spec, posterior, stats = (
        ModelSpec.from_dict(_migrated(header["model"])),
        root["posterior"],
        root["sample_stats"],
    )
    values, coords = {}, spec.coords
    for name, dims in spec.dims.items():
        variable = posterior[_stored_name(name)]
        shape = len(posterior["chain"]), len(posterior["draw"]), *(len(coords[d]) for d in dims)
        if variable.shape != shape:
            raise ValueError(f"the draws of {name} have shape {variable.shape}, not {shape}")
        values[name] = np.asarray(variable, np.float64)
    groups = {
        "posterior": dataset(values, spec.dims, coords, attrs=posterior.attrs),
        "sample_stats": dataset(_arrays(stats), attrs=stats.attrs),
    }
    training = None
    if "training_data" in header:
        y, arrays = root["observed_data"]["y"].values, _arrays(root["training_data"])
        training = _decode_training(spec, header["training_data"], arrays, y)
        groups["observed_data"] = _observed(y)
    return Contents(spec, groups, [str(problem) for problem in header["problems"]], training)


def _arrays(group: xr.Dataset) -> dict[str, np.ndarray]:
    return {str(name): variable.values for name, variable in group.data_vars.items()}


def _migrated(model: dict[str, Any]) -> dict[str, Any]:
    """In format 1 a predictor is only a design, which holds the levels of its groups."""
    for parameter, design in model["predictors"].items():
        if "design" not in design:
            groupings = [Grouping({name: levels}) for name, levels in design["groups"].items()]
            terms = [save_term(Group(prefix_of(parameter), g.to_dict())) for g in groupings]
            model["predictors"][parameter] = {"design": design, "terms": terms}
    return model


def _decode_training(
    spec: ModelSpec, header: dict[str, Any], arrays: dict[str, np.ndarray], y: np.ndarray
) -> Training:
    frame = None
    if header["layout"] == "sparse":
        entries = arrays["X_value"], (arrays["X_row"], arrays["X_column"])
        source = sp.coo_array(entries, shape=(len(y), spec.design.n_columns))
    elif header["layout"] == "dense":
        source = arrays["X"]
    else:
        columns = {}
        for position, column in enumerate(header["columns"]):
            values = arrays[f"column_{position}"]
            if "levels" in column:
                values = pd.Categorical.from_codes(values, column["levels"])
            columns[column["name"]] = np.asarray(values) if column["numeric"] else values
        source = frame = pd.DataFrame(columns, arrays.get("index", pd.RangeIndex(len(y))))
    given: dict[str, Any] = {role: arrays[role] for role in spec.arrays}
    return Training(spec, spec.rows(source, y=y, **given), frame)
