"""Exposure, bounds, a model without an intercept, and separation."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import xlogy
from sklearn.linear_model import TweedieRegressor

from pyrocount import MisfitWarning, elastic_net, elastic_net_cv
from pyrocount.penalized import solver
from tests.penalized.helpers import FAMILIES, formula_data, kkt_violation, simulate

pytestmark = pytest.mark.filterwarnings("error")

X, Y, OFFSET, WEIGHTS = formula_data()
YEARS = np.exp(OFFSET)
FRAME = pd.DataFrame({"x": X[:, 0], "area": list("BCAA") * 15, "z": X[:, 1]})


# R glmnet 4.1-10 with thresh = 1e-20: λ_max, then the intercept and coefficients at λ = 0.05.
@pytest.mark.parametrize("max_gram", [0, 2000])
@pytest.mark.parametrize(
    ("options", "lambda_max", "expected"),
    [
        ({"lower": 0}, 1.492203154, [-0.2864200125, 0.5266358565, 0, 0, 6.25355542e-05]),
        (
            {"lower": -0.2, "upper": {"x0": 0.3, "x3": 0}, "l1_ratio": 0.5, "weights": WEIGHTS},
            3.11505816,
            [0.5163516204, 0.3, -0.2, -0.05027177439, 0],
        ),
        (
            {"lower": -0.1, "upper": [0.25] * 4, "l1_ratio": 0, "standardize": False},
            2121.247171,
            [0.2697025373, 0.25, -0.1, -0.02246627727, 0.009323615975],
        ),
        ({"intercept": False}, 2.134143384, [0, 0.6493382576, -0.3840712783, 0, 0.03678878248]),
        (
            {"intercept": False, "l1_ratio": 0.4, "upper": 0.5, "weights": WEIGHTS}
            | {"penalty_factor": [0, 1, 1, 2]},
            4.795916123,
            [0, 0.5, -0.3774492639, 0.008018445295, 0.06682832754],
        ),
    ],
)
def test_glmnet_fits(options, lambda_max, expected, max_gram, monkeypatch):
    monkeypatch.setattr(solver, "max_gram_size", lambda _: max_gram)
    path = elastic_net(X, Y, exposure=YEARS, **options)
    assert_allclose(path.lambda_max, lambda_max, rtol=1e-5)  # from glmnet's default thresh
    assert_allclose(np.r_[path.coef(0.05)], expected, atol=1e-8)


@given(
    seed=st.integers(0, 10**6),
    shape=st.sampled_from([(40, 6), (40, 120), (300, 45), (1500, 120)]),
    family=st.sampled_from(FAMILIES),
    l1_ratio=st.sampled_from([1.0, 0.3, 0.0]),
    density=st.sampled_from([1.0, 0.1]),
    intercept=st.booleans(),
    bounded=st.sampled_from([0, 0.5, 1]),
    max_gram=st.sampled_from([0, 2000]),
)
def test_kkt_conditions(seed, shape, family, l1_ratio, density, intercept, bounded, max_gram):
    X, y, offset = simulate(*shape, seed, density, positive=family["family"] == "gamma")
    rng = np.random.default_rng(seed)
    bounds = rng.choice([0, 0.01, 0.2], (2, shape[1]))
    bounds[rng.random(bounds.shape) >= bounded] = np.inf
    options = family | {"offset": offset, "l1_ratio": l1_ratio, "intercept": intercept}
    options |= {"lower": -bounds[0], "upper": bounds[1]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(solver, "max_gram_size", lambda _: max_gram)
        path = elastic_net(X if density == 1 else sp.csr_array(X), y, n_lambdas=12, **options)
        assert kkt_violation(path, X, y, **options) < 1e-8
        assert kkt_violation(path, X, y, path.lambda_max * 0.037, **options) < 1e-8


def test_without_an_intercept_a_column_of_ones_is_one():
    ones = np.column_stack([np.ones(60), X])
    _, coef = elastic_net(ones, Y * 1e6, intercept=False).coef(0)
    assert_allclose(coef, np.r_[elastic_net(X, Y * 1e6).coef(0)], atol=1e-8)


def test_bounds_by_factor_and_in_cross_validation():
    options = {"lower": {"area": 0, "z": -0.1}, "intercept": False, "exposure": YEARS}
    cv = elastic_net_cv(FRAME, Y, 3, n_lambdas=8, **options)
    assert_array_equal(cv.path.coefs, elastic_net(FRAME, Y, n_lambdas=8, **options).coefs)
    assert cv.path.coefs[:, 1:3].min() == 0
    assert cv.path.coefs[:, 3].min() == pytest.approx(-0.1, rel=1e-15)
    out = cv.folds == 0
    rest = elastic_net(
        FRAME[~out], Y[~out], lambdas=cv.lambdas, **options | {"exposure": YEARS[~out]}
    )
    mean = rest.predict(FRAME[out], exposure=YEARS[out], type="response")
    deviance = 2 * (xlogy(Y[out, None], Y[out, None] / mean) - Y[out, None] + mean)
    assert_allclose(cv.fold_deviances[0], deviance.mean(0))


@pytest.mark.parametrize(("family", "power"), [("poisson", 1), ("tweedie", 1.4), ("gamma", 2)])
def test_a_total_with_its_exposure_is_a_rate_with_that_weight(family, power):
    y = Y + 0.5
    peer = TweedieRegressor(power=power, alpha=0, solver="newton-cholesky", tol=1e-12)
    peer.fit(X, y / YEARS, sample_weight=YEARS)
    path = elastic_net(X, y, family, exposure=YEARS, power=power if family == "tweedie" else None)
    assert_allclose(path.predict(X, 0, exposure=YEARS, type="response"), peer.predict(X) * YEARS)


@pytest.mark.parametrize("family", [FAMILIES[0], FAMILIES[3]])
def test_for_counts_an_exposure_is_an_offset_and_may_be_0(family):
    data = FRAME.assign(years=YEARS * (np.arange(60) > 4), claims=Y * (np.arange(60) > 4))
    path = elastic_net(data, "claims", exposure="years", **family)
    plain = elastic_net(FRAME[5:], Y[5:], offset=OFFSET[5:], **family)
    assert_allclose(path.coefs, plain.coefs, atol=1e-9)
    means = path.predict(data, 0.1, type="response")
    assert_allclose(means[5:], plain.predict(FRAME[5:], 0.1, offset=OFFSET[5:], type="response"))
    assert not means[:5].any()
    with pytest.raises(ValueError, match=r"fitted with an exposure.*exposure=1"):
        path.predict(FRAME)
    with pytest.raises(ValueError, match="fitted without an exposure"):
        plain.predict(FRAME, offset=0, exposure=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lower": 0.1}, "lower must be 0 or less.*0.1 for x0"),
        ({"upper": [1, 1, np.nan, 1]}, "upper must be 0 or more.*nan for x2"),
        ({"upper": [1, 1]}, "X has 4 columns"),
        ({"upper": "high"}, "upper must hold numbers"),
        ({"lower": {"age": 0}}, "'age', which is not a column"),
        ({"intercept": "no"}, "True or False"),
        ({"exposure": -YEARS}, "exposure is negative"),
        ({"exposure": 0 * YEARS}, "above zero where the exposure is 0"),
        ({"exposure": YEARS, "weights": YEARS}, "count it twice"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        elastic_net(X, Y, **change)


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
def test_nothing_bounds_a_separated_dummy_at_lambda_0(convert):
    dummy = np.arange(60) % 4 == 0
    data, y = convert(np.column_stack([X, dummy])), Y * ~dummy
    path = elastic_net(data, y)
    for call in (
        lambda: path.coef(0),
        lambda: elastic_net(data, y, lambdas=[1, 0]),
        lambda: elastic_net(data, y, penalty_factor={"x4": 0}),
    ):
        with pytest.warns(MisfitWarning, match=r"Separation in x4: .*nothing bounds") as caught:
            call()
        assert [w.filename for w in caught] == [__file__]
    assert elastic_net(data, y, lower=-3).coef(0)[1][4] == pytest.approx(-3)


def test_a_separated_base_level():
    with pytest.warns(MisfitWarning, match="Separation in the base level of area"):
        elastic_net(FRAME, Y * (FRAME.area != "A"), lambdas=[0])


def test_cross_validation_with_two_positive_rows_works_for_every_seed():
    X, y = np.random.default_rng(0).normal(size=(200, 3)), 1.0 * (np.arange(200) < 2)
    for seed in range(30):
        cv = elastic_net_cv(X, y, 5, seed, n_lambdas=20)
        assert cv.folds[0] != cv.folds[1] and np.bincount(cv.folds).tolist() == [40] * 5
        assert np.isfinite(cv.mean_deviance[0]) and cv.lambda_min > 0
