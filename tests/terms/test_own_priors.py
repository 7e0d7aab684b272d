import numpy as np
import pyro.distributions as dist
import pytest
import torch
from scipy import integrate, stats

from pyrocount import GLM, ElasticNetPrior, HorseshoePrior
from pyrocount.terms.shrinkage import ElasticNet
from tests.glm.helpers import draws_of, model_of


def test_printing_shows_the_priors():
    text = repr(
        model_of("zinb", "x + (1|site)", gate="~ area", priors={"intercept": dist.Cauchy(1, 4)})
    )
    for line in (
        "intercept ~ Cauchy(1, 4)",
        "coef[x] ~ Normal(0, 0.",
        "site_effect ~ Normal(0, site_sd)",
        "site_sd ~ Exponential(1)",
        "gate_coef[area[B]] ~ Normal(0, 2.5)",
        "concentration ~ LogNormal(0, 3)",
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


def test_any_prior_gives_the_posterior_found_by_quadrature():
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


def test_priors_by_term_and_by_label():
    priors = {"area": dist.Normal(1.0, 1e-3), "area[C]": dist.Normal(-2.0, 1e-3)}
    priors["gate_x"] = dist.Normal(0.01, 1e-5)
    model = model_of("zip", "x + area + flag", gate="~ x", priors=priors)
    assert "coef[area[C]] ~ Normal(-2, 0.001)" in repr(model)
    table = model.fit("laplace", progress=False).summary()
    np.testing.assert_allclose(
        table["mean"][["area[B]", "area[C]", "gate_coef[x]"]], [1, -2, 0.01], rtol=1e-3
    )
    assert table["sd"]["flag"] > 0.05
