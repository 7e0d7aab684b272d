"""Building a model, and every call on a fit.

python benchmarks/surface.py results    # each call beside its peer
python benchmarks/results.py            # time and memory as the rows grow
"""

import functools
import resource
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import arviz
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
from results_plain import TERMS, Plain
from timing import PEER_PYTHON, Timing, header, race, row

from pyrocount import GLM, compare, load
from pyrocount.design import build_design

DESIGN = "x + log(z) + area + site + x:area"
DESIGN_PEERS = f"""
import sys, timeit, formulaic, numpy as np, pandas as pd, patsy, tabmat
from numpy import log
data, formula = pd.read_parquet(sys.argv[1]), "{DESIGN}"
peers = {{"tabmat": lambda: tabmat.from_formula(formula, data)}}
peers["formulaic"] = lambda: formulaic.model_matrix(formula, data, output="sparse")
if len(data) < 10_000:  # it is slow on more
    peers["patsy"] = lambda: patsy.dmatrix(formula, data)
runs = 15 if len(data) < 10_000 else 2
print(*min((min(timeit.repeat(call, number=1, repeat=runs)), name) for name, call in peers.items()))
"""


def simulate(family, rows, seed=81):
    rng = np.random.default_rng([seed, rows])
    x, z, e = rng.normal(size=rows), rng.uniform(1, 3, rows), rng.uniform(0.2, 1.5, rows)
    area, site = rng.integers(6, size=rows), rng.permutation(rows) % 24
    mean = e * np.exp(0.4 * x + 0.3 * z + 0.15 * area + 0.5 * np.sin(site))
    if family == "nb2":
        y = rng.negative_binomial(2.5, 2.5 / (2.5 + mean))
    else:  # power 1.5, dispersion 3 per unit of exposure
        count = np.sqrt(mean * e) / 1.5
        y = rng.gamma(rng.poisson(count), mean / count)
    area = pd.Categorical.from_codes(area, list("ABCDEF"))
    site = pd.Categorical.from_codes(site, [f"s{i:02}" for i in range(24)])
    return pd.DataFrame({"y": y, "x": x, "z": z, "e": e, "area": area, "site": site})


def seconds(call):
    """Warm. A slow call runs only twice."""
    time.sleep(0.2)  # the last call's BLAS threads spin for that long
    start = time.perf_counter()
    call()
    if time.perf_counter() - start < 0.05:
        return race(call, seconds=0.1)[0]
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def constructors(wanted, folder):
    for rows in (700, 900_000):
        data = simulate("nb2", rows)
        for held, frame in (
            ("categories", data),
            ("text", data.astype({"area": str, "site": str})),
        ):
            frames = {"pandas": frame, "polars": pl.from_pandas(frame)}
            frames = {f"{rows:,} rows, {name}, {held}": x for name, x in frames.items()}
            if not (
                frames := {inputs: x for inputs, x in frames.items() if wanted("GLM()", inputs)}
            ):
                continue
            frame.to_parquet(folder / "data")
            command = [PEER_PYTHON, "-c", DESIGN_PEERS, folder / "data"]
            theirs, peer = subprocess.check_output(command, text=True).split()
            for inputs, x in frames.items():
                ours = seconds(lambda: GLM(f"y ~ {DESIGN}", x, "nb2", exposure="e"))
                yield Timing("GLM()", inputs, ours, f"{peer}, the matrix alone", float(theirs))
                ours = seconds(lambda: build_design(f"y ~ {DESIGN}", x))
                yield Timing("GLM(): build_design", inputs, ours, peer, float(theirs))


@functools.cache
def fitted(family, rows, seed=0):
    data = simulate(family, rows)
    return GLM(f"y ~ {TERMS}", data, family, exposure="e").fit(seed=seed, progress=False)


def calls(family, rows, folder):
    """By name: our call, the peer's name, and its call."""
    fit, data = fitted(family, rows), simulate(family, rows)
    plain, one, new = Plain(fit, data), data[5:6], simulate(family, rows, seed=82)
    few, fewer = plain.thinned(1000), plain.thinned(400)
    fixed = [name for name in fit.spec.dims if name != "site_effect"]
    by_numpy = {
        "predict": (lambda: fit.predict(new), lambda: plain.predict(new)),
        "predict, one row": (lambda: fit.predict(one), lambda: plain.predict(one)),
        "draws of link": (lambda: fit.draws(of="link"), lambda: plain.link(data)),
        "draws of mean": (fit.draws, lambda: plain.mean(data)),
        "draws of outcome": (lambda: fit.draws(of="outcome"), lambda: plain.outcome(data)),
        "draws of log_likelihood": (lambda: fit.draws(of="log_likelihood"), plain.log_likelihood),
        "draws of mean, sum_by": (
            lambda: fit.draws(sum_by="area"),
            lambda: plain.totals(plain.mean(data)),
        ),
        "draws of outcome, sum_by": (
            lambda: fit.draws(of="outcome", sum_by="area"),
            lambda: plain.totals(plain.outcome(data)),
        ),
        "score": (fit.score, plain.score),
        "relativities": (fit.relativities, plain.relativities),
        "check": (fit.check, few.check),
        "residuals": (fit.residuals, plain.residuals),
        "to_arviz": (fit.to_arviz, lambda: (plain.log_likelihood(), plain.outcome(data))),
        "plot_effect": (lambda: fit.plot_effect("x"), plain.plot_effect),
        "plot_ppc": (fit.plot_ppc, fewer.plot_ppc),
        "plot_rootogram": (fit.plot_rootogram, fewer.plot_rootogram),
        "plot_residuals": (fit.plot_residuals, plain.plot_residuals),
        "plot_lift": (fit.plot_lift, plain.plot_lift),
    }
    fit.save(folder / "ours.nc"), fit.idata.to_netcdf(folder / "theirs.nc")
    cases = {name: (ours, "plain NumPy", theirs) for name, (ours, theirs) in by_numpy.items()}
    cases["summary"] = fit.summary, "arviz.summary", lambda: arviz.summary(fit.idata)
    cases["repr"] = fit.__repr__, "arviz.summary", lambda: repr(arviz.summary(fit.idata, fixed))
    cases["plot_coef"] = (
        fit.plot_coef,
        "arviz.plot_forest",
        lambda: arviz.plot_forest(fit.idata, var_names=["coef"], combined=True),
    )
    cases["loo"] = fit.loo, "plain NumPy and arviz.loo", lambda: arviz.loo(plain.inference_data())
    if rows < 1000:  # on more it is two calls of loo
        fits = {"first": fit, "second": fitted(family, rows, seed=1)}
        others = {name: Plain(fit, data) for name, fit in fits.items()}
        cases["compare"] = (
            lambda: compare(fits),
            "plain NumPy and arviz.compare",
            lambda: arviz.compare({name: x.inference_data() for name, x in others.items()}),
        )
    cases["save"] = (
        lambda: fit.save(folder / "ours.nc"),
        "ArviZ's to_netcdf, without the data",
        lambda: fit.idata.to_netcdf(folder / "again.nc"),
    )
    cases["load"] = (
        lambda: load(folder / "ours.nc"),
        "arviz.from_netcdf, without the data",
        lambda: arviz.from_netcdf(folder / "theirs.nc").load(),
    )
    return cases


def surface(wanted):
    warnings.simplefilter("ignore")
    plt.switch_backend("agg")
    with tempfile.TemporaryDirectory() as folder:
        yield from constructors(wanted, Path(folder))
        for family in ("nb2", "tweedie"):
            for rows in (120, 3000):
                inputs = f"{family}, {rows:,} rows"
                for call, (ours, peer, theirs) in calls(family, rows, Path(folder)).items():
                    if wanted(call, inputs):
                        yield Timing(call, inputs, seconds(ours), peer, seconds(theirs))
                        plt.close("all")


def scale():
    fit = fitted("nb2", 3000)
    header("Rows", "`predict`, seconds", "Peak GB of the process")
    for rows in (5_000, 50_000, 500_000):
        new, start = simulate("nb2", rows), time.perf_counter()
        fit.predict(new)
        taken = time.perf_counter() - start
        row(rows, taken, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)  # kB on Linux
    header("Rows", "`GLM()`, seconds")
    for rows in (70_000, 700_000, 7_000_000):
        data = simulate("nb2", rows)
        row(rows, seconds(lambda: GLM(f"y ~ {DESIGN}", data, "nb2", exposure="e")))


if __name__ == "__main__":
    scale()
