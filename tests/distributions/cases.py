"""The table that the generic tests run over: one row for each family and parametrisation."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pytest
import torch
from scipy import special, stats

import pyrocount as pc


@dataclass
class Inflated:
    count: object
    gate: float

    def logpmf(self, y):
        return np.log(self.gate * (y == 0) + (1 - self.gate) * self.count.pmf(y))

    def cdf(self, y):
        return self.gate * (y >= 0) + (1 - self.gate) * self.count.cdf(y)


@dataclass
class ScaledPoisson:
    mean: float
    step: float

    def logpmf(self, y):
        return stats.poisson.logpmf(y / self.step, self.mean / self.step)

    def cdf(self, y):
        return stats.poisson.cdf(y / self.step, self.mean / self.step)


@dataclass
class ThreeHalves:
    """At p = 1.5 the Tweedie is a non-central χ² with no degrees of freedom."""

    mean: float
    dispersion: float

    def logpdf(self, y):
        rate, v = 2 * self.mean**0.5 / self.dispersion, np.where(y > 0, y, 1) / self.mean
        bessel = rate / (self.mean * np.sqrt(v)) * special.ive(1, 2 * rate * np.sqrt(v))
        return np.where(y > 0, np.log(bessel) - rate * (1 - np.sqrt(v)) ** 2, -rate)

    def cdf(self, y):
        rate = 2 * self.mean**0.5 / self.dispersion
        return np.where(y < 0, 0, stats.ncx2.sf(2 * rate, 2, 2 * rate * abs(y) / self.mean))


@dataclass
class Case:
    family: Callable
    parameters: dict
    oracle: object
    fixed: dict = field(default_factory=dict)
    step: float | None = 1.0  # between the points of a discrete support
    outcomes: tuple = (0, 1, 2, 7, 30)

    def make(self, *values, **options):
        given = dict(zip(self.parameters, values, strict=True)) if values else self.parameters
        return self.family(**given, **self.fixed, **options)

    def tensors(self, shape=(), dtype=torch.float64, grad=False):
        return [
            torch.full(shape, x, dtype=dtype, requires_grad=grad) for x in self.parameters.values()
        ]

    def y(self, dtype=torch.float64):
        return torch.tensor(self.outcomes, dtype=dtype)

    def log_prob(self, y):
        oracle = self.oracle.logpmf if self.step else self.oracle.logpdf
        return torch.tensor(oracle(y.cpu().double().numpy()), dtype=y.dtype)


NB2, ZINB = pc.NegativeBinomial2, pc.ZeroInflatedNegativeBinomial2
NBINOM, AMOUNTS = stats.nbinom(2.5, 2.5 / 6.5), (0.25, 1, 2.5, 7, 30)
BOTH = {"mean": 4.0, "dispersion": 0.5}
CASES = {
    "nb2": Case(NB2, {"mean": 4.0, "concentration": 2.5}, NBINOM),
    "zip": Case(
        pc.ZeroInflatedPoisson, {"rate": 4.0, "gate": 0.25}, Inflated(stats.poisson(4), 0.25)
    ),
    "zinb": Case(
        ZINB,
        {"log_rate": np.log(4), "concentration": 2.5, "gate_logits": -np.log(3)},
        Inflated(NBINOM, 0.25),
    ),
    "tweedie": Case(
        pc.Tweedie,
        {"log_mean": np.log(4), "dispersion": 3.0, "power": 1.5},
        ThreeHalves(4, 3),
        step=None,
        outcomes=(0, *AMOUNTS[1:]),
    ),
    "normal": Case(pc.Tweedie, BOTH, stats.norm(4, 0.5**0.5), {"power": 0}, None, (-1, 0, 3, 4, 6)),
    "poisson": Case(
        pc.Tweedie,
        {"mean": 4.0},
        ScaledPoisson(4, 0.5),
        {"dispersion": 0.5, "power": 1},
        0.5,
        (0, 0.5, 2, 7, 30),
    ),
    "gamma": Case(pc.Tweedie, BOTH, stats.gamma(2, scale=2), {"power": 2}, None, AMOUNTS),
    "inverse_gaussian": Case(
        pc.Tweedie, BOTH, stats.invgauss(2, scale=2), {"power": 3}, None, AMOUNTS
    ),
}


def over(*names):
    return pytest.mark.parametrize("case", [CASES[name] for name in names], ids=names)


every_case = over(*CASES)
main_cases = over("nb2", "zip", "zinb", "tweedie")
