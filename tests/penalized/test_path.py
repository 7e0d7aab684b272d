"""The path's interface: inputs, predictions, errors and the plot."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import torch
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import mean_poisson_deviance

from pyrocount import ConvergenceWarning, elastic_net
from tests.penalized.helpers import formula_data

X, Y, OFFSET, WEIGHTS = formula_data()
FRAME = pd.DataFrame({"x": X[:, 0], "area": list("BCAA") * 15, "z": X[:, 1]})
DUMMIES = np.column_stack([FRAME.x, FRAME.area == "B", FRAME.area == "C", FRAME.z])


@pytest.fixture(scope="module")
def path():
    return elastic_net(X, Y, offset=OFFSET, weights=WEIGHTS)


def test_predictions(path):
    link = path.intercepts + X @ path.coefs.T + OFFSET[:, None]
    assert_allclose(path.predict(X, offset=OFFSET), link)
    assert_allclose(path.predict(X, path.lambdas[[9, 3]], offset=OFFSET), link[:, [9, 3]])
    mean = path.predict(X, path.lambdas[40], offset=OFFSET, type="response")
    assert_allclose(mean, np.exp(link[:, 40]))
    deviance = mean_poisson_deviance(Y, mean, sample_weight=WEIGHTS)
    assert_allclose(path.summary()["deviance"].iloc[40], deviance)


def test_a_lambda_off_the_grid_is_solved_not_interpolated_or_clamped():
    short = elastic_net(X, Y, lambdas=[0.2, 1.0])
    assert short.lambdas.tolist() == [1.0, 0.2]
    for lam in (5.0, 0.5, 0.001):
        assert_allclose(
            np.r_[short.coef(lam)], np.r_[elastic_net(X, Y, lambdas=lam).coef(lam)], atol=1e-9
        )


def test_a_path_is_independent_of_its_inputs_and_outputs():
    inputs = np.asfortranarray(X).copy("F"), Y.copy()
    path = elastic_net(*inputs)
    assert_array_equal(inputs[0], X)
    expected = path.predict(X, 0.123)
    for array in (*inputs, path.coef(path.lambdas[20])[1], path.coef()[1]):
        array[:] = 0
    assert path.coefs[20].any()
    buffers = []
    saved = pickle.dumps(path, protocol=5, buffer_callback=buffers.append)
    read_only = pickle.loads(saved, buffers=[bytes(buffer.raw()) for buffer in buffers])
    assert_array_equal(read_only.predict(X, 0.123), expected)


def test_tensors(path):
    tensors = [torch.tensor(array) for array in (X, Y, OFFSET, WEIGHTS)]
    other = elastic_net(*tensors[:2], offset=tensors[2], weights=tensors[3])
    assert_array_equal(other.predict(tensors[0], offset=tensors[2]), path.predict(X, offset=OFFSET))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_frames(convert):
    data = convert(FRAME.assign(claims=Y, log_years=OFFSET, w=WEIGHTS))
    path = elastic_net(data, "claims", offset="log_years", weights="w")
    plain = elastic_net(DUMMIES, Y, offset=OFFSET, weights=WEIGHTS)
    assert path.feature_names == ("x", "area[B]", "area[C]", "z")
    assert_allclose(path.coefs, plain.coefs, atol=1e-9)
    new = data[["log_years", "z", "area", "x"]][:2]
    assert_allclose(path.predict(new), plain.predict(DUMMIES[:2], offset=OFFSET[:2]), atol=1e-9)
    with pytest.raises(ValueError, match="fitted with an offset"):
        path.predict(FRAME)
    with pytest.raises(ValueError, match="'area' has a level unseen"):
        path.predict(FRAME.assign(area="Z"), offset=0)


def test_penalty_factors_and_base_levels_by_name():
    path = elastic_net(FRAME, Y, penalty_factor={"area": 0, "z": 2}, reference={"area": "C"})
    assert path.feature_names[1:3] == ("area[A]", "area[B]")
    listed = elastic_net(FRAME, Y, penalty_factor=[1, 0, 0, 2], reference={"area": "C"})
    assert_array_equal(path.coefs, listed.coefs)
    assert (path.coefs[0] != 0).tolist() == [False, True, True, False]


def test_sparse_input_is_never_made_dense():
    rng = np.random.default_rng(0)
    X = sp.random_array((20_000, 20_000), density=2e-4, rng=rng)
    tracemalloc.start()
    path = elastic_net(X, rng.poisson(2, 20_000), n_lambdas=3, lambda_min_ratio=0.3)
    path.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000**2 * 8 / 20


def with_value(array, value):
    array = array.astype(float)
    array[7] = value
    return array


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": with_value(X, np.nan)}, "Column 0 of X.* is missing or infinite in row 7"),
        ({"X": X[:0]}, "no rows"),
        ({"X": X[:, :0]}, "no columns"),
        ({"X": X * 1e200}, "too large"),
        ({"y": with_value(Y, np.nan)}, "y is missing or infinite in row 7"),
        ({"y": with_value(Y, -1)}, "y is negative in row 7: -1"),
        ({"y": 0 * Y}, "y is 0 in every row"),
        ({"weights": Y == 0}, "y is 0 in every row that has weight"),
        ({"y": Y[1:]}, "y has 59 values, but the data has 60 rows"),
        ({"offset": OFFSET[1:]}, "offset has 59 values"),
        ({"offset": with_value(OFFSET, -np.inf)}, "offset is missing or infinite in row 7"),
        ({"offset": "years"}, "there is no frame"),
        ({"y": Y + 1, "family": "gamma", "offset": 1e3 * OFFSET}, "log of an exposure"),
        ({"weights": with_value(WEIGHTS, -1)}, "weights is negative"),
        ({"weights": 0 * WEIGHTS}, "weights is 0 in every row"),
        ({"family": "gamma"}, "y is not positive"),
        ({"family": "binomial"}, "family must be one of"),
        ({"family": "tweedie"}, "needs a fixed power"),
        ({"family": "tweedie", "power": 3}, "from 1 to 2"),
        ({"family": "nb2", "concentration": 0}, "must be positive"),
        ({"power": 1.5}, 'belongs to family="tweedie"'),
        ({"l1_ratio": 1.5}, "l1_ratio must be"),
        ({"lambdas": [1, -1]}, "lambdas must be"),
        ({"n_lambdas": 0}, "n_lambdas must be"),
        ({"n_lambdas": 10**10}, "the limit is 8 GiB"),
        ({"lambda_min_ratio": 0}, "lambda_min_ratio must be"),
        ({"penalty_factor": [1, 1]}, "X has 4 columns"),
        ({"penalty_factor": [1, 1, np.nan, 1]}, "0 or more"),
        ({"penalty_factor": [0] * 4}, r"lambdas=\[0\]"),
        ({"penalty_factor": {"age": 0}}, "'age', which is not a column"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        elastic_net(**{"X": X, "y": Y} | change)


def test_bad_predictions(path):
    assert path.uses_offset
    for change, message in [
        ({"offset": None}, "fitted with an offset"),
        ({"offset": OFFSET[:1]}, "offset has 1 values"),
        ({"X": X[:, :3]}, "X has 3 columns"),
        ({"lam": -1}, "lam must be"),
        ({"lam": "min"}, "lam must be"),
        ({"type": "mean"}, "type must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            path.predict(**{"X": X, "offset": OFFSET} | change)
    with pytest.raises(ValueError, match="fitted without an offset"):
        elastic_net(X, Y).predict(X, offset=OFFSET)


def test_a_solve_that_does_not_converge_says_so():
    with pytest.warns(ConvergenceWarning, match="at 1 of 2 lambdas") as caught:
        path = elastic_net(X, Y, lambdas=[9, 0.01], max_iter=1)
    assert caught[0].filename == __file__
    assert path.converged.tolist() == [True, False]
    with pytest.warns(ConvergenceWarning):
        path.predict(X, 0.5)


@pytest.mark.parametrize("lambdas", [None, [1, 0.1, 0], [0], [50]])
def test_plot(lambdas):
    names = ["_hidden", r"$\frac$", "c", "d"]
    path = elastic_net(pd.DataFrame(X, columns=names), Y, lambdas=lambdas)
    ax = path.plot(Figure().subplots(), labels=2)
    ax.figure.draw_without_rendering()
    if path.coefs.any():
        assert [text.get_text() for text in ax.get_legend().get_texts()] == names[:2]
        assert_allclose(ax.lines[1].get_ydata(), path.coefs[:, 0] * X[:, 0].std())
