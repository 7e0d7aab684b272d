import numpy as np
import pytest
import torch

from pyrocount.inference.mode import by_differences
from pyrocount.models import likelihood as likelihood_module
from pyrocount.models.laplace import Laplace
from pyrocount.models.torch_likelihood import TorchLikelihood
from tests.models.helpers import model_of, portfolio, posterior_of

MODELS = {
    "zinb": lambda: model_of("zinb", "x + area + (1|site)", gate="~ flag", weights="w"),
    "tweedie": lambda: model_of("tweedie", exposure="years"),
}


@pytest.fixture(params=MODELS)
def at_point(request):
    posterior = posterior_of(MODELS[request.param]())
    beta = posterior.forward(np.random.default_rng(0).normal(0, 0.3, posterior.size))[2]
    return posterior.likelihood, beta


def hessian(likelihood, beta, loose=()):
    return likelihood.hessian(beta, np.isin(np.arange(len(beta)), loose)).toarray()


@pytest.mark.parametrize("dense_product", [0, 2**22])
def test_hessian_is_the_slope_of_the_gradient(at_point, dense_product, monkeypatch):
    monkeypatch.setattr(likelihood_module, "_DENSE_PRODUCT", dense_product)
    likelihood, beta = at_point
    expected = -by_differences(likelihood.density)(beta)[2].dense
    np.testing.assert_allclose(hessian(likelihood, beta), expected, rtol=1e-5, atol=1e-5)
    expected[2, :2] = expected[2, 3:] = expected[:2, 2] = expected[3:, 2] = 0
    np.testing.assert_allclose(hessian(likelihood, beta, [2]), expected, rtol=1e-5, atol=1e-5)


def test_pieces_of_rows_add_up_to_the_hessian_of_all(monkeypatch):
    model = model_of("zinb", "x + area + (1|site)", portfolio(3000), gate="~ flag", weights="w")
    likelihood = posterior_of(model).likelihood
    beta = np.random.default_rng(0).normal(0, 0.05, likelihood.size)
    expected = hessian(likelihood, beta)
    monkeypatch.setattr(likelihood_module, "_HESSIAN_ROWS", 1)
    assert len(list(likelihood._pieces())) > 2
    np.testing.assert_allclose(hessian(likelihood, beta), expected, rtol=1e-10, atol=1e-9)


def test_the_value_alone_is_that_of_the_density(at_point):
    likelihood, beta = at_point
    for other in (likelihood, TorchLikelihood(likelihood, torch.device("cpu"))):
        assert other.value(beta)[0] == pytest.approx(likelihood.density(beta)[0], rel=1e-12)


def test_torch_gives_the_same_as_the_compiled_loop(at_point, path):
    likelihood, beta = at_point
    other = TorchLikelihood(likelihood, torch.empty(()).device)
    for ours, theirs in zip(likelihood.density(beta), other.density(beta), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-9)
    np.testing.assert_allclose(
        hessian(likelihood, beta), hessian(other, beta), rtol=1e-7, atol=1e-7
    )


def test_minibatches_are_unbiased(at_point):
    likelihood, beta = at_point
    batches = TorchLikelihood(likelihood, torch.device("cpu"))
    estimate = batches.minibatch(30, beta + 0.01, likelihood.density, seed=0)
    gradients = estimate.at(np.tile(beta, (200, 1)))[1]
    error = gradients.mean(0) - likelihood.density(beta)[1]
    assert (abs(error) <= 4.5 * gradients.std(0) / np.sqrt(200) + 1e-9).all()  # alarm: 1e-4
    assert gradients.std(0).max() > 0


def test_a_large_factor_keeps_the_exact_covariance_in_linear_space():
    data = portfolio(900).assign(level=np.arange(900) % 130)
    model = model_of("nb2", "x + area + C(level)", data)
    laplace = Laplace(model.spec, posterior_of(model), dense_limit=10)
    gaussian = laplace.fit()
    assert (len(laplace.tail), len(laplace.head), len(laplace.loose)) == (129, 5, 0)
    _, gradient, precision = by_differences(laplace.posterior.density())(gaussian.mean)
    assert abs(gradient).max() < 1e-3
    expected = np.linalg.inv(precision.dense).diagonal()
    np.testing.assert_allclose(gaussian.variance(), expected, rtol=1e-2)
