"""Hurdles, truncation and censoring of every base family, against their definitions in mpmath."""

import math

import mpmath as mp
import numpy as np
import pytest
import torch
from scipy import stats
from torch.testing import assert_close

from pyrocount.distributions.rows import RowDistribution
from pyrocount.families import BASES, Censored, Truncated, named, row_log_likelihood
from pyrocount.kernels.bridge import evaluate
from tests.families import textbook
from tests.families.test_registry import ordinary, truth
from tests.oracles import doubles

pytestmark = pytest.mark.usefixtures("torch_ops")
FAMILIES = [*BASES, named("zinb"), named("hurdle_gamma")]
every_family = pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
BOUNDS = {"truncated_lower": 1, "truncated_upper": 12, "censored_lower": 3, "censored_upper": 7}


def bounded(family, factor=1.0, **absent):
    """Censored within a truncation."""
    (law, linear), bounds = ordinary(family, factor), BOUNDS | absent
    limits = [x or (-mp.inf if "lower" in name else mp.inf) for name, x in bounds.items()]
    law = textbook.censored(textbook.truncated(law, *limits[:2]), *limits[2:])
    bounds = {name: x and doubles(x) for name, x in bounds.items()}
    return Censored(Truncated(family)), law, linear | bounds


@every_family
@pytest.mark.parametrize("absent", [(), ("truncated_upper", "censored_lower")])
def test_density_tails_and_moments(family, absent):
    family, law, linear = bounded(family, **dict.fromkeys(absent))
    dist, y = RowDistribution(family, linear), doubles([3, 4, 6, 7])
    assert_close(dist.log_prob(y).exp(), truth(law.density, y), rtol=1e-11, atol=0)
    assert_close(dist.log_sf(y).exp(), truth(law.sf, y), rtol=1e-11, atol=0)
    assert dist.log_prob(doubles([1, 8])).tolist() == [-math.inf] * 2
    low = 1 if absent else 3
    if family.is_count:
        y = torch.arange(low, 8).double()
        mass = dist.log_prob(y).exp()
    else:
        nodes, weights = (doubles(x) * (7 - low) / 2 for x in np.polynomial.legendre.leggauss(30))
        y = torch.cat([nodes + (7 + low) / 2, doubles([low, 7])])
        mass = dist.log_prob(y).exp() * torch.cat([weights, doubles([1, 1])])
    assert mass.sum().item() == pytest.approx(1, abs=1e-11)
    assert_close(dist.mean, mass @ y, rtol=1e-10, atol=0)
    assert_close(dist.variance, mass @ y**2 - dist.mean**2, rtol=1e-9, atol=0)


@every_family
def test_quantiles_and_draws(family):
    """The false alarm rate is 1e-4."""
    family, law, linear = bounded(family)
    dist, y = RowDistribution(family, linear), doubles([3, 4, 6])
    assert_close(dist.icdf(dist.cdf(y)), y)
    assert dist.icdf(doubles([0, 1])).tolist() == [3, 7]
    observed = np.bincount(torch.searchsorted(y, dist.sample((500,))), minlength=4)
    expected = np.diff(truth(law.cdf, y), prepend=0, append=1) * 500
    assert stats.chisquare(observed, expected).pvalue > 1e-4


@every_family
def test_a_row_is_the_log_density_up_to_a_term_in_y(family):
    y, differences = doubles([3, 4, 7]), []
    for factor in (1.0, 0.8):
        outer, law, linear = bounded(family, factor)
        parameters, bounds = (
            [linear[x] for x in xs] for xs in (outer.all_parameters, outer.bounds)
        )
        args = *parameters, y, None, None, *bounds, outer.name, "all", True
        differences.append(evaluate(row_log_likelihood, *args) - truth(law.density, y).log())
    assert_close(*differences, rtol=0, atol=1e-11)
