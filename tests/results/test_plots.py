import matplotlib.pyplot as plt
import numpy as np
import pytest
import scipy.sparse as sp
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from pyrocount import GLM
from tests.results.helpers import FAMILIES, fitted, grouped, pooled, quick, simulate

PLOTS = {
    "coef": lambda fit, **kw: fit.plot_coef(**kw),
    "ppc": lambda fit, **kw: fit.plot_ppc(**kw),
    "rootogram": lambda fit, **kw: fit.plot_rootogram(**kw),
    "residuals": lambda fit, **kw: fit.plot_residuals(**kw),
    "residuals by mean": lambda fit, **kw: fit.plot_residuals(against="mean", **kw),
    "effect": lambda fit, **kw: fit.plot_effect("x", **kw),
    "actual against expected": lambda fit, **kw: fit.plot_actual_expected("x", **kw),
    "double lift": lambda fit, **kw: fit.plot_double_lift(fit, **kw),
    "lift": lambda fit, **kw: fit.plot_lift(**kw),
}


def blank():
    return Figure(dpi=30).subplots()


def line(ax, label):
    return next(line for line in ax.lines if line.get_label() == label).get_xydata().T


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("family", FAMILIES)
def test_every_plot_draws_on_the_given_axes(family):
    _, fit = fitted(family, 25)
    for name, plot in PLOTS.items():
        ax = blank()
        assert plot(fit, ax=ax) is ax
        assert ax.get_title() and ax.get_xlabel() and (ax.get_ylabel() or name == "coef")
        assert ax.lines and all(np.isfinite(line.get_xydata()).all() for line in ax.lines)


@pytest.mark.filterwarnings("error")
def test_a_plot_makes_its_own_figure_even_of_nothing_but_zeros():
    fit = quick(GLM("y ~ x", simulate("poisson", 30, seed=1).assign(y=0), family="poisson"))
    for plot in PLOTS.values():
        ax = plot(fit)
        ax.figure.draw_without_rendering()
        assert ax.figure is plt.gcf() and ax.get_title()
        plt.close(ax.figure)


def test_coefficients():
    _, fit = fitted("poisson")
    ax = fit.plot_coef(exponentiate=True, ax=blank())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x", "area[B]", "area[C]"]
    assert_allclose(ax.lines[-1].get_xdata(), np.exp(np.median(pooled(fit, "coef"), 0)))


def test_ppc_and_rootogram_show_the_data_and_the_model():
    data, fit = fitted("zip")
    x, share = line(fit.plot_ppc(ax=blank()), "Observed")
    assert_allclose(share, [(data.y > value).mean() for value in x])
    ax = fit.plot_rootogram(ax=blank())
    heights = np.array([bar.get_height() for bar in ax.containers[0]])
    assert_allclose(heights[:2] ** 2, np.bincount(data.y)[:2])
    assert (heights**2).sum() == pytest.approx(len(data))
    assert line(ax, "Expected")[1, 0] ** 2 == pytest.approx(fit.predict().prob_zero.sum(), rel=0.01)


def test_residuals_keep_their_extremes():
    _, fit = fitted("nb2")
    shown, residuals = line(fit.plot_residuals(ax=blank()), "Observed")[1], fit.residuals()
    assert_allclose(shown[[0, -1]], [residuals.min(), residuals.max()])


def test_an_effect_is_per_unit_of_exposure_with_the_rest_typical():
    data, fit = fitted("zip")
    ax = fit.plot_effect("x", ax=blank())
    x, mean = ax.lines[0].get_xydata().T
    assert (x[0], x[-1]) == (data.x.min(), data.x.max()) and "per unit of e" in ax.get_ylabel()
    assert_allclose(mean, fit.predict({"x": x, "area": "A", "e": 1})["median"])
    typical = {"x": data.x.median(), "area": list("ABC"), "e": 1}
    by_area = fit.plot_effect("area", ax=blank()).lines[0].get_ydata()
    assert_allclose(by_area, fit.predict(typical)["median"], rtol=2e-3)
    with pytest.raises(ValueError, match=r"'e' is not a predictor.*'x', 'area'"):
        fit.plot_effect("e")


def test_effects_of_groups_and_of_an_arrays_columns():
    data, fit = grouped()
    x, mean = fit.plot_effect("x", ax=blank()).lines[0].get_xydata().T
    assert_allclose(mean, fit.predict({"x": x}, group_effects="zero")["median"])
    assert len(set(fit.plot_effect("site", ax=blank()).lines[0].get_ydata())) == 12
    X = sp.csr_array(np.column_stack([data.x, data.site == "s1"]))
    fit = quick(GLM.from_arrays(X, data.y, family="poisson"))
    x, mean = fit.plot_effect(0, ax=blank()).lines[0].get_xydata().T
    assert_allclose(mean, fit.predict(np.column_stack([x, 0 * x]))["median"])


def test_lift_keeps_equal_predictions_together():
    data = simulate("poisson", 300, seed=1).sort_values("y")
    fit = quick(GLM("y ~ area", data, family="poisson", exposure="e"))
    totals = data.groupby("area")[["y", "e"]].sum()
    ax = fit.plot_lift(ax=blank())
    assert_allclose(line(ax, "Observed")[1], sorted(totals.y / totals.e))
    assert_allclose(line(ax, "Predicted")[1], sorted(totals.y / totals.e), rtol=0.03)


def test_validation_charts_show_the_totals():
    data, fit = fitted("poisson")
    data = data.assign(model=fit.predict_point(), flat=data.e * data.y.sum() / data.e.sum())
    totals = data.groupby("area")[["y", "e", "model"]].sum()
    ax = fit.plot_actual_expected("area", ax=blank())
    assert_allclose(line(ax, "Observed")[1], totals.y / totals.e)
    assert_allclose(line(ax, "Predicted")[1], totals.model / totals.e)
    assert_allclose([bar.get_height() for bar in ax.figure.axes[1].patches], totals.e)

    ordered = data.iloc[np.argsort(data.model / data.e)][["e", "y"]].cumsum()
    x, y = fit.plot_lorenz(ax=blank()).lines[0].get_xydata().T
    assert_allclose(
        y[1:], np.interp(x[1:] * data.e.sum(), ordered.e, ordered.y) / data.y.sum(), atol=1e-12
    )

    ax = fit.plot_double_lift("flat", data, bins=4, ax=blank())
    assert_allclose(line(ax, "The other")[1], data.y.sum() / data.e.sum())
    quarters = data.groupby((ordered.e - data.e / 2) // (data.e.sum() / 4))[["y", "e"]].sum()
    assert_allclose(line(ax, "Observed")[1], quarters.y / quarters.e)


def test_an_effect_by_a_second_column_and_through_expressions():
    data = simulate("poisson", 400, seed=1)
    fit = quick(GLM('y ~ cut(x, 3) + I(area == "B")', data, "poisson", exposure="e"), "map")
    ax = fit.plot_effect("x", by="area", ax=blank())
    assert [label.get_text()[0] for label in ax.get_xticklabels()] == ["("] * 3
    bands = {"x": [data.x.min(), 0, data.x.max()], "area": "B", "e": 1}
    assert_allclose(line(ax, "area = B")[1], fit.predict(bands)["median"])
    ax = fit.plot_effect("area", ax=blank())
    assert "Held fixed: x = " in ax.get_xlabel()
    ratios = data.y.groupby(data.area).sum() / fit.predict_point().groupby(data.area).sum()
    assert_allclose(ax.lines[1].get_ydata(), ax.lines[0].get_ydata() * ratios)


def test_dollar_signs_are_not_mathematics():
    odd = r"$\nothing{$"
    data = simulate("poisson", 60, seed=1).assign(area=["$0_$", "$1^$", "$2^^$"] * 20)
    data = data.rename(columns={"y": odd, "area": "$_$"})
    fit = quick(GLM(f"`{odd}` ~ x + `$_$`", data, family="poisson"))
    axes = [plot(fit, ax=blank()) for plot in PLOTS.values()]
    axes += [fit.plot_effect("x", by="$_$", ax=blank())]
    axes += [fit.plot_residuals(against="$_$", ax=blank()), fit.plot_effect("$_$", ax=blank())]
    for ax in axes:
        ax.figure.draw_without_rendering()  # raises if it parses them
    assert [label.get_text() for label in ax.get_xticklabels()] == ["$0_$", "$1^$", "$2^^$"]
