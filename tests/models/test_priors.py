import warnings

import numpy as np
import pyro.distributions as dist
import pytest
import scipy.sparse as sp
import torch
from scipy import integrate, stats

from pyrocount import GLM, ElasticNetPrior, HorseshoePrior
from pyrocount.models import columns
from pyrocount.models.inverse_gamma import InverseGamma
from pyrocount.models.shrinkage import ElasticNet
from tests.models.helpers import draws_of, model_of, portfolio


def coef_sd(model):
    return model.prior.parameters["mean"].coef.site.prior.scale.numpy()


def test_default_scales():
    data = portfolio().assign(two=lambda d: 10 + 1000 * d.flag.shift(1, fill_value=0))
    sd = coef_sd(model_of("poisson", "x + flag + two + area", data))
    np.testing.assert_allclose(sd, [2.5 / data.x.std(ddof=0), 2.5, 2.5e-3, 2.5, 2.5])


def test_sparse_and_dense_arrays_get_the_same_priors():
    rng = np.random.default_rng(0)
    X = np.column_stack([7 * (rng.random(80) < 0.1), rng.poisson(1, 80)])
    dense, sparse = (GLM.from_arrays(x, np.arange(80) % 3) for x in (X, sp.csr_array(X)))
    np.testing.assert_allclose(coef_sd(sparse), coef_sd(dense))
    assert coef_sd(dense)[0] == pytest.approx(2.5 / 7)


def test_an_uncentered_interaction_is_not_shrunk():
    rng = np.random.default_rng(0)
    year, north = rng.integers(2000, 2020, 600), rng.integers(0, 2, 600)
    y = rng.poisson(np.exp(1 + 0.1 * (year - 2010) * north))
    model = GLM("y ~ year * C(north)", {"y": y, "year": year, "north": north})
    slope = draws_of(model.fit("laplace"), "coef")[..., 2]
    assert abs(slope.mean() - 0.1) < 3 * slope.std() < 0.03


@pytest.mark.parametrize(
    "terms", ["0 + area + year", "0 + one + year", "area:year", "0 + area:year + one"]
)
def test_a_trend_in_calendar_years_is_not_shrunk(terms):
    rng = np.random.default_rng(0)
    year, area = rng.integers(2000, 2020, 600), rng.choice(list("ABC"), 600)
    y = rng.poisson(np.exp(1 + 0.1 * (year - 2010)))
    data = {"y": y, "year": year, "area": area, "one": np.ones(600)}
    slopes = GLM(f"y ~ {terms}", data).fit("laplace").summary().filter(like="year", axis=0)
    np.testing.assert_allclose(slopes["mean"], 0.1, atol=0.015)


def test_strongly_correlated_columns_are_not_shrunk():
    rng = np.random.default_rng(0)
    year, north = rng.integers(2000, 2020, 600), rng.integers(0, 2, 600)
    y = rng.poisson(np.exp(1 + 0.1 * (year - 2010) * north))
    model = GLM.from_arrays(np.column_stack([year, north, year * north]), y)
    assert draws_of(model.fit("laplace"), "coef")[..., 2].mean() == pytest.approx(0.1, abs=0.025)

    y = rng.poisson(np.exp(2 - 0.03 * (year - 2010) ** 2))
    model = GLM("y ~ poly(year, 2, raw=True)", {"y": y, "year": year})
    assert draws_of(model.fit("laplace"), "coef")[..., 1].mean() == pytest.approx(-0.03, abs=0.003)


@pytest.mark.parametrize("limit", [1500, 150])
@pytest.mark.parametrize("terms", ["C(store) + C(store):year", "C(store) * year"])
def test_the_trends_of_a_large_factor_are_not_shrunk(terms, limit, monkeypatch):
    monkeypatch.setattr(columns, "_GRAM_LIMIT", limit)
    monkeypatch.setattr(columns, "_BATCH_COLUMNS", limit // 5)
    rng = np.random.default_rng(0)
    year, store = rng.integers(2000, 2020, 3300), np.arange(3300) % 110
    trend = rng.normal(0, 0.1, 110)
    y = rng.poisson(np.exp(3 + trend[store] * (year - 2010)))
    model = GLM(f"y ~ {terms}", {"y": y, "year": year, "store": store})
    slopes = draws_of(model.fit("laplace", draws=100), "coef").mean((0, 1))[-110:]
    slopes[1:] += slopes[0] * ("*" in terms)
    np.testing.assert_allclose(slopes, trend, atol=0.04)


def test_many_levels_do_not_stop_the_widening_of_numeric_columns():
    rng = np.random.default_rng(0)
    data = {f"f{k}": rng.permutation(3000) % 90 for k in range(18)}
    data |= {"y": np.arange(3000) % 3, "start": rng.normal(0, 1000, 3000)}
    data["end"] = data["start"] + rng.normal(0, 1, 3000)
    factors = " + ".join(f"C(f{k})" for k in range(18))
    sd = coef_sd(GLM(f"y ~ start + end + {factors}", data))
    np.testing.assert_allclose(sd[:2], 2.5 / 3, rtol=0.05)  # a third of what an sd of 1 would get


def test_columns_too_many_to_compare_say_so():
    X, y = np.random.default_rng(0).normal(size=(20, 1501)), np.arange(20) % 3
    with pytest.warns(UserWarning, match="1,501 columns are too many.*priors="):
        GLM.from_arrays(X, y)
    with warnings.catch_warnings(action="error"):
        GLM.from_arrays(X, y, priors={"coef": HorseshoePrior()})


def test_printing_shows_the_priors():
    text = repr(
        model_of("zinb", "x + (1|site)", gate="~ area", priors={"intercept": dist.Cauchy(1, 4)})
    )
    for line in (
        "intercept ~ Cauchy(1, 4)",
        "coef[x] ~ Normal(0, 0.2",
        "site_effect ~ Normal(0, site_sd)",
        "site_sd ~ Exponential(1)",
        "gate_coef[area[B]] ~ Normal(0, 2.5)",
        "concentration ~ InverseGamma(0.5, 0.1)",
    ):
        assert line in text
    assert "coef ~ Horseshoe" in repr(model_of("poisson", priors={"coef": HorseshoePrior()}))
    assert "l1_ratio=0.5" in repr(model_of("poisson", priors={"coef": ElasticNetPrior()}))


def test_a_users_prior_is_in_the_users_units():
    priors = {"coef": dist.Normal(0.02, 1e-5), "intercept": dist.Normal(3.5, 1e-4)}
    priors["dispersion"] = dist.LogNormal(np.log(12.0), 1e-4)
    fit = model_of("tweedie", "x", priors=priors).fit(draws=300, progress=False)
    draws = draws_of(fit, "coef", "intercept", "dispersion")
    np.testing.assert_allclose(draws.mean((0, 1)), [0.02, 3.5, 12], rtol=1e-4)
    np.testing.assert_allclose(draws.std((0, 1)), [1e-5, 1e-4, 12e-4], rtol=0.15)


def test_an_uncompiled_prior_gives_the_posterior_found_by_quadrature():
    y, grid = np.array([0, 3, 1, 0]), np.linspace(-8, 4, 4000)
    weights = stats.gumbel_r.pdf(grid, -1, 0.5) * stats.poisson.pmf(y[:, None], np.exp(grid)).prod(
        0
    )
    model = GLM("y ~ 1", {"y": y}, priors={"intercept": dist.Gumbel(-1.0, 0.5)})
    draws = draws_of(model.fit(chains=2, progress=False))
    assert abs(draws.mean() - grid @ weights / weights.sum()) < 4 * draws.std() / np.sqrt(500)


@pytest.mark.parametrize("prior", [HorseshoePrior(), ElasticNetPrior(1.0)], ids=repr)
@pytest.mark.filterwarnings("ignore::pyrocount.ConvergenceWarning")
def test_shrinkage_finds_a_sparse_truth(prior):
    rng = np.random.default_rng(0)
    X, truth = rng.normal(size=(120, 40)), np.r_[0.7, -0.5, np.zeros(38)]
    y = rng.poisson(np.exp(0.5 + X @ truth))
    errors = []
    for priors in ({"coef": prior}, None):
        fit = GLM.from_arrays(X, y, priors=priors).fit(chains=2, draws=400, progress=False)
        errors.append(np.linalg.norm(draws_of(fit, "coef").mean((0, 1)) - truth))
    assert errors[0] < 0.6 * errors[1]


@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 0.9999, 1.0])
def test_elastic_net_distribution(l1_ratio):
    prior = ElasticNet(l1_ratio, torch.tensor(2.0, dtype=torch.float64))
    grid = np.linspace(-60, 60, 200_001)
    density = prior.log_prob(torch.tensor(grid)).exp().numpy()
    cdf = integrate.cumulative_trapezoid(density, grid, initial=0)
    assert cdf[-1] == pytest.approx(1, abs=1e-7)
    assert stats.kstest(prior.sample([4000]), lambda x: np.interp(x, grid, cdf)).pvalue > 1e-3


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"coeff": dist.Normal(0, 1)}, "'coeff'.*Did you mean 'coef'"),
        ({"gate": dist.Beta(1, 1)}, "'gate'.*not a variable"),
        ({"site_effect": dist.Normal(0, 1)}, "'site_sd' instead"),
        ({"coef": 1.0}, "must be a Pyro distribution"),
        ({"intercept": HorseshoePrior()}, "must be a Pyro distribution"),
        ({"coef": dist.Normal(torch.zeros(7), 1)}, r"shape \(7,\).*3"),
        ({"coef": dist.Poisson(1.0)}, "continuous"),
        ({"coef": HorseshoePrior(expected_nonzero=3)}, "below the 3"),
        ({"dispersion": dist.Normal(1, 1)}, r"'dispersion'.*within \(0, inf\)"),
        ({"power": dist.Uniform(0.5, 2)}, r"within \(1, 2\)"),
        ([dist.Normal(0, 1)], "must be a dict"),
    ],
)
def test_bad_priors(priors, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model_of("tweedie", "x + area + (1|site)", priors=priors)


def test_bad_shrinkage_arguments():
    with pytest.raises(ValueError, match=r"l1_ratio.*1\.5"):
        ElasticNetPrior(1.5)
    with pytest.raises(ValueError, match=r"slab_scale.*-1"):
        HorseshoePrior(slab_scale=-1)


def test_inverse_gamma_is_scipys():
    prior, x = InverseGamma(torch.tensor(0.5), torch.tensor(0.1)), torch.tensor([0.01, 1, 1e6])
    expected = stats.invgamma(0.5, scale=0.1)
    np.testing.assert_allclose(prior.log_prob(x), expected.logpdf(x), rtol=1e-5)
    assert stats.kstest(prior.expand([4000]).sample(), expected.cdf).pvalue > 1e-3
