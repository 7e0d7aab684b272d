import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import arviz as az
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import xarray as xr
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

from pyrocount import GLM, compare, load
from pyrocount.inference.inference_data import to_datasets
from tests.results.helpers import FAMILIES, fitted, grouped, quick, simulate

KEPT = Path(__file__).parent / "saved"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "fit.nc"


def round_trip(fit, file):
    fit.save(file)
    loaded = load(file)
    assert_frame_equal(loaded.predict(), fit.predict(), check_exact=True)
    assert_series_equal(loaded.score(), fit.score(), check_exact=True)
    assert repr(loaded) == repr(fit) and loaded.problems == fit.problems
    for name, group in to_datasets(fit.idata).items():
        xr.testing.assert_identical(to_datasets(loaded.idata)[name], group)
    return loaded


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_comes_back(family, file):
    round_trip(fitted(family, 25)[1], file)


@pytest.mark.parametrize("method", ["svi", "laplace"])
def test_every_method_comes_back(method, file):
    round_trip(fitted("nb2", method=method)[1], file)


def test_awkward_columns_come_back(file):
    data = simulate("poisson", 120, seed=1)[10:].rename(columns={"area": "km/h ü"})
    data = data.assign(
        flag=data.x > 0,
        big=2**60 + data.index % 2,
        day=pd.to_datetime(data.index // 50, unit="D"),
        order=pd.Categorical(data.index % 3, [2, 7, 0, 1]),
        nullable=pd.array(data.index % 5, "Int16"),
        mixed=[1, "two", 2.5, "?", "x" * 300] * 22,
        fuel=(["diesel"] * 4 + ["petrol"] * 7) * 10,
        single=data.e.astype("float32"),
    )
    terms = "C(flag) + C(big) + C(day) + order + nullable + scale(single) + bs(x, df=4)"
    terms += " + cut(e, 2) + I(fuel == 'diesel')"
    formula = f"y ~ {terms} + (1|`km/h ü`) + (1|mixed)"
    fit = quick(GLM(formula, data, family="poisson", exposure=data.e.to_numpy()), "laplace")
    loaded = round_trip(fit, file)
    assert_frame_equal(loaded.predict(data, exposure="e"), fit.predict(), check_exact=True)
    assert_frame_equal(loaded.relativities(), fit.relativities())
    assert_frame_equal(round_trip(loaded, file).predict(exposure=2), fit.predict(exposure=2))


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, pd.DataFrame, pl.DataFrame])
def test_arrays_come_back(form, file):
    data = simulate("nb2", 50, seed=1)
    X, inputs = (
        np.column_stack([data.x, data.area == "B"]),
        {"offset": data.x / 9, "weights": data.e},
    )
    round_trip(quick(GLM.from_arrays(form(X), data.y, family="nb2", **inputs)), file)


def test_a_new_process_predicts_the_same(file):
    fit = grouped()[1]
    fit.save(file, data=False)
    new = {"x": [0.5, 1.0], "site": ["s1", "unseen"]}
    script = (
        "import sys, pyrocount; fit = pyrocount.load(sys.argv[1]);"
        f"print(fit.predict({new}, group_effects='new').values.tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, file], cwd=KEPT.parents[2])
    assert json.loads(printed) == fit.predict(new, group_effects="new").values.tolist()


@pytest.mark.parametrize("name", ["v1_zinb", "v1_tweedie", "v2_terms"])
def test_files_of_every_release_still_open(name):
    """Never replace these files; add some with each new format version.

    The expected values were worked out from their draws with NumPy and SciPy alone.
    """
    fit, kept = load(KEPT / f"{name}.nc"), json.loads((KEPT / f"{name}.json").read_text())
    log_likelihood = fit.draws(of="log_likelihood", **kept["arguments"]).mean(("chain", "draw"))
    assert_allclose(log_likelihood, kept["log_likelihood"], rtol=1e-9)
    assert_allclose(fit.predict(**kept["arguments"])["mean"], kept["mean"], rtol=1e-9)
    assert_allclose(fit.draws(sum_by=True, weights=1).mean(), kept["training_total"], rtol=1e-9)
    assert fit.summary().index.tolist() == kept["parameters"]


def test_arviz_opens_the_file(file):
    fit = grouped()[1]
    fit.save(file)
    posterior = az.from_netcdf(file).posterior
    assert_allclose(posterior["coef"].sel(term="x"), fit.idata.posterior["coef"][..., 0])


def test_the_file_holds_only_what_the_model_uses(file):
    data = simulate("gamma", 50, seed=1).assign(name="SECRET", salary=123456.789)
    data["area"] = pd.Categorical(data.area, ["A", "B", "C", "SECRET"])
    data.index = [f"SECRET {i}" for i in range(50)]
    fit = quick(GLM("y ~ x + area", data, family="gamma", exposure="e"))

    def holds(value):
        return np.float64(value).tobytes() in file.read_bytes()

    fit.save(file)
    assert b"SECRET" not in file.read_bytes() and not holds(123456.789)
    assert all(holds(data[name].iloc[7]) for name in "yxe")
    fit.save(file, data=False)
    assert not any(holds(value) for value in data[["y", "x", "e"]].to_numpy().flat)

    bare = load(file)
    assert set(to_datasets(bare.idata)) == {"posterior", "sample_stats"}
    assert_frame_equal(bare.predict(data), fit.predict())
    assert_frame_equal(bare.check(data), fit.check())
    assert "not kept" in repr(bare)
    for call in (bare.predict, bare.loo, bare.to_arviz, lambda: compare({"a": fit, "b": bare})):
        with pytest.raises(ValueError, match="data=False"):
            call()


def test_a_failed_save_leaves_the_old_file_whole(file, monkeypatch):
    fitted("poisson", 25)[1].save(file)
    old = file.read_bytes()

    def full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        fitted("nb2", 25)[1].save(file)
    assert file.read_bytes() == old and list(file.parent.iterdir()) == [file]
    with pytest.raises(FileNotFoundError, match="missing"):
        fitted("nb2", 25)[1].save(file.parent / "missing" / "fit.nc")


@pytest.mark.skipif(os.name != "posix", reason="POSIX permissions")
def test_saving_again_keeps_permissions_and_links(file):
    file.touch(0o600)
    link = file.with_name("latest.nc")
    link.symlink_to(file)
    fitted("poisson", 25)[1].save(link)
    assert link.is_symlink() and file.stat().st_mode & 0o777 == 0o600
    assert load(file).spec.family.name == "poisson"


def test_truncated_and_corrupted_files(file):
    fit = fitted("poisson", 25)[1]
    fit.save(file)
    whole, draw = file.read_bytes(), fit.idata.posterior["intercept"].values[0, 3].tobytes()
    for content in (
        whole[:20],
        whole[: len(whole) // 2],
        whole[:-25],  # the seal, and one byte of the content
        whole[:-1],
        whole.replace(draw, bytes(8)),
    ):
        file.write_bytes(content)
        with pytest.raises(ValueError, match=r"fit\.nc.* is truncated or damaged"):
            load(file)


def test_foreign_and_newer_files(file):
    for content in (b"", b"y,x\n1,2\n", pickle.dumps({"coef": [1.0]})):
        file.write_bytes(content)
        with pytest.raises(ValueError, match="not a fit saved by pyrocount"):
            load(file)
    fit = fitted("poisson", 25)[1]
    fit.idata.to_netcdf(file)
    with pytest.raises(ValueError, match="not a fit saved by pyrocount"):
        load(file)
    fit.save(file)
    with h5py.File(file, "r+") as opened:
        opened.attrs["format_version"] = 99
    with pytest.raises(ValueError, match=r"version 99.*newer.*Upgrade"):
        load(file)
    with pytest.raises(FileNotFoundError):
        load(file.with_name("absent.nc"))


def test_a_formula_in_a_file_is_never_run(file, monkeypatch):
    fit, marker = fitted("poisson", 25)[1], file.with_name("ran")
    formula = f"y ~ I(open({str(marker)!r}, 'w').write('x')) + area"
    monkeypatch.setattr(fit.spec.design, "formula", formula)
    fit.save(file)
    with pytest.raises(ValueError, match="damaged"):
        load(file)
    assert not marker.exists()


@pytest.mark.parametrize("held_as", [pl.String, pl.Categorical, pl.Enum(["A", "B", "C", "D"])])
def test_polars_factors_come_back(held_as, file):
    data = simulate("poisson", 60, seed=1)
    frame = pl.DataFrame({name: data[name].tolist() for name in data}).cast({"area": held_as})
    loaded = round_trip(quick(GLM("y ~ x + area", frame, exposure="e"), "laplace"), file)
    assert_frame_equal(loaded.predict(exposure=2), loaded.predict(data, exposure=2))
    assert loaded.draws(sum_by="area").area.values.tolist() == ["A", "B", "C"]


def test_a_seed_of_any_size_is_saved(file):
    quick(GLM("y ~ x", simulate("poisson", 30, seed=1)), "laplace", seed=2**100).save(file)
    assert int(load(file).idata.posterior.attrs["seed"]) == 2**100


def test_no_flipped_bit_changes_a_fit(file):
    fitted("poisson", 25)[1].save(file)
    whole = file.read_bytes()
    for at in range(8, len(whole) - 24, 97):
        file.write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        with pytest.raises(ValueError, match="damaged"):
            load(file)
