import arviz
import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import MCMC, NUTS, SVI, Trace_ELBO
from pyro.infer.autoguide import AutoNormal
from scipy import stats

from pyrocount import SlowModelWarning, sample_posterior, to_arviz
from tests.inference.helpers import assert_mean

Y = torch.tensor([3.0, 0, 2, 5, 1, 4, 2, 2])
QUICK = {"chains": 1, "draws": 300, "progress": False}

pytestmark = pytest.mark.filterwarnings("ignore::pyrocount.ConvergenceWarning")


def counts(y, batch_size=None):
    """The posterior of the rate is Gamma(21, 9)."""
    rate = pyro.sample("rate", dist.Gamma(2.0, 1.0))
    pyro.deterministic("log_rate", rate.log())
    with pyro.plate("rows", len(y), subsample_size=batch_size) as rows:
        pyro.sample("y", dist.Poisson(rate), obs=y[rows])


def assert_complete(idata):
    rate = idata.posterior["rate"].values
    np.testing.assert_allclose(idata.posterior["log_rate"], np.log(rate), atol=1e-6)
    expected = stats.poisson.logpmf(Y.numpy(), rate[..., None])
    np.testing.assert_allclose(idata.log_likelihood["y"], expected, rtol=1e-5)
    np.testing.assert_array_equal(idata.observed_data["y"], Y)
    assert set(idata.posterior.data_vars) == {"rate", "log_rate"}


def test_sample_posterior_is_exact_seeded_and_isolated():
    def model(y):
        pyro.param("unused", torch.zeros(1))
        counts(y)

    state = torch.get_rng_state()
    idata = sample_posterior(model, (Y,), chains=2, draws=500, progress=False)
    assert torch.equal(torch.get_rng_state(), state)
    assert not pyro.get_param_store().keys()
    assert_complete(idata)
    rate = idata.posterior["rate"].values
    assert stats.kstest(rate.ravel()[::4], stats.gamma(21, scale=1 / 9).cdf).pvalue > 1e-3
    assert 0 < arviz.loo(idata, pointwise=True).pareto_k.size == 8
    first, again = (sample_posterior(counts, (), {"y": Y}, **QUICK | {"draws": 20}) for _ in "ab")
    assert np.array_equal(first.posterior["rate"], again.posterior["rate"])


def test_a_funnel_with_a_simplex_and_a_discrete_site():
    def model():
        sd = pyro.sample("sd", dist.LogNormal(0.0, 0.5))
        pyro.sample("effects", dist.Normal(0.0, sd).expand([3]).to_event(1))
        shares = pyro.sample("shares", dist.Dirichlet(torch.tensor([2.0, 4, 6])))
        pyro.sample("pick", dist.Categorical(shares))

    posterior = sample_posterior(model, progress=False).posterior
    assert_mean(posterior["shares"], [1 / 6, 1 / 3, 1 / 2])
    assert_mean(np.log(posterior["sd"]), 0)


def test_summed_out_sites_are_drawn_from_their_posterior():
    y = torch.tensor([-5.0, 5.2, 4.8])

    def model():
        gap = pyro.sample("gap", dist.LogNormal(1.6, 0.1))
        with pyro.plate("rows", 3):
            side = pyro.sample("side", dist.Bernoulli(0.5))
            pyro.sample("y", dist.Normal(gap * (2 * side - 1), 1.0), obs=y)

    idata = sample_posterior(model, **QUICK | {"draws": 30})
    assert (idata.posterior["side"].values == [0, 1, 1]).all()
    assert idata.log_likelihood["y"].min() > -4


def test_a_model_that_branches_on_a_value():
    def model():
        x = pyro.sample("x", dist.Normal(0.0, 1.0))
        pyro.factor("tilt", -1.5 * x**2 if x > 0 else 0 * x)  # halves the right side's width

    with pytest.warns(SlowModelWarning, match="runs in Python.*`if`") as caught:
        x = sample_posterior(model, **QUICK, warmup=50, target_accept=0.8).posterior["x"]
    assert caught[0].filename == __file__
    assert_mean(x > 0, 1 / 3)


def test_sites_whose_names_arviz_reserves():
    def model():
        draw = pyro.sample("draw", dist.Normal(0.0, 1.0))
        pyro.deterministic("draw_", 2 * draw)
        pyro.deterministic("scope/draw", 3 * draw)
        pyro.sample("chain", dist.Normal(draw, 1.0), obs=Y)

    idata = sample_posterior(model, **QUICK | {"draws": 20})
    draw, double, triple = idata.posterior.data_vars.values()
    assert (draw.name, double.name) == ("draw__", "draw_")
    np.testing.assert_allclose([double, triple], [2 * draw, 3 * draw])
    expected = stats.norm.logpdf(Y.numpy(), draw.values[..., None])
    np.testing.assert_allclose(idata.log_likelihood["chain_"], expected, rtol=1e-5)
    np.testing.assert_array_equal(idata.observed_data["chain_"], Y)


def test_refusals():
    with pytest.raises(ValueError, match="'rows' subsamples 3 of 8"):
        sample_posterior(counts, (Y, 3))
    with pytest.raises(ValueError, match=r"'y' must lie in.*2 do not.*\[1\]"):
        sample_posterior(counts, (torch.tensor([1, 0.5, 2.5]),))
    with pytest.raises(ValueError, match="no continuous latent"):
        sample_posterior(lambda: pyro.sample("y", dist.Normal(0, 1), obs=Y[0]))
    with pytest.raises(TypeError, match="model_args must be a tuple"):
        sample_posterior(counts, Y)
    with pytest.raises(ValueError, match="run"):
        to_arviz(MCMC(NUTS(counts), 5), (Y,))
    with pytest.raises(ValueError, match="model="):
        to_arviz(lambda y: None, (Y,))


def test_to_arviz_from_mcmc():
    mcmc = MCMC(NUTS(counts), num_samples=20, disable_progbar=True)
    mcmc.run(Y)
    assert_complete(to_arviz(mcmc))
    idata = to_arviz(mcmc, (Y,))
    assert_complete(idata)
    np.testing.assert_array_equal(idata.posterior["rate"][0], mcmc.get_samples()["rate"])
    assert idata.sample_stats["diverging"].shape == (1, 20)


def test_to_arviz_from_a_guide_takes_all_rows():
    guide = AutoNormal(counts)
    svi = SVI(counts, guide, pyro.optim.Adam({"lr": 0.03}), Trace_ELBO())
    for _ in range(100):
        svi.step(Y, 3)
    idata = to_arviz(guide, (Y, 3), model=counts, draws=200)
    assert_complete(idata)
    assert np.median(idata.posterior["rate"]) == pytest.approx(
        guide.median()["rate"].item(), rel=0.1
    )


def test_bounds_may_move_with_another_site():
    def nested():
        pyro.sample("lower", dist.Uniform(0.0, pyro.sample("upper", dist.Uniform(0.0, 10.0))))

    posterior = sample_posterior(nested, progress=False).posterior
    assert (posterior["lower"] < posterior["upper"]).all()
    assert_mean(posterior["upper"], 5)
    assert_mean(posterior["lower"], 2.5)


def test_models_that_a_tape_would_get_wrong_go_draw_by_draw():
    rng = np.random.default_rng(0)

    def drawing():
        pyro.deterministic("x", pyro.sample("z", dist.Normal(0.0, 1.0)) * 0 + rng.normal())

    def catching():
        z = pyro.sample("z", dist.Normal(0.0, 1.0))
        try:
            pyro.deterministic("x", z if z > 0 else -z)
        except RuntimeError:
            pyro.deterministic("x", z * 0)

    quick = QUICK | {"draws": 20, "warmup": 20}
    assert len(np.unique(sample_posterior(drawing, **quick).posterior["x"])) == 20
    with pytest.warns(SlowModelWarning):
        posterior = sample_posterior(catching, **quick).posterior
    np.testing.assert_array_equal(posterior["x"], abs(posterior["z"]))
