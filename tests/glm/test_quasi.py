"""The quasi-Poisson, against the chain ladder and other closed forms."""

import functools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from pyrocount import GLM, load
from tests.glm.helpers import assert_equals_pyro, model_of
from tests.results.helpers import flat, quick


@functools.cache
def rates():
    """Amounts per unit by area, of variance 30.5 × mean / w."""
    rng, area = np.random.default_rng(0), np.arange(200) % 4
    w = rng.uniform(0.5, 3, 200)
    y = 30.5 / w * rng.poisson(w * 40 * 3.0**area / 30.5)
    data = pd.DataFrame({"y": y, "w": w, "area": np.array(list("ABCD"))[area]})
    return data, quick(GLM("y ~ area", data, "quasipoisson", weights="w"))


def test_the_compiled_density_is_the_pyro_models():
    assert_equals_pyro(model_of("quasipoisson", offset="shift", exposure="years", weights="w"))


def test_the_dispersion_is_pearsons_with_weights_or_exposure():
    data, fit = rates()
    data = data.assign(total=data.y * data.w)
    sums = data.groupby("area")[["total", "w"]].transform("sum")
    mean = sums.total / sums.w
    expected = (data.w * (data.y - mean) ** 2 / mean).sum() / (200 - 4)
    assert fit.summary()["median"]["dispersion"] == pytest.approx(expected, rel=1e-4)
    totals = GLM("total ~ area", data, "quasipoisson", exposure="w")
    assert totals.spec.fixed["dispersion"] == pytest.approx(expected, rel=1e-4)


def test_the_mode_of_a_triangle_is_the_chain_ladder():
    origin, lag = np.divmod(np.arange(36), 6)
    paid = np.random.default_rng(1).gamma(400 * 0.6**lag, 250)
    cells, known = pd.DataFrame({"origin": origin, "lag": lag, "paid": paid}), origin + lag < 6
    cumulative = paid.reshape(6, 6).cumsum(1)
    for j in range(1, 6):
        factor = cumulative[: 6 - j, j].sum() / cumulative[: 6 - j, j - 1].sum()
        cumulative[6 - j :, j] = factor * cumulative[6 - j :, j - 1]
    fit = GLM("paid ~ C(origin) + C(lag)", cells[known], "quasipoisson").fit("map")
    reserve = cumulative[:, -1].sum() - paid[known].sum()
    assert fit.predict_point(cells[~known]).sum() == pytest.approx(reserve, rel=0.002)


def test_group_effects_count_by_how_freely_they_move():
    """The estimate has a standard error of √(2/400), and is a third low if they do not count."""
    rng, group = np.random.default_rng(2), np.arange(600) // 3
    y = 4.0 * rng.poisson(np.exp(3 + rng.normal(0, 0.8, 200)[group]))
    model = GLM("y ~ (1|g)", {"y": y, "g": group}, "quasipoisson")
    assert model.spec.fixed["dispersion"] == pytest.approx(4, rel=0.2)


def test_new_outcomes_are_the_dispersion_times_a_poisson_count(tmp_path):
    data, fit = rates()
    fit.save(tmp_path / "fit.nc")
    fit = load(tmp_path / "fit.nc")
    step, means = fit.spec.fixed["dispersion"] / data.w.to_numpy(), flat(fit.draws())
    excess = (flat(fit.draws(of="outcome")) - means) ** 2 / (step * means)
    assert excess.mean() == pytest.approx(1, abs=0.03)
    counts, upper = stats.poisson(means / step), fit.predict().upper.to_numpy() / step
    assert_allclose(upper, np.rint(upper))
    assert (counts.cdf(upper + 0.5).mean(0) >= 0.95).all()
    assert (counts.cdf(upper - 0.5).mean(0) < 0.95).all()
    assert stats.kstest(special.ndtr(fit.residuals()), "uniform").pvalue > 1e-4


def test_it_has_no_density():
    fit = rates()[1]
    for call in (fit.loo, lambda: fit.draws(of="log_likelihood")):
        with pytest.raises(ValueError, match="quasipoisson family has no density"):
            call()
    assert fit.score().isna()[["elpd", "deviance"]].tolist() == [True, False]
    assert not hasattr(fit.to_arviz(), "log_likelihood")


def test_a_saturated_model_needs_its_dispersion():
    data = {"y": [3.5, 9, 20], "area": list("ABC")}
    with pytest.raises(ValueError, match="pass dispersion="):
        GLM("y ~ C(area)", data, "quasipoisson")
    assert "fixed at 2" in repr(GLM("y ~ C(area)", data, "quasipoisson", dispersion=2))
