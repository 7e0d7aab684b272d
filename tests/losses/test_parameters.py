"""Parameters for each element or output, saved state, export, and the loss of any distribution."""

import datetime
import math

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from torch.testing import assert_close

import pyrocount as pc
from tests import oracles
from tests.oracles import doubles

MEAN, Y = doubles([[1, 2], [3, 4], [5, 6]]), doubles([[0, 3], [2, 0], [9, 1]])
EACH = doubles([[1.2, 1.7], [1.4, 1.1], [1.9, 1.5]])
CASES = {  # the loss, its parameter, and the oracle of (y, mean, parameter)
    "theta": (
        lambda **x: pc.NegativeBinomialNLLLoss(log_input=True, **x),
        "theta",
        lambda *x: -oracles.nb2(*x),
    ),
    "dispersion": (pc.TweedieNLLLoss, "dispersion", lambda *x: -oracles.tweedie(*x, 1.5)),
    "p": (pc.TweedieNLLLoss, "p", lambda y, mu, p: -oracles.tweedie(y, mu, 1, p)),
    "deviance": (pc.TweedieLoss, "p", oracles.tweedie_deviance),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.filterwarnings("ignore:All targets are integers")
def test_a_parameter_for_each_element_or_output(case, torch_ops):
    make, name, oracle = CASES[case]
    loss, each = make(reduction="none"), EACH.clone().requires_grad_()
    expected = doubles(np.vectorize(oracle)(Y, MEAN, EACH))
    assert_close(loss(MEAN.log(), Y, **{name: each}), expected)
    assert torch.autograd.gradcheck(
        lambda x: loss(MEAN.log(), Y, **{name: x}), each, fast_mode=True
    )
    by_output = doubles(np.vectorize(oracle)(Y, MEAN, EACH[0]))
    assert_close(make(reduction="none", **{name: [1.2, 1.7]})(MEAN.log(), Y), by_output)
    with pytest.raises(ValueError, match=rf"{name} must be .* nan at index \[0, 0\]"):
        loss(MEAN.log(), Y, **{name: EACH * math.nan})
    if case != "deviance":
        assert_close(-loss.distribution(MEAN.log(), **{name: EACH}).log_prob(Y), expected)
        learned = make(**{name: [1.2, 1.7], f"learn_{name}": True})
        assert_close(learned(MEAN.log(), Y), by_output.mean(), rtol=1e-6, atol=0)
        assert [x.shape for x in learned.parameters()] == [(2,)]
        with pytest.raises(ValueError, match="is learned"):
            learned(MEAN.log(), Y, **{name: EACH})


def test_a_parameter_that_the_loss_lacks():
    with pytest.raises(TypeError, match="GammaLoss takes no p"):
        pc.GammaLoss()(MEAN, Y + 1, p=1.5)


@pytest.mark.parametrize(
    ("exposure", "message"),
    [
        (np.array([1, 2], "timedelta64[D]"), "exposure holds time spans"),
        (pd.Series(pd.to_timedelta([1, 2], "D")), "exposure holds time spans"),
        (np.timedelta64(1, "ns"), "exposure holds time spans"),
        (datetime.timedelta(1), "exposure holds time spans"),
        (np.array(["2020", "2021"], "datetime64[D]"), "exposure must hold real numbers"),
        (np.ma.array([1.0, 2.0], mask=[0, 1]), "exposure is a NumPy masked array"),
    ],
)
def test_what_is_not_plain_numbers_is_refused(exposure, message):
    with pytest.raises(TypeError, match=message):
        pc.PoissonDevianceLoss()(MEAN[0], Y[0], exposure=exposure)


def narrow(**changes):
    settings = {"p": 1.3, "dispersion": 50, "learn_p": True, "p_bounds": (1.1, 1.5)}
    return pc.TweedieNLLLoss(**settings | changes)


@pytest.mark.parametrize(
    ("saved", "other"),
    [
        (narrow(), pc.TweedieNLLLoss(learn_p=True)),
        (narrow(), narrow(dispersion=49)),
        (narrow(), narrow(p_bounds=(1.1, 1.6))),
        (narrow(), narrow(link="identity")),
        (pc.NegativeBinomialNLLLoss(2, True, 1), pc.NegativeBinomialNLLLoss(2, True)),
        (pc.TweedieLoss(1.2), pc.TweedieLoss(1.3)),
    ],
)
def test_a_state_does_not_load_under_other_settings(saved, other):
    with pytest.raises(RuntimeError, match="other settings"):
        torch.nn.Sequential(other).load_state_dict(torch.nn.Sequential(saved).state_dict(), False)


def test_a_state_loads_from_another_start_and_without_its_settings():
    for state in (narrow().state_dict(), {"raw_p": torch.tensor(0.0)}):
        (loss := narrow(p=1.2)).load_state_dict(state)
        assert loss.p.item() == pytest.approx(1.3)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_loss_can_backpropagate(strict):
    loss, y = pc.NegativeBinomialNLLLoss(2.0, True, log_input=True), Y[:, 0].float()
    exported = torch.export.export(loss, (torch.ones(3), y), strict=strict).module()
    x = torch.zeros(3, requires_grad=True)
    slope, in_theta = torch.autograd.grad(exported(x, y), [x, *exported.parameters()])
    assert_close(slope, (1 - y) * 2 / 9)
    assert_close(in_theta, torch.autograd.grad(loss(x, y), loss.raw_theta)[0])


def hurdle(x):
    return pc.Hurdle(pc.Poisson(log_rate=x[:, :1]), gate_logits=x[:, 1:])


def gamma(x):
    return torch.distributions.Gamma(x[:, 1].exp(), x[:, 0].exp())


@pytest.mark.parametrize(
    ("make", "oracle"),
    [
        (hurdle, lambda y: stats.poisson.logpmf(y, 1) - np.log(2 - 2 / math.e)),
        (gamma, stats.expon.logpdf),
    ],
)
def test_the_loss_of_any_distribution(make, oracle, torch_ops):
    x = doubles([[math.nan, 0], [0, 0], [0, 0]], requires_grad=True)
    y, mask = doubles([-1, 2, 5]), torch.tensor([False, True, True])
    rows = {"mask": mask, "weights": doubles([math.nan, 1, 3])}
    terms = doubles([0, -oracle(2), -3 * oracle(5)])
    for reduction, expected in {"none": terms, "sum": terms.sum(), "mean": terms.sum() / 4}.items():
        assert_close(value := pc.NLLLoss(make, reduction)(x, y, **rows), expected)
    (slope,) = torch.autograd.grad(value, x)
    assert slope.isfinite().all()
    assert not slope[0].any()
    assert pc.NLLLoss(make)(x, y, mask=mask & False) == 0
    with pytest.raises(ValueError, match=r"target must be .* -1 at index \[0"):
        pc.NLLLoss(make)(x.nan_to_num(), y)
    with pytest.raises(ValueError, match="does not match"):
        pc.NLLLoss(make)(x[1:], y)
