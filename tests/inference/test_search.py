"""Where the chains of a user's own model start, and which modes they end in."""

import math
import warnings

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer.mcmc.util import initialize_model
from scipy import special, stats

from pyrocount import ConvergenceWarning, NegativeBinomial2, sample_posterior
from pyrocount.inference.low_rank import LowRank
from pyrocount.inference.pyro_density import PyroDensity
from tests.inference.helpers import COVARIANCE, MEAN, assert_mean, normal

QUICK = {"draws": 400, "progress": False, "log_likelihood": False}
TIME = np.arange(100.0)


def nb2(rng, mean):
    return torch.tensor(rng.poisson(mean * rng.gamma(10, 0.1, len(mean))), dtype=torch.float64)


def seasonal(y):
    level = pyro.sample("level", dist.Normal(0.0, 3.0))
    swing = pyro.sample("swing", dist.HalfNormal(1.0))
    period = pyro.sample("period", dist.Uniform(5.0, 40.0))
    log_mean = level + swing * torch.sin(2 * math.pi * torch.tensor(TIME) / period)
    pyro.sample("y", NegativeBinomial2(log_mean=log_mean, concentration=10.0), obs=y)


SEASONAL = nb2(np.random.default_rng(0), np.exp(2 + np.sin(2 * np.pi * TIME / 12) / 2))


@pytest.mark.parametrize(
    ("seed", "method"), [(0, "nuts"), (1, "nuts"), (2, "nuts"), (3, "laplace")]
)
def test_a_period_is_found_among_many_modes(seed, method):
    idata = sample_posterior(seasonal, (SEASONAL,), method=method, seed=seed, **QUICK)
    assert abs(idata.posterior["period"] - 12).max() < 0.5


def test_init_is_obeyed_and_a_better_mode_is_named():
    def model():
        parts = dist.Normal(torch.tensor([-4.0, 4.0]), 0.03)
        x = pyro.sample("x", dist.Normal(0.0, 5.0))
        pyro.factor("shape", (parts.log_prob(x) + torch.tensor([0.0, -30.0])).logsumexp(0))

    with pytest.warns(ConvergenceWarning, match=r"another mode.*30\.0 above"):
        assert sample_posterior(model, init={"x": 3.9}, **QUICK).posterior["x"].min() > 0
    assert sample_posterior(model, **QUICK).posterior["x"].max() < 0


@pytest.mark.parametrize(
    ("options", "sign"),
    [({}, "R-hat"), ({"chains": 1}, "another mode"), ({"method": "laplace"}, "another mode")],
)
def test_modes_of_like_mass_are_never_passed_over(options, sign):
    def model():
        x = pyro.sample("x", dist.Normal(0.0, 3.0))
        pyro.sample("y", dist.Normal(x * x, 0.3), obs=torch.tensor(9.0))

    with pytest.warns(ConvergenceWarning) as caught:
        idata = sample_posterior(model, **QUICK, **options)
    assert any(sign in str(warning.message) for warning in caught)
    assert sign in idata.posterior.attrs["problems"]


@pytest.mark.parametrize("seed", range(2))
def test_a_hidden_markov_model_keeps_the_order_that_its_priors_give(seed):
    rng = np.random.default_rng(0)
    y = nb2(rng, np.where(np.cumsum(rng.random(128) < 0.1) % 2, 12.0, 2.0)).float()

    def model():
        rates = pyro.sample("rates", dist.Normal(torch.tensor([1.0, 2.5]), 0.3).to_event(1))
        moves = pyro.sample("moves", dist.Dirichlet(torch.ones(2, 2)).to_event(1))
        counts = NegativeBinomial2(log_mean=rates, concentration=10.0)
        pyro.sample("y", dist.DiscreteHMM(torch.zeros(2), moves.log(), counts), obs=y)

    rates = sample_posterior(model, seed=seed, **QUICK).posterior["rates"]
    np.testing.assert_allclose(rates.mean(("chain", "draw")), np.log([2, 12]), atol=0.3)


def test_chains_start_where_the_prior_allows():
    x = torch.linspace(-3, 3, 60, dtype=torch.float64)
    y = nb2(np.random.default_rng(0), 20 + 3 * x.numpy())

    def model():
        a, b = pyro.sample("a", dist.Normal(20.0, 3.0)), pyro.sample("b", dist.Normal(3.0, 0.5))
        pyro.sample("y", NegativeBinomial2(a + b * x, 10.0), obs=y)

    a, b = np.meshgrid(np.linspace(15.1, 27, 80), np.linspace(1, 5, 80))
    mean = a[..., None] + b[..., None] * x.numpy()
    log_posterior = stats.nbinom.logpmf(y.numpy(), 10, 10 / (10 + mean)).sum(-1)
    weights = special.softmax(log_posterior - ((a - 20) / 3) ** 2 / 2 - ((b - 3) / 0.5) ** 2 / 2)
    for method in ("nuts", "laplace", "svi"):
        posterior = sample_posterior(model, method=method, **QUICK).posterior
        assert_mean(posterior["a"], (weights * a).sum())
        assert_mean(posterior["b"], (weights * b).sum())


@pytest.mark.parametrize("method", ["nuts", "laplace"])
def test_vague_priors_and_a_badly_scaled_covariate(method):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1e5, 200)
    y = rng.normal(500 + 0.01 * x, 2)

    def model():
        prior = dist.Normal(torch.zeros(2, dtype=torch.float64), 1e4)
        a, b = pyro.sample("coef", prior.to_event(1))
        precision = pyro.sample("precision", dist.Gamma(1e-3, 1e-3))
        pyro.sample("y", dist.Normal(a + b * torch.tensor(x), precision**-0.5), obs=torch.tensor(y))

    with warnings.catch_warnings(action="error", category=ConvergenceWarning):
        posterior = sample_posterior(model, method=method, **QUICK | {"draws": 1000}).posterior
    assert_mean(posterior["coef"], np.polyfit(x, y, 1)[::-1])


def test_a_hierarchical_model_agrees_with_quadrature():
    """The eight schools (Rubin 1981), whose effects and mean integrate out exactly."""
    y, sd = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])

    def model():
        mu, tau = pyro.sample("mu", dist.Normal(0.0, 5.0)), pyro.sample("tau", dist.HalfNormal(5.0))
        with pyro.plate("school", 8):
            effect = mu + tau * pyro.sample("z", dist.Normal(0.0, 1.0))
            pyro.sample("y", dist.Normal(effect, torch.tensor(sd)), obs=torch.tensor(y))

    tau = np.arange(0.05, 25, 0.1)
    evidence = [stats.multivariate_normal.logpdf(y, cov=25 + np.diag(sd**2 + t**2)) for t in tau]
    expected = special.softmax(evidence - tau**2 / 50) @ tau
    assert_mean(sample_posterior(model, progress=False).posterior["tau"], expected)


def test_the_density_is_pyros_own_potential():
    y = torch.tensor([0.0, 3, 9, 1], dtype=torch.float64)

    def model():
        shares = pyro.sample("shares", dist.Dirichlet(y[:2] + 2))
        rates = pyro.sample("rates", dist.Gamma(y[2:], 1.0).to_event(1))
        with pyro.plate("rows", 4), pyro.poutine.scale(scale=0.5):
            label = pyro.sample("label", dist.Categorical(shares))
            pyro.sample("y", dist.Poisson(rates[label]), obs=y)

    with pyro.validation_enabled(False):
        density = PyroDensity(model, {}).density
    start, potential, _, _ = initialize_model(model)
    x = torch.cat(list(start.values())).numpy()
    assert density(x)[0] == pytest.approx(-potential(start).item(), rel=1e-10)


def test_a_few_draws_and_gradients_give_a_gaussians_covariance():
    rng = np.random.default_rng(0)
    covariance = np.full((3, 3), 0.99) + 0.01 * np.eye(3)
    covariance *= np.outer(*[np.sqrt(COVARIANCE.diagonal())] * 2)
    density, x = normal(MEAN, covariance), rng.multivariate_normal(MEAN, covariance, 30)
    gaussian = LowRank.from_draws(x[None], density.at(x)[1][None])
    root = gaussian.push(np.eye(3)) - gaussian.mean
    np.testing.assert_allclose(root.T @ root, covariance, rtol=0.02)
    z = rng.normal(size=3)
    np.testing.assert_allclose(gaussian.white(gaussian.push(z)), z)
    value, slope = density(gaussian.push(z))
    np.testing.assert_allclose(np.hstack(gaussian.whiten(density)(z)), [value, *root @ slope])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"init": {"phase": 1}}, r"init names \['phase'\].*'period'"),
        ({"init": {"period": 50}}, r"init\['period'\] must lie inside.*50"),
        ({"init": {"period": [6, 7]}}, r"init\['period'\] must be numbers of shape \(\)"),
        ({"method": "laplace", "warmup": 5}, "warmup=5 has no meaning"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        sample_posterior(seasonal, (SEASONAL,), **options)


def test_models_that_cannot_be_sampled_say_why():
    def impossible():
        pyro.factor("wall", pyro.sample("x", dist.Normal(0.0, 1.0)) - math.inf)

    with pytest.raises(ValueError, match=r"not finite.*\['wall'\].*init"):
        sample_posterior(impossible)
    with pytest.raises(ValueError, match="'n' is discrete"):
        sample_posterior(lambda: pyro.sample("n", dist.Poisson(3.0)))
