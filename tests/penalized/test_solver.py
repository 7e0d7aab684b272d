"""The solutions: against glmnet and scikit-learn, by the KKT conditions, and by invariances."""

import multiprocessing
import os

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import TweedieRegressor

from pyrocount import elastic_net
from pyrocount.penalized import solver
from tests.penalized.helpers import FAMILIES, formula_data, kkt_violation, simulate

pytestmark = pytest.mark.filterwarnings("error")

X0, Y0, OFFSET0, WEIGHTS0 = formula_data()


@pytest.fixture(params=["gram", "coordinate descent"])
def method(request, monkeypatch):
    if request.param != "gram":
        monkeypatch.setattr(solver, "max_gram_size", lambda _: 0)


# R glmnet 4.1-10 with thresh = 1e-20: λ_max, then the intercept and coefficients at λ = 0.05.
@pytest.mark.parametrize(
    ("options", "lambda_max", "expected"),
    [
        (
            {"offset": None},
            1.503575491,
            [1.013387516, 0.5361081588, -0.4020783365, -0.01153865957, 0.01732341471],
        ),
        (
            {"weights": WEIGHTS0, "l1_ratio": 0.3},
            5.191763601,
            [0.3226955827, 0.6409825362, -0.4400017369, -0.05093769478, 0.02834646735],
        ),
        (
            {"l1_ratio": 0},
            1492.203154,
            [0.2945113705, 0.5591365616, -0.4118572106, -0.01981030514, 0.02470533144],
        ),
        (
            {"standardize": False, "l1_ratio": 0.5},
            4.242494341,
            [0.3229409998, 0.5376432487, -0.4130194042, -0.01812481909, 0.02365364345],
        ),
        (
            {"penalty_factor": [0, 1, 3, np.inf], "l1_ratio": 0.7},
            2.659664108,
            [0.3449919071, 0.5613067982, -0.4056461903, -0.007032381463, 0],
        ),
    ],
)
def test_glmnet_fits(method, options, lambda_max, expected):
    path = elastic_net(X0, Y0, **{"offset": OFFSET0} | options)
    assert_allclose(path.lambdas[[0, -1]], [lambda_max, lambda_max * 1e-4], rtol=1e-8)
    assert_allclose(np.r_[path.coef(0.05)], expected, atol=1e-8)


@given(
    seed=st.integers(0, 10**6),
    n_rows=st.sampled_from([5, 40, 300, 1500]),
    n_columns=st.sampled_from([1, 6, 45, 120]),
    family=st.sampled_from(FAMILIES),
    l1_ratio=st.sampled_from([1.0, 0.5, 0.02, 0.0]),
    density=st.sampled_from([1.0, 0.7, 0.1]),
    standardize=st.booleans(),
)
def test_kkt_conditions(seed, n_rows, n_columns, family, l1_ratio, density, standardize):
    X, y, offset = simulate(n_rows, n_columns, seed, density, positive=family["family"] == "gamma")
    rng = np.random.default_rng(seed)
    factor = rng.uniform(0.2, 3, n_columns)
    factor[1:2] *= n_rows < 300
    weights = rng.integers(4, size=n_rows) + (np.arange(n_rows) < 3)
    options = family | {"offset": offset, "weights": weights, "penalty_factor": factor}
    options |= {"l1_ratio": l1_ratio, "standardize": standardize}
    path = elastic_net(X if density == 1 else sp.csr_array(X), y, n_lambdas=15, **options)
    assert kkt_violation(path, X, y, **options) < 1e-8
    off_grid = path.lambda_max * np.array([0.37, 3, 0.004, 0.36])
    assert kkt_violation(path, X, y, off_grid, **options) < 1e-8


@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0])
@pytest.mark.parametrize(("shape", "density"), [((30, 2500), 1), ((6000, 700), 0.01)])
def test_kkt_conditions_with_many_columns(shape, density, l1_ratio):
    X, y, offset = simulate(*shape, density=density)
    options = {"offset": offset, "l1_ratio": l1_ratio}
    path = elastic_net(X if density == 1 else sp.csc_array(X), y, n_lambdas=25, **options)
    assert kkt_violation(path, X, y, **options) < 1e-8


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("spread", [None, 1.0, 1e4])
def test_wide_ridge_with_free_sparse_constant_and_unstandardised_columns(family, spread):
    density, positive = np.r_[np.ones(190), np.full(10, 0.2)], family["family"] == "gamma"
    X, y, offset = simulate(40, 200, density=density, positive=positive)
    X[:, 7], X[1], X[:, 8] = 3.0, X[0], X[:, 8] * (spread or 1)
    options = family | {"l1_ratio": 0, "offset": offset, "standardize": spread is None}
    options["penalty_factor"] = np.r_[1, 0, np.linspace(0.5, 2, 197), 0]
    path = elastic_net(sp.csc_array(X), y, lambdas=np.geomspace(100, 0.01, 12), **options)
    assert kkt_violation(path, X, y, **options) < 1e-8
    assert kkt_violation(path, X, y, 0.5, **options) < 1e-8


def test_wide_ridge_needs_no_steps_on_all_columns(monkeypatch):
    X, y, _ = simulate(40, 300)
    moves, move = [], solver.Solver.move

    def watched(self, lam):
        before, after = self._state.coef.copy(), move(self, lam)
        moves.append(abs(after.coefs - before).max() if lam else 0)
        return after

    monkeypatch.setattr(solver.Solver, "move", watched)
    elastic_net(X, y, l1_ratio=0, n_lambdas=20)
    assert len(moves) > 20
    assert max(moves) < 1e-10


def test_pauses_between_batches_change_no_digit(method, monkeypatch):
    X, y, _ = simulate(300, 250)
    whole = elastic_net(X, y, n_lambdas=20, lambda_min_ratio=0.02)
    monkeypatch.setattr(solver, "_BATCH_VALUES", 0)
    assert_array_equal(elastic_net(X, y, n_lambdas=20, lambda_min_ratio=0.02).coefs, whole.coefs)


def test_the_default_tolerance_of_large_data():
    X, y, offset = simulate(6000, 60)
    X[0, 5] = 1e4  # an outlier makes this column's sketch coarse
    assert kkt_violation(elastic_net(X, y, offset=offset), X, y, offset=offset) < 2e-6


def test_nested_factors_whose_columns_are_collinear(method):
    rng = np.random.default_rng(0)
    level = rng.integers(200, size=3000)
    X = np.hstack([np.eye(200)[level], np.eye(10)[level // 20]])
    y = rng.poisson(np.exp(rng.normal(size=200)[level] / 2))
    assert kkt_violation(elastic_net(sp.csr_array(X), y, n_lambdas=30), X, y) < 1e-8


def test_threads_change_no_digit():
    X, y, offset = simulate(20_000, 40, density=np.linspace(0.9, 0.02, 40))
    X[:10_000, -1] = 0  # a column whose rows all fall to one thread
    threads, paths = torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            paths.append(elastic_net(sp.csc_array(X), y, offset=offset, n_lambdas=8))
    finally:
        torch.set_num_threads(threads)
    assert_array_equal(paths[0].coefs, paths[1].coefs)
    assert kkt_violation(paths[1], X, y, offset=offset) < 2e-6


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_a_forked_process_can_fit_after_its_parent():
    X, y, _ = simulate(20_000, 8)
    expected = elastic_net(X, y, n_lambdas=3).coefs
    with multiprocessing.get_context("fork").Pool(1) as pool:
        path = pool.apply_async(elastic_net, (X, y), {"n_lambdas": 3}).get(timeout=60)
    assert_array_equal(path.coefs, expected)


def test_the_path_starts_where_the_first_coefficient_enters():
    X, y, _ = simulate(50, 80)
    path = elastic_net(X, y)
    assert not path.coefs[0].any()
    assert np.count_nonzero(path.coef(path.lambda_max * 0.9999)[1]) == 1
    assert_allclose(path.lambdas[-1], path.lambda_max / 100)
    assert_allclose(path.intercepts[0], np.log(y.mean()))


@pytest.mark.parametrize("power", [1, 1.5, 2])
def test_no_penalty_and_ridge_equal_scikit_learn(method, power):
    X, y, _ = simulate(200, 40, positive=True)
    options = {"family": "tweedie", "power": power, "standardize": False}
    for lam, l1_ratio in [(0, 1), (0.1, 0)]:
        peer = TweedieRegressor(power=power, alpha=lam, solver="newton-cholesky", tol=1e-12)
        peer.fit(X, y)
        path = elastic_net(X, y, l1_ratio=l1_ratio, lambdas=[lam], **options)
        assert_allclose(np.r_[path.coef(lam)], np.r_[peer.intercept_, peer.coef_], atol=1e-7)


def test_an_offset_equals_rates_with_weights():
    x, y, years = np.array([[1, 1.5, 2, 3], [0, 1, 2, 2], [1, 1, 2, 2]])
    for path in elastic_net(x, y, offset=np.log(years)), elastic_net(x, y / years, weights=years):
        assert_allclose(np.r_[path.coef(0)], [-1.0845508, 0.4114909], atol=1e-7)


@given(seed=st.integers(0, 10**6), n_columns=st.sampled_from([4, 50]), mix=st.floats(0, 1))
def test_equivalent_data_gives_equal_predictions(seed, n_columns, mix):
    X, y, offset = simulate(120, n_columns, seed, density=np.linspace(1, 0.2, n_columns))
    scale, twice = np.geomspace(1e-9, 1e9, n_columns), np.r_[0:120, 0:120]

    def predict(X, rows=slice(None), **options):
        options |= {"l1_ratio": mix, "n_lambdas": 8, "lambda_min_ratio": 0.01}
        return elastic_net(X[rows], y[rows], offset=offset[rows], **options).predict(X, offset=0)

    expected = predict(X)
    for other in predict(sp.csr_array(X)), predict(X * scale), predict(X, twice):
        assert_allclose(other, expected, atol=1e-7)
    counts = np.arange(120) % 3
    assert_allclose(
        predict(X, weights=counts), predict(X, np.arange(120).repeat(counts)), atol=1e-7
    )


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
def test_a_shift_of_a_column_or_the_offset_moves_only_the_intercept(convert):
    X = np.round(X0 * 64) / 64
    plain = elastic_net(X, Y0, offset=OFFSET0)
    assert_allclose(
        elastic_net(convert(X + 2.0**30), Y0, offset=OFFSET0).coefs, plain.coefs, atol=1e-8
    )
    assert_allclose(elastic_net(X, Y0, offset=OFFSET0 + 900).intercepts, plain.intercepts - 900)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_the_outcome_s_unit_does_not_matter(unit):
    paths = [elastic_net(X0, y, "tweedie", power=1.5) for y in (Y0, Y0 * unit)]
    assert_allclose(paths[0].coefs, paths[1].coefs, atol=1e-8)


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
def test_constant_and_duplicate_columns(method, convert):
    X = np.column_stack([X0, np.full(60, 0.1), np.zeros(60), X0[:, 0], -2 * X0[:, 1]])
    path, plain = elastic_net(convert(X), Y0), elastic_net(X0, Y0)
    assert_array_equal(path.coefs[:, 4:6], 0)
    assert_allclose(path.predict(X), plain.predict(X0), atol=1e-8)
    assert_allclose(path.predict(X, 0), plain.predict(X0, 0), atol=1e-8)
    _, coef = elastic_net(convert(X), Y0, l1_ratio=0.5).coef(0.1)
    assert_allclose(coef[0], coef[6], atol=1e-7)  # the ridge part shares the effect equally


def test_nothing_to_explain():
    assert not elastic_net(X0, np.full(60, 3)).coefs.any()
    assert_allclose(elastic_net(np.ones((60, 2)), Y0).intercepts, np.log(Y0.mean()))
    assert_allclose(elastic_net([[1.0, 2.0]], [3]).predict([[0, 0]], type="response"), 3)


def test_hard_problems_converge():
    x = np.linspace(1, 3, 400)
    powers, y = x[:, None] ** np.arange(1, 7), np.round(np.exp(9 * x + np.sin(7 * x)))
    assert kkt_violation(elastic_net(powers, y), powers, y) < 1e-8 * y.mean()
    X, y, _ = simulate(20, 200)
    assert_allclose(elastic_net(X, y).predict(X, 0, type="response"), y, atol=1e-6)
    X, y, offset = simulate(300, 5, positive=True)
    options = {"family": "gamma", "offset": 20 * offset}
    assert kkt_violation(elastic_net(X, y, **options), X, y, **options) < 1e-8


def test_nb2_reaches_the_poisson():
    limit = elastic_net(X0, Y0, "nb2", concentration=np.inf)
    assert_allclose(limit.coefs, elastic_net(X0, Y0).coefs, atol=1e-9)
