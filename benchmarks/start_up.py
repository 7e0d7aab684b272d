"""Whole programs in a fresh process: imports, compiling and the first result."""

import os
import subprocess
import sys
import tempfile
import time

from timing import PEER_PYTHON, RSCRIPT, Timing, header, row

DATA = """
import numpy as np
rng = np.random.default_rng(1)
X = rng.normal(size=(800, 6))
mu = np.exp(0.3 * X[:, 0] + 0.5)
y = rng.poisson(mu * rng.gamma(2, 0.5, 800)).astype(float)
"""
TENSORS = DATA + "import torch\nmu, y = torch.tensor(mu, requires_grad=True), torch.tensor(y)\n"
NUMPYRO = """
import jax, numpyro, numpyro.distributions as dist
def model():
    a = numpyro.sample("a", dist.Normal(0, 2.5))
    b = numpyro.sample("b", dist.Normal(0, 2.5).expand([6]))
    r = numpyro.sample("r", dist.LogNormal(0, 2))
    numpyro.sample("y", dist.NegativeBinomial2(jax.numpy.exp(a + X @ b), r), obs=y)
numpyro.set_host_device_count(4)
mcmc = numpyro.infer.MCMC(
    numpyro.infer.NUTS(model), num_warmup=500, num_samples=1000, num_chains=4, progress_bar=False
)
mcmc.run(jax.random.key(0))
mcmc.get_samples()["b"].block_until_ready()
"""
GLMNET = """suppressMessages(library(glmnet)); X <- matrix(rnorm(4800), 800)
path <- glmnet(X, rpois(800, exp(0.3 * X[, 1] + 0.5)), family = "poisson")"""

# A call, our program, and the peer's name and command.
PROGRAMS = [
    (
        "Tweedie.log_prob",
        TENSORS + "import pyrocount; pyrocount.Tweedie(mu.detach(), 2.0, 1.5).log_prob(y)",
        "superglm",
        [PEER_PYTHON, "-c", DATA + "import superglm; superglm.tweedie_logpdf(y, mu, 2.0, 1.5)"],
    ),
    (
        "NegativeBinomial2.log_prob and backward",
        TENSORS
        + "import pyrocount; pyrocount.NegativeBinomial2(mu, 2).log_prob(y).sum().backward()",
        "Pyro",
        [
            sys.executable,
            "-c",
            TENSORS + "from pyro.distributions import NegativeBinomial\n"
            "NegativeBinomial(2.0, logits=(mu / 2).log()).log_prob(y).sum().backward()",
        ],
    ),
    (
        "GLM.fit",
        DATA + "from pyrocount import GLM; GLM.from_arrays(X, y, family='nb2').fit(progress=False)",
        "NumPyro",
        [PEER_PYTHON, "-c", DATA + NUMPYRO],
    ),
    (
        "elastic_net",
        DATA + "import pyrocount; pyrocount.elastic_net(X, y)",
        "R glmnet",
        [RSCRIPT, "-e", GLMNET],
    ),
]


def seconds(command, cache):
    start = time.perf_counter()
    subprocess.run(command, env={**os.environ, "NUMBA_CACHE_DIR": cache}, check=True)
    return time.perf_counter() - start


def cold_and_warm(command):
    with tempfile.TemporaryDirectory() as cache:
        return seconds(command, cache), seconds(command, cache)


def surface(wanted):
    if wanted("import pyrocount", "a whole program"):
        ours, pyro = (
            min(cold_and_warm([sys.executable, "-c", f"import {name}"]))
            for name in ("pyrocount", "pyro")
        )
        yield Timing("import pyrocount", "a whole program", ours, "import pyro", pyro)
    for call, program, peer, command in PROGRAMS:
        if wanted(call := f"First {call}", "a whole program"):
            times = cold_and_warm([sys.executable, "-c", program]), cold_and_warm(command)
            for cache, ours, theirs in zip(("cold", "warm"), *times, strict=True):
                yield Timing(f"{call}, {cache} cache", "a whole program", ours, peer, theirs)


MEMORY = """
import resource, torch, pyrocount as pc
x, a, b = (torch.full(s, 1.5, dtype=torch.float64, requires_grad=True) for s in [(10**7,), (), ()])
pc.{}.log_prob(torch.ones(10**7, dtype=torch.float64)).sum().backward()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)
"""

if __name__ == "__main__":
    header("log_prob and backward", "Process at 1e7 rows, GB")
    for make in [
        "Tweedie(x, a, b)",
        "NegativeBinomial2(x, a)",
        "ZeroInflatedPoisson(x, gate_logits=a)",
    ]:
        row(
            make.split("(")[0],
            float(subprocess.check_output([sys.executable, "-c", MEMORY.format(make)])),
        )
