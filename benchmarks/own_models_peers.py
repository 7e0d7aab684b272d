"""The peers of `own_models.py`, which runs this with their interpreter: SAMPLER FOLDER MODEL ...

Both have their default settings, and 4 chains of 1,000 draws after 1,000 of warmup. Neither's time
includes compiling.
"""

import os
import pickle
import shutil
import sys
import time
from pathlib import Path

import numpy as np

CHAINS, DRAWS = 4, 1000
os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={CHAINS}"
os.environ["PATH"] = f"{sys.prefix}/bin{os.pathsep}{os.environ['PATH']}"
os.environ.setdefault("CMDSTAN", f"{sys.prefix}/bin/cmdstan")

import cmdstanpy  # noqa: E402
import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import numpyro.distributions as dist  # noqa: E402
from jax.scipy.special import gammaln, logsumexp  # noqa: E402
from numpyro import factor, sample  # noqa: E402
from numpyro.infer import MCMC, NUTS  # noqa: E402


def normal(name, *shape):
    return sample(name, dist.Normal().expand(shape))


def reg(X, y):
    eta = sample("a", dist.Normal(0, 2.5)) + X @ normal("b", 5)
    sample("y", dist.NegativeBinomial2(jnp.exp(eta), sample("r", dist.LogNormal(0, 1.5))), obs=y)


def slopes(X, t, g, y):
    u = normal("z", 59, 2) * sample("sd", dist.Exponential(1).expand([2]))
    eta = sample("a", dist.Normal(0, 2.5)) + X @ normal("b", 3) + u[g, 0] + u[g, 1] * t
    sample("y", dist.NegativeBinomial2(jnp.exp(eta), sample("r", dist.LogNormal(0, 1.5))), obs=y)


def walk(y):
    steps = sample("sd", dist.Exponential(5)) * normal("z", len(y))
    eta = sample("a", dist.Normal(0, 2.5)) + steps.cumsum()
    sample("y", dist.ZeroInflatedPoisson(sample("gate", dist.Beta(1, 5)), jnp.exp(eta)), obs=y)


def nonlinear(dose, y):
    base, top = sample("base", dist.LogNormal(0, 1)), sample("top", dist.LogNormal(3, 1))
    half, hill = sample("half", dist.LogNormal(0, 1)), sample("hill", dist.LogNormal(0, 0.5))
    mean = base + top / (1 + (half / dose) ** hill)
    sample("y", dist.NegativeBinomial2(mean, sample("r", dist.LogNormal(0, 1.5))), obs=y)


def two_poissons(y):
    a, gap = sample("a", dist.Normal(0, 1)), sample("gap", dist.LogNormal(0, 0.5))
    return dist.Poisson(jnp.exp(jnp.stack([a, a + gap]))).log_prob(y[:, None])


def mixture(y):
    share = sample("share", dist.Dirichlet(jnp.full(2, 2.0)))
    factor("y", logsumexp(two_poissons(y) + jnp.log(share), -1).sum())


def markov(y):
    move = sample("move", dist.Dirichlet(jnp.full((2, 2), 2.0)))

    def forward(state, emission):
        joint = (state[:, None] * move).sum(0) * emission
        return joint / joint.sum(), joint.sum()

    factor("y", jnp.log(jax.lax.scan(forward, jnp.full(2, 0.5), jnp.exp(two_poissons(y)))[1]).sum())


def gp(t, y):
    distance = (t[:, None] - t) / sample("scale", dist.LogNormal(-1, 0.5))
    lower = jnp.linalg.cholesky(jnp.exp(-0.5 * distance**2) + 1e-4 * jnp.eye(len(t)))
    f = sample("sd", dist.Exponential(2)) * (lower @ normal("z", len(t)))
    sample("y", dist.Poisson(jnp.exp(sample("a", dist.Normal(0, 2.5)) + f)), obs=y)


def tweedie(X, y):
    eta = sample("a", dist.Normal(0, 2.5)) + X @ normal("b", 3)
    phi, p = sample("phi", dist.LogNormal(0, 1)), sample("p", dist.Uniform(1.1, 1.9))
    shape, j = (2 - p) / (p - 1), np.arange(1.0, 26)
    log_z = shape * jnp.log(y[y > 0] / (p - 1)) - (1 + shape) * jnp.log(phi) - jnp.log(2 - p)
    factor("series", logsumexp(log_z[:, None] * j - gammaln(j + 1) - gammaln(shape * j), -1).sum())
    kernel = y * jnp.exp((1 - p) * eta) / (1 - p) - jnp.exp((2 - p) * eta) / (2 - p)
    factor("y", kernel.sum() / phi)


def large(X, y):
    eta = sample("a", dist.Normal(0, 2.5)) + X @ normal("b", 3)
    sample("y", dist.Poisson(jnp.exp(eta)), obs=y)


def numpyro(name, arguments, folder):
    def chain(key):
        mcmc = MCMC(NUTS(globals()[name]), num_warmup=DRAWS, num_samples=DRAWS, progress_bar=False)
        mcmc.run(key, **arguments)
        return mcmc.get_samples()

    jax.config.update("jax_compilation_cache_dir", str(folder / "jax"))
    keys = jax.random.split(jax.random.PRNGKey(0), CHAINS)
    compiled, start = jax.pmap(chain).lower(keys).compile(), time.perf_counter()
    return jax.device_get(compiled(keys)), time.perf_counter() - start


def stan(name, arguments, folder):
    source = shutil.copy2(Path(__file__).with_name("stan") / f"{name}.stan", folder)
    model = cmdstanpy.CmdStanModel(stan_file=source, stanc_options={"O1": True})
    data = folder / f"{name}.json"
    cmdstanpy.write_stan_json(data, {"N": len(arguments["y"]), **arguments})
    start = time.perf_counter()
    draws = model.sample(data, chains=CHAINS, seed=0, show_progress=False).stan_variables()
    seconds = time.perf_counter() - start
    return {name: x.reshape(CHAINS, DRAWS, *x.shape[1:]) for name, x in draws.items()}, seconds


if __name__ == "__main__":
    sampler, folder = sys.argv[1], Path(sys.argv[2])
    for name in sys.argv[3:]:
        result = globals()[sampler](name, dict(np.load(folder / f"{name}.npz")), folder)
        (folder / f"{name}.{sampler}").write_bytes(pickle.dumps(result))
        print(f"{sampler}, {name}: {result[1]:.2f} s", file=sys.stderr)
