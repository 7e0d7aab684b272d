import pytest
import torch

from pyrocount.families import FAMILIES, get_family

VARIANCES = {  # at rate 3, with the parameters below
    "poisson": 3,
    "nb2": 3 + 9 / 2,
    "zip": 0.5 * 3 * (1 + 0.5 * 3),
    "zinb": 0.5 * 3 * (1 + 3 / 2 + 0.5 * 3),
    "tweedie": 4 * 3**1.5,
    "gamma": 4 * 3**2,
    "inverse_gaussian": 4 * 3**3,
}


@pytest.mark.parametrize("name", FAMILIES)
def test_variance_function(name):
    family = get_family(name)
    values = {"concentration": 2.0, "gate": 0.0, "dispersion": 4.0, "power": 1.5}
    given = {key.replace("gate", "gate_logits"): values[key] for key in family.parameters}
    if family.outcome == "positive":
        given["power"] = family.power
    distribution = family.distribution(torch.tensor(3.0).log(), **given)
    assert distribution.variance.item() == pytest.approx(VARIANCES[name], rel=1e-5)


@pytest.mark.parametrize("name", ["binomial", None, ["nb2"]])
def test_unknown_family(name):
    with pytest.raises(ValueError, match=r"Unknown family.*poisson, nb2"):
        get_family(name)
