"""One GLM in PyMC + nutpie or in NumPyro. `glm.py` runs this with the peers' own interpreter.

Usage: glm_peers.py PEER FOLDER DRAWS. It reads FOLDER/problem.npz and writes FOLDER/result.npz.
The peers get standardised columns and the same priors; imports are not timed.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def run_pymc(problem, draws, low_rank, centered):
    import nutpie
    import pymc as pm

    X, y, family, groups = problem["X"], problem["y"], str(problem["family"]), problem["groups"]
    print("ready", flush=True)
    start = time.perf_counter()
    with pm.Model() as model:
        eta = pm.Normal("intercept", float(problem["log_rate"]), 5) + problem["offset"]
        eta += X @ pm.Normal("coef", 0, 2.5, shape=X.shape[1])
        if groups.size:
            sd, levels = pm.Exponential("sd", 1), int(groups.max()) + 1
            if centered:
                eta += pm.Normal("effect", 0, sd, shape=levels)[groups]
            else:
                eta += pm.Deterministic("effect", sd * pm.Normal("raw", shape=levels))[groups]
        mean = pm.math.exp(eta)
        if family == "poisson":
            pm.Poisson("y", mean, observed=y)
        elif family == "nb2":
            concentration = pm.InverseGamma("concentration", 0.5, 0.1)
            pm.NegativeBinomial("y", mu=mean, alpha=concentration, observed=y)
        else:
            pm.ZeroInflatedPoisson("y", psi=1 - pm.Uniform("gate"), mu=mean, observed=y)
    compiled = nutpie.compile_pymc_model(model)
    compiling = time.perf_counter() - start
    posterior = nutpie.sample(
        compiled,
        chains=4,
        draws=draws,
        tune=None if draws >= 100 else draws,
        seed=0,
        progress_bar=False,
        low_rank_modified_mass_matrix=low_rank,
    ).posterior
    samples = {name: x.values for name, x in posterior.items() if not name.endswith("__")}
    return samples, time.perf_counter() - start, compiling


def run_numpyro(problem, draws, centered):
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
    import jax
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import MCMC, NUTS

    jax.config.update("jax_compilation_cache_dir", str(Path(tempfile.gettempdir(), "jax_cache")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    spans = []
    jax.monitoring.register_event_time_span_listener(
        lambda event, begin, end, **_: spans.append((begin, end)) if "compile" in event else None
    )
    X, y, family, groups = problem["X"], problem["y"], str(problem["family"]), problem["groups"]

    def model():
        eta = numpyro.sample("intercept", dist.Normal(problem["log_rate"], 5)) + problem["offset"]
        eta += X @ numpyro.sample("coef", dist.Normal(0, 2.5).expand([X.shape[1]]))
        if groups.size:
            sd, levels = numpyro.sample("sd", dist.Exponential(1)), [int(groups.max()) + 1]
            if centered:
                eta += numpyro.sample("effect", dist.Normal(0, sd).expand(levels))[groups]
            else:
                raw = numpyro.sample("raw", dist.Normal().expand(levels))
                eta += numpyro.deterministic("effect", sd * raw)[groups]
        mean = jax.numpy.exp(eta)
        if family == "poisson":
            outcome = dist.Poisson(mean)
        elif family == "nb2":
            concentration = numpyro.sample("concentration", dist.InverseGamma(0.5, 0.1))
            outcome = dist.NegativeBinomial2(mean, concentration)
        else:
            outcome = dist.ZeroInflatedPoisson(numpyro.sample("gate", dist.Uniform()), mean)
        numpyro.sample("y", outcome, obs=y)

    print("ready", flush=True)
    start = time.perf_counter()
    mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=draws, num_chains=4, progress_bar=False)
    mcmc.run(jax.random.PRNGKey(0))
    samples = {name: np.asarray(x) for name, x in mcmc.get_samples(group_by_chain=True).items()}
    seconds, compiling, reached = time.perf_counter() - start, 0.0, 0.0
    for begin, end in sorted(spans):  # they nest
        compiling += max(0, end - max(begin, reached))
        reached = max(reached, end)
    return samples, seconds, compiling


if __name__ == "__main__":
    peer, folder, draws = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    problem, centered = dict(np.load(folder / "problem.npz")), peer.endswith("-centered")
    if peer.startswith("numpyro"):
        samples, seconds, compiling = run_numpyro(problem, draws, centered)
    else:
        samples, seconds, compiling = run_pymc(problem, draws, "lowrank" in peer, centered)
    flat = [x.reshape(4, draws, -1) for name, x in samples.items() if name != "raw"]
    np.savez(folder / "result.npz", draws=np.concatenate(flat, -1), times=[seconds, compiling])
