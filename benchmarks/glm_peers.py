"""The GLM's peers. `glm.py` runs this with their own interpreter, on a pickled list of jobs.

A job names a function here and gives it a problem. The samplers get standardised columns and our
priors. Each function returns its result, and its seconds without and with compiling.
"""

import os
import pickle
import sys
import time
import timeit
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

CHAINS, DRAWS, SVI_STEPS = 4, 1000, 2000
os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={CHAINS}"


def pymc(problem, centered=False):
    import nutpie
    import pymc as pm

    X, y, family, groups = problem["X"], problem["y"], problem["family"], problem["groups"]
    start = time.perf_counter()
    with pm.Model() as model:
        eta = pm.Normal("intercept", problem["log_rate"], 5) + problem["offset"]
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
            concentration = pm.LogNormal("concentration", 0, 3)
            pm.NegativeBinomial("y", mu=mean, alpha=concentration, observed=y)
        else:
            pm.ZeroInflatedPoisson("y", psi=1 - pm.Uniform("gate"), mu=mean, observed=y)
    compiled, ready = nutpie.compile_pymc_model(model), time.perf_counter()
    settings = {"seed": 0, "progress_bar": False, "low_rank_modified_mass_matrix": True}
    posterior = nutpie.sample(compiled, chains=CHAINS, draws=DRAWS, **settings).posterior
    draws = {name: x.values for name, x in posterior.items() if not name.endswith("__")}
    return draws, time.perf_counter() - ready, time.perf_counter() - start


def numpyro_model(problem, centered=False):
    import jax.numpy as jnp
    import numpyro.distributions as dist
    from numpyro import deterministic, factor, sample

    X, y, family, groups = problem["X"], problem["y"], problem["family"], problem["groups"]

    def model():
        eta = sample("intercept", dist.Normal(problem["log_rate"], 5)) + problem["offset"]
        eta += X @ sample("coef", dist.Normal(0, 2.5).expand([X.shape[1]]))
        if groups.size:
            sd, levels = sample("sd", dist.Exponential(1)), [int(groups.max()) + 1]
            if centered:
                eta += sample("effect", dist.Normal(0, sd).expand(levels))[groups]
            else:
                raw = sample("raw", dist.Normal().expand(levels))
                eta += deterministic("effect", sd * raw)[groups]
        mean = jnp.exp(eta)
        if family == "tweedie":  # it has no density, so only the part with the mean
            p, phi = problem["power"], problem["dispersion"]
            factor(
                "y", (y * jnp.exp((1 - p) * eta) / (1 - p) - jnp.exp((2 - p) * eta) / (2 - p)) / phi
            )
        elif family == "inverse_gaussian":
            phi = sample("dispersion", dist.LogNormal(0, 3))
            factor("y", -0.5 * (jnp.log(phi) + (y / mean - 1) ** 2 / (phi * y)))
        elif family == "gamma":
            shape = 1 / sample("dispersion", dist.LogNormal(0, 3))
            sample("y", dist.Gamma(shape, shape / mean), obs=y)
        else:
            outcome = dist.Poisson(mean)
            if family in ("nb2", "zinb"):
                concentration = sample("concentration", dist.LogNormal(0, 3))
                outcome = dist.NegativeBinomial2(mean, concentration)
            if family in ("zip", "zinb"):
                outcome = dist.ZeroInflatedDistribution(
                    outcome, gate=sample("gate", dist.Uniform())
                )
            sample("y", outcome, obs=y.astype(int))

    return model


def in_jax(program, key):
    """Compile the whole program first, so that nothing but its run is in the first time."""
    import jax

    start = time.perf_counter()
    compiled, ready = program.lower(key).compile(), time.perf_counter()
    draws = jax.device_get(compiled(key))
    return draws, time.perf_counter() - ready, time.perf_counter() - start


def numpyro_nuts(problem, centered=False):
    import jax
    from numpyro.infer import MCMC, NUTS

    def chain(key):
        kernel = NUTS(numpyro_model(problem, centered), dense_mass=True)
        mcmc = MCMC(kernel, num_warmup=300, num_samples=DRAWS, progress_bar=False)
        mcmc.run(key)
        return mcmc.get_samples()

    return in_jax(jax.pmap(chain), jax.random.split(jax.random.PRNGKey(0), CHAINS))


def numpyro_svi(problem):
    import jax
    from numpyro.infer import SVI, Trace_ELBO, autoguide, init_to_median
    from numpyro.optim import Adam

    def fit(key):
        model = numpyro_model(problem)
        guide = autoguide.AutoMultivariateNormal(model, init_loc_fn=init_to_median)
        svi = SVI(model, guide, Adam(lambda step: 0.05 * 0.01 ** (step / SVI_STEPS)), Trace_ELBO())
        params = svi.run(key, SVI_STEPS, progress_bar=False).params
        return guide.sample_posterior(key, params, sample_shape=(CHAINS, DRAWS))

    return in_jax(jax.jit(fit), jax.random.PRNGKey(0))


def best_of(call):
    start = time.perf_counter()
    result, first = call(), time.perf_counter() - start
    return result, min(timeit.repeat(call, number=1, repeat=1 + min(int(1 / first), 4))), first


def frame_of(problem):
    columns = problem["columns"].items()
    return pd.DataFrame({k: pd.Categorical(x) if x.dtype.kind == "i" else x for k, x in columns})


def glum(problem, covariance=True):
    """An estimate and its covariance, with the power or concentration given."""
    import glum

    X, y, family = frame_of(problem), problem["y"], problem["family"].replace("_", ".")
    inputs = {"offset": problem["offset"]} if np.ndim(problem["offset"]) else {}
    if family == "tweedie":
        family = glum.TweedieDistribution(problem["power"])
        if inputs:  # the exposure of an amount is its weight
            exposure = np.exp(problem["offset"])
            y, inputs = y / exposure, {"sample_weight": exposure}
    elif family == "nb2":
        family = glum.NegativeBinomialDistribution(1 / problem["concentration"])
    options = {"family": family, "link": "log", "alpha": 0, "drop_first": True, "robust": False}
    inputs["store_covariance_matrix"] = covariance
    return best_of(lambda: glum.GeneralizedLinearRegressor(**options).fit(X, y, **inputs).coef_[-1])


def statsmodels(problem):
    """An estimate and its covariance. Of an amount, with the power given."""
    import statsmodels.api as sm

    frame, y, log = frame_of(problem), problem["y"], sm.families.links.Log()
    offset = problem["offset"] if np.ndim(problem["offset"]) else None
    power = {"gamma": 2, "inverse_gaussian": 3}.get(problem["family"], problem.get("power"))
    model, options = {
        "poisson": (sm.Poisson, {}),
        "nb2": (sm.NegativeBinomial, {}),
        "zip": (sm.ZeroInflatedPoisson, {}),
        "zinb": (sm.ZeroInflatedNegativeBinomialP, {}),
    }.get(problem["family"]) or (sm.GLM, {"family": sm.families.Tweedie(log, power)})

    def fit():
        X = pd.get_dummies(frame, drop_first=True, dtype=float).assign(one=1.0).to_numpy()
        return model(y, X, offset=offset, **options).fit(maxiter=200, disp=False).cov_params()

    return best_of(fit)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    path = Path(sys.argv[1])
    jobs = pickle.loads(path.read_bytes())
    results = [globals()[name](problem, **options) for name, problem, options in jobs]
    path.write_bytes(pickle.dumps(results))
