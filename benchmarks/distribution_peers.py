"""Each family as torch, Pyro, NumPy, SciPy and R have it, by its mean and shape parameters."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyro.distributions as dist
import torch
from scipy import special, stats
from timing import PEER_PYTHON, in_peer, in_r

import pyrocount as pc

rng = np.random.default_rng()


class Family(NamedTuple):
    ours: Callable
    shape: tuple  # typical values of the parameters after the mean
    in_torch: Callable
    draw: Callable  # by NumPy
    cdf: Callable | None = None  # by the ufuncs under scipy.stats, without its overhead
    icdf: Callable | None = None


def tweedie_draw(mu, phi, p):
    scale = phi * mu ** (p - 1)
    return rng.gamma(rng.poisson(mu / (scale * (2 - p))) * ((2 - p) / (p - 1)), scale * (p - 1))


class Textbook(dist.TorchDistribution):
    """What nobody has in torch, as torch.distributions would write it. `log_prob` is for p = 3."""

    arg_constraints = dict.fromkeys(["mu", "phi"], dist.constraints.positive)
    support = dist.constraints.nonnegative

    def __init__(self, mu, phi, p=3):
        (self.mu, self.phi), self.p = dist.util.broadcast_all(mu, phi), p
        super().__init__(self.mu.shape)

    mean = property(lambda self: self.mu)
    variance = property(lambda self: self.phi * self.mu**self.p)

    def log_prob(self, y):
        self._validate_sample(y)
        squares = (y / self.mu - 1).square() / (y * self.phi)
        return -0.5 * (squares + (2 * torch.pi * self.phi).log() + 3 * y.log())


def nb2_logits(mu, r):
    return mu.log() - r.log()


FAMILIES = {
    "Tweedie": Family(pc.Tweedie, (1.7, 1.45), Textbook, tweedie_draw),
    "Tweedie(power=0)": Family(
        lambda mu, phi: pc.Tweedie(mu, phi, 0),
        (1.7,),
        lambda mu, phi: dist.Normal(mu, phi.sqrt()),
        lambda mu, phi: rng.normal(mu, np.sqrt(phi)),
        lambda y, mu, phi: special.ndtr((y - mu) / np.sqrt(phi)),
        lambda q, mu, phi: mu + np.sqrt(phi) * special.ndtri(q),
    ),
    "Tweedie(power=1)": Family(
        lambda mu: pc.Tweedie(mu, 1.0, 1),
        (),
        dist.Poisson,
        rng.poisson,
        special.pdtr,
        stats.poisson.ppf,
    ),
    "Tweedie(power=2)": Family(
        lambda mu, phi: pc.Tweedie(mu, phi, 2),
        (0.7,),
        lambda mu, phi: dist.Gamma(1 / phi, 1 / (phi * mu)),
        lambda mu, phi: rng.gamma(1 / phi, mu * phi),
        lambda y, mu, phi: special.gammainc(1 / phi, y / (mu * phi)),
        lambda q, mu, phi: mu * phi * special.gammaincinv(1 / phi, q),
    ),
    "Tweedie(power=3)": Family(
        lambda mu, phi: pc.Tweedie(mu, phi, 3),
        (0.3,),
        Textbook,
        lambda mu, phi: rng.wald(mu, 1 / phi),
        lambda y, mu, phi: stats.invgauss.cdf(y, mu * phi, scale=1 / phi),
        lambda q, mu, phi: stats.invgauss.ppf(q, mu * phi, scale=1 / phi),
    ),
    "NegativeBinomial2": Family(
        pc.NegativeBinomial2,
        (1.8,),
        lambda mu, r: dist.NegativeBinomial(r, logits=nb2_logits(mu, r)),
        lambda mu, r: rng.negative_binomial(r, r / (r + mu)),
        lambda y, mu, r: special.betainc(r, y + 1, r / (r + mu)),
        lambda q, mu, r: stats.nbinom.ppf(q, r, r / (r + mu)),
    ),
    "ZeroInflatedPoisson": Family(
        lambda mu, gate: pc.ZeroInflatedPoisson(mu, gate=gate),
        (0.3,),
        lambda mu, gate: dist.ZeroInflatedPoisson(mu, gate=gate),
        lambda mu, gate: rng.poisson(mu * (rng.random(len(mu)) > gate)),
        lambda y, mu, gate: gate + (1 - gate) * special.pdtr(y, mu),
        lambda q, mu, gate: stats.poisson.ppf(np.maximum(q - gate, 0) / (1 - gate), mu),
    ),
    "ZeroInflatedNegativeBinomial2": Family(
        lambda mu, r, gate: pc.ZeroInflatedNegativeBinomial2(mu, r, gate=gate),
        (1.8, 0.3),
        lambda mu, r, gate: dist.ZeroInflatedNegativeBinomial(
            r, logits=nb2_logits(mu, r), gate=gate
        ),
        lambda mu, r, gate: rng.negative_binomial(r, r / (r + mu)) * (rng.random(len(mu)) > gate),
        lambda y, mu, r, gate: gate + (1 - gate) * special.betainc(r, y + 1, r / (r + mu)),
        lambda q, mu, r, gate: stats.nbinom.ppf(
            np.maximum(q - gate, 0) / (1 - gate), r, r / (r + mu)
        ),
    ),
}

_SUPERGLM = """
import sys, timeit, numpy as np
from superglm import tweedie_logpdf
y, mu, phi, p = np.fromfile(sys.argv[1]).reshape(4, -1)
print(np.median(timeit.repeat(lambda: tweedie_logpdf(y, mu, phi[0], p[0]), number=1, repeat=9)))
"""


def tweedie_peer(method, columns, shared):
    """The name and seconds of the fastest Tweedie peer, on columns y, mu, phi, p and for icdf u."""
    rows = len(columns["y"])
    if method in ("cdf", "icdf"):  # R has one power for all rows, and needs milliseconds for each
        call, some = ("ptweedie(y", 1000) if method == "cdf" else ("qtweedie(u", 50)
        few = {name: column[:some] for name, column in columns.items()}
        (seconds,) = in_r("tweedie", few, f"{call}, mu=mu, phi=phi, power=p[1])")
        return "R tweedie", seconds * rows / min(some, rows)
    if method == "log_prob" and shared:
        data = [columns[name] for name in ("y", "mu", "phi", "p")]
        (superglm,) = in_peer(PEER_PYTHON, _SUPERGLM, data)
        (r,) = in_r("tweedie", columns, "log(dtweedie(y, mu=mu, phi=phi[1], power=p[1]))")
        return ("superglm", superglm) if superglm < r else ("R tweedie", r)
    index = "[1]" if shared else ""
    shape = f"rho=log(phi{index}), theta=qlogis((p{index} - 1.001) / 0.998)"
    return "R mgcv", in_r(
        "mgcv", columns, f"ldTweedie(y, mu, {shape})", repeats=1 + 4 * (rows < 1e4)
    )[0]
