"""Cross-validation."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import mean_tweedie_deviance

from pyrocount import ConvergenceWarning, elastic_net, elastic_net_cv
from tests.penalized.helpers import formula_data

X, Y, OFFSET, WEIGHTS = formula_data()
FOLDS = np.arange(1, 61) % 7


@pytest.fixture(scope="module")
def cv():
    return elastic_net_cv(
        X, Y, FOLDS, offset=OFFSET, weights=WEIGHTS, lambdas=[1, 0.3, 0.1, 0.03, 0.01]
    )


def test_equal_to_cv_glmnet(cv):
    mean = [2.167670055, 1.463053445, 1.446833301, 1.504114502, 1.529325681]
    error = [0.4197825351, 0.3107425132, 0.3178667123, 0.3566740305, 0.3707323098]
    assert_allclose(cv.summary()[["cv_deviance", "cv_se"]].T, [mean, error], rtol=1e-8)
    assert (cv.lambda_min, cv.lambda_1se) == (0.1, 0.3)


def test_predictions(cv):
    assert_array_equal(cv.predict(X, offset=OFFSET), cv.path.predict(X, 0.3, offset=OFFSET))
    assert_array_equal(cv.coef("min")[1], cv.path.coefs[2])
    with pytest.raises(ValueError, match="fitted with an offset"):
        cv.predict(X)
    with pytest.raises(ValueError, match='"1se", "min"'):
        cv.predict(X, "best", offset=OFFSET)


def test_a_fold_is_a_fit_to_the_other_rows():
    sparse, weights = sp.csr_array(X * (X > 2)), WEIGHTS - 1
    options = {"family": "tweedie", "power": 1.3, "l1_ratio": 0.5}
    cv = elastic_net_cv(sparse, Y, 4, offset=OFFSET, weights=weights, n_lambdas=6, **options)
    assert_array_equal(
        cv.path.coefs,
        elastic_net(sparse, Y, offset=OFFSET, weights=weights, n_lambdas=6, **options).coefs,
    )
    out = cv.folds == 2
    options |= {"offset": OFFSET[~out], "weights": weights[~out], "lambdas": cv.lambdas}
    means = elastic_net(sparse[~out], Y[~out], **options).predict(
        sparse[out], offset=OFFSET[out], type="response"
    )
    expected = [
        mean_tweedie_deviance(Y[out], m, sample_weight=weights[out], power=1.3) for m in means.T
    ]
    assert_allclose(cv.fold_deviances[2], expected)


def test_the_seed_decides_and_threads_do_not(monkeypatch):
    first = elastic_net_cv(X, Y, seed=1, n_lambdas=10)
    assert np.bincount(first.folds).tolist() == [6] * 10
    assert (elastic_net_cv(X, Y, seed=2, n_lambdas=10).folds != first.folds).any()
    monkeypatch.setattr(torch, "get_num_threads", lambda: 5)
    assert_array_equal(
        elastic_net_cv(X, Y, seed=1, n_lambdas=10).fold_deviances, first.fold_deviances
    )


def test_a_level_that_lies_in_one_fold():
    frame = pd.DataFrame({"x": X[:, 0], "area": ["rare"] + ["A", "B"] * 29 + ["A"]})
    cv = elastic_net_cv(frame, Y, pd.Series(list("pqr") * 20), n_lambdas=10)
    assert np.isfinite(cv.fold_deviances).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"folds": 1}, "folds must be a whole number of at least 2"),
        ({"folds": 61}, "more than the 60 rows"),
        ({"folds": FOLDS[1:]}, "one id for each of 60 rows"),
        ({"folds": 0 * FOLDS}, "at least two"),
        ({"folds": np.where(FOLDS == 3, np.nan, FOLDS)}, "'folds' is missing"),
        ({"folds": FOLDS, "weights": FOLDS}, "Fold 0 has no weight"),
        ({"y": np.arange(60) == 5}, "Outside one of the folds, y is 0 in every row"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        elastic_net_cv(**{"X": X, "y": Y} | change)


def test_folds_that_do_not_converge_say_so():
    with pytest.warns(ConvergenceWarning) as caught:
        elastic_net_cv(X, Y, lambdas=[0.01], max_iter=1)
    assert "in some folds" in str(caught[-1].message)


def test_plot(cv):
    ax = cv.plot(Figure().subplots())
    ax.figure.draw_without_rendering()
    assert_array_equal(ax.lines[0].get_ydata(), cv.mean_deviance)
    assert [line.get_xdata()[0] for line in ax.lines[1:]] == [0.1, 0.3]


def test_fold_ids_in_another_order_are_refused():
    folds = pd.Series(np.arange(len(Y)) % 3)
    with pytest.raises(ValueError, match="folds has the data's index labels in another order"):
        elastic_net_cv(pd.DataFrame(X), Y, folds=folds[::-1])


def test_the_outcome_among_the_columns_is_refused():
    data = pd.DataFrame(X).assign(claims=Y)
    with pytest.raises(ValueError, match="'claims' is also a column of X"):
        elastic_net_cv(data, data["claims"])
