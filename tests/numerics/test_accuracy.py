"""Values and derivatives against mpmath, on inputs spread over the whole range."""

import functools

import mpmath as mp
import numpy as np
import pytest
import torch

import pyrocount as pc
from pyrocount.kernels.bridge import evaluate
from pyrocount.numerics import tweedie_series
from tests import oracles
from tests.oracles import doubles, error


def spread(rng, low, high, n):
    return 10.0 ** rng.uniform(low, high, n)


def count_rows(rng, n):
    mu, r = spread(rng, -8, 10, n), spread(rng, -6, 17, n)
    near = np.abs(mu + rng.normal(size=n) * np.sqrt(mu + mu**2 / r))
    y = np.choose(rng.integers(4, size=n), [0 * mu, rng.integers(12, size=n), near, mu[::-1]])
    return np.round(y), mu, r, rng.normal(size=n) * spread(rng, -1, 1.7, n)


def tweedie_rows(rng, n=90):
    end = spread(rng, -4, -1, n)
    p = np.choose(rng.integers(4, size=n), [1 + end, 2 - end, *rng.uniform(1.01, 1.99, (2, n))])
    mu, rate = (
        spread(rng, -4, 7, n),
        np.where(rng.random(n) < 0.7, *spread(rng, -3, [[3], [15]], (2, n))),
    )
    z = rng.normal(size=n) * np.minimum(2 / np.sqrt(rate * (2 - p)), 2)
    return mu * np.exp(z) * (rng.random(n) > 0.1), mu, mu ** (2 - p) / (rate * (2 - p)), p


def zip_(mu, logit):
    return pc.ZeroInflatedPoisson(mu, gate_logits=logit)


def zinb(mu, r, logit):
    return pc.ZeroInflatedNegativeBinomial2(mu, r, gate_logits=logit)


FAMILIES = {  # the distribution, its oracle, and which slopes are taken in the logarithm
    "nb2": (pc.NegativeBinomial2, oracles.nb2, (True, True)),
    "zip": (zip_, oracles.zip_, (True, False)),
    "zinb": (zinb, oracles.zinb, (True, True, False)),
    "tweedie": (pc.Tweedie, oracles.tweedie, (True, True, False)),
}


@functools.cache
def table(name):
    rng = np.random.default_rng(1)
    y, mu, r, logit = count_rows(rng, 300)
    columns = {"nb2": (y, mu, r), "zip": (y, mu, logit), "zinb": (y, mu, r, logit)}
    rows = np.array(columns.get(name) or tweedie_rows(rng), np.float32).astype(float)
    _, oracle, logarithmic = FAMILIES[name]
    return rows, np.array([oracles.with_slopes(oracle, row, logarithmic) for row in rows.T]).T


def errors(name, dtype, rows=slice(None)):
    (make, _, logarithmic), (inputs, truth) = FAMILIES[name], table(name)
    y, *parameters = (doubles(x[rows], dtype=dtype) for x in inputs)
    value = make(*[x.requires_grad_() for x in parameters]).log_prob(y)
    slopes = torch.autograd.grad(value.sum(), parameters)
    pairs = zip(slopes, parameters, logarithmic, strict=True)
    ours = torch.stack([value, *[slope * x if is_log else slope for slope, x, is_log in pairs]])
    assert value.dtype == dtype
    found = error(ours, truth[:, rows])
    return found[0], found[1:].max(0)


def float64_tolerances(name):
    if name != "tweedie":
        return 1e-12, 1e-10
    p = table(name)[0][3]
    middle = (p >= 1.01) & (p <= 1.99)
    ends = 1e-12 + 1e-14 / (p - 1), 1e-11 / np.minimum(p - 1, 2 - p)
    return np.where(middle, 1e-12, ends[0]), np.where(middle, 1e-10, ends[1])


@pytest.mark.parametrize("name", FAMILIES)
def test_float64(name, path):
    for found, tolerance in zip(errors(name, torch.float64), float64_tolerances(name), strict=True):
        assert (found <= tolerance).all()


@pytest.mark.parametrize("name", FAMILIES)
def test_float32(name, path):
    value, slopes = errors(name, torch.float32)
    assert value.max() <= 1e-6
    assert slopes.max() <= 1e-5


def test_tweedie_with_one_power_for_all_rows():
    found = np.array([errors("tweedie", torch.float64, i) for i in range(90)]).T
    assert (found <= float64_tolerances("tweedie")).all()


@pytest.mark.parametrize("name", FAMILIES)
def test_without_float64(name, pure_float32):
    y, mu, *rest = table(name)[0]
    ordinary = (y <= 1e8) & (mu >= 1e-6) & (mu <= 1e8)
    if name == "tweedie":
        ordinary &= (rest[0] >= 1e-5) & (rest[0] <= 1e4) & (abs(rest[1] - 1.5) <= 0.49)
    value, slopes = errors(name, torch.float32, ordinary)
    assert value.max() <= 1e-5
    assert slopes.max() <= 1e-3


@pytest.mark.parametrize("phi", [1e-30, 1e-12, 1e-3, 1.0, 1e6, 1e80])
def test_tweedie_equals_the_bessel_form_at_three_halves(phi, path):
    with mp.workdps(80):
        rate = 2 * mp.sqrt(3) / phi
        truth = mp.log(rate / 3 * mp.besseli(1, 2 * rate)) - 2 * rate
    assert error(pc.Tweedie(3.0, phi, 1.5).log_prob(doubles(3)), truth) <= 1e-14


@pytest.mark.parametrize(
    "row", [(0, 2, 1, 1.3), (3, 2, 1, 1.02), (3, 2, 0.5, 1.97), (9, 8, 1e-6, 1.5)]
)
def test_tweedie_second_derivatives(row, path):
    y, *start = row
    ours = torch.autograd.functional.hessian(lambda x: pc.Tweedie(*x).log_prob(y), doubles(start))
    with mp.workdps(30):
        for i, j in zip(*np.triu_indices(3), strict=True):
            orders = [int(i == k) + int(j == k) for k in range(3)]
            truth = mp.diff(functools.partial(oracles.tweedie, y), start, orders)
            assert error(ours[i, j], truth) <= 1e-8


def plain_sum(rate, log_rate, p):
    return tweedie_series.by_window(rate, log_rate, p)


def quickest(rate, log_rate, p):
    return tweedie_series.log_correction(rate, log_rate, p)


@pytest.mark.parametrize("p", [1.01, 1.03, 1.1, 1.17, 1.3, 1.5, 1.67, 1.8, 1.9, 1.99])
def test_shortcuts_equal_the_plain_sum(p):
    found = []
    for method in (plain_sum, quickest):
        log_rate = torch.linspace(-30, 12, 5000, dtype=torch.float64, requires_grad=True)
        power = doubles(p).expand(5000).requires_grad_()
        value = evaluate(method, log_rate.exp(), log_rate, power)
        found.append([value, *torch.autograd.grad(value.sum(), [log_rate, power])])
    for plain, quick, tolerance in zip(*found, [5e-13, 5e-11, 5e-11], strict=True):
        assert error(quick, plain.detach()).max() <= tolerance


@pytest.mark.parametrize("p", [1.02, 1.1, 1.3, 1.6, 1.95])
def test_no_jump_where_the_tweedie_method_switches(p, path):
    rates = [48, 48 * (p - 1), 2.89 / (p - 1), 2.25 / (p - 1), 10 / (2 - p), 2500 * (p - 1) ** 2]
    rates = doubles([*rates, 8, np.exp(-175), 1e32])[:, None] * doubles([1 - 1e-14, 1 + 1e-14])
    log_phi, power = -(rates * (2 - p)).log(), doubles(p).expand(rates.shape)
    inputs = [log_phi.requires_grad_(), power.requires_grad_()]
    value = pc.Tweedie(1.0, log_phi.exp(), power).log_prob(1.0)
    for x in (value, *torch.autograd.grad(value.sum(), inputs)):
        assert error(x[:, 0], x[:, 1].detach().cpu()).max() <= 1e-10


def test_the_torch_series_in_chunks(monkeypatch):
    monkeypatch.setattr("pyrocount.kernels.ops._WINDOW_ELEMENTS", 128 * 32)
    monkeypatch.setattr("pyrocount.kernels.bridge.COMPILED_DEVICES", set())
    found = errors("tweedie", torch.float64)
    assert (np.array(found) <= float64_tolerances("tweedie")).all()
