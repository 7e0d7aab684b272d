"""The compiled density is the Pyro model's, up to a constant."""

import numpy as np
import pyro.distributions as dist
import pytest
import scipy.sparse as sp
import torch

from pyrocount import GLM, ElasticNetPrior, HorseshoePrior
from pyrocount.families import get_family
from tests.glm.helpers import FAMILIES, assert_equals_pyro, model_of, portfolio

FIXED = {"concentration": 2.5, "gate": 0.2, "dispersion": 1.7, "power": 1.3}
INPUTS = {"offset": "shift", "exposure": "years", "weights": "w"}


@pytest.mark.parametrize("family", FAMILIES)
def test_defaults(family):
    assert_equals_pyro(model_of(family))


@pytest.mark.parametrize("family", FAMILIES)
def test_offset_exposure_weights_formulas_and_groups(family):
    names = [name for name, own in get_family(family).parameters.items() if own.may_have_formula]
    formulas = dict.fromkeys(names, "~ x + flag + offset(shift) + (1|crew)")
    model = model_of(family, "x * area + (1|site) + (1|crew)", **INPUTS, **formulas)
    assert_equals_pyro(model)


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "poisson"])
def test_fixed_parameters(family):
    fixed = {name: FIXED[name] for name in get_family(family).parameters}
    assert_equals_pyro(model_of(family, **INPUTS, **fixed))


@pytest.mark.parametrize(
    ("family", "terms", "options"),
    [
        ("nb2", "x + (1|site)", {"weights": np.arange(150) % 3}),
        ("nb2", "x", {"concentration": float("inf")}),
        ("zip", "x", {"gate": 0}),
        ("tweedie", "x", {"exposure": "years"}),
        ("tweedie", "x", {"power": 1.7}),
        ("gamma", "0 + area + x", {"dispersion": "~ 1"}),
        ("poisson", "1", {}),
        ("poisson", "x + C(site):C(crew):area + C(w > 1)", {}),
        ("poisson", "bs(x, df=4) + poly(w, 2)", {}),
    ],
)
def test_other_options(family, terms, options):
    assert_equals_pyro(model_of(family, terms, **options))


@pytest.mark.parametrize("family", ["poisson", "nb2"])
def test_counts_too_large_for_the_short_formula(family):
    data = portfolio()
    assert_equals_pyro(model_of(family, data=data.assign(count=data["count"] * 10**9)))


def test_sparse_array():
    X = sp.random_array((60, 5), density=0.4, rng=0)
    assert_equals_pyro(GLM.from_arrays(X, np.arange(60) % 4))


@pytest.mark.parametrize(
    "priors",
    [
        {"coef": HorseshoePrior(), "site_sd": dist.HalfNormal(2.0)},
        {"coef": ElasticNetPrior(0.7), "site_sd": dist.Uniform(0.0, 3.0)},
        {"coef": ElasticNetPrior(1.0, 0.2), "site_sd": dist.HalfCauchy(1.0)},
        {
            "coef": dist.StudentT(3.0, 0.0, torch.tensor([0.1, 1, 2])),
            "power": dist.Uniform(1.2, 1.8),
        },
        {"coef": dist.Laplace(0.0, 1.0), "intercept": dist.Cauchy(3.0, 2.0)},
        {"coef": dist.HalfNormal(1.0), "dispersion": dist.Gamma(2.0, 0.1)},
        {"intercept": torch.distributions.Normal(0.0, 9.0), "dispersion": dist.LogNormal(2.0, 1.0)},
        {"x": dist.Normal(0.0, 0.1), "area[B]": dist.HalfNormal(1.0)},
        {"x": dist.Normal(0.0, 0.1), "coef": HorseshoePrior()},
        {"coef": dist.MultivariateNormal(torch.zeros(3), torch.eye(3) + 0.5)},
        {"dispersion": dist.Weibull(20.0, 2.0), "power": dist.AffineBeta(2.0, 3.0, 1.0, 1.0)},
    ],
    ids=lambda priors: "-".join(type(prior).__name__ for prior in priors.values()),
)
def test_users_priors(priors):
    model = model_of("tweedie", "x + area + (1|site)", priors=priors)
    assert_equals_pyro(model)


def test_beta_prior_on_the_gate():
    assert_equals_pyro(model_of("zip", priors={"gate": dist.Beta(2.0, 5.0)}))
