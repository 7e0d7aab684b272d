import numpy as np
import pytest

from pyrocount.inference.density import Density
from pyrocount.inference.gaussian import Gaussian, Precision
from pyrocount.inference.importance import importance_sample
from pyrocount.inference.mode import by_differences, find_mode
from pyrocount.inference.settings import Settings
from pyrocount.inference.svi import svi
from tests.inference.helpers import COVARIANCE, MEAN, normal


def test_a_gaussian_has_the_covariance_of_its_precision():
    rng, head, dense = np.random.default_rng(0), np.array([1, 4]), np.array([[9.0, 2], [2, 8]])
    matrix, precision = np.eye(6), Precision(head, dense)
    matrix[np.ix_(head, head)] = dense
    mean, covariance = rng.normal(size=6), np.linalg.inv(matrix)
    gaussian = Gaussian.from_precision(mean, precision)

    root = gaussian.push(np.eye(6)) - mean
    np.testing.assert_allclose(root.T @ root, covariance, atol=1e-14)
    z = rng.normal(size=6)
    value, gradient = gaussian.whiten(normal(mean, covariance))(z)
    assert value == pytest.approx(-0.5 * z @ z)
    np.testing.assert_allclose(gradient, -z)


def test_newton_climbs_out_of_negative_curvature():
    # A Cauchy's log density is convex beyond 1, and has curvature 2 at its mode.
    cauchy = Density.from_python(lambda x: (-np.log1p(x @ x), -2 * x / (1 + x @ x)), 1)
    gaussian = find_mode(cauchy, by_differences(cauchy), np.array([30.0])).gaussian
    np.testing.assert_allclose([gaussian.mean[0], gaussian.root[0, 0] ** 2], [0, 0.5], atol=1e-5)


def test_importance_sampling_repairs_a_near_miss_and_reports_a_far_one():
    def sample(mean, scale):
        gaussian = Gaussian.from_precision(
            mean, Precision.from_dense(np.linalg.inv(scale * COVARIANCE))
        )
        return importance_sample(normal(), gaussian.push, Settings(), evaluations=8000)

    near = sample(MEAN + 0.5 * COVARIANCE[0], 1.2)
    assert near.info["pareto_k"] < 0.5
    assert not near.problems
    assert (abs(near.x.mean((0, 1)) - MEAN) < 0.1 * np.sqrt(COVARIANCE.diagonal())).all()
    far = sample(MEAN, 0.01)
    assert far.info["pareto_k"] > 0.7
    assert "Pareto k" in far.problems[0]


def test_svi_finds_a_gaussian_and_stops():
    mean, covariance = np.array([1.0, -2.0]), np.array([[2.0, 0.6], [0.6, 0.5]])
    guide = svi(normal(mean, covariance), seed=0, progress=False)
    assert guide.converged
    np.testing.assert_allclose(guide.shift, mean, atol=0.05)
    np.testing.assert_allclose(guide.factor @ guide.factor.T, covariance, rtol=0.1)


@pytest.mark.parametrize(
    ("scale", "budget", "most", "corrected"),
    [
        (1.0, 400, 100, False),
        (1.04, 400, 100, False),
        (3.0, 400, 1000, True),
        (3.0, 9000, 9000, True),
    ],
)
def test_a_close_approximation_costs_a_probe_and_none_more_than_its_budget(
    scale, budget, most, corrected
):
    exact, calls = normal(), []
    counted = Density.from_python(lambda x: calls.append(x) or exact(x), exact.size)
    gaussian = Gaussian.from_precision(
        MEAN, Precision.from_dense(np.linalg.inv(scale * COVARIANCE))
    )
    result = importance_sample(counted, gaussian.push, Settings(), evaluations=budget)
    assert len(calls) <= most
    assert result.info["corrected"] == corrected


@pytest.mark.parametrize("seed", range(4))
def test_skew_is_corrected_even_on_the_least_budget(seed):
    """The log of a Gamma(1) has mean −γ and sd π/√6. The limits are 4 standard errors."""
    density = Density.from_python(lambda x: (x[0] - np.exp(x[0]), 1 - np.exp(x)), 1)
    laplace = Gaussian.standard(np.zeros(1))
    result = importance_sample(density, laplace.push, Settings(seed=seed), evaluations=1)
    assert result.x.mean() == pytest.approx(-np.euler_gamma, abs=0.25)
    assert result.x.std() == pytest.approx(np.pi / 6**0.5, rel=0.25)


def test_newton_reaches_a_far_mode_in_few_steps():
    density, calls = normal(1000 * MEAN), []
    curvature = by_differences(density)
    gaussian = find_mode(density, lambda x: calls.append(x) or curvature(x), 0 * MEAN).gaussian
    np.testing.assert_allclose(gaussian.mean, 1000 * MEAN, atol=1e-3)
    assert len(calls) <= 3 + np.log(1000 * abs(MEAN).max()) / np.log(4)


def test_a_search_that_stops_short_says_so():
    density = normal(1000 * MEAN)
    short = find_mode(density, by_differences(density), 0 * MEAN, iterations=2)
    assert not short.converged
    assert "short of it" in short.problems[0]
    whole = find_mode(density, by_differences(density), 0 * MEAN)
    assert whole.converged and not whole.problems
