import random

import numpy as np
import pyro
import pytest
import torch

from pyrocount import GLM, ConvergenceWarning
from pyrocount.glm import fitting
from pyrocount.glm.likelihood import TorchLikelihood
from tests.glm.helpers import draws_of, model_of, portfolio

APPROXIMATIONS = [{"method": "laplace"}, {"method": "svi"}, {"method": "svi", "batch_size": 200}]


def assert_agrees(fit, exact):
    ours, theirs = draws_of(fit), draws_of(exact)
    sd = theirs.std((0, 1))
    assert (abs(ours.mean((0, 1)) - theirs.mean((0, 1))) < 0.3 * sd).all()
    np.testing.assert_allclose(ours.std((0, 1)), sd, rtol=0.2)


@pytest.mark.parametrize("checked_rows", [fitting.CHECKED_ROWS, 0])
@pytest.mark.parametrize("options", APPROXIMATIONS, ids=str)
def test_approximations_agree_with_nuts(options, checked_rows, monkeypatch):
    monkeypatch.setattr(fitting, "CHECKED_ROWS", checked_rows)
    model = model_of("tweedie", data=portfolio(800), exposure="years")
    fit = model.fit(**options, progress=False)
    assert not fit.problems
    assert_agrees(fit, model.fit(progress=False))
    assert "power" in fit.summary().index


@pytest.mark.filterwarnings("ignore:The Gaussian")  # six levels leave the sd a heavy tail
def test_laplace_with_groups_agrees_with_nuts():
    model = model_of("poisson", "x + (1|site)", portfolio(600))
    assert_agrees(model.fit("laplace"), model.fit(progress=False))


def test_laplace_through_torch(path, monkeypatch):
    model = model_of("zinb", data=portfolio(800))
    monkeypatch.setattr(fitting, "CHECKED_ROWS", 0)
    expected = draws_of(model.fit("laplace", draws=50))
    device = torch.empty(()).device
    monkeypatch.setattr(fitting, "Likelihood", lambda *args: TorchLikelihood(*args, device))
    np.testing.assert_allclose(draws_of(model.fit("laplace", draws=50)), expected, atol=1e-5)


def test_importance_sampling_corrects_a_skewed_posterior():
    # One count of 1 under a nearly flat prior: the rate is Gamma(1), whose log has mean −γ.
    model = GLM("y ~ 1", {"y": [1]}, priors={"intercept": pyro.distributions.Normal(0.0, 1e3)})
    assert draws_of(model.fit("laplace")).mean() == pytest.approx(-np.euler_gamma, abs=0.08)


@pytest.mark.parametrize("options", [{"method": "nuts"}, *APPROXIMATIONS[:2]], ids=str)
def test_seeded_and_free_of_side_effects(options):
    model = model_of("nb2")
    pyro.param("shift", torch.ones(2))

    def state():
        store = {name: value.tolist() for name, value in pyro.get_param_store().items()}
        numpy_state = np.random.get_state()[1].tolist(), np.random.get_state()[2]
        return (
            store,
            torch.get_rng_state().tolist(),
            numpy_state,
            random.getstate(),
            torch.get_num_threads(),
        )

    before = state()
    first, again, other = (
        draws_of(model.fit(**options, seed=s, progress=False)) for s in (1, 1, 2)
    )
    assert state() == before
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(("method", "bar"), [("nuts", None), ("svi", "SVI")])
def test_progress(method, bar, capfd):
    model = model_of("poisson")
    model.fit(method, progress=False)
    assert capfd.readouterr() == ("", "")
    assert draws_of(model.fit(method)).shape == (4, 1000, 4)
    assert bar is None or bar in capfd.readouterr().err  # nutpie draws only on a terminal


def test_untrustworthy_fits_say_so():
    model = model_of("zinb", "x + area + (1|site)", gate="~ x + area")
    with pytest.warns(ConvergenceWarning) as caught:
        fit = model.fit(draws=30, warmup=5, target_accept=0.2, progress=False)
    assert fit.problems == [str(warning.message) for warning in caught]
    assert caught[0].filename == __file__
    for sign in ("diverged", "R-hat", "ESS"):
        assert any(sign in problem for problem in fit.problems)
    wide = GLM.from_arrays(np.random.default_rng(0).normal(size=(20, 60)), np.arange(20) % 3)
    with pytest.warns(ConvergenceWarning, match='Pareto k.*method="nuts"'):
        wide.fit("laplace")


def test_past_the_dense_limit_nuts_still_samples_and_laplace_refuses(monkeypatch):
    model = model_of("poisson", "x + w + flag + shift + years + I(w^2) + area")
    exact = model.fit(progress=False)
    monkeypatch.setattr(fitting, "DENSE_LIMITS", dict.fromkeys(fitting.DENSE_LIMITS, 5))
    assert_agrees(model.fit(progress=False), exact)
    with pytest.raises(ValueError, match=r'at most 5 .*has 6.*method="nuts"'):
        model.fit("laplace")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "mcmc"}, "method must be one of.*'mcmc'"),
        ({"chains": 0}, "chains.*0"),
        ({"draws": 1.5}, "draws.*1.5"),
        ({"warmup": -1}, "warmup.*-1"),
        ({"seed": -1}, "seed.*-1"),
        ({"target_accept": 1}, "target_accept.*1"),
        ({"batch_size": 10}, "batch_size=10.*'svi'"),
        ({"method": "svi", "batch_size": 0}, "batch_size.*0"),
        ({"method": "laplace", "warmup": 10}, "warmup=10.*'nuts'"),
        ({"method": "laplace", "device": "abacus"}, "device='abacus'"),
        ({"draws": 10**9}, "GiB.*fewer draws"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        model_of("poisson").fit(**options)
