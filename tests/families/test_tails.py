"""Log densities and log tails, and their slopes in every parameter, far into both tails."""

import functools

import mpmath as mp
import numpy as np
import pytest
import torch

from pyrocount.distributions.rows import RowDistribution
from pyrocount.families import BASES, named
from tests.families import textbook
from tests.oracles import doubles, error

ROWS = {  # y, the mean and the parameters. Each has tails of e⁻³⁰⁰⁰ or less.
    "poisson": [(16, 0.4), (600, 1), (3, 4000), (0, 1e-12), (2, 1e-12), (1000, 990), (300, 5000)],
    "nb2": [
        *[(25, 2, 5), (3000, 2, 5), (2, 9000, 2000), (0, 1e-12, 2), (3, 1e-12, 2), (4, 9, 2)],
        *[(3, 20, 1e-8), (50, 20, 0.003), (520, 500, 700), (7, 4, 1e12)],
    ],
    "nb1": [(5, 3, 1), (5000, 3, 1), (1, 9000, 2), (3, 1e-12, 100), (0, 1e-12, 2), (4, 3, 1e-9)],
    "compois": [
        *[(2, 3, 0.5), (400, 3, 0.5), (0, 1e-12, 2), (2, 1e-12, 0.3), (4, 1.3, 5), (3, 3.4, 0.02)],
        *[(0, 2000, 0.6), (310, 300, 2), (50, 12, 300), (5, 150, 20)],
    ],
    "tweedie": [
        *[(5000, 300, 300, 1.6), (4e6, 300, 300, 1.6), (1e-20, 5, 2, 1.5), (4, 5, 2, 1.5)],
        *[(1, 2e6, 0.9, 1.5), (0, 5, 2, 1.5), (3, 1e-12, 2, 1.3), (2.5, 3, 1, 1.01)],
        *[(9, 3, 2, 1.99), (1e-3, 3, 2, 1.95), (215, 200, 0.3, 1.3), (150, 200, 0.3, 1.3)],
        (900, 1, 0.1, 1.4),
    ],
    "gamma": [
        (2, 3, 0.5),
        (5000, 3, 0.5),
        (1e-30, 3, 0.02),
        (1, 1, 1e7),
        (1.02, 1, 1e-3),
        (4, 3, 1),
    ],
    "inverse_gaussian": [(2, 3, 0.5), (3e4, 3, 0.5), (3e-4, 3, 0.5), (3, 3, 1), (9, 1, 1e4)],
    "lognormal": [(2, 3, 0.5), (1e25, 3, 0.5), (1e-25, 3, 0.5)],
    "hurdle_poisson": [(1, 1e-12, 0.3), (2, 1e-12, 0.3), (0, 3, 1e-20)],
    "hurdle_nb1": [(1, 1e-12, 9, 0.3), (4, 1e-12, 9, 0.3)],
    "hurdle_tweedie": [(1e-30, 5, 2, 1.5, 1e-40), (2, 1e-12, 2, 1.5, 0.3)],
}
METHODS = {"log_prob": "density", "log_cdf": "cdf", "log_sf": "sf"}


@functools.cache
def truth(name, row):
    """For each method, its value and its slope in each parameter on the link scale."""
    law, (y, *values) = textbook.look_up(name)[0], row

    def at(*values):
        one = law(*values)
        return np.array([mp.log(getattr(one, method)(mp.mpf(y))) for method in METHODS.values()])

    with mp.workdps({"tweedie": 36, "compois": 50}.get(name, 90)):
        values, step = list(map(mp.mpf, values)), mp.mpf(10) ** -15
        found = [at(*values)]
        for i, parameter in enumerate(named(name).all_parameters.values()):
            x, moved = values[i], list(values)
            moved[i] += step * {"log": x, "logit": x * (1 - x), "identity": 1}[parameter.link.name]
            found.append((at(*moved) - found[0]) / step)
    return np.array(found, dtype=float).T


def check(name, rows=None):
    rows = rows or ROWS[name]
    family, (y, *values) = named(name), doubles(rows).T
    pairs = zip(family.all_parameters.items(), values, strict=True)
    linear = {key: parameter.link(x).clone().requires_grad_() for (key, parameter), x in pairs}
    expected = np.array([truth(name, row) for row in rows])
    for i, method in enumerate(METHODS):
        value = getattr(RowDistribution(family, linear), method)(y)
        slopes = torch.stack(torch.autograd.grad(value.sum(), list(linear.values())), 1)
        np.testing.assert_array_less(error(value, expected[:, i, 0]), 1e-11, method)
        np.testing.assert_array_less(error(slopes, expected[:, i, 1:]), 1e-8, method)


@pytest.mark.parametrize("name", sorted({*ROWS, *[family.name for family in BASES]}))
def test_as_torch_ops(name, torch_ops):
    check(name)


@pytest.mark.parametrize("name", ["nb2", "compois", "tweedie"])
def test_compiled(name):
    check(name)


def test_the_tweedie_with_one_power_for_all_rows():
    for row in ROWS["tweedie"]:
        check("tweedie", [row])


def test_against_r():
    nb2 = RowDistribution(
        named("nb2"), {"mean": doubles(2).log(), "concentration": doubles(5).log()}
    )
    assert nb2.log_sf(25).item() == pytest.approx(-23.63921, abs=1e-5)
