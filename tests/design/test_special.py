"""Bars and calls, which the parser leaves to others, and the tools for building them."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pyrocount.design import DesignSpec, Evaluator, Frame, Grouping, build_design, learn_states

DATA = pd.DataFrame({"x": [1.0, 2, 4, 9], "a": list("pqpq"), "b": [2, 1, 1, 1]})


def special(summands):
    design = build_design(f"y ~ x + {summands}", DATA)
    assert design.spec.labels == design.spec.columns == ("x",)
    return DesignSpec.from_dict(json.loads(json.dumps(design.spec.to_dict()))).special


@pytest.mark.parametrize(
    ("text", "labels", "intercept", "groups"),
    [
        ("(1|a)", (), True, (("a",),)),
        ("(1 | a:b)", (), True, (("a", "b"),)),
        ("(1|a/b/c)", (), True, (("a",), ("a", "b"), ("a", "b", "c"))),
        ("(1 + x|b)", ("x",), True, (("b",),)),
        ("(0 + a|C(b))", ("a[p]", "a[q]"), False, (("b",),)),
        ("(log(x) * a || b)", ("log(x)", "a[q]", "log(x):a[q]"), True, (("b",),)),
        ("(I(x < 2 | x > 4) - 1|b)", ("I(x < 2 | x > 4)",), False, (("b",),)),
    ],
)
def test_bars(text, labels, intercept, groups):
    (bar,) = special(text)
    assert (bar.text, bar.position, bar.groups) == (text, 8, groups)
    assert bar.correlated == ("||" not in text)
    left = build_design(bar.left, DATA, one_sided=True).spec
    assert left.labels == labels and left.intercept == bar.intercept == intercept


def test_calls():
    smooth, monotone = special(
        's(scale(x), k=10, by=a, bs="cc", period=2*pi) + mo(b, "increasing")'
    )
    options = dict(smooth.options)
    assert (smooth.name, smooth.position, smooth.columns()) == ("s", 8, ["x", "a"])
    assert [options[name].constant() for name in ("k", "bs", "period")] == [10, "cc", 2 * np.pi]
    assert (monotone.text, monotone.args[1].constant()) == ('mo(b, "increasing")', "increasing")
    states = learn_states(smooth.args, Frame(DATA))
    values = Evaluator(Frame({"x": [4, 5]}), states).values(smooth.args[0])
    assert_allclose(values, [0, 1 / DATA.x.std()])
    with pytest.raises(ValueError, match="a must be written out"):
        options["by"].constant()


def test_a_summand_written_twice_counts_once():
    assert len(special("(x|a) + (1 + x | a) + s(x) + s( x )")) == 2


def test_a_grouping_by_several_columns():
    saved = json.dumps(Grouping.learn(["a", "b"], Frame(DATA)).to_dict())
    grouping = Grouping.from_dict(json.loads(saved))
    assert (grouping.name, grouping.levels) == ("a:b", ("p:1", "p:2", "q:1"))
    assert_array_equal(grouping.index(Frame(DATA)).codes, [1, 2, 0, 2])
    new = Frame({"a": ["q", "r", "p", "q"], "b": [2.0, 1, 2, 2]})
    codes, levels = grouping.index(new, extend=True)
    assert [levels[at] for at in codes] == ["q:2", "r:1", "p:2", "q:2"]
    assert levels[:3] == grouping.levels and len(levels) == 5
    with pytest.raises(ValueError, match="'a:b' has a level unseen in training in row 0: 'q:2'"):
        grouping.index(Frame({"a": "q", "b": 2}))


def test_no_two_cells_share_a_label():
    frame = Frame({"a": ["x:y", "x"], "b": ["z", "y:z"]})
    assert len(set(Grouping.learn(["a", "b"], frame).levels)) == 2
