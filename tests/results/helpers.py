"""Simulated data, fits to it, and their predictive distributions written out with SciPy."""

import functools
import warnings

import numpy as np
import pandas as pd
from scipy import special, stats

from pyrocount import GLM, ConvergenceWarning

COUNTS = ["poisson", "nb2", "zip", "zinb"]
FAMILIES = [*COUNTS, "tweedie", "gamma", "inverse_gaussian"]
AREAS = {"A": 0.0, "B": 0.4, "C": -0.5}


def simulate(family, n, seed):
    rng = np.random.default_rng(seed)
    x, area, e = rng.normal(size=n), rng.choice(list(AREAS), n), rng.uniform(0.3, 2, n)
    mean = e * np.exp(1.2 + 0.5 * x + pd.Series(area).map(AREAS).to_numpy())
    if family in COUNTS:
        y = rng.poisson(mean * (rng.gamma(2, 1 / 2, n) if family in ("nb2", "zinb") else 1))
        y *= rng.random(n) > (0.3 if family in ("zip", "zinb") else 0)
    elif family == "tweedie":  # power 1.5, dispersion 3 per unit of exposure
        phi = 3 / np.sqrt(e)
        y = rng.gamma(rng.poisson(2 * np.sqrt(mean) / phi), 0.5 * phi * np.sqrt(mean))
    elif family == "gamma":
        y = rng.gamma(e / 0.4, mean * 0.4 / e)
    else:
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
        self.mean = (1 - self.gate) * self.rate
        self.p = given.get("power", {"gamma": 2, "inverse_gaussian": 3}.get(self.family, 1))
        self.phi = given.get("dispersion", 1.0) * e ** (1 - self.p)

    def _base(self):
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
        return (y >= 0) * (self.gate + (1 - self.gate) * self._base().cdf(y)).mean(0)

    def log_prob(self, y):
        if self.family == "tweedie":
            zero, weights, sums = self._summands()
            return np.log(np.where(y == 0, zero, (weights * sums.pdf(y + (y == 0))).sum(0)))
        if self.family not in COUNTS:
            return self._base().logpdf(y)
        return np.log(self.gate * (y == 0) + (1 - self.gate) * self._base().pmf(y))


def log_mean_exp(x):
    return special.logsumexp(x, 0) - np.log(len(x))


def flat(draws):
    return draws.values.reshape(-1, *draws.shape[2:])
