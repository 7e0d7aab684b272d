"""Pyro's own tools work on the model."""

import pickle

import numpy as np
import pyro
import pytest
import torch
from pyro import poutine
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoNormal
from scipy import stats

from pyrocount import HorseshoePrior, to_arviz
from pyrocount.inference.trust import rhat_and_ess
from tests.glm.helpers import FAMILIES, draws_of, model_of, portfolio


def log_likelihood(model, **values):
    data = {name: torch.tensor(value, dtype=torch.float64) for name, value in values.items()}
    trace = poutine.trace(poutine.condition(model, data)).get_trace()
    trace.compute_log_prob()
    return trace.nodes["y"]["log_prob_sum"].item()


def test_count_likelihood_with_offset_exposure_and_weights():
    d = portfolio()
    model = model_of("nb2", "x", offset="shift", exposure="years", weights="w")
    mean = d.years * np.exp(-1 + 0.03 * d.x + d["shift"])
    expected = d.w @ stats.nbinom.logpmf(d.total_count, 2.0, 2 / (2 + mean))
    actual = log_likelihood(model, intercept=-1, coef=[0.03], concentration=2)
    assert actual == pytest.approx(expected, rel=1e-12)


def test_exposure_and_weights_scale_a_dispersion():
    d = portfolio().query("years > 0")
    model = model_of("gamma", "x", exposure="years", weights="w")
    shape, mean = d.years * d.w / 0.5, d.years * np.exp(4 + 0.02 * d.x)
    expected = stats.gamma.logpdf(d["size"], shape, scale=mean / shape).sum()
    actual = log_likelihood(model, intercept=4, coef=[0.02], dispersion=0.5)
    assert actual == pytest.approx(expected, rel=1e-12)


def test_pyros_nuts_agrees_with_fit_on_an_uncentered_predictor():
    data = portfolio().assign(x=lambda d: 3e9 + 1e7 * d.x)
    model = model_of("nb2", "x + flag", data)
    mcmc = MCMC(NUTS(model), num_samples=300, warmup_steps=120, disable_progbar=True)
    mcmc.run()
    assert mcmc.get_samples()["coef"].shape == (300, 2)
    posterior = to_arviz(mcmc).posterior
    names = "coef", "intercept", "concentration"
    theirs = np.concatenate([posterior[name].values.reshape(1, 300, -1) for name in names], -1)
    ours = draws_of(model.fit(progress=False), *names)
    ess = [rhat_and_ess(x)[1] for x in (ours, theirs)]
    assert ess[1].min() > 100
    error = ours.std((0, 1)) * np.sqrt(1 / ess[0] + 1 / ess[1])
    assert (abs(ours.mean((0, 1)) - theirs.mean((0, 1))) < 4 * error).all()  # alarm: 3e-4
    np.testing.assert_allclose(theirs.std((0, 1)), ours.std((0, 1)), rtol=0.25)


def test_recorded_variables_come_back_from_pyros_mcmc():
    data = portfolio()
    model = model_of("tweedie", "x", data)
    mcmc = MCMC(NUTS(model, max_tree_depth=2), num_samples=5, disable_progbar=True)
    mcmc.run()
    samples = mcmc.get_samples()
    assert set(samples) == {"intercept_centered", "coef", "dispersion_unitless", "power"}
    center = np.average(data.x, weights=data.amount)
    expected = {
        "intercept": samples["intercept_centered"] - samples["coef"][:, 0] * center,
        "dispersion": samples["dispersion_unitless"] * data.amount.mean() ** (2 - samples["power"]),
    }
    idata = to_arviz(mcmc)
    assert idata.log_likelihood["y"].shape == (1, 5, 150)
    for name, values in expected.items():
        np.testing.assert_allclose(idata.posterior[name], values[None])
        for parallel in (False, True):
            recorded = Predictive(model, samples, parallel=parallel)(data.head(3))[name]
            np.testing.assert_allclose(recorded.squeeze(), values)


def test_pyros_svi_with_minibatches_and_vectorised_particles():
    model = model_of("poisson", "x")
    guide, elbo = AutoNormal(model), Trace_ELBO(4, max_plate_nesting=1, vectorize_particles=True)
    svi = SVI(model, guide, pyro.optim.ClippedAdam({"lr": 0.05, "lrd": 0.99}), elbo)
    for _ in range(300):
        svi.step(batch_size=75)
    exact = draws_of(model.fit("laplace"), "coef")
    assert abs(guide.median()["coef"].item() - exact.mean()) < 0.7 * exact.std()


@pytest.mark.parametrize("batch", [(4,), (4, 1)])
def test_vectorised_draws_count_each_row_once(batch):
    model = model_of("tweedie", "x + area + (1|site)", priors={"coef": HorseshoePrior()})
    nodes = poutine.trace(model).get_trace().iter_stochastic_nodes()
    sites = {name: s["fn"].sample([4]).clamp(-0.1, 1.9) for name, s in nodes if name != "obs"}

    def log_prob(values):
        site = poutine.trace(poutine.condition(model, values)).get_trace().nodes["y"]
        return site["fn"].log_prob(site["value"])

    together = log_prob({k: v.reshape(batch + v.shape[1:]) for k, v in sites.items()})
    apart = [log_prob({k: v[i] for k, v in sites.items()}) for i in range(4)]
    torch.testing.assert_close(together, torch.stack(apart))


@pytest.mark.parametrize("parallel", [False, True])
def test_predictive_on_new_rows_never_observes(parallel):
    model, new = model_of("poisson", "x", exposure="years"), portfolio().iloc[1:4]
    samples = {"intercept": torch.full([300], 2.0), "coef": torch.full([300, 1], 0.01)}
    y = Predictive(model, samples, parallel=parallel)(new)["y"].numpy()
    mean = (new.years * np.exp(2 + 0.01 * new.x)).to_numpy()
    assert y.shape == (300, 3)
    assert (abs(y.mean(0) - mean) < 4 * np.sqrt(mean / 300)).all()
    with pytest.raises(ValueError, match=r"exposure.*'years'"):
        model(new.drop(columns="years"))


@pytest.mark.parametrize("family", FAMILIES)
def test_prior_predictive(family):
    model = model_of(family, "x + area + (1|site)", exposure="years")
    y = Predictive(model, num_samples=50, parallel=True)(observe=False)["y"]
    assert y.shape == (50, 150)
    assert y.isfinite().all()
    assert (y[:, ::25] == 0).all()  # exposure 0
    assert (y.std(0)[1:25] > 0).all()


def test_render_model():
    source = pyro.render_model(model_of("zip", "x + (1|site)"), render_distributions=True).source
    assert all(f"{name} -> y" in source for name in ("coef", "gate"))


def test_a_model_pickles_for_pyros_parallel_chains():
    model = model_of("zip")
    model()
    values = {"intercept": 0.0, "coef": [0.01, 0.1, 0.2], "gate": 0.3}
    copy = pickle.loads(pickled := pickle.dumps(model))
    assert b"total_amount" not in pickled
    assert log_likelihood(copy, **values) == log_likelihood(model, **values)
