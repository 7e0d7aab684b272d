"""What a user would write with NumPy, SciPy and Matplotlib, given the draws of one model.

It holds rows × draws, checks nothing, and simulates where pyrocount inverts or averages a cdf.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import gammaln, logsumexp, ndtri, xlogy

from pyrocount.inference.inference_data import dataset, from_datasets, to_datasets

TERMS = "x + z + area + (1|site)"
LEVELS = 0.05, 0.95


class Plain:
    """Arrays are (row, draw)."""

    def __init__(self, fit, data):
        self.posterior = posterior = to_datasets(fit.idata)["posterior"]
        self.draws = {k: x.values.reshape(-1, *x.shape[2:]).T.copy() for k, x in posterior.items()}
        self.areas = np.unique(data.area.to_numpy(str))
        self.sites = pd.Index(posterior.site_level.values)
        self.r, self.p = self.draws.get("concentration"), self.draws.get("power")
        self.data, self.y = data, data.y.to_numpy(float)[:, None]
        self.rng = np.random.default_rng(0)

    def thinned(self, count):
        other = object.__new__(Plain)
        vars(other).update(vars(self))
        other.draws = {k: x[..., :: x.shape[-1] // count].copy() for k, x in self.draws.items()}
        other.r, other.p = other.draws.get("concentration"), other.draws.get("power")
        return other

    def link(self, data):
        X = np.column_stack([data.x, data.z, data.area.to_numpy(str)[:, None] == self.areas[1:]])
        link = X @ self.draws["coef"]
        link += self.draws["intercept"]
        link += self.draws["site_effect"][self.sites.get_indexer(data.site)]
        link += np.log(data.e.to_numpy())[:, None]
        return link

    def mean(self, data):
        return np.exp(link := self.link(data), out=link)

    def dispersion(self, data):
        return self.draws["dispersion"] * data.e.to_numpy()[:, None] ** (1 - self.p)

    def compound(self, data, mean):
        """A Tweedie's mean number of gamma summands, and their shape and scale."""
        count = mean ** (2 - self.p) / (self.dispersion(data) * (2 - self.p))
        shape = (2 - self.p) / (self.p - 1)
        return count, shape, mean / (count * shape)

    def outcome(self, data, mean=None):
        mean = self.mean(data) if mean is None else mean
        if self.r is not None:
            return self.rng.negative_binomial(self.r, self.r / (self.r + mean))
        count, shape, scale = self.compound(data, mean)
        return self.rng.gamma(self.rng.poisson(count) * shape, scale)

    def log_likelihood(self, mean=None):
        mean, y, r = self.mean(self.data) if mean is None else mean, self.y, self.r
        if r is not None:
            constant = gammaln(y + r) - gammaln(r) + r * np.log(r) - gammaln(y + 1)
            return constant + y * np.log(mean) - (y + r) * np.log(r + mean)
        count, shape, scale = self.compound(self.data, mean)
        result, positive = -count, y[:, 0] > 0
        y, scale = y[positive], scale[positive]
        log_z = np.log(count[positive]) + shape * np.log(y / scale)
        series = sum(
            np.exp(j * log_z - (gammaln(j + 1) + gammaln(j * shape))) for j in range(1, 25)
        )
        result[positive] += np.log(series / y) - y / scale
        return result

    def inference_data(self):
        terms = dataset({"y": self.log_likelihood().T.reshape(4, -1, len(self.y))})
        return from_datasets({"posterior": self.posterior, "log_likelihood": terms})

    def predict(self, data):
        outcome = self.outcome(data, mean := self.mean(data))
        columns = mean.mean(1), *np.quantile(mean, LEVELS, 1), *np.quantile(outcome, LEVELS, 1)
        return pd.DataFrame(np.column_stack([*columns, (outcome == 0).mean(1)]), data.index)

    def totals(self, values):
        return (self.areas[:, None] == self.data.area.to_numpy(str)).astype(float) @ values

    def score(self):
        elpd = logsumexp(self.log_likelihood(mean := self.mean(self.data)), 1, b=1 / mean.shape[1])
        y, mean = self.y[:, 0], mean.mean(1)
        if self.r is not None:
            r = self.r.mean()
            half = xlogy(y, y / mean) - (y + r) * np.log((y + r) / (mean + r))
        else:
            a, b = 1 - self.p.mean(), 2 - self.p.mean()
            half = y**b / (a * b) - y * mean**a / a + mean**b / b
        return pd.Series([elpd.sum(), elpd.std(), 2 * half.mean(), y.sum() / mean.sum()])

    def residuals(self):
        outcome, uniform = self.outcome(self.data), self.rng.random(len(self.y))
        return ndtri((outcome < self.y).mean(1) + uniform * (outcome == self.y).mean(1))

    def check(self):
        outcome = self.outcome(self.data, mean := self.mean(self.data))
        if self.r is not None:
            variance = mean * (1 + mean / self.r)
        else:
            variance = self.dispersion(self.data) * mean**self.p
        statistics = [
            np.broadcast_arrays((y == 0).sum(0), ((y - mean) ** 2 / variance).mean(0), y.max(0))
            for y in (self.y, outcome)
        ]
        p_value = np.greater(*statistics).mean(1)
        return pd.DataFrame([*np.quantile(statistics[1], LEVELS, 1), p_value]).T

    def relativities(self):
        effects = np.vstack([self.draws["coef"][2:], self.draws["site_effect"]])
        ratios = np.exp(np.quantile(effects, (0.5, *LEVELS), 1))
        return pd.DataFrame(ratios.T, [*self.areas[1:], *self.sites])

    def frequencies(self, edges):
        bins, draws = np.searchsorted(edges, self.outcome(self.data)), len(self.draws["intercept"])
        cells = bins + (len(edges) + 1) * np.arange(draws)
        replicated = np.bincount(cells.ravel(), minlength=(len(edges) + 1) * draws)
        observed = np.bincount(np.searchsorted(edges, self.y[:, 0]), minlength=len(edges) + 1)
        return observed, replicated.reshape(draws, -1)

    def plot_ppc(self):
        edges = np.geomspace(0.5, 1.5 * self.y.max(), 300)
        observed, replicated = (1 - x.cumsum(-1) / len(self.y) for x in self.frequencies(edges))
        ax = band(edges, replicated.T[:-1])
        ax.step(edges, observed[:-1], label="Observed")
        ax.set_yscale("log")
        ax.legend()

    def plot_rootogram(self):
        observed, replicated = map(np.sqrt, self.frequencies(np.arange(20)))
        ax = band(np.arange(21), replicated.T)
        ax.bar(np.arange(21), observed, bottom=replicated.mean(0) - observed, label="Observed")
        ax.legend()

    def plot_effect(self):
        grid = np.linspace(self.data.x.min(), self.data.x.max(), 100)
        base = self.draws["intercept"] + self.data.z.median() * self.draws["coef"][1]
        band(grid, np.exp(base + grid[:, None] * self.draws["coef"][0]))

    def plot_residuals(self):
        normal, ax = ndtri((np.arange(len(self.y)) + 0.5) / len(self.y)), new_axes()
        ax.plot(normal, np.sort(self.residuals()), ".", normal, normal, label="Observed")
        ax.legend()

    def plot_lift(self):
        expected, e = self.mean(self.data).mean(1), self.data.e.to_numpy()
        order = np.argsort(expected / e)
        bins, ax = (9.999 * e[order].cumsum() / e.sum()).astype(int), new_axes()
        for label, total in (("Predicted", expected), ("Observed", self.y[:, 0])):
            ax.plot(np.bincount(bins, total[order]) / np.bincount(bins, e[order]), label=label)
        ax.legend()


def new_axes():
    ax = plt.subplots()[1]
    ax.set(title="Title", xlabel="x", ylabel="y")
    return ax


def band(x, values):
    ax = new_axes()
    ax.plot(x, values.mean(1))
    ax.fill_between(x, *np.quantile(values, LEVELS, 1))
    return ax
