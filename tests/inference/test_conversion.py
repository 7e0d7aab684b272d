"""What the ArviZ object of a user's own model holds."""

import arviz
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import config_enumerate
from pyro.infer.autoguide import AutoDelta, init_to_value
from pyro.infer.reparam import LocScaleReparam
from scipy import special, stats

from pyrocount import GLM, NegativeBinomial2, Tweedie, compare, sample_posterior, to_arviz
from tests.inference.helpers import assert_mean

QUICK = {"chains": 2, "draws": 200, "progress": False}
COUNTS = torch.tensor([1.0, 3, 0, 64, 2, 55, 17, 2000], dtype=torch.float64)

pytestmark = pytest.mark.filterwarnings("ignore::pyrocount.ConvergenceWarning")


def grouped(y, group):
    mean = pyro.sample("mean", dist.Normal(0.0, 2.0))
    scales = pyro.sample("scales", dist.LogNormal(-1.0, 0.3).expand([2]).to_event(1))
    with pyro.plate("site", 3), poutine.reparam(config={"effect": LocScaleReparam(0.0)}):
        effect = pyro.sample("effect", dist.Normal(mean, scales[0]))
    with pyro.plate("row", len(y)):
        rate = pyro.deterministic("rate", effect[group].exp())
        pyro.sample("y", NegativeBinomial2(rate, 10.0), obs=y)


GROUPED = torch.tensor([2.0, 4, 1, 0, 7, 5]), torch.tensor([0, 0, 1, 1, 2, 2])


def test_dimensions_reparametrised_sites_and_new_observations():
    labels = {"site": pd.Series(["a", "b", "c"], index=[7, 8, 9]), "part": ["between", "spare"]}
    idata = sample_posterior(
        grouped, GROUPED, coords=labels, dims={"scales": "part"}, posterior_predictive=True, **QUICK
    )
    posterior = idata.posterior
    assert {name: x.dims[2:] for name, x in posterior.data_vars.items()} == {
        "mean": (),
        "scales": ("part",),
        "effect_decentered": ("site",),
        "effect": ("site",),
        "rate": ("row",),
    }
    assert list(posterior["site"].values) == ["a", "b", "c"]
    expected = (
        posterior["mean"] + posterior["scales"].sel(part="between") * posterior["effect_decentered"]
    )
    np.testing.assert_allclose(posterior["effect"], expected, atol=1e-5)
    assert list(idata.log_likelihood.data_vars) == list(idata.observed_data.data_vars) == ["y"]
    rate, new = posterior["rate"], idata.posterior_predictive["y"]
    assert new.dims == idata.log_likelihood["y"].dims == ("chain", "draw", "row")
    assert_mean(new - rate, 0)
    assert_mean((new - rate) ** 2 / (rate + rate**2 / 10), 1)
    assert not hasattr(
        sample_posterior(grouped, GROUPED, log_likelihood=False, **QUICK), "log_likelihood"
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"scale": ["part"]}}, r"dims names \['scale'\].*'scales'"),
        ({"dims": {"scales": ["a", "b"]}}, r"dims\['scales'\].*shape \(2,\)"),
        ({"dims": {"scales": ["site"]}}, "'site' has length 3.*and 2"),
        ({"coords": {"place": [1]}}, "coords names 'place'.*'site'"),
        ({"coords": {"site": [1, 2]}}, r"coords\['site'\] must hold 3"),
    ],
)
def test_bad_labels_are_refused_before_sampling(options, message):
    with pytest.raises(ValueError, match=message):
        sample_posterior(grouped, GROUPED, **options)


@config_enumerate
def mixture(y):
    rates = pyro.sample("rates", dist.LogNormal(y.new_tensor([2.0, 60]).log(), 0.001).to_event(1))
    with pyro.plate("row", len(y)):
        label = pyro.sample("label", dist.Categorical(y.new_tensor([0.7, 0.3])))
        pyro.sample("y", dist.Poisson(rates[label]), obs=y)


@pytest.mark.parametrize("how", ["nuts", "guide"])
def test_labels_come_from_their_posterior_and_the_log_likelihood_sums_over_them(how):
    y = COUNTS  # either label could have given 17
    if how == "nuts":
        idata = sample_posterior(mixture, (y,), posterior_predictive=True, **QUICK)
    else:
        start = init_to_value(values={"rates": y.new_tensor([2.0, 60])})
        guide = AutoDelta(poutine.block(mixture, hide=["label"]), init_loc_fn=start)
        idata = to_arviz(guide, (y,), model=mixture, draws=200, posterior_predictive=True)
    rates = idata.posterior["rates"].values[:, :, None]
    joint = stats.poisson.logpmf(y.numpy()[:, None], rates) + np.log([0.7, 0.3])
    np.testing.assert_allclose(idata.log_likelihood["y"], special.logsumexp(joint, -1), rtol=1e-9)
    labels, chance = idata.posterior["label"].values, special.softmax(joint, -1)[..., 1]
    assert (np.delete(labels, 6, -1) == [0, 0, 0, 1, 0, 1, 1]).all()
    assert_mean((labels - chance)[..., 6], 0)
    assert_mean(idata.posterior_predictive["y"] - np.where(labels, rates[..., 1], rates[..., 0]), 0)


def test_a_label_that_rows_share_is_summed_out_given_the_other_rows():
    y = torch.tensor([0.3, 1.2, -0.4], dtype=torch.float64)

    def model():
        gap = pyro.sample("gap", dist.LogNormal(y.new_zeros(()), 0.2))
        side = pyro.sample("side", dist.Bernoulli(y.new_tensor(0.5)))
        with pyro.plate("row", 3):
            pyro.sample("y", dist.Normal(gap * side, 1.0), obs=y)

    idata = sample_posterior(model, **QUICK)
    means = idata.posterior["gap"].values[..., None, None] * [0, 1]
    each = stats.norm.logpdf(y.numpy()[:, None], means)
    whole = each.sum(-2, keepdims=True)
    expected = special.logsumexp(whole, -1) - special.logsumexp(whole - each, -1)
    np.testing.assert_allclose(idata.log_likelihood["y"], expected, rtol=1e-9)


@pytest.mark.parametrize("how", ["handler", "method"])
def test_missing_outcomes_are_no_observations(how):
    y = torch.tensor([0.0, 2.5, torch.nan, 1.2, 0, torch.nan, 4.1], dtype=torch.float64)
    seen = ~y.isnan()

    def model():
        log_mean = pyro.sample("log_mean", dist.Normal(y.new_zeros(()), 1.0))
        amounts = Tweedie(log_mean=log_mean, dispersion=1.0, power=1.5)
        with pyro.plate("day", 7), poutine.mask(mask=seen if how == "handler" else True):
            pyro.sample("y", amounts.mask(seen) if how == "method" else amounts, obs=y.nan_to_num())

    idata = sample_posterior(
        model, coords={"day": list("MTWRFSU")}, posterior_predictive=True, **QUICK
    )
    np.testing.assert_array_equal(idata.observed_data["y"], y[seen])
    assert list(idata.log_likelihood["day"].values) == list("MTRFU")
    assert arviz.loo(idata, pointwise=True).pareto_k.size == 5
    assert_mean(idata.posterior_predictive["y"] - np.exp(idata.posterior["log_mean"]), 0)


def test_obs_mask_imputes():
    y = torch.tensor([1.0, 0.0, 3.0])

    def model():
        mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
        with pyro.plate("row", 3):
            pyro.sample("y", dist.Normal(mean, 1.0), obs=y, obs_mask=y > 0)

    idata = sample_posterior(model, progress=False)
    assert not idata.posterior.attrs["problems"]
    assert_mean(idata.posterior["y"].sel(row=1), 4 / 3)
    assert idata.log_likelihood["y_observed"].shape == (4, 1000, 2)


def test_a_guide_with_local_sites_in_batches_covers_all_rows():
    y = torch.arange(7.0)

    def model():
        shift = pyro.sample("shift", dist.Normal(0.0, 1.0))
        with pyro.plate("row", 7, subsample_size=3) as rows:
            own = pyro.sample("own", dist.Normal(0.0, 1.0))
            pyro.sample("y", dist.Normal(shift + own, 1.0), obs=y[rows])

    def guide():
        shift = pyro.sample("shift", dist.Normal(0.0, 1.0))
        with pyro.plate("row", 7, subsample_size=3) as rows:
            pyro.sample("own", dist.Normal(2 * y[rows] - shift, 1e-6))

    idata = to_arviz(guide, model=model, draws=5)
    mean = idata.posterior["shift"] + idata.posterior["own"]
    np.testing.assert_allclose(mean[0], np.tile(2 * y, (5, 1)), atol=1e-4)
    np.testing.assert_allclose(idata.log_likelihood["y"], stats.norm.logpdf(y, mean), rtol=1e-5)
    np.testing.assert_array_equal(idata.observed_data["y"], y)


def test_compare_takes_an_own_model_beside_a_fit():
    y = np.random.default_rng(0).poisson(4, 50)

    def model():
        rate = pyro.sample("log_rate", dist.Normal(0.0, 5.0)).exp()
        with pyro.plate("row", 50):
            pyro.sample("y", dist.Poisson(rate), obs=torch.tensor(y))

    own = sample_posterior(model, progress=False)
    table = compare({"own": own, "glm": GLM("y ~ 1", {"y": y}).fit(progress=False)})
    assert set(table.index) == {"own", "glm"}
    assert table["elpd_diff"].abs().max() < 0.3  # they are the same model


def test_a_chain_of_labels_is_drawn_jointly():
    moves, y = np.array([[0.9, 0.1], [0.2, 0.8]]), np.array([1.0, 3, 4])

    def model():
        pyro.sample("spare", dist.Normal(0.0, 1.0))
        state = 0
        for t in pyro.markov(range(3)):
            state = pyro.sample(f"state{t}", dist.Categorical(torch.tensor(moves)[state]))
            rate = torch.tensor([[1.0, 4.0]])[0, ..., state]
            pyro.sample(f"y{t}", dist.Poisson(rate), obs=torch.tensor(y[t]))

    posterior = sample_posterior(model, **QUICK).posterior
    each = stats.poisson.pmf(y[:, None], [1, 4])
    paths = np.einsum("a,a,ab,b,bc,c->abc", moves[0], each[0], moves, each[1], moves, each[2])
    both = (posterior["state0"] == 0) & (posterior["state2"] == 1)
    assert_mean(both, paths[0, :, 1].sum() / paths.sum())
