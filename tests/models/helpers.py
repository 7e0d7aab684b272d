import numpy as np
import pandas as pd

from pyrocount import GLM
from pyrocount.models.fitting import build_posterior

OUTCOMES = {"tweedie": "amount", "gamma": "size", "inverse_gaussian": "size"}


def portfolio(n=150, seed=0):
    """Rows with an outcome for every family. `years` has zeros, where every `total_*` is 0."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": rng.normal(50, 10, n),
            "flag": rng.integers(0, 2, n),
            "area": rng.choice(list("ABC"), n),
            "site": rng.integers(0, 6, n),
            "crew": rng.choice(list("uvwz"), n),
            "years": rng.uniform(0.2, 2, n) * (np.arange(n) % 25 > 0),
            "w": rng.uniform(0.5, 3, n),
            "shift": rng.normal(0, 0.3, n),
        }
    )
    mean = np.exp(0.6 + 0.03 * (data.x - 50) + 0.4 * (data.area == "B") + 0.2 * (data.site - 2.5))
    data["count"] = rng.poisson(mean * rng.gamma(3, 1 / 3, n)) * (rng.random(n) > 0.15)
    data["amount"] = rng.gamma(2 * rng.poisson(mean), 40)
    data["size"] = mean * rng.gamma(4, 25, n)
    for name in ("count", "amount", "size"):
        data[f"total_{name}"] = data[name] * (data.years > 0)
    return data


def model_of(family, terms="x + area", data=None, **options):
    outcome = "total_" * ("exposure" in options) + OUTCOMES.get(family, "count")
    return GLM(f"{outcome} ~ {terms}", portfolio() if data is None else data, family, **options)


def posterior_of(model):
    return build_posterior(model.spec, model.rows, model.prior, model.statistics)


def draws_of(fit, *names):
    """(chain, draw, parameter), for the named variables or all."""
    posterior = fit.idata.posterior
    arrays = [posterior[name].values for name in names or posterior.data_vars]
    return np.concatenate([x.reshape(*x.shape[:2], -1) for x in arrays], -1)
