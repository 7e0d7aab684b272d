"""The formula language. Expected columns and spline values are from R 4."""

import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pyrocount.design import DesignSpec, build_design, check_reference

GRID = pd.DataFrame(itertools.product("pq", "uvw", [1.0, 2.0, 4.0]), columns=["a", "b", "x"])
X = np.array([1.0, 2, 4, 7, 11, 16, 22, 29])


def reloaded(spec):
    return DesignSpec.from_dict(json.loads(json.dumps(spec.to_dict(), allow_nan=False)))


def column_from_label(label):
    parts = [GRID[p[0]] == p[2] if "[" in p else GRID[p] for p in label.split(":")]
    return np.prod(parts, axis=0)


@pytest.mark.parametrize(
    ("terms", "labels"),
    [
        ("a*b", "a[q] b[v] b[w] a[q]:b[v] a[q]:b[w]"),
        ("a:b + a", "a[q] a[p]:b[v] a[p]:b[w] a[q]:b[v] a[q]:b[w]"),
        ("a:x", "a[p]:x a[q]:x"),
        ("x + x:a", "x x:a[q]"),
        ("0 + a + b", "a[p] a[q] b[v] b[w]"),
        ("a + b - 1", "a[p] a[q] b[v] b[w]"),
        ("a*x + x:b", "a[q] x a[q]:x x:b[v] x:b[w]"),
        ("(a + b)*x - x:b", "a[q] b[v] b[w] x a[q]:x"),
        ("a:b", "a[p]:b[v] a[p]:b[w] a[q]:b[u] a[q]:b[v] a[q]:b[w]"),  # R adds an aliased one
        ("a + C(a) + factor(a) + a:a", "a[q]"),
        ("1", ""),
    ],
)
def test_coding(terms, labels):
    design = build_design(f"y ~ {terms}", GRID)
    assert design.spec.labels == tuple(labels.split())
    matrix = design.matrix.toarray()
    for label, column in zip(labels.split(), matrix.T, strict=True):
        assert_array_equal(column, column_from_label(label))
    full = np.column_stack([matrix, np.ones((len(GRID), int(design.spec.intercept)))])
    assert np.linalg.matrix_rank(full) == full.shape[1]


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("log(x + 1)", np.log(X + 1)),
        ("log1p(x)", np.log1p(X)),
        ("exp(-x/10)", np.exp(-X / 10)),
        ("sqrt(`x`)", np.sqrt(X)),
        ("I(-x^2 + 2*x - 1e-1 - x/2/4)", -(X**2) + 2 * X - 0.1 - X / 8),
        ("I(2**-x**.5)", 2 ** -(X**0.5)),
        ("I((x > 4) - (x >= 16))", (X > 4) & (X < 16)),
        ("scale(log(x))", (np.log(X) - np.log(X).mean()) / np.log(X).std(ddof=1)),
        ("scale(x, center=10, scale=FALSE)", X - 10),
        ("x:log(x)", X * np.log(X)),
    ],
)
def test_expressions(term, expected):
    design = build_design(f"y ~ {term}", {"x": X})
    assert design.spec.labels == (term,)
    assert_allclose(design.matrix.toarray()[:, 0], expected, atol=1e-14)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        (
            "poly(x, 3)",
            [
                [-0.31810450514, 0.151916192874, 0.0748357525755],
                [0.31810450514, -0.315518246739, -0.5353634607327],
            ],
        ),
        ("poly(x, degree=2, raw=True)", [[3, 9], [20, 400]]),
        (
            "bs(x, df=5)",
            [
                [0.69875, 0.1708928571429, 0.00535714285714, 0, 0],
                [0, 0.0739650974026, 0.38887710301063, 0.479482649324, 0.057675150263],
            ],
        ),
        (
            "bs(x, knots=[5, 10], degree=2)",
            [
                [0.638888888889, 0.111111111111, 0, 0],
                [0, 0.177631578947, 0.545360110803, 0.277008310249],
            ],
        ),
    ],
)
def test_bases_on_new_data_match_r(term, expected):
    spec = reloaded(build_design(f"y ~ {term}", {"x": X}).spec)
    assert_allclose(spec.build({"x": [3, 20]}).matrix.toarray(), expected, atol=1e-11)


def test_cr_spans_r_natural_splines_also_beyond_the_data():
    design = build_design("y ~ cr(x, 3)", {"x": X})
    y = [1, 3, 2, 5, 4, 8, 7, 12]
    coef = np.linalg.lstsq(np.column_stack([np.ones(8), design.matrix.toarray()]), y)[0]
    predicted = coef[0] + design.spec.build({"x": [-2, 3, 20, 35]}).matrix @ coef[1:]
    expected = [-0.130827413464, 2.508800692313, 7.666836972957, 14.258705867269]
    assert_allclose(predicted, expected, atol=1e-10)


@pytest.mark.parametrize("term", ["bs(x, df=6)", "cr(x, df=4)"])
def test_splines_survive_tied_quantiles(term):
    matrix = build_design(f"y ~ {term}", {"x": np.r_[np.zeros(100), X]}).matrix.toarray()
    assert np.linalg.matrix_rank(matrix - matrix.mean(axis=0)) == matrix.shape[1]


def test_a_spline_by_a_factor():
    design = build_design("y ~ poly(x, 2, raw=True):a", GRID)
    expected = [GRID.x**k * (GRID.a == level) for k in (1, 2) for level in "pq"]
    assert_array_equal(design.matrix.toarray().T, expected)
    assert design.spec.terms[0].cells == (("p",), ("q",)) * 2


def test_offsets_groups_and_what_the_spec_exposes():
    data = GRID.assign(**{"t.1": 2.0, "class": np.arange(18) % 4, "unused": np.nan})
    formula = "`n claims` ~ x*b + offset(log(t.1)) + offset(x) + (1|class) + (1 | a)"
    design = build_design(formula, data, reference={"b": "v"})
    spec = reloaded(design.spec)
    assert_allclose(design.offset, np.log(2) + data.x)
    assert_array_equal(design.groups["class"].codes, data["class"])
    assert spec.outcome == "n claims"
    assert spec.groups == {"class": (0, 1, 2, 3), "a": ("p", "q")}
    assert spec.factors == {"b": (("u", "v", "w"), "v")}
    assert spec.labels == ("x", "b[u]", "b[w]", "x:b[u]", "x:b[w]")
    assert spec.columns == ("x", "b", "t.1", "class", "a")
    assert [(t.label, t.columns) for t in spec.terms[1:]] == [
        ("b", range(1, 3)),
        ("x:b", range(3, 5)),
    ]
    assert_array_equal(spec.build(data).matrix.toarray(), design.matrix.toarray())


def test_one_sided_formulas():
    assert reloaded(build_design(" ~ a", GRID, one_sided=True).spec).outcome is None
    with pytest.raises(ValueError, match="one-sided"):
        build_design("y ~ a", GRID, one_sided=True)


def test_bad_references():
    with pytest.raises(ValueError, match=r"'z' for 'a'.*'p', 'q'"):
        build_design("y ~ a", GRID, reference={"a": "z"})
    with pytest.raises(ValueError, match=r"'x', which is not a factor"):
        check_reference({"a": "q", "x": 1}, [build_design("y ~ a + x", GRID).spec])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ x", "left side"),
        ("log(y) ~ x", "left side"),
        ("y/x ~ a", "exposure="),
        ("y + x ~ a", "left side"),
        ("y ~", "ends too early"),
        ("y ~ .", "'.' at position 4"),
        ("y ~ a/b", "'/' at position 5"),
        ("y ~ x^2", "'\\^'"),
        ("y ~ np.log(x)", r"np.log\(\) is not a known function"),
        ("y ~ I(x.sum())", "not a known function"),
        ("y ~ I(x[0])", "'\\['"),
        ("y ~ (x|a)", "random intercept"),
        ("y ~ (1|a/b)", "join several columns"),
        ("y ~ x:offset(x)", "term of its own"),
        ("y ~ log(bs(x))", "term of its own"),
        ("y ~ C(a, 1)", "reference="),
        ("y ~ log(x, 2)", "takes one expression"),
        ("y ~ poly(x, 1.5)", "whole number"),
        ("y ~ poly(x, 3)", "3 distinct values"),
        ("y ~ bs(x, df=1e9)", "whole number"),
        ("y ~ bs(x, knots=[9])", "between 1 and 4"),
        ("y ~ I(2)", "applied to a column"),
        ("x ~ log(x)", "also on the right side"),
        ("y ~ log(x - 1)", r"log\(x - 1\) is not finite in rows 0, 3"),
        ("y ~ offset(log(x - 1))", "exposure="),
        ("y ~ log(a)", "'a' must hold numbers"),
        ("y ~ " + "(" * 500 + "x" + ")" * 500, "nests"),
        ("y ~ I(" + "x+" * 2000 + "x)", "nests"),
    ],
    ids=lambda value: value[:20],
)
def test_formulas_outside_the_language(formula, message):
    with pytest.raises(ValueError, match=message):
        build_design(formula, GRID)


def test_code_is_run_neither_at_build_nor_at_load(tmp_path):
    formula = f"y ~ I(open({str(tmp_path / 'made')!r}, 'w'))"
    saved = build_design("y ~ x", GRID).spec.to_dict() | {"formula": formula}
    for attempt in (lambda: build_design(formula, GRID), lambda: DesignSpec.from_dict(saved)):
        with pytest.raises(ValueError, match="not a known function"):
            attempt()
    assert not list(tmp_path.iterdir())


def test_a_damaged_spec_is_refused():
    saved = build_design("y ~ a + poly(x, 2)", GRID).spec.to_dict()
    for change in ({"states": {}}, {"n_columns": 9}):
        with pytest.raises(ValueError, match="damaged"):
            DesignSpec.from_dict(saved | change)


def on_shards(formula, shards):
    barrier, slots = threading.Barrier(len(shards), timeout=20), [None] * len(shards)

    def run(rank):
        def gather(value):
            slots[rank] = value
            barrier.wait()
            values = list(slots)
            barrier.wait()
            return values

        return build_design(formula, shards[rank], gather=gather)

    with ThreadPoolExecutor(len(shards)) as pool:
        return list(pool.map(run, range(len(shards))))


def test_shards_agree_on_levels_and_state():
    data = GRID.assign(x=np.arange(18.0) ** 1.5)
    formula = "y ~ a + scale(x) + poly(x, 3) + bs(x, knots=[9]) + (1|b)"
    designs = on_shards(formula, [data[:4].astype({"a": "category"}), data[4:]])
    assert designs[0].spec.to_dict() == designs[1].spec.to_dict()
    stacked = np.vstack([design.matrix.toarray() for design in designs])
    assert_allclose(stacked, build_design(formula, data).matrix.toarray(), atol=1e-12)
    with pytest.raises(ValueError, match="Give knots"):
        on_shards("y ~ bs(x, df=5)", [data[:9], data[9:]])
