"""Totals, and the independence of simulations. Bounds are four standard errors or more."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pyrocount import GLM
from tests.results.helpers import fitted, flat, grouped, quick, simulate


def total(fit, data=None, **inputs):
    return flat(fit.draws(data, of="outcome", sum_by=True, **inputs))


def correlation(a, b):
    return abs(np.corrcoef(a, b)[0, 1])


@pytest.mark.parametrize("method", ["laplace", "nuts"])
def test_two_perils_fitted_apart_have_independent_totals(method):
    rng = np.random.default_rng(0)
    book = pd.DataFrame({"fire": rng.poisson(2, 300), "theft": rng.poisson(2, 300)})
    fire, theft = (quick(GLM(f"{peril} ~ 1", book), method, draws=500) for peril in book)
    assert correlation(total(fire, book), total(theft, book)) < 0.15
    zeros = {"fire": np.zeros(1000), "theft": np.zeros(1000)}  # all that varies is the jitter
    assert correlation(fire.residuals(zeros), theft.residuals(zeros)) < 0.13


CHUNKS = {
    "their values": lambda book: {"x": 1e-4 * book.policy.to_numpy(), "area": "A", "e": 1, "y": 0},
    "their index": lambda book: book.drop(columns="policy"),
    "an unused column": lambda book: book.reset_index(drop=True),
    "an unused polars column": lambda book: pl.DataFrame(
        {name: book[name].tolist() for name in book}
    ),
}


@pytest.mark.parametrize("told_by", CHUNKS)
def test_chunks_of_a_book_are_simulated_independently(told_by):
    """Given the means, a Poisson total's variance is its mean. The sd's error is 3.5%."""
    _, fit = fitted("poisson")
    book = pd.DataFrame({"x": 0.0, "area": "A", "e": 1.0, "y": 0, "policy": range(1000)})
    chunks = [CHUNKS[told_by](book[start : start + 100]) for start in range(0, 1000, 100)]
    mean = sum(flat(fit.draws(chunk, sum_by=True)) for chunk in chunks)
    noise = sum(total(fit, chunk) for chunk in chunks) - mean
    assert noise.std() == pytest.approx(np.sqrt(mean.mean()), rel=0.15)
    assert correlation(fit.residuals(chunks[0]), fit.residuals(chunks[1])) < 0.4
    assert_array_equal(total(fit, chunks[1]), total(fit, chunks[1]))


def test_a_new_group_has_one_effect_in_every_call_and_another_in_another_fit():
    data, fit = grouped()

    def link(fit, sites, **inputs):
        return fit.draws({"x": 0, "site": sites}, of="link", group_effects="new", **inputs)

    alone = link(fit, ["north"])
    assert_array_equal(link(fit, ["south", "s1", "north"])[..., 2], alone[..., 0])
    few = link(fit, ["north"], num_draws=100)
    assert_allclose(few, alone.sel(draw=few.draw))
    other = quick(GLM("y ~ (1|site)", data), "laplace", draws=500)
    for theirs in (link(other, ["north"]), link(fit, ["north"], seed=1)):
        assert correlation(flat(alone)[:, 0], flat(theirs)[:, 0]) < 0.15


def test_totals_by_several_columns():
    data, fit = fitted("poisson")
    data = data[:200].assign(high=(data.x > 0) & (data.area != "C"))
    totals, each = fit.draws(data, sum_by=["high", "area"]), fit.draws(data).values
    assert totals.dims == ("chain", "draw", "high", "area")
    for high, area in [(True, "A"), (False, "B"), (True, "C")]:
        chosen = (data.high == high) & (data.area == area)
        assert_allclose(totals.sel(high=high, area=area), each[..., chosen].sum(-1))


def test_weights_and_exposure_give_the_same_book_total():
    data = simulate("tweedie", 500, seed=1).assign(premium=lambda d: d.y / d.e)
    settings = {"family": "tweedie", "power": 1.5}
    by_exposure = quick(GLM("y ~ x", data, exposure="e", **settings), "laplace", draws=500)
    by_weights = quick(GLM("premium ~ x", data, weights="e", **settings), "laplace", draws=500)
    assert by_weights.draws(sum_by=True).mean() == pytest.approx(data.y.sum(), rel=0.02)
    assert total(by_weights).mean() == pytest.approx(total(by_exposure).mean(), rel=0.02)
    assert total(by_weights).std() == pytest.approx(total(by_exposure).std(), rel=0.15)


def test_a_count_models_weights_are_simulated_as_repeated_rows():
    cells = pd.DataFrame({"y": [0, 1, 2, 3], "w": [400, 300, 200, 100]})
    fit = quick(GLM("y ~ 1", cells, weights="w"), "laplace", draws=1000)
    rate = flat(fit.draws())[:, 0]
    for new in (cells, pd.DataFrame({"w": [0, 0.25, 1.5] * 100})):
        assert_allclose(flat(fit.draws(new, sum_by=True)), rate * new.w.sum())
        z = (total(fit, new) - rate * new.w.sum()) / np.sqrt(rate * new.w.sum())
        assert abs(z.mean()) < 0.1 and z.std() == pytest.approx(1, abs=0.07)
    with pytest.raises(ValueError, match=r"4,000,000,000 rows.*chunks"):
        total(fit, weights=1e9)
