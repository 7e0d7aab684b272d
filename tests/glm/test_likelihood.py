import numpy as np
import pytest
import torch

from pyrocount.design import gram
from pyrocount.glm.fitting import build_likelihood
from pyrocount.inference.mode import by_differences
from tests.glm.helpers import model_of, portfolio, posterior_of

MODELS = {
    "zinb": lambda: model_of("zinb", "x + area + (1|site)", gate="~ flag", weights="w"),
    "tweedie": lambda: model_of("tweedie", exposure="years"),
}


@pytest.fixture(params=MODELS)
def model(request):
    return MODELS[request.param]()


@pytest.fixture
def at_point(model):
    posterior = posterior_of(model)
    beta = posterior.to_beta(np.random.default_rng(0).normal(0, 0.1, posterior.size))[0]
    return posterior.likelihood, beta


def through_torch(model):
    return build_likelihood(model.spec, model.rows, model.prior, torch.empty(()).device)


def hessian(likelihood, beta, limit=1000):
    return -likelihood.information(beta, limit).toarray()


@pytest.mark.parametrize("dense_product", [0, 2**22])
def test_hessian_is_the_slope_of_the_gradient(at_point, dense_product, monkeypatch):
    monkeypatch.setattr(gram, "_DENSE_PRODUCT", dense_product)
    likelihood, beta = at_point
    expected = -by_differences(likelihood.density)(beta)[2].dense
    np.testing.assert_allclose(hessian(likelihood, beta), expected, rtol=1e-5, atol=1e-5)
    partial = hessian(likelihood, beta, limit=0)
    assert partial[1, 2] == 0  # x by area
    np.testing.assert_allclose(partial.diagonal(), expected.diagonal(), rtol=1e-5, atol=1e-5)
    assert np.linalg.eigvalsh(likelihood.information(beta, 1000, True).toarray()).min() > -1e-9


def test_pieces_of_rows_add_up_to_all_on_any_number_of_threads(monkeypatch):
    model = model_of("zinb", "x + area + (1|site)", portfolio(3000), gate="~ flag", weights="w")
    whole, threads = posterior_of(model).likelihood, torch.get_num_threads()
    beta = np.random.default_rng(0).normal(0, 0.05, whole.size)

    def measure(it):
        return np.r_[*it.at(beta), *it.density(beta), it.value(beta)[0], *hessian(it, beta)]

    expected = measure(whole)
    monkeypatch.setattr(gram, "_PIECE_ROWS", 1)
    pieces = posterior_of(model).likelihood
    assert len(pieces._pieces) > 2
    np.testing.assert_allclose(actual := measure(pieces), expected, rtol=1e-10, atol=1e-9)
    torch.set_num_threads(3)
    try:
        np.testing.assert_array_equal(measure(posterior_of(model).likelihood), actual)
    finally:
        torch.set_num_threads(threads)


def test_the_value_alone_is_that_of_the_density(model, at_point):
    likelihood, beta = at_point
    for other in (likelihood, through_torch(model)):
        assert other.value(beta)[0] == pytest.approx(likelihood.density(beta)[0], rel=1e-12)


def test_torch_gives_the_same_as_the_compiled_loop(model, at_point, path):
    likelihood, beta = at_point
    other = through_torch(model)
    for ours, theirs in zip(likelihood.density(beta), other.density(beta), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-9)
    np.testing.assert_allclose(
        hessian(likelihood, beta), hessian(other, beta), rtol=1e-7, atol=1e-7
    )


@pytest.mark.parametrize("torch_ops", [False, True])
def test_minibatches_are_unbiased(model, at_point, torch_ops):
    likelihood, beta = at_point
    estimate = (through_torch(model) if torch_ops else likelihood).minibatch(30, beta + 0.01, 0)
    gradients = estimate.at(np.tile(beta, (200, 1)))[1]
    error = gradients.mean(0) - likelihood.density(beta)[1]
    assert (abs(error) <= 4.5 * gradients.std(0) / np.sqrt(200) + 1e-9).all()  # alarm: 1e-4
    assert gradients.std(0).max() > 0
