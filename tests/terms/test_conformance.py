"""What every kind of term must do. The registry drives these tests."""

import functools
import warnings

import numpy as np
import pytest
import torch
from pyro.infer import Predictive

from pyrocount import load
from pyrocount.glm.fitting import approximate
from pyrocount.inference.settings import Settings
from pyrocount.terms import TERMS
from pyrocount.terms.fields import Field
from tests.glm.helpers import assert_equals_pyro, model_of, posterior_of
from tests.terms.examples import EXAMPLES, frame

CASES = {example.text: example for kind in TERMS for example in EXAMPLES[kind]}
each_term = pytest.mark.parametrize("text", CASES)


@functools.cache
def model(text):
    return model_of("poisson", f"flag + {text}", frame(), **CASES[text].options)


@functools.cache
def fitted(text):
    with warnings.catch_warnings(action="ignore"):
        return model(text).fit(chains=2, progress=False)


@pytest.mark.parametrize("kind", TERMS)
def test_the_examples_are_of_their_kind(kind):
    for example in EXAMPLES[kind]:
        assert {type(term) for term in model(example.text).spec.terms[1:]} == {TERMS[kind]}


@each_term
def test_the_compiled_density_is_the_pyro_models_in_any_formula(text):
    options = {"gate": f"~ x + {text}", **CASES[text].options}
    assert_equals_pyro(model_of("zip", text, frame(), **options))


@each_term
def test_loadings_and_precisions_are_those_of_the_statements(text):
    posterior = posterior_of(model(text))
    x = np.random.default_rng(0).normal(0, 0.3, posterior.size)
    for name, site in posterior._run(torch.tensor(x))[0].items():
        if name in posterior.loadings:
            step = np.zeros(len(x))
            step[site.at] = np.random.default_rng(1).normal(size=len(site.at))
            change = np.diff(posterior.to_beta(np.stack([x, x + step]))[0], axis=0)[0]
            np.testing.assert_allclose(posterior.loadings[name] @ step[site.at], change, atol=1e-9)
        if isinstance(site.prior, Field):
            assert name in posterior.loadings
            rows, columns, values = site.prior.precision()
            half = np.zeros((len(site.at),) * 2)
            np.add.at(half, (rows, columns), values.numpy() / (1 + (rows == columns)))
            hessian = torch.autograd.functional.hessian(site.prior.log_prob, site.value)
            np.testing.assert_allclose(half + half.T, -hessian.reshape(half.shape), atol=1e-8)


@each_term
def test_the_transport_keeps_the_density_and_its_gradient(text):
    posterior = posterior_of(model(text))
    found = approximate(posterior, Settings())
    assert found.mode.converged
    point = found.mode.gaussian.push(np.random.default_rng(0).normal(0, 0.5, posterior.size))
    pulled, steps = found.pull(posterior.density()), 1e-5 * np.eye(posterior.size)
    value, gradient = pulled(point)
    slopes = (pulled.at(point + steps)[0] - pulled.at(point - steps)[0]) / 2e-5
    np.testing.assert_allclose(gradient, slopes, rtol=1e-4, atol=1e-4)
    volume = np.linalg.slogdet((found.push(point + steps) - found.push(point - steps)) / 2e-5)[1]
    volume *= posterior.precision is not None  # without fields it is a constant, and left out
    assert value == pytest.approx(posterior.density()(found.push(point))[0] + volume, abs=1e-5)


@each_term
def test_every_call_on_a_fit_works_and_survives_saving(text, tmp_path):
    fit, data = fitted(text), frame()
    assert not fit.idata.sample_stats["diverging"].any()
    assert fit.summary()["ess_bulk"].min() > 200
    fit.save(tmp_path / "fit.nc")
    loaded = load(tmp_path / "fit.nc")
    assert loaded.predict(data[:20], num_draws=200).equals(fit.predict(data[:20], num_draws=200))
    assert loaded.summary().equals(fit.summary())
    assert fit.predict_point(data[::-1])[::-1].to_numpy() == pytest.approx(loaded.predict_point())
    assert fit.score()["actual_over_expected"] == pytest.approx(1, abs=0.01)
    assert np.isfinite(fit.residuals()).all()
    assert text in repr(loaded)
    for term in fit.spec.terms:
        assert fit.plot_effect(term.data_columns[0]).has_data()


@each_term
def test_pyro_draws_from_the_prior_in_parallel(text):
    draws = Predictive(model(text), num_samples=7, parallel=True)(observe=False)
    assert draws["y"].shape == (7, 300)
    assert set(model(text).spec.dims) <= set(draws)


@pytest.mark.parametrize("text", [text for text, example in CASES.items() if example.new])
def test_unseen_levels_are_drawn_with_the_moments_that_predictions_use(text):
    fit, new = fitted(text), frame()[:4].assign(**CASES[text].new)
    with pytest.raises(ValueError, match="group_effects"):
        fit.predict(new)
    sweep, run = fit._sweep(new, {"group_effects": "new"}, observed=False), slice(0, 4)
    sd = sweep.unseen_sds(run)["mean"]
    noise = sweep.jointly().linear("mean", run) - sweep.linear("mean", run)
    is_unseen = sd.any(1)
    assert abs(noise[~is_unseen]).max(initial=0) < 1e-12
    z = noise[is_unseen] / sd[is_unseen]  # 2,000 standard normals each; alarm: 1e-4
    assert (abs(z.mean(1)) < 0.1).all()
    assert (abs(z.std(1) - 1) < 0.07).all()
