"""Data as users hold it, and bad data, in training and at prediction."""

import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_array_equal

from pyrocount.design import DesignSpec, Frame, build_design, read_numbers
from tests.design.helpers import groups, predictor

CLEAN = pd.DataFrame(
    {"x": [1.0, 2, 3, 5], "flag": [1.0, 0, 0, 1], "area": list("BABC"), "k": [10, 2, 2, 10]}
)
FORMULA = "y ~ x + flag + area + C(k)"
EXPECTED = [[1, 1, 1, 0, 1], [2, 0, 0, 0, 0], [3, 0, 1, 0, 0], [5, 1, 0, 1, 1]]
POLARS = pl.DataFrame(CLEAN.to_dict("list"))
ARRAY = np.array([[1.0, 0], [0, 2], [3, 0]])


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.astype({"x": "int8", "flag": bool, "area": object, "k": float}),
        CLEAN.astype({"x": "Float32", "flag": "boolean", "area": "string", "k": "Int64"}),
        CLEAN.astype({"x": object, "area": "category", "k": "category"}),
        CLEAN.astype({"area": pd.CategoricalDtype(["unused", "A", "B", "C"], ordered=True)}),
        CLEAN.convert_dtypes(dtype_backend="pyarrow"),
        CLEAN.assign(x=CLEAN.x.map(Decimal)),
        CLEAN.set_axis([7, 7, "a", 0]).iloc[:, ::-1],
        pd.concat([CLEAN, pd.DataFrame(np.nan, range(4), [0, 0])], axis=1),
        POLARS,
        POLARS.cast({"x": pl.UInt8, "flag": pl.Boolean, "area": pl.Categorical}),
        POLARS.cast({"x": pl.Decimal(5, 1), "area": pl.Enum(["A", "Z", "B", "C"])}),
    ],
)
def test_every_way_of_holding_the_data_gives_one_design(data):
    design = build_design(FORMULA, data)
    assert design.spec.labels == ("x", "flag", "area[B]", "area[C]", "k[10]")
    assert_array_equal(design.matrix.toarray(), EXPECTED)
    spec = build_design(FORMULA, CLEAN).spec
    assert_array_equal(spec.build(data).matrix.toarray(), EXPECTED)
    assert_array_equal(spec.build(data[2:3]).matrix.toarray(), EXPECTED[2:3])
    assert_array_equal(spec.build(Frame(data).select(spec.columns)).matrix.toarray(), EXPECTED)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.astype({"area": pd.CategoricalDtype(["C", "B", "A"])}),
        POLARS.cast({"area": pl.Enum(["C", "B", "A"])}),
    ],
)
def test_category_order_sets_the_base_in_training_only(data):
    assert build_design(FORMULA, data).spec.factors["area"] == (("C", "B", "A"), "C")
    assert_array_equal(build_design(FORMULA, CLEAN).spec.build(data).matrix.toarray(), EXPECTED)


def test_intervals_and_dates_are_levels():
    days = pd.to_datetime(["2020-01-01", "2020-01-02"] * 2)
    data = CLEAN.assign(band=pd.cut(CLEAN.x, [0, 2, 10]), day=days)
    spec = DesignSpec.from_dict(build_design("y ~ band + C(day)", data).spec.to_dict())
    assert spec.labels[0] == "band[(2, 10]]"
    for new in (data, pl.from_pandas(data.astype({"band": str}))):
        assert_array_equal(spec.build(new).matrix.toarray().T, [[0, 0, 1, 1], [0, 1, 0, 1]])


BAD_ANYWHERE = [
    (CLEAN.assign(x=[1, np.nan, 3, np.inf]), "'x' is missing or infinite in rows 1, 3: nan, inf"),
    (CLEAN.assign(x=pd.array([1, None, 3, 4])), "'x' is missing or infinite in row 1"),
    (CLEAN.assign(x=[1, pd.NA, 3, 4]), "'x' is missing or infinite in row 1"),
    (CLEAN.assign(area=["A", "B", None, "A"]).set_axis(list("pqrs")), r"row 2 \(index 'r'\)"),
    (CLEAN.assign(k=[2, 10, np.inf, 2]), "'k' is missing or infinite in row 2"),
    (POLARS.with_columns(area=pl.Series(["A", None, "B", "A"])), "'area' is missing in row 1"),
    (POLARS.with_columns(x=pl.Series([1, None, 2, 3])), "'x' is missing or infinite in row 1"),
    (POLARS.with_columns(k=pl.Series([2, None, 2, 10])), "'k' is missing in row 1"),
    (CLEAN.rename(columns={"area": "Area"}), "'area' is not in the data. Did you mean 'Area'"),
    (pd.concat([CLEAN, CLEAN.x], axis=1), "several columns named 'x'"),
    (CLEAN.assign(x=pd.Timestamp("2020")), "'x' must hold numbers, but holds dates"),
    (CLEAN[:0], "no rows"),
]


@pytest.mark.parametrize(("data", "message"), BAD_ANYWHERE)
def test_bad_data_raises_in_training_and_prediction(data, message):
    with pytest.raises(ValueError, match=message):
        build_design(FORMULA, data)
    with pytest.raises(ValueError, match=message):
        build_design(FORMULA, CLEAN).spec.build(data)


@pytest.mark.parametrize(
    "values",
    [["1,5", "2,5"], ["1.200 €", "950 €"], ["$1,200.50", "n/a"], ["7", "-3"], ["5%", "6 %"]],
)
def test_text_that_looks_like_numbers(values):
    data = pd.DataFrame({"v": values * 2})
    with pytest.raises(ValueError, match="'v' is text that looks like numbers"):
        build_design("y ~ v", data)
    assert build_design("y ~ C(v)", data).matrix.shape == (4, 1)
    assert build_design("y ~ v", data.astype("category")).matrix.shape == (4, 1)


@pytest.mark.parametrize(
    "values", [["1", "2", "3+"], ["18-25", "26-35", ">35"], ["1l", "2l", "3l"]]
)
def test_bands_are_levels(values):
    assert build_design("y ~ v", {"v": values * 2}).matrix.shape == (6, 2)


def test_identifiers_and_huge_designs_are_refused_with_their_size():
    ids = [f"P{i}" for i in range(1000)]
    with pytest.raises(ValueError, match=r"'id' has a level per row \(1,000 levels"):
        build_design("y ~ id", {"id": ids})
    assert len(predictor("y ~ (1|id)", {"id": ids}).special[0].grouping.levels) == 1000
    with pytest.raises(ValueError, match="a:b brings it to 1,000,000 columns"):
        build_design("y ~ a:b", {"a": ids * 2, "b": ids * 2})
    x = np.linspace(0, 1, 100_000)
    with pytest.raises(ValueError, match="100,000 rows by 90,000 columns need 67 GiB"):
        build_design("y ~ bs(x, 300):bs(z, 300)", {"x": x, "z": x})


def test_a_factor_of_many_levels_takes_memory_by_rows():
    data = pd.DataFrame({"g": np.arange(100_000) % 10_000, "x": 1.0})
    tracemalloc.start()
    design = build_design("y ~ C(g) + x", data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert design.matrix.shape == (100_000, 10_000)
    assert peak < 20e6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"area": list("ABZZ")}, r"'area' has a level unseen in training in rows 2, 3: 'Z'"),
        ({"area": [1, 2, 3, 1]}, "'area' changed type"),
        ({"k": ["2", "10"] * 2}, "'k' changed type"),
        ({"x": list("1234")}, "'x' must hold numbers.*type changed"),
    ],
)
def test_bad_data_at_prediction(change, message):
    with pytest.raises(ValueError, match=message):
        build_design(FORMULA, CLEAN).spec.build(CLEAN.assign(**change))


def test_new_groups():
    learned, new = predictor("y ~ x + (1|area)", CLEAN), CLEAN.assign(area=list("ZAYZ"))
    with pytest.raises(ValueError, match=r"'Y', 'Z'.*\"new\".*\"zero\""):
        learned.on(new)
    codes, levels = groups(learned, new)
    assert (codes.tolist(), levels) == ([4, 0, 3, 4], tuple("ABCYZ"))
    assert list(learned.on(new[["x"]], "zero").matrices) == ["coef"]


@pytest.mark.parametrize(
    "array",
    [
        ARRAY.astype(np.int8),
        np.asfortranarray(ARRAY),
        ARRAY.tolist(),
        torch.tensor(ARRAY, dtype=torch.bfloat16, requires_grad=True),
        torch.tensor(ARRAY).to_sparse(),
        sp.csc_matrix(ARRAY),
        sp.coo_array(([1, 2, 1, 2], ([0, 1, 2, 2], [0, 1, 0, 0]))),
    ],
)
def test_arrays(array):
    design = build_design(None, array)
    assert_array_equal(design.matrix.toarray(), ARRAY)
    assert design.spec.labels == ("x0", "x1")
    assert (design.matrix.sparse is not None) == (
        sp.issparse(array) or getattr(array, "is_sparse", 0)
    )
    spec = DesignSpec.from_dict(design.spec.to_dict())
    assert_array_equal(spec.build(pd.DataFrame(ARRAY)).matrix.toarray(), ARRAY)
    with pytest.raises(ValueError, match="X has 3 columns, but the model was fitted with 2"):
        spec.build(ARRAY.T)


@pytest.mark.parametrize("convert", [np.array, sp.csr_array, np.ma.masked_invalid])
def test_a_missing_value_in_an_array(convert):
    with pytest.raises(ValueError, match="Column 1 of X is missing or infinite in row 2"):
        build_design(None, convert(np.array([[1, 0], [0, 2], [3, np.nan]])))


def test_a_frame_without_a_formula_keeps_odd_names():
    data = CLEAN.rename(columns={"x": "a `b` ~ $c$", "flag": 0})
    spec = DesignSpec.from_dict(build_design(None, data).spec.to_dict())
    assert spec.labels == ("a `b` ~ $c$", "0", "area[B]", "area[C]", "k")
    assert_array_equal(spec.build(data.iloc[:, ::-1]).matrix.toarray()[0], [1, 1, 1, 0, 10])


def test_a_design_shares_no_memory_with_its_input():
    array = np.asfortranarray(ARRAY)
    assert not np.shares_memory(build_design(None, array).matrix.dense, array)
    assert not np.shares_memory(read_numbers(array[:, 0], "y"), array)


@pytest.mark.parametrize(
    "source",
    ["x", CLEAN.x, CLEAN[["x"]], POLARS["x"], [1, 2, 3, 5], torch.tensor([[1], [2], [3], [5]])],
)
def test_read_numbers(source):
    assert_array_equal(read_numbers(source, "exposure", CLEAN, kind="count"), [1, 2, 3, 5])


@pytest.mark.parametrize(
    ("source", "kind", "message"),
    [
        ([1, 2, None, 4], "real", "y is missing or infinite in row 2"),
        ([1, -2, 3, 4], "nonnegative", "y is negative in row 1: -2.0"),
        ("flag", "positive", "The y column 'flag' is not positive in rows 1, 2"),
        ([1, 2, 0.5, 4], "count", "not an integer in row 2: 0.5.*exposure="),
        ([1, 2], "real", "y has 2 values, but the data has 4 rows"),
        (np.ones((4, 2)), "real", r"shape \(4, 2\)"),
        ("area", "real", "must hold numbers"),
        (np.ones(4) * 1j, "real", "must hold numbers"),
        (CLEAN.x[::-1], "real", "another order"),
    ],
)
def test_bad_numbers(source, kind, message):
    with pytest.raises(ValueError, match=message):
        read_numbers(source, "y", CLEAN, kind=kind)


def test_a_day_is_the_same_level_however_it_is_held():
    stamps = pd.date_range("2020-01-01", periods=3)
    frames = [pd.DataFrame({"day": stamps}), pd.DataFrame({"day": stamps.date})]
    frames.append(pl.DataFrame({"day": list(stamps.date)}))
    for training in frames:
        spec = build_design("y ~ C(day)", training, reference={"day": stamps.date[1]}).spec
        for new in frames:
            design = spec.build(new)
            assert groups(predictor("y ~ (1|day)", training), new).codes.tolist() == [0, 1, 2]
            assert design.matrix.toarray().tolist() == [[1, 0], [0, 0], [0, 1]]


def test_a_group_that_changed_precision_is_not_taken_as_new():
    doses = pd.DataFrame({"dose": [0.1, 0.2, 0.1, 0.2]})
    learned = predictor("y ~ (1|dose)", doses.astype("float32"))
    with pytest.raises(ValueError, match="between float32 and float64"):
        groups(learned, doses)


def test_a_polars_categorical_has_only_its_own_levels():
    other = pl.Series(["q", "z", "m"], dtype=pl.Categorical)  # polars shares codes among columns
    column = pl.Series(["z", "b", "z", None], dtype=pl.Categorical)
    data = pl.DataFrame({"area": column[:3], "other": other})
    design = build_design("y ~ area", data)
    assert design.spec.labels == ("area[z]",)
    assert design.matrix.toarray().ravel().tolist() == [1, 0, 1]
    with pytest.raises(ValueError, match="'area' is missing in row 3"):
        design.spec.build(pl.DataFrame({"area": column}))


def test_a_category_that_first_occurs_late_is_a_level():
    area = pd.Categorical(["A"] * 20_000 + ["C"], ["A", "B", "C"])
    assert build_design("y ~ area", {"area": area}).spec.labels == ("area[C]",)


def test_the_cell_that_made_numbers_text_is_shown():
    value = [*map(str, range(40)), "see note", "1"]
    with pytest.raises(ValueError, match=r"looks like numbers.*apart from 'see note'"):
        build_design("y ~ value", {"value": value})


def test_big_endian_numbers_and_string_views():
    clean = pd.DataFrame({"n": [1, 2, 1, 3], "text": list("abba")})
    views = pd.arrays.ArrowExtensionArray(pa.array(list("abba"), pa.string_view()))
    held = {"n": clean.n.to_numpy().astype(">i4"), "text": views}
    ours, expected = (build_design("y ~ C(n) + text", x).matrix.toarray() for x in (held, clean))
    np.testing.assert_array_equal(ours, expected)
