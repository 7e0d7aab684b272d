"""Levels as people type them and spreadsheets save them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from pyrocount.design import DesignSpec, Frame, build_design, read_numbers
from tests.design.helpers import groups, predictor

TWINS = [
    ("North", "north"),
    ("North", "North "),
    ("New York", "New\u00a0 York"),
    ("Z\u00fcrich", "Zu\u0308rich"),
    ("North", "\ufeffNorth"),
    ("18-25", "18\u201325"),
]
FRAMES = [pd.DataFrame, pl.DataFrame, lambda columns: pd.DataFrame(columns, dtype="category")]


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize("pair", TWINS)
def test_levels_that_look_alike(pair, frame):
    data = frame({"g": [*pair, "South"] * 2})
    for formula in ("y ~ g", "y ~ (1|g)"):
        with pytest.raises(ValueError, match=r"look alike.*C\(g\)") as error:
            predictor(formula, data)
        assert all(ascii(level) in str(error.value) for level in pair)
    assert predictor("y ~ C(g) + (1|C(g))", data).on(data).matrix.shape == (6, 2 + 3)


def test_without_a_formula_a_categorical_may_have_them():
    data = pd.DataFrame({"genotype": ["AA", "Aa", "aa"] * 2})
    with pytest.raises(ValueError, match="make the column categorical"):
        build_design(None, data)
    assert build_design(None, data.astype("category")).matrix.shape == (6, 2)


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize("cell", ["", " ", "\u00a0", "#N/A", "#REF!", "####"])
def test_a_blank_cell_is_missing(cell, frame):
    data, message = frame({"g": ["a", "b", cell, "a"]}), "'g' is missing in row 2"
    for formula in ("y ~ g", "y ~ C(g)", "y ~ (1|g)", "y ~ I(g == 'a')"):
        with pytest.raises(ValueError, match=message):
            predictor(formula, data)
        with pytest.raises(ValueError, match=message):
            predictor(formula, data[:2]).on(data, "new")


def test_a_saved_blank_level_is_still_read():
    saved = build_design("y ~ g", {"g": ["a", "b"]}).spec.to_dict()
    saved["factors"]["g"] = {"levels": ["", "b"], "base": ""}
    assert_array_equal(DesignSpec.from_dict(saved).build({"g": ["b", ""]}).matrix @ [1], [1, 0])


@pytest.mark.parametrize("cell", ["NA", "nan", "<NA>", "NULL"])
def test_a_missing_value_spelled_out(cell):
    data = {"g": ["east", "west", cell] * 2}
    with pytest.raises(ValueError, match=f"{cell!r}, which looks like a missing value"):
        build_design("y ~ g", data)
    assert build_design("y ~ C(g)", data).matrix.shape == (6, 2)
    with pytest.raises(ValueError, match="is missing in rows 2, 5"):
        predictor("y ~ (1|g)", {"g": ["east", "west"]}).on(data, "new")


@pytest.mark.parametrize("levels", [["EU", "NA", "SA"], ["None", "Some"], ["1", "2", "3", "4A"]])
def test_real_levels_are_left_alone(levels):
    assert build_design("y ~ g", {"g": levels * 2}).spec.factors["g"].levels == tuple(levels)


@pytest.mark.parametrize(
    ("numbers", "cell"),
    [
        ([*range(8)], "#DIV/0!"),
        ([*map(str, range(8))], "#DIV/0!"),
        (["0", "1"], "two"),
        (["1", "2", "3"], "\u22124"),
    ],
)
def test_numbers_with_a_stray_cell_show_it(numbers, cell):
    data = pd.DataFrame({"v": [*numbers * 2, cell]})
    with pytest.raises(ValueError, match=cell):
        build_design("y ~ v", data)
    for read in (lambda: build_design("y ~ sqrt(v)", data), lambda: read_numbers("v", "y", data)):
        with pytest.raises(ValueError, match=f"in row {len(data) - 1}: '{cell}'"):
            read()


@pytest.mark.parametrize(
    ("known", "new", "message"),
    [
        *[([a, "South"], [b], "look alike") for a, b in TWINS],
        (["12", "13"], ["12.0"], "'12' and '12.0'"),
        (["007", "008"], ["7"], "'007' and '7'"),
        (["a", "b"], ["c", "c "], "'c' and 'c '"),
        ([12, "b"], ["12"], "12 and '12'"),
        (["12", "13"], [12.0], "changed type"),
        ([2**60 + 1, 5], [float(2**60 + 1)], "changed to floats"),
        ([20_000_001, 5], np.float32([20_000_001]), "changed to floats"),
        (np.float32([0.1, 5]), [0.1], "float32 and float64"),
    ],
)
def test_a_known_group_in_disguise_is_not_new(known, new, message):
    learned = predictor("y ~ (1|g)", {"g": known})
    with pytest.raises(ValueError, match=message):
        groups(learned, {"g": new})


def test_groups_that_are_new():
    for formula, known, new in [
        ("y ~ (1|g)", [20_000_001, 5], [20_000_000, 5]),
        ("y ~ (1|g)", [1, 5], [1.5, 5.0]),
        ("y ~ (1|C(g))", ["aB", "x"], ["ab", "x"]),
    ]:
        codes, levels = groups(predictor(formula, {"g": known}), {"g": new})
        assert codes[0] == 2 and [levels[at] for at in codes] == new


def test_a_zoned_time_is_one_group_however_it_is_held():
    days = pd.Series(pd.date_range("2020-03-28", periods=3, tz="Europe/Berlin"))
    frames = [pd.DataFrame({"day": days}), pd.DataFrame({"day": days.dt.tz_convert("UTC")})]
    frames += [pl.from_pandas(frame) for frame in frames]
    frames.append(Frame(frames[2]).select(["day"]))
    for training in frames:
        learned = predictor("y ~ (1|day)", training)
        for new in frames:
            assert groups(learned, new).codes.tolist() == [0, 1, 2]
    unzoned = {"day": days.dt.tz_localize(None)}
    for training, new in ((unzoned, frames[2]), (frames[2], unzoned)):
        with pytest.raises(ValueError, match=r"changed type.*time zone"):
            groups(predictor("y ~ (1|day)", training), new)


@pytest.mark.parametrize("form", ["bsr", "coo", "csc", "csr", "dia", "dok", "lil"])
@pytest.mark.parametrize("kind", ["array", "matrix"])
def test_every_sparse_format_is_a_matrix(form, kind):
    dense = np.array([[1.0, 0], [0, 2], [3, 0]])
    matrix = build_design(None, getattr(sp, f"{form}_{kind}")(dense)).matrix
    assert matrix.sparse is not None
    assert_array_equal(matrix.toarray(), dense)
