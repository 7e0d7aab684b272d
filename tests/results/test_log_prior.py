import numpy as np
import pyro.distributions as dist
from scipy import stats

from pyrocount import load
from pyrocount.inference.inference_data import to_datasets
from tests.glm.helpers import model_of


def test_the_log_prior_is_that_of_the_chosen_priors_and_survives_saving(tmp_path):
    priors = {"intercept": dist.Normal(1.0, 2.0), "coef": dist.Laplace(0.0, 0.5)}
    fit = model_of("poisson", "x + area + (1|site)", priors=priors).fit(progress=False)
    fit.save(tmp_path / "fit.nc")
    groups = to_datasets(load(tmp_path / "fit.nc").to_arviz(num_draws=100))
    draws = groups["posterior"]
    expected = stats.norm(1, 2).logpdf(draws["intercept"]) + stats.expon.logpdf(draws["site_sd"])
    expected += stats.laplace(0, 0.5).logpdf(draws["coef"]).sum(-1)
    np.testing.assert_allclose(groups["log_prior"]["lprior"], expected)
    assert "lprior" not in draws
