"""The GLM's fits, and the GLM as a Pyro model, beside their peers, on generated data."""

import pickle
import subprocess
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import arviz
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import MCMC, NUTS, SVI, Trace_ELBO
from pyro.infer.autoguide import AutoNormal
from pyro.infer.mcmc.util import initialize_model
from pyro.ops.integrator import potential_grad
from timing import PEER_PYTHON, Timing, against, race

from pyrocount import GLM, sample_posterior, to_arviz
from pyrocount.design.gather import alone
from pyrocount.terms.overlap import ColumnRanges

FAMILIES = "poisson", "nb2", "zip", "zinb", "tweedie", "gamma", "inverse_gaussian"
SIZES = {"nuts": (700, 6_000), "svi": (700, 20_000), "laplace": (700, 20_000, 300_000)}


def generated(family, n, kind=""):
    """A call that builds a model, and its columns: numbers, and the integer codes of factors."""
    rng = np.random.default_rng([31, n])
    columns = {f"x{j}": rng.normal(size=n) for j in range(40 if kind == "arrays" else 3)}
    eta = 0.4 + rng.normal(0, 0.4 / len(columns) ** 0.5, len(columns)) @ [*columns.values()]
    factors = {"": {"area": 6, "band": 4}, "groups": {"area": 6, "site": 80}, "arrays": {}}[kind]
    for name, levels in factors.items():
        columns[name] = rng.integers(levels, size=n)
        eta += rng.normal(0, 0.3, levels)[columns[name]]
    mean = np.exp(eta)
    if family in ("gamma", "inverse_gaussian"):
        y = rng.gamma(2, mean / 2) if family == "gamma" else rng.wald(mean, 3)
    elif family == "tweedie":
        y = rng.gamma(rng.poisson(mean**0.5), mean**0.5)
    else:
        y = rng.poisson(mean * (rng.gamma(2, 0.5, n) if "nb" in family else 1))
        y *= rng.random(n) >= 0.3 * family.startswith("zi")
    frame = pd.DataFrame(columns).astype(dict.fromkeys(factors, "category"))
    if kind == "arrays":
        return partial(GLM.from_arrays, np.ascontiguousarray(frame), y, family), columns
    formula = f"y ~ {' + '.join(columns)}".replace("site", "(1|site)")
    return partial(GLM, formula, frame.assign(y=y), family), columns


def problem_of(model, columns, fit):
    """What the peers get. Where one cannot learn a parameter, it takes our estimate."""
    (matrix, *groups), rows = model.rows.predictors["mean"].matrices.values(), model.rows
    ranges = ColumnRanges.of(matrix, np.ones(len(rows)), alone)
    return {name: float(fit.idata.posterior[name].median()) for name in model.spec.constants} | {
        "columns": columns,
        "X": (matrix.toarray() - ranges.mean) / ranges.scales()[0],
        "y": model.rows.y,
        "offset": 0.0 if model.rows.exposure is None else np.log(model.rows.exposure),
        "groups": next((group.blocks[0].codes.astype(int) for group in groups), np.empty(0)),
        "family": model.spec.family.name,
        "log_rate": model.prior.log_level,
    }


def peers_of(method, family, n, kind):
    """Each peer's label, which says what its job lacks, with its function and options."""
    if method == "laplace":
        given = {"tweedie": "power given, ", "nb2": "concentration given, "}.get(family, "")
        peers = {} if "zi" in family else {f"glum ({given}no draws or check)": ("glum", {})}
        if n < 100_000 or not peers:
            given *= family == "tweedie"
            peers[f"statsmodels ({given}no draws or check)"] = "statsmodels", {}
        return peers
    lacks = ["power and dispersion given"] * (family == "tweedie") + ["no check"] * (
        method == "svi"
    )
    label = "NumPyro" + f" ({', '.join(lacks)})" * bool(lacks)
    peers = {label: (f"numpyro_{method}", {})}
    return peers | {"NumPyro, centred": ("numpyro_nuts", {"centered": True})} if kind else peers


def run_peers(jobs):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "jobs")).write_bytes(pickle.dumps(jobs))
        subprocess.run([PEER_PYTHON, Path(__file__).with_name("glm_peers.py"), path], check=True)
        return pickle.loads(path.read_bytes())


def lowest_ess(draws):
    """Of arrays (chain, draw, ...) by name."""
    flat = [np.asarray(x, float).reshape(*x.shape[:2], -1) for k, x in draws.items() if k != "raw"]
    return min(float(arviz.ess(x)) for x in np.concatenate(flat, -1).transpose(2, 0, 1))


def surface(wanted):
    """Each fit's time is from the frame. For NUTS it is the time for 1,000 effective draws."""
    warnings.simplefilter("ignore")
    cases = [(m, f, n, "") for m, sizes in SIZES.items() for f in FAMILIES for n in sizes]
    cases += [("nuts", "poisson", 3_000, "groups"), ("laplace", "poisson", 20_000, "arrays")]
    rows, jobs = [], []
    for method, family, n, kind in cases:
        call = f'GLM{".from_arrays" * (kind == "arrays")}().fit("{method}")'
        inputs = f"{family}, {n:,} rows" + {"groups": ", 80 groups", "arrays": " × 40"}.get(
            kind, ""
        )
        if wanted(call, inputs):
            build, columns = generated(family, n, kind)
            (seconds,) = race(lambda: build().fit(method, progress=False))
            fit = build().fit(method, progress=False)
            problem, peers = problem_of(build(), columns, fit), peers_of(method, family, n, kind)
            ours = seconds * 1000 / lowest_ess(fit.idata.posterior) if method == "nuts" else seconds
            rows.append((call, inputs, ours, method, peers))
            jobs += [(name, problem, options) for name, options in peers.values()]
    results = iter(run_peers(jobs) if jobs else ())
    for call, inputs, ours, method, peers in rows:
        times = {}
        for peer, (draws, seconds, _) in zip(peers, results, strict=False):
            times[peer] = seconds * 1000 / lowest_ess(draws) if method == "nuts" else seconds
        yield Timing(call, inputs, ours, min(times, key=times.get), min(times.values()))
    yield from in_pyro(wanted)


def by_hand(model):
    """The NB2 model in plain Pyro and float32, on dummy columns."""
    X = torch.tensor(model.rows.predictors["mean"].matrices["coef"].toarray(), dtype=torch.float32)
    y = torch.tensor(model.rows.y, dtype=torch.float32)

    def regression():
        intercept = pyro.sample("intercept", dist.Normal(0.0, 5.0))
        coef = pyro.sample("coef", dist.Normal(0.0, 2.5).expand([X.shape[1]]).to_event(1))
        r = pyro.sample("concentration", dist.InverseGamma(0.5, 0.1))
        with pyro.plate("rows", len(y)):
            pyro.sample("y", dist.NegativeBinomial(r, logits=intercept + X @ coef - r.log()), obs=y)

    return regression


def svi_step(model, name):
    guide = AutoNormal(model)
    guide._pyro_name = name  # two guides share the parameter store
    return SVI(model, guide, pyro.optim.Adam({"lr": 0.01}), Trace_ELBO()).step


def nuts_gradient(model, _):
    start, potential, *_ = initialize_model(model)
    return pyro.validation_enabled(False)(partial(potential_grad, potential, start))


def pyro_nuts(model):
    mcmc = MCMC(NUTS(model), num_samples=300, warmup_steps=100, disable_progbar=True)
    mcmc.run()
    return mcmc


def timed(call):
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def in_pyro(wanted):
    pyro.set_rng_seed(0)
    for n in (700, 100_000):
        model, inputs = generated("nb2", n)[0](), f"nb2, {n:,} rows"
        for call, make in (("SVI(GLM).step", svi_step), ("NUTS(GLM), a gradient", nuts_gradient)):
            if wanted(call, inputs):
                pyro.clear_param_store()
                peers = {"the model in plain Pyro": make(by_hand(model), "theirs")}
                yield against(call, inputs, make(model, "ours"), peers, seconds=0.5)

    inputs, model = "a plain Pyro model, 700 rows", by_hand(generated("nb2", 700)[0]())
    if wanted("sample_posterior", inputs) or wanted("to_arviz(mcmc)", inputs):
        mcmc, theirs = timed(lambda: pyro_nuts(model))
        theirs *= 1000 / lowest_ess(mcmc.get_samples(group_by_chain=True))
        sample = partial(sample_posterior, model, chains=1, progress=False)
        sample(draws=10, warmup=10)
        idata, ours = timed(lambda: sample(draws=300))
        ours *= 1000 / lowest_ess(idata.posterior)
        yield Timing("sample_posterior", inputs, ours, "Pyro's NUTS", theirs)

        peers = {"arviz.from_pyro": lambda: arviz.from_pyro(mcmc, log_likelihood=True)}
        yield against("to_arviz(mcmc)", inputs, lambda: to_arviz(mcmc), peers)
