import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from pyrocount import GLM
from tests.results.helpers import (
    COUNTS,
    FAMILIES,
    Oracle,
    fitted,
    log_mean_exp,
    quick,
    simulate,
)


def unit_deviance(y, mean, p):
    if p in (1, 2):
        return 2 * (special.kl_div(y, mean) if p == 1 else y / mean - 1 - np.log(y / mean))
    terms = y ** (2 - p) / ((1 - p) * (2 - p)), -y * mean ** (1 - p) / (1 - p)
    return 2 * (sum(terms) + mean ** (2 - p) / (2 - p))


@pytest.mark.parametrize("family", FAMILIES)
def test_score(family):
    _, fit = fitted(family)
    new = simulate(family, 30, seed=8)
    oracle, y, e, score = Oracle(fit, new), new.y.to_numpy(), new.e.to_numpy(), fit.score(new)
    mean, pointwise = oracle.mean.mean(0), log_mean_exp(oracle.log_prob(y))
    if oracle.r is None:
        deviance = e * unit_deviance(y / e, mean / e, np.mean(oracle.p))
    else:
        r = stats.hmean(oracle.r.ravel())
        deviance = 2 * (special.xlogy(y, y / mean) - (y + r) * np.log((y + r) / (mean + r)))
    assert score.elpd == pytest.approx(pointwise.sum(), rel=1e-9)
    assert score.elpd_se == pytest.approx(np.sqrt(30 * pointwise.var()), rel=1e-9)
    assert score.deviance == pytest.approx(deviance.mean(), rel=1e-9)
    assert score.actual_over_expected == pytest.approx(y.sum() / mean.sum(), rel=1e-9)


def test_a_count_models_weights_stand_for_repeated_rows():
    data, fit = fitted("zinb")
    new = data[:20].assign(w=np.arange(20) % 4)
    repeated = new.loc[new.index.repeat(new.w)]
    assert_allclose(fit.score(new, weights="w"), fit.score(repeated))
    pd.testing.assert_frame_equal(fit.check(new, weights="w"), fit.check(repeated))
    halved = fit.check(new, weights=new.w / 2).observed
    assert_allclose(halved * [2, 1, 1], fit.check(repeated).observed)


def test_a_frequency_table_shows_its_misfit():
    table = {"claims": np.arange(5), "policies": [900, 40, 30, 20, 10]}
    fit = GLM("claims ~ 1", table, weights="policies").fit("laplace", draws=100)
    assert fit.check().misfit[["zeros", "dispersion"]].all()


@pytest.mark.parametrize("family", FAMILIES)
def test_residuals_lie_on_the_exact_cdf(family):
    _, fit = fitted(family, 25)
    new = simulate(family, 30, seed=9)
    oracle, y, u = Oracle(fit, new), new.y.to_numpy(), special.ndtr(fit.residuals(new))
    below = oracle.cdf(y - 1 if family in COUNTS else np.where(y > 0, y, -1))
    slack = 4 * np.minimum(0.02 * np.minimum(u, 1 - u), 0.002)
    assert ((below - slack <= u) & (u <= oracle.cdf(y) + slack)).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_the_right_family_passes(family):
    """The normality tests have a false alarm rate of 1e-3 each; check() one of 3% at most.

    The gamma's maximum has an exact p-value of 0.013: it takes many replicates to tell from 0.01.
    """
    data, fit = fitted(family)
    model = GLM("y ~ x + area", data, family, exposure="e")
    residuals, replicates = fit.residuals(), 40_000 if family == "gamma" else 2000
    table = quick(model, "laplace", draws=replicates // 2).check(num_draws=replicates)
    assert stats.kstest(residuals, "norm").pvalue > 1e-3
    assert stats.normaltest(residuals).pvalue > 1e-3
    assert not table.misfit.any()
    assert table.observed[["zeros", "maximum"]].tolist() == [(data.y == 0).sum(), data.y.max()]
    assert table.predicted["dispersion"] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("size", [1, 2, 4])
def test_residuals_of_a_mixed_model_are_standard_normal(size):
    """The sd of 800 has a standard error of 0.025. False alarm rate about 1e-4 each."""
    rng, g = np.random.default_rng(size), np.arange(800) // size
    means = 7 * np.exp(rng.normal(0, 0.6, 800)[g])
    data = pd.DataFrame({"y": rng.poisson(means), "g": g})
    fit = quick(GLM("y ~ (1|g)", data))
    shuffled = data.sample(700, random_state=0).reset_index(drop=True)
    held_out = data.assign(y=rng.poisson(means))
    for residuals in map(fit.residuals, (None, shuffled, held_out)):
        assert residuals.std() == pytest.approx(1, abs=0.11)
        assert stats.kstest(residuals, "norm").pvalue > 1e-4


@pytest.mark.parametrize("family", ["poisson", "nb2", "inverse_gaussian"])
def test_the_p_value_of_the_maximum(family):
    """Within four binomial standard errors, for a false alarm rate of 1e-4."""
    data, fit = fitted(family)
    cdf, top = Oracle(fit, data).base.cdf, data.y.max()
    below = cdf(top - (family in COUNTS)).prod(1).mean()
    tail = min(cdf(top).prod(1).mean(), 1 - below)
    error = np.sqrt(tail * (1 - tail) / 400)
    assert fit.check().p_value["maximum"] / 2 == pytest.approx(min(tail, 0.5), abs=4 * error)


@pytest.mark.parametrize(
    ("family", "truth", "statistics"),
    [
        ("poisson", "nb2", ["zeros", "dispersion", "maximum"]),
        ("poisson", "zip", ["zeros", "dispersion"]),
        ("zip", "zinb", ["dispersion"]),
        ("nb2", "zip", ["dispersion"]),
        ("inverse_gaussian", "gamma", ["dispersion"]),
    ],
)
def test_a_wrong_family_shows(family, truth, statistics):
    _, fit = fitted(family, truth=truth)
    assert fit.check().misfit[statistics].all()
    assert stats.kstest(fit.residuals(), "norm").pvalue < 1e-3


@pytest.mark.parametrize(
    ("family", "y"), [("poisson", 400), ("poisson", 3), ("gamma", 600), ("gamma", 1e-3)]
)
def test_an_outlier_has_a_finite_residual(family, y):
    _, fit = fitted(family)
    new = pd.DataFrame({"y": [y], "x": 0.0, "area": "A", "e": 30.0 if family == "poisson" else 2.0})
    oracle = Oracle(fit, new)
    side = 1 if y > oracle.rate.mean() else -1

    def z(shape, x, upper):
        ends = [(b, mpmath.inf) if upper else (0, b) for b in x.ravel()]
        shapes = np.broadcast_to(shape, x.shape).ravel()
        tails = [
            mpmath.gammainc(a, *e, regularized=True) for a, e in zip(shapes, ends, strict=True)
        ]
        target = float(mpmath.log(sum(tails) / len(tails)))
        return optimize.brentq(lambda z: special.log_ndtr(-z) - target, 0, 1e3)

    if family == "poisson":
        limits = [z(k, oracle.rate, side < 0) for k in (y, y + 1)]
    else:
        limits = [z(1 / oracle.phi, y / (oracle.rate * oracle.phi), side > 0)]
    residual = fit.residuals(new)[0]
    assert min(limits) > 5.5
    assert min(limits) - 0.02 < side * residual < max(limits) + 0.02


def test_the_exposure_gives_the_right_total():
    """Claims that hardly grow with exposure, on which a bare offset overstates the total."""
    data = simulate("tweedie", 2000, seed=3).assign(years=np.geomspace(0.02, 1, 2000))
    fit = quick(GLM("y ~ x + area", data, family="tweedie", exposure="years"), "laplace")
    assert fit.draws(sum_by=True).mean() == pytest.approx(data.y.sum(), rel=0.03)
