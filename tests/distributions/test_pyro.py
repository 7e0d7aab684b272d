"""The distributions as likelihoods in Pyro, against posteriors summed on a grid."""

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, autoguide
from pyro.infer.inspect import get_dependencies
from torch.testing import assert_close

import pyrocount as pc
from tests.distributions.cases import main_cases, over

ROWS = 200


def likelihood(case, log_mean):
    first, *rest = case.parameters
    mean = log_mean if first.startswith("log") else log_mean.exp()
    return case.make(mean, *[case.parameters[name] for name in rest])


def model(case, y=None, batch=None):
    log_mean = pyro.sample("log_mean", dist.Normal(0.0, 3.0))
    with pyro.plate("rows", ROWS, subsample_size=batch) as rows:
        pyro.sample("y", likelihood(case, log_mean), obs=None if y is None else y[rows])


def data_and_posterior(case):
    y, grid = case.make().sample((ROWS,)), torch.linspace(0.5, 2.5, 2000)
    log_posterior = likelihood(case, grid[:, None]).log_prob(y).sum(-1) - grid**2 / 18
    weights = log_posterior.softmax(0)
    mean = weights @ grid
    return y, mean, (weights @ (grid - mean) ** 2).sqrt()


@main_cases
@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_nuts(case, jit):
    y, mean, sd = data_and_posterior(case)
    nuts = NUTS(model, jit_compile=jit, ignore_jit_warnings=True, max_tree_depth=3)
    mcmc = MCMC(nuts, 250, 100, disable_progbar=True)
    mcmc.run(case, y)
    draws = mcmc.get_samples()["log_mean"]
    monte_carlo = pyro.ops.stats.effective_sample_size(draws[None]).clamp(max=250) ** -0.5
    assert abs(draws.mean() - mean) < 4 * sd * monte_carlo
    assert abs(draws.std() / sd - 1) < 4 * monte_carlo


@main_cases
def test_svi_with_subsampling_and_vectorised_particles(case):
    y, mean, sd = data_and_posterior(case)
    guide = autoguide.AutoNormal(
        model, init_loc_fn=autoguide.init_to_value(values={"log_mean": torch.tensor(1.0)})
    )
    elbo = Trace_ELBO(num_particles=16, vectorize_particles=True, max_plate_nesting=1)
    svi = SVI(model, guide, pyro.optim.ClippedAdam({"lr": 0.05, "lrd": 0.99}), elbo)
    for _ in range(400):
        svi.step(case, y, batch=100)
    assert abs(guide.median()["log_mean"] - mean) < 0.5 * sd
    assert guide.scales.log_mean.item() == pytest.approx(sd.item(), rel=0.2)


@main_cases
def test_the_laplace_guide_sees_the_likelihoods_curvature(case):
    y, mean, sd = data_and_posterior(case)
    at_mode = autoguide.init_to_value(values={"log_mean": mean})
    guide = autoguide.AutoLaplaceApproximation(model, init_loc_fn=at_mode)
    guide(case, y)
    assert_close(
        guide.laplace_approximation(case, y).get_posterior().stddev[0], sd, rtol=0.02, atol=0
    )


@main_cases
@pytest.mark.parametrize("parallel", [False, True])
def test_predictive(case, parallel):
    log_mean = torch.full((50,), 4.0).log()
    draws = Predictive(model, {"log_mean": log_mean}, parallel=parallel)(case)["y"]
    assert draws.shape == (50, ROWS)
    assert abs(draws.mean() - case.make().mean) < 5 * case.make().stddev / 100


@main_cases
def test_masks_and_dependency_tracking(case):
    y, keep = case.make().sample((ROWS,)), torch.arange(ROWS) % 3 > 0
    fixed = poutine.condition(model, {"log_mean": torch.tensor(4.0).log()})
    trace = poutine.trace(poutine.mask(poutine.block(fixed, hide=["log_mean"]), keep)).get_trace(
        case, y
    )
    assert_close(trace.log_prob_sum(), case.log_prob(y)[keep].sum())
    assert "log_mean" in get_dependencies(model, (case, y))["prior_dependencies"]["y"]


@pytest.mark.parametrize(
    "infer",
    [
        lambda model: MCMC(NUTS(model), 5, disable_progbar=True).run(),
        lambda model: autoguide.AutoNormal(model)(),
        lambda model: autoguide.AutoDelta(model)(),
        lambda model: autoguide.AutoMultivariateNormal(model)(),
    ],
)
def test_a_latent_tweedie_site_is_refused(infer):
    with pytest.raises(ValueError, match="mass at zero"):
        infer(lambda: pyro.sample("z", pc.Tweedie(1.0, 1.0, 1.5).expand([2]).to_event(1)))


@over("gamma")
def test_a_latent_gamma_site_is_allowed(case):
    assert autoguide.AutoNormal(lambda: pyro.sample("z", case.make()))()["z"] > 0
