"""Quantiles, the CRPS, modes, entropies and divergences."""

import numpy as np
import pytest
import torch
from scipy import integrate, special, stats
from torch.distributions import kl_divergence
from torch.testing import assert_close

import pyrocount as pc
from tests.distributions.cases import CASES, every_case, over
from tests.oracles import doubles

pytestmark = pytest.mark.usefixtures("torch_ops")


def test_quantiles_have_a_new_leading_dimension():
    mean, qs = torch.tensor([1.0, 30.0]), [0.1, 0.5, 1 - 1e-9]
    expected = torch.tensor(stats.poisson.ppf(np.c_[qs], mean)).float()
    assert_close(pc.Poisson(mean).quantiles(qs), expected)
    with pytest.raises(ValueError, match="qs must be a sequence"):
        pc.Poisson(mean).quantiles(0.5)


@pytest.mark.parametrize(("mean", "r", "gate"), [(3, 2, 0), (1000, 0.2, 0), (5000, 900, 0.4)])
def test_the_crps_of_counts_is_their_sum(mean, r, gate):
    k, y = np.arange(300_000)[:, None], np.array([0, 2, mean])
    cdf = gate + (1 - gate) * stats.nbinom.cdf(k, r, r / (r + mean))
    ours = pc.ZeroInflatedNegativeBinomial2(doubles(mean), r, gate=gate).crps(doubles(y))
    assert_close(ours, doubles(((cdf - (k >= y)) ** 2).sum(0)), rtol=1e-7, atol=0)


@pytest.mark.parametrize("shape", [0.1, 50])
def test_the_crps_of_the_gamma_and_its_slopes(shape):
    """Scheuerer and Möller's closed form, with mean 2."""

    def truth(mean, phi, y):
        a, scale = 1 / phi, mean * phi
        below, biased = (stats.gamma.cdf(y, x, scale=scale) for x in (a, a + 1))
        return y * (2 * below - 1) - mean * (2 * biased - 1) - scale / special.beta(0.5, a)

    at = doubles([2, 1 / shape, 1.7], requires_grad=True)
    value, x = pc.Tweedie(at[0], at[1], 2).crps(at[2]), at.detach().numpy()
    assert value.item() == pytest.approx(truth(*x), rel=1e-7)
    slopes = [(truth(*x + step) - truth(*x - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
    assert_close(torch.autograd.grad(value, at)[0], doubles(slopes), rtol=1e-5, atol=1e-7)


@over("normal", "poisson", "inverse_gaussian")
def test_the_crps_of_a_censored_distribution_is_its_integral(case):
    def square(t):
        return (case.oracle.cdf(t) - (t >= 3.5)) ** 2

    truth = integrate.quad(square, 2, 6, points=np.arange(2.5, 6, 0.5))[0]
    ours = pc.Censored(case.make(*case.tensors()), 2.0, 6.0).crps(3.5)
    assert ours.item() == pytest.approx(truth, rel=1e-8)


@every_case
def test_the_mode(case):
    grid = np.arange(0, 30, case.step or 1e-3)
    with np.errstate(divide="ignore"):
        density = case.log_prob(doubles(grid))
    mode = case.make(*case.tensors()).mode
    if case is CASES["tweedie"]:
        assert mode == 0
    else:
        assert case.log_prob(mode[None]).item() == pytest.approx(density.max().item(), abs=1e-6)


def test_the_modes_of_wrappers():
    assert pc.Hurdle(pc.Poisson(doubles([0.1, 4.5])), gate=0.1).mode.tolist() == [1, 4]
    with pytest.raises(NotImplementedError, match="no closed form"):
        _ = pc.Censored(pc.Poisson(1.0), upper=3).mode


@over("normal", "gamma")
def test_entropy(case):
    assert case.make().entropy().item() == pytest.approx(case.oracle.entropy(), rel=1e-6)


@pytest.mark.parametrize(
    ("p", "q"),
    [
        (pc.Poisson(3.0), pc.Poisson(log_rate=0.0)),
        (pc.NegativeBinomial2(3.0, 2.0), pc.NegativeBinomial2(1.0, 2.0)),
        *[(pc.Tweedie(3.0, 0.5, power), pc.Tweedie(2.0, 0.8, power)) for power in (0, 2, 3)],
        (pc.Tweedie(3.0, 0.5, 1.5), pc.Tweedie(2.0, 0.5, 1.5)),
    ],
)
def test_a_divergence_is_its_sum_or_integral(p, q):
    if p.support.is_discrete:
        y, widths = torch.arange(200.0).double(), 1
    elif p.power == 0:
        y, widths = torch.arange(-10, 15, 0.25).double(), 0.25
    else:
        y = torch.arange(-20, 7, 0.125).double().exp()
        y, widths = torch.cat([y, y[:1] * (p.power > 1.5)]), torch.cat([y / 8, doubles([1])])
        y, widths = (y, widths) if p.power == 1.5 else (y[:-1], widths[:-1])
    truth = (widths * p.log_prob(y).exp() * (p.log_prob(y) - q.log_prob(y))).sum()
    assert kl_divergence(p, q).item() == pytest.approx(truth.item(), rel=1e-5)


def test_no_closed_form_is_refused():
    with pytest.raises(NotImplementedError, match="concentration is shared"):
        kl_divergence(pc.NegativeBinomial2(3.0, 2.0), pc.NegativeBinomial2(3.0, 1.0))
