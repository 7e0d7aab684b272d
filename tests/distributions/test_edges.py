"""Inputs on which other libraries fail, and input that is wrong."""

import math
from functools import partial

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from torch.distributions import transform_to

from pyrocount import NegativeBinomial2 as NB2
from pyrocount import Tweedie
from pyrocount import ZeroInflatedNegativeBinomial2 as ZINB
from pyrocount import ZeroInflatedPoisson as ZIP
from tests import oracles
from tests.distributions.cases import every_case, main_cases
from tests.oracles import doubles, error

F32, F64 = torch.float32, torch.float64


@pytest.mark.parametrize(
    ("family", "parameters", "dtype", "y", "expected"),
    [
        (NB2, {"mean": 5, "concentration": 1e6}, F32, 3, -1.9634452),
        (NB2, {"log_mean": 4, "concentration": 6e16}, F64, 39, -5.2299103),
        (NB2, {"mean": 3e8, "concentration": 500}, F32, 3e8, -17.331095),
        (NB2, {"mean": 5, "concentration": math.inf}, F64, 3, oracles.poisson(3, 5)),
        (NB2, {"log_mean": 800, "concentration": 2}, F32, 1, oracles.nb2(1, mp.exp(800), 2)),
        (NB2, {"log_mean": -800, "concentration": 2}, F32, 1, oracles.nb2(1, mp.exp(-800), 2)),
        (NB2, {"log_mean": 800, "concentration": 2}, F64, 0, oracles.nb2(0, mp.exp(800), 2)),
        (NB2, {"log_mean": -800, "concentration": math.inf}, F64, 1, -800),
        (partial(ZIP, gate=0.0), {"rate": 200}, F32, 0, -200),
        (ZIP, {"rate": 2000, "gate": 0}, F64, 0, -2000),
        (ZIP, {"rate": 3, "gate": 1}, F32, 0, 0),
        (ZIP, {"rate": 3, "gate_logits": 20}, F32, 2, oracles.zip_(2, 3, 20)),
        (ZIP, {"rate": 3, "gate_logits": -math.inf}, F32, 0, -3),
        (ZIP, {"rate": 3, "gate_logits": math.inf}, F32, 0, 0),
        (ZIP, {"log_rate": 800, "gate_logits": 0}, F64, 0, math.log(0.5)),
        (ZIP, {"log_rate": -800, "gate_logits": 0}, F64, 1, math.log(0.5) - 800),
        (Tweedie, {"mean": 1, "dispersion": 4, "power": 1.5}, F64, 0, -0.5),
        (Tweedie, {"mean": 1, "dispersion": 4, "power": 1.5}, F64, 1, -2.26379517),
        (Tweedie, {"log_mean": -800, "dispersion": 4, "power": 1.5}, F64, 1, -math.exp(400) / 2),
    ],
)
def test_hard_values_with_finite_gradients(family, parameters, dtype, y, expected, path):
    tensors = {k: torch.tensor(x, dtype=dtype, requires_grad=True) for k, x in parameters.items()}
    dist = family(**tensors)
    for _ in ("before", "after"):
        value = dist.log_prob(torch.tensor(y, dtype=dtype))
        assert error(value, expected) < 1e-7
        assert all(x.isfinite() for x in torch.autograd.grad(value, list(tensors.values())))
        _ = dist.sample(), dist.mean, dist.variance


@pytest.mark.parametrize(
    ("make", "slope"),
    [
        (lambda mu: NB2(mu, 2.0), -1),
        (lambda mu: ZIP(mu, gate=0.25), -0.75),
        (lambda mu: ZINB(mu, 2.0, gate_logits=0.0), -0.5),
        (lambda mu: Tweedie(mu, 2.0, 1), -0.5),
        (lambda mu: Tweedie(mu, 2.0, 1.5), 0),  # the true slope is infinite
    ],
)
def test_a_mean_of_zero_puts_all_mass_at_zero(make, slope, path):
    mean = torch.zeros((), requires_grad=True)
    value = make(mean).log_prob(torch.tensor([0, 2]))
    assert value.tolist() == [0, -math.inf]
    assert torch.autograd.grad(value[0], mean)[0] == slope
    with torch.no_grad():
        assert not make(mean).sample((3000,)).any()
        assert make(mean).cdf(torch.tensor([-1, 0, 2])).tolist() == [0, 1, 1]
        assert make(mean).icdf(torch.tensor([0, 0.5, 1])).tolist() == [0, 0, 0]


def test_a_tiny_dispersion_inside_a_batch(path):
    phi = doubles([1, 1e-20, 4])
    truth = [oracles.tweedie(0.5, 0.5, x, 1.5) for x in phi.tolist()]
    assert error(Tweedie(0.5, phi, 1.5).log_prob(0.5), truth).max() < 1e-14


BAD = {
    "mean": [-1, math.nan, math.inf],
    "rate": [-1, math.nan, math.inf],
    "log_mean": [math.nan, math.inf],
    "log_rate": [math.nan, math.inf],
    "concentration": [0, -1, math.nan],
    "dispersion": [0, -1, math.nan, math.inf],
    "power": [0.5, 1, 2, 2.5, math.nan],
    "gate": [-0.1, 1.1, math.nan],
    "gate_logits": [math.nan],
}


@every_case
def test_bad_parameters(case, path):
    for i, name in enumerate(case.parameters):
        for bad in BAD[name]:
            if (name, bad, case.fixed.get("power")) == ("mean", -1, 0):
                continue  # a normal's mean may be negative
            parameters = case.tensors((2,))
            parameters[i][1] = bad
            with pytest.raises(ValueError, match=rf"{name} must be .*{bad} at index \[1\]"):
                case.make(*parameters)
            dist, y = case.make(*parameters, validate_args=False), case.y()[:, None]
            value = dist.log_prob(y)
            torch.testing.assert_close(value[:, 0], case.log_prob(case.y()))
            assert value[:, 1].isnan().all()
            assert not dist.sample((3000,))[:, 1].isfinite().any() or bad == math.inf
            if path == "compiled":
                assert dist.cdf(y)[:, 1].isnan().all()
                assert not dist.icdf(0.5)[1].isfinite()


@main_cases
@pytest.mark.parametrize("bad", [-1, math.nan, math.inf, 0.5])
def test_bad_outcomes(case, bad, path):
    y = case.y()
    y[3] = bad if case.step or bad != 0.5 else -0.5
    with pytest.raises(ValueError, match=r"An outcome of \w+ must be .* at index \[3\]"):
        case.make().log_prob(y)
    parameters = case.tensors(grad=True)
    dist = case.make(*parameters, validate_args=False)
    assert not dist.log_prob(y)[3] > -math.inf
    masked = dist.mask(torch.arange(5) != 3).log_prob(y).sum()
    assert all(x.isfinite() for x in torch.autograd.grad(masked, parameters))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NB2(1.0, 1.0, log_mean=0.0), "exactly one of mean and log_mean"),
        (lambda: ZIP(1.0), "exactly one of gate and gate_logits"),
        (lambda: NB2(1.0), "needs concentration"),
        (lambda: NB2(torch.ones(2), torch.ones(3)), r"mean: \(2,\), concentration: \(3,\)"),
        (lambda: NB2(1.0, 1.0).log_prob(torch.tensor(0.5)), "exposure="),
        (lambda: NB2(1.0, 1.0).icdf(1.5), "between 0 and 1"),
        (lambda: Tweedie(1.0, 1.0, 0.5), "power must be strictly between 1 and 2"),
        (lambda: Tweedie(1.0, 1.0, 2).log_prob(torch.tensor(0.0)), "positive"),
        (lambda: Tweedie(1.0, 0.3, 1).log_prob(torch.tensor(1.0)), "multiple of the dispersion"),
        (lambda: torch.vmap(lambda x: NB2(x, 1.0).mean)(-torch.ones(2)), "mean must be"),
    ],
)
def test_messages(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_power_constraint_never_reaches_its_ends():
    power = transform_to(Tweedie.arg_constraints["power"])(torch.tensor([-1e3, 1e3]))
    assert 1 < power[0] < power[1] < 2


def test_numbers_and_arrays_keep_their_digits():
    tail = stats.ncx2.cdf(
        2 * 2 * 10**0.5, 2, 2 * 2 * 10**0.5 * Tweedie(10.0, 1, 1.5).icdf(1 - 1e-8).item() / 10
    )
    assert tail == pytest.approx(1e-8, rel=1e-4)
    assert NB2(10, 2).icdf([1 - 1e-9]).item() == stats.nbinom.ppf(1 - 1e-9, 2, 1 / 6)
    assert ZIP(3.0, gate=1 - 1e-9).mean.item() == pytest.approx(3e-9)
    with pytest.raises(ValueError, match=r"integer, but is 2\.0000001"):
        NB2(3.0, 2.0).log_prob(2.0000001)
    y = np.array([5, 0, 2])
    for held in (pd.Series(y, index=[7, 8, 9]), y[::-1].copy()[::-1], y.astype("uint32"), list(y)):
        ours = NB2(3.0, 2.0).log_prob(held)
        np.testing.assert_allclose(ours, stats.nbinom.logpmf(y, 2, 0.4), rtol=1e-6)


def test_tensors_whose_memory_does_not_hold_their_values():
    negated = torch.complex(torch.zeros(1), torch.ones(1)).conj().imag[0]
    assert error(NB2(None, 2.0, log_mean=negated).log_prob(3), oracles.nb2(3, mp.exp(-1), 2)) < 1e-6
    zeros = torch._efficientzerotensor(3)
    assert error(NB2(1.0, 2.0).log_prob(zeros), oracles.nb2(0, 1, 2)).max() < 1e-6


def test_a_masked_row_whose_slope_overflows_adds_nothing():
    slope, x = torch.tensor(1.0, requires_grad=True), torch.tensor([0.0, -999.0])
    dist = Tweedie(log_mean=slope * x + slope - 1, dispersion=1.0, power=1.5)
    dist.mask(x > -999).log_prob(torch.tensor([3.0, 1.0])).sum().backward()
    assert slope.grad == pytest.approx(2)


def test_float32_quantiles_at_and_near_zero():
    dist = Tweedie(torch.rand(500) + 0.1, 2.0, 1.2)
    assert not dist.icdf(dist.cdf(0.0)).any()
    assert Tweedie(1.0, 100.0, 2).icdf(0.1) > 0


def test_icdf_inverts_a_subnormal_cdf(path):
    for dist in (
        NB2(torch.linspace(88, 103, 50), math.inf),
        Tweedie(torch.linspace(2000, 2600, 50), 1, 1.5),
    ):
        assert not dist.icdf(dist.cdf(0.0)).any()


def test_draws_where_the_mean_is_beyond_float64():
    """The inverse Gaussian tends to Lévy's distribution. The false alarm rate is 1e-4."""
    log_mean = torch.full((2000,), 720.0, dtype=torch.float64)
    assert not NB2(log_mean=log_mean, concentration=1e-3).sample().isnan().any()
    for y in Tweedie(
        log_mean=torch.stack([log_mean / 2, log_mean]), dispersion=1, power=3
    ).sample():
        assert stats.kstest(y, "levy").pvalue > 5e-5


def test_rng_must_be_a_generator():
    with pytest.raises(TypeError, match="rng must be a NumPy Generator"):
        NB2(1.0, 1.0).sample(rng=3)
