"""What every registered family owes the GLM. They run as torch ops, which need no compiling."""

import math
import pickle

import mpmath as mp
import numpy as np
import pytest
import torch
from scipy import stats
from torch.testing import assert_close

from pyrocount.distributions.rows import RowDistribution
from pyrocount.families import BASES, FAMILIES, formulas, get_family, named, row_log_likelihood
from pyrocount.kernels.bridge import evaluate
from tests.families import textbook
from tests.oracles import doubles

pytestmark = pytest.mark.usefixtures("torch_ops")
DENSITIES = {name: family for name, family in FAMILIES.items() if family.has_density}
every_family = pytest.mark.parametrize("family", DENSITIES.values(), ids=list(DENSITIES))
every_base = pytest.mark.parametrize("family", BASES, ids=lambda family: family.name)


def ordinary(family, factor=1.0):
    """The textbook law, and the same parameters on the link scale."""
    law, values = textbook.look_up(family.name)
    values = [factor * x for x in values]
    pairs = zip(family.all_parameters.items(), values, strict=True)
    return law(*map(mp.mpf, values)), {name: p.link(doubles(x)) for (name, p), x in pairs}


def outcomes(family):
    return doubles([0] * family.has_zeros + ([1, 2, 9] if family.is_count else [0.25, 2.5, 9]))


def truth(function, y):
    return doubles([function(mp.mpf(x)) for x in y.tolist()])


def row(family, linear, y, part="all", small=False, weight=None, log_exposure=None):
    parameters = [linear.get(name) for name in family.all_parameters]
    args = *parameters, y, weight, log_exposure, family.name, part, small
    return evaluate(row_log_likelihood, *args)


@every_family
def test_density_and_tails(family):
    (law, linear), y = ordinary(family), outcomes(family)
    dist = RowDistribution(family, linear)
    assert_close(dist.log_prob(y).exp(), truth(law.density, y), rtol=1e-12, atol=0)
    assert_close(dist.cdf(y), truth(law.cdf, y), rtol=1e-12, atol=0)
    assert_close(dist.log_sf(y).exp(), truth(law.sf, y), rtol=1e-12, atol=0)
    assert family.support.check(y).all()
    assert (dist.log_prob(0.0) > -math.inf) == family.has_zeros


@every_family
def test_moments_against_the_density(family):
    dist = RowDistribution(family, ordinary(family)[1])
    if family.is_count:
        y = torch.arange(300.0).double()
        mass = dist.log_prob(y).exp()
    else:
        y = torch.arange(-25, 9, 1 / 8).double().exp()
        mass = dist.log_prob(y).exp() * y / 8
    assert_close(dist.mean, mass @ y, rtol=1e-9, atol=0)
    assert_close(dist.variance, mass @ y**2 - dist.mean**2, rtol=1e-9, atol=0)


@every_base
def test_quantiles_and_draws(family):
    """The false alarm rate is 1e-4."""
    law, linear = ordinary(family)
    dist, q = RowDistribution(family, linear), doubles([0.3, 0.6, 0.95])
    y = dist.icdf(q)
    assert (truth(law.cdf, y) >= q - 1e-12).all()
    assert (truth(law.cdf, y - 1e-8) < q).all()
    observed = np.bincount(torch.searchsorted(y, dist.sample((4000,))))
    expected = np.diff(truth(law.cdf, y), prepend=0, append=1) * 4000
    assert stats.chisquare(observed, expected).pvalue > 1e-4


@every_family
@pytest.mark.parametrize("small", [False, True])
def test_a_row_is_the_log_density_up_to_a_term_in_y(family, small):
    y, differences = outcomes(family), []
    for factor in (1.0, 0.8):
        law, linear = ordinary(family, factor)
        value = row(family, linear, y, small=small)
        differences.append(value - truth(law.density, y).log())
        assert_close(row(family, linear, y, small=small, weight=doubles(3)), 3 * value)
        if family.saturated_parameters:
            shared = {name: linear[name] for name in family.saturated_parameters}
            saturated = row(family, shared, y, "saturated", small)
            assert_close(saturated + row(family, linear, y, "rest", small), value)
            assert not saturated[y == 0].any()
    assert_close(*differences, rtol=0, atol=1e-12)


@every_family
def test_exposure_and_weights(family):
    """A total over e units, and the amount per unit with weight e, are one distribution."""
    (_, linear), y, log_units = ordinary(family), outcomes(family), doubles(2.5).log()
    exposed = family.expose(linear, log_units, None)
    assert_close(exposed["mean"], linear["mean"] + log_units)
    assert_close(row(family, linear, y, log_exposure=log_units), row(family, exposed, y))
    weighted = family.expose(linear, None, log_units)
    if family.weights_repeat:
        assert weighted == linear
    else:
        per_unit = RowDistribution(family, weighted).log_prob(y / 2.5) - (y > 0) * log_units
        assert_close(RowDistribution(family, exposed).log_prob(y), per_unit)


@every_family
def test_an_unexposed_row_is_surely_zero(family):
    law, linear = ordinary(family)
    dist = RowDistribution(family, linear, torch.tensor([True, False]))
    assert_close(dist.log_prob(doubles([0, 2])), doubles([0, mp.log(law.density(2))]))
    assert dist.mean[0] == dist.variance[0] == 0


@every_base
def test_the_deviance_is_least_at_the_outcome(family):
    values = dict(zip(family.all_parameters, textbook.look_up(family.name)[1], strict=True))
    mean, shape = doubles([1.9, 2, 2.1]), values.get(family.deviance_parameter)
    deviance = evaluate(formulas.deviance, 2.0, family.name, mean, False, shape)
    assert deviance.sign().tolist() == [1, 0, 1]


@every_family
def test_overdispersion_gives_the_ratio_of_successive_masses(family):
    law, linear = ordinary(family)
    if (excess := family.overdispersion(linear)) is not None:
        mu = linear["mean"].exp()
        ratio = mu * (1 + 4 * excess) / (5 * (1 + mu * excess))
        assert ratio.item() == pytest.approx(float(law.density(5) / law.density(4)))


@every_family
def test_names_priors_and_pickles(family):
    assert named(family.name) == pickle.loads(pickle.dumps(family)) == family
    for parameter in family.parameters.values():
        draws = parameter.default_prior().sample((100,))
        assert parameter.domain.check(draws).all()
        assert_close(parameter.link.inverse(parameter.link(draws)), draws)


@pytest.mark.parametrize("name", ["binomial", None, ["nb2"], "zi_zip", "normal"])
def test_unknown_family(name):
    with pytest.raises(ValueError, match=r"Unknown family.*poisson, nb2"):
        get_family(name)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("nbinom1", "'nb1'"),
        ("nbinom2", "'nb2'"),
        ("NegativeBinomial", "'nb2'"),
        ("zero_inflated_negbinomial", "'zinb'"),
        ("hurdle_negbinomial", "'hurdle_nb2'"),
        ("inverse.gaussian", "'inverse_gaussian'"),
        ("truncated_nbinom1", r"'nb1' with truncated=\(0, None\)"),
    ],
)
def test_other_packages_spellings_point_to_ours(theirs, ours):
    with pytest.raises(ValueError, match=f"Did you mean {ours}"):
        get_family(theirs)


@pytest.mark.parametrize(("mean", "r", "rows"), [(20, 0.003, 3000), (4, 1e9, 300)])
def test_the_prior_of_the_concentration_leaves_both_extremes_alone(mean, r, rows):
    y = np.random.default_rng(0).poisson(np.random.default_rng(1).gamma(r, mean / r, rows))
    (y, repeats), grid = np.unique(y, return_counts=True), np.exp(np.linspace(-8, 14, 4000))
    log_likelihood = repeats @ stats.nbinom.logpmf(y[:, None], grid, grid / (grid + mean))
    prior = get_family("nb2").parameters["concentration"].default_prior()
    weights = (
        doubles(log_likelihood) + prior.log_prob(doubles(grid)) + doubles(grid).log()
    ).softmax(0)
    if r < 1:  # within 0.3 standard errors of maximum likelihood
        shift = weights.numpy() @ np.log(grid) - np.log(grid[log_likelihood.argmax()])
        assert abs(shift) < 0.3 * np.cov(np.log(grid), aweights=weights.numpy(), ddof=0) ** 0.5
    else:  # the variance is within a tenth of the Poisson's
        assert weights[grid > 10 * mean].sum() > 0.5
