"""Time and memory of the GLM on millions of rows, beside glum, and over two processes.

    python benchmarks/large_data.py FOLDER [size|glum|levels|ranks|agreement] [tweedie|nb2]

FOLDER holds dataCar.csv (R package insuranceData).
Each measurement runs in a fresh Linux process, which a small fit warms up first.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.distributed as dist
from glm import run_peers
from timing import header, ratio, row

from pyrocount import GLM
from pyrocount.glm import fitting
from pyrocount.glm.posterior import Posterior
from pyrocount.inference.settings import Settings
from pyrocount.kernels.threads import blas_for

FACTORS = ["veh_body", "veh_age", "gender", "area", "agecat"]
OUTCOMES = {"tweedie": "claimcst0", "nb2": "numclaims"}
SIZES = 68_000, 680_000, 6_800_000
METHODS = {
    "laplace": {},
    "svi": {},
    "nuts": {"chains": 1, "draws": 100},
}
FOLDER = sys.argv[1]


def cars():
    data = pd.read_csv(Path(FOLDER, "dataCar.csv"), dtype=dict.fromkeys(FACTORS, "category"))
    return data.drop(columns="clm")


def book(n):
    """dataCar resampled, with 5% of noise on its amounts, so that no two rows are alike."""
    rng, data = np.random.default_rng(0), cars()
    data = data.iloc[rng.integers(len(data), size=n)].reset_index(drop=True)
    for name in ("veh_value", "exposure", "claimcst0"):
        data[name] *= rng.lognormal(0, 0.05, n)
    return data


def model_of(family, data, more="", **options):
    formula = f"{OUTCOMES[family]} ~ veh_value + {' + '.join(FACTORS)}{more}"
    return GLM(formula, data, family, exposure="exposure", **options)


def timed(call, repeats=1):
    """The shortest time, and the result."""
    times = []
    for _ in range(repeats):
        result = None
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def mode(model):
    likelihood = fitting.build_likelihood(model.spec, model.rows, model.prior)
    posterior = Posterior(model.spec, model.prior, likelihood)
    with blas_for(1):  # as in a fit
        return fitting.approximate(posterior, Settings("laplace")).mode.gaussian


def in_processes(job, *arguments, count=1):
    """What the first process returns from ``job(*arguments, rank)``."""
    commands = [[FOLDER, "job", json.dumps([job.__name__, *arguments, k])] for k in range(count)]
    processes = [
        subprocess.Popen([sys.executable, __file__, *command], stdout=subprocess.PIPE)
        for command in commands
    ]
    outputs = [process.communicate()[0] for process in processes]
    return json.loads(outputs[0])


def size_job(family, _):
    small = book(5000)
    model_of(family, small).fit("laplace", chains=1, draws=100).predict(small)
    results = []
    for n in SIZES:  # in rising order, so the peak so far is that of this size
        data = book(n)
        build, model = timed(lambda: model_of(family, data), 3)
        fit, result = timed(lambda: model.fit("laplace"), 3)
        del result
        few = model.fit("laplace", chains=1, draws=100)
        predict = timed(lambda: len(few.predict(data)), 3 if n < 1e5 else 1)[0]
        results.append([build, fit, predict, peak()])
    return results


def size(family):
    header("Family", "Rows", "GLM(), s", "Laplace, s", "Predict, s", "Growth of each", "Peak, GB")
    previous = None
    for n, (*times, memory) in zip(SIZES, in_processes(size_job, family), strict=True):
        growth = ", ".join(f"{x:.1f}×" for x in np.divide(times, previous)) if previous else ""
        row(family, n, *times, growth, memory)
        previous = times


def glum(family):
    header("Family", "Rows", "glum, s", "Mode and covariance, s", "Speed", "Check, s", "Corrected")
    model_of(family, book(5000)).fit("laplace")
    for n in SIZES:
        data = book(n)
        build, model = timed(lambda: model_of(family, data), 3)
        search = timed(lambda: mode(model), 3)[0]
        whole, fit = timed(lambda: model.fit("laplace"), 3)
        posterior = fit.idata.posterior
        problem = {name: float(posterior[name].median()) for name in model.spec.constants}
        problem |= {"family": family, "y": model.rows.y, "offset": np.log(model.rows.exposure)}
        problem["columns"] = {name: data[name].cat.codes.to_numpy() for name in FACTORS}
        problem["columns"]["veh_value"] = data["veh_value"].to_numpy()
        ((slope, peer, _),) = run_peers([("glum", problem, {"covariance": False})])
        assert abs(slope - posterior["coef"].sel(term="veh_value").mean()) < 0.01  # the same model
        speed, corrected = ratio(peer, build + search, 1), posterior.attrs["corrected"]
        row(family, n, peer, build + search, speed, whole - search, "yes" if corrected else "no")


def levels_job(family, term, n, _):
    def data(n, count):
        return book(n).assign(zone=np.random.default_rng(1).integers(count, size=n))

    model_of(family, data(20_000, 200), term).fit("laplace", chains=1, draws=100)
    rows = data(n, 10_000)
    build, model = timed(lambda: model_of(family, rows, term))
    return build, timed(lambda: model.fit("laplace"))[0], peak()


def levels(family):
    header("Family", "10,000 levels as", "Rows", "GLM(), s", "Laplace, s", "Peak, GB")
    for term in ("C(zone)", "(1|zone)"):
        for n in SIZES[1:]:
            name = "a factor" if term == "C(zone)" else "a group"
            row(family, name, n, *in_processes(levels_job, family, f" + {term}", n))


def ranks_job(family, count, store, rank):
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
    torch.set_num_threads(1)
    group = None
    if count > 1:
        dist.init_process_group("gloo", init_method=store, rank=rank, world_size=count)
        group = dist.group.WORLD

    def run(data, method):
        model = model_of(family, data, process_group=group)
        return model.fit(method, progress=False, **METHODS[method])

    data, times = book(SIZES[1])[rank::count].copy(), []
    for method in METHODS:
        run(data[:5000], method)
        times.append(timed(lambda: run(data, method), 3)[0])
    if count > 1:
        dist.destroy_process_group()
    return times


def ranks(family):
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    header("Family", "Method", "One process, s", "Two, s", "Speed")
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "store").as_uri()
        one, two = (in_processes(ranks_job, family, k, store, count=k) for k in (1, 2))
    for method, alone, shared in zip(METHODS, one, two, strict=True):
        row(family, method, alone, shared, ratio(alone, shared, 1.6))


def agreement(family):
    """On dataCar itself. A level is sparse if fewer than 20 of its policies have a claim."""
    data = cars()
    claims = data.groupby("veh_body", observed=True)["numclaims"].agg(np.count_nonzero)
    sparse = [f"veh_body[{level}]" for level in claims.index[claims < 20]]
    model = model_of(family, data, reference={"veh_body": "SEDAN"})
    seconds, exact = timed(lambda: model.fit(progress=False))
    exact = exact.summary()
    header("Family", "Method", "Time, s", "Mean, sds", "Sd", "Sparse: mean, sds", "Sparse: sd")
    row(family, "nuts", seconds, *[""] * 4)
    for method, batch_size in (("laplace", None), ("svi", 4096)):
        seconds, fit = timed(lambda: model.fit(method, batch_size=batch_size, progress=False))
        table, cells = fit.summary(), []
        mean, sd = abs(table["mean"] - exact["mean"]) / exact["sd"], abs(table.sd / exact.sd - 1)
        for chosen in (~table.index.isin(sparse), table.index.isin(sparse)):
            cells += f"{mean[chosen].max():.2f}", f"{sd[chosen].max():.0%}"
        row(family, method, seconds, *cells)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    os.environ["TQDM_DISABLE"] = "1"  # for the jobs
    if sys.argv[2:3] == ["job"]:
        name, *arguments = json.loads(sys.argv[3])
        print(json.dumps(globals()[name](*arguments)))
    else:
        parts = [size, glum, levels, ranks, agreement]
        for part in [part for part in parts if part.__name__ in sys.argv[2:]] or parts:
            for family in [family for family in OUTCOMES if family in sys.argv[2:]] or OUTCOMES:
                part(family)
