"""Laws that hold for all parameters, and the samplers. A fit test's false-alarm rate is 1e-4."""

import math

import mpmath as mp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch.testing import assert_close

import pyrocount as pc
from tests import oracles
from tests.distributions.cases import every_case, over
from tests.oracles import doubles

ALPHA = 1e-4


def logarithmic(low, high):
    return st.floats(math.log(low), math.log(high)).map(math.exp)


def check_moments(dist, y, mass):
    assert mass.sum().item() == pytest.approx(1, abs=1e-10)
    assert (mass @ y).item() == pytest.approx(dist.mean.item(), rel=1e-9)
    assert (mass @ (y - dist.mean) ** 2).item() == pytest.approx(dist.variance.item(), rel=1e-9)


@given(logarithmic(1e-3, 50), logarithmic(0.3, 1e12), st.floats(0, 0.99))
def test_count_masses_sum_to_the_moments_and_the_cdf(mu, r, gate):
    y, mu = torch.arange(8000, dtype=torch.float64), doubles(mu)
    for dist in (
        pc.NegativeBinomial2(mu, r),
        pc.ZeroInflatedPoisson(mu, gate=gate),
        pc.ZeroInflatedNegativeBinomial2(mu, r, gate=gate),
    ):
        check_moments(dist, y, dist.log_prob(y).exp())
        assert_close(dist.cdf(y), dist.log_prob(y).exp().cumsum(0), rtol=0, atol=1e-13)


@given(logarithmic(1e-3, 1e3), logarithmic(0.01, 20), st.floats(1.05, 1.85))
def test_tweedie_integrates_to_its_moments(mu, xi, p):
    dist, step = pc.Tweedie(doubles(mu), xi * mu ** (2 - p), p), 1 / 64
    y = mu * torch.arange(-200, 10, step, dtype=torch.float64).exp()
    mass = torch.cat([dist.log_prob(doubles([0])).exp(), dist.log_prob(y).exp() * y * step])
    check_moments(dist, torch.cat([doubles([0]), y]), mass)


@over("normal", "poisson", "gamma", "inverse_gaussian")
def test_classical_moments(case):
    dist = case.make()
    assert dist.mean == 4
    assert dist.variance == (2 if case.step else pytest.approx(case.oracle.var()))


@given(
    logarithmic(1e-3, 1e3), logarithmic(1e-3, 1e3), st.floats(1.01, 1.99), logarithmic(1e-20, 1e20)
)
def test_tweedie_scaling_law(mu, phi, p, c):
    y = doubles([0, 0.3, 1, 4]) * mu
    scaled = pc.Tweedie(c * mu, c ** (2 - p) * phi, p).log_prob(c * y) + (y > 0) * doubles(c).log()
    assert_close(scaled, pc.Tweedie(mu, phi, p).log_prob(y), rtol=1e-10, atol=1e-10)


def discrete_fit(draws, cdf):
    edges = np.unique(np.quantile(draws, np.linspace(0.02, 0.98, 25), method="lower"))
    expected = np.diff(cdf(edges), prepend=0, append=1) * len(draws)
    observed = np.bincount(np.searchsorted(edges, draws), minlength=len(expected))
    return stats.chisquare(observed, expected).pvalue


def mixed_fit(draws, cdf):
    """The share of zeros, and then the positives on their own."""
    atom = float(cdf(np.zeros(1))[0]) if draws.min() >= 0 else 0.0
    zeros = stats.binomtest(int((draws == 0).sum()), len(draws), atom).pvalue
    return min(zeros, stats.kstest((cdf(draws[draws != 0]) - atom) / (1 - atom), "uniform").pvalue)


@every_case
def test_draws_fit_the_oracle_and_follow_the_seed(case, path):
    dist = case.make(*case.tensors())
    draws = torch.cat([dist.sample((1000,)) for _ in range(40)]).cpu()
    assert (discrete_fit if case.step else mixed_fit)(draws.numpy(), case.oracle.cdf) > ALPHA
    torch.manual_seed(0)
    assert torch.equal(dist.sample((1000,)).cpu(), draws[:1000])
    assert not torch.equal(dist.sample((1000,)).cpu(), draws[:1000])


@pytest.mark.parametrize("rate", [1e-3, 0.7, 9, 39.99, 40, 55, 3e3, 1e7])
def test_poisson_draws_fit_far_into_both_tails(rate):
    draws, truth = pc.Tweedie(doubles(rate), 1.0, 1).sample((2_000_000,)), stats.poisson(rate)
    edges = np.unique(truth.ppf(stats.norm.cdf(np.linspace(-4.2, 4.2, 60))))
    expected = np.diff(truth.cdf(edges), prepend=0, append=1) * len(draws)
    observed = np.bincount(np.searchsorted(edges, draws.numpy()), minlength=len(expected))
    assert stats.chisquare(observed, expected).pvalue > ALPHA


@pytest.mark.parametrize("shape", [0.05, 0.999, 1, 2.5, 1e3, 1e18])
def test_gamma_draws_fit_far_into_both_tails(shape):
    draws = pc.Tweedie(doubles(1), 1 / shape, 2).sample((2_000_000,))
    truth = stats.gamma(shape, scale=1 / shape) if shape < 1e9 else stats.norm(1, shape**-0.5)
    levels = stats.norm.cdf(np.linspace(-4.2, 4.2, 60))
    observed = np.bincount(np.searchsorted(truth.ppf(levels), draws.numpy()), minlength=61)
    assert stats.chisquare(observed, np.diff(levels, prepend=0, append=1) * 2e6).pvalue > ALPHA


def test_draws_are_independent_across_rows_and_calls_and_of_the_thread_count():
    dist, threads = pc.Tweedie(doubles(0), 1.0, 0), torch.get_num_threads()
    draws = torch.stack([dist.sample((20_000,)) for _ in range(20)])
    cells = (draws.sigmoid() * 4).long()
    pairs = [(cells[:, :-lag:2], cells[:, lag::2]) for lag in (1, 33, 4097)]
    for a, b in [*pairs, (cells[::2], cells[1::2])]:
        table = torch.bincount((4 * a + b).flatten()).view(4, 4)
        assert stats.chi2_contingency(table).pvalue > ALPHA
    assert len(draws.unique()) == draws.numel()
    torch.manual_seed(0)
    torch.set_num_threads(3)
    again = dist.sample((20_000,))
    torch.set_num_threads(threads)
    assert torch.equal(again, draws[0])


@every_case
def test_draws_from_a_generator_leave_the_global_seed_alone(case, path):
    dist, state = case.make(*case.tensors()), torch.get_rng_state()
    draws = dist.sample((20_000,), rng=np.random.default_rng(0)).cpu()
    assert (discrete_fit if case.step else mixed_fit)(draws.numpy(), case.oracle.cdf) > ALPHA
    assert dist.sample(rng=np.random.default_rng(0)).shape == ()
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    "row", [(300, 300, 1.6), (200, 0.5, 1.3), (3, 1, 1.01), (1, 20, 1.95), (5, 1e-20, 1.4)]
)
def test_tweedie_draws_fit_the_cdf(row):
    dist = pc.Tweedie(*doubles(row))
    assert mixed_fit(dist.sample((10_000,)).numpy(), lambda y: dist.cdf(y).numpy()) > ALPHA


@pytest.mark.parametrize("rate", [5e8, 1e14, 1e22])
def test_huge_counts_are_drawn_with_the_right_spread(rate, path):
    draws = pc.NegativeBinomial2(doubles(rate), math.inf).sample((20_000,)).cpu()
    assert stats.kstest((draws - rate) / rate**0.5, "norm").pvalue > ALPHA


def test_a_positive_draw_never_underflows_to_the_mass_at_zero():
    dist = pc.Tweedie(1.0, 1000.0, 1.999)
    zeros = int((dist.sample((20_000,)) == 0).sum())
    assert stats.binomtest(zeros, 20_000, math.exp(-1)).pvalue > ALPHA


@pytest.mark.parametrize("p", [1.005, 1.08, 1.09, 1.49, 1.58, 1.7, 1.99])
@pytest.mark.parametrize("rate", [0.05, 6, 47, 49, 250])
def test_tweedie_cdf_against_mpmath(p, rate):
    phi = 2 ** (2 - p) / (rate * (2 - p))
    y = 2 * np.exp(np.array([-4, -0.01, 0.1, 3]) * min(1, (rate * (2 - p)) ** -0.5))
    truth = [float(oracles.tweedie_cdf(x, 2, phi, p)) for x in y]
    np.testing.assert_allclose(pc.Tweedie(2.0, phi, p).cdf(doubles(y)), truth, rtol=0, atol=1e-12)


@pytest.mark.parametrize("rate", [1e2, 1e4, 1e6, 1e8, 1e10])
def test_tweedie_cdf_against_the_noncentral_chi_square(rate, path):
    y = 1 + np.linspace(-4, 4, 9) * (2 / rate) ** 0.5
    truth = stats.ncx2.sf(2 * rate, 2, 2 * rate * y)
    ours = pc.Tweedie(1.0, 2 / rate, 1.5).cdf(doubles(y)).cpu()
    np.testing.assert_allclose(ours, truth, rtol=0, atol=1e-9)


@pytest.mark.parametrize("power", [1.02, 1.3, 1.6, 1.9, 2, 3])
def test_icdf_inverts_cdf(power):
    phi, q = 10 ** (torch.rand(1000, dtype=torch.float64) * 11 - 10), torch.rand(1000).double()
    q[:4] = doubles([1e-9, 1e-5, 1 - 1e-5, 1 - 1e-9])
    dist = pc.Tweedie(2.0, phi, power)
    assert_close(dist.cdf(dist.icdf(q)), q.maximum(dist.cdf(0.0)), rtol=0, atol=1e-10)


def test_count_cdf_and_quantiles_over_a_wide_range(path):
    rng = np.random.default_rng(0)
    r, q = 10 ** rng.uniform(-3, 7, 2000), rng.random(2000)
    success = 1 / (1 + 10 ** rng.uniform(-3, 8, 2000) / r)
    mu = r * (1 - success) / success
    dist = pc.NegativeBinomial2(doubles(mu), doubles(r))
    k = dist.icdf(doubles(q))
    np.testing.assert_array_equal(k.cpu(), stats.nbinom.ppf(q, r, success))
    truth = list(map(oracles.nb2_cdf, k.tolist(), mu, r))  # SciPy 1.15 is off by 4e-10
    np.testing.assert_allclose(dist.cdf(k).cpu(), truth, rtol=0, atol=1e-11)


@over("nb2", "zip", "zinb", "poisson")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_icdf_of_the_cdf_of_a_count_is_that_count(case, dtype):
    dist, y = case.make(), torch.arange(14, dtype=dtype) * case.step
    assert torch.equal(dist.icdf(dist.cdf(y)), y)


@every_case
def test_the_ends(case):
    dist = case.make()
    assert dist.cdf(torch.tensor([-math.inf, -1e30, 1e30, math.inf])).tolist() == [0, 0, 1, 1]
    lowest = -math.inf if case.fixed.get("power") == 0 else 0
    assert dist.icdf(torch.tensor([0.0, 1.0])).tolist() == [lowest, math.inf]


def test_the_normal_cdf_and_quantiles_keep_their_digits_and_slopes(path):
    z = np.concatenate([np.linspace(-37, 8, 91), np.linspace(-3.5, 3.5, 57)])
    truth, density = (np.array([float(f(x)) for x in z]) for f in (mp.ncdf, mp.npdf))
    dist, y = pc.Tweedie(0.0, 1.0, 0), doubles(z, requires_grad=True)
    cdf = dist.cdf(y)
    np.testing.assert_array_less(abs(cdf.detach().cpu().numpy() / truth - 1), 5e-16 * (2 + z * z))
    np.testing.assert_allclose(torch.autograd.grad(cdf.sum(), y)[0].cpu(), density, rtol=1e-12)
    q = doubles(truth[z <= 0], requires_grad=True)
    quantiles = dist.icdf(q)
    np.testing.assert_allclose(quantiles.detach().cpu(), z[z <= 0], rtol=1e-15, atol=3e-16)
    slopes = torch.autograd.grad(quantiles.sum(), q)[0].cpu()
    np.testing.assert_allclose(slopes, 1 / density[z <= 0], rtol=1e-12)


@every_case
def test_the_slopes_of_the_moments(case, path):
    def moments(*parameters):
        dist = case.make(*parameters)
        return dist.mean + 2 * dist.variance

    assert torch.autograd.gradcheck(moments, case.tensors(grad=True))


def test_a_plain_poisson_cdf_steps_at_the_integers_however_large():
    cdf = pc.Tweedie(3e6, 1.0, 1).cdf(doubles(3e6 - 0.25))
    assert cdf.item() == pytest.approx(stats.poisson.cdf(3e6 - 1, 3e6), abs=1e-9)
