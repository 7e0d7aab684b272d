"""The public wrappers: nesting, bounds in every form, and bad input."""

import math
import pickle

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.contrib.forecast import Forecaster, ForecastingModel
from pyro.infer import autoguide
from scipy import stats
from torch.testing import assert_close

from pyrocount import (
    Censored,
    ConwayMaxwellPoisson,
    Hurdle,
    NegativeBinomial1,
    NegativeBinomial2,
    Poisson,
    Truncated,
    Tweedie,
    ZeroInflated,
)
from tests.oracles import doubles


def nested(rate, lower, upper):
    return Censored(ZeroInflated(Truncated(Poisson(rate), lower), gate=0.25), upper=upper)


def test_nested_wrappers_are_one_compiled_loop():
    """The false alarm rate is 1e-4."""
    k = np.arange(7)
    mass = 0.75 * stats.poisson.pmf(k, 4) * (k > 2) / stats.poisson.sf(2, 4) + 0.25 * (k == 0)
    mass[6] = 1 - mass[:6].sum()
    rate = doubles(4, requires_grad=True)
    ours = pickle.loads(pickle.dumps(nested(rate, 2, 6)))
    assert_close(ours.mean, doubles(mass @ k))
    y, mass = doubles(k[mass > 0]), mass[mass > 0]
    assert_close(ours.log_prob(y), doubles(mass).log())
    assert torch.autograd.gradcheck(lambda x: nested(x, 2, 6).log_prob(y), rate)
    observed = (ours.sample((5000, 1)) == y).sum(0)
    assert stats.chisquare(observed, 5000 * mass).pvalue > 1e-4


def test_a_truncation_far_in_the_tail_draws_at_once(torch_ops):
    """An exponential forgets its past. The false alarm rate is 1e-4."""
    far = Truncated(Tweedie(doubles(1), 1.0, 2), 3000.0)
    assert stats.kstest(far.sample((2000,)) - 3000, "expon").pvalue > 1e-4
    assert far.mean.item() == pytest.approx(3001, rel=1e-11)
    assert (Truncated(Poisson(1e-12), 0).sample((100,)) == 1).all()


def test_the_truncated_and_the_censored_normal(torch_ops):
    normal, truth = Tweedie(doubles(1), 4.0, 0), stats.truncnorm(-1, 1.5, 1, 2)
    ours = Truncated(normal, -1.0, 4.0)
    found = ours.mean, ours.variance, ours.icdf(0.3), ours.cdf(0.5)
    assert_close(torch.stack(found), doubles([*truth.stats(), truth.ppf(0.3), truth.cdf(0.5)]))
    tobit = stats.norm.cdf(0.5) + 2 * stats.norm.pdf(0.5)
    assert Censored(normal, 0.0).mean.item() == pytest.approx(tobit)


def test_bounds_broadcast_and_infinity_is_none(torch_ops):
    base, y = NegativeBinomial2(doubles(3), 2.0), doubles(4)
    lower, upper = doubles([[-math.inf], [0]]), doubles([math.inf, 4])
    truth = stats.nbinom(2, 0.4)
    kept = truth.cdf(upper.numpy()) - truth.cdf(lower.numpy())
    assert_close(Truncated(base, lower, upper).log_prob(y), doubles(np.log(truth.pmf(4) / kept)))
    assert_close(Truncated(base, 0, upper).log_prob(y), doubles(np.log(truth.pmf(4) / kept[1])))
    censored = Censored(base.expand((3, 1, 1)), lower, upper)
    assert censored.batch_shape == censored.lower.shape == censored.sample().shape == (3, 2, 2)
    assert_close(censored.log_prob(y)[0, 0].exp(), doubles([truth.pmf(4), truth.sf(3)]))
    assert_close(censored.mean[0, 0, 0], doubles(3))


def test_float32_outcomes_meet_a_bound_that_float32_cannot_hold(torch_ops):
    base = Tweedie(1000.0, 1.0, 2)
    assert_close(Censored(base, upper=1000.1).log_prob(torch.tensor(1000.1)), torch.tensor(-1.0001))
    narrow = Truncated(base, 1000.0, 1000.001)
    assert narrow.support.check(narrow.sample((200,))).all()


def test_the_nb1_reaches_the_poisson_with_its_slope(torch_ops):
    phi, y = doubles(0, requires_grad=True), doubles([0, 2, 9])
    value = NegativeBinomial1(3.0, phi.expand(3)).log_prob(y)
    assert_close(value, doubles(stats.poisson.logpmf(y, 3)))
    assert_close(torch.autograd.grad(value.sum(), phi)[0], (((y - 3) ** 2 - y) / 6).sum())


COUNT, AMOUNT = Poisson(3.0), Tweedie(3.0, 1.0, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Truncated(COUNT, 5, 2), "bounds of Truncated cross.* -3"),
        (lambda: Censored(AMOUNT, torch.tensor([1, 4]), 4), r"cross.* at index \[1\]"),
        (lambda: Truncated(COUNT, math.nan), "lower must be a number"),
        (lambda: Truncated(COUNT, 2).log_prob(2), "above the bound 2, but is 2"),
        (lambda: Truncated(COUNT, 0).log_prob(torch.zeros(1)), "above the bound 0"),
        (lambda: Censored(AMOUNT, upper=5).log_prob(6), "at most the bound 5, but is 6"),
        (lambda: Truncated(COUNT, 2.2, 2.8).sample(), "has no mass"),
        (lambda: Truncated(AMOUNT, upper=-1).mean, "has no mass"),
        (lambda: Hurdle(Poisson(0.0), gate=0.5).log_prob(1), "never above zero"),
        (lambda: Censored(COUNT, upper=2.5), "upper must be a whole number"),
        (lambda: Hurdle(Tweedie(0.0, 1.0, 0), gate=0.5), "no meaning"),
        (lambda: ZeroInflated(COUNT), "exactly one of gate"),
        (lambda: Hurdle(Poisson(torch.ones(2)), gate=torch.ones(3)), "do not broadcast"),
        (lambda: Truncated(dist.Poisson(3.0), 0), "one of pyrocount's distributions"),
    ],
)
def test_messages(call, message, torch_ops):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_only_a_truncated_density_may_be_latent(torch_ops):
    assert 1 < autoguide.AutoNormal(lambda: pyro.sample("z", Truncated(AMOUNT, 1, 2)))()["z"] < 2
    with pytest.raises(ValueError, match="cannot be latent"):
        autoguide.AutoNormal(lambda: pyro.sample("z", Censored(AMOUNT, 1, 2)))()


@pytest.mark.parametrize("wrap", [lambda base: base, lambda base: Hurdle(base, gate=0.0)])
def test_pyro_forecasts_with_our_noise(wrap, torch_ops):
    """The rate steps from 50 to 500, as the covariate says. 150 is over six standard deviations."""

    class Model(ForecastingModel):
        def model(self, zero_data, covariates):
            shift = pyro.sample("shift", dist.Normal(0.0, 1e-3))
            self.predict(wrap(Poisson(log_rate=covariates + shift[..., None])), zero_data)

    rates = torch.tensor([50.0] * 6 + [500.0] * 2)[:, None]
    forecaster = Forecaster(Model(), rates[:6], rates[:6].log(), num_steps=1, log_every=0)
    draws = forecaster(rates[:6], rates.log(), num_samples=5)
    assert draws.shape == (5, 2, 1)
    assert (abs(draws - 500) < 150).all()


def test_the_log_prob_of_an_expanded_distribution_can_be_written_to():
    value = NegativeBinomial2(3.0, 2.0).expand((4,)).log_prob(torch.tensor(1.0))
    value[0] = 0
    assert (value[1:] < 0).all()


NEW = {
    "nb1": lambda x: NegativeBinomial1(x, 0.5),
    "compois": lambda x: ConwayMaxwellPoisson(x, 0.5 + 0 * x),
    "hurdle": lambda x: Hurdle(Poisson(x), gate=x / 10),
    "nested": lambda x: nested(x, 2, 6),
}


@pytest.mark.parametrize("name", NEW)
def test_second_derivatives_bad_parameters_and_the_meta_device(name, torch_ops):
    make, y = NEW[name], doubles([0, 3, 6])
    x = doubles(3.3, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: make(x).log_prob(y), x, fast_mode=True)
    with pyro.validation_enabled(False):
        assert make(doubles(-1)).log_prob(y).isnan().all()
        assert make(doubles(-1)).sample().isnan()
    assert make(torch.ones(3, device="meta")).log_prob(y.to("meta")).is_meta


def test_a_hurdle_under_the_compiler_and_torch_func():
    def total(x):
        return NEW["hurdle"](x).log_prob(y).sum()

    x, y = doubles(3, requires_grad=True), doubles([0, 2])
    slope = doubles(1 / 3 - 1 / 7 + 2 / 3 - 1 / (1 - math.exp(-3)))
    torch.compiler.reset()
    compiled = torch.compile(total, fullgraph=True, backend="aot_eager")
    assert_close(torch.autograd.grad(compiled(x), x)[0], slope)
    assert_close(torch.func.vmap(torch.func.grad(total))(x[None])[0], slope)
