"""The distributions beside their peers: python benchmarks/distributions.py [SECTION ...]

RSCRIPT names an R with tweedie and mgcv, and SUPERGLM_PYTHON a Python with superglm.
"""

import os
import subprocess
import sys
import tempfile

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.infer.mcmc.util import initialize_model
from scipy import stats
from timing import header, in_peer, in_r, race, ratio, row

import pyrocount as pc

REGIMES = {
    "insurance": (300, 300.0, 1.6),
    "rain": (5, 2.0, 1.5),
    "sales": (200, 0.5, 1.3),
    "small dispersion": (1000, 0.01, 1.7),
}
SUPERGLM = """
import sys, timeit, numpy as np
from superglm import tweedie_logpdf
y, mu, phi, p = np.fromfile(sys.argv[1]).reshape(4, -1)
print(np.median(timeit.repeat(lambda: tweedie_logpdf(y, mu, phi[0], p[0]), number=1, repeat=9)))
"""
rng = np.random.default_rng(0)


def numpy_draw(mu, phi, p):
    scale = phi * mu ** (p - 1)
    return rng.gamma(rng.poisson(mu / (scale * (2 - p))) * ((2 - p) / (p - 1)), scale * (p - 1))


def regimes(n, jitter=0.0):
    for name, (m, phi, p) in REGIMES.items():
        mu = m * np.exp(rng.normal(size=n) / 2)
        phi, p = phi * np.exp(jitter * rng.normal(size=n)), p + jitter * rng.uniform(-1, 1, n)
        yield name, {"y": numpy_draw(mu, phi, p), "mu": mu, "phi": phi, "p": p}


def with_backward(make, y, *parameters):
    leaves = [torch.as_tensor(x).requires_grad_() for x in parameters]
    y = torch.as_tensor(y)

    def call():
        for x in leaves:
            x.grad = None
        make(*leaves).log_prob(y).sum().backward()

    return call


def tweedie_value(n=200_000):
    header("Regime", "pyrocount, ns a row", "superglm", "R tweedie", "Speed-up")
    for name, data in regimes(n):
        y, mu, phi, p = torch.tensor(data["y"]), torch.tensor(data["mu"]), *REGIMES[name][1:]
        (ours,) = race(lambda: pc.Tweedie(mu, phi, p).log_prob(y))
        (superglm,) = in_peer(os.environ["SUPERGLM_PYTHON"], SUPERGLM, list(data.values()))
        (r,) = in_r("tweedie", data, "log(dtweedie(y, mu=mu, phi=phi[1], power=p[1]))")
        row(name, *np.array([ours, superglm, r]) / n * 1e9, ratio(min(superglm, r), ours, 2))


def tweedie_gradients(n=200_000):
    header("Regime", "φ and p", "pyrocount, ns a row", "mgcv", "Speed-up")
    for jitter, label, target in [(0, "shared", 4), (0.1, "per row", 2)]:
        for name, data in regimes(n, jitter):
            y, mu, phi, p = data.values()
            (ours,) = race(
                with_backward(pc.Tweedie, y, mu, *[(phi[0], p[0]), (phi, p)][jitter > 0])
            )
            index = "" if jitter else "[1]"
            shape = f"rho=log(phi{index}), theta=qlogis((p{index} - 1.001) / 0.998)"
            (r,) = in_r("mgcv", data, f"ldTweedie(y, mu, {shape})", repeats=1)
            row(name, label, ours / n * 1e9, r / n * 1e9, ratio(r, ours, target))


def counts():
    header("Family", "Rows", "dtype", "pyrocount, µs", "Pyro", "Speed-up")
    pairs = {
        "NB2": (
            lambda eta, r: pc.NegativeBinomial2(concentration=r, log_mean=eta),
            lambda eta, r: dist.NegativeBinomial(r, logits=eta - r.log()),
        ),
        "ZIP": (
            lambda rate, logit: pc.ZeroInflatedPoisson(rate, gate_logits=logit),
            lambda rate, logit: dist.ZeroInflatedPoisson(rate, gate_logits=logit),
        ),
    }
    for name, makers in pairs.items():
        for n in (1000, 1_000_000):
            for dtype in (torch.float32, torch.float64):
                eta = 1 + torch.randn(n, dtype=dtype) / 2
                parameters = (eta, 2.0) if name == "NB2" else (eta.exp(), -1.0)
                parameters = [torch.as_tensor(x, dtype=dtype) for x in parameters]
                y = makers[0](*parameters).sample()
                ours, peer = race(*[with_backward(make, y, *parameters) for make in makers])
                row(name, n, str(dtype)[6:], ours * 1e6, peer * 1e6, ratio(peer, ours, 2))


def sampling(n=200_000):
    header("Regime", "pyrocount, ns a draw", "NumPy", "Speed-up")
    for name, data in regimes(n):
        mu, (phi, p) = data["mu"], REGIMES[name][1:]
        tweedie = pc.Tweedie(torch.tensor(mu), phi, p)
        ours, peer = race(tweedie.sample, lambda: numpy_draw(mu, phi, p))
        row(name, ours / n * 1e9, peer / n * 1e9, ratio(peer, ours, 1))


def tweedie_quantiles(n=20_000):
    header("Regime", "cdf, µs a row", "R ptweedie", "Speed-up", "icdf", "R qtweedie", "Speed-up")
    for name, data in regimes(n):
        data["u"] = rng.random(n)
        y, mu, q = (torch.tensor(data[key]) for key in ("y", "mu", "u"))
        tweedie, cells = pc.Tweedie(mu, *REGIMES[name][1:]), []
        ours = np.array(race(lambda: tweedie.cdf(y), lambda: tweedie.icdf(q))) / n
        for mine, call, rows in zip(ours, ["ptweedie(y", "qtweedie(u"], [1000, 100], strict=True):
            some = {key: column[:rows] for key, column in data.items()}
            (r,) = in_r("tweedie", some, f"{call}, mu=mu, phi=phi[1], power=p[1])", repeats=1)
            cells += mine * 1e6, r / rows * 1e6, ratio(r / rows, mine, 5)
        row(name, *cells)


def count_quantiles(n=100_000):
    header("Family", "Mean", "cdf, ns a row", "SciPy", "Speed-up", "icdf", "SciPy", "Speed-up")
    for m in (3, 1000):
        mu, q = m * np.exp(rng.normal(size=n) / 2), rng.random(n)
        for name, ours, peer, gate in [
            (
                "NB2",
                pc.NegativeBinomial2(torch.tensor(mu), 2.5),
                stats.nbinom(2.5, 2.5 / (2.5 + mu)),
                0,
            ),
            ("ZIP", pc.ZeroInflatedPoisson(torch.tensor(mu), gate=0.25), stats.poisson(mu), 0.25),
        ]:
            y, cells = ours.sample(), []
            for pair in [
                (lambda: ours.cdf(y), lambda: gate + (1 - gate) * peer.cdf(y.numpy())),
                (lambda: ours.icdf(q), lambda: peer.ppf(np.maximum(q - gate, 0) / (1 - gate))),
            ]:
                mine, theirs = race(*pair, seconds=0.2)
                cells += mine / n * 1e9, theirs / n * 1e9, ratio(theirs, mine, 1)
            row(name, m, *cells)


def nuts_gradient(n=5000):
    x = torch.randn(n)
    y = pc.Tweedie(x.exp(), 2.0, 1.5).sample()

    def model():
        slope = pyro.sample("slope", dist.Normal(0, 1))
        phi, p = (
            pyro.sample("phi", dist.LogNormal(0, 1)),
            pyro.sample("p", dist.Uniform(1.01, 1.99)),
        )
        with pyro.plate("rows", n):
            pyro.sample("y", pc.Tweedie(log_mean=slope * x, dispersion=phi, power=p), obs=y)

    def gradient(jit):
        start, potential, *_ = initialize_model(model, jit_compile=jit, skip_jit_warnings=True)
        start = {name: torch.zeros(()) for name in start}
        return lambda: pyro.ops.integrator.potential_grad(potential, start)

    header("One NUTS gradient, 5,000 rows", "jit_compile=True, µs", "Default", "Speed-up")
    with pyro.validation_enabled(False):
        jit, eager = race(gradient(True), gradient(False))
    row("Tweedie", jit * 1e6, eager * 1e6, ratio(eager, jit, 1))


FIRST_CALL = """
import resource, time, pyro, torch
start = time.perf_counter()
import pyrocount as pc
imported = time.perf_counter()
def call(n):
    x, a, b = (torch.full(s, 1.5, dtype=torch.float64, requires_grad=True) for s in [(n,), (), ()])
    pc.{}.log_prob(torch.ones(n, dtype=torch.float64)).sum().backward()
call(10_000)
print(imported - start, time.perf_counter() - imported)
call(10_000_000)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)
"""


def start_up():
    header("Family", "Import after Pyro, s", "First call, cold", "Warm", "Process at 1e7 rows, GB")
    for make in [
        "Tweedie(x, a, b)",
        "NegativeBinomial2(x, a)",
        "ZeroInflatedPoisson(x, gate_logits=a)",
    ]:
        with tempfile.TemporaryDirectory() as cache:
            command, env = (
                [sys.executable, "-c", FIRST_CALL.format(make)],
                {**os.environ, "NUMBA_CACHE_DIR": cache},
            )
            cold, warm = (
                list(map(float, subprocess.check_output(command, env=env).split())) for _ in "12"
            )
        row(make.split("(")[0], warm[0], cold[1], warm[1], warm[2])


SECTIONS = [
    tweedie_value,
    tweedie_gradients,
    counts,
    nuts_gradient,
    sampling,
    tweedie_quantiles,
    count_quantiles,
    start_up,
]

if __name__ == "__main__":
    for section in SECTIONS:
        if section.__name__ in sys.argv[1:] or not sys.argv[1:]:
            section()
