"""Deviances and losses against scikit-learn, SciPy and mpmath."""

import math

import mpmath as mp
import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.metrics import mean_tweedie_deviance
from torch.testing import assert_close

import pyrocount as pc
from tests import oracles
from tests.oracles import doubles, error

POWERS = [-1.5, 0, 1, 1 + 1e-9, 1.3, 1.5, 2 - 1e-9, 2, 2 + 1e-9, 2.5, 3, 4]


@pytest.mark.parametrize("power", POWERS)
def test_tweedie_deviance_to_full_relative_precision(power, path):
    rng = np.random.default_rng(0)
    mu = 10 ** rng.uniform(-8, 8, 60)
    y = mu * np.exp(rng.normal(size=60) * 10 ** rng.uniform(-9, 1, 60))
    y[:3] *= -1 if power <= 0 else 0 if power < 2 else 1
    truth = doubles([oracles.tweedie_deviance(a, b, power) for a, b in zip(y, mu, strict=True)])
    slope = doubles(2 * (mu - y) * mu ** -float(power))
    for p in (power, doubles(power)):
        mean = doubles(mu, requires_grad=True)
        ours = pc.tweedie_deviance(doubles(y), mean, p)
        assert_close(ours, truth, rtol=1e-13, atol=0)
        assert_close(torch.autograd.grad(ours.sum(), mean)[0], slope, rtol=1e-10, atol=0)


@pytest.mark.parametrize("power", [-1.5, 0, 1, 1.3, 2, 2.5, 3])
def test_weighted_means_match_scikit_learn(power, path):
    y, mu, weights = np.random.default_rng(0).gamma(2, size=(3, 50))
    truth = mean_tweedie_deviance(y, mu, sample_weight=weights, power=power)
    for link, y_pred in {"identity": mu, "log": np.log(mu)}.items():
        ours = pc.TweedieLoss(power, link)(doubles(y_pred), doubles(y), weights=doubles(weights))
        assert ours.item() == pytest.approx(truth / 2 if power == 0 else truth, rel=1e-12)


@pytest.mark.parametrize("r", [1e-6, 2.5, 1e15])
def test_nb2_deviance(r, path):
    y, mu = [0, 0.5, 3, 1e6, 1e6], [2, 1e-9, 3.000001, 1, 1e6 + 1]
    with mp.workdps(70):
        pairs = [(mp.mpf(a), mp.mpf(b)) for a, b in zip(y, mu, strict=True)]
        truth = [
            (a * mp.log(a / b) if a else 0) - (a + r) * mp.log((a + r) / (b + r)) for a, b in pairs
        ]
    assert_close(
        pc.nb2_deviance(doubles(y), doubles(mu), r), 2 * doubles(truth), rtol=1e-13, atol=0
    )


def test_deviance_has_a_slope_in_the_power_through_one_and_two(path):
    for power in (1, 2):
        p = doubles(power, requires_grad=True)
        with mp.workdps(50):
            truth = mp.diff(lambda p: oracles.tweedie_deviance(3, 2, p), power, h=1e-10)
        assert error(torch.autograd.grad(pc.tweedie_deviance(3.0, 2.0, p), p)[0], truth) < 1e-13


@pytest.mark.parametrize(
    ("loss", "y_pred", "y", "value", "slope"),
    [
        (pc.TweedieLoss(1.5), 100, 1, 4 * math.exp(50), 2 * math.exp(50)),
        (pc.TweedieLoss(1.5), -100, 1, 4 * math.exp(50), -2 * math.exp(50)),
        (pc.PoissonDevianceLoss(), -30, 1, 29, -1),
        (pc.PoissonDevianceLoss(), -1e4, 1, 9999, -1),
        (pc.GammaLoss(), 1e4, 1, 19998, 2),
        (pc.InverseGaussianLoss("identity"), 2e-3, 1e-3, 250, 2.5e5),
        (pc.NegativeBinomialNLLLoss(log_input=True), 1e4, 0, 1e4, 1),
    ],
)
def test_extreme_predictions_keep_their_gradient(loss, y_pred, y, value, slope, path):
    y_pred = torch.tensor(float(y_pred), requires_grad=True)
    ours = loss(y_pred, torch.tensor(y))
    assert ours.item() == pytest.approx(value, rel=1e-6)
    assert torch.autograd.grad(ours, y_pred)[0].item() == pytest.approx(slope, rel=1e-6)


def minimise(closure, parameters):
    optimiser = torch.optim.LBFGS(
        parameters,
        max_iter=300,
        tolerance_change=1e-15,
        tolerance_grad=1e-10,
        line_search_fn="strong_wolfe",
    )

    def step():
        optimiser.zero_grad()
        loss = closure()
        loss.backward()
        return loss

    optimiser.step(step)


@pytest.mark.parametrize("loss", [pc.TweedieLoss(1.5), pc.TweedieNLLLoss(1.5)])
def test_tweedie_exposure_gives_the_pooled_mean(loss):
    b = doubles(0, requires_grad=True)
    minimise(lambda: loss(b.expand(2), doubles([0, 10]), exposure=doubles([1, 4])), [b])
    assert b.exp().item() == pytest.approx(2, rel=1e-7)


def test_poisson_exposure_equals_rates_with_weights():
    x, y, units = doubles([[1, 1.5, 2, 3], [0, 1, 2, 2], [1, 1, 2, 2]])
    for target, rows in [
        (y, {"exposure": units}),
        (y, {"offset": units.log()}),
        (y / units, {"weights": units}),
    ]:
        b = doubles([0, 0], requires_grad=True)
        minimise(lambda: pc.PoissonDevianceLoss()(b[0] + b[1] * x, target, **rows), [b])  # noqa: B023
        assert b.tolist() == pytest.approx([-1.0845508, 0.4114909], abs=1e-7)


@pytest.mark.parametrize(
    ("p", "oracle"),
    [(0, stats.norm(6, 1.5**0.5)), (2, stats.gamma(6)), (3, stats.invgauss(1 / 3, scale=18))],
)
def test_an_exposed_nll_is_that_of_a_sum_of_units(p, oracle):
    y = doubles([0.5, 4, 9])
    loss = pc.TweedieNLLLoss(p, 0.5, reduction="none")
    assert_close(loss(doubles(2).log().expand(3), y, exposure=3), doubles(-oracle.logpdf(y)))


def recover(loss, dist, start):
    """Fit by maximum likelihood. Tolerances below are about four standard errors."""
    y, b = dist.sample((40_000,)), doubles(start, requires_grad=True)
    loss.double()
    minimise(lambda: loss(b.expand(len(y), -1), y), [b, *loss.parameters()])
    return b.detach()


def test_training_recovers_the_power_and_dispersion():
    loss = pc.TweedieNLLLoss(learn_p=True, learn_dispersion=True)
    recover(loss, pc.Tweedie(doubles(3), 2.0, 1.3), [0])
    assert loss.p.item() == pytest.approx(1.3, abs=0.01)
    assert loss.dispersion.item() == pytest.approx(2, abs=0.05)


def test_training_recovers_theta_even_from_its_floor():
    loss = pc.NegativeBinomialNLLLoss(0.1001, learn_theta=True, min_theta=0.1, log_input=True)
    recover(loss, pc.NegativeBinomial2(doubles(5), 2.5), [0])
    assert loss.theta.item() == pytest.approx(2.5, abs=0.12)


def test_training_recovers_the_gate():
    b = recover(
        pc.ZeroInflatedPoissonNLLLoss(), pc.ZeroInflatedPoisson(doubles(3), gate=0.3), [0, 0]
    )
    assert b[1].sigmoid().item() == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize(
    "row", [(1e-12, 4e10, -1), (0, 2, -1), (1e-12, 1e4, 1.2), (1e-300, 1e20, 1.01)]
)
def test_a_target_far_below_the_mean(row, path):
    y, (_, mu, p) = doubles(row[0], requires_grad=True), row
    value = pc.tweedie_deviance(y, mu, p)
    assert error(value, oracles.tweedie_deviance(*row)) < 1e-13
    assert (
        error(torch.autograd.grad(value, y)[0], 2 * (row[0] ** (1 - p) - mu ** (1 - p)) / (1 - p))
        < 1e-10
    )


def test_a_column_of_means_is_matched_element_by_element():
    assert pc.poisson_deviance(torch.zeros(2), torch.tensor([[1.0], [2.0]])).tolist() == [2, 4]


def test_the_slope_at_a_zero_mean_is_the_poissons_for_a_tensor_power_of_one(path):
    mean = torch.zeros(1, requires_grad=True)
    pc.tweedie_deviance(torch.zeros(1), mean, torch.ones(1)).backward()
    assert mean.grad == 2


def test_a_learned_power_runs_on_the_meta_device():
    y = torch.empty(3, device="meta")
    assert pc.TweedieNLLLoss(learn_p=True, reduction="none").to("meta")(y, y).shape == (3,)
