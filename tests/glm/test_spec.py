"""Bad input raises when the model is built."""

import json

import numpy as np
import pytest

from pyrocount import GLM
from pyrocount.glm import ModelSpec
from tests.glm.helpers import model_of, portfolio


def spoiled(column, value):
    data = portfolio()
    return data.assign(**{column: data[column].where(data.index != 7, value)})


@pytest.mark.parametrize(
    ("family", "column", "value", "options", "message"),
    [
        ("poisson", "x", np.nan, {}, "'x' is missing.*row 7"),
        ("poisson", "x", np.inf, {}, "'x' is missing or infinite.*row 7"),
        ("poisson", "area", None, {}, "'area' is missing.*row 7"),
        ("poisson", "count", np.nan, {}, "'count' is missing.*row 7"),
        ("poisson", "count", -1, {}, "'count' is negative in row 7: -1"),
        ("nb2", "count", 0.5, {}, "'count' is not an integer in row 7: 0.5.*exposure="),
        ("tweedie", "amount", -2, {}, "'amount' is negative in row 7"),
        ("gamma", "size", 0, {}, "'size' is not positive in row 7.*tweedie"),
        ("poisson", "years", -1, {"exposure": "years"}, "'years' is negative in row 7"),
        ("gamma", "years", 0, {"exposure": "years"}, "'total_size'.*'years' is 0 in row 7"),
        ("poisson", "w", -1, {"weights": "w"}, "'w' is negative in row 7"),
        ("gamma", "w", 0, {"weights": "w"}, "'w' is not positive in row 7"),
        ("poisson", "shift", -np.inf, {"offset": "shift"}, "'shift' is missing or infinite"),
        ("zip", "w", np.nan, {"gate": "~ w"}, "'w' is missing.*row 7"),
    ],
)
def test_bad_value(family, column, value, options, message):
    with pytest.raises(ValueError, match=message):
        model_of(family, data=spoiled(column, value), **options)


@pytest.mark.parametrize(
    ("family", "terms", "options", "message"),
    [
        ("poison", "x", {}, "'poison'.*Did you mean 'poisson'"),
        ("poisson", "xx", {}, "'xx' is not in the data"),
        ("poisson", "x", {"offset": "nope"}, "'nope' is not in the data"),
        ("poisson", "x", {"offset": np.zeros(3)}, "offset has 3 values.*150 rows"),
        ("poisson", "x", {"gate": 0.1}, "poisson family has no gate.*zi_ or hurdle_"),
        ("nb2", "x", {"dispersion": "~ x"}, "no dispersion"),
        ("gamma", "x", {"power": 1.5}, "no power"),
        ("tweedie", "x", {"power": 2}, 'power must be.*"gamma"'),
        ("tweedie", "x", {"power": "~ x"}, "power must be a number"),
        ("zip", "x", {"gate": 1.0}, "gate must be a probability"),
        ("nb2", "x", {"concentration": -1}, "concentration must be positive, but is -1"),
        ("zip", "x", {"gate": "count ~ x"}, "~"),
        ("poisson", "x", {"exposure": "years", "weights": "years"}, "both exposure and weights"),
        ("poisson", "x", {"weights": np.zeros(150)}, "nothing to fit"),
        ("poisson", "x", {"reference": {"area": "A"}}, "'area'.*not a factor"),
        ("zip", "x", {"gate": "~ count"}, "also a predictor of the gate"),
        ("poisson", "0", {}, "neither intercept nor terms"),
        ("poisson", "open(x)", {}, "open"),
        ("poisson", "comma", {}, "'comma'.*1,5"),
        ("poisson", "label", {}, "'label'"),
    ],
)
def test_bad_argument(family, terms, options, message):
    data = portfolio().assign(comma=["1,5", "2,25"] * 75, label=[f"row {i}" for i in range(150)])
    with pytest.raises((ValueError, TypeError), match=message):
        model_of(family, terms, data, **options)


def test_bad_data():
    with pytest.raises(ValueError, match="no rows"):
        model_of("poisson", data=portfolio()[:0])
    with pytest.raises(ValueError, match="0 in every row"):
        model_of("tweedie", data=portfolio().assign(amount=0))
    with pytest.raises(ValueError, match=r"outcome has 4 values.*5 rows"):
        GLM.from_arrays(np.eye(5), np.ones(4))
    with pytest.raises(ValueError, match="needs named columns"):
        GLM.from_arrays(np.eye(5), np.ones(5), "zip", gate="~ x0")
    with pytest.raises(TypeError, match="from_arrays"):
        GLM(np.eye(5), np.ones(5))


def test_spec_round_trips_as_json():
    options = {"gate": "~ area + (1|crew)", "concentration": np.inf, "exposure": "years"}
    spec = model_of("zinb", "x + (1|site)", **options).spec
    copy = ModelSpec.from_dict(json.loads(json.dumps(spec.to_dict(), allow_nan=False)))
    assert copy.fixed == {"concentration": np.inf}
    assert copy.columns == ("total_count", "x", "site", "area", "crew", "years")
    assert copy.coords["gate_term"] == ["area[B]", "area[C]"]
    assert copy.dims == {
        "intercept": (),
        "coef": ("term",),
        "site_sd": (),
        "site_effect": ("site_level",),
        "gate_intercept": (),
        "gate_coef": ("gate_term",),
        "gate_crew_sd": (),
        "gate_crew_effect": ("gate_crew_level",),
    }


def test_new_rows_need_what_the_model_was_fitted_with():
    new = portfolio()[["x", "area", "years"]]
    with pytest.raises(ValueError, match="Pass offset="):
        model_of("poisson", offset=np.zeros(150)).spec.rows(new)
    with pytest.raises(ValueError, match=r"weights.*'w'"):
        model_of("gamma", weights="w").spec.rows(new)
    with pytest.raises(ValueError, match="with exposure, not offset"):
        model_of("poisson", exposure="years").spec.rows(new, offset=1.0)
    assert model_of("poisson", weights="w").spec.rows(new).weights is None


def test_a_column_named_as_the_exposure_is_not_a_predictor():
    X, y = {"x": [1, 1.5, 2, 3], "years": [1, 1, 2, 2]}, [0, 1, 2, 2]
    spec = GLM.from_arrays(X, y, exposure="years").spec
    assert spec.coords["term"] == ["x"]
    np.testing.assert_array_equal(spec.rows(X).exposure, X["years"])


def test_the_outcome_among_the_columns_is_refused():
    data = portfolio()[["x"]].assign(claims=lambda data: np.arange(len(data)) % 3)
    with pytest.raises(ValueError, match="'claims' is also a column of X"):
        GLM.from_arrays(data, data["claims"])
    assert GLM.from_arrays(data, data["claims"] + 1).spec.coords["term"] == ["x", "claims"]


def test_a_count_models_weights_are_not_read_for_a_prediction():
    data = {"x": [1, 1.5, 2, 3], "w": [1, 1, 2, 2], "y": [0, 1, 2, 2]}
    spec = GLM("y ~ x", data, weights="w").spec
    assert spec.rows(data | {"w": np.full(4, np.nan)}).weights is None
    np.testing.assert_array_equal(spec.rows(data, y="y").weights, data["w"])


@pytest.mark.parametrize(("fitted", "added"), [("weights", "exposure"), ("exposure", "weights")])
def test_one_column_is_not_both_exposure_and_weights_in_new_data(fitted, added):
    data = {"years": [0.5, 1, 2, 2], "y": [0, 1.5, 2.5, 2]}
    spec = GLM("y ~ 1", data, family="tweedie", **{fitted: "years"}).spec
    with pytest.raises(ValueError, match="both exposure and weights"):
        spec.rows(data, **{added: "years"})
    assert spec.rows(data, exposure="years", weights=1).exposure.tolist() == data["years"]
