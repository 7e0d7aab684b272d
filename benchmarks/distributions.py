"""The distributions beside their peers: python benchmarks/distributions.py [SECTION ...]"""

import contextlib
import itertools
import sys

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from distribution_peers import FAMILIES, Textbook, rng, tweedie_draw, tweedie_peer
from pyro.infer.mcmc.util import initialize_model
from timing import Timing, against, header, race, ratio, row

import pyrocount as pc

REGIMES = {
    "insurance": (300, 300.0, 1.6),
    "rain": (5, 2.0, 1.5),
    "sales": (200, 0.5, 1.3),
    "small dispersion": (1000, 0.01, 1.7),
}
SIZES = {"log_prob": 600_000, "log_prob and backward": 600_000, "sample": 300_000}
SIZES |= {"mean and variance": 600_000, "expand": 600_000, "cdf": 40_000, "icdf": 10_000}


def job(method, make, y, q, parameters):
    """Construct the distribution, as a model does at every step, and call the method."""
    if method == "log_prob and backward":
        leaves = [x.detach().requires_grad_() for x in parameters]

        def call():
            for x in leaves:
                x.grad = None
            make(*leaves).log_prob(y).sum().backward()

        return call
    if method == "mean and variance":
        return lambda: ((made := make(*parameters)).mean, made.variance)
    arguments = {"sample": (), "expand": [(4, len(y))], "icdf": [q]}.get(method, [y])
    return lambda: getattr(make(*parameters), method)(*arguments)


def peers(name, method, y, q, parameters):
    family, arrays = FAMILIES[name], [x.numpy() for x in parameters]
    found = {}
    if method == "sample":
        found["NumPy"] = lambda: family.draw(*arrays)
    if ufunc := getattr(family, method, None):
        argument = (y if method == "cdf" else q).numpy()
        found["SciPy"] = lambda: ufunc(argument, *arrays)
    if name != "Tweedie" or "log_prob" not in method:
        with contextlib.suppress(NotImplementedError):  # torch lacks most cdfs and quantiles
            (call := job(method, family.in_torch, y, q, parameters))()
            found["a textbook class" if family.in_torch is Textbook else "Pyro"] = call
    return found


def surface(wanted):
    for (name, family), (method, large) in itertools.product(FAMILIES.items(), SIZES.items()):
        for n, shared in itertools.product((400, large), (True, False)[: 1 + bool(family.shape)]):
            mu = 4 * np.exp(0.8 * rng.normal(size=n))
            shape = [x * rng.uniform(0.9, 1.1, () if shared else n) for x in family.shape]
            data = [family.draw(mu, *shape), rng.uniform(1e-3, 1 - 1e-3, n), mu, *shape]
            outside = None
            for dtype in (torch.float32, torch.float64):
                call = f"{name}.{method}"
                inputs = f"{n:,} rows, {str(dtype)[6:]}, {'shared' if shared else 'per row'}"
                if not wanted(call, inputs):
                    continue
                y, q, *parameters = (torch.tensor(x, dtype=dtype) for x in data)
                ours = job(method, family.ours, y, q, parameters)
                if found := peers(name, method, y, q, parameters):
                    yield against(call, inputs, ours, found, seconds=0.05)
                    continue
                columns = dict(
                    zip(["y", "u", "mu", "phi", "p"], np.broadcast_arrays(*data), strict=True)
                )
                outside = outside or tweedie_peer(method, columns, shared)
                yield Timing(call, inputs, race(ours, seconds=0.05)[0], *outside)


def tweedie_regimes(n=200_000):
    methods = ["log_prob", "log_prob and backward", "cdf", "icdf"]
    header("Regime", "φ and p", "Call", "pyrocount, ns a row", "Peer", "Its ns", "Speed-up")
    for (name, (m, phi, p)), method in itertools.product(REGIMES.items(), methods):
        for shared in (True, False)[: 1 + ("backward" in method)]:
            mu, jitter = m * np.exp(rng.normal(size=n) / 2), 0 if shared else 0.1
            shape = phi * np.exp(jitter * rng.normal(size=n)), p + jitter * rng.uniform(-1, 1, n)
            data = [tweedie_draw(mu, *shape), rng.random(n), mu, *shape]
            y, q, mean, *rest = map(torch.tensor, data)
            rest = [x[0] for x in rest] if shared else rest
            (ours,) = race(job(method, pc.Tweedie, y, q, [mean, *rest]))
            peer, theirs = tweedie_peer(
                method, dict(zip(["y", "u", "mu", "phi", "p"], data, strict=True)), shared
            )
            label = "shared" if shared else "per row"
            row(name, label, method, ours / n * 1e9, peer, theirs / n * 1e9, ratio(theirs, ours, 2))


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


if __name__ == "__main__":
    for section in (tweedie_regimes, nuts_gradient):
        if section.__name__ in sys.argv[1:] or not sys.argv[1:]:
            section()
