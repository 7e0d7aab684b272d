"""Simulated data, fits to it, and their predictive distributions written out with SciPy."""

import functools
import warnings

import numpy as np
import pandas as pd
from scipy import special, stats

from pyrocount import GLM, ConvergenceWarning
from pyrocount.families import FAMILIES as REGISTRY
from tests.glm.helpers import FAMILIES

__all__ = ["FAMILIES"]

COUNTS = [name for name, family in REGISTRY.items() if family.is_count]
AREAS = {"A": 0.0, "B": 0.4, "C": -0.5}


class ComPoisson:
    """P(y) ∝ λʸ/(y!)^ν on a grid of counts, with λ from Newton's method on the log mean."""

    def __init__(self, mean, nu):
        mean, nu = (x[..., None] for x in np.broadcast_arrays(mean, nu))
        self.k = np.arange(int(20 + (mean + 12 * np.sqrt(mean / nu)).max()))
        log_rate = np.log(mean) * np.where(mean > 1, nu, 1)
        for _ in range(8):
            self.masses = special.softmax(self.k * log_rate - nu * special.gammaln(self.k + 1), -1)
            first, second = (self.masses @ self.k[:, None] ** j for j in (1, 2))
            log_rate = log_rate + np.log(mean / first) * first / (second - first**2)

    def pmf(self, y):
        return (self.masses * (self.k == y[:, None])).sum(-1)

    def cdf(self, y):
        return (self.masses * (self.k <= y[:, None])).sum(-1)

    def ppf(self, q):
        return (self.masses.cumsum(-1) < q[:, None]).sum(-1)


def simulate(family, n, seed):
    rng = np.random.default_rng(seed)
    x, area, e = rng.normal(size=n), rng.choice(list(AREAS), n), rng.uniform(0.3, 2, n)
    mean = e * np.exp(1.2 + 0.5 * x + pd.Series(area).map(AREAS).to_numpy())
    if family == "nb1":
        y = rng.poisson(rng.gamma(mean / 1.5, 1.5))
    elif family == "compois":
        y = ComPoisson(mean, 2.0).ppf(rng.random(n))
    elif family == "hurdle_poisson":
        y = stats.poisson.isf(rng.random(n) * -np.expm1(-mean), mean) * (rng.random(n) > 0.3)
    elif family == "lognormal":
        y = mean * rng.lognormal(-0.1 / e, np.sqrt(0.2 / e))
    elif family in ("poisson", "nb2", "zip", "zinb"):
        y = rng.poisson(mean * (rng.gamma(2, 1 / 2, n) if family in ("nb2", "zinb") else 1))
        y *= rng.random(n) > (0.3 if family in ("zip", "zinb") else 0)
    elif family == "tweedie":  # power 1.5, dispersion 3 per unit of exposure
        phi = 3 / np.sqrt(e)
        y = rng.gamma(rng.poisson(2 * np.sqrt(mean) / phi), 0.5 * phi * np.sqrt(mean))
    elif family == "gamma":
        y = rng.gamma(e / 0.4, mean * 0.4 / e)
    else:
        assert family == "inverse_gaussian"
        y = rng.wald(mean, e**2 / 0.1)
    return pd.DataFrame({"y": y, "x": x, "area": area, "e": e})


def quick(model, method="nuts", **settings):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return model.fit(method, **{"chains": 2, "draws": 200, "progress": False, **settings})


@functools.cache
def fitted(family, n=1500, truth=None, method="nuts"):
    data = simulate(truth or family, n, seed=1)
    return data, quick(GLM("y ~ x + area", data, family=family, exposure="e"), method)


@functools.cache
def grouped():
    rng = np.random.default_rng(2)
    site, x = rng.integers(12, size=400), rng.normal(size=400)
    y = rng.poisson(np.exp(1 + 0.3 * x + rng.normal(0, 0.7, 12)[site]))
    data = pd.DataFrame({"y": y, "x": x, "site": [f"s{i}" for i in site]})
    return data, quick(GLM("y ~ x + (1|site)", data, family="poisson"), draws=500)


def pooled(fit, name):
    values = fit.idata.posterior[name].values
    return values.reshape(-1, *values.shape[2:])


class Oracle:
    """The distributions (draw, row) under a fit of ``fitted``."""

    def __init__(self, fit, data):
        self.family, e = fit.spec.family.name, data.e.to_numpy()
        X = np.column_stack([data.x, data.area == "B", data.area == "C"])
        self.rate = e * np.exp(pooled(fit, "intercept")[:, None] + pooled(fit, "coef") @ X.T)
        given = {name: pooled(fit, name)[:, None] for name in fit.spec.constants}
        self.gate, self.r = given.get("gate", 0.0), given.get("concentration")
        self.removed = np.exp(-self.rate) if self.family == "hurdle_poisson" else 0.0
        self.opened = (1 - self.gate) / (1 - self.removed)
        self.mean = self.opened * self.rate
        powers = {"gamma": 2, "lognormal": 2, "inverse_gaussian": 3}
        self.p = given.get("power", powers.get(self.family, 1))
        self.phi = given.get("dispersion", 1.0) * e ** (1 - self.p)

    @functools.cached_property
    def base(self):
        if self.family == "nb1":
            return stats.nbinom(self.rate / self.phi, 1 / (1 + self.phi))
        if self.family == "compois":
            return ComPoisson(self.rate, 1 / self.phi)
        if self.family == "lognormal":
            return stats.lognorm(np.sqrt(self.phi), scale=self.rate * np.exp(-self.phi / 2))
        if self.family == "gamma":
            return stats.gamma(1 / self.phi, scale=self.rate * self.phi)
        if self.family == "inverse_gaussian":
            return stats.invgauss(self.rate * self.phi, scale=1 / self.phi)
        if self.r is None:
            return stats.poisson(self.rate)
        return stats.nbinom(self.r, self.r / (self.r + self.rate))

    def _summands(self):
        """Tweedie: the mass at zero, and the weights and sums of 1 to 40 gamma summands."""
        p, j = self.p, np.arange(1, 41)[:, None, None]
        count = self.rate ** (2 - p) / (self.phi * (2 - p))
        sums = stats.gamma(j * (2 - p) / (p - 1), scale=self.phi * (p - 1) * self.rate ** (p - 1))
        return np.exp(-count), stats.poisson.pmf(j, count), sums

    def cdf(self, y):
        """Of the mixture over the draws."""
        if self.family == "tweedie":
            zero, weights, sums = self._summands()
            return (y >= 0) * (zero + (weights * sums.cdf(y)).sum(0)).mean(0)
        return (y >= 0) * (self.gate + self.opened * (self.base.cdf(y) - self.removed)).mean(0)

    def log_prob(self, y):
        if self.family == "tweedie":
            zero, weights, sums = self._summands()
            return np.log(np.where(y == 0, zero, (weights * sums.pdf(y + (y == 0))).sum(0)))
        if self.family not in COUNTS:
            return self.base.logpdf(y)
        mass = np.where((y == 0) & (self.removed > 0), 0.0, self.base.pmf(y))
        return np.log(self.gate * (y == 0) + self.opened * mass)


def log_mean_exp(x):
    return special.logsumexp(x, 0) - np.log(len(x))


def flat(draws):
    return draws.values.reshape(-1, *draws.shape[2:])
