"""The formula language. Expected columns and spline values are from R 4."""

import contextlib
import itertools
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pyrocount.design import DesignSpec, build_design, check_reference
from tests.design.helpers import predictor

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
        ("a + C(a) + factor(a) + as.factor(a) + a:a", "a[q]"),
        ("1", ""),
        (".", "a[q] b[v] b[w] x"),
        (". - b + -1", "a[p] a[q] x"),
        (".^2 - a:b", "a[q] b[v] b[w] x a[q]:x b[v]:x b[w]:x"),
        ("(a + b + x)^2", "a[q] b[v] b[w] x a[q]:b[v] a[q]:b[w] a[q]:x b[v]:x b[w]:x"),
        ("(a + x)**9", "a[q] x a[q]:x"),
        ("a/b", "a[q] a[p]:b[v] a[p]:b[w] a[q]:b[v] a[q]:b[w]"),
        ("a/(b + x)", "a[q] a[p]:b[v] a[p]:b[w] a[q]:b[v] a[q]:b[w] a[p]:x a[q]:x"),
        (
            "(a + b)/x",
            "a[q] b[v] b[w] "
            "a[p]:b[u]:x a[p]:b[v]:x a[p]:b[w]:x a[q]:b[u]:x a[q]:b[v]:x a[q]:b[w]:x",
        ),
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
        ("np.log(np.sqrt(x))", np.log(X) / 2),
        ("I(log2(x) - log10(x) + log(x, base=3))", np.log2(X) - np.log10(X) + np.emath.logn(3, X)),
        ("sin(2*pi*x/12):cos(np.pi*x/6)", np.sin(np.pi * X / 3) / 2),
        ("abs(x - 7)", [6, 5, 3, 0, 4, 9, 15, 22]),
        ("pmin(pmax(x, 3), 20, 30)", X.clip(3, 20)),
        ("np.minimum(x, 7)", X.clip(max=7)),
        ("I(x < 2 | x > 4 & !x >= 16)", [1, 0, 0, 1, 1, 0, 0, 0]),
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


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("ns(x)", [[-0.0859053992], [0.5440675282], [0.9735945241]]),
        (
            "splines::ns(x, 2)",
            [
                [-0.1988845727, 0.1160160007],
                [0.5323357402, 0.1540913539],
                [0.1017494092, 1.315646178],
            ],
        ),
        (
            "ns(x, df=5)",
            [
                [0, 0, 0.3477815725, -0.9767482462, 0.6289666737],
                [0, 0.2018563027, 0.5724449176, 0.2123931217, 0.013305658],
                [0, 0, -0.8759028967, 0.5450889865, 1.3308139102],
            ],
        ),
        (
            "ns(x, knots=c(5, 10), Boundary.knots=c(0, 25))",
            [
                [0.132338632, -0.3087901413, 0.1764515093],
                [0.2512426471, 0.3471004901, 0.3849901961],
                [-1.0540540541, 0.4594594595, 1.5945945946],
            ],
        ),
    ],
)
def test_ns_is_r_s_basis_also_beyond_the_data(term, expected):
    spec = reloaded(build_design(f"y ~ {term}", {"x": X}).spec)
    assert_allclose(spec.build({"x": [-2, 20, 35]}).matrix.toarray(), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("term", "levels", "counts"),
    [
        ("cut(x, c(0, 4, 16, Inf))", "(0,4] (4,16] (16,Inf]", [3, 3, 2]),
        ("cut(x, 3)", "(0.972,10.3] (10.3,19.7] (19.7,29]", [4, 2, 2]),
        ("cut(x, c(1, 4, 29), right=FALSE, include.lowest=TRUE)", "[1,4) [4,29]", [2, 6]),
        ("cut(x, breaks=[7, 1, 30], include_lowest=T)", "[1,7] (7,30]", [4, 4]),
        ("cut(x, [-np.inf, 2, 29], labels=['young', 'old'])", "young old", [2, 6]),
    ],
)
def test_cut_matches_r_and_keeps_its_breaks(term, levels, counts):
    spec = reloaded(build_design(f"y ~ 0 + {term}", {"x": X}).spec)
    assert spec.factors[term].levels == tuple(levels.split()) and spec.columns == ("x",)
    expected = np.eye(len(counts)).repeat(counts, axis=0)
    assert_array_equal(spec.build({"x": X}).matrix.toarray(), expected)
    assert_array_equal(spec.build({"x": X[3:5]}).matrix.toarray(), expected[3:5])


@pytest.mark.parametrize(
    ("term", "again"),
    [("scale(x)", "scale( x )"), ("ns(x,2)", "ns(x, df=2)"), ("cut(x,2)", "cut(x, 2)")],
)
def test_a_variable_written_two_ways_is_one(term, again):
    ours, expected = (build_design(f"y ~ {term} + {x}:a", GRID).matrix for x in (again, term))
    assert_array_equal(ours.toarray(), expected.toarray())


def test_any_text_gives_a_design_or_a_value_error():
    atoms = ["a", "x", "x", ".", "1", "2", "pi", "'p'", "Inf", "TRUE", "c(1, 3)", "df=3", "by=a"]
    calls = ["", "", "I", "C", "log", "pmin", "offset", "cut", "ns", "bs", "poly", "scale", "s"]
    symbols = ["+", "+", "-", ":", "*", "/", "^", "|", ",", ",", "==", "<", "&"]
    pick = random.Random(0).choice

    def phrase(depth):
        if depth == 0:
            return pick(atoms)
        left, right = phrase(depth - 1), phrase(pick(range(depth)))
        return pick([left, f"{left} {pick(symbols)} {right}", f"{pick(calls)}({left})"])

    built = 0
    for _ in range(3000):
        with contextlib.suppress(ValueError):
            design = build_design(f"y ~ {phrase(3)}", GRID)
            built += 1
            assert np.isfinite(design.matrix.toarray()).all()
    assert built > 200


def test_a_comparison_with_text():
    spec = reloaded(build_design("""y ~ I(b == "v") + I('p' != a):x""", GRID).spec)
    new = {"b": ["v", "u", "unseen"], "a": ["q", "p", "q"], "x": [2, 3, 4]}
    assert_array_equal(spec.build(new).matrix.toarray(), [[1, 2], [0, 0], [0, 4]])
    for b, message in ((["V ", "u", "u"], "look alike"), ([1, 2, 3], "changed type")):
        with pytest.raises(ValueError, match=message):
            spec.build(new | {"b": b})


def test_a_boolean_is_a_number_and_c_gives_r_s_coding():
    data = {"x": X, "flag": X > 5}
    assert_array_equal(build_design("y ~ x:flag", data).matrix.toarray().T, [X * (X > 5)])
    for term in ("x:C(flag)", "x:factor(x > 5)"):
        spec = reloaded(build_design(f"y ~ {term}", data).spec)
        assert_array_equal(spec.build(data).matrix.toarray().T, [X * (X <= 5), X * (X > 5)])


def test_the_dot_and_pi_mean_what_they_meant_in_training():
    data = GRID.assign(**{"y": 1, "t": 2.0, "w": 1, "odd name": np.arange(18)})
    design = build_design("y ~ . + I(pi * x) + offset(log(t)) + (1|b)", data, reserved=["w"])
    assert design.spec.labels == ("a[q]", "x", "odd name", "I(pi * x)")
    later = reloaded(design.spec).build(data.assign(pi=0, more=1))
    assert_array_equal(later.matrix.toarray(), design.matrix.toarray())
    spec = reloaded(build_design("y ~ I(pi * x)", GRID.assign(pi=2)).spec)
    assert spec.build({"pi": 5, "x": 3}).matrix.toarray() == 15


@pytest.mark.parametrize("name", ["x-a", "x/a", "x + a", "x:a", "x*a", "x (km)", "area(km2)", "2x"])
def test_a_column_whose_name_reads_as_terms_needs_backticks(name):
    data = GRID.assign(**{name: np.arange(18)})
    with pytest.raises(ValueError, match="in backticks"):
        build_design(f"y ~ b + {name}", data)
    assert build_design(f"y ~ x + `{name}`", data).spec.labels == ("x", name)


def test_cr_spans_r_natural_splines_also_beyond_the_data():
    design = build_design("y ~ cr(x, 3)", {"x": X})
    y = [1, 3, 2, 5, 4, 8, 7, 12]
    coef = np.linalg.lstsq(np.column_stack([np.ones(8), design.matrix.toarray()]), y)[0]
    predicted = coef[0] + design.spec.build({"x": [-2, 3, 20, 35]}).matrix @ coef[1:]
    expected = [-0.130827413464, 2.508800692313, 7.666836972957, 14.258705867269]
    assert_allclose(predicted, expected, atol=1e-10)


@pytest.mark.parametrize("term", ["bs(x, df=6)", "cr(x, df=4)", "ns(x, df=4)"])
def test_splines_survive_tied_quantiles(term):
    """Here R's bs loses rank, and its ns raises."""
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
    assert spec.outcome == "n claims"
    assert [bar.groups for bar in spec.special] == [(("class",),), (("a",),)]
    assert spec.factors == {"b": (("u", "v", "w"), "v")}
    assert spec.labels == ("x", "b[u]", "b[w]", "x:b[u]", "x:b[w]")
    assert spec.columns == ("x", "b", "t.1")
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
        ("y ~ a % b", "'%' at position 6"),
        ("y ~ x^2", r"write I\(x\^2\)"),
        ("y ~ (a + b)^0.5", "crosses terms"),
        ("y ~ x | a", 'gate="~ z"'),
        ("y ~ . - xx", "removes 'xx'"),
        ("y ~ np.mean(x)", r"np.mean\(x\) is not a known function"),
        ("y ~ s(x):a", "not a known function"),
        ("y ~ x * (1|a)", "added alone"),
        ("y ~ (1|a) * x", "added alone"),
        ("y ~ (1|log(x))", "Right of a bar"),
        ("y ~ (0|a)", "left of a bar"),
        ("y ~ I(a > 'p')", "compared with a column"),
        ("y ~ I(a == 'P')", "no row of 'a' holds the text 'P'.*'p', 'q'"),
        ("y ~ I(x == '1')", "no row of 'x' holds the text"),
        ("y ~ log(cut(x, 2))", "term of its own"),
        ("y ~ cut(x)", "give the breaks"),
        ("y ~ cut(x, c(1, 2, 2))", "different numbers"),
        ("y ~ cut(x, c(1, 4))", "has no interval in rows 0, 3.*include_lowest"),
        ("y ~ cut(x, 2, labels=['low'])", "2 different names"),
        ("y ~ bs(x, df=a)", "a must be written out"),
        ("y ~ bs(x, df='3')", "whole number"),
        ("y ~ bs(x, knots=['a'])", "list of numbers"),
        ("y ~ bs(x, df=3, df=4)", "given twice"),
        ("y ~ I(x.sum())", "not a known function"),
        ("y ~ I(x[0])", "'\\['"),
        ("y ~ x:offset(x)", "term of its own"),
        ("y ~ log(bs(x))", "term of its own"),
        ("y ~ C(a, 1)", "reference="),
        ("y ~ sqrt(x, 2)", "takes one expression"),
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
        predictor(formula, GRID)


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
    formula = "y ~ a + scale(x) + poly(x, 3) + bs(x, knots=[9]) + cut(x, 3) + I(b == 'w') + (1|b)"
    designs = on_shards(formula, [data[:4].astype({"a": "category"}), data[4:]])
    assert designs[0].spec.to_dict() == designs[1].spec.to_dict()
    stacked = np.vstack([design.matrix.toarray() for design in designs])
    assert_allclose(stacked, build_design(formula, data).matrix.toarray(), atol=1e-12)
    with pytest.raises(ValueError, match="Give knots"):
        on_shards("y ~ bs(x, df=5)", [data[:9], data[9:]])
